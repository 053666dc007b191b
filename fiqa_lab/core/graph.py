"""Runs a network that is given as an ONNX graph, with onnxruntime and without PyTorch."""

import os
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np
import onnxruntime

from fiqa_lab.core import supervision

#: onnxruntime's log level at which it prints only fatal errors.
LOG_FATAL_ONLY = 4
#: A server gives back the memory of a run whose input has more bytes than this.
LARGE_INPUT_BYTES = 12_000_000

#: An onnxruntime execution provider: its name, or its name and its options.
Provider = str | tuple[str, Mapping[str, object]]


class ArrayNetwork(Protocol):
    """A network that takes one NumPy array and returns one or more, whatever runs it."""

    @property
    def graph(self) -> bytes:
        """Returns the network as the bytes of an ONNX file, for running on a CPU."""

    def __call__(self, x: np.ndarray, device: str = "cpu") -> Sequence[np.ndarray]:
        """Returns the network's outputs for the batch ``x``. ``device`` is named as in PyTorch."""


def open_session(
    graph: bytes, threads: int, providers: Sequence[Provider] = ("CPUExecutionProvider",)
) -> onnxruntime.InferenceSession:
    """Returns an onnxruntime session for a graph. The graph cannot make it read other files.

    Args:
        graph: The bytes of an ONNX file.
        threads: How many threads one run may use.
        providers: Where to run it, in order of preference.
    """
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = LOG_FATAL_ONLY
    # By default, a further block of memory is planned for each shape of input. Shapes vary here, so
    # that takes tens of megabytes and saves no time.
    options.enable_mem_pattern = False
    # By default, idle threads spin while they wait for work. That would take the cores from the
    # other sessions and from PyTorch, which need them between this session's runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # A graph may name other files as its weights, and a hostile one could read private files that
    # way. So such names are looked up under the null device, where nothing exists.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    return onnxruntime.InferenceSession(graph, options, providers=providers)


def available_cores() -> int:
    """Returns how many CPU cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class CpuNetwork:
    """An ``ArrayNetwork`` that always runs on the CPU, and needs only onnxruntime.

    Args:
        graph: The bytes of an ONNX file with one input.
        threads: How many threads one call may use.
    """

    def __init__(self, graph: bytes, threads: int) -> None:
        self.graph = graph
        self._session = open_session(graph, threads)
        self._input_name = self._session.get_inputs()[0].name

    def __call__(self, x: np.ndarray, device: str = "cpu") -> Sequence[np.ndarray]:
        """Returns the network's outputs for the batch ``x``. ``device`` is ignored."""
        supervision.check_in()
        options = None
        if x.nbytes > LARGE_INPUT_BYTES and supervision.is_supervised():
            # A session would keep that memory for good, on top of what the next step is granted.
            options = onnxruntime.RunOptions()
            options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        return self._session.run(None, {self._input_name: x}, options)
