"""Whether a sum's rounding errors can line up, for data of which nothing is known beforehand."""

import numpy as np

from opconform.reference.call import Array
from opconform.reference.formats import Format

#: How many multiples of the basic frequency are tried. They stand for finer spacings too.
HARMONICS = 64


def repeats(terms: Array, sums_in: Format) -> float:
    """About how many terms round alike: 1 if they are unrelated, and all of them if they are equal.

    Adding a term to a large partial sum loses the term's remainder modulo the sum's spacing.
    Unrelated remainders make a random walk, whose square grows as the number of terms. Equal,
    nearly equal, periodic or negligible terms make it grow faster, by the factor that is returned.
    """
    terms = terms[np.isfinite(terms) & (terms != 0)]
    if terms.size < 2:
        return 1.0
    largest_sum = max(terms[terms > 0].sum(), -terms[terms < 0].sum())
    angles = 2 * np.pi * (np.abs(terms) / (2 * sums_in.spacing(largest_sum)) % 1)
    reaches = [np.abs(np.sin(n * angles).cumsum()).max() for n in range(1, HARMONICS + 1)]
    return max(float(np.mean(np.square(reaches))) / terms.size, 1.0)
