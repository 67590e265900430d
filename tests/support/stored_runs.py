"""Results files for tests, written without running anything."""

import warnings

from opconform import load_results
from opconform.engine.backend import context
from opconform.results.findings import group
from opconform.results.migration import complete_row
from opconform.results.store import Writer

A, B, C = (f"prelu x={n} w=1" for n in (1, 2, 3))


def passed(case, **fields):
    return {"case": case, "status": "pass", "clauses": "P1 N1"} | fields


def wrong(case, **fields):
    return passed(case, status="wrong_value", clause="P1", message="y is wrong") | fields


def fault(output, status="wrong_value", **fields):
    return {"status": status, "output": output, "clause": "P1", "message": f"bad {output}"} | fields


def failing(*faults, **fields):
    """The fields of a row with these faults, of which the unexpected ones come first."""
    return faults[0] | {"faults": list(faults)} | fields


def write_run(root, rows, end=(), folder="results", script="", **fields):
    """`end=None` leaves the run as a killed one is left. A field that is None is left out."""
    header = context([]) | {"backend": "toy", "device": "cpu", "version": "1.0", "spec": "toy"}
    header |= {"profile": "smoke", "planned": len(rows)} | fields
    writer = Writer(root / folder, {k: v for k, v in header.items() if v is not None})
    writer.write(rows)
    rows = [complete_row(dict(row)) for row in rows]
    if end is not None:
        extra = {"script": script} if script else {}
        writer.finish([finding | extra for finding in group(rows, header)], dict(end))
    return writer.path


def load_quietly(*sources, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return load_results(*sources, **options)
