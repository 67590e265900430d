"""What an adapter says of its backend before anything is run."""

from opconform.adapter import Adapter
from opconform.cases.case import Case
from opconform.engine.slips import AdapterError
from opconform.reference.bounds import ALGORITHMS
from opconform.results.records import Header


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


def algorithm(adapter: Adapter, case: Case) -> str | None:
    names = " or ".join(map(repr, ALGORITHMS))
    if not callable(adapter.algorithm):
        raise AdapterError(f"algorithm must be a method that takes the case and returns {names}")
    name = adapter.algorithm(case)
    if name and not (isinstance(name, str) and name in ALGORITHMS):
        raise AdapterError(f"algorithm() returned {name!r}, not {names} or None")
    return name or None


def introduce(adapter: Adapter, name: str) -> Header:
    """The part of a run's header that comes from the backend."""
    return Header(
        backend=name,
        device=adapter.device,
        version=str(adapter.version()),
        device_name=str(adapter.device_name()),
        settings={str(key): str(value) for key, value in adapter.settings().items()},
    )
