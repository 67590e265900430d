"""From arguments as people write them to a `Call` with one value per axis."""

from collections.abc import Sequence
from operator import index
from typing import Any, TypeVar

import numpy as np

from opconform.reference.call import NAMED_PADDING, PAD_MODES, Array, Arrays, Call, Shape
from opconform.reference.operators import OPERATORS

Pad = int | str | Sequence[int | Sequence[int]]
C = TypeVar("C", bound=Call)


def describe(kind: type[C], op: str, x: Shape, w: Shape = (), **arguments: Any) -> C:
    """Fill in defaults. Arguments that mean nothing raise ValueError; invalid calls do not."""
    operator, dtype = OPERATORS[op], arguments.setdefault("dtype", "float32")
    if dtype not in operator.dtypes:
        raise ValueError(f"the spec covers {op} in {', '.join(operator.dtypes)}, not in {dtype}")
    arguments = {
        "w_dtype": dtype,
        "bias_dtype": dtype,
        "weighted": "w" in operator.keys,
    } | arguments
    arguments["options"] = {key: arguments.pop(key, v) for key, v in operator.options.items()}
    if arguments.get("bias") is None:
        arguments["bias_dtype"] = dtype
    if "stride" not in operator.keys:
        return kind(op, x, w, **arguments)

    rank = max(len(x) - 2, 0)
    for name, default in (("stride", 1), ("dilation", 1), ("output_pad", 0)):
        arguments[name] = tuple(map(index, _per_axis(name, arguments.get(name, default), rank)))
    pad = arguments.get("pad", 0)
    if not isinstance(pad, str):
        arguments["pad"] = tuple(map(_pair, _per_axis("pad", pad, rank)))
    elif pad.lower() in NAMED_PADDING:
        arguments["pad"] = pad.lower()
    else:
        raise ValueError(
            f"pad is {pad!r}; give {', '.join(NAMED_PADDING)}, an integer, or for each axis an "
            "integer or a (before, after) pair, as in [(0, 1), 2]"
        )
    call = kind(op, x, w, **arguments)

    if call.pad_mode not in PAD_MODES:
        raise ValueError(f"pad_mode is {call.pad_mode!r}; the modes are {', '.join(PAD_MODES)}")
    if call.pad_mode != "zeros" and (call.negative or 0 in call.size):
        raise ValueError(
            f"pad_mode={call.pad_mode} needs an input to repeat and no negative padding"
        )
    return call


def as_arrays(op: str, tensors: dict[str, Any]) -> Arrays:
    """Inputs or outputs, by name. A PReLU's one slope, and its gradient, may be plain numbers."""
    arrays = {name: _as_array(name, tensor) for name, tensor in tensors.items()}
    slopes = arrays.keys() & {"w", "dw"} if op == "prelu" else ()
    return arrays | {name: np.atleast_1d(arrays[name]) for name in slopes}


def _as_array(name: str, tensor: Any) -> Array:
    """A float64 copy. `tolist` works for bfloat16, on any device, and under autograd."""
    try:
        if isinstance(tensor, np.ndarray) or not hasattr(tensor, "tolist"):
            array = np.asarray(tensor)
        else:
            array = np.array(tensor.tolist()).reshape(tuple(tensor.shape))
        if array.dtype.kind in "cOSU":
            raise TypeError("it does not hold real numbers")
        return array.astype(float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} is a {type(tensor).__name__}, not an array: {error}") from None


def _per_axis(name: str, value: Any, rank: int) -> list[Any]:
    values = list(value) if hasattr(value, "__len__") else [value]
    if len(values) not in (1, rank):
        raise ValueError(f"{name} has {len(values)} values, but x has {rank} spatial axes")
    return values * rank if len(values) == 1 else values


def _pair(value: Any) -> tuple[int, int]:
    before, after = value if hasattr(value, "__len__") else (value, value)
    return index(before), index(after)
