"""The spec and its float64 reference, in NumPy alone.

The functions here take arrays or tensors in (N, C, spatial...) order and return float64.
`kernel`, `stride`, `dilation` and `output_pad` are one integer or one per axis. `pad` is that too,
with (before, after) pairs allowed per axis, or "same", "same_lower" or "valid". An invalid call
raises ValueError.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from opconform.reference.arrays import Array
from opconform.reference.call import Call
from opconform.reference.operators import OPERATORS

__all__ = ["avg_pool", "conv", "conv_transpose", "max_pool", "pad", "prelu"]

Pad = int | str | Sequence[int | Sequence[int]]


def prelu(x: ArrayLike, w: ArrayLike) -> Array:
    """max(0, x) + w * min(0, x), with one slope, or one for each index of axis 1."""
    return _evaluate("prelu", {"x": x, "w": w})


def conv(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int | Sequence[int] = 1,
    pad: Pad = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    pad_mode: str = "zeros",
) -> Array:
    """Cross-correlation with a weight of shape (out, in / groups, kernel...)."""
    return _evaluate(
        "conv",
        {"x": x, "w": w, "bias": bias},
        stride=stride,
        pad=pad,
        dilation=dilation,
        groups=groups,
        pad_mode=pad_mode,
    )


def conv_transpose(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int | Sequence[int] = 1,
    pad: Pad = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    output_pad: int | Sequence[int] = 0,
) -> Array:
    """The adjoint of `conv`, with a weight of shape (in, out / groups, kernel...)."""
    return _evaluate(
        "conv_transpose",
        {"x": x, "w": w, "bias": bias},
        stride=stride,
        pad=pad,
        dilation=dilation,
        groups=groups,
        output_pad=output_pad,
    )


def max_pool(
    x: ArrayLike,
    kernel: int | Sequence[int],
    stride: int | Sequence[int] = 1,
    pad: Pad = 0,
    dilation: int | Sequence[int] = 1,
    ceil: bool = False,
) -> Array:
    """The largest element in each window. Padding takes no part."""
    window = {"kernel": kernel, "stride": stride, "pad": pad, "dilation": dilation, "ceil": ceil}
    return _evaluate("max_pool", {"x": x}, **window)


def avg_pool(
    x: ArrayLike,
    kernel: int | Sequence[int],
    stride: int | Sequence[int] = 1,
    pad: Pad = 0,
    dilation: int | Sequence[int] = 1,
    ceil: bool = False,
    count_pad: bool = False,
) -> Array:
    """The mean of each window. With `count_pad`, its padding counts as zeros."""
    window = {"kernel": kernel, "stride": stride, "pad": pad, "dilation": dilation, "ceil": ceil}
    return _evaluate("avg_pool", {"x": x}, **window, count_pad=count_pad)


def pad(x: ArrayLike, pad: Pad, pad_mode: str = "zeros", value: float = 0.0) -> Array:
    """Pad the spatial axes, or crop them by negative amounts. The amounts take no name here."""
    return _evaluate("pad", {"x": x}, pad=pad, pad_mode=pad_mode, value=value)


def _evaluate(op: str, operands: dict[str, Any], **arguments: Any) -> Array:
    operator = OPERATORS[op]
    inputs = operator.as_arrays({name: a for name, a in operands.items() if a is not None})
    call = Call.of(operator, **{name: array.shape for name, array in inputs.items()}, **arguments)
    if broken := operator.violation(call):
        shapes = ", ".join(f"{name} is {array.shape}" for name, array in inputs.items())
        raise ValueError(f"invalid {op} ({shapes}). Clause {broken.id}: {broken.text}")
    with np.errstate(all="ignore"):
        return operator.evaluate(call, inputs)["y"]
