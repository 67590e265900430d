"""Judging an implementation's outputs against an export."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.case import Case
from opconform.deviations import Deviation, mark_known
from opconform.engine.backend import context
from opconform.engine.plan import Plan
from opconform.engine.recorder import Recorder
from opconform.engine.session import Watcher
from opconform.errors import UsageError
from opconform.findings import group
from opconform.judge.comparison import Comparison
from opconform.judge.outcome import Returned
from opconform.judge.verdict import judge, judge_values, new_row
from opconform.reference.bounds import Expectation
from opconform.reference.call import Array, Arrays
from opconform.reference.operator import Answer
from opconform.results import Header, Row, Run, failed
from opconform.syntax import parse_case
from opconform.vectors.manifest import Entry, digest, files_of, read_manifest
from opconform.vectors.replies import (
    MALFORMED,
    MISSING,
    Unsupported,
    Unusable,
    read_npy,
    read_reply,
)

_TITLES = {MISSING: "left no output", MALFORMED: "left an output that cannot be read"}


def verify(
    vectors: Path,
    outputs: Path,
    header: Header,
    deviations: Sequence[Deviation],
    out: Path,
    watch: Watcher,
) -> Run:
    """`header` names the implementation: its backend, device and version."""
    manifest = read_manifest(vectors)
    if not outputs.is_dir():
        raise UsageError(f"there is no folder of outputs at {outputs}")
    plan = Plan(out=out, profile=str(manifest["profile"]))
    with Recorder(context(deviations) | header, plan, len(manifest["cases"])) as recorder:
        watch(recorder.run, [])
        for entry in manifest["cases"]:
            case = parse_case(entry["case"])
            with np.errstate(all="ignore"):
                row = _verify_case(case, entry, _load(vectors, entry), outputs, header["device"])
            recorder.add([mark_known(case, row, deviations) if failed(row) else row])
            watch(recorder.run, [row])
    findings = group(recorder.run.rows, recorder.run.header)
    for finding in findings:
        smallest = finding["smallest"]
        if not finding["known"] and (title := _TITLES.get(smallest.get("error", ""))):
            finding["title"] = f"{parse_case(smallest['case']).op} {title}"
    return recorder.finish(deviations, findings=findings)


def _load(vectors: Path, entry: Entry) -> dict[str, NDArray[Any]]:
    try:
        files = {name: read_npy(vectors / name) for name in files_of(entry)}
    except Exception as error:  # The parser raises many kinds.
        problem = str(error)
    else:
        if digest(entry["case"], files.values()) == entry["sha256"]:
            return files
        problem = "its files or its line have changed"
    raise UsageError(
        f"the export of {entry['id']} in {vectors} is damaged, so export it again: {problem}"
    )


def _verify_case(
    case: Case, entry: Entry, files: dict[str, NDArray[Any]], outputs: Path, device: str
) -> Row:
    try:
        reply = read_reply(outputs, entry["id"], case)
    except Unusable as problem:
        kind, message = problem.args
        row = new_row(case, "crash", message)
        row["error"] = kind
        return row
    if isinstance(reply, Unsupported):
        return new_row(case, "unsupported", reply.reason)
    inputs = {name: files[tensor["file"]].astype(float) for name, tensor in entry["inputs"].items()}
    row = judge(case, inputs, reply, device)
    comparable = entry["outputs"] and row["status"] not in ("wrong_shape", "wrong_dtype")
    if isinstance(reply, Returned) and comparable:
        # This release's reference adds the conventions and the diagnosis. The export decides.
        answers = {
            name: [(files[a["value"]], files[a["bound"]]) for a in output["answers"]]
            for name, output in entry["outputs"].items()
        }
        exported = _Exported(case, inputs, answers)
        if bool(Comparison(exported, reply.arrays).wrong) != (row["status"] == "wrong_value"):
            return judge_values(case, exported, reply)
    return row


class _Exported(Expectation):
    """The answers that an export holds, whichever release worked them out."""

    def __init__(
        self, case: Case, inputs: Arrays, answers: dict[str, list[tuple[Array, Array]]]
    ) -> None:
        super().__init__(case, inputs, "any")
        self.pairs, self.choices = answers, []
        self.values = {name: pairs[0][0] for name, pairs in answers.items()}
        self.bounds = {name: pairs[0][1] for name, pairs in answers.items()}

    def allowances(self, name: str) -> Iterator[Answer]:
        for value, bound in self.pairs[name][1:]:
            yield Answer("", name, np.True_, value, bound - self.bounds[name])
