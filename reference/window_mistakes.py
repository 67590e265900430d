"""The usual ways to misplace a window, whatever is then done with what lies under it."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from typing import Any

from opconform.reference.arrays import Arrays
from opconform.reference.call import Call
from opconform.reference.operator import Mistake
from opconform.reference.window import PAD_MODES, Padding

Model = Callable[[Arrays], Arrays]


def altered(call: Call, **changes: Any) -> Model:
    """The operator with other arguments. It gives nothing if those have no result."""
    other, operator = call.replace(**changes), call.operator
    if operator.nonsense(other) or operator.violation(other):
        return lambda inputs: {}
    return partial(operator.evaluate, other.replace(grad=call.grad and other.out == call.out))


def padding_side(call: Call) -> Iterator[Mistake]:
    for axes in axis_sets(call):
        swapped = _on_axes(call, axes, lambda axis, before, after: (after, before))
        text = "the padding is on the other side"
        yield on_axes(call, axes, Mistake("padding_side", text, _distinct(call, pad=swapped)))


def padding_mode(call: Call) -> Iterator[Mistake]:
    for mode in PAD_MODES if call.padded else ():
        model, vaguer = altered(call, pad_mode=mode), ("the padding is in the wrong mode",)
        yield Mistake("padding_mode", "the padding is ", model, variant=mode, vaguer=vaguer)


def dilation_ignored(call: Call) -> Iterator[Mistake]:
    for axes in axis_sets(call) if max(call.dilation) > 1 else ():
        dilation = tuple(1 if axis in axes else d for axis, d in enumerate(call.dilation))
        same_size = _on_axes(call, axes, lambda i, a, b: (a, b - call.span[i] + call.kernel[i]))
        for pad in (same_size, call.pad):
            model = _distinct(call, dilation=dilation, pad=pad)
            yield on_axes(call, axes, Mistake("dilation_ignored", "the dilation is ignored", model))


def window_shifted(call: Call, text: str = "the window is shifted") -> Iterator[Mistake]:
    for step in (1, -1, 2, -2, 3, -3, 4, -4):
        for axes in axis_sets(call):
            model = _distinct(
                call, pad=_on_axes(call, axes, lambda _, a, b, k=step: (a - k, b + k))
            )
            mistake = Mistake("window_shifted", f"{text} by {step}", model, vaguer=(text,))
            yield on_axes(call, axes, mistake)


def axes_reversed(call: Call, *names: str) -> Iterator[Mistake]:
    for name in names:
        if not isinstance(values := call.options[name], str):
            text = f"the {name} is applied in reverse axis order"
            yield Mistake("axes_reversed", text, _distinct(call, **{name: values[::-1]}))


def axis_sets(call: Call) -> Iterator[tuple[int, ...]]:
    """Every choice of spatial axes, all of them first."""
    for count in (call.rank, *range(1, call.rank)):
        yield from combinations(range(call.rank), count)


def on_axes(call: Call, axes: tuple[int, ...], mistake: Mistake) -> Mistake:
    """The mistake, with a text that names its axes unless it is on all of them."""
    if len(axes) == call.rank:
        return mistake
    where = " and ".join(str(axis + 2) for axis in axes)
    vaguer = (mistake.text, *mistake.vaguer)
    return mistake._replace(text=f"{mistake.text} on axis {where}", vaguer=vaguer)


def _distinct(call: Call, **changes: Any) -> Model:
    """On an axis with one input element, all changes of geometry look alike."""
    other = call.replace(**changes)
    axes = zip(call.size, call.padding, other.padding, call.span, other.span, strict=True)
    if any(n == 1 and (p, k) != (q, j) for n, p, q, k, j in axes):
        return lambda inputs: {}
    return altered(call, **changes)


def _on_axes(call: Call, axes: tuple[int, ...], change: Callable[..., tuple[int, int]]) -> Padding:
    return tuple(change(i, *pair) if i in axes else pair for i, pair in enumerate(call.padding))
