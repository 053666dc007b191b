"""Appends the backward pass to a network's ONNX graph, as onnxruntime cannot derive it.

The network turns a face image into a vector, its embedding. ``gradient.CosineGradient`` takes the
cosine between that embedding and a target vector, and needs ``d cosine / d image``. This module
writes that gradient as further nodes of the graph, so that onnxruntime can compute it. Below, the
gradient *at* a tensor means ``d cosine / d tensor``.

Each supported operator has a rule: a function that appends the nodes which turn the gradient at the
operator's output into the gradient at its input. The rules cover small networks like MobileFaceNet.
On a large ResNet, PyTorch is as fast anyway.

The rules use only Conv, Add, Mul, HardSigmoid and Resize where they can. On a CPU, onnxruntime
keeps feature maps in a special memory layout that few other operators support, and converting to or
from that layout costs as much as a convolution.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

#: The rules for ReLU and Clip need masks such as ``x > 0``, and make them with HardSigmoid. That is
#: ``clip(alpha * x + beta, 0, 1)``, so with this huge ``alpha`` it jumps from 0 to 1. The value is
#: a power of two, so that multiplying by it causes no rounding.
STEP_SLOPE = 2.0**100


class NoGradientRule(Exception):
    """The graph holds an operator, or a form of one, whose gradient is not written here."""


def with_cosine_gradient(graph: bytes) -> bytes:
    """Returns a graph that compares an image's embedding with a target, and gives the gradient.

    Args:
        graph: A serialised ONNX graph from one image to its embedding, with every shape fixed.

    Returns:
        A serialised graph with a second input, ``target``, an embedding of unit length. Its
        outputs are the cosine between the two embeddings, and that cosine's gradient at the image.

    Raises:
        NoGradientRule: If the graph holds an operator that is not supported.
    """
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph))
    tape = _Tape(model.graph)
    # The embedding stops being an output. A copy of its declaration becomes the input ``target``,
    # which has the same type and shape.
    embedding = model.graph.output.pop()
    model.graph.input.append(embedding)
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

        A variable is an input that depends on the image, as opposed to a weight or another
        constant. A rule returns just one gradient, which is used for all of the node's variables.
        So:

        - Only the node's first input may be a variable. An Add may have two, as both get the same
          gradient.
        - The shapes of the variables and of the output must be known.
        - No variable may be broadcast, so each must have as many values as the output. A Conv is
          exempt, as its rule deals with the change of size.

        Args:
            node: A node of the forward pass.
            variables: The node's inputs that are not constants.
        """
        # The distinct numbers of values in the variables and the output. 0 means an unknown shape.
        sizes = {self.shapes.get(name, np.zeros(1)).prod() for name in (*variables, *node.output)}
        broadcasts = node.op_type != "Conv" and len(sizes) > 1
        if 0 in sizes or broadcasts:
            return False
        return node.op_type == "Add" or variables == node.input[:1]


def _conv_rule(tape: _Tape, node: NodeProto, gradient: str) -> str:
    """Returns the gradient at a convolution's input.

    That gradient is a transposed convolution of the output's gradient. It is computed in the
    fastest of three ways that applies:

    1. If the kernel covers the whole map, and each channel is filtered alone, a multiplication does
       it.
    2. With a stride above 1, ONNX's ConvTranspose does it. That is slow for a grouped convolution,
       which therefore takes way 3, unless way 3 would need a negative padding.
    3. All others use a plain Conv, whose kernel is the original rotated by 180 degrees, with its
       input and output channels swapped.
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
        # Way 1. Each output is one channel's dot product with its kernel.
        return tape.append("Mul", gradient, weight[None, :, 0])

    # Way 3 enlarges the gradient by the stride, and lays it over the padded input from the top left
    # corner. ``reach`` is the row and column of the unpadded input at which it then ends. With 4
    # output rows, a stride of 2 and a padding of 1, that is 4 * 2 - 1 = 7. Way 3 pads the rest of
    # the input, ``input_size - reach``, which must not be negative.
    reach = output_shape[2:] * strides - pads[:2]
    if strides.max() > 1:
        if groups == 1 or (reach > input_size).any():
            # Way 2. The forward pass drops any last rows and columns that do not fill a stride. So
            # ConvTranspose's result can be smaller than the input, and is padded to make up for it.
            transposed_size = reach - strides + kernel - pads[2:]
            shortfall = input_size - transposed_size
            return tape.append(
                "ConvTranspose", gradient, weight, output_padding=shortfall, **attributes
            )
        # Way 3 has no stride, so it needs zeros between the gradient's pixels.
        gradient = _spread_out(tape, gradient, output_shape, strides)

    # Way 3. The padding is chosen so that the result has the input's size.
    # ``swapped`` is [groups, input channels of a group, output channels of a group, height, width].
    swapped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    rotated = swapped[..., ::-1, ::-1].reshape(input_shape[1], -1, *kernel)
    backward_pads = np.r_[kernel - 1 - pads[:2], input_size - reach]  # top, left, bottom, right
    return tape.append("Conv", gradient, rotated, group=groups, pads=backward_pads)


def _spread_out(tape: _Tape, x: str, shape: np.ndarray, strides: np.ndarray) -> str:
    """Returns the feature map ``x`` with zeros inserted, so that its pixels are ``strides`` apart.

    With a stride of 2, the row ``[a, b]`` is first enlarged to ``[a, a, b, b]``, and then masked to
    ``[a, 0, b, 0]``. ``shape`` is the shape of ``x``.
    """
    grid = np.zeros((1, 1, *shape[2:] * strides), "f4")
    grid[..., :: strides[0], :: strides[1]] = 1
    nearest = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    # ``nearest`` makes Resize repeat each pixel. The "" skips its optional second input.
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
    """Returns the gradient at the input of an Add or a Sub, which equals that at the output."""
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
