"""A case as ONNX nodes, from x, w and bias to y. Exported vectors hold the same ones."""

from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from opconform.adapters._padding import NUMPY_MODES
from opconform.cases.case import Case

#: ONNX's names for our operators and paddings, for writing models and for reading them.
OP_TYPES = {
    "conv": "Conv",
    "conv_transpose": "ConvTranspose",
    "prelu": "PRelu",
    "max_pool": "MaxPool",
    "avg_pool": "AveragePool",
    "pad": "Pad",
}
AUTO_PAD = {"same": "SAME_UPPER", "same_lower": "SAME_LOWER", "valid": "VALID"}
#: The first with circular padding and dilated averages. ONNX Runtime loads it from 1.15 on.
OPSET = 19


def onnx_nodes(case: Case, **attributes: Any) -> list[Any]:
    if case.op == "pad":
        return _pad_nodes(case, "y")
    operands, nodes = list(case.operands), []
    if case.stride:
        attributes |= {"strides": case.stride}
        if case.op != "avg_pool" or set(case.dilation) != {1}:  # It has none before opset 19.
            attributes |= {"dilations": case.dilation}
        if case.op in ("max_pool", "avg_pool"):
            attributes |= {"kernel_shape": case.kernel, "ceil_mode": int(case.ceil)}
        else:
            attributes |= {"group": case.groups}
        if case.transposed:
            attributes |= {"output_padding": case.output_pad}
        if case.count_pad:
            attributes |= {"count_include_pad": 1}
        if case.pad_mode != "zeros":
            nodes, operands = _pad_nodes(case, "padded"), ["padded", *operands[1:]]
        elif isinstance(case.pad, str) and not (case.pad == "valid" and case.ceil):
            attributes |= {"auto_pad": AUTO_PAD[case.pad]}
        else:
            attributes |= {"pads": case.before + case.after}
    return [*nodes, helper.make_node(OP_TYPES[case.op], operands, ["y"], **attributes)]


def _pad_nodes(case: Case, output: str) -> list[Any]:
    constants = {"pads": np.array([0, 0, *case.before, 0, 0, *case.after], "int64")}
    if case.value != 0:
        constants["value"] = np.array(case.value).astype(case.dtype)
    nodes = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))
        for name, array in constants.items()
    ]
    mode = NUMPY_MODES.get(case.pad_mode, "constant")
    return [*nodes, helper.make_node("Pad", ["x", *constants], [output], mode=mode)]


def opset(case: Case) -> int:
    """Only from 22 on do windows take bfloat16, and does ceil drop one that starts too late."""
    dropped = case.ceil and max(case.window.leftover) > 0
    return 22 if case.dtype == "bfloat16" or dropped else OPSET


def slope_shape(case: Case) -> tuple[int, ...]:
    """PRelu aligns its slope with the last axes, so exporters give it trailing axes of 1."""
    return case.w + (1,) * case.rank if case.x or case.w != (1,) else ()
