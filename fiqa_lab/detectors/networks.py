"""A detector's network on any device: a PyTorch module, or a publisher's ONNX file."""

from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import nn

from fiqa_lab.core.detection.detector import Detector
from fiqa_lab.errors import UserError
from fiqa_lab.nets import engine, prelu


class TorchNetwork:
    """Runs in onnxruntime on a CPU, and in PyTorch elsewhere. ``side`` is its input's, if fixed."""

    def __init__(self, module: nn.Module, side: int | None = None) -> None:
        self.module, self.side = module.eval().requires_grad_(False), side
        self.session = cache(lambda threads: engine.session(self.graph, threads=threads))

    @cached_property
    def graph(self) -> bytes:
        axes = {"x": {0: "n"} if self.side else {0: "n", 2: "h", 3: "w"}}
        example = torch.zeros(2, 3, self.side or 128, self.side or 128)
        graph = engine.to_onnx(self.module.cpu(), example, input_names=["x"], dynamic_axes=axes)
        return prelu.as_convolutions(graph)

    def __call__(
        self, x: Any, device: str = "cpu", threads: int | None = None
    ) -> Sequence[np.ndarray]:
        if device != "cpu":
            return [self.module.to(device)(torch.as_tensor(x).to(device)).cpu().numpy()]
        return self.session(threads).run(None, {"x": x})


class OnnxNetwork:
    """A publisher's file. With ``any_size``, the shapes that its exporter fixed are freed."""

    def __init__(self, weights: Path, what: str, any_size: bool = True) -> None:
        self.refusal = UserError(f"{weights} is not {what} in ONNX.")
        try:
            model = onnx.load_from_string(weights.read_bytes())
            self.graph = (_of_any_size(model) if any_size else model).SerializeToString()
        except Exception as error:  # protobuf's errors share no base class with the others
            raise self.refusal from error
        self.session = cache(self._open)

    def _open(self, device: str) -> onnxruntime.InferenceSession:
        return engine.session(self.graph, torch.device(device))

    def __call__(self, x: np.ndarray, device: str = "cpu") -> Sequence[np.ndarray]:
        session = self.session(device)
        return session.run(None, {session.get_inputs()[0].name: x})


def runs(detector: Detector) -> bool:
    """Whether the graph takes an image, and gives what this detector decodes."""
    try:
        detector.find([np.zeros((96, 160, 3), "u1")], "cpu")
    except Exception:  # onnxruntime's errors share no base class
        return False
    return True


def _of_any_size(model: onnx.ModelProto) -> onnx.ModelProto:
    body = model.graph
    constants = {tensor.name for tensor in body.initializer}
    # Weights that are listed as inputs too would not be folded into the convolutions.
    (image,) = (value for value in body.input if value.name not in constants)
    shape = ["n", 3, "h", "w"]
    free = onnx.helper.make_tensor_value_info(image.name, onnx.TensorProto.FLOAT, shape)
    del body.input[:], body.value_info[:]
    body.input.append(free)
    for output in body.output:
        output.type.tensor_type.ClearField("shape")
    model.ir_version = max(model.ir_version, 4)
    return model
