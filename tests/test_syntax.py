"""Case lines and case files."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import any_convolution

from opconform import parse_case
from opconform.cases.inputs import make_inputs
from opconform.cases.syntax import read_cases
from opconform.errors import UsageError

CANONICAL = [
    "prelu x=2x3x2 w=3",
    "prelu x=scalar w=1 dtype=float16 data=special",
    "conv x=1x1x8x8 w=1x1x5x3 pad=2,1 bias=yes",
    "conv x=1x1x8x8 w=1x1x3x3 stride=2 pad=same",
    "conv x=2x4x9x7 w=6x2x3x2 stride=3,2 pad=0:1,2:0 dilation=2 groups=2 dtype=bfloat16 "
    "layout=channels_last grad=yes",
    "conv_transpose x=1x4x3x3 w=4x2x2x2 stride=2 output_pad=1 groups=2",
    "conv x=1x1x3x3 w=1x1x2x2 stride=0",
]


@pytest.mark.parametrize("line", CANONICAL)
def test_canonical_lines_stay_as_they_are(line):
    assert parse_case(line).line == line


@pytest.mark.parametrize(
    "typed",
    [
        "conv w=1x1x3x3 x=1x1x8x8 pad=1:1,1 stride=2,2 groups=1 dtype=float32 bias=no",
        "  CONV\tX = 1×1×8×8   W=1 x 1 x 3 x 3 stride=2, 2 pad = 1\N{NO-BREAK SPACE}",
    ],
)
def test_lines_as_people_type_them(typed):
    assert parse_case(typed).line == "conv x=1x1x8x8 w=1x1x3x3 stride=2 pad=1"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "unknown operator"),
        ("cnov x=1x1x3 w=1x1x1", "did you mean 'conv'"),
        ("conv x=1x1x3", "w is missing"),
        ("conv x=1x1x3 w=1x1x1 strides=2", "did you mean 'stride'"),
        ("conv x=1x1x3 w=1x1x1 pad=1 pad=2", "pad is given twice"),
        ("conv x=1x1x3 w=1x1x1 stride=1,2", "stride has 2 values, but x has 1"),
        ("conv x=1x1x3 w=1x1x1 stride=1.5", "expected an integer"),
        ("conv x=1x1x3 w=1x1x1 dtype=float61", "did you mean 'float"),
        ("conv x=1x1x3 w=1x1x1 pad=-1 pad_mode=reflect", "no negative padding"),
        ("conv x=1x-1x3 w=1x1x1", "expected a shape"),
        ("conv x=1x1x3 w=1x1x1 grad", "expected key=value"),
        ("prelu x=3 w=1 stride=2", "prelu takes no stride"),
        ("prelu x=99999x99999 w=1", "9,999,800,001 elements"),
        ("conv x=1x1x3 w=1x1x1 stride=999999999999 pad=999999999999", "the padded tensor"),
        ("conv_transpose x=1x1x3 w=1x1x1 stride=999999999999", "the output"),
        ("conv x=1x1x10000x10000 w=1x1x999x999", "multiplications"),
        (f"prelu x={'1x' * 49}1 w=1", "50 axes"),
    ],
)
def test_a_mistake_is_named(line, cause):
    with pytest.raises(UsageError, match=cause):
        parse_case(line)


@given(any_convolution())
def test_valid_cases_round_trip(case):
    assert parse_case(case.line) == case


NUMBERS = st.sampled_from([0, 1, 1, 2, 3, 5, -1, 10**9, 10**30]).map(str)
SHAPES = st.lists(NUMBERS, max_size=5).map(lambda sizes: "x".join(sizes) or "scalar")
VALUES = (
    SHAPES
    | st.lists(NUMBERS | st.tuples(NUMBERS, NUMBERS).map(":".join), max_size=3).map(",".join)
    | st.sampled_from(["same", "yes", "reflect", "int32", "float16", "sliced", "special", "nan"])
    | st.text(max_size=4)
)
KEYS = "stride pad pad_mode output_pad dilation groups bias slope dtype w_dtype layout grad data"


@given(
    st.sampled_from(["prelu", "conv", "conv_transpose"]),
    SHAPES,
    SHAPES,
    st.dictionaries(st.sampled_from(KEYS.split()), VALUES, max_size=2),
)
def test_any_line_is_refused_clearly_or_round_trips_and_has_inputs(op, x, w, rest):
    with suppress(UsageError):
        case = parse_case(" ".join([f"{op} x={x} w={w}", *map("=".join, rest.items())]))
        assert parse_case(case.line).line == case.line
        assert case.clauses
        assert make_inputs(case)["x"].shape == case.x


def test_a_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "my.cases"
    text = "\ufeff# mine\r\n\r\nPRELU x=2×3\tw=3  # why\r\nprelu w=3 x=2x3\r\nprelu x=5 w=1"
    path.write_bytes(text.encode())
    assert read_cases(path) == ["prelu x=2x3 w=3", "prelu x=5 w=1"]


def test_every_mistake_in_a_file_is_located_before_anything_runs(cli, tmp_path):
    (tmp_path / "my.cases").write_text("prelu x=5 w=1\n\nprelu x=5 w=1 dtpye=float16\nconv\n")
    output = cli("run", "--cases", "my.cases", status=2).output
    assert "my.cases:3: unknown key 'dtpye': did you mean 'dtype'?" in output
    assert "my.cases:4: x is missing" in output
    assert not (tmp_path / "opconform-results").exists()


def test_a_wrong_file_gets_its_first_few_errors(tmp_path):
    (path := tmp_path / "notes.txt").write_text("not a case\n" * 5000)
    with pytest.raises(UsageError, match="4,990 more lines") as error:
        read_cases(path)
    assert len(str(error.value).splitlines()) == 11


def test_any_amount_of_space_is_one_space():
    gap = " \t" * 100_000
    assert parse_case(f"prelu{gap}x{gap}={gap}2{gap}x{gap}3{gap}w=3").line == "prelu x=2x3 w=3"
