"""A case, the line that names it, its inputs, and conditions on it."""
