"""Which of an ONNX graph's outputs is the embedding."""

from pathlib import Path

import numpy as np
import onnx
from torch import Tensor

from fiqa_lab.errors import UserError, first_few
from fiqa_lab.nets import engine
from fiqa_lab.nets.onnx_form import keep_output, makers
from fiqa_lab.nets.onnx_graph import LEARNED


def keep_embedding(model: onnx.ModelProto, x: Tensor, named: str | None, path: Path) -> None:
    """Leaves it alone in the graph. AdaFace's, which comes apart from its length, gets it back."""
    graph = model.graph
    names = [value.name for value in graph.output]
    arrays = engine.session(model.SerializeToString()).run(None, {graph.input[0].name: x.numpy()})
    first = {
        name: array.reshape(len(x), -1)[0]
        for name, array in zip(names, arrays, strict=True)
        if array.size // len(x) in (1, *array.shape)  # a number or a vector, and no feature map
    }
    vectors = [name for name in first if len(first[name]) > 1 and named in (None, name)]
    if not vectors or not all(_parallel(first[vectors[0]], first[name]) for name in vectors):
        raise UserError(
            f"{path} gives {first_few(names, 8)}. Say which is the embedding, with "
            "recognizer.onnx.output=NAME."
        )
    if raw := [name for name in vectors if abs(np.linalg.norm(first[name]) - 1) > 1e-3]:
        keep_output(graph, raw[0])
        return
    # A number that needs no further layer is the length, and no quality head's output.
    layers = _layers(graph, vectors[0])
    numbers = (name for name, values in first.items() if len(values) == 1 and values[0] > 0)
    lengths = [name for name in numbers if _layers(graph, name) == layers]
    keep_output(graph, vectors[0], lengths[0] if len(lengths) == 1 else None)


def _layers(graph: onnx.GraphProto, tensor: str) -> set[str]:
    return {node.output[0] for node in makers(graph, tensor) if node.op_type in LEARNED}


def _parallel(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and bool(a @ b >= 0.9999 * np.linalg.norm(a) * np.linalg.norm(b))
