"""The manifest of an export: what each case asks for, and where its files are."""

import json
import re
from collections.abc import Iterable
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, NotRequired, TypedDict

from numpy.typing import NDArray

from opconform.cases.syntax import parse_case
from opconform.errors import UsageError
from opconform.reference.bounds import ALGORITHMS

FORMAT = 1
MANIFEST = "manifest.json"
OUTPUTS = "outputs"


class Input(TypedDict):
    file: str
    shape: list[int]
    dtype: str
    layout: str
    type: str


class StoredAnswer(TypedDict):
    value: str
    bound: str


class Output(TypedDict):
    shape: list[int]
    dtype: str
    answers: list[StoredAnswer]
    shares: NotRequired[list[dict[str, str]]]  # the file of each field of `Shares`


class Entry(TypedDict):
    id: str
    case: str
    op: str
    arguments: dict[str, Any]
    expect: Literal["values", "refusal", "either"]
    clauses: list[str]
    inputs: dict[str, Input]
    outputs: dict[str, Output]
    sha256: str
    onnx: NotRequired[str]


class Manifest(TypedDict):
    format: int
    opconform: str
    profile: str
    algorithm: NotRequired[str]  # the one that its bounds allow for
    cases: list[Entry]


def digest(line: str, arrays: Iterable[NDArray[Any]]) -> str:
    hashed = sha256(line.encode())
    for array in arrays:
        hashed.update(f"{array.dtype.str}{array.shape}".encode())
        hashed.update(array.tobytes())
    return hashed.hexdigest()


def files_of(entry: Entry) -> list[str]:
    """In the order that the entry's digest takes them."""
    answers = [answer for output in entry["outputs"].values() for answer in output["answers"]]
    inputs = [tensor["file"] for tensor in entry["inputs"].values()]
    splits = [split for output in entry["outputs"].values() for split in output.get("shares", ())]
    inputs += (file for split in splits for file in split.values())
    return sorted([*inputs, *(a["value"] for a in answers), *(a["bound"] for a in answers)])


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """One case a line, which suits grep and diff."""
    head = json.dumps({key: value for key, value in manifest.items() if key != "cases"})[:-1]
    cases = ",\n".join(map(json.dumps, manifest["cases"]))
    (folder / MANIFEST).write_text(f'{head}, "cases": [\n{cases}\n]}}\n', encoding="utf-8")


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        manifest: Manifest = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"{folder} is not a finished export: {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from None
    if not (isinstance(manifest, dict) and isinstance(manifest.get("format"), int)):
        raise UsageError(f"{path} was not written by opconform export: it has no format number")
    if manifest["format"] != FORMAT:
        raise UsageError(
            f"{path} is in vectors format {manifest['format']!r}, and this opconform reads format "
            f"{FORMAT}: upgrade opconform"
        )
    if not (
        isinstance(manifest.get("cases"), list) and manifest["cases"] and "profile" in manifest
    ):
        raise UsageError(f"{path} is damaged: it needs a profile and a list of cases")
    if manifest.get("algorithm") not in (None, *ALGORITHMS):
        raise UsageError(f"{path} is damaged: its algorithm is {manifest['algorithm']!r}")
    for number, entry in enumerate(manifest["cases"], 1):
        try:
            _check(entry)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            problem = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise UsageError(f"{path}: case {number} is damaged: {problem}") from None
    return manifest


def _check(entry: Entry) -> None:
    case = parse_case(str(entry["case"]))
    if not re.fullmatch(r"[\w-]+", entry["id"]):
        raise ValueError(f"its id is {entry['id']!r}")
    for name in files_of(entry):
        if not re.fullmatch(rf"cases/{entry['id']}/[\w.]+\.npy", name):
            raise ValueError(f"{name!r} is not one of its files")
    absent_keys = Entry.__required_keys__ - entry.keys()
    if missing := absent_keys or case.operands.keys() - entry["inputs"].keys():
        raise KeyError(min(missing))
