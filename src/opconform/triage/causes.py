"""Sorting the failures of one kind by cause."""

from collections import Counter
from dataclasses import dataclass, field

from opconform.reference.clauses import Clause
from opconform.results.findings import claim, diagnosis, simplicity
from opconform.results.records import Row, faults
from opconform.triage import traits
from opconform.triage.experiments import Group, Removal, one_cause, take_away
from opconform.triage.shrinking import Shrinker
from opconform.triage.trials import NoMoreTrials, Trials, case_of

#: Failures are tested this many at a time, so that a large finding leaves time for the others.
BATCH = 8


@dataclass(eq=False)
class Cause:
    smallest: Row
    needs: frozenset[str] | None  # None if shrinking ran out of time
    diagnoses: set[str]  # those that it is known to get
    shrunk: list[Row]  # each failure that was shrunk, and what it became
    variants: list[frozenset[str]] = field(default_factory=list)  # what each smallest case needs
    proven: list[Row] = field(default_factory=list)  # failures that no other cause is seen in
    tested: dict[str, Removal] = field(default_factory=dict)  # by case line
    _fits: dict[str, bool] = field(default_factory=dict)

    def fits(self, row: Row) -> bool:
        """Whether the failure may be one of this cause's, going by its looks."""
        if row["case"] not in self._fits:
            self._fits[row["case"]] = self._looks_alike(row)
        return self._fits[row["case"]]

    def _looks_alike(self, row: Row) -> bool:
        case = case_of(row)
        if self.needs is None:
            return diagnosis(row) in self.diagnoses
        return (
            self.violation in (None, case.violation)
            and diagnosis(row) in {"", *self.diagnoses}
            and all(traits.has(case, name) for name in self.needs)
        )

    @property
    def violation(self) -> Clause | None:
        return case_of(self.smallest).violation

    def group(self) -> Group:
        # A few failures share much by chance. The smallest case has none of that.
        return Group([*map(case_of, [self.smallest, *self.proven])], self.variants)

    def absorb(self, other: "Cause") -> None:
        """From now on it needs only what the failures of both have."""
        self.shrunk += other.shrunk
        self.proven += other.proven
        either = frozenset[str]().union(self.needs or (), other.needs or ())
        self.needs = either & traits.shared(map(case_of, [*self.shrunk, *self.proven]))
        self.variants += other.variants
        self.diagnoses |= other.diagnoses
        self._fits.clear()
        # A doubt may have come from a need that is now dropped.
        tests = (*self.tested.items(), *other.tested.items())
        self.tested = {line: doubt for line, doubt in tests if not doubt.remainders}


def _unambiguous(row: Row) -> bool:
    """Whether it has a diagnosis, and that names only one variant of its mistake."""
    return bool(claim(row)) and not faults(row)[0].get("variants", [])[1:]


class CauseSearch:
    """`discover` and `test` each take one step, and `best_fit` goes by what is known so far."""

    def __init__(self, rows: list[Row], trials: Trials) -> None:
        self.trials = trials
        self.rows = sorted(rows, key=simplicity)
        self.causes: list[Cause] = []
        self._steady = [row for row in self.rows if "intermittent" not in row]
        #: The steady failures that no cause fits, and those that experiments have turned up.
        self._unexplained = list(self._steady)

    def discover(self) -> bool:
        """Shrink one failure that no cause fits, if there is one."""
        self._unexplained = [row for row in self._unexplained if not self._explained(row)]
        if not self._unexplained:
            return False
        # Shrinking keeps the explanation, so start from the commonest that is not in doubt.
        claims = Counter(map(claim, filter(_unambiguous, self._unexplained)))
        failure = max(self._unexplained, key=lambda row: claims[claim(row)])
        self._unexplained.remove(failure)
        smallest, needs = Shrinker(self.trials, failure).shrink()
        cause = Cause(
            smallest, needs, {diagnosis(smallest), diagnosis(failure)}, [failure, smallest]
        )
        self.causes.append(cause)
        if needs is None:
            raise NoMoreTrials
        cause.variants.append(needs)
        self._test(cause)
        self._merge(cause)
        return True

    def test(self) -> bool:
        """Test some of the failures that a cause fits, if any are waiting."""
        return sum(map(self._test, self.causes)) > 0

    def best_fit(self, row: Row) -> Cause | None:
        """The cause that the experiments leave in least doubt. A failure may have several."""

        def plausible(cause: Cause) -> bool:
            if (test := cause.tested.get(row["case"])) is None:
                return diagnosis(row) in cause.diagnoses  # Untested, it needs the same diagnosis.
            # If no cause is known for what still failed, that may be all that is wrong with it.
            return all(map(self._explained, test.remainders[:1]))

        def doubt(cause: Cause) -> tuple[float, ...]:
            test = cause.tested.get(row["case"], Removal())
            unproven = (bool(test.remainders), cause.needs is None, not cause.proven)
            return *unproven, test.share, -len(cause.needs or ())

        return min(
            (c for c in self.causes if c.fits(row) and plausible(c)), key=doubt, default=None
        )

    def remainders(self, row: Row) -> list[Row]:
        """What still failed when some cause's needs were taken away from this failure."""
        tests = (cause.tested.get(row["case"], Removal()) for cause in self.causes)
        return [remainder for doubt in tests for remainder in doubt.remainders]

    def _explained(self, row: Row) -> bool:
        return any(cause.fits(row) for cause in self.causes)

    def _test(self, cause: Cause) -> bool:
        settled = {
            line for c in self.causes for line, doubt in c.tested.items() if not doubt.remainders
        }
        waiting = [
            row
            for row in self._steady
            if row["case"] not in settled and row["case"] not in cause.tested and cause.fits(row)
        ]
        # Those that fit another cause too are the likeliest to be misplaced.
        contested = [row for row in waiting if sum(c.fits(row) for c in self.causes) > 1]
        if contested and cause.proven:
            waiting = contested
        for row in waiting[:: len(waiting) // BATCH + 1]:
            doubt = take_away(self.trials, case_of(row), cause.needs or frozenset())
            cause.tested[row["case"]] = doubt
            self._unexplained += doubt.remainders[:1]
            if not doubt.remainders:
                cause.proven.append(row)
        return bool(waiting)

    def _merge(self, cause: Cause) -> None:
        """One fault can have several smallest cases, each with needs that the others lack."""
        for earlier in [c for c in self.causes[:-1] if c.violation is cause.violation]:
            if one_cause(self.trials, earlier.group(), cause.group()):
                earlier.absorb(cause)
                self.causes.remove(cause)
                cause = earlier
