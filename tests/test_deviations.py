"""Known deviations: what they excuse, what they do not, and mistakes in their files."""

from pathlib import Path

import pytest
import tomli_w
from kernels import rows_of_width, write_adapter, write_cases

from opconform import adapters, load_results, parse_case
from opconform.deviations import mark_known, read_deviations, stale, stale_examples
from opconform.errors import UsageError

ENTRY = {"id": "a", "kind": "bug", "reason": "why", "when": "size[0] == 5", "status": "wrong_value"}
FIVE, SIX = rows_of_width(5, 6)


def entries(folder, *tables):
    path = folder / "known.toml"
    path.write_text(tomli_w.dumps({"deviation": list(tables)}))
    return read_deviations([path])


@pytest.mark.parametrize(
    ("narrowing", "row", "known"),
    [
        ({}, {}, "a"),
        ({}, {"case": SIX}, None),
        ({}, {"case": "prelu x=5 w=1"}, None),
        ({}, {"status": "crash"}, None),
        ({"output": "dw"}, {"output": "dw"}, "a"),
        ({"output": "dw"}, {"output": "y dw"}, None),
        ({"diagnosis": "precision"}, {}, None),
        (
            {"diagnosis": "precision"},
            {"output": "y dw", "diagnosis": "precision", "diagnoses": {"y": "precision", "dw": ""}},
            None,
        ),
        ({"message": "not supported"}, {"message": "out of memory"}, None),
        ({"message": "not\N{NO-BREAK SPACE}\n supported"}, {"message": "is not supported"}, "a"),
    ],
)
def test_an_entry_excuses_only_what_it_says(tmp_path, narrowing, row, known):
    row = {"case": FIVE, "status": "wrong_value"} | row
    deviations = entries(tmp_path, ENTRY | narrowing)
    assert mark_known(parse_case(row["case"]), row, deviations).get("known") == known


def test_where_an_entry_applies(tmp_path):
    (entry,) = entries(
        tmp_path, ENTRY | {"versions": ">=2.5,<3", "devices": "cpu", "settings": "a=1"}
    )
    header = {
        "backend": "any",
        "device": "cpu",
        "version": "2.13.0.dev1+cpu",
        "settings": {"a": "1"},
    }
    assert entry.applies_to(header)
    for other in ({"version": "3.0"}, {"device": "cuda"}, {"settings": {"a": "2"}}):
        assert not entry.applies_to(header | other)


@pytest.mark.parametrize(
    ("extra", "line", "expected"),
    [
        ({}, FIVE, ["a"]),
        ({}, SIX, []),
        ({"hardware": "AVX-512"}, FIVE, []),
        ({"intermittent": True}, FIVE, []),
    ],
)
def test_staleness(tmp_path, extra, line, expected):
    assert stale(entries(tmp_path, ENTRY | extra), [{"case": line, "status": "pass"}]) == expected


@pytest.mark.parametrize(("extra", "expected"), [({}, ["a"]), ({"intermittent": True}, [])])
def test_an_example_that_passes_is_reported_although_the_entry_is_needed(tmp_path, extra, expected):
    deviations = entries(tmp_path, ENTRY | {"example": FIVE} | extra)
    other = {"case": f"{FIVE} bias=yes", "status": "wrong_value", "known": "a"}
    rows = [{"case": FIVE, "status": "pass"}, other]
    assert (stale(deviations, rows), stale_examples(deviations, rows)) == ([], expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"reason": " "}, "needs a reason"),
        ({"resaon": "x"}, "did you mean 'reason'"),
        ({"status": "pass"}, "unknown status"),
        ({"kind": "bugg"}, "did you mean 'bug'"),
        ({"when": "True"}, "says nothing about the case"),
        ({"when": "strides == 1"}, "did you mean 'stride'"),
        ({"when": "op = 'conv'"}, "cannot read the condition"),
        ({"when": "op.__class__"}, "cannot use Attribute"),
        ({"when": "grad and stride > 1"}, r"use stride\[-1\]"),
        ({"when": "pad in (1, 2)"}, r"use before\[-1\]"),
        ({"when": "2 == dilation"}, "compares several numbers with one"),
        ({"when": "dtype == 'flaot16'"}, "did you mean 'float16'"),
        ({"when": "layout in ('sliced', 'channel_last')"}, "did you mean 'channels_last'"),
        ({"versions": "2.5"}, "expected a range"),
        ({"intermittent": "yes"}, "true or false"),
        ({"example": SIX}, "does not meet its condition"),
    ],
)
def test_a_mistake_is_named(tmp_path, change, cause):
    with pytest.raises(UsageError, match=f"known.toml: deviation a: .*{cause}"):
        entries(tmp_path, ENTRY | change)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[deviation", "cannot read"),
        ("[[deviations]]", "did you mean 'deviation'"),
        ("[deviation]", "double brackets"),
        ("format = 2", "upgrade"),
        ('format = "1"', "write format = 1"),
    ],
)
def test_a_malformed_file_stops_the_run(cli, tmp_path, text, cause):
    (tmp_path / "opconform-deviations.toml").write_text(text)
    assert cause in cli("check", FIVE, "--backend", write_adapter(tmp_path), status=2).output


@pytest.mark.parametrize(
    "path", sorted(Path(adapters.__file__).parent.glob("*.toml")), ids=lambda p: p.name
)
def test_our_own_entries_load_and_have_examples(path):
    assert all(entry.example for entry in read_deviations([path]))


def test_accept_drafts_entries_that_need_a_reason_and_then_excuse_the_run(cli, tmp_path):
    adapter = write_adapter(tmp_path, "if case.stride == (2,): y = y + 1")
    lines = [FIVE, f"{FIVE} stride=2", f"{SIX} stride=2 bias=yes"]
    run = ("run", "--backend", adapter, "--cases", write_cases(tmp_path, lines))
    cli(*run, status=1)
    assert "Drafted 1" in cli("accept", status=0).output
    assert "nothing new" in cli("accept", status=0).output
    assert "needs a reason" in cli(*run, status=2).output

    drafts = tmp_path / "opconform-deviations.toml"
    drafts.write_text(drafts.read_text().replace('reason = ""', 'reason = "Off by one."'))
    cli(*run, "--out", "again", status=0)
    table = load_results(tmp_path / "again").set_index("case")
    assert table.status[lines].tolist() == ["pass", "wrong_value", "wrong_value"]
    assert table.known.fillna("")[lines].astype(bool).tolist() == [False, True, True]
    cli("check", lines[1], "--backend", adapter, status=1)
