"""Saying in words where an output's wrong elements lie."""

from typing import Any

import numpy as np

_SPATIAL = ("plane", "row", "column")


def locate(name: str, wrong: Any) -> str:
    if wrong.all():
        return f"every element of {name} is wrong"
    axes = _axis_names(name, wrong.ndim)
    places = [place for axis, noun in enumerate(axes) if (place := _along(wrong, axis, noun))]
    interior = wrong[:, :, *(slice(1, -1),) * (wrong.ndim - 2)] if wrong.ndim > 2 else wrong
    if not places and interior.size and not interior.any():
        places = ["the border"]
    if not places:
        return f"the errors are scattered over {name}"
    return f"the errors in {name} lie only in {', '.join(places)}"


def _axis_names(name: str, ndim: int) -> list[str]:
    if name == "dbias" or (name == "dw" and ndim == 1):
        return ["channel"]
    leading = ["filter", "filter channel"] if name == "dw" else ["batch item", "channel"]
    spatial = [f"index on axis {axis}" for axis in range(2, ndim - 3)] + list(_SPATIAL)
    return (leading + spatial[len(spatial) - max(ndim - 2, 0) :])[:ndim]


def _along(wrong: Any, axis: int, noun: str) -> str:
    """The one index, or the run at either end, that holds all the errors on an axis."""
    length = wrong.shape[axis]
    hit = np.flatnonzero(np.moveaxis(wrong, axis, 0).reshape(length, -1).any(axis=1))
    count = len(hit)
    if count == length or hit[-1] - hit[0] >= count:
        return ""
    end = "first" if hit[0] == 0 else "last" if hit[-1] == length - 1 else ""
    if count == 1:
        return f"the {end} {noun}" if end else f"{noun} {hit[0]}"
    return f"the {end} {count} of {length} {noun}s" if end else ""
