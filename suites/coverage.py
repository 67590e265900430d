"""How much of the spec, and of the combinations of features, a list of cases covers."""

import tomllib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from opconform.case import Case, call_of
from opconform.reference.operators import CLAUSES, OPERATORS
from opconform.suites.design.covering import count_combinations, levels_of
from opconform.suites.profiles import CASES
from opconform.syntax import parse_case

#: How many combinations can occur at all: those in `full` and in 300,000 further draws.
FEASIBLE = CASES.parent / "feasible.toml"


class Share(NamedTuple):
    covered: int
    possible: int

    def __str__(self) -> str:
        return f"{self.covered:,} of {self.possible:,} ({self.covered / self.possible:.1%})"


def coverage(lines: Sequence[str]) -> dict[str, Share]:
    feasible = tomllib.loads(FEASIBLE.read_text())
    missing = set(CLAUSES)
    for line in lines:
        if not (missing := missing - {clause.id for clause in parse_case(line).clauses}):
            break
    shares = {name: Share(n, feasible[name]) for name, n in combinations(calls(lines)).items()}
    return {"clauses": Share(len(CLAUSES) - len(missing), len(CLAUSES))} | shares


def calls(lines: Iterable[str]) -> list[Case]:
    """The different calls that have a result."""
    cases = map(parse_case, dict.fromkeys(map(call_of, lines)))
    return [case for case in cases if case.computable]


def combinations(cases: Sequence[Case]) -> dict[str, int]:
    by_operator = ([case for case in cases if case.op == op] for op in OPERATORS)
    tables = [levels_of(group) for group in by_operator if group]
    return {
        name: sum(count_combinations(table, strength) for table in tables)
        for name, strength in (("pairs", 2), ("triples", 3))
    }
