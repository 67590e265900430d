"""Stored results, as pandas tables, an HTML page, CSV and Markdown."""

from pathlib import Path

from opconform.reports.conventions import survey
from opconform.reports.document import write_page
from opconform.reports.findings import list_findings
from opconform.reports.merge import Merged, collector_paused, merge_runs
from opconform.reports.payload import pack
from opconform.reports.spreadsheet import write_csv
from opconform.reports.summary import write_summary


def write_reports(sources: list[Path], out: Path) -> Path:
    """Write the reports on every run under `sources` into `out`, and give the page's path."""
    return write_merged(merge_runs(sources), out)[0]


@collector_paused()
def write_merged(merged: Merged, out: Path) -> list[Path]:
    """The paths of the page, the CSV and the Markdown summary."""
    findings = list_findings(merged.columns)
    page = write_page(
        out / "report.html",
        merged=merged,
        findings=findings,
        questions=survey(merged),
        payload=pack(merged, findings),
    )
    return [page, write_csv(merged, out), write_summary(merged, findings, out)]
