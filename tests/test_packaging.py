"""The wheel holds everything, under one name, and works away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from kernels import write_adapter

ROOT = Path(__file__).parents[1]
FOLDERS = {
    "src/opconform": "",
    **{name: f"{name}/" for name in ("adapters", "reference", "reports", "suites")},
}


def test_the_wheel(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    expected = {
        f"opconform/{prefix}{path.relative_to(source / folder)}"
        for folder, prefix in FOLDERS.items()
        for path in (source / folder).rglob("*.*")
    }
    # This builds the wheel from the source distribution, which must therefore be whole too.
    subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, source], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall(site)

    # A bare environment sees the wheel and the dependencies, but not an editable install's hook.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    environment = {"PYTHONPATH": f"{site}:{sysconfig.get_path('purelib')}"}
    python, adapter = tmp_path / "env/bin/python", write_adapter(tmp_path)
    for command in (
        ["opconform", "run"],
        ["pytest", "-p", "opconform.plugin", "--pyargs", "opconform.suites"],
    ):
        arguments = [python, "-m", *command, "--backend", adapter, "--profile", "smoke"]
        subprocess.run(arguments, cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "opconform-results" / "report.html").exists()
