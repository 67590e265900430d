"""The cases one step from a case: simpler ones for shrinking, and others for probing around it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from math import prod

from opconform.case import DTYPE_KEYS, LAYOUT_KEYS, Case
from opconform.errors import UsageError
from opconform.suites.design.family import Change, Scale
from opconform.suites.operators import FAMILIES
from opconform.syntax import parse_case


def complexity(case: Case) -> tuple[int, int, int, bool]:
    """Shrinking lowers this at every step, so it ends."""
    oddities = (isinstance(case.pad, str), not case.symmetric, 0 in case.x)
    numbers = case.x + case.w + case.stride + case.dilation + case.output_pad
    total = sum(map(abs, numbers + case.before + case.after))
    extras = len(case.fields.keys() - {"seed"}) + len(case.x) + sum(oddities)
    return extras, total, prod(case.x) + prod(case.w), case.seed != 0


def simpler(case: Case) -> list[Case]:
    """The boldest steps first."""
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
    limit = complexity(case)
    return [other for other in _apply(case, changes) if complexity(other) < limit]


def larger(case: Case) -> list[Case]:
    family = FAMILIES[case.op]
    changes = [*family.resized(case, lambda n: n + 1), *family.resized(case, lambda n: 2 * n + 3)]
    if 0 < case.rank < 3:
        changes.append(family.another_axis(case))
    if case.dtype == case.w_dtype:
        changes += map(_dtype, ("float16", "bfloat16", "float32"))
    return _apply(case, changes)


def _apply(case: Case, changes: Iterable[Change]) -> list[Case]:
    """Only those that break the same rule, or none, are the same kind of case."""
    found = {}
    for change in changes:
        other = replace(case, **change)
        if case.bias == (case.out_channels,) and "bias" not in change:
            other = replace(other, bias=(other.out_channels,))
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
