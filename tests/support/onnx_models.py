"""Small ONNX models for tests. Importing this skips a test module if ONNX is missing."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
helper, FLOAT = onnx.helper, onnx.TensorProto.FLOAT
node = helper.make_node


def value(name, shape=None, kind=FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def constant(name, values):
    return node("Constant", [], [name], value=onnx.numpy_helper.from_array(np.array(values)))


def build(nodes, x, dtype="float32", opset=19, functions=(), **weights):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    tensors = [onnx.numpy_helper.from_array(np.ones(s, dtype), k) for k, s in weights.items()]
    ends = [value("x", x, kind)], [value(nodes[-1].output[0], None, kind)]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("mine", 1)]
    graph = helper.make_graph(nodes, "test", *ends, tensors)
    return helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=10)


def small_net(x=(1, 2, 6, 6)):
    nodes = [
        node("Conv", ["x", "w"], ["a"], "first", pads=[1] * 4),
        node("PRelu", ["a", "slope"], ["b"], "act"),
        node("Conv", ["b", "w"], ["c"], "twin", pads=[1] * 4),
        node("Conv", ["c", "w"], ["y"], "down", strides=[2, 2]),
    ]
    return build(nodes, x, w=(x[1], x[1], 3, 3), slope=(x[1], 1, 1))
