"""Who gives what, on each question where backends differ. All of it comes from result rows."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from opconform.reports import lines
from opconform.reports.merge import Column, Merged
from opconform.reports.questions import CHOICES, ERRORS, NUMBERS, QUESTIONS, Question, asked
from opconform.reports.wording import STATUS_WORDS
from opconform.results import ADAPTER_ERROR, FAILURES


class Answer(NamedTuple):
    kind: str  # passed, known, unexpected or unsupported
    text: str
    error: str = ""


@dataclass
class Tally:
    """How often one backend gave one answer."""

    example: str
    reason: str
    count: int = 0


@dataclass
class Survey:
    question: Question
    #: For each column that was asked, its answers.
    answers: dict[int, dict[Answer, Tally]] = field(default_factory=lambda: defaultdict(dict))

    def of(self, column: int) -> list[tuple[Answer, Tally]]:
        """Commonest first. Opting out is an answer only if the backend gave no other."""
        given = sorted(self.answers.get(column, {}).items(), key=lambda item: -item[1].count)
        return [item for item in given if item[0].kind != "unsupported"] or given[:1]

    @property
    def by_answer(self) -> dict[str, list[tuple[int, Answer, Tally]]]:
        grouped = defaultdict(list)
        given = [(column, *item) for column in self.answers for item in self.of(column)]
        for column, answer, tally in sorted(
            given, key=lambda item: (item[1].kind == "unsupported", item[1].kind != "passed")
        ):
            grouped[answer.text].append((column, answer, tally))
        return grouped


def survey(merged: Merged) -> list[Survey]:
    """The questions that at least one backend answered."""
    errors = {
        id: Question(ERRORS, clause["title"].removeprefix("Error: "), id)
        for id, clause in merged.clauses.items()
        if clause["title"].startswith("Error: ")
    }
    surveys = {name: Survey(question) for name, question in (QUESTIONS | errors).items()}
    for index, column in enumerate(merged.columns):
        for row in column.table.itertuples(index=False):
            for name, answer in _answers(row, errors):
                if name not in surveys:  # From a later opconform.
                    surveys[name] = Survey(Question(NUMBERS, name, ""))
                given = surveys[name].answers[index]
                if answer not in given or len(str(row.case)) < len(given[answer].example):
                    count = given[answer].count if answer in given else 0
                    given[answer] = Tally(str(row.case), _reason(row, column), count)
                given[answer].count += 1
    return [entry for entry in surveys.values() if entry.answers]


def _answers(row: Any, errors: dict[str, Question]) -> Iterator[tuple[str, Answer]]:
    line, status = row.case, row.status
    if status == ADAPTER_ERROR:
        return
    named = dict(token.partition("=")[::2] for token in row.convention.split())
    for name, choice in named.items():
        if name != "no_window_fits" or line.startswith("conv "):
            yield name, Answer("passed", _choice(name, choice), row.error)
    first = row.clauses.partition(" ")[0]
    if first in errors:
        yield first, _outcome(row, "An empty result")
    if " data=" in line or not first:
        return
    forward_failed = status in FAILURES and "y" in (row.output or "y").split()
    if status in FAILURES and not forward_failed:
        if first == "P1" and row.evidence and row.output.startswith("dx"):
            yield "gradient_at_zero", _wrong_gradient(row)
        return
    if status == "unsupported" and " P13" in row.clauses:
        yield "gradient_at_zero", _outcome(row, "")
    pad, dtype = lines.value(line, "pad"), "mixed" if "w_dtype" in line else lines.dtype(line)
    for name in _asked(lines.operator(line), pad if pad[:1].isalpha() else "", dtype, row.clauses):
        if name not in named:
            yield name, _outcome(row, QUESTIONS[name].computed)


@lru_cache(maxsize=1 << 15)
def _asked(op: str, pad: str, dtype: str, clauses: str) -> list[str]:
    return [name for name in asked(op, pad, dtype, clauses.split()) if name in QUESTIONS]


def _choice(name: str, choice: str) -> str:
    return CHOICES.get(f"{name}={choice}", choice.capitalize())


def _kind(row: Any) -> str:
    if row.status in FAILURES:
        return "known" if row.known else "unexpected"
    return "passed" if row.status == "pass" else "unsupported"


def _outcome(row: Any, computed: str) -> Answer:
    if row.error:
        text = "Refused"
    elif row.status == "pass":
        text = computed + ", with a second call" * row.composed
    elif row.status == "accepted_invalid":
        text = "Computed" if row.message.startswith("computed correctly") else "Returns a result"
    else:
        text = STATUS_WORDS[row.status]
    return Answer(_kind(row), text, row.error)


def _wrong_gradient(row: Any) -> Answer:
    """No convention is recorded for a value that the spec does not allow, but the excerpt has it."""
    excerpt = zip(row.evidence["actual"], row.evidence["wrong"], strict=True)
    values = {v for actual, wrong in excerpt for v, bad in zip(actual, wrong, strict=True) if bad}
    return Answer(_kind(row), "0" if values == {0} else "Wrong value")


def _reason(row: Any, column: Column) -> str:
    if row.known:
        return column.header["deviations"].get(row.known, {}).get("reason", "")
    return str(row.explanation or row.message)
