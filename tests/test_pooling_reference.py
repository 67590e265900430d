"""The reference for pooling and pad, against torch in float64, ONNX's cases and plain loops."""

from importlib import import_module

import numpy as np
import pytest
from faults import pooling
from numpy.testing import assert_allclose, assert_array_equal

from opconform import parse_case, reference
from opconform.cases.inputs import make_inputs
from opconform.errors import UsageError
from opconform.judge.refusal import nearest_valid
from opconform.suites.design.dice import Dice
from opconform.suites.operators import FAMILIES
from opconform.suites.profiles import profile

OPERATORS = ("max_pool", "avg_pool", "pad")


def drawn(op, count=250):
    """Calls with gradients, on data without ties."""
    dice = Dice(f"test {op}")
    cases = (FAMILIES[op].draw(dice, degenerate=n % 2 == 0) for n in range(count))
    plain = {"dtype": "float64", "grad": True, "data": "real", "layout": "contiguous"}
    return [case.replace(**plain) for case in cases if 0 not in case.x and case.work < 20_000]


def in_torch(case, x):
    """None where torch has no such call."""
    functional = import_module("torch.nn.functional")
    if case.op == "pad":
        amounts = [n for pair in reversed(case.padding) for n in pair]
        if case.pad_mode == "zeros":
            return functional.pad(x, amounts, value=case.value)
        return None if case.negative else functional.pad(x, amounts, case.pad_mode)
    if not case.symmetric or any(p > k // 2 for p, k in zip(case.before, case.kernel, strict=True)):
        return None
    arguments = (x, case.kernel, case.stride, case.before)
    if case.op == "max_pool":
        return getattr(functional, f"max_pool{case.rank}d")(*arguments, case.dilation, case.ceil)
    if max(case.dilation) > 1 or any(k > n for k, n in zip(case.kernel, case.size, strict=True)):
        return None
    return getattr(functional, f"avg_pool{case.rank}d")(*arguments, case.ceil, case.count_pad)


@pytest.mark.parametrize("op", OPERATORS)
def test_torch_in_float64_agrees(op):
    torch, compared = pytest.importorskip("torch"), 0
    for case in drawn(op):
        inputs = make_inputs(case)
        x = torch.tensor(inputs["x"], requires_grad=True)
        if case.demand().may_refuse or (y := in_torch(case, x)) is None:
            continue
        values = case.operator.evaluate(case, inputs)
        (dx,) = torch.autograd.grad(y, x, torch.tensor(inputs["dy"]))
        assert_allclose(values["y"], y.detach(), atol=1e-13, err_msg=case.line)
        assert_allclose(values["dx"], dx, atol=1e-12, err_msg=case.line)
        compared += 1
    assert compared > 50


@pytest.mark.parametrize("op", OPERATORS)
def test_plain_loops_agree_where_torch_cannot_go(op):
    for case in drawn(op):
        inputs = make_inputs(case)
        with np.errstate(all="ignore"):
            looped = (pooling.pad if op == "pad" else pooling.pool)(case, inputs)
        for name, value in case.operator.evaluate(case, inputs).items():
            # The loops divide by 0 in a window of padding alone.
            other = np.nan_to_num(looped[name]) if op == "avg_pool" else looped[name]
            assert_allclose(value, other, atol=1e-12, err_msg=case.line)


def test_onnx_node_cases():
    onnx = pytest.importorskip("onnx")
    nodes = import_module("onnx.backend.test.case.node")
    for module in ("maxpool", "averagepool"):  # Importing one registers its cases.
        import_module(f"{nodes.__name__}.{module}")
    named = {b"SAME_UPPER": "same", b"SAME_LOWER": "same_lower", b"VALID": "valid"}
    functions = {"MaxPool": reference.max_pool, "AveragePool": reference.avg_pool}
    tests = [test for test in nodes._NodeTestCases if test.model.graph.node[0].op_type in functions]
    for test in tests:
        node, ((x,), (expected, *_)) = test.model.graph.node[0], test.data_sets[0]
        given = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        y = functions[node.op_type](
            x,
            given["kernel_shape"],
            given.get("strides", 1),
            named.get(given.get("auto_pad"), np.reshape(given.get("pads", [0, 0]), (2, -1)).T),
            given.get("dilations", 1),
            given.get("ceil_mode", 0),
            **({"count_pad": True} if given.get("count_include_pad") else {}),
        )
        if test.name.endswith("count_include_pad_is_1_ceil_mode_is_True"):  # See clause A4.
            y, expected = (array[..., :-1, :-1, :-1] for array in (y, expected))
        # One case prints its expected values to four places.
        assert_allclose(y, expected, rtol=1e-5, atol=1e-4, err_msg=test.name)
    assert len(tests) > 30


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda x: reference.max_pool(-x, 2, 2, 1), [-1, -2, -4]),
        (lambda x: reference.max_pool(x, 2, 2, ceil=True), [2, 4, 5]),
        (lambda x: reference.max_pool(x, 2, 2, 1, ceil=True), [1, 3, 5]),
        (lambda x: reference.max_pool(x, 2, dilation=3), [4, 5]),
        (lambda x: reference.avg_pool(x, 2, 2, "same"), [1.5, 3.5, 5]),
        (lambda x: reference.avg_pool(x, 2, 2, "same_lower", count_pad=True), [0.5, 2.5, 4.5]),
        (lambda x: reference.avg_pool(x, 4, 2, 1, ceil=True, count_pad=True), [1.5, 3.5, 3]),
        (lambda x: reference.pad(x, [(-2, 1)], value=9), [3, 4, 5, 9]),
        (lambda x: reference.pad(x, [(2, -3)], "replicate"), [1, 1, 1, 2]),
    ],
)
def test_worked_examples(call, expected):
    assert_array_equal(call(np.arange(1.0, 6).reshape(1, 1, 5)), [[expected]])


@pytest.mark.parametrize(
    ("line", "demand"),
    [
        ("max_pool x=1x1x5 kernel=5", (None, None)),
        ("max_pool x=1x1x5 kernel=6", ("E8", "no_window_fits")),
        ("max_pool x=1x1x5 kernel=6 stride=2 ceil=yes", (None, "window_beyond_input")),
        ("max_pool x=1x1x5 kernel=7 stride=2 ceil=yes", ("E8", "no_window_fits")),
        ("avg_pool x=1x1x5 kernel=3 pad=2", (None, None)),
        ("avg_pool x=1x1x5 kernel=3 pad=0:3", (None, "only_padding")),
        ("avg_pool x=1x1x1 kernel=2 pad=1 dilation=2", (None, "only_padding")),
        ("avg_pool x=1x1x5 kernel=0", ("E10", None)),
        ("pad x=1x1x3 pad=-1", (None, None)),
        ("pad x=1x1x3 pad=-1:-2", ("E11", "everything_cropped")),
        ("pad x=1x1x3 pad=2 pad_mode=reflect", (None, None)),
        ("pad x=1x1x3 pad=-1:2 pad_mode=reflect", (None, "padding_beyond_input")),
        ("pad x=1x1x0 pad=1 pad_mode=circular", ("E12", None)),
    ],
)
def test_both_sides_of_each_boundary(line, demand):
    broken, question = parse_case(line).demand()
    assert (broken and broken.id, question) == demand


def test_each_call_that_may_be_refused_has_a_valid_neighbour():
    lines = [line for line in profile("standard") if line.partition(" ")[0] in OPERATORS]
    refusable = [case for case in map(parse_case, lines) if case.demand().may_refuse]
    assert len(refusable) > 500
    assert not any(parse_case(nearest_valid(case)).demand().may_refuse for case in refusable)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("max_pool x=1x1x4", "kernel is missing"),
        ("max_pool x=4x4 kernel=2", "spatial"),
        ("max_pool x=1x1x4x4 kernel=2x2x2", "kernel has 3 values"),
        ("max_pool x=1x1x4 kernel=2 count_pad=yes", "takes no count_pad"),
        ("avg_pool x=1x1x4 kernel=2 w=1", "takes no w"),
        ("pad x=1x1x4 pad=same", "expected an integer"),
        ("pad x=1x1x4 pad=1 pad_mode=reflect value=1", "takes no value"),
    ],
)
def test_a_line_that_means_nothing_is_refused(line, cause):
    with pytest.raises(UsageError, match=cause):
        parse_case(line)
