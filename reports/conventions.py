"""Who gives what, on each question where backends differ. All of it comes from result rows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from opconform.reports import lines
from opconform.reports.column import Column
from opconform.reports.excerpts import faults_with_excerpt
from opconform.reports.merge import ABSENT, Merged
from opconform.reports.questions import (
    ERRORS,
    GEOMETRY,
    NUMBERS,
    QUESTIONS,
    Question,
    asked,
    choice_words,
    variant,
)
from opconform.reports.wording import STATUS_WORDS
from opconform.results import FAILURES, UNJUDGED, Fault, Row

_COMPOSED = ", using a second call"


class Answer(NamedTuple):
    kind: str  # passed, known, unexpected or unsupported
    text: str
    error: str = ""


@dataclass
class Tally:
    """How often one backend gave one answer, and the shortest case on which it did."""

    column: int
    answer: Answer
    example: str = ""
    reason: str = ""
    count: int = 0


@dataclass
class Survey:
    question: Question
    tallies: dict[tuple[int, Answer], Tally] = field(default_factory=dict)

    def of(self, column: int) -> list[Tally]:
        """Commonest first. Opting out is an answer only if the backend gave no other."""
        given = [tally for tally in self.tallies.values() if tally.column == column]
        totals = Counter[str]()
        for tally in given:
            totals[tally.answer.text] += tally.count
        given.sort(key=lambda tally: (-totals[tally.answer.text], -tally.count))
        return [tally for tally in given if tally.answer.kind != "unsupported"] or given[:1]

    def split(self) -> tuple[dict[str, list[Tally]], list[Tally]]:
        """Each backend's commonest answer, grouped by what it is; and all the other answers."""
        usual: dict[str, list[Tally]] = defaultdict(list)
        others: list[Tally] = []
        for given in map(self.of, dict.fromkeys(column for column, _ in self.tallies)):
            usual[given[0].answer.text].append(given[0])
            others += given[1:]
        return dict(sorted(usual.items())), others


def survey(merged: Merged) -> list[Survey]:
    """The questions that at least one backend answered."""
    errors = {
        id: Question(ERRORS, clause["title"].removeprefix("Error: "), id)
        for id, clause in merged.clauses.items()
        if clause["title"].startswith("Error: ")
    }
    surveys = {name: Survey(question) for name, question in (QUESTIONS | errors).items()}
    for index, column in enumerate(merged.columns):
        for row in _telling_rows(column.table):
            for name, answer, source in _answers(row, column.failures.get(row.case), errors):
                if name not in surveys:
                    surveys[name] = Survey(Question(NUMBERS, name, ""))
                tally = surveys[name].tallies.setdefault((index, answer), Tally(index, answer))
                if not tally.count or len(row.case) < len(tally.example):
                    tally.example, tally.reason = row.case, _reason(source, column)
                tally.count += 1
    return [entry for entry in surveys.values() if entry.tallies]


def _telling_rows(table: pd.DataFrame) -> Iterable[Any]:
    telling = (table["convention"] != "") | table["case"].map(lines.exact).astype(bool)
    return table[telling & ~table["status"].isin(UNJUDGED)].itertuples(index=False)


def _answers(
    row: Any, failure: Row | None, errors: dict[str, Question]
) -> Iterator[tuple[str, Answer, Any]]:
    """Each question, its answer, and the part of the check that gave it."""
    first, exact = row.clauses.partition(" ")[0], lines.exact(row.case)
    found = faults_with_excerpt(failure) if failure else []
    forward = _forward_pass(row, found)
    named = dict(_conventions(forward or row, exact)) if row.convention else {}
    yield from ((name, answer, forward or row) for name, answer in named.items())
    if not (exact and first):
        return
    if lines.operator(row.case) == "prelu":
        for fault in found:
            if "evidence" in fault and fault.get("output", "").startswith("dx"):
                yield "gradient_at_zero", _wrong_gradient(dx := _part(row, fault)), dx
    if row.status == "unsupported" and " P13" in row.clauses:
        yield "gradient_at_zero", _outcome(row, ""), row
    if not forward:
        return
    if first in errors:
        yield first, _outcome(forward, "An empty result"), forward
    for name in asked(row.case, row.clauses, forward.status in FAILURES):
        if name not in named:
            yield name, _outcome(forward, QUESTIONS[name].computed), forward


def _forward_pass(row: Any, found: list[Fault]) -> Any:
    """The row as if no gradients had been asked for, or None if it does not tell."""
    for fault in found:
        if "y" in fault.get("output", "").split() or fault["status"] == "accepted_invalid":
            return _part(row, fault)
    if "y" in row.passed.split():
        return _part(row, Fault(status="pass"))
    # Release 0.1.0 did not say which pass was refused, crashed or was unsupported.
    unplaced = row.status in ("crash", "timeout", "refused_valid", "unsupported")
    if (found and row.output) or (unplaced and lines.value(row.case, "grad")):
        return None
    return row


def _part(row: Any, fault: Fault) -> Any:
    """The row with this as its only fault."""
    fields = ABSENT.keys() & Fault.__annotations__.keys()
    return row._replace(**{field: fault.get(field, ABSENT[field]) for field in fields})


def _conventions(row: Any, exact: bool) -> Iterator[tuple[str, Answer]]:
    for convention in row.convention.split():
        name = variant(convention.partition("=")[0], row.case)
        question = QUESTIONS.get(name)
        if exact or not question or question.any_data:
            composed = row.composed and not row.error and question and question.section == GEOMETRY
            words = choice_words(convention) + (_COMPOSED if composed else "")
            yield name, Answer("passed", words, row.error)


def _kind(row: Any) -> str:
    if row.status in FAILURES:
        return "known" if row.known else "unexpected"
    return "passed" if row.status == "pass" else "unsupported"


def _outcome(row: Any, computed: str) -> Answer:
    if row.error and row.status not in ("crash", "unsupported"):
        text = "Refused"
    elif row.status == "pass":
        text = computed + _COMPOSED * row.composed
    elif row.status == "accepted_invalid":
        text = "Computed" if row.message.startswith("computed correctly") else "Returns a result"
    else:
        text = STATUS_WORDS[row.status]
    return Answer(_kind(row), text, row.error)


def _wrong_gradient(row: Any) -> Answer:
    """A value that the spec does not allow has no convention, but the excerpt shows it."""
    excerpt = zip(row.evidence["actual"], row.evidence["wrong"], strict=True)
    values = {v for actual, wrong in excerpt for v, bad in zip(actual, wrong, strict=True) if bad}
    return Answer(_kind(row), "0" if values == {0} else "Wrong value")


def _reason(row: Any, column: Column) -> str:
    if deviation := column.header["deviations"].get(row.known):
        return deviation["reason"]
    return str(row.explanation or row.message)
