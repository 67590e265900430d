"""`model`."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from opconform.cli import options, terminal
from opconform.engine.session import exit_status
from opconform.errors import UsageError
from opconform.explain import target_name
from opconform.models import find_layers
from opconform.models.checking import ModelCheck, census, check_layers
from opconform.reference.call import Shape
from opconform.selection import comma_separated
from opconform.triage.grouping import SHRINK_SECONDS, triage


def model(
    file: Annotated[Path, Argument(metavar="FILE.onnx", help="Its weights are not needed.")],
    backend: options.Backends = None,
    device: options.Devices = None,
    dim: Annotated[
        list[str] | None, Option(metavar="NAME=N", help="Set a dynamic dimension; repeatable.")
    ] = None,
    shape: Annotated[
        list[str] | None, Option(metavar="INPUT=1x3x8x8", help="Set an input's shape; repeatable.")
    ] = None,
    out: options.Out = options.RESULTS,
    jobs: options.Jobs = None,
    timeout: options.Timeout = None,
    deviations: options.DeviationFiles = None,
    no_known: options.NoKnown = False,
    shrink_seconds: options.ShrinkSeconds = SHRINK_SECONDS,
) -> None:
    """Check an ONNX model's layers at their real shapes."""
    dims = {name: n for name, (n,) in _sizes("--dim", dim, _NUMBER, "batch=1")}
    shapes = dict(_sizes("--shape", shape, f"{_NUMBER}(?:[xX×]{_NUMBER})*", "input=1x3x224x224"))
    layers = find_layers(file, dims=dims, shapes=shapes)
    plan = options.make_plan(
        backend, device, jobs, timeout, deviations, no_known, out=out, profile=file.name
    )
    with terminal.progress() as watch:
        checked = check_layers(
            layers, plan, watch, partial(triage, policy=plan.policy, seconds=shrink_seconds)
        )
    terminal.show_runs(checked.runs)
    _show_layers(checked)
    terminal.write_report(checked.runs, out)
    raise Exit(exit_status(checked.runs))


_NUMBER = r"\s*[0-9]{1,18}\s*"


def _sizes(
    option: str, given: list[str] | None, pattern: str, example: str
) -> Iterator[tuple[str, Shape]]:
    for text in comma_separated(given):
        name, _, value = text.rpartition("=")
        if not (name and re.fullmatch(pattern, value)):
            raise UsageError(f"{option} is {text!r}; expected something like {example}")
        yield name.strip(), tuple(map(int, re.findall("[0-9]+", value)))


def _show_layers(checked: ModelCheck) -> None:
    terminal.console.print(f"\n{census(checked.layers)}", style="bold")
    _show("Not checked", (f"{name}: {why}" for name, why in checked.unchecked.items()), "yellow")
    adapted = (layer.label for layer in checked.layers if layer.case and layer.note)
    _show("Checked in another shape", adapted, "yellow")
    for run in checked.runs:
        on_this, name = ModelCheck(checked.layers, [run]), target_name(run.header)
        lacking = (f"{row['label']}: {row['message']}" for _, row in on_this.unsupported)
        _show(f"Unsupported on {name}", lacking, "yellow")
        failing = (
            f"{row['label']}: {row['status']}"
            + (f" (known: {row['known']})" if "known" in row else "")
            for _, row in on_this.failures
        )
        _show(f"Failing on {name}", failing, "red")


def _show(heading: str, lines: Iterable[str], style: str) -> None:
    if distinct := dict.fromkeys(lines):
        terminal.console.print("\n  ".join([f"{heading}:", *distinct]), style=style)
