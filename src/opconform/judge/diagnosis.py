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
from opconform.reference.formats import FORMATS, Format
from opconform.reference.operator import Mistake

#: Makes the case's call again, on the inputs given.
Rerun = Callable[[Arrays], Outcome]

#: Errors beyond what this format would cause are not put down to precision.
COARSEST = Format(bits=5, max_exponent=127)
#: Without a rerun, this many wrong elements must be reproduced before chance is ruled out.
CONVINCING = 4


def diagnose(case: Case, comparison: Comparison, rerun: Rerun | None) -> tuple[str, str]:
    """The id and text of the explanation. With none, the id is "" and the text says what is seen."""
    expected, actual, names = comparison.expected, comparison.actual, list(comparison.wrong)
    where = locate(names[0], comparison.wrong[names[0]])
    steady = not rerun or _same(rerun(expected.inputs), actual)
    convincing = sum(mask.sum() for mask in comparison.wrong.values()) >= CONVINCING
    if (rerun or convincing) and (mistake := _find_mistake(case, expected, actual, names, rerun)):
        return mistake.id, _about(names, mistake.text)

    # Small integers survive any lack of precision, so a backend that gets them wrong has another
    # fault.
    sound_on_integers = rerun is None or _passes_on_integers(case, rerun)
    if sound_on_integers and rerun and case.data.startswith("special"):
        return "special_values", _about(names, f"only special values go wrong: {where}")
    if sound_on_integers and (bits := _precision(comparison)):
        text = f"only about {bits:.0f} bits of precision, where {case.dtype} has {FORMATS[case.dtype].bits}"
        if bits > FORMATS[case.dtype].bits - 2:
            text = f"it is rounded more than once, or not to nearest ({bits:.1f} effective bits)"
        return "precision", _about(names, text)
    if not rerun:
        return "", where
    return (
        "",
        f"{where}; the values {'are the same on a second run' if steady else 'change between runs'}",
    )


def explain_shape(
    case: Case, expected: Expectation, returned: Returned, name: str, rerun: Rerun | None
) -> dict[str, str]:
    mistake = _find_mistake(case, expected, returned.arrays, [name], rerun)
    return {"diagnosis": mistake.id, "explanation": mistake.text} if mistake else {}


def _find_mistake(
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
        return all(
            isinstance(outcome, Returned)
            and _reproduces(mistake.evaluate(other.inputs), other, outcome.arrays, names)
            for other, outcome in map(trial, range(1, 5))
        )

    for mistake in case.operator.mistakes(case):
        modelled = mistake.evaluate(expected.inputs)
        # A mistake that changes nothing here would "reproduce" any small error.
        telling = not any(_reproduces(modelled, expected, expected.values, [n]) for n in names)
        if (
            telling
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
        measured = effective_bits(actual, value)
        # Rounding touches most elements a little; a misplaced term touches a few a lot.
        format = Format(int(np.clip((measured or 0) - 3, COARSEST.bits, 24)), COARSEST.max_exponent)
        if (
            measured is None
            or not agrees(actual, value, expected.loose_bound(name, format))[wrong].all()
        ):
            return None
        bits.append(measured)
    return min(bits)


def _passes_on_integers(case: Case, rerun: Rerun) -> bool:
    integers = make_inputs(replace(case, data="exact", slope=(), dtype="bfloat16"))  # the smallest
    outcome = rerun(integers)
    if not isinstance(outcome, Returned):
        return False
    expected = Expectation(case, integers, "integer")
    # Zeros are left out of PReLU's verdict here: its gradient there is a separate question.
    return all(
        agrees(outcome.arrays[name], value, 0.25)[integers["x"] != 0 if name == "dx" else ...].all()
        for name, value in expected.values.items()
    )


def _same(outcome: Outcome, actual: Arrays) -> bool:
    return isinstance(outcome, Returned) and all(
        np.array_equal(outcome.arrays[name], array, equal_nan=True)
        for name, array in actual.items()
    )


def _about(names: list[str], text: str) -> str:
    return text if "y" in names else f"in {' and '.join(names)}, {text}"
