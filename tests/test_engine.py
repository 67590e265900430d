"""Whatever a backend does, the outcome is a right verdict or a clear message."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from kernels import rows_of_width, write_adapter, write_cases

from opconform import machine
from opconform.engine.backend import Backend
from opconform.engine.pool import Policy
from opconform.engine.session import Plan, exit_status, run_cases
from opconform.results import read_runs

LINES = rows_of_width(*range(2, 40))


def run(adapter, lines=LINES, time_limit=20, jobs=2, **plan):
    (result,) = run_cases(lines, Plan([adapter], policy=Policy(jobs, time_limit), **plan))
    return result


def not_passing(result):
    return {row["case"]: row for row in result.rows if row["status"] != "pass"}


@pytest.mark.parametrize(
    ("misdeed", "status", "words"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "crash", "signal 11"),
        ("os.write(2, b'heap is broken'); os.abort()", "crash", "heap is broken"),
        ("sys.exit(0)", "crash", "exited with status 0"),
        ("os._exit(3)", "crash", "exited with status 3"),
        ("time.sleep(600)", "timeout", "no answer"),
        ("while True: print('x' * 999); print('x' * 999, file=sys.stderr)", "timeout", "no answer"),
        ("input()", "refused_valid", "EOFError"),
        ("np.ones(1 << 50)", "refused_valid", "MemoryError"),
        ("x += 1", "input_modified", "changed x"),
    ],
)
def test_one_bad_case_is_one_row(tmp_path, misdeed, status, words):
    adapter = write_adapter(tmp_path, f"if case.size == (17,):\n    {misdeed}")
    result = run(adapter, time_limit=2 if status == "timeout" else 20)
    assert sorted(row["case"] for row in result.rows) == sorted(LINES)
    ((line, row),) = not_passing(result).items()
    assert (line, row["status"], row["retry"]) == (*rows_of_width(17), status, status)
    assert words in row["message"]
    assert exit_status([result]) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="memory is watched through /proc")
def test_a_backend_that_eats_memory_is_stopped(tmp_path):
    small_machine = "from opconform import machine; machine.MEMORY = 600 << 20"
    hoard = "hoard = [(np.ones(1 << 22), time.sleep(0.05)) for _ in range(60)]"
    result = run(write_adapter(tmp_path, hoard, top=small_machine), rows_of_width(3))
    assert result.rows[0]["status"] == "crash"
    assert "memory" in result.rows[0]["message"]


POISON = """
if case.size == (5,):
    self.poisoned = True
if case.size == (6,) and hasattr(self, "poisoned"):
    os.abort()
"""


def test_a_crash_caused_by_an_earlier_case_is_kept_and_flagged(tmp_path):
    (row,) = not_passing(run(write_adapter(tmp_path, POISON), jobs=1)).values()
    assert (row["status"], row["retry"], row["intermittent"]) == ("crash", "pass", True)


def test_nothing_runs_after_a_case_known_to_corrupt_memory(tmp_path):
    (tmp_path / "mine.toml").write_text(
        '[[deviation]]\nid = "a"\nkind = "bug"\nreason = "r"\nstatus = "crash"\n'
        'when = "size == (5,)"\ncorrupts_memory = true\nintermittent = true'
    )
    result = run(write_adapter(tmp_path, POISON), jobs=1)
    assert len(result.rows) == len(LINES)
    assert not not_passing(result)


def test_a_worker_is_replaced_after_a_sticky_device_error(tmp_path):
    members = """
    devices = classmethod(lambda cls: ["cuda"])
    def tensor(self, array, dtype):
        if hasattr(self, "broken"):
            raise RuntimeError("device-side assert")
        return array.astype(dtype)
    """
    planted = "if case.size == (5,):\n    self.broken = True\n    raise RuntimeError('assert')"
    assert list(not_passing(run(write_adapter(tmp_path, planted, members)))) == rows_of_width(5)


def test_falling_back_to_the_cpu_is_not_a_pass(tmp_path):
    members = 'devices = classmethod(lambda cls: ["cuda"])\ndevice_of = lambda self, tensor: "cpu"'
    (row,) = run(write_adapter(tmp_path, members=members), rows_of_width(3)).rows
    assert row["status"] == "refused_valid"
    assert "ran on cpu, not on cuda" in row["message"]


@pytest.mark.parametrize(
    ("members", "on_cpu", "on_ascend"),
    [
        ("", ("pass", None), ("pass", "ValueError")),
        (
            "prelu = lambda self, case, x, w: reference.prelu(x, w).astype(case.dtype)",
            ("pass", None),
            ("accepted_invalid", None),
        ),
    ],
)
def test_low_ranks_are_errors_on_ascend_only(tmp_path, members, on_cpu, on_ascend):
    members += '\ndevices = classmethod(lambda cls: ["cpu", "ascend"])'
    plan = Plan([write_adapter(tmp_path, members=members)])
    runs = run_cases(["prelu x=scalar w=1", "prelu x=5 w=1"], plan)
    seen = {r.header["device"]: {(row["status"], row.get("error")) for row in r.rows} for r in runs}
    assert seen == {"cpu": {on_cpu}, "ascend": {on_ascend}}


def test_an_adapter_that_cannot_fork_works_too(tmp_path):
    planted = "if case.size == (17,): os.abort()"
    result = run(write_adapter(tmp_path, planted, "forks = False"))
    assert list(not_passing(result)) == rows_of_width(17)
    assert len(result.rows) == len(LINES)


@pytest.mark.parametrize(
    "body",
    [
        "return undefined_name",
        "return case.strdie",
        "return case.stride[7]",
        "return None",
        "return [1.0]",
        "return np.sum(x, wrong=1)",
    ],
)
def test_a_slip_in_an_adapter_never_passes_an_error_case(tmp_path, body):
    adapter = write_adapter(tmp_path, members=f"def conv(self, case, x, w):\n    {body}")
    result = run(adapter, ["conv x=1x1x3 w=1x1x2 stride=0"])
    assert result.rows[0]["status"] == "adapter_error"
    assert not result.findings
    assert exit_status([result]) == 2


@pytest.mark.parametrize(
    ("top", "words"),
    [
        ("import no_such_module", "failed to import: ModuleNotFoundError"),
        ("def broken(:", "failed to import: SyntaxError"),
        ("import os; os.abort()", "was killed by signal 6"),
        ("raise SystemExit(0)", "exited with status 0"),
    ],
)
def test_a_backend_that_dies_at_import_is_blamed(cli, tmp_path, top, words):
    adapter = write_adapter(tmp_path, top=top)
    output = cli("check", LINES[0], "--backend", adapter, status=2).output
    assert f"the adapter {adapter}" in output
    assert words in output


def test_a_backend_that_always_crashes_is_stopped_early(tmp_path):
    result = run(write_adapter(tmp_path, "os.abort()"), rows_of_width(*range(2, 2000)))
    assert "stopped early" in result.end["stopped"]
    assert len(result.rows) < 100
    assert exit_status([result]) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="processes are found through /proc")
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_killed_run_keeps_its_rows_and_leaves_no_process(cli, tmp_path, how):
    pids = tmp_path / "pids"
    planted = f"""
    if case.size == (30,):
        open({str(pids)!r}, "a").write(f"{{os.getpid()}} {{os.getppid()}}")
        while True: pass
    """
    arguments = [
        "--backend",
        write_adapter(tmp_path, planted),
        "--cases",
        write_cases(tmp_path, LINES),
    ]
    # A shell starts its background jobs with Ctrl-C ignored, and these tests may be one.
    start = "import signal, opconform.cli; signal.signal(2, signal.default_int_handler); "
    command = [sys.executable, "-c", f"{start}opconform.cli.main()", "run", *arguments]
    command += ["--out", tmp_path, "-j1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(
            lambda: (
                pids.exists() and pids.read_text() and len(next(read_runs([tmp_path])).rows) == 28
            )
        )
        process.send_signal(how)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    wait_until(
        lambda: not any(machine.resident_bytes(int(pid)) for pid in pids.read_text().split())
    )
    (result,) = read_runs([tmp_path])
    assert len(result.rows) == 28
    assert "stopped" in result.end
    assert "incomplete" in cli("report", tmp_path).output
    assert Path(tmp_path, "report.html").exists()


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


def test_a_deadline_does_not_lose_a_failure_that_awaits_its_retry(tmp_path):
    marker = tmp_path / "retrying"
    planted = f"""
    if os.path.exists({str(marker)!r}):
        time.sleep(600)
    open({str(marker)!r}, "w")
    os.abort()
    """
    with Backend(write_adapter(tmp_path, planted)) as backend:
        backend.describe("cpu")
        ((row,),) = backend.check("cpu", LINES[:1], Policy(1), time.monotonic() + 3)
    assert row["status"] == "crash"
    assert "retry" not in row
