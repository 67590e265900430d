"""Floating-point formats, and rounding to them in float64."""

from dataclasses import dataclass
from math import ldexp

import numpy as np

from opconform.reference.arrays import Array


@dataclass(frozen=True)
class Format:
    bits: int  # of the significand, the hidden one included
    max_exponent: int

    @property
    def roundoff(self) -> float:
        return ldexp(1, -self.bits)

    @property
    def largest(self) -> float:
        return ldexp(2 - 2 * self.roundoff, self.max_exponent)

    @property
    def smallest_normal(self) -> float:
        return ldexp(1, 1 - self.max_exponent)

    @property
    def smallest(self) -> float:
        return ldexp(self.smallest_normal, 1 - self.bits)

    def spacing(self, values: Array) -> Array:
        """The gap between neighbouring numbers of this format, around each value."""
        _, exponent = np.frexp(np.maximum(np.abs(values), self.smallest_normal))
        return np.asarray(np.ldexp(1.0, exponent - self.bits))

    def round(self, values: Array) -> Array:
        """Round to nearest, ties to even. The range is not limited."""
        spacing = self.spacing(values)
        return np.asarray(np.rint(values / spacing) * spacing)

    def flush(self, values: Array) -> Array:
        """Replace subnormals with zero."""
        return np.where(np.abs(values) < self.smallest_normal, 0.0, values)


FORMATS = {
    "float16": Format(11, 15),
    "bfloat16": Format(8, 127),
    "float32": Format(24, 127),
    "float64": Format(53, 1023),
}


def accumulator(dtype: str) -> Format:
    """The narrowest format in which sums of this dtype may be kept."""
    return FORMATS["float64" if dtype == "float64" else "float32"]
