"""Known deviations: failures that are understood, and so do not fail a run."""

from opconform.deviations.entry import KINDS, Deviation
from opconform.deviations.reading import USER_FILE, read_deviations, user_files
from opconform.deviations.staleness import stale

__all__ = ["KINDS", "USER_FILE", "Deviation", "read_deviations", "stale", "user_files"]
