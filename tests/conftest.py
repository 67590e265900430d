import subprocess
import sys

import pytest


@pytest.fixture
def cli(tmp_path):
    """Runs the real command in an empty folder. `output` is stdout and stderr together."""

    def run(*arguments, status=None, **options):
        command = [sys.executable, "-m", "opconform", *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, timeout=600, **options
        )
        done.output = done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.output
        assert status is None or done.returncode == status, done.output
        return done

    return run
