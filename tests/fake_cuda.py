"""A fake CUDA device, on which the code for a GPU runs without one.

A tensor on it tells PyTorch that it is on ``cuda:0``, and keeps its values in a tensor on the CPU.
So PyTorch applies CUDA's own rules of mixed precision, which are not the CPU's, and Lightning takes
the path that it takes on a GPU. As on a GPU, the tensors cannot be mixed with the CPU's, or be read
by NumPy. Unlike PyTorch's own fake tensors, they have values, so results can be compared.

It says nothing of a real card's kernels, rounding, memory or speed.
"""

from collections import Counter
from contextlib import contextmanager, nullcontext

import pytest
import torch
import torch._dynamo  # It inspects functions that are replaced below, so it must come first.
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
DEVICE = torch.device("cuda", 0)
HAS_REAL_GPU = torch.cuda.is_available()
HALF_TYPES = (torch.float16, torch.bfloat16)
#: A GPU sums these operations' products in 32 bits. That is also far quicker on most CPUs.
PRODUCTS = {aten.convolution, aten.convolution_backward, aten.mm, aten.addmm, aten.bmm}
#: These operations take their indexes, which are their second argument, from either device.
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class FakeCudaTensor(torch.Tensor):
    """A tensor that claims to be on the GPU. Its attribute ``on_cpu`` holds its values."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, on_cpu):
        tensor = cls._make_wrapper_subclass(
            cls,
            on_cpu.shape,
            strides=on_cpu.stride(),
            storage_offset=on_cpu.storage_offset(),
            dtype=on_cpu.dtype,
            device=DEVICE,
        )
        tensor.on_cpu = on_cpu
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _compute(operation, args, kwargs or {})

    def __repr__(self):
        return f"FakeCudaTensor({self.on_cpu})"

    def __format__(self, specification):
        return format(self.on_cpu, specification)

    def __reduce_ex__(self, protocol):
        return self.on_cpu.__reduce_ex__(protocol)

    def tolist(self):
        return self.on_cpu.tolist()


def _is_fake(value):
    return isinstance(value, FakeCudaTensor)


def _refuse_mixed_devices(operation, args, kwargs):
    """Raises CUDA's error if an operation on the GPU is given more from the CPU than a number."""
    if operation.overloadpacket is aten.copy_:
        return
    if operation.overloadpacket in INDEXING and _is_fake(args[0]):
        args = args[2:]
    for value in tree_leaves((args, kwargs)):
        is_array = isinstance(value, torch.Tensor) and not _is_fake(value) and value.ndim
        if is_array or isinstance(value, torch.Generator):
            raise RuntimeError(f"{operation} expected all tensors to be on the same device")


def _compute(operation, args, kwargs):
    """Runs one of PyTorch's operations on the CPU, and returns its result on the right device."""
    inputs = [value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor)]
    target = kwargs.get("device")
    ends_on_gpu = target.type == "cuda" if target else any(map(_is_fake, inputs))
    if not (ends_on_gpu or any(map(_is_fake, inputs))):
        return operation(*args, **kwargs)
    FakeCuda.operations += 1
    if target:
        kwargs = kwargs | {"device": torch.device("cpu")}
    if operation.overloadpacket is not aten._to_copy:
        _refuse_mixed_devices(operation, args, kwargs)
    args, kwargs = tree_map_only(FakeCudaTensor, lambda x: x.on_cpu, (args, kwargs))

    types = {tensor.dtype for tensor in inputs}
    if operation.overloadpacket in PRODUCTS and len(types) == 1 and inputs[0].dtype in HALF_TYPES:
        result = operation(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs)
        result = tree_map_only(torch.Tensor, lambda x: x.to(inputs[0].dtype), result)
    else:
        result = operation(*args, **kwargs)
    if not ends_on_gpu:
        return result
    # An operation that works in place returns the very tensor that it was given.
    given = {id(x.on_cpu if _is_fake(x) else x): x for x in inputs}
    if torch.Tag.inplace_view in operation.tags:  # such as ``squeeze_``, which changes the shape
        with no_dispatch():
            inputs[0].as_strided_(result.shape, result.stride(), result.storage_offset())
    return tree_map_only(
        torch.Tensor, lambda x: given[id(x)] if id(x) in given else FakeCudaTensor(x), result
    )


class FakeCuda(TorchDispatchMode):
    """Makes a ``FakeCudaTensor`` wherever a tensor is created on, or moved to, the GPU.

    Attributes:
        operations: A class attribute that counts the operations that the device has done.
    """

    operations = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _compute(operation, args, kwargs or {})


def _backpropagate(outputs, gradients):
    """Returns the gradients that reach each node of the outputs' graph, by node and input.

    PyTorch's engine would ask the driver for its streams. So the same nodes are called from here.
    """
    edges = [torch.autograd.graph.get_gradient_edge(output) for output in outputs]
    waiting_for = Counter()
    unvisited = list({edge.node for edge in edges})
    ready = list(unvisited)
    while unvisited:
        for node, _ in unvisited.pop().next_functions:
            waiting_for[node] += 1
            if node and waiting_for[node] == 1:
                unvisited.append(node)
    reached = {}

    def add(node, index, gradient):
        expected = node._input_metadata[index]
        gradient = gradient.sum_to_size(expected.shape).to(expected.dtype)
        earlier = reached.get((node, index))
        reached[node, index] = gradient if earlier is None else earlier + gradient

    for edge, gradient in zip(edges, gradients, strict=True):
        add(edge.node, edge.output_nr, gradient)
    while ready:
        node = ready.pop()
        if not node.next_functions:
            continue
        results = node(*(reached.get((node, i)) for i in range(len(node._input_metadata))))
        results = results if isinstance(results, tuple) else (results,)
        for (following, index), gradient in zip(node.next_functions, results, strict=True):
            if following and gradient is not None:
                add(following, index, gradient)
            waiting_for[following] -= 1
            if following and not waiting_for[following]:
                ready.append(following)
    return reached


def _engine_for_both_devices(cpu_engine):
    """Returns what ``backward`` and ``torch.autograd.grad`` call in place of PyTorch's engine."""

    def run(outputs, gradients, keep, create, inputs, *args, accumulate_grad, **kwargs):
        if not _is_fake(outputs[0]):
            options = kwargs | {"accumulate_grad": accumulate_grad}
            return cpu_engine(outputs, gradients, keep, create, inputs, *args, **options)
        with torch.no_grad():
            reached = _backpropagate(outputs, gradients)
            if not accumulate_grad:
                edges = map(torch.autograd.graph.get_gradient_edge, inputs)
                return tuple(reached[edge.node, edge.output_nr] for edge in edges)
            for (node, _), gradient in reached.items():
                if hasattr(node, "variable"):
                    earlier = node.variable.grad
                    node.variable.grad = gradient.clone() if earlier is None else earlier + gradient
        return None

    return run


#: What the functions of ``torch.cuda`` that would ask the driver return.
DRIVER_ANSWERS = {
    "_lazy_init": None,
    "current_device": 0,
    "device_count": 1,
    "empty_cache": None,
    "get_arch_list": ["sm_75"],
    "get_device_capability": (7, 5),
    "get_device_name": "fake GPU",
    "get_rng_state": None,
    "get_rng_state_all": [],
    "is_available": True,
    "is_bf16_supported": True,
    "is_current_stream_capturing": False,
    "set_device": None,
    "set_rng_state": None,
    "set_rng_state_all": None,
    "synchronize": None,
}


@contextmanager
def fake_cuda():
    """Runs a block as on a machine with one GPU, and yields that device."""
    can_share_data = torch._has_compatible_shallow_copy_type

    def keeps_its_object(parameter, moved):
        """Tells ``Module.to`` to make a new parameter, as a tensor cannot change its class."""
        if _is_fake(parameter) or _is_fake(moved):
            return parameter is moved
        return can_share_data(parameter, moved)

    torch._C._ensureCUDADeviceGuardSet()
    lifted_only_on_cpu = torch._C._only_lift_cpu_tensors()
    torch._C._set_only_lift_cpu_tensors(True)  # so that ``torch.tensor`` starts on the CPU
    had_cudnn = torch._C._get_cudnn_enabled()
    torch._C._set_cudnn_enabled(False)
    try:
        with pytest.MonkeyPatch.context() as patch, sdpa_kernel(SDPBackend.MATH), FakeCuda():
            for name, answer in DRIVER_ANSWERS.items():
                patch.setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
            patch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None, raising=False)
            patch.setattr(torch.Tensor, "pin_memory", lambda tensor, *args: tensor)
            patch.setattr(torch, "_has_compatible_shallow_copy_type", keeps_its_object)
            # The exporter cannot trace a network while ``FakeCuda`` sees every operation.
            patch.setattr(torch.onnx, "export", _disable_current_modes()(torch.onnx.export))
            engine = _engine_for_both_devices(torch.autograd._engine_run_backward)
            patch.setattr(torch.autograd, "_engine_run_backward", engine)
            for name in ("CUDA_DEVICE_ORDER", "CUBLAS_WORKSPACE_CONFIG"):  # Lightning sets them.
                patch.setenv(name, "")
            yield DEVICE
    finally:
        torch._C._set_cudnn_enabled(had_cudnn)
        torch._C._set_only_lift_cpu_tensors(lifted_only_on_cpu)
        torch.use_deterministic_algorithms(False)  # A training on a GPU switches them on.


def real_or_fake_cuda():
    """Returns a context that yields a real GPU if there is one, and otherwise the fake."""
    return nullcontext(DEVICE) if HAS_REAL_GPU else fake_cuda()


def gpu_work():
    """Returns a count that rises whenever the GPU, real or fake, is used."""
    if HAS_REAL_GPU:
        return torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    return FakeCuda.operations
