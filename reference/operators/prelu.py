"""PReLU: its rules, its open questions and the usual ways to get it wrong."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np

from opconform.reference import clauses, maths
from opconform.reference.call import Array, Arrays, Call, Shape
from opconform.reference.clauses import Clause
from opconform.reference.formats import FORMATS
from opconform.reference.operator import Answer, Mistake, Operator


class PReLU(Operator):
    keys = ("slope", "x_type", "w_type")
    kinked = True

    def violation(self, call: Call, device: str = "cpu") -> Clause | None:
        if call.x_type != "tensor" or call.w_type != "tensor":
            return clauses.PRELU_TENSOR
        if not {call.dtype, call.w_dtype} <= {"float16", "float32"}:
            return clauses.PRELU_DTYPE
        if len(call.w) != 1:
            return clauses.PRELU_WEIGHT_RANK
        if call.w[0] not in (1, call.in_channels):
            return clauses.PRELU_WEIGHT_LENGTH
        if device == "ascend" and len(call.x) < 2:
            return clauses.PRELU_ASCEND
        return None

    def computable(self, call: Call) -> bool:
        floating = call.dtype in FORMATS and call.w_dtype in FORMATS
        return floating and not self.violation(replace(call, dtype="float32", w_dtype="float32"))

    def optional(self, call: Call) -> str | None:
        return "empty_axis" if 0 in call.x[1:] else None

    def clauses(self, call: Call) -> Iterator[Clause]:
        yield clauses.PRELU_FORMULA
        yield clauses.PRELU_SHARED if call.w == (1,) else clauses.PRELU_CHANNEL
        yield clauses.PRELU_OUTPUT
        if len(call.x) < 2:
            yield from (clauses.PRELU_LOW_RANK, clauses.PRELU_ASCEND)
        if call.dtype != call.w_dtype:
            yield clauses.PRELU_MIXED

    def gradient_clause(self) -> Clause:
        return clauses.PRELU_GRADIENT

    def output_shape(self, call: Call) -> Shape:
        return call.x

    def terms(self, call: Call) -> dict[str, int]:
        return {"y": 1, "dx": 1, "dw": prod(call.x) // max(prod(call.w), 1)}

    def evaluate(self, call: Call, inputs: Arrays) -> Arrays:
        values = {"y": maths.prelu(inputs["x"], inputs["w"])}
        if call.grad:
            values["dx"], values["dw"] = maths.prelu_gradients(**inputs)
        return values

    def magnitudes(self, call: Call, inputs: Arrays) -> Arrays:
        # x keeps its sign, which selects the branch. The terms of each sum then agree in sign.
        signed_alike = {name: np.abs(array) for name, array in inputs.items()} | {"x": inputs["x"]}
        return {name: np.abs(value) for name, value in self.evaluate(call, signed_alike).items()}

    def intermediates(self, call: Call, inputs: Arrays, values: Arrays, sums: Arrays) -> Arrays:
        if call.dtype != call.w_dtype:  # The slope may be converted to x's dtype first.
            return sums
        # Autodiff forms dy * x as a tensor before it sums.
        return {"dw": sums["dw"]} if call.grad else {}

    def choices(self, call: Call, inputs: Arrays, values: Arrays) -> Iterator[Answer]:
        x = inputs["x"]
        slope = maths.per_channel(inputs["w"], x)
        if not np.isfinite(slope).all():
            undefined = (x == 0) & ~np.isfinite(slope)
            yield Answer("nonfinite_slope_at_zero=zero", "y", undefined, 0.0)
            yield Answer("nonfinite_slope_at_zero=nan", "y", undefined, np.nan)
        if not call.grad:
            return
        left, right = slope * inputs["dy"], inputs["dy"]
        kink = (x == 0) & (left != right)
        yield Answer("gradient_at_zero=slope", "dx", kink, left)
        yield Answer("gradient_at_zero=one", "dx", kink, right)
        middle, reach = (left + right) / 2, np.abs(left - right) / 2
        yield Answer("gradient_at_zero=between", "dx", kink, middle, reach)
        if np.isnan(x).any():  # NaN is on neither side of zero, so a kernel may take either branch.
            for choice, value in {"slope": left, "one": right, "nan": right * np.nan}.items():
                yield Answer(f"gradient_at_nan={choice}", "dx", np.isnan(x), value)
            without = self.evaluate(call, inputs | {"x": np.where(np.isnan(x), 0.0, x)})
            yield Answer("", "dw", np.isnan(values["dw"]), without["dw"])

    def mistakes(self, call: Call) -> Iterator[Mistake]:
        def printed(inputs: Arrays) -> Arrays:
            x = inputs["x"]
            return {"y": np.maximum(0, x) + np.minimum(0, maths.per_channel(inputs["w"], x) * x)}

        def on_axis(axis: int, inputs: Arrays) -> Arrays:
            x = inputs["x"]
            slopes = np.resize(inputs["w"], x.shape[axis])
            moved = {name: a.swapaxes(1, axis) for name, a in inputs.items() if name != "w"}
            values = self.evaluate(call, moved | {"w": slopes})
            return {name: a if name == "dw" else a.swapaxes(1, axis) for name, a in values.items()}

        def with_slopes(change: Callable[[Array], Array], inputs: Arrays) -> Arrays:
            return self.evaluate(call, inputs | {"w": change(inputs["w"])})

        def two_relus(inputs: Arrays) -> Arrays:
            x = inputs["x"]
            slope = maths.per_channel(inputs["w"], x)
            values = self.evaluate(call, inputs) | {
                "y": np.maximum(x, 0) + slope * np.minimum(x, 0)
            }
            if call.grad:
                values["dx"] = np.where(x > 0, inputs["dy"], 0) + np.where(
                    x < 0, slope * inputs["dy"], 0
                )
            return values

        text = "it behaves as relu(x) - w * relu(-x): no gradient at 0, and 0 * w where x > 0"
        yield Mistake("two_relus", text, two_relus, zeroes=True)
        yield Mistake(
            "printed_formula", "it computes max(0, x) + min(0, w * x)", printed, zeroes=True
        )
        if call.w != (1,):
            text = "the first slope serves every channel"
            yield Mistake("slope_shared", text, partial(with_slopes, lambda w: w[:1]))
            for axis in (*range(len(call.x) - 1, 1, -1), 0):
                text = f"the slopes run along axis {axis}, not axis 1"
                yield Mistake("slope_axis", text, partial(on_axis, axis))
        yield Mistake(
            "slope_missing",
            "the slope is taken as 0",
            partial(with_slopes, np.zeros_like),
            local=True,
            zeroes=True,
        )
        yield Mistake("slope_sign", "the slope's sign is dropped", partial(with_slopes, np.abs))
