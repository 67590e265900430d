"""Maximum pooling's cases."""

from opconform.suites.operators._pool import PoolFamily


class MaxPool(PoolFamily):
    dilated = 0.25
    other_data = (*["special"] * 3, *["negative"] * 3, *["masked"] * 2, "wide")


FAMILY = MaxPool
