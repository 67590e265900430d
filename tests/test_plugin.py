"""pytest as the driver, from the checkout."""

import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

import pytest
from kernels import rows_of_width, write_adapter, write_cases

from opconform import load_results
from opconform.results.store import read_runs

ROOT = Path(__file__).parents[1]
LINES = [*rows_of_width(*range(3, 9)), "prelu x=5 w=1", "conv_transpose x=1x1x2 w=1x1x2"]
PLANTED = "if case.size == (5,): y[..., -1] += 1\nif case.size == (7,): os.abort()"


@pytest.fixture
def run_pytest(tmp_path):
    adapter, cases = write_adapter(tmp_path, PLANTED), write_cases(tmp_path, LINES)
    (tmp_path / "mine.toml").write_text(
        '[[deviation]]\nid = "seven"\nkind = "bug"\nreason = "r"\nstatus = "crash"\n'
        'when = "size == (7,)"\nexample = "conv x=1x1x7 w=1x1x2"'
    )

    def run(*arguments, status, backend=adapter):
        command = [sys.executable, "-m", "pytest", "-o", f"cache_dir={tmp_path}/cache"]
        command += [f"--backend={backend}", f"--cases={cases}", *arguments]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


def test_outcomes_failure_text_junit_and_last_failed(run_pytest, tmp_path):
    output = run_pytest(f"--junitxml={tmp_path}/junit.xml", status=1)
    assert "1 failed, 5 passed, 1 skipped, 1 xfailed" in output
    for words in ("C1 Cross-correlation", "y[0, 0, 3]: expected", "bound 0", "the last column"):
        assert words in output
    assert "opconform check 'conv x=1x1x5 w=1x1x2' --backend" in output
    assert len(ElementTree.parse(tmp_path / "junit.xml").findall(".//testcase")) == len(LINES)
    assert "1 failed" in (again := run_pytest("--lf", status=1))
    assert "passed" not in again


def test_selecting_and_stopping(run_pytest):
    assert "2 passed, 6 deselected" in run_pytest("-k", "prelu or x:1x1x4", status=0)
    assert "1 failed, 2 passed" in run_pytest("-x", status=1)
    assert "no check was executed" in run_pytest("-k", "transpose", status=2)
    assert "did you mean 'torch'" in run_pytest(backend="troch", status=2)


@pytest.fixture
def elsewhere(tmp_path):
    """pytest in a project of the user's own, which has one passing test."""
    write_adapter(tmp_path, "if case.size == (5,): y += 1")
    write_cases(tmp_path, LINES[:3])
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "check_own.py").write_text("def test_own(): pass")
    (tmp_path / "pytest.ini").write_text("[pytest]\npython_files = check_*.py\ntestpaths = own")

    def run(*arguments, status, ours=("--backend=mine.py", "--cases=my.cases")):
        command = [sys.executable, "-m", "pytest", "-p", "opconform.plugin", *ours, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [
        ((), "1 failed, 3 passed"),
        (("--pyargs", "opconform.suites"), "1 failed, 2 passed"),
        (("-n", "1", "own"), "1 failed, 3 passed"),
    ],
)
def test_the_checks_run_whatever_the_project_collects(elsewhere, arguments, outcome):
    assert outcome in elsewhere(*arguments, status=1)


def test_other_tests_are_left_alone_without_our_options(elsewhere):
    assert "1 passed" in elsewhere(status=0, ours=())
    assert "1 deselected" in elsewhere("-k", "nothing", status=5, ours=())


@pytest.mark.parametrize(
    "arguments", [("-k", "own"), ("-k", "nothing"), ("-k", "own", "-n", "1"), ("--shard=1/99999",)]
)
def test_a_session_without_a_check_fails(elsewhere, arguments):
    assert "no check was executed" in elsewhere(*arguments, status=2)


@pytest.mark.parametrize("skipped", ["conv", "x=1x1x5"])
def test_checks_that_the_project_skips_fail_the_session(elsewhere, tmp_path, skipped):
    (tmp_path / "conftest.py").write_text(
        f"import pytest\ndef pytest_runtest_setup(item):\n    if {skipped!r} in item.name: "
        "pytest.skip()"
    )
    assert "skipped checks" in elsewhere(status=2)


def test_an_xfail_mark_does_not_excuse_a_failure(elsewhere, tmp_path):
    (tmp_path / "conftest.py").write_text(
        "def pytest_itemcollected(item):\n    item.add_marker('xfail')"
    )
    assert "Only a known deviation excuses" in elsewhere(status=1)


def test_a_case_without_a_verdict_fails_the_session(elsewhere, tmp_path):
    members = "def composed(self, case):\n    return case.size == (5,) and misspelt"
    write_adapter(tmp_path, members=members)
    assert "1 case could not be checked" in elsewhere(status=2)


def test_rerunning_the_last_failures_is_a_partial_rerun(elsewhere, tmp_path):
    elsewhere("--out=out", status=1)
    write_adapter(tmp_path)
    output = elsewhere("--out=out", "--lf", status=0)
    assert "1 passed" in output
    assert "2 of 3 cases were not rerun" in output


def test_workers_with_other_settings_are_not_recorded_as_one(elsewhere, tmp_path):
    members = "def settings(self): return {'host': os.environ['PYTEST_XDIST_WORKER']}"
    write_adapter(tmp_path, members=members)
    write_cases(tmp_path, rows_of_width(*range(3, 11)))
    assert "other xdist workers had" in elsewhere("-n", "2", "--out=out", status=2)
    assert {run.header["settings"]["host"] for run in read_runs([tmp_path])} == {"gw0", "gw1"}


def test_a_hopeless_or_lost_backend_stops_the_session(run_pytest, tmp_path):
    write_cases(tmp_path, rows_of_width(*range(2, 500)))
    assert "stopped early" in run_pytest(backend=write_adapter(tmp_path, "os.abort()"), status=1)
    top = f"WEDGED = {str(tmp_path / 'wedged')!r}"
    members = "def __init__(self):\n    if os.path.exists(WEDGED): raise OSError('device lost')"
    lost = write_adapter(tmp_path, "open(WEDGED, 'w'); os.abort()", members, top)
    write_cases(tmp_path, rows_of_width(2))
    output = run_pytest(backend=lost, status=2)
    assert "crash on mine" in output
    assert "device lost" in output


def test_a_report_that_cannot_be_written_is_no_finding(run_pytest, tmp_path):
    (out := tmp_path / "out").mkdir()
    (out / "newer.opconform.jsonl").write_text('{"run": {"format": 2}}')
    assert "upgrade opconform" in run_pytest("-k", "prelu", f"--out={out}", status=2)


def test_serial_sharded_and_distributed_runs_hold_the_same_rows(run_pytest, cli, tmp_path):
    command = ("run", "--backend", "mine.py", "--cases", "my.cases", "--shrink-seconds", 0)
    cli(*command, "--out", "serial", status=1)
    for shard in ("1/2", "2/2"):
        cli(*command, "--out", "shards", "--shard", shard)
    run_pytest("-n", "2", f"--out={tmp_path}/local", status=1)
    with ExitStack() as stack:
        gateways = [start_gateway(stack, tmp_path / f"host{n}") for n in (1, 2)]
        run_pytest("--dist=load", *gateways, f"--out={tmp_path}/gateways", status=1)

    def rows(folder):
        table = load_results(tmp_path / folder)
        return sorted(zip(table.case, table.status, table.known.fillna(""), strict=True))

    assert len(rows("serial")) == len(LINES)
    assert rows("serial") == rows("shards") == rows("local") == rows("gateways")


def start_gateway(stack, checkout):
    """An execnet socket server on loopback, as another host would run one."""
    checkout.mkdir()  # xdist copies pytest itself into it.
    for name in ("conftest.py", "pyproject.toml", "suites"):
        (checkout / name).symlink_to(ROOT / name)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-u", "-m", "execnet.script.socketserver", f"127.0.0.1:{port}"]
    server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(server.kill)
    next(line for line in server.stdout if "Accept loop" in line)
    return f"--tx=socket=127.0.0.1:{port}//chdir={checkout}"
