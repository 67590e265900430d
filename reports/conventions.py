"""Who gives what, on each question where backends differ. All of it comes from result rows."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from opconform.reference.questions import GEOMETRY, NUMBERS, Question
from opconform.reports.column import Column
from opconform.reports.merge import ABSENT, Merged
from opconform.reports.wording import STATUS_WORDS
from opconform.results.records import (
    FAILURES,
    NO_RESULT,
    UNJUDGED,
    Fault,
    Header,
    Row,
    faults_with_excerpt,
    in_forward_pass,
    outputs,
)

ERRORS = "Errors"
_COMPOSED = ", using a second call"


class Behaviour(NamedTuple):
    kind: str  # passed, known, unexpected or unsupported
    text: str
    error: str = ""


@dataclass
class Tally:
    """How often one backend gave one answer, and the shortest case on which it did."""

    column: int
    answer: Behaviour
    example: str = ""
    reason: str = ""
    count: int = 0


@dataclass
class Survey:
    question: Question
    tallies: dict[tuple[int, Behaviour], Tally] = field(default_factory=dict)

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
    spec = [_Questions(column.header) for column in merged.columns]
    surveys = {question: Survey(question) for known in spec for question in known.all()}
    for index, column in enumerate(merged.columns):
        for row in _telling_rows(column.table):
            for question, given, source in _behaviours(
                row, column.failures.get(row.case), spec[index]
            ):
                tallies = surveys.setdefault(question, Survey(question)).tallies
                tally = tallies.setdefault((index, given), Tally(index, given))
                if not tally.count or len(row.case) < len(tally.example):
                    tally.example, tally.reason = row.case, _reason(source, column)
                tally.count += 1
    return [entry for entry in surveys.values() if entry.tallies]


class _Questions:
    """Those that a run's header declares: each operator's, and one for each error clause."""

    def __init__(self, header: Header) -> None:
        self.operators = header["operators"]
        self.by_name = {
            (op, name): Question(*(cited[field] for field in Question._fields))  # type: ignore[literal-required]
            for op, operator in self.operators.items()
            for name, cited in operator["questions"].items()
        }
        self.errors = {
            id: Question(ERRORS, clause["mistake"], id, "An empty result")
            for id, clause in header["clauses"].items()
            if "mistake" in clause
        }

    def all(self) -> list[Question]:
        return [*self.by_name.values(), *self.errors.values()]

    def named(self, op: str, name: str) -> Question:
        return self.by_name.get((op, name)) or Question(NUMBERS, name, "", any_data=True)

    def words(self, op: str, choice: str) -> str:
        words = self.operators[op]["answer_words"] if op in self.operators else {}
        return words.get(choice, choice.capitalize())


def _telling_rows(table: pd.DataFrame) -> Iterable[Any]:
    telling = (table["convention"] != "") | (table["data"] == "exact")
    return table[telling & ~table["status"].isin(UNJUDGED)].itertuples(index=False)


def _behaviours(
    row: Any, failure: Row | None, spec: _Questions
) -> Iterator[tuple[Question, Behaviour, Any]]:
    """Each question, its answer, and the part of the check that gave it."""
    found = faults_with_excerpt(failure) if failure else []
    forward = _forward_pass(row, found)
    named = dict(_conventions(forward or row, spec))
    yield from ((question, answer, forward or row) for question, answer in named.items())
    asked = [spec.named(row.op, name) for name in row.questions.split()]
    if row.data == "exact" and (error := spec.errors.get(row.clauses.partition(" ")[0])):
        asked.append(error)
    for question in (question for question in asked if question not in named):
        if question.output == "y":
            yield from (
                [(question, _outcome(forward, question.computed), forward)] if forward else ()
            )
        elif row.status == "unsupported":
            yield question, _outcome(row, ""), row
        elif found and "evidence" in found[0] and outputs(found[0])[0] == question.output:
            yield question, _wrong_value(part := _part(row, found[0])), part


def _forward_pass(row: Any, found: list[Fault]) -> Any:
    """The row as if no gradients had been asked for, or None if it does not tell."""
    for fault in found:
        if ("output" in fault and in_forward_pass(fault)) or fault["status"] == "accepted_invalid":
            return _part(row, fault)
    if "y" in row.passed.split():
        return _part(row, Fault(status="pass"))
    # Release 0.1.0 did not say which pass was refused, crashed or was unsupported.
    unplaced = row.status in (*NO_RESULT, "unsupported")
    if (found and row.output) or (unplaced and row.grad):
        return None
    return row


def _part(row: Any, fault: Fault) -> Any:
    """The row with this as its only fault."""
    fields = ABSENT.keys() & Fault.__annotations__.keys()
    part = row._replace(**{field: fault.get(field, ABSENT[field]) for field in fields})
    return part._replace(faults=[fault])


def _conventions(row: Any, spec: _Questions) -> Iterator[tuple[Question, Behaviour]]:
    for name, _, choice in (convention.partition("=") for convention in row.convention.split()):
        question = spec.named(row.op, name)
        if row.data == "exact" or question.any_data:
            composed = row.composed and not row.error and question.section == GEOMETRY
            yield (
                question,
                Behaviour("passed", spec.words(row.op, choice) + _COMPOSED * composed, row.error),
            )


def _kind(row: Any) -> str:
    if row.status in FAILURES:
        return "known" if row.known else "unexpected"
    return "passed" if row.status == "pass" else "unsupported"


def _outcome(row: Any, computed: str) -> Behaviour:
    if row.error and row.status not in ("crash", "unsupported"):
        text = "Refused"
    elif row.status == "pass":
        text = computed + _COMPOSED * row.composed
    elif row.status == "accepted_invalid":
        text = "Computed" if row.faults[0].get("computed") else "Returns a result"
    else:
        text = STATUS_WORDS[row.status]
    return Behaviour(_kind(row), text, row.error)


def _wrong_value(row: Any) -> Behaviour:
    """A value that the spec does not allow has no convention, but the excerpt shows it."""
    excerpt = zip(row.evidence["actual"], row.evidence["wrong"], strict=True)
    values = {v for actual, wrong in excerpt for v, bad in zip(actual, wrong, strict=True) if bad}
    return Behaviour(_kind(row), "0" if values == {0} else "Wrong value")


def _reason(row: Any, column: Column) -> str:
    if deviation := column.header["deviations"].get(row.known):
        return deviation["reason"]
    return str(row.explanation or row.message)
