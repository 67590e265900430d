"""Storing the rows that arrive on pytest's reports."""

from pathlib import Path

import pytest

from opconform.deviations import Deviation
from opconform.engine.plan import Plan
from opconform.engine.recorder import Recorder
from opconform.engine.session import exit_status
from opconform.errors import UsageError
from opconform.explain import staleness
from opconform.results import Run, nothing_checked


class Recording:
    def __init__(self, out: Path | None) -> None:
        self.out = out
        self.recorders: dict[str, tuple[Recorder, list[Deviation]]] = {}
        self.notes: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not (parcel := getattr(report, "opconform", None)):
            return
        try:
            if parcel["target"] not in self.recorders:
                plan = Plan(out=self.out, profile=parcel["profile"], shard=parcel["shard"])
                recorder = Recorder(parcel["header"], plan, parcel["planned"])
                deviations = [Deviation(**entry) for entry in parcel["deviations"]]
                self.recorders[parcel["target"]] = recorder, deviations
            recorder, _ = self.recorders[parcel["target"]]
            recorder.add([parcel["row"]])
        except UsageError as error:
            self.recorders.clear()
            pytest.exit(str(error), returncode=2)
        if reason := recorder.reason_to_stop():
            pytest.exit(f"{parcel['target']} {reason}", returncode=1)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        try:
            self._conclude(session)
        except UsageError as error:
            session.exitstatus = 2
            self.notes.append(str(error))

    def _conclude(self, session: pytest.Session) -> None:
        runs = [self._finish(*entry) for entry in self.recorders.values()]
        if runs and exit_status(runs) == 2:
            session.exitstatus = 2
            if nothing_checked(runs):
                self.notes.append("no check was executed")
        if runs and self.out:
            from opconform.reports import write_reports

            self.notes.append(f"report: {write_reports([self.out], self.out).resolve()}")

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        for note in self.notes:
            terminalreporter.write_line(f"opconform: {note}")

    def _finish(self, recorder: Recorder, deviations: list[Deviation]) -> Run:
        complete = len(recorder.run.rows) >= recorder.run.header["planned"]
        stopped = "" if complete else recorder.reason_to_stop() or "pytest stopped early"
        run = recorder.finish(deviations, stopped)
        self.notes += staleness(run)
        return run
