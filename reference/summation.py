"""How far a correct sum of these very terms can err, for data that is not the suite's own."""

import numpy as np

from opconform.reference.arrays import Array
from opconform.reference.bounds import RANDOM_WALK
from opconform.reference.formats import FORMATS, Format

#: How many multiples of the basic frequency are tried. They stand for finer spacings too.
HARMONICS = 64


def steps(terms: Array, error: float, sums_in: Format) -> float:
    """The roundoffs of the sum of the terms' sizes by which their sum may err.

    `error` is the one that was seen. It tells whether the kernel orders its terms by their values.
    """
    terms = terms[np.isfinite(terms)]
    up, down = terms[terms > 0].sum(), -terms[terms < 0].sum()
    if not 0 < up + down < np.inf:
        return 1.0

    def reaching(partial_sum: float) -> float:
        walk = np.sqrt(
            np.count_nonzero(terms) * _repeats(terms, sums_in.spacing(np.asarray(partial_sum)))
        )
        return float(RANDOM_WALK * walk * partial_sum / (up + down) + 1)

    # Loops add up runs of terms, or every k-th. No such sum is much above the spectrum's peak.
    by_position = reaching(min(2 * np.abs(np.fft.rfft(terms)).max(), max(up, down)))
    nearby = by_position * sums_in.roundoff * (up + down) / 4
    by_value = any(abs(error - other) <= nearby for other in _errors_by_value(terms, sums_in))
    return max(by_position, reaching(max(up, down))) if by_value else by_position


def _repeats(terms: Array, spacing: Array) -> float:
    """About how many terms round alike: 1 if they are unrelated, and all of them if they are equal.

    Adding a term to a large partial sum loses the term's remainder modulo the sum's spacing.
    Unrelated remainders make a random walk, whose square grows as the number of terms. Equal,
    nearly equal, periodic or negligible terms make it grow faster, by the factor that is returned.
    """
    angles = 2 * np.pi * (np.abs(terms[terms != 0]) / (2 * spacing) % 1)
    reaches = [np.abs(np.sin(n * angles).cumsum()).max() for n in range(1, HARMONICS + 1)]
    return max(float(np.mean(np.square(reaches))) / angles.size, 1.0)


def _errors_by_value(terms: Array, sums_in: Format) -> list[float]:
    """Those of the orders in which partial sums grow most: sorted, or each sign by itself."""
    dtype = np.float64 if sums_in == FORMATS["float64"] else np.float32

    def running(ordered: Array) -> float:
        return float(np.cumsum(ordered, dtype=dtype)[-1])

    ascending = np.sort(terms)
    split = running(np.maximum(terms, 0)) + running(np.minimum(terms, 0))
    return [total - terms.sum() for total in (running(ascending), running(ascending[::-1]), split)]
