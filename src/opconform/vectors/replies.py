"""Reading what an implementation wrote back for one case. Nothing in it is trusted."""

import re
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from opconform.cases.case import Case
from opconform.errors import UsageError
from opconform.judge.outcome import Lost, NoResult, Outcome, Raised, Returned, Unsupported
from opconform.reference.arrays import is_gradient

REFUSED, UNSUPPORTED = "refused.txt", "unsupported.txt"
#: Stands before one of those, in a reply that has y and no gradients.
BACKWARD = "backward"
MISSING, MALFORMED = "MissingOutput", "MalformedOutput"


class Unusable(Exception):
    """A file cannot be read as a reply."""


def read_reply(folder: Path, id: str, case: Case) -> Outcome:
    """Each output is read by itself, so that one which is missing hides no other."""
    outputs = case.attempted.outputs
    whole = _present(folder, id, (REFUSED, UNSUPPORTED))
    backward = _present(folder, f"{id}.{BACKWARD}", (REFUSED, UNSUPPORTED))
    arrays: dict[str, NDArray[Any]] = {}
    absent: dict[str, NoResult] = {}
    for name, (_, dtype) in outputs.items():
        tensors = _present(folder, id, (f"{name}.npy", f"{name}.pb"))
        paths = [*tensors, *whole, *(backward if is_gradient(name) else ())]
        try:
            if paths[1:]:
                names = " and ".join(path.name for path in paths)
                return _malformed(f"{names} contradict each other: one is left from another run")
            if tensors:
                arrays[name] = _decoded(_read_tensor(tensors[0]), dtype)
            elif paths:
                absent[name] = _read_note(paths[0], case)
            else:
                note = f"{id}.{BACKWARD}.{REFUSED}" if is_gradient(name) else f"{id}.{REFUSED}"
                absent[name] = Lost("crash", f"{folder} has no {id}.{name}.npy or {note}", MISSING)
        except Unusable as problem:
            absent[name] = _malformed(str(problem))
    for name in case.operator.result_names:
        if name in absent:
            return absent[name]
    values = {name: array.astype(float) for name, array in arrays.items()}
    return Returned(values, {name: a.dtype.name for name, a in arrays.items()}, absent=absent)


def _malformed(message: str) -> Lost:
    return Lost("crash", message, MALFORMED)


def read_npy(path: Path) -> NDArray[Any]:
    """Mapped: nothing is unpickled, and a header cannot ask for more than the file holds."""
    mapped = np.lib.format.open_memmap(path, "r")
    if extra := path.stat().st_size - mapped.offset - mapped.nbytes:
        raise ValueError(f"it has {extra} bytes more than its header accounts for")
    return np.array(mapped)


def _present(folder: Path, id: str, endings: Iterable[str]) -> list[Path]:
    return [path for ending in endings if (path := folder / f"{id}.{ending}").is_file()]


def _read_note(path: Path, case: Case) -> Raised | Unsupported:
    try:
        text = " ".join(path.read_text(encoding="utf-8-sig").split())[:600] or "no reason given"
    except (OSError, UnicodeError) as error:
        raise Unusable(f"cannot read {path.name} as UTF-8 text: {error}") from None
    if path.name.endswith(UNSUPPORTED):
        return Unsupported(text)
    if named := re.fullmatch(r"(\w+Error)(?: ?: ?(.*))?", text):
        return Raised((named[1],), named[2] or "")
    # A language without exceptions cannot be held to the type that a clause names.
    wanted = case.violation and case.violation.raises
    return Raised(("Refused", *filter(None, [wanted])), text)


def _read_tensor(path: Path) -> NDArray[Any]:
    read = read_npy
    if path.suffix == ".pb":
        if not find_spec("onnx"):
            raise UsageError(f"reading {path} needs ONNX: try pip install onnx")
        from opconform.vectors.onnx_layout import read_tensor as read
    try:
        return read(path)
    except Exception as error:  # The parsers raise many kinds.
        reason = " ".join(str(error).split())[:300]
        raise Unusable(f"{path.name} is not a valid {path.suffix} file: {reason}") from None


def _decoded(array: NDArray[Any], wanted: str) -> NDArray[Any]:
    """.npy has no bfloat16, so that comes as its bits, or widened to float32."""
    if wanted == "bfloat16":
        if array.dtype.name == "uint16":
            array = array.astype("uint16").view(ml_dtypes.bfloat16)
        elif array.dtype == "V2":  # How NumPy saves ml_dtypes' arrays.
            array = array.view(ml_dtypes.bfloat16)
        elif array.dtype.name == "float32":
            narrow = array.astype(ml_dtypes.bfloat16)
            rounded = np.array_equal(narrow.astype("float32"), array, equal_nan=True)
            return narrow if rounded else array
    if array.dtype.kind not in "biuf" and array.dtype != ml_dtypes.bfloat16:
        raise Unusable(f"an output holds {array.dtype}, not real numbers")
    return array
