"""From failing checks to bug reports: shrinking, grouping, hunting and standalone scripts."""
