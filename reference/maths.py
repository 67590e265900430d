"""Convolution and its gradients in float64. Nothing here validates its arguments.

Convolution is bilinear in the padded input and the weight. `correlate` is that product; `spread`
and `weigh` are its two adjoints. Both convolutions and all their gradients are made of these three.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any

import numpy as np

from opconform.reference.arrays import Array, Shape
from opconform.reference.call import Call
from opconform.reference.window import PAD_MODES, Padding

#: Windows are copied about this many elements at a time, which keeps the copy in cache.
BLOCK = 1 << 17


def per_channel(values: Array, like: Array) -> Array:
    """Line a vector up with axis 1 of `like`."""
    return values.reshape((-1,) + (1,) * (like.ndim - 2) if like.ndim else ())


def channel_sums(values: Array) -> Array:
    return np.asarray(values.sum(axis=(0, *range(2, values.ndim))))


def conv(x: Array, w: Array, call: Call) -> Array:
    return correlate(pad(x, call.padding, call.pad_mode), w, call.out, call)


def conv_gradients(x: Array, w: Array, dy: Array, call: Call) -> tuple[Array, Array]:
    padded = pad(x, call.padding, call.pad_mode)
    dx = unpad(spread(dy, w, padded.shape[2:], call), call.padding, call.pad_mode)
    return dx, weigh(padded, dy, call)


def conv_transpose(x: Array, w: Array, call: Call) -> Array:
    size = tuple(n - extra for n, extra in zip(call.window.extent, call.output_pad, strict=True))
    return unpad(spread(x, w, size, call), _margins(call))


def conv_transpose_gradients(x: Array, w: Array, dy: Array, call: Call) -> tuple[Array, Array]:
    padded = pad(dy, _margins(call))
    return correlate(padded, w, call.size, call), weigh(padded, x, call)


def _margins(call: Call) -> Padding:
    """What a transposed convolution cuts from each side of its full output."""
    return tuple(
        (a, b - extra) for (a, b), extra in zip(call.padding, call.output_pad, strict=True)
    )


def pad(x: Array, padding: Padding, mode: str = "zeros", value: float = 0.0) -> Array:
    """Pad the spatial axes. In the mode `zeros`, it fills with `value`, and less than 0 crops."""
    if not any(map(any, padding)):
        return x
    if mode != "zeros":
        for axis, widths in enumerate(padding, 2):
            x = x.take(_sources(x.shape[axis], widths, mode), axis)
        return x
    size, kept, placed = [], [], []
    for n, (before, after) in zip(x.shape[2:], padding, strict=True):
        start = max(-before, 0)
        stop = max(n + min(after, 0), start)
        size.append(n + before + after)
        kept.append(slice(start, stop))
        placed.append(slice(start + before, stop + before))
    padded = np.full((*x.shape[:2], *size), value, float)
    padded[:, :, *placed] = x[:, :, *kept]
    return padded


def unpad(padded: Array, padding: Padding, mode: str = "zeros") -> Array:
    """The adjoint of `pad`: add each element to the one that it was copied from."""
    if mode == "zeros":
        return pad(padded, tuple((-before, -after) for before, after in padding))
    for axis, widths in enumerate(padding, 2):
        rows = padded.swapaxes(0, axis)
        folded = np.zeros((len(rows) - sum(widths), *rows.shape[1:]))
        np.add.at(folded, _sources(len(folded), widths, mode), rows)
        padded = folded.swapaxes(0, axis)
    return padded


@lru_cache
def _sources(n: int, widths: tuple[int, int], mode: str) -> Any:
    """For each position on a padded axis, the position that it repeats."""
    return np.pad(np.arange(n), widths, PAD_MODES[mode])  # type: ignore[call-overload]


def correlate(padded: Array, w: Array, out: Shape, call: Call) -> Array:
    """y[n, o, i] = sum over c, k of w[o, c, k] * padded[n, c, i * stride + k * dilation]."""
    y = np.zeros((len(padded), len(w), *out))
    for block, windows in _blocks(padded, y, call):
        columns = windows.reshape(len(windows), call.groups, w[0].size, -1)
        y[block] = (w.reshape(call.groups, -1, w[0].size) @ columns).reshape(y[block].shape)
    return y


def spread(y: Array, w: Array, size: Shape, call: Call) -> Array:
    """padded[n, c, i * stride + k * dilation] += w[o, c, k] * y[n, o, i]."""
    shape = (len(y), w.shape[1] * call.groups, *size)
    padded = np.zeros(prod(shape))
    # The windows of an array of positions say where each product belongs.
    for block, places in _blocks(np.arange(padded.size).reshape(shape), y, call):
        rows = y[block].reshape(len(places), call.groups, len(w) // call.groups, -1)
        columns = w.reshape(call.groups, -1, w[0].size).swapaxes(1, 2) @ rows
        np.add.at(padded, places.ravel(), columns.ravel())
    return padded.reshape(shape)


def weigh(padded: Array, y: Array, call: Call) -> Array:
    """w[o, c, k] = sum over n, i of y[n, o, i] * padded[n, c, i * stride + k * dilation]."""
    w = np.zeros(call.w)
    for block, windows in _blocks(padded, y, call):
        columns = windows.reshape(len(windows), call.groups, w[0].size, -1)
        rows = y[block].reshape(len(windows), call.groups, len(w) // call.groups, -1)
        w += (rows @ columns.swapaxes(2, 3)).sum(axis=0).reshape(w.shape)
    return w


def _blocks(padded: Any, y: Array, call: Call) -> Iterator[tuple[tuple[slice, ...], Any]]:
    """Cut y into blocks. With each comes a view of its windows: (N, C, kernel..., out...)."""
    if not (padded.size and y.size):
        return
    padded = np.ascontiguousarray(padded)
    steps = padded.strides[2:]
    windows: Array = np.ndarray(
        (*padded.shape[:2], *call.kernel, *y.shape[2:]),
        dtype=padded.dtype,
        buffer=padded,
        strides=(
            *padded.strides[:2],
            *(step * d for step, d in zip(steps, call.dilation, strict=True)),
            *(step * s for step, s in zip(steps, call.stride, strict=True)),
        ),
    )
    every = slice(None)
    room = max(BLOCK, prod(call.w))  # Smaller blocks would spend their time re-reading the weight.
    items = max(room // windows[0].size, 1)
    rows = max(room * y.shape[2] // windows[0].size, 1)
    for n, i in product(range(0, len(y), items), range(0, y.shape[2], rows)):
        batch, band = slice(n, n + items), slice(i, i + rows)
        yield (batch, every, band), windows[batch, every, *(every,) * call.rank, band]
