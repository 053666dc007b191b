"""Changes an ONNX graph so that it takes pixels that are scaled in another way."""

from fiqa_lab.store.packs import PixelScaling


def rescaled_graph(graph: bytes, given: PixelScaling, wanted: PixelScaling) -> bytes:
    """Returns a graph that takes floats scaled as ``given``, and converts them to ``wanted`` first.

    As the conversion is part of the graph, an exported detector needs no setting for it.

    Args:
        graph: The bytes of an ONNX file whose first input is the image, as floats or as bytes.
        given: How the pixels that it will get are scaled.
        wanted: How the pixels that it was trained on were scaled.
    """
    if given == wanted:
        return graph
    import onnx
    from onnx.helper import make_node, make_tensor

    model = onnx.load_from_string(graph)
    image = model.graph.input[0]
    floats = onnx.TensorProto.FLOAT
    constants = {
        "rescaling/factor": given.std / wanted.std,
        "rescaling/shift": (given.mean - wanted.mean) / wanted.std,
    }
    for name, value in constants.items():
        model.graph.initializer.append(make_tensor(name, floats, [], [value]))
    nodes = [
        make_node("Mul", ["rescaling/input", "rescaling/factor"], ["rescaling/scaled"]),
        make_node("Add", ["rescaling/scaled", "rescaling/shift"], ["rescaling/shifted"]),
        make_node("Cast", ["rescaling/shifted"], [image.name], to=image.type.tensor_type.elem_type),
    ]
    for position, node in enumerate(nodes):
        model.graph.node.insert(position, node)
    image.name = "rescaling/input"
    image.type.tensor_type.elem_type = floats
    return model.SerializeToString()
