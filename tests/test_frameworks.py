"""The smoke profile on each installed framework.

Which faults a framework has depends on the processor, so none is required or forbidden here. What
must hold anywhere is that the suite runs to the end and finds the framework mostly right.
"""

from collections import Counter

import pytest

from opconform.engine import registry
from opconform.results import unexpected
from opconform.store import read_runs
from opconform.suites.profiles import profile


@pytest.mark.parametrize("name", registry.defaults())
def test_smoke(cli, tmp_path, name):
    done = cli("run", "--backend", name, "--profile", "smoke", "--shrink-seconds", 0)
    assert done.returncode in (0, 1), done.output
    for run in read_runs([tmp_path]):
        assert sorted(row["case"] for row in run.rows) == sorted(profile("smoke"))
        assert all(run.header[key] for key in ("version", "processor", "settings"))
        statuses = Counter(row["status"] for row in run.rows)
        assert statuses["pass"] > len(run.rows) / 4
        assert sum(map(unexpected, run.rows)) < len(run.rows) / 10, done.output
    # Nothing here depends on a processor's kernels, so a failure is our own.
    basics = [row for row in run.rows if row["case"].startswith("conv x=1x1x3x3 w=1x1x2x2")]
    assert {row["status"] for row in basics if "data=" not in row["case"]} == {"pass"}
