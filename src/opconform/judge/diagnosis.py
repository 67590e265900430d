"""Why a result is wrong. An explanation is named only if it reproduces the result."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from opconform.case import LAYOUT_KEYS, SPECIAL_DATA, Case
from opconform.inputs import expect, make_inputs, make_signs
from opconform.judge.comparison import Comparison, identical
from opconform.judge.location import locate
from opconform.judge.outcome import Outcome, Returned
from opconform.reference.bounds import Expectation, agrees, effective_bits
from opconform.reference.call import Array, Arrays
from opconform.reference.formats import FORMATS
from opconform.reference.operator import Mistake

#: Makes another call on the same backend.
Rerun = Callable[[Case, Arrays], Outcome]

#: Errors beyond what a significand of this width would cause are not put down to precision.
COARSEST_BITS = 5
#: Without a rerun, this many wrong elements must be accounted for before chance is ruled out.
CONVINCING = 4


class Diagnosis:
    """Each output is diagnosed by itself, since each comes from a kernel of its own."""

    def __init__(
        self, case: Case, expected: Expectation, actual: Arrays, rerun: Rerun | None
    ) -> None:
        self.case, self.expected, self.actual, self.rerun = case, expected, actual, rerun

    def explain(self, name: str, wrong: NDArray[np.bool_]) -> tuple[str, str]:
        """The explanation's id and text. With none, the id is "" and the text says what is seen."""
        where, about = locate(name, wrong), "" if name == "y" else f"in {name}, "
        bits, convincing = self._precision(name, wrong), wrong.sum() >= CONVINCING
        if self.rerun:
            if bits and name not in self._wrong_on_integers:
                return "precision", about + self._lost_bits(name, bits)
            if self.case.data in SPECIAL_DATA and name not in self._wrong_when_ordinary:
                return "special_values", f"it is right without the special values; {where}"
        if (self.rerun or convincing) and (mistake := self.mistake(name)):
            return mistake.id, about + mistake.text + (f"; {where}" if mistake.local else "")
        if not self.rerun:
            if bits and convincing and bits >= COARSEST_BITS:
                return "precision", about + self._lost_bits(name, bits)
            return "", where
        again = self.rerun(self.case, self.expected.inputs)
        steady = isinstance(again, Returned) and identical(again.arrays[name], self.actual[name])
        return "", f"{where}; the values {'repeat' if steady else 'change'} when it is run again"

    def mistake(self, name: str) -> Mistake | None:
        for mistake in self.case.operator.mistakes(self.case):
            if _evidence(mistake, self.expected, self.actual, name) and (
                not self.rerun or self._confirmed(mistake, name)
            ):
                return mistake
        return None

    def _confirmed(self, mistake: Mistake, name: str) -> bool:
        """A few small integers can match by chance, so other data must bear the explanation out."""
        counts = [
            _evidence(mistake, other, outcome.arrays, name)
            if isinstance(outcome, Returned)
            else None
            for other, outcome in self._trials
        ]
        return None not in counts and any(counts)

    @cached_property
    def _trials(self) -> list[tuple[Expectation, Outcome]]:
        assert self.rerun
        others = [replace(self.case, data="exact", seed=self.case.seed + n) for n in range(1, 5)]
        expectations = [expect(other, make_inputs(other)) for other in others]
        return [(other, self.rerun(self.case, other.inputs)) for other in expectations]

    @cached_property
    def _wrong_on_integers(self) -> set[str]:
        """Small integers survive any lack of precision, so failing them shows another fault."""
        names = set()
        dense = {key: "contiguous" for key in LAYOUT_KEYS if getattr(self.case, key) == "broadcast"}
        for seed, changes in enumerate([{}, dense, dense], 1):
            case = replace(self.case, seed=seed, **changes)  # type: ignore[arg-type]
            names |= self._wrong(case, Expectation(case, make_signs(case), "integer"))
        return names

    @cached_property
    def _wrong_when_ordinary(self) -> set[str]:
        """The same call, with 1 for each special value, is the one that the claim is about."""
        inputs = {
            name: np.where((np.abs(array) >= 1) & (np.abs(array) <= 2), array, 1.0)
            for name, array in self.expected.inputs.items()
        }
        return self._wrong_on_integers | self._wrong(
            self.case, Expectation(self.case, inputs, "integer")
        )

    def _wrong(self, case: Case, expected: Expectation) -> set[str]:
        """The outputs with a wrong element, among those small enough for any format to hold."""
        assert self.rerun
        if not isinstance(outcome := self.rerun(case, expected.inputs), Returned):
            return set(self.actual)
        wrong = Comparison(expected, outcome.arrays).wrong
        sizes = {name: 2 * np.abs(value) for name, value in expected.values.items()}
        if wrong and "broadcast" in case.layouts.values():  # Repeated terms do not cancel.
            sizes = case.operator.magnitudes(case, expected.inputs)
        return {name for name, mask in wrong.items() if (mask & (sizes[name] <= 256)).any()}

    def _precision(self, name: str, wrong: NDArray[np.bool_]) -> float | None:
        """The effective bits, if rounding to a narrower format could have caused every error."""
        actual, value = self.actual[name], self.expected.values[name]
        if (bits := effective_bits(actual, value)) is None:
            return None
        if self.case.operator.terms(self.case)[name] == 1:  # Elements left untouched say nothing.
            bits = effective_bits(actual[wrong], value[wrong]) or bits
        # Rounding touches most elements a little; a misplaced term touches a few a lot.
        width = np.clip(bits - 3, COARSEST_BITS, FORMATS[self.expected.outputs[name][1]].bits)
        fits = agrees(actual, value, self.expected.loose_bound(name, 2.0**-width))
        return max(bits, 2) if fits[wrong].all() else None

    def _lost_bits(self, name: str, bits: float) -> str:
        _, dtype = self.expected.outputs[name]
        if bits > FORMATS[dtype].bits - 2:
            return f"the result is rounded more than once, or not to nearest, in {dtype}"
        return f"only about {bits:.0f} bits of precision, where {dtype} has {FORMATS[dtype].bits}"


def _evidence(mistake: Mistake, expected: Expectation, actual: Arrays, name: str) -> int | None:
    """How many wrong elements the mistake accounts for. None if any element contradicts it."""
    modelled = mistake.evaluate(expected.inputs).get(name)
    if modelled is None or modelled.shape != actual[name].shape:
        return None
    # A mistake moves terms between elements, so each element's own bound does not carry over.
    bound: Array | float = 2 * expected.bounds[name].max(initial=0)
    if expected.nature != "integer":
        bound += FORMATS[expected.outputs[name][1]].spacing(modelled)
    fits, value = agrees(actual[name], modelled, bound), expected.values[name]
    if value.shape != modelled.shape:
        return int(fits.size) if fits.all() else None
    right = agrees(actual[name], value, bound)
    if not (fits | right if mistake.local else fits).all():
        return None
    # Any number of faults give zeros, and a mistake that changes nothing "explains" small errors.
    telling = ~right & ~agrees(modelled, value, bound) & ((modelled != 0) | mistake.zeroes)
    return int(telling.sum())
