"""From failing checks to distinct causes: shrinking, hunting, scripts and drafted entries."""
