"""Runs a trained network on a CPU or a GPU, as fast as it can go without changing its results.

On a CPU that means exporting it to ONNX and running it in onnxruntime. ``Engine`` does all of this
for a PyTorch module. The functions are its steps, for callers that have an ONNX graph of their own.

A converted graph runs without PyTorch, so that library is imported only where it is used.
"""

from __future__ import annotations

import io
import math
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import onnxruntime

from fiqa_lab.core.graph import available_cores, open_session
from fiqa_lab.process.libraries import is_torch_imported

if TYPE_CHECKING:
    import torch
    from torch import Tensor, nn

Item = TypeVar("Item")
Result = TypeVar("Result")

#: The version of ONNX's operator set that we export. It is the newest that works with onnx2torch,
#: the library with which we turn ONNX graphs into PyTorch modules.
OPSET = 17
#: onnxruntime's name for its code that runs on NVIDIA's cards. That code plans every convolution
#: again, in about 100 ms, whenever a session's input has another shape than the one before.
CUDA_PROVIDER = "CUDAExecutionProvider"
_EXPORT_LOCK = threading.Lock()  # PyTorch's exporter keeps global state.
#: While this is true, networks run in PyTorch, layer by layer as they were defined, even on a CPU.
#: ``counting.py`` sets it, as the faster forms have other layers and other numbers of weights.
RUNS_AS_DEFINED = ContextVar("runs_as_defined", default=False)


def cpu_threads() -> int:
    """Returns how many threads the networks may use on the CPU.

    That is PyTorch's number, if it is in use. Otherwise it is one for each core, unless the
    environment variable ``OMP_NUM_THREADS``, which PyTorch obeys too, asks for fewer.
    """
    if is_torch_imported():
        import torch

        return torch.get_num_threads()
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit):
        return min(int(limit), available_cores())
    return available_cores()


def to_floats(images: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Returns RGB bytes, ``[N, H, W, 3]``, as floats in 0..1, ``[N, 3, H, W]``."""
    pixels = np.stack(list(images)).transpose(0, 3, 1, 2)
    return np.ascontiguousarray(pixels) / np.float32(255)


def to_tensor(images: Sequence[np.ndarray] | np.ndarray, device: torch.device | str) -> Tensor:
    """Returns RGB bytes, ``[N, H, W, 3]``, as floats in 0..1, ``[N, 3, H, W]``, on ``device``."""
    import torch

    if torch.device(device).type == "cpu":
        # Divide in NumPy. PyTorch's threads would busy-wait afterwards, and slow onnxruntime down.
        return torch.from_numpy(to_floats(images))
    pixels = np.stack(list(images)).transpose(0, 3, 1, 2)
    return torch.from_numpy(pixels).to(device) / 255


def images_per_heavy_pass(device: torch.device) -> int:
    """Returns the batch size for work that needs much memory, such as computing gradients.

    On a CPU, the batch is small so that it fits into the processor's cache.
    """
    return 10 if device.type == "cpu" else 80


def to_onnx(module: nn.Module, example: Tensor, **options: Any) -> bytes:
    """Returns a module as one serialised ONNX graph, which holds its weights too.

    Args:
        module: What to export.
        example: An input on which the module is traced.
        **options: Arguments of ``torch.onnx.export``, such as ``input_names`` and ``dynamic_axes``.
    """
    from unittest.mock import patch

    import torch

    file = io.BytesIO()
    # An export that fails prints its whole graph from C++, and PyTorch has no switch for that.
    without_log = patch.object(torch._C, "_jit_onnx_log", lambda *_: None, create=True)
    in_32_bits = torch.autocast("cpu", enabled=False)  # even if the caller uses mixed precision
    with _EXPORT_LOCK, without_log, in_32_bits, warnings.catch_warnings(action="ignore"):
        # The newer (dynamo) exporter needs onnxscript, and keeps the weights in a second file.
        torch.onnx.export(module, (example,), file, dynamo=False, opset_version=OPSET, **options)  # type: ignore[arg-type]
    return file.getvalue()


def fast_on_cpu(graph: bytes) -> bytes:
    """Returns an ONNX graph with its PReLU activations, which are slow on a CPU, rewritten."""
    if b"PRelu" not in graph:
        return graph
    from fiqa_lab.nets import prelu  # which imports onnx, and that takes half a second

    return prelu.with_prelu_rewritten(graph)


def session_on_device(
    graph: bytes, device: torch.device | str = "cpu", threads: int | None = None
) -> onnxruntime.InferenceSession:
    """Returns an onnxruntime session that runs a serialised ONNX graph.

    Args:
        graph: The graph.
        device: Where to run it. If the installed onnxruntime cannot use that GPU, the CPU is used.
        threads: How many cores one call may use. By default, ``cpu_threads()``.
    """
    threads = threads or cpu_threads()
    if not is_gpu_for_onnx(device):
        return open_session(fast_on_cpu(graph), threads)
    _, _, index = str(device).partition(":")
    options = {
        "device_id": int(index or 0),
        "use_tf32": 0,  # TF32 keeps only 10 of a float's 23 bits of precision.
        # The default may time several algorithms, and so choose another in the next run.
        "cudnn_conv_algo_search": "HEURISTIC",
    }
    return open_session(graph, threads, [(CUDA_PROVIDER, options), "CPUExecutionProvider"])


def is_gpu_for_onnx(device: torch.device | str) -> bool:
    """Returns whether a device is a GPU that the installed onnxruntime was built for.

    If it is an NVIDIA card and onnxruntime was not, the user is told so, once.
    """
    if not str(device).startswith("cuda"):
        return False
    if CUDA_PROVIDER in onnxruntime.get_available_providers():
        return True
    _warn_once_of_no_cuda()
    return False


def runs_on_gpu(onnx_session: onnxruntime.InferenceSession) -> bool:
    """Returns whether a session uses a GPU. It falls back on the CPU if CUDA does not load."""
    return CUDA_PROVIDER in onnx_session.get_providers()


@cache
def _warn_once_of_no_cuda() -> None:
    print(
        "onnxruntime has no CUDA here, so ONNX models run on the CPU. Replace it:\n"
        "  pip uninstall onnxruntime && pip install --no-deps onnxruntime-gpu",
        file=sys.stderr,
    )


def map_in_threads(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Returns ``work(item)`` for each item, in order, computed in one thread for each core.

    A small network runs faster with one call on each core than with each call spread over them all.
    """
    threads = cpu_threads()
    if threads == 1:
        return list(map(work, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))


def run_in_chunks(
    onnx_session: onnxruntime.InferenceSession, x: Tensor, chunk_size: int
) -> tuple[Tensor, ...]:
    """Returns a session's outputs for the images ``x``, on the images' device.

    See ``run_arrays_in_chunks``, which this calls.
    """
    import torch

    # Convert all images to NumPy at once. Doing so for each chunk would wake PyTorch's threads,
    # which then busy-wait and take the cores from onnxruntime.
    outputs = run_arrays_in_chunks(onnx_session, x.cpu().numpy(), chunk_size)
    return tuple(torch.from_numpy(output).to(x.device) for output in outputs)


def run_arrays_in_chunks(
    onnx_session: onnxruntime.InferenceSession, x: np.ndarray, chunk_size: int
) -> tuple[np.ndarray, ...]:
    """Returns a session's outputs for the images ``x``.

    The session gets ``chunk_size`` images at a time. If it uses only one thread, several chunks run
    at once.
    """
    input_name = onnx_session.get_inputs()[0].name
    images = np.ascontiguousarray(x)
    chunks = ({input_name: images[i : i + chunk_size]} for i in range(0, len(x), chunk_size))
    run_chunk = partial(onnx_session.run, None)
    if _has_one_thread(onnx_session) and len(x) > chunk_size:
        results = map_in_threads(run_chunk, chunks)
    else:
        results = [run_chunk(chunk) for chunk in chunks]
    return tuple(np.concatenate(pieces) for pieces in zip(*results, strict=True))


def _has_one_thread(onnx_session: onnxruntime.InferenceSession) -> bool:
    return onnx_session.get_session_options().intra_op_num_threads == 1


class Engine:
    """Runs a module without gradients: in onnxruntime on a CPU, and in PyTorch on a GPU.

    The module is exported at the first call on a CPU, so later changes to it have no effect there.

    Args:
        module: Takes images, ``[N, 3, H, W]``, and returns a tensor or a tuple of tensors.
        size: The side of its square input in pixels, or ``None`` if the size varies.
    """

    #: The most images in one call of onnxruntime. Small batches stay in the processor's cache.
    CHUNK_SIZE = 4
    #: A graph of fewer bytes than this runs each chunk on one core, and several chunks at once.
    SMALL_GRAPH_BYTES = 20_000_000
    #: The side, in pixels, of the example on which a module of varying size is exported.
    EXAMPLE_SIDE = 128

    def __init__(self, module: nn.Module, size: int | None) -> None:
        self.module = module.eval()
        self.size = size

    @cached_property
    def graph(self) -> bytes:
        """The module as an ONNX graph that is fast on a CPU. Its input is called ``x``."""
        return self._convert()

    def _convert(self) -> bytes:
        import torch

        free_axes = {0: "n"} if self.size else {0: "n", 2: "h", 3: "w"}
        side = self.size or self.EXAMPLE_SIDE
        example = torch.zeros(2, 3, side, side)
        graph = to_onnx(
            self.module.cpu(), example, input_names=["x"], dynamic_axes={"x": free_axes}
        )
        return fast_on_cpu(graph)

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        """The graph, opened in onnxruntime."""
        # A module whose input size varies may get large images, so it never counts as small.
        is_small = self.size and len(self.graph) < self.SMALL_GRAPH_BYTES
        session = open_session(self.graph, 1 if is_small else cpu_threads())
        if not is_small:
            vars(self).pop("graph", None)  # The session has a copy of these many megabytes.
        return session

    def _chunk_size(self, image_count: int) -> int:
        """Returns how many images go into one call. Few images are spread over the threads."""
        parallel_calls = cpu_threads() if _has_one_thread(self._session) else 1
        return min(self.CHUNK_SIZE, math.ceil(image_count / parallel_calls))

    def on_cpu(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        """Returns what calling the engine does, but takes and gives NumPy arrays."""
        if RUNS_AS_DEFINED.get():
            import torch

            return tuple(output.numpy() for output in self(torch.from_numpy(x)))
        return run_arrays_in_chunks(self._session, x, self._chunk_size(len(x)))

    def __call__(self, x: Tensor) -> tuple[Tensor, ...]:
        """Returns the module's outputs for the images ``x``, as a tuple even if there is one."""
        import torch

        if x.device.type == "cpu" and not RUNS_AS_DEFINED.get():
            return run_in_chunks(self._session, x, self._chunk_size(len(x)))
        with torch.no_grad():
            output = self.module.to(x.device)(x)
        return output if isinstance(output, tuple) else (output,)
