"""A worker process, seen from both ends of its pipe."""

import multiprocessing
import os
import select
import signal
import sys
import time
import warnings
from collections import deque
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from opconform import machine
from opconform.case import call_of
from opconform.deviations import Deviation, mark_known
from opconform.engine import budget, registry
from opconform.engine.checker import Checker, describe_error, introduce
from opconform.errors import BackendError, UsageError
from opconform.judge.verdict import new_row
from opconform.results import Row, failed
from opconform.syntax import parse_case

#: Seconds that a framework may take to start on a device.
START_LIMIT = 180.0


@dataclass(frozen=True)
class Setup:
    spec: str
    name: str
    deviations: list[Deviation]
    forks: bool


class Task(NamedTuple):
    line: str
    first: Row | None = None  # the failure that this is a retry of


def _serve(setup: Setup, device: str | None, pipe: Connection, stderr: Connection) -> None:
    """Say what is running, and then answer each batch of lines."""
    os.setpgid(0, 0)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The host's handler is not for its forks.
    machine.die_with_parent()
    os.dup2(stderr.fileno(), 2)
    warnings.simplefilter("ignore")  # They would pass for the last words of a later crash.
    try:
        kind = registry.load(setup.spec)
        if device is None:  # Even asking for devices starts CUDA, which rules out forking.
            return pipe.send(kind.devices())
        adapter = registry.start(kind, device)
        header = introduce(adapter, setup.name)
    except Exception as error:
        return pipe.send(BackendError(f"the adapter {setup.spec} failed: {describe_error(error)}"))
    deviations = [entry for entry in setup.deviations if entry.applies_to(header)]
    pipe.send((header, deviations))
    try:
        _answer(Checker(adapter, heartbeat=lambda: pipe.send(None)), deviations, pipe)
    except UsageError as error:  # A deviation's condition is at fault, which is no crash.
        pipe.send(BackendError(str(error)))


def _answer(checker: Checker, deviations: list[Deviation], pipe: Connection) -> None:
    """For each line, send its row (None if there is no room for it), and whether to carry on."""
    corrupting = [entry for entry in deviations if entry.corrupts_memory]
    tainted = False
    while True:
        lines, room = pipe.recv()
        for line, following in zip(lines, [*lines[1:], ""], strict=True):
            case = parse_case(line)
            if room is not None and budget.footprint(case) > room:
                pipe.send((None, True))
                continue
            reason = room is None and budget.too_large(case)
            row = new_row(case, "unsupported", reason) if reason else checker.check(case)
            if failed(row):
                mark_known(case, row, deviations)
            tainted |= row["status"] != "unsupported" and any(d.covers(case) for d in corrupting)
            # A tainted worker may still run the same call on other data: it has the same fault.
            carry_on = checker.sound() and not (tainted and call_of(following) != call_of(line))
            pipe.send((row, carry_on))
            if not carry_on:
                return


class Worker:
    """The host's handle on one worker."""

    def __init__(self, setup: Setup, device: str | None, single_use: bool = False) -> None:
        context: Any = multiprocessing.get_context(
            "fork" if setup.forks and sys.platform == "linux" else "spawn"
        )
        self.pipe, far_end = context.Pipe()
        self.stderr, stderr = context.Pipe(duplex=False)
        self.process = context.Process(target=_serve, args=(setup, device, far_end, stderr))
        self.process.start()
        far_end.close()
        stderr.close()
        os.set_blocking(self.stderr.fileno(), False)
        self.single_use = single_use
        self.tasks: deque[Task] = deque()
        self.room: int | None = 0
        self.ready = False
        self.heard = time.monotonic()
        self._baseline = 0  # its memory once it had started
        self._last_words = b""

    def give(self, tasks: list[Task], room: int | None) -> None:
        """A case that needs more than `room` bytes is handed back. None: it has the machine's."""
        self.room = room
        if not self.tasks:
            self.heard = time.monotonic()
        self.tasks.extend(tasks)
        try:
            self.pipe.send(([task.line for task in tasks], room))
        except OSError:
            return  # It has died, which the next `receive` reports.

    def receive(self) -> Any:
        """The next message: None if there is none, or a heartbeat. Raises EOFError if it died."""
        if not select.select([self.pipe], [], [], 0)[0]:
            self._listen()
            if self.process.is_alive() or self.pipe.poll():
                return None
            raise EOFError
        try:
            message = self.pipe.recv()
        except OSError:
            raise EOFError from None
        if isinstance(message, BackendError):
            raise message
        self.heard, self._last_words = time.monotonic(), b""
        return message

    def greeting(self) -> Any:
        """Wait for the first message."""
        try:
            while (message := self.receive()) is None:
                if time.monotonic() - self.heard > START_LIMIT:
                    raise BackendError(f"the backend did not start in {START_LIMIT:.0f} s")
                select.select([self.pipe, self.stderr], [], [], 0.2)
        except EOFError:
            raise BackendError(f"the backend {self.obituary()} as it started") from None
        self.greeted()
        return message

    def greeted(self) -> None:
        self.ready, self._baseline = True, self.growth()
        self._listen()
        self._last_words = b""

    def growth(self) -> int:
        return machine.resident_bytes(self.process.pid) - self._baseline

    def obituary(self) -> str:
        self.process.join(2)
        self._listen()
        return machine.obituary(self.process.exitcode, self._last_words)

    def stop(self) -> None:
        """Killed, not asked: some frameworks hang on exit. The host reaps it at its next fork."""
        if self.process.exitcode is None:
            self.process.kill()
        machine.kill_group(self.process.pid)
        self.pipe.close()
        self.stderr.close()

    def _listen(self) -> None:
        try:
            self._last_words = (self._last_words + os.read(self.stderr.fileno(), 1 << 20))[-8000:]
        except BlockingIOError:
            return
