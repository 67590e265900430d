"""Amounts that may each be split in any way among certain elements, as at a tie for a maximum.

A script holds these functions too, so they use nothing else of opconform.
"""

from typing import Any, NamedTuple

import numpy as np


class Shares(NamedTuple):
    """Claim i says that element `places[i]` of the flat output may have a part of `owners[i]`."""

    fixed: Any  # what each element has besides its shares; NaN if it may have anything
    slack: Any  # for the rounding of each element's shares, on top of its bound
    relative: Any  # and this part of the element's own size
    amounts: Any
    owners: Any  # indexes `amounts`, in ascending order
    places: Any


def misshared(actual: Any, bound: Any, *shares: Any) -> Any:
    """A mask of elements that have, between them, more or less than any split gives them."""
    fixed, slack, relative, amounts, owners, places = shares
    counts, size = np.bincount(owners), actual.size
    own_rounding = np.bincount(places, (np.abs(amounts) * counts)[owners], size) * 2.0**-50
    free = ~np.isfinite(actual - fixed).ravel() | (np.bincount(places, minlength=size) == 0)
    wanted = np.where(free, 0, (actual - fixed).ravel())
    room = (bound + slack + relative * np.abs(actual)).ravel() + own_rounding
    room = np.where(free, np.inf, room)
    # Kernels give all to the first or the last, or the same to each. Start from the nearest.
    starts = np.diff(owners, prepend=-1) > 0
    splits = [amounts[owners] * part for part in (starts, np.roll(starts, -1), 1 / counts[owners])]
    parts = min(splits, key=lambda p: (np.abs(np.bincount(places, p, size) - wanted) > room).sum())
    for sign in (1, -1):
        surplus = sign * (np.bincount(places, parts, size) - wanted) - room
        moved, stuck = shed(sign * parts, surplus, owners, places)
        parts = sign * moved
        if stuck.any():
            break
    return stuck.reshape(actual.shape)


def shed(parts: Any, surplus: Any, owners: Any, places: Any) -> tuple[Any, Any]:
    """Move parts until no element has a surplus. Also gives the elements, if any, that cannot.

    This is a maximum flow, found by pushing each surplus towards the nearest elements with room.
    The nodes are the elements and then the amounts, and each claim is an edge in both directions.
    """
    size, positive = len(surplus), (np.bincount(owners, parts) > 0)[owners]
    tails, heads = np.append(places, size + owners), np.append(size + owners, places)
    surplus = np.append(surplus, np.zeros(owners[-1] + 1))
    while (surplus > 0).any():
        # A part may not cross zero.
        capacity = np.append(np.where(positive, parts, np.inf), np.where(positive, np.inf, -parts))
        reached, steps = surplus < 0, []
        while (surplus[~reached] > 0).any():
            edges = np.flatnonzero(reached[heads] & ~reached[tails] & (capacity > 0))
            if not edges.size:
                return parts, ~reached[:size]
            reached[tails[edges]] = True
            steps.append(edges)
        flows = np.zeros(len(tails))
        for edges in reversed(steps):
            edges = edges[surplus[tails[edges]] > 0]
            held = surplus[tails[edges]]
            offers = np.minimum(capacity[edges], held)
            offered = np.bincount(tails[edges], offers)[tails[edges]]
            flows[edges] = offers * np.minimum(held / offered, 1)
            surplus[tails[edges]] = np.maximum(held - offered, 0)
            surplus += np.bincount(heads[edges], flows[edges], len(surplus))
        parts = parts - flows[: len(parts)] + flows[len(parts) :]
    return parts, np.zeros(size, bool)
