"""Grouping failing rows by cause, from the rows alone. `triage` refines this by shrinking."""

import re
from collections import defaultdict
from collections.abc import Iterable
from hashlib import sha256
from math import prod

from opconform.results import FAILURES, Finding, Header, Row

_VERBS = {
    "crash": "crashes",
    "timeout": "hangs",
    "wrong_value": "gives wrong values",
    "input_modified": "changes its input",
    "wrong_shape": "gives the wrong shape",
    "wrong_dtype": "gives the wrong dtype",
    "accepted_invalid": "accepts an invalid call",
    "refused_valid": "refuses a valid call",
    "wrong_error": "raises the wrong exception",
}


def symptom(row: Row) -> tuple[str, ...]:
    """What two failures must have in common before they can be put down to one cause."""
    status = row["status"]
    facts = (row["case"].partition(" ")[0], status, row.get("error", ""))
    if status in ("accepted_invalid", "wrong_error"):
        return (*facts, row.get("clause", ""))
    if status == "refused_valid":  # The start of the message, less the case's own numbers.
        return (*facts, re.sub(r"[^a-z]+", " ", row.get("message", "").lower())[:100])
    forward = "y" in row.get("output", "y").split()
    imprecise = row.get("diagnosis") in ("precision", "special_values")
    return (*facts, "y" if forward else "gradient", row["diagnosis"] if imprecise else "")


def simplicity(line: str) -> tuple[int, int, str]:
    """A sort key that puts the case that is easiest to read first."""
    shapes = re.findall(r" [xw]=([0-9]+(?:x[0-9]+)*)", line)
    elements = sum(prod(map(int, shape.split("x"))) for shape in shapes)
    return elements.bit_length() + line.count(" "), elements, line


def group(rows: Iterable[Row], header: Header) -> list[Finding]:
    """Known failures by their deviation and the others by symptom, worst first."""
    groups: dict[object, list[Row]] = defaultdict(list)
    for row in rows:
        if row["status"] in FAILURES:
            groups[row.get("known") or symptom(row)].append(row)
    return worst_first(finding(members, header) for members in groups.values())


def finding(rows: list[Row], header: Header, smallest: Row | None = None) -> Finding:
    smallest = smallest or min(
        rows,
        key=lambda row: (
            "intermittent" in row,
            FAILURES.index(row["status"]),
            simplicity(row["case"]),
        ),
    )
    known = rows[0].get("known", "")
    deviation = header["deviations"].get(known)
    return Finding(
        id=known or "new-" + sha256(smallest["case"].encode()).hexdigest()[:8],
        title=deviation["reason"] if deviation else title(smallest, header),
        status=smallest["status"],
        known=bool(known),
        cases=[row["case"] for row in rows],
        smallest=smallest,
    )


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(
        findings, key=lambda f: (f["known"], FAILURES.index(f["status"]), -len(f["cases"]), f["id"])
    )


def title(row: Row, header: Header) -> str:
    words = f"{row['case'].partition(' ')[0]} {_VERBS[row['status']]}"
    if "diagnosis" in row and "explanation" in row:
        return f"{words}: {row['explanation']}"
    clause = header["clauses"].get(row.get("clause", ""))
    if clause and row["status"] in ("accepted_invalid", "wrong_error"):
        return f"{words} ({clause['title'].removeprefix('Error: ')})"
    outputs = row.get("output", "y").split()
    return words if "y" in outputs else f"{words} in {' and '.join(outputs)}"
