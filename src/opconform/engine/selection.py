"""Which cases a run takes: a profile or case files, and perhaps one shard of them."""

import re
from collections.abc import Sequence
from pathlib import Path
from zlib import crc32

from opconform.cases.case import call_of
from opconform.cases.syntax import read_cases
from opconform.errors import UsageError
from opconform.suites.profiles import profile


def select(
    name: str | None, files: Sequence[Path] = (), shard: str = "", default: str = "standard"
) -> tuple[str, list[str]]:
    """The selection's name and its lines. Files replace the profile unless one is named too."""
    name = name or ("" if files else default)
    lines = [
        *(profile(name) if name else ()),
        *(line for file in files for line in read_cases(file)),
    ]
    label = "+".join(filter(None, [name, *(file.name for file in files)]))
    return label, _shard(list(dict.fromkeys(lines)), shard)


def _shard(lines: list[str], shard: str) -> list[str]:
    """By hash, so that a case keeps its shard when others are added, beside those of its call."""
    if not shard:
        return lines
    match = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"the shard is {shard!r}; expected i/n with i from 1 to n, such as 2/4")
    index, count = int(match[1]) - 1, int(match[2])
    return [line for line in lines if crc32(call_of(line)[::-1].encode()) % count == index]


def comma_separated(values: Sequence[str] | None) -> list[str]:
    return [item.strip() for value in values or () for item in value.split(",") if item.strip()]
