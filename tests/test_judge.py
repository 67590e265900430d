"""Both sides of each rule of judgement."""

import ml_dtypes  # noqa: F401  Teaches NumPy the name "bfloat16".
import numpy as np
import pytest

from opconform import parse_case
from opconform.cases.inputs import expect, make_inputs
from opconform.judge.location import locate
from opconform.judge.outcome import Raised, Returned
from opconform.judge.verdict import judge
from opconform.reference.bounds import agrees
from opconform.reference.formats import FORMATS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
CONV = "conv x=2x4x6x5 w=3x4x3x3 pad=1 bias=yes"


def verdict(line, edit=lambda outputs, inputs: None, algorithm=None, **changes):
    """The row for correctly rounded outputs, after `edit` has had its way with them."""
    case = parse_case(line)
    inputs = make_inputs(case)
    expected = expect(case, inputs, algorithm)
    dtypes = {name: dtype for name, (_, dtype) in expected.outputs.items()}
    outputs = {k: np.array(v.astype(dtypes[k]), float) for k, v in expected.values.items()}
    edit(outputs, inputs)
    row = judge(case, inputs, Returned(outputs, dtypes)._replace(**changes), algorithm=algorithm)
    if row["status"] in ("pass", "wrong_value"):  # The portable form must give the same verdict.
        fits = (
            np.any([agrees(a, *pair) for pair in expected.answers(k)], axis=0).all()
            for k, a in outputs.items()
        )
        assert all(fits) == (row["status"] == "pass")
    return row


def refusal(line, *types, message="no"):
    case = parse_case(line)
    return judge(case, make_inputs(case), Raised((*types, "Exception"), message))


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("data", ["exact", "real", "positive", "wide", "sparse", "special"])
@pytest.mark.parametrize("output", ["y", "dx", "dw", "dbias"])
def test_one_wrong_element_fails(dtype, data, output):
    def spoil(outputs, inputs):
        array = outputs[output]
        index = np.where(np.abs(array) < 1e30, np.abs(array), 0).argmax()
        array.flat[index] *= 1 + max(16 * FORMATS[dtype].roundoff, 1e-3)

    line = f"{CONV} dtype={dtype} grad=yes data={data}"
    assert verdict(line)["status"] == "pass"
    row = verdict(line, spoil)
    assert (row["status"], row["output"]) == ("wrong_value", output)
    assert "(1 of" in row["message"]


def test_a_failure_names_its_worst_element():
    def spoil(outputs, inputs):
        outputs["y"][0, 0, 0, 0] += 1
        outputs["y"][1, 2, 5, 4] = 1000

    row = verdict(CONV, spoil)
    assert row["message"].startswith("y[1, 2, 5, 4]: expected ")
    assert "actual 1000, bound 0 (2 of 180" in row["message"]
    assert row["evidence"]["origin"] == [1, 2, 0, 0]
    assert row["evidence"]["actual"][5][4] == 1000


@pytest.mark.parametrize("line", [CONV, f"{CONV} stride=2", f"{CONV} dilation=2 data=real"])
@pytest.mark.parametrize(("algorithm", "error"), [("winograd", 2e-4), ("fft", 3e-5)])
def test_a_transform_may_round_coarsely_only_where_it_is_declared(line, algorithm, error):
    def off_by(amount):
        return lambda outputs, _: outputs.update(y=outputs["y"] + amount)

    assert verdict(line, off_by(error), algorithm)["convention"] == f"algorithm={algorithm}"
    assert verdict(line, off_by(1000 * error), algorithm)["status"] == "wrong_value"
    undeclared = verdict(line, off_by(error))
    assert (undeclared["diagnosis"], undeclared["clause"]) == ("precision", "N2")
    assert "Winograd or FFT" in undeclared["explanation"]


def dot_product(dtype, x, w, y, bias=None):
    """The row for one sum of these terms, given as y."""
    line = f"conv x=1x1x{len(x)} w=1x1x{len(w)} dtype={dtype} data=real"
    case = parse_case(line + " bias=yes" * (bias is not None))
    inputs = {"x": np.array([[x]], float), "w": np.array([[w]], float)}
    inputs |= {} if bias is None else {"bias": np.array([bias], float)}
    return judge(case, inputs, Returned({"y": np.full((1, 1, 1), y, float)}, {"y": dtype}))


INF, NAN, HUGE = np.inf, np.nan, 2.0**127


@pytest.mark.parametrize(
    ("dtype", "x", "w", "bias", "allowed"),
    [
        ("float16", [400, 400], [400, -400], None, [0]),
        ("float16", [400, 400], [400, 400], None, [INF]),
        ("float16", [400, 400, 400], [400, 400, -400], 1, [INF]),
        ("float16", [256, 256], [128, 128], -65504, [32, INF]),  # The bias is added afterwards.
        ("float16", [INF, 400], [1, -400], None, [INF]),
        ("float32", [HUGE, HUGE], [2, -2], None, [0, INF, -INF, NAN]),
        ("float32", [HUGE, HUGE], [2, -1], None, [HUGE, INF]),
        ("bfloat16", [HUGE, HUGE], [-2, -2], None, [-INF]),
        ("float32", [INF, HUGE], [1, -2], None, [INF, NAN]),
        ("float32", [NAN, HUGE], [1, 2], None, [NAN]),
    ],
)
def test_only_an_overflow_that_sound_arithmetic_can_reach_passes(dtype, x, w, bias, allowed):
    tried = {repr(y): y for y in [*allowed, INF, -INF, NAN]}
    passing = [k for k, y in tried.items() if dot_product(dtype, x, w, y, bias)["status"] == "pass"]
    assert passing == list(map(repr, allowed))


@pytest.mark.parametrize(
    ("x", "y", "symptom"),
    [
        (1, NAN, "nan_added"),
        (INF, NAN, "nan_added"),
        (NAN, 0, "nan_lost"),
        (1, INF, "infinity_added"),
        (INF, -INF, "infinity_added"),
        (INF, 3, "infinity_lost"),
        (1, 0, "zeros"),
        (1, 3, "numbers"),
    ],
)
def test_symptoms(x, y, symptom):
    assert dot_product("float32", [x], [1], y)["faults"][0]["symptoms"] == symptom


def test_every_output_has_its_own_verdict():
    def spoil(outputs, inputs):
        outputs.update(dx=outputs["dx"][..., 1:], dw=outputs["dw"] + 1)

    dtypes = {"y": "float32", "dx": "float32", "dw": "float64", "dbias": "float16"}
    case = parse_case(f"{CONV} grad=yes")
    inputs = make_inputs(case)
    outputs = expect(case, inputs).values
    spoil(outputs, inputs)
    row = judge(case, inputs, Returned(outputs, dtypes, modified=("dy",)))
    assert [(fault["status"], fault.get("output")) for fault in row["faults"]] == [
        ("wrong_value", "dw"),
        ("input_modified", None),
        ("wrong_shape", "dx"),
        ("wrong_dtype", "dw"),
        ("wrong_dtype", "dbias"),
    ]
    assert (row["status"], row["output"], row["passed"]) == ("wrong_value", "dw", "y")


def test_a_narrower_dtype_is_one_fault():
    case = parse_case(f"{CONV} data=real")
    inputs = make_inputs(case)
    y = expect(case, inputs).values["y"].astype("float16").astype(float)
    row = judge(case, inputs, Returned({"y": y}, {"y": "float16"}))
    assert [fault["status"] for fault in row["faults"]] == ["wrong_dtype"]


@pytest.mark.parametrize(
    ("width", "modes"), [(5, "replicate"), (1, "reflect or replicate or circular")]
)
def test_a_diagnosis_names_every_padding_mode_that_fits(width, modes):
    line = f"conv x=4x2x{width} w=2x2x1 pad=1"

    def replicate(outputs, inputs):
        case = parse_case(f"{line} pad_mode=replicate")
        outputs.update(case.operator.evaluate(case, inputs))

    assert verdict(line, replicate)["explanation"] == f"the padding is {modes}"


@pytest.mark.parametrize("channels", [1, 64, 512, 4096])
@pytest.mark.parametrize("bits", [8, 11])
def test_reduced_precision_is_found_and_measured_at_any_depth(channels, bits):
    line = f"conv x=1x{channels}x6x6 w=4x{channels}x3x3 data=sparse"

    def narrow(outputs, inputs):
        case, format = parse_case(line), FORMATS["bfloat16" if bits == 8 else "float16"]
        outputs.update(
            case.operator.evaluate(case, {k: format.round(v) for k, v in inputs.items()})
        )

    row = verdict(line, narrow)
    assert (row["status"], row["diagnosis"], row["clause"]) == ("wrong_value", "precision", "N2")
    assert row["bits"] == pytest.approx(bits, abs=1.2)


@pytest.mark.parametrize(
    ("at_zero", "convention"), [(0.25, "slope"), (1, "one"), (0.5, "between"), (0, None)]
)
def test_the_gradient_at_zero(at_zero, convention):
    def choose(outputs, inputs):
        outputs["dx"] = np.where(inputs["x"] == 0, at_zero * inputs["dy"], outputs["dx"])

    row = verdict("prelu x=99 w=1 slope=0.25 grad=yes", choose)
    assert row.get("convention") == (convention and f"gradient_at_zero={convention}")
    assert row["status"] == ("pass" if convention else "wrong_value")


def test_a_nonfinite_weight_may_skip_the_padding_but_not_the_input():
    def skipping(where):
        def edit(outputs, inputs):
            (tap,) = np.flatnonzero(~np.isfinite(inputs["w"]))
            w = np.nan_to_num(inputs["w"], posinf=0, neginf=0)
            outputs["y"][0, 0, where(tap)] = np.correlate(inputs["x"][0, 0], w[0, 0], "full")[
                where(tap)
            ]

        return verdict("conv x=1x1x4 w=1x1x2 pad=1 data=special_w", edit)

    assert skipping(lambda tap: -tap)["convention"] == "nonfinite_weight_over_padding=skips"
    assert skipping(lambda tap: [])["convention"] == "nonfinite_weight_over_padding=nan"
    assert skipping(lambda tap: 2)["status"] == "wrong_value"


def test_overflow_must_give_infinity():
    line = "prelu x=4x8x8 w=1 slope=3 dtype=float16 data=special"

    def saturate(outputs, inputs):
        outputs["y"][inputs["x"] == -65504] = -65504

    assert verdict(line)["status"] == "pass"
    assert verdict(line, saturate)["status"] == "wrong_value"


def test_shape_dtype_and_modified_inputs():
    assert verdict(CONV, lambda o, _: o.update(y=o["y"][..., 1:]))["status"] == "wrong_shape"
    assert verdict(CONV, dtypes={"y": "float64"})["status"] == "wrong_dtype"
    assert verdict(CONV, modified=("w",))["status"] == "input_modified"


def test_a_dtype_outside_the_spec_still_has_its_values_judged():
    line = "prelu x=2x3 w=3 dtype=float64"
    assert verdict(line)["status"] == "accepted_invalid"
    assert verdict(line, lambda o, _: o.update(y=o["y"] + 1))["status"] == "wrong_value"


@pytest.mark.parametrize(
    ("line", "raised", "status"),
    [
        ("prelu x=2x3 w=3 dtype=int32", ["TypeError"], "pass"),
        ("prelu x=2x3 w=3 dtype=int32", ["Special", "TypeError"], "pass"),
        ("prelu x=2x3 w=3 dtype=int32", ["ValueError"], "wrong_error"),
        ("prelu x=2x3 w=3 x_type=list", ["ValueError"], "wrong_error"),
        ("prelu x=2x3 w=1x3", ["TypeError"], "wrong_error"),
        ("prelu x=2x3 w=2", ["RuntimeError"], "pass"),
        (f"{CONV} stride=0", ["RuntimeError"], "pass"),
        (f"{CONV} stride=0", ["MemoryError"], "wrong_error"),
        (f"{CONV} stride=0", ["UnboundLocalError", "NameError"], "wrong_error"),
        ("conv x=1x1x5 w=1x1x2 pad=-1", ["AttributeError"], "wrong_error"),
        (f"{CONV} stride=0", ["TimeoutExpired"], "wrong_error"),
        ("conv x=1x1x5 w=1x1x2 pad=-1", ["RuntimeError"], "pass"),
        (CONV, ["RuntimeError"], "refused_valid"),
    ],
)
def test_refusals(line, raised, status):
    row = refusal(line, *raised)
    assert (row["status"], row["error"]) == (status, raised[0])


@pytest.mark.parametrize("line", [CONV, f"{CONV} stride=0", "conv x=1x1x5 w=1x1x2 pad=-1"])
@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: device-side assert triggered",
        "INTERNAL: failed to synchronize: CUDA_ERROR_ILLEGAL_ADDRESS",
        "cuDNN error: CUDNN_STATUS_EXECUTION_FAILED",
        "HIP error: unknown error",
        "Command './kernel' died with <Signals.SIGSEGV: 11>.",
        "vkQueueSubmit failed: VK_ERROR_DEVICE_LOST",
        "exception: access violation reading 0x00000000",
    ],
)
def test_a_device_fault_is_a_crash_and_never_a_refusal(line, message):
    assert refusal(line, "RuntimeError", message=message)["status"] == "crash"


@pytest.mark.parametrize(
    "message",
    [
        "cuDNN error: CUDNN_STATUS_BAD_PARAM",
        "the CUDA kernel needs a positive stride",
        "CUDA error: invalid argument",
        "illegal memory format",
    ],
)
def test_a_device_may_refuse(message):
    assert refusal(f"{CONV} stride=0", "RuntimeError", message=message)["status"] == "pass"


@pytest.mark.parametrize(
    ("shape", "status"),
    [((1, 1, 0), "pass"), ((1, 1, 2), "accepted_invalid"), ((0,), "accepted_invalid")],
)
def test_an_oversized_kernel_may_give_nothing_but_not_something(shape, status):
    case = parse_case("conv x=1x1x2 w=1x1x3")
    returned = Returned({"y": np.zeros(shape)}, {"y": "float32"})
    assert judge(case, make_inputs(case), returned)["status"] == status


@pytest.mark.parametrize(
    ("index", "words"),
    [
        (np.s_[..., -1], "only in the last column"),
        (np.s_[:, 16:], "only in the last 3 of 19 channels"),
        (np.s_[1], "only in batch item 1"),
        (np.s_[:, :, ::5], "only in the border"),
        (np.s_[:, ::2], "scattered"),
        (np.s_[:], "every element"),
    ],
)
def test_where_the_errors_lie(index, words):
    wrong = np.zeros((3, 19, 6, 5), bool)
    wrong[index] = True
    assert words in locate("y", wrong)


@pytest.mark.parametrize("call", [CONV, "conv_transpose x=2x4x6x5 w=4x3x3x3", "prelu x=4x3x9 w=3"])
def test_a_backward_pass_that_swallows_an_overflow_fails(call):
    line = f"{call} grad=yes data=special_dy"

    def swallow(outputs, inputs):
        tamed = inputs | {"dy": np.nan_to_num(inputs["dy"], posinf=0, neginf=0)}
        outputs.update(expect(parse_case(line), tamed).values)

    assert verdict(line)["status"] == "pass"
    assert "dx" in verdict(line, swallow)["output"]


@pytest.mark.parametrize(("corner", "status"), [(0, "pass"), (2, "wrong_value")])
def test_an_infinite_dy_may_meet_the_padding_but_no_other_filter(corner, status):
    case = parse_case("conv x=1x1x4 w=3x1x3 pad=1 grad=yes data=special_dy")
    inputs = make_inputs(case) | {"dy": np.ones((1, 3, 4))}
    inputs["dy"][0, 0, 0] = np.inf
    outputs = expect(case, inputs).values
    outputs["dw"][corner, 0, 0] = np.nan
    assert (
        judge(case, inputs, Returned(outputs, dict.fromkeys(outputs, "float32")))["status"]
        == status
    )


def test_an_allowed_answer_that_is_too_large_for_its_dtype_may_be_infinite():
    case = parse_case("conv x=1x1x2 w=1x1x2 pad=1:0 dtype=float16 data=special_w")
    inputs = {"x": np.array([[[400.0, 1.0]]]), "w": np.array([[[np.nan, -400.0]]])}
    statuses = [
        judge(case, inputs, Returned({"y": np.array([[[y, NAN]]])}, {"y": "float16"}))["status"]
        for y in (NAN, -INF, INF)
    ]
    assert statuses == ["pass", "pass", "wrong_value"]


def test_a_wrong_product_of_small_integers_is_no_loss_of_precision():
    def add_both_slopes(outputs, inputs):
        outputs["dx"] += np.where(inputs["x"] == 0, inputs["dy"], 0)

    assert "diagnosis" not in verdict("prelu x=1x2x4099 w=2 grad=yes", add_both_slopes)
