"""From what a backend returned to a result row: verdicts, diagnosis and known deviations."""
