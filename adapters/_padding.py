"""Padding, as more than one framework spells it."""

from typing import Any

from opconform.cases.case import Case

#: NumPy's names for the modes that repeat the input. JAX, MLX and ONNX use them too.
NUMPY_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def last_axis_first(case: Case) -> tuple[int, ...]:
    """Before and after for the last axis, then for the one before it, as `F.pad` takes them."""
    return tuple(n for pair in reversed(case.padding) for n in pair)


def spread_padding(case: Case) -> list[tuple[int, int]]:
    """For a transposed convolution that pads its spread-out input, where we crop the output."""
    axes = zip(case.span, case.padding, case.output_pad, strict=True)
    return [(k - 1 - before, k - 1 - after + extra) for k, (before, after), extra in axes]


def bad_output_pad(case: Case) -> bool:
    """Whether this is an error case that only a call with an output_pad argument can refuse."""
    return case.violation is not None and case.violation.id == "E9"
