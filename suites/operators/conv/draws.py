"""Random convolutions, drawn by the relations that kernels branch on rather than by raw numbers."""

from contextlib import suppress
from math import prod
from typing import Any

from opconform.cases.case import Case
from opconform.cases.syntax import make_case
from opconform.errors import UsageError
from opconform.suites.design.dice import DTYPES, Dice

# fmt: off
KERNELS = {
    1: 4, 2: 3.5, 3: 6, 4: 2, 5: 2, 6: 0.4, 7: 1, 8: 0.3, 9: 0.3, 11: 0.3, 16: 0.2, 33: 0.05,
}
STRIDES = {1: 3, 2: 6, 3: 3, 4: 1.5, 5: 0.5, 8: 0.2}
DILATIONS = {1: 3, 2: 6, 3: 3, 4: 1, 6: 0.3}
PADDINGS = {
    "none": 3, "valid": 0.7, "same": 3, "same_lower": 1,
    "half": 2, "both": 4, "uneven": 3.5, "negative": 0.6,
}
#: Kernel, stride, padding and dilation.
CLASSIC_WINDOWS = (
    (1, 1, 0, 1), (1, 2, 0, 1), (2, 2, 0, 1), (3, 1, 0, 1), (3, 1, 1, 1), (3, 1, 1, 1),
    (3, 2, 0, 1), (3, 2, 1, 1), (3, 1, 2, 2), (4, 2, 1, 1), (4, 4, 0, 1), (5, 1, 2, 1),
    (5, 2, 2, 1), (7, 1, 3, 1), (7, 2, 3, 1), (11, 4, 2, 1),
)
CLASSIC_CHANNELS = (1, 3, 3, 4, 8, 16, 17, 24, 32, 48, 64, 128)
CLASSIC_SIZES = (4, 5, 6, 7, 8, 9, 13, 14, 15, 16, 17, 28, 33, 64, 65)
# fmt: on


def propose(op: str, dice: Dice, degenerate: bool, limit: int) -> Case | None:
    rank = dice.weighted({1: 2.5, 2: 5, 3: 2.5})
    kernel = dice.per_axis(rank, lambda: dice.weighted(KERNELS), 0.4)
    stride, dilation = [1] * rank, [1] * rank
    if dice.chance(0.62):
        stride = (
            list(kernel)
            if dice.chance(0.08)
            else dice.per_axis(rank, lambda: dice.weighted(STRIDES), 0.4)
        )
    if dice.chance(0.4):
        dilation = dice.per_axis(rank, lambda: dice.weighted(DILATIONS), 0.4)
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    pad = _padding(dice, spans)
    groups, inputs, outputs = _channels(dice)
    arguments = dice.tensors()
    size = dice.per_axis(rank, lambda: dice.length(0.17, 0.3, 0.04 if rank < 3 else 0.01), 0.25)
    if degenerate:
        size = [dice.pick((1, 1, 1, 2, 2, 3, 5, 8, 12)) for _ in size]
        inputs, outputs = (dice.pick((n, 1, 2, 3)) if n > 1 else n for n in (inputs, outputs))

    if op == "conv":
        w = (groups * outputs, inputs, *kernel)
        if pad not in ("same", "same_lower") and not degenerate and dice.chance(0.75):
            # Take `size` as the number of windows, and add what is left over at the edge.
            totals = (
                [0] * rank
                if pad == "valid"
                else [sum(p) if isinstance(p, tuple) else 2 * p for p in pad]
            )
            axes = zip(size, stride, spans, totals, strict=True)
            size = [max((n - 1) * s + k - p + dice.pick(range(s)), 1) for n, s, k, p in axes]
    else:
        w = (groups * inputs, outputs, *kernel)
        if dice.chance(0.35 if isinstance(pad, str) else 0.6):
            limits = map(max, stride, dilation) if dice.chance(0.25) else stride
            arguments["output_pad"] = [dice.pick((n - 1, dice.pick(range(n)))) for n in limits]
    arguments |= {
        "stride": stride,
        "pad": pad,
        "dilation": dilation,
        "groups": groups,
        "bias": dice.chance(0.45),
        "dtype": dice.weighted(DTYPES),
    }
    x = (dice.batch(), groups * inputs, *size)
    if max(prod(x), prod(w)) > limit:
        return None
    case = make_case(op, x, w, **arguments)
    if op == "conv" and case.padded and not case.negative and dice.chance(0.25):
        mode = dice.pick(("reflect", "reflect", "replicate", "circular", "circular"))
        case = make_case(op, x, w, pad_mode=mode, **arguments)
        if case.operator.optional(case) and dice.chance(0.9):
            return None
    return case


def classic(dice: Dice) -> Case:
    """A layer of a usual kind, for which kernels have fast paths, at a size that is not usual."""
    while True:
        with suppress(UsageError):  # Past the size limit.
            if case := _propose_classic(dice):
                return case


def _propose_classic(dice: Dice) -> Case | None:
    op = dice.weighted({"conv": 3, "conv_transpose": 1})
    rank = dice.weighted({1: 1, 2: 5, 3: 1})
    k, s, pad, d = dice.pick(CLASSIC_WINDOWS)
    inputs, outputs = dice.pick(CLASSIC_CHANNELS), dice.pick(CLASSIC_CHANNELS)
    groups = dice.weighted({1: 3, 2: 0.5, 4: 0.3, inputs: 1} if inputs > 4 else {1: 1})
    inputs, outputs = (1, dice.pick((1, 1, 2))) if groups == inputs > 1 else (inputs, outputs)
    size = dice.per_axis(rank, lambda: dice.pick(CLASSIC_SIZES), 0.5)
    if prod(size) * groups * inputs > 20_000:
        return None
    w = (groups * outputs, inputs) if op == "conv" else (groups * inputs, outputs)
    case = make_case(
        op,
        (dice.batch(), groups * inputs, *size),
        (*w, *(k,) * rank),
        stride=s,
        pad=pad if dice.chance(0.75) else "same",
        dilation=d,
        groups=groups,
        bias=dice.chance(0.5),
        dtype=dice.weighted(DTYPES),
        output_pad=dice.pick((0, s - 1)) if op == "conv_transpose" else 0,
        **dice.tensors(),
    )
    small = case.work <= 1_000_000 and prod(case.output_shape) <= 20_000
    return case if small and case.computable else None


def _channels(dice: Dice) -> tuple[int, int, int]:
    """Groups, and the input and output channels of each."""
    kind = dice.weighted({"dense": 5, "grouped": 2.5, "depthwise": 2.5})
    if kind == "depthwise":
        return max(dice.length(0, 0.4, 0.04), 2), 1, dice.weighted({1: 5, 2: 3, 3: 1.5, 4: 0.5})
    groups = 1 if kind == "dense" else dice.weighted({2: 5, 3: 3, 4: 2, 5: 0.5, 8: 1, 32: 0.2})
    inputs = dice.length(0.15, 0.3, 0.05)
    return groups, inputs, inputs if dice.chance(0.2) else dice.length(0.15, 0.3, 0.04)


def _padding(dice: Dice, spans: list[int]) -> Any:
    kind = dice.weighted(PADDINGS)
    if kind in ("valid", "same", "same_lower"):
        return kind

    def amount(span: int) -> int:
        return dice.pick((0, 1, 1, 2, 3, span // 2, span - 1, span, span + 1))

    if kind in ("none", "half"):
        return [span // 2 if kind == "half" else 0 for span in spans]
    if kind == "both":
        return [amount(spans[0])] * len(spans) if dice.chance(0.3) else list(map(amount, spans))
    if kind == "uneven":
        return [(amount(span), amount(span)) for span in spans]
    return dice.per_axis(
        len(spans), lambda: dice.pick((-1, -2, (-1, 0), (0, -1), (2, -1), (-2, 1), 0)), 0.4
    )
