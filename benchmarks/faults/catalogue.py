"""Faults that the cases have been tuned against. `fresh.py` holds those that they were not."""

from typing import Any

import numpy as np

from faults import effects as e
from faults.backend import Fault, sound
from opconform import Case
from opconform.reference.arrays import Array, Arrays

SIDE = ("padding_side", "window_shifted")


def flip(*axes: int) -> e.Edit:
    return lambda case, array: np.flip(array, axes)


def swap_sides(before: int, after: int) -> tuple[int, int]:
    return after, before


def undilated(case: Case) -> dict[str, Any]:
    axes = zip(case.padding, case.span, case.kernel, strict=True)
    return {"dilation": (1,) * case.rank, "pad": tuple((a, b - s + k) for (a, b), s, k in axes)}


def reverse_groups(case: Case, array: Array) -> Array:
    return np.concatenate(np.split(array, case.groups, axis=1)[::-1], axis=1)


def multiplier_major(case: Case, y: Array) -> Array:
    return y[:, np.arange(case.out_channels).reshape(case.groups, -1).T.ravel()]


def as_if_channels_last(case: Case, array: Array) -> Array:
    return np.moveaxis(array, 1, -1).reshape(array.shape)


def slopes_on(axis: int) -> e.Kernel:
    def kernel(case: Case, inputs: Arrays) -> Arrays:
        x = np.moveaxis(inputs["x"], axis, -1)
        y = np.moveaxis(np.where(x < 0, x * inputs["w"], x), -1, axis)
        return sound(case, inputs) | {"y": y}

    return kernel


def prelu_as(formula: Any) -> e.Kernel:
    def kernel(case: Case, inputs: Arrays) -> Arrays:
        slope = inputs["w"].reshape((-1,) + (1,) * case.rank if case.x else ())
        return sound(case, inputs) | {"y": formula(inputs["x"], slope)}

    return kernel


CONV, TRANSPOSED, PRELU = (f"op == '{op}' and" for op in ("conv", "conv_transpose", "prelu"))

# fmt: off
FAULTS = [
    Fault("zero stride accepted in 3-D", "validation", "op[:4] == 'conv' and violation == 'E1' and rank == 3 and min(stride) == 0", e.accepts),
    Fault("negative dilation accepted on the last axis", "validation", f"{TRANSPOSED} violation == 'E2' and dilation[-1] < 0", e.accepts),
    Fault("uneven groups accepted", "validation", f"{CONV} violation == 'E3' and groups > 2", e.accepts),
    Fault("extra input channels ignored with groups", "validation", "violation == 'E5' and groups > 1 and rank == 1", e.accepts),
    Fault("bias of length 1 broadcast", "validation", f"{TRANSPOSED} violation == 'E6' and bias == (1,)", e.accepts),
    Fault("dilation left out of the fit check", "validation", f"{CONV} violation == 'E8' and all(kernel[i] <= size[i] for i in range(rank))", e.accepts),
    Fault("oversized kernel accepted with a stride", "validation", f"{CONV} violation == 'E8' and min(stride) > 1 and rank == 2", e.accepts),
    Fault("output_pad equal to the stride accepted", "validation", "violation == 'E9' and output_pad[-1] == stride[-1] > 1", e.accepts),
    Fault("half weight accepted with channels-last", "validation", "violation == 'E7' and layout == 'channels_last'", e.accepts),
    Fault("slopes for the last axis accepted", "validation", "violation == 'P12' and w == x[-1:] and rank >= 2", e.accepts),
    Fault("wrong exception for a 2-D slope", "validation", "violation == 'P10' and len(w) == 2 and dtype == 'float16'", e.refuses(IndexError)),
    Fault("kernel that just fits refused", "validation", f"{CONV} out[-1] == 1 and dilation[-1] > 1 and before[-1] > 0", e.refuses(ValueError)),

    Fault("same on the wrong side with dilation", "same", f"{CONV} pad == 'same' and max(dilation) > 1", e.with_padding(swap_sides), SIDE),
    Fault("same on the wrong side in depth", "same", f"{CONV} pad == 'same' and rank == 3 and stride[0] > 1", e.with_padding(swap_sides, 0), SIDE),
    Fault("same_lower taken as same with groups", "same", "pad == 'same_lower' and groups > 1 and rank == 1", e.with_padding(swap_sides), SIDE),
    Fault("negative same total not clamped", "same", f"{CONV} pad == 'same' and stride[-1] > span[-1] + 1 and pad_mode == 'zeros'", e.with_padding(lambda a, b: (a - 1, b + 1), -1), SIDE),
    Fault("same ignores the stride", "same", f"{CONV} pad == 'same' and stride[-1] == 2 and kernel[-1] == 3", e.with_padding(lambda a, b: (1, 1), -1), SIDE),
    Fault("same drops the partial window", "same", f"{CONV} pad == 'same' and size[0] % stride[0] and after[0] > 0", e.with_padding(lambda a, b: (a, b - 1), 0)),
    Fault("transposed same crops the wrong side", "same", f"{TRANSPOSED} pad == 'same' and stride[-1] == 2 and rank == 2", e.with_padding(swap_sides, -1), SIDE),
    Fault("same with reflect pads zeros", "same", "pad == 'same' and pad_mode == 'reflect'", e.with_arguments(lambda case: {"pad_mode": "zeros"}), ("padding_mode",)),
    Fault("same refused for an even dilated kernel", "same", f"{CONV} pad == 'same' and kernel[0] % 2 == 0 and dilation[0] == 3", e.refuses(RuntimeError)),

    Fault("asymmetric sides swapped in half types", "padding", f"{CONV} not symmetric and dtype == 'float16' and rank == 2", e.with_padding(swap_sides), SIDE),
    Fault("padding beyond the kernel is shifted", "padding", f"{CONV} before[-1] > span[-1] and stride[-1] > 1 and pad_mode == 'zeros'", e.with_padding(lambda a, b: (a - 1, b + 1), -1), SIDE),
    Fault("negative padding clamped", "padding", f"{CONV} negative and max(stride) > 1", e.with_padding(lambda a, b: (max(a, 0), max(b, 0)))),
    Fault("circular taken as replicate in 3-D", "padding", "pad_mode == 'circular' and rank == 3 and groups > 1", e.with_arguments(lambda case: {"pad_mode": "replicate"}), ("padding_mode",)),
    Fault("bias skipped in all-padding columns", "padding", f"{CONV} bias != None and before[-1] >= span[-1]", e.on_output("y", e.zeroed((..., 0))), ("bias_missing",)),
    Fault("padding axes reversed", "padding", f"{TRANSPOSED} rank == 2 and before[0] != before[1] and size[0] == size[1]", e.with_arguments(lambda case: {"pad": case.padding[::-1]})),

    Fault("dx with an unflipped kernel", "backward", f"{CONV} grad and groups > 1 and rank == 3", e.only("dx", e.on_input("w", flip(2, 3, 4))), ("kernel_flipped",)),
    Fault("dx misses the last column", "backward", f"{CONV} grad and stride[-1] == 3 and dilation[-1] > 1", e.on_output("dx", e.zeroed((..., -1)))),
    Fault("dw skips the last batch item", "backward", "op[:4] == 'conv' and grad and batch > 8 and layout == 'channels_last'", e.only("dw", e.on_input("dy", e.zeroed(-1)))),
    Fault("dw ignores dilation", "backward", f"{TRANSPOSED} grad and max(dilation) > 1 and depthwise", e.only("dw", e.with_arguments(undilated)), ("dilation_ignored",)),
    Fault("dbias misses a sliced dy's last column", "backward", "grad and bias != None and dy_layout == 'sliced'", e.only("dbias", e.on_input("dy", e.zeroed((..., -1))))),
    Fault("reflect gradient not folded back", "backward", "grad and pad_mode == 'reflect' and max(stride) > 1", e.only("dx", e.with_arguments(lambda case: {"pad_mode": "zeros"})), ("padding_mode",)),
    Fault("shared slope gradient from one channel", "backward", f"{PRELU} grad and w == (1,) and rank == 3", e.only("dw", e.on_input("dy", e.zeroed((slice(None), slice(1, None)))))),
    Fault("empty batch leaves dw unset", "backward", "op[:4] == 'conv' and grad and batch == 0 and groups > 1", e.on_output("dw", lambda case, dw: dw + 1e-3)),

    Fault("slopes on the last axis when it fits", "slope", f"{PRELU} rank == 2 and w == x[-1:]", slopes_on(-1), ("slope_axis",)),
    Fault("slopes on the batch axis when it fits", "slope", f"{PRELU} len(x) == 2 and w == x[:1]", slopes_on(0), ("slope_axis",)),
    Fault("the printed formula in float16", "slope", f"{PRELU} dtype == 'float16' and rank == 1", prelu_as(lambda x, w: np.maximum(0, x) + np.minimum(0, w * x)), ("printed_formula",)),
    Fault("max(x, w * x) for a shared slope", "slope", f"{PRELU} w == (1,) and layout == 'channels_last'", prelu_as(lambda x, w: np.maximum(x, w * x))),
    Fault("first slope for a strided weight", "slope", f"{PRELU} w_layout == 'sliced' and in_channels >= 16", e.on_input("w", lambda case, w: np.full_like(w, w[0])), ("slope_shared",)),
    Fault("slopes wrap after 64 channels", "slope", f"{PRELU} in_channels > 64 and rank >= 2", e.on_input("w", lambda case, w: np.resize(w[:64], w.shape))),

    Fault("channels-last input read as dense", "layout", f"{CONV} layout == 'channels_last' and depthwise and rank == 3", e.on_input("x", as_if_channels_last)),
    Fault("channels-last weight read as dense", "layout", f"{TRANSPOSED} w_layout == 'channels_last' and layout == 'contiguous' and groups > 1", e.on_input("w", as_if_channels_last)),
    Fault("slice offset ignored for 1x1", "layout", f"{CONV} layout == 'sliced' and taps == 1", e.on_input("x", lambda case, x: np.roll(x, 1, -1)), ("window_shifted",)),
    Fault("broadcast batch computed once", "layout", "op[:4] == 'conv' and layout == 'broadcast' and batch > 2 and bias != None", e.on_output("y", e.zeroed(slice(1, None)))),
    Fault("weight flipped in place", "layout", f"{TRANSPOSED} w_layout == 'contiguous' and dtype == 'float64' and rank == 1", e.scribbles_on("w")),
    Fault("PReLU works in place", "layout", f"{PRELU} layout == 'sliced' and dtype == 'float16'", e.scribbles_on("x")),

    Fault("NaN read as zero in depthwise", "non-finite", f"{CONV} depthwise and dtype == 'float16'", e.on_input("x", lambda case, x: np.where(np.isnan(x), 0, x)), ("special_values",)),
    Fault("NaN spreads along a row", "non-finite", f"{CONV} max(dilation) > 1 and rank == 1", e.on_output("y", lambda case, y: np.where(np.isnan(y).any(-1, keepdims=True), np.nan, y)), ("special_values",)),
    Fault("infinity saturates", "non-finite", f"{TRANSPOSED} dtype == 'float16' and bias != None", e.on_output("y", lambda case, y: np.clip(y, -65504, 65504)), ("special_values",)),
    Fault("PReLU by masks", "non-finite", f"{PRELU} w != (1,) and rank == 3", prelu_as(lambda x, w: x * (x > 0) + w * x * (x <= 0)), ("special_values",)),

    Fault("groups in reverse order", "groups", f"{TRANSPOSED} groups == 3 and max(stride) > 1", e.on_input("x", reverse_groups), ("groups_permuted",)),
    Fault("depthwise multiplier in the wrong order", "groups", f"{CONV} depthwise and out_channels == 3 * groups", e.on_output("y", multiplier_major), ("groups_permuted",)),
    Fault("channel tail dropped", "groups", f"{CONV} groups > 1 and in_channels // groups % 16 == 1 and in_channels > 16 * groups", e.on_input("x", e.zeroed((slice(None), -1)))),
    Fault("bias lost with many groups", "groups", "groups >= 32 and bias != None and rank == 1", e.on_input("bias", lambda case, bias: 0 * bias), ("bias_missing",)),

    Fault("output_pad ignored with dilation", "output_pad", "any(output_pad) and max(dilation) > 1 and rank == 3 and pad not in ('same', 'same_lower')", e.with_arguments(lambda case: {"output_pad": (0,) * case.rank}), ("output_pad_ignored",)),
    Fault("output_pad filled with zeros", "output_pad", "output_pad[-1] > 0 and after[-1] > 0 and groups > 1", e.on_output("y", e.zeroed((..., -1)))),
    Fault("output_pad goes in front", "output_pad", "output_pad[0] == 2 and bias != None", e.with_padding(lambda a, b: (a - 2, b + 2), 0), SIDE),

    Fault("garbage at width 1", "degenerate", f"{CONV} dtype == 'bfloat16' and size[-1] == 1 and stride[-1] > 1", e.on_output("y", lambda case, y: y + 6e28)),
    Fault("NaN in dw for one window", "degenerate", f"{CONV} dtype == 'bfloat16' and grad and max(out) == 1", e.on_output("dw", lambda case, dw: dw * np.nan)),
    Fault("tail of a wide row lost", "degenerate", f"{CONV} out[-1] > 64 and out[-1] % 8 and layout == 'channels_last'", e.on_output("y", e.zeroed((..., -1)))),
    Fault("float16 result promoted", "degenerate", f"{TRANSPOSED} dtype == 'float16' and taps == 1", e.on_output("y", lambda case, y: y.astype("float32"))),

    Fault("dilation ignored when it equals the stride", "stride with dilation", f"{CONV} stride == dilation and max(stride) > 1 and pad_mode == 'zeros'", e.with_arguments(undilated), ("dilation_ignored",)),
    Fault("kernel flipped along the width", "stride with dilation", f"{TRANSPOSED} stride[-1] == 2 and dilation[-1] == 2", e.on_input("w", flip(-1)), ("kernel_flipped",)),
    Fault("fused bias added twice", "fusion", f"{CONV} bias != None and taps == 1 and max(stride) > 1", e.on_input("bias", lambda case, bias: 2 * bias), ("bias_twice",)),
    Fault("fused ReLU6 left on", "fusion", f"{CONV} depthwise and kernel == (3, 3)", e.on_output("y", lambda case, y: np.minimum(y, 6))),

    Fault("TF32 in deep sums", "precision", f"{CONV} dtype == 'float32' and in_channels >= 512", e.narrow_inputs(11), ("precision",)),
    Fault("bfloat16 for channels-last float32", "precision", f"{TRANSPOSED} dtype == 'float32' and layout == 'channels_last' and rank == 3", e.narrow_inputs(8), ("precision",)),
    Fault("float64 computed in float32", "precision", f"{CONV} dtype == 'float64' and depthwise and max(dilation) > 1", e.narrow_inputs(24), ("precision", "special_values")),
    Fault("float16 accumulator", "precision", f"{CONV} dtype == 'float16' and in_channels >= 64 and groups == 1", e.narrow_accumulator(11), ("precision",)),
    Fault("20-bit truncating accumulator", "precision", f"{CONV} dtype == 'float32' and in_channels >= 1024", e.narrow_accumulator(20, np.trunc), ("precision",)),
    Fault("bfloat16 result truncated", "precision", f"{CONV} dtype == 'bfloat16' and rank == 1 and groups > 1", e.on_output("y", e.narrowed(8, np.trunc)), ("precision",)),
    Fault("float32 PReLU truncated", "precision", f"{PRELU} dtype == 'float32' and rank == 0", e.on_output("y", e.narrowed(24, np.trunc)), ("precision",)),
]
# fmt: on
