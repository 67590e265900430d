"""Whether a fault is new, judged output by output against the same case's earlier result."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from opconform.reports.identity import settings_changed
from opconform.results.records import (
    FAILURES,
    JUDGED,
    NO_RESULT,
    Fault,
    Header,
    Row,
    faults,
    faults_with_excerpt,
)

REGRESSIONS = "Regressions"
UNEXPECTED = "New unexpected failures"
CHANGED = "Failures that changed"
NEWLY_COVERED = "Known failures in new coverage"
_GRAVEST_FIRST = (REGRESSIONS, UNEXPECTED, CHANGED, NEWLY_COVERED)


class Step(NamedTuple):
    """How one fault differs from what was there before."""

    section: str
    before: str  # the status of that output, which is empty if it was not run
    fault: Fault
    was_known: bool = False


@dataclass
class FaultComparison:
    old: Header
    new: Header

    @cached_property
    def erratic(self) -> set[str]:
        """Faults known to come and go on both sides say nothing about a change between them."""
        known = self.new["deviations"].items()
        return {id for id, d in known if d.get("intermittent") and id in self.old["deviations"]}

    @property
    def rules_changed(self) -> bool:
        return self.old.get("rules") != self.new.get("rules")

    @property
    def only_rules_changed(self) -> bool:
        """Then a known fault that appears is one that opconform could not see before."""
        version = self.new.get("version")
        same_release = bool(version) and self.old.get("version") == version
        return self.rules_changed and same_release and not settings_changed(self.old, self.new)

    def gravest_step(self, old: Row, new: Row) -> Step | None:
        steps = (step for fault in faults_with_excerpt(new) for step in self._steps(old, fault))
        return min(steps, key=lambda step: _GRAVEST_FIRST.index(step.section), default=None)

    def _steps(self, old: Row, fault: Fault) -> Iterator[Step]:
        for output in fault.get("output", "").split() or [""]:
            earlier = [f for f in faults_with_excerpt(old) if _same_place(f, fault, output)]
            if earlier and output not in old.get("passed", "").split():
                before = min(earlier, key=lambda other: other["status"] != fault["status"])
                if section := self._changed(before, fault):
                    yield Step(section, before["status"], fault, "known" in before)
            elif _was_right(old, output):
                yield Step(self._worse(fault), "pass", fault)
            else:
                yield Step(NEWLY_COVERED if "known" in fault else UNEXPECTED, old["status"], fault)

    def _worse(self, fault: Fault) -> str:
        excused = "known" in fault and (fault["known"] in self.erratic or self.only_rules_changed)
        return CHANGED if excused else REGRESSIONS

    def _changed(self, old: Fault, new: Fault) -> str | None:
        if FAILURES.index(new["status"]) < FAILURES.index(old["status"]):
            return self._worse(new)
        alike = old["status"] == new["status"] and self._same_symptoms(old, new)
        if "known" in new:
            return None if alike else CHANGED
        if "known" in old:  # The entry may be gone, or this may be another fault in its place.
            shown = "evidence" if "evidence" in old else "message"
            identical = alike and old.get(shown) == new.get(shown)
            return CHANGED if identical and self.rules_changed else UNEXPECTED
        return None if alike else UNEXPECTED

    def _same_symptoms(self, old: Fault, new: Fault) -> bool:
        if self.rules_changed:  # So may the names of diagnoses have.
            return True
        symptoms = set(new.get("symptoms", "").split())
        none_added = "symptoms" not in old or symptoms <= set(old["symptoms"].split())
        return none_added and old.get("diagnosis") == new.get("diagnosis")


def _same_place(old: Fault, new: Fault, output: str) -> bool:
    """A changed input stands apart from the outputs. A fault that names none is in them all."""
    if (old["status"] == "input_modified") != (new["status"] == "input_modified"):
        return False
    return not (output and old.get("output")) or output in old["output"].split()


def _was_right(row: Row, output: str) -> bool:
    """For an output that had no fault: whether it was judged."""
    if output in row.get("passed", "").split():
        return True
    return row["status"] in JUDGED and not any(f["status"] in NO_RESULT for f in faults(row))


def judged_outputs(row: Row) -> set[str]:
    """Those that a row names. A pass has them all, and names none."""
    texts = (row.get("passed", ""), *(fault.get("output", "") for fault in faults(row)))
    return {output for text in texts for output in text.split()}
