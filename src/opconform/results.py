"""The results store: one JSON Lines file for each run of one backend on one device.

A file holds a `run` record, one record per check as it arrives, `finding` records, and an `end`
record. A file without the last is an incomplete run. docs/results.md describes the fields.
"""

import json
import secrets
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NotRequired, Required, TypedDict

from opconform.errors import UsageError

FORMAT = 1
SUFFIX = ".opconform.jsonl"

#: What can be wrong with a check, worst first.
FAILURES = (
    "crash",
    "timeout",
    "wrong_value",
    "input_modified",
    "wrong_shape",
    "wrong_dtype",
    "accepted_invalid",
    "refused_valid",
    "wrong_error",
)
#: Not a verdict on the backend: the adapter itself failed, so nothing was checked.
ADAPTER_ERROR = "adapter_error"


class Evidence(TypedDict):
    """A 2-D excerpt of a wrong output, around its worst element. Non-finite values are text."""

    origin: list[int]  # the index of the excerpt's first element
    expected: list[list[float | str]]
    actual: list[list[float | str]]
    wrong: list[list[int]]  # 1 where the element is outside its bound


class Row(TypedDict, total=False):
    case: Required[str]
    status: Required[str]
    clauses: str  # ids of all the clauses that the case exercises, separated by spaces
    clause: str  # the one that a failure breaks
    message: str  # what happened, or why the case is unsupported
    error: str  # the type of the exception raised, on a pass too
    convention: str  # question=choice, separated by spaces
    composed: bool
    ratio: float  # the largest error over its bound, on inexact data
    bits: float  # effective bits of precision, on real data
    output: str  # the outputs at fault, separated by spaces
    diagnosis: str  # the id of an explanation that reproduces a wrong result
    explanation: str  # that explanation, or else where the errors lie
    diagnoses: dict[str, str]  # the id for each output, if several are wrong
    evidence: Evidence
    padding: list[list[int]]  # resolved, on a failing convolution
    known: str  # the id of the matching deviation
    retry: str  # the status when run again alone
    intermittent: bool
    label: str  # the user's name for the case, such as a model's layers


class Finding(TypedDict):
    """Failing checks that share a cause."""

    id: str  # the deviation's id if it is known
    title: str
    status: str
    known: bool
    cases: list[str]
    smallest: Row  # the smallest case that shows it, with its result
    needs: NotRequired[list[str]]  # what shrinking could not take away
    when: NotRequired[str]  # the same, as a deviation's condition
    script: NotRequired[str]


class Header(TypedDict, total=False):
    format: int
    id: str
    started: str
    opconform: str
    backend: Required[str]
    spec: str  # what to pass to --backend
    device: Required[str]
    version: str
    device_name: str
    processor: str
    python: str
    platform: str
    settings: dict[str, Any]
    profile: str
    shard: str
    planned: int
    unchecked: dict[str, str]  # a model's layers that no case expresses, with the reasons
    clauses: dict[str, dict[str, str]]  # id -> title, text, source
    deviations: dict[str, dict[str, str]]  # id -> kind, reason, link, perhaps intermittent


class End(TypedDict, total=False):
    stopped: str  # why the run did not finish, or never began
    stale: list[str]  # deviations that no longer match a failure
    seconds: float


@dataclass
class Run:
    header: Header
    rows: list[Row] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    end: End = field(default_factory=lambda: End(stopped="it was killed, or is still running"))


def failed(row: Row) -> bool:
    return row["status"] in FAILURES


def unexpected(row: Row) -> bool:
    return row["status"] in FAILURES and "known" not in row


class Writer:
    """Appends to a new file, so that runs never overwrite or interleave with each other."""

    def __init__(self, folder: Path, header: Header) -> None:
        now = datetime.now(UTC)
        header["format"] = FORMAT
        header["started"] = now.isoformat(timespec="microseconds")
        header["id"] = f"{now:%Y%m%dT%H%M%S}-{secrets.token_hex(3)}"
        words = f"{header['id']}-{header['backend']}-{header['device']}"
        name = "".join(c if c.isalnum() else "-" for c in words)[:120]
        self.path = folder / f"{name}{SUFFIX}"
        self.write([{"run": header}])

    def write(self, records: Iterable[Any]) -> None:
        text = "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records)
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise UsageError(
                f"cannot write results to {self.path.parent}: {error.strerror}"
            ) from None

    def finish(self, findings: Iterable[Finding], end: End) -> None:
        self.write([*({"finding": finding} for finding in findings), {"end": end}])


def read_runs(places: Iterable[Path]) -> Iterator[Run]:
    """Every run under these folders (or in these files), each once, in order of their names."""
    paths: dict[str, Path] = {}
    for place in places:
        found = [place] if place.is_file() else list(place.rglob(f"*{SUFFIX}"))
        if not found:
            raise UsageError(
                f"no results in {place}" if place.exists() else f"{place} does not exist"
            )
        # A name is unique to its run. Of two copies, the longer was taken later.
        for path in found:
            paths[path.name] = max(path, paths.get(path.name, path), key=lambda p: p.stat().st_size)
    return (read_run(paths[name]) for name in sorted(paths))


def read_run(path: Path) -> Run:
    """Read one file. Damaged lines are counted in `end["stopped"]`, and the rest is kept."""
    try:
        first, *lines = path.read_bytes().splitlines() or [b""]
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    header = _record(first).get("run")
    if not _has(header, ("format", "backend", "device")):
        stopped = f"the first line of {path} is damaged, so its {len(lines)} others cannot be used"
        return Run(
            Header(backend=path.name, device="unknown", id=path.name), end=End(stopped=stopped)
        )
    if header["format"] != FORMAT:
        raise UsageError(
            f"{path} is in results format {header['format']}, and this opconform reads format "
            f"{FORMAT}: upgrade opconform"
        )
    run, damaged = Run(header), []
    for number, line in enumerate(lines, 2):
        record = _record(line)
        if isinstance(record.get("case"), str) and record.get("status") in _STATUSES:
            run.rows.append(record)
        elif _has(record.get("finding"), Finding.__required_keys__):
            run.findings.append(record["finding"])
        elif _has(record.get("end"), ()):
            run.end = record["end"]
        elif line.strip():
            damaged.append(number)
    if damaged:
        problem = f"{len(damaged)} damaged lines in {path}, from line {damaged[0]}"
        run.end["stopped"] = "; ".join(filter(None, [run.end.get("stopped"), problem]))
    return run


_STATUSES = ("pass", "unsupported", ADAPTER_ERROR, *FAILURES)


def _has(record: Any, keys: Iterable[str]) -> bool:
    return isinstance(record, dict) and all(key in record for key in keys)


def _record(line: bytes) -> Any:
    try:
        record = json.loads(line)
    except ValueError:
        return {}
    return record if isinstance(record, dict) else {}
