"""A recogniser in an ONNX file: insightface's packs, or the user's own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import onnx
import torch
from onnxruntime import InferenceSession
from torch import Tensor

from fiqa_lab.errors import UserError, first_few
from fiqa_lab.nets import engine, onnx_form, onnx_graph
from fiqa_lab.nets.backbone import Preprocess
from fiqa_lab.nets.network import Network
from fiqa_lab.recognizers import scaling
from fiqa_lab.recognizers.onnx_outputs import keep_embedding
from fiqa_lab.recognizers.recognizer import Recognizer


class OnnxRecognizer(Recognizer):
    """Embeds in onnxruntime. Dropout, gradients and training convert the graph to PyTorch.

    Args:
        weights: A graph from square images to embeddings.
        size: Needed only where the graph leaves it free.
        order: ``rgb`` or ``bgr``. It is ``rgb`` if only ``mean`` and ``std`` are stated.
        mean: On the 0..255 scale, one number or three. By default it is found by trial.
        std: Likewise.
        output: The embedding's name, where the graph gives several vectors.
    """

    opaque = True

    def __init__(
        self,
        weights: Path,
        size: int | None = None,
        order: Literal["rgb", "bgr"] | None = None,
        mean: float | list[float] | None = None,
        std: float | list[float] | None = None,
        output: str | None = None,
    ) -> None:
        self.path = weights
        with self._running():
            self.model = onnx.load(weights, load_external_data=False)
            #: The files beside the graph that hold weights, as PyTorch's exporter writes them.
            self.data_files = [weights.parent / name for name in onnx_graph.data_files(self.model)]
            onnx.load_external_data_for_model(self.model, str(weights.parent))
            self.size = self._settle_input(size)
            if len(self.model.graph.output) > 1 or output:
                rows = onnx_form.shape_of(self.model.graph.input[0])[0] or 1
                keep_embedding(self.model, self._noise(rows), output, weights)
            self.session = cache(lambda device: engine.session(self._with_features(), device))
            self.batch = self._fixed_batch(self.session(engine.CPU))
        if mean is not None and std is not None:
            self.preprocess = Preprocess(self.size, order or "rgb", mean, std)
        else:
            self.preprocess = self._tried_preprocess(order, mean, std)
        found = self.preprocess.settings
        self.resolved_settings = found | {key: _one_if_equal(found[key]) for key in ("mean", "std")}

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # protobuf's and onnxruntime's errors share no base class
            cause = " ".join(str(error).split())[:400]
            raise UserError(f"{self.path} is not an ONNX model that can run: {cause}") from error

    def _settle_input(self, size: int | None) -> int:
        """Makes the graph take floats, channels first, and gives their side."""
        graph = self.model.graph
        onnx_form.drop_weight_inputs(self.model)
        onnx_form.to_single_precision(graph)
        if len(graph.input) != 1:
            names = first_few(value.name for value in graph.input) or "no input"
            raise UserError(
                f"{self.path} asks for {names}, but can be given one image only.\n"
                "If the others are its weights, export it with them (export_params=True)."
            )
        image = graph.input[0]
        shape = written = onnx_form.shape_of(image)
        if len(shape) == 4 and shape[1] != 3 and shape[3] == 3:
            onnx_form.to_channels_first(graph)
            shape = onnx_form.shape_of(image)
        if len(shape) != 4 or shape[1] not in (3, None):
            raise UserError(f"{self.path} takes {written}, not [N, 3, H, W] or [N, H, W, 3].")
        image.type.tensor_type.elem_type = onnx.TensorProto.FLOAT  # one for bytes casts them first
        if len(sides := {side for side in shape[2:] if side}) > 1:
            raise UserError(f"{self.path} takes {written}, but only square crops are supported.")
        if size and sides - {size}:
            raise UserError(f"{self.path} takes crops of {min(sides)} pixels only, not {size}.")
        return min(sides, default=size or 112)

    def _fixed_batch(self, session: InferenceSession) -> int | None:
        """``None`` if any size will do. A graph traced at one size may claim so falsely."""
        if declared := onnx_form.shape_of(self.model.graph.input[0])[0]:
            _outputs(session, self._noise(declared), declared)
            return declared
        x = self._noise(3)
        with suppress(Exception):  # whatever fails here is raised below, unless it is the batch
            together, alone = (_outputs(session, x, rows)[0] for rows in (2, 1))
            if torch.allclose(together, alone, atol=1e-3 * alone.abs().max().item()):
                return None
        _outputs(session, x, 1)
        return 1

    def _noise(self, count: int) -> Tensor:
        rng = torch.Generator().manual_seed(0)
        return torch.rand(count, 3, self.size, self.size, generator=rng)

    def _tried_preprocess(self, *stated: Any) -> Preprocess:
        try:
            found = scaling.establish(lambda x: self._run(x)[1], self.size, *stated)
        except UserError as error:
            raise UserError(
                f"The preprocessing of {self.path} is unclear: {error}.\nState it with "
                "recognizer.onnx.mean and recognizer.onnx.std, on the 0..255 scale, and "
                "recognizer.onnx.order=rgb or bgr."
            ) from error
        print(
            f"{self.path.name} tells sample faces apart best with {scaling.in_words(found)}, so it "
            "gets (pixels - mean) / std. State these as recognizer.onnx.KEY to skip the trial."
        )
        return found

    def _with_features(self) -> bytes:
        """The graph with its dropout point as a last output, so that one pass gives both."""
        outputs = self.model.graph.output
        outputs.add().name = onnx_graph.dropout_point(self.model)
        graph = self.model.SerializeToString()
        outputs.pop()
        return graph

    def _run(self, x: Tensor) -> tuple[Tensor, Tensor]:
        count = len(x)
        if self.batch:  # a fixed batch size is filled up with repeats
            x = x[torch.arange(count + -count % self.batch) % count]
        with self._running():
            embeddings, features = _outputs(self.session(x.device), x, self.batch or 4)
        return features[:count], embeddings[:count]

    def embed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._run(self.preprocess.to(x.device)(x))

    @cached_property
    def network(self) -> Network:
        graph = torch.frombuffer(bytearray(self.model.SerializeToString()), dtype=torch.uint8)
        x = self._noise(2)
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


def _one_if_equal(values: float | Sequence[float]) -> float | list[float]:
    """One number where all three channels have the same, so that both spellings compare equal."""
    numbers = [float(x) for x in values] if isinstance(values, Sequence) else [float(values)]
    return numbers[0] if len(set(numbers)) == 1 else numbers


def _outputs(session: InferenceSession, x: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """Embeddings and feature maps, from ``rows`` images at a time."""
    embeddings, features = engine.run(session, x, rows)
    if rows == 1 and embeddings.ndim == 1:  # squeezed
        embeddings = embeddings.view(len(x), -1)
    if len(embeddings) != len(x) or embeddings[0].numel() < 2:
        raise ValueError(f"it gives {list(embeddings.shape)} for {len(x)} images, not embeddings")
    return embeddings.flatten(1), features
