"""Telling a programming error in an adapter from an exception of its backend."""

import dis
import re
import traceback
from types import FrameType

from opconform.adapter import Adapter
from opconform.cases.case import Case

_SLIPS = (NameError, AttributeError, LookupError, ZeroDivisionError, ImportError)
_BAD_CALL = re.compile(
    r"unexpected keyword argument|positional arguments?\b|multiple values for arg"
)


class AdapterError(Exception):
    """The adapter is at fault, so nothing can be said about its backend."""


def describe_error(error: BaseException) -> str:
    """The exception, and the line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    last = next(frame for frame in reversed(frames) if not frame.filename.startswith("<"))
    return f"{type(error).__name__}: {error} ({last.filename}:{last.lineno})"


def is_slip(adapter: Adapter, error: Exception) -> bool:
    """It is if the adapter's own code (or ours) raised it by accident, not something it called."""
    if isinstance(error, AttributeError) and isinstance(error.obj, Case | Adapter):
        return True
    # A framework that has raised it anew, or added a note, may have edited the traceback.
    if error.__suppress_context__ or hasattr(error, "__notes__"):
        return False
    last = error.__traceback__
    assert last
    while last.tb_next:
        last = last.tb_next
    frame = last.tb_frame
    module = frame.f_globals.get("__name__", "")
    if isinstance(error, NameError | ImportError) and module == type(adapter).__module__:
        return True
    if not (module.startswith("opconform.") or _translates(adapter, frame)):
        return False
    operation = dis.opname[frame.f_code.co_code[last.tb_lasti]]
    if "CALL" in operation:  # A compiled function has no frame of its own.
        return isinstance(error, TypeError) and bool(_BAD_CALL.search(str(error)))
    if operation == "BINARY_OP":  # NumPy refuses mismatched shapes here.
        return isinstance(error, (*_SLIPS, TypeError))
    return "RAISE" not in operation


def _translates(adapter: Adapter, frame: FrameType) -> bool:
    """Whether this is a method of the adapter, or a helper that has the case. No kernel has."""
    classes = {cls.__name__ for cls in type(adapter).__mro__}
    return frame.f_code.co_qualname.partition(".")[0] in classes or any(
        type(value) is Case for value in frame.f_locals.values()
    )
