"""A recogniser's ONNX graph as a PyTorch backbone, cut where dropout belongs."""

import onnx
import torch
from torch import Tensor

from fiqa_lab.nets.backbone import Backbone
from fiqa_lab.nets.engine import OPSET

LEARNED = {"Conv", "Gemm", "MatMul"}
POOLING = {"GlobalAveragePool", "AveragePool", "ReduceMean"}
RESHAPING = {"BatchNormalization", "Flatten", "Reshape", "Squeeze", "Identity", "Dropout"}


def dropout_point(model: onnx.ModelProto) -> str:
    """The tensor that feeds the graph's last run of linear layers."""
    maker = {output: node for node in model.graph.node for output in node.output}
    node = next((n for n in reversed(model.graph.node) if n.op_type in LEARNED | POOLING), None)
    if node is None:
        raise ValueError("the graph has no linear layer")
    point = tensor = node.input[0]
    while (node := maker.get(tensor)) and node.op_type in LEARNED | RESHAPING:
        tensor = node.input[0]
        if node.op_type in LEARNED:
            point = tensor
    return point


def data_files(model: onnx.ModelProto) -> list[str]:
    """The names of the files in which a graph, loaded without them, keeps its tensors."""
    tensors = onnx.external_data_helper._get_all_tensors(model)
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def split(model: onnx.ModelProto) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """The graph before and after its dropout point."""
    if max(o.version for o in model.opset_import if o.domain in ("", "ai.onnx")) > OPSET:
        model = onnx.version_converter.convert_version(model, OPSET)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    # Exporters share equal weights through Identity nodes, which the converter cannot follow.
    for node in list(model.graph.node):
        while node.input and not node.input[-1]:  # nor can it take an input that is left out
            node.input.pop()
        if node.op_type == "Identity" and node.input[0] in constants:
            model.graph.initializer.append(constants[node.input[0]])
            model.graph.initializer[-1].name = node.output[0]
            model.graph.node.remove(node)
    image = next(value.name for value in model.graph.input if value.name not in constants)
    point = dropout_point(model)
    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model))
    return (
        extractor.extract_model([image], [point]),
        extractor.extract_model([point], [model.graph.output[0].name]),
    )


class OnnxBackbone(Backbone):
    """An ONNX graph converted to PyTorch.

    Args:
        graph: The ONNX file's bytes, as a tensor so that a checkpoint can hold them.
    """

    def __init__(self, graph: Tensor) -> None:
        from onnx2torch import convert  # seconds to import

        super().__init__()
        before, after = split(onnx.load_from_string(graph.numpy().tobytes()))
        self.before, self.after = convert(before).eval(), convert(after).eval()

    def trunk(self, x: Tensor) -> Tensor:
        return self.before(x)

    def tail(self, features: Tensor) -> Tensor:
        return torch.flatten(self.after(features), 1)
