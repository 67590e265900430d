"""Environment variables as settings."""

import os


def variables(*names: str) -> dict[str, str]:
    """Those of the variables that are set."""
    return {name: os.environ[name] for name in names if os.environ.get(name)}
