"""The usual ways to get a convolution wrong, transposed or not."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from math import prod
from typing import Any

import numpy as np

from opconform.reference.call import PAD_MODES, Array, Arrays, Call, Padding
from opconform.reference.operator import Mistake, Operator

Model = Callable[[Arrays], Arrays]


def conv_mistakes(call: Call, operator: Operator) -> Iterator[Mistake]:
    def altered(**changes: Any) -> Model:
        """The operator with other arguments."""
        other = replace(call, **changes)
        if operator.violation(other) or (other.negative and other.pad_mode != "zeros"):
            return lambda inputs: {}
        return partial(operator.evaluate, replace(other, grad=call.grad and other.out == call.out))

    def distinct(**changes: Any) -> Model:
        """On an axis with one input element, all changes of geometry look alike."""
        other = replace(call, **changes)
        axes = zip(call.size, call.padding, other.padding, call.span, other.span, strict=True)
        if any(n == 1 and (p, k) != (q, j) for n, p, q, k, j in axes):
            return lambda inputs: {}
        return altered(**changes)

    def bias_times(factor: int, inputs: Arrays) -> Arrays:
        return operator.evaluate(call, inputs | {"bias": factor * inputs["bias"]})

    rearranged = partial(_rearranged, partial(operator.evaluate, call))
    if call.bias is not None:
        yield Mistake("bias_missing", "the bias is not added", partial(bias_times, 0), local=True)
        yield Mistake("bias_twice", "the bias is added twice", partial(bias_times, 2), local=True)
    for axes, where in _axis_sets(call):
        swapped = _on_axes(call, axes, lambda axis, before, after: (after, before))
        yield Mistake(
            "padding_side", f"the padding is on the other side{where}", distinct(pad=swapped)
        )
    for mode in PAD_MODES if call.padded and not call.transposed else ():
        yield Mistake("padding_mode", "the padding is ", altered(pad_mode=mode), variant=mode)
    for axes, where in _axis_sets(call):
        if any(call.size[axis] == 1 < call.kernel[axis] for axis in axes):
            continue
        flip = partial(np.flip, axis=tuple(axis + 2 for axis in axes))
        yield Mistake("kernel_flipped", f"the kernel is flipped{where}", rearranged("w", flip))
    if call.rank > 1 and call.w[-1] == call.w[-2]:
        text = "the kernel's last two axes are swapped"
        yield Mistake("kernel_transposed", text, rearranged("w", lambda w: w.swapaxes(-1, -2)))
    for axes, where in _axis_sets(call) if max(call.dilation) > 1 else ():
        dilation = tuple(1 if axis in axes else d for axis, d in enumerate(call.dilation))
        same_size = _on_axes(call, axes, lambda i, a, b: (a, b - call.span[i] + call.kernel[i]))
        for pad in (same_size, call.pad):
            text = f"the dilation is ignored{where}"
            yield Mistake("dilation_ignored", text, distinct(dilation=dilation, pad=pad))
    for name, side in {"x": "input", "y": "output"}.items() if call.groups > 1 else ():
        for how, order in _GROUP_ORDERS.items():
            text = f"the groups are permuted: their {side} channels are {how}"
            yield Mistake("groups_permuted", text, rearranged(name, partial(order, call.groups)))
    for step in (1, -1, 2, -2, 3, -3, 4, -4):
        for axes, where in _axis_sets(call):
            moved = _on_axes(call, axes, lambda _, a, b, k=step: (a - k, b + k))
            yield Mistake(
                "window_shifted", f"the window is shifted by {step}{where}", distinct(pad=moved)
            )
    if any(call.output_pad):
        yield Mistake(
            "output_pad_ignored", "output_pad is ignored", altered(output_pad=(0,) * call.rank)
        )
    for name in ("stride", "dilation"):
        reverse = {name: getattr(call, name)[::-1]}
        yield Mistake(
            "axes_reversed", f"the {name} is applied in reverse axis order", distinct(**reverse)
        )


def _axis_sets(call: Call) -> Iterator[tuple[tuple[int, ...], str]]:
    """Every choice of spatial axes, all of them first, with its description."""
    yield tuple(range(call.rank)), ""
    for count in range(1, call.rank):
        for axes in combinations(range(call.rank), count):
            yield axes, " on axis " + " and ".join(str(axis + 2) for axis in axes)


def _on_axes(call: Call, axes: tuple[int, ...], change: Callable[..., tuple[int, int]]) -> Padding:
    return tuple(change(i, *pair) if i in axes else pair for i, pair in enumerate(call.padding))


def _rearranged(evaluate: Model, name: str, move: Callable[[Array], Array]) -> Model:
    """The operator with the elements of x, w or y moved about, and gradients to match."""

    def back(array: Array) -> Array:
        places = move(np.arange(array.size, dtype=float).reshape(array.shape))
        return array.ravel()[places.ravel().argsort()].reshape(array.shape)

    def model(inputs: Arrays) -> Arrays:
        if name == "y":
            values = evaluate(inputs | ({"dy": back(inputs["dy"])} if "dy" in inputs else {}))
            return values | {"y": move(values["y"])}
        values = evaluate(inputs | {name: move(inputs[name])})
        return {key: back(value) if key == f"d{name}" else value for key, value in values.items()}

    return model


def _blocks(count: int, array: Array) -> Array:
    return array.reshape(len(array), count, array.shape[1] // count, prod(array.shape[2:]))


_GROUP_ORDERS: dict[str, Callable[[int, Array], Array]] = {
    "in reverse order": lambda g, a: _blocks(g, a)[:, ::-1].reshape(a.shape),
    "one group late": lambda g, a: np.roll(_blocks(g, a), 1, axis=1).reshape(a.shape),
    "one group early": lambda g, a: np.roll(_blocks(g, a), -1, axis=1).reshape(a.shape),
    "interleaved": lambda g, a: _blocks(g, a).swapaxes(1, 2).reshape(a.shape),
    "de-interleaved": lambda g, a: _blocks(a.shape[1] // g, a).swapaxes(1, 2).reshape(a.shape),
}
