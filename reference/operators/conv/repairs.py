"""Making a convolution that may be refused into one that may not, transposed or not."""

from typing import Any

from opconform.reference.call import Call, Shape
from opconform.reference.clauses import Clause
from opconform.reference.operator import one_dtype
from opconform.reference.operators.conv import clauses


def conv_repair(call: Call, reason: Clause | str) -> dict[str, Any]:
    match reason:
        case clauses.BAD_RANK if not call.rank:
            x = (call.batch, call.in_channels, 1)
            return {"x": x, "stride": (1,), "dilation": (1,), "output_pad": (0,), "pad": ((0, 0),)}
        case clauses.BAD_RANK:
            return {"w": (*call.w, 1, 1)[:2] + call.kernel}
        case clauses.BAD_STRIDE:
            return {"stride": _positive(call.stride)}
        case clauses.BAD_DILATION:
            return {"dilation": _positive(call.dilation)}
        case clauses.BAD_GROUPS if call.groups < 1:
            return {"groups": 1}
        case clauses.BAD_GROUPS:
            return {"w": (max(call.w[0] // call.groups, 1) * call.groups, *call.w[1:])}
        case clauses.BAD_CHANNELS:
            channels = call.w[0] if call.transposed else call.w[1] * call.groups
            return {"x": (call.batch, channels, *call.size)}
        case clauses.BAD_KERNEL:
            return {"w": call.w[:2] + _positive(call.kernel)}
        case clauses.BAD_BIAS:
            return {"bias": (call.out_channels,)}
        case clauses.BAD_DTYPE:
            return one_dtype(call.dtype)
        case clauses.NO_OUTPUT if 0 not in call.size and not call.negative:
            return _with_output(call)
        case "negative_padding" | clauses.NO_OUTPUT if call.negative:
            return {"pad": tuple((max(a, 0), max(b, 0)) for a, b in call.padding)}
        case "padding_beyond_input":
            most = [n - (call.pad_mode == "reflect") for n in call.size]
            pairs = zip(call.padding, most, strict=True)
            return {"pad": tuple((min(a, n), min(b, n)) for (a, b), n in pairs)}
        case _:
            return {"x": call.x[:1] + _positive(call.x[1:]), "w": _positive(call.w)}


def _with_output(call: Call) -> dict[str, Any]:
    """Shorten the kernel until it fits, or stop cropping an axis that is cropped away."""
    if call.transposed:
        axes = zip(call.padding, call.out, strict=True)
        return {"pad": tuple(pair if length else (0, 0) for pair, length in axes)}
    windows = zip(call.kernel, call.size, call.padding, call.dilation, strict=True)
    kernel = tuple(min(k, (n + sum(pair) - 1) // d + 1) for k, n, pair, d in windows)
    return {"w": call.w[:2] + kernel}


def _positive(values: Shape) -> Shape:
    return tuple(max(n, 1) for n in values)
