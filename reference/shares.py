"""Amounts that may each be split in any way among certain elements, as at a tie for a maximum.

A script holds these functions too, so they use nothing else of opconform.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np


class Shares(NamedTuple):
    """Claim i says that element `places[i]` of the flat output may have a part of `owners[i]`."""

    fixed: Any  # what each element has besides its shares; NaN if it may have anything
    slack: Any  # for the rounding of each element's shares, on top of its bound
    amounts: Any
    owners: Any  # indexes `amounts`, in ascending order
    places: Any


def misshared(
    actual: Any, bound: Any, fixed: Any, slack: Any, amounts: Any, owners: Any, places: Any
) -> Any:
    """A mask of elements that have, between them, more or less than any split gives them."""
    free = ~np.isfinite(actual - fixed).ravel()
    wanted = np.where(free, 0, (actual - fixed).ravel())
    wrong, counts = np.zeros(actual.shape, bool), np.bincount(owners, minlength=len(amounts))
    own_rounding = np.bincount(places, (np.abs(amounts) * counts)[owners], actual.size) * 2.0**-52
    room = np.where(free, np.inf, (bound + slack).ravel() + own_rounding)
    starts = np.diff(owners, prepend=-1) > 0
    # Kernels give all to the first or the last, or the same to each. Start from the nearest.
    splits = [amounts[owners] * part for part in (starts, np.roll(starts, -1), 1 / counts[owners])]
    excesses = [np.bincount(places, parts, actual.size) - wanted for parts in splits]
    best = np.argmin([(np.abs(excess) > room).sum() for excess in excesses])
    parts, excess = splits[best], excesses[best]
    for sign in (1, -1):
        if (sign * excess > room).any():
            parts, excess, stuck = shed(sign * parts, sign * excess, room, owners, places)
            parts, excess = sign * parts, sign * excess
            if stuck:
                wrong.flat[stuck] = True
                break
    return wrong


def shed(parts: Any, excess: Any, room: Any, owners: Any, places: Any) -> tuple[Any, Any, Any]:
    """Move shares until no element has too much. Also gives a group that cannot, if there is one.

    This is the augmenting-path method for the maximum flow.
    """
    positive = (np.bincount(owners, parts) > 0)[owners].tolist()
    parts, excess, room, places = parts.tolist(), excess.tolist(), room.tolist(), places.tolist()
    claims_at, claims_on = defaultdict(list), defaultdict(list)
    for claim, owner in enumerate(owners.tolist()):
        claims_at[places[claim]].append((claim, owner))
        claims_on[owner].append(claim)

    def movable(source: int, target: int) -> float:
        """Every part keeps the sign of its amount."""
        return float(parts[source] if positive[source] else -parts[target])

    for start in sorted(claims_at):
        while excess[start] > room[start]:
            routes: dict[int, list[tuple[int, int]]] = {start: []}
            reached = [start]
            for place in reached:
                if excess[place] < room[place]:
                    break
                for source, owner in claims_at[place]:
                    for target in claims_on[owner]:
                        if places[target] not in routes and movable(source, target) > 0:
                            routes[places[target]] = [*routes[place], (source, target)]
                            reached.append(places[target])
            else:
                return np.array(parts), np.array(excess), reached
            surplus, vacancy = excess[start] - room[start], room[place] - excess[place]
            moved = min(surplus, vacancy, *(movable(*step) for step in routes[place]))
            for source, target in routes[place]:
                parts[source] -= moved
                parts[target] += moved
            excess[start] = room[start] if moved == surplus else excess[start] - moved
            excess[place] = room[place] if moved == vacancy else excess[place] + moved
    return np.array(parts), np.array(excess), []
