"""What the suite needs to know about an operator. Each module in `operators` supplies one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from opconform.reference.call import Array, Arrays, Call, Option, Shape
from opconform.reference.clauses import EMPTY, Clause
from opconform.reference.formats import FORMATS

C = TypeVar("C", bound=Call)


class Answer(NamedTuple):
    """One allowed result for the elements of an output that `where` selects."""

    convention: str  # "question=choice"
    output: str
    where: Any
    value: Array | float
    slack: Array | float = 0.0  # on top of the output's error bound


class Mistake(NamedTuple):
    """A way to get an operator wrong, as a model that reproduces the wrong outputs."""

    id: str
    text: str
    evaluate: Callable[[Arrays], Arrays]
    #: Whether it can be recognised where it affects only part of an output.
    local: bool = False
    #: Whether giving zero is the very thing that it does wrong.
    zeroes: bool = False
    #: Ends the text. Where several variants of a mistake give the same result, all are named.
    variant: str = ""


WEIGHT_KEYS = ("w", "w_dtype", "w_layout")
#: More than a call has reasons to be refused, so that a `repair` which does not help ends.
MOST_REPAIRS = 20


class Operator(ABC):
    """Inputs are named x, w, bias and dy; outputs y, dx, dw and dbias."""

    #: The keys of `Case` that its lines take, besides those that every operator has.
    keys: ClassVar[tuple[str, ...]] = ()
    #: Keys of its own, with their defaults. A call has their values in `options`.
    options: ClassVar[dict[str, Option]] = {}
    #: The dtypes that its lines may name, those of error cases included.
    dtypes: ClassVar[tuple[str, ...]] = tuple(FORMATS)
    #: The clause that a wrong gradient breaks.
    gradient_clause: ClassVar[Clause]
    #: Each mistake's id, with the clauses that it can break. The first that applies is cited.
    broken_by: ClassVar[dict[str, tuple[Clause, ...]]] = {}
    #: The sources' worked examples on `ramp` data, by the start of their lines.
    examples: ClassVar[dict[str, Clause]] = {}
    #: Whether zero is a special point of the operator, which exact data should then include.
    kinked: ClassVar[bool] = False

    @abstractmethod
    def violation(self, call: Call, device: str = "cpu") -> Clause | None:
        """The error clause that the call breaks, if any."""

    @abstractmethod
    def clauses(self, call: Call) -> Iterator[Clause]:
        """The clauses that a valid call exercises, the defining one first."""

    @abstractmethod
    def output_shape(self, call: Call) -> Shape: ...

    @abstractmethod
    def terms(self, call: Call) -> dict[str, int]:
        """For each output, the most terms that one of its elements sums."""

    @abstractmethod
    def evaluate(self, call: Call, inputs: Arrays) -> Arrays:
        """y, and the gradients if the call asks for them."""

    @abstractmethod
    def magnitudes(self, call: Call, inputs: Arrays) -> Arrays:
        """For each output element, the sum of its terms' absolute values."""

    def intermediates(self, call: Call, inputs: Arrays, values: Arrays, sums: Arrays) -> Arrays:
        """The size of what a sound implementation may round to the call's dtype on the way."""
        return {}

    def transform_scales(self, call: Call, inputs: Arrays) -> Arrays:
        """For each output that Winograd or FFT can compute, the size that its errors follow."""
        return {}

    def overflows(self, call: Call, inputs: Arrays, name: str, largest: float) -> tuple[Any, Any]:
        """Where an output has an intermediate above `largest`, and where below its negative."""
        return np.False_, np.False_

    def summands(self, call: Call, inputs: Arrays, name: str, index: Shape) -> Array:
        """The terms that one element of an output adds up. Zeros among them do no harm.

        This serves the gradient of a weight or bias, in which y is linear.
        """
        operand, forward = name.removeprefix("d"), replace(call, grad=False)
        none = inputs | {
            key: np.zeros_like(inputs[key]) for key in (operand, "bias") if key in inputs
        }
        one = none | {operand: one_hot(inputs[operand].shape, index)}
        return inputs["dy"] * (self.evaluate(forward, one)["y"] - self.evaluate(forward, none)["y"])

    def choices(self, call: Call, inputs: Arrays, values: Arrays) -> Iterator[Answer]:
        """The allowed answers where the spec leaves these inputs' result open."""
        return iter(())

    def mistakes(self, call: Call) -> Iterator[Mistake]:
        """Explanations to try on a wrong result, the more specific ones first."""
        return iter(())

    def refusal_clause(self, call: Call) -> Clause:
        """The clause that refusing this valid call breaks."""
        return EMPTY if 0 in call.x else next(self.clauses(call))

    def form_clause(self, call: Call) -> Clause:
        """The clause that a y of the wrong shape or dtype breaks."""
        return next(self.clauses(call))

    def work(self, call: Call) -> int:
        """About how many multiplications the forward pass takes."""
        return prod(call.x)

    def computable(self, call: Call) -> bool:
        """Whether the call has a mathematical result, even if a clause says to refuse it."""
        return self.violation(call) is None

    def optional(self, call: Call) -> str | None:
        """If a backend may either compute this call or refuse it: the name of that question."""
        return None

    def nearest_valid(self, call: C, device: str = "cpu") -> C | None:
        """For a call that may be refused, the most similar one that may not."""
        for _ in range(MOST_REPAIRS):
            if not (reason := self.violation(call, device) or self.optional(call)):
                return call
            call = replace(call, **self.repair(call, reason))
        return None

    def repair(self, call: Call, reason: Clause | str) -> dict[str, Any]:
        """The smallest change that removes a broken clause, or a question that is left open."""
        return {"options": self.options, **one_dtype("float32")}

    def outputs(self, call: Call) -> dict[str, tuple[Shape, str]]:
        """The shape and dtype of each result, in the order that adapters return them."""
        outputs = {"y": (self.output_shape(call), call.dtype)}
        if call.grad:
            outputs |= {f"d{name}": operand for name, operand in call.operands.items()}
        return outputs


def one_dtype(dtype: str) -> dict[str, str]:
    return {"dtype": dtype, "w_dtype": dtype, "bias_dtype": dtype}


def one_hot(shape: Shape, index: Shape) -> Array:
    array = np.zeros(shape)
    array[index] = 1
    return array
