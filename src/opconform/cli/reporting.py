"""`report` and `diff`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from opconform.cli.terminal import console


def report(
    sources: Annotated[list[Path], Argument(metavar="DIR...", help="Folders of results.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write. Default: the first folder.")
    ] = None,
) -> None:
    """Merge runs into one HTML comparison, with a CSV file and a Markdown summary."""
    from opconform.reports import write_merged
    from opconform.reports.merge import merge_runs

    merged = merge_runs(sources)
    page, table, summary = write_merged(merged, out or _folder(sources[0]))
    for note in (*merged.problems, *merged.notes):
        console.print(note, style="yellow")
    for label, path in {"CSV": table, "Summary": summary, "Report": page}.items():
        console.print(f"{label}: {path.resolve()}")


def diff() -> None: ...


def _folder(source: Path) -> Path:
    return source.parent if source.is_file() else source
