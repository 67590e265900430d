"""Sorting the failures of one kind by cause."""

from collections import Counter
from dataclasses import dataclass, field

from opconform.findings import claim, gist, simplicity
from opconform.reference.clauses import Clause
from opconform.results import Row
from opconform.triage import traits
from opconform.triage.experiments import Doubt, Group, doubts, one_cause
from opconform.triage.shrinking import Shrinker
from opconform.triage.trials import NoMoreTrials, Trials, case_of

#: Failures are tested this many at a time, so that a large finding leaves time for the others.
BATCH = 12


@dataclass(eq=False)
class Cause:
    smallest: Row
    needs: frozenset[str] | None  # None if shrinking ran out of time
    gists: set[str]  # of the diagnoses that it is known to get
    proven: list[Row]  # failures that it is known to account for
    tested: dict[str, Doubt] = field(default_factory=dict)  # by case line

    def fits(self, row: Row) -> bool:
        """Whether the failure may be one of this cause's, going by its looks."""
        case = case_of(row)
        if self.needs is None:
            return gist(row) in self.gists
        return (
            self.violation in (None, case.violation)
            and gist(row) in {"", *self.gists}
            and all(traits.has(case, name) for name in self.needs)
        )

    @property
    def violation(self) -> Clause | None:
        return case_of(self.smallest).violation

    def group(self) -> Group:
        return Group([*map(case_of, self.proven)], self.needs or frozenset())


class Inquiry:
    """`discover` and `test` each take one step, and `home` goes by what is known so far."""

    def __init__(self, rows: list[Row], trials: Trials) -> None:
        self.trials = trials
        self.rows = sorted(rows, key=lambda row: simplicity(row["case"]))
        self.causes: list[Cause] = []
        self._steady = [row for row in self.rows if "intermittent" not in row]
        #: The steady failures that no cause fits, and those that experiments have turned up.
        self._unexplained = list(self._steady)

    def discover(self) -> bool:
        """Shrink one failure that no cause fits, if there is one."""
        self._unexplained = [
            row for row in self._unexplained if not any(cause.fits(row) for cause in self.causes)
        ]
        if not self._unexplained:
            return False
        # Shrinking keeps the explanation, so start from the commonest that is not in doubt.
        claims = Counter(c for c in map(claim, self._unexplained) if c and " or " not in c)
        failure = max(self._unexplained, key=lambda row: claims[claim(row)])
        self._unexplained.remove(failure)
        smallest, needs = Shrinker(self.trials, failure).shrink()
        cause = Cause(smallest, needs, {gist(smallest), gist(failure)}, [])
        self.causes.append(cause)
        if needs is None:
            raise NoMoreTrials
        self._test(cause)
        cause.proven = cause.proven or [smallest]
        self._merge(cause)
        return True

    def test(self) -> bool:
        """Test some of the failures that a cause fits, if any are waiting."""
        return any([self._test(cause) for cause in self.causes])  # noqa: C419  Each gets a turn.

    def home(self, row: Row) -> Cause | None:
        """The cause that the experiments leave in least doubt. A failure may have several."""
        # With no experiment to go by, only the same diagnosis is reason enough to join.
        fitting = [
            cause
            for cause in self.causes
            if cause.fits(row) and (row["case"] in cause.tested or gist(row) in cause.gists)
        ]

        def doubt(cause: Cause) -> tuple[bool, float, int]:
            share = cause.tested.get(row["case"], Doubt()).share
            return cause.needs is None, share, -len(cause.needs or ())

        return min(fitting, key=doubt, default=None)

    def remainders(self, row: Row) -> list[Row]:
        """What still failed when some cause's needs were taken away from this failure."""
        tests = (cause.tested.get(row["case"], Doubt()) for cause in self.causes)
        return [remainder for doubt in tests for remainder in doubt.remainders]

    def _test(self, cause: Cause) -> bool:
        settled = {
            line for c in self.causes for line, doubt in c.tested.items() if not doubt.remainders
        }
        waiting = [
            row
            for row in self._steady
            if row["case"] not in settled and row["case"] not in cause.tested and cause.fits(row)
        ]
        batch = waiting[:: len(waiting) // BATCH + 1]
        group = Group([*map(case_of, batch)], cause.needs or frozenset())
        for row, doubt in zip(batch, doubts(self.trials, group), strict=True):
            cause.tested[row["case"]] = doubt
            self._unexplained += doubt.remainders[:1]
            if not doubt.remainders:
                cause.proven.append(row)
        return bool(batch)

    def _merge(self, cause: Cause) -> None:
        """One fault can have several smallest cases, each with needs that the others lack."""
        for earlier in self.causes[:-1]:
            groups = earlier.group(), cause.group()
            if earlier.violation is cause.violation and one_cause(self.trials, *groups):
                cases = [*groups[0].cases, *groups[1].cases]
                cases += (case_of(earlier.smallest), case_of(cause.smallest))
                earlier.needs = (groups[0].needs | groups[1].needs) & traits.shared(cases)
                earlier.gists |= cause.gists
                earlier.proven += cause.proven
                # Doubts that came from a need which is now dropped no longer stand.
                tests = (*earlier.tested.items(), *cause.tested.items())
                earlier.tested = {line: doubt for line, doubt in tests if not doubt.remainders}
                self.causes.remove(cause)
                cause = earlier
