"""The head of the method FROQ, which rates a face by how strongly a few inner layers respond to it.

A head is the piece of a network that gives the quality score. It comes after the backbone, which
here is a trained face recognition network. ``models/froq.py`` chooses the backbone's layers whose
norms correlate best with quality.

A layer's norm is the Euclidean length of all that it outputs for one image. It has nothing to do
with layer normalisation.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Measurement = TypeVar("Measurement")

_HOOK_LOCK = threading.Lock()  # Without it, a hook would also see another thread's pass.


class LayerNorms(nn.Module):
    """A head whose score is the mean norm of some of a backbone's layers.

    Unlike other heads, it is called with the backbone and the images, and runs the backbone itself.

    Args:
        *widths: Unused. ``Network`` passes the sizes of the backbone's outputs to every head.
        layers: The names of the backbone's submodules to read.
    """

    def __init__(self, *widths: int, layers: Sequence[str]) -> None:
        super().__init__()
        self.layers = list(layers)

    def norms(self, backbone: nn.Module, x: Tensor) -> Tensor:
        """Returns each layer's norm, ``[N, layers]``, for preprocessed images, ``[N, 3, H, W]``."""
        norms = _measure_outputs(
            backbone, x, self.layers, lambda output: output.flatten(1).norm(dim=1)
        )
        # Each layer runs once, so its list holds one measurement.
        return torch.stack([norms[name][0] for name in self.layers], 1)

    def forward(self, backbone: nn.Module, x: Tensor) -> Tensor:
        """Returns the scores, ``[N]``, of preprocessed images, ``[N, 3, H, W]``."""
        return self.norms(backbone, x).mean(1)


def observable_layers(backbone: nn.Module, size: int) -> list[str]:
    """Returns the names of the submodules that ``LayerNorms`` can read.

    Those are the ones that run exactly once in a pass, and give a vector or a map for each image.

    Args:
        backbone: The network to look into.
        size: The side of its input, in pixels.
    """
    # With an unusual batch size, 5, an output of 5 rows almost surely has a row for each image.
    x = torch.zeros(5, 3, size, size)

    def has_row_per_image(output: object) -> bool:
        if not isinstance(output, Tensor):
            return False
        return output.is_floating_point() and output.ndim > 1 and len(output) == len(x)

    names = [name for name, _ in backbone.named_modules() if name]
    verdicts = _measure_outputs(backbone, x, names, has_row_per_image)
    # A submodule has one verdict for each time that it ran, so ``[True]`` also means "ran once".
    return [name for name in names if verdicts[name] == [True]]


def _measure_outputs(
    backbone: nn.Module, x: Tensor, names: Iterable[str], measure: Callable[[Any], Measurement]
) -> dict[str, list[Measurement]]:
    """Runs the backbone on ``x``, and returns ``measure(output)`` for each named submodule.

    A submodule's list has one entry for each time that it ran. An output is measured at once,
    before an in-place activation can overwrite it.
    """
    measurements: dict[str, list[Measurement]] = {name: [] for name in names}

    def record(name: str, module: nn.Module, inputs: object, output: object) -> None:
        measurements[name].append(measure(output))

    with _HOOK_LOCK, ExitStack() as hooks:
        for name in measurements:
            hook = backbone.get_submodule(name).register_forward_hook(partial(record, name))
            hooks.enter_context(hook)
        backbone(x)
    return measurements
