"""Turning a case's numbers into the few levels that a feature has."""

from collections.abc import Sequence


def vector_fit(n: int) -> object:
    """Short lengths by themselves, and long ones by whether they fill their last vector."""
    return band(n, 1, 3, 7) if n < 8 else (band(n, 15, 32, 64), n % 8 == 0)


def which(flags: Sequence[bool]) -> str:
    if not any(flags):
        return "none"
    return "all" if all(flags) else "last" if flags[-1] else "other"


def band(n: int, *limits: int) -> str:
    return next((f"up to {limit}" for limit in limits if n <= limit), "more")


def sign(n: int) -> int:
    return (n > 0) - (n < 0)
