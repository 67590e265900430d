"""The benchmark of what known deviations hide tells a loose entry from a narrow one."""

import pytest
from blind_spots import measure
from kernels import rows_of_width, write_adapter

from opconform.engine.plan import Plan
from opconform.engine.session import run_cases
from opconform.judge.deviations import Deviation

EXAMPLE, *OTHERS = rows_of_width(20, 21, 22, 9)
LOOSE = {"when": "size[0] > 10", "status": ("wrong_value",), "example": EXAMPLE}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    adapter = write_adapter(tmp_path_factory.mktemp("mine"), "if case.size == (20,): y = 0 * y")
    return run_cases([EXAMPLE, *OTHERS], Plan([adapter]))[0]


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        ({}, {"1234", "zeros", "NaN", "one element"}),
        ({"symptoms": ("zeros",)}, {"zeros"}),
        ({"example": OTHERS[0]}, set()),
    ],
)
def test_junk_is_counted_where_it_is_excused(run, change, kinds):
    total, blind = measure(run, [Deviation("a", "bug", "r", **LOOSE | change)])
    assert total == 3
    assert set(blind) == set(OTHERS[:2] if kinds else ())
    assert all({kind for kind, _ in found} == kinds for found in blind.values())
