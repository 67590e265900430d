"""What changed, case by case, between two results for one backend."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import sqrt
from typing import Any, NamedTuple

import pandas as pd

from opconform.reports import lines
from opconform.reports.causes import find_causes
from opconform.reports.column import Column
from opconform.reports.wording import STATUS_WORDS
from opconform.results import ADAPTER_ERROR, FAILURES

REGRESSIONS = "Regressions"
#: Each section's style on the page.
SECTIONS = {
    REGRESSIONS: "unexpected",
    "Fixes": "passed",
    "Changed conventions": "elsewhere",
    "Lost coverage": "unsupported",
    "Accuracy drift": "elsewhere",
    "Failures that changed": "known",
    "Failures in new coverage": "known",
}
_, FIXES, CONVENTIONS, LOST, DRIFT, CHANGED, NEWLY_COVERED = SECTIONS
#: Worst first.
JUDGED = (*FAILURES, "pass")
#: A case has drifted if its effective bits moved by this many.
DRIFT_BITS = 1.0
_COMPARED = ("status", "output", "diagnosis", "error", "convention")
_FIELDS = ["case", *_COMPARED, "known", "message", "bits", "intermittent"]


class Change(NamedTuple):
    section: str
    title: str
    cases: list[tuple[str, str]]  # each line with a remark, shortest first


def join(old: Column, new: Column) -> pd.DataFrame:
    """Both results for every case that either has. A missing result has an empty status."""
    both = old.table[_FIELDS].merge(new.table[_FIELDS], "outer", "case", suffixes=("_old", "_new"))
    return both.assign(
        **{side: both[side].where(both[side].notna(), "") for side in ("status_old", "status_new")}
    )


def changes(old: Column, new: Column, both: pd.DataFrame) -> list[Change]:
    """Grouped by cause, worst status first."""
    classifier = _Classifier(old, new)
    groups: dict[tuple[int, str, str], list[tuple[str, str]]] = defaultdict(list)
    differs = [both[f"{field}_old"] != both[f"{field}_new"] for field in _COMPARED]
    for row in both[pd.concat(differs, axis=1).any(axis=1)].itertuples(index=False):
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
        self.old_titles, self.new_titles = _finding_titles(old), _finding_titles(new)
        #: Faults known to come and go on both sides say nothing about a change between them.
        self.erratic = {
            id
            for id, deviation in new.header["deviations"].items()
            if deviation.get("intermittent") and id in old.header["deviations"]
        }

    def classify(self, row: Any) -> Iterator[tuple[str, str, str]]:
        """The section, the title of the group, and a remark on this case."""
        old, new = row.status_old, row.status_new
        step = " → ".join(STATUS_WORDS.get(status, "Not run") for status in (old, new))
        alike = (row.output_old, row.diagnosis_old) == (row.output_new, row.diagnosis_new)
        if old in JUDGED and new not in JUDGED:
            why = f": {row.message_new}" if new == "unsupported" else ""
            yield LOST, step + why, row.message_new if new == ADAPTER_ERROR else ""
        elif old == new and alike:
            yield from ((CONVENTIONS, title, "") for title in _conventions(row))
        elif new in FAILURES:
            section = CHANGED if old in JUDGED else NEWLY_COVERED
            if _worse(row) and row.known_new not in self.erratic:
                section = REGRESSIONS
            title = f"{step}{', known' if row.known_new else ''}: {self.new_titles[row.case]}"
            yield section, title, row.message_new + " (intermittent)" * row.intermittent_new
        elif old in FAILURES:
            section = CHANGED if row.intermittent_old or row.known_old in self.erratic else FIXES
            remark = "it was intermittent, so it may come back" if section == CHANGED else ""
            yield section, f"{step}: {self.old_titles[row.case]}", remark


def _finding_titles(column: Column) -> dict[str, str]:
    findings = [cause.finding for cause in find_causes([column])]
    return {case: finding["title"] for finding in findings for case in finding["cases"]}


def _worse(row: Any) -> bool:
    """Whether a failure replaced a pass or a milder failure, or spread to another output."""
    old, new = row.status_old, row.status_new
    if old == new:
        return bool(set(row.output_new.split()) - set(row.output_old.split()))
    return old in JUDGED and JUDGED.index(new) < JUDGED.index(old)


def _conventions(row: Any) -> Iterator[str]:
    op = lines.operator(row.case)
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
    kinds = [f"{lines.operator(line)} in {lines.dtype(line)}" for line in measured["case"]]
    for kind, rows in measured.groupby(pd.Series(kinds, measured.index)):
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
