import re
import shlex
from pathlib import Path

import pytest

from opconform.engine.backend import context
from opconform.errors import UsageError
from opconform.reports.diff import compare
from opconform.reports.merge import merge_runs
from opconform.store import Writer

DEVIATIONS = {
    "steady": {"kind": "bug", "reason": "It always fails."},
    "erratic": {"kind": "bug", "reason": "It comes and goes.", "intermittent": "yes"},
}
PASS = {"status": "pass"}
WRONG = {"status": "wrong_value", "clause": "P1", "message": "<b>wrong</b>", "output": "dx"}
CRASH = {"status": "crash", "clause": "P1"}
UNSUPPORTED = {"status": "unsupported", "message": "no such kernel"}


@pytest.fixture
def side(tmp_path):
    """Writes a run in which the n-th case has the n-th result, or is missing if that is None."""

    def write(name, results, stopped="", **fields):
        header = context([]) | {"backend": "toy", "device": "cpu", "spec": "toy"}
        header |= {"version": {"old": "1.0", "new": "2.0"}[name], "deviations": DEVIATIONS}
        writer = Writer(tmp_path / name, header | fields)
        writer.write({"case": f"prelu x={n} w=1"} | r for n, r in enumerate(results) if r)
        writer.finish([], {"stopped": stopped} if stopped else {})

    return write


@pytest.fixture
def diff(tmp_path):
    return lambda: compare(merge_runs([tmp_path / "old"]), merge_runs([tmp_path / "new"]))


@pytest.mark.parametrize(
    ("old", "new", "section"),
    [
        (PASS, PASS, None),
        (WRONG, WRONG | {"message": "other junk", "known": "steady"}, None),
        (UNSUPPORTED, PASS, None),
        (PASS, WRONG, "Regressions"),
        (PASS, WRONG | {"known": "steady"}, "Regressions"),
        (PASS, WRONG | {"intermittent": True}, "Regressions"),
        (WRONG, CRASH, "Regressions"),
        (WRONG, WRONG | {"output": "y dx"}, "Regressions"),
        (WRONG, PASS, "Fixes"),
        (CRASH, WRONG, "Failures that changed"),
        (PASS, WRONG | {"known": "erratic"}, "Failures that changed"),
        (WRONG | {"known": "erratic"}, PASS, "Failures that changed"),
        (PASS | {"convention": "q=a"}, PASS | {"convention": "q=b"}, "Changed conventions"),
        (PASS | {"error": "TypeError"}, PASS | {"error": "ValueError"}, "Changed conventions"),
        (PASS, UNSUPPORTED, "Lost coverage"),
        (WRONG, UNSUPPORTED, "Lost coverage"),
        (PASS, None, "Lost coverage"),
        (None, WRONG, "Failures in new coverage"),
        (UNSUPPORTED, CRASH, "Failures in new coverage"),
    ],
)
def test_each_change_has_one_section(side, diff, old, new, section):
    side("old", [PASS, old])
    side("new", [PASS, new])
    result = diff()
    found = [(change.section, change.cases[0][0]) for change in result.pairs[0].changes]
    assert found == ([(section, "prelu x=1 w=1")] if section else [])
    assert result.exit_status == (section == "Regressions")


@pytest.mark.parametrize(
    ("bits", "title"),
    [
        ([11] * 60, "less accurate on 60 of 60 cases: their median goes from 22.0 to 11.0"),
        ([11] * 12 + [22] * 48, "less accurate on 12 of 60"),
        ([24] * 60, "more accurate on 60 of 60"),
        ([20, 22.3, 24] * 20, None),  # another order of summation
        ([20] * 2 + [22] * 58, None),
    ],
)
def test_drift_is_told_from_noise(side, diff, bits, title):
    side("old", [PASS | {"bits": 22}] * 60)
    side("new", [PASS | {"bits": value} for value in bits])
    result = diff()
    assert [title in change.title for change in result.pairs[0].changes] == [True] * bool(title)
    assert result.exit_status == 0


def test_changes_are_grouped_by_cause_and_listed_worst_first(side, diff):
    side("old", [PASS, PASS, PASS, PASS | {"error": "A"}, WRONG | {"error": "A"}])
    side("new", [WRONG, WRONG, CRASH, PASS | {"error": "B"}, WRONG | {"error": "B"}])
    sections = diff().pairs[0].sections
    assert [len(change.cases) for change in sections["Regressions"]] == [1, 2]
    assert [change.title for change in sections["Changed conventions"]] == ["prelu raises A → B"]


def test_a_version_is_compared_with_itself_or_else_the_highest(side, diff):
    for version in ("1.10", "1.9", "1.2"):
        side("old", [PASS], version=version)
    for version in ("1.2", "2.0"):
        side("new", [PASS], version=version, settings={"tf32": "on"})
    result = diff()
    assert [pair.name for pair in result.pairs] == ["toy 1.2 → 1.2 (cpu)", "toy 1.10 → 2.0 (cpu)"]
    assert result.notes == ["Old: toy 1.9 (cpu) is not compared."]


def test_a_backend_that_has_gone_is_lost_coverage(side, diff):
    side("old", [PASS], settings={"tf32": "off"})
    side("old", [PASS, WRONG], backend="gone")
    side("new", [PASS], settings={"tf32": "on"})
    result = diff()
    assert result.verdict == "No regression in 1 compared check, but coverage of 2 checks was lost."
    assert "tf32 also differs, off → on" in result.notes[-1]


@pytest.mark.parametrize("cut", ["old", "new"])
@pytest.mark.parametrize(("later", "status"), [(PASS, 2), (WRONG, 1)])
def test_incomplete_results_never_give_a_clean_bill(side, diff, cut, later, status):
    for name, result in {"old": PASS, "new": later}.items():
        side(name, [result], stopped="it was interrupted" * (name == cut))
    assert diff().exit_status == status


def test_a_backend_that_ran_on_neither_side_hides_no_regression(side, diff):
    for name, status in {"new": 2, "old": 0}.items():
        side("old", [PASS])
        side("new", [PASS])
        side(name, [], stopped="it is not installed", backend="absent", version="")
        assert diff().exit_status == status


@pytest.mark.parametrize(
    ("results", "fields"),
    [
        ([PASS], {"backend": "other"}),
        ([PASS], {"device": "cuda"}),
        ([None, PASS], {}),
        ([UNSUPPORTED], {}),
        ([], {"stopped": "it is not installed"}),
    ],
)
def test_comparing_nothing_is_an_error(side, diff, results, fields):
    side("old", [PASS])
    side("new", results, **fields)
    with pytest.raises(UsageError, match="nothing to compare"):
        diff()


def test_the_command_lists_changes_in_the_terminal_and_in_a_page(cli, side, tmp_path):
    side("old", [PASS, CRASH])
    side("new", [WRONG, PASS])
    output = cli("diff", "old", "new", status=1).output
    assert re.search(r"Regressions: 1\n.*Passed → Wrong value.*\n +prelu x=0 w=1", output)
    assert re.search(r"Fixes: 1\n.*Crash → Passed.*\n +prelu x=1 w=1", output)
    page = (tmp_path / "new" / "diff.html").read_text(encoding="utf-8")
    assert "1 of 2 compared checks regressed." in page
    assert "&lt;b&gt;wrong" in page
    assert "<b>wrong" not in page
    assert "No change." in cli("diff", "new", "new", "--out", "same", status=0).output
    assert (tmp_path / "same" / "diff.html").exists()


def test_the_commands_in_the_manual_run(cli, side):
    side("old", [WRONG])
    side("new", [PASS])
    manual = (Path(__file__).parents[1] / "docs" / "reports.md").read_text(encoding="utf-8")
    commands = "".join(re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)).splitlines()
    assert commands
    for command in commands:
        cli(*shlex.split(command, comments=True)[1:], status=0)
