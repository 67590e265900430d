"""Transposed convolution: where its rules differ from those of convolution."""

from collections.abc import Iterator
from typing import ClassVar

from opconform.reference import maths
from opconform.reference.call import Call, NewValues
from opconform.reference.clauses import Clause, invalid, topic
from opconform.reference.keys import DILATION, PAD, STRIDE, PerAxis, X
from opconform.reference.operators.conv import BIAS, GROUPS, WEIGHT, Conv
from opconform.reference.operators.conv.clauses import ASYMMETRIC, ONNX
from opconform.reference.operators.conv.questions import TRANSPOSED

clause = topic("Transposed convolution")

# fmt: off
TRANSPOSE = clause(
    "T1", "Transposed convolution",
    "The adjoint of convolution in its input. The weight is (in, out / groups, kernel...), "
    "padding crops the output, and an axis gives (n - 1) * s + span - p + output_pad outputs.",
    ONNX)
OUTPUT_PAD = clause(
    "T2", "Output padding",
    "output_pad extends the far side of the output. Allowed when it is at least the stride but "
    "below the dilation: computing, or refusing.", ONNX)
TRANSPOSE_SAME = clause(
    "T3", "Transposed same",
    "same and same_lower give n * s outputs. An odd element is cropped after the output for same, "
    "and before it for same_lower. If the windows fall short, the far side is extended. ONNX's "
    "tools differ there: its shape inference extends nothing, and its evaluator both sides.",
    "The text of ONNX's ConvTranspose; the extension is this suite's, after TensorFlow's SAME")
BAD_OUTPUT_PAD = invalid(
    "E9", "Error: output padding",
    "output_pad is refused if it is negative, or below neither the stride nor the dilation.", ONNX)
# fmt: on


class ConvTranspose(Conv):
    arguments = (X, WEIGHT, STRIDE, PAD, PerAxis("output_pad", 0), DILATION, GROUPS, BIAS)
    transposed = True
    samples = (
        "x=1x1x1 w=1x1x1 stride=-1 dilation=-1 groups=-1 output_pad=-1 pad=-1",
        "x=2x4x5 w=4x3x3 stride=3 output_pad=2 grad=yes dy_layout=broadcast data=special_dy",
    )
    questions = TRANSPOSED
    broken_by: ClassVar = Conv.broken_by | {
        "padding_side": (TRANSPOSE_SAME, ASYMMETRIC),
        "output_pad_ignored": (OUTPUT_PAD,),
    }
    forward = staticmethod(maths.conv_transpose)
    backward = staticmethod(maths.conv_transpose_gradients)
    meets_padding: ClassVar = [*Conv.meets_padding, ("dw", "x")]

    def violation(self, call: Call, device: str = "cpu") -> Clause | None:
        axes = zip(call.output_pad, call.stride, call.dilation, strict=True)
        if any(not 0 <= extra < max(s, d, 1) for extra, s, d in axes):
            return BAD_OUTPUT_PAD
        return super().violation(call, device)

    def optional(self, call: Call) -> str | None:
        if any(extra >= s for extra, s in zip(call.output_pad, call.stride, strict=True)):
            return "output_pad_beyond_stride"
        return super().optional(call)

    def repair(self, call: Call, reason: Clause | str) -> NewValues:
        if reason not in (BAD_OUTPUT_PAD, "output_pad_beyond_stride"):
            return super().repair(call, reason)
        axes = zip(call.output_pad, call.stride, strict=True)
        return {"output_pad": tuple(max(min(extra, s - 1), 0) for extra, s in axes)}

    def geometry_clauses(self, call: Call) -> Iterator[Clause]:
        yield TRANSPOSE
        if any(call.output_pad):
            yield OUTPUT_PAD
        if call.pad in ("same", "same_lower"):
            yield TRANSPOSE_SAME


OPERATOR = ConvTranspose
