"""Entries whose fault seems to have gone."""

from collections.abc import Iterable, Sequence

from opconform.deviations.entry import Deviation
from opconform.results import Row, faults


def stale(deviations: Iterable[Deviation], rows: Sequence[Row]) -> list[str]:
    """The entries that should show everywhere, and whose example ran without any known fault."""
    ran = {
        row["case"]
        for row in rows
        if row["status"] == "pass" or faults(row)
        if not any("known" in fault for fault in faults(row))
    }
    return [entry.id for entry in deviations if entry.steady and entry.example in ran]


def stale_examples(deviations: Iterable[Deviation], rows: Sequence[Row]) -> list[str]:
    return []
