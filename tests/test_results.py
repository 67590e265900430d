"""Stored formats. The samples are version 1, and every later release must open them unchanged."""

import hashlib
import json
import shutil
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import is_typeddict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import SEEDED

from opconform import load_results, parse_case
from opconform.cases.inputs import make_inputs
from opconform.errors import UsageError
from opconform.judge.deviations import read_deviations
from opconform.reports import write_reports
from opconform.reports.diff import compare
from opconform.reports.merge import merge_runs
from opconform.results import records
from opconform.results.store import read_runs

SAMPLES = Path(__file__).parent / "samples"
(RESULTS,) = (SAMPLES / "results").glob("*.jsonl")


@pytest.mark.parametrize(
    ("line", "digest"), json.loads((SAMPLES / "inputs.json").read_text()).items()
)
def test_a_line_stands_for_the_same_inputs_for_ever(line, digest):
    case = parse_case(line)
    data = b"".join(array.astype("<f8").tobytes() for array in make_inputs(case).values())
    assert (case.line, hashlib.sha256(data).hexdigest()[:16]) == (line, digest)


def test_version_1_deviations():
    first, second = read_deviations([SAMPLES / "deviations.toml"])
    assert first.covers(parse_case(first.example))
    assert (first.status, first.corrupts_memory) == (("crash", "timeout"), True)
    assert (second.output, second.settings) == (("dw",), ("threads=1",))


def test_version_1_results(cli, tmp_path):
    table = load_results(RESULTS.parent).set_index("case")
    assert table.status.value_counts().to_dict() == {
        "pass": 4,
        "unsupported": 2,
        "wrong_value": 1,
        "crash": 1,
    }
    assert table.known["conv x=1x1x6 w=1x1x2 stride=2"] == "sample-strided"
    (run,) = read_runs([RESULTS])
    assert "stopped" not in run.end
    assert [finding["known"] for finding in run.findings] == [False, True]
    cli("report", RESULTS.parent, "--out", "out", status=0)
    assert "Strided convolution crashes." in (tmp_path / "out" / "summary.md").read_text()


@pytest.mark.parametrize(
    ("damage", "rows", "words"),
    [
        (lambda lines: lines[:4], 3, "killed"),
        (lambda lines: [*lines[:4], lines[4][:20]], 3, "line 5"),
        (lambda lines: [*lines[:2], b"\x00\xff\xfe", b"[1]", *lines[3:]], 7, "2 damaged lines"),
        (lambda lines: [*lines[:-1], b'{"finding": 3}', b'{"end": []}'], 8, "2 damaged lines"),
        (
            lambda lines: [lines[0], b'{"case": 3, "status": "pass"}', *lines[1:]],
            8,
            "1 damaged line",
        ),
        (lambda lines: [lines[0][:50], *lines[1:]], 0, "first line"),
        (lambda lines: [], 0, "first line"),
    ],
)
def test_damaged_results_keep_what_they_can_and_say_so(cli, tmp_path, damage, rows, words):
    (tmp_path / RESULTS.name).write_bytes(b"\n".join(damage(RESULTS.read_bytes().splitlines())))
    (run,) = read_runs([tmp_path])
    assert len(run.rows) == rows
    assert words in run.end["stopped"]
    assert words in cli("report", tmp_path).output


def places(value, path=()):
    """The path to every value in a record, with one item standing for a long list or table."""
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in list(items)[: 20 if path[-1:] != ("clauses",) else 1]:
        yield (*path, key)
        if isinstance(item, dict | list):
            yield from places(item, (*path, key))


RECORDS = list(map(json.loads, RESULTS.read_text().splitlines()))


@settings(SEEDED, max_examples=60)
@given(st.sampled_from(list(places(RECORDS))), st.sampled_from([..., None, 3, "", "x=", [], {}]))
def test_any_one_damaged_value_still_gives_a_report(tmp_path_factory, place, value):
    records = deepcopy(RECORDS)
    owner = reduce(getitem, place[:-1], records)
    if value is ...:
        del owner[place[-1]]
    else:
        owner[place[-1]] = value
    folder = tmp_path_factory.mktemp("damaged")
    (folder / RESULTS.name).write_text("\n".join(map(json.dumps, records)))
    assert write_reports([folder], folder).exists()
    with suppress(UsageError):
        assert compare(merge_runs([RESULTS]), merge_runs([folder])).verdict


def test_every_stored_field_is_documented():
    manual = (Path(__file__).parents[1] / "docs" / "results.md").read_text(encoding="utf-8")
    fields = {
        name
        for kind in filter(is_typeddict, vars(records).values())
        for name in kind.__annotations__
    }
    assert {"unexcused", "adapter_digest"} < fields
    assert [name for name in fields if f"`{name}`" not in manual] == []


def test_a_file_that_is_not_results_is_refused(cli, tmp_path):
    (tmp_path / "report.html").write_text("<!doctype html>")
    assert "give its folder" in cli("diff", "report.html", RESULTS.parent, status=2).output


def test_results_that_passed_through_windows(tmp_path):
    (tmp_path / RESULTS.name).write_bytes(
        b"\xef\xbb\xbf" + RESULTS.read_bytes().replace(b"\n", b"\r\n")
    )
    assert list(read_runs([tmp_path])) == list(read_runs([RESULTS]))


def test_a_newer_format_is_refused(cli, tmp_path):
    (tmp_path / RESULTS.name).write_text(RESULTS.read_text().replace('"format":1', '"format":2'))
    assert "upgrade opconform" in cli("report", tmp_path, status=2).output


def test_two_copies_of_a_run_are_one_run(tmp_path):
    shutil.copy(RESULTS, tmp_path)
    assert len(list(read_runs([tmp_path, RESULTS.parent]))) == 1
