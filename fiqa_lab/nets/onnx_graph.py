"""Converts a face recogniser's ONNX graph to a PyTorch backbone, for dropout and gradients.

A recogniser turns a face image into a vector, its embedding. Some quality methods apply dropout
inside the recogniser, or take gradients through it, and onnxruntime can do neither.

The dropout is applied to the last feature map, which a few linear layers then turn into the
embedding. We call that place the *dropout point*, and a ``Backbone`` is a network that is cut in
two there. An exported graph usually has no dropout layer any more, so the point must be found.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, fx, nn

from fiqa_lab.nets.backbone import Backbone, StateDict
from fiqa_lab.nets.engine import OPSET
from fiqa_lab.nets.last_map import split_at_last_map

if TYPE_CHECKING:  # It is slow to import, and most networks do not come from an ONNX file.
    import onnx

#: The ONNX operators that apply learnt weights.
LINEAR_OPERATORS = {"Conv", "Gemm", "MatMul"}
POOLING_OPERATORS = {"GlobalAveragePool", "AveragePool", "ReduceMean"}
#: The operators that only reshape or rescale. A chain of linear layers may have these in it.
PASSIVE_OPERATORS = {"BatchNormalization", "Flatten", "Reshape", "Squeeze", "Identity", "Dropout"}


def dropout_point(model: onnx.ModelProto) -> str:
    """Returns the name of the tensor that feeds the graph's last chain of linear layers.

    Convolutions count as linear layers. The search starts at the last linear or pooling layer, and
    walks backwards through linear layers and ``PASSIVE_OPERATORS``. It stops at anything else, such
    as an activation.

    For instance, if a graph ends in ``Relu, Conv, BatchNormalization, Flatten, Gemm``, the result
    is the input of that ``Conv``.

    Raises:
        ValueError: If the graph has no linear or pooling layer.
    """
    layers = [
        node for node in model.graph.node if node.op_type in LINEAR_OPERATORS | POOLING_OPERATORS
    ]
    if not layers:
        raise ValueError("the graph has no linear layer")
    producers = {output: node for node in model.graph.node for output in node.output}
    point = layers[-1].input[0]
    node = producers.get(point)
    while node and node.op_type in LINEAR_OPERATORS | PASSIVE_OPERATORS:
        if node.op_type in LINEAR_OPERATORS:
            point = node.input[0]
        node = producers.get(node.input[0])
    return point


def external_data_files(model: onnx.ModelProto) -> list[str]:
    """Returns the names of any separate files in which an ONNX model keeps its weights.

    The model must have been loaded without those files, as loading them erases their names.
    """
    import onnx

    tensors = onnx.external_data_helper._get_all_tensors(model)
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def split_at_dropout_point(model: onnx.ModelProto) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """Returns two graphs: the layers before the dropout point, and the layers after it.

    The graph is first tidied so that the converter onnx2torch accepts it. That may change
    ``model``.
    """
    import onnx

    versions = [opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")]
    if max(versions) > OPSET:  # onnx2torch does not know the newer versions of the operators.
        model = onnx.version_converter.convert_version(model, OPSET)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in list(model.graph.node):
        # ONNX marks an unused optional input by an empty name, which onnx2torch cannot take.
        while node.input and not node.input[-1]:
            node.input.pop()
        # By default, onnx2torch runs a cumulative sum backwards, and ONNX forwards.
        if node.op_type == "CumSum" and all(given.name != "reverse" for given in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("reverse", 0))
        # If two weight tensors are equal, an exporter stores only one, and adds an Identity node
        # that outputs it under the other's name. onnx2torch cannot take a weight from such a node,
        # so replace the node by a copy of the tensor.
        if node.op_type == "Identity" and node.input[0] in weights:
            model.graph.initializer.append(weights[node.input[0]])
            model.graph.initializer[-1].name = node.output[0]
            model.graph.node.remove(node)
    image = next(value.name for value in model.graph.input if value.name not in weights)
    point = dropout_point(model)
    extractor = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model))
    return (
        extractor.extract_model([image], [point]),
        extractor.extract_model([point], [model.graph.output[0].name]),
    )


class _ConstantOfShape(nn.Module):
    """ONNX's operator of this name, which fills a tensor of a given shape with one value.

    If onnx2torch's own is exported to ONNX again, it keeps the batch size of the example.
    """

    value: Tensor

    def __init__(self, value: Tensor) -> None:
        from onnx2torch.node_converters.expand import OnnxExpand

        super().__init__()
        self.register_buffer("value", value)
        self.expand = OnnxExpand()

    def forward(self, shape: Tensor) -> Tensor:
        """Returns a tensor of this shape that is full of the value."""
        return self.expand(self.value.reshape(()), shape)


def _as_literal_in_export(_layer: nn.Module, _inputs: object, value: object) -> object:
    """A forward hook that exports a constant of whole numbers, such as an axis, as a literal.

    PyTorch's exporter would take it for a weight. It then cannot work out the shapes that follow,
    and uses those of the example, whose batch size becomes the only one that works.
    """
    if torch.onnx.is_in_onnx_export() and isinstance(value, Tensor) and value.dtype == torch.int64:
        return torch.tensor(value.tolist(), dtype=value.dtype)
    return value


def _to_pytorch(model: onnx.ModelProto) -> fx.GraphModule:
    """Returns an ONNX graph as a PyTorch module in evaluation mode."""
    from onnx2torch import convert  # It takes seconds to import.
    from onnx2torch.node_converters.constant import OnnxConstant
    from onnx2torch.node_converters.constant_of_shape import OnnxConstantOfShape

    module = convert(model)
    for name, layer in list(module.named_children()):
        if isinstance(layer, OnnxConstantOfShape):
            module.add_module(name, _ConstantOfShape(layer.value))
        elif isinstance(layer, OnnxConstant):
            layer.register_forward_hook(_as_literal_in_export)
    # onnx2torch takes a layer norm's width from ONNX's inference of shapes. That loses track after
    # a reshape to a computed shape, as in attention. The layer's weights have the true width.
    for layer in module.modules():
        if isinstance(layer, nn.LayerNorm):
            layer.normalized_shape = tuple(layer.weight.shape)
            if layer.bias.shape != layer.weight.shape:  # The graph gives this layer no bias.
                layer.bias = nn.Parameter(torch.zeros_like(layer.weight))
    return module.eval()


class OnnxBackbone(Backbone):
    """An ONNX graph from images to embeddings, converted to PyTorch.

    Args:
        graph: The ONNX file's bytes, as a ``uint8`` tensor so that a checkpoint can hold them.
        before_pooling: Whether to cut at the last feature map, if the dropout point lies after a
            pooling.
        size: The side of the input, in pixels, if the graph leaves that open.
    """

    def __init__(self, graph: Tensor, before_pooling: bool = False, size: int = 112) -> None:
        import onnx
        from torch.onnx import symbolic_helper

        # When a layer such as Gather is exported again, onnx2torch reads this. PyTorch dropped it.
        vars(symbolic_helper).setdefault("_export_onnx_opset_version", OPSET)
        super().__init__()
        before, after = split_at_dropout_point(onnx.load_from_string(graph.numpy().tobytes()))
        self.before = _to_pytorch(before)
        self.pooling: nn.Module = nn.Identity()
        self.after = _to_pytorch(after)
        if before_pooling:
            side = before.graph.input[0].type.tensor_type.shape.dim[-1].dim_value or size
            halves = split_at_last_map(self.before, torch.zeros(1, 3, side, side))
            if halves:
                self.before, self.pooling = halves
                self.before_pooling = True

    def _load_from_state_dict(self, state: StateDict, prefix: str, *arguments: Any) -> None:
        """Also takes the weights of a copy with the other cut, in which ``before`` is longer."""
        in_before = self.before.state_dict()
        in_pooling = self.pooling.state_dict()
        for key in [key for key in state if key.startswith(f"{prefix}before.")]:
            name = key.removeprefix(f"{prefix}before.")
            if name in in_pooling:
                state.setdefault(f"{prefix}pooling.{name}", state[key])
            if self.before_pooling and name not in in_before:  # It has moved, or is never used.
                del state[key]
        super()._load_from_state_dict(state, prefix, *arguments)

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the feature maps at the cut, for preprocessed images."""
        return self.before(x)

    def tail(self, features: Tensor) -> Tensor:
        """Returns the embeddings, ``[N, D]``, of the feature maps that ``trunk`` gave."""
        return torch.flatten(self.after(self.pooling(features)), 1)
