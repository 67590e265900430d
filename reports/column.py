"""One column of a comparison: a backend's results, and what is wrong with them as a whole."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from opconform.explain import blame, counted, target_name
from opconform.results import ADAPTER_ERROR, FAILURES, Header, Row, Run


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
        return target_name(self.header)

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
                noun = "shards" if missing[1:] else "shard"
                yield f"profile {profile} lacks {noun} {', '.join(missing)}"
