"""The status of one check."""

from opconform.case import Case, shape_text
from opconform.inputs import expect
from opconform.judge.comparison import Comparison
from opconform.judge.diagnosis import Diagnosis, Rerun
from opconform.judge.outcome import Outcome, Raised, Returned
from opconform.reference import clauses
from opconform.reference.bounds import Expectation, effective_bits
from opconform.reference.call import Arrays
from opconform.reference.clauses import Clause
from opconform.results import FAILURES, Row


def new_row(case: Case, status: str, message: str = "", clause: Clause | None = None) -> Row:
    exercised = case.clauses
    row = Row(case=case.line, status=status, clauses=" ".join(clause.id for clause in exercised))
    if message:
        row["message"] = message
    if status in FAILURES:
        row["clause"] = (clause or exercised[0]).id
        if case.windowed and case.computable:
            row["padding"] = [list(pair) for pair in case.padding]
    return row


def judge(
    case: Case, inputs: Arrays, outcome: Outcome, device: str = "cpu", rerun: Rerun | None = None
) -> Row:
    """Judge a call on the case's own inputs. `rerun` lets a diagnosis try other inputs."""
    broken = case.violation if device == "cpu" else case.operator.violation(case, device)
    if isinstance(outcome, Raised):
        row = _judge_refusal(case, broken, outcome)
        row["error"] = outcome.types[0]
        return row
    if not case.computable:
        assert broken
        return _judge_acceptance(case, broken, outcome)
    row = judge_values(case, expect(case, inputs), outcome, rerun)
    if broken and row["status"] == "pass":
        row |= new_row(
            case, "accepted_invalid", "computed correctly, but should be refused", broken
        )
    return row


def _judge_refusal(case: Case, broken: Clause | None, raised: Raised) -> Row:
    message = f"{raised.types[0]}: {raised.message}"
    question = broken.or_empty if broken else case.operator.optional(case)
    if not (broken or question):
        return new_row(case, "refused_valid", message, case.operator.refusal_clause(case))
    if broken and broken.raises and broken.raises not in raised.types:
        return new_row(case, "wrong_error", f"expected {broken.raises}, raised {message}", broken)
    if "MemoryError" in raised.types:  # It set about computing, so it had not refused.
        return new_row(case, "wrong_error", message, broken)
    row = new_row(case, "pass")
    if question:
        row["convention"] = f"{question}=refused"
    return row


def _judge_acceptance(case: Case, broken: Clause, returned: Returned) -> Row:
    shape = returned.arrays["y"].shape
    if broken.or_empty and shape == case.output_shape:
        row = new_row(case, "pass")
        row["convention"] = f"{broken.or_empty}=empty"
        return row
    message = f"returned a {returned.dtypes['y']} result of shape {shape_text(shape)}"
    return new_row(case, "accepted_invalid", message, broken)


def judge_values(
    case: Case, expected: Expectation, returned: Returned, rerun: Rerun | None = None
) -> Row:
    """Judge the outputs of a call that has a result."""
    for name, (shape, _) in expected.outputs.items():
        if (actual := returned.arrays[name].shape) != shape:
            message = f"{name} is {shape_text(actual)}, expected {shape_text(shape)}"
            row = _failure(case, "wrong_shape", message, [name])
            if mistake := Diagnosis(case, expected, returned.arrays, rerun).mistake(name):
                row["explanation"] = mistake.text
                _diagnose(case, row, mistake.id)
            return row
    for name, (_, dtype) in expected.outputs.items():
        if returned.dtypes[name] != dtype:
            message = f"{name} is {returned.dtypes[name]}, expected {dtype}"
            return _failure(case, "wrong_dtype", message, [name])

    comparison = Comparison(expected, returned.arrays)
    if comparison.wrong:
        row = _wrong_value(case, comparison, rerun)
    elif returned.modified:
        message = f"the call changed {' and '.join(returned.modified)}"
        row = new_row(case, "input_modified", message, clauses.UNMODIFIED)
    else:
        row = new_row(case, "pass")
        if question := case.operator.optional(case):
            comparison.conventions.add(f"{question}=computed")
        if conventions := " ".join(sorted(comparison.conventions - {""})):
            row["convention"] = conventions
    if case.numeric_clause is clauses.PRECISION:
        row["ratio"] = float(f"{comparison.ratio():.3g}")
        measured = (effective_bits(returned.arrays[k], v) for k, v in expected.values.items())
        if bits := [value for value in measured if value is not None]:
            row["bits"] = round(min(bits), 1)
    return row


def _wrong_value(case: Case, comparison: Comparison, rerun: Rerun | None) -> Row:
    first = next(iter(comparison.wrong))
    row = _failure(case, "wrong_value", comparison.describe(first), list(comparison.wrong))
    row["evidence"] = comparison.evidence(first)
    explain = Diagnosis(case, comparison.expected, comparison.actual, rerun).explain
    explanations = {name: explain(name, wrong) for name, wrong in comparison.wrong.items()}
    diagnosis, row["explanation"] = explanations[first]
    if len(explanations) > 1:
        row["diagnoses"] = {name: id for name, (id, _) in explanations.items()}
    if diagnosis:
        _diagnose(case, row, diagnosis)
    return row


def _diagnose(case: Case, row: Row, diagnosis: str) -> None:
    """Knowing the mistake, cite the clause that it breaks rather than the defining one."""
    row["diagnosis"] = diagnosis
    numeric = {"precision": clauses.PRECISION, "special_values": clauses.SPECIAL}
    suspects = [c for c in case.operator.broken_by.get(diagnosis, ()) if c in case.clauses]
    if diagnosis in numeric:
        row["clause"] = numeric[diagnosis].id
    elif suspects and "y" in row["output"].split():
        row["clause"] = suspects[0].id


def _failure(case: Case, status: str, message: str, outputs: list[str]) -> Row:
    operator = case.operator
    forward = (
        next(operator.clauses(case)) if status == "wrong_value" else operator.form_clause(case)
    )
    row = new_row(case, status, message, forward if "y" in outputs else operator.gradient_clause)
    row["output"] = " ".join(outputs)
    return row
