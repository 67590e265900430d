"""Reducing each window to one number, and the adjoint of summing. Nothing here validates."""

from functools import lru_cache, reduce
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opconform.reference import maths
from opconform.reference.arrays import Array
from opconform.reference.window import Window


def padded(x: Array, window: Window, value: float, beyond: float | None = None) -> Array:
    """x with `value` for its padding, and `beyond` where the last window runs past that."""
    overhang = tuple((0, n) for n in window.overhang)
    with_padding = maths.pad(x, window.padding, value=value)
    return maths.pad(with_padding, overhang, value=value if beyond is None else beyond)


def pool(operation: np.ufunc, padded: Array, window: Window) -> Array:
    """A sum or a maximum over a box can be taken one axis at a time."""
    for axis in range(len(window.size)):
        padded = reduce(operation, np.moveaxis(_taps(padded, window, axis), -1, 0))
    return np.array(padded)


def total(x: Array, window: Window) -> Array:
    return pool(np.add, padded(x, window, 0), window)


def spread(y: Array, window: Window) -> Array:
    """The adjoint of `total`: each element of x gets the sum over the windows that hold it."""
    for axis, (extent, overhang) in enumerate(zip(window.extent, window.overhang, strict=True)):
        wider = np.zeros((*y.shape[: axis + 2], extent + overhang, *y.shape[axis + 3 :]))
        for tap in np.moveaxis(_taps(wider, window, axis), -1, 0):
            tap += y
        y = wider
    return maths.unpad(y[:, :, *map(slice, window.extent)], window.padding)


@lru_cache(maxsize=4)
def positions(window: Window) -> Any:
    """For each window and tap, the flat position in a plane of x that it reads, or -1."""
    plane = np.arange(prod(window.size), dtype=float).reshape(1, 1, *window.size)
    taps = padded(plane, window, -1)
    for axis in range(len(window.size)):
        taps = _taps(taps, window, axis)
    return taps.astype(np.intp).reshape(prod(window.out), window.taps)


def _taps(array: Array, window: Window, axis: int) -> Array:
    """A view with the windows along one spatial axis, and their taps along a new last one."""
    view = sliding_window_view(array, window.span[axis], axis + 2, writeable=array.flags.writeable)
    starts = slice(0, window.out[axis] * window.stride[axis], window.stride[axis])
    index: Any = (
        *(slice(None),) * (axis + 2),
        starts,
        ...,
        slice(None, None, window.dilation[axis]),
    )
    return np.asarray(view[index])
