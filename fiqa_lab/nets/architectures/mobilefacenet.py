"""MobileFaceNet, keyed as foamliu/MobileFaceNet's checkpoint: ReLU6, no PReLU, no dropout."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from fiqa_lab.nets.backbone import Backbone, conv

# Hidden width, output width and stride of each block.
BLOCKS = (
    [(128, 64, 2)]
    + [(128, 64, 1)] * 4
    + [(256, 128, 2)]
    + [(256, 128, 1)] * 6
    + [(512, 128, 2)]
    + [(256, 128, 1)] * 2
)


def unit(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(
        conv(inputs, outputs, kernel, stride, groups),
        nn.BatchNorm2d(outputs),
        nn.ReLU6(inplace=True),
    )


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.skip = stride == 1 and inputs == outputs
        self.conv = nn.Sequential(
            unit(inputs, hidden, 1),
            unit(hidden, hidden, 3, stride, groups=hidden),
            conv(hidden, outputs, 1),
            nn.BatchNorm2d(outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x) if self.skip else self.conv(x)


class MobileFaceNet(Backbone):
    stages = ("dw_conv", "features.4", "features.11", "features.14")

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = unit(3, 64, 3, 2)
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
        widths = [64] + [outputs for _, outputs, _ in BLOCKS]
        self.features = nn.Sequential(
            *(InvertedResidual(width, *block) for width, block in zip(widths, BLOCKS, strict=False))
        )
        self.conv2 = unit(128, 512, 1)
        self.gdconv = nn.Sequential(
            OrderedDict(
                depthwise=nn.Conv2d(512, 512, 7, groups=512, bias=False), bn=nn.BatchNorm2d(512)
            )
        )
        self.conv3 = nn.Conv2d(512, 128, 1)
        self.bn = nn.BatchNorm2d(128)

    def trunk(self, x: Tensor) -> Tensor:
        return self.conv2(self.features(self.dw_conv(self.conv1(x))))

    def tail(self, features: Tensor) -> Tensor:
        return self.bn(self.conv3(self.gdconv(features))).flatten(1)

    def masked_tails(self, features: Tensor, masks: Tensor) -> Tensor:
        # The global depthwise convolution is a dot product per channel, so the T masked
        # copies of the feature map never need to exist.
        weighted = features * self.gdconv.get_parameter("depthwise.weight")[:, 0]
        pooled = weighted.flatten(2).transpose(0, 1) @ masks.flatten(2).permute(1, 2, 0)
        # What follows is affine, so one matrix does it all.
        (scale, shift), (last_scale, last_shift) = _affine(self.gdconv[1]), _affine(self.bn)
        matrix = self.conv3.weight.flatten(1) * last_scale[:, None]
        offset = matrix @ shift + self.conv3.get_parameter("bias") * last_scale + last_shift
        tails = torch.addmm(offset, pooled.flatten(1).T, (matrix * scale).T)
        return tails.view(len(features), len(masks), -1)


def _affine(norm: Any) -> tuple[Tensor, Tensor]:
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    return scale, norm.bias - scale * norm.running_mean
