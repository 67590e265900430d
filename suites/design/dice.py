"""Seeded random choices, weighted towards the sizes at which kernels change their path."""

from collections.abc import Callable, Sequence
from random import Random
from typing import Any, TypeVar

T = TypeVar("T")

#: Lengths on and beside the widths of vectors and tiles.
EDGES = (7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 63, 64, 65)
FAR_EDGES = (96, 100, 127, 128, 129, 255, 256, 257, 513, 1025)
BATCHES = {
    0: 0.3, 1: 7, 2: 5, 3: 2, 4: 1, 5: 0.6, 8: 0.6, 9: 0.4, 16: 0.4, 17: 0.4, 33: 0.3, 65: 0.2,
}  # fmt: skip
DTYPES = {"float32": 5, "bfloat16": 2.2, "float16": 1.7, "float64": 1.3}
LAYOUTS = {"contiguous": 6.0, "channels_last": 2, "sliced": 1, "broadcast": 0.7}


class Dice:
    """Uses `random()` alone, the one method whose sequence Python promises to keep."""

    def __init__(self, seed: str) -> None:
        self.random = Random(seed).random

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def pick(self, options: Sequence[T]) -> T:
        return options[int(self.random() * len(options))]

    def weighted(self, weights: dict[T, float]) -> T:
        point = self.random() * sum(weights.values())
        for option, weight in weights.items():
            if (point := point - weight) < 0:
                return option
        return option

    def per_axis(self, rank: int, draw: Callable[[], T], alike: float) -> list[T]:
        return [draw()] * rank if self.chance(alike) else [draw() for _ in range(rank)]

    def length(self, one: float, edge: float, far: float) -> int:
        kind = self.random()
        if kind < one:
            return 1
        if kind < one + edge:
            return self.pick(EDGES)
        return self.pick(FAR_EDGES if kind < one + edge + far else (2, 2, 3, 3, 4, 4, 5, 6))

    def batch(self) -> int:
        return self.weighted(BATCHES)

    def tensors(self) -> dict[str, Any]:
        """How the inputs lie in memory, and whether their gradients are checked."""
        return {
            "layout": self.weighted(LAYOUTS | {"contiguous": 4.5, "channels_last": 3.5}),
            "w_layout": self.weighted(LAYOUTS),
            "dy_layout": self.weighted(LAYOUTS),
            "grad": self.chance(0.5),
        }
