"""What a run records, how it is stored, and how its failures are grouped and told."""
