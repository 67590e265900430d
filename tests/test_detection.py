"""A quick part of benchmarks/detection.py: planted faults are caught, correct kernels are not."""

from itertools import islice

import pytest
from detection import caught, failures
from faults import pooling
from faults.backend import Planted, sound
from faults.catalogue import FAULTS
from faults.correct import ALGORITHMS, CORRECT

from opconform import parse_case
from opconform.suites.profiles import profile


@pytest.fixture(scope="module")
def standard():
    return list(map(parse_case, profile("standard")))


@pytest.mark.parametrize("fault", FAULTS + pooling.FAULTS, ids=lambda fault: fault.name)
def test_standard_catches_the_fault_and_makes_no_wrong_claim(standard, fault):
    rows = list(islice(caught(fault, standard), 3))
    assert rows
    assert {row["diagnosis"] for row in rows if "diagnosis" in row} <= set(fault.explanations)


@pytest.mark.parametrize("name", CORRECT)
def test_a_correct_kernel_raises_no_alarm(standard, name):
    when, kernel = CORRECT[name]
    cases = [
        case for case in filter(Planted(when, kernel).triggered, standard) if case.work < 50_000
    ]
    assert len(cases) > 20
    assert not list(failures(when, kernel, cases[:: len(cases) // 150 + 1], ALGORITHMS.get(name)))


def test_a_sound_backend_passes_the_error_cases_too(standard):
    assert not list(failures("violation != ''", sound, standard))
