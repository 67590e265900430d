"""One test for each conv_transpose case, on each chosen backend and device."""

from opconform.plugin.collection import Checks

test_conv_transpose = Checks("conv_transpose")
