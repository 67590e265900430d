import ml_dtypes
import numpy as np
import pytest

from opconform import assert_conforms, reference
from opconform.errors import UsageError

DTYPES = ["float16", "bfloat16", "float32", "float64"]


def draw(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def prelu(x, w):
    return np.where(x >= 0, x, w[:, None] * x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_prelu_passes_in_every_dtype_and_fails_two_steps_away(dtype):
    x, w = draw((2, 3, 5), 3, dtype=dtype)
    assert_conforms("prelu", prelu, x, w)
    y = prelu(x, w).astype(float) * (1 + 2 * float(ml_dtypes.finfo(dtype).eps))
    with pytest.raises(AssertionError, match="wrong_value"):
        assert_conforms("prelu", y, x, w)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda x, w, b: reference.conv(x, w[..., ::-1, ::-1], b, pad=1), "kernel is flipped"),
        (lambda x, w, b: reference.conv(x, w, pad=1), "bias is not added"),
        (lambda x, w, b: reference.conv(x, w, b), "y is 1x3x4x5, expected 1x3x6x7"),
        (lambda x, w, b: reference.conv(x.astype("float16"), w, b, pad=1), "bits of precision"),
        (lambda x, w, b: np.full((1, 3, 6, 7), np.nan), "actual nan"),
    ],
)
def test_a_fault_is_diagnosed(fault, words):
    with pytest.raises(AssertionError, match=words) as failure:
        assert_conforms("conv", fault, *draw((1, 2, 6, 7), (3, 2, 3, 3), 3), pad=1)
    assert "conv x=1x2x6x7 w=3x2x3x3 pad=1 bias=yes\n" in str(failure.value)


def test_a_running_sum_of_equal_terms_passes():
    """Its rounding errors all lean one way, which the bound for random data would reject."""
    x, w = np.full((1, 50_000, 1), 0.1, "float32"), np.ones((1, 50_000, 1), "float32")
    y = np.cumsum(x * w, dtype="float32")[-1].reshape(1, 1, 1)
    assert abs(y.item() / 5000 - 1) > 3 * 50_000**0.5 * 2**-24
    assert_conforms("conv", y, x, w)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("data", ["constant", "cancelling", "tiny", "huge", "nonfinite", "zero"])
def test_a_correct_kernel_passes_on_awkward_data(dtype, data):
    x, w = draw((2, 16, 9), (3, 16, 1), dtype="float64")
    limits = ml_dtypes.finfo(dtype)
    with np.errstate(all="ignore"):
        x = {
            "constant": np.full_like(x, 0.1),
            "cancelling": x + 1000 * (-1) ** np.arange(16)[:, None],
            "tiny": x * float(limits.smallest_normal),
            "huge": x / 4 * float(limits.max),
            "nonfinite": np.where(x > 2, np.inf, np.where(x < -2.2, np.nan, x)),
            "zero": 0 * x,
        }[data].astype(dtype)
        w, wide = w.astype(dtype), np.promote_types(dtype, "float32")
        y = sum(w[:, c].astype(wide) * x[:, None, c].astype(wide) for c in range(16)).astype(dtype)
    assert_conforms("conv", y, x, w)


def test_a_wider_weight_may_be_converted_or_used_as_it_is():
    (x,), (w,) = draw((4, 3, 50)), draw(3, dtype="float64")
    assert_conforms("prelu", prelu(x, w).astype("float32"), x, w)
    assert_conforms("prelu", prelu(x, w.astype("float32")), x, w)


def test_dtype_sets_the_precision():
    x, w = draw((4, 3, 50), 3)
    y = prelu(x.astype("bfloat16"), w.astype("bfloat16")).astype("float32")
    assert_conforms("prelu", y, x, w, dtype="bfloat16")
    with pytest.raises(AssertionError, match="precision"):
        assert_conforms("prelu", y, x, w)


def test_a_function_may_work_in_place_and_a_slope_may_be_a_number():
    assert_conforms("prelu", lambda x, w: np.multiply(x, w, x, where=x < 0), *draw((2, 3)), 0.25)


@pytest.mark.parametrize("dtype", DTYPES)
def test_torch_tensors_and_their_gradients(dtype):
    torch = pytest.importorskip("torch")
    arrays = draw((2, 3, 4), 3, (2, 3, 4))
    x, w, dy = (torch.tensor(a).to(getattr(torch, dtype)).requires_grad_() for a in arrays)
    y = torch.prelu(x, w)
    dx, dw = torch.autograd.grad(y, (x, w), dy)
    assert_conforms("prelu", (y, dx, dw), x, w, dy=dy)
    with pytest.raises(AssertionError, match=r"dw\["):
        assert_conforms("prelu", (y, dx, -dw), x, w, dy=dy)


@pytest.mark.parametrize("module", ["jax.numpy", "mlx.core"])
def test_other_frameworks_bfloat16(module):
    library = pytest.importorskip(module)
    x, w = (library.array(a).astype(library.bfloat16) for a in draw((2, 3, 4), 3))
    assert_conforms("prelu", library.where(x >= 0, x, w[:, None] * x), x, w)
    with pytest.raises(AssertionError):
        assert_conforms("prelu", x, x, w)


X, W = draw((1, 2, 5), (3, 2, 2))


@pytest.mark.parametrize(
    ("call", "keywords", "words"),
    [
        (("convv", X, X, W), {}, "did you mean 'conv'"),
        (("conv", X, X, W), {"strides": 2}, "did you mean 'stride'"),
        (("conv", X, X, W), {"padding": 2}, "padding"),
        (("conv", X, X, W), {"stride": 1.5}, "integer"),
        (("conv", X, X, W[:, :1]), {}, "E5"),
        (("conv", None, X, W), {}, "y is a NoneType"),
        (("conv", X * 1j, X, W), {}, "real numbers"),
        (("conv", X, X, W), {"dy": X}, "dy is 1x2x5, but y is 1x3x4"),
        (("conv", X, X.astype(int), W.astype(int)), {}, "give dtype"),
        (("prelu", X, X, 1.0), {"dy": X}, r"must be \(y, dx, dw\)"),
        (("prelu", X, X, 1.0), {"stride": 1}, "takes no stride"),
    ],
)
def test_misuse_is_not_mistaken_for_a_wrong_result(call, keywords, words):
    with pytest.raises(UsageError, match=words):
        assert_conforms(*call, **keywords)


@pytest.mark.parametrize("channels", [64, 512, 1024])
@pytest.mark.parametrize(
    "fault",
    [
        lambda x, w, b: reference.conv(x, w),
        lambda x, w, b: reference.conv(x, w, b).astype("bfloat16"),
        lambda x, w, b: reference.conv(x.astype("float16"), w.astype("float16"), b),  # as TF32
        lambda x, w, b: reference.conv(x[:, 1:], w[:, 1:], b),
    ],
)
def test_a_fault_is_found_in_a_deep_sum(channels, fault):
    x, w, b = draw((1, channels, 9, 9), (8, channels, 3, 3), 8)
    with pytest.raises(AssertionError, match="wrong_value"):
        assert_conforms("conv", fault(x, w, b / 4).astype("float32"), x, w, b / 4)


def test_a_fault_is_found_in_a_deep_gradient():
    x, w, dy = draw((8, 2, 2000), (2, 2, 1), (8, 2, 2000))
    y, dx = reference.conv(x, w), reference.conv_transpose(dy, w)
    dw = np.einsum("noi,nci->oc", dy.astype(float), x)[..., None]
    assert_conforms("conv", (y, dx, dw), x, w, dy=dy)
    with pytest.raises(AssertionError, match=r"dw\["):
        assert_conforms("conv", (y, dx, dw + 0.5), x, w, dy=dy)


def ordered_data(n, rng):
    """Terms whose rounding errors line up, each in another way."""
    scale, steps = rng.uniform(0.01, 10), np.arange(n)
    return {
        "constant": np.full(n, scale),
        "nearly constant": scale * (1 + 1e-6 * rng.standard_normal(n)),
        "periodic": np.resize(rng.uniform(0, scale, 9), n),
        "two signs": np.where(steps < n // 2, scale, -scale / 3),
        "whole numbers and a fraction": steps % 50 + scale,
        "a slow ramp": scale * (1 + steps / n / 300),
        "one large term": np.where(steps == 0, 1e4, scale * 1e-5 * rng.uniform(0, 1, n)),
        "few bits": np.full(n, scale).astype("bfloat16"),
        "unrelated": rng.uniform(0, scale, n),
    }


@pytest.mark.parametrize("n", [300, 4608, 90_000])
@pytest.mark.parametrize("seed", range(4))
def test_a_plain_sum_passes_however_its_errors_line_up(n, seed):
    for terms in ordered_data(n, np.random.default_rng(seed)).values():
        x = terms.astype("float32")
        for order in (x, x[::-1], np.sort(x), np.cumsum(x.reshape(-1, 3), 1)[:, -1]):
            y = np.cumsum(order)[-1].reshape(1, 1, 1)
            assert_conforms("conv", y, x.reshape(1, n, 1), np.ones((1, n, 1), "float32"))


def test_constant_arrays_pass_with_gradients():
    x, dy = (np.full((1, 1, 40_000), value, "float32") for value in (-0.1, 0.7))
    w, total = np.ones((1, 1, 1), "float32"), np.cumsum(x * dy)[-1]
    assert_conforms("prelu", (x, dy, total), x, 1.0, dy=dy)
    results = (x, dy, total.reshape(w.shape), np.cumsum(dy)[-1:])
    assert_conforms("conv", results, x, w, np.zeros(1, "float32"), dy=dy)


def test_a_small_output_beside_a_large_one_has_its_own_bound():
    x, w = np.array([[[3e5, 3e5, 1, 1, 1]]], "float32"), np.ones((1, 1, 2), "float32")
    y = reference.conv(x, w) + np.array([0, 0, 0.1, -0.1])
    with pytest.raises(AssertionError, match="wrong_value"):
        assert_conforms("conv", y, x, w)
    assert_conforms("conv", y, x, w, algorithm="fft")
    with pytest.raises(UsageError, match="unknown algorithm"):
        assert_conforms("conv", y, x, w, algorithm="fast")


def test_every_wrong_output_is_named():
    x, dy = draw((2, 3), (2, 3))
    with pytest.raises(AssertionError, match=r"(?s)y\[.*dw is 2, expected 1"):
        assert_conforms("prelu", (x + 1, dy, np.zeros(2)), x, 1.0, dy=dy)


@pytest.mark.parametrize("name", ["half", "fp16", np.half, np.dtype("f2"), "torch.float16"])
def test_other_names_for_a_dtype(name):
    x, w = draw((4, 3, 50), 3)
    assert_conforms("prelu", prelu(x.astype("f2"), w.astype("f2")), x, w, dtype=name)


def test_the_reference_takes_what_assert_conforms_takes():
    assert reference.prelu([[-2, 4]], 0.5).tolist() == [[-1, 4]]
    torch = pytest.importorskip("torch")
    x = torch.tensor([[[-2.0, 4.0]]], dtype=torch.bfloat16, requires_grad=True)
    assert reference.conv(x, torch.nn.Parameter(torch.ones(1, 1, 2))).tolist() == [[[2]]]


@pytest.mark.parametrize(
    "fault",
    [
        lambda x, dy: np.einsum("noi,nci->oc", dy.astype(float), x).astype("bfloat16"),
        lambda x, dy: np.einsum("noi,nci->oc", dy.astype("f2"), x.astype("f2"), dtype=float),
    ],
)
def test_lost_precision_is_found_in_a_sum_over_a_whole_batch(fault):
    x, w, dy = draw((16, 6, 3136), (6, 6, 1), (16, 6, 3136))
    y, dx = reference.conv(x, w), reference.conv_transpose(dy, w)
    with pytest.raises(AssertionError, match=r"dw\["):
        assert_conforms("conv", (y, dx, fault(x, dy)[..., None]), x, w, dy=dy)


ORDERS = {
    "running": lambda t: np.cumsum(t, 0)[-1],
    "in 16 lanes": lambda t: np.cumsum(t.reshape(-1, 16, *t.shape[1:]), 0)[-1].sum(0),
    "ascending": lambda t: np.cumsum(np.sort(t, 0), 0)[-1],
    "descending": lambda t: np.cumsum(np.sort(t, 0)[::-1], 0)[-1],
    "by sign": lambda t: np.cumsum(t.clip(0), 0)[-1] + np.cumsum(t.clip(None, 0), 0)[-1],
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("signs", ["random", "alternating", "in runs"])
def test_any_order_of_a_deep_sum_passes(order, signs):
    (x,) = draw((1, 9216, 60))
    pattern = {"random": [0], "alternating": [3, -3], "in runs": [3] * 768 + [-3] * 768}[signs]
    x += np.resize(np.float32(pattern), 9216)[:, None]
    assert_conforms("conv", ORDERS[order](x[0])[None, None], x, np.ones((1, 9216, 1), "float32"))


def test_a_function_may_not_spoil_an_input():
    def kernel(x, w):
        y = prelu(x, w)
        w[0] = 0
        return y

    with pytest.raises(AssertionError, match="the call changed w"):
        assert_conforms("prelu", kernel, *draw((2, 3, 5), 3))


@pytest.mark.parametrize("large", ["bias", "x"])
def test_a_transform_does_not_spread_errors_to_other_items_or_filters(large):
    x, w, bias = draw((2, 2, 9), (2, 2, 3), 2)
    {"bias": bias, "x": x}[large].flat[0] = 1e9
    y = reference.conv(x, w, bias)
    y[1, 1] = 0
    with pytest.raises(AssertionError, match="wrong_value"):
        assert_conforms("conv", y, x, w, bias, algorithm="winograd")
