"""Runs a face detector's network on any device, from a PyTorch module or from an ONNX file.

Both classes have the same interface. Calling one with a batch of images returns NumPy arrays, and
its ``graph`` is the network as the bytes of an ONNX file, which is how a detector is exported.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from fiqa_lab.errors import UserError
from fiqa_lab.nets import engine, prelu

#: The side, in pixels, of the example with which a network that takes any size is exported.
EXAMPLE_SIDE = 128
#: The first version of ONNX's format in which weights need not be listed as inputs.
MIN_IR_VERSION = 4


class TorchNetwork:
    """A PyTorch module that runs in onnxruntime on a CPU, and in PyTorch on any other device.

    Args:
        module: Takes ``[N, 3, H, W]`` floats, and returns one tensor.
        side: The side of its square input in pixels, or ``None`` if it takes any size.

    Attributes:
        session: A function that takes a number of threads (or ``None`` for the default), and
            returns an onnxruntime session. Each session is made once, and then reused.
    """

    def __init__(self, module: nn.Module, side: int | None = None) -> None:
        self.module = module.eval().requires_grad_(False)
        self.side = side
        self.session = cache(lambda threads: engine.session_on_device(self.graph, threads=threads))

    @cached_property
    def graph(self) -> bytes:
        """Returns the module in ONNX, with its PReLU activations rewritten to be fast on a CPU."""
        free_axes = {0: "n"} if self.side else {0: "n", 2: "h", 3: "w"}
        side = self.side or EXAMPLE_SIDE
        example = torch.zeros(2, 3, side, side)
        graph = engine.to_onnx(
            self.module.cpu(), example, input_names=["x"], dynamic_axes={"x": free_axes}
        )
        return prelu.with_prelu_rewritten(graph)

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
        batch = torch.as_tensor(x).to(device)
        # Moving a module that is there already would take about as long as running it.
        if next(self.module.parameters()).device != batch.device:
            self.module.to(device)
        return [self.module(batch).cpu().numpy()]


class OnnxNetwork:
    """A network that comes as a ready-made ONNX file, and is run by onnxruntime.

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
            model = onnx.load_from_string(weights.read_bytes())
            if any_size:
                _remove_fixed_shapes(model)
            self.graph = model.SerializeToString()
        except Exception as error:  # protobuf's errors share no base class with the others
            raise self.wrong_file_error from error
        self.session = cache(self._open_session)

    def _open_session(self, device: str) -> onnxruntime.InferenceSession:
        """Returns a new onnxruntime session for the graph on that device."""
        return engine.session_on_device(self.graph, torch.device(device))

    def __call__(self, x: np.ndarray, device: str = "cpu") -> Sequence[np.ndarray]:
        """Returns the graph's outputs for a batch, ``[N, 3, H, W]``."""
        session = self.session(device)
        return session.run(None, {session.get_inputs()[0].name: x})


def _remove_fixed_shapes(model: onnx.ModelProto) -> None:
    """Changes a model in place, so that it accepts any number of images of any size."""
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
