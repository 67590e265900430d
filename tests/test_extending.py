"""An operator and a backend are added by new files alone, and every command then serves them."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from opconform import load_results
from opconform.results.store import read_runs

ROOT = Path(__file__).parents[1]
FAULTY = """
from opconform.adapters.numpy import NumPy

class Faulty(NumPy):
    def leaky_relu(self, case, x):
        y = super().leaky_relu(case, x)
        return abs(y) + 1 if case.options["alpha"] < 0 and case.rank else y
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A copy of the package, with the example's three files dropped in."""
    folder = tmp_path_factory.mktemp("extended")
    package = folder / "site" / "opconform"
    shutil.copytree(ROOT / "src" / "opconform", package)
    for name in ("adapters", "reference", "reports", "suites"):
        shutil.copytree(ROOT / name, package / name)
    for path in (example := ROOT / "examples" / "new_operator").rglob("*.py"):
        assert not (package / path.relative_to(example)).exists()
        shutil.copy(path, package / path.relative_to(example))
    (folder / "faulty.py").write_text(FAULTY)
    # A bare environment sees the copy and the dependencies, but not an editable install's hook.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    python(folder, "-m", "opconform.suites.design", "leaky_relu")
    return folder


def python(folder, *arguments, status=0):
    path = f"{folder / 'site'}{os.pathsep}{sysconfig.get_path('purelib')}"
    done = subprocess.run(
        [folder / "env/bin/python", *arguments],
        cwd=folder,
        env={"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def opconform(folder, *arguments, status=0):
    return python(folder, "-m", "opconform", *arguments, status=status)


def test_the_profiles_have_it_and_a_sound_backend_passes(folder):
    opconform(folder, "run", "--backend", "numpy", "--out", "sound")
    table = load_results(folder / "sound").query("status != 'unsupported'")
    assert len(table) > 80
    assert {id for ids in table.clauses for id in ids.split()} > {"L1", "L2", "L3"}
    assert "passed" in python(
        folder, "-m", "pytest", "-p", "opconform.plugin", "--pyargs", "opconform.suites",
        "--backend=numpy", "--profile=smoke", "-k=leaky_relu",
    )  # fmt: skip


def test_a_fault_in_it_is_shrunk_and_gets_a_script(folder):
    run = ("run", "--backend", "faulty.py", "--profile", "smoke", "--shrink-seconds", "300")
    opconform(folder, *run, "--out", "faulty", status=1)
    ((finding,),) = (run.findings for run in read_runs([folder / "faulty"]))
    assert finding["smallest"]["case"] == "leaky_relu x=1x1x1 alpha=-2"
    assert "y: actual" in python(folder, "-c", finding["script"], status=1)


def test_it_can_be_hunted_exported_and_asserted(folder):
    code = """
import numpy as np, opconform
from opconform.triage.hunting import rounds
assert any(line.startswith("leaky_relu") for line in next(rounds(0, [])))
x = np.float32([-4, 4])
opconform.assert_conforms("leaky_relu", np.float32([-2, 4]), x, alpha=0.5)
"""
    python(folder, "-c", code)
    (folder / "one.cases").write_text("leaky_relu x=3 alpha=0.5")
    opconform(folder, "export", "--cases", "one.cases", "--out", "vectors")
    assert '"arguments": {"alpha": 0.5}' in (folder / "vectors" / "manifest.json").read_text()
    assert "leaky_relu left no output" in opconform(folder, "verify", "vectors", status=1)
