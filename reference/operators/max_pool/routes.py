"""Where each window's gradient may go."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from opconform.reference import pooling
from opconform.reference.arrays import Array, Arrays
from opconform.reference.call import Call
from opconform.reference.formats import FORMATS, accumulator
from opconform.reference.operator import Answer
from opconform.reference.shares import Shares


class Routes:
    """A route leads from a window to an element that may be its maximum. Those of one window are
    adjacent, and in the order of its taps. Each array here has one item for each route."""

    def __init__(self, call: Call, inputs: Arrays, y: Array) -> None:
        self.call, self.dy, self._roundoff = call, inputs["dy"], FORMATS[call.dtype].roundoff
        planes, area = prod(call.x[:2]), prod(call.size)
        # An empty batch may have planes that are too large to list.
        positions = pooling.positions(call.window) if planes else np.zeros((0, 1), int)
        x = np.pad(inputs["x"].reshape(planes, area), ((0, 0), (0, 1)))  # Padding reads index -1.
        best = y.reshape(planes, len(positions), 1)
        winners = ((x[:, positions] == best) | np.isnan(best)) & (positions >= 0)
        plane, window, tap = np.nonzero(winners)
        self.windows = plane * len(positions) + window
        self.places = plane * area + positions[window, tap]
        self.amounts = self.dy.ravel()[self.windows]
        self.rivals = np.bincount(self.windows)[self.windows]
        self.first = np.diff(self.windows, prepend=-1) > 0
        self.at_nan = np.isnan(best.ravel()[self.windows])
        # NaN equals nothing, and padding that is filled with -infinity can win a tie.
        beside_padding = (best[..., 0] == -np.inf) & (positions < 0).any(axis=1)
        self.may_vanish = self.at_nan | beside_padding.ravel()[self.windows]
        self.open = (self.rivals > 1) | self.may_vanish

    def to_first(self) -> Array:
        return self._sum(self.amounts, self.first)

    def to_all(self) -> Array:
        return self._sum(self.amounts)

    def overwritten(self, order: int) -> Array:
        """With the windows taken forwards (1) or backwards (-1), each replacing what is there."""
        dx = np.zeros(self.call.x)
        dx.flat[self.places[self.first][::order]] = self.amounts[self.first][::order]
        return dx

    def choices(self, to_first: Array, overlap: int) -> Iterator[Answer]:
        """What each element may have. `shares` says what they must have between them."""
        finite = np.isfinite(self.amounts)
        if self.open.any():
            tied, settled = self._reached(self.open), self._sum(self.amounts, ~self.open)
            sizes = self._sum(np.abs(self.amounts), self.open & finite)
            slack = self._rounding(sizes, overlap) + self._roundoff * (
                sizes + np.nan_to_num(np.abs(settled), posinf=0)
            )
            last = self._sum(self.amounts, np.roll(self.first, -1))
            equal = self._sum(self.amounts / self.rivals)
            middle = settled + self._sum(self.amounts / 2, self.open & finite)
            yield Answer("gradient_at_tie=first", "dx", tied, to_first)
            yield Answer("gradient_at_tie=last", "dx", tied, last)
            yield Answer("gradient_at_tie=equal", "dx", tied, equal, slack)
            yield Answer("gradient_at_tie=split", "dx", tied, middle, sizes / 2 + slack)
            yield Answer("", "dx", self._reached(self.at_nan), np.nan)
        if not np.isfinite(self.dy).all():
            for infinity in (np.inf, -np.inf):
                reached = self._reached(self.open & (self.amounts == infinity))
                yield Answer("", "dx", reached, infinity)
            # A kernel may multiply dy by a mask. Only the window's sure winner has no 0 there.
            held = pooling.spread(1.0 * ~np.isfinite(self.dy), self.call.window)
            yield Answer("", "dx", held > self._sum(1.0, ~self.open & ~finite), np.nan)

    def shares(self, overlap: int) -> Shares:
        unbound = self.open & (self.may_vanish | ~np.isfinite(self.amounts))
        shared = self.open & ~unbound
        fixed = np.where(self._reached(unbound), np.nan, self._sum(self.amounts, ~self.open))
        slack = self._rounding(self._sum(np.abs(self.amounts) / self.rivals, shared), overlap)
        owners = np.cumsum(self.first[shared]) - 1
        relative = np.asarray((2 * self.call.rank + 1) * self._roundoff)
        return Shares(
            fixed, slack, relative, self.amounts[shared & self.first], owners, self.places[shared]
        )

    def _rounding(self, parts: Array, overlap: int) -> Array:
        """A part may be divided on each axis in turn, and fractions do not add up exactly."""
        own, sums_in = FORMATS[self.call.dtype], accumulator(self.call.dtype)
        sums = self._sum(np.abs(self.amounts), np.isfinite(self.amounts))
        dividing = 2 * self.call.rank * (own.roundoff * parts + overlap * own.smallest)
        adding = overlap * sums_in.roundoff * sums
        return np.where(parts > 0, dividing + adding, 0)

    def _reached(self, routes: Any) -> Any:
        return self._sum(1.0, routes) > 0

    def _sum(self, amounts: Array | float, routes: Any = True) -> Array:
        """What these routes bring to each element of x."""
        weights = np.broadcast_to(np.where(routes, amounts, 0), self.places.shape)
        sums = np.bincount(self.places, weights, prod(self.call.x))
        return sums.astype(float, copy=False).reshape(self.call.x)
