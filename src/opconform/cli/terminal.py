"""Progress and summaries on the terminal. Whatever a backend said is shown as plain text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from opconform.engine.session import Watcher
from opconform.explain import blame, command, details
from opconform.results import ADAPTER_ERROR, Finding, Header, Row, Run, failed

console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
FINDINGS_SHOWN = 15


def target_name(header: Header) -> str:
    return " ".join(
        filter(None, [header["backend"], header.get("version"), f"({header['device']})"])
    )


@contextmanager
def progress() -> Iterator[Watcher]:
    """A bar for each run on a terminal, and a line for each in a log."""
    from rich import progress as bars

    columns = (
        bars.TextColumn("{task.description}", markup=False),
        *(bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn()),
    )
    with bars.Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as display:

        def watch(run: Run, rows: list[Row]) -> None:
            if rows:
                display.advance(display.task_ids[-1], len(rows))
            else:
                display.add_task(target_name(run.header), total=run.header["planned"] or None)

        yield watch


def table(*columns: str) -> Table:
    return Table(*columns, box=None, pad_edge=False, header_style="bold")


def show_table(rows: Table) -> None:
    """A log has no width to fit."""
    console.print(rows) if console.is_terminal else Console(width=200).print(rows)


def show_runs(runs: Sequence[Run]) -> None:
    for run in runs:
        known = [finding for finding in run.findings if finding["known"]]
        if known:
            console.print(f"\nKnown on {target_name(run.header)}", style="bold")
        for finding in known:
            console.print(f"{len(finding['cases']):>7}  {finding['id']} ({finding['status']})")
    for run in runs:
        new = [finding for finding in run.findings if not finding["known"]]
        for finding in new[:FINDINGS_SHOWN]:
            show_finding(finding, run.header)
        if new[FINDINGS_SHOWN:]:
            console.print(f"\nThe report has {len(new) - FINDINGS_SHOWN} more findings.")
    totals = table("backend", "passed", "known", "unexpected", "unsupported")
    for column in totals.columns[1:]:
        column.justify = "right"
    for run in runs:
        kinds = Counter(
            ("known" if "known" in row else "new") if failed(row) else row["status"]
            for row in run.rows
        )
        counts = (f"{kinds[kind]:,}" for kind in ("pass", "known", "new", "unsupported"))
        totals.add_row(
            Text(target_name(run.header)), *counts, style="red" if kinds["new"] else None
        )
    console.print()
    show_table(totals)
    show_problems(runs)


def show_finding(finding: Finding, header: Header) -> None:
    count = len(finding["cases"])
    heading = f"\n{target_name(header)}: {finding['title']} ({count} check{'s' * (count != 1)})"
    console.print(heading, style="bold red")
    lines = details(finding["smallest"], header)
    if needs := finding.get("needs"):
        lines = {"needs": ", ".join(needs)} | lines
    if "spec" in header:
        lines["script"] = command("repro", finding["smallest"]["case"], header)
    show_details(lines)


def show_details(lines: dict[str, str]) -> None:
    for label, text in lines.items():
        console.print(Text.assemble((f"  {label + ':':<11}", "dim"), text))


def show_problems(runs: Sequence[Run]) -> None:
    for run in runs:
        name = target_name(run.header)
        for entry in run.end.get("stale", ()):
            console.print(f"{name}: the known deviation {entry} is stale", style="yellow")
        if errors := [row for row in run.rows if row["status"] == ADAPTER_ERROR]:
            problem = blame(errors[0], run.header)
            console.print(f"{name}: {problem}", style="red")
            console.print(f"  on {len(errors)} of the cases, first on: {errors[0]['case']}")
        if stopped := run.end.get("stopped"):
            state = "is incomplete" if run.rows else "could not run"
            console.print(f"{name} {state}: {stopped}", style="red")
    if all(row["status"] == "unsupported" for run in runs for row in run.rows):
        console.print("No check was executed.", style="red")


def write_report(folder: Path) -> None:
    """The report covers every run in the folder, earlier ones included."""
    from opconform.reports import write_reports

    console.print(f"Report: {write_reports([folder], folder).resolve()}")
