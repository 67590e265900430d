"""Judging an implementation's outputs against an export."""

from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opconform.cases.syntax import parse_case
from opconform.engine.backend import context
from opconform.engine.examination import Examiner, Job, drive
from opconform.engine.plan import Plan
from opconform.engine.recorder import Recorder
from opconform.engine.session import Watcher
from opconform.errors import UsageError
from opconform.judge.deviations import Deviation
from opconform.judge.rows import new_row
from opconform.judge.verdict import judge
from opconform.results.findings import group
from opconform.results.records import INCONCLUSIVE, Header, Row, Run
from opconform.vectors.manifest import Entry, digest, files_of, read_manifest
from opconform.vectors.replies import MALFORMED, MISSING, read_npy, read_reply

_TITLES = {MISSING: "left no output", MALFORMED: "left an output that cannot be read"}


def verify(
    vectors: Path,
    outputs: Path,
    header: Header,
    deviations: Sequence[Deviation],
    out: Path,
    watch: Watcher,
    algorithm: str | None = None,
) -> Run:
    """`header` names the implementation: its backend, device, version and settings."""
    manifest = read_manifest(vectors)
    if not outputs.is_dir():
        raise UsageError(f"there is no folder of outputs at {outputs}")
    if algorithm := algorithm or manifest.get("algorithm"):
        header = header | {"settings": header["settings"] | {"algorithm": algorithm}}
    replies = _Replies(vectors, manifest["cases"], outputs, header["device"], algorithm)
    examiner = Examiner(header, deviations)
    plan = Plan(out=out, profile=str(manifest["profile"]))
    with Recorder(context(examiner.deviations) | header, plan, len(replies.entries)) as recorder:
        watch(recorder.run, [])
        for line in replies.entries:
            row = drive(examiner.examine(Job(line)), replies.judge)
            recorder.add([row])
            watch(recorder.run, [row])
    findings = group(recorder.run.rows, recorder.run.header)
    for finding in findings:
        smallest = finding["smallest"]
        if not finding["known"] and (title := _TITLES.get(smallest.get("error", ""))):
            finding["title"] = f"{smallest['op']} {title}"
    return recorder.finish(examiner.deviations, findings=findings)


class _Replies:
    """Stands in for a backend, for the cases that the export holds."""

    def __init__(
        self, vectors: Path, entries: list[Entry], outputs: Path, device: str, algorithm: str | None
    ) -> None:
        self.vectors, self.outputs, self.device = vectors, outputs, device
        self.entries, self.algorithm = {entry["case"]: entry for entry in entries}, algorithm

    def judge(self, job: Job) -> Row:
        case = parse_case(job.line)
        if not (entry := self.entries.get(job.line)):
            return new_row(case, INCONCLUSIVE, f"the export does not hold {job.line}: export again")
        files = _load(self.vectors, entry)
        inputs = {name: files[t["file"]].astype(float) for name, t in entry["inputs"].items()}
        with np.errstate(all="ignore"):
            reply = read_reply(self.outputs, entry["id"], case)
            row = judge(case, inputs, reply, self.device, self.algorithm)
        if (valid := row.get("valid_call")) and valid not in self.entries:
            row["valid_call"] = self._most_like(valid)
        return row

    def _most_like(self, line: str) -> str:
        """The valid call that differs in the fewest keys. Release 0.1.0 exported no nearer one."""
        wanted = parse_case(line)
        valid = (parse_case(k) for k, entry in self.entries.items() if entry["expect"] == "values")
        kind = attrgetter("op", "dtype", "rank")
        alike = [case for case in valid if kind(case) == kind(wanted)]
        nearest = min(
            alike, key=lambda case: len(case.fields.items() ^ wanted.fields.items()), default=wanted
        )
        return nearest.line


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
