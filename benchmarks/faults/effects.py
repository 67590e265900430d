"""Building blocks for faulty kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np

from faults.backend import Kernel, sound
from opconform import Case
from opconform.reference.arrays import Array, Arrays

Edit = Callable[[Case, Array], Any]


def on_input(name: str, edit: Edit) -> Kernel:
    """The kernel sees an altered input."""
    return lambda case, inputs: sound(case, inputs | {name: edit(case, inputs[name])})


def on_output(name: str, edit: Edit) -> Kernel:
    def kernel(case: Case, inputs: Arrays) -> Arrays:
        results = sound(case, inputs)
        return results | {name: edit(case, np.array(results[name]))}

    return kernel


def only(name: str, faulty: Kernel) -> Kernel:
    """The fault reaches one output and spares the rest."""
    return lambda case, inputs: sound(case, inputs) | {name: faulty(case, inputs)[name]}


def with_arguments(change: Callable[[Case], dict[str, Any]]) -> Kernel:
    """The kernel runs with other arguments. If they change the output's shape, only y is wrong."""

    def kernel(case: Case, inputs: Arrays) -> Arrays:
        results, other = sound(case, inputs), case.replace(**change(case))
        return results | sound(other.replace(grad=case.grad and other.out == case.out), inputs)

    return kernel


def with_padding(change: Callable[[int, int], tuple[int, int]], axis: int | None = None) -> Kernel:
    def padding(case: Case) -> dict[str, Any]:
        axes = range(case.rank) if axis is None else [axis % case.rank]
        return {"pad": tuple(change(*p) if i in axes else p for i, p in enumerate(case.padding))}

    return with_arguments(padding)


def zeroed(index: Any) -> Edit:
    def edit(case: Case, array: Array) -> Array:
        array = array.copy()
        array[index] = 0
        return array

    return edit


def narrowed(bits: int, rounding: Callable[[Array], Array] = np.rint) -> Edit:
    def edit(case: Case, array: Array) -> Array:
        fraction, exponent = np.frexp(array)
        return np.ldexp(rounding(np.ldexp(fraction, bits)), exponent - bits)

    return edit


def narrow_inputs(bits: int) -> Kernel:
    return lambda case, inputs: sound(case, {k: narrowed(bits)(case, v) for k, v in inputs.items()})


def narrow_accumulator(bits: int, rounding: Callable[[Array], Array] = np.rint) -> Kernel:
    """y is summed over input channels, a few at a time, in a narrower format."""

    def kernel(case: Case, inputs: Arrays) -> Arrays:
        results, total = sound(case, inputs), np.zeros(case.output_shape)
        for index, part in enumerate(np.array_split(np.arange(case.in_channels), 64)):
            x = np.zeros(case.x)
            x[:, part] = inputs["x"][:, part]
            some = {k: v for k, v in inputs.items() if k != "bias" or index == 0} | {"x": x}
            total = narrowed(bits, rounding)(
                case, total + sound(case.replace(grad=False), some)["y"]
            )
        return results | {"y": total}

    return kernel


def accepts(case: Case, inputs: Arrays) -> Arrays:
    """Missing validation: the call returns something."""
    outputs = case.outputs.items()
    return {name: np.zeros([max(n, 1) for n in shape]) for name, (shape, _) in outputs}


def refuses(error: type[Exception]) -> Kernel:
    def kernel(case: Case, inputs: Arrays) -> Arrays:
        raise error("not supported")

    return kernel


def scribbles_on(name: str) -> Kernel:
    def kernel(case: Case, inputs: Arrays) -> Arrays:
        results = sound(case, {key: array.copy() for key, array in inputs.items()})
        inputs[name].flat[-1:] += 1
        return results

    return kernel
