"""The two pieces that every face network here has: its preprocessing and its backbone.

A backbone turns a face crop into an embedding: a vector that is similar for images of one person.
A raw embedding is one that has not been scaled to unit length.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

#: A module's weights by name, as ``nn.Module.state_dict`` gives them.
StateDict = dict[str, Tensor]


class Backbone(nn.Module):
    """A network from preprocessed images to embeddings, cut in two just before its last layers.

    A subclass supplies ``trunk``, which is most of the network, and ``tail``, which is the last few
    layers. ``tail(trunk(x))`` is the raw embedding.

    The cut lies where dropout would be applied. The quality method SER-FIQ embeds each face under
    many dropout masks, and the cut lets it run the costly trunk once, and only the cheap tail for
    each mask.

    Some networks, such as EdgeFace, average their last feature map into a vector before that point.
    Little but the person's identity is left in that vector, so a quality head learns badly from it.
    Such a backbone takes the argument ``before_pooling``, which moves the cut back to the map. Its
    weights and its embeddings are the same with either cut.

    To use your own backbone for face recognition, pass it to ``fiqa_lab.nets.network.Network``,
    which joins it to its preprocessing.

    Attributes:
        stages: Optionally, the name of the last submodule of each of the network's four stages, as
            in ``("layer1", "layer2", "layer3", "layer4")``. The quality method GraFIQs rates a
            face by the gradient of a loss, and can take that gradient at any stage's output.
        before_pooling: Whether the cut has been moved back in that way.
    """

    stages: tuple[str, ...] = ()
    before_pooling = False

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the feature maps, ``[N, ...]``, which a head reads and dropout acts on.

        Args:
            x: Preprocessed images, ``[N, 3, H, W]``.
        """
        raise NotImplementedError

    def tail(self, features: Tensor) -> Tensor:
        """Returns the raw embeddings, ``[N, D]``, of the feature maps that ``trunk`` gave."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        """Returns the raw embeddings, ``[N, D]``, of preprocessed images, ``[N, 3, H, W]``."""
        return self.tail(self.trunk(x))

    def masked_tails(self, features: Tensor, masks: Tensor) -> Tensor:
        """Returns the embedding of each feature map under each dropout mask, ``[N, T, D]``.

        A subclass may replace this with a faster way to the same result.

        Args:
            features: ``N`` feature maps from ``trunk``.
            masks: ``T`` masks, each in the shape of one feature map. Every feature map is
                multiplied by every mask.
        """
        return torch.stack([self.tail(masks * feature_map) for feature_map in features])


class Preprocess(nn.Module):
    """Turns RGB images in 0..1 into the channel order and scale that a set of weights expects.

    Args:
        size: The side of the square input, in pixels. Images are not resized here.
        order: The network's channel order, ``rgb`` or ``bgr``.
        mean: What to subtract from the pixels on the 0..255 scale: one number, or three in the
            network's channel order.
        std: What to divide the result by, given in the same way.

    Attributes:
        bgr: Whether the channels are reversed.
        settings: The four arguments by name, as a checkpoint stores them.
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
        """Returns the backbone's input for RGB images in 0..1, ``[N, 3, H, W]``."""
        if self.bgr:
            x = x.flip(1)
        return (x - self.mean) / self.std


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    """Returns a convolution without bias, padded so that a stride of 1 keeps the map's size.

    Args:
        inputs: The number of channels that it takes.
        outputs: The number of channels that it gives.
        kernel: The side of its square kernel.
        stride: As in ``nn.Conv2d``.
        groups: As in ``nn.Conv2d``.
    """
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)


def weights_under(prefix: str, state: StateDict) -> StateDict:
    """Returns the weights whose names start with ``prefix``, with that prefix taken off.

    Example:
        >>> state = {"model.bias": torch.zeros(1), "optimiser.step": torch.ones(1)}
        >>> list(weights_under("model.", state))
        ['bias']
    """
    return {key[len(prefix) :]: value for key, value in state.items() if key.startswith(prefix)}
