"""The spec: numbered clauses, each with its source. Numbers are never reused."""

from typing import NamedTuple


class Clause(NamedTuple):
    id: str
    title: str
    text: str
    source: str
    #: For an error clause whose source names the exception: that type's name.
    raises: str | None = None


CLAUSES: dict[str, Clause] = {}


def _clause(id: str, title: str, text: str, source: str, raises: str | None = None) -> Clause:
    return CLAUSES.setdefault(id, Clause(id, title, text, source, raises))


PAGE = "MindSpore r1.5, mindspore.ops.PReLU"
PAPER = "MindSpore r1.5, mindspore.ops.PReLU, corrected by its example and arXiv 1502.01852"
LESSON = "The padding and stride lesson"
ONNX = "ONNX operators Conv, ConvTranspose and Pad"
CALCULUS = "The derivative of the forward definition"
IEEE = "IEEE 754 arithmetic"
SUITE = "This suite"

# fmt: off
PRELU_FORMULA = _clause(
    "P1", "PReLU formula",
    "y = max(0, x) + w * min(0, x), for slopes of any sign and size. The page prints "
    "max(0, x) + min(0, w * x), which contradicts its own example when w is negative.", PAPER)
PRELU_CHANNEL = _clause(
    "P2", "One slope per channel",
    "x is (N, C, *). A weight of length C gives each index of axis 1 its own slope.", PAGE)
PRELU_SHARED = _clause(
    "P3", "One shared slope", "A weight of length 1 serves every channel.", PAGE)
PRELU_LOW_RANK = _clause(
    "P4", "0-D and 1-D inputs", "A 0-D or 1-D x has one channel.", PAGE)
PRELU_OUTPUT = _clause(
    "P5", "PReLU output", "The output has the shape and dtype of x.", PAGE)
PRELU_MIXED = _clause(
    "P6", "Mixed float16 and float32",
    "x and the weight are each float16 or float32. The output has x's dtype when they differ.",
    PAGE)
PRELU_EXAMPLE = _clause(
    "P7", "The worked example",
    "x = -6..5 as 2x3x2 with w = 0.1, 0.6, -0.3 gives -0.6 -0.5 -2.4 -1.8 0.6 0.3 0 1 2 3 4 5.",
    PAGE)
PRELU_DTYPE = _clause(
    "P8", "Error: PReLU dtype",
    "TypeError if x or the weight is neither float16 nor float32. A backend that computes "
    "bfloat16 or float64 instead still has its values judged.", PAGE, "TypeError")
PRELU_TENSOR = _clause(
    "P9", "Error: not a tensor", "TypeError if x or the weight is not a tensor.", PAGE, "TypeError")
PRELU_WEIGHT_RANK = _clause(
    "P10", "Error: weight not 1-D", "ValueError if the weight is not 1-D.", PAGE, "ValueError")
PRELU_ASCEND = _clause(
    "P11", "Error: low rank on Ascend",
    "ValueError if x is 0-D or 1-D, on Ascend only.", PAGE, "ValueError")
PRELU_WEIGHT_LENGTH = _clause(
    "P12", "Error: weight length",
    "A weight whose length is neither 1 nor C is refused. The page names no exception type.", PAGE)
PRELU_GRADIENT = _clause(
    "P13", "PReLU gradients",
    "dx is dy where x > 0 and w * dy where x < 0; dw sums dy * min(0, x) over each slope's "
    "elements. Allowed at x = 0: the slope, 1, or a value between them.", CALCULUS)

CORRELATION = _clause(
    "C1", "Cross-correlation",
    "Each output is the sum of the kernel times the window under it, with the kernel not "
    "flipped. Windows start at the top left.", LESSON)
DEFAULTS = _clause(
    "C2", "No padding, stride 1",
    "By default the padding is 0 and the stride 1, and an axis gives n - k + 1 outputs: "
    "3x3 with a 2x2 kernel gives 2x2.", LESSON)
ZERO_PADDING = _clause(
    "C3", "Zero padding",
    "Padding adds zeros. With p of them over both sides, an axis gives n - k + p + 1 outputs.",
    LESSON)
SIZE_KEPT = _clause(
    "C4", "p = k - 1 keeps the size",
    "With p = k - 1 and stride 1 the output has the input's size: 8x8 stays 8x8 for k = 3 with "
    "pad 1, and for k = 5x3 with pad 2,1.", LESSON)
CENTRED = _clause(
    "C5", "Odd kernels are centred",
    "With an odd k and p = k - 1 split evenly, output (i, j) is centred on input (i, j).", LESSON)
STRIDE = _clause(
    "C6", "Stride",
    "Windows are s apart, each axis with its own s, and an axis gives "
    "floor((n - k + p + s) / s) outputs.", LESSON)
LEFTOVER = _clause(
    "C7", "A partial window gives no output",
    "Elements at the far edge that cannot fill a window are left unused.", LESSON)
SIZE_DIVIDED = _clause(
    "C8", "p = k - 1 with a stride",
    "With p = k - 1 an axis gives floor((n - 1 + s) / s) outputs, which is n / s where s divides "
    "n: 8x8 with k = 3, pad 1 and stride 2 gives 4x4.", LESSON)
ASYMMETRIC = _clause(
    "C9", "Asymmetric padding",
    "Each side has its own padding, as an even kernel needs to keep the size.", LESSON)
SAME = _clause(
    "C10", "same, same_lower and valid",
    "same pads just enough for ceil(n / s) outputs, with an odd element after the input; "
    "same_lower puts it before. valid pads nothing.", ONNX)
BIAS = _clause(
    "C11", "Bias", "The bias adds one value to each output channel.", ONNX)
DILATION = _clause(
    "C12", "Dilation", "Kernel taps are d apart, so the kernel spans (k - 1) * d + 1.", ONNX)
GROUPS = _clause(
    "C13", "Groups",
    "Input and output channels are cut into g consecutive blocks, and each output block sees "
    "only its own input block. Depthwise convolution has one input channel a block.", ONNX)
PAD_MODE = _clause(
    "C14", "Reflect, replicate and circular padding",
    "Padding mirrors the input without its edge, repeats the edge, or wraps around. Allowed when "
    "it needs more than one copy of the input: repeating, or refusing.", ONNX)
NEGATIVE_PADDING = _clause(
    "C15", "Negative padding",
    "Allowed: cropping the input (extending the output, if transposed), or refusing.", SUITE)
CONV_GRADIENT = _clause(
    "C16", "Convolution gradients",
    "dx and dw are the adjoints of the convolution in x and in w; dbias sums dy by channel.",
    CALCULUS)

TRANSPOSE = _clause(
    "T1", "Transposed convolution",
    "The adjoint of convolution in its input. The weight is (in, out / groups, kernel...), "
    "padding crops the output, and an axis gives (n - 1) * s + span - p + output_pad outputs.",
    ONNX)
OUTPUT_PAD = _clause(
    "T2", "Output padding",
    "output_pad extends the far side of the output. Allowed when it is at least the stride but "
    "below the dilation: computing, or refusing.", ONNX)
TRANSPOSE_SAME = _clause(
    "T3", "Transposed same",
    "same and same_lower give n * s outputs. An odd element is cropped after the output for same, "
    "and before it for same_lower. If the windows fall short, the far side is extended.", ONNX)

BAD_STRIDE = _clause("E1", "Error: stride", "A stride below 1 is refused.", SUITE)
BAD_DILATION = _clause("E2", "Error: dilation", "A dilation below 1 is refused.", SUITE)
BAD_GROUPS = _clause(
    "E3", "Error: groups",
    "groups is refused if it is below 1 or does not divide the weight's first axis.", SUITE)
BAD_RANK = _clause(
    "E4", "Error: rank", "x and the weight must have the same rank, of 3 or more.", SUITE)
BAD_CHANNELS = _clause(
    "E5", "Error: channels", "x must have the number of channels that the weight expects.", SUITE)
BAD_BIAS = _clause(
    "E6", "Error: bias", "The bias must be 1-D, with one value for each output channel.", SUITE)
BAD_DTYPE = _clause(
    "E7", "Error: mixed dtypes", "x, the weight and the bias must have one dtype.", SUITE)
NO_OUTPUT = _clause(
    "E8", "Error: no window fits",
    "A kernel larger than the padded input gives no output, and nor does padding that crops a "
    "whole transposed output. Allowed: refusing, or an empty result of the right shape.", LESSON)
BAD_OUTPUT_PAD = _clause(
    "E9", "Error: output padding",
    "output_pad is refused if it is negative, or below neither the stride nor the dilation.", ONNX)
BAD_KERNEL = _clause("E10", "Error: empty kernel", "A kernel of length 0 is refused.", SUITE)

EXACT = _clause(
    "N1", "Exact data is exact",
    "Where every partial sum is representable, the result is exact. Allowed where Winograd or FFT "
    "applies: an error of their size, and always under a quarter of the data's unit.", IEEE)
PRECISION = _clause(
    "N2", "Precision",
    "Products use the inputs' full precision, sums are kept in float32 or wider, and the result "
    "is rounded to nearest. Any order of summation is allowed.", IEEE)
SPECIAL = _clause(
    "N3", "Special values",
    "NaN and infinity reach exactly the outputs that depend on them. Allowed: either sign of "
    "zero, flushing subnormals, overflow of a partial sum, and multiplying or skipping padding "
    "and zeros that meet a non-finite weight.", IEEE)
LAYOUT = _clause(
    "N4", "Memory layout", "The result does not depend on how the inputs lie in memory.", SUITE)
UNMODIFIED = _clause("N5", "Inputs are left alone", "A call does not change its inputs.", SUITE)
EMPTY = _clause(
    "N6", "Empty tensors",
    "An empty batch gives an empty output and zero gradients. Allowed when another axis is "
    "empty: computing, or refusing.", SUITE)
# fmt: on
