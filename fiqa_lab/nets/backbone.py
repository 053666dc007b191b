"""What every recognition network offers, and the preprocessing that travels with its weights."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

State = dict[str, Tensor]


class Backbone(nn.Module):
    """A network cut in two where dropout belongs: ``tail(trunk(x))`` is the raw embedding."""

    #: Modules that close the network's four stages, where it has them.
    stages: tuple[str, ...] = ()

    def trunk(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def tail(self, features: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self.tail(self.trunk(x))

    def masked_tails(self, features: Tensor, masks: Tensor) -> Tensor:
        """The embedding of each of B feature maps under each of T masks, as [B, T, D]."""
        return torch.stack([self.tail(masks * one) for one in features])


class Preprocess(nn.Module):
    """Turns RGB in 0..1 into what a set of weights expects.

    Args:
        size: Side of the square input, in pixels.
        order: ``rgb`` or ``bgr``.
        mean: Subtracted on the 0..255 scale, in the network's channel order.
        std: Divides the result.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        size: int = 112,
        order: str = "rgb",
        mean: float | Sequence[float] = 127.5,
        std: float | Sequence[float] = 127.5,
    ) -> None:
        super().__init__()
        self.size = size
        self.bgr = {"rgb": False, "bgr": True}[order]
        self.settings: dict[str, Any] = {"size": size, "order": order, "mean": mean, "std": std}
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1) / 255, persistent=False)
        self.register_buffer("std", torch.tensor(std).view(1, -1, 1, 1) / 255, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return ((x.flip(1) if self.bgr else x) - self.mean) / self.std


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """A convolution with size-preserving padding and no bias."""
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)


def under(prefix: str, state: State) -> State:
    """The entries below ``prefix``, with the prefix removed once."""
    return {key[len(prefix) :]: value for key, value in state.items() if key.startswith(prefix)}
