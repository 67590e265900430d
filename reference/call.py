"""One call of an operator: its shapes, arguments and types, and the geometry that follows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Arrays = dict[str, Array]
Shape = tuple[int, ...]
Padding = tuple[tuple[int, int], ...]
Option = bool | int | float | tuple[int, ...]

NAMED_PADDING = ("same", "same_lower", "valid")
#: Our names for the padding modes, and NumPy's.
PAD_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


@dataclass(frozen=True)
class Call:
    """Shapes are in logical order, (N, C, spatial...). Per-axis arguments have one entry an axis.

    The call may be invalid, and the derived values still exist, so that an adapter can hand it to
    its framework unchanged.
    """

    op: str
    x: Shape
    w: Shape
    stride: Shape = ()
    pad: Padding | str = ()
    pad_mode: str = "zeros"
    output_pad: Shape = ()
    dilation: Shape = ()
    groups: int = 1
    bias: Shape | None = None
    dtype: str = "float32"
    w_dtype: str = "float32"
    bias_dtype: str = "float32"
    x_type: str = "tensor"
    w_type: str = "tensor"
    grad: bool = False
    #: Whether the operator takes a weight.
    weighted: bool = True
    #: The values of the keys that only this operator has.
    options: dict[str, Any] = field(default_factory=dict, hash=False)

    @property
    def transposed(self) -> bool:
        return self.op == "conv_transpose"

    @cached_property
    def rank(self) -> int:
        """The number of spatial axes."""
        return len(self.size)

    @property
    def batch(self) -> int:
        return self.x[0] if self.x else 1

    @property
    def in_channels(self) -> int:
        return self.x[1] if len(self.x) > 1 else 1

    @cached_property
    def out_channels(self) -> int:
        if len(self.w) < 2:
            return self.in_channels
        return self.w[1] * max(self.groups, 1) if self.transposed else self.w[0]

    @cached_property
    def size(self) -> Shape:
        return self.x[2:]

    @cached_property
    def kernel(self) -> Shape:
        """One length for each spatial axis of x, even if the weight has the wrong rank."""
        return (self.w[2:] + (1,) * self.rank)[: self.rank]

    @property
    def taps(self) -> int:
        return prod(self.kernel)

    @property
    def depthwise(self) -> bool:
        return self.groups == self.in_channels > 1

    @cached_property
    def span(self) -> Shape:
        """The extent of the dilated kernel."""
        return tuple(
            (k - 1) * max(d, 1) + 1 for k, d in zip(self.kernel, self.dilation, strict=False)
        )

    @cached_property
    def padding(self) -> Padding:
        """(before, after) on each axis, with `same`, `same_lower` and `valid` resolved."""
        if not isinstance(self.pad, str):
            return self.pad
        if self.pad == "valid":
            return ((0, 0),) * self.rank
        padding = []
        for n, k, s, extra in zip(self.size, self.span, self.stride, self.output_pad, strict=True):
            s = max(s, 1)
            # A transposed total is negative when the stride exceeds the kernel: the output then
            # runs on past the last window.
            total = k + extra - s if self.transposed else max(k - 1 - (n - 1) % s, 0)
            before = (max(total, 0) + (self.pad == "same_lower")) // 2
            padding.append((before, total - before))
        return tuple(padding)

    @cached_property
    def explicit(self) -> Self:
        """The same call with its padding in numbers, and any run past the end as `output_pad`."""
        if not isinstance(self.pad, str):
            return self
        axes = zip(self.output_pad, self.after, strict=True)
        extra = tuple(n if n < 0 else n - min(after, 0) for n, after in axes)  # An error stays one.
        return replace(self, pad=tuple((a, max(b, 0)) for a, b in self.padding), output_pad=extra)

    @property
    def before(self) -> Shape:
        return tuple(before for before, _ in self.padding)

    @property
    def after(self) -> Shape:
        return tuple(after for _, after in self.padding)

    @property
    def padded(self) -> bool:
        return any(map(any, self.padding))

    @property
    def symmetric(self) -> bool:
        return self.before == self.after

    @property
    def negative(self) -> bool:
        """Whether the caller asked for negative padding."""
        return not isinstance(self.pad, str) and any(min(pair) < 0 for pair in self.pad)

    @cached_property
    def out(self) -> Shape:
        """The output's spatial size: 0 on an axis where no window fits."""
        if not self.stride:
            return self.size
        axes = zip(self.size, self.span, self.stride, self.padding, self.output_pad, strict=True)
        if self.transposed:
            return tuple(
                max((n - 1) * max(s, 1) + k - sum(p) + extra, 0) for n, k, s, p, extra in axes
            )
        return tuple(max((n + sum(p) - k) // max(s, 1) + 1, 0) for n, k, s, p, _ in axes)

    @property
    def padded_shape(self) -> Shape:
        """That of x with its padding, or of a transposed output before it is cropped."""
        size, channels = (
            (self.out, self.out_channels) if self.transposed else (self.size, self.in_channels)
        )
        axes = zip(size, self.padding, strict=False)
        return (self.batch, channels, *(n + abs(a) + abs(b) for n, (a, b) in axes))

    @cached_property
    def operands(self) -> dict[str, tuple[Shape, str]]:
        """The shape and dtype of each tensor that the operator takes, in argument order."""
        operands = {"x": (self.x, self.dtype)}
        if self.weighted:
            operands["w"] = (self.w, self.w_dtype)
        if self.bias is not None:
            operands["bias"] = (self.bias, self.bias_dtype)
        return operands

    @property
    def dtypes(self) -> tuple[str, ...]:
        return tuple(dtype for _, dtype in self.operands.values())
