"""Error cases: a valid call with one thing changed, and the valid calls just short of the error."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from opconform.case import Case
from opconform.reference.call import Shape
from opconform.suites.design.draws import Dice, draw

Change = dict[str, Any]


def boundary_cases(valid: Case) -> list[Case]:
    """The neighbours of a valid call on both sides of each rule."""
    changes = _convolution(valid) if valid.stride else _prelu(valid)
    return list(
        {case.line: case for case in (replace(valid, **change) for change in changes)}.values()
    )


def drawn_errors(op: str, dice: Dice, calls: int) -> Iterator[Case]:
    """A few errors from each of this many drawn calls."""
    for _ in range(calls):
        valid = replace(draw(op, dice), grad=False, dy_layout="contiguous")
        if not (valid.violation or valid.operator.optional(valid) or 0 in valid.x):
            errors = [case for case in boundary_cases(valid) if case.violation]
            for clause in sorted({case.violation for case in errors if case.violation}):
                if clause.id == "E8" or dice.chance(0.3):
                    yield dice.pick([case for case in errors if case.violation is clause])


def _prelu(case: Case) -> Iterator[Change]:
    for dtype in ("int32", "float64", "bfloat16"):
        yield from ({"dtype": dtype, "bias_dtype": dtype}, {"w_dtype": dtype})
        yield {"dtype": dtype, "w_dtype": dtype, "bias_dtype": dtype}
    yield from ({"x_type": "list"}, {"w_type": "list"})
    channels = case.in_channels
    for w in ((), (1, 1), (1, channels), (channels, 1), (channels, 1, 1)):
        yield {"w": w}
    for length in (
        0,
        1,
        2,
        channels - 1,
        channels,
        channels + 1,
        2 * channels,
        *case.x[:1],
        *case.x[-1:],
    ):
        yield {"w": (length,)}


def _convolution(case: Case) -> Iterator[Change]:
    for axis in range(case.rank):
        for bad in (0, -1):
            yield {"stride": _with(case.stride, axis, bad)}
            yield {"dilation": _with(case.dilation, axis, bad)}
        yield {"w": _with(case.w, axis + 2, 0)}
        yield from _transposed_edges(case, axis) if case.transposed else _window_edges(case, axis)
    for bad in (0, -1):
        yield from ({"stride": (bad,) * case.rank}, {"dilation": (bad,) * case.rank})
        yield {"groups": bad}
    yield from ({"w": case.w[:-1]}, {"w": (*case.w, 1)})
    for channels in (case.in_channels - 1, case.in_channels + 1, 2 * case.in_channels, 1):
        if channels:
            yield {"x": _with(case.x, 1, channels)}
    if case.groups > 1 and case.bias is None:
        uneven = {"w": _with(case.w, 0, case.w[0] + 1)}
        yield uneven | ({"x": _with(case.x, 1, case.w[0] + 1)} if case.transposed else {})
    outputs = case.out_channels
    for length in (
        outputs - 1,
        outputs,
        outputs + 1,
        2 * outputs,
        1,
        case.in_channels,
        outputs // case.groups,
    ):
        if length:
            yield {"bias": (length,)}
    yield from ({"bias": shape} for shape in ((), (1, outputs), (outputs, 1)))
    for dtype in ("float32", "float16", "bfloat16", "float64"):
        yield from ({"w_dtype": dtype}, {"bias": (outputs,), "bias_dtype": dtype})


def _window_edges(case: Case, axis: int) -> Iterator[Change]:
    """The largest kernel that fits, and then larger ones."""
    if case.pad not in ("same", "same_lower"):
        fits = (case.size[axis] + sum(case.padding[axis]) - 1) // case.dilation[axis] + 1
        for length in (fits, fits + 1, fits + 1 + case.stride[axis]):
            yield {"w": _with(case.w, axis + 2, length)}


def _transposed_edges(case: Case, axis: int) -> Iterator[Change]:
    limit = max(case.stride[axis], case.dilation[axis])
    for extra in (-1, limit - 1, limit, limit + 1):
        yield {"output_pad": _with(case.output_pad, axis, extra)}
    if case.pad not in ("same", "same_lower"):  # Crop all but the last elements, and then all.
        whole = case.out[axis] + sum(case.padding[axis])
        for side in ((whole - 1) // 2, (whole + 1) // 2, whole):
            yield {"pad": _with(case.padding, axis, (side, side))}


def _with(values: tuple[Any, ...], index: int, value: Any) -> Shape:
    return (*values[:index], value, *values[index + 1 :])
