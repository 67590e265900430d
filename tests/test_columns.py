"""Results never overwrite or pass for each other, and a partial rerun looks partial."""

import os
import tomllib
from functools import partial

import pandas as pd
import pytest
from kernels import rows_of_width, write_adapter, write_cases
from stored_runs import A, B, C, load_quietly, passed, write_run, wrong

from opconform import load_results
from opconform.reports import write_reports
from opconform.reports.merge import merge_runs
from opconform.results.records import UNJUDGED
from opconform.suites.profiles import PROFILES

LINES = rows_of_width(4, 5, 6)
STOPPED = {"stopped": "stopped at the first unexpected failure"}


@pytest.fixture
def store(tmp_path):
    return partial(write_run, tmp_path)


@pytest.fixture
def problems(tmp_path):
    return lambda: "\n".join(merge_runs([tmp_path]).problems)


def in_file(path, digest="one"):
    return {"adapter": path, "adapter_digest": digest, "spec": "./toy.py"}


@pytest.mark.parametrize(
    ("first", "second", "variants"),
    [
        ({"settings": {"a": 1, "b": 2}}, {"settings": {"b": 2, "a": ""}}, ["a=1", 'a=""']),
        ({"settings": {"a": 1}}, {}, ["a=1", "no a"]),
        ({"settings": {"a": 1}}, {"settings": {"a": "1"}}, ["#2", ""]),
        ({"processor": "P"}, {"processor": "Q"}, ["processor=P", "processor=Q"]),
        ({"device_name": "G"}, {"device_name": "H"}, ["device_name=G", "device_name=H"]),
        ({"python": "3.11.7"}, {"python": "3.13.1"}, ["python=3.11", "python=3.13"]),
        ({"platform": "Linux"}, {"platform": "Windows"}, ["platform=Linux", "platform=Windows"]),
        (in_file("/p/a/toy.py"), in_file("/p/b/toy.py"), ["adapter=a/toy.py", "adapter=b/toy.py"]),
        (in_file("/p/toy.py"), {}, ["adapter=toy.py", "adapter=installed"]),
        ({"spec": "a/toy.py"}, {"spec": "./b/toy.py"}, ["adapter=a/toy.py", "adapter=b/toy.py"]),
    ],
)
def test_another_setup_is_another_column(store, tmp_path, first, second, variants):
    store([wrong(A)], **first)
    store([passed(A)], **second)
    names = [f"toy 1.0 (cpu) [{variant}]".removesuffix(" []") for variant in variants]
    expected = dict(zip(names, ["wrong_value", "pass"], strict=True))
    write_reports([tmp_path], tmp_path)
    for table in (load_quietly(tmp_path), pd.read_csv(tmp_path / "results.csv")):
        assert dict(zip(table["column"], table["status"], strict=True)) == expected
    summary = (tmp_path / "summary.md").read_text(encoding="utf-8").replace("\\", "")
    assert f"| {names[0]} | smoke | 0 | 0 | 1 | 0 |" in summary


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (in_file("/p/toy.py"), in_file("/p/toy.py", "edited")),
        ({"python": "3.11.7"}, {"python": "3.11.9"}),
        ({"spec": "toy.py"}, {"spec": "./toy.py"}),
        ({"spec": "toy.py"}, in_file("/p/toy.py")),
    ],
)
def test_a_rerun_of_one_adapter_replaces_its_results(store, tmp_path, first, second):
    store([wrong(A)], **first)
    store([passed(A)], **second)
    (column,) = merge_runs([tmp_path]).columns
    assert (column.name, column.counts["unexpected"], column.problems) == ("toy 1.0 (cpu)", 0, [])


@pytest.mark.parametrize("spec", ["mine.py", "mine:Mine"])
def test_adapters_of_one_name_in_two_working_directories(cli, tmp_path, spec):
    cases = write_cases(tmp_path, LINES)
    for name, (planted, status) in {"a": ("y = y + 1", 1), "b": ("", 0)}.items():
        (tmp_path / name).mkdir()
        write_adapter(tmp_path / name, planted)
        arguments = ("--backend", spec, "--cases", cases, "--out", tmp_path, "--shrink-seconds", 0)
        cli("run", *arguments, status=status, preexec_fn=partial(os.chdir, tmp_path / name))
    table = load_quietly(tmp_path)
    assert table.groupby("column")["status"].agg(set).tolist() == [{"wrong_value"}, {"pass"}]
    assert "Drafted 1" in cli("accept", tmp_path, status=0).output


def test_accept_drafts_what_fails_under_every_setting(cli, store, tmp_path):
    store([wrong(A), passed(B)], settings={"mode": "a"})
    store([wrong(A, status="crash"), passed(B)], settings={"mode": "b"})
    store([passed(A), passed(B)], settings={"mode": "c"})
    cli("accept", "results", "--to", "drafts.toml", status=0)
    drafts = tomllib.loads((tmp_path / "drafts.toml").read_text())["deviation"]
    assert sorted(draft["status"] for draft in drafts) == [["crash"], ["wrong_value"]]


def test_shards_from_separate_checkouts_and_runners_are_one_column(store, tmp_path):
    store([passed(A)], shard="1/2", processor="P", **in_file("/1/toy.py"))
    store([passed(B)], None, shard="2/2", planned=2, processor="P", **in_file("/2/toy.py"))
    store([passed(B), wrong(C)], shard="2/2", processor="Q", **in_file("/3/toy.py"))
    merged = merge_runs([tmp_path])
    assert ([len(column.table) for column in merged.columns], merged.problems) == ([3], [])
    assert "The shards of toy 1.0 (cpu) differ in processor: P; Q." in merged.notes


def test_a_sharded_run_on_each_processor_is_a_column_each(store, tmp_path):
    runs = [("1/2", wrong(A), "P"), ("1/2", passed(A), "Q")]
    runs += [("2/2", passed(B), "P"), ("2/2", passed(B), "Q")]
    for n, (shard, row, processor) in enumerate(runs):
        store([row], shard=shard, processor=processor, **in_file(f"/{n}/toy.py"))
    merged = merge_runs([tmp_path])
    assert merged.problems == []
    assert [(c.header["processor"], c.counts["passed"]) for c in merged.columns] in (
        [("P", 1), ("Q", 2)],
        [("Q", 2), ("P", 1)],
    )


@pytest.mark.parametrize(
    "other",
    [
        {"settings": {"a": 1}},
        {"rules": 2},
        in_file("/2/toy.py", "two"),
        in_file("/1/toy.py", "edited"),
    ],
)
def test_shards_of_different_things_make_no_whole(store, problems, other):
    store([passed(A)], shard="1/2", **in_file("/1/toy.py"))
    store([passed(B)], shard="2/2", **in_file("/1/toy.py") | other)
    assert "lacks shard 1/2" in problems()


def test_a_pass_on_another_runner_does_not_erase_a_stopped_shards_failure(store, tmp_path):
    store([wrong(A)], STOPPED, shard="1/2", processor="P")
    store([passed(A)], shard="1/2", processor="Q")
    assert [c.counts["unexpected"] for c in merge_runs([tmp_path]).columns] == [1, 0]


@pytest.mark.parametrize("status", ["unsupported", *UNJUDGED])
def test_only_a_verdict_replaces_a_failure(store, tmp_path, status):
    store([wrong(A), passed(B)])
    store([passed(A, status=status, message="not today", valid_call=B), passed(B)])
    with pytest.warns(UserWarning, match="toy") as caught:
        table = load_results(tmp_path).set_index("case")
    assert table.loc[A, ["status", "earlier"]].tolist() == ["wrong_value", True]
    said = "\n".join(str(warning.message) for warning in caught)
    assert "1 of 2 cases was unsupported or not checked when rerun" in said
    assert ("is incomplete: on 1 case" in said) == (status in UNJUDGED)


@pytest.mark.parametrize(
    "earlier", [["pass"], ["refused_valid"], ["wrong_value", "pass"], ["crash", "wrong_error"]]
)
def test_a_call_that_is_now_unsupported_keeps_no_pass_or_refusal(store, tmp_path, earlier):
    for status in (*earlier, "unsupported"):
        store([wrong(A, status=status), passed(B)])
    (column,) = merge_runs([tmp_path]).columns
    assert (column.table["status"].tolist(), column.problems) == (["unsupported", "pass"], [])


HUNT = {"profile": "hunt 0", "planned": 0}


@pytest.mark.parametrize(
    "other",
    [
        {"profile": "net.onnx"},
        HUNT,
        HUNT | {"adapter_digest": "edited"},
        HUNT | {"end": {"stopped": "it was interrupted"}},
    ],
)
def test_other_work_between_two_whole_runs_is_no_gap(store, tmp_path, other):
    store([passed(A), passed(B)])
    store([wrong(C)], **other)
    store([passed(A), passed(B)])
    merged = merge_runs([tmp_path])
    assert (merged.problems, merged.columns[0].counts["unexpected"]) == ([], 1)
    assert any("1 of 3 cases was not rerun" in note for note in merged.notes)


def test_other_work_does_not_hide_a_partial_rerun(store, problems):
    store([passed(A), passed(B)])
    for case, profile in ((A, "one.cases"), (C, "net.onnx"), (C, "net.onnx")):
        store([passed(case)], profile=profile)
    assert "1 of 3 cases was not rerun" in problems()


@pytest.mark.parametrize("end", [(), STOPPED])
@pytest.mark.parametrize(
    ("profile", "complete"), [*((p, True) for p in PROFILES), ("my.cases", False)]
)
def test_a_case_that_our_own_profile_has_retired_is_no_gap(store, tmp_path, end, profile, complete):
    store([passed(A), passed(B)], end, profile=profile)
    store([passed(A)], profile=profile)
    merged = merge_runs([tmp_path])
    assert (merged.problems == []) == complete
    assert any("1 of 2 cases was not rerun" in text for text in (*merged.problems, *merged.notes))


def test_a_failure_stands_if_the_same_run_also_passed_the_case(store, tmp_path):
    store([wrong(A), passed(A)])
    assert merge_runs([tmp_path]).columns[0].table["status"].tolist() == ["wrong_value"]


@pytest.mark.parametrize(
    ("end", "fields"),
    [
        ((), {"shard": "1/2"}),
        ((), {"deselected": 2}),
        ((), {"profile": "one.cases"}),
        (STOPPED, {"planned": 3}),
    ],
)
def test_a_partial_rerun_says_what_it_left(store, tmp_path, problems, end, fields):
    store([passed(A), passed(B), passed(C)])
    store([passed(A)], end, **fields)
    words = "2 of 3 cases were not rerun, and are shown from an earlier run"
    page = write_reports([tmp_path], tmp_path).read_text(encoding="utf-8")
    assert words in page
    assert "<b>partial</b>" in page
    assert words in (tmp_path / "summary.md").read_text(encoding="utf-8")
    with pytest.warns(UserWarning, match="toy") as caught:
        assert load_results(tmp_path).query("earlier")["case"].tolist() == [B, C]
    assert any(words in str(warning.message) for warning in caught)
    store([passed(A), passed(B), passed(C)])
    assert problems() == ""


@pytest.mark.parametrize("rows", [[passed(A)], []])
@pytest.mark.parametrize("order", [("1/2", "2/2"), ("2/2", "1/2")])
def test_old_and_new_shards_make_no_whole(store, problems, rows, order):
    shards = {"1/2": rows, "2/2": [passed(B)]}
    for shard in (*shards, order[0]):
        store(shards[shard], shard=shard)
    assert f"lacks shard {order[1]}" in problems()
    store(shards[order[1]], shard=order[1])
    assert problems() == ""


def test_runs_of_different_cases_add_up_and_say_so(store, tmp_path, problems):
    store([passed(A)])
    store([passed(B)], profile="more.cases")
    assert problems() == ""
    with pytest.warns(UserWarning, match="different cases: 1 of 2 cases was not rerun"):
        load_results(tmp_path)
    store([passed(C)], profile="other.cases", adapter_digest="edited")
    assert "2 of 3 cases were not rerun" in problems()


def test_a_selection_does_not_pass_for_its_profile(store, tmp_path):
    store([passed(A)], deselected=2)
    assert "<b>partial</b>" in write_reports([tmp_path], tmp_path).read_text(encoding="utf-8")
    with pytest.warns(UserWarning, match="pytest ran 1 of the 3 cases of smoke"):
        load_results(tmp_path)


@pytest.mark.parametrize(
    ("later", "complete"),
    [
        ([([A, B, C], {"profile": "standard"})], True),
        ([([A], {})], True),  # The profile has shrunk since.
        ([([A], {"shard": "1/2"}), ([B], {"shard": "2/2"})], True),
        ([([A], {"deselected": 1})], False),
        ([([A], {"profile": "one.cases"})], False),
        ([([B, C], {"profile": "other.cases"})], False),
    ],
)
def test_a_stopped_run_is_made_good_by_later_ones(store, problems, later, complete):
    store([wrong(A)], STOPPED, planned=2)
    for cases, fields in later:
        store(list(map(passed, cases)), **fields)
    assert (problems() == "") == complete


def test_a_failure_to_start_has_a_name_of_its_own(store, tmp_path):
    store([passed(A)], version="")
    store([], {"stopped": "no driver"}, version=None, processor=None)
    names = {column.name for column in merge_runs([tmp_path]).columns}
    assert names == {"toy (cpu)", "toy (cpu) [did not start]"}


def test_a_device_that_is_named_twice_runs_once(cli, tmp_path):
    arguments = ("--backend", write_adapter(tmp_path), "--device", "cpu,CPU", "--out", "out")
    cli("check", LINES[0], *arguments, status=0)
    assert len(load_quietly(tmp_path, history=True)) == 1
