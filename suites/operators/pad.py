"""Pad's cases."""

from collections.abc import Iterator
from itertools import product
from math import inf, nan

from opconform.cases.case import Case
from opconform.cases.syntax import make_case
from opconform.reference.call import NewValues
from opconform.reference.window import PAD_MODES
from opconform.suites.design.dice import DTYPES, Dice
from opconform.suites.design.family import Family, with_item
from opconform.suites.design.levels import band, sign, vector_fit, which
from opconform.suites.design.windows import padding_level

#: 0.1 is a different number in each dtype, and -infinity is what goes before a maximum.
VALUES = (0.0, 0.0, 0.0, 1.0, -3.0, 0.1, -2.5, -inf, nan)


class Pad(Family):
    smoke_calls, standard_calls, full_calls, hunt_weight = 6, 240, 2500, 0.6
    gap_calls = 30
    plain_calls = tuple(
        f"x={x} pad=1 pad_mode={mode}"
        for x, mode in product(("2x3x4", "1x2x3x4", "1x2x3x3x4"), PAD_MODES)
    )

    def propose(self, dice: Dice, degenerate: bool, limit: int) -> Case:
        rank = dice.weighted({1: 3, 2: 5, 3: 2.5})
        size = dice.per_axis(rank, lambda: dice.length(0.08, 0.3, 0.04 * (rank < 3)), 0.25)
        if degenerate:
            size = [dice.pick((1, 2, 2, 3, 4)) for _ in size]
        mode = dice.weighted(dict.fromkeys(PAD_MODES, 1.0) | {"zeros": 1.5})
        crops, wide = dice.chance(0.3), dice.chance(0.12)

        def amount(n: int) -> int:
            if crops and dice.chance(0.45):
                return -dice.pick((1, 1, 2, n // 2))
            drawn = dice.pick((0, 1, 1, 2, 3, 9, n - 1, n))
            return dice.pick((drawn, 2 * n + 1)) if wide else min(drawn, n - (mode == "reflect"))

        return make_case(
            "pad",
            (dice.batch(), dice.length(0.2, 0.3, 0.03), *size),
            pad=[amount(n) if dice.chance(0.3) else (amount(n), amount(n)) for n in size],
            pad_mode=mode,
            value=dice.pick(VALUES) if mode == "zeros" else 0,
            dtype=dice.weighted(DTYPES),
            **dice.tensors(),
        )

    def features(self, case: Case) -> dict[str, object]:
        axes = list(zip(case.padding, case.size, strict=True))
        return super().features(case) | {
            "channels": vector_fit(case.in_channels),
            "mode": case.pad_mode,
            "value": str(case.value),
            "padding": padding_level(case),
            "padded axes": which([max(pair) > 0 for pair, _ in axes]),
            "cropped axes": which([min(pair) < 0 for pair, _ in axes]),
            "cropped and padded on one axis": any(a * b < 0 for a, b in case.padding),
            "padding against input": max(sign(max(pair) - n + 1) for pair, n in axes),
            "amount": band(max(case.before + case.after), 0, 1, 3, 8),
        }

    def crossed(self) -> Iterator[Case]:
        for mode in PAD_MODES:
            for axis, pair in product(range(3), ((2, 1), (-1, 2))):
                pad = with_item((0, 0, 0), axis, pair)
                yield make_case("pad", (1, 2, 4, 4, 4), pad=pad, pad_mode=mode, grad=True)
            for size in ((65539,), (131, 129)):
                yield make_case("pad", (1, 2, *size), pad=[(3, 2)], pad_mode=mode, grad=True)
            # An amount can outgrow 8 bits, as it does before a short-time Fourier transform.
            for x, wide in (((1, 2, 1000), [(300, 257)]), ((1, 1, 301, 3), [(260, 300), 0])):
                yield make_case("pad", x, pad=wide, pad_mode=mode, grad=True)
            for layout, pair in product(("channels_last", "sliced"), ((-1, 2), (2, -1), (2, 1))):
                x = (2, 3, 5, 6)
                yield make_case("pad", x, pad=[pair], pad_mode=mode, layout=layout, grad=True)

    def boundaries(self, valid: Case) -> Iterator[NewValues]:
        for axis in {0, valid.rank - 1}:
            n = valid.size[axis]
            pairs = [(1 - n, 0), (-1, 1 - n), (0, -n - 1)]
            if valid.pad_mode == "zeros":
                pairs += [(-n, 1), (2, -n - 1)]
            else:
                pairs += [(n - 1, 0), (0, n), (n + 1, 0)]
            for pair in pairs:
                yield {"pad": with_item(valid.pad, axis, pair)}
            empty = {"x": with_item(valid.x, axis + 2, 0)}
            yield empty | {"pad": with_item(valid.pad, axis, (1, 1))}

    def plainer(self, case: Case) -> Iterator[NewValues]:
        yield {"pad": tuple((max(a, 0), max(b, 0)) for a, b in case.pad)}
        yield {"pad": tuple((max(pair),) * 2 for pair in case.pad)}
        yield from super().plainer(case)


FAMILY = Pad
