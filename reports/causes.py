"""The findings of merged runs: every current failure belongs to exactly one."""

from typing import NamedTuple

from opconform.findings import finding, group, simplicity, symptom
from opconform.reports.column import Column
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
    failures = column.table[column.table["status"].isin(FAILURES)]
    latest = dict(zip(failures["case"], failures["run"], strict=True))
    merged: dict[object, Finding] = {}
    for run in column.runs:
        rows = {r["case"]: r for r in run.rows if latest.get(r["case"]) == run.header["id"]}
        entries = [_current(entry, rows, column) for entry in run.findings]
        # What is left has no stored finding: its run was cut short.
        for entry in (*filter(None, entries), *group(rows.values(), column.header)):
            _join(merged, entry)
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


def _join(merged: dict[object, Finding], entry: Finding) -> None:
    """Shards and reruns each report a cause that they share."""
    smallest = entry["smallest"]
    key = entry["id"] if entry["known"] else (symptom(smallest), entry.get("when"))
    if earlier := merged.get(key):
        best = min(
            earlier, entry, key=lambda f: ("script" not in f, simplicity(f["smallest"]["case"]))
        )
        entry = best | {"cases": earlier["cases"] + entry["cases"]}
    merged[key] = entry


def current_runs(columns: list[Column]) -> list[Run]:
    """For each backend and device, the failures that stand in the version that was run last."""
    ordered = sorted(columns, key=lambda column: column.header.get("started", ""))
    latest = {(c.header["backend"], c.header["device"]): c for c in ordered if len(c.table)}
    return [
        Run(column.header, [row for run in column.runs for row in run.rows], _findings(column))
        for column in latest.values()
    ]
