"""Errors that are told to the user in a sentence, not a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(ValueError):
    """Bad input: a case line, a file, an option."""


class BackendError(RuntimeError):
    """A backend cannot run, or cannot go on."""


def unknown(what: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among `known`, with the likeliest correction."""
    known = list(known)
    close = get_close_matches(name, known, n=1)
    close = close or [option for option in known if len(name) > 2 and name.lower() in option]
    advice = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(known)}"
    return UsageError(f"unknown {what} {name[:60]!r}: {advice}")
