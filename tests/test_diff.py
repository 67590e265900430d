import re
import shlex
import shutil
from pathlib import Path

import pytest
from stored_runs import failing, fault

from opconform.engine.backend import context
from opconform.errors import UsageError
from opconform.reports.diff import compare_places
from opconform.results.store import Writer

DEVIATIONS = {
    "steady": {"kind": "bug", "reason": "It always fails."},
    "erratic": {"kind": "bug", "reason": "It comes and goes.", "intermittent": "yes"},
}
PASS = {"status": "pass"}
WRONG = {"status": "wrong_value", "clause": "P1", "message": "<b>wrong</b>", "output": "dx"}
CRASH = {"status": "crash", "clause": "P1"}
UNSUPPORTED = {"status": "unsupported", "message": "no such kernel"}
KNOWN_DW = fault("dw", "wrong_dtype", known="steady")
KNOWN_Y = fault("y", known="steady", symptoms="zeros")
NO_BACKWARD = fault("dx dw", "refused_valid", known="steady")
UNEXPECTED = "New unexpected failures"
EXIT_STATUS = {"Regressions": 1, UNEXPECTED: 1, "Lost coverage": 2}


@pytest.fixture
def side(tmp_path):
    """Writes a run in which the n-th case has the n-th result, or is missing if that is None."""

    def write(name, results, stopped="", **fields):
        header = context([]) | {"backend": "toy", "device": "cpu", "spec": "toy"}
        header |= {"version": "1.0" if name == "old" else "2.0", "deviations": DEVIATIONS}
        writer = Writer(tmp_path / name, header | fields)
        writer.write({"case": f"prelu x={n} w=1"} | r for n, r in enumerate(results) if r)
        writer.finish([], {"stopped": stopped} if stopped else {})
        return writer.path

    return write


@pytest.fixture
def diff(tmp_path):
    return lambda: compare_places(tmp_path / "old", tmp_path / "new")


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
        (CRASH, WRONG | {"known": "steady"}, "Failures that changed"),
        (CRASH, WRONG, UNEXPECTED),
        (WRONG | {"known": "steady"}, WRONG, UNEXPECTED),
        (WRONG | {"diagnosis": "precision"}, WRONG, UNEXPECTED),
        (WRONG, WRONG, None),
        (PASS, WRONG | {"known": "erratic"}, "Failures that changed"),
        (WRONG | {"known": "erratic"}, PASS, "Failures that changed"),
        (PASS | {"convention": "q=a"}, PASS | {"convention": "q=b"}, "Changed conventions"),
        (PASS | {"error": "TypeError"}, PASS | {"error": "ValueError"}, "Changed conventions"),
        (PASS, UNSUPPORTED, "Lost coverage"),
        (WRONG, UNSUPPORTED, "Lost coverage"),
        (PASS, None, "Lost coverage"),
        (PASS, {"status": "inconclusive", "message": "?", "valid_call": "prelu"}, "Lost coverage"),
        (None, WRONG, UNEXPECTED),
        (UNSUPPORTED, CRASH, UNEXPECTED),
        (UNSUPPORTED, CRASH | {"known": "steady"}, "Known failures in new coverage"),
        # Each output has its own verdict.
        (failing(KNOWN_Y, passed="dx dw"), failing(KNOWN_Y, KNOWN_DW, passed="dx"), "Regressions"),
        (failing(KNOWN_Y), failing(fault("dx", "wrong_dtype"), KNOWN_Y), "Regressions"),
        (failing(KNOWN_Y), failing(fault("x", "input_modified"), KNOWN_Y), "Regressions"),
        (failing(NO_BACKWARD, passed="y"), failing(KNOWN_Y, NO_BACKWARD), "Regressions"),
        (UNSUPPORTED | {"passed": "y"}, failing(KNOWN_Y), "Regressions"),
        (
            failing(fault("y", symptoms="zeros")),
            failing(fault("y", symptoms="nan_added")),
            UNEXPECTED,
        ),
        (failing(KNOWN_Y, KNOWN_DW), failing(KNOWN_DW, passed="y dx"), "Fixes"),
        (failing(KNOWN_Y, passed="dx dw"), failing(KNOWN_Y), "Lost coverage"),
        (UNSUPPORTED | {"passed": "y"}, UNSUPPORTED, "Lost coverage"),
        (failing(KNOWN_Y, KNOWN_DW), failing(KNOWN_Y, KNOWN_DW), None),
    ],
)
def test_each_change_has_one_section(side, diff, old, new, section):
    side("old", [PASS, old])
    side("new", [PASS, new])
    result = diff()
    found = [(change.section, change.cases[0][0]) for change in result.pairs[0].changes]
    assert found == ([(section, "prelu x=1 w=1")] if section else [])
    assert result.exit_status == EXIT_STATUS.get(section, 0)


@pytest.mark.parametrize(
    ("old", "new", "version", "status"),
    [
        (PASS, failing(KNOWN_Y), "1.0", 0),
        (PASS, failing(KNOWN_Y), "2.0", 1),
        (PASS, failing(fault("y")), "1.0", 1),
        (
            {"status": "refused_valid", "known": "steady"},
            failing(NO_BACKWARD, passed="y"),
            "2.0",
            0,
        ),
        (WRONG | {"known": "steady"}, failing(fault("dx") | WRONG), "1.0", 0),
        (WRONG | {"known": "steady"}, failing(fault("dx")), "1.0", 1),
        (PASS | {"error": "E"}, UNSUPPORTED | {"valid_call": "prelu x=1 w=1"}, "2.0", 0),
        ({"status": "refused_valid", "known": "steady"}, UNSUPPORTED, "1.0", 0),
        (PASS, UNSUPPORTED, "1.0", 2),
    ],
)
def test_stricter_rules_are_no_fault_of_the_backends(side, diff, old, new, version, status):
    side("old", [PASS, old])
    side("new", [PASS, new], version=version, rules=2)
    assert diff().exit_status == status


def test_stricter_rules_do_not_excuse_a_fault_of_another_setting(side, diff):
    side("old", [PASS], settings={"fast": "no"})
    side("new", [failing(KNOWN_Y)], version="1.0", rules=2, settings={"fast": "yes"})
    assert diff().total("Regressions") == 1


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        ({}, {"rules": 2}, 0),
        ({}, {}, 2),
        ({}, {"rules": 2, "deselected": 1}, 2),
        ({"profile": "full"}, {"rules": 2}, 2),
        ({"profile": "my.cases"}, {"rules": 2, "profile": "my.cases"}, 2),
    ],
)
def test_a_case_that_opconform_has_retired_is_not_lost(side, diff, old, new, status):
    side("old", [PASS, PASS], **{"profile": "standard"} | old)
    side("new", [PASS], **{"profile": "standard"} | new)
    retired = diff().total("Cases that the profile no longer has")
    assert (diff().exit_status, retired) == (status, int(status == 0))


@pytest.mark.parametrize(("threads", "status"), [("2", 0), ("4", 2)])
def test_a_setup_that_was_rerun_with_more_recorded_settings_is_not_lost(
    side, diff, threads, status
):
    side("old", [PASS], settings={"threads": threads})
    for name in ("old", "new"):
        side(name, [PASS], settings={"threads": "2", "isa": "avx2"}, rules=2)
    assert diff().exit_status == status


def test_a_backend_that_no_longer_starts_on_either_side_gives_no_clean_bill(side, diff):
    for name in ("old", "new"):
        side(name, [PASS])
        side(name, [], stopped="no driver", version="")
    assert diff().exit_status == 2


def test_an_unexpected_failure_of_a_new_backend_counts(side, diff):
    side("old", [PASS])
    side("new", [PASS])
    side("new", [WRONG], backend="added")
    assert (diff().verdict, diff().exit_status) == ("There is 1 new unexpected failure.", 1)


@pytest.mark.parametrize(("old", "new"), [("r", "r/after"), ("r/before", "r")])
def test_a_folder_inside_the_other_belongs_to_its_own_side(side, tmp_path, old, new):
    side(old, [PASS])
    side(new, [WRONG])
    assert compare_places(tmp_path / old, tmp_path / new).total("Regressions") == 1


@pytest.mark.parametrize("copied", ["old", "new"])
def test_a_copied_run_counts_on_one_side_only(side, diff, tmp_path, copied):
    paths = {"old": side("old", [PASS], version="2.0"), "new": side("new", [WRONG])}
    other = tmp_path / ("new" if copied == "old" else "old")
    shutil.copy(paths[copied], other / "renamed.opconform.jsonl")
    assert diff().total("Regressions") == 1


def test_a_run_is_never_compared_with_itself(side, tmp_path):
    first, folder = side("r", [PASS], version="1.0"), tmp_path / "r"
    second = side("r", [WRONG])
    copy = shutil.copytree(folder, tmp_path / "copy")
    for old, new in ((folder, folder), (folder, copy), (first, first), (first, copy / first.name)):
        with pytest.raises(UsageError, match="hold the same runs"):
            compare_places(old, new)
    assert compare_places(first, second).exit_status == 1


def test_a_folder_with_several_others_inside_is_refused(side, tmp_path):
    for name, result in {"r": PASS, "r/first": WRONG, "r/second": WRONG}.items():
        side(name, [result])
    with pytest.raises(UsageError, match="unclear which to compare"):
        compare_places(tmp_path / "r", tmp_path / "r/second")


def test_passes_that_were_not_rerun_give_no_clean_bill(side, diff):
    side("old", [PASS, PASS])
    side("new", [PASS, PASS])
    side("new", [PASS], profile="one.cases")
    result = diff()
    assert (result.pairs[0].compared, result.exit_status) == (1, 2)
    assert any("1 of 2 cases was not rerun" in note for note in result.notes)


@pytest.mark.parametrize(
    "setup",
    [
        lambda root, value: {"settings": {"mode": value, "release": root}},
        lambda root, value: {"processor": value},
        lambda root, value: {"adapter": f"/{root}/{value}/toy.py"},
    ],
)
def test_each_column_faces_the_one_most_like_it(side, diff, setup):
    side("old", [PASS, PASS], **setup("old", "a"))
    side("old", [PASS, WRONG], **setup("old", "b"))
    side("new", [PASS, WRONG], **setup("new", "b"))
    assert (diff().total("Lost coverage"), diff().exit_status) == (2, 2)
    side("new", [PASS, WRONG], **setup("new", "a"))
    assert [pair.totals["Regressions"] for pair in diff().pairs] == [1, 0]


@pytest.mark.parametrize(
    "versions", [("2.0rc1", "2.0"), ("2.0.dev3", "2.0a1"), ("2.0", "2.0.post1"), ("r9", "r10")]
)
def test_versions_have_packagings_order(side, diff, versions):
    side("old", [PASS], version=versions[1])
    side("old", [WRONG], version=versions[0])
    side("new", [WRONG], version="3.0")
    assert [pair.name for pair in diff().pairs] == [f"toy {versions[1]} → 3.0 (cpu)"]


def test_lost_coverage_can_be_allowed(cli, side):
    side("old", [PASS, PASS])
    side("new", [PASS])
    assert "coverage of 1 check was lost" in cli("diff", "old", "new", status=2).output
    cli("diff", "old", "new", "--allow-lost-coverage", status=0)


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
        side("new", [PASS], version=version)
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
    side("again", [WRONG, PASS])
    assert "No change." in cli("diff", "new", "again", "--out", "same", status=0).output
    assert (tmp_path / "same" / "diff.html").exists()


def test_the_commands_in_the_manual_run(cli, side):
    side("old", [WRONG])
    side("new", [PASS])
    manual = (Path(__file__).parents[1] / "docs" / "reports.md").read_text(encoding="utf-8")
    commands = "".join(re.findall(r"```sh\n(.*?)```", manual, re.DOTALL)).splitlines()
    assert commands
    for command in commands:
        cli(*shlex.split(command, comments=True)[1:], status=0)
