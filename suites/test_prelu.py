"""One test for each prelu case, on each chosen backend and device."""

from opconform.plugin.collection import Checks

test_prelu = Checks("prelu")
