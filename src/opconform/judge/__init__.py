"""From what a backend returned to a result row."""
