"""The questions on which backends differ, and which cases put them."""

from collections.abc import Iterator
from typing import NamedTuple

GEOMETRY = "Padding and shapes"
DTYPES = "Dtypes"
NUMBERS = "Gradients and special values"
ERRORS = "Errors"


class Question(NamedTuple):
    section: str
    title: str
    clause: str
    #: What a correct result shows, where the result row names no convention.
    computed: str = "Computed"


#: By the name that result rows give them, if they give one.
QUESTIONS = {
    "same_strided": Question(GEOMETRY, "same with a stride", "C10", "The odd element goes after"),
    "same_dilated": Question(GEOMETRY, "same with dilation", "C10", "Pads for the dilated kernel"),
    "same_lower": Question(GEOMETRY, "same_lower", "C10", "The odd element goes before"),
    "same_transposed": Question(
        GEOMETRY, "Transposed same", "T3", "n × s outputs, the odd element cropped after"
    ),
    "asymmetric": Question(GEOMETRY, "Different padding on each side", "C9"),
    "no_window_fits": Question(GEOMETRY, "A kernel larger than the padded input", "E8"),
    "negative_padding": Question(GEOMETRY, "Negative padding", "C15"),
    "padding_beyond_input": Question(GEOMETRY, "Reflect or circular padding past the input", "C14"),
    "output_pad_beyond_stride": Question(GEOMETRY, "output_pad as large as the stride", "T2"),
    "empty_axis": Question(GEOMETRY, "An empty axis other than the batch", "N6"),
    "prelu_mixed": Question(
        DTYPES, "PReLU with mixed float16 and float32", "P6", "Computed, in x's dtype"
    ),
    "conv_mixed": Question(DTYPES, "Convolution with mixed dtypes", "E7"),
    **{
        f"prelu_{dtype}": Question(DTYPES, f"PReLU in {dtype}", "P8")
        for dtype in ("bfloat16", "float64", "int32")
    },
    "gradient_at_zero": Question(NUMBERS, "PReLU's gradient at x = 0", "P13"),
    "gradient_at_nan": Question(NUMBERS, "PReLU's gradient at x = NaN", "P13"),
    "nonfinite_slope_at_zero": Question(NUMBERS, "PReLU at x = 0 with a non-finite slope", "N3"),
    "nonfinite_weight_over_padding": Question(NUMBERS, "A non-finite weight over padding", "N3"),
    "subnormals": Question(NUMBERS, "Subnormal numbers", "N3"),
    "algorithm": Question(NUMBERS, "Inexact results from exact data", "N1"),
}

#: The conventions that rows record, in words. Any other is shown as it is recorded.
CHOICES = {
    "no_window_fits=empty": "An empty result",
    "negative_padding=computed": "Crops",
    "padding_beyond_input=computed": "Repeats the input",
    "gradient_at_zero=slope": "The slope",
    "gradient_at_zero=one": "1",
    "gradient_at_zero=between": "Between the slope and 1",
    "gradient_at_nan=slope": "The slope",
    "gradient_at_nan=one": "1",
    "gradient_at_nan=nan": "NaN",
    "nonfinite_slope_at_zero=zero": "0",
    "nonfinite_slope_at_zero=nan": "NaN",
    "nonfinite_weight_over_padding=skips": "Skips the padding",
    "nonfinite_weight_over_padding=nan": "NaN: it multiplies the padding",
    "subnormals=flushed": "Flushed to zero",
    "algorithm=winograd_or_fft": "Errors the size of a Winograd or FFT kernel's",
}


def asked(op: str, pad: str, dtype: str, clauses: list[str]) -> Iterator[str]:
    """The questions that a case on exact data puts, whatever came of it."""
    first, has = clauses[0], set(clauses).issuperset
    # Other features could be the reason for a failure, or for a second call.
    plain = not {"C11", "C13", "C14", "C15", "N6"} & set(clauses)
    conv = first == "C1" and plain
    applies = {
        "same_strided": conv and pad == "same" and has({"C6", "C9"}) and not has({"C12"}),
        "same_dilated": conv and pad == "same" and has({"C12"}),
        "same_lower": conv and pad == "same_lower" and has({"C9"}) and not has({"C12"}),
        "same_transposed": first == "T1" and plain and pad == "same" and has({"C9"}),
        "asymmetric": conv and not pad and has({"C9"}),
        "no_window_fits": first == "E8" and op == "conv",
        "negative_padding": first == "C1" and has({"C15"}),
        "prelu_mixed": first == "P1" and has({"P6"}),
        "conv_mixed": first == "E7",
        f"prelu_{dtype}": first == "P8" and dtype not in ("float16", "float32", "mixed"),
    }
    return filter(applies.get, applies)
