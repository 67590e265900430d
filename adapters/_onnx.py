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


def onnx_nodes(case: Case, **attributes: Any) -> list[Any]:
    operands, nodes = list(case.operands), []
    if case.stride:
        attributes |= {"strides": case.stride, "dilations": case.dilation, "group": case.groups}
        if case.transposed:
            attributes |= {"output_padding": case.output_pad}
        if case.pad_mode != "zeros":
            pads = np.array([0, 0, *case.before, 0, 0, *case.after], "int64")
            nodes = [
                helper.make_node("Constant", [], ["pads"], value=numpy_helper.from_array(pads)),
                helper.make_node("Pad", ["x", "pads"], ["padded"], mode=NUMPY_MODES[case.pad_mode]),
            ]
            operands = ["padded", *operands[1:]]
        elif isinstance(case.pad, str):
            attributes |= {"auto_pad": AUTO_PAD[case.pad]}
        else:
            attributes |= {"pads": case.before + case.after}
    return [*nodes, helper.make_node(OP_TYPES[case.op], operands, ["y"], **attributes)]


def slope_shape(case: Case) -> tuple[int, ...]:
    """PRelu aligns its slope with the last axes, so exporters give it trailing axes of 1."""
    return case.w + (1,) * case.rank if case.x or case.w != (1,) else ()
