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
JUDGED = ("pass", *FAILURES)
#: A case has drifted if its effective bits moved by this many.
DRIFT_BITS = 1.0
_FIELDS = ["case", "status", "known", "message", "error", "convention", "bits", "intermittent"]


class Change(NamedTuple):
    section: str
    title: str
    cases: list[tuple[str, str]]  # each line with a remark, shortest first


def join(old: Column, new: Column) -> pd.DataFrame:
    """Both results for every case that either has. A missing one has the status ""."""
    both = old.table[_FIELDS].merge(new.table[_FIELDS], "outer", "case", suffixes=("_old", "_new"))
    return both.assign(
        **{side: both[side].where(both[side].notna(), "") for side in ("status_old", "status_new")}
    )


def changes(old: Column, new: Column, both: pd.DataFrame) -> list[Change]:
    old_titles, new_titles = _finding_titles(old), _finding_titles(new)
    groups: dict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
    differs = (both[f"{f}_old"] != both[f"{f}_new"] for f in ("status", "error", "convention"))
    row: Any
    for row in both[pd.concat(differs, axis=1).any(axis=1)].itertuples(index=False):
        for section, title, remark in _classify(row, old_titles, new_titles):
            groups[section, title].append((row.case, remark))
    found = [_change(section, title, cases) for (section, title), cases in groups.items()]
    return sorted([*found, *_drift(both)], key=lambda change: -len(change.cases))


def _change(section: str, title: str, cases: Iterable[tuple[str, str]]) -> Change:
    return Change(section, title, sorted(cases, key=lambda case: len(case[0])))


def _finding_titles(column: Column) -> dict[str, str]:
    findings = [cause.finding for cause in find_causes([column])]
    return {case: finding["title"] for finding in findings for case in finding["cases"]}


def _classify(
    row: Any, old_titles: dict[str, str], new_titles: dict[str, str]
) -> Iterator[tuple[str, str, str]]:
    old, new = row.status_old, row.status_new
    step = " → ".join(STATUS_WORDS.get(status, "Not run") for status in (old, new))
    if old in JUDGED and new not in JUDGED:
        why = f": {row.message_new}" if new == "unsupported" else ""
        yield LOST, step + why, row.message_new if new == ADAPTER_ERROR else ""
    elif old == new:
        yield from ((CONVENTIONS, title, "") for title in _conventions(row))
    elif new in FAILURES:
        worse = old == "pass" or (old in FAILURES and FAILURES.index(new) < FAILURES.index(old))
        section = REGRESSIONS if worse else CHANGED if old in FAILURES else NEWLY_COVERED
        title = f"{step}{', known' if row.known_new else ''}: {new_titles[row.case]}"
        yield section, title, row.message_new + " (intermittent)" * row.intermittent_new
    elif old in FAILURES:
        remark = "it was intermittent, so it may come back" * row.intermittent_old
        yield FIXES, f"{step}: {old_titles[row.case]}", remark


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
