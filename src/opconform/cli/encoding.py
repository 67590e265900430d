"""Output that survives any encoding. Results may hold any text, and a terminal only some."""

import codecs
import io
import sys

_PLAIN = {"→": "->", "×": "x", "…": "...", "·": "-", "≥": ">=", "≤": "<="}


def tolerate_any_text() -> None:
    codecs.register_error("opconform", _spell_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="opconform")


def print_source_code() -> None:
    """Python reads a script as UTF-8, whatever the encoding of the terminal that printed it."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")


def _spell_out(error: UnicodeError) -> tuple[str | bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    if "\udc80" <= character <= "\udcff" and not error.encoding.startswith(("utf-16", "utf-32")):
        # A byte of a file's name that the locale could not decode goes back out as it came.
        return character.encode("ascii", "surrogateescape"), error.start + 1
    escaped = character.encode("ascii", "backslashreplace").decode()
    return _PLAIN.get(character, escaped), error.start + 1
