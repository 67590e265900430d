"""Working out the shape of every tensor in an ONNX model, without running it."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from copy import deepcopy
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from opconform.case import shape_text
from opconform.errors import UsageError, unknown
from opconform.models.layers import RELATED
from opconform.models.onnx_graph import SMALL, graphs, subgraphs
from opconform.reference.call import Shape

#: From a tensor's name to its TypeProto.
Types = MutableMapping[str, Any]


def shape_of(types: Types, name: str) -> Shape | None:
    if name not in types or not types[name].tensor_type.HasField("shape"):
        return None
    dims = types[name].tensor_type.shape.dim
    known = all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims)
    return tuple(dim.dim_value for dim in dims) if known else None


def types_in(graph: Any, outer: Types) -> Types:
    own = {value.name: value.type for value in (*graph.output, *graph.value_info, *graph.input)}
    own |= {t.name: helper.make_tensor_type_proto(t.data_type, t.dims) for t in graph.initializer}
    return ChainMap(own, outer)


def set_sizes(
    model: Any, dims: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> list[str]:
    """Fix the inputs' sizes. Returns what is still open, with the option that would set it."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = {
        value.name: value.type.tensor_type
        for value in model.graph.input
        if value.name not in weights and value.type.HasField("tensor_type")
    }
    declared = [
        dim
        for graph in graphs(model.graph)
        for value in (*graph.input, *graph.output, *graph.value_info)
        for dim in value.type.tensor_type.shape.dim
    ]
    names = dict.fromkeys(dim.dim_param for dim in declared if dim.dim_param)
    for name in dims.keys() - names.keys():
        if not names:
            raise UsageError(f"the model has no named dimensions, so {name!r} cannot be set")
        raise unknown("dimension", name, names)
    if min((*dims.values(), *(n for shape in shapes.values() for n in shape)), default=1) < 1:
        raise UsageError("a dimension must be at least 1")
    sizes = dict(dims)
    for name, shape in shapes.items():
        if name not in inputs:
            raise unknown("input", name, inputs)
        _set_shape(name, inputs[name], tuple(shape), sizes)
    for dim in declared:
        if dim.dim_param in sizes:
            dim.dim_value = sizes[dim.dim_param]
        elif dim.HasField("dim_value") and dim.dim_value < 0:  # Some exporters' "any size".
            dim.ClearField("dim_value")

    wanted = []
    for name, tensor in inputs.items():
        spelt = [dim.dim_param or dim.dim_value or "?" for dim in tensor.shape.dim]
        if "?" in spelt or not tensor.HasField("shape"):
            wanted.append(f"--shape {name}={'x'.join(map(str, spelt)) or 'SHAPE'}")
        else:
            wanted += [f"--dim {dim}=N" for dim in spelt if isinstance(dim, str)]
    return list(dict.fromkeys(wanted))


def _set_shape(name: str, tensor: Any, shape: Shape, sizes: dict[str, int]) -> None:
    if not tensor.HasField("shape"):
        tensor.shape.dim.extend(onnx.TensorShapeProto.Dimension() for _ in shape)
    dims = tensor.shape.dim
    spelt = "x".join(str(sizes.get(d.dim_param, d.dim_param) or d.dim_value or "?") for d in dims)
    fixed = [
        sizes.setdefault(d.dim_param, n) if d.dim_param else d.dim_value
        for d, n in zip(dims, shape, strict=False)
    ]
    if len(dims) != len(shape) or any(0 < m != n for m, n in zip(fixed, shape, strict=True)):
        raise UsageError(f"the input {name} is {spelt}, so it cannot be {shape_text(shape)}")
    for dim, n in zip(dims, shape, strict=True):
        dim.dim_value = n


def infer(model: Any, trust_declared: bool) -> Any:
    """The model with all the shapes that follow from its inputs.

    The shapes that it declares may date from other input sizes, so they come last: for the
    outputs of operators that ONNX does not know, for instance.
    """
    declared = {}
    for graph in graphs(model.graph):
        declared |= {v.name: deepcopy(v.type) for v in (*graph.value_info, *graph.output)}
        graph.ClearField("value_info")
        for value in graph.output:
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    while True:
        try:
            model = onnx.shape_inference.infer_shapes(model)
        except (
            onnx.shape_inference.InferenceError,
            onnx.checker.ValidationError,
            ValueError,
        ) as error:
            raise UsageError(f"the model is not valid ONNX: {error}") from None
        if _fold(model.graph, {}, {}, opsets):
            continue
        if not (trust_declared and _restore_first(model.graph, declared)):
            return model


def _fold(graph: Any, outer: Types, known: Mapping[str, Any], opsets: dict[str, int]) -> bool:
    """Turn the arithmetic on shapes into constants, which ONNX's inference can see through."""
    types, values, folded = types_in(graph, outer), dict(known), False
    for value in graph.input:
        values.pop(value.name, None)
    values |= {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        inner = [_fold(subgraph, types, values, opsets) for _, subgraph in subgraphs(node)]
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            values[node.output[0]] = node.attribute[0].t
        elif not inner and (tensor := _evaluate(node, types, values, opsets)):
            values[node.output[0]], folded = tensor, True
            node.CopyFrom(helper.make_node("Constant", [], node.output, node.name, value=tensor))
        folded |= any(inner)
    return folded


def _evaluate(node: Any, types: Types, values: Mapping[str, Any], opsets: dict[str, int]) -> Any:
    """A node's output, if it is a small constant."""
    if len(node.output) != 1 or RELATED.search(node.op_type):
        return None
    names = list(filter(None, node.input))
    measured = shape_of(types, names[0]) if names and node.op_type in ("Shape", "Size") else None
    if measured is None and not all(
        name in values and not values[name].data_location for name in names
    ):
        return None
    shape = shape_of(types, node.output[0])
    if shape is None or prod(shape) > SMALL:
        return None
    try:
        if measured is None:
            feeds = {name: numpy_helper.to_array(values[name]) for name in names}
        else:
            feeds = {names[0]: np.broadcast_to(False, measured)}
        ends = (
            [helper.make_empty_tensor_value_info(n) for n in side] for side in (feeds, node.output)
        )
        evaluator = ReferenceEvaluator(helper.make_graph([node], "fold", *ends), opsets)
        with np.errstate(all="ignore"):
            return numpy_helper.from_array(np.asarray(evaluator.run(None, feeds)[0]))
    except Exception:  # An operator that the evaluator lacks leaves its shapes unknown.
        return None


def _restore_first(graph: Any, declared: Types) -> bool:
    """Give the first tensor that inference has left open the shape that the model declares."""
    types = types_in(graph, {})
    for node in graph.node:
        if any(_restore_first(subgraph, declared) for _, subgraph in subgraphs(node)):
            return True
        for name in node.output:
            if shape_of(types, name) is None and shape_of(declared, name) is not None:
                (types[name] if name in types else graph.value_info.add(name=name).type).CopyFrom(
                    declared.pop(name)
                )
                return True
    return False
