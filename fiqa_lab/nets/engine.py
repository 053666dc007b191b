"""The fastest exact way to run a frozen network on each device."""

import copy
import io
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

OPSET = 17  # the last one that onnx2torch converts


def to_tensor(images: Sequence[np.ndarray] | np.ndarray, device: torch.device | str) -> Tensor:
    """RGB bytes [N, H, W, 3] as floats in 0..1, [N, 3, H, W]."""
    pixels = np.stack(list(images)).transpose(0, 3, 1, 2)
    if torch.device(device).type == "cpu":  # in NumPy, which leaves no threads spinning
        return torch.from_numpy(np.ascontiguousarray(pixels) / np.float32(255))
    return torch.from_numpy(pixels).to(device) / 255


def to_onnx(module: nn.Module, example: Tensor, **names: Any) -> bytes:
    """One self-contained ONNX graph; ``names`` are the exporter's names and dynamic axes."""
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # The newer exporter needs onnxscript and keeps the weights in a second file.
        torch.onnx.export(module, (example,), file, dynamo=False, opset_version=OPSET, **names)  # type: ignore[arg-type]
    return file.getvalue()


def session(graph: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4
    # Several sessions and PyTorch take turns; a pool that spins on would steal their cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    wanted = ("CUDAExecutionProvider", "CPUExecutionProvider")
    providers = [name for name in wanted if name in onnxruntime.get_available_providers()]
    return onnxruntime.InferenceSession(graph, options, providers=providers)


def run(graph: onnxruntime.InferenceSession, x: Tensor, chunk: int) -> tuple[Tensor, ...]:
    name = graph.get_inputs()[0].name
    # One copy up front: between chunks, PyTorch's threads would wake and spin on our cores.
    images = np.ascontiguousarray(x.cpu().numpy())
    parts = [graph.run(None, {name: images[i : i + chunk]}) for i in range(0, len(x), chunk)]
    return tuple(
        torch.from_numpy(np.concatenate(output)).to(x.device) for output in zip(*parts, strict=True)
    )


def fold(module: nn.Module) -> nn.Module:
    """A frozen, channels-last copy with each batch norm folded into the convolution before it."""
    from torch.fx.experimental.optimization import fuse

    module = copy.deepcopy(module).eval().requires_grad_(False)
    # A graph converted from ONNX cannot be traced again, and its exporter has done the folding.
    if not any(isinstance(layer, torch.fx.GraphModule) for layer in module.modules()):
        module = fuse(module, inplace=True).requires_grad_(False)
    return module.to(memory_format=torch.channels_last)


class Engine:
    """Runs ``module`` without gradients: in onnxruntime on a CPU, in PyTorch on a GPU.

    Args:
        module: Takes [N, 3, H, W] and returns a tensor or a tuple of them.
        size: The input's side, or ``None`` where it varies.
    """

    CHUNK = 4  # small batches stay in the processor's cache

    def __init__(self, module: nn.Module, size: int | None) -> None:
        self.module = module.eval()
        self.size = size

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        axes = {0: "n"} if self.size else {0: "n", 2: "h", 3: "w"}
        example = torch.zeros(2, 3, self.size or 128, self.size or 128)
        return session(
            to_onnx(self.module.cpu(), example, input_names=["x"], dynamic_axes={"x": axes})
        )

    def __call__(self, x: Tensor) -> tuple[Tensor, ...]:
        if x.device.type == "cpu":
            return run(self._session, x, self.CHUNK)
        with torch.no_grad():
            output = self.module.to(x.device)(x)
        return output if isinstance(output, tuple) else (output,)
