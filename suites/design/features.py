"""The relations in a case that kernels branch on. Profiles cover their pairs and triples."""

from collections.abc import Sequence
from math import prod

from opconform.case import Case


def features(case: Case) -> dict[str, object]:
    """A level for each feature. Cases of one operator all have the same features."""
    shared = {
        "rank": len(case.x),
        "batch": _band(case.batch, 0, 1, 2, 7),
        "width": _vector_fit(case.x[-1] if case.x else 1),
        "axes of size 1": _which([n == 1 for n in case.size]),
        "dtype": (case.dtype, case.w_dtype),
        "layout": case.layout,
        "weight layout": case.w_layout,
        "gradient": case.grad and case.dy_layout,
    }
    return shared | (_convolution(case) if case.stride else _prelu(case))


def _prelu(case: Case) -> dict[str, object]:
    others = case.x[:1] + case.size
    return {
        "channels": _vector_fit(case.in_channels),
        "shared slope": case.w == (1,),
        "axis as long as the channels": _which([n == case.in_channels for n in others]),
        "elements": _band(prod(case.x), 1, 64, 1024, 32768),
        "slope": case.slope[:1],
    }


def _convolution(case: Case) -> dict[str, object]:
    axes = list(zip(case.size, case.span, case.stride, case.dilation, case.padding, strict=True))
    inputs, outputs = case.in_channels // case.groups, case.out_channels // case.groups
    if case.transposed:
        beyond = case.operator.optional(case) == "output_pad_beyond_stride"
        edge = "beyond the stride" if beyond else _which([extra > 0 for extra in case.output_pad])
    else:
        edge = _which([(n + sum(p) - k) % s > 0 for n, k, s, _, p in axes])
    return {
        "square": len(set(case.size)) == 1,
        "output width": _vector_fit(case.out[-1]),
        "kernel": _band(max(case.kernel), 1, 2, 3, 4, 5),
        "even kernel": _which([k % 2 == 0 for k in case.kernel]),
        "square kernel": len(set(case.kernel)) == 1,
        "kernel against input": max(_sign(k - n) for n, k, *_ in axes),
        "stride": _per_axis(case.stride),
        "stride against kernel": max(_sign(s - k) if s > 1 else -2 for _, k, s, _, _ in axes),
        "dilation": _per_axis(case.dilation),
        "stride against dilation": max(
            _sign(s - d) if min(s, d) > 1 else -2 for _, _, s, d, _ in axes
        ),
        "padding": _padding(case),
        "padding against kernel": max(_sign(max(p) - k + 1) for _, k, _, _, p in axes),
        "padding beyond input": any(max(p) >= n for n, *_, p in axes),
        "padding mode": case.pad_mode,
        "far edge": edge,
        "groups": ("depthwise", outputs > 1) if case.depthwise else _band(case.groups, 1, 2),
        "input channels": _vector_fit(inputs),
        "output channels": _vector_fit(outputs),
        "bias": case.bias is not None,
    }


def _padding(case: Case) -> object:
    if isinstance(case.pad, str):
        return case.pad, case.symmetric
    if case.negative or not case.padded:
        return case.negative
    return _sign(sum(case.before) - sum(case.after)), case.symmetric and len(set(case.pad)) == 1


def _vector_fit(n: int) -> object:
    """Short lengths by themselves, and long ones by whether they fill their last vector."""
    return _band(n, 1, 3, 7) if n < 8 else (_band(n, 15, 32, 64), n % 8 == 0)


def _per_axis(values: Sequence[int]) -> object:
    return _band(values[0], 1, 2) if len(set(values)) == 1 else ("mixed", values[-1] == max(values))


def _which(flags: Sequence[bool]) -> str:
    if not any(flags):
        return "none"
    return "all" if all(flags) else "last" if flags[-1] else "other"


def _band(n: int, *limits: int) -> str:
    return next((f"up to {limit}" for limit in limits if n <= limit), "more")


def _sign(n: int) -> int:
    return (n > 0) - (n < 0)
