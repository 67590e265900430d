"""Transposed convolution's cases, which are made as convolution's are."""

from opconform.suites.operators.conv import Conv


class ConvTranspose(Conv):
    op = "conv_transpose"
    standard_calls, full_calls, hunt_weight = 900, 8000, 2.5


FAMILY = ConvTranspose()
