"""Reducing a failing case to a minimal one with the same symptom, and finding what it needs."""

import time
from collections.abc import Callable
from dataclasses import replace

from opconform.case import Case
from opconform.engine.pool import Policy
from opconform.engine.targets import Target
from opconform.errors import BackendError
from opconform.findings import symptom
from opconform.results import Row, failed
from opconform.syntax import parse_case
from opconform.triage import traits
from opconform.triage.neighbours import complexity, larger, simpler

#: Shrinking a hang waits for it many times, so it waits less.
HANG_SECONDS = 3.0
#: A tiny case can pass by the luck of its data, so where luck matters it gets this many draws.
SEEDS = 8


class OutOfTime(Exception):
    pass


class Shrinker:
    """Every trial runs in a fresh worker, so that no case can spoil the next."""

    def __init__(self, target: Target, policy: Policy, deadline: float) -> None:
        self.target, self.deadline = target, deadline
        self.policy = replace(policy, alone=True, retry=False, sampled=False)
        self.tried: dict[str, Row] = {}

    def shrink(self, row: Row) -> tuple[Row, list[str] | None]:
        """The smallest failing row, and the traits that it needs (None if time ran out)."""
        if row["status"] == "timeout":
            limit = min(self.policy.time_limit or HANG_SECONDS, HANG_SECONDS)
            self.policy = replace(self.policy, time_limit=limit)
        wanted, known, diagnosis = symptom(row), row.get("known"), row.get("diagnosis")

        def same(other: Row) -> bool:
            # A new fault must not shrink into a known one, nor until its diagnosis is lost.
            alike = failed(other) and symptom(other) == wanted and other.get("known") == known
            return alike and diagnosis in (None, other.get("diagnosis"))

        try:
            seeds = 1
            while True:
                start = 0
                while found := self._first(_steps(_case(row), seeds), start, same):
                    start, row = found
                if seeds > 1 or not self._lucky(row, same):
                    return row, self._needs(_case(row), seeds, same)
                seeds = SEEDS
        except (OutOfTime, BackendError):  # The failure stands, even if the backend is lost.
            return row, None

    def _lucky(self, row: Row, same: Callable[[Row], bool]) -> bool:
        """Whether the failure comes and goes with the data."""
        if row["status"] != "wrong_value":
            return False
        _, *others = _reseeded([_case(row)], SEEDS)
        return bool(self._first(others, 0, lambda other: not same(other)))

    def _first(
        self, cases: list[Case], start: int, same: Callable[[Row], bool]
    ) -> tuple[int, Row] | None:
        """Steps that have just failed seldom succeed next, so carry on from the last success."""
        order = [*range(start, len(cases)), *range(min(start, len(cases)))]
        for place, index in enumerate(order):
            if cases[index].line not in self.tried:
                self._try([cases[i] for i in order[place : place + self.policy.jobs]])
            if same(self.tried[cases[index].line]):
                return index, self.tried[cases[index].line]
        return None

    def _needs(self, case: Case, seeds: int, same: Callable[[Row], bool]) -> list[str]:
        """A limit is needed if the fault goes whenever a neighbour escapes it.

        Where several limits always go together, the one that accounts for the most is named.
        """
        limits = set(traits.held(case, traits.LIMITS))
        extras = traits.held(case, traits.EXTRAS)
        escapes = {other: limits - set(traits.held(other, traits.LIMITS)) for other in larger(case)}
        escapes = {
            other: escaped
            for other, escaped in escapes.items()
            if escaped and set(extras) <= set(traits.held(other, traits.EXTRAS))
        }
        self._try(list(escapes))
        cured = []
        for other, escaped in escapes.items():
            if self._first(_reseeded([other], seeds), 0, same):
                limits -= escaped
            elif self.tried[other.line]["status"] != "unsupported":
                cured.append(escaped)
        needed = []
        while cured := [escaped for escaped in cured if escaped & limits]:
            needed.append(max(sorted(limits), key=lambda name: sum(name in e for e in cured)))
            cured = [escaped for escaped in cured if needed[-1] not in escaped]
        return [*extras, *(name for name in traits.LIMITS if name in needed)]

    def _try(self, cases: list[Case]) -> None:
        assert self.target.backend
        lines = [case.line for case in cases if case.line not in self.tried]
        if lines and time.monotonic() < self.deadline:
            device = self.target.header["device"]
            for rows in self.target.backend.check(device, lines, self.policy, self.deadline):
                self.tried |= {row["case"]: row for row in rows}
        if not self.tried.keys() >= set(lines):
            raise OutOfTime


def _case(row: Row) -> Case:
    return parse_case(row["case"])


def _steps(case: Case, seeds: int) -> list[Case]:
    limit = complexity(case)  # Other data for the same call is no step.
    return [other for other in _reseeded(simpler(case), seeds) if complexity(other) < limit]


def _reseeded(cases: list[Case], seeds: int) -> list[Case]:
    """The cases as they are, and then with other data."""
    draws = range(seeds) if seeds > 1 else ()
    return [*cases, *(replace(case, seed=n) for case in cases for n in draws if n != case.seed)]
