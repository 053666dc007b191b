"""Finds the embedding among the several outputs of a face recogniser's ONNX graph.

The embedding is the vector by which faces are compared. We want it raw, that is, not scaled to
unit length, because some quality methods use its Euclidean norm.
"""

from pathlib import Path

import numpy as np
import onnx
from torch import Tensor

from fiqa_lab.errors import UserError, first_few
from fiqa_lab.nets import engine
from fiqa_lab.nets.onnx_form import keep_output, nodes_needed_for
from fiqa_lab.nets.onnx_graph import LINEAR_OPERATORS

#: A vector whose norm is within this of 1 is taken to have been scaled to unit length.
UNIT_LENGTH_TOLERANCE = 1e-3
#: Two vectors with at least this cosine are taken to be one embedding at two scales.
PARALLEL_COSINE = 0.9999


def keep_embedding(model: onnx.ModelProto, x: Tensor, chosen: str | None, path: Path) -> None:
    """Changes a graph so that its only output is the embedding, raw if possible.

    The graph is run once, to see which outputs are vectors. If there are several, they must be one
    embedding at different scales, or else the user must choose. A vector whose norm is not 1 is
    the raw embedding, and is kept.

    Some graphs, such as AdaFace's, give only the embedding at unit length, and its original norm as
    a second output. Those two are multiplied, to restore the raw embedding.

    Args:
        model: The graph, which is changed in place.
        x: Any batch of images that it can run, to show what each output looks like.
        chosen: The name of the embedding's output, if the user gave it.
        path: The graph's file, for messages.

    Raises:
        UserError: If no output is a vector, or several are and they point in different directions.
    """
    graph = model.graph
    outputs = _numbers_and_vectors(model, x)
    vectors = [name for name, values in outputs.items() if len(values) > 1]
    if chosen is not None:
        vectors = [name for name in vectors if name == chosen]
    if not vectors or not all(
        _are_parallel(outputs[vectors[0]], outputs[name]) for name in vectors
    ):
        names = [value.name for value in graph.output]
        raise UserError(
            f"{path} gives {first_few(names, 8)}. Say which is the embedding, with "
            "recognizer.onnx.output=NAME."
        )
    for name in vectors:
        if abs(np.linalg.norm(outputs[name]) - 1) > UNIT_LENGTH_TOLERANCE:
            keep_output(graph, name)
            return

    # The embedding has unit length, so look for an output that holds its original norm. A norm is
    # one positive number, and is computed without any weights of its own. So it comes from exactly
    # the same convolutions and linear layers as the embedding. A number that needs a further layer
    # is something else, such as a quality score.
    embedding = vectors[0]
    layers = _learnt_layers(graph, embedding)
    numbers = [name for name, values in outputs.items() if len(values) == 1 and values[0] > 0]
    norms = [name for name in numbers if _learnt_layers(graph, name) == layers]
    norm = norms[0] if len(norms) == 1 else None
    keep_output(graph, embedding, norm)  # multiplies the embedding by the norm, if there is one


def _numbers_and_vectors(model: onnx.ModelProto, x: Tensor) -> dict[str, np.ndarray]:
    """Runs a graph on ``x``, and returns the first image's values of each output, by name.

    Only outputs that are one number or one vector for each image are returned, and no feature maps.
    """
    graph = model.graph
    arrays = engine.session_on_device(model.SerializeToString()).run(
        None, {graph.input[0].name: x.numpy()}
    )
    outputs = {}
    for output, array in zip(graph.output, arrays, strict=True):
        values_per_image = array.size // len(x)
        # In a vector, one axis holds all of an image's values, as in [N, 512] or [N, 512, 1, 1].
        # In a feature map, such as [N, 512, 7, 7], no axis is that long.
        if values_per_image == 1 or values_per_image in array.shape:
            outputs[output.name] = array.reshape(len(x), -1)[0]
    return outputs


def _learnt_layers(graph: onnx.GraphProto, tensor: str) -> set[str]:
    """Returns the convolutions and linear layers that lead to a tensor, by their outputs' names."""
    nodes = nodes_needed_for(graph, tensor)
    return {node.output[0] for node in nodes if node.op_type in LINEAR_OPERATORS}


def _are_parallel(a: np.ndarray, b: np.ndarray) -> bool:
    """Returns whether two vectors have the same size and point in the same direction."""
    if a.shape != b.shape:
        return False
    return bool(a @ b >= PARALLEL_COSINE * np.linalg.norm(a) * np.linalg.norm(b))
