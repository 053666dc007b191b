"""The fastest exact way to run a frozen network on each device."""

import io
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, partial
from typing import Any, TypeVar

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn

from fiqa_lab.core.graph import open_session
from fiqa_lab.nets import prelu

T = TypeVar("T")
CPU = torch.device("cpu")
_EXPORTING = threading.Lock()  # the exporter keeps global state
OPSET = 17  # the last one that onnx2torch converts


def to_tensor(images: Sequence[np.ndarray] | np.ndarray, device: torch.device | str) -> Tensor:
    """RGB bytes [N, H, W, 3] as floats in 0..1, [N, 3, H, W]."""
    pixels = np.stack(list(images)).transpose(0, 3, 1, 2)
    if torch.device(device).type == "cpu":  # in NumPy, which leaves no threads spinning
        return torch.from_numpy(np.ascontiguousarray(pixels) / np.float32(255))
    return torch.from_numpy(pixels).to(device) / 255


def chunk(device: torch.device) -> int:
    """How many images a heavy pass should take: few enough for a processor's cache."""
    return 10 if device.type == "cpu" else 80


def to_onnx(module: nn.Module, example: Tensor, **names: Any) -> bytes:
    """One self-contained ONNX graph; ``names`` are the exporter's names and dynamic axes."""
    file = io.BytesIO()
    with _EXPORTING, warnings.catch_warnings(action="ignore"):
        # The newer exporter needs onnxscript and keeps the weights in a second file.
        torch.onnx.export(module, (example,), file, dynamo=False, opset_version=OPSET, **names)  # type: ignore[arg-type]
    return file.getvalue()


def session(
    graph: bytes, device: torch.device = CPU, threads: int | None = None
) -> onnxruntime.InferenceSession:
    """On ``device`` if the installed onnxruntime can use it, and else on the CPU."""
    providers: list[Any] = ["CPUExecutionProvider"]
    if device.type == "cuda" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        exact = {"device_id": device.index or 0, "use_tf32": 0}
        providers.insert(0, ("CUDAExecutionProvider", exact))
    else:
        if device.type == "cuda":
            _say_no_cuda()
        graph = prelu.as_convolutions(graph)
    return open_session(graph, threads or torch.get_num_threads(), providers)


@cache
def _say_no_cuda() -> None:
    print(
        "onnxruntime has no CUDA here, so ONNX models run on the CPU. Replace it:\n"
        "  pip uninstall onnxruntime && pip install --no-deps onnxruntime-gpu",
        file=sys.stderr,
    )


def across_cores(work: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """``map`` in threads. Small networks run faster one to a core than shared among them."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(work, items))


def run(graph: onnxruntime.InferenceSession, x: Tensor, rows: int) -> tuple[Tensor, ...]:
    """In chunks of ``rows`` images, side by side if the session has only one thread."""
    name = graph.get_inputs()[0].name
    # One copy up front: between chunks, PyTorch's threads would wake and spin on our cores.
    images = np.ascontiguousarray(x.cpu().numpy())
    each = across_cores if _one_thread(graph) and len(x) > rows else map
    parts = each(
        partial(graph.run, None), ({name: images[i : i + rows]} for i in range(0, len(x), rows))
    )
    return tuple(
        torch.from_numpy(np.concatenate(output)).to(x.device) for output in zip(*parts, strict=True)
    )


def _one_thread(graph: onnxruntime.InferenceSession) -> bool:
    return graph.get_session_options().intra_op_num_threads == 1


class Engine:
    """Runs ``module`` without gradients: in onnxruntime on a CPU, in PyTorch on a GPU.

    Args:
        module: Takes [N, 3, H, W] and returns a tensor or a tuple of them.
        size: The input's side, or ``None`` where it varies.
    """

    CHUNK = 4  # small batches stay in the processor's cache
    SMALL = 20_000_000  # bytes; a network below this gets one core for each chunk

    def __init__(self, module: nn.Module, size: int | None) -> None:
        self.module = module.eval()
        self.size = size

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        axes = {0: "n"} if self.size else {0: "n", 2: "h", 3: "w"}
        example = torch.zeros(2, 3, self.size or 128, self.size or 128)
        graph = to_onnx(self.module.cpu(), example, input_names=["x"], dynamic_axes={"x": axes})
        return session(graph, threads=1 if self.size and len(graph) < self.SMALL else None)

    def __call__(self, x: Tensor) -> tuple[Tensor, ...]:
        if x.device.type == "cpu":
            lanes = torch.get_num_threads() if _one_thread(self._session) else 1
            return run(self._session, x, min(self.CHUNK, -(-len(x) // lanes)))
        with torch.no_grad():
            output = self.module.to(x.device)(x)
        return output if isinstance(output, tuple) else (output,)
