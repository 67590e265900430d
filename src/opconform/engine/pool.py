"""Keeping workers fed, and turning their deaths and silences into rows."""

import select
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from opconform.case import call_of
from opconform.deviations import mark_known
from opconform.engine import budget
from opconform.engine.serving import Setup
from opconform.engine.worker import START_LIMIT, Task, Worker
from opconform.errors import BackendError
from opconform.judge.verdict import new_row
from opconform.results import Row, unexpected
from opconform.syntax import parse_case

BATCH = 48
#: A large case gets a second more for this many multiplications.
WORK_PER_SECOND = 2e7
#: There is no need to wait long where a hang is a known deviation.
KNOWN_HANG_SECONDS = 3.0


@dataclass(frozen=True)
class Policy:
    jobs: int
    time_limit: float | None = None  # None: the adapter's own
    alone: bool = False  # every case gets a fresh worker
    retry: bool = True
    sampled: bool = False  # the lines are a profile's, of which a slow backend may take a sample


class Pool:
    """The workers of one backend on one device."""

    def __init__(self, setup: Setup, device: str, time_limit: float) -> None:
        self.setup, self.device, self.time_limit = setup, device, time_limit
        self.workers = [Worker(setup, device)]
        self.header, self.deviations = self.workers[0].greeting()
        self.waiting: deque[Task] = deque()
        self.lonely: deque[Task] = deque()  # these need a fresh worker each
        self.heavy: deque[Task] = deque()  # so do these, and there is memory for one at a time
        self.suspects: list[Row] = []

    def run(
        self, lines: list[str], policy: Policy, cancelled: Callable[[], bool]
    ) -> Iterator[list[Row] | Row]:
        """Yield lists of finished rows. A failure that awaits its retry comes first, by itself."""
        (self.lonely if policy.alone else self.waiting).extend(map(Task, lines))
        try:
            while not cancelled() and self._feed(policy):
                if len(self.waiting) > BATCH:
                    time.sleep(0.004)  # Waking for every row would take a tenth of a core.
                busy = [worker for worker in self.workers if worker.tasks]
                select.select([end for w in busy for end in (w.pipe, w.stderr)], [], [], 0.1)
                rows: list[Row] = []
                try:
                    for worker in busy:
                        rows += self._collect(worker, policy)
                except BackendError:  # A new worker has not started, but these results stand.
                    yield from self._news(rows)
                    raise
                yield from self._news(rows)
        finally:
            for worker in [worker for worker in self.workers if worker.tasks]:
                self._dismiss(worker)
            for queue in (self.waiting, self.lonely, self.heavy):
                queue.clear()

    def _news(self, rows: list[Row]) -> Iterator[list[Row] | Row]:
        suspects, self.suspects = self.suspects, []
        yield from suspects
        yield rows

    def _feed(self, policy: Policy) -> bool:
        """Hand out work, and say whether any is outstanding."""
        share = budget.share(policy.jobs)
        if self.heavy and not any(worker.tasks and worker.room is None for worker in self.workers):
            self._hire(single_use=True).give([self.heavy.popleft()], room=None)
        while self.lonely and sum(worker.single_use for worker in self.workers) < policy.jobs:
            self._hire(single_use=True).give([self.lonely.popleft()], share)
        regulars = [worker for worker in self.workers if not worker.single_use]
        for worker in regulars:
            # Frameworks cache a kernel for every shape. A bloated worker runs dry and then goes.
            if not self.waiting or len(worker.tasks) > min(len(self.waiting) // 8, BATCH // 2):
                continue
            if not worker.ready or worker.growth() < share:
                worker.give(self._batch(policy), share)
            elif not worker.tasks:
                self._dismiss(worker)
        while self.waiting and sum(not w.single_use for w in self.workers) < policy.jobs:
            self._hire().give(self._batch(policy), share)
        return any(worker.tasks for worker in self.workers)

    def _hire(self, single_use: bool = False) -> Worker:
        self.workers.append(Worker(self.setup, self.device, single_use))
        return self.workers[-1]

    def _batch(self, policy: Policy) -> list[Task]:
        """Smaller towards the end, and not splitting cases that share a compiled kernel."""
        size = min(len(self.waiting) // (4 * policy.jobs), BATCH)
        batch = [self.waiting.popleft()]
        while self.waiting and len(batch) < 2 * BATCH:
            if len(batch) >= size and call_of(self.waiting[0].line) != call_of(batch[-1].line):
                break
            batch.append(self.waiting.popleft())
        return batch

    def _collect(self, worker: Worker, policy: Policy) -> Iterator[Row]:
        try:
            while worker.tasks and (message := worker.receive()) is not None:
                if not worker.ready:
                    worker.greeted()
                    continue
                row, carry_on = message
                if row:
                    yield from self._settle(worker.tasks.popleft(), row, policy)
                else:
                    self.heavy.append(worker.tasks.popleft())
                if worker.single_use or not carry_on:
                    return self._dismiss(worker)
        except EOFError:
            yield from self._bury(worker, "crash", f"the process {worker.obituary()}", policy)
        if not worker.tasks or (silence := time.monotonic() - worker.heard) < 0.1:
            return None
        if self._hoards(worker):
            yield from self._bury(worker, "crash", "it was using up the machine's memory", policy)
        elif silence > (limit := self._limit(worker, policy)):
            yield from self._bury(worker, "timeout", f"no answer in {limit:.0f} s", policy)
        return None

    def _hoards(self, worker: Worker) -> bool:
        """Whether the workers have taken too much memory between them, and this one the most."""
        growths = {other: other.growth() for other in self.workers}
        return budget.overdrawn(sum(growths.values())) and growths[worker] == max(growths.values())

    def _limit(self, worker: Worker, policy: Policy) -> float:
        if not worker.ready:
            return START_LIMIT
        case, limit = parse_case(worker.tasks[0].line), policy.time_limit or self.time_limit
        if any("timeout" in entry.status and entry.covers(case) for entry in self.deviations):
            limit = min(limit, KNOWN_HANG_SECONDS)
        return limit + case.work / WORK_PER_SECOND

    def _bury(self, worker: Worker, status: str, message: str, policy: Policy) -> Iterator[Row]:
        """A worker answers in order, so it was running the first unanswered case."""
        task = worker.tasks.popleft()
        self._dismiss(worker)
        if not worker.ready:
            raise BackendError(f"a new worker did not start: {message}")
        case = parse_case(task.line)
        row = mark_known(case, new_row(case, status, message), self.deviations)
        return self._settle(task, row, policy)

    def _settle(self, task: Task, row: Row, policy: Policy) -> Iterator[Row]:
        if task.first:
            task.first["retry"] = row["status"]
            if row["status"] != task.first["status"]:
                task.first["intermittent"] = True
            yield task.first
        elif policy.retry and unexpected(row):
            self.lonely.append(Task(task.line, row))
            self.suspects.append(row)
        else:
            yield row

    def _dismiss(self, worker: Worker) -> None:
        worker.stop()
        self.workers.remove(worker)
        self.waiting.extendleft(reversed(worker.tasks))
        worker.tasks.clear()
