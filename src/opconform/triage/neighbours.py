"""The cases one step from a case: simpler ones for shrinking, and others for probing around it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import prod
from typing import Any

from opconform.case import Case
from opconform.errors import UsageError
from opconform.syntax import parse_case

Change = dict[str, Any]
_PLAIN = {
    "pad_mode": "zeros",
    "slope": (),
    "layout": "contiguous",
    "w_layout": "contiguous",
    "dy_layout": "contiguous",
}


def complexity(case: Case) -> tuple[int, int, int]:
    """Shrinking lowers this at every step, so it ends."""
    numbers = (
        *case.x,
        *case.w,
        *case.stride,
        *case.dilation,
        *case.output_pad,
        *case.before,
        *case.after,
    )
    extras = (
        len(case.fields)
        + len(case.x)
        + isinstance(case.pad, str)
        + (not case.symmetric)
        + (0 in case.x)
    )
    return extras, sum(map(abs, numbers)), prod(case.x) + prod(case.w)


def simpler(case: Case) -> list[Case]:
    """The boldest steps first."""
    changes = [*_plainer(case), *_fewer_axes(case)]
    for scale in (lambda n: 1, lambda n: n // 2, lambda n: n - 1):
        changes += _resized(case, scale)
    limit = complexity(case)
    return [other for other in _apply(case, changes) if complexity(other) < limit]


def larger(case: Case) -> list[Case]:
    changes = [
        *_resized(case, lambda n: n + 1),
        *_resized(case, lambda n: 2 * n + 3),
        *_another_axis(case),
    ]
    changes += (
        _dtype(dtype) for dtype in ("float16", "bfloat16", "float32") if case.dtype == case.w_dtype
    )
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
        if (
            other.violation is case.violation
            and other != case
            and 0 not in other.x[1:] + other.w[:2]
        ):
            found[other.line] = other
    return list(found.values())


def _dtype(dtype: str) -> Change:
    return dict.fromkeys(("dtype", "w_dtype", "bias_dtype"), dtype)


def _plainer(case: Case) -> Iterator[Change]:
    yield from ({"grad": False}, {"bias": None}, {"data": "exact"}, {"seed": 0}, _dtype("float32"))
    yield from ({key: value} for key, value in _PLAIN.items())
    if not case.stride:
        yield {"w": (1,)}
        return
    ones, zeros = (1,) * case.rank, (0,) * case.rank
    yield from ({"dilation": ones}, {"stride": ones, "output_pad": zeros}, {"output_pad": zeros})
    yield from (
        {"pad": ((0, 0),) * case.rank, "pad_mode": "zeros"},
        {"pad": case.explicit.pad, "output_pad": case.explicit.output_pad},
    )
    yield {"pad": tuple((max(pair),) * 2 for pair in case.padding)}
    # A kernel of one tap fits wherever the padding or dilation was what made room.
    yield {"pad": ((0, 0),) * case.rank, "pad_mode": "zeros", "w": case.w[:2] + ones}
    yield {
        "pad": ((0, 0),) * case.rank,
        "pad_mode": "zeros",
        "x": case.x[:2] + tuple(map(max, case.size, case.span)),
    }


def _per_axis(case: Case) -> Change:
    """The arguments that have a value for each spatial axis."""
    keys = ("stride", "dilation", "output_pad", "pad") if case.stride else ()
    return {key: getattr(case, key) for key in keys if not isinstance(getattr(case, key), str)}


def _fewer_axes(case: Case) -> Iterator[Change]:
    for axis in range(case.rank if case.rank > 1 or not case.stride else 0):
        change = {
            key: values[:axis] + values[axis + 1 :] for key, values in _per_axis(case).items()
        }
        shapes = {"x": case.x, "w": case.w} if case.stride else {"x": case.x}
        yield change | {key: shape[: axis + 2] + shape[axis + 3 :] for key, shape in shapes.items()}


def _another_axis(case: Case) -> Iterator[Change]:
    if 0 < case.rank < 3:
        plain = {"stride": 1, "dilation": 1, "output_pad": 0, "pad": (0, 0)}
        change = {key: (plain[key], *values) for key, values in _per_axis(case).items()}
        change["x"] = (*case.x[:2], 2, *case.size)
        yield change | ({"w": (*case.w[:2], 1, *case.w[2:])} if case.stride else {})


def _resized(case: Case, scale: Any) -> Iterator[Change]:
    """Each number in turn, with whatever must follow it."""
    for axis in range(len(case.x)):
        if axis != 1 and (n := scale(case.x[axis])) > 0:
            yield {"x": _with(case.x, axis, n)}
    if not case.stride:
        if len(case.x) > 1 and (n := scale(case.in_channels)) > 0:
            yield {"x": _with(case.x, 1, n), "w": (n,) if case.w == case.x[1:2] != (1,) else case.w}
        return
    yield from _rechannelled(case, scale)
    for axis in range(min(case.rank, len(case.w) - 2)):
        if (n := scale(case.kernel[axis])) > 0:
            change = {"w": _with(case.w, axis + 2, n)}
            growth = (n - case.kernel[axis]) * case.dilation[axis]
            yield from (
                change,
                change | {"x": _with(case.x, axis + 2, max(case.size[axis] + growth, 1))},
            )
        for key in ("stride", "dilation"):
            yield {key: _with(getattr(case, key), axis, scale(getattr(case, key)[axis]))}
        yield {"output_pad": _with(case.output_pad, axis, scale(case.output_pad[axis] + 1) - 1)}
        if not isinstance(case.pad, str):
            before, after = case.pad[axis]
            a, b = ((scale(abs(n) + 1) - 1) * (-1 if n < 0 else 1) for n in (before, after))
            for pair in [(a, b)] if before == after else [(a, b), (a, after), (before, b)]:
                yield {"pad": _with(case.pad, axis, pair)}


def _rechannelled(case: Case, scale: Any) -> Iterator[Change]:
    if case.groups < 1 or len(case.w) < 2:
        return
    counts = (case.groups, case.in_channels // case.groups, case.out_channels // case.groups)
    for which in range(3):
        groups, inputs, outputs = _with(counts, which, scale(counts[which]))
        w = (groups * inputs, outputs) if case.transposed else (groups * outputs, inputs)
        yield {"groups": groups, "x": _with(case.x, 1, groups * inputs), "w": w + case.w[2:]}


def _with(values: tuple[Any, ...], index: int, value: Any) -> tuple[Any, ...]:
    return (*values[:index], value, *values[index + 1 :])
