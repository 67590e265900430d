"""Words that the reports share."""

from opconform.results.records import UNJUDGED, Fault

STATUS_WORDS = {
    "pass": "Passed",
    "crash": "Crash",
    "timeout": "Hang",
    "wrong_value": "Wrong value",
    "input_modified": "Input changed",
    "wrong_shape": "Wrong shape",
    "wrong_dtype": "Wrong dtype",
    "accepted_invalid": "Invalid call accepted",
    "refused_valid": "Valid call refused",
    "wrong_error": "Wrong exception",
    "unsupported": "Unsupported",
    **dict.fromkeys(UNJUDGED, "Not checked"),
}


def fault_words(fault: Fault) -> str:
    """Such as `wrong_dtype in dw (known: an-id)`."""
    place = f" in {fault['output']}" if fault.get("output") else ""
    excuse = f"known: {fault['known']}" if "known" in fault else "unexpected"
    return f"{fault['status']}{place} ({excuse})"
