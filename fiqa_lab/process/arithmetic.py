"""Makes a GPU compute in true 32-bit floats, and give the same result every time.

By default, NVIDIA's cards since Ampere convolve in TF32, a format that keeps 10 of a float's 23
bits of precision. That is good enough for training, but too coarse for quality methods that measure
tiny changes in a network's output. A program that calls ``fiqa_lab.score`` may also have lowered
the precision further, for its own networks.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch

Value = TypeVar("Value")


@contextmanager
def full_precision() -> Iterator[None]:
    """Runs a block without TF32 or mixed precision, and with repeatable convolutions.

    PyTorch's settings are put back afterwards.
    """
    backends: Any = torch.backends  # Its modules get their settings only at run time.
    cudnn = backends.cudnn
    with ExitStack() as undo:

        def change(owner: object, setting: str, value: object) -> None:
            undo.callback(setattr, owner, setting, getattr(owner, setting))
            setattr(owner, setting, value)

        # PyTorch has older switches for TF32, and newer ones named ``fp32_precision``. It raises an
        # error where the two disagree, so both are set. Setting an older switch overwrites the
        # newer ones, which are therefore noted first, and put back last.
        operations = (cudnn.conv, cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul)
        for operation in operations:
            undo.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
        matmul_precision = _older_switch(torch.get_float32_matmul_precision, default="highest")
        undo.callback(torch.set_float32_matmul_precision, matmul_precision)
        allowed_tf32 = _older_switch(lambda: cudnn.allow_tf32, default=True)
        undo.callback(setattr, cudnn, "allow_tf32", allowed_tf32)
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        for operation in operations:
            operation.fp32_precision = "ieee"

        change(cudnn, "deterministic", True)
        change(cudnn, "benchmark", False)  # It would choose among algorithms by timing them.
        for device_type in ("cpu", "cuda"):
            undo.enter_context(torch.autocast(device_type, enabled=False))
        yield


def in_32_bits(layers: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> torch.Tensor:
    """Returns ``layers(*inputs)``, computed in 32 bits even in a training in mixed precision.

    This is for the layers that give scores. bfloat16 keeps under three digits, so faces whose
    scores lie close together would all get the same one.
    """
    device_type = inputs[0].device.type
    if device_type not in ("cpu", "cuda", "mps") or not torch.is_autocast_enabled(device_type):
        return layers(*inputs)
    with torch.autocast(device_type, enabled=False):
        return layers(*(tensor.float() for tensor in inputs))


def _older_switch(read: Callable[[], Value], default: Value) -> Value:
    """Returns one of PyTorch's older TF32 settings, or its default if a newer one overrules it."""
    try:
        return read()
    except RuntimeError:
        return default
