"""One check with no isolation, so that prints, tracebacks and debuggers reach the user."""

import traceback

from opconform.cases.case import Case
from opconform.engine import registry
from opconform.engine.backend import context
from opconform.engine.checker import Checker
from opconform.engine.declarations import introduce
from opconform.engine.plan import Plan
from opconform.engine.recorder import Recorder
from opconform.errors import BackendError, unknown
from opconform.results.records import Run


def check_in_process(case: Case, spec: str, device: str = "cpu") -> Run:
    name = registry.name_of(spec)
    try:
        kind = registry.load(spec)
    except SystemExit as stop:  # Its status would pass for ours.
        raise BackendError(f"the adapter {spec} exited as it was imported: {stop.code}") from None
    if device not in (devices := registry.devices_of(kind)):
        raise unknown("device", device, devices)
    adapter = registry.start(kind, device)
    header = introduce(adapter, name) | context([]) | {"spec": spec}
    recorder = Recorder(header, Plan(), planned=1)
    recorder.add([Checker(adapter, show_error=traceback.print_exception).check(case)])
    return recorder.finish()
