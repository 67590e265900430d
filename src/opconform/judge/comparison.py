"""Comparing outputs with the reference, element by element."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from opconform.reference.arrays import Array, Arrays
from opconform.reference.bounds import Expectation, agrees
from opconform.reference.formats import FORMATS
from opconform.reference.shares import misshared
from opconform.results.records import SYMPTOMS, Evidence

EXCERPT = 8


def identical(a: Array, b: Array) -> bool:
    """Quick where there is no NaN, which is nearly everywhere."""
    return a.shape == b.shape and bool((same := a == b).all() or (same | (a != a) & (b != b)).all())


class Comparison:
    """For outputs of the right shape: which elements no allowed answer accounts for."""

    def __init__(
        self, expected: Expectation, actual: Arrays, dtypes: Mapping[str, str] = {}
    ) -> None:
        """An output in another of `dtypes` than is expected is not blamed for that rounding."""
        self.expected, self.actual, self.dtypes = expected, actual, dtypes
        self.conventions: set[str] = set()
        #: The outputs whose elements each have an allowed value, but do not add up.
        self.misshared: set[str] = set()
        #: A mask for each output that has wrong elements.
        self.wrong = {name: mask for name in actual if (mask := self._wrong(name)) is not None}

    def _wrong(self, name: str) -> Any:
        expected, actual = self.expected, self.actual[name]
        choices = [choice for choice in expected.choices if choice.output == name]
        if not choices and identical(actual, expected.values[name]):
            return None
        bound = expected.bounds[name]
        if (dtype := self.dtypes.get(name)) != expected.outputs[name][1] and dtype in FORMATS:
            bound = bound + FORMATS[dtype].spacing(expected.values[name]) / 2
        right = agrees(actual, expected.values[name], bound)

        taken: dict[str, list[str]] = defaultdict(list)
        for choice in choices:
            fits = choice.where & agrees(actual, choice.value, bound + choice.slack)
            right |= fits
            question, _, _ = choice.convention.partition("=")
            taken[question] += [choice.convention] if (fits == choice.where).all() else []
        for allowance in () if right.all() else expected.allowances(name):
            fits = allowance.where & agrees(actual, allowance.value, bound + allowance.slack)
            if (fits & ~right).any():
                self.conventions.add(allowance.convention)
                right |= fits
        if not right.all():
            return np.asarray(~right)
        masks = [misshared(actual, bound, *shares) for shares in expected.shares(name)]
        if masks and all(mask.any() for mask in masks):
            self.misshared.add(name)
            return masks[0]
        self.conventions |= {next(iter(fit), f"{q}=varies") for q, fit in taken.items() if q}
        return None

    def nearest(self, name: str) -> Array:
        """The allowed values to measure errors from, so that taking another one is no error."""
        nearest, actual = self.expected.values[name], self.actual[name]
        for choice in self.expected.choices if name not in self.misshared else ():
            if choice.output == name:
                closer = choice.where & (np.abs(actual - choice.value) < np.abs(actual - nearest))
                nearest = np.where(closer, choice.value, nearest)
        return nearest

    def ratio(self) -> float:
        """The largest error over its bound, among the elements that have one."""
        return max(
            float(np.fmax.reduce(self._ratios(name), None, initial=0)) for name in self.actual
        )

    def _ratios(self, name: str) -> Array:
        bound = self.expected.bounds[name]
        error = np.abs(self.actual[name] - self.nearest(name))
        return np.where((bound > 0) & np.isfinite(error), np.minimum(error / bound, 1e300), 0.0)

    def worst(self, name: str) -> tuple[int, ...]:
        """The index of the wrong element that is furthest outside its bound."""
        excess = self.excess(name)
        return tuple(map(int, np.unravel_index(excess.argmax(), excess.shape)))

    def excess(self, name: str) -> Array:
        """Each wrong element's error over its bound, and -1 for the others."""
        error = np.abs(self.actual[name] - self.expected.values[name])
        bound = self.expected.bounds[name]
        excess = np.nan_to_num(error / np.where(bound > 0, bound, 2.0**-60), nan=np.inf)
        return np.where(self.wrong[name], excess, -1)

    def symptoms(self, name: str) -> list[str]:
        """Which of SYMPTOMS the wrong elements show. Each shows the first that fits it."""
        wrong = self.wrong[name]
        actual, value = self.actual[name][wrong], self.expected.values[name][wrong]
        tests = [np.isnan(actual), np.isnan(value), np.isinf(actual), np.isinf(value), actual == 0]
        return [SYMPTOMS[n] for n in np.unique(np.select(tests, range(len(tests)), len(tests)))]

    def describe(self, name: str) -> str:
        index, wrong = self.worst(name), self.wrong[name]
        expected, bound = self.expected.values[name][index], self.expected.bounds[name][index]
        if name in self.misshared:
            places = ", ".join(f"{name}{place}" for place in np.argwhere(wrong)[:4].tolist())
            return (
                f"no way to share out the tied amounts gives {self.actual[name][wrong].sum():.10g} "
                f"in all to {places}{' and others' * bool(wrong.sum() > 4)}"
            )
        return (
            f"{name}{list(index) if index else ''}: expected {expected:.10g}, "
            f"actual {self.actual[name][index]:.10g}, bound {bound:.3g} "
            f"({wrong.sum()} of {wrong.size} elements wrong)"
        )

    def evidence(self, name: str) -> Evidence:
        """The last two axes around the worst element."""
        index, shape = self.worst(name), self.wrong[name].shape
        plane = zip(index[-2:], shape[-2:], strict=True)
        starts = [max(min(i - EXCERPT // 2, n - EXCERPT), 0) for i, n in plane]
        window: Any = (*index[:-2], *(slice(start, start + EXCERPT) for start in starts))

        def excerpt(array: Array) -> list[list[float | str]]:
            rows = np.atleast_2d(array[window]).tolist()
            return [[float(f"{v:.9g}") if np.isfinite(v) else str(v) for v in row] for row in rows]

        return Evidence(
            origin=[*index[:-2], *starts],
            expected=excerpt(self.expected.values[name]),
            actual=excerpt(self.actual[name]),
            wrong=np.atleast_2d(self.wrong[name][window]).astype(int).tolist(),
        )
