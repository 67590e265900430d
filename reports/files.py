"""Writing a report's files without ever leaving half of one, or replacing someone else's."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TextIO

from opconform.errors import UsageError


@contextmanager
def replacing(wanted: Path, opening: str) -> Iterator[tuple[Path, TextIO]]:
    """Write a file, and give its path. A file is ours to replace if it starts with `opening`.

    If another holds the name, as `report.html`, then `report-2.html` is used, and so on.
    """
    numbered = (wanted.with_stem(f"{wanted.stem}-{n}") if n > 1 else wanted for n in count(1))
    draft = wanted.with_name(f".{wanted.name}.{secrets.token_hex(4)}")
    try:
        wanted.parent.mkdir(parents=True, exist_ok=True)
        path = next(path for path in numbered if _ours_or_free(path, opening.encode()))
        try:
            with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                yield path, file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(
            f"cannot write {wanted}: {error.strerror}; choose another folder with --out"
        ) from None


def _ours_or_free(path: Path, opening: bytes) -> bool:
    if not path.is_file():
        return not path.exists()
    with path.open("rb") as file:
        return file.read(len(opening)) == opening
