"""Counts the weights of an ONNX graph, and the multiply-adds of one run of it.

``counting.py`` says what is counted. The shapes of the graph's tensors are found by running it,
since ONNX's own inference of shapes gives up at the reshapes that most exporters write.
"""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx

from fiqa_lab.core.graph import open_session

COUNTED_OPERATORS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
#: Matches the other operators that multiply matrices, or that hold graphs of their own.
UNCOUNTED_OPERATOR = re.compile("Conv|Gemm|MatMul|Attention|Einsum|LSTM|GRU|RNN|^(If|Loop|Scan)$")
FLOAT_TYPES = (
    onnx.TensorProto.FLOAT,
    onnx.TensorProto.FLOAT16,
    onnx.TensorProto.BFLOAT16,
    onnx.TensorProto.DOUBLE,
)
#: The inputs of ``BatchNormalization`` from this position on are statistics, and not parameters.
FIRST_STATISTIC = 3


class GraphCount(NamedTuple):
    """The number of a graph's parameters, and of the multiply-adds in one run."""

    parameters: int
    multiply_adds: int


class UncountableGraph(Exception):
    """A graph cannot be counted. The message is a clause that says why."""


def count_graph(graph: bytes, inputs: Mapping[str, np.ndarray]) -> GraphCount:
    """Returns the counts for one run of a serialised graph on these inputs.

    Raises:
        UncountableGraph: If a count could be wrong.
    """
    model = onnx.load_from_string(graph)
    for node in model.graph.node:
        is_unknown = node.domain not in ("", "ai.onnx") or UNCOUNTED_OPERATOR.search(node.op_type)
        if is_unknown and node.op_type not in COUNTED_OPERATORS:
            raise UncountableGraph(f"its ONNX operator {node.op_type} cannot be counted")
    for value in model.graph.input:
        dimensions = value.type.tensor_type.shape.dim
        # Such a graph is given copies to fill its batch, and their work is not that of one face.
        if value.name in inputs and len(dimensions) > 1 and dimensions[0].dim_value > 1:
            raise UncountableGraph("its ONNX graph takes only whole batches of a fixed size")
    parameters = _parameter_count(model.graph)
    layers = [node for node in model.graph.node if node.op_type in COUNTED_OPERATORS]
    names = {name for node in layers for name in (*node.input[:2], node.output[0])}
    shapes = _shapes_in_a_run(model, sorted(names), inputs)
    return GraphCount(parameters, sum(_multiply_adds(node, shapes) for node in layers))


def _parameter_count(graph: onnx.GraphProto) -> int:
    """Returns how many floating-point weights the graph's nodes read."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    names_read: set[str] = set()
    for node in graph.node:
        if node.op_type == "Constant":
            tensors[node.output[0]] = node.attribute[0].t
        elif node.op_type == "Identity" and node.input[0] in tensors:
            # An exporter stores two equal tensors once, and gives the second its name like this.
            tensors[node.output[0]] = tensors[node.input[0]]
        elif node.op_type == "DequantizeLinear" and node.input[0] in tensors:
            dimensions = tensors[node.input[0]].dims  # of weights that are stored as integers
            tensors[node.output[0]] = onnx.TensorProto(dims=dimensions, data_type=FLOAT_TYPES[0])
        elif node.op_type == "BatchNormalization":
            names_read.update(node.input[:FIRST_STATISTIC])
        else:
            names_read.update(node.input)
    weights = [tensors[name] for name in names_read & tensors.keys()]
    # A tensor without dimensions is a constant in a formula.
    return sum(
        math.prod(tensor.dims)
        for tensor in weights
        if tensor.dims and tensor.data_type in FLOAT_TYPES
    )


def _shapes_in_a_run(
    model: onnx.ModelProto, names: list[str], inputs: Mapping[str, np.ndarray]
) -> dict[str, list[int]]:
    """Runs the model, and returns the shapes of the named tensors. This changes ``model``."""
    if not names:
        return {}
    outputs = [f"shape of {name}" for name in names]
    for name, output in zip(names, outputs, strict=True):
        model.graph.node.append(onnx.helper.make_node("Shape", [name], [output]))
        model.graph.output.add().name = output
    shapes = open_session(model.SerializeToString(), threads=1).run(outputs, dict(inputs))
    return {name: shape.tolist() for name, shape in zip(names, shapes, strict=True)}


def _multiply_adds(node: onnx.NodeProto, shapes: Mapping[str, list[int]]) -> int:
    """Returns the multiply-adds of one of the ``COUNTED_OPERATORS``."""
    first = shapes[node.input[0]]
    second = shapes[node.input[1]]
    output = shapes[node.output[0]]
    if node.op_type == "MatMul":
        return math.prod(output) * first[-1]
    if node.op_type == "Gemm":  # Either matrix may be transposed, but the output is [M, N].
        return math.prod(first) * output[1]
    kernel_size = math.prod(second[1:])
    if kernel_size == 1:  # It only scales each channel. ``prelu.py`` writes activations this way.
        return 0
    return math.prod(first if node.op_type == "ConvTranspose" else output) * kernel_size
