"""Extends a network's ONNX graph by its backward pass, which onnxruntime cannot derive.

onnxruntime keeps tensors in its blocked layout only through a few operators, and converting
costs as much as a convolution. So the rules keep to those: Conv, Add, Mul, HardSigmoid, Resize.
They cover MobileFaceNet's kind of network; on an iresnet, PyTorch is as fast.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

STEEP = 2.0**100  # turns HardSigmoid's ramp into a step, and scales without rounding


class NoRule(Exception):
    """The graph holds an operator, or a form of one, whose gradient is not written here."""


def with_cosine_gradient(graph: bytes) -> bytes:
    """Takes a graph from one image to its embedding, with every shape fixed.

    The result has a second input, ``target``, of unit length. It gives the embedding's cosine
    with that, and the cosine's gradient at the image.
    """
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph))
    tape, body = _Tape(model.graph), model.graph
    embedding = body.output.pop()
    body.input.append(embedding)
    body.input[-1].name = "target"

    length = tape.add("ReduceL2", embedding.name)
    unit = tape.add("Div", embedding.name, length)
    cosine = tape.add("ReduceSum", tape.add("Mul", unit, "target"))
    across = tape.add("Sub", "target", tape.add("Mul", cosine, unit))
    gradient = tape.backward(embedding.name, tape.add("Div", across, length))
    body.output.extend(map(helper.make_empty_tensor_value_info, (cosine, gradient)))
    return model.SerializeToString()


class _Tape:
    """A graph's forward nodes, with its shapes and weights, and a way to append to it."""

    def __init__(self, body: onnx.GraphProto) -> None:
        self.body, self.forward = body, list(body.node)
        self.shapes = {
            value.name: np.array([d.dim_value for d in value.type.tensor_type.shape.dim])
            for value in (*body.input, *body.value_info, *body.output)
        }
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in body.initializer}
        for node in self.forward:
            if node.op_type == "Constant":
                self.constants[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
            elif node.op_type == "Identity" and node.input[0] in self.constants:
                self.constants[node.output[0]] = self.constants[node.input[0]]

    def add(self, operator: str, *inputs: str | np.ndarray, **settings: Any) -> str:
        """Appends a node, and returns its output's name."""
        output = f"backward/{len(self.body.node)}"
        names = [x if isinstance(x, str) else f"{output}/{k}" for k, x in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                self.body.initializer.append(numpy_helper.from_array(value, name))
        self.body.node.append(helper.make_node(operator, names, [output], **settings))
        return output

    def step(self, x: str, at: float, side: int) -> str:
        """1 where ``x`` is strictly above ``at`` (side 1) or below it (side -1), else 0."""
        return self.add("HardSigmoid", x, alpha=side * STEEP, beta=-side * STEEP * at)

    def backward(self, output: str, gradient: str) -> str:
        """The gradient at the graph's first input, given that at ``output``."""
        gradients = {output: gradient}
        for node in reversed(self.forward):
            if node.output[0] not in gradients:
                continue
            varying = [name for name in node.input if name and name not in self.constants]
            if node.op_type not in RULES or not self._plain(node, varying):
                raise NoRule(node.op_type)
            found = RULES[node.op_type](self, node, gradients[node.output[0]])
            for name in varying:
                earlier = gradients.get(name)
                gradients[name] = self.add("Add", found, earlier) if earlier else found
        return gradients[self.body.input[0].name]

    def _plain(self, node: NodeProto, varying: list[str]) -> bool:
        """The rules assume that only the first input varies, bar a sum, and is not broadcast."""
        sizes = {self.shapes.get(name, np.zeros(1)).prod() for name in (*varying, *node.output)}
        if 0 in sizes or (node.op_type != "Conv" and len(sizes) > 1):
            return False
        return node.op_type == "Add" or varying == node.input[:1]


def _settings(node: NodeProto) -> dict[str, Any]:
    return {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}


def _conv(tape: _Tape, node: NodeProto, gradient: str) -> str:
    """A convolution with the kernel turned round, and with inputs and outputs swapped."""
    settings, weight = _settings(node), tape.constants[node.input[1]]
    before, after = tape.shapes[node.input[0]], tape.shapes[node.output[0]]
    kernel, strides, pads = (np.array(settings[k]) for k in ("kernel_shape", "strides", "pads"))
    groups = settings["group"]
    if settings["dilations"] != [1, 1] or (pads >= np.tile(kernel, 2)).any():
        raise NoRule("Conv")
    if groups == before[1] == after[1] and (kernel == before[2:]).all() and not pads.any():
        return tape.add("Mul", gradient, weight[None, :, 0])  # one dot product per channel
    reach = after[2:] * strides - pads[:2]
    if strides.max() > 1 and (groups == 1 or (reach > before[2:]).any()):
        spare = before[2:] - (reach - strides + kernel - pads[2:])
        return tape.add("ConvTranspose", gradient, weight, output_padding=spare, **settings)
    if strides.max() > 1:  # a grouped ConvTranspose is slow
        gradient = _spread(tape, gradient, after, strides)
    turned = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)[..., ::-1, ::-1]
    around = np.r_[kernel - 1 - pads[:2], before[2:] - reach]
    turned = turned.reshape(before[1], -1, *kernel)
    return tape.add("Conv", gradient, turned, group=groups, pads=around)


def _spread(tape: _Tape, x: str, shape: np.ndarray, strides: np.ndarray) -> str:
    """Moves the pixels ``strides`` apart, with zeros between them."""
    grid = np.zeros((1, 1, *shape[2:] * strides), "f4")
    grid[..., :: strides[0], :: strides[1]] = 1
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    repeated = tape.add("Resize", x, "", np.array([1, 1, *strides], "f4"), **nearest)
    return tape.add("Mul", repeated, grid)


def _relu(tape: _Tape, node: NodeProto, gradient: str) -> str:
    return tape.add("Mul", gradient, tape.step(node.output[0], 0, 1))


def _clip(tape: _Tape, node: NodeProto, gradient: str) -> str:
    if len(node.input) != 3 or "" in node.input:
        raise NoRule("Clip")
    (low, high), y = (tape.constants[name].item() for name in node.input[1:]), node.output[0]
    return tape.add("Mul", gradient, tape.add("Mul", tape.step(y, low, 1), tape.step(y, high, -1)))


def _scale(tape: _Tape, node: NodeProto, gradient: str) -> str:
    return tape.add(node.op_type, gradient, node.input[1])


def _reshape(tape: _Tape, node: NodeProto, gradient: str) -> str:
    return tape.add("Reshape", gradient, tape.shapes[node.input[0]])


def _unchanged(tape: _Tape, node: NodeProto, gradient: str) -> str:
    return gradient


RULES: dict[str, Callable[[_Tape, NodeProto, str], str]] = {
    "Add": _unchanged,
    "Clip": _clip,
    "Conv": _conv,
    "Div": _scale,
    "Flatten": _reshape,
    "Relu": _relu,
    "Sub": _unchanged,
}
