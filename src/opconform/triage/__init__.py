"""From failing checks to distinct causes: shrinking, grouping, hunting and drafting entries."""
