"""One test for each case, on each chosen backend and device."""

from opconform.plugin.collection import Checks

test_cases = Checks()
