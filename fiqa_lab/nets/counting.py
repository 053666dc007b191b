"""Counts the parameters and the multiply-adds of the networks that a function runs.

The function is watched while it runs, so every pass counts, whether forward or backward, and a
layer that is never run does not. As is usual in papers, the multiply-adds are those of
convolutions, matrix products and attention. Activations, normalisation, pooling and arithmetic in
NumPy are left out. One multiply-add is two floating-point operations (FLOPs).

Networks in PyTorch and in onnxruntime can be counted. If the function also uses anything else that
might hold a network, there is no count, as it could be too low.
"""

import math
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from onnxruntime import InferenceSession
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from fiqa_lab.nets.engine import RUNS_AS_DEFINED

#: PyTorch's matrix products, each with the position of its left factor among the arguments.
MATRIX_PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "dot": 0, "addmm": 1, "baddbmm": 1, "addmv": 1}
CONVOLUTIONS = ("convolution", "_convolution")
#: Matches the names of PyTorch's operations that multiply matrices in any way.
HEAVY_OPERATION = re.compile(
    r"conv(?!ert)|mm(_|$)|matmul|(^|_)(bi|tri)?linear(_|$)|einsum|tensordot|attention|transformer"
    r"|rnn|lstm|gru|cdist"
)
#: The compiled libraries that run no network unseen. For OpenCV, that excludes ``cv2.dnn``.
PLAIN_LIBRARIES = {
    *("torch", "torchvision", "numpy", "scipy", "pandas", "cv2", "PIL", "skimage"),
    *sys.stdlib_module_names,
}
#: The Python packages that pass work to other threads, programs or compiled models.
OPAQUE_PACKAGES = {
    *("concurrent", "multiprocessing", "subprocess", "socket"),
    *("sklearn", "xgboost", "lightgbm", "jax", "tensorflow", "keras", "numba"),
}

#: The counts of each session's graph by the shapes of its inputs, as many scorers share a session.
_GRAPH_COUNTS: WeakKeyDictionary[InferenceSession, dict[str, tuple[int, int]]] = WeakKeyDictionary()


class WorkCount(NamedTuple):
    """What a function's networks hold and do.

    Attributes:
        parameters: The number of weights that it uses, each counted once, or ``None`` if unknown.
        multiply_adds: The number of multiply-adds, or ``None`` if it is unknown.
        reason: A clause that says why a number is unknown, or ``""``.
    """

    parameters: int | None
    multiply_adds: int | None
    reason: str = ""


def count_work(work: Callable[[], object], converted: nn.Module | None = None) -> WorkCount:
    """Returns the counts for one call of ``work``, which is called twice.

    The first call is not counted, since it may load networks.

    Args:
        work: Runs the networks.
        converted: A PyTorch copy of an ONNX graph. If ``work`` runs both, the copy's parameters are
            not counted again.

    Example:
        >>> layer = nn.Linear(3, 2)
        >>> count_work(lambda: layer(layer.weight.new_ones(5, 3)))
        WorkCount(parameters=8, multiply_adds=30, reason='')
    """
    operations = _TorchCounter()
    calls = _CallWatcher()
    token = RUNS_AS_DEFINED.set(True)
    try:
        work()
        with operations, calls.watching():
            work()
    finally:
        RUNS_AS_DEFINED.reset(token)
    if calls.opaque:
        return WorkCount(None, None, f"it uses {calls.opaque}, whose work cannot be counted")
    if operations.unknown:
        return WorkCount(None, None, f"its operation {operations.unknown} cannot be counted")

    graph_parameters = 0
    multiply_adds = operations.multiply_adds
    counted_in_graphs: set[int] = set()
    if calls.session_runs:
        from fiqa_lab.nets.onnx_counting import UncountableGraph  # It imports onnx, which is slow.

        try:
            counts = [(session, _count_run(session, feed)) for session, feed in calls.session_runs]
        except UncountableGraph as error:
            return WorkCount(None, None, str(error))
        graph_parameters = sum(parameters for parameters, _ in dict(counts).values())
        multiply_adds += sum(run_multiply_adds for _, (_, run_multiply_adds) in counts)
        if converted:
            counted_in_graphs = set(map(_storage, converted.state_dict().values()))
    if not multiply_adds:
        return WorkCount(None, None, "it runs no network in PyTorch or onnxruntime")
    if operations.undeclared_weights() - counted_in_graphs:
        reason = "some of its weights are not declared as parameters of a PyTorch module"
        return WorkCount(None, multiply_adds, reason)
    sizes = [
        parameter.numel()
        for parameter in operations.parameters.values()
        if _storage(parameter) not in counted_in_graphs
    ]
    return WorkCount(graph_parameters + sum(sizes), multiply_adds)


def _count_run(session: InferenceSession, feed: dict[str, np.ndarray]) -> tuple[int, int]:
    """Returns the parameters of a session's graph, and the multiply-adds of a run on ``feed``."""
    from fiqa_lab.nets.onnx_counting import count_graph

    counts = _GRAPH_COUNTS.setdefault(session, {})
    shapes = repr([np.shape(value) for value in feed.values()])
    if shapes not in counts:
        graph = session._model_bytes or Path(session._model_path).read_bytes()
        counts[shapes] = count_graph(graph, feed)
    return counts[shapes]


def _storage(tensor: Tensor) -> int:
    """Returns the address of a tensor's memory, which all its views share."""
    return tensor.untyped_storage().data_ptr()


def _tensors_in(values: Iterable[object]) -> Iterator[Tensor]:
    """Yields the tensors among the values, and in any lists among them."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors_in(value)


def _multiply_adds(name: str, arguments: Sequence[Any], output: Any) -> int | None:
    """Returns the multiply-adds of a PyTorch operation, or ``None`` if there is no rule for it."""
    if name in MATRIX_PRODUCTS:
        return output.numel() * arguments[MATRIX_PRODUCTS[name]].shape[-1]
    if name in CONVOLUTIONS:
        x, weight, _, _, _, _, is_transposed, *_ = arguments
        return (x if is_transposed else output).numel() * math.prod(weight.shape[1:])
    if name == "convolution_backward":
        gradient, x, weight, _, _, _, _, is_transposed, _, _, wanted = arguments
        forward = (x if is_transposed else gradient).numel() * math.prod(weight.shape[1:])
        return forward * sum(wanted[:2])  # once for the input's gradient, once for the weight's
    if name.startswith("_scaled_dot_product") and "math" not in name:
        is_backward = name.endswith("backward")
        query, key, value = arguments[1:4] if is_backward else arguments[:3]
        forward = math.prod(query.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])
        return 2 * forward if is_backward else forward
    return None


class _TorchCounter(TorchDispatchMode):
    """Watches each operation that PyTorch runs within a ``with`` block.

    PyTorch's own ``FlopCounterMode`` takes an operation that it does not know for free, and does
    not see which parameters are used.

    Attributes:
        multiply_adds: The sum so far.
        parameters: The parameters that were used, by their ``id``.
        unknown: The name of an operation that could not be counted, or ``""``.
    """

    def __init__(self) -> None:
        super().__init__()
        self.multiply_adds = 0
        self.parameters: dict[int, Tensor] = {}
        self.unknown = ""
        self._weights: set[int] = set()  # the memory of each kernel and each linear layer's matrix
        self._computed: set[int] = set()  # the memory of each operation's result

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise PyTorch imports its compiler, which takes seconds.

    def undeclared_weights(self) -> set[int]:
        """Returns the memory of the weights that were neither parameters nor computed on the way.

        The weights of a TorchScript module are of that kind.
        """
        return self._weights - self._computed - set(map(_storage, self.parameters.values()))

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        is_heavy = HEAVY_OPERATION.search(name) and not name.startswith("upsample")
        if is_heavy:
            with self:  # In inference mode, "linear" and the like have not been taken apart yet.
                output = func.decompose(*args, **kwargs)
            if output is not NotImplemented:
                return output
        output = func(*args, **kwargs)
        for tensor in _tensors_in([*args, *kwargs.values()]):
            if isinstance(tensor, nn.Parameter):
                self.parameters[id(tensor)] = tensor
        multiply_adds = _multiply_adds(name, args, output)
        if multiply_adds is not None:
            self.multiply_adds += multiply_adds
        elif is_heavy or func.namespace not in ("aten", "prim", "profiler"):
            self.unknown = name
        if name in (*CONVOLUTIONS, "mm", "addmm"):
            self._weights.add(_storage(args[2] if name == "addmm" else args[1]))
        if not func.is_view and not self.unknown:
            self._computed.update(map(_storage, _tensors_in([output])))
        return output


class _CallWatcher:
    """Watches the calls that this thread makes, for work that PyTorch does not do.

    Attributes:
        session_runs: Each run of an onnxruntime session, with its inputs.
        opaque: The name of something that was called and may hold a network, or ``""``.
    """

    def __init__(self) -> None:
        self.session_runs: list[tuple[InferenceSession, dict[str, np.ndarray]]] = []
        self.opaque = ""

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watches within a ``with`` block, by Python's hook for profilers."""
        earlier = sys.getprofile()
        sys.setprofile(self._notice)
        try:
            yield
        finally:
            if hasattr(earlier, "enable"):  # cProfile's object, which is not a function
                earlier.enable()  # type: ignore[union-attr]
            else:
                sys.setprofile(earlier)

    def _notice(self, frame: FrameType, event: str, function: Any) -> None:
        """Takes note of one call. ``function`` is the callee, if that is compiled code."""
        if event == "call":
            self._notice_python_call(frame)
        elif event == "c_call" and frame.f_code is not InferenceSession.run.__code__:
            module = function.__module__ or type(function.__self__).__module__
            package = module.partition(".")[0]
            if module.startswith("cv2.dnn") and function.__name__.startswith("forward"):
                self.opaque = "cv2.dnn"
            elif package == "onnxruntime":
                if function.__name__.startswith("run"):  # any way to run but the usual one
                    self.opaque = f"onnxruntime's {function.__name__}"
            elif function.__module__ and package not in PLAIN_LIBRARIES:
                self.opaque = package

    def _notice_python_call(self, frame: FrameType) -> None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if frame.f_code is InferenceSession.run.__code__:
            self.session_runs.append((frame.f_locals["self"], dict(frame.f_locals["input_feed"])))
        elif frame.f_code is threading.Thread.start.__code__:
            self.opaque = "threads"
        elif package in OPAQUE_PACKAGES:
            self.opaque = package
