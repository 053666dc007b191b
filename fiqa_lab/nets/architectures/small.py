"""Defines our small backbone: the first layers of MobileNetV3, followed by a few of our own.

A backbone turns a face crop into a feature map, and that map into a vector, the embedding. The
quality methods Swift and LightQNet use this one, and so does our small face recogniser, ``tiny``.
The layers taken from MobileNetV3 (Howard et al., 2019) are called the *body*, and come from the
library timm.
"""

import math
from typing import NamedTuple

from torch import Tensor, nn

from fiqa_lab.nets.backbone import Backbone, StateDict, conv

#: How many of MobileNetV3's stages are kept.
KEPT_STAGES = 5


class _Body(NamedTuple):
    """One size of MobileNetV3.

    Attributes:
        architecture: Its name in timm.
        channels: How many channels its last kept block gives.
        stride: The image's width divided by the width of that block's output.
        more_blocks: How many blocks of the next stage are kept too.
    """

    architecture: str
    channels: int
    stride: int
    more_blocks: int = 0


_BODIES = {
    "small": _Body("mobilenetv3_small_100", channels=96, stride=32),
    "large": _Body("mobilenetv3_large_100", channels=112, stride=16),
    "deep": _Body("mobilenetv3_large_100", channels=160, stride=32, more_blocks=1),
}


class SmallBackbone(Backbone):
    """MobileNetV3's first five stages, followed by a learnt pooling and a linear layer.

    Args:
        size: The side of the input in pixels, which fixes the size of the last feature map.
        width: The number of channels in that map.
        embedding: The number of values in the embedding.
        body: ``small`` for MobileNetV3-Small, ``large`` for MobileNetV3-Large, or ``deep`` for
            MobileNetV3-Large with the first block of its sixth stage too.

    Attributes:
        architecture: The body's name in timm.
    """

    def __init__(self, size: int, width: int, embedding: int, body: str = "small") -> None:
        import timm  # It takes seconds to import.

        super().__init__()
        self.architecture, channels, stride, more_blocks = _BODIES[body]
        mobilenet = timm.create_model(self.architecture, num_classes=0)
        self.conv_stem = mobilenet.get_submodule("conv_stem")
        self.bn1 = mobilenet.get_submodule("bn1")
        stages = list(mobilenet.get_submodule("blocks").children())
        self.blocks = nn.Sequential(*stages[:KEPT_STAGES])
        if more_blocks:
            self.blocks.append(nn.Sequential(*list(stages[KEPT_STAGES].children())[:more_blocks]))
        self.widen = nn.Sequential(conv(channels, width, 1), nn.BatchNorm2d(width), nn.Hardswish())
        map_side = math.ceil(size / stride)
        # The learnt pooling: a weighted sum over the whole map, for each channel alone.
        pool = nn.Conv2d(width, width, map_side, groups=width, bias=False)
        nn.init.constant_(pool.weight, 1 / map_side**2)  # It averages, until it learns better.
        self.end = nn.Sequential(pool, nn.Flatten(), nn.Linear(width, embedding))

    def load_body(self, state: StateDict) -> None:
        """Loads MobileNetV3's own layers from ``state``. The layers that we added are unchanged."""
        current = self.state_dict()
        body_keys = [key for key in current if not key.startswith(("widen", "end"))]
        self.load_state_dict(current | {key: state[key] for key in body_keys})

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the last feature maps, of ``width`` channels, for preprocessed crops."""
        return self.widen(self.blocks(self.bn1(self.conv_stem(x))))

    def tail(self, features: Tensor) -> Tensor:
        """Returns the embeddings, ``[N, embedding]``, of the feature maps that ``trunk`` gave."""
        return self.end(features)


def imagenet_weights(architecture: str, tag: str) -> StateDict:
    """Returns pretrained weights for one of timm's architectures, fetched from Hugging Face.

    Args:
        architecture: Its name in timm.
        tag: timm's name for one set of that architecture's weights, such as ``lamb_in1k``.
    """
    import timm

    return timm.create_model(f"{architecture}.{tag}", pretrained=True).state_dict()
