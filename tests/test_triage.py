"""Shrinking, grouping and hunting, on planted faults."""

from functools import partial

import pytest
from kernels import write_adapter

from opconform import parse_case
from opconform.cases.conditions import condition
from opconform.cases.syntax import read_cases
from opconform.engine.plan import Plan
from opconform.engine.pool import Policy
from opconform.engine.session import run_cases
from opconform.results.store import read_runs
from opconform.suites.profiles import profile
from opconform.triage.grouping import triage
from opconform.triage.hunting import rounds

BIG = (
    "conv x=2x4x9x1 w=6x2x3x2 stride=3,2 pad=0:1,2:1 dilation=2 groups=2 bias=yes dtype=float16 "
    "layout=channels_last"
)
NARROW = 'case.dtype == "float16" and case.layout == "channels_last" and case.size[-1] == 1'


def findings(adapter, lines, time_limit=None):
    policy = Policy(2, time_limit)
    (run,) = run_cases(
        lines, Plan([adapter], policy=policy), triage=partial(triage, policy=policy, seconds=500)
    )
    return run.findings


@pytest.mark.parametrize("misdeed", ["y = y + 1", "os.abort()"])
def test_a_failure_shrinks_to_what_it_needs(tmp_path, misdeed):
    (found,) = findings(write_adapter(tmp_path, f"if {NARROW}: {misdeed}"), [BIG])
    assert found["smallest"]["case"] == "conv x=1x1x1 w=1x1x1 dtype=float16 layout=channels_last"
    assert found["needs"] == ["float16", "channels-last input", "width 1"]
    assert found["cases"] == [BIG]


TAIL = """
def prelu(self, case, x, w):
    if len(w) > 8 and len(w) % 8 == 1:
        w = np.append(w[:-1], w[0])
    return reference.prelu(x, w).astype(case.dtype)
"""


@pytest.mark.parametrize("x", ["5x9", "3x65x4", "2x17x3x3"])
def test_neither_lucky_data_nor_a_remainder_stops_the_shrinking(tmp_path, x):
    line = f"prelu x={x} w={x.split('x')[1]}"
    (found,) = findings(write_adapter(tmp_path, members=TAIL), [line])
    assert found["smallest"]["case"].startswith("prelu x=1x9 w=9")
    assert found["when"].startswith("op == 'prelu' and w != (1,) and in_channels >= 8")
    assert not condition(found["when"])(parse_case("prelu x=1x16 w=16"))


def test_a_diagnosis_cites_the_clause_that_it_breaks(tmp_path):
    adapter = write_adapter(tmp_path, "if bias is not None: y = y - bias[:, None]")
    (found,) = findings(adapter, ["conv x=2x3x9 w=4x3x3 stride=2 bias=yes"])
    assert (found["smallest"]["diagnosis"], found["smallest"]["clause"]) == ("bias_missing", "C11")


def test_a_hang_shrinks_too(tmp_path):
    adapter = write_adapter(tmp_path, "if case.batch > 1: time.sleep(600)")
    (found,) = findings(adapter, ["conv x=4x1x1 w=1x1x1 bias=yes"], time_limit=1)
    assert (found["status"], found["smallest"]["case"]) == ("timeout", "conv x=2x1x1 w=1x1x1")


def test_many_failures_from_two_faults_are_two_findings(tmp_path):
    planted = """
    if case.groups > 1 and max(case.stride) > 1: y = y + 1
    if case.pad_mode == "reflect": y = y + 1
    """
    cases = map(parse_case, profile("standard"))
    lines = [
        c.line
        for c in cases
        if c.op == "conv" and c.data == "exact" and not (c.grad or c.violation)
    ]
    found = findings(write_adapter(tmp_path, planted), lines[:900])
    assert sum(len(finding["cases"]) for finding in found) > 80
    assert [finding["needs"] for finding in found] == [
        ["a stride", "groups"],
        ["reflect padding"],
    ]


def test_a_seed_fixes_what_a_hunt_tries():
    first, again, other = (next(rounds(seed, [])) for seed in (1, 1, 2))
    assert first == again != other
    assert all(parse_case(line).line == line for line in first)


def test_a_hunt_writes_cases_that_run_can_repeat(cli, tmp_path):
    adapter = write_adapter(tmp_path, "if case.bias and case.batch == 2: y = y + 1")
    cli("hunt", "--backend", adapter, "--seconds", 8, "--out", "hunt", status=1)
    (run,) = read_runs([tmp_path / "hunt"])
    (path,) = (tmp_path / "hunt").glob("*.cases")
    assert set(read_cases(path)) == {finding["smallest"]["case"] for finding in run.findings}
    assert (tmp_path / "hunt" / "report.html").exists()
    cli("run", "--backend", adapter, "--cases", path, "--shrink-seconds", 0, status=1)


def test_tf32_on_a_gpu_is_one_finding_and_hides_no_other(tmp_path):
    members = """
    devices = classmethod(lambda cls: ["cuda"])
    def conv(self, case, x, w):
        x, w = (a.astype("float16") for a in (x, w))  # as many bits as TF32 has
        y = reference.conv(x, w, None, case.stride, case.pad).astype("float32")
        return y[..., ::-1] if case.stride == (2,) else y
    """
    lines = [f"conv x=2x{n}x9 w=4x{n}x3{data}" for n in range(1, 20) for data in ("", " data=real")]
    found = findings(write_adapter(tmp_path, members=members), [*lines, f"{lines[0]} stride=2"])
    precision, indexing = sorted(found, key=lambda finding: -len(finding["cases"]))
    assert sorted(precision["cases"]) == sorted(lines[1::2])
    assert "bits of precision" in precision["title"]
    assert indexing["cases"] == [f"{lines[0]} stride=2"]


POOLING = """
from opconform import Adapter, reference

class Mine(Adapter):
    def avg_pool(self, case, x):
        counted = case.count_pad or case.ceil
        window = (case.kernel, case.stride, case.pad, case.dilation, case.ceil)
        return reference.avg_pool(x, *window, counted).astype(case.dtype)
"""


def test_a_pooling_fault_is_shrunk_along_its_own_keys(cli, tmp_path):
    (tmp_path / "mine.py").write_text(POOLING)
    line = "avg_pool x=3x5x9x8 kernel=3x4 stride=2,3 pad=1 dilation=1,2 ceil=yes dtype=float16"
    told = cli("check", line, "--backend", "mine.py", "--shrink", status=1).stdout
    assert "the divisor counts the padding" in told
    smallest = parse_case(told.partition("smallest:")[2].splitlines()[0])
    assert (smallest.x[:2], smallest.kernel, smallest.ceil) == ((1, 1), (2,), True)
    assert "padding, ceil=yes" in told.partition("needs:")[2]
