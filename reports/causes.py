"""The findings of merged runs: every current failure belongs to exactly one."""

from typing import NamedTuple

from opconform.findings import finding, group, simplicity, symptom, title
from opconform.reports.column import Column
from opconform.reports.identity import setup_of
from opconform.results import FAILURES, Finding, Row, Run


class Cause(NamedTuple):
    finding: Finding
    column: int
    kind: str  # the deviation's kind, or "unexpected"

    @property
    def key(self) -> str:
        return f"{self.column}-{self.finding['id']}"


def find_causes(columns: list[Column]) -> list[Cause]:
    """Worst first: unexpected ones, then known bugs, then the other deviations."""
    found = [
        Cause(entry, index, _kind(entry, column))
        for index, column in enumerate(columns)
        for entry in _findings(column)
    ]
    return sorted(
        found,
        key=lambda cause: (
            cause.finding["known"],
            cause.kind != "bug",
            FAILURES.index(cause.finding["status"]),
            -len(cause.finding["cases"]),
        ),
    )


def _kind(entry: Finding, column: Column) -> str:
    if deviation := column.header["deviations"].get(entry["smallest"].get("known", "")):
        return deviation["kind"]
    return "known" if entry["known"] else "unexpected"


def _findings(column: Column) -> list[Finding]:
    merged: dict[object, Finding] = {}
    for run in column.runs:
        rows = {r["case"]: r for r in run.rows if column.failures.get(r["case"]) is r}
        entries = [_current(entry, rows, column) for entry in run.findings]
        # What is left has no stored finding: its run was cut short.
        for entry in (*filter(None, entries), *group(rows.values(), column.header)):
            _join(merged, entry, column)
    return list(merged.values())


def _current(entry: Finding, unclaimed: dict[str, Row], column: Column) -> Finding | None:
    """The finding without its superseded cases. It claims the others."""
    members = [unclaimed.pop(case) for case in entry["cases"] if case in unclaimed]
    if not members:
        return None
    cases, example = [row["case"] for row in members], entry["smallest"]["case"]
    if example in entry["cases"] and example not in cases:
        status = column.table.loc[column.table["case"] == example, "status"]
        if not status.eq(entry["smallest"]["status"]).all():  # Its example has since changed.
            return finding(members, column.header)
    return entry | {"cases": cases}


def _join(merged: dict[object, Finding], entry: Finding, column: Column) -> None:
    """Shards and reruns each report a cause that they share."""
    smallest = entry["smallest"]
    key = entry["id"] if entry["known"] else (symptom(smallest), entry.get("when"))
    if earlier := merged.get(key):
        best = min(
            earlier, entry, key=lambda f: ("script" not in f, simplicity(f["smallest"]["case"]))
        )
        agreed = earlier["title"] == entry["title"]
        entry = best | {"cases": earlier["cases"] + entry["cases"]}
        if not (agreed or entry["known"]):  # Each is true of its own cases only.
            rows = [best["smallest"], *(column.failures[case] for case in entry["cases"])]
            entry["title"] = title(rows, column.header)
    merged[key] = entry


def current_runs(columns: list[Column]) -> list[Run]:
    """The failures that stand, under every setting, in each adapter's last-run version."""
    ran = sorted((c for c in columns if len(c.table)), key=lambda c: c.header.get("started", ""))
    setups = [setup_of(column.header) for column in ran]
    last = {(s.backend, s.device, s.adapter): s.version for s in setups}
    return [
        Run(column.header, list(column.failures.values()), _findings(column))
        for column, s in zip(ran, setups, strict=True)
        if s.version == last[s.backend, s.device, s.adapter]
    ]
