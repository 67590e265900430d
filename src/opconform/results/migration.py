"""Giving the records of release 0.1.0 the fields that later ones store. Nothing is taken away."""

import re
from functools import lru_cache
from typing import Any, cast

from opconform.cases.syntax import parse_case
from opconform.errors import UsageError
from opconform.results.facts import case_facts, spec_facts
from opconform.results.records import Header, Row


def complete_header(header: Header) -> None:
    if "operators" not in header:
        spec = spec_facts()
        header["operators"] = spec["operators"]
        clauses = header.get("clauses", {}).items()
        header["clauses"] = {id: spec["clauses"].get(id, {}) | cited for id, cited in clauses}


def complete_row(row: Row) -> Row:
    if "op" in row:
        return row
    added, message = dict(_facts(row["case"])), row.get("message", "")
    if index := re.match(r"\w+\[(\d+(, \d+)*)\]: expected", message):
        added["index"] = list(map(int, index[1].split(", ")))
    if message.startswith("computed correctly"):
        added["computed"] = True
    if message.startswith("MemoryError"):
        added["error"] = "MemoryError"
    row.update(cast(Row, added))
    return row


@lru_cache(maxsize=1 << 17)
def _facts(line: str) -> Any:
    try:
        return case_facts(parse_case(line))
    except UsageError:  # It is of an operator that was added to another installation.
        return {"op": line.partition(" ")[0], "elements": 0}
