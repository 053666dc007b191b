"""FROQ's head, which reads a backbone's inner layers."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_OBSERVING = threading.Lock()  # a hook would also see another thread's pass


class LayerNorms(nn.Module):
    """The mean norm of the outputs of a backbone's ``layers``. It runs the backbone."""

    def __init__(self, *widths: int, layers: Sequence[str]) -> None:
        super().__init__()
        self.layers = list(layers)

    def norms(self, backbone: nn.Module, x: Tensor) -> Tensor:
        """[N, layers], for preprocessed images."""
        # Taken at once, before an in-place activation overwrites the output.
        seen = _observe(backbone, x, self.layers, lambda output: output.flatten(1).norm(dim=1))
        return torch.stack([seen[name][0] for name in self.layers], 1)

    def forward(self, backbone: nn.Module, x: Tensor) -> Tensor:
        return self.norms(backbone, x).mean(1)


def observable_layers(backbone: nn.Module, size: int) -> list[str]:
    """The modules that run once in a pass, and give each image several numbers."""
    x = torch.zeros(5, 3, size, size)

    def per_image(output: Any) -> bool:
        floats = isinstance(output, Tensor) and output.is_floating_point()
        return floats and output.ndim > 1 and len(output) == len(x)

    names = [name for name, _ in backbone.named_modules() if name]
    return [
        name for name, calls in _observe(backbone, x, names, per_image).items() if calls == [True]
    ]


def _observe(
    backbone: nn.Module, x: Tensor, names: Iterable[str], measure: Callable[[Any], Any]
) -> dict[str, list[Any]]:
    """Runs the backbone, and measures each output of the named modules."""
    seen: dict[str, list[Any]] = {name: [] for name in names}

    def record(name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        seen[name].append(measure(output))

    with _OBSERVING, ExitStack() as hooks:
        for name in seen:
            hooks.enter_context(
                backbone.get_submodule(name).register_forward_hook(partial(record, name))
            )
        backbone(x)
    return seen
