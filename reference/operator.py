"""What the suite needs to know about an operator. Each module in `operators` supplies one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from math import prod
from typing import Any, ClassVar, NamedTuple

from opconform.reference.call import Array, Arrays, Call, Option, Shape
from opconform.reference.clauses import EMPTY, Clause
from opconform.reference.formats import FORMATS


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


WEIGHT_KEYS = ("w", "w_dtype", "w_layout")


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
    #: For a mistake's id, the clauses that it can break. The first that a call exercises is cited.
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

    def transformable(self, call: Call) -> bool:
        """Whether a Winograd or FFT kernel could serve the call."""
        return False

    def outputs(self, call: Call) -> dict[str, tuple[Shape, str]]:
        """The shape and dtype of each result, in the order that adapters return them."""
        outputs = {"y": (self.output_shape(call), call.dtype)}
        if call.grad:
            outputs |= {f"d{name}": operand for name, operand in call.operands.items()}
        return outputs
