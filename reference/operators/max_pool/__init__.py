"""Maximum pooling: its clauses, its open questions and the usual ways to get it wrong."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np

from opconform.reference import pooling
from opconform.reference.arrays import Array, Arrays
from opconform.reference.call import Call
from opconform.reference.clauses import CALCULUS, IEEE, Clause, topic
from opconform.reference.formats import FORMATS
from opconform.reference.operator import Answer, Mistake
from opconform.reference.operators._pool import ONNX, Pool, counts
from opconform.reference.operators.max_pool.routes import Routes
from opconform.reference.questions import GEOMETRY, NUMBERS, Question
from opconform.reference.shares import Shares

clause = topic("Maximum pooling")

# fmt: off
MAXIMUM = clause(
    "M1", "Maximum", "Each output is the largest input element under its window, unrounded.", ONNX)
PADDING_LOSES = clause(
    "M2", "Padding never wins",
    "Padding is left out of the maximum, so a window of negative values has a negative one.", ONNX)
NOT_FINITE = clause(
    "M3", "The maximum with NaN or -infinity",
    "A window that holds NaN gives NaN, wherever it lies, and one of -infinity alone gives "
    "-infinity. ONNX does not say; this is clause N3.", f"{IEEE}: its operation maximum")
GRADIENT = clause(
    "M4", "Maximum pooling's gradient",
    "Each window's dy goes to its largest element. Allowed at a tie: any split into parts that "
    "have dy's sign and add up to it. Allowed where the maximum is NaN, or is -infinity beside "
    "padding: giving any part of it, or none.", CALCULUS)
# fmt: on


def maximum(x: Array, call: Call, padding: float = -np.inf) -> Array:
    return pooling.pool(np.maximum, pooling.padded(x, call.window, padding), call.window)


class MaxPool(Pool):
    gradient_clause = GRADIENT
    special_clause = NOT_FINITE
    broken_by: ClassVar = Pool.broken_by | {
        "special_values": (NOT_FINITE,),
        "padding_wins": (PADDING_LOSES,),
        "starts_at_zero": (MAXIMUM,),
        **dict.fromkeys(("ties_duplicated", "gradient_overwritten"), ()),
    }
    questions: ClassVar = Pool.questions | {
        "dilated": Question(GEOMETRY, "Dilated maximum pooling", "W6"),
        "maximum_of_nothing": Question(GEOMETRY, "The maximum of padding alone", "W7"),
        "gradient_at_tie": Question(
            NUMBERS, "The gradient at a tie for the maximum", "M4", output="dx"
        ),
    }
    answer_words: ClassVar = {
        "minus_infinity": "-infinity",
        "lowest": "The lowest finite value",
        "first": "All to the first",
        "last": "All to the last",
        "equal": "The same part to each",
        "split": "Another split",
    }

    def clauses(self, call: Call) -> Iterator[Clause]:
        yield MAXIMUM
        yield from super().clauses(call)
        if call.padded or any(call.overhang):
            yield PADDING_LOSES

    def asked(self, call: Call) -> Iterator[str]:
        yield from super().asked(call)
        if not (self.demand(call).may_refuse or call.padded or call.ceil or 0 in call.x):
            yield from ["dilated"] if max(call.dilation) > 1 else ["gradient_at_tie"] * call.grad

    def scratch(self, call: Call) -> int:
        return max(super().scratch(call), self.work(call) * call.grad)

    def evaluate(self, call: Call, inputs: Arrays) -> Arrays:
        values = {"y": maximum(inputs["x"], call)}
        if call.grad:
            values["dx"] = Routes(call, inputs, values["y"]).to_first()
        return values

    def terms(self, call: Call) -> dict[str, int]:
        return {"y": 1, "dx": self.overlap(call)}

    def magnitudes(self, call: Call, inputs: Arrays) -> Arrays:
        """Which windows an element wins can depend on values that are not finite, so all count."""
        sums = {"y": np.abs(np.nan_to_num(maximum(inputs["x"], call), neginf=0))}
        if call.grad:
            sums["dx"] = pooling.spread(np.abs(inputs["dy"]), call.window)
        return sums

    def keeps_integers(self, call: Call) -> bool:
        return True

    def choices(self, call: Call, inputs: Arrays, values: Arrays) -> Iterator[Answer]:
        if self.optional(call):
            nothing = np.broadcast_to(counts(call) == 0, call.output_shape)
            yield Answer("maximum_of_nothing=minus_infinity", "y", nothing, -np.inf)
            yield Answer("maximum_of_nothing=lowest", "y", nothing, -FORMATS[call.dtype].largest)
        if call.grad:
            yield from Routes(call, inputs, values["y"]).choices(values["dx"], self.overlap(call))

    def shares(self, call: Call, inputs: Arrays) -> dict[str, Shares]:
        if not call.grad:
            return {}
        shares = Routes(call, inputs, maximum(inputs["x"], call)).shares(self.overlap(call))
        return {"dx": shares} if shares.amounts.size else {}

    def mistakes(self, call: Call) -> Iterator[Mistake]:
        def with_zero_padding(inputs: Arrays) -> Arrays:
            return _with_gradient(call, inputs, maximum(inputs["x"], call, 0))

        def from_zero(inputs: Arrays) -> Arrays:
            return _with_gradient(call, inputs, np.maximum(maximum(inputs["x"], call), 0))

        def routes(inputs: Arrays) -> Routes:
            return Routes(call, inputs, maximum(inputs["x"], call))

        def overwritten(order: int, inputs: Arrays) -> Arrays:
            return {"dx": routes(inputs).overwritten(order)}

        yield Mistake("padding_wins", "the padding counts as zeros", with_zero_padding, zeroes=True)
        yield Mistake("starts_at_zero", "the maximum is never below 0", from_zero, zeroes=True)
        if call.grad:
            text = "each element of a tie gets the whole gradient"
            yield Mistake("ties_duplicated", text, lambda inputs: {"dx": routes(inputs).to_all()})
            text = "an element that wins several windows keeps the gradient of only one"
            for order in (1, -1):
                yield Mistake("gradient_overwritten", text, partial(overwritten, order))
        yield from super().mistakes(call)


def _with_gradient(call: Call, inputs: Arrays, y: Array) -> Arrays:
    return {"y": y} | ({"dx": Routes(call, inputs, y).to_first()} if call.grad else {})


OPERATOR = MaxPool
