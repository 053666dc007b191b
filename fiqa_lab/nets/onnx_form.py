"""Rewrites a recogniser's ONNX graph into one form: floats [N, 3, H, W] to a raw embedding."""

from collections.abc import Iterable, Iterator

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.DOUBLE)


def shape_of(value: onnx.ValueInfoProto) -> list[int | None]:
    """``None`` where a size is free."""
    return [
        dim.dim_value if dim.dim_value > 0 else None for dim in value.type.tensor_type.shape.dim
    ]


def drop_weight_inputs(model: onnx.ModelProto) -> None:
    """Old exporters list the weights among the inputs too."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 4)  # before which they had to be


def to_single_precision(graph: GraphProto) -> None:
    """Half precision is slow on a processor, and too coarse for gradients."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type in OTHER_FLOATS:
            values = numpy_helper.to_array(tensor).astype("f4")
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i in OTHER_FLOATS:
            attribute.i = TensorProto.FLOAT
        if attribute.HasField("g"):
            to_single_precision(attribute.g)
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type in OTHER_FLOATS:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    del graph.value_info[:]


def to_channels_first(graph: GraphProto) -> None:
    """Gives a graph that takes [N, H, W, 3] an input of [N, 3, H, W]."""
    image = graph.input[0]
    count, height, width, _ = shape_of(image)
    name = f"{image.name}/channels_first"
    graph.node.insert(0, helper.make_node("Transpose", [name], [image.name], perm=[0, 2, 3, 1]))
    shape = [count or "n", 3, height, width]
    image.CopyFrom(helper.make_tensor_value_info(name, image.type.tensor_type.elem_type, shape))


def _read_by(nodes: Iterable[NodeProto]) -> Iterator[str]:
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:  # a branch or a loop reads from outside itself
            yield from _read_by(attribute.g.node)


def makers(graph: GraphProto, tensor: str) -> list[NodeProto]:
    """The nodes that a tensor depends on, in the graph's order."""
    needed, found = {tensor}, []
    for node in reversed(graph.node):
        if needed & set(node.output):
            needed.update(_read_by([node]))
            found.append(node)
    return found[::-1]


def keep_output(graph: GraphProto, embedding: str, length: str | None = None) -> None:
    """Leaves ``embedding`` as the one output, times ``length`` if that comes apart from it."""
    if length:
        graph.initializer.append(numpy_helper.from_array(np.array([-1, 1]), f"{length}/shape"))
        graph.node.extend(
            [
                helper.make_node("Flatten", [embedding], [f"{embedding}/row"]),
                helper.make_node("Reshape", [length, f"{length}/shape"], [f"{length}/column"]),
                helper.make_node(
                    "Mul", [f"{embedding}/row", f"{length}/column"], [f"{embedding}/raw"]
                ),
            ]
        )
        embedding = f"{embedding}/raw"
    nodes = makers(graph, embedding)
    del graph.node[:], graph.output[:]
    graph.node.extend(nodes)
    graph.output.append(helper.make_tensor_value_info(embedding, TensorProto.FLOAT, None))
