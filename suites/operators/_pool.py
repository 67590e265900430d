"""The cases of both kinds of pooling."""

from collections.abc import Iterator
from itertools import product
from typing import Any, ClassVar

from opconform.cases.case import Case
from opconform.cases.syntax import make_case
from opconform.reference.call import NewValues
from opconform.reference.operators._pool import drops_last_window
from opconform.suites.design.crossings import LONG_SIZES
from opconform.suites.design.dice import DTYPES, EDGES, Dice
from opconform.suites.design.family import with_item
from opconform.suites.design.levels import band, vector_fit, which
from opconform.suites.design.windows import WindowFamily, with_taps

# fmt: off
KERNELS = {1: 1.2, 2: 5, 3: 6, 4: 2, 5: 2, 6: 0.4, 7: 0.8, 8: 0.3, 9: 0.3, 13: 0.2, 17: 0.15}
STRIDES = {1: 3, 2: 6, 3: 3, 4: 1.5, 5: 0.5, 8: 0.2}
DILATIONS = {1: 2, 2: 6, 3: 3, 4: 0.7}
#: Most libraries take no more than half the kernel, and none but the same on both sides.
PADDINGS = {
    "none": 3, "valid": 0.5, "same": 3, "same_lower": 1, "half": 3, "up to half": 2,
    "both": 1, "uneven": 3, "beyond the kernel": 0.8, "negative": 0.3,
}
#: Kernel, stride and padding.
CLASSIC_WINDOWS = (
    (2, 2, 0), (2, 1, 0), (2, 2, 1), (3, 2, 0), (3, 2, 1), (3, 1, 1), (3, 3, 1), (5, 3, 2),
)
# fmt: on
CLASSIC_DRAWS = 8


class PoolFamily(WindowFamily):
    smoke_calls, standard_calls, full_calls, hunt_weight = 6, 420, 4000, 1.2
    gap_calls = 50
    plain_calls = (
        "x=2x3x5 kernel=3",
        "x=2x3x5x6 kernel=3x2 stride=2",
        "x=1x2x3x4x5 kernel=2x3x2",
        "x=0x3x5x6 kernel=3x2",
        "x=1x2x7x6 kernel=3 stride=3,2 pad=1 ceil=yes",
    )
    #: The share of draws that are dilated.
    dilated: ClassVar[float]
    #: The values of the operator's further keys.
    variants: ClassVar[tuple[NewValues, ...]] = ({},)

    def propose(self, dice: Dice, degenerate: bool, limit: int) -> Case | None:
        rank = dice.weighted({1: 2.5, 2: 5, 3: 2.5})
        kernel = dice.per_axis(rank, lambda: dice.weighted(KERNELS), 0.4)
        drawn = dice.per_axis(rank, lambda: dice.weighted(STRIDES), 0.4)
        stride = dice.pick((kernel, [1] * rank, drawn, drawn, drawn))
        dilation = [1] * rank
        if dice.chance(self.dilated):
            dilation = dice.per_axis(rank, lambda: dice.weighted(DILATIONS), 0.4)
        spans = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
        pad, channels = _padding(dice, kernel, spans), dice.length(0.15, 0.35, 0.04)
        windows = dice.per_axis(rank, lambda: dice.length(0.15, 0.25, 0.03 * (rank < 3)), 0.25)
        axes = zip(windows, stride, spans, strict=True)
        size = [(n - 1) * s + k + dice.pick(range(s)) for n, s, k in axes]
        if degenerate:
            size = [dice.pick((1, 1, 2, 2, 3, 4, 5, 8)) for _ in size]
        elif dice.chance(0.08):  # Libraries have another kernel for a window over a whole axis.
            size = [k if dice.chance(0.8) else n for k, n in zip(spans, size, strict=True)]
        case = make_case(
            self.op,
            (dice.batch(), channels, *size),
            kernel=kernel,
            stride=stride,
            pad=pad,
            dilation=dilation,
            ceil=dice.chance(0.1 * (pad != "valid") if isinstance(pad, str) else 0.45),
            dtype=dice.weighted(DTYPES),
            **dice.pick(self.variants),
            **dice.tensors(),
        )
        return None if _ambiguous(case) else case

    def features(self, case: Case) -> dict[str, object]:
        axes = list(zip(case.padding, case.kernel, case.span, case.size, strict=True))
        return super().features(case) | {
            "channels": vector_fit(case.in_channels),
            "taps": band(case.taps, 1, 4, 9, 27, 64),
            "padding beyond half the kernel": any(max(p) > k // 2 for p, k, _, _ in axes),
            "window over a whole axis": which([span == n for _, _, span, n in axes]),
            "far edge": which([n > 0 for n in case.window.leftover]),
            "ceil": case.ceil and which([n > 0 for n in case.overhang]),
            "last window dropped": which(drops_last_window(case)),
            "window of padding alone": case.window.misses_input,
            "padding counted": case.count_pad,
        }

    def crossed(self) -> Iterator[Case]:
        def pool(x: tuple[int, ...], **arguments: Any) -> Iterator[Case]:
            return (make_case(self.op, x, **arguments, **variant) for variant in self.variants)

        # Each remainder of the size modulo the stride, with channels that fill a vector or not.
        for (k, s, p), way in product(CLASSIC_WINDOWS, ("floor", "ceil", "same")):
            pad, channels = "same" if way == "same" else p, 16 if s == 2 else 3
            for size in ((6, 7), (7, 8)) if way == "ceil" else ((6, 7),):
                x = (1, channels, *size)
                yield from pool(x, kernel=k, stride=s, pad=pad, ceil=way == "ceil", grad=k == 3)
        # One argument on one axis alone, which shows an axis taken for another.
        for key, odd in {"kernel": 3, "stride": 3, "dilation": 2, "pad": (1, 0)}.items():
            plain = {"kernel": 2, "stride": 2, "dilation": 1, "pad": 0}
            for axis in range(3):
                values = with_item((plain[key],) * 3, axis, odd)
                yield make_case(self.op, (1, 2, 5, 5, 5), grad=True, **plain | {key: values})
        for long in LONG_SIZES:
            yield make_case(self.op, (1, 2, *long), kernel=3, stride=2, pad=1, grad=True)
        # An index within a window can outgrow 8 bits, and a count the half-precision formats.
        for whole, dtype in product(((300,), (7, 7), (17, 19), (7, 7, 7)), DTYPES):
            yield make_case(self.op, (2, 9, *whole), kernel=whole, dtype=dtype, grad=True)
        for dtype in ("float32", "bfloat16"):
            yield from pool((1, 2, 20, 21), kernel=17, pad=2, stride=2, dtype=dtype, grad=True)
        # An index within a plane can outgrow 16 bits, whether or not the windows overlap.
        for plane, k in product(((70_001,), (263, 261), (41, 42, 43)), (2, 3)):
            yield make_case(self.op, (1, 1, *plane), kernel=k, stride=2, grad=True)
        # A kernel for long windows may update the last window's result, and so carry errors along.
        for rank, k, dtype in product((1, 2), (8, 33), ("float32", "float16")):
            rows = (1, 2, 4001) if rank == 1 else (1, 1, 48, 70)
            yield make_case(self.op, rows, kernel=k, pad=(k > 8) * 16, dtype=dtype)
        dice = Dice(f"classic {self.op}")
        yield from (self._classic(dice, *window) for window in CLASSIC_WINDOWS * CLASSIC_DRAWS)

    def _classic(self, dice: Dice, k: int, s: int, p: int) -> Case:
        """A usual window, for which kernels have fast paths, on rows of many lengths."""
        rank = dice.weighted({1: 1, 2: 4, 3: 1})
        windows = (*(dice.pick((2, 3, 5)) for _ in range(rank - 1)), dice.pick((*EDGES, 129)))
        size = [(n - 1) * s + k - 2 * p + dice.pick(range(s)) for n in windows]
        return make_case(
            self.op,
            (dice.pick((1, 1, 2)), dice.pick((1, 3, 4, 8, 9, 16, 17)[: 7 - 2 * (rank > 2)]), *size),
            kernel=k,
            stride=s,
            pad=p,
            ceil=dice.chance(0.3),
            dtype=dice.weighted(DTYPES),
            **dice.pick(self.variants),
            **dice.tensors(),
        )

    def edges(self, valid: Case, axis: int) -> Iterator[NewValues]:
        yield from super().edges(valid, axis)
        yield with_taps(valid, axis, -1)
        if isinstance(valid.pad, str):
            return
        # With ceil, a window may be longer than the padded input by less than the stride.
        reach = valid.window.extent[axis] + valid.stride[axis] - 1
        longest = (reach - 1) // valid.dilation[axis] + 1
        for length in (longest, longest + 1):
            yield with_taps(valid, axis, length) | {"ceil": True}
        span = valid.span[axis]
        for amount in (span // 2, span // 2 + 1, span - 1, span):
            yield {"pad": with_item(valid.pad, axis, (amount, amount)), "ceil": False}


def _padding(dice: Dice, kernel: list[int], spans: list[int]) -> Any:
    kind = dice.weighted(PADDINGS)
    if kind in ("valid", "same", "same_lower"):
        return kind

    def amounts(k: int, span: int) -> Any:
        def below(limit: int) -> int:
            return dice.pick(range(limit))

        return {
            "none": 0,
            "half": k // 2,
            "up to half": below(k // 2 + 1),
            "both": below(span),
            "uneven": (below(k), below(k)),
            "beyond the kernel": (dice.pick((0, span, span + 1)), dice.pick((0, 1, span))),
            "negative": dice.pick((-1, (-1, 0), (0, -1), (1, -1))),
        }[kind]

    return list(map(amounts, kernel, spans))


def _ambiguous(case: Case) -> bool:
    """Where several last windows start after the input, ONNX's text drops all, and its code one."""
    axes = zip(case.out, case.stride, case.before, case.size, strict=True)
    return case.ceil and any((count - 1) * s >= before + n for count, s, before, n in axes)
