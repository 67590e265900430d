"""`assert_conforms`: the reference and its bounds, for a user's own tests and arrays."""

import re
from dataclasses import replace
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy the name "bfloat16".
import numpy as np

from opconform.case import Case, call_of, shape_text
from opconform.errors import UsageError, unknown
from opconform.judge.outcome import Returned
from opconform.judge.verdict import judge_values
from opconform.reference.bounds import Expectation
from opconform.reference.call import Array, Arrays
from opconform.reference.formats import FORMATS
from opconform.reference.operators import CLAUSES, OPERATORS
from opconform.results import Row
from opconform.syntax import make_case

_ARGUMENTS = ("stride", "pad", "pad_mode", "output_pad", "dilation", "groups")


def assert_conforms(
    op: str,
    actual: Any,
    x: Any,
    w: Any = None,
    bias: Any = None,
    *,
    dy: Any = None,
    dtype: Any = None,
    **arguments: Any,
) -> None:
    """Raise AssertionError, with a diagnosis, unless `actual` is a correct result of `op`.

    `op` is "prelu", "conv" or "conv_transpose", and `arguments` are those of its function in
    `opconform.reference`. `actual` is the output, or a function to call as `actual(x, w[, bias])`.
    With `dy`, it is or returns (y, dx, dw[, dbias]). Tensors are NumPy's or a framework's, in
    (N, C, spatial...) order. `dtype` is the precision that is expected, by default that of x.
    """
    __tracebackhide__ = True
    given = {"x": x, "w": w, "bias": bias, "dy": dy}
    inputs = {name: _values(name, tensor) for name, tensor in given.items() if tensor is not None}
    if op == "prelu" and w is not None:
        inputs["w"] = np.atleast_1d(inputs["w"])
    case = _describe(op, inputs, _precision(dtype, x, w), arguments)
    if callable(actual):  # Called last, since it may work in place.
        actual = actual(*(given[name] for name in case.operands))

    names = list(case.operator.outputs(case))
    if case.grad and not (isinstance(actual, tuple | list) and len(actual) == len(names)):
        raise UsageError(f"with dy, the result must be ({', '.join(names)})")
    outputs = zip(names, actual if case.grad else [actual], strict=True)
    arrays = {name: _values(name, tensor) for name, tensor in outputs}
    if case.grad and op == "prelu":
        arrays["dw"] = np.atleast_1d(arrays["dw"])
    row = _judge(case, inputs, Returned(arrays, dict.fromkeys(names, case.dtype)))
    if row["status"] != "pass":
        clause = CLAUSES[row["clause"]]
        lines = [
            f"{row['status']}: {row['message']}",
            f"  call:      {call_of(case.line)}",
            f"  clause:    {clause.id} {clause.title}: {clause.text}",
            *([f"  diagnosis: {row['explanation']}"] if "explanation" in row else []),
        ]
        raise AssertionError("\n".join(lines))


def _describe(op: str, inputs: Arrays, dtype: str, arguments: dict[str, Any]) -> Case:
    if op not in OPERATORS:
        raise unknown("operator", str(op), OPERATORS)
    operator = OPERATORS[op]
    keys = [*(key for key in _ARGUMENTS if key in operator.keys), *operator.options]
    for name in inputs.keys() & {"w", "bias"} - set(operator.keys):
        raise UsageError(f"{op} takes no {name}")
    if "w" in operator.keys and "w" not in inputs:
        raise UsageError(f"{op} needs w")
    for key in arguments.keys() - keys:
        raise unknown("argument", key, keys) if keys else UsageError(f"{op} takes no {key}")
    shapes = {name: array.shape for name, array in inputs.items() if name != "dy"}
    case = make_case(op, **shapes, **arguments, dtype=dtype, grad="dy" in inputs)
    if case.violation and not case.computable:
        raise UsageError(f"`{case}` has no result. {case.violation.id}: {case.violation.text}")
    if case.grad and inputs["dy"].shape != case.output_shape:
        raise UsageError(
            f"dy is {shape_text(inputs['dy'].shape)}, but y is {shape_text(case.output_shape)}"
        )
    return replace(case, data="real")


def _judge(case: Case, inputs: Arrays, returned: Returned) -> Row:
    """A kernel may convert an array that is wider than its dtype, or use it as it is."""
    with np.errstate(all="ignore"):
        converted = {name: array.astype(case.dtype).astype(float) for name, array in inputs.items()}
        row = judge_values(case, Expectation(case, converted, "any"), returned)
        if row["status"] == "wrong_value" and not all(
            np.array_equal(converted[k], inputs[k], equal_nan=True) for k in inputs
        ):
            as_given = judge_values(case, Expectation(case, inputs, "any"), returned)
            return as_given if as_given["status"] == "pass" else row
    return row


def _precision(dtype: Any, *tensors: Any) -> str:
    """Every framework's dtypes have the usual name somewhere in their text."""
    kinds = [getattr(tensor, "dtype", "") for tensor in tensors] if dtype is None else [dtype]
    for kind in kinds:
        if match := re.search(r"b?float\d+", str(kind).lower()):
            if match[0] not in FORMATS:
                raise unknown("dtype", match[0], FORMATS)
            return match[0]
    raise UsageError(f"cannot tell the precision: give dtype, one of {', '.join(FORMATS)}")


def _values(name: str, tensor: Any) -> Array:
    """A float64 copy. `tolist` works for bfloat16, on any device, and under autograd."""
    try:
        if tensor is None or "complex" in str(getattr(tensor, "dtype", "")):
            raise TypeError("it does not hold real numbers")
        if isinstance(tensor, np.ndarray) or not hasattr(tensor, "tolist"):
            return np.asarray(tensor).astype(float)
        return np.array(tensor.tolist(), float).reshape(tuple(tensor.shape))
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} is a {type(tensor).__name__}, not an array: {error}") from None
