"""Leaky ReLU's cases."""

from collections.abc import Iterator
from math import inf

from opconform.cases.case import Case
from opconform.cases.syntax import make_case
from opconform.reference.call import NewValues
from opconform.suites.design.dice import DTYPES, Dice
from opconform.suites.design.family import Family


class LeakyReLU(Family):
    standard_calls, full_calls = 30, 100

    def propose(self, dice: Dice, degenerate: bool, limit: int) -> Case:
        x = (
            dice.batch(),
            *dice.per_axis(dice.pick((1, 2, 3)), lambda: dice.length(0.2, 0.3, 0), 0),
        )
        alpha, dtype = dice.pick((0.25, 0.5, -2.0)), dice.weighted(DTYPES)
        return make_case("leaky_relu", x, alpha=alpha, dtype=dtype, **dice.tensors())

    def boundaries(self, valid: Case) -> Iterator[NewValues]:
        yield {"alpha": inf}


FAMILY = LeakyReLU
