"""Convolution's cases."""

from collections.abc import Iterator

from opconform.case import Case
from opconform.suites.design.dice import Dice
from opconform.suites.design.family import Change, Family, Pick, Scale
from opconform.suites.operators.conv import draws, errors, features, neighbours


class Conv(Family):
    op = "conv"
    standard_calls, full_calls, hunt_weight = 1800, 17000, 7.0
    plain_calls = (
        "x=2x4x5 w=4x4x3",
        "x=2x4x5x6 w=4x4x3x2",
        "x=1x4x3x4x5 w=4x4x2x3x2",
        "x=0x4x5x6 w=4x4x3x2",
        "x=1x2x7x7 w=2x2x3x3 stride=3,2",
        "x=1x4x6x5 w=4x2x2x3 stride=2 pad=1 dilation=1,2 groups=2",
    )

    def propose(self, dice: Dice, degenerate: bool, limit: int) -> Case | None:
        return draws.propose(self.op, dice, degenerate, limit)

    def features(self, case: Case) -> dict[str, object]:
        return super().features(case) | features.features(case)

    def boundaries(self, valid: Case) -> Iterator[Change]:
        return errors.boundaries(valid)

    def plainer(self, case: Case) -> Iterator[Change]:
        return neighbours.plainer(case)

    def resized(self, case: Case, scale: Scale) -> Iterator[Change]:
        yield from super().resized(case, scale)
        yield from neighbours.resized_windows(case, scale)

    def rechannelled(self, case: Case, scale: Scale) -> Iterator[Change]:
        return neighbours.rechannelled(case, scale)

    def another_axis(self, case: Case) -> Change:
        return super().another_axis(case) | neighbours.another_axis(case)

    def mixed(self, case: Case, other: Case, pick: Pick) -> Change:
        return super().mixed(case, other, pick) | neighbours.mixed(case, other, pick)


FAMILY = Conv()
