"""A backend that eats memory is stopped, and none is blamed for what a large case takes."""

import subprocess
import sys

import pytest
from kernels import rows_of_width, write_adapter, write_cases

from opconform.engine.plan import Plan
from opconform.engine.pool import Policy
from opconform.engine.session import run_cases
from opconform.results.store import read_runs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="memory is watched through /proc")

SMALL_MACHINE = "from opconform import machine; machine.memory = lambda: 600 << 20"


def rows(folder, planted, lines):
    adapter = write_adapter(folder, planted, top=SMALL_MACHINE)
    (run,) = run_cases(lines, Plan([adapter], policy=Policy(jobs=4)))
    return {row["case"]: row for row in run.rows}


def test_a_backend_that_eats_memory_is_stopped(tmp_path):
    hoard = "hoard = [(np.ones(1 << 22), time.sleep(0.05)) for _ in range(60)]"
    (row,) = rows(tmp_path, hoard, rows_of_width(3)).values()
    assert row["status"] == "crash"
    assert "memory" in row["message"]


def test_what_workers_share_with_their_host_is_not_counted(tmp_path):
    top = f"{SMALL_MACHINE}; import numpy; FRAMEWORK = numpy.ones(150 << 17)"
    adapter = write_adapter(tmp_path, members="def __init__(self): time.sleep(0.5)", top=top)
    (run,) = run_cases(rows_of_width(*range(2, 22)), Plan([adapter], policy=Policy(jobs=6)))
    assert [row["status"] for row in run.rows] == ["pass"] * 20


def test_large_cases_take_turns_and_one_that_cannot_fit_says_so(tmp_path):
    alone = f"""
    if case.size[0] > 99:
        os.mkdir({str(tmp_path / "busy")!r})
        time.sleep(0.2)
        os.rmdir({str(tmp_path / "busy")!r})
    """
    *fitting, huge = lines = rows_of_width(3, *range(500_000, 500_004), 4, 5_000_000)
    found = rows(tmp_path, alone, lines)
    assert [found[line]["status"] for line in fitting] == ["pass"] * len(fitting)
    assert found[huge]["status"] == "unsupported"
    assert "takes about 0.4 GiB" in found[huge]["message"]


ABSURD = [
    "prelu x=134217728 w=1",
    "conv x=1x1x10000x10000 w=1x1x3x3 data=special",
    "conv x=1x1x3 w=1x1x1 pad=60000000",
    f"conv x=1x1x3 w=1x1x1 stride={10**17} dilation={10**17}",
    f"conv x=1x1x3 w=1x1x2 dilation={10**17}",
    f"conv x=1x1x3 w=1x1x1 groups={10**17}",
    f"conv x=1x1x3 w=1x1x1 stride={10**17} pad=same",
    "conv x=1x1x1x1x1x1x1x2 w=1x1x1x1x1x1x1x1",
]


def capped(folder, *arguments):
    """With 2 GB of address space, and a minute of processor time."""
    limits = 'ulimit -v 2000000; ulimit -t 60; OPENBLAS_NUM_THREADS=1 exec "$@"'
    command = ["sh", "-c", limits, "sh", sys.executable, "-m", "opconform", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done


def test_absurd_lines_under_a_cap(tmp_path):
    adapter, cases = write_adapter(tmp_path), write_cases(tmp_path, ABSURD)
    assert capped(tmp_path, "run", "-j2", "--backend", adapter, "--cases", cases).returncode == 0
    (run,) = read_runs([tmp_path])
    statuses = {row["case"]: row["status"] for row in run.rows}
    assert [statuses[line] for line in ABSURD] == ["unsupported"] * 3 + ["pass"] * 5
    for command in (["export", "--cases", cases], ["repro", ABSURD[0], "--backend", adapter]):
        done = capped(tmp_path, *command)
        assert done.returncode == 2
        assert "emory" in done.stderr
    assert not any((tmp_path / "opconform-vectors").iterdir())


@pytest.mark.parametrize(
    "line",
    [
        "",
        "conv x=99999x99999x99999 w=1x99999x1",
        f"conv x=1x1x3 w=1x1x1 pad={10**17}",
        f"prelu x={'2x' * 49}2 w=1",
        "conv_transpose x=1x1x2 w=1x1000x1 stride=60000000 pad=30000000",
        "prelu x=2 x=3 w=1",
    ],
)
def test_a_line_past_the_limits_is_refused_before_anything_is_allocated(tmp_path, line):
    done = capped(tmp_path, "check", line, "--backend", write_adapter(tmp_path))
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("opconform: ")
    assert "emory" not in done.stderr
