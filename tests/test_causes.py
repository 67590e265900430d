"""Independent faults are separate findings, and one fault is one."""

import random
from functools import partial
from itertools import islice

import pairs
import pytest
from kernels import write_adapter

from opconform import parse_case
from opconform.cases.conditions import condition
from opconform.engine.plan import Plan
from opconform.engine.pool import Policy
from opconform.engine.session import run_cases
from opconform.triage.grouping import triage


def findings(adapter, lines, deviations=()):
    policy = Policy(1)
    plan = Plan([adapter], deviations=deviations, policy=policy)
    (run,) = run_cases(lines, plan, triage=partial(triage, policy=policy, seconds=500))
    for entry in run.findings:
        if not entry["known"]:
            assert all(condition(entry["when"])(parse_case(line)) for line in entry["cases"])
    return run.findings


def memberships(found):
    return sorted(sorted(entry["cases"]) for entry in found)


def test_a_case_that_only_looks_like_a_cause_is_not_put_down_to_it(tmp_path):
    planted = """
    if case.stride[-1] > 1 and case.size[-1] < 4: y = y + 100
    if case.groups > 1 and case.bias: y = y + 100
    """
    lines = ["conv x=1x1x3 w=1x1x1 stride=2", "conv x=1x4x9 w=2x2x2 stride=2 groups=2 bias=yes"]
    found = findings(write_adapter(tmp_path, planted), lines)
    assert memberships(found) == [[line] for line in lines]
    assert sorted(entry["needs"] for entry in found) == [["a stride"], ["groups", "a bias"]]


def test_what_the_cases_of_two_faults_share_by_chance_does_not_make_them_one(tmp_path):
    planted = """
    if case.dilation[-1] > 1 and case.after[-1] > 0: y = y + 100
    if case.groups > 1: y = y + 100
    """
    first = [f"conv x=2x{n}x5x9 w=3x{n}x3x3 pad=2 dilation=2" for n in (1, 2, 5)]
    second = ["conv x=2x6x9x9 w=3x2x3x3 pad=2 dilation=2,1 groups=3"]
    found = findings(write_adapter(tmp_path, planted), first + second)
    assert memberships(found) == [first, second]


def test_a_failure_does_not_shrink_into_a_fault_of_tiny_cases(tmp_path):
    planted = "if case.bias or (case.size[-1] == 1 and case.batch > 1): y = y + 100"
    lines = ["conv x=2x1x1 w=1x1x1", "conv x=3x2x9 w=2x2x1 bias=yes"]
    assert memberships(findings(write_adapter(tmp_path, planted), lines)) == [[x] for x in lines]


def test_a_fault_with_several_smallest_cases_is_one_finding(tmp_path):
    planted = "if case.span[-1] >= 5 and case.bias: y = y + 100"
    lines = [
        "conv x=1x2x9 w=2x2x6 bias=yes",
        "conv x=2x1x12 w=1x1x5 bias=yes stride=2",
        "conv x=1x1x11 w=3x1x2 dilation=5 bias=yes",
        "conv x=2x3x14 w=1x3x4 dilation=3 bias=yes",
    ]
    (found,) = findings(write_adapter(tmp_path, planted), lines)
    assert "a bias" in found["needs"]
    assert "dilation" not in found["needs"]


def test_a_new_fault_does_not_shrink_into_a_known_one(tmp_path):
    known = tmp_path / "known.toml"
    known.write_text(
        "[[deviation]]\nid = 'single'\nkind = 'bug'\nreason = 'Why.'\nwhen = 'batch == 1'\n"
        "status = 'wrong_value'\nexample = 'conv x=1x1x2 w=1x1x1'\n"
    )
    (found,) = findings(write_adapter(tmp_path, "y = y + 100"), ["conv x=5x2x4 w=1x2x2"], [known])
    assert (found["known"], found["smallest"]["case"]) == (False, "conv x=2x1x1 w=1x1x1")


def test_a_case_without_a_verdict_is_no_finding_and_no_cure(tmp_path):
    planted = """
    if case.size[-1] > 1: undefined_name
    y = y + 100
    """
    lines = ["conv x=2x1x1 w=1x1x1", "conv x=1x1x5 w=1x1x1"]
    (found,) = findings(write_adapter(tmp_path, planted), lines)
    assert (found["cases"], found["needs"]) == (lines[:1], [])


@pytest.mark.parametrize("kind", pairs.KINDS)
def test_planted_faults_are_a_finding_each(kind):
    for faults in islice(pairs.draws(kind, random.Random(kind)), 2):
        found = pairs.findings(faults, seconds=500)
        assert len(found) == len(faults), [fault.name for fault in faults]
        assert kind == "alone" or pairs.apart(faults, found)
