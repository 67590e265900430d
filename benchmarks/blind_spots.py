"""The share of `standard` on which a backend's known deviations would excuse a new fault.

    opconform run --backend torch,tensorflow,jax --out results
    python benchmarks/blind_spots.py results

The stored run says which valid cases really pass, and how each entry's example ends on that
machine. Each kind of junk is then planted in one output at a time, on every such case that an
entry covers, and goes through the suite's own judge and examination.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
from faults import effects
from faults.backend import Planted

from opconform import Case, adapters, parse_case
from opconform.cases.inputs import expect, make_inputs
from opconform.engine.checker import Checker
from opconform.engine.examination import Attempt, Examiner, Job, drive
from opconform.judge.comparison import Comparison
from opconform.judge.deviations import Deviation, read_deviations
from opconform.judge.deviations.entry import UNDIAGNOSED
from opconform.judge.outcome import Lost
from opconform.judge.outputs import wrong_value
from opconform.reference.arrays import Array
from opconform.reference.bounds import Expectation
from opconform.results.explain import target_name
from opconform.results.records import Fault, Row, Run, faults
from opconform.results.store import read_runs


def one_element_off(case: Case, array: Array) -> Array:
    array.flat[array.size // 2 : array.size // 2 + 1] += 100
    return array


JUNK: dict[str, effects.Edit] = {
    "1234": lambda case, array: np.full_like(array, 1234),
    "zeros": lambda case, array: np.zeros_like(array),
    "NaN": lambda case, array: np.full_like(array, np.nan),
    "one element": one_element_off,
    "NaN lost": lambda case, array: np.nan_to_num(array, posinf=np.inf, neginf=-np.inf),
    "3 bits": effects.narrowed(3),
}
CRASH = "crash"


def shipped(backend: str) -> list[Deviation]:
    """A mode has its framework's entries too, and TensorFlow's PReLU is Keras's."""
    framework = backend.partition("-")[0]
    names = {framework, backend.replace("-", "_")}
    names |= {"_keras_prelu"} if framework in ("keras", "tensorflow") else set()
    paths = (Path(adapters.__file__).with_name(f"{name}.toml") for name in sorted(names))
    return read_deviations(filter(Path.is_file, paths))


def could_fit(
    entries: list[Deviation], case: Case, expected: Expectation, output: str, edit: effects.Edit
) -> bool:
    """Whether the junk fits an entry, given any diagnosis. Making a real one takes far longer."""
    junk = edit(case, np.array(expected.values[output]))
    comparison = Comparison(expected, {output: junk.astype(case.outputs[output][1]).astype(float)})
    if not comparison.wrong:
        return False
    fault = wrong_value(case, comparison, output)
    return any(
        not entry.mismatch(fault | {"diagnosis": diagnosis})
        for entry in entries
        for diagnosis in entry.diagnosis or (UNDIAGNOSED, "precision")
    )


class Planter:
    def __init__(self, run: Run, deviations: list[Deviation]) -> None:
        self.rows = {row["case"]: row for row in run.rows}
        self.examiner = Examiner(run.header, deviations)

    def excuses(self, case: Case) -> Iterator[tuple[str, str]]:
        """Each kind of junk that would go unreported on this case, with the entry at fault."""
        entries = [entry for entry in self.examiner.applicable if entry.covers(case)]
        expected = cache(lambda: expect(case, make_inputs(case)))
        for output in case.outputs:
            wrong = Fault(status="wrong_value", output=output)
            about = [e for e in entries if e.concerns(case, wrong) and e.names_output(wrong)]
            for kind, edit in JUNK.items() if about else ():
                if could_fit(about, case, expected(), output, edit):
                    kernel = Planted("batch >= 0", effects.on_output(output, edit))
                    yield from self._excused(kind, case, Checker(kernel).attempt(case))
        if any(CRASH in entry.status for entry in entries):
            yield from self._excused(CRASH, case, Lost(CRASH, "planted"))
            if case.grad:
                sound = Checker(Planted("batch < 0", effects.accepts))
                yield from self._excused(CRASH, case, sound.attempt(case, Lost(CRASH, "planted")))

    def _excused(self, kind: str, case: Case, planted: Attempt) -> Iterator[tuple[str, str]]:
        row = drive(self.examiner.examine(Job(case.line)), partial(self._answer, planted))
        if "known" in row:
            yield from ((kind, fault["known"]) for fault in faults(row))

    def _answer(self, planted: Attempt, job: Job) -> Attempt:
        """An entry's example ends as it really did."""
        if not job.shared:
            return planted
        return self.rows.get(job.line, Row(case=job.line, status="unsupported"))


def measure(run: Run, deviations: list[Deviation]) -> tuple[int, dict[str, set[tuple[str, str]]]]:
    """How many valid cases really pass, and the junk that is excused on each."""
    planter = Planter(run, deviations)
    passing = [row for row in run.rows if row["status"] == "pass" and "error" not in row]
    valid = [case for row in passing if not (case := parse_case(row["case"])).violation]
    found = {case.line: set(planter.excuses(case)) for case in valid}
    return len(valid), {line: excused for line, excused in found.items() if excused}


if __name__ == "__main__":
    np.seterr(all="ignore")
    for run in read_runs(map(Path, sys.argv[1:])):
        total, blind = measure(run, shipped(run.header["backend"]))
        share = len(blind) / max(total, 1)
        print(f"{target_name(run.header)}: {share:.2%} ({len(blind)} of {total:,} passing cases)")
        for index, heading in enumerate(("by kind", "by entry")):
            counts = Counter(n for pairs in blind.values() for n in {pair[index] for pair in pairs})
            listed = ", ".join(f"{name} {count}" for name, count in counts.most_common())
            print(f"  {heading}: {listed or 'none'}", flush=True)
