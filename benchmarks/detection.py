"""How many planted faults each profile catches, how they are diagnosed, and any false alarms.

python benchmarks/detection.py [catalogue] [shipped] [fresh] [pooling] [correct]
"""

import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from itertools import islice

from faults.backend import Fault, Kernel, Planted
from faults.correct import ALGORITHMS, CORRECT

from opconform import Case, parse_case
from opconform.engine.checker import Checker
from opconform.results.records import ADAPTER_ERROR, INTERNAL_ERROR, Row, failed
from opconform.suites.profiles import PROFILES, profile

#: How many of a fault's failures have their diagnosis examined.
DIAGNOSED = 12


@cache
def cases(name: str) -> list[Case]:
    return list(map(parse_case, profile(name)))


def failures(
    when: str, kernel: Kernel, cases: Iterable[Case], algorithm: str | None = None
) -> Iterator[Row]:
    """Only where the condition holds can the backend differ from a sound one.

    A PReLU in bfloat16 or float64 is an error case, which a sound backend refuses.
    """
    backend = Planted(when, kernel, algorithm)
    for row in map(Checker(backend).check, filter(backend.triggered, cases)):
        if row["status"] in (ADAPTER_ERROR, INTERNAL_ERROR):
            raise RuntimeError(f"{row['case']}: {row['message']}")
        if failed(row):
            yield row


def caught(fault: Fault, cases: Iterable[Case]) -> Iterator[Row]:
    """A fault that merely makes our own NumPy kernel raise has not been caught."""
    for row in failures(fault.when, fault.kernel, cases):
        if row["status"] != "refused_valid" or "not supported" in row["message"]:
            yield row


def measure(batch: str) -> None:
    faults: list[Fault] = import_module(f"faults.{batch}").FAULTS
    missed = faults
    for name in PROFILES:  # Each holds the one before.
        missed = [fault for fault in missed if not any(caught(fault, cases(name)))]
        print(f"{batch}: {name} catches {len(faults) - len(missed)} of {len(faults)}")
        if missed and name != "smoke":
            print("  missed:", "; ".join(fault.name for fault in missed))
    explained, claims, wrong = [], 0, []
    for fault in faults:
        rows = [
            row for row in islice(caught(fault, cases("standard")), DIAGNOSED) if "diagnosis" in row
        ]
        claims += len(rows)
        wrong += [(fault, row) for row in rows if row["diagnosis"] not in fault.explanations]
        if any(row["diagnosis"] in fault.explanations for row in rows):
            explained.append(fault)
    explicable = [fault for fault in faults if fault.explanations]
    print(f"{batch}: {len(explained)} of {len(explicable)} explicable faults are diagnosed")
    for fault in explicable:
        if fault not in explained:
            print(f"  undiagnosed: {fault.name}")
    print(f"{batch}: {len(wrong)} of {claims} claims differ from the planted cause")
    for fault, row in wrong:
        print(f"  {fault.name}: {row['explanation']}: {row['case']}")


def false_alarms(cases: list[Case]) -> None:
    cases = [case for case in cases if case.work <= 2_000_000]  # These kernels are slow.
    for name, (when, kernel) in CORRECT.items():
        rows = list(failures(when, kernel, cases, ALGORITHMS.get(name)))
        tried = sum(map(Planted(when, kernel).triggered, cases))
        print(f"{name}: {len(rows)} false alarms in {tried:,} checks of standard")
        for row in rows[:5]:
            print(f"  {row['case']}: {row['message']}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["catalogue", "shipped", "fresh", "pooling", "correct"]:
        false_alarms(cases("standard")) if part == "correct" else measure(part)
