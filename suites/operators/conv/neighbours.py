"""The convolutions one step from a given one, for shrinking it and for probing around it."""

from collections.abc import Iterator

from opconform.case import Case
from opconform.suites.design.family import Change, Pick, Scale, mixed_axes, with_item, without_item

_PLAIN_AXIS = {"stride": 1, "dilation": 1, "output_pad": 0, "pad": (0, 0)}


def plainer(case: Case) -> Iterator[Change]:
    ones, zeros = (1,) * case.rank, (0,) * case.rank
    unpadded = {"pad": ((0, 0),) * case.rank, "pad_mode": "zeros"}
    yield from ({"pad_mode": "zeros"}, {"dilation": ones})
    yield from ({"stride": ones, "output_pad": zeros}, {"output_pad": zeros})
    yield from (unpadded, {"pad": case.explicit.pad, "output_pad": case.explicit.output_pad})
    yield {"pad": tuple((max(pair),) * 2 for pair in case.padding)}
    # A kernel of one tap fits wherever the padding or dilation was what made room.
    yield unpadded | {"w": case.w[:2] + ones}
    yield unpadded | {"x": case.x[:2] + tuple(map(max, case.size, case.span))}
    for axis in range(case.rank if case.rank > 1 else 0):
        change = {key: without_item(values, axis) for key, values in _per_axis(case).items()}
        yield change | {"x": without_item(case.x, axis + 2), "w": without_item(case.w, axis + 2)}


def another_axis(case: Case) -> Change:
    """What a new first spatial axis of x needs."""
    change = {key: (_PLAIN_AXIS[key], *values) for key, values in _per_axis(case).items()}
    return change | {"w": (*case.w[:2], 1, *case.w[2:])}


def resized_windows(case: Case, scale: Scale) -> Iterator[Change]:
    for axis in range(min(case.rank, len(case.w) - 2)):
        if (n := scale(case.kernel[axis])) > 0:
            change: Change = {"w": with_item(case.w, axis + 2, n)}
            yield change
            yield change | _grown(case, axis, (n - case.kernel[axis]) * case.dilation[axis])
        yield {"stride": with_item(case.stride, axis, scale(case.stride[axis]))}
        n = scale(case.dilation[axis])
        change = {"dilation": with_item(case.dilation, axis, n)}
        yield change
        yield change | _grown(case, axis, (n - case.dilation[axis]) * (case.kernel[axis] - 1))
        yield {"output_pad": with_item(case.output_pad, axis, scale(case.output_pad[axis] + 1) - 1)}
        if not isinstance(case.pad, str):
            before, after = case.pad[axis]
            a, b = ((scale(abs(n) + 1) - 1) * (-1 if n < 0 else 1) for n in (before, after))
            for pair in [(a, b)] if before == after else [(a, b), (a, after), (before, b)]:
                yield {"pad": with_item(case.pad, axis, pair)}


def rechannelled(case: Case, scale: Scale) -> Iterator[Change]:
    if case.groups < 1 or len(case.w) < 2:
        return
    counts = _channel_counts(case)
    for which in range(3):
        yield _with_channels(case, *with_item(counts, which, scale(counts[which])))


def mixed(case: Case, other: Case, pick: Pick) -> Change:
    if case.violation or other.violation:  # The channels and groups may not fit together.
        source = pick(case, other)
        channels = {"groups": source.groups, "x": source.x, "w": source.w}
    else:
        channels = _with_channels(case, *map(pick, _channel_counts(case), _channel_counts(other)))
    batch = pick(case.batch, other.batch)
    pad = pick(case.pad, other.pad)
    return {
        "groups": channels["groups"],
        "x": (batch, *channels["x"][1:2], *mixed_axes(case.size, other.size, pick)),
        "w": channels["w"][:2] + mixed_axes(case.w[2:], other.w[2:], pick),
        "pad": pad if isinstance(pad, str) else mixed_axes(case.padding, other.padding, pick),
        "pad_mode": pick(case.pad_mode, other.pad_mode),
        **{
            key: mixed_axes(getattr(case, key), getattr(other, key), pick)
            for key in ("stride", "dilation", "output_pad")
        },
    }


def _grown(case: Case, axis: int, growth: int) -> Change:
    """The input follows the kernel's span, so that there are as many windows as before."""
    return {"x": with_item(case.x, axis + 2, max(case.size[axis] + growth, 1))}


def _channel_counts(case: Case) -> tuple[int, int, int]:
    """The groups, and the input and output channels in each."""
    return case.groups, case.in_channels // case.groups, case.out_channels // case.groups


def _with_channels(case: Case, groups: int, inputs: int, outputs: int) -> Change:
    w = (groups * inputs, outputs) if case.transposed else (groups * outputs, inputs)
    return {"groups": groups, "x": with_item(case.x, 1, groups * inputs), "w": w + case.w[2:]}


def _per_axis(case: Case) -> Change:
    """The arguments that have a value for each spatial axis."""
    arguments = {key: getattr(case, key) for key in _PLAIN_AXIS}
    return {key: values for key, values in arguments.items() if not isinstance(values, str)}
