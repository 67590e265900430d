"""Findings by cause: shrink one failure, and give it every other that has what it needs."""

import time
from collections import defaultdict
from typing import NamedTuple

from opconform.conditions import condition
from opconform.engine.pool import Policy
from opconform.engine.targets import Target
from opconform.errors import BackendError
from opconform.findings import finding, group, simplicity, symptom, worst_first
from opconform.results import FAILURES, Finding, Row, failed
from opconform.syntax import parse_case
from opconform.triage import traits
from opconform.triage.shrinking import Shrinker

SHRINK_SECONDS = 20.0
#: A script holds its case's arrays, so larger cases get the `repro` command instead.
SCRIPT_WORK = 200_000
SCRIPT_LENGTH = 24_000


class Cause(NamedTuple):
    smallest: Row
    needs: list[str] | None  # None if shrinking ran out of time
    members: list[Row]


def triage(
    target: Target, rows: list[Row], policy: Policy, seconds: float, known_too: bool = False
) -> list[Finding]:
    """What there is no time to shrink is grouped by its symptom alone."""
    deadline = time.monotonic() + seconds
    by_symptom: dict[object, list[Row]] = defaultdict(list)
    rest = []
    for row in sorted(
        filter(failed, rows), key=lambda row: ("diagnosis" not in row, simplicity(row["case"]))
    ):
        if known_too or "known" not in row:
            by_symptom[symptom(row), row.get("known")].append(row)
        else:
            rest.append(row)

    causes: list[Cause] = []
    queue = sorted(by_symptom.values(), key=lambda rows: FAILURES.index(rows[0]["status"]))
    for pending in queue:  # Each symptom gets a turn before any gets a second.
        steady = [row for row in pending if "intermittent" not in row]
        if not steady or time.monotonic() >= deadline:
            rest += pending
            continue
        smallest, needs = Shrinker(target, policy, deadline).shrink(steady[0])
        if needs is None:
            causes.append(Cause(smallest, None, pending))
            continue
        has_needs = condition(traits.as_condition(parse_case(smallest["case"]), needs))
        others = [r for r in pending if r is not steady[0] and not has_needs(parse_case(r["case"]))]
        left = {row["case"] for row in others}
        members = [row for row in pending if row["case"] not in left]
        causes.append(Cause(smallest, needs, members))
        queue += [others] if others else []

    findings = [*_merged(causes, target), *group(rest, target.header)]
    for entry in findings:
        _attach_script(entry, target)
    return worst_first(findings)


def _merged(causes: list[Cause], target: Target) -> list[Finding]:
    """Different failures can shrink to one cause, or to a special case of another's."""
    distinct: list[Cause] = []
    for cause in sorted(causes, key=lambda cause: (cause.needs is None, len(cause.needs or ()))):
        index = next((i for i, other in enumerate(distinct) if _includes(other, cause)), None)
        if index is None:
            distinct.append(cause)
            continue
        smallest, needs, members = distinct[index]
        held = traits.held(parse_case(cause.smallest["case"]), traits.TRAITS)
        shared = [name for name in needs or () if name in held]
        distinct[index] = Cause(smallest, needs and shared, members + cause.members)
    findings = [finding(members, target.header, smallest) for smallest, _, members in distinct]
    for entry, (smallest, needs, _) in zip(findings, distinct, strict=True):
        if needs is not None:
            entry["needs"] = traits.in_brief(needs)
            entry["when"] = traits.as_condition(parse_case(smallest["case"]), needs)
    return findings


def _includes(general: Cause, special: Cause) -> bool:
    """A tiny case can pass by luck as it grows, so limits alone do not tell two causes apart."""
    kinds = {(symptom(row), row.get("known")) for row in (general.smallest, special.smallest)}
    if len(kinds) > 1 or general.needs is None:
        return general.smallest["case"] == special.smallest["case"]
    first, second = (parse_case(cause.smallest["case"]) for cause in (general, special))
    same_extras = traits.held(first, traits.EXTRAS) == traits.held(second, traits.EXTRAS)
    return same_extras or condition(traits.as_condition(first, general.needs))(second)


def _attach_script(entry: Finding, target: Target) -> None:
    assert target.backend
    line = entry["smallest"]["case"]
    if parse_case(line).work <= SCRIPT_WORK:
        try:
            script = target.backend.script(target.header["device"], line)
        except BackendError:  # An adapter without readable source still gets its findings.
            return
        if len(script) <= SCRIPT_LENGTH:
            entry["script"] = script
