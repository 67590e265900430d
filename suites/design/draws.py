"""Random valid calls, drawn by the relations that kernels branch on rather than by raw numbers."""

from collections.abc import Callable, Sequence
from math import prod
from random import Random
from typing import Any, TypeVar

from opconform.case import Case
from opconform.errors import UsageError
from opconform.syntax import make_case

T = TypeVar("T")

#: Lengths on and beside the widths of vectors and tiles.
EDGES = (7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65)
FAR_EDGES = (96, 100, 127, 128, 129, 255, 256, 257, 513, 1025)
#: The most elements in a tensor, and how often each limit is used. Few faults need a large case.
ELEMENT_LIMITS = {2_000: 0.6, 8_000: 0.33, 80_000: 0.07}
WORK_PER_ELEMENT = 20
DTYPES = {"float32": 5, "bfloat16": 2.2, "float16": 1.7, "float64": 1.3}
#: Kernel, stride, padding and dilation.
CLASSIC_WINDOWS = (
    *((1, 1, 0, 1), (1, 2, 0, 1), (2, 2, 0, 1), (3, 1, 0, 1), (3, 1, 1, 1), (3, 1, 1, 1)),
    *((3, 2, 0, 1), (3, 2, 1, 1), (3, 1, 2, 2), (4, 2, 1, 1), (4, 4, 0, 1), (5, 1, 2, 1)),
    *((5, 2, 2, 1), (7, 1, 3, 1), (7, 2, 3, 1), (11, 4, 2, 1)),
)


class Dice:
    """Uses `random()` alone, the one method whose sequence Python promises to keep."""

    def __init__(self, seed: str) -> None:
        self.random = Random(seed).random

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self.random() * len(options))]

    def weighted(self, weights: dict[T, float]) -> T:
        point = self.random() * sum(weights.values())
        for option, weight in weights.items():
            if (point := point - weight) < 0:
                return option
        return option

    def per_axis(self, rank: int, draw: Callable[[], T], alike: float) -> list[T]:
        return [draw()] * rank if self.chance(alike) else [draw() for _ in range(rank)]

    def length(self, one: float, edge: float, far: float) -> int:
        kind = self.random()
        if kind < one:
            return 1
        if kind < one + edge:
            return self.pick(EDGES)
        return self.pick(FAR_EDGES if kind < one + edge + far else (2, 2, 3, 3, 4, 4, 5, 6))


def draw(op: str, dice: Dice, degenerate: bool = False) -> Case:
    """A valid case that is quick to check.

    A degenerate one has an input hardly larger than its kernel, or smaller. Kernels are tuned and
    tested on the opposite, so this is where they break.
    """
    limit = dice.weighted(ELEMENT_LIMITS)
    while True:
        try:
            case = _prelu(dice) if op == "prelu" else _convolution(op, dice, degenerate, limit)
        except UsageError:  # Past the size limit.
            continue
        if case and case.computable and case.work <= WORK_PER_ELEMENT * limit:
            tensors = (case.x, case.w, case.output_shape)
            if max(map(prod, tensors)) <= limit:
                return case


def classic(dice: Dice) -> Case:
    """A layer of a usual kind, for which kernels have fast paths, at a size that is not usual."""
    while True:
        op, rank = (
            dice.weighted({"conv": 3, "conv_transpose": 1}),
            dice.weighted({1: 1, 2: 5, 3: 1}),
        )
        k, s, pad, d = dice.pick(CLASSIC_WINDOWS)
        inputs, outputs = (
            dice.pick((1, 3, 3, 4, 8, 16, 17, 24, 32, 48, 64, 128)) for _ in range(2)
        )
        groups = dice.weighted({1: 3, 2: 0.5, 4: 0.3, inputs: 1} if inputs > 4 else {1: 1})
        inputs, outputs = (1, dice.pick((1, 1, 2))) if groups == inputs > 1 else (inputs, outputs)
        size = dice.per_axis(
            rank, lambda: dice.pick((4, 5, 6, 7, 8, 9, 13, 14, 15, 16, 17, 28, 33, 64, 65)), 0.5
        )
        if prod(size) * groups * inputs > 20_000:
            continue
        w = (groups * outputs, inputs) if op == "conv" else (groups * inputs, outputs)
        case = make_case(
            op,
            (_batch(dice), groups * inputs, *size),
            (*w, *(k,) * rank),
            stride=s,
            pad=pad if dice.chance(0.75) else "same",
            dilation=d,
            groups=groups,
            bias=dice.chance(0.5),
            dtype=dice.weighted(DTYPES),
            output_pad=dice.pick((0, s - 1)) if op == "conv_transpose" else 0,
            **_tensors(dice),
        )
        if case.computable and case.work <= 1_000_000 and prod(case.output_shape) <= 20_000:
            return case


def _tensors(dice: Dice) -> dict[str, Any]:
    """The choices that every operator has."""
    layouts = {"contiguous": 6.0, "channels_last": 2, "sliced": 1, "broadcast": 0.7}
    return {
        "layout": dice.weighted(layouts | {"contiguous": 4.5, "channels_last": 3.5}),
        "w_layout": dice.weighted(layouts),
        "dy_layout": dice.weighted(layouts),
        "grad": dice.chance(0.5),
    }


def _batch(dice: Dice) -> int:
    return dice.weighted(
        {0: 0.3, 1: 7, 2: 5, 3: 2, 4: 1, 5: 0.6, 8: 0.6, 9: 0.4, 16: 0.4, 17: 0.4, 33: 0.3, 65: 0.2}
    )


def _prelu(dice: Dice) -> Case:
    ndim = dice.weighted({0: 0.4, 1: 1, 2: 2, 3: 3, 4: 4, 5: 2.5})
    channels = dice.length(0.12, 0.35, 0.08)
    size = dice.per_axis(max(ndim - 2, 0), lambda: dice.length(0.2, 0.25, 0.08), 0.25)
    x = [_batch(dice), channels, *size][:ndim] if ndim > 1 else [channels][:ndim]
    if ndim > 1 and dice.chance(0.3):  # A slope on the wrong axis then still fits.
        x[dice.pick(range(ndim))] = channels
    dtype, w_dtype = dice.weighted(
        {
            ("float32", "float32"): 8,
            ("float16", "float16"): 4,
            ("float32", "float16"): 0.5,
            ("float16", "float32"): 0.5,
            ("bfloat16", "bfloat16"): 1.5,
            ("float64", "float64"): 1.5,
        }
    )
    slopes = [(0.0,), (1.0,), (-1.0,), (0.25,), (3.0,), (-0.5,), (0.0, 1.0, -2.5), (0.001,)]
    tensors = _tensors(dice)
    if tensors["w_layout"] == "channels_last":
        tensors["w_layout"] = "sliced"
    return make_case(
        "prelu",
        tuple(x),
        (channels if ndim > 1 and dice.chance(0.7) else 1,),
        dtype=dtype,
        w_dtype=w_dtype,
        slope=dice.pick(slopes) if dice.chance(0.2) else (),
        **tensors,
    )


def _channels(dice: Dice) -> tuple[int, int, int]:
    """Groups, and the input and output channels of each."""
    kind = dice.weighted({"dense": 5, "grouped": 2.5, "depthwise": 2.5})
    if kind == "depthwise":
        return max(dice.length(0, 0.4, 0.04), 2), 1, dice.weighted({1: 5, 2: 3, 3: 1.5, 4: 0.5})
    groups = 1 if kind == "dense" else dice.weighted({2: 5, 3: 3, 4: 2, 5: 0.5, 8: 1, 32: 0.2})
    inputs = dice.length(0.15, 0.3, 0.05)
    return groups, inputs, inputs if dice.chance(0.2) else dice.length(0.15, 0.3, 0.04)


def _padding(dice: Dice, spans: list[int]) -> Any:
    kind = dice.weighted(
        {
            "none": 3,
            "valid": 0.7,
            "same": 3,
            "same_lower": 1,
            "half": 2,
            "both": 4,
            "uneven": 3.5,
            "negative": 0.6,
        }
    )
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


def _convolution(op: str, dice: Dice, degenerate: bool, limit: int) -> Case | None:
    rank = dice.weighted({1: 2.5, 2: 5, 3: 2.5})
    kernels = {
        1: 4,
        2: 3.5,
        3: 6,
        4: 2,
        5: 2,
        6: 0.4,
        7: 1,
        8: 0.3,
        9: 0.3,
        11: 0.3,
        16: 0.2,
        33: 0.05,
    }
    kernel = dice.per_axis(rank, lambda: dice.weighted(kernels), 0.4)
    stride, dilation = [1] * rank, [1] * rank
    if dice.chance(0.62):
        strides = {1: 3, 2: 6, 3: 3, 4: 1.5, 5: 0.5, 8: 0.2}
        stride = (
            list(kernel)
            if dice.chance(0.08)
            else dice.per_axis(rank, lambda: dice.weighted(strides), 0.4)
        )
    if dice.chance(0.4):
        dilation = dice.per_axis(rank, lambda: dice.weighted({1: 3, 2: 6, 3: 3, 4: 1, 6: 0.3}), 0.4)
    spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    pad = _padding(dice, spans)
    groups, inputs, outputs = _channels(dice)
    arguments = _tensors(dice)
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
    x = (_batch(dice), groups * inputs, *size)
    if max(prod(x), prod(w)) > limit:
        return None
    case = make_case(op, x, w, **arguments)
    if op == "conv" and case.padded and not case.negative and dice.chance(0.25):
        mode = dice.pick(("reflect", "reflect", "replicate", "circular", "circular"))
        case = make_case(op, x, w, pad_mode=mode, **arguments)
        if case.operator.optional(case) and dice.chance(0.9):
            return None
    return case
