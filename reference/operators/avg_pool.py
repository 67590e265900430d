"""Average pooling: what its divisor counts, and the usual ways to get that wrong."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np

from opconform.reference import maths, pooling
from opconform.reference.arrays import Array, Arrays
from opconform.reference.call import Call
from opconform.reference.clauses import CALCULUS, Clause, topic
from opconform.reference.formats import FORMATS, accumulator
from opconform.reference.keys import Switch
from opconform.reference.operator import Answer, Mistake
from opconform.reference.operators._pool import ONNX, Pool, counts
from opconform.reference.questions import GEOMETRY, Question

clause = topic("Average pooling")

# fmt: off
AVERAGE = clause(
    "A1", "Average", "Each output is the sum of the input under its window, over a divisor.", ONNX)
PADDING_LEFT_OUT = clause(
    "A2", "The divisor leaves padding out",
    "By default the divisor is the number of input elements in the window.", ONNX)
PADDING_COUNTED = clause(
    "A3", "count_pad",
    "With count_pad the divisor counts the padding on both sides too, named padding included.",
    ONNX)
OVERHANG = clause(
    "A4", "The divisor under ceil",
    "The part of a last window that runs past the padding is never counted. ONNX's Python "
    "evaluator, and one node case made with it, count it under count_pad.",
    "PyTorch's avg_pool and ONNX Runtime's AveragePool; ONNX's text counts only padding")
GRADIENT = clause(
    "A5", "Average pooling's gradient",
    "Each input element gets dy over the divisor from every window that holds it.", CALCULUS)
# fmt: on


def average(call: Call, divisors: Array | float, inputs: Arrays) -> Arrays:
    values = {"y": pooling.total(inputs["x"], call.window) / divisors}
    if call.grad:
        values["dx"] = pooling.spread(inputs["dy"] / divisors, call.window)
    return values


class AvgPool(Pool):
    arguments = (*Pool.arguments, Switch("count_pad", False))
    samples = (*Pool.samples, "x=1x1x4 kernel=2 pad=1 count_pad=yes")
    gradient_clause = GRADIENT
    broken_by: ClassVar = Pool.broken_by | {
        "divisor_padding": (PADDING_COUNTED, PADDING_LEFT_OUT),
        "divisor_overhang": (OVERHANG,),
        "divisor_missing": (AVERAGE,),
    }
    questions: ClassVar = Pool.questions | {
        "padding_left_out": Question(GEOMETRY, "An average that leaves padding out", "A2"),
        "padding_counted": Question(GEOMETRY, "An average that counts padding", "A3"),
        "overhang": Question(
            GEOMETRY,
            "The divisor of a window that ceil cuts short",
            "A4",
            "Counts only what is left",
        ),
        "dilated": Question(GEOMETRY, "Dilated average pooling", "W6"),
        "average_of_nothing": Question(GEOMETRY, "The average of padding alone", "W7"),
    }

    def clauses(self, call: Call) -> Iterator[Clause]:
        yield AVERAGE
        yield from super().clauses(call)
        if call.padded:
            yield PADDING_COUNTED if call.count_pad else PADDING_LEFT_OUT
        if any(call.overhang):
            yield OVERHANG

    def asked(self, call: Call) -> Iterator[str]:
        yield from super().asked(call)
        if self.demand(call).may_refuse or 0 in call.x or not call.symmetric:
            return
        if max(call.dilation) > 1:
            yield from ["dilated"] * (not (call.padded or call.ceil))
        elif call.ceil:
            yield from ["overhang"] * (call.count_pad and any(call.overhang))
        elif call.padded:
            yield "padding_counted" if call.count_pad else "padding_left_out"

    def divisors(self, call: Call) -> Array:
        return np.maximum(counts(call, call.count_pad), 1)

    def weights(self, call: Call) -> Array:
        return 1 / self.divisors(call)

    def evaluate(self, call: Call, inputs: Arrays) -> Arrays:
        return average(call, self.divisors(call), inputs)

    def terms(self, call: Call) -> dict[str, int]:
        """Multiplying by a rounded reciprocal counts as two more, and each axis may have one."""
        dividing = 2 * max(sum(k > 1 for k in call.kernel), 1)
        return {"y": max(call.window.taps, 0) + 2, "dx": self.overlap(call) + dividing}

    def intermediates(self, call: Call, inputs: Arrays, values: Arrays, sums: Arrays) -> Arrays:
        """Summing and dividing may be two operators. A sum that the dtype holds loses nothing."""
        total = pooling.total(inputs["x"], call.window)
        rounded = {"y": np.where(FORMATS[call.dtype].round(total) == total, 0, np.abs(values["y"]))}
        if call.grad:
            windows = pooling.spread(np.ones(call.output_shape), call.window)
            rounded["dx"] = np.where(windows > 1, sums["dx"], 0)
        return rounded

    def choices(self, call: Call, inputs: Arrays, values: Arrays) -> Iterator[Answer]:
        x, y = inputs["x"], values["y"]
        if (own := FORMATS[call.dtype]) != accumulator(call.dtype):
            # An average may be a convolution, whose weight is 1 over the divisor in the dtype.
            for name, scaled in average(call, 1 / own.round(self.weights(call)), inputs).items():
                yield Answer("", name, np.isfinite(scaled) & (scaled != values[name]), scaled)
        if not call.count_pad and (call.window.misses_input or self.optional(call)):
            nothing = np.broadcast_to(counts(call) == 0, y.shape)
            yield Answer("average_of_nothing=zero", "y", nothing, 0.0)
            yield Answer("average_of_nothing=nan", "y", nothing, np.nan)
        # The sum can overflow before it is divided.
        largest = accumulator(call.dtype).largest * (1 - 2.0**-16)
        if (np.abs(x) > largest / call.window.taps).any():
            parts = (np.fmax(sign * x, 0) for sign in (1, -1))
            up, down = (pooling.total(part, call.window) > largest for part in parts)
            yield Answer("", "y", up & ~np.isnan(y) & (y != -np.inf), np.inf)
            yield Answer("", "y", down & ~np.isnan(y) & (y != np.inf), -np.inf)
            yield Answer("", "y", up & down, np.nan)

    def mistakes(self, call: Call) -> Iterator[Mistake]:
        def dividing_by(divisors: Array | float) -> partial[Arrays]:
            return partial(average, call, np.maximum(divisors, 1))

        if call.padded:
            wrong = "the divisor counts the wrong padding"
            text = f"the divisor {'leaves out' if call.count_pad else 'counts'} the padding"
            model = dividing_by(counts(call, not call.count_pad))
            yield Mistake("divisor_padding", text, model, vaguer=(wrong,))
            for side, word in enumerate(("near", "far")):
                text = f"the divisor counts only the {word} padding"
                yield Mistake(
                    "divisor_padding", text, dividing_by(_one_side(call, side)), vaguer=(wrong,)
                )
        if any(call.overhang):
            text = "the divisor counts where the last window runs past the padding"
            for counted in (call.count_pad, True):
                yield Mistake("divisor_overhang", text, dividing_by(counts(call, counted, 1)))
        yield Mistake("divisor_missing", "the sum is not divided", dividing_by(1))
        yield from super().mistakes(call)


def _one_side(call: Call, side: int) -> Array:
    """The divisors if only the padding before (0) or after (1) the input counts."""
    counted = tuple((a, 0) if side == 0 else (0, b) for a, b in call.padding)
    rest = tuple((0, b) if side == 0 else (a, 0) for a, b in call.padding)
    marks = maths.pad(maths.pad(np.ones((1, 1, *call.size)), counted, value=1), rest)
    return pooling.pool(np.add, maths.pad(marks, tuple((0, n) for n in call.overhang)), call.window)


OPERATOR = AvgPool
