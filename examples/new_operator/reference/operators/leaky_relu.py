"""Leaky ReLU, as an example of an operator with no weight and a key of its own."""

from collections.abc import Iterator

import numpy as np

from opconform.reference.arrays import Arrays
from opconform.reference.call import Call
from opconform.reference.clauses import CALCULUS, SUITE, Clause, topic
from opconform.reference.keys import Number, X
from opconform.reference.operator import Operator

clause = topic("Leaky ReLU")
FORMULA = clause("L1", "Leaky ReLU", "y is x where x > 0, and alpha * x elsewhere.", SUITE)
GRADIENT = clause("L2", "Leaky ReLU gradient", "dx is dy or alpha * dy, likewise.", CALCULUS)
BAD_ALPHA = clause("L3", "Error: alpha", "An alpha that is not finite is refused.", SUITE)


class LeakyReLU(Operator):
    arguments = (X, Number("alpha", 0.25))
    gradient_clause = GRADIENT

    def violation(self, call: Call, device: str = "cpu") -> Clause | None:
        return None if np.isfinite(call.alpha) else BAD_ALPHA

    def clauses(self, call: Call) -> Iterator[Clause]:
        yield FORMULA

    def terms(self, call: Call) -> dict[str, int]:
        return {"y": 1, "dx": 1}

    def evaluate(self, call: Call, inputs: Arrays) -> Arrays:
        factor = np.where(inputs["x"] > 0, 1, call.alpha)
        return {"y": factor * inputs["x"]} | ({"dx": factor * inputs["dy"]} if call.grad else {})

    def magnitudes(self, call: Call, inputs: Arrays) -> Arrays:
        return {name: np.abs(value) for name, value in self.evaluate(call, inputs).items()}


OPERATOR = LeakyReLU
