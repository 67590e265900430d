"""What backends answer differently about convolution, and which calls put each question."""

from collections.abc import Iterator

from opconform.reference.call import Call
from opconform.reference.clauses import NO_OUTPUT
from opconform.reference.operators.conv.clauses import BAD_DTYPE
from opconform.reference.questions import DTYPES, GEOMETRY, Question, on_special_values

_MIXED = {"mixed_dtypes": Question(DTYPES, "Convolution with mixed dtypes", "E7")}
CONV = {
    "same_strided": Question(
        GEOMETRY, "pad=same with a stride", "C10", "The odd element goes after"
    ),
    "no_window_fits": Question(GEOMETRY, "A kernel larger than the padded input", "E8"),
    "same_dilated": Question(GEOMETRY, "pad=same with dilation", "C10"),
    "same_lower": Question(GEOMETRY, "pad=same_lower", "C10", "The odd element goes before"),
    "asymmetric": Question(GEOMETRY, "Different padding on each side", "C9"),
    "negative_padding": Question(GEOMETRY, "Negative padding", "C15"),
    "padding_beyond_input": Question(GEOMETRY, "Reflect or circular padding past the input", "C14"),
    "nonfinite_weight_over_padding": on_special_values("A non-finite weight over padding"),
    **_MIXED,
}
TRANSPOSED = {
    "same": Question(GEOMETRY, "Transposed: pad=same", "T3", "n × s outputs"),
    "output_pad_beyond_stride": Question(GEOMETRY, "Transposed: output_pad ≥ stride", "T2"),
    "negative_padding": Question(GEOMETRY, "Transposed: negative padding", "C15"),
    "no_window_fits": Question(GEOMETRY, "Transposed: the whole output cropped", "E8"),
    "nonfinite_weight_over_padding": on_special_values(
        "Transposed: a non-finite weight over inserted zeros"
    ),
    **_MIXED,
}


def asked(call: Call) -> Iterator[str]:
    if broken := call.operator.violation(call):
        yield from {NO_OUTPUT: ["no_window_fits"], BAD_DTYPE: ["mixed_dtypes"]}.get(broken, [])
    elif call.negative:
        yield "negative_padding"
    elif _only_a_window(call):
        # Only an uneven split shows where the odd element goes.
        uneven, dilated, same = not call.symmetric, max(call.dilation) > 1, call.pad == "same"
        applies = {
            "same": same and uneven,
            "same_strided": same and uneven and max(call.stride) > 1 and not dilated,
            "same_dilated": same and dilated,
            "same_lower": call.pad == "same_lower" and uneven and not dilated,
            "asymmetric": uneven and not isinstance(call.pad, str),
        }
        yield from filter(applies.get, call.operator.questions)


def _only_a_window(call: Call) -> bool:
    """Any other feature could be the reason for a refusal, or for a second call."""
    others = (call.bias, call.groups > 1, call.pad_mode != "zeros", 0 in call.x, *call.output_pad)
    return not any(others)
