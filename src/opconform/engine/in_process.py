"""One check with no isolation, so that prints, tracebacks and debuggers reach the user."""

import traceback

from opconform.case import Case
from opconform.engine import registry
from opconform.engine.backend import context
from opconform.engine.checker import Checker, introduce
from opconform.engine.session import Plan, Recorder
from opconform.results import Run


def check_in_process(case: Case, spec: str, device: str = "cpu") -> Run:
    name = registry.name_of(spec)
    adapter = registry.start(registry.load(spec), device)
    header = introduce(adapter, name) | context([]) | {"spec": spec}
    recorder = Recorder(header, Plan(), planned=1)
    recorder.add([Checker(adapter, witness=traceback.print_exception).check(case)])
    return recorder.finish()
