"""Running a list of cases on several backends and devices, and recording what happens."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from opconform import machine
from opconform.deviations import Deviation, stale, stale_examples
from opconform.engine import registry
from opconform.engine.backend import Backend
from opconform.engine.pool import Policy
from opconform.errors import BackendError, UsageError
from opconform.findings import group
from opconform.results import (
    ADAPTER_ERROR,
    End,
    Finding,
    Header,
    Row,
    Run,
    nothing_checked,
    unexpected,
)
from opconform.store import Writer

#: A backend whose first checks all end like this is hopeless, if many more are to come.
HOPELESS = {"crash": 20, "timeout": 4, ADAPTER_ERROR: 20}
MANY = 100


@dataclass(frozen=True)
class Plan:
    backends: Sequence[str] = ()  # none: every installed framework's default mode
    devices: Sequence[str] = ()  # none: every device that is present
    deviations: Sequence[Path] | None = ()  # None: all switched off
    policy: Policy = field(default_factory=lambda: Policy(jobs=machine.cores()))
    out: Path | None = None
    profile: str = "custom"
    shard: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    unchecked: Mapping[str, str] = field(default_factory=dict)
    #: For callers whose question is not quite the spec's, such as "will this model run?"
    revise: Callable[[Row], Row] | None = None
    stop_at_first: bool = False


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
    if twins := [name for name, count in names.items() if count > 1]:
        raise UsageError(f"two backends are called {twins[0]}: rename a file or a class")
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
        for device in plan.devices or backend.devices:
            if device in backend.devices:
                header, deviations = backend.describe(device)
                yield Target(header, backend, deviations)
            elif plan.backends:
                problem = f"it has no {device} device, only {', '.join(backend.devices)}"
                yield Target(Header(backend=backend.name, device=device), problem=problem)
    except BackendError as error:
        name = backend.name if isinstance(backend, Backend) else spec
        yield Target(Header(backend=name, device=device), problem=str(error))


class Recorder:
    """Keeps a run in memory and, if the plan has a folder, on disk."""

    def __init__(self, header: Header, plan: Plan, planned: int) -> None:
        self.run = Run(header.copy())
        self.run.header.update({"profile": plan.profile, "planned": planned})
        if plan.shard:
            self.run.header["shard"] = plan.shard
        if plan.unchecked:
            self.run.header["unchecked"] = dict(plan.unchecked)
        self.plan, self._started = plan, time.monotonic()
        self._writer = Writer(plan.out, self.run.header) if plan.out else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, KeyboardInterrupt | UsageError):
            self.finish(stopped=str(error) or "it was interrupted")

    def add(self, rows: list[Row]) -> None:
        if self.plan.revise:
            rows[:] = map(self.plan.revise, rows)
        for row in rows if self.plan.labels else ():
            row["label"] = self.plan.labels[row["case"]]
        self.run.rows += rows
        if self._writer:
            self._writer.write(rows)

    def finish(
        self,
        deviations: Sequence[Deviation] = (),
        stopped: str = "",
        findings: list[Finding] | None = None,
    ) -> Run:
        run = self.run
        run.findings = group(run.rows, run.header) if findings is None else findings
        run.end = End(seconds=round(time.monotonic() - self._started, 2))
        if stopped:
            run.end["stopped"] = stopped
        if unmatched := stale(deviations, run.rows):
            run.end["stale"] = unmatched
        if outdated := stale_examples(deviations, run.rows):
            run.end["stale_examples"] = outdated
        if self._writer:
            self._writer.finish(run.findings, run.end)
        return run


#: Told of each batch of rows, and of an empty one as a run starts.
Watcher = Callable[[Run, list[Row]], None]
#: Turns a finished target's rows into findings.
Triage = Callable[[Target, list[Row]], list[Finding]]


def run_cases(
    lines: list[str], plan: Plan, watch: Watcher = lambda *_: None, triage: Triage | None = None
) -> list[Run]:
    runs = []
    with ExitStack() as stack:
        for target in open_targets(plan, stack):
            with Recorder(target.header, plan, len(lines)) as recorder:
                runs.append(_run_target(target, recorder, lines, watch, triage))
            if plan.stop_at_first and any(map(unexpected, runs[-1].rows)):
                break
    return runs


def _run_target(
    target: Target, recorder: Recorder, lines: list[str], watch: Watcher, triage: Triage | None
) -> Run:
    plan = recorder.plan
    if not target.backend:
        return recorder.finish(stopped=target.problem)
    stopped, findings, seen = "", None, Counter[str]()
    try:
        watch(recorder.run, [])
        with closing(target.backend.check(target.header["device"], lines, plan.policy)) as batches:
            for rows in batches:
                recorder.add(rows)
                watch(recorder.run, rows)
                seen.update(row["status"] for row in rows)
                remaining = len(lines) - seen.total()
                if plan.stop_at_first and remaining and any(map(unexpected, rows)):
                    stopped = "stopped at the first unexpected failure"
                if stopped := stopped or (_hopeless(seen) if remaining > MANY else ""):
                    break
        if triage and not stopped:
            findings = triage(target, recorder.run.rows)
    except BackendError as error:
        return recorder.finish(stopped=str(error))
    return recorder.finish(target.deviations, stopped, findings)


def _hopeless(seen: Counter[str]) -> str:
    if seen.keys() <= {*HOPELESS, "unsupported"}:
        for status, limit in HOPELESS.items():
            if seen[status] >= limit:
                return (
                    f"stopped early: every check so far ended in {status} ({seen[status]} of them)"
                )
    return ""


def exit_status(runs: Sequence[Run], strict: bool = False) -> int:
    """2: something could not run. 1: unexpected findings, or any at all if strict. Otherwise 0."""
    for run in runs:
        statuses = {row["status"] for row in run.rows}
        cut_short = "stopped" in run.end and not any(map(unexpected, run.rows))
        if cut_short or ADAPTER_ERROR in statuses:
            return 2
    if nothing_checked(runs):
        return 2
    return int(any(strict or not finding["known"] for run in runs for finding in run.findings))
