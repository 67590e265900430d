"""A NumPy backend with several independent faults."""

from collections.abc import Sequence

import numpy as np

from faults import catalogue, fresh, shipped
from faults.backend import Fault, Planted, sound
from faults.effects import on_output
from opconform import Case
from opconform.cases.conditions import condition
from opconform.reference.arrays import Arrays

FAULTS = [*catalogue.FAULTS, *shipped.FAULTS, *fresh.FAULTS]
_JUNK = "junk where "
_ADDS_JUNK = on_output("y", lambda case, y: y + 1000)


def junk_under(fault: Fault) -> Fault:
    """A fault with the same condition, and an effect that tells nothing about its cause."""
    when = f"({fault.when}) and not violation and 0 not in x + w"
    return Fault(_JUNK + fault.name, "junk", when, _ADDS_JUNK)


def named(name: str) -> Fault:
    if name.startswith(_JUNK):
        return junk_under(named(name.removeprefix(_JUNK)))
    (fault,) = (fault for fault in FAULTS if fault.name == name)
    return fault


class Several(Planted):
    """Where several faults apply, their errors add up."""

    planted: Sequence[Fault] = ()

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(" or ".join(f"({fault.when})" for fault in self.planted), self._faulty)

    def _faulty(self, case: Case, inputs: Arrays) -> Arrays:
        first, *others = (f.kernel(case, inputs) for f in self.planted if condition(f.when)(case))
        if not others or case.violation:
            return first
        right = sound(case, inputs)
        for other in others:
            first = {name: _both(right[name], first[name], other[name]) for name in right}
        return first


def _both(right: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    for result in (first, second):  # A wrong shape or dtype leaves nothing to add to.
        if (result.shape, result.dtype) != (right.shape, right.dtype):
            return result
    return np.where(
        first == right, second, np.where(second == right, first, first + second - right)
    )
