"""The data inside the page: every check's outcome, and as much detail as keeps the page small.

page/data.js reads it.
"""

import base64
import gzip
import json
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import pandas as pd

from opconform.explain import command
from opconform.reports.causes import Cause
from opconform.reports.merge import Merged
from opconform.reports.wording import STATUS_WORDS
from opconform.results import FAILURES

#: How many failures keep their message, and how many their heat maps, besides each finding's own.
MESSAGES = 20_000
EXCERPTS = 2_500
_LONGEST_MESSAGE = 1_000
#: Fields with few distinct values. Checks that agree in them all share one outcome.
_OUTCOME = (
    *("status", "known", "clause", "error", "convention", "composed", "output", "retry"),
    "intermittent",
)
_DETAIL = ("message", "explanation", "padding", "evidence")


def pack(merged: Merged, causes: list[Cause]) -> str:
    """JSON, compressed and in base 64, so that no text in it can be read as markup."""
    fields = ["case", "clauses", "label"]
    rows = pd.concat([column.table[fields] for column in merged.columns], ignore_index=True)
    cases = rows.drop_duplicates("case")
    labelled = rows[rows["label"] != ""]
    numbers = pd.Index(cases["case"])
    clause_codes, clause_sets = pd.factorize(cases["clauses"])
    columns = [_column(merged, index, causes, numbers) for index in range(len(merged.columns))]
    for column, row, detail in _details(merged, causes):
        columns[column]["details"][row] = detail
    data = {
        "words": STATUS_WORDS,
        "failures": FAILURES,
        "clauses": merged.clauses,
        "lines": cases["case"].tolist(),
        "clauseSets": [text.split() for text in clause_sets],
        "clauseSetOf": clause_codes.tolist(),
        "labels": list(dict(zip(labelled["case"], labelled["label"], strict=True)).items()),
        "columns": columns,
        "findings": [
            {**cause.finding, "cases": len(cause.finding["cases"])}
            | {"key": cause.key, "column": cause.column, "kind": cause.kind}
            for cause in causes
        ],
    }
    text = json.dumps(data, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), 5, mtime=0)).decode()


def _column(merged: Merged, index: int, causes: list[Cause], numbers: Any) -> dict[str, Any]:
    column = merged.columns[index]
    table, header = column.table, column.header
    finding_of = {
        case: number
        for number, cause in enumerate(causes)
        if cause.column == index
        for case in cause.finding["cases"]
    }
    outcomes = table[list(_OUTCOME)].assign(
        finding=[finding_of.get(case, -1) for case in table["case"].tolist()],
        message=table["message"].where(~table["status"].isin(FAILURES), ""),
    )
    codes = outcomes.groupby(list(outcomes), sort=False).ngroup()
    return {
        "name": column.name,
        "shortName": merged.short_names[index],
        "backend": header["backend"],
        "edition": " · ".join(filter(None, [header.get("version"), header["device"]])),
        "deviations": header["deviations"],
        # Results from `verify` name no adapter, so they cannot be run again.
        "commands": {v: command(v, "LINE", header) for v in ("check", "repro") if "spec" in header},
        "outcomes": outcomes[~codes.duplicated()].to_dict("records"),
        "caseSteps": np.diff(numbers.get_indexer(table["case"]), prepend=0).tolist(),
        "outcomeOf": codes.tolist(),
        "ratio": _numbers(table["ratio"]),
        "bits": _numbers(table["bits"]),
        "details": {},
    }


def _numbers(values: "pd.Series[float]") -> list[Any]:
    return values.astype(object).where(np.isfinite(values), None).tolist()


def _details(merged: Merged, causes: list[Cause]) -> Iterator[tuple[int, int, dict[str, Any]]]:
    """The findings take turns, shortest cases first, so that a huge one crowds out no other."""
    failures = []
    for column in merged.columns:
        table = column.table[column.table["status"].isin(FAILURES)]
        rows = zip(table.index, *(table[field].tolist() for field in _DETAIL), strict=True)
        failures.append(dict(zip(table["case"].tolist(), rows, strict=True)))
    queues = [
        [(cause.column, case) for case in sorted(cause.finding["cases"], key=len)[:MESSAGES]]
        for cause in causes
    ]
    turns = (item for turn in zip_longest(*queues) for item in turn if item)
    excerpts = 0
    for index, case in islice(turns, MESSAGES):
        row, message, explanation, padding, evidence = failures[index][case]
        excerpts += evidence is not None
        values = (
            message[:_LONGEST_MESSAGE],
            explanation,
            padding,
            excerpts <= EXCERPTS and evidence,
        )
        yield index, row, {k: v for k, v in zip(_DETAIL, values, strict=True) if v}
