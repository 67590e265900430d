"""Average pooling's cases."""

from opconform.suites.operators._pool import PoolFamily


class AvgPool(PoolFamily):
    dilated = 0.15
    variants = ({"count_pad": False}, {"count_pad": True})
    other_data = (*["special"] * 3, *["positive"] * 3, "negative", "wide")


FAMILY = AvgPool
