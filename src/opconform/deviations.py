"""Known deviations: failures that are understood, and so do not fail a run."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion

from opconform.case import Case
from opconform.conditions import condition
from opconform.errors import UsageError, unknown
from opconform.results import FAILURES, Header, Row
from opconform.syntax import parse_case

FORMAT = 1
KINDS = ("bug", "convention", "limit")
#: Read from the working directory, if it is there, on top of the files beside the adapter.
USER_FILE = Path("opconform-deviations.toml")


@dataclass(frozen=True)
class Deviation:
    """One `[[deviation]]` table. docs/deviations.md describes the fields."""

    id: str
    kind: str
    reason: str
    when: str
    status: tuple[str, ...]
    example: str = ""
    # These narrow the failure, and an empty one does not.
    output: tuple[str, ...] = ()
    diagnosis: tuple[str, ...] = ()
    error: tuple[str, ...] = ()
    message: tuple[str, ...] = ()
    # These narrow where it is expected.
    backends: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()  # key=value, all of which must hold
    versions: str = ""
    hardware: str = ""
    intermittent: bool = False
    corrupts_memory: bool = False
    link: str = ""

    @property
    def steady(self) -> bool:
        """Whether it should show on every run and every machine that it applies to."""
        return not (self.hardware or self.intermittent)

    def applies_to(self, header: Header) -> bool:
        try:
            versions = SpecifierSet(self.versions, prereleases=True)
            in_range = not self.versions or header["version"] in versions
        except InvalidVersion:
            in_range = False
        return (
            in_range
            and _allows(self.backends, header["backend"])
            and _allows(self.devices, header["device"])
            and set(self.settings) <= set(map("=".join, header["settings"].items()))
        )

    def covers(self, case: Case) -> bool:
        return condition(self.when)(case)

    def explains(self, case: Case, row: Row, output: str) -> bool:
        return (
            row["status"] in self.status
            and (not output or _allows(self.output, output))
            and _allows(self.diagnosis, row.get("diagnoses", {}).get(output, row.get("diagnosis")))
            and _allows(self.error, row.get("error"))
            and any(part in row.get("message", "") for part in self.message or [""])
            and self.covers(case)
        )


def mark_known(case: Case, row: Row, deviations: Sequence[Deviation]) -> Row:
    """Every wrong output needs an entry. The row is filed under that of the first."""
    matches = [
        next((entry.id for entry in deviations if entry.explains(case, row, output)), "")
        for output in row.get("output", "").split() or [""]
    ]
    if all(matches):
        row["known"] = matches[0]
    return row


def stale(deviations: Iterable[Deviation], rows: Sequence[Row]) -> list[str]:
    """The entries that were put to the test and matched no failure."""
    matched = {row.get("known") for row in rows}
    # A case that another entry accounts for says nothing about this one.
    ran = {row["case"] for row in rows if row["status"] != "unsupported" and "known" not in row}
    return [
        entry.id
        for entry in deviations
        if entry.steady and entry.id not in matched
        if (entry.example in ran if entry.example else any(map(entry.covers, map(parse_case, ran))))
    ]


def stale_examples(deviations: Iterable[Deviation], rows: Sequence[Row]) -> list[str]:
    """The entries that match failures, but whose own example passed."""
    matched = {row.get("known") for row in rows}
    passed = {row["case"] for row in rows if row["status"] == "pass"}
    return [d.id for d in deviations if d.id in matched and d.example in passed and d.steady]


def user_files(given: Iterable[Path]) -> list[Path]:
    return [path.absolute() for path in (*given, *filter(Path.is_file, [USER_FILE]))]


def read_deviations(paths: Iterable[Path]) -> list[Deviation]:
    entries: dict[str, Deviation] = {}
    for path in dict.fromkeys(path.resolve() for path in paths):
        for number, table in enumerate(_tables(path), 1):
            try:
                entry = _entry(table)
                if entries.setdefault(entry.id, entry) is not entry:
                    raise UsageError("another deviation has this id")
            except UsageError as error:
                raise UsageError(f"{path}: deviation {table.get('id', number)}: {error}") from None
    return list(entries.values())


def _tables(path: Path) -> list[dict[str, Any]]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
    if (format := document.pop("format", FORMAT)) != FORMAT:
        advice = "upgrade opconform" if type(format) is int else f"write format = {FORMAT}"
        raise UsageError(f"{path} is in deviations format {format!r}, not {FORMAT}: {advice}")
    tables = document.pop("deviation", [])
    if document:
        raise UsageError(f"{path}: {unknown('key', min(document), ['deviation', 'format'])}")
    if not (isinstance(tables, list) and all(isinstance(table, dict) for table in tables)):
        raise UsageError(f"{path}: start each entry with [[deviation]], in double brackets")
    return tables


def _entry(table: dict[str, Any]) -> Deviation:
    schema = {field.name: field for field in fields(Deviation)}
    values: dict[str, Any] = {}
    for key, value in table.items():
        if key not in schema:
            raise unknown("key", key, schema)
        values[key] = _value(key, value, schema[key].type)
    for key, field in schema.items():
        if field.default is MISSING and not values.get(key):
            raise UsageError(f"it needs a {key}")
    if "example" in values:
        values["example"] = parse_case(values["example"]).line
    return _checked(Deviation(**values))


def _value(key: str, value: Any, kind: Any) -> Any:
    """Line breaks and unusual spaces in a text count as plain spaces."""
    if kind is bool:
        if not isinstance(value, bool):
            raise UsageError(f"{key} must be true or false")
        return value
    texts = value if isinstance(value, list) and kind is not str else [value]
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"{key} must be text" + ("" if kind is str else ", or a list of texts"))
    spaced = tuple(re.sub(r"\s+", " ", text) for text in texts)
    return spaced[0].strip() if kind is str else spaced


def _checked(entry: Deviation) -> Deviation:
    if entry.kind not in KINDS:
        raise unknown("kind", entry.kind, KINDS)
    if strangers := set(entry.status) - set(FAILURES):
        raise unknown("status", min(strangers), FAILURES)
    try:
        SpecifierSet(entry.versions)
    except InvalidSpecifier:
        raise UsageError(
            f"versions is {entry.versions!r}; expected a range such as >=2.5,<3"
        ) from None
    holds = condition(entry.when)
    if entry.example and not holds(parse_case(entry.example)):
        raise UsageError("its example does not meet its condition")
    return entry


def _allows(choices: tuple[str, ...], value: str | None) -> bool:
    return not choices or value in choices
