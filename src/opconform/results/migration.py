"""Giving the records of release 0.1.0 the fields that later ones store. Nothing is taken away."""

import re
from functools import lru_cache
from typing import Any

from opconform.cases.syntax import parse_case
from opconform.errors import UsageError
from opconform.results.facts import case_facts, elements, spec_facts
from opconform.results.records import Header, Row, failed


def complete_header(header: Header) -> None:
    if "operators" not in header:
        spec = spec_facts()
        header["operators"] = spec["operators"]
        clauses = header.get("clauses", {}).items()
        header["clauses"] = {id: spec["clauses"].get(id, {}) | cited for id, cited in clauses}


def complete_row(row: Row) -> Row:
    if "op" in row:
        return row
    facts, count = _facts(row["case"])
    added: Any = dict(facts)
    message = row.get("message", "")
    if failed(row):
        added["elements"] = count
        if index := re.match(r"\w+\[(\d+(, \d+)*)\]: expected", message):
            added["index"] = list(map(int, index[1].split(", ")))
        if message.startswith("computed correctly"):
            added["computed"] = True
    elif message.startswith("MemoryError"):
        added["error"] = "MemoryError"
    row.update(added)
    return row


@lru_cache(maxsize=1 << 17)
def _facts(line: str) -> tuple[Any, int]:
    try:
        case = parse_case(line)
    except UsageError:  # It is of an operator that was added to another installation.
        return {"op": line.partition(" ")[0]}, 0
    return case_facts(case), elements(case)
