"""Whether an exception is a refusal, and whether a refusal shows anything."""

import re
from collections.abc import Sequence

from opconform.cases.case import Case
from opconform.cases.syntax import parse_case
from opconform.errors import UsageError
from opconform.judge.outcome import Raised
from opconform.judge.rows import new_row
from opconform.reference.arrays import is_gradient
from opconform.reference.operator import Demand
from opconform.results.records import INCONCLUSIVE, NO_RESULT, UNJUDGED, Fault, Row, faults

#: An accelerator, or a kernel in another process, reports its crash as an exception.
_DEVICE_FAULT = re.compile(
    r"illegal.(memory access|address|instruction)|misaligned.address|device.side assert"
    r"|unspecified launch failure|_LAUNCH_FAILED|device.(was |is )?(lost|removed|hung)"
    r"|\b(cuda|hip|acl|musa)[ _]?(runtime )?(error|failure)(?!.{0,3}(invalid.?(arg|val)|not.?supp))"
    r"|_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR|MAPPING_ERROR)|CL_OUT_OF_RESOURCES|ai ?core error"
    r"|gpu (hang|timeout|address fault)|command buffer execution failed|memory access fault"
    r"|page fault|segmentation fault|access violation|bus error|uncorrectable ecc|core dumped"
    r"|died with|\bSIG(SEGV|ABRT|BUS|FPE|ILL|KILL)\b|exit status 13[2-9]\b|terminated abruptly",
    re.IGNORECASE,
)
#: A backend that says one of these has set about computing, so it has not refused.
_BREAKDOWN = re.compile(
    r"out.of.(\w+.)?memory|bad_alloc|alloc_failed|(can't|cannot|failed to|unable to) allocate"
    r"|resource.?exhausted|internal assert failed",
    re.IGNORECASE,
)
#: No code raises these to say that its arguments are wrong.
_ACCIDENTS = {
    *("NameError", "AttributeError", "ImportError", "RecursionError", "SystemError", "MemoryError"),
    *("TimeoutError", "TimeoutExpired", "ConnectionError", "EOFError", "FileNotFoundError"),
}


def is_device_fault(raised: Raised) -> bool:
    return bool(_DEVICE_FAULT.search(raised.message))


def broke_down(types: Sequence[str], message: str) -> bool:
    """Whether an exception shows a fault of the device or of the code, and so is no refusal."""
    text = " ".join([*types, message])
    return bool(_ACCIDENTS & {*types} or _BREAKDOWN.search(text) or _DEVICE_FAULT.search(text))


def refusal_fault(case: Case, demand: Demand, raised: Raised, output: str) -> Fault | None:
    """What is wrong with raising this in place of these outputs. None if the spec allows it."""
    message = f"{raised.types[0]}: {raised.message}"
    operator, broken = case.operator, demand.broken
    clause = broken or (
        operator.gradient_clause if is_gradient(output) else operator.refusal_clause(case)
    )
    if is_device_fault(raised):
        status = "crash"
    elif not demand.may_refuse:
        status = "refused_valid"
    elif broken and broken.raises and broken.raises not in raised.types:
        status, message = "wrong_error", f"expected {broken.raises}, raised {message}"
    elif broke_down(*raised):
        status, message = "wrong_error", f"it broke down rather than refused: {message}"
    else:
        return None
    fault = Fault(status=status, clause=clause.id, message=message, error=raised.types[0])
    if case.attempted.grad:
        fault["output"] = output
    return fault


def nearest_valid(case: Case, device: str = "cpu") -> str:
    """The line of the most similar call that may not be refused, or "" if there is none."""
    valid = case.operator.nearest_valid(case.replace(data="exact", seed=0), device)
    try:
        return parse_case(valid.line).line if valid else ""
    except UsageError:  # It is past the size limit.
        return ""


def earned(case: Case, refused: Row, valid: Row | None) -> Row:
    """A backend that fails the valid call too has not shown that it saw what is wrong."""
    if valid is None:
        return new_row(case, INCONCLUSIVE, "it was refused, and no valid call is like it")
    new = [fault for fault in faults(valid) if "known" not in fault]
    if valid["status"] in UNJUDGED:
        status, message = valid["status"], valid["message"]
    elif new:
        status = INCONCLUSIVE
        message = f"its refusal shows nothing, since the nearest valid call, {valid['case']}, "
        message += f"fails too: {new[0]['message']}"
    elif valid["status"] == "unsupported" or any(map(_gave_nothing, faults(valid))):
        status = "unsupported"
        message = "its refusal shows nothing, since the backend cannot do the nearest valid call"
    else:
        return refused
    return new_row(case, status, message) | {"valid_call": valid["case"]}


def _gave_nothing(fault: Fault) -> bool:
    return fault["status"] in NO_RESULT and "incidental" not in fault
