"""One check, inside a worker: make the inputs, call the adapter, judge what comes back."""

import dis
import re
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opconform.adapter import Adapter, Function
from opconform.case import Case, call_of
from opconform.inputs import carrier, lay_out, layout_of, make_inputs, tensors_of
from opconform.judge.comparison import identical
from opconform.judge.outcome import Outcome, Raised, Returned
from opconform.judge.verdict import judge, new_row
from opconform.reference.call import Array, Arrays
from opconform.results import ADAPTER_ERROR, Header, Row

_SLIPS = (NameError, AttributeError, LookupError, ZeroDivisionError, ImportError)
_BAD_CALL = re.compile(
    r"unexpected keyword argument|positional arguments?\b|multiple values for arg"
)
_LIST_HINT = "; this case passes a list for a tensor: hand it on, or declare the case unsupported"


class AdapterError(Exception):
    """The adapter is at fault, so nothing can be said about its backend."""


class Checker:
    def __init__(
        self,
        adapter: Adapter,
        heartbeat: Callable[[], None] = lambda: None,
        witness: Callable[[Exception], None] = lambda _: None,
    ) -> None:
        """`witness` is shown each exception that the adapter or its backend raises."""
        self.adapter, self.heartbeat, self.witness = adapter, heartbeat, witness
        self.raised = False
        self._compiled: dict[str, Function] = {}

    def check(self, case: Case) -> Row:
        try:
            if reason := unsupported(self.adapter, case.attempted):
                return new_row(case, "unsupported", reason)
            with np.errstate(all="ignore"):
                inputs = make_inputs(case.attempted)
                outcome = self.call(case.attempted, inputs)
                row = judge(case, inputs, outcome, self.adapter.device, self._rerun)
            if case.computable and self.adapter.composed(case):
                row["composed"] = True
            return row
        except AdapterError as error:
            return new_row(case, ADAPTER_ERROR, str(error))
        except Exception as error:  # Outside the operator's call, nothing should raise.
            self.witness(error)
            hint = _LIST_HINT if "list" in (case.x_type, case.w_type) else ""
            return new_row(case, ADAPTER_ERROR, describe_error(error) + hint)

    def call(self, case: Case, inputs: Arrays) -> Outcome:
        adapter = self.adapter
        adapter.prepare(case)
        tensors = {name: make_tensor(adapter, case, name, array) for name, array in inputs.items()}
        operands = [tensors[name] for name in case.operands]
        step = self._step(case)
        try:
            results = step(tensors["dy"], *operands) if case.grad else [step(*operands)]
            named = _name_results(case, results)
            # Asynchronous frameworks raise only now.
            arrays = {name: np.asarray(adapter.array(t), float) for name, t in named.items()}
        except Exception as error:
            self.raised = True
            if isinstance(error, AdapterError) or _is_slip(adapter, error):
                raise
            self.witness(error)
            message = " ".join(str(error).split())[:600]
            return Raised(tuple(cls.__name__ for cls in type(error).__mro__), message)
        if not case.computable:
            return Returned(arrays, {"y": adapter.dtype(named["y"])})
        if (place := adapter.device_of(named["y"])) != adapter.device and arrays["y"].size:
            return Raised(("FellBack",), f"it ran on {place}, not on {adapter.device}")
        after = {name: np.asarray(adapter.array(t), float) for name, t in tensors.items()}
        modified = (name for name in after if not identical(after[name], inputs[name]))
        return Returned(arrays, {k: adapter.dtype(t) for k, t in named.items()}, tuple(modified))

    def _rerun(self, case: Case, inputs: Arrays) -> Outcome:
        """A diagnosis makes several calls, and each has a time limit of its own."""
        self.heartbeat()
        return self.call(case, inputs)

    def sound(self) -> bool:
        """Whether the next case can be trusted. A CUDA error, for one, outlasts its cause."""
        raised, self.raised = self.raised, False
        if not raised or (self.adapter.survives_errors and self.adapter.device == "cpu"):
            return True
        if not self.adapter.survives_errors:
            return False
        try:
            self.adapter.array(self.adapter.tensor(np.ones(1, "float32"), "float32"))
        except Exception:
            return False
        return True

    def _step(self, case: Case) -> Function:
        key = call_of(case.line)
        if key not in self._compiled:
            build = self.adapter.differentiate if case.grad else self.adapter.compile
            self._compiled = {key: build(case, partial(getattr(self.adapter, case.op), case))}
        return self._compiled[key]


def make_tensor(adapter: Adapter, case: Case, name: str, values: Array) -> Any:
    if getattr(case, f"{name}_type", "tensor") == "list":
        return values.tolist()
    _, dtype = tensors_of(case)[name]
    if (layout := layout_of(case, name, adapter.strided)) == "contiguous":
        return adapter.tensor(carrier(values, dtype), dtype)
    storage, strides, offset = lay_out(values, layout)
    return adapter.view(
        adapter.tensor(carrier(storage, dtype), dtype), values.shape, strides, offset
    )


def unsupported(adapter: Adapter, case: Case) -> str | None:
    if not hasattr(adapter, case.op):
        return f"the backend has no {case.op}"
    for dtype in case.dtypes:
        if dtype not in adapter.dtypes:
            return f"the backend has no {dtype}"
    if case.windowed and adapter.ranks and case.rank not in adapter.ranks:
        return f"the backend has no {case.rank}-D {case.op}"
    by_hand = type(adapter).differentiate is Adapter.differentiate
    if case.grad and by_hand and not hasattr(adapter, f"{case.op}_backward"):
        return f"the backend has no gradient for {case.op}"
    reason = adapter.unsupported(case)
    if reason and not isinstance(reason, str):  # The method's name invites True.
        return "the adapter declares it unsupported"
    return reason


def introduce(adapter: Adapter, name: str) -> Header:
    """The part of a run's header that comes from the backend."""
    return Header(
        backend=name,
        device=adapter.device,
        version=str(adapter.version()),
        device_name=str(adapter.device_name()),
        settings={str(key): str(value) for key, value in adapter.settings().items()},
    )


def describe_error(error: BaseException) -> str:
    """The exception, and the line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    last = next(frame for frame in reversed(frames) if not frame.filename.startswith("<"))
    return f"{type(error).__name__}: {error} ({last.filename}:{last.lineno})"


def _name_results(case: Case, results: Any) -> dict[str, Any]:
    names = list(case.operator.outputs(case))
    if len(results) != len(names):
        raise AdapterError(f"it returned {len(results)} results, not {', '.join(names)}")
    named = dict(zip(names, results, strict=True))
    for name, result in named.items():
        if not (hasattr(result, "shape") and hasattr(result, "dtype")):
            raise AdapterError(
                f"{case.op} returned {type(result).__name__} for {name}, not a tensor"
            )
    return named


def _is_slip(adapter: Adapter, error: Exception) -> bool:
    """Whether an exception is a programming error in the adapter, rather than a refusal.

    It is if the adapter's own code (or ours) raised it without meaning to, not something it called.
    """
    # A framework that has raised it anew, or added a note, may have edited the traceback.
    if error.__suppress_context__ or hasattr(error, "__notes__"):
        return False
    last = error.__traceback__
    assert last
    while last.tb_next:
        last = last.tb_next
    code, module = last.tb_frame.f_code, last.tb_frame.f_globals.get("__name__", "")
    if isinstance(error, NameError | ImportError) and module == type(adapter).__module__:
        return True
    classes = {cls.__name__ for cls in type(adapter).__mro__}
    if not (module.startswith("opconform.") or code.co_qualname.partition(".")[0] in classes):
        return False
    operation = dis.opname[code.co_code[last.tb_lasti]]
    if "CALL" in operation:  # A compiled function has no frame of its own.
        return isinstance(error, TypeError) and bool(_BAD_CALL.search(str(error)))
    if operation == "BINARY_OP":  # NumPy refuses mismatched shapes here.
        return isinstance(error, (*_SLIPS, TypeError))
    return "RAISE" not in operation
