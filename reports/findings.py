"""The findings of merged runs: every current failure belongs to exactly one."""

from typing import NamedTuple

from opconform.reports.column import Column
from opconform.reports.identity import setup_of
from opconform.results.findings import group, join
from opconform.results.records import FAILURES, Finding, Run


class Listed(NamedTuple):
    """A finding, with its place in the report."""

    finding: Finding
    column: int
    kind: str  # the deviation's kind, or "unexpected"

    @property
    def key(self) -> str:
        return f"{self.column}-{self.finding['id']}"


def list_findings(columns: list[Column]) -> list[Listed]:
    """Worst first: unexpected ones, then known bugs, then the other deviations."""
    found = [
        Listed(entry, index, _kind(entry, column))
        for index, column in enumerate(columns)
        for entry in _findings(column)
    ]
    return sorted(
        found,
        key=lambda listed: (
            listed.finding["known"],
            listed.kind != "bug",
            FAILURES.index(listed.finding["status"]),
            -len(listed.finding["cases"]),
        ),
    )


def _kind(entry: Finding, column: Column) -> str:
    if deviation := column.header["deviations"].get(entry["smallest"].get("known", "")):
        return deviation["kind"]
    return "known" if entry["known"] else "unexpected"


def _findings(column: Column) -> list[Finding]:
    found = []
    for run in column.runs:
        standing = [row for row in run.rows if column.failures.get(row["case"]) is row]
        stored = (entry for entry in run.findings if _example_stands(entry, column))
        found += group(standing, column.header, stored)
    return join(found, column.failures, column.header)


def _example_stands(entry: Finding, column: Column) -> bool:
    """Its title and script go by its smallest case, which a later run may have changed."""
    smallest = entry["smallest"]
    if smallest["case"] not in entry["cases"]:
        return True
    latest = column.failures.get(smallest["case"])
    return latest is not None and latest["status"] == smallest["status"]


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
