"""Stored results, as pandas tables, an HTML page, CSV and Markdown."""

from pathlib import Path

from opconform.reports.causes import causes
from opconform.reports.document import write_page
from opconform.reports.merge import Merged, merge
from opconform.reports.spreadsheet import write_csv
from opconform.reports.summary import write_summary


def write_reports(sources: list[Path], out: Path) -> Path:
    """Write the reports on every run under `sources` into `out`, and give the page's path."""
    return write_merged(merge(sources), out)[0]


def write_merged(merged: Merged, out: Path) -> list[Path]:
    """The paths of the page, the CSV and the Markdown summary."""
    found = causes(merged.columns)
    page = write_page(out / "report.html", merged=merged, causes=found)
    return [page, write_csv(merged, out), write_summary(merged, found, out)]
