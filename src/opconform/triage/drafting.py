"""Drafting known-deviation entries from a run's unexpected findings."""

import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tomli_w

from opconform.case import Case
from opconform.conditions import condition
from opconform.errors import UsageError
from opconform.explain import counted
from opconform.findings import simplicity
from opconform.results import Finding, Row, Run
from opconform.syntax import parse_case
from opconform.triage import traits


def append_drafts(runs: Iterable[Run], path: Path) -> int:
    """Add a draft for each finding that the file does not have yet, and say how many."""
    try:
        text = path.read_text(encoding="utf-8-sig") if path.exists() else "format = 1\n"
        present = {entry.get("id") for entry in tomllib.loads(text).get("deviation", ())}
    except ValueError as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    drafts = {entry["id"]: (title, entry) for run in runs for title, entry in _drafts(run)}
    new = [
        f"\n# {' '.join(title.split())}\n[[deviation]]\n{tomli_w.dumps(entry)}"
        for id, (title, entry) in drafts.items()
        if id not in present
    ]
    if new:
        with path.open("a", encoding="utf-8") as file:
            file.write(("\n" if file.tell() else text) + "".join(new))
    return len(new)


def _drafts(run: Run) -> Iterator[tuple[str, dict[str, Any]]]:
    rows = {row["case"]: row for row in run.rows}
    for finding in run.findings:
        if not finding["known"]:
            members = [rows[line] for line in finding["cases"]]
            size = f"{counted(len(members), 'check')}, the smallest `{finding['smallest']['case']}`"
            yield f"{finding['title']} ({size})", _entry(run, finding, members)


def _entry(run: Run, finding: Finding, rows: list[Row]) -> dict[str, Any]:
    """As narrow as the failures allow. The empty reason keeps it from loading until reviewed."""
    backend, device = run.header["backend"], run.header["device"]
    cases = [parse_case(row["case"]) for row in rows]
    entry: dict[str, Any] = {
        "id": f"{backend}-{device}-{finding['id'].removeprefix('new-')}",
        "kind": "bug",
        "reason": "",
        "when": _condition(finding, cases),
        "status": sorted({row["status"] for row in rows}),
        # Not the shrunk case, which no profile has: an entry goes stale only if its example runs.
        "example": min((case.line for case in cases), key=simplicity),
        "backends": [backend],
        "devices": [device],
    }
    if outputs := {name for row in rows for name in row.get("output", "").split()}:
        entry["output"] = sorted(outputs)
    for key in ("diagnosis", "error"):
        if all(key in row and len(set(row.get("diagnoses", {}).values())) < 2 for row in rows):
            entry[key] = sorted({str(row.get(key)) for row in rows})
    if any("intermittent" in row for row in rows):
        entry["intermittent"] = True
    return entry


def _condition(finding: Finding, cases: list[Case]) -> str:
    """What shrinking found, if all the failures bear it out. Otherwise all that they share."""
    if "when" in finding and all(map(condition(finding["when"]), cases)):
        return finding["when"]
    shared = set.intersection(*({*traits.held(case, traits.TRAITS)} for case in cases))
    when = traits.as_condition(cases[0], [name for name in traits.TRAITS if name in shared])
    return when if all(map(condition(when), cases)) else when.partition(" and violation")[0]
