"""The questions on which backends differ, and which cases put them."""

from functools import cache
from typing import NamedTuple

from opconform.reports import lines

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
    #: Most questions count only cases on exact data, where rounding cannot blur the answer.
    any_data: bool = False


def _special(title: str, clause: str = "N3") -> Question:
    return Question(NUMBERS, title, clause, any_data=True)


#: By the name that result rows give them, if they give one.
QUESTIONS = {
    "same_strided": Question(
        GEOMETRY, "pad=same with a stride", "C10", "The odd element goes after"
    ),
    "no_window_fits": Question(GEOMETRY, "A kernel larger than the padded input", "E8"),
    "same_dilated": Question(GEOMETRY, "pad=same with dilation", "C10"),
    "same_lower": Question(GEOMETRY, "pad=same_lower", "C10", "The odd element goes before"),
    "asymmetric": Question(GEOMETRY, "Different padding on each side", "C9"),
    "negative_padding": Question(GEOMETRY, "Negative padding", "C15"),
    "padding_beyond_input": Question(GEOMETRY, "Reflect or circular padding past the input", "C14"),
    "empty_axis": Question(GEOMETRY, "An empty axis other than the batch", "N6"),
    "same_transposed": Question(GEOMETRY, "Transposed: pad=same", "T3", "n × s outputs"),
    "output_pad_beyond_stride": Question(GEOMETRY, "Transposed: output_pad ≥ stride", "T2"),
    "negative_padding_transposed": Question(GEOMETRY, "Transposed: negative padding", "C15"),
    "no_window_fits_transposed": Question(GEOMETRY, "Transposed: the whole output cropped", "E8"),
    "prelu_mixed": Question(
        DTYPES, "PReLU with mixed float16 and float32", "P6", "Computed, in x's dtype"
    ),
    "conv_mixed": Question(DTYPES, "Convolution with mixed dtypes", "E7"),
    **{
        f"prelu_{dtype}": Question(DTYPES, f"PReLU in {dtype}", "P8")
        for dtype in ("bfloat16", "float64", "int32")
    },
    "gradient_at_zero": Question(NUMBERS, "PReLU's gradient at x = 0", "P13"),
    "gradient_at_nan": _special("PReLU's gradient at x = NaN", "P13"),
    "nonfinite_slope_at_zero": _special("PReLU at x = 0 with a non-finite slope"),
    "nonfinite_weight_over_padding": _special("A non-finite weight over padding"),
    "nonfinite_weight_over_padding_transposed": _special(
        "Transposed: a non-finite weight over inserted zeros"
    ),
    "subnormals": _special("Subnormal numbers"),
    "algorithm": _special("Errors that only the algorithm explains", "N1"),
}

_CHOICES = {
    "empty": "An empty result",
    "slope": "The slope",
    "one": "1",
    "zero": "0",
    "between": "Between the slope and 1",
    "nan": "NaN",
    "skips": "Skips the zeros",
    "varies": "Varies within one call",
    "flushed": "Flushed to zero",
    "fft": "As large as an FFT kernel's",
    "winograd": "As large as a Winograd kernel's",
    "winograd_or_fft": "As large as a Winograd or FFT kernel's",  # in results of 0.1.0
}


def choice_words(convention: str) -> str:
    choice = convention.partition("=")[2]
    return _CHOICES.get(choice, choice.capitalize())


def variant(name: str, line: str) -> str:
    """Frameworks often answer differently for a transposed convolution."""
    transposed = f"{name}_transposed"
    return transposed if transposed in QUESTIONS and line.startswith("conv_transpose") else name


def asked(line: str, clauses: str, failed: bool) -> list[str]:
    """The questions that a case on exact data puts."""
    pad = lines.value(line, "pad")
    dtype = "" if "w_dtype" in line else lines.dtype(line)
    names = _asked(pad if pad[:1].isalpha() else "", dtype, clauses, failed)
    return [variant(name, line) for name in names]


@cache
def _asked(pad: str, dtype: str, clauses: str, failed: bool) -> list[str]:
    first, *others = clauses.split()
    uneven, dilated = "C9" in others, "C12" in others
    telling = uneven or failed  # Only an uneven split shows where the odd element goes.
    # These features could be the reason for a refusal, or for a second call.
    plain = {"C11", "C13", "C14", "C15", "N6", "T2"}.isdisjoint(others)
    conv = first == "C1" and plain
    applies = {
        "same_strided": conv and pad == "same" and "C6" in others and telling and not dilated,
        "same_dilated": conv and pad == "same" and dilated,
        "same_lower": conv and pad == "same_lower" and telling and not dilated,
        "same_transposed": first == "T1" and plain and pad == "same" and telling,
        "asymmetric": conv and not pad and uneven,
        "no_window_fits": first == "E8",
        "negative_padding": "C15" in others,
        "prelu_mixed": first == "P1" and "P6" in others,
        "conv_mixed": first == "E7",
        f"prelu_{dtype}": first == "P8",
    }
    return [name for name in QUESTIONS if applies.get(name)]
