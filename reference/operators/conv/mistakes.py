"""The usual ways to get a convolution wrong, transposed or not."""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod

import numpy as np

from opconform.reference import window_mistakes as window
from opconform.reference.arrays import Array, Arrays
from opconform.reference.call import Call
from opconform.reference.operator import Mistake
from opconform.reference.window_mistakes import Model


def conv_mistakes(call: Call) -> Iterator[Mistake]:
    def bias_times(factor: int, inputs: Arrays) -> Arrays:
        return call.operator.evaluate(call, inputs | {"bias": factor * inputs["bias"]})

    rearranged = partial(_rearranged, partial(call.operator.evaluate, call))
    if call.bias is not None:
        yield Mistake("bias_missing", "the bias is not added", partial(bias_times, 0), local=True)
        yield Mistake("bias_twice", "the bias is added twice", partial(bias_times, 2), local=True)
    yield from window.padding_side(call)
    if not call.transposed:
        yield from window.padding_mode(call)
    for axes in window.axis_sets(call):
        if not any(call.size[axis] == 1 < call.kernel[axis] for axis in axes):
            model = rearranged("w", partial(np.flip, axis=tuple(axis + 2 for axis in axes)))
            flipped = Mistake("kernel_flipped", "the kernel is flipped", model)
            yield window.on_axes(call, axes, flipped)
    if call.rank > 1 and call.w[-1] == call.w[-2]:
        text = "the kernel's last two axes are swapped"
        yield Mistake("kernel_transposed", text, rearranged("w", lambda w: w.swapaxes(-1, -2)))
    yield from window.dilation_ignored(call)
    permuted = "the groups are permuted"
    for name, side in {"x": "input", "y": "output"}.items() if call.groups > 1 else ():
        for how, order in _GROUP_ORDERS.items():
            text = f"{permuted}: their {side} channels are {how}"
            model = rearranged(name, partial(order, call.groups))
            yield Mistake("groups_permuted", text, model, vaguer=(permuted,))
    yield from window.window_shifted(call)
    if any(call.output_pad):
        model = window.altered(call, output_pad=(0,) * call.rank)
        yield Mistake("output_pad_ignored", "output_pad is ignored", model)
    yield from window.axes_reversed(call, "stride", "dilation")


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
