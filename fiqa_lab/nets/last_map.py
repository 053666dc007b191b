"""Finds the last feature map in a traced network that ends in a pooling, and cuts it there.

A feature map has more than one position for each image: it is ``[N, C, H, W]`` in a convolutional
network, and ``[N, tokens, C]`` in a vision transformer. A pooling turns it into one vector.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, fx


def split_at_last_map(
    module: fx.GraphModule, example: Tensor
) -> tuple[fx.GraphModule, fx.GraphModule] | None:
    """Returns the layers up to the module's last feature map, and the layers after it.

    Both share the module's weights, under the same names.

    Args:
        module: A network with one input and one output.
        example: An input, which is run to learn the shapes.

    Returns:
        The two modules, or ``None`` if no layer gives a map, or the output is that very map,
        perhaps flattened.
    """
    nodes = list(module.graph.nodes)
    image = next(node for node in nodes if node.op == "placeholder")
    (output,) = nodes[-1].all_input_nodes
    interpreter = fx.Interpreter(module, garbage_collect_values=False)
    with torch.no_grad():
        interpreter.run(example)
    values = interpreter.env
    last_map = _last_map(module, values, image, output)
    if last_map is image or values[last_map].numel() == values[output].numel():
        return None
    return _layers_between(module, image, last_map), _layers_between(module, last_map, output)


def _last_map(
    module: fx.GraphModule, values: Mapping[fx.Node, object], image: fx.Node, output: fx.Node
) -> fx.Node:
    """Returns the last node that gives a map, and that every path from the image goes through."""
    from_image = [image]  # Other nodes give constants, such as weights.
    for node in module.graph.nodes:
        if any(source in from_image for source in node.all_input_nodes):
            from_image.append(node)

    needed = {output}  # the nodes from which the layers passed so far compute the output
    for node in reversed(from_image):
        if needed == {node} and _is_map(values[node]):
            return node
        if node in needed:
            needed.remove(node)
            needed.update(source for source in node.all_input_nodes if source in from_image)
    return image


def _is_map(value: object) -> bool:
    """Returns whether a value has at least two dimensions longer than 1, besides the batch's."""
    return isinstance(value, Tensor) and sum(length > 1 for length in value.shape[1:]) > 1


def _layers_between(module: fx.GraphModule, start: fx.Node, end: fx.Node) -> fx.GraphModule:
    """Returns a module that takes the value of ``start``, and gives that of ``end``."""
    needed = {end}
    for node in reversed(module.graph.nodes):
        if node in needed and node is not start:
            needed.update(node.all_input_nodes)

    graph = fx.Graph()
    copies = {start: graph.placeholder("x")}
    for node in module.graph.nodes:
        if node in needed and node is not start:
            copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(copies[end])
    return fx.GraphModule(module, graph)
