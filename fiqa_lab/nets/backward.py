"""Appends the backward pass to a network's ONNX graph, as onnxruntime cannot derive it.

This lets ``gradient.CosineGradient`` compute gradients in onnxruntime. Each supported operator has
a rule, which appends the nodes that turn the gradient at its output into the gradient at its input.
The rules cover networks like MobileFaceNet. On a large ResNet, PyTorch is as fast anyway.

On a CPU, onnxruntime holds feature maps in a special blocked memory layout, which only a few
operators support, and converting to or from it costs as much as a convolution. So the rules keep
to those operators where they can: Conv, Add, Mul, HardSigmoid and Resize.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

#: A slope that turns HardSigmoid's ramp into a step. As a power of two, it scales without rounding.
STEP_SLOPE = 2.0**100


class NoGradientRule(Exception):
    """The graph holds an operator, or a form of one, whose gradient is not written here."""


def with_cosine_gradient(graph: bytes) -> bytes:
    """Returns a graph that compares an image's embedding with a target, and gives the gradient.

    Args:
        graph: A serialised ONNX graph from one image to its embedding, with every shape fixed.

    Returns:
        A serialised graph with a second input, ``target``, which is an embedding of length 1. Its
        outputs are the cosine between the two embeddings, and that cosine's gradient at the image.

    Raises:
        NoGradientRule: If the graph holds an operator that is not supported.
    """
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph))
    tape = _Tape(model.graph)
    embedding = model.graph.output.pop()
    model.graph.input.append(embedding)  # The target has the embedding's type and shape.
    model.graph.input[-1].name = "target"

    length = tape.append("ReduceL2", embedding.name)
    unit = tape.append("Div", embedding.name, length)
    cosine = tape.append("ReduceSum", tape.append("Mul", unit, "target"))
    # The cosine's gradient at the embedding is (target - cosine * unit) / length.
    perpendicular = tape.append("Sub", "target", tape.append("Mul", cosine, unit))
    embedding_gradient = tape.append("Div", perpendicular, length)
    image_gradient = tape.backward(embedding.name, embedding_gradient)
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, (cosine, image_gradient)))
    return model.SerializeToString()


class _Tape:
    """A record of a graph's forward pass, with methods that append the backward pass to the graph.

    ONNX refers to a tensor by its name, so the methods take and return names.

    Attributes:
        forward_nodes: The nodes that the graph had at first.
        shapes: The shape of each tensor whose shape is known. An unknown size is 0.
        constants: The value of each tensor that does not depend on the input, such as a weight.
    """

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.forward_nodes = list(graph.node)
        self.shapes = {
            value.name: np.array([dim.dim_value for dim in value.type.tensor_type.shape.dim])
            for value in (*graph.input, *graph.value_info, *graph.output)
        }
        self.constants = {
            tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer
        }
        for node in self.forward_nodes:
            if node.op_type == "Constant":
                self.constants[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
            elif node.op_type == "Identity" and node.input[0] in self.constants:
                self.constants[node.output[0]] = self.constants[node.input[0]]

    def append(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Appends a node to the graph, and returns its output. An array becomes a constant."""
        output = f"backward/{len(self.graph.node)}"
        input_names = []
        for position, value in enumerate(inputs):
            if isinstance(value, str):
                input_names.append(value)
            else:
                name = f"{output}/{position}"
                self.graph.initializer.append(numpy_helper.from_array(value, name))
                input_names.append(name)
        self.graph.node.append(helper.make_node(operator, input_names, [output], **attributes))
        return output

    def mask_above(self, x: str, bound: float) -> str:
        """Appends a mask that is 1 where ``x`` is strictly above ``bound``, and 0 elsewhere."""
        return self.append("HardSigmoid", x, alpha=STEP_SLOPE, beta=-STEP_SLOPE * bound)

    def mask_below(self, x: str, bound: float) -> str:
        """Appends a mask that is 1 where ``x`` is strictly below ``bound``, and 0 elsewhere."""
        return self.append("HardSigmoid", x, alpha=-STEP_SLOPE, beta=STEP_SLOPE * bound)

    def backward(self, output: str, output_gradient: str) -> str:
        """Appends the backward pass from ``output``, and returns the gradient at the image."""
        gradients = {output: output_gradient}
        for node in reversed(self.forward_nodes):
            if node.output[0] not in gradients:
                continue
            variables = [name for name in node.input if name and name not in self.constants]
            if node.op_type not in RULES or not self._suits_the_rules(node, variables):
                raise NoGradientRule(node.op_type)
            gradient = RULES[node.op_type](self, node, gradients[node.output[0]])
            for name in variables:
                if name in gradients:  # Several nodes read this tensor, so their gradients add up.
                    gradients[name] = self.append("Add", gradient, gradients[name])
                else:
                    gradients[name] = gradient
        return gradients[self.graph.input[0].name]

    def _suits_the_rules(self, node: NodeProto, variables: list[str]) -> bool:
        """Returns whether a node has the simple form that the rules assume.

        Its shapes must be known, and no variable may be broadcast. Only its first input may be a
        variable, unless it is a sum.

        Args:
            node: A node of the forward pass.
            variables: The node's inputs that are not constants.
        """
        sizes = {self.shapes.get(name, np.zeros(1)).prod() for name in (*variables, *node.output)}
        broadcasts = node.op_type != "Conv" and len(sizes) > 1
        if 0 in sizes or broadcasts:
            return False
        return node.op_type == "Add" or variables == node.input[:1]


def _conv_rule(tape: _Tape, node: NodeProto, gradient: str) -> str:
    """Returns the gradient at a convolution's input.

    In general that is the output's gradient, convolved with the kernel rotated by 180 degrees and
    with its input and output channels swapped.
    """
    attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    weight = tape.constants[node.input[1]]
    input_shape = tape.shapes[node.input[0]]  # [1, channels, height, width]
    output_shape = tape.shapes[node.output[0]]
    input_size = input_shape[2:]
    kernel = np.array(attributes["kernel_shape"])
    strides = np.array(attributes["strides"])
    pads = np.array(attributes["pads"])  # top, left, bottom, right
    groups = attributes["group"]
    if attributes["dilations"] != [1, 1] or (pads >= np.tile(kernel, 2)).any():
        raise NoGradientRule("Conv")

    is_depthwise = groups == input_shape[1] == output_shape[1]
    if is_depthwise and (kernel == input_size).all() and not pads.any():
        # The kernel covers the whole map, so the convolution is one dot product for each channel.
        return tape.append("Mul", gradient, weight[None, :, 0])

    # How far into the input the output's pixels reach, once they are spread out by the stride.
    reach = output_shape[2:] * strides - pads[:2]
    if strides.max() > 1:
        if groups == 1 or (reach > input_size).any():
            unread = input_size - (reach - strides + kernel - pads[2:])
            return tape.append(
                "ConvTranspose", gradient, weight, output_padding=unread, **attributes
            )
        # A grouped ConvTranspose is slow, so undo the stride and use a plain convolution.
        gradient = _spread_out(tape, gradient, output_shape, strides)

    swapped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    rotated = swapped[..., ::-1, ::-1].reshape(input_shape[1], -1, *kernel)
    backward_pads = np.r_[kernel - 1 - pads[:2], input_size - reach]
    return tape.append("Conv", gradient, rotated, group=groups, pads=backward_pads)


def _spread_out(tape: _Tape, x: str, shape: np.ndarray, strides: np.ndarray) -> str:
    """Returns the map ``x``, of this shape, with its pixels ``strides`` apart and zeros between."""
    grid = np.zeros((1, 1, *shape[2:] * strides), "f4")
    grid[..., :: strides[0], :: strides[1]] = 1
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    repeated = tape.append("Resize", x, "", np.array([1, 1, *strides], "f4"), **nearest)
    return tape.append("Mul", repeated, grid)


def _relu_rule(tape: _Tape, node: NodeProto, gradient: str) -> str:
    """Returns the gradient at a ReLU's input, which is 0 wherever the output is 0."""
    return tape.append("Mul", gradient, tape.mask_above(node.output[0], 0))


def _clip_rule(tape: _Tape, node: NodeProto, gradient: str) -> str:
    """Returns the gradient at a Clip's input, which is 0 wherever the output is at a bound."""
    if len(node.input) != 3 or "" in node.input:  # One of the two bounds is left out.
        raise NoGradientRule("Clip")
    low, high = (tape.constants[name].item() for name in node.input[1:])
    output = node.output[0]
    within = tape.append("Mul", tape.mask_above(output, low), tape.mask_below(output, high))
    return tape.append("Mul", gradient, within)


def _division_rule(tape: _Tape, node: NodeProto, gradient: str) -> str:
    """Returns the gradient at the input of a division by a constant."""
    return tape.append("Div", gradient, node.input[1])


def _reshape_rule(tape: _Tape, node: NodeProto, gradient: str) -> str:
    """Returns the output's gradient in the input's shape."""
    return tape.append("Reshape", gradient, tape.shapes[node.input[0]])


def _sum_rule(tape: _Tape, node: NodeProto, gradient: str) -> str:
    """Returns the output's gradient as it is, which suits adding, and subtracting a constant."""
    return gradient


#: Each operator's rule. It takes the tape, the node, and the gradient at the node's output.
RULES: dict[str, Callable[[_Tape, NodeProto, str], str]] = {
    "Add": _sum_rule,
    "Clip": _clip_rule,
    "Conv": _conv_rule,
    "Div": _division_rule,
    "Flatten": _reshape_rule,
    "Relu": _relu_rule,
    "Sub": _sum_rule,
}
