"""What maximum and average pooling share: their windows, and the rules on those."""

from collections.abc import Iterator
from functools import partial
from math import prod
from typing import ClassVar

import numpy as np

from opconform.reference import maths, pooling, window_mistakes
from opconform.reference.arrays import Array, Arrays, Shape, one_hot
from opconform.reference.call import Call, NewValues
from opconform.reference.clauses import (
    BAD_DILATION,
    BAD_KERNEL,
    BAD_STRIDE,
    NO_OUTPUT,
    SUITE,
    Clause,
    topic,
)
from opconform.reference.formats import FORMATS
from opconform.reference.keys import DILATION, PAD, STRIDE, Key, PerAxis, Switch, X
from opconform.reference.operator import Mistake, Operator
from opconform.reference.questions import GEOMETRY, Question
from opconform.reference.window_repairs import repair_window

ONNX = "ONNX operators MaxPool and AveragePool, opset 22"
clause = topic("Pooling windows")

# fmt: off
WINDOWS = clause(
    "W1", "Pooling windows",
    "Each channel is pooled by itself, in windows that are s apart. An axis gives "
    "floor((n + p - span) / s) + 1 outputs. By default the stride is 1 and there is no padding.",
    ONNX)
PADDING = clause(
    "W2", "Pooling with padding",
    "Each side has its own padding, which moves the windows and holds no values.", ONNX)
SAME = clause(
    "W3", "Pooling with same, same_lower and valid",
    "These pad as they do for convolution, and so never by less than 0, as ONNX's formula can. "
    "ceil changes nothing with same or same_lower. With valid it rounds up as it does with no "
    "padding, although ONNX's text has it ignored.", f"{ONNX}; TensorFlow's SAME")
CEIL = clause(
    "W4", "ceil",
    "With ceil an axis gives ceil((n + p - span) / s) + 1 outputs, and the last window is cut "
    "short where the padding ends. Allowed when even the first window is: computing, or refusing.",
    ONNX)
LAST_WINDOW = clause(
    "W5", "The last window under ceil",
    "With ceil, the last window is dropped if it would start after the input.",
    "ONNX operators MaxPool and AveragePool, opset 22; PyTorch's AvgPool1d")
DILATED = clause(
    "W6", "Dilated pooling", "A window's taps are d apart, and it skips what lies between.", ONNX)
ONLY_PADDING = clause(
    "W7", "A window of padding alone",
    "Allowed: refusing; a maximum of -infinity or the lowest finite value; an average of 0, or of "
    "NaN if nothing is counted. Such a window gives no gradient.", SUITE)
NEGATIVE_PADDING = clause(
    "W8", "Pooling with negative padding", "Allowed: cropping the input, or refusing.", SUITE)
# fmt: on


class KernelSize(PerAxis):
    expected = "an integer, or one per axis such as 3x2"
    separator = "x"


KERNEL = KernelSize("kernel", 1, required=True)


class Pool(Operator):
    arguments: ClassVar[tuple[Key, ...]] = (X, KERNEL, STRIDE, PAD, DILATION, Switch("ceil", False))
    kernel = KERNEL
    samples: ClassVar[tuple[str, ...]] = (
        "x=1x1x1 kernel=1",
        "x=2x3x7x8 kernel=3x2 stride=2,3 pad=1:0 dilation=1,2 ceil=yes dtype=float16 grad=yes",
        "x=1x2x4x4x4 kernel=2 pad=same data=masked",
    )
    broken_by: ClassVar = {
        "padding_side": (SAME, PADDING),
        "window_shifted": (SAME, NEGATIVE_PADDING, PADDING),
        "dilation_ignored": (DILATED,),
        "axes_reversed": (),
        "ceil_ignored": (CEIL,),
        "ceil_unasked": (WINDOWS,),
        "last_window_kept": (LAST_WINDOW,),
    }
    questions: ClassVar = {
        "same": Question(GEOMETRY, "Pooling: pad=same", "W3", "The odd element goes after"),
        "asymmetric": Question(GEOMETRY, "Pooling: different padding on each side", "W2"),
        "wide_padding": Question(GEOMETRY, "Pooling: padding wider than half the kernel", "W2"),
        "ceil": Question(GEOMETRY, "Pooling: ceil", "W4"),
        "last_window": Question(
            GEOMETRY, "Pooling: a last window that starts after the input", "W5", "Dropped"
        ),
        "window_beyond_input": Question(GEOMETRY, "Pooling: ceil with too large a kernel", "W4"),
        "only_padding": Question(GEOMETRY, "Pooling: a window of padding alone", "W7"),
        "no_window_fits": Question(GEOMETRY, "Pooling: too large a kernel", "E8"),
        "negative_padding": Question(GEOMETRY, "Pooling: negative padding", "W8"),
    }

    def nonsense(self, call: Call) -> str | None:
        return None if call.rank else f"{call.op} needs an x of (N, C, spatial...)"

    def violation(self, call: Call, device: str = "cpu") -> Clause | None:
        if min(call.stride) < 1:
            return BAD_STRIDE
        if min(call.dilation) < 1:
            return BAD_DILATION
        if min(call.kernel) < 1:
            return BAD_KERNEL
        return NO_OUTPUT if 0 in call.out else None

    def optional(self, call: Call) -> str | None:
        window = call.window
        if window.negative:
            return "negative_padding"
        if 0 in call.x[1:]:
            return "empty_axis"
        if any(span > n for span, n in zip(window.span, window.extent, strict=True)):
            return "window_beyond_input"
        return "only_padding" if window.misses_input else None

    def repair(self, call: Call, reason: Clause | str) -> NewValues:
        if reason != "only_padding":
            return repair_window(call, NO_OUTPUT if reason == "window_beyond_input" else reason)
        axes = zip(call.padding, call.span, strict=True)
        less = tuple((min(a, span // 2), min(b, span // 2)) for (a, b), span in axes)
        return {"pad": less if less != call.padding else ((0, 0),) * call.rank}

    def clauses(self, call: Call) -> Iterator[Clause]:
        applies = {
            WINDOWS: True,
            PADDING: call.padded,
            SAME: isinstance(call.pad, str),
            CEIL: call.ceil,
            LAST_WINDOW: any(drops_last_window(call)),
            DILATED: max(call.dilation) > 1,
            ONLY_PADDING: call.window.misses_input,
            NEGATIVE_PADDING: call.negative,
        }
        return filter(applies.get, applies)

    def form_clause(self, call: Call) -> Clause:
        return LAST_WINDOW if any(drops_last_window(call)) else CEIL if call.ceil else WINDOWS

    def asked(self, call: Call) -> Iterator[str]:
        demand = self.demand(call)
        if demand.question:
            yield demand.question
        elif not (demand.broken or 0 in call.x or max(call.dilation) > 1):
            numbers, dropped = not isinstance(call.pad, str), any(drops_last_window(call))
            wide = any(max(p) > k // 2 for p, k in zip(call.padding, call.kernel, strict=True))
            applies = {
                "same": call.pad == "same" and not (call.symmetric or call.ceil),
                "asymmetric": numbers and not (call.symmetric or call.ceil or wide),
                "wide_padding": numbers and call.symmetric and wide and not call.ceil,
                "ceil": any(call.overhang) and call.symmetric and not (wide or dropped),
                "last_window": numbers and dropped and call.symmetric and not wide,
            }
            yield from filter(applies.get, applies)

    def work(self, call: Call) -> int:
        return prod(call.output_shape) * max(call.window.taps, 0)

    def scratch(self, call: Call) -> int:
        axes = zip(call.padded_shape[2:], call.overhang, strict=True)
        return prod(call.x[:2]) * prod(map(sum, axes))

    def overlap(self, call: Call) -> int:
        """The most windows that hold one element."""
        axes = zip(call.kernel, call.span, call.stride, call.out, strict=True)
        return prod(max(min(k, -(-span // max(s, 1)), n), 1) for k, span, s, n in axes)

    def weights(self, call: Call) -> Array | float:
        """The most that one element counts for in each window."""
        return 1.0

    def summands(self, call: Call, inputs: Arrays, name: str, index: Shape) -> Array:
        weights = self.weights(call)
        if name == "y":
            chosen = one_hot(call.output_shape, index) * weights
            return inputs["x"] * pooling.spread(chosen, call.window)
        return inputs["dy"] * weights * pooling.total(one_hot(call.x, index), call.window)

    def mistakes(self, call: Call) -> Iterator[Mistake]:
        def with_last_window(value: float, inputs: Arrays) -> Arrays:
            extra = tuple((0, int(dropped)) for dropped in drops_last_window(call))
            y = self.evaluate(call.replace(grad=False), inputs)["y"]
            return {"y": maths.pad(y, extra, value=value)}

        other_rounding = window_mistakes.altered(call, ceil=not call.ceil)
        if call.ceil:
            yield Mistake("ceil_ignored", "ceil is ignored", other_rounding)
        else:
            yield Mistake("ceil_unasked", "the output's size is rounded up", other_rounding)
        lowest = -FORMATS[call.dtype].largest
        for value in (-np.inf, lowest, 0, np.nan) if any(drops_last_window(call)) else ():
            text = "a last window that starts after the input is kept"
            yield Mistake("last_window_kept", text, partial(with_last_window, float(value)))
        yield from window_mistakes.padding_side(call)
        yield from window_mistakes.dilation_ignored(call)
        yield from window_mistakes.window_shifted(call)
        yield from window_mistakes.axes_reversed(call, "kernel", "stride", "dilation")


def drops_last_window(call: Call) -> list[bool]:
    """On each axis, whether rounding up gives a window that starts after the input."""
    return [call.ceil and n > 0 for n in call.window.leftover]


def counts(call: Call, padding: float = 0, beyond: float = 0) -> Array:
    """The input elements in each window, with each of padding, or beyond it, counting so much."""
    window = call.window
    marks = pooling.padded(
        np.ones((*np.minimum(call.x[:2], 1), *window.size)), window, padding, beyond
    )
    return pooling.pool(np.add, marks, window)
