"""Pooling and padding kernels that share no code with the reference: sound ones, and with faults.

Each is a plain loop over a window's taps. Its arguments are the decisions that a kernel can get
wrong, or may make in several ways.
"""

from functools import partial
from itertools import product
from math import prod

import numpy as np

from faults.backend import Fault, Kernel, sound
from faults.effects import narrow_inputs, narrowed, on_output, with_arguments, with_padding, zeroed
from opconform import Case
from opconform.reference.arrays import Array, Arrays


def taps(case: Case, out: tuple[int, ...]) -> tuple[Array, ...]:
    """By tap and output: the flat position read, and masks of input, near and far padding."""
    grid = np.indices(out).reshape(case.rank, 1, prod(out))
    offsets = np.array(list(product(*map(range, case.kernel)))).T[:, :, None]
    stride, dilation, before, after, size = (
        np.reshape(values, (-1, 1, 1))
        for values in (case.stride, case.dilation, case.before, case.after, case.size)
    )
    at = grid * stride + offsets * dilation - before
    within = (at < size + after).all(axis=0)
    real = ((at >= 0) & (at < size)).all(axis=0) & within
    flat = np.ravel_multi_index(tuple(at), np.maximum(case.size, 1), mode="clip")
    return flat, real, within & (at < size).all(axis=0), within


def scatter(case: Case, flat: Array, parts: Array, dtype: type, assign: bool = False) -> Array:
    dx = np.zeros((prod(case.x[:2]), prod(case.size)), dtype)
    for places, part in zip(flat, np.moveaxis(parts, 1, 0), strict=True):
        if assign:
            dx[:, places] = np.where(part != 0, part, dx[:, places])
        else:
            np.add.at(dx, (slice(None), places), part.astype(dtype))
    return dx.reshape(case.x).astype(float)


def pool(case: Case, inputs: Arrays, keep_last: bool = False, **decisions: object) -> Arrays:
    if case.violation or 0 in case.x:
        return sound(case, inputs)
    out = case.out
    if keep_last:
        out = tuple(n + (left > 0) for n, left in zip(out, case.window.leftover, strict=True))
    flat, *masks = taps(case, out)
    x = inputs["x"].reshape(prod(case.x[:2]), -1)[:, flat]
    dy = inputs["dy"].reshape(len(x), 1, -1) if case.grad and out == case.out else None
    kernel = maximum if case.op == "max_pool" else average
    y, dx = kernel(case, x, dy, flat, *masks, **decisions)
    return {
        "y": y.reshape(*case.x[:2], *out).astype(float),
        "dx": inputs["x"] if dx is None else dx,
    }


def maximum(
    case, x, dy, flat, real, near, within, padding=-np.inf, start=-np.inf, larger=np.maximum,
    ties="first", assign=False, masking=False,
):  # fmt: skip
    x = np.where(real, x, np.where(within, padding, -np.inf))
    y = larger.reduce(x, axis=1, initial=start)
    if dy is None:
        return y, None
    best = ((x == y[:, None]) | np.isnan(x)) & real
    weights = {
        "first": lambda: best & (best.cumsum(axis=1) == 1),
        "last": lambda: best & (best.cumsum(axis=1) == best.sum(axis=1, keepdims=True)),
        "equal": lambda: best / np.maximum(best.sum(axis=1, keepdims=True), 1),
        "uneven": lambda: _normalised(best * np.random.default_rng(0).random(best.shape)),
        "all": lambda: best,
        "none": lambda: best & (best.sum(axis=1, keepdims=True) == 1),
        "halves": lambda: best / np.clip(best.sum(axis=1, keepdims=True), 1, 2),
    }[ties]()
    parts = np.where(real, dy * weights, 0) if masking else np.where(weights, dy * weights, 0)
    return y, scatter(case, flat, parts, _sums_in(case), assign)


def average(
    case, x, dy, flat, real, near, within, counted=None, sums_in=None, scale_first=False,
    backward_counted=None,
):  # fmt: skip
    masks = {"input": real, "near": near, "padding": within, "all": np.ones_like(real)}
    counted = counted or ("padding" if case.count_pad else "input")
    dtype = sums_in or _sums_in(case)
    x, divisors = np.where(real, x, 0).astype(dtype), masks[counted].sum(axis=0).astype(dtype)
    if scale_first:
        y = np.cumsum(x * (1 / divisors), axis=1, dtype=dtype)[:, -1]
    else:
        y = np.cumsum(x, axis=1, dtype=dtype)[:, -1] / divisors
    if dy is None:
        return y, None
    divisors = masks[backward_counted or counted].sum(axis=0)
    return y, scatter(case, flat, np.where(real, dy / divisors, 0), _sums_in(case))


def pad(case: Case, inputs: Arrays, crop_first: bool = True, modes: dict = {}) -> Arrays:  # noqa: B006
    if case.violation or 0 in case.x or case.operator.optional(case) == "crop_beyond_input":
        return sound(case, inputs)
    mode = ({"zeros": "constant", "replicate": "edge", "circular": "wrap"} | modes).get(
        case.pad_mode, "reflect"
    )
    grow = [(0, 0), (0, 0), *np.maximum(case.padding, 0)]
    crop = (..., *(slice(max(-a, 0), b if b < 0 else None) for a, b in case.padding))
    numbers = np.arange(1, prod(case.x) + 1).reshape(case.x)  # 0 marks a constant.
    numbers = np.pad(numbers[crop], grow, mode) if crop_first else np.pad(numbers, grow, mode)[crop]
    results = {"y": np.append(case.value, inputs["x"])[numbers]}
    if case.grad:
        dx = np.zeros(prod(case.x) + 1, _sums_in(case))
        np.add.at(dx, numbers.ravel(), inputs["dy"].ravel().astype(dx.dtype))
        results["dx"] = dx[1:].reshape(case.x).astype(float)
    return results


def _sums_in(case: Case) -> type:
    return np.float64 if case.dtype == "float64" else np.float32


def _normalised(weights: Array) -> Array:
    return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)


def pooled(**decisions: object) -> Kernel:
    return partial(pool, **decisions)


MAX, AVG, PAD = (f"op == {op!r}" for op in ("max_pool", "avg_pool", "pad"))
POOL = "op in ('max_pool', 'avg_pool')"
CORRECT = {
    **{f"ties: {way}": (MAX, pooled(ties=way)) for way in ("first", "last", "equal", "uneven")},
    "a maximum's gradient by a mask": (MAX, pooled(ties="equal", masking=True)),
    "an average that sums and divides": (AVG, pooled()),
    "an average that scales each term": (AVG, pooled(scale_first=True)),
    "pad that crops first": (PAD, pad),
    "pad that crops last": (PAD, partial(pad, crop_first=False)),
}
LOWEST = float(np.finfo("float32").min)

# fmt: off
FAULTS = [
    Fault("zero padding wins in 3-D", "padding", f"{MAX} and rank == 3", pooled(padding=0), ("padding_wins", "starts_at_zero")),
    Fault("a strided maximum starts from 0", "values", f"{MAX} and max(stride) > 2 and dtype == 'float16'", pooled(start=0), ("starts_at_zero", "padding_wins")),
    Fault("a maximum starts from the lowest float", "special", f"{MAX} and dtype == 'float32' and layout == 'channels_last'", pooled(start=LOWEST), ("special_values",)),
    Fault("NaN is skipped in wide channels", "special", f"{MAX} and in_channels >= 16", pooled(larger=np.fmax), ("special_values",)),
    Fault("every tied element gets dy", "gradient", f"{MAX} and grad and rank == 2 and padded", pooled(ties="all"), ("ties_duplicated",)),
    Fault("a tie loses its gradient", "gradient", f"{MAX} and grad and max(dilation) > 1", pooled(ties="none")),
    Fault("a tie of three gets halves", "gradient", f"{MAX} and grad and dtype == 'bfloat16'", pooled(ties="halves"), ("ties_duplicated",)),
    Fault("overlapping gradients overwrite", "gradient", f"{MAX} and grad and rank == 1", pooled(assign=True), ("gradient_overwritten",)),
    Fault("the last window is kept", "shape", f"{POOL} and ceil and padded", pooled(keep_last=True), ("last_window_kept",)),
    Fault("ceil is ignored with dilation", "shape", f"{POOL} and ceil and max(dilation) > 1", with_arguments(lambda case: {"ceil": False}), ("ceil_ignored",)),
    Fault("the divisor counts the overhang", "divisor", f"{AVG} and ceil and count_pad", pooled(counted="all"), ("divisor_overhang",)),
    Fault("same leaves the far padding out", "divisor", f"{AVG} and pad == 'same' and count_pad", pooled(counted="near"), ("divisor_padding",)),
    Fault("count_pad is ignored in 1-D", "divisor", f"{AVG} and rank == 1 and count_pad", pooled(counted="input"), ("divisor_padding",)),
    Fault("the gradient always counts padding", "divisor", f"{AVG} and grad and layout == 'channels_last'", pooled(backward_counted="padding"), ("divisor_padding",)),
    Fault("a large average sums in float16", "precision", f"{AVG} and dtype == 'float16' and taps > 40", pooled(sums_in=np.float16), ("precision", "overflow")),
    Fault("a bfloat16 average is truncated", "precision", f"{AVG} and dtype == 'bfloat16' and rank == 2", on_output("y", narrowed(8, np.trunc)), ("precision",)),
    Fault("float64 is pooled in float32", "precision", f"{POOL} and dtype == 'float64' and rank == 3", narrow_inputs(24), ("precision", "special_values")),
    Fault("same pads the other side", "padding", f"{POOL} and pad == 'same' and max(stride) > 1", with_padding(lambda a, b: (b, a)), ("padding_side",)),
    Fault("the last channel of a tail is dropped", "tail", f"{POOL} and in_channels > 8 and in_channels % 8 == 1 and ceil", on_output("y", zeroed((slice(None), -1)))),
    Fault("reflect repeats the edge", "padding", f"{PAD} and rank == 3", partial(pad, modes={"reflect": "symmetric"}), ("padding_mode",)),
    Fault("a crop loses the value", "padding", f"{PAD} and negative", with_arguments(lambda case: {"value": 0.0}), ("value_ignored",)),
    Fault("circular pads the other side", "padding", f"{PAD} and pad_mode == 'circular'", with_padding(lambda a, b: (b, a)), ("padding_side", "window_shifted")),
]
# fmt: on
