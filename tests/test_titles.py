"""A finding's title is true of every one of its cases."""

from functools import partial

import pytest
from detection import failures
from faults.effects import narrow_inputs, on_input, on_output, with_arguments, with_padding
from kernels import write_adapter

from opconform import parse_case
from opconform.engine.plan import Plan
from opconform.engine.pool import Policy
from opconform.engine.session import run_cases
from opconform.results.findings import group, title
from opconform.triage.grouping import triage

HEADER = {"clauses": {}, "deviations": {}}


SQUARE = "conv x=1x2x6x6 w=2x2x2x2 pad=1 bias=yes"


def wrong(output):
    return {"op": "conv", "status": "wrong_value", "output": output}


def failure(kernel, line=SQUARE):
    (row,) = failures("op == 'conv'", kernel, [parse_case(line)])
    return row


def shifted(step, axis):
    return with_padding(lambda before, after: (before - step, after + step), axis)


def padded_by(mode):
    return with_arguments(lambda case: {"pad_mode": mode})


FLIPPED = on_input("w", lambda case, w: w[..., ::-1, ::-1])
TWICE_BIASED = on_input("bias", lambda case, bias: 2 * bias)
OFFSET = on_output("y", lambda case, y: y + 1)


def findings(adapter, lines, seconds):
    policy = Policy(1)
    sort = partial(triage, policy=policy, seconds=seconds)
    (run,) = run_cases(lines, Plan([adapter], policy=policy), triage=sort)
    return run.findings


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        ([shifted(1, 0)], [shifted(1, 0)], ": the window is shifted by 1 on axis 2"),
        ([shifted(1, 0)], [shifted(1, 1)], ": the window is shifted by 1"),
        ([shifted(1, 0)], [shifted(-2, 0)], ": the window is shifted"),
        (
            [padded_by("replicate"), "conv x=2x4x1 w=4x4x3 pad=1"],
            [padded_by("replicate")],
            ": the padding is replicate",
        ),
        (
            [padded_by("circular"), "conv x=2x4x1 w=4x4x3 pad=1"],
            [padded_by("circular"), "conv x=2x4x2 w=4x4x3 pad=1"],
            ": the padding is reflect or circular",
        ),
        ([padded_by("reflect")], [padded_by("circular")], ": the padding is in the wrong mode"),
        (
            [narrow_inputs(8), f"{SQUARE} data=real"],
            [narrow_inputs(15), f"{SQUARE} data=real"],
            ": it has too few bits of precision",
        ),
        ([FLIPPED], [TWICE_BIASED], ""),
        ([FLIPPED], [OFFSET], ""),
    ],
)
def test_a_title_says_only_what_the_explanations_share(first, second, shared):
    rows = [failure(*first), failure(*second)]
    assert title(rows, HEADER) == title(rows[::-1], HEADER) == f"conv gives wrong values{shared}"


def test_a_title_names_only_the_outputs_that_every_case_has_wrong():
    assert title([wrong(output="dx dw"), wrong(output="dw")], HEADER).endswith(" values in dw")
    assert title([wrong(output="dx"), wrong(output="dw")], HEADER).endswith(" in a gradient")


def test_without_experiments_other_explanations_are_other_findings():
    kernels = [FLIPPED, on_input("w", lambda case, w: w[..., ::-1]), TWICE_BIASED, OFFSET]
    rows = [failure(kernel, f"{SQUARE} seed={n}") for n, kernel in enumerate(kernels)]
    assert {entry["title"]: len(entry["cases"]) for entry in group(rows, HEADER)} == {
        "conv gives wrong values: the kernel is flipped": 2,
        "conv gives wrong values: the bias is added twice; every element of y is wrong": 1,
        "conv gives wrong values": 1,
    }


@pytest.mark.parametrize("seconds", [0, 0.001, 500])
@pytest.mark.parametrize("mode", ["replicate", "circular"])
def test_the_padding_mode_in_the_title_is_the_planted_one(tmp_path, mode, seconds):
    planted = f"y = reference.conv(x, w, bias, *arguments[:-1], {mode!r}).astype(case.dtype)"
    lines = [
        "conv x=1x2x1 w=2x2x3 pad=1",
        "conv x=2x2x2 w=1x2x2 pad=1",
        "conv x=2x3x7 w=2x3x3 pad=2",
    ]
    (found,) = findings(write_adapter(tmp_path, planted), lines, seconds)
    assert found["title"] == f"conv gives wrong values: the padding is {mode}"
    assert sorted(found["cases"]) == sorted(lines)


def test_shrinking_keeps_the_size_and_axis_of_a_shift(tmp_path):
    planted = """
    pad = [*case.padding[:-1], (0, sum(case.padding[-1]))]
    y = reference.conv(x, w, bias, case.stride, pad, *arguments[2:]).astype(case.dtype)
    """
    (found,) = findings(write_adapter(tmp_path, planted), ["conv x=1x2x5x6 w=2x2x2x3 pad=1,3"], 500)
    assert found["title"].endswith(": the window is shifted by 3 on axis 3")
    assert found["smallest"]["explanation"] == "the window is shifted by 3 on axis 3"


def test_a_case_too_narrow_for_a_diagnosis_does_not_cost_the_title_its_own(tmp_path):
    planted = "y = reference.conv(x, w[..., ::-1], bias, *arguments).astype(case.dtype)"
    lines = ["conv x=2x3x1 w=2x3x2 pad=1", "conv x=2x3x7 w=2x3x3"]
    adapter = write_adapter(tmp_path, planted)
    assert len(findings(adapter, lines, 0)) == 2
    (found,) = findings(adapter, lines, 500)
    assert found["title"] == "conv gives wrong values: the kernel is flipped"


BACKWARD = """
def conv_backward(self, case, dy, x, w):
    {}
"""


@pytest.mark.parametrize(
    ("misdeed", "verb"),
    [("os.abort()", "crashes"), ("raise RuntimeError('no')", "refuses a valid call")],
)
def test_a_lost_backward_pass_says_so_and_does_not_shrink_into_the_forward_one(
    tmp_path, misdeed, verb
):
    adapter = write_adapter(tmp_path, f"if case.batch == 1: {misdeed}", BACKWARD.format(misdeed))
    (found,) = findings(adapter, ["conv x=3x1x2 w=1x1x1 grad=yes"], 500)
    assert found["title"] == f"conv {verb} in the backward pass"
    assert found["smallest"]["case"] == "conv x=2x1x1 w=1x1x1 grad=yes"
