"""What a worker process does: start the adapter, and answer each job with what came of it."""

import os
import signal
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection

from opconform import machine
from opconform.adapter import Adapter
from opconform.case import call_of
from opconform.deviations import Deviation
from opconform.engine import budget, registry
from opconform.engine.checker import Checker
from opconform.engine.declarations import introduce
from opconform.engine.slips import describe_error
from opconform.errors import BackendError, UsageError
from opconform.judge.rows import new_row
from opconform.syntax import parse_case

#: Something to find out about a backend, in a process that is then thrown away.
Errand = Callable[[type[Adapter]], object]


@dataclass(frozen=True)
class Setup:
    spec: str
    name: str
    deviations: list[Deviation]
    forks: bool


def serve(setup: Setup, duty: str | Errand, pipe: Connection, stderr: Connection) -> None:
    """Run one errand; or say what is running on a device, and then answer each batch of jobs."""
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The host's handler is not for its forks.
    machine.die_with_parent()
    os.dup2(stderr.fileno(), 2)
    warnings.simplefilter("ignore")  # They would pass for the last words of a later crash.
    pid = os.getpid()

    def send(message: object) -> None:
        if os.getpid() != pid:  # The backend has forked, and its child has found its way here.
            os._exit(0)
        pipe.send(message)

    try:
        kind = registry.load(setup.spec)
        if callable(duty):
            return send(duty(kind))
        adapter = registry.start(kind, duty)
        header = introduce(adapter, setup.name)
    except Exception as error:
        return send(BackendError(f"the adapter {setup.spec} failed: {describe_error(error)}"))
    deviations = [entry for entry in setup.deviations if entry.applies_to(header)]
    send(header)
    try:
        _answer(Checker(adapter, progress=send), deviations, pipe, send)
    except UsageError as error:  # A deviation's condition is at fault, which is no crash.
        send(BackendError(str(error)))


def _answer(
    checker: Checker, deviations: list[Deviation], pipe: Connection, send: Callable[[object], None]
) -> None:
    """For each job, send what came of it (None if there is no room), and whether to carry on."""
    corrupting = [entry for entry in deviations if entry.corrupts_memory]
    tainted = False
    while True:
        jobs, room = pipe.recv()
        lines = [job.line for job in jobs]
        for (line, backward, *_), following in zip(jobs, [*lines[1:], ""], strict=True):
            case = parse_case(line)
            if room is not None and budget.footprint(case) > room:
                send((None, True))
                continue
            reason = room is None and budget.too_large(case)
            attempt = (
                new_row(case, "unsupported", reason) if reason else checker.attempt(case, backward)
            )
            skipped = isinstance(attempt, dict) and attempt["status"] == "unsupported"
            tainted |= not skipped and any(entry.covers(case) for entry in corrupting)
            # A tainted worker may still run the same call on other data: it has the same fault.
            carry_on = checker.sound() and not (tainted and call_of(following) != call_of(line))
            send((attempt, carry_on))
            if not carry_on:
                return
