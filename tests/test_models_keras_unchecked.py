"""Keras layers that are quantised or hidden are listed, and never checked as something else."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from opconform.models import find_layers

tf = pytest.importorskip("tensorflow")
keras = pytest.importorskip("keras")
layers = keras.layers

PLAIN = "conv x=1x2x4x4 w=2x2x1x1 pad=valid bias=yes layout=channels_last"


def found(*parts):
    net = keras.Sequential([keras.Input((4, 4, 2)), *parts], name="net")
    return {
        layer.name.removeprefix("net/"): layer.note or str(layer.case) for layer in find_layers(net)
    }


def conv(name="conv", **arguments):
    return layers.Conv2D(2, 1, name=name, **arguments)


@pytest.mark.parametrize("method", ["call", "convolution_op"])
def test_a_subclass_that_computes_in_its_own_way(method):
    def mirrored(self, inputs, *rest):
        return getattr(layers.Conv2D, method)(self, keras.ops.flip(inputs, 1), *rest)

    def call(self, inputs):
        return mirrored(self, inputs)

    own = type("Own", (layers.Conv2D,), {method: call if method == "call" else mirrored})
    renamed = type("Renamed", (layers.Conv2D,), {})
    assert found(own(2, 1, name="own"), renamed(2, 1, name="renamed")) == {
        "own": f"Own has its own {method}",
        "renamed": PLAIN,
    }


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: keras.ops.conv(x, w),
        lambda x, w: keras.ops.depthwise_conv(x, w),
        lambda x, w: tf.nn.conv2d(x, w, 1, "VALID"),
        tf.function(lambda x, w: tf.nn.conv2d(x, w, 1, "VALID"), autograph=False),
    ],
)
def test_a_convolution_inside_a_layer_of_ones_own(function):
    class Block(keras.Layer):
        def call(self, x):
            return function(x, keras.ops.ones((1, 1, 2, 2)))

    profiler = sys.getprofile()
    listed = found(conv(), Block(name="block"))
    assert listed.pop("block").startswith("it calls ")
    assert listed == {"conv": PLAIN}
    assert sys.getprofile() is profiler


def test_a_layer_that_the_model_does_not_track():
    hidden = layers.PReLU()
    hidden.build((1, 4, 4, 2))
    assert "PReLU.call" in found(layers.Lambda(lambda x: hidden(x), name="f"))["f"]


def test_layers_after_a_quantiser():
    rounding = layers.Lambda(lambda x: tf.quantization.fake_quant_with_min_max_args(x))
    listed = found(conv("before"), rounding, conv("after"))
    assert listed["before"] == PLAIN
    assert listed["after"].startswith("it may be quantised: it follows fake_quant")


def test_a_quantised_policy_on_another_layer_leaves_a_convolution_as_it_is():
    dense = layers.Dense(2)
    dense.build((1, 4, 4, 2))
    dense.quantize("int8")
    assert found(dense, conv()) == {"conv": PLAIN}


def test_a_convolution_with_a_quantised_policy():
    class Integer(layers.Conv2D):
        quantization_mode = "int8"

        def quantized_call(self, inputs):
            return self.call(inputs)

    assert found(Integer(2, 1, name="conv")) == {"conv": "it is quantised: its policy is int8"}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_mixed_precision_is_checked_in_the_type_that_it_computes_in(dtype):
    policy = f"mixed_{dtype}"
    listed = found(conv(dtype=policy), layers.PReLU(shared_axes=(1, 2), dtype=policy, name="act"))
    assert listed == {
        "conv": PLAIN.replace("layout", f"dtype={dtype} layout"),
        "act": f"prelu x=1x2x4x4 w=2 dtype={dtype} layout=channels_last",
    }


ON_ANOTHER_BACKEND = """
import keras, numpy, {backend}
from opconform.models import find_layers

w = keras.ops.ones((4, 4, 1, 1))
convolve = {function}
net = keras.Sequential([keras.layers.Conv2D(2, 1), keras.layers.Lambda(convolve, (4, 4, 2))])
print([bool(layer.note) for layer in find_layers(net, numpy.ones((1, 4, 4, 2), "float32"))])
"""


@pytest.mark.parametrize(
    ("backend", "function"),
    [
        ("torch", "lambda x: torch.conv2d(x, w)"),
        ("jax", "jax.jit(lambda x: jax.lax.conv(x, w, (1, 1), 'VALID'))"),
    ],
)
def test_keras_on_its_other_backends(backend, function):
    if not find_spec(backend):
        pytest.skip(f"{backend} is not installed")
    command = [sys.executable, "-c", ON_ANOTHER_BACKEND.format(backend=backend, function=function)]
    environment = os.environ | {"KERAS_BACKEND": backend}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.stdout.strip() == "[False, True]", done.stderr


def test_an_activation_that_halves_the_channels():
    assert found(conv(activation=lambda y: y[..., :1])) == {"conv": PLAIN}
