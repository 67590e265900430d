"""What changed, case by case, between two results for one backend."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import sqrt
from typing import Any, NamedTuple

import pandas as pd

from opconform.reports import gaps
from opconform.reports.column import Column
from opconform.reports.findings import list_findings
from opconform.reports.regressions import (
    CHANGED,
    NEWLY_COVERED,
    REGRESSIONS,
    UNEXPECTED,
    FaultComparison,
    Step,
    judged_outputs,
)
from opconform.reports.wording import STATUS_WORDS
from opconform.results.records import FAILURES, JUDGED, UNJUDGED, Row, failed, faults

FIXES = "Fixes"
CONVENTIONS = "Changed conventions"
LOST = "Lost coverage"
DRIFT = "Accuracy drift"
UNEARNED = "Refusals that no longer count"
RETIRED = "Cases that the profile no longer has"
#: Each section's style on the page.
SECTIONS = {
    REGRESSIONS: "unexpected",
    UNEXPECTED: "unexpected",
    LOST: "unchecked",
    FIXES: "passed",
    CONVENTIONS: "elsewhere",
    DRIFT: "elsewhere",
    CHANGED: "known",
    NEWLY_COVERED: "known",
    UNEARNED: "unsupported",
    RETIRED: "unsupported",
}
#: A case has drifted if its effective bits moved by this many.
DRIFT_BITS = 1.0
_COMPARED = ("status", "passed", "error", "convention")
_TEXTS = [*_COMPARED, "message", "valid_call"]


class Change(NamedTuple):
    section: str
    title: str
    cases: list[tuple[str, str]]  # each line with a remark, shortest first


def join(old: Column, new: Column) -> pd.DataFrame:
    """Both results for every case that either has. A missing result has an empty status.

    A result that NEW's last runs did not renew says nothing of them, unless it is a failure.
    """
    current = new.table[~new.table["earlier"] | new.table["status"].isin(FAILURES)]
    fields = ["case", "bits", "op", "dtype", *_TEXTS]
    both = old.table[fields].merge(current[fields], "outer", "case", suffixes=("_old", "_new"))
    texts = [f"{field}_{side}" for field in _TEXTS for side in ("old", "new")]
    return both.assign(**{name: both[name].where(both[name].notna(), "") for name in texts})


def changes(old: Column, new: Column, both: pd.DataFrame) -> list[Change]:
    """Grouped by cause, worst status first."""
    classifier = _Classifier(old, new)
    groups: dict[tuple[int, str, str], list[tuple[str, str]]] = defaultdict(list)
    differs = [both[f"{field}_old"] != both[f"{field}_new"] for field in _COMPARED]
    telling = pd.concat(differs, axis=1).any(axis=1) | both["status_new"].isin(FAILURES)
    for row in both[telling].itertuples(index=False):
        statuses = {row.status_old, row.status_new}
        worst = next((n for n, status in enumerate(JUDGED) if status in statuses), 0)
        for section, title, remark in classifier.classify(row):
            groups[0 if section == CONVENTIONS else worst, section, title].append(
                (str(row.case), remark)
            )
    order = sorted(groups, key=lambda key: (key[0], -len(groups[key])))
    return [*(_change(*key[1:], groups[key]) for key in order), *_drift(both)]


def _change(section: str, title: str, cases: Iterable[tuple[str, str]]) -> Change:
    return Change(section, title, sorted(cases, key=lambda case: len(case[0])))


class _Classifier:
    def __init__(self, old: Column, new: Column) -> None:
        self.old, self.new = old, new
        self.old_titles, self.new_titles = _finding_titles(old), _finding_titles(new)
        self.comparison = FaultComparison(old.header, new.header)
        self.retired = _retired(old, new)

    def classify(self, joined: Any) -> Iterator[tuple[str, str, str]]:
        """The section, the title of the group, and a remark on this case."""
        case = joined.case
        old = self.old.failures.get(case) or _row(case, joined.status_old, joined.passed_old)
        new = self.new.failures.get(case) or _row(case, joined.status_new, joined.passed_new)
        words = _step_words(old["status"], new["status"])
        if step := self.comparison.gravest_step(old, new):
            yield self._new_fault(step, new)
        if case in self.retired:
            yield RETIRED, words, ""
        elif old["status"] in JUDGED and new["status"] not in JUDGED:
            why = f": {joined.message_new}" if new["status"] == "unsupported" else ""
            remark = joined.message_new if new["status"] in UNJUDGED else ""
            yield UNEARNED if self._unearned(joined) else LOST, words + why, remark
        elif step and step.section in (REGRESSIONS, UNEXPECTED):
            return
        elif lost := _lost_outputs(old, new):
            yield LOST, f"{words}: no verdict on {' and '.join(lost)}", joined.message_new
        elif failed(old) and (mended := _mended(old, new)):
            erratic = self.comparison.erratic & {fault.get("known") for fault in faults(old)}
            unsure = bool(old.get("intermittent") or erratic)
            remark = "it was intermittent, so it may come back" * unsure
            words = words if new["status"] == "pass" else f"{' and '.join(mended)} now right"
            yield CHANGED if unsure else FIXES, f"{words}: {self.old_titles[case]}", remark
        elif old["status"] == new["status"] and not step:
            yield from ((CONVENTIONS, title, "") for title in _conventions(joined))

    def _new_fault(self, step: Step, row: Row) -> tuple[str, str, str]:
        fault = step.fault
        words = _step_words(step.before, fault["status"])
        if faults(row)[1:] and fault.get("output"):
            words += f" in {' and '.join(fault['output'].split())}"
        if "known" in fault or step.was_known:
            words += ", known" if "known" in fault else ", no longer known"
        deviation = self.new.header["deviations"].get(fault.get("known", ""))
        title = deviation["reason"] if deviation else self.new_titles[row["case"]]
        remark = fault.get("message", "") + " (intermittent)" * row.get("intermittent", False)
        return step.section, f"{words}: {title}", remark

    def _unearned(self, joined: Any) -> bool:
        """A refusal that earlier rules judged, and that today's call unsupported."""
        unproven = joined.valid_call_new and not joined.valid_call_old
        refusal = unproven or joined.status_old == "refused_valid"
        return self.comparison.rules_changed and joined.status_new == "unsupported" and refusal


def _retired(old: Column, new: Column) -> set[str]:
    """The cases that another release of opconform took out of a profile that NEW finished."""
    if all(old.header.get(key) == new.header.get(key) for key in ("opconform", "rules")):
        return set()
    planned = old.table.loc[old.table["profile"].isin(gaps.renewed_profiles(new)), "case"]
    return set(planned) - set(new.table.loc[~new.table["earlier"], "case"])


def _row(case: str, status: str, passed: str) -> Row:
    return Row(case=case, status=status, passed=passed)


def _step_words(old: str, new: str) -> str:
    return " → ".join(STATUS_WORDS.get(status, "Not run") for status in (old, new))


def _lost_outputs(old: Row, new: Row) -> list[str]:
    """Such as the gradients, when only they have become unsupported."""
    whole = new["status"] == "pass" or any("output" not in fault for fault in faults(new))
    if whole or (failed(new) and "faults" not in new):
        return []
    return sorted(set(old.get("passed", "").split()) - judged_outputs(new))


def _mended(old: Row, new: Row) -> list[str]:
    if new["status"] == "pass":
        return ["all"]
    wrong = judged_outputs(old) - set(old.get("passed", "").split())
    return sorted(wrong & set(new.get("passed", "").split()))


def _finding_titles(column: Column) -> dict[str, str]:
    findings = [listed.finding for listed in list_findings([column])]
    return {case: finding["title"] for finding in findings for case in finding["cases"]}


def _conventions(row: Any) -> Iterator[str]:
    op = row.op_new
    old, new = (
        dict(token.partition("=")[::2] for token in text.split())
        for text in (row.convention_old, row.convention_new)
    )
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield f"{op}, {name}: {old.get(name, 'none')} → {new.get(name, 'none')}"
    if row.error_old and row.error_new and row.error_old != row.error_new:
        yield f"{op} raises {row.error_old} → {row.error_new}"


def _drift(both: pd.DataFrame) -> Iterator[Change]:
    """Among cases that pass on both sides, for each operator and dtype.

    Another order of summation moves single cases either way. Drift is a move of the median, or
    more moves one way than chance allows (three standard deviations).
    """
    passed = both[(both["status_old"] == "pass") & (both["status_new"] == "pass")]
    measured = passed.dropna(subset=["bits_old", "bits_new"])
    for kind, rows in measured.groupby(measured["op_new"] + " in " + measured["dtype_new"]):
        gain = (rows["bits_new"] - rows["bits_old"]).round(1)
        gained, lost = rows[gain >= DRIFT_BITS], rows[gain <= -DRIFT_BITS]
        lopsided = abs(len(gained) - len(lost)) > 3 * sqrt(len(gained) + len(lost))
        if lopsided or abs(gain.median()) >= DRIFT_BITS:
            moved, word = (lost, "less") if len(lost) > len(gained) else (gained, "more")
            title = (
                f"{kind} is {word} accurate on {len(moved):,} of {len(rows):,} cases: their median "
                f"goes from {moved['bits_old'].median():.1f} to {moved['bits_new'].median():.1f} "
                "effective bits"
            )
            cases = zip(moved["case"], moved["bits_old"], moved["bits_new"], strict=True)
            yield _change(DRIFT, title, ((line, f"{a} → {b} bits") for line, a, b in cases))
