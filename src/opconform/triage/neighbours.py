"""The cases one step from a case: simpler ones for shrinking, and others for probing around it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

from opconform.case import DTYPE_KEYS, LAYOUT_KEYS, Case
from opconform.errors import UsageError
from opconform.suites.design.dice import Dice
from opconform.suites.design.family import Change, Scale
from opconform.suites.operators import FAMILIES
from opconform.syntax import parse_case

#: The keys that every operator has. Those in one group only make sense together.
_INDEPENDENT_KEYS = (
    DTYPE_KEYS,
    ("x_type", "w_type"),
    ("layout",),
    ("w_layout",),
    ("grad", "dy_layout"),
    ("data", "seed"),
)


def complexity(case: Case) -> tuple[int, int, int, bool]:
    """Shrinking lowers this at every step, so it ends."""
    oddities = (isinstance(case.pad, str), not case.symmetric, 0 in case.x)
    numbers = case.x + case.w + case.stride + case.dilation + case.output_pad
    total = sum(map(abs, numbers + case.before + case.after))
    extras = len(case.fields.keys() - {"seed"}) + len(case.x) + sum(oddities)
    return extras, total, prod(case.x) + prod(case.w), case.seed != 0


def simpler(case: Case) -> list[Case]:
    """The boldest steps first."""
    limit = complexity(case)
    return [other for other in _apply(case, _reductions(case)) if complexity(other) < limit]


def larger(case: Case) -> list[Case]:
    return _apply(case, _enlargements(case))


def nearby(case: Case, wanted: Callable[[Case], bool]) -> list[Case]:
    """The simpler and larger cases that are wanted."""
    return _apply(case, [*_reductions(case), *_enlargements(case)], wanted)


def roomier(case: Case) -> list[Case]:
    """The call on plain data, and with room on each axis to tell one mistake from another."""
    size = tuple(max(n, 4) for n in case.size)
    return _apply(case, [{"data": "exact"}, {"data": "exact", "x": case.x[:2] + size}])


def between(case: Case, other: Case, dice: Dice) -> list[Case]:
    """A case that has each of its parts from one of these two, unless that is no such case."""

    def pick(*values: Any) -> Any:
        return dice.pick(values)

    change = FAMILIES[case.op].mixed(case, other, pick)
    for keys in _INDEPENDENT_KEYS:
        source = pick(case, other)
        change |= {key: getattr(source, key) for key in keys}
    source = pick(case, other)
    one_a_channel = source.bias == (source.out_channels,)
    change["bias"] = (replace(case, **change).out_channels,) if one_a_channel else source.bias
    return _apply(case, [change])


def _reductions(case: Case) -> list[Change]:
    family = FAMILIES[case.op]
    changes: list[Change] = [{"grad": False}, {"bias": None}, {"data": "exact"}, {"seed": 0}]
    changes.append(_dtype("float32"))
    changes += ({key: "contiguous"} for key in LAYOUT_KEYS)
    changes += family.plainer(case)
    # A fault in the tail of a vectorised loop stays only while the remainder does.
    steps = (partial(_shorter, step) for step in (16, 8, 4, 2, 1))
    scales: list[Scale] = [lambda n: 1, lambda n: n // 2, *steps]
    for scale in scales:
        changes += family.resized(case, scale)
    return changes


def _enlargements(case: Case) -> list[Change]:
    family = FAMILIES[case.op]
    changes = [*family.resized(case, lambda n: n + 1), *family.resized(case, lambda n: 2 * n + 3)]
    changes += family.resized(case, lambda n: n + 16 * (n > 8))
    if 0 < case.rank < 3:
        changes.append(family.another_axis(case))
    if case.dtype == case.w_dtype:
        changes += map(_dtype, ("float16", "bfloat16", "float32"))
    return changes


def _apply(
    case: Case, changes: Iterable[Change], wanted: Callable[[Case], bool] = lambda _: True
) -> list[Case]:
    """Only those that break the same rule, or none, are the same kind of case."""
    found = {}
    for change in {repr(change): change for change in changes}.values():
        if all(getattr(case, key) == value for key, value in change.items()):
            continue
        other = replace(case, **change)
        if case.bias == (case.out_channels,) and "bias" not in change:
            other = replace(other, bias=(other.out_channels,))
        if not wanted(other):
            continue
        try:
            other = parse_case(other.line)
        except UsageError:
            continue
        hollow = 0 in other.x[1:] + other.w[:2]
        if other.violation is case.violation and other != case and not hollow:
            found[other.line] = other
    return list(found.values())


def _shorter(step: int, n: int) -> int:
    return n - step if n > step else n


def _dtype(dtype: str) -> Change:
    return dict.fromkeys(DTYPE_KEYS, dtype)
