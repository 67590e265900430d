"""Stored runs, merged into one column of results for each backend, version and device."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from opconform.explain import blame
from opconform.reports.wording import counted
from opconform.results import ADAPTER_ERROR, FAILURES, Header, Row, Run, failed, read_runs

#: What a column holds where a row lacks the field. The others are text, and hold "".
_ABSENT = {
    **dict.fromkeys(("composed", "intermittent"), False),
    **dict.fromkeys(("ratio", "bits"), float("nan")),
    **dict.fromkeys(("evidence", "padding")),
}


class Stored(NamedTuple):
    """A run as a table. To save memory, `run.rows` keeps only the failures."""

    run: Run
    table: pd.DataFrame


@dataclass
class Column:
    """All that is known of one version of one backend on one device."""

    runs: list[Run]  # oldest first
    history: pd.DataFrame  # every row of those runs, in that order

    @cached_property
    def header(self) -> Header:
        """The latest run's, with the clauses and deviations of them all."""
        header = self.runs[-1].header.copy()
        headers = [run.header for run in self.runs]
        header["clauses"] = {k: v for h in headers for k, v in h.get("clauses", {}).items()}
        header["deviations"] = {k: v for h in headers for k, v in h.get("deviations", {}).items()}
        return header

    @property
    def name(self) -> str:
        header = self.header
        words = (header["backend"], header.get("version"), f"({header['device']})")
        return " ".join(filter(None, words))

    @property
    def profiles(self) -> list[str]:
        return sorted({run.header["profile"] for run in self.runs if "profile" in run.header})

    @cached_property
    def superseded(self) -> "pd.Series[bool]":
        return self.history["case"].duplicated(keep="last")

    @cached_property
    def table(self) -> pd.DataFrame:
        """The latest result for each case."""
        if not self.superseded.any():
            return self.history
        return self.history[~self.superseded].reset_index(drop=True)

    @cached_property
    def counts(self) -> dict[str, int]:
        statuses = Counter(self.table["status"])
        known = int((self.table["status"].isin(FAILURES) & (self.table["known"] != "")).sum())
        return {
            "passed": statuses["pass"],
            "known": known,
            "unexpected": sum(statuses[status] for status in FAILURES) - known,
            "unsupported": statuses["unsupported"],
            "unchecked": statuses[ADAPTER_ERROR],
        }

    @cached_property
    def problems(self) -> list[str]:
        """Why these results are not the whole story. Each completes a sentence about the column."""
        state = "is incomplete" if len(self.table) > self.counts["unchecked"] else "could not run"
        reasons = [self._stop(run) for run in self.runs if not self._made_good(run)]
        reasons += self._missing_shards()
        if unchecked := self.counts["unchecked"]:
            first = self.table[self.table["status"] == ADAPTER_ERROR].iloc[0]
            row = Row(case=first["case"], status=ADAPTER_ERROR, message=first["message"])
            reasons.append(f"on {counted(unchecked, 'case')}, {blame(row, self.header)}")
        return [f"{state}: {reason}" for reason in dict.fromkeys(reasons)]

    @cached_property
    def overlap(self) -> str:
        """A note on the rows that later ones replaced, if there are any."""
        old = self.history[self.superseded]
        if old.empty:
            return ""
        latest = old["case"].map(self.table.set_index("case")["status"])
        note = (
            f"Runs of {self.name} overlap, and the latest result for each case is used: "
            f"{counted(len(old), 'row')} superseded, "
            f"{(old['status'] != latest).sum():,} of them with another status."
        )
        headers = [run.header for run in self.runs]
        keys = ("processor", "device_name", "settings")
        if differing := [key for key in keys if len({str(h.get(key)) for h in headers}) > 1]:
            note += f" The runs differ in {' and '.join(differing)}."
        return note

    def _stop(self, run: Run) -> str:
        done, planned = (self.history["run"] == run.header["id"]).sum(), run.header.get("planned")
        progress = f" ({done:,} of {planned:,} checks done)" if done and planned else ""
        return run.end["stopped"] + progress

    def _made_good(self, run: Run) -> bool:
        """Whether the run finished, or a later one finished the same work."""
        if "stopped" not in run.end:
            return True
        work = [run.header.get(key) for key in ("profile", "shard", "planned")]
        later = self.runs[self.runs.index(run) + 1 :]
        return not (self.table["run"] == run.header["id"]).any() and any(
            "stopped" not in other.end
            and work == [other.header.get(key) for key in ("profile", "shard", "planned")]
            for other in later
        )

    def _missing_shards(self) -> Iterable[str]:
        seen: dict[tuple[str, int], set[int]] = defaultdict(set)
        for run in self.runs:
            index, total = map(int, run.header.get("shard", "1/1").split("/"))
            if total > 1 or "stopped" not in run.end:
                seen[run.header.get("profile", ""), total].add(index)
        whole = {profile for (profile, total), found in seen.items() if len(found) == total}
        for (profile, total), found in seen.items():
            if profile not in whole:
                missing = [f"{n}/{total}" for n in range(1, total + 1) if n not in found]
                yield f"profile {profile} lacks shard{'s' * (len(missing) > 1)} {', '.join(missing)}"


@dataclass
class Merged:
    columns: list[Column]

    @cached_property
    def clauses(self) -> dict[str, dict[str, str]]:
        return {k: v for column in self.columns for k, v in column.header["clauses"].items()}

    @cached_property
    def short_names(self) -> list[str]:
        """The backend alone, where that is enough to tell the columns apart."""
        backends = [column.header["backend"] for column in self.columns]
        names = zip(backends, self.columns, strict=True)
        return [name if backends.count(name) == 1 else column.name for name, column in names]

    @property
    def problems(self) -> list[str]:
        return [f"{column.name} {text}" for column in self.columns for text in column.problems]

    @cached_property
    def notes(self) -> list[str]:
        """What a reader should know of how the runs were put together."""
        ran = [column for column in self.columns if len(column.table)]
        notes = [column.overlap for column in ran if column.overlap]
        if len({profile for column in ran for profile in column.profiles}) > 1:
            used = "; ".join(f"{column.name}: {', '.join(column.profiles)}" for column in ran)
            notes.append(
                f"The runs used different profiles, so they cover different cases. {used}."
            )
        suites = {run.header.get("opconform", "") for column in ran for run in column.runs} - {""}
        if len(suites) > 1:
            notes.append(f"The runs were judged by opconform {' and '.join(sorted(suites))}.")
        return notes


def merge_runs(sources: Iterable[Path]) -> Merged:
    by_id: dict[str, Stored] = {}
    for stored in map(_tabulate, read_runs(sources)):
        # A renamed copy is still the same run, and the longer copy was taken later.
        twin = by_id.get(stored.run.header["id"], stored)
        by_id[stored.run.header["id"]] = max(
            stored, twin, key=lambda copy: (len(copy.table), "stopped" not in copy.run.end)
        )
    ordered = sorted(by_id.values(), key=lambda stored: stored.run.header.get("started", ""))
    groups: dict[tuple[str, str, str], list[Stored]] = defaultdict(list)
    for stored in ordered:
        header = stored.run.header
        if len(stored.table):  # A failure to start is history once the backend has run.
            groups.pop((header["backend"], header["device"], "never started"), None)
        version = header.get("version", "" if len(stored.table) else "never started")
        groups[header["backend"], header["device"], version].append(stored)
    return Merged([_column(groups[key]) for key in sorted(groups, key=_natural)])


def _column(group: list[Stored]) -> Column:
    history = pd.concat([stored.table for stored in group], ignore_index=True)
    return Column([stored.run for stored in group], history)


def _natural(key: tuple[str, ...]) -> list[str]:
    """Orders version 2.9 before 2.10."""
    return [re.sub(r"\d+", lambda digits: digits[0].zfill(12), part) for part in key]


def _tabulate(run: Run) -> Stored:
    header, rows = run.header, run.rows
    header.setdefault("id", f"{header.get('started')}-{header['backend']}-{header['device']}")
    origin = {key: header.get(key, "") for key in ("backend", "device", "version", "profile")}
    columns = {}
    for field in Row.__annotations__:
        absent = _ABSENT.get(field, "")
        dtype = type(absent) if isinstance(absent, bool | float) else object
        columns[field] = pd.Series([row.get(field, absent) for row in rows], dtype=dtype)
    for key, value in (origin | {"run": header["id"]}).items():
        columns[key] = pd.Series([value] * len(rows), dtype=object)
    run.rows = list(filter(failed, rows))
    return Stored(run, pd.DataFrame(columns, copy=False))
