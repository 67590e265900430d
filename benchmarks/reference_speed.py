"""The float64 reference beside three others: best of three times, and its own peak memory."""

import timeit
import tracemalloc
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from jax._src import lax_reference
from onnx import helper
from onnx.reference import ReferenceEvaluator

from opconform import reference

LAYERS = {
    "ResNet 3x3": ((8, 64, 56, 56), (64, 64, 3, 3), 1),
    "depthwise 3x3": ((8, 144, 56, 56), (144, 1, 3, 3), 144),
    "3-D 3x3x3": ((1, 16, 16, 48, 48), (32, 16, 3, 3, 3), 1),
}


def rivals(x: Any, w: Any, groups: int) -> dict[str, Callable[[], Any]]:
    rank = x.ndim - 2
    node = ReferenceEvaluator(
        helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 2 * rank, group=groups)
    )
    conv = getattr(torch.nn.functional, f"conv{rank}d")
    pairs = list(zip(np.split(x, groups, 1), np.split(w, groups), strict=True))
    return {
        "onnx": lambda: node.run(None, {"x": x, "w": w}),
        "torch": lambda: conv(torch.from_numpy(x), torch.from_numpy(w), padding=1, groups=groups),
        "jax": lambda: [lax_reference.conv(*pair, (1,) * rank, "SAME") for pair in pairs],
    }


def lines() -> Iterator[str]:
    for name, (x_shape, w_shape, groups) in LAYERS.items():
        x, w = map(np.random.default_rng(0).standard_normal, (x_shape, w_shape))
        calls = {"ours": lambda x=x, w=w, g=groups: reference.conv(x, w, pad=1, groups=g)}
        calls |= rivals(x, w, groups)
        times = {who: min(timeit.repeat(call, number=1, repeat=3)) for who, call in calls.items()}
        tracemalloc.start()
        y = calls["ours"]()
        memory = (tracemalloc.get_traced_memory()[1] + x.nbytes + w.nbytes) / (
            x.nbytes + w.nbytes + y.nbytes
        )
        tracemalloc.stop()
        listed = ", ".join(f"{who} {1000 * seconds:.0f} ms" for who, seconds in times.items())
        ours = times.pop("ours")
        yield f"reference, {name}: {listed}"
        speed = min(times.values()) / ours
        yield f"  {speed:.2f}x the fastest other's speed, in {memory:.1f}x the tensors' memory"


if __name__ == "__main__":
    print("\n".join(lines()))
