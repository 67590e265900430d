"""The reference against the sources, a naive loop, torch in float64, and calculus."""

from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given
from numpy.testing import assert_allclose, assert_array_equal
from strategies import any_convolution, convolutions

from opconform import parse_case, reference
from opconform.cases.inputs import expect, make_inputs
from opconform.reference import maths


def evaluated(case):
    inputs = make_inputs(case)
    return inputs, expect(case, inputs).values


def test_the_prelu_page_example():
    y = reference.prelu(np.arange(-6, 6).reshape(2, 3, 2), [0.1, 0.6, -0.3])
    assert y.dtype == np.float64
    assert_allclose(y.ravel(), [-0.6, -0.5, -2.4, -1.8, 0.6, 0.3, 0, 1, 2, 3, 4, 5])


def test_the_example_case_has_the_page_inputs():
    inputs = make_inputs(parse_case("prelu x=2x3x2 w=3 slope=0.1,0.6,-0.3 data=ramp"))
    assert_array_equal(inputs["x"].ravel(), np.arange(-6, 6))
    assert_array_equal(inputs["w"], np.float32([0.1, 0.6, -0.3]))


@pytest.mark.parametrize(
    ("x", "w", "y"),
    [(-2.0, [3], -6.0), ([-2, 2], [-1], [2, 2]), ([1, -np.inf], [np.inf], [1, -np.inf])],
)
def test_prelu_at_low_rank_and_with_odd_slopes(x, w, y):
    assert_array_equal(reference.prelu(x, w), np.array(y, float), strict=True)


@pytest.mark.parametrize(
    ("size", "kernel", "arguments", "out"),
    [
        ((3, 3), (2, 2), {}, (2, 2)),
        ((8, 8), (3, 3), {"pad": 1}, (8, 8)),
        ((8, 8), (5, 3), {"pad": (2, 1)}, (8, 8)),
        ((8, 8), (3, 3), {"pad": 1, "stride": 2}, (4, 4)),
        ((8, 9), (4, 2), {"pad": [(1, 2), (1, 0)]}, (8, 9)),
        ((7, 9), (4, 2), {"pad": "same", "stride": (2, 3)}, (4, 3)),
    ],
)
def test_the_lesson_shapes(size, kernel, arguments, out):
    y = reference.conv(np.ones((1, 1, *size)), np.ones((1, 1, *kernel)), **arguments)
    assert y.shape == (1, 1, *out)


def test_values_worked_by_hand():
    x, w = np.arange(9).reshape(1, 1, 3, 3), np.arange(4).reshape(1, 1, 2, 2)
    assert_array_equal(reference.conv(x, w)[0, 0], [[19, 25], [37, 43]])
    assert_array_equal(reference.conv(x, w, pad=1, stride=(3, 2))[0, 0], [[0, 8], [6, 8]])
    row, pair = [[[1, 2, 3]]], [[[1, 10]]]
    assert_array_equal(reference.conv(row, pair, pad="same")[0, 0], [21, 32, 3])
    assert_array_equal(reference.conv(row, pair, pad="same_lower")[0, 0], [10, 21, 32])
    assert_array_equal(reference.conv_transpose(row, pair, [100])[0, 0], [101, 112, 123, 130])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"stride": 0}, "E1"),
        ({"groups": 2}, "E3"),
        ({"bias": [1, 2]}, "E6"),
        ({"dilation": 3}, "E8"),
        ({"stride": (1, 1, 1)}, "3 values"),
        ({"pad": "full"}, "give same, same_lower"),
    ],
)
def test_invalid_calls_name_the_cause(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        reference.conv(np.ones((1, 1, 3, 3)), np.ones((1, 1, 2, 2)), **arguments)


def source_index(i, n, mode):
    if mode == "circular":
        return i % n
    if mode == "replicate" or (mode == "reflect" and n == 1):
        return min(max(i, 0), n - 1)
    while mode == "reflect" and not 0 <= i < n:
        i = -i if i < 0 else 2 * (n - 1) - i
    return i if 0 <= i < n else None


def naive(case, x, w, bias=None):
    """Every product, one at a time. Only the sizes and resolved padding come from the case."""
    y = np.zeros(case.output_shape)
    small, large = (case.size, case.out) if case.transposed else (case.out, case.size)
    for at, tap in product(np.ndindex(*small), np.ndindex(*case.kernel)):
        axes = zip(at, tap, case.stride, case.dilation, case.before, large, strict=True)
        far = [source_index(i * s + k * d - p, n, case.pad_mode) for i, k, s, d, p, n in axes]
        if None in far:
            continue
        for a, b in np.ndindex(*w.shape[:2]):
            c = a // (len(w) // case.groups) * w.shape[1] + b
            if case.transposed:
                y[:, c, *far] += x[:, a, *at] * w[a, b, *tap]
            else:
                y[:, a, *at] += x[:, c, *far] * w[a, b, *tap]
    return y if bias is None else y + bias.reshape(-1, *[1] * case.rank)


@given(any_convolution())
def test_against_a_naive_loop(case):
    inputs, values = evaluated(case)
    assert_array_equal(values["y"], naive(case, **inputs))


@given(any_convolution())
def test_same_gives_the_promised_size_with_the_odd_element_on_its_side(case):
    assume(case.pad in ("same", "same_lower"))
    for n, s, out, (a, b) in zip(case.size, case.stride, case.out, case.padding, strict=True):
        assert out == (n * s if case.transposed else -(-n // s))
        assert b < 0 or (b - a if case.pad == "same" else a - b) in (0, 1)


@given(any_convolution(grad=True))
def test_gradients_satisfy_the_adjoint_identity(case):
    """y is linear in each input, so <dy, y(probe)> = <gradient, probe> for any probe."""
    inputs, values = evaluated(case)
    for name in case.operands:
        probe = np.random.default_rng(0).integers(-9, 10, inputs[name].shape).astype(float)
        moved = case.operator.evaluate(case, inputs | {name: inputs[name] + probe})["y"]
        assert np.vdot(inputs["dy"], moved - values["y"]) == np.vdot(values[f"d{name}"], probe)


@pytest.mark.parametrize("shapes", ["x=scalar w=1", "x=5 w=1", "x=2x3x4 w=3", "x=2x3x2x2 w=1"])
def test_prelu_gradients_match_finite_differences(shapes):
    inputs, values = evaluated(parse_case(f"prelu {shapes} grad=yes data=real"))
    dy = inputs.pop("dy")
    for name, array in inputs.items():
        for index in np.ndindex(array.shape):
            step = np.zeros(array.shape)
            step[index] = 1e-7
            rise = reference.prelu(**inputs | {name: array + step}) - values["y"]
            assert values[f"d{name}"][index] == pytest.approx(np.vdot(dy, rise) / 1e-7, abs=1e-6)


@given(any_convolution(grad=True))
def test_the_block_size_does_not_change_the_result(case):
    _, whole = evaluated(case)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(maths, "BLOCK", 1)
        _, pieces = evaluated(case)
    for name in whole:
        assert_array_equal(pieces[name], whole[name])


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@given(convolutions("conv", dtype="float64", data="real", grad=True))
def test_conv_against_torch_in_float64(torch, case):
    assume(not case.operator.optional(case))
    inputs, values = evaluated(case)
    x, *rest = tensors = [torch.tensor(inputs[name], requires_grad=True) for name in case.operands]
    widths = [n for pair in reversed(case.padding) for n in pair]
    x = torch.nn.functional.pad(x, widths, case.pad_mode.replace("zeros", "constant"))
    conv = getattr(torch.nn.functional, f"conv{case.rank}d")
    y = conv(x, *rest, stride=case.stride, dilation=case.dilation, groups=case.groups)
    results = [y.detach(), *torch.autograd.grad(y, tensors, torch.tensor(inputs["dy"]))]
    for ours, theirs in zip(values.values(), results, strict=True):
        assert_allclose(ours, theirs.numpy(), atol=1e-11)


@pytest.mark.parametrize(
    "arguments",
    [
        "x=2x4x5 w=4x3x3 stride=3 pad=2 output_pad=2 dilation=2 groups=2",
        "x=1x2x4x3 w=2x3x3x2 stride=2,1 pad=1,0 output_pad=1,0",
        "x=1x3x2x3x2 w=3x2x2x1x3 stride=1,3,2 output_pad=0,1,1 dilation=2,1,1 groups=3",
    ],
)
def test_conv_transpose_against_torch_in_float64(torch, arguments):
    case = parse_case(f"conv_transpose {arguments} bias=yes dtype=float64 data=real")
    inputs, values = evaluated(case)
    conv = getattr(torch.nn.functional, f"conv_transpose{case.rank}d")
    settings = (case.stride, case.before, case.output_pad, case.groups, case.dilation)
    assert_allclose(values["y"], conv(*map(torch.tensor, inputs.values()), *settings), atol=1e-11)


def test_prelu_against_torch_in_float64(torch):
    inputs, values = evaluated(parse_case("prelu x=2x5x3x4 w=5 dtype=float64 data=real"))
    assert_array_equal(values["y"], torch.prelu(*map(torch.tensor, inputs.values())))
