"""MobileFaceNet (Chen et al., 2018), a face recogniser that is small enough for a phone.

It turns a face crop into an embedding, the vector by which faces are compared. This is the variant
in the repository foamliu/MobileFaceNet, whose outputs it matches: it has ReLU6 in place of the
paper's PReLU, and no dropout.
"""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from fiqa_lab.nets.backbone import Backbone, conv

#: The hidden channels, output channels and stride of each block.
BLOCKS = (
    [(128, 64, 2)]
    + [(128, 64, 1)] * 4
    + [(256, 128, 2)]
    + [(256, 128, 1)] * 6
    + [(512, 128, 2)]
    + [(256, 128, 1)] * 2
)


def _conv_unit(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    """Returns a convolution followed by batch norm and ReLU6."""
    return nn.Sequential(
        conv(inputs, outputs, kernel, stride, groups),
        nn.BatchNorm2d(outputs),
        nn.ReLU6(inplace=True),
    )


class InvertedResidual(nn.Module):
    """A block that widens to ``hidden`` channels, filters each channel, and narrows again."""

    def __init__(self, inputs: int, hidden: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.keeps_shape = stride == 1 and inputs == outputs
        self.conv = nn.Sequential(
            _conv_unit(inputs, hidden, 1),
            _conv_unit(hidden, hidden, 3, stride, groups=hidden),
            conv(hidden, outputs, 1),
            nn.BatchNorm2d(outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        """Returns the block's feature maps, with its input added if their shapes are the same."""
        if self.keeps_shape:
            return x + self.conv(x)
        return self.conv(x)


class MobileFaceNet(Backbone):
    """MobileFaceNet, from preprocessed crops, ``[N, 3, 112, 112]``, to embeddings, ``[N, 128]``."""

    #: The last submodule at each of the four sizes of feature map. A scorer can read their outputs.
    stages = ("dw_conv", "features.4", "features.11", "features.14")

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = _conv_unit(3, 64, 3, 2)
        self.dw_conv = nn.Sequential(
            OrderedDict(
                depthwise=conv(64, 64, 3, groups=64),
                bn1=nn.BatchNorm2d(64),
                relu1=nn.ReLU(inplace=True),
                pointwise=conv(64, 64, 1),
                bn2=nn.BatchNorm2d(64),
                relu2=nn.ReLU(inplace=True),
            )
        )
        self.features = nn.Sequential()
        inputs = 64
        for hidden, outputs, stride in BLOCKS:
            self.features.append(InvertedResidual(inputs, hidden, outputs, stride))
            inputs = outputs
        self.conv2 = _conv_unit(128, 512, 1)
        # The global depthwise convolution: its kernel covers the whole map, as a learnt pooling.
        self.gdconv = nn.Sequential(
            OrderedDict(
                depthwise=nn.Conv2d(512, 512, 7, groups=512, bias=False), bn=nn.BatchNorm2d(512)
            )
        )
        self.conv3 = nn.Conv2d(512, 128, 1)
        self.bn = nn.BatchNorm2d(128)

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the last feature maps, ``[N, 512, 7, 7]``."""
        return self.conv2(self.features(self.dw_conv(self.conv1(x))))

    def tail(self, features: Tensor) -> Tensor:
        """Returns the embeddings of the feature maps that ``trunk`` gave."""
        return self.bn(self.conv3(self.gdconv(features))).flatten(1)

    def masked_tails(self, features: Tensor, masks: Tensor) -> Tensor:
        """Returns ``tail(mask * feature_map)`` for each feature map and mask, ``[N, T, 128]``.

        The quality method SER-FIQ needs this, as it embeds each of ``N`` faces under ``T`` dropout
        masks. The base class would make all ``N * T`` masked maps, and run ``tail`` on them. But
        ``tail`` has no activation, so two matrix products give the same result much faster.

        Args:
            features: Feature maps from ``trunk``, ``[N, 512, 7, 7]``.
            masks: Dropout masks, ``[T, 512, 7, 7]``.
        """
        # The global depthwise convolution is one dot product over the 49 pixels of each channel.
        weighted = features * self.gdconv.get_parameter("depthwise.weight")[:, 0]
        maps_by_channel = weighted.flatten(2).transpose(0, 1)  # [512, N, 49]
        masks_by_channel = masks.flatten(2).permute(1, 2, 0)  # [512, 49, T]
        pooled = maps_by_channel @ masks_by_channel  # [512, N, T]

        # Batch norm, conv3 and batch norm follow. All are affine, so they merge into one map:
        #     last_scale * (weight @ (first_scale * pooled + first_shift) + bias) + last_shift
        #     = (matrix * first_scale) @ pooled + offset
        first_scale, first_shift = _scale_and_shift(self.gdconv[1])
        last_scale, last_shift = _scale_and_shift(self.bn)
        matrix = self.conv3.weight.flatten(1) * last_scale[:, None]
        offset = matrix @ first_shift + self.conv3.get_parameter("bias") * last_scale + last_shift
        embeddings = torch.addmm(offset, pooled.flatten(1).T, (matrix * first_scale).T)
        return embeddings.view(len(features), len(masks), -1)


def _scale_and_shift(batch_norm: Any) -> tuple[Tensor, Tensor]:
    """Returns what a batch norm in evaluation mode multiplies each channel by, and then adds."""
    scale = batch_norm.weight / (batch_norm.running_var + batch_norm.eps).sqrt()
    return scale, batch_norm.bias - scale * batch_norm.running_mean
