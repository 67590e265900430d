"""Error cases: a valid call with one thing changed, and the valid calls just short of the error."""

from collections.abc import Iterator

from opconform.case import Case
from opconform.suites.design.family import Change, with_item


def boundaries(case: Case) -> Iterator[Change]:
    for axis in range(case.rank):
        for bad in (0, -1):
            yield {"stride": with_item(case.stride, axis, bad)}
            yield {"dilation": with_item(case.dilation, axis, bad)}
        yield {"w": with_item(case.w, axis + 2, 0)}
        yield from _transposed_edges(case, axis) if case.transposed else _window_edges(case, axis)
    for bad in (0, -1):
        yield from ({"stride": (bad,) * case.rank}, {"dilation": (bad,) * case.rank})
        yield {"groups": bad}
    yield from ({"w": case.w[:-1]}, {"w": (*case.w, 1)})
    for channels in (case.in_channels - 1, case.in_channels + 1, 2 * case.in_channels, 1):
        if channels:
            yield {"x": with_item(case.x, 1, channels)}
    if case.groups > 1 and case.bias is None:
        uneven = {"w": with_item(case.w, 0, case.w[0] + 1)}
        yield uneven | ({"x": with_item(case.x, 1, case.w[0] + 1)} if case.transposed else {})
    outputs = case.out_channels
    near = (outputs - 1, outputs, outputs + 1, 2 * outputs)
    for length in (*near, 1, case.in_channels, outputs // case.groups):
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
            yield {"w": with_item(case.w, axis + 2, length)}


def _transposed_edges(case: Case, axis: int) -> Iterator[Change]:
    limit = max(case.stride[axis], case.dilation[axis])
    for extra in (-1, limit - 1, limit, limit + 1):
        yield {"output_pad": with_item(case.output_pad, axis, extra)}
    if case.pad not in ("same", "same_lower"):  # Crop all but the last elements, and then all.
        whole = case.out[axis] + sum(case.padding[axis])
        for side in ((whole - 1) // 2, (whole + 1) // 2, whole):
            yield {"pad": with_item(case.padding, axis, (side, side))}
