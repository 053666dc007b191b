"""Edits that bring a face recogniser's ONNX graph into the one form that we run.

A recogniser turns a face image into a vector, its embedding. In our form, the graph has one input,
of single-precision images ``[N, 3, H, W]``, and one output, the raw embedding (which is not scaled
to unit length). The edits change the graph in place.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

#: The floating-point types other than single precision.
OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.DOUBLE)
#: The first version of the ONNX format in which weights need not be listed among the inputs.
IR_VERSION_WITHOUT_WEIGHT_INPUTS = 4


def declared_shape(value: onnx.ValueInfoProto) -> list[int | None]:
    """Returns the shape of a graph's input or output, with ``None`` for each size that is free."""
    return [
        dim.dim_value if dim.dim_value > 0 else None for dim in value.type.tensor_type.shape.dim
    ]


def drop_weight_inputs(model: onnx.ModelProto) -> None:
    """Takes the weights out of the graph's list of inputs, where old exporters put them."""
    weights = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in weights]
    del model.graph.input[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, IR_VERSION_WITHOUT_WEIGHT_INPUTS)


def to_single_precision(graph: GraphProto) -> None:
    """Converts all half and double precision in a graph to single precision.

    Half precision is slow on a CPU, and too coarse for gradients.
    """
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    # The weights are in ``initializer``, and a node's constant tensor is in an attribute's ``t``.
    for tensor in (*graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type in OTHER_FLOATS:
            values = numpy_helper.to_array(tensor).astype("f4")
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i in OTHER_FLOATS:  # the target type of a Cast
            attribute.i = TensorProto.FLOAT
        if attribute.HasField("g"):  # the inner graph of a branch or a loop
            to_single_precision(attribute.g)
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type in OTHER_FLOATS:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    del graph.value_info[:]  # These optional notes on inner tensors still have the old types.


def to_channels_first(graph: GraphProto) -> None:
    """Makes a graph that takes ``[N, H, W, 3]`` take ``[N, 3, H, W]``, by transposing its input."""
    image = graph.input[0]
    count, height, width, _ = declared_shape(image)
    name = f"{image.name}/channels_first"
    graph.node.insert(0, helper.make_node("Transpose", [name], [image.name], perm=[0, 2, 3, 1]))
    shape = [count or "n", 3, height, width]
    image.CopyFrom(helper.make_tensor_value_info(name, image.type.tensor_type.elem_type, shape))


def _tensors_read_by(nodes: Iterable[NodeProto]) -> Iterator[str]:
    """Yields the names of the nodes' inputs, and of all that their branches and loops read."""
    for node in nodes:
        yield from node.input
        for attribute in node.attribute:
            yield from _tensors_read_by(attribute.g.node)


def nodes_needed_for(graph: GraphProto, tensor: str) -> list[NodeProto]:
    """Returns the nodes that must run to compute the named tensor, in the graph's order."""
    needed_tensors = {tensor}
    needed_nodes = []
    for node in reversed(graph.node):
        if needed_tensors & set(node.output):
            needed_tensors.update(_tensors_read_by([node]))
            needed_nodes.append(node)
    return needed_nodes[::-1]


def keep_output(graph: GraphProto, embedding: str, length: str | None = None) -> None:
    """Makes the embedding the graph's only output, and removes the nodes that it does not need.

    Args:
        graph: The graph to change.
        embedding: The name of the output to keep.
        length: Some graphs scale the embedding to unit length, and give its original norm as a
            second output. For such a graph, this is the name of that second output. The embedding
            is multiplied by the norm, to restore the raw embedding.
    """
    output = embedding
    if length:
        # Append nodes for ``output = rows * column``: the embeddings as [N, D], times their norms
        # as [N, 1]. ONNX refers to tensors by name, so these four strings name the new tensors.
        output = f"{embedding}/raw"
        rows = f"{embedding}/row"
        column = f"{length}/column"
        column_shape = f"{length}/shape"
        graph.initializer.append(numpy_helper.from_array(np.array([-1, 1]), column_shape))
        graph.node.append(helper.make_node("Flatten", [embedding], [rows]))
        graph.node.append(helper.make_node("Reshape", [length, column_shape], [column]))
        graph.node.append(helper.make_node("Mul", [rows, column], [output]))
    nodes = nodes_needed_for(graph, output)
    del graph.node[:]
    del graph.output[:]
    graph.node.extend(nodes)
    graph.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, None))
