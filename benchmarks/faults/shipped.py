"""More faults that the cases have been tuned against, in the proportions of public bug reports."""

from collections.abc import Callable, Sequence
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

at = np.s_


def within(name: str, region: Callable[[Case], Any], faulty: Kernel) -> Kernel:
    """The fault reaches one region of one output."""

    def kernel(case: Case, inputs: Arrays) -> Arrays:
        results = sound(case, inputs)
        array = np.array(results[name])
        array[region(case)] = faulty(case, inputs)[name][region(case)]
        return results | {name: array}

    return kernel


def starting_at(before: Callable[[Case], Sequence[int]]) -> Kernel:
    """The leading padding is miscomputed, and the output keeps its size."""
    return with_arguments(
        lambda c: {"pad": tuple((b, sum(p) - b) for b, p in zip(before(c), c.padding, strict=True))}
    )


def width_starting_at(before: Callable[[Case], int]) -> Kernel:
    return starting_at(lambda case: (*case.before[:-1], before(case)))


def overwritten(index: Any, value: Callable[[Array], Any]) -> Edit:
    def edit(case: Case, array: Array) -> Array:
        array = array.copy()
        array[index] = value(array)
        return array

    return edit


def ending_in(value: float) -> Edit:
    return lambda case, array: np.append(array.ravel()[:-1], value).reshape(array.shape)


def activation(formula: Callable[[Array, Array], Array]) -> Kernel:
    """PReLU's y comes from another formula of x and the slope."""

    def kernel(case: Case, inputs: Arrays) -> Arrays:
        slope = inputs["w"].reshape(-1, *[1] * case.rank)
        return sound(case, inputs) | {"y": formula(inputs["x"], slope).reshape(case.x)}

    return kernel


def flipped(case: Case, w: Array) -> Array:
    return np.flip(w, tuple(range(2, w.ndim)))


def read_as_contiguous(case: Case, array: Array) -> Array:
    return np.moveaxis(array, 1, -1).reshape(array.shape)


def interleaved_groups(case: Case, y: Array) -> Array:
    return y[:, np.arange(case.out_channels).reshape(case.groups, -1).T.ravel()]


def undilated_width(case: Case) -> dict[str, Any]:
    """The taps close up, and the output keeps its size."""
    after = case.after[-1] - case.span[-1] + case.kernel[-1]
    return {
        "dilation": (*case.dilation[:-1], 1),
        "pad": (*case.padding[:-1], (case.before[-1], after)),
    }


def in_place(case: Case, inputs: Arrays) -> Arrays:
    results = sound(case, inputs | {"x": inputs["x"].copy()})
    inputs["x"][...] = results["y"]
    return results


def block_diagonal(case: Case, inputs: Arrays) -> Arrays:
    """Groups run as one dense convolution, whose zero weights meet other groups' infinities."""
    w = np.zeros((case.out_channels, case.groups, *case.w[1:]))
    channels = np.arange(case.out_channels)
    w[channels, channels // (case.out_channels // case.groups)] = inputs["w"]
    w = w.reshape(case.out_channels, case.in_channels, *case.kernel)
    return sound(case.replace(w=w.shape, groups=1, grad=False), inputs | {"w": w})


def dw_summed_in_bfloat16(case: Case, inputs: Arrays) -> Arrays:
    item, total = case.replace(x=(1, *case.x[1:])), np.zeros(case.w)
    for x, dy in zip(inputs["x"], inputs["dy"], strict=True):
        part = sound(item, inputs | {"x": x[None], "dy": dy[None]})["dw"]
        total = narrowed(8)(case, total + part)
    return sound(case, inputs) | {"dw": total}


CONV, TRANSPOSED, PRELU = (
    f'op == "{op}" and not violation and 0 not in x + w and'
    for op in ("conv", "conv_transpose", "prelu")
)
SAME = 'pad in ("same", "same_lower")'
SHIFT = ("padding_side", "window_shifted")

SWAPPED_SIDES = with_padding(lambda before, after: (after, before))
NO_BIAS = on_input("bias", zeroed(...))
NO_LAST_TAP = on_input("w", zeroed(at[..., -1]))
BIAS_ALONE = on_input("w", zeroed(...))

# fmt: off
FAULTS = [
    Fault("depthwise kernel takes a bias of any length", "validation", 'op == "conv" and violation == "E6" and depthwise and len(bias) == 1', accepts),
    Fault("pointwise kernel broadcasts a bias of one element", "validation", 'op == "conv" and violation == "E6" and bias == (1,) and taps == 1', accepts),
    Fault("output_pad is unchecked on the depth axis", "validation", 'op == "conv_transpose" and violation == "E9" and rank == 3 and all(0 <= output_pad[i] < stride[i] for i in (1, 2))', accepts),
    Fault("dilation is unchecked where the kernel has one tap", "validation", 'op == "conv" and violation == "E2" and all(dilation[i] > 0 or kernel[i] == 1 for i in range(rank))', accepts),
    Fault("1-D transposed kernel takes stride 0", "validation", 'op == "conv_transpose" and violation == "E1" and stride == (0,)', accepts),
    Fault("depthwise kernel takes a fractional multiplier", "validation", 'op == "conv" and violation == "E3" and depthwise and out_channels > groups', accepts),
    Fault("empty batch returns before the channel check", "validation", 'op == "conv" and violation == "E5" and batch == 0', accepts),
    Fault("division towards zero lets an oversized kernel fit", "validation", 'op == "conv" and violation == "E8" and all(span[i] - size[i] - before[i] - after[i] < stride[i] for i in range(rank))', accepts),
    Fault("slope as long as the last axis is taken", "validation", 'op == "prelu" and violation == "P12" and rank > 0 and w[0] == x[-1]', accepts),

    Fault("depthwise same puts the odd column first", "same", f'{CONV} pad == "same" and depthwise and before[-1] != after[-1]', width_starting_at(lambda c: c.after[-1]), SHIFT),
    Fault("same_lower is same on the depth axis", "same", f'{CONV} pad == "same_lower" and rank == 3 and before[0] != after[0]', starting_at(lambda c: (c.after[0], *c.before[1:])), SHIFT),
    Fault("strided same centres the undilated kernel", "same", f"{CONV} {SAME} and stride[-1] > 1 and span[-1] > kernel[-1] + 2", width_starting_at(lambda c: (c.kernel[-1] - 1) // 2), SHIFT),
    Fault("pointwise same lets its total go negative", "same", f'{CONV} {SAME} and pad_mode == "zeros" and taps == 1 and (size[-1] - 1) % stride[-1] >= 2', width_starting_at(lambda c: -((c.size[-1] - 1) % c.stride[-1] // 2)), SHIFT),
    Fault("7-wide stem assumes an even width", "same", f'{CONV} pad == "same" and kernel[-1] == span[-1] == 7 and stride[-1] == 2 and size[-1] % 2', width_starting_at(lambda c: 2), SHIFT),
    Fault("same padding is capped by a narrow input", "same", f"{CONV} {SAME} and rank == 2 and before[-1] > size[-1]", width_starting_at(lambda c: c.size[-1]), SHIFT),
    Fault("3x3 upsampling crops the wrong side", "same", f"{TRANSPOSED} {SAME} and kernel == (3, 3) and stride == (2, 2) and not symmetric", SWAPPED_SIDES, SHIFT),
    Fault("1-D transposed same stops at the last window", "same", f"{TRANSPOSED} {SAME} and rank == 1 and after[0] < 0", with_padding(lambda before, after: (before, 0))),
    Fault("uneven circular same pads with zeros", "same", f'{CONV} {SAME} and pad_mode == "circular" and not symmetric', with_arguments(lambda c: {"pad_mode": "zeros"}), ("padding_mode",)),

    Fault("uneven 3-D padding swaps depth and width", "padding", f"{CONV} rank == 3 and not symmetric and before[0] != before[2] and not {SAME}", starting_at(lambda c: c.before[::-1]), (*SHIFT, "axes_reversed")),
    Fault("cropping rounds down to whole strides", "padding", f"{CONV} before[-1] < 0 and before[-1] % stride[-1]", width_starting_at(lambda c: -(-c.before[-1] // c.stride[-1] * c.stride[-1])), SHIFT),
    Fault("a last column wholly in the padding has no bias", "padding", f"{CONV} bias and before[-1] < after[-1] and (out[-1] - 1) * stride[-1] >= before[-1] + size[-1]", within("y", lambda c: at[..., -1], NO_BIAS), ("bias_missing",)),
    Fault("uneven padding is refused when grouped and dilated", "padding", f"{CONV} not symmetric and not negative and groups > 1 and max(dilation) > 1", refuses(RuntimeError)),
    Fault("wide uneven reflection repeats the edge", "padding", f'{CONV} pad_mode == "reflect" and not symmetric and max(after) >= 3', with_arguments(lambda c: {"pad_mode": "replicate"}), ("padding_mode",)),

    Fault("dx of strided depthwise 3x3 forgets the flip", "backward", f"{CONV} grad and depthwise and kernel == (3, 3) and stride == (2, 2)", only("dx", on_input("w", flipped)), ("kernel_flipped",)),
    Fault("dw takes the batch in pairs and drops the odd item", "backward", f"{TRANSPOSED} grad and batch >= 5 and batch % 2", only("dw", on_input("dy", zeroed(-1)))),
    Fault("dx keeps junk in one element that no window reads", "backward", f"{CONV} grad and rank == 3 and (out[0] - 1) * stride[0] + span[0] < before[0] + size[0]", on_output("dx", ending_in(1))),
    Fault("dbias sums a channels-last dy as contiguous", "backward", f'{CONV} grad and bias and dy_layout == "channels_last" and layout == "contiguous"', only("dbias", on_input("dy", read_as_contiguous))),
    Fault("shared slope's gradient stops at 16 channels", "backward", f"{PRELU} grad and w == (1,) and in_channels > 16", only("dw", on_input("dy", zeroed(at[:, 16:])))),

    Fault("slope follows the last axis of NxCxC", "slope", f"{PRELU} rank == 1 and batch > 1 and w[0] == x[-1] > 1", activation(lambda x, w: np.where(x > 0, x, w.ravel() * x)), ("slope_axis",)),
    Fault("pooled float16 features share the first slope", "slope", f'{PRELU} size == (1, 1) and dtype == "float16" and w[0] > 1', on_input("w", overwritten(..., lambda w: w[0])), ("slope_shared",)),
    Fault("shared slope on a volume uses the printed formula", "slope", f"{PRELU} rank == 3 and w == (1,) and in_channels > 1", activation(lambda x, w: np.maximum(x, 0) + np.minimum(w * x, 0)), ("printed_formula",)),
    Fault("channels-last slope table wraps at 64", "slope", f'{PRELU} layout == "channels_last" and w[0] > 64', on_input("w", lambda c, w: np.resize(w[:64], w.shape))),

    Fault("channels-last 3x3 weight alone is repacked transposed", "layout", f'{CONV} w_layout == "channels_last" and layout == "contiguous" and kernel == (3, 3)', on_input("w", lambda c, w: w.swapaxes(2, 3)), ("kernel_transposed",)),
    Fault("pointwise kernel misses the batch pitch of a slice", "layout", f'{CONV} layout == "sliced" and taps == 1 and batch > 1', on_input("x", overwritten(-1, lambda x: np.roll(x[-1], 1)))),
    Fault("strided channels-last RGB drops its last element", "layout", f'{CONV} layout == "channels_last" and in_channels == 3 and stride == (2, 2)', on_input("x", ending_in(0))),
    Fault("channels-last float16 PReLU runs in place", "layout", f'{PRELU} layout == "channels_last" and dtype == "float16" and w == (1,)', in_place),

    Fault("float16 PReLU on a matrix turns NaN to 0", "special", f'{PRELU} dtype == "float16" and len(x) == 2', activation(lambda x, w: np.where(np.isnan(x), 0, np.where(x > 0, x, w * x))), ("special_values",)),
    Fault("float16 upsampling saturates infinities", "special", f'{TRANSPOSED} dtype == "float16" and bias and max(stride) > 1', on_output("y", lambda c, y: np.clip(y, -65504, 65504)), ("special_values",)),
    Fault("small groups leak non-finite values to each other", "special", f"{CONV} 1 < groups <= 4 and w[1] == 2", only("y", block_diagonal), ("special_values",)),

    Fault("strided depthwise multiplier interleaves its outputs", "groups", f"{CONV} depthwise and out_channels > groups and max(stride) > 1", on_output("y", interleaved_groups), ("groups_permuted",)),
    Fault("3-D transposed groups share the first group's bias", "groups", f"{TRANSPOSED} rank == 3 and groups > 1 and bias", on_input("bias", lambda c, bias: np.resize(bias[: c.w[1]], bias.shape))),
    Fault("an unpaired group of four reads its neighbour", "groups", f"{CONV} groups > 1 and groups % 2 and w[1] == 4", on_input("x", overwritten(at[:, -4:], lambda x: x[:, -8:-4])), ("groups_permuted",)),

    Fault("grouped output_pad column holds only the bias", "output_pad", f"{TRANSPOSED} groups > 1 and output_pad[-1] > 0 and after[-1] > 0", within("y", lambda c: at[..., -c.output_pad[-1] :], BIAS_ALONE), ("output_pad_ignored",)),
    Fault("output_pad that only dilation allows is dropped", "output_pad", f"{TRANSPOSED} rank == 2 and any(output_pad[i] >= stride[i] for i in (0, 1)) and all(out[i] > output_pad[i] for i in (0, 1))", with_arguments(lambda c: {"output_pad": (0, 0), "pad": c.padding}), ("output_pad_ignored",)),

    Fault("bfloat16 dw has one junk tap at width 1", "bfloat16", f'{CONV} dtype == "bfloat16" and grad and size[-1] == 1 and kernel[-1] > 1', on_output("dw", ending_in(-6e28))),
    Fault("bfloat16 dot product counts an unpaired channel twice", "bfloat16", f'{CONV} dtype == "bfloat16" and max(out) == 1 and w[1] > 1 and w[1] % 2', only("y", on_input("w", overwritten(at[:, -1], lambda w: 2 * w[:, -1])))),

    Fault("dilation equal to the stride cancels out", "dilation", f'{CONV} stride[-1] == dilation[-1] > 1 and kernel[-1] == 3 and pad_mode == "zeros"', with_arguments(undilated_width), ("dilation_ignored",)),

    Fault("both halves of a split product add the fused bias", "fusion", f"{CONV} bias and taps == 1 and w[1] >= 128", on_input("bias", lambda c, bias: 2 * bias), ("bias_twice",)),

    Fault("aligned pointwise float32 runs in TF32", "precision", f'{CONV} dtype == "float32" and taps == 1 and in_channels % 8 == out_channels % 8 == 0', narrow_inputs(11), ("precision",)),
    Fault("deep transposed float16 accumulates in float16", "precision", f'{TRANSPOSED} dtype == "float16" and in_channels >= 64', narrow_accumulator(11), ("precision",)),
    Fault("grouped float64 bias passes through float32", "precision", f'{CONV} dtype == "float64" and groups > 1 and bias', on_input("bias", narrowed(24)), ("precision",)),
    Fault("shared float32 slope is held in float16", "precision", f'{PRELU} dtype == w_dtype == "float32" and w == (1,) and x[-1] % 8 == 0', on_input("w", narrowed(11)), ("precision",)),
    Fault("bfloat16 dw is rounded after every batch item", "precision", f'{CONV} dtype == "bfloat16" and grad and batch >= 16', dw_summed_in_bfloat16, ("precision",)),

    Fault("a lone column after 16-wide tiles loses its first tap", "tail", f"{CONV} kernel == (3, 3) and out[-1] > 16 and out[-1] % 16 == 1", within("y", lambda c: at[..., -1], on_input("w", zeroed(at[..., 0, 0])))),
    Fault("channels-last tail of 16 channels has no bias", "tail", f'{CONV} layout == "channels_last" and bias and out_channels > 16 and out_channels % 16', within("y", lambda c: at[:, c.out_channels // 16 * 16 :], NO_BIAS), ("bias_missing",)),
    Fault("float16 reduction by fours drops the third leftover", "tail", f'{CONV} dtype == "float16" and w[1] > 32 and w[1] % 4 == 3', only("y", on_input("w", zeroed(at[:, -1])))),
    Fault("seventh leftover of a long PReLU row has no slope", "tail", f'{PRELU} dtype == "float32" and x[-1] > 32 and x[-1] % 8 == 7', within("y", lambda c: at[..., -1], activation(lambda x, w: x)), ("slope_missing",)),
    Fault("halo is one short at the 128-column seam", "tail", f"{CONV} out[-1] > 128 and kernel[-1] >= 5", within("y", lambda c: at[..., 127], NO_LAST_TAP)),
    Fault("long 1-D kernels go to an FFT that convolves", "tail", f"{CONV} stride == (1,) and kernel[0] >= 16 and size[0] >= 64", only("y", on_input("w", flipped)), ("kernel_flipped",)),
    Fault("threads splitting a large plane miss its last element", "tail", f"{TRANSPOSED} rank == 2 and batch > 1 and out[0] * out[1] > 4096", on_output("y", ending_in(0))),
]
# fmt: on
