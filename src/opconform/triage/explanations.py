"""The title of a cause whose cases were diagnosed in different words."""

import time
from collections import Counter

import numpy as np

from opconform.cases.inputs import make_inputs
from opconform.judge.diagnosis import about
from opconform.results.findings import claim, claims, title, wordings
from opconform.results.records import Header, Row, outputs
from opconform.triage.neighbours import roomier
from opconform.triage.trials import NoMoreTrials, Trials, case_of


def best_title(rows: list[Row], trials: Trials, header: Header) -> str:
    """With the commonest explanation if it holds for every row, or else with what they share."""
    counts = Counter(filter(None, map(claim, rows)))
    if not counts:
        return title(rows, header)
    commonest = max(counts, key=counts.__getitem__)
    model = next(row for row in rows if claim(row) == commonest)
    # Where the errors lie, and how many bits are left, was seen in the model alone.
    retold = claims(model)[claims(model).index(commonest) :]
    told = []
    for row in rows:
        if claim(row) == commonest or time.monotonic() >= trials.deadline:
            told.append(wordings(row))
        elif claim(row):
            told.append(retold if _same_result(row, commonest) else wordings(row))
        elif clearer := _clearer(row, trials):
            told += [wordings(clearer), retold]
        else:
            return title(rows, header)
    return title(rows, header, told)


def _same_result(row: Row, other: str) -> bool:
    """Whether the row's explanation and the other one predict the same values for its case."""
    case, name = case_of(row), outputs(row)[0]
    inputs = make_inputs(case)

    def predictions(text: str) -> list[np.ndarray]:
        mistakes = (
            m for m in case.operator.mistakes(case) if about(name, m.text + m.variant) == text
        )
        results = (mistake.evaluate(inputs) for mistake in mistakes)
        return [result[name] for result in results if name in result]

    with np.errstate(all="ignore"):
        ours, theirs = predictions(claim(row)), predictions(other)
    return any(np.array_equal(a, b, equal_nan=True) for a in ours for b in theirs)


def _clearer(row: Row, trials: Trials) -> Row | None:
    """The same call's diagnosis, where neither narrow axes nor odd data stand in its way."""
    try:
        found = trials.first(roomier(case_of(row)), lambda r: trials.shows(r) and bool(claim(r)))
    except NoMoreTrials:
        return None
    return found[1] if found else None
