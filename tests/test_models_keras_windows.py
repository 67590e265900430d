"""The pooling and padding layers of Keras models."""

import numpy as np
import pytest

from opconform.cases.inputs import expect
from opconform.models import find_layers

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")
layers, ops = keras.layers, keras.ops

LINE, IMAGE, VOLUME = (2, 7, 3), (2, 6, 7, 3), (1, 4, 6, 5, 2)
MARGINS = ((0, 0), (1, 2), (3, 0), (0, 0))


def found(function):
    net = keras.Sequential([layers.Lambda(function)])
    return [layer.note or str(layer.case) for layer in find_layers(net, np.ones(IMAGE, "float32"))]


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (layers.MaxPooling1D(3), LINE),
        (layers.MaxPooling2D((2, 3), (2, 1), "same"), IMAGE),
        (layers.AveragePooling2D(3, 2, "same"), IMAGE),
        (layers.AveragePooling3D(2, data_format="channels_first"), VOLUME),
        (layers.GlobalAveragePooling1D(), LINE),
        (layers.GlobalMaxPooling2D(keepdims=True), IMAGE),
        (layers.GlobalAveragePooling3D(data_format="channels_first"), VOLUME),
        (layers.ZeroPadding1D((1, 2)), LINE),
        (layers.ZeroPadding2D(((1, 2), (0, 3)), data_format="channels_first"), IMAGE),
        (layers.Cropping1D((1, 2)), LINE),
        (layers.Cropping3D(((1, 0), (1, 2), (0, 1))), VOLUME),
        (lambda x: ops.max_pool(x, 2), IMAGE),
        (lambda x: ops.average_pool(x, (3, 2), 1, "same"), IMAGE),
        (lambda x: ops.pad(x, MARGINS, constant_values=2.5), IMAGE),
        (layers.Lambda(lambda x: ops.pad(x, MARGINS, "reflect")), IMAGE),
    ],
)
def test_a_case_computes_what_its_layer_does(function, shape):
    net = keras.Model(source := keras.Input(shape[1:]), function(source))
    x = np.random.default_rng(0).normal(size=shape).astype("float32")
    (layer,) = find_layers(net, x)
    assert not layer.note
    y = ops.convert_to_numpy(net(x))
    if layer.case.layout == "channels_last":
        x, y = (np.moveaxis(tensor, -1, 1) for tensor in (x, y))
    assert layer.case.x == x.shape
    wanted = expect(layer.case, {"x": x.astype(float)}).values["y"]
    np.testing.assert_allclose(y.squeeze(), wanted.squeeze(), atol=1e-6)


def test_a_causal_convolutions_padding_is_not_another_layer():
    parts = [layers.ZeroPadding1D(1), layers.Conv1D(1, 3, padding="causal")]
    net = keras.Sequential([keras.Input(LINE[1:]), *parts])
    assert [layer.case.op for layer in find_layers(net)] == ["pad", "conv"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.pad(x, ((0, 0), (0, 0), (0, 0), (1, 1))),
        lambda x: ops.pad(ops.cast(x, "int32"), MARGINS),
        lambda x: tf.pad(tf.shape(x), [[0, 1]]),
    ],
)
def test_padding_that_is_no_layer(function):
    assert found(function) == []


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: ops.pad(x, MARGINS, "symmetric"), "mode symmetric"),
        (lambda x: ops.pad(x, 1), "the batch or the channels"),
        (lambda x: tf.pad(x, MARGINS), "it calls pad"),
        (lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"), "it calls max_pool2d"),
        (lambda x: layers.GlobalMaxPooling2D()(x), "it calls GlobalMaxPooling2D.call"),
        (
            lambda x: ops.max_pool(tf.quantization.fake_quant_with_min_max_args(x), 2),
            "it may be quantised",
        ),
    ],
)
def test_a_call_that_no_case_expresses_is_listed(function, words):
    (note,) = found(function)
    assert words in note


def test_pooling_with_a_mask():
    net = keras.Sequential([keras.Input(LINE[1:]), layers.Masking(), layers.GlobalAvgPool1D()])
    assert [layer.note for layer in find_layers(net)] == [
        "the spec does not cover pooling with a mask"
    ]
