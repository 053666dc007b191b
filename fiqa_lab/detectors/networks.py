"""Runs a face detector's network on any device, from a PyTorch module or from an ONNX file.

Both classes have the same interface. Calling one with a batch of images returns NumPy arrays, and
its ``graph`` is the network as the bytes of an ONNX file, which is how a detector is exported.

Both keep that graph in the cache. With it they run on a CPU without importing PyTorch or onnx.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnxruntime

from fiqa_lab.core.graph import open_session
from fiqa_lab.errors import UserError
from fiqa_lab.nets import engine
from fiqa_lab.store.conversions import Conversion, ConversionFile

if TYPE_CHECKING:
    import onnx
    from torch import Tensor

#: The first version of ONNX's format in which weights need not be listed as inputs.
MIN_IR_VERSION = 4
#: A search of fewer pixels runs on the CPU even if there is a GPU, whose many small calls would
#: take longer. Most such searches are a first glance, or a second look at one doubtful face.
MIN_GPU_PIXELS = 250_000
#: How many sessions an ONNX detector keeps on a GPU. Each takes memory there.
MAX_GPU_SESSIONS = 4


class TorchNetwork:
    """A PyTorch module that runs in onnxruntime on a CPU, and in PyTorch on any other device.

    Args:
        source: Holds the module and its ONNX graph. The module takes ``[N, 3, H, W]`` floats, needs
            no gradients, and returns one tensor.
    """

    def __init__(self, source: engine.Engine) -> None:
        self._source = source
        self._session_with = cache(lambda threads: open_session(self.graph, threads))

    def session(self, threads: int | None) -> onnxruntime.InferenceSession:
        """Returns a session with this many threads, or the default number. Each is made once."""
        return self._session_with(threads or engine.cpu_threads())

    @property
    def graph(self) -> bytes:
        """Returns the module in ONNX, with its PReLU activations rewritten to be fast on a CPU."""
        return self._source.graph

    def __call__(
        self, x: np.ndarray | Tensor, device: str = "cpu", threads: int | None = None
    ) -> Sequence[np.ndarray]:
        """Returns the module's output for a batch, in a list of one array.

        Args:
            x: The batch, ``[N, 3, H, W]``. On the CPU it must be a NumPy array.
            device: A PyTorch device's name.
            threads: How many threads the CPU may use, or ``None`` for the default.
        """
        if device == "cpu":
            return self.session(threads).run(None, {"x": x})
        import torch

        module = self._source.module
        batch = torch.as_tensor(x).to(device)
        # Moving a module that is there already would take about as long as running it.
        if next(module.parameters()).device != batch.device:
            module.to(device)
        return [module(batch).cpu().numpy()]


class OnnxNetwork:
    """A network that comes as a ready-made ONNX file, and is run by onnxruntime.

    On a GPU, a session is slow whenever its input changes shape, and a search for faces uses many
    shapes. Padding them to one would change the detections. So small inputs, which have most of
    the shapes, stay on the CPU, and each recent shape of large input has a session to itself. The
    device depends on the shape alone, so a result never depends on the images before it.

    Args:
        weights: The file.
        description: What the file should be, for the error message, as in ``a YuNet detector``.
        any_size: Whether to make it accept images of any size, even if the file declares one size.

    Attributes:
        graph: The graph that is run, as the bytes of an ONNX file.
        wrong_file_error: The error to raise if the file turns out to be another model.

    Raises:
        UserError: If the file is not in ONNX.
    """

    def __init__(self, weights: Path, description: str, any_size: bool = True) -> None:
        self.wrong_file_error = UserError(f"{weights} is not {description} in ONNX.")
        try:
            self.graph = _graph_in(weights, any_size)
        except Exception as error:  # protobuf's errors share no base class with the others
            raise self.wrong_file_error from error
        # For each GPU, the sessions by their last input's shape, with the latest used at the end.
        self._gpu_sessions: dict[str, dict[tuple[int, ...], onnxruntime.InferenceSession]] = {}

    @cached_property
    def _cpu_session(self) -> onnxruntime.InferenceSession:
        return engine.session_on_device(self.graph, "cpu")

    def _gpu_session(self, device: str, shape: tuple[int, ...]) -> onnxruntime.InferenceSession:
        """Returns the session that last ran this shape, or a new one, or the longest unused."""
        sessions = self._gpu_sessions.setdefault(device, {})
        if shape in sessions:
            session = sessions.pop(shape)
        elif len(sessions) < MAX_GPU_SESSIONS:
            session = engine.session_on_device(self.graph, device)
        else:
            session = sessions.pop(next(iter(sessions)))
        sessions[shape] = session
        return session

    def __call__(self, x: np.ndarray, device: str = "cpu") -> Sequence[np.ndarray]:
        """Returns the graph's outputs for a batch, ``[N, 3, H, W]``."""
        count, _, height, width = x.shape
        if count * height * width >= MIN_GPU_PIXELS and engine.is_gpu_for_onnx(device):
            session = self._gpu_session(device, x.shape)
        else:
            session = self._cpu_session
        return session.run(None, {session.get_inputs()[0].name: x})


def _graph_in(weights: Path, any_size: bool) -> bytes:
    """Returns an ONNX file's graph, which with ``any_size`` accepts images of any size."""
    file = ConversionFile(weights, "onnx", any_size)
    conversion = file.read()
    if not conversion:
        import onnx

        model = onnx.load_from_string(weights.read_bytes())
        if any_size:
            _remove_fixed_shapes(model)
        conversion = Conversion(model.SerializeToString(), {})
        file.write(conversion)
    return conversion.graph


def _remove_fixed_shapes(model: onnx.ModelProto) -> None:
    """Changes a model in place, so that it accepts any number of images of any size."""
    import onnx

    graph = model.graph
    weight_names = {tensor.name for tensor in graph.initializer}
    (image,) = (value for value in graph.input if value.name not in weight_names)
    shape = ["n", 3, "h", "w"]
    free_input = onnx.helper.make_tensor_value_info(image.name, onnx.TensorProto.FLOAT, shape)
    # Only the image stays an input. Weights that are listed as inputs too could be replaced at run
    # time, so onnxruntime could not treat them as constants and merge layers for speed.
    del graph.input[:]
    del graph.value_info[:]
    graph.input.append(free_input)
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    model.ir_version = max(model.ir_version, MIN_IR_VERSION)
