"""The layers of an ONNX model."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import TensorProto, helper

from opconform.case import DTYPE_KEYS, Case, shape_text
from opconform.errors import UsageError
from opconform.models.layers import RELATED, Layer, cropped_to, express, prelu_layer
from opconform.models.onnx_graph import load
from opconform.models.onnx_inputs import set_sizes
from opconform.models.onnx_shapes import Types, infer, shape_of, walk
from opconform.onnx_names import AUTO_PAD, OP_TYPES
from opconform.reference.call import Shape
from opconform.syntax import make_case

STANDARD = ("", "ai.onnx")
OPS = {name: op for op, name in OP_TYPES.items()}
PADDINGS = {name.encode(): pad for pad, name in AUTO_PAD.items()}
DTYPES = {
    TensorProto.FLOAT: "float32",
    TensorProto.FLOAT16: "float16",
    TensorProto.BFLOAT16: "bfloat16",
    TensorProto.DOUBLE: "float64",
}


def onnx_layers(
    source: Any, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> list[Layer]:
    model = load(source)
    wanted = set_sizes(model, dims, shapes)
    model = infer(model, trust_declared=not wanted)
    opset = max(
        (entry.version for entry in model.opset_import if entry.domain in STANDARD), default=0
    )
    layers = []
    for name, _, node, types in walk(model.graph, {}):
        if not RELATED.search(node.op_type):
            continue
        operands = list(filter(None, node.input))
        if node.domain not in STANDARD or node.op_type not in OPS:
            operator = f"{node.domain}.{node.op_type}".lstrip(".")
            layers.append(Layer(name, note=f"the spec does not cover {operator}"))
        elif unsized := [tensor for tensor in operands if shape_of(types, tensor) is None]:
            if wanted:
                raise UsageError(
                    f"the shapes of layer {name} depend on sizes that the model leaves open: "
                    f"give {' '.join(wanted)} (in Python, `dims` or `shapes`)"
                )
            layers.append(Layer(name, note=f"the shape of {unsized[0]} cannot be inferred"))
        else:
            layers.append(_layer(name, node, operands, types, opset))
    return layers


def _layer(name: str, node: Any, operands: list[str], types: Types, opset: int) -> Layer:
    if len(operands) not in (2, 2 + (node.op_type != "PRelu")):
        return Layer(name, note=f"{node.op_type} cannot take {len(operands)} inputs")
    elements = [types[tensor].tensor_type.elem_type for tensor in operands]
    if others := set(elements) - DTYPES.keys():
        return Layer(
            name, note=f"the spec does not cover {TensorProto.DataType.Name(min(others))} tensors"
        )
    dtypes = dict(zip(DTYPE_KEYS, map(DTYPES.get, elements), strict=False))
    x, w, *bias = (shape_of(types, tensor) or () for tensor in operands)
    if node.op_type != "PRelu":
        return express(
            name, lambda: _convolution(node, x, w, bias=next(iter(bias), None), **dtypes)
        )
    if opset < 7 and len(w) == 1:  # Before broadcasting came, a vector ran along the channels.
        w += (1,) * (len(x) - 2)
    return prelu_layer(name, x, w, **dtypes)


def _convolution(node: Any, x: Shape, w: Shape, **arguments: Any) -> Case:
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if tuple(given.get("kernel_shape", w[2:])) != w[2:]:
        raise UsageError(f"kernel_shape is {given['kernel_shape']}, but w is {shape_text(w)}")
    arguments |= {
        "stride": given.get("strides") or 1,
        "dilation": given.get("dilations") or 1,
        "groups": given.get("group", 1),
        "output_pad": given.get("output_padding") or 0,
    }
    op, rank, auto_pad = OPS[node.op_type], len(x) - 2, given.get("auto_pad") or b"NOTSET"
    if auto_pad != b"NOTSET" and auto_pad not in PADDINGS:
        raise UsageError(f"ONNX has no auto_pad {auto_pad!r}")
    pads = given.get("pads") or [0] * 2 * rank
    if len(pads) != 2 * rank:
        raise UsageError(f"pads has {len(pads)} values, but x has {rank} spatial axes")
    if size := given.get("output_shape"):  # It overrides the padding.
        uncropped = make_case(op, x, w, **arguments)
        arguments |= cropped_to(tuple(size[-rank:]), uncropped, auto_pad != b"SAME_UPPER")
    else:
        pairs = list(zip(pads[:rank], pads[rank:], strict=True))
        arguments["pad"] = PADDINGS.get(auto_pad, pairs)
    return make_case(op, x, w, **arguments)
