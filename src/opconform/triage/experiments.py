"""Experiments that tell whether failures have one cause."""

from collections.abc import Sequence
from typing import NamedTuple

from opconform.cases.case import Case
from opconform.results.records import Row
from opconform.suites.design.dice import Dice
from opconform.triage import traits
from opconform.triage.neighbours import between, nearby
from opconform.triage.trials import Trials

#: Of this many mixtures of two groups' cases, so many are tried, and this share must fail.
DRAWN, TRIED, FAILING = 100, 8, 0.5
#: A mixture may take as many multiplications as its larger parent, or this many.
SMALL = 10_000


class Group(NamedTuple):
    cases: Sequence[Case]  # the smallest first
    needs: Sequence[frozenset[str]]  # of each smallest case that has been found for them


class Removal(NamedTuple):
    """The outcome of taking a cause's needs away from a failure, one at a time."""

    remainders: Sequence[Row] = ()  # what still fails, and so has another cause
    share: float = 0.5  # of the trials that still fail; even odds if there were none


def take_away(trials: Trials, case: Case, needs: frozenset[str]) -> Removal:
    rows = trials.rows(_without_each(case, needs) if needs else ())
    remainders, cured = list(filter(trials.shows, rows)), sum(map(trials.cured, rows))
    telling = len(remainders) + cured
    return Removal(remainders, len(remainders) / telling) if telling else Removal()


def _without_each(case: Case, needs: frozenset[str]) -> list[Case]:
    """For each need that one step can take away, the step that changes least else."""
    held = traits.held(case)
    needs = frozenset(traits.in_brief(needs))
    steps = nearby(case, lambda step: not all(traits.has(step, name) for name in needs))
    steps.sort(key=lambda step: (len(held ^ traits.held(step)), step.work))
    gentlest = (next((s for s in steps if name not in traits.held(s)), None) for name in needs)
    return sorted(set(filter(None, gentlest)), key=str)


def one_cause(trials: Trials, first: Group, second: Group) -> bool:
    """Whether mixtures of the two groups' cases fail too.

    If there is one cause, it lies in what all these cases share, and the mixtures keep that. If
    there are two, a mixture that has the needs of neither passes.
    """
    shared = frozenset.intersection(*map(traits.facts, [*first.cases, *second.cases]))
    dice, mixtures = Dice("mixtures"), []
    for turn in range(DRAWN):
        parents = [g.cases[0] if dice.chance(0.25) else dice.pick(g.cases) for g in (first, second)]
        drawn = between(parents[turn % 2], parents[1 - turn % 2], dice)
        mixtures += [case for case in drawn if case.work <= max(SMALL, *(p.work for p in parents))]

    def priority(case: Case) -> tuple[int, int]:
        held = traits.facts(case)
        return len(shared - held), sum(any(n <= held for n in g.needs) for g in (first, second))

    rows = trials.rows(sorted(dict.fromkeys(mixtures), key=priority)[:TRIED])
    failing, passing = sum(map(trials.shows, rows)), sum(map(trials.cured, rows))
    return failing >= FAILING * (failing + passing)
