"""Why a result is wrong. An explanation is named only if it reproduces the result."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from opconform.case import Case
from opconform.inputs import expect, make_inputs
from opconform.judge.comparison import Comparison
from opconform.judge.location import locate
from opconform.judge.outcome import Outcome, Returned
from opconform.reference.bounds import Expectation, agrees, effective_bits
from opconform.reference.call import Array, Arrays
from opconform.reference.formats import FORMATS
from opconform.reference.operator import Mistake

#: Makes the case's call again, on the inputs given.
Rerun = Callable[[Arrays], Outcome]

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

    def explain(self, name: str, wrong: Array) -> tuple[str, str]:
        """The explanation's id and text. With none, the id is "" and the text says what is seen."""
        where, about = locate(name, wrong), "" if name == "y" else f"in {name}, "
        bits = self._precision(name, wrong)
        # Small integers survive any lack of precision, so failing them shows another fault.
        if (
            self.rerun
            and (bits or self.case.data.startswith("special"))
            and name not in self._wrong_on_integers
        ):
            if bits:
                return "precision", about + self._lost_bits(name, bits)
            return "special_values", f"only special values go wrong: {where}"
        convincing = wrong.sum() >= CONVINCING
        if (self.rerun or convincing) and (mistake := self.mistake(name)):
            return mistake.id, about + mistake.text
        if not self.rerun:
            return (
                ("precision", about + self._lost_bits(name, bits))
                if bits and convincing
                else ("", where)
            )
        again = self.rerun(self.expected.inputs)
        steady = isinstance(again, Returned) and np.array_equal(
            again.arrays[name], self.actual[name], equal_nan=True
        )
        return "", f"{where}; the values {'repeat' if steady else 'change'} when it is run again"

    def mistake(self, name: str) -> Mistake | None:
        expected = self.expected
        for mistake in self.case.operator.mistakes(self.case):
            modelled = mistake.evaluate(expected.inputs)
            # A mistake that changes nothing here would "reproduce" any small error.
            if (
                _reproduces(modelled, expected, self.actual, name)
                and not _reproduces(modelled, expected, expected.values, name)
                and (not self.rerun or self._confirmed(mistake, name))
            ):
                return mistake
        return None

    def _confirmed(self, mistake: Mistake, name: str) -> bool:
        """A few small integers can match by chance, so other data must bear the explanation out."""
        tested = False
        for other, outcome in self._trials:
            modelled = mistake.evaluate(other.inputs)
            if not (
                isinstance(outcome, Returned) and _reproduces(modelled, other, outcome.arrays, name)
            ):
                return False
            tested |= not _reproduces(modelled, other, other.values, name)
        return tested

    @cached_property
    def _trials(self) -> list[tuple[Expectation, Outcome]]:
        assert self.rerun
        others = (replace(self.case, data="exact", seed=self.case.seed + n) for n in range(1, 5))
        expectations = [expect(other, make_inputs(other)) for other in others]
        return [(other, self.rerun(other.inputs)) for other in expectations]

    @cached_property
    def _wrong_on_integers(self) -> set[str]:
        """The outputs that go wrong on sums so small that even bfloat16 holds them."""
        assert self.rerun
        names = set()
        for seed in (1, 2):
            small = replace(self.case, data="exact", slope=(), dtype="bfloat16", seed=seed)
            integers = make_inputs(small)
            if not isinstance(outcome := self.rerun(integers), Returned):
                return set(self.actual)
            if wrong := Comparison(
                Expectation(self.case, integers, "integer"), outcome.arrays
            ).wrong:
                bounds = expect(small, integers).bounds
                names |= {
                    name for name, mask in wrong.items() if (mask & (bounds[name] == 0)).any()
                }
        return names

    def _precision(self, name: str, wrong: Array) -> float | None:
        """The effective bits, if rounding to a narrower format could have caused every error."""
        actual, value = self.actual[name], self.expected.values[name]
        if (bits := effective_bits(actual, value)) is None:
            return None
        # Rounding touches most elements a little; a misplaced term touches a few a lot.
        width = np.clip(bits - 3, COARSEST_BITS, FORMATS[self.expected.outputs[name][1]].bits)
        fits = agrees(actual, value, self.expected.loose_bound(name, 2.0**-width))
        return max(bits, 2) if fits[wrong].all() else None

    def _lost_bits(self, name: str, bits: float) -> str:
        _, dtype = self.expected.outputs[name]
        if bits > FORMATS[dtype].bits - 2:
            return f"the result is rounded more than once, or not to nearest, in {dtype}"
        return f"only about {bits:.0f} bits of precision, where {dtype} has {FORMATS[dtype].bits}"


def _reproduces(modelled: Arrays, expected: Expectation, actual: Arrays, name: str) -> bool:
    if name not in modelled or modelled[name].shape != actual[name].shape:
        return False
    # A mistake moves terms between elements, so each element's own bound does not carry over.
    bound: Array | float = 2 * expected.bounds[name].max(initial=0)
    if expected.nature != "integer":
        bound += FORMATS[expected.outputs[name][1]].spacing(modelled[name])
    return bool(agrees(actual[name], modelled[name], bound).all())
