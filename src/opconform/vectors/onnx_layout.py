"""ONNX's test-data layout: a model, and a folder of its inputs and output as TensorProto files."""

from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  Teaches NumPy the name "bfloat16".
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from opconform.case import Case
from opconform.reference.call import PAD_MODES, Array, Arrays

OPERATORS = {"conv": "Conv", "conv_transpose": "ConvTranspose", "prelu": "PRelu"}
AUTO_PAD = {"same": "SAME_UPPER", "same_lower": "SAME_LOWER", "valid": "VALID"}


def write_test(folder: Path, case: Case, inputs: Arrays, y: Array) -> None:
    """For a valid forward case in one dtype."""
    if case.op == "prelu":  # ONNX lines a slope up with the last axes.
        inputs = inputs | {"w": inputs["w"].reshape(case.w + (1,) * case.rank if case.x else ())}
    tensors = [
        numpy_helper.from_array(np.asarray(a).astype(case.dtype), name)
        for name, a in (inputs | {"y": y}).items()
    ]
    *given, result = (helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in tensors)
    # The oldest that will do: Pad wraps around from 19 on, and Conv takes bfloat16 from 22 on.
    opsets = [helper.make_opsetid("", 22 if case.dtype == "bfloat16" else 19)]
    graph = helper.make_graph(_nodes(case), case.line, given, [result])
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    onnx.save(helper.make_model_gen_version(graph, opset_imports=opsets), folder / "model.onnx")
    names = [*(f"input_{n}" for n in range(len(given))), "output_0"]
    for name, tensor in zip(names, tensors, strict=True):
        (data / f"{name}.pb").write_bytes(tensor.SerializeToString())


def read_tensor(path: Path) -> NDArray[Any]:
    tensor = onnx.TensorProto.FromString(path.read_bytes())
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError("its data is in another file")
    return np.asarray(numpy_helper.to_array(tensor))


def _nodes(case: Case) -> list[Any]:
    operands, operator = list(case.operands), OPERATORS[case.op]
    if case.op == "prelu":
        return [helper.make_node(operator, operands, ["y"])]
    if case.transposed and (any(case.output_pad) or min(case.after) < 0):
        case = case.explicit  # For `same` here, ONNX's checker and its text give different sizes.
    nodes = []
    attributes: dict[str, Any] = {
        "kernel_shape": case.kernel,
        "strides": case.stride,
        "dilations": case.dilation,
        "group": case.groups,
    }
    if case.transposed:
        attributes["output_padding"] = case.output_pad
    if case.pad_mode != "zeros":
        pads = numpy_helper.from_array(np.array([0, 0, *case.before, 0, 0, *case.after], "int64"))
        nodes = [
            helper.make_node("Constant", [], ["pads"], value=pads),
            helper.make_node("Pad", ["x", "pads"], ["padded"], mode=PAD_MODES[case.pad_mode]),
        ]
        operands[0] = "padded"
    elif isinstance(case.pad, str):
        attributes["auto_pad"] = AUTO_PAD[case.pad]
    else:
        attributes["pads"] = case.before + case.after
    return [*nodes, helper.make_node(operator, operands, ["y"], **attributes)]
