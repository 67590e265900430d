"""Checking layers on backends, and saying what came of it layer by layer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from opconform.engine.plan import Plan
from opconform.engine.session import Triage, Watcher, exit_status, run_cases
from opconform.errors import UsageError
from opconform.explain import explain
from opconform.judge.verdict import new_row
from opconform.models.layers import Layer
from opconform.results import ADAPTER_ERROR, Header, Row, Run, failed
from opconform.syntax import parse_case

#: Exact data shows faults of indexing, and real data those of precision.
DATA = ("exact", "real")


class Result(NamedTuple):
    """One check on one backend. The row's `label` names its layers."""

    header: Header
    row: Row


@dataclass(frozen=True)
class ModelCheck:
    """True if every layer was checked, and passed, on every backend. Its text says what did not."""

    layers: list[Layer]
    runs: list[Run]

    @property
    def unchecked(self) -> dict[str, str]:
        """The layers that could not be expressed as cases, and why."""
        return unchecked(self.layers)

    @cached_property
    def results(self) -> list[Result]:
        return [Result(run.header, row) for run in self.runs for row in run.rows]

    @property
    def failures(self) -> list[Result]:
        """Known deviations included: they change the model's output all the same."""
        return [result for result in self.results if failed(result.row)]

    @property
    def unsupported(self) -> list[Result]:
        return [result for result in self.results if result.row["status"] == "unsupported"]

    def __bool__(self) -> bool:
        complete = exit_status(self.runs) == 0 and not any("stopped" in r.end for r in self.runs)
        return complete and not (self.failures or self.unsupported or self.unchecked)

    def __repr__(self) -> str:
        passed = sum(result.row["status"] == "pass" for result in self.results)
        lines = [f"{census(self.layers)}; {passed} of {len(self.results)} checks passed"]
        lines += [f"not checked: {name}: {reason}" for name, reason in self.unchecked.items()]
        for header, row in self.results:
            if failed(row) or row["status"] == ADAPTER_ERROR:
                lines.append(explain(row, header))
            elif row["status"] != "pass":
                lines.append(
                    f"unsupported on {header['backend']}: {row['label']}: {row['message']}"
                )
        lines += [
            f"{run.header['backend']} did not finish: {run.end['stopped']}"
            for run in self.runs
            if "stopped" in run.end
        ]
        return "\n".join(dict.fromkeys(lines))


def check_layers(
    layers: Sequence[Layer],
    plan: Plan,
    watch: Watcher = lambda *_: None,
    triage: Triage | None = None,
) -> ModelCheck:
    if not layers:
        raise UsageError(
            "the model has no convolution or PReLU layer, so there is nothing to check"
        )
    names = defaultdict(list)
    for layer in layers:
        if layer.case:
            for data in DATA:
                names[replace(layer.case, data=data).line].append(layer.label)
    labels = {line: _listed(found, ", ") for line, found in names.items()}
    plan = replace(plan, labels=labels, unchecked=unchecked(layers), revise=_as_a_layer)
    return ModelCheck(list(layers), run_cases(list(labels), plan, watch, triage))


def unchecked(layers: Iterable[Layer]) -> dict[str, str]:
    reasons = defaultdict(list)
    for layer in layers:
        if not layer.case:
            reasons[layer.name].append(layer.note)
    return {name: _listed(found, "; ") for name, found in reasons.items()}


def census(layers: Sequence[Layer]) -> str:
    cases = [layer.case for layer in layers if layer.case]
    left = len(layers) - len(cases)
    return f"Layers: {len(layers)} found, {len(set(cases))} distinct, {left} not checked"


def _listed(texts: list[str], separator: str) -> str:
    return separator.join(dict.fromkeys(texts))


def _as_a_layer(row: Row) -> Row:
    """A model needs its layers computed, even where the spec allows or demands a refusal."""
    if row["status"] == "accepted_invalid":  # Every layer has a result, so its values were right.
        return new_row(parse_case(row["case"]), "pass")
    if row["status"] == "pass" and "error" in row:
        message = f"{row['error']}: the spec allows this refusal, but the model cannot run"
        return new_row(parse_case(row["case"]), "refused_valid", message) | {"error": row["error"]}
    return row
