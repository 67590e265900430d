"""Transposed convolution: where its rules differ from those of convolution."""

from collections.abc import Iterator
from typing import ClassVar

from opconform.reference import clauses, maths
from opconform.reference.call import Call
from opconform.reference.clauses import Clause
from opconform.reference.operators.conv import Conv


class ConvTranspose(Conv):
    keys = ("stride", "pad", "output_pad", "dilation", "groups", "bias", "bias_dtype")
    forward = staticmethod(maths.conv_transpose)
    backward = staticmethod(maths.conv_transpose_gradients)
    meets_padding: ClassVar[dict[str, str]] = {"y": "w", "dx": "w", "dw": "x"}

    def violation(self, call: Call, device: str = "cpu") -> Clause | None:
        axes = zip(call.output_pad, call.stride, call.dilation, strict=True)
        if any(not 0 <= extra < max(s, d, 1) for extra, s, d in axes):
            return clauses.BAD_OUTPUT_PAD
        return super().violation(call, device)

    def optional(self, call: Call) -> str | None:
        if any(extra >= s for extra, s in zip(call.output_pad, call.stride, strict=True)):
            return "output_pad_beyond_stride"
        return super().optional(call)

    def geometry_clauses(self, call: Call) -> Iterator[Clause]:
        yield clauses.TRANSPOSE
        if any(call.output_pad):
            yield clauses.OUTPUT_PAD
        if call.pad in ("same", "same_lower"):
            yield clauses.TRANSPOSE_SAME
