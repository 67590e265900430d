"""Known deviations: failures that are understood, and so do not fail a run."""

from opconform.judge.deviations.entry import KINDS, Deviation
from opconform.judge.deviations.reading import USER_FILE, read_deviations, user_files
from opconform.judge.deviations.staleness import stale

__all__ = ["KINDS", "USER_FILE", "Deviation", "read_deviations", "stale", "user_files"]
