"""A real kernel to test: 2-D convolution in Numba. It knows nothing of opconform."""

import numba
import numpy as np


def conv2d(x, w, bias, stride, padding, dilation):
    """x is (N, C, H, W), w is (O, C, KH, KW), and padding is (before, after) for each axis."""
    bias = np.zeros(len(w), x.dtype) if bias is None else bias
    if w.ndim != 4 or w.shape[1] != x.shape[1] or bias.shape != w.shape[:1]:
        raise ValueError("the shapes do not match")
    if min(*stride, *dilation, *w.shape[2:]) < 1:
        raise ValueError("stride, dilation and kernel size must be positive")
    x = np.pad(x, [(0, 0), (0, 0), *padding])
    spans = (np.array(w.shape[2:]) - 1) * dilation + 1
    size = (x.shape[2:] - spans) // stride + 1
    if size.min() < 1:
        raise ValueError("the kernel is larger than the padded input")
    y = np.empty((len(x), len(w), *size), x.dtype)
    _convolve(np.ascontiguousarray(x), np.ascontiguousarray(w), bias, stride, dilation, y)
    return y


@numba.njit
def _convolve(x, w, bias, stride, dilation, y):
    for n, o, row, column in np.ndindex(y.shape):
        total = bias[o]
        for c, i, j in np.ndindex(w.shape[1:]):
            at = row * stride[0] + i * dilation[0], column * stride[1] + j * dilation[1]
            total += x[n, c, at[0], at[1]] * w[o, c, i, j]
        y[n, o, row, column] = total
