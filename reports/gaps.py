"""What a column lacks, and what a reader should know of how its runs were put together."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, cast

import pandas as pd

from opconform.reports.identity import machine_of
from opconform.results.explain import blame, counted
from opconform.results.records import UNJUDGED, Row, Run

if TYPE_CHECKING:
    from opconform.reports.column import Column

#: Their cases change with opconform's release. A user's file of one name may be another selection.
OWN_PROFILES = {"smoke", "standard", "full"}


def problems(column: "Column") -> Iterator[str]:
    """The reasons why the column is incomplete."""
    for run in column.runs:
        if "stopped" in run.end and not _repeated_in_full(run, column):
            done, planned = len(column.cases_of(run)), run.header.get("planned")
            progress = f" ({done:,} of {planned:,} checks done)" if done and planned else ""
            yield run.end["stopped"] + progress
    yield from _missing_shards(column.latest_round)
    yield from _left_from_earlier(column)
    yield from _unjudged(column)


def repeatable(run: Run) -> bool:
    """A hunt is not, since it plans no cases."""
    return run.header.get("planned") != 0


def same_code(first: Run, second: Run) -> bool:
    """Whether one source of the adapter gave both, under one edition of the rules."""
    return all(first.header.get(k) == second.header.get(k) for k in ("adapter_digest", "rules"))


def _runs_after(run: Run, column: "Column") -> list[Run]:
    return column.runs[column.runs.index(run) + 1 :]


def _repeated_in_full(run: Run, column: "Column") -> bool:
    """Whether later runs repeated all that a stopped run did, and finished as much work."""
    later = [other for other in _runs_after(run, column) if "stopped" not in other.end]
    if not repeatable(run):
        return bool(later)
    same_work = any(
        other.header.get("profile") == run.header.get("profile")
        and other.header.get("shard") in (None, run.header.get("shard"))
        and "deselected" not in other.header
        for other in later
    )
    cases = {case for other in later for case in column.cases_of(other)}
    if same_work and run.header.get("profile") in OWN_PROFILES:
        return True
    enough = same_work or len(cases) >= run.header.get("planned", 1)
    return enough and cases.issuperset(column.cases_of(run))


def _shards_by_split(runs: Iterable[Run]) -> dict[tuple[str, int], set[int]]:
    """The shards that are there, by profile and number of shards. A whole run is shard 1/1."""
    seen = defaultdict(set)
    for run in runs:
        index, total = map(int, run.header.get("shard", "1/1").split("/"))
        seen[run.header.get("profile", ""), total].add(index)
    return seen


def _whole_profiles(runs: Iterable[Run]) -> set[str]:
    splits = _shards_by_split(runs).items()
    return {profile for (profile, total), found in splits if len(found) == total}


def _ran_in_full(run: Run) -> bool:
    return "stopped" not in run.end and "deselected" not in run.header


def renewed_profiles(column: "Column") -> set[str]:
    """Our own profiles that the latest runs finished. Any case that they lack has been retired."""
    return _whole_profiles(filter(_ran_in_full, column.latest_round)) & OWN_PROFILES


def _missing_shards(runs: list[Run]) -> Iterator[str]:
    runs = [run for run in runs if "shard" in run.header or _ran_in_full(run)]
    whole = _whole_profiles(runs)
    for (profile, total), found in _shards_by_split(runs).items():
        if profile not in whole:
            missing = [f"{n}/{total}" for n in range(1, total + 1) if n not in found]
            noun = "shards" if missing[1:] else "shard"
            yield f"profile {profile} lacks {noun} {', '.join(missing)}"


def _awaits_rerun(run: Run, column: "Column") -> bool:
    """Whether its other cases are a gap, because later runs redid some or had other code."""
    if run in column.latest_round or not repeatable(run):
        return False
    if run.header.get("profile") in renewed_profiles(column):
        return False
    cases = set(column.cases_of(run))
    later = filter(repeatable, _runs_after(run, column))
    redone = any(not cases.isdisjoint(column.cases_of(other)) for other in later)
    return redone or not same_code(run, column.runs[-1])


def _not_rerun(column: "Column", runs: Iterable[Run]) -> pd.DataFrame:
    theirs = column.history["run"].isin([run.header["id"] for run in runs])
    return column.history[theirs & ~column.superseded & ~column.repeated]


def _left_from_earlier(column: "Column") -> Iterator[str]:
    if not column.runs[1:]:
        return
    rows = _not_rerun(column, (run for run in column.shown_runs if _awaits_rerun(run, column)))
    if len(rows):
        yield (
            f"{_shown_from_earlier(column, rows, 'not rerun')}. "
            "Repeat them all in one run, or give the new run a folder of its own."
        )
    if len(rows := column.history[~column.superseded & column.repeated]):
        yield (
            f"{_shown_from_earlier(column, rows, 'unsupported or not checked when rerun')}. "
            "Only a verdict replaces a failure, so give the new run a folder of its own."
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
    """Also where an earlier failure is shown in their place."""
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
    if not column.shown_runs:
        return
    *others, last = column.shown_runs
    siblings = [run for run in column.latest_round if _shards_of_one_run(run, last)]
    apart = (run for run in others if not (run in siblings or _awaits_rerun(run, column)))
    if len(rows := _not_rerun(column, apart)):
        shown = _shown_from_earlier(column, rows, "not rerun")
        yield f"{column.name} joins runs of different cases: {shown}."
    if part := selected_part(column):
        yield f"{column.name} is partial: {part}."
    machines = [machine_of(run.header) for run in column.shown_runs]
    for key in machines[0]:
        if len(used := dict.fromkeys(machine[key] for machine in machines)) > 1:
            yield f"The shards of {column.name} differ in {key}: {'; '.join(used)}."


def _shards_of_one_run(*runs: Run) -> bool:
    headers = [run.header for run in runs]
    return all("shard" in h for h in headers) and len({h.get("profile") for h in headers}) == 1
