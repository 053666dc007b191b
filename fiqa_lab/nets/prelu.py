"""Speeds up an ONNX graph on a CPU, by replacing its PReLU activations with equivalent layers.

onnxruntime's PReLU is slow for two reasons. It works on one number at a time, and it does not
support the special memory layout that the convolutions use, so each feature map must be converted
and converted back. ReLU, Add and depthwise convolutions have neither problem.
"""

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper


def with_prelu_rewritten(graph: bytes) -> bytes:
    """Returns a serialised ONNX graph in which the PReLUs that follow a convolution are rewritten.

    A PReLU with a slope ``a`` for each channel equals ``(1 - a) * relu(x) + a * x``. Each of the
    two products becomes a depthwise 1 x 1 convolution. Any other PReLU is left as it is.
    """
    model = onnx.load_from_string(graph)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    conv_outputs = {node.output[0] for node in model.graph.node if node.op_type == "Conv"}

    def scale_channels(x: str, factors: np.ndarray, output: str) -> NodeProto:
        """Returns a node that multiplies each channel of the tensor ``x`` by its own factor."""
        kernel = numpy_helper.from_array(factors.reshape(-1, 1, 1, 1), f"{output}.w")
        model.graph.initializer.append(kernel)
        return helper.make_node("Conv", [x, kernel.name], [output], group=factors.size)

    nodes = []
    for node in model.graph.node:
        slope = weights.get(node.input[1]) if node.op_type == "PRelu" else None
        if slope is None or node.input[0] not in conv_outputs or not _is_per_channel(slope):
            nodes.append(node)
            continue
        x = node.input[0]
        y = node.output[0]
        a = numpy_helper.to_array(slope)
        nodes += [
            helper.make_node("Relu", [x], [f"{y}/relu"]),
            scale_channels(f"{y}/relu", 1 - a, f"{y}/kink"),  # (1 - a) * relu(x)
            scale_channels(x, a, f"{y}/leak"),  # a * x
            helper.make_node("Add", [f"{y}/kink", f"{y}/leak"], [y]),
        ]
    if len(nodes) == len(model.graph.node):  # Nothing was replaced.
        return graph
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model.SerializeToString()


def _is_per_channel(slope: onnx.TensorProto) -> bool:
    """Returns whether a PReLU has one slope for each of several channels: ``[..., C, 1, 1]``."""
    shape = list(slope.dims)
    if len(shape) < 3:
        return False
    channels = shape[-3]
    return channels > 1 and channels == np.prod(shape)  # All the other sizes are then 1.
