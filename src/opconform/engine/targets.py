"""Starting a plan's backends, and finding which of its devices each one has."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

from opconform.engine import registry
from opconform.engine.backend import Backend
from opconform.engine.plan import Plan
from opconform.errors import BackendError, UsageError
from opconform.judge.deviations import Deviation
from opconform.results.records import Header


@dataclass
class Target:
    """One backend on one device, ready to run. Without a `backend`, `problem` says why not."""

    header: Header
    backend: Backend | None = None
    deviations: list[Deviation] = field(default_factory=list)
    problem: str = ""

    @property
    def name(self) -> str:
        return f"{self.header['backend']}-{self.header['device']}"


def open_targets(plan: Plan, stack: ExitStack) -> Iterator[Target]:
    """The plan's targets in order. The stack closes their backends."""
    specs = list(dict.fromkeys(plan.backends)) or registry.defaults()
    if not specs:
        raise BackendError(f"no framework is installed: try {registry.install_command('torch')}")
    backends: dict[str, Backend | BackendError] = {}
    for spec in specs:  # All start importing now, while the first one runs.
        try:
            backends[spec] = stack.enter_context(Backend(spec, plan.deviations))
        except BackendError as error:
            backends[spec] = error
    names = Counter(backend.name for backend in backends.values() if isinstance(backend, Backend))
    if repeated := [name for name, count in names.items() if count > 1]:
        raise UsageError(f"two backends are called {repeated[0]}: rename one, or run them apart")
    offered = set()
    for spec, backend in backends.items():
        for target in _targets(spec, backend, plan):
            offered.add(target.header["device"])
            yield target
    for device in sorted(set(plan.devices) - offered):
        problem = f"no installed backend has a {device} device"
        yield Target(Header(backend="any", device=device), problem=problem)


def _targets(spec: str, backend: Backend | BackendError, plan: Plan) -> Iterator[Target]:
    device = next(iter(plan.devices), "cpu")
    try:
        if isinstance(backend, BackendError):
            raise backend
        for device in dict.fromkeys(plan.devices or backend.devices):
            if device in backend.devices:
                header, deviations = backend.describe(device)
                yield Target(header, backend, deviations)
            elif plan.backends:
                problem = f"it has no {device} device, only {', '.join(backend.devices)}"
                yield _unstarted(spec, backend, device, problem)
    except BackendError as error:
        yield _unstarted(spec, backend, device, str(error))


def _unstarted(spec: str, backend: Backend | BackendError, device: str, problem: str) -> Target:
    if isinstance(backend, BackendError):
        return Target(Header(backend=spec, device=device), problem=problem)
    return Target(Header(backend=backend.name, device=device) | backend.identity, problem=problem)
