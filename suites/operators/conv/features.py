"""The relations in a convolution that kernels branch on."""

from collections.abc import Sequence

from opconform.case import Case
from opconform.suites.design.levels import band, sign, vector_fit, which


def features(case: Case) -> dict[str, object]:
    axes = list(zip(case.size, case.span, case.stride, case.dilation, case.padding, strict=True))
    inputs, outputs = case.in_channels // case.groups, case.out_channels // case.groups
    if case.transposed:
        beyond = case.operator.optional(case) == "output_pad_beyond_stride"
        edge = "beyond the stride" if beyond else which([extra > 0 for extra in case.output_pad])
    else:
        edge = which([(n + sum(p) - k) % s > 0 for n, k, s, _, p in axes])
    return {
        "square": len(set(case.size)) == 1,
        "output width": vector_fit(case.out[-1]),
        "kernel": band(max(case.kernel), 1, 2, 3, 4, 5),
        "even kernel": which([k % 2 == 0 for k in case.kernel]),
        "square kernel": len(set(case.kernel)) == 1,
        "kernel against input": max(sign(k - n) for n, k, *_ in axes),
        "stride": _per_axis(case.stride),
        "stride against kernel": max(sign(s - k) if s > 1 else -2 for _, k, s, _, _ in axes),
        "dilation": _per_axis(case.dilation),
        "stride against dilation": max(
            sign(s - d) if min(s, d) > 1 else -2 for _, _, s, d, _ in axes
        ),
        "padding": _padding(case),
        "padding against kernel": max(sign(max(p) - k + 1) for _, k, _, _, p in axes),
        "padding beyond input": any(max(p) >= n for n, *_, p in axes),
        "padding mode": case.pad_mode,
        "far edge": edge,
        "groups": ("depthwise", outputs > 1) if case.depthwise else band(case.groups, 1, 2),
        "input channels": vector_fit(inputs),
        "output channels": vector_fit(outputs),
        "bias": case.bias is not None,
    }


def _padding(case: Case) -> object:
    if isinstance(case.pad, str):
        return case.pad, case.symmetric
    if case.negative or not case.padded:
        return case.negative
    return sign(sum(case.before) - sum(case.after)), case.symmetric and len(set(case.pad)) == 1


def _per_axis(values: Sequence[int]) -> object:
    return band(values[0], 1, 2) if len(set(values)) == 1 else ("mixed", values[-1] == max(values))
