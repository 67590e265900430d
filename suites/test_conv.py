"""One test for each conv case, on each chosen backend and device."""

from opconform.plugin.collection import Checks

test_conv = Checks("conv")
