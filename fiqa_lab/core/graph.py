"""A network as ONNX data, run in onnxruntime."""

import os
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import onnxruntime


class ArrayNetwork(Protocol):
    """A network with one input. ``device`` is a name that PyTorch knows."""

    @property
    def graph(self) -> bytes:
        """It in ONNX, as a CPU runs it."""

    def __call__(self, x: np.ndarray, device: str = "cpu") -> Sequence[np.ndarray]: ...


def open_session(
    graph: bytes, threads: int, providers: Sequence[Any] = ("CPUExecutionProvider",)
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Several sessions and PyTorch take turns; a pool that spins on would steal their cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # A graph may name files that hold its weights, and must not read ours that way.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    return onnxruntime.InferenceSession(graph, options, providers=providers)


def cores() -> int:
    """How many this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class CpuNetwork:
    """A ``ArrayNetwork`` that needs no framework."""

    def __init__(self, graph: bytes, threads: int) -> None:
        self.graph, self._session = graph, open_session(graph, threads)
        self._input = self._session.get_inputs()[0].name

    def __call__(self, x: np.ndarray, device: str = "cpu") -> Sequence[np.ndarray]:
        return self._session.run(None, {self._input: x})
