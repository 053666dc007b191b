"""The backbone of eDifFIQA(T), the tiny version of the face quality method eDifFIQA.

The method is by Babnik et al. (2024). The backbone is a MobileFaceNet. Unlike the one in
``mobilefacenet.py``, it uses PReLU and scales its embedding (its output vector) to unit length. Its
layers are named as in the authors' checkpoint, and it gives the same outputs as their code.
"""

from collections import OrderedDict

from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.nets.backbone import Backbone, conv


def _conv_unit(convolution: nn.Conv2d, prelu: bool = True) -> nn.Sequential:
    """Returns the convolution followed by batch norm and, if ``prelu``, by a PReLU."""
    width = convolution.out_channels
    layers = nn.Sequential(OrderedDict(conv=convolution, bn=nn.BatchNorm2d(width)))
    if prelu:
        layers.add_module("prelu", nn.PReLU(width))
    return layers


def _bottleneck(inputs: int, hidden: int, outputs: int, stride: int) -> nn.Sequential:
    """Returns layers that widen to ``hidden`` channels, filter each channel, and narrow again."""
    return nn.Sequential(
        OrderedDict(
            conv=_conv_unit(conv(inputs, hidden, 1)),
            conv_dw=_conv_unit(conv(hidden, hidden, 3, stride, groups=hidden)),
            project=_conv_unit(conv(hidden, outputs, 1), prelu=False),
        )
    )


class ResidualStage(nn.Module):
    """A run of ``blocks`` bottlenecks of ``width`` channels, each with a skip connection."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.model = nn.ModuleList(_bottleneck(width, 2 * width, width, 1) for _ in range(blocks))

    def forward(self, x: Tensor) -> Tensor:
        """Returns feature maps in the same shape as ``x``, which is ``[N, width, H, W]``."""
        for block in self.model:
            x = x + block(x)
        return x


class EDifFiqaTiny(Backbone):
    """eDifFIQA(T)'s backbone, from preprocessed crops, ``[N, 3, 112, 112]``, to embeddings."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = _conv_unit(conv(3, 64, 3, 2))
        self.conv2_dw = _conv_unit(conv(64, 64, 3, groups=64))
        self.conv_23 = _bottleneck(64, 128, 64, 2)
        self.conv_3 = ResidualStage(64, 4)
        self.conv_34 = _bottleneck(64, 256, 128, 2)
        self.conv_4 = ResidualStage(128, 6)
        self.conv_45 = _bottleneck(128, 512, 128, 2)
        self.conv_5 = ResidualStage(128, 2)
        self.conv_6_sep = _conv_unit(conv(128, 512, 1))
        self.conv_6_dw = _conv_unit(nn.Conv2d(512, 512, 7, groups=512, bias=False), prelu=False)
        self.linear = nn.Linear(512, 512, bias=False)
        self.bn = nn.BatchNorm1d(512)

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the last feature maps, ``[N, 512, 7, 7]``."""
        x = self.conv2_dw(self.conv1(x))
        x = self.conv_3(self.conv_23(x))
        x = self.conv_4(self.conv_34(x))
        x = self.conv_5(self.conv_45(x))
        return self.conv_6_sep(x)

    def tail(self, features: Tensor) -> Tensor:
        """Returns the embeddings of those feature maps, ``[N, 512]``, at unit length."""
        pooled = self.conv_6_dw(features).flatten(1)
        return F.normalize(self.bn(self.linear(pooled)))
