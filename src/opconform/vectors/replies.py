"""Reading what an implementation wrote back for one case. Nothing in it is trusted."""

import re
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from opconform.case import Case
from opconform.errors import UsageError
from opconform.judge.outcome import Outcome, Raised, Returned

REFUSED, UNSUPPORTED = "refused.txt", "unsupported.txt"
MISSING, MALFORMED = "MissingOutput", "MalformedOutput"


class Unsupported(NamedTuple):
    reason: str


class Unusable(Exception):
    """There is nothing to judge. The arguments are MISSING or MALFORMED, and a message."""


def read_reply(folder: Path, id: str, case: Case) -> Outcome | Unsupported:
    dtypes = {name: dtype for name, (_, dtype) in case.operator.outputs(case).items()}
    tensors = {name: _present(folder, id, (f"{name}.npy", f"{name}.pb")) for name in dtypes}
    notes = _present(folder, id, (REFUSED, UNSUPPORTED))
    for paths in tensors.values():
        if len(rivals := [*paths, *notes]) > 1:
            names = " and ".join(path.name for path in rivals)
            raise Unusable(
                MALFORMED, f"{names} contradict each other: one is left from another run"
            )
    if notes:
        return _read_note(notes[0], case)
    if not case.computable:  # Any y at all means that the call was accepted.
        tensors = {"y": tensors["y"]}
    if absent := [f"{id}.{name}.npy" for name, paths in tensors.items() if not paths]:
        raise Unusable(MISSING, f"{folder} has no {' or '.join(absent)}, and no {id}.{REFUSED}")
    arrays = {name: _decoded(_read_tensor(path), dtypes[name]) for name, (path,) in tensors.items()}
    return Returned(
        {name: array.astype(float) for name, array in arrays.items()},
        {name: array.dtype.name for name, array in arrays.items()},
    )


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
        raise Unusable(MALFORMED, f"cannot read {path.name} as UTF-8 text: {error}") from None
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
        raise Unusable(
            MALFORMED, f"{path.name} is not a valid {path.suffix} file: {reason}"
        ) from None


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
        raise Unusable(MALFORMED, f"an output holds {array.dtype}, not real numbers")
    return array
