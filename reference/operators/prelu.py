"""PReLU: its clauses, its formula, its open questions and the usual ways to get it wrong."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any, ClassVar

import numpy as np

from opconform.reference.arrays import Array, Arrays
from opconform.reference.call import Call, NewValues
from opconform.reference.clauses import CALCULUS, Clause, topic
from opconform.reference.formats import FORMATS
from opconform.reference.keys import Contents, Operand
from opconform.reference.maths import channel_sums, per_channel
from opconform.reference.operator import Answer, Mistake, Operator
from opconform.reference.questions import DTYPES, NUMBERS, Question, on_special_values

PAGE = "MindSpore r1.5, mindspore.ops.PReLU"
PAPER = "MindSpore r1.5, mindspore.ops.PReLU, corrected by its example and arXiv 1502.01852"

clause = topic("PReLU")

# fmt: off
FORMULA = clause(
    "P1", "PReLU formula",
    "y = max(0, x) + w * min(0, x), for slopes of any sign and size. MindSpore's page prints "
    "max(0, x) + min(0, w * x), which contradicts its own example when w is negative.", PAPER)
CHANNEL = clause(
    "P2", "One slope per channel",
    "x is (N, C, *). A weight of length C gives each index of axis 1 its own slope.", PAGE)
SHARED = clause(
    "P3", "One shared slope", "A weight of length 1 serves every channel.", PAGE)
LOW_RANK = clause(
    "P4", "0-D and 1-D inputs", "A 0-D or 1-D x has one channel.", PAGE)
OUTPUT = clause(
    "P5", "PReLU output", "The output has the shape and dtype of x.", PAGE)
MIXED = clause(
    "P6", "Mixed float16 and float32",
    "x and the weight are each float16 or float32. The output has x's dtype when they differ.",
    PAGE)
EXAMPLE = clause(
    "P7", "The worked example",
    "x = -6..5 as 2x3x2 with w = 0.1, 0.6, -0.3 gives -0.6 -0.5 -2.4 -1.8 0.6 0.3 0 1 2 3 4 5.",
    PAGE)
BAD_DTYPE = clause(
    "P8", "Error: PReLU dtype",
    "TypeError if x or the weight is neither float16 nor float32. A backend that computes "
    "bfloat16 or float64 instead still has its values judged.", PAGE, raises="TypeError")
NOT_A_TENSOR = clause(
    "P9", "Error: not a tensor",
    "TypeError if x or the weight is not a tensor.", PAGE, raises="TypeError")
BAD_WEIGHT_RANK = clause(
    "P10", "Error: weight not 1-D",
    "ValueError if the weight is not 1-D.", PAGE, raises="ValueError")
ASCEND = clause(
    "P11", "Error: low rank on Ascend",
    "ValueError if x is 0-D or 1-D, on Ascend only.", PAGE, raises="ValueError")
BAD_WEIGHT_LENGTH = clause(
    "P12", "Error: weight length",
    "A weight whose length is neither 1 nor C is refused. MindSpore's page names no exception "
    "type.", PAGE)
GRADIENT = clause(
    "P13", "PReLU gradients",
    "dx is dy where x > 0 and w * dy where x < 0; dw sums dy * min(0, x) over each slope's "
    "elements. Allowed at x = 0: the slope, 1, or a value between them.", CALCULUS)
# fmt: on


def prelu(x: Array, w: Array) -> Array:
    return np.where(x >= 0, x, per_channel(w, x) * x)


def prelu_gradients(x: Array, w: Array, dy: Array) -> tuple[Array, Array]:
    dx = np.where(x > 0, dy, per_channel(w, x) * dy)
    return dx, slope_sums(np.where(x >= 0, 0.0, x * dy), w)


def slope_sums(terms: Array, w: Array) -> Array:
    return terms.sum().reshape(1) if w.size == 1 else channel_sums(terms)


class PReLU(Operator):
    arguments = (
        Operand("x", may_be_list=True),
        Operand("w", spatial=False, may_be_list=True, may_be_number=True),
        Contents("slope", (), operand="w"),
    )
    dtypes = (*FORMATS, "int32")
    samples = (
        "x=scalar w=1",
        "x=2x3 w=3 slope=0.5,-1 dtype=float16 w_dtype=float32 layout=sliced grad=yes data=special",
        "x=5 w=scalar dtype=int32 x_type=list w_type=list data=ramp seed=7",
    )
    gradient_clause = GRADIENT
    broken_by: ClassVar = {
        **dict.fromkeys(("slope_shared", "slope_axis"), (CHANNEL,)),
        **dict.fromkeys(("two_relus", "printed_formula", "slope_missing", "slope_sign"), ()),
    }
    examples: ClassVar = {"prelu x=2x3x2 w=3 slope=0.1,0.6,-0.3": EXAMPLE}
    questions: ClassVar = {
        "mixed_dtypes": Question(
            DTYPES, "PReLU with mixed float16 and float32", "P6", "Computed, in x's dtype"
        ),
        **{
            dtype: Question(DTYPES, f"PReLU in {dtype}", "P8")
            for dtype in ("bfloat16", "float64", "int32")
        },
        "gradient_at_zero": Question(NUMBERS, "PReLU's gradient at x = 0", "P13", output="dx"),
        "gradient_at_nan": on_special_values("PReLU's gradient at x = NaN", "P13"),
        "nonfinite_slope_at_zero": on_special_values("PReLU at x = 0 with a non-finite slope"),
    }
    answer_words: ClassVar = {"slope": "The slope", "between": "Between the slope and 1"}
    special_at_zero = True

    def violation(self, call: Call, device: str = "cpu") -> Clause | None:
        if call.x_type != "tensor" or call.w_type != "tensor":
            return NOT_A_TENSOR
        if not {call.dtype, call.w_dtype} <= {"float16", "float32"}:
            return BAD_DTYPE
        if len(call.w) != 1:
            return BAD_WEIGHT_RANK
        if call.w[0] not in (1, call.in_channels):
            return BAD_WEIGHT_LENGTH
        if device == "ascend" and len(call.x) < 2:
            return ASCEND
        return None

    def computable(self, call: Call) -> bool:
        floating = call.dtype in FORMATS and call.w_dtype in FORMATS
        return floating and not self.violation(call.replace(**call.in_one_dtype("float32")))

    def optional(self, call: Call) -> str | None:
        return "empty_axis" if 0 in call.x[1:] else None

    def repair(self, call: Call, reason: Clause | str) -> NewValues:
        if reason is NOT_A_TENSOR:
            return {"x_type": "tensor", "w_type": "tensor"}
        if reason is BAD_DTYPE:
            return call.in_one_dtype("float16" if "float16" in call.dtypes else "float32")
        if reason is ASCEND:
            return {"x": (call.batch, 1)}
        if reason in (BAD_WEIGHT_RANK, BAD_WEIGHT_LENGTH):
            return {"w": (1 if prod(call.w) == 1 else call.in_channels,)}
        return {"x": call.x[:1] + tuple(max(n, 1) for n in call.x[1:])}

    def clauses(self, call: Call) -> Iterator[Clause]:
        yield FORMULA
        yield SHARED if call.w == (1,) else CHANNEL
        yield OUTPUT
        if len(call.x) < 2:
            yield from (LOW_RANK, ASCEND)
        if call.dtype != call.w_dtype:
            yield MIXED

    def refusal_clause(self, call: Call) -> Clause:
        return MIXED if call.dtype != call.w_dtype else super().refusal_clause(call)

    def form_clause(self, call: Call) -> Clause:
        return OUTPUT

    def asked(self, call: Call) -> Iterator[str]:
        broken, mixed = self.violation(call), call.dtype != call.w_dtype
        if mixed and not broken:
            yield "mixed_dtypes"
        if broken is BAD_DTYPE and not mixed:
            yield call.dtype
        if call.grad and self.computable(call):
            yield "gradient_at_zero"

    def keeps_integers(self, call: Call) -> bool:
        return not call.slope

    def terms(self, call: Call) -> dict[str, int]:
        return {"y": 1, "dx": 1, "dw": prod(call.x) // max(prod(call.w), 1)}

    def evaluate(self, call: Call, inputs: Arrays) -> Arrays:
        values = {"y": prelu(inputs["x"], inputs["w"])}
        if call.grad:
            values["dx"], values["dw"] = prelu_gradients(**inputs)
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

    def overflows(self, call: Call, inputs: Arrays, name: str, largest: float) -> tuple[Any, Any]:
        products = inputs["dy"] * np.minimum(inputs["x"], 0)  # Only dw is a sum.
        up, down = (np.where(sign * products > largest, 1.0, 0.0) for sign in (1, -1))
        return slope_sums(up, inputs["w"]) > 0, slope_sums(down, inputs["w"]) > 0

    def choices(self, call: Call, inputs: Arrays, values: Arrays) -> Iterator[Answer]:
        x = inputs["x"]
        slope = per_channel(inputs["w"], x)
        if not np.isfinite(slope).all():
            undefined = (x == 0) & ~np.isfinite(slope)
            yield Answer("nonfinite_slope_at_zero=zero", "y", undefined, 0.0)
            yield Answer("nonfinite_slope_at_zero=nan", "y", undefined, np.nan)
        if not call.grad:
            return
        left, right = slope * inputs["dy"], inputs["dy"]
        at_zero = (x == 0) & (left != right)
        yield Answer("gradient_at_zero=slope", "dx", at_zero, left)
        yield Answer("gradient_at_zero=one", "dx", at_zero, right)
        middle, reach = (left + right) / 2, np.abs(left - right) / 2
        yield Answer("gradient_at_zero=between", "dx", at_zero, middle, reach)
        if not np.isfinite(right).all():  # The sum may skip x > 0, or multiply its dy by zero.
            multiplied = slope_sums(right * np.minimum(x, 0), inputs["w"])
            yield Answer("", "dw", np.isnan(multiplied), np.nan)
        if np.isnan(x).any():  # NaN is on neither side of zero, so a kernel may take either branch.
            for choice, value in {"slope": left, "one": right, "nan": right * np.nan}.items():
                yield Answer(f"gradient_at_nan={choice}", "dx", np.isnan(x), value)
            without = self.evaluate(call, inputs | {"x": np.where(np.isnan(x), 0.0, x)})
            yield Answer("", "dw", np.isnan(values["dw"]), without["dw"])

    def mistakes(self, call: Call) -> Iterator[Mistake]:
        def printed(inputs: Arrays) -> Arrays:
            x = inputs["x"]
            return {"y": np.maximum(0, x) + np.minimum(0, per_channel(inputs["w"], x) * x)}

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
            slope = per_channel(inputs["w"], x)
            values = self.evaluate(call, inputs)
            values["y"] = np.maximum(x, 0) + slope * np.minimum(x, 0)
            if call.grad:
                dy = inputs["dy"]
                values["dx"] = np.where(x > 0, dy, 0) + np.where(x < 0, slope * dy, 0)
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
                vaguer = ("the slopes run along the wrong axis",)
                yield Mistake("slope_axis", text, partial(on_axis, axis), vaguer=vaguer)
        yield Mistake(
            "slope_missing",
            "the slope is taken as 0",
            partial(with_slopes, np.zeros_like),
            local=True,
            zeroes=True,
        )
        yield Mistake("slope_sign", "the slope's sign is dropped", partial(with_slopes, np.abs))


OPERATOR = PReLU
