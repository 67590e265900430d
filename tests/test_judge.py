"""Both sides of each rule of judgement."""

import ml_dtypes  # noqa: F401  Teaches NumPy the name "bfloat16".
import numpy as np
import pytest

from opconform import parse_case
from opconform.inputs import expect, make_inputs
from opconform.judge.location import locate
from opconform.judge.outcome import Raised, Returned
from opconform.judge.verdict import judge
from opconform.reference.bounds import agrees
from opconform.reference.formats import FORMATS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
CONV = "conv x=2x4x6x5 w=3x4x3x3 pad=1 bias=yes"


def verdict(line, edit=lambda outputs, inputs: None, **changes):
    """The row for correctly rounded outputs, after `edit` has had its way with them."""
    case = parse_case(line)
    inputs = make_inputs(case)
    expected = expect(case, inputs)
    dtypes = {name: dtype for name, (_, dtype) in expected.outputs.items()}
    outputs = {k: np.array(v.astype(dtypes[k]), float) for k, v in expected.values.items()}
    edit(outputs, inputs)
    row = judge(case, inputs, Returned(outputs, dtypes)._replace(**changes))
    if row["status"] in ("pass", "wrong_value"):  # The portable form must give the same verdict.
        fits = (
            np.any([agrees(a, *pair) for pair in expected.answers(k)], axis=0).all()
            for k, a in outputs.items()
        )
        assert all(fits) == (row["status"] == "pass")
    return row


def refusal(line, *types):
    case = parse_case(line)
    return judge(case, make_inputs(case), Raised((*types, "Exception"), "no"))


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


@pytest.mark.parametrize(("line", "status"), [(CONV, "pass"), (f"{CONV} stride=2", "wrong_value")])
def test_exact_data_may_be_slightly_off_only_where_a_transform_applies(line, status):
    row = verdict(line, lambda outputs, _: outputs.update(y=outputs["y"] + 1e-4))
    assert row["status"] == status
    assert row.get("convention", "algorithm=winograd_or_fft") == "algorithm=winograd_or_fft"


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
        ("conv x=1x1x5 w=1x1x2 pad=-1", ["RuntimeError"], "pass"),
        (CONV, ["RuntimeError"], "refused_valid"),
    ],
)
def test_refusals(line, raised, status):
    row = refusal(line, *raised)
    assert (row["status"], row["error"]) == (status, raised[0])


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
