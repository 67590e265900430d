"""A run that is cut short keeps its rows, and leaves no process behind."""

import signal
import subprocess
import sys
import time

import pytest
from kernels import rows_of_width, write_adapter, write_cases

from opconform import machine
from opconform.results.store import read_runs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are found through /proc")

LINES = rows_of_width(*range(2, 40))
#: It notes its worker, its host and a program that it has started, and then hangs.
HANG = """
if {when}:
    child = __import__("subprocess").Popen(["sleep", "600"])
    with open("pids", "a") as file:
        file.write(f"{{os.getpid()}} {{os.getppid()}} {{child.pid}} ")
    while True: pass
"""
# A shell starts its background jobs with Ctrl-C ignored, and these tests may be one.
START = "import signal, opconform.cli as c; signal.signal(2, signal.default_int_handler); c.main()"


def interrupt(folder, how, ready, *arguments):
    command = [sys.executable, "-c", START, *map(str, arguments), "--out", folder, "-j1"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: pids(folder) and ready())
        process.send_signal(how)
        said = process.communicate()[1]
    assert "Traceback" not in said
    assert ("Interrupted" in said) == (how == signal.SIGINT)
    assert process.returncode in (130, -how)
    assert_all_gone(folder)


def pids(folder):
    return (folder / "pids").read_text().split() if (folder / "pids").exists() else []


def assert_all_gone(folder):
    assert pids(folder)
    wait_until(lambda: not any(machine.resident_bytes(int(pid)) for pid in pids(folder)))


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_killed_run(cli, tmp_path, how):
    adapter = write_adapter(tmp_path, HANG.format(when="case.size == (30,)"))
    arguments = ("run", "--backend", adapter, "--cases", write_cases(tmp_path, LINES))
    interrupt(tmp_path, how, lambda: len(next(read_runs([tmp_path])).rows) == 28, *arguments)
    (result,) = read_runs([tmp_path])
    assert len(result.rows) == 28
    assert "incomplete" in cli("report", tmp_path).output
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_failure_outlives_a_kill_during_its_retry(tmp_path, how):
    planted = HANG.format(when="os.path.exists('once')") + "open('once', 'w'); os.abort()"
    arguments = ("--backend", write_adapter(tmp_path, planted))
    arguments += ("--cases", write_cases(tmp_path, LINES[:1]))
    interrupt(tmp_path, how, lambda: next(read_runs([tmp_path])).rows, "run", *arguments)
    (result,) = read_runs([tmp_path])
    assert [row["status"] for row in result.rows] == ["crash"]


def test_an_interrupted_hunt(tmp_path):
    adapter = write_adapter(tmp_path, HANG.format(when="True"))
    interrupt(tmp_path, signal.SIGINT, lambda: True, "hunt", "--backend", adapter)
    (result,) = read_runs([tmp_path])
    assert result.end["stopped"] == "it was interrupted"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_backend_that_hangs_as_it_is_imported(tmp_path, how):
    top = 'import os, time; print(os.getpid(), file=open("pids", "w"), flush=True); time.sleep(600)'
    interrupt(tmp_path, how, lambda: True, "run", "--backend", write_adapter(tmp_path, top=top))


def test_a_hang_takes_what_it_started_with_it(cli, tmp_path):
    adapter = write_adapter(tmp_path, HANG.format(when="True"))
    assert (
        "timeout" in cli("check", LINES[0], "--backend", adapter, "--timeout", 2, status=1).output
    )
    assert_all_gone(tmp_path)
