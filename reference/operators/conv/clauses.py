"""The clauses on convolution. The error clauses hold for a transposed one too."""

from opconform.reference.clauses import CALCULUS, LESSON, SUITE, invalid, topic

ONNX = "ONNX operators Conv, ConvTranspose and Pad"

clause = topic("Convolution")

# fmt: off
CORRELATION = clause(
    "C1", "Cross-correlation",
    "Each output is the sum of the kernel times the window under it, with the kernel not "
    "flipped. Windows start at the top left.", LESSON)
DEFAULTS = clause(
    "C2", "No padding, stride 1",
    "By default the padding is 0 and the stride 1, and an axis gives n - k + 1 outputs: "
    "3x3 with a 2x2 kernel gives 2x2.", LESSON)
ZERO_PADDING = clause(
    "C3", "Zero padding",
    "Padding adds zeros. With p of them over both sides, an axis gives n - k + p + 1 outputs.",
    LESSON)
SIZE_KEPT = clause(
    "C4", "p = k - 1 keeps the size",
    "With p = k - 1 and stride 1 the output has the input's size: 8x8 stays 8x8 for k = 3 with "
    "pad 1, and for k = 5x3 with pad 2,1.", LESSON)
CENTRED = clause(
    "C5", "Odd kernels are centred",
    "With an odd k and p = k - 1 split evenly, output (i, j) is centred on input (i, j).", LESSON)
STRIDE = clause(
    "C6", "Stride",
    "Windows are s apart, each axis with its own s, and an axis gives "
    "floor((n - k + p + s) / s) outputs.", LESSON)
LEFTOVER = clause(
    "C7", "A partial window gives no output",
    "Elements at the far edge that cannot fill a window are left unused.", LESSON)
SIZE_DIVIDED = clause(
    "C8", "p = k - 1 with a stride",
    "With p = k - 1 an axis gives floor((n - 1 + s) / s) outputs, which is n / s where s divides "
    "n: 8x8 with k = 3, pad 1 and stride 2 gives 4x4.", LESSON)
ASYMMETRIC = clause(
    "C9", "Asymmetric padding",
    "Each side has its own padding, as an even kernel needs to keep the size.", LESSON)
SAME = clause(
    "C10", "same, same_lower and valid",
    "same pads just enough for ceil(n / s) outputs, with an odd element after the input; "
    "same_lower puts it before. valid pads nothing.", ONNX)
BIAS = clause(
    "C11", "Bias", "The bias adds one value to each output channel.", ONNX)
DILATION = clause(
    "C12", "Dilation", "Kernel taps are d apart, so the kernel spans (k - 1) * d + 1.", ONNX)
GROUPS = clause(
    "C13", "Groups",
    "Input and output channels are cut into g consecutive blocks, and each output block sees "
    "only its own input block. Depthwise convolution has one input channel a block.", ONNX)
PAD_MODE = clause(
    "C14", "Reflect, replicate and circular padding",
    "Padding mirrors the input without its edge, repeats the edge, or wraps around. Allowed when "
    "it needs more than one copy of the input: repeating, or refusing.", ONNX)
NEGATIVE_PADDING = clause(
    "C15", "Negative padding",
    "Allowed: cropping the input (extending the output, if transposed), or refusing.", SUITE)
GRADIENT = clause(
    "C16", "Convolution gradients",
    "dx and dw are the adjoints of the convolution in x and in w; dbias sums dy by channel.",
    CALCULUS)

BAD_GROUPS = invalid(
    "E3", "Error: groups",
    "groups is refused if it is below 1 or does not divide the weight's first axis.", SUITE)
BAD_RANK = invalid(
    "E4", "Error: rank", "x and the weight must have the same rank, of 3 or more.", SUITE)
BAD_CHANNELS = invalid(
    "E5", "Error: channels", "x must have the number of channels that the weight expects.", SUITE)
BAD_BIAS = invalid(
    "E6", "Error: bias", "The bias must be 1-D, with one value for each output channel.", SUITE)
BAD_DTYPE = invalid(
    "E7", "Error: mixed dtypes", "x, the weight and the bias must have one dtype.", SUITE)
# fmt: on
