"""Cases as files, for implementations that Python cannot call. docs/vectors.md has the format."""
