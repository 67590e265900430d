"""Comparing two sets of results, backend by backend and across versions."""

from collections import defaultdict
from dataclasses import dataclass, field

from opconform.errors import UsageError
from opconform.explain import counted
from opconform.reports.changes import JUDGED, LOST, REGRESSIONS, SECTIONS, Change, changes, join
from opconform.reports.column import Column
from opconform.reports.merge import Merged
from opconform.results import Header, Run


@dataclass
class Pair:
    old: Column
    new: Column
    compared: int  # the cases that both sides judged
    changes: list[Change]

    @property
    def name(self) -> str:
        old, new = (side.header.get("version") or "not run" for side in (self.old, self.new))
        return f"{self.old.header['backend']} {old} → {new} ({self.old.header['device']})"

    @property
    def sections(self) -> dict[str, list[Change]]:
        return {name: [c for c in self.changes if c.section == name] for name in SECTIONS}

    @property
    def totals(self) -> dict[str, int]:
        """The number of cases in each section."""
        return {
            name: len({line for change in found for line, _ in change.cases})
            for name, found in self.sections.items()
        }


@dataclass
class Diff:
    pairs: list[Pair] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    incomplete: bool = False  # one side is, so a regression could be hidden

    @property
    def regressions(self) -> int:
        return sum(pair.totals[REGRESSIONS] for pair in self.pairs)

    @property
    def verdict(self) -> str:
        compared = sum(pair.compared for pair in self.pairs)
        if self.regressions:
            return f"{self.regressions:,} of {counted(compared, 'compared check')} regressed."
        lost = sum(pair.totals[LOST] for pair in self.pairs)
        caveat = f", but coverage of {counted(lost, 'check')} was lost" if lost else ""
        caveat = ", but the results are incomplete" if self.incomplete else caveat
        return f"No regression in {counted(compared, 'compared check')}{caveat}."

    @property
    def exit_status(self) -> int:
        return 1 if self.regressions else 2 if self.incomplete else 0


def compare(old: Merged, new: Merged) -> Diff:
    never_ran = {column.name for column in old.columns if not len(column.table)}
    wanted = [c for c in (*old.columns, *new.columns) if len(c.table) or c.name not in never_ran]
    diff = Diff(incomplete=any(column.problems for column in wanted))
    for side, merged in {"Old": old, "New": new}.items():
        diff.notes += [f"{side}: {note}" for note in (*merged.problems, *merged.notes)]
    olds, news = _by_target(old), _by_target(new)
    for target, versions in olds.items():
        # A backend that has gone is compared with no results, and so loses all its coverage.
        for after in news.get(target) or [_vacant(versions[-1])]:
            diff.pairs.append(_pair(_counterpart(after, versions), after))
        used = [pair.old.name for pair in diff.pairs]
        diff.notes += [f"Old: {c.name} is not compared." for c in versions if c.name not in used]
    for target in sorted(news.keys() - olds.keys()):
        diff.notes += [
            f"New: {column.name} has nothing to compare with." for column in news[target]
        ]
    for pair in diff.pairs:
        diff.notes += _other_differences(pair)
    if not any(pair.compared for pair in diff.pairs):
        sides = (", ".join(column.name for column in merged.columns) for merged in (old, new))
        problem = "nothing to compare: no backend judged the same case on the same device on both "
        problem += "sides. The old results have {}; the new have {}.".format(*sides)
        raise UsageError("\n".join([problem, *old.problems, *new.problems]))
    return diff


def _by_target(merged: Merged) -> dict[tuple[str, str], list[Column]]:
    """The versions of each backend on each device, lowest first."""
    targets = defaultdict(list)
    for column in merged.columns:
        if len(column.table):
            targets[column.header["backend"], column.header["device"]].append(column)
    return targets


def _counterpart(new: Column, versions: list[Column]) -> Column:
    """The same version if there is one, and otherwise the highest."""
    return next((column for column in versions if column.name == new.name), versions[-1])


def _vacant(column: Column) -> Column:
    header = Header(backend=column.header["backend"], device=column.header["device"], id="")
    return Column([Run(header)], column.table.iloc[:0])


def _pair(old: Column, new: Column) -> Pair:
    both = join(old, new)
    compared = both["status_old"].isin(JUDGED) & both["status_new"].isin(JUDGED)
    return Pair(old, new, int(compared.sum()), changes(old, new, both))


def _other_differences(pair: Pair) -> list[str]:
    """Besides the version, what else might explain a change."""
    keys = ("profile", "processor", "device_name", "opconform")
    old, new = (
        {key: side.header.get(key) for key in keys} | side.header.get("settings", {})
        for side in (pair.old, pair.new)
    )
    return [
        f"{pair.name}: {key} also differs, {old[key]} → {new[key]}."
        for key in old
        if old[key] is not None and new.get(key) not in (None, old[key])
    ]
