"""Faults written without sight of the case profiles, to measure them blind.

Fitting the profiles to these would spoil the measurement. The kinds follow public bug reports,
with precision and tile tails added, and each trigger is as narrow as a real kernel's fast path.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from faults.backend import Fault, Kernel, sound
from faults.effects import (
    Edit,
    accepts,
    narrow_accumulator,
    narrow_inputs,
    narrowed,
    on_input,
    on_output,
    only,
    refuses,
    with_arguments,
    with_padding,
    zeroed,
)
from opconform import Case
from opconform.reference.arrays import Array, Arrays

_VALID = "not violation and 0 not in x and 0 not in w"
CONV = f'op == "conv" and {_VALID}'
ZERO_PADDED = f'{CONV} and pad_mode == "zeros"'
TRANSPOSED = f'op == "conv_transpose" and {_VALID}'
PRELU = f'op == "prelu" and {_VALID}'
MISPLACED = ("padding_side", "window_shifted")


def within(index: Any, faulty: Kernel, name: str = "y") -> Kernel:
    """The fault reaches one part of one output."""

    def kernel(case: Case, inputs: Arrays) -> Arrays:
        results = sound(case, inputs)
        spoilt = np.array(results[name])
        spoilt[index] = faulty(case, inputs)[name][index]
        return results | {name: spoilt}

    return kernel


def padded_before(amount: Callable[[Case], int], axis: int) -> Kernel:
    """The total padding of an axis is right, and its split is not."""

    def kernel(case: Case, inputs: Arrays) -> Arrays:
        before = amount(case)
        return with_padding(lambda a, b: (before, a + b - before), axis)(case, inputs)

    return kernel


def sides_swapped(axis: int | None = None) -> Kernel:
    return with_padding(lambda before, after: (after, before), axis)


def repeating(period: Callable[[Case], int]) -> Edit:
    """The index into the first axis wraps around."""
    return lambda case, array: array[np.arange(len(array)) % period(case)]


def flipped(case: Case, w: Array) -> Array:
    return np.flip(w, tuple(range(2, w.ndim)))


def groups_interleaved(case: Case, x: Array) -> Array:
    return x.reshape(case.batch, -1, case.groups, *case.size).swapaxes(1, 2).reshape(case.x)


def undilated(case: Case, inputs: Arrays) -> Arrays:
    """The taps lie side by side at the start of each window, and the output keeps its shape."""
    corner, w = tuple(map(slice, case.w)), np.zeros(case.w[:2] + case.span)
    w[corner] = inputs["w"]
    results = sound(case.replace(w=w.shape, dilation=(1,) * case.rank), inputs | {"w": w})
    return results | ({"dw": results["dw"][corner]} if case.grad else {})


def slopes_along_last_axis(case: Case, inputs: Arrays) -> Arrays:
    x = inputs["x"]
    return sound(case, inputs) | {"y": np.where(x > 0, x, x * inputs["w"])}


def printed_formula(case: Case, inputs: Arrays) -> Arrays:
    x, w = inputs["x"], inputs["w"].reshape(-1, *[1] * case.rank)
    return sound(case, inputs) | {"y": np.maximum(x, 0) + np.minimum(w * x, 0)}


def nan_crosses_groups(case: Case, inputs: Arrays) -> Arrays:
    """The groups run as one dense product, whose zeros meet the other groups' NaNs."""
    results = sound(case, inputs)
    reached = np.isnan(results["y"]).any(1, keepdims=True)
    return results | {"y": np.where(reached, np.nan, results["y"])}


no_bias = on_input("bias", zeroed(...))

# fmt: off
FAULTS = [
    Fault("1-D conv infers groups from surplus channels", "validation", 'op == "conv" and violation == "E5" and rank == 1 and groups == 1 and in_channels % w[1] == 0', accepts),
    Fault("pointwise conv broadcasts a bias of length 1", "validation", 'op == "conv" and violation == "E6" and bias == (1,) and taps == 1', accepts),
    Fault("strided fit check forgets the dilation", "validation", 'op == "conv" and violation == "E8" and max(stride) > 1 and all(kernel[i] <= size[i] + before[i] + after[i] for i in range(rank))', accepts),
    Fault("output_pad is checked against the largest stride", "validation", 'violation == "E9" and min(output_pad) >= 0 and max(output_pad) < max(stride)', accepts),
    Fault("only the first axis is checked for a zero dilation", "validation", 'op == "conv" and violation == "E2" and dilation[0] >= 1 and min(dilation) == 0', accepts),
    Fault("slopes that fit the last axis are accepted", "validation", 'violation == "P12" and rank >= 1 and w[0] == x[-1]', accepts),
    Fault("transposed float16 takes a float32 bias", "validation", 'op == "conv_transpose" and violation == "E7" and dtype == w_dtype == "float16" and bias_dtype == "float32"', accepts),

    Fault("3-D same puts the odd plane in front", "same", f'{ZERO_PADDED} and pad == "same" and rank == 3 and stride[0] == 2 and before[0] != after[0]', sides_swapped(0), MISPLACED),
    Fault("7x7 stem centres same whatever the stride", "same", f'{ZERO_PADDED} and pad == "same" and kernel == (7, 7) and stride == (2, 2) and size[-1] % 2 == 0', padded_before(lambda case: 3, -1), MISPLACED),
    Fault("2-D depthwise runs same_lower as same", "same", f'{ZERO_PADDED} and pad == "same_lower" and depthwise and rank == 2 and not symmetric', sides_swapped(), MISPLACED),
    Fault("1-D same dilates half of an even kernel", "same", f'{ZERO_PADDED} and pad == "same" and stride == (1,) and kernel[0] % 2 == 0 and dilation[0] > 2', padded_before(lambda case: (case.kernel[0] - 1) // 2 * case.dilation[0], 0), MISPLACED),
    Fault("same leaves a negative total unclamped", "same", f'{ZERO_PADDED} and pad == "same" and in_channels >= 4 and (size[-1] - 1) % stride[-1] > span[-1]', padded_before(lambda case: -1, -1), MISPLACED),
    Fault("grouped transposed same crops the wrong side", "same", f'{TRANSPOSED} and pad == "same" and groups > 1 and stride[-1] == 2 and before[-1] < after[-1]', sides_swapped(-1), MISPLACED),
    Fault("same refuses a dilated kernel wider than its input", "same", f'{ZERO_PADDED} and pad == "same" and rank == 2 and kernel[-1] <= size[-1] < span[-1]', refuses(RuntimeError)),

    Fault("float16 swaps left and right if top and bottom agree", "padding", f'{ZERO_PADDED} and dtype == "float16" and rank == 2 and before[0] == after[0] > 0 and before[1] != after[1] and not negative', sides_swapped(1), MISPLACED),
    Fault("strided crop is taken from the far end", "padding", f"{ZERO_PADDED} and before[-1] < 0 < after[-1] and stride[-1] > 1", padded_before(lambda case: 0, -1), MISPLACED),
    Fault("uneven reflection repeats the edge in the last corner", "padding", f'{CONV} and pad_mode == "reflect" and rank == 2 and not symmetric and min(after) >= 2 and not negative', within(np.s_[..., -1, -1], with_arguments(lambda case: {"pad_mode": "replicate"})), ("padding_mode",)),
    Fault("a column wholly in uneven padding gets no bias", "padding", f"{ZERO_PADDED} and bias and before[-1] >= span[-1] > 1 and not symmetric", within(np.s_[..., 0], no_bias), ("bias_missing",)),

    Fault("grouped 5x5 dx forgets to flip the kernel", "backward", f"{CONV} and grad and kernel == (5, 5) and groups > 1", only("dx", on_input("w", flipped)), ("kernel_flipped",)),
    Fault("strided dw drops the odd sample of a batch", "backward", f"{CONV} and grad and batch >= 5 and batch % 2 == 1 and max(stride) == 2", only("dw", on_input("dy", zeroed(-1)))),
    Fault("1-D depthwise dw ignores the dilation", "backward", f"{CONV} and grad and depthwise and rank == 1 and span[0] > kernel[0]", only("dw", undilated), ("dilation_ignored",)),
    Fault("dbias counts a broadcast dy for one sample", "backward", f'{TRANSPOSED} and grad and bias and dy_layout == "broadcast" and batch > 1', only("dbias", on_input("dy", zeroed(np.s_[1:])))),

    Fault("5-D slopes follow the last axis when it fits", "slope", f"{PRELU} and rank == 3 and w[0] == x[-1] > 1", slopes_along_last_axis, ("slope_axis",)),
    Fault("1x1 maps of whole vectors share the first slope", "slope", f"{PRELU} and size == (1, 1) and w[0] % 8 == 0", on_input("w", repeating(lambda case: 1)), ("slope_shared",)),
    Fault("float16 matrices use the printed formula", "slope", f'{PRELU} and len(x) == 2 and dtype == "float16" and w[0] >= 16', printed_formula, ("printed_formula",)),

    Fault("channels_last 3x3 weights of an RGB stem are transposed", "layout", f'{CONV} and w_layout == "channels_last" and w[1:] == (3, 3, 3)', on_input("w", lambda case, w: w.swapaxes(2, 3)), ("kernel_transposed",)),
    Fault("pointwise conv takes a sliced batch's stride for 0", "layout", f'{CONV} and layout == "sliced" and taps == 1 and batch > 1 and max(stride) == 1 and not padded', on_input("x", repeating(lambda case: 1))),
    Fault("channels_last PReLU skips the slope after the last full vector", "layout", f'{PRELU} and layout == "channels_last" and rank == 2 and w[0] > 8 and w[0] % 8 == 1', within(np.s_[:, -1], on_input("w", zeroed(...))), ("slope_missing",)),

    Fault("float16 PReLU with a shared slope turns NaN into 0", "special", f'{PRELU} and dtype == "float16" and w == (1,) and rank == 2', on_output("y", lambda case, y: np.where(np.isnan(y), 0, y)), ("special_values",)),
    Fault("strided transposed float16 saturates infinity", "special", f'{TRANSPOSED} and dtype == "float16" and min(stride) > 1', on_output("y", lambda case, y: np.clip(y, -65504, 65504)), ("special_values",)),
    Fault("NaN crosses groups of two channels", "special", f"{CONV} and groups > 1 and w[1] == 2 and rank == 2", nan_crosses_groups, ("special_values",)),

    Fault("groups of four channels are interleaved", "groups", f"{CONV} and groups >= 4 and w[1] == 4 and taps > 1", only("y", on_input("x", groups_interleaved)), ("groups_permuted",)),
    Fault("transposed depthwise multiplier reuses the first group's bias", "groups", f"{TRANSPOSED} and depthwise and w[1] >= 2 and bias", on_input("bias", repeating(lambda case: case.w[1]))),

    Fault("stride 3 leaves the last output_pad column unwritten", "output_pad", f"{TRANSPOSED} and stride[-1] == 3 and output_pad[-1] == 2 and after[-1] >= 2", within(np.s_[..., -1], on_input("x", zeroed(...))), ("output_pad_ignored",)),
    Fault("3-D output_pad goes in front when only depth has it", "output_pad", f"{TRANSPOSED} and output_pad == (1, 0, 0) and before[0] > 0", padded_before(lambda case: case.before[0] - 1, 0), MISPLACED),

    Fault("bfloat16 dw of a strided single column has a junk element", "bfloat16", f'{CONV} and grad and dtype == "bfloat16" and size[-1] == 1 and stride[-1] > 1 and out_channels >= 8', within(np.s_[-1:, -1, ..., -1], on_output("dw", lambda case, dw: np.full_like(dw, 3e28)), "dw")),
    Fault("bfloat16 with one output drops the unpaired channel", "bfloat16", f'{CONV} and dtype == "bfloat16" and max(out) == 1 and groups == 1 and in_channels > 2 and in_channels % 2 == 1', only("y", on_input("x", zeroed(np.s_[:, -1])))),

    Fault("transposed dilation cancels against an equal stride", "stride_dilation", f"{TRANSPOSED} and rank == 2 and stride == dilation and min(stride) > 1 and taps > 1", undilated, ("dilation_ignored",)),

    Fault("split pointwise reduction adds the fused bias in each half", "fusion", f"{CONV} and bias and taps == 1 and w[1] >= 256", on_input("bias", lambda case, bias: 2 * bias), ("bias_twice",)),

    Fault("aligned float32 pointwise conv runs in TF32", "precision", f'{CONV} and dtype == "float32" and taps == 1 and w[1] % 16 == 0 and out_channels % 16 == 0', narrow_inputs(11), ("precision",)),
    Fault("deep 1-D float16 conv accumulates in float16", "precision", f'{CONV} and dtype == "float16" and rank == 1 and w[1] >= 64', narrow_accumulator(11), ("precision",)),
    Fault("bfloat16 4x4 upsampling truncates its result", "precision", f'{TRANSPOSED} and dtype == "bfloat16" and kernel == (4, 4) and stride == (2, 2)', on_output("y", narrowed(8, np.trunc)), ("precision",)),
    Fault("3-D float64 dbias passes through float32", "precision", f'{CONV} and grad and bias and dtype == "float64" and rank == 3', on_output("dbias", narrowed(24)), ("precision",)),
    Fault("float32 PReLU caches many slopes in float16", "precision", f'{PRELU} and dtype == w_dtype == "float32" and w[0] >= 64 and rank == 2', on_input("w", narrowed(11)), ("precision",)),

    Fault("3x3 column after the last tile of 16 misses a tap", "tail", f"{CONV} and kernel == (3, 3) and stride == (1, 1) and out[-1] > 16 and out[-1] % 16 == 1", within(np.s_[..., -1], on_input("w", zeroed(np.s_[..., 0, 0])))),
    Fault("last channel of a partial block of 16 gets no bias", "tail", f'{CONV} and bias and layout == "channels_last" and out_channels > 32 and out_channels % 16 != 0', within(np.s_[:, -1], no_bias), ("bias_missing",)),
    Fault("long PReLU rows leave their last element unscaled", "tail", f"{PRELU} and size[-1] > 1024 and size[-1] % 8 != 0", within(np.s_[..., -1], on_input("w", lambda case, w: np.ones_like(w))), ("slope_missing",)),
    Fault("long 1-D kernels lose their halo at the seam of 256 outputs", "tail", f"{CONV} and rank == 1 and kernel[0] >= 5 and out[0] > 256", within(np.s_[..., 255], on_input("w", zeroed(np.s_[..., -1])))),
    Fault("depthwise sample after the last block of 8 misses a tap", "tail", f"{CONV} and depthwise and rank == 2 and batch > 8 and batch % 8 != 0", within(np.s_[-1, -1], on_input("w", zeroed(np.s_[..., -1, -1])))),
    Fault("dw of a large odd map skips its last position", "tail", f"{CONV} and grad and rank == 2 and out[0] * out[1] > 2048 and out[0] * out[1] % 2 == 1", only("dw", on_input("dy", zeroed(np.s_[..., -1, -1])))),
]
# fmt: on
