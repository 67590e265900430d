"""A row stores one excerpt, beside its faults. The reports want it on the fault that it shows."""

from opconform.results import Fault, Row, faults


def faults_with_excerpt(row: Row) -> list[Fault]:
    found = faults(row)
    if found and "evidence" in row:
        return [found[0] | {"evidence": row["evidence"]}, *found[1:]]
    return found
