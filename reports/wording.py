"""Words that the reports share."""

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
    "adapter_error": "Not checked",
}
