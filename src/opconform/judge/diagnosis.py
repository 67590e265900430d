"""Why a result is wrong. An explanation is named only if it reproduces the result."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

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
#: Without a rerun, this many wrong elements must be reproduced before chance is ruled out.
CONVINCING = 4


def diagnose(case: Case, comparison: Comparison, rerun: Rerun | None) -> tuple[str, str]:
    """The explanation's id and text. With none, the id is "" and the text says what is seen."""
    expected, actual, names = comparison.expected, comparison.actual, list(comparison.wrong)
    where, bits = locate(names[0], comparison.wrong[names[0]]), _precision(comparison)
    # Small integers survive any lack of precision, so a backend that fails them has another fault.
    if rerun and (bits or case.data.startswith("special")) and _passes_on_integers(case, rerun):
        if bits:
            return "precision", _about(names, _lost_bits(case, bits))
        return "special_values", f"only special values go wrong: {where}"
    convincing = sum(mask.sum() for mask in comparison.wrong.values()) >= CONVINCING
    if (rerun or convincing) and (mistake := find_mistake(case, expected, actual, names, rerun)):
        return mistake.id, _about(names, mistake.text)
    if bits and convincing and not rerun:
        return "precision", _about(names, _lost_bits(case, bits))
    if not rerun:
        return "", where
    steady = _same(rerun(expected.inputs), actual)
    return "", f"{where}; the values {'repeat' if steady else 'change'} when it is run again"


def _lost_bits(case: Case, bits: float) -> str:
    full = FORMATS[case.dtype].bits
    if bits > full - 2:
        return f"the result is rounded to {case.dtype} more than once, or not to nearest"
    return f"only about {bits:.0f} bits of precision, where {case.dtype} has {full}"


def find_mistake(
    case: Case, expected: Expectation, actual: Arrays, names: list[str], rerun: Rerun | None
) -> Mistake | None:
    @cache
    def trial(seed: int) -> tuple[Expectation, Outcome]:
        assert rerun
        other = replace(case, data="exact", seed=case.seed + seed)
        inputs = make_inputs(other)
        return expect(other, inputs), rerun(inputs)

    def confirmed(mistake: Mistake) -> bool:
        """A few small integers can match by chance, so other data must bear the explanation out."""
        tested = False
        for other, outcome in map(trial, range(1, 5)):
            modelled = mistake.evaluate(other.inputs)
            if not (
                isinstance(outcome, Returned)
                and _reproduces(modelled, other, outcome.arrays, names)
            ):
                return False
            tested |= not _reproduces(modelled, other, other.values, names)
        return tested

    for mistake in case.operator.mistakes(case):
        modelled = mistake.evaluate(expected.inputs)
        # A mistake that changes nothing here would "reproduce" any small error.
        idle = any(_reproduces(modelled, expected, expected.values, [name]) for name in names)
        if (
            not idle
            and _reproduces(modelled, expected, actual, names)
            and (not rerun or confirmed(mistake))
        ):
            return mistake
    return None


def _reproduces(modelled: Arrays, expected: Expectation, actual: Arrays, names: list[str]) -> bool:
    for name in names:
        if name not in modelled or modelled[name].shape != actual[name].shape:
            return False
        # A mistake moves terms between elements, so each element's own bound does not carry over.
        bound: Array | float = 2 * expected.bounds[name].max(initial=0)
        if expected.nature != "integer":
            bound += FORMATS[expected.outputs[name][1]].spacing(modelled[name])
        if not agrees(actual[name], modelled[name], bound).all():
            return False
    return True


def _precision(comparison: Comparison) -> float | None:
    """The effective bits, if rounding to a narrower format could have caused every error."""
    expected, bits = comparison.expected, []
    for name, wrong in comparison.wrong.items():
        actual, value = comparison.actual[name], expected.values[name]
        if (measured := effective_bits(actual, value)) is None:
            return None
        # Rounding touches most elements a little; a misplaced term touches a few a lot.
        width = np.clip(measured - 3, COARSEST_BITS, FORMATS[expected.outputs[name][1]].bits)
        if not agrees(actual, value, expected.loose_bound(name, 2.0**-width))[wrong].all():
            return None
        bits.append(max(measured, 2))
    return min(bits)


def _passes_on_integers(case: Case, rerun: Rerun) -> bool:
    """On sums so small that even bfloat16 holds them."""
    for seed in (1, 2):
        small = replace(case, data="exact", slope=(), dtype="bfloat16", seed=seed)
        integers = make_inputs(small)
        if not isinstance(outcome := rerun(integers), Returned):
            return False
        wrong = Comparison(Expectation(case, integers, "integer"), outcome.arrays).wrong
        if wrong:
            bounds = expect(small, integers).bounds
            if any((mask & (bounds[name] == 0)).any() for name, mask in wrong.items()):
                return False
    return True


def _same(outcome: Outcome, actual: Arrays) -> bool:
    return isinstance(outcome, Returned) and all(
        np.array_equal(outcome.arrays[name], array, equal_nan=True)
        for name, array in actual.items()
    )


def _about(names: list[str], text: str) -> str:
    return text if "y" in names else f"in {' and '.join(names)}, {text}"
