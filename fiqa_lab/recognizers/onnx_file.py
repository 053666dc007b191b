"""A recogniser in an ONNX file: insightface's packs, or the user's own."""

from functools import cache, cached_property
from pathlib import Path
from typing import Literal

import onnx
import torch
from torch import Tensor

from fiqa_lab.errors import UserError
from fiqa_lab.nets import engine, onnx_graph
from fiqa_lab.nets.backbone import Preprocess
from fiqa_lab.nets.network import Network
from fiqa_lab.recognizers.recognizer import Recognizer


class OnnxRecognizer(Recognizer):
    """Embeds in onnxruntime. Dropout, gradients and training convert the graph to PyTorch.

    Args:
        weights: A graph from [N, 3, size, size] floats to [N, D].
        size: Needed only where the graph leaves it free.
        order: ``rgb`` or ``bgr``.
        mean: On the 0..255 scale, one number or three. The default is insightface's: 127.5, or
            nothing where the graph begins by scaling its input.
        std: Likewise.
    """

    opaque = True

    def __init__(
        self,
        weights: Path,
        size: int | None = None,
        order: Literal["rgb", "bgr"] = "rgb",
        mean: float | list[float] | None = None,
        std: float | list[float] | None = None,
    ) -> None:
        self.path = weights
        try:
            self.model = onnx.load(weights, load_external_data=False)
            #: The files beside the graph that hold weights, as PyTorch's exporter writes them.
            self.data_files = [weights.parent / name for name in onnx_graph.data_files(self.model)]
            onnx.load_external_data_for_model(self.model, str(weights.parent))
            self.session = cache(lambda device: engine.session(self._with_features(), device))
            image = self.session(engine.CPU).get_inputs()[0]
        except Exception as error:  # protobuf's and onnxruntime's errors share no base class
            raise UserError(f"{weights} is not an ONNX model that can run: {error}") from error
        if len(image.shape) != 4 or image.shape[1] != 3 or image.type != "tensor(float)":
            raise UserError(f"{weights} takes {image.type} {image.shape}, not floats [N, 3, H, W].")
        if isinstance(image.shape[2], int) and image.shape[2] != image.shape[3]:
            raise UserError(f"{weights} takes {image.shape}, but only square crops are supported.")
        self.size = image.shape[2] if isinstance(image.shape[2], int) else size or 112
        if size and size != self.size:
            raise UserError(f"{weights} takes crops of {self.size} pixels only, not {size}.")
        self.batch = image.shape[0] if isinstance(image.shape[0], int) else None
        raw = onnx_graph.normalises_itself(self.model)
        self.preprocess = Preprocess(
            self.size,
            order,
            (0.0 if raw else 127.5) if mean is None else mean,
            (1.0 if raw else 127.5) if std is None else std,
        )

    def _with_features(self) -> bytes:
        """The graph with its dropout point as a last output, so that one pass gives both."""
        outputs = self.model.graph.output
        outputs.add().name = onnx_graph.dropout_point(self.model)
        graph = self.model.SerializeToString()
        outputs.pop()
        return graph

    def embed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        count = len(x)
        if self.batch:  # a fixed batch size is filled up with repeats
            x = x[torch.arange(count + -count % self.batch) % count]
        outputs = engine.run(
            self.session(x.device), self.preprocess.to(x.device)(x), self.batch or 4
        )
        return outputs[-1][:count], outputs[0][:count].flatten(1)

    @cached_property
    def network(self) -> Network:
        graph = torch.frombuffer(bytearray(self.model.SerializeToString()), dtype=torch.uint8)
        x = torch.rand(2, 3, self.size, self.size, generator=torch.Generator().manual_seed(0))
        try:
            network = Network({"name": "onnx", "graph": graph}, self.preprocess.settings)
            network.eval().requires_grad_(False)
            torch.testing.assert_close(network(x), self.embed(x)[1], atol=1e-2, rtol=1e-2)
        except Exception as error:  # the converter fails in many ways
            raise UserError(
                f"{self.path} gives embeddings, but dropout, gradients and training need it "
                f"converted to PyTorch, which failed: {str(error).strip().splitlines()[0]}\n"
                "Export it with opset 17 and a free batch size, or choose a scorer that needs none."
            ) from error
        return network
