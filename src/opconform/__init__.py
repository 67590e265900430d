"""A conformance suite for PReLU and convolution across deep-learning frameworks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opconform.adapter import Adapter as Adapter
    from opconform.assertion import assert_conforms as assert_conforms
    from opconform.cases.case import Case as Case
    from opconform.cases.syntax import parse_case as parse_case
    from opconform.models import check_model as check_model
    from opconform.reports.table import load_results as load_results

__version__ = "0.1.0"

# Imported on first use, so that the command line starts without pandas.
_HOMES = {
    "Adapter": "opconform.adapter",
    "Case": "opconform.cases.case",
    "assert_conforms": "opconform.assertion",
    "check_model": "opconform.models",
    "load_results": "opconform.reports.table",
    "parse_case": "opconform.cases.syntax",
}


def __getattr__(name: str) -> Any:
    if name == "reference":
        return import_module("opconform.reference")
    if name not in _HOMES:
        raise AttributeError(f"module 'opconform' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
