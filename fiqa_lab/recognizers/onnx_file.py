"""A face recogniser that comes as an ONNX file, from the insightface project or from the user.

A recogniser turns a face crop into an embedding, the vector by which faces are compared. ONNX files
differ in their input's layout and precision, their batch size, their outputs and the preprocessing
that they expect. All of that is worked out when the file is loaded.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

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

#: The side of the input, in pixels, if neither the graph nor the user gives one.
DEFAULT_SIZE = 112
#: On a GPU, every run has exactly this many images, since onnxruntime would take far longer to
#: plan for a shorter batch than to run a full one.
GPU_BATCH_SIZE = 32
#: How far embeddings may differ between two batch sizes, as a share of their largest value.
BATCH_TOLERANCE = 1e-3
#: How far, absolutely and relatively, the PyTorch conversion may be from onnxruntime's embeddings.
CONVERSION_TOLERANCE = 1e-2
#: The most characters of another library's error that a message quotes.
MAX_CAUSE_LENGTH = 400


class OnnxRecognizer(Recognizer):
    """A recogniser that runs an ONNX file in onnxruntime.

    onnxruntime cannot apply dropout, take gradients or train. For those tasks, the property
    ``network`` converts the graph to PyTorch.

    The arguments ``order``, ``mean`` and ``std`` say how the pixels are preprocessed. If ``mean``
    or ``std`` is not given, the usual values are tried on sample faces. The values that tell the
    faces apart best are used, and printed.

    Args:
        weights: An ONNX file that maps square images to embeddings.
        size: The side of the input, in pixels. It is needed only if the graph leaves it free.
        order: The channel order, ``rgb`` or ``bgr``. If it is not given, it is ``rgb`` when both
            ``mean`` and ``std`` are given, and otherwise both orders are tried.
        mean: What to subtract from the pixels, on the 0..255 scale: one number or three.
        std: What to divide the result by: one number or three.
        output: The name of the embedding's output, if the graph gives several different vectors.

    Attributes:
        path: The ONNX file.
        model: Its graph, changed to take floats, ``[N, 3, H, W]``, and to give only the embedding.
        preprocess: The preprocessing, as given or as found.
        data_files: The files beside the graph that hold its weights, if it has any. Their hashes go
            into the recogniser's fingerprint, the record by which cached results are matched to it.
        resolved_settings: The size and preprocessing in use, which go into the fingerprint too.
    """

    may_normalize = True  # The graph might scale every embedding to unit length.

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
        self._session_on = cache(self._open_session)  # one session for each device
        with self._as_user_error():
            self.model = onnx.load(weights, load_external_data=False)
            file_names = onnx_graph.external_data_files(self.model)
            self.data_files = [weights.parent / name for name in file_names]
            onnx.load_external_data_for_model(self.model, str(weights.parent))
            self.size = self._standardize_input(size)
            if len(self.model.graph.output) > 1 or output:
                images = self._random_images(self._declared_batch_size() or 1)
                keep_embedding(self.model, images, output, weights)
            self._fixed_batch_size = self._find_fixed_batch_size()
        if mean is not None and std is not None:
            self.preprocess = Preprocess(self.size, order or "rgb", mean, std)
        else:
            self.preprocess = self._find_preprocess(order, mean, std)
        self.resolved_settings = self.preprocess.settings | {
            "mean": _one_number_if_equal(self.preprocess.settings["mean"]),
            "std": _one_number_if_equal(self.preprocess.settings["std"]),
        }

    @property
    def has_own_network(self) -> bool:
        """Always false, as converting the file is slow and fails for some networks."""
        return False

    def embed(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the feature maps (the input of the last linear layers) and the embeddings.

        Args:
            x: Face crops as RGB in 0..1, ``[N, 3, size, size]``.
        """
        return self._run_graph(self.preprocess.to(x.device)(x))

    @cached_property
    def network(self) -> Network:
        """The graph converted to PyTorch, and checked against onnxruntime.

        Raises:
            UserError: If the conversion fails, or changes the embeddings.
        """
        # ``Network`` takes the graph's bytes as a tensor, so that a checkpoint can hold them.
        graph = torch.frombuffer(bytearray(self.model.SerializeToString()), dtype=torch.uint8)
        x = self._random_images(2)
        try:
            backbone = {"name": "onnx", "graph": graph, "size": self.size}
            network = Network(backbone, self.preprocess.settings)
            network.eval().requires_grad_(False)
            torch.testing.assert_close(
                network(x), self.embed(x)[1], atol=CONVERSION_TOLERANCE, rtol=CONVERSION_TOLERANCE
            )
        except Exception as error:  # The converter fails in many ways.
            raise UserError(
                f"{self.path} gives embeddings, but dropout, gradients and training need it "
                f"converted to PyTorch, which failed: {str(error).strip().splitlines()[0]}\n"
                "Export it with opset 17 and a free batch size, or choose a scorer that needs none."
            ) from error
        return network

    @contextmanager
    def _as_user_error(self) -> Iterator[None]:
        """Turns any failure to load or run the graph into a message that names the file."""
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # The errors of protobuf and onnxruntime share no base class.
            cause = " ".join(str(error).split())[:MAX_CAUSE_LENGTH]
            raise UserError(f"{self.path} is not an ONNX model that can run: {cause}") from error

    def _standardize_input(self, size: int | None) -> int:
        """Makes the graph take floats, ``[N, 3, H, W]``, and returns the input's side in pixels.

        Args:
            size: The side that the user asked for, if any.
        """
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
        file_shape = onnx_form.declared_shape(image)
        if len(file_shape) == 4 and file_shape[1] != 3 and file_shape[3] == 3:
            onnx_form.to_channels_first(graph)
        shape = onnx_form.declared_shape(image)
        if len(shape) != 4 or shape[1] not in (3, None):
            raise UserError(f"{self.path} takes {file_shape}, not [N, 3, H, W] or [N, H, W, 3].")
        # A graph that takes bytes begins by casting them to floats, so it can take floats as well.
        image.type.tensor_type.elem_type = onnx.TensorProto.FLOAT

        fixed_sides = {side for side in shape[2:] if side}
        if len(fixed_sides) > 1:
            raise UserError(f"{self.path} takes {file_shape}, but only square crops are supported.")
        if not fixed_sides:
            return size or DEFAULT_SIZE
        (side,) = fixed_sides
        if size and size != side:
            raise UserError(f"{self.path} takes crops of {side} pixels only, not {size}.")
        return side

    def _declared_batch_size(self) -> int | None:
        """Returns the batch size that the graph's input declares, or ``None`` if that is free."""
        return onnx_form.declared_shape(self.model.graph.input[0])[0]

    def _find_fixed_batch_size(self) -> int | None:
        """Returns the only batch size at which the graph works, or ``None`` if any size will do.

        A graph that was exported with one example image may declare a free batch size, and still
        fail or give wrong results on more images. So it is run in batches of two and of one, and
        unless both give the same embeddings, the answer is 1. This raises an error if the graph
        does not run at all.
        """
        session = self._session_on(torch.device("cpu"))
        declared = self._declared_batch_size()
        if declared:
            _run_session(session, self._random_images(declared), declared)  # to check that it runs
            return declared
        x = self._random_images(3)
        with suppress(Exception):  # The graph may fail only because it got two images.
            _, in_pairs = _run_session(session, x, 2)
            _, singly = _run_session(session, x, 1)
            if torch.allclose(in_pairs, singly, atol=BATCH_TOLERANCE * singly.abs().max().item()):
                return None
        _run_session(session, x, 1)  # If it fails on single images too, that error is raised here.
        return 1

    def _random_images(self, count: int) -> Tensor:
        """Returns images of uniform noise, ``[count, 3, size, size]``, the same at every call."""
        generator = torch.Generator().manual_seed(0)
        return torch.rand(count, 3, self.size, self.size, generator=generator)

    def _find_preprocess(
        self, order: str | None, mean: scaling.PerChannel | None, std: scaling.PerChannel | None
    ) -> Preprocess:
        """Returns the preprocessing that tells sample faces apart best, and prints it.

        The usual values are tried for each argument that is ``None``. The others are kept as given.
        """
        try:
            preprocess = scaling.find_preprocess(
                lambda x: self._run_graph(x)[1], self.size, order, mean, std
            )
        except UserError as error:
            raise UserError(
                f"The preprocessing of {self.path} is unclear: {error}.\nState it with "
                "recognizer.onnx.mean and recognizer.onnx.std, on the 0..255 scale, and "
                "recognizer.onnx.order=rgb or bgr."
            ) from error
        settings = scaling.as_settings(preprocess)
        print(
            f"{self.path.name} tells sample faces apart best with {settings}, so it "
            "gets (pixels - mean) / std. State these as recognizer.onnx.KEY to skip the trial."
        )
        return preprocess

    def _open_session(self, device: torch.device) -> InferenceSession:
        """Returns an onnxruntime session with two outputs: the embedding, and a feature map.

        The feature map is the input of the last linear layers, to which some quality methods apply
        dropout. It is made an output just for this session.
        """
        outputs = self.model.graph.output
        outputs.add().name = onnx_graph.dropout_point(self.model)
        graph = self.model.SerializeToString()
        outputs.pop()  # ``self.model`` keeps its one output.
        return engine.session_on_device(graph, device)

    def _run_graph(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the feature maps and the embeddings of images that are preprocessed already."""
        count = len(x)
        with self._as_user_error():
            session = self._session_on(x.device)
            batch_size = self._fixed_batch_size
            if not batch_size and engine.runs_on_gpu(session):
                batch_size = GPU_BATCH_SIZE
            # If the batch size is fixed, fill the last batch up with repeats. With a size of four,
            # the images 0 to 4 run as [0, 1, 2, 3] and [4, 0, 1, 2].
            if batch_size:
                padding = -count % batch_size
                x = x[torch.arange(count + padding) % count]
            features, embeddings = _run_session(session, x, batch_size or engine.Engine.CHUNK_SIZE)
        return features[:count], embeddings[:count]


def _one_number_if_equal(values: float | Sequence[float]) -> float | list[float]:
    """Returns one number if all channels have the same value, and otherwise the list of values.

    This makes ``127.5`` and ``[127.5, 127.5, 127.5]`` count as the same setting.
    """
    if not isinstance(values, Sequence):
        return float(values)
    numbers = [float(value) for value in values]
    return numbers[0] if len(set(numbers)) == 1 else numbers


def _run_session(session: InferenceSession, x: Tensor, chunk_size: int) -> tuple[Tensor, Tensor]:
    """Returns the feature maps and the embeddings of ``x``, run ``chunk_size`` images at a time.

    Raises:
        ValueError: If the graph does not give one vector for each image.
    """
    embeddings, features = engine.run_in_chunks(session, x, chunk_size)
    if chunk_size == 1 and embeddings.ndim == 1:  # The graph has squeezed its batch axis away.
        embeddings = embeddings.view(len(x), -1)
    if len(embeddings) != len(x) or embeddings[0].numel() < 2:
        raise ValueError(f"it gives {list(embeddings.shape)} for {len(x)} images, not embeddings")
    return features, embeddings.flatten(1)
