"""The results as CSV that is safe to open in a spreadsheet."""

import csv
from pathlib import Path

import pandas as pd

from opconform.reports.column import Column
from opconform.reports.files import replacing
from opconform.reports.merge import ABSENT, Merged
from opconform.reports.table import COLUMNS
from opconform.reports.wording import fault_words
from opconform.results.records import faults

FIELDS = [name for name in COLUMNS if ABSENT.get(name, "") is not None]
# Without the byte-order mark, Excel reads UTF-8 as the local code page.
_BYTE_ORDER_MARK = "\N{BYTE ORDER MARK}"
_OPENING = _BYTE_ORDER_MARK + ",".join(FIELDS[:8])  # Later versions may add columns.
_FORMULA_STARTS = tuple("=+-@")


def write_csv(merged: Merged, out: Path) -> Path:
    with replacing(out / "results.csv", _OPENING) as (path, file):
        file.write(_BYTE_ORDER_MARK + ",".join([*FIELDS, "faults"]) + "\r\n")
        for column in merged.columns:
            cells = (_cells(column.table[name]) for name in FIELDS)
            csv.writer(file).writerows(zip(*cells, _faults(column), strict=True))
    return path


def _faults(column: Column) -> list[object]:
    """The other fields describe a check's first fault. This one lists them all."""
    listed = {
        case: "; ".join(map(fault_words, faults(row))) for case, row in column.failures.items()
    }
    return _cells(pd.Series([listed.get(case, "") for case in column.table["case"]], dtype=object))


def _cells(values: "pd.Series[str]") -> list[object]:
    if values.dtype != object:
        return list(values.astype(object).where(values.notna(), ""))
    texts = values.tolist()
    # An apostrophe makes a spreadsheet show a would-be formula as text.
    unsafe = {text for text in set(texts) if text.lstrip().startswith(_FORMULA_STARTS)}
    return [f"'{text}" if text in unsafe else text for text in texts] if unsafe else [*texts]
