"""Making a window that may be refused into one that may not."""

from opconform.reference import clauses
from opconform.reference.arrays import Shape
from opconform.reference.call import Call, NewValues
from opconform.reference.clauses import Clause


def repair_window(call: Call, reason: Clause | str) -> NewValues:
    window = call.window
    match reason:
        case clauses.BAD_STRIDE:
            return {"stride": positive(window.stride)}
        case clauses.BAD_DILATION:
            return {"dilation": positive(window.dilation)}
        case clauses.BAD_KERNEL:
            return call.with_kernel(positive(window.kernel))
        case "negative_padding" | clauses.NO_OUTPUT if window.negative:
            return {"pad": tuple((max(a, 0), max(b, 0)) for a, b in window.padding)}
        case clauses.NO_OUTPUT if 0 not in window.size and window.transposed:
            axes = zip(window.padding, window.out, strict=True)
            return {"pad": tuple(pair if length else (0, 0) for pair, length in axes)}
        case clauses.NO_OUTPUT if 0 not in window.size:
            return call.with_kernel(map(min, window.kernel, window.largest_kernel))
        case "padding_beyond_input":
            pairs = zip(window.padding, window.copies_limit(call.pad_mode), strict=True)
            return {"pad": tuple((min(a, n), min(b, n)) for (a, b), n in pairs)}
        case _:
            return {"x": call.x[:1] + positive(call.x[1:])}


def positive(values: Shape) -> Shape:
    return tuple(max(n, 1) for n in values)
