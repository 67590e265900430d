"""What a worker process does: start the adapter, and answer each line with its row."""

import os
import signal
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection

from opconform import machine
from opconform.case import call_of
from opconform.deviations import Deviation, mark_known
from opconform.engine import budget, registry
from opconform.engine.checker import Checker, describe_error, introduce
from opconform.errors import BackendError, UsageError
from opconform.judge.verdict import new_row
from opconform.results import failed
from opconform.syntax import parse_case


@dataclass(frozen=True)
class Setup:
    spec: str
    name: str
    deviations: list[Deviation]
    forks: bool


def serve(setup: Setup, device: str | None, pipe: Connection, stderr: Connection) -> None:
    """Say what is running, and then answer each batch of lines."""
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
        if device is None:  # Even asking for devices starts CUDA, which rules out forking.
            return send(registry.devices_of(kind))
        adapter = registry.start(kind, device)
        header = introduce(adapter, setup.name)
    except Exception as error:
        return send(BackendError(f"the adapter {setup.spec} failed: {describe_error(error)}"))
    deviations = [entry for entry in setup.deviations if entry.applies_to(header)]
    send((header, deviations))
    try:
        _answer(Checker(adapter, heartbeat=lambda: send(None)), deviations, pipe, send)
    except UsageError as error:  # A deviation's condition is at fault, which is no crash.
        send(BackendError(str(error)))


def _answer(
    checker: Checker, deviations: list[Deviation], pipe: Connection, send: Callable[[object], None]
) -> None:
    """For each line, send its row (None if there is no room for it), and whether to carry on."""
    corrupting = [entry for entry in deviations if entry.corrupts_memory]
    tainted = False
    while True:
        lines, room = pipe.recv()
        for line, following in zip(lines, [*lines[1:], ""], strict=True):
            case = parse_case(line)
            if room is not None and budget.footprint(case) > room:
                send((None, True))
                continue
            reason = room is None and budget.too_large(case)
            row = new_row(case, "unsupported", reason) if reason else checker.check(case)
            if failed(row):
                mark_known(case, row, deviations)
            tainted |= row["status"] != "unsupported" and any(d.covers(case) for d in corrupting)
            # A tainted worker may still run the same call on other data: it has the same fault.
            carry_on = checker.sound() and not (tainted and call_of(following) != call_of(line))
            send((row, carry_on))
            if not carry_on:
                return
