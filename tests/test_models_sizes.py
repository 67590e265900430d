"""Checking a model at several input sizes."""

import numpy as np
import pytest
from onnx_models import build, node, value

from opconform.errors import UsageError
from opconform.models import find_layers


def net():
    return build([node("PRelu", ["x", "s"], ["y"])], ("N", 2, "T"), s=1)


def sizes(model, **given):
    return {layer.label: layer.case.x for layer in find_layers(model, **given)}


@pytest.mark.parametrize("several", [[4, 5], (4, 5, 4), range(4, 6), np.array([4, 5])])
def test_each_size_is_a_layer_with_its_label(several):
    found = sizes(net(), dims={"N": np.int64(1), "T": several})
    assert found == {"y [T=4]": (1, 2, 4), "y [T=5]": (1, 2, 5)}


def test_dimensions_are_combined_in_every_way():
    found = sizes(net(), dims={"N": [1, 3], "T": [4, 5]})
    assert found == {f"y [N={n} T={t}]": (n, 2, t) for n in (1, 3) for t in (4, 5)}


def test_whole_shapes_give_only_those_combinations():
    found = sizes(net(), shapes={"x": [(1, 2, 4), [3, 2, 5]]})
    assert found == {"y [x=1x2x4]": (1, 2, 4), "y [x=3x2x5]": (3, 2, 5)}
    assert sizes(net(), shapes={"x": [1, 2, 4]}) == {"y": (1, 2, 4)}


def test_inputs_that_share_a_dimension_pair_up_and_none_is_dropped():
    model = net()
    model.graph.input.append(value("mask", ("T",)))
    x = [(1, 2, 4), (1, 2, 5)]
    assert list(sizes(model, shapes={"x": x, "mask": [(5,), (4,)]}).values()) == x
    with pytest.raises(UsageError, match="mask is 4, so it cannot be 6"):
        find_layers(model, shapes={"x": x, "mask": [(4,), (5,), (6,)]})
    with pytest.raises(UsageError, match="cannot be 1x2x4"):
        find_layers(net(), dims={"T": [4, 6]}, shapes={"x": x[0]})


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"dims": {"T": []}}, "T is given an empty list"),
        ({"dims": {"T": "100"}}, "dimension T is '100'; expected a whole number"),
        ({"dims": {"T": [4, 2.5]}}, "dimension T is 2.5"),
        ({"dims": {"T": [[4, 5]]}}, r"dimension T is \[4, 5\]"),
        ({"dims": {"T": None}}, "dimension T is None"),
        ({"dims": {"T": True}}, "dimension T is True"),
        ({"dims": {"T": [4, 0]}}, "T is 0; it must be at least 1"),
        ({"dims": {"T": 2**70}}, "at most"),
        ({"dims": {2: 4}}, "keys are names"),
        ({"dims": ["T", 4]}, "expected a dict"),
        ({"dims": {"N": range(1, 21), "T": range(1, 21)}}, "400 combinations"),
        ({"shapes": {"x": "1x2x4"}}, "shape of x is '1x2x4'"),
        ({"shapes": {"x": 4}}, "shape of x is 4"),
        ({"shapes": {"x": (1, 2, [4, 5])}}, "or a list of shapes"),
        ({"shapes": {"x": (1, 2, None)}}, "an axis of x is None"),
        ({"shapes": {"x": []}}, "cannot be scalar"),
        ({"shapes": {"x": [(1, 2, 4), (1, 3, 4)]}}, "cannot be 1x3x4"),
    ],
)
def test_a_bad_size_is_named(given, words):
    with pytest.raises(UsageError, match=words) as raised:
        find_layers(net(), **given)
    assert "damaged" not in str(raised.value)
