"""onnxruntime's PReLU is scalar code outside its blocked layout, so a CPU is better without it."""

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper


def as_convolutions(graph: bytes) -> bytes:
    """Writes each PReLU after a convolution as ``(1 - a) relu(x) + a x``, in two depthwise ones."""
    model = onnx.load_from_string(graph)
    body = model.graph
    constants = {tensor.name: tensor for tensor in body.initializer}
    maps = {node.output[0] for node in body.node if node.op_type == "Conv"}

    def scaled(x: str, factors: np.ndarray, name: str) -> NodeProto:
        body.initializer.append(numpy_helper.from_array(factors.reshape(-1, 1, 1, 1), f"{name}.w"))
        return helper.make_node("Conv", [x, f"{name}.w"], [name], group=factors.size)

    nodes = []
    for node in body.node:
        slope = constants.get(node.input[1]) if node.op_type == "PRelu" else None
        if slope is None or node.input[0] not in maps or not _per_channel(slope):
            nodes.append(node)
            continue
        x, y, a = node.input[0], node.output[0], numpy_helper.to_array(slope)
        nodes += [
            helper.make_node("Relu", [x], [f"{y}/relu"]),
            scaled(f"{y}/relu", 1 - a, f"{y}/kink"),
            scaled(x, a, f"{y}/leak"),
            helper.make_node("Add", [f"{y}/kink", f"{y}/leak"], [y]),
        ]
    if len(nodes) == len(body.node):
        return graph
    del body.node[:]
    body.node.extend(nodes)
    return model.SerializeToString()


def _per_channel(slope: onnx.TensorProto) -> bool:
    shape = list(slope.dims)
    return len(shape) >= 3 and shape[-3] == np.prod(shape) > 1
