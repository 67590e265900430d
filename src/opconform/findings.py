"""Grouping failing rows by cause, from the rows alone. `triage` refines this by shrinking."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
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
#: Statuses that belong to a whole pass, which gave no result.
_NO_RESULT = ("crash", "timeout", "refused_valid")
#: Diagnoses that say how the numbers are wrong, and not which mistake was made.
_NUMERIC = ("precision", "special_values", "overflow")
#: The judge lists every padding mode that reproduces the result.
_MODES = re.compile(r"(?<=the padding is )\w+( or \w+)*$")
#: Each of these takes one more detail out of an explanation, and leaves it true.
_GENERALISATIONS = (
    (r";.*", ""),
    (r" on axis \d.*", ""),
    (r" by -?\d+$|: their .*", ""),
    (_MODES.pattern, "in the wrong mode"),
    (r"along axis \d+, not axis 1", "along the wrong axis"),
    (r" \(a Winograd .*", ""),
    (r"(only about \d+ bits|the result is rounded) .*", "it has too few bits of precision"),
    (r"^in d\w+, ", "in a gradient, "),
)


def kind(row: Row) -> tuple[str, ...]:
    """What two failures must have in common before they can be put down to one cause."""
    status = row["status"]
    facts: tuple[str, ...] = (_operator(row), status, row.get("error", ""), row.get("known", ""))
    if status in ("accepted_invalid", "wrong_error"):
        return (*facts, row.get("clause", ""))
    facts += ("forward" if "y" in outputs(row) else "backward",)
    if status == "refused_valid":  # The start of the message, less the case's own numbers.
        return (*facts, re.sub(r"[^a-z]+", " ", row.get("message", "").lower())[:100])
    return (*facts, row["diagnosis"] if row.get("diagnosis") in _NUMERIC else "")


def symptom(row: Row) -> tuple[str, ...]:
    """Without an experiment, failures count as one only if their explanations are alike too."""
    return (*kind(row), gist(row))


def outputs(row: Row) -> list[str]:
    """The outputs that fail as the row's first fault does."""
    return row.get("output", "y").split()


def wordings(row: Row) -> list[str]:
    """Ways to put a row's diagnosis, from the most detailed to the least. None without one."""
    if "diagnosis" not in row or "explanation" not in row:
        return []
    found = [row["explanation"]]
    for detail, replacement in _GENERALISATIONS:
        found.append(re.sub(detail, replacement, found[-1]))
    return found


def claim(row: Row) -> str:
    """What the diagnosis says, without where in this case the errors lie."""
    if row.get("diagnosis") in _NUMERIC:  # The number of bits varies with the data.
        return gist(row)
    return row.get("explanation", "").partition(";")[0] if "diagnosis" in row else ""


def gist(row: Row) -> str:
    return wordings(row)[-1] if wordings(row) else ""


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
        title=deviation["reason"] if deviation else title([smallest, *rows], header),
        status=smallest["status"],
        known=bool(known),
        cases=[row["case"] for row in rows],
        smallest=smallest,
    )


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(
        findings, key=lambda f: (f["known"], FAILURES.index(f["status"]), -len(f["cases"]), f["id"])
    )


def title(rows: Sequence[Row], header: Header) -> str:
    """Only what is true of every one of these rows, which are of one `kind`."""
    first = rows[0]
    words = f"{_operator(first)} {_VERBS[first['status']]}"
    if explanations := _shared(map(wordings, _with_common_modes(rows))):
        return f"{words}: {explanations[0]}"
    clause = header["clauses"].get(first.get("clause", ""))
    if clause and first["status"] in ("accepted_invalid", "wrong_error"):
        return f"{words} ({clause['title'].removeprefix('Error: ')})"
    if "y" in outputs(first):
        return words
    if first["status"] in _NO_RESULT:
        return f"{words} in the backward pass"
    return f"{words} in {' and '.join(_shared(map(outputs, rows))) or 'a gradient'}"


def _with_common_modes(rows: Sequence[Row]) -> Sequence[Row]:
    """The rows, explained by only those padding modes that fit them all, if any does."""
    found = [_MODES.search(row.get("explanation", "")) for row in rows]
    if not (modes := _shared(match[0].split(" or ") if match else [] for match in found)):
        return rows
    return [explained(row, _MODES.sub(" or ".join(modes), row["explanation"])) for row in rows]


def explained(row: Row, explanation: str) -> Row:
    copy = row.copy()
    copy["explanation"] = explanation
    return copy


def _shared(lists: Iterable[list[str]]) -> list[str]:
    first, *others = lists
    return [item for item in first if all(item in other for other in others)]


def _operator(row: Row) -> str:
    return row["case"].partition(" ")[0]
