"""The input sizes at which a user asks for a model to be checked."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

from opconform.errors import UsageError
from opconform.reference.arrays import Shape, shape_text

Dims = Mapping[str, int | Iterable[int]]
Shapes = Mapping[str, Sequence[int] | Iterable[Sequence[int]]]

MAX_SIZE = 2**31 - 1
MAX_COMBINATIONS = 256


class Setting(NamedTuple):
    """A size for one named dimension, or a shape for one input."""

    name: str
    value: int | Shape

    def __str__(self) -> str:
        value = shape_text(self.value) if isinstance(self.value, tuple) else self.value
        return f"{self.name}={value}"


def combinations(dims: Dims | None, shapes: Shapes | None) -> list[tuple[Setting, ...]]:
    """Every way to take one of the values that are given for each name."""
    choices = [
        *(_settings(name, _sizes(name, given)) for name, given in _items("dims", dims)),
        *(_settings(name, _shapes(name, given)) for name, given in _items("shapes", shapes)),
    ]
    if (count := prod(map(len, choices))) > MAX_COMBINATIONS:
        raise UsageError(
            f"the sizes make {count:,} combinations, and the limit is {MAX_COMBINATIONS}: "
            "give fewer, or list whole shapes"
        )
    return list(product(*choices))


def _items(argument: str, given: Any) -> Iterable[tuple[str, Any]]:
    if given is None:
        return ()
    if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise UsageError(f"{argument} is {given!r:.60}; expected a dict whose keys are names")
    return given.items()


def _settings(name: str, values: Sequence[int | Shape]) -> list[Setting]:
    if not values:
        raise UsageError(f"{name} is given an empty list of sizes")
    return [Setting(name, value) for value in dict.fromkeys(values)]


def _sizes(name: str, given: Any) -> list[int]:
    return [_size(f"the dimension {name}", n) for n in (given if _is_list(given) else [given])]


def _shapes(name: str, given: Any) -> list[Shape]:
    items = list(given) if _is_list(given) else None
    if items is None or len(set(map(_is_list, items))) > 1:
        raise UsageError(
            f"the shape of {name} is {given!r:.60}; "
            "expected a shape such as (1, 3, 8, 8), or a list of shapes"
        )
    shapes = items if any(map(_is_list, items)) else [items]
    return [tuple(_size(f"an axis of {name}", n) for n in shape) for shape in shapes]


def _size(what: str, given: Any) -> int:
    if isinstance(given, bool) or not isinstance(given, Integral):
        raise UsageError(f"{what} is {given!r:.60}; expected a whole number")
    if not 1 <= int(given) <= MAX_SIZE:
        raise UsageError(f"{what} is {given}; it must be at least 1 and at most {MAX_SIZE:,}")
    return int(given)


def _is_list(given: Any) -> bool:
    scalar = isinstance(given, str | bytes | Mapping) or getattr(given, "ndim", None) == 0
    return isinstance(given, Iterable) and not scalar
