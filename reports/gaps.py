"""What a column lacks, and what a reader should know of how its runs were put together."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

import pandas as pd

from opconform.explain import blame, counted
from opconform.reports.identity import HARDWARE
from opconform.results import UNJUDGED, Header, Row, Run

if TYPE_CHECKING:
    from opconform.reports.column import Column


def problems(column: "Column") -> Iterator[str]:
    """The reasons why the column is incomplete."""
    for run in column.runs:
        if "stopped" in run.end and not _made_good(run, column):
            done, planned = len(column.cases_of(run)), run.header.get("planned")
            progress = f" ({done:,} of {planned:,} checks done)" if done and planned else ""
            yield run.end["stopped"] + progress
    yield from _missing_shards(column.latest_round)
    yield from _left_from_earlier(column)
    yield from _unjudged(column)


def _made_good(run: Run, column: "Column") -> bool:
    """Whether later runs repeated all that a stopped run did, and finished as much work."""
    later = [r for r in column.runs[column.runs.index(run) + 1 :] if "stopped" not in r.end]
    cases = {case for other in later for case in column.cases_of(other)}
    same_work = any(
        other.header.get("profile") == run.header.get("profile")
        and other.header.get("shard") in (None, run.header.get("shard"))
        and "deselected" not in other.header
        for other in later
    )
    enough = same_work or len(cases) >= (run.header.get("planned") or 1)
    return enough and cases.issuperset(column.cases_of(run))


def _missing_shards(runs: list[Run]) -> Iterator[str]:
    seen: dict[tuple[str, int], set[int]] = defaultdict(set)
    for run in runs:
        index, total = map(int, run.header.get("shard", "1/1").split("/"))
        if total > 1 or ("stopped" not in run.end and "deselected" not in run.header):
            seen[run.header.get("profile", ""), total].add(index)
    whole = {profile for (profile, total), found in seen.items() if len(found) == total}
    for (profile, total), found in seen.items():
        if profile not in whole:
            missing = [f"{n}/{total}" for n in range(1, total + 1) if n not in found]
            noun = "shards" if missing[1:] else "shard"
            yield f"profile {profile} lacks {noun} {', '.join(missing)}"


def _left_from_earlier(column: "Column") -> Iterator[str]:
    standing = ~column.superseded & column.history["earlier"]
    for why, which in {
        "not rerun": standing & ~column.repeated,
        "unsupported or not checked when rerun": standing & column.repeated,
    }.items():
        if which.any():
            yield (
                f"{_shown_from_earlier(column, column.history[which], why)}. "
                "Run everything again, or give the new run a folder of its own."
            )


def _shown_from_earlier(column: "Column", rows: pd.DataFrame, why: str) -> str:
    ids = set(rows["run"])
    sources = dict.fromkeys(_origin(run) for run in column.runs if run.header["id"] in ids)
    was, it_is = ("was", "is") if len(rows) == 1 else ("were", "are")
    return (
        f"{len(rows):,} of {counted(len(column.table), 'case')} {was} {why}, and {it_is} shown "
        f"from an earlier run ({'; '.join(sources)}), such as {min(rows['case'], key=len)}"
    )


def _origin(run: Run) -> str:
    header = run.header
    shard = header.get("shard") and f"shard {header['shard']}"
    started = header.get("started") and header["started"][:16].replace("T", " ") + " UTC"
    return ", ".join(filter(None, [header.get("profile"), shard, started]))


def _unjudged(column: "Column") -> Iterator[str]:
    """Also where an earlier verdict is shown in their place."""
    latest = column.history[column.history["status"].isin(UNJUDGED) & ~column.repeated]
    for _, rows in latest.groupby("status"):
        fields = {key: text for key, text in rows.iloc[0].items() if isinstance(text, str) and text}
        row = cast(Row, {"message": ""} | fields)
        yield f"on {counted(len(rows), 'case')}, {blame(row, column.header)}"


def overlap(column: "Column") -> str:
    """A note on the rows that others replaced, if there are any."""
    old = column.history[column.superseded]
    if old.empty:
        return ""
    standing = old["case"].map(column.table.set_index("case")["status"])
    note = (
        f"Runs of {column.name} overlap, and the latest verdict on each case is used: "
        f"{counted(len(old), 'row')} superseded, "
        f"{(old['status'] != standing).sum():,} of them with another status."
    )
    if len({run.header.get("adapter_digest") for run in column.runs} - {None}) > 1:
        note += " The adapter was edited between them."
    return note


def selected_part(column: "Column") -> str:
    """How much pytest's -k, --lf and the like left of a profile or shard, unless it is all."""
    selected: dict[tuple[object, ...], set[str]] = defaultdict(set)
    sizes = {}
    for run in column.latest_round:
        if "deselected" in (header := run.header):
            work = (header.get("profile"), header.get("shard"))
            selected[work].update(column.cases_of(run))
            sizes[work] = header.get("planned", 0) + header["deselected"]
    return "; ".join(
        f"pytest ran {len(selected[work]):,} of the {counted(size, 'case')} of {work[0]}"
        + (f", shard {work[1]}" if work[1] else "")
        for work, size in sizes.items()
        if len(selected[work]) < size
    )


def notes(column: "Column") -> Iterator[str]:
    """What makes a complete column less than one whole run on one machine."""
    runs = [run for run in column.latest_round if run in column.shown_runs]
    if not runs:
        return
    *others, last = (run.header for run in runs)
    if added_to := [header["id"] for header in others if not _fellow_shards(header, last)]:
        rows = column.table[column.table["run"].isin(added_to)]
        shown = _shown_from_earlier(column, rows, "not rerun")
        yield f"{column.name} joins runs of different cases: {shown}."
    if part := selected_part(column):
        yield f"{column.name} is partial: {part}."
    for key in HARDWARE:
        if len(used := dict.fromkeys(str(run.header.get(key)) for run in runs)) > 1:
            yield f"The shards of {column.name} differ in {key}: {'; '.join(used)}."


def _fellow_shards(first: Header, second: Header) -> bool:
    return "shard" in first and "shard" in second and first.get("profile") == second.get("profile")
