"""The MobileFaceNet of eDifFIQA(T), keyed as its checkpoint: PReLU, and a unit embedding."""

from collections import OrderedDict

from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.nets.backbone import Backbone, conv


def unit(convolution: nn.Conv2d, prelu: bool = True) -> nn.Sequential:
    width = convolution.out_channels
    layers = nn.Sequential(OrderedDict(conv=convolution, bn=nn.BatchNorm2d(width)))
    if prelu:
        layers.add_module("prelu", nn.PReLU(width))
    return layers


def bottleneck(inputs: int, hidden: int, outputs: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        OrderedDict(
            conv=unit(conv(inputs, hidden, 1)),
            conv_dw=unit(conv(hidden, hidden, 3, stride, groups=hidden)),
            project=unit(conv(hidden, outputs, 1), prelu=False),
        )
    )


class Residuals(nn.Module):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.model = nn.ModuleList(bottleneck(width, 2 * width, width, 1) for _ in range(blocks))

    def forward(self, x: Tensor) -> Tensor:
        for block in self.model:
            x = x + block(x)
        return x


class EDifFiqaTiny(Backbone):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = unit(conv(3, 64, 3, 2))
        self.conv2_dw = unit(conv(64, 64, 3, groups=64))
        self.conv_23, self.conv_3 = bottleneck(64, 128, 64, 2), Residuals(64, 4)
        self.conv_34, self.conv_4 = bottleneck(64, 256, 128, 2), Residuals(128, 6)
        self.conv_45, self.conv_5 = bottleneck(128, 512, 128, 2), Residuals(128, 2)
        self.conv_6_sep = unit(conv(128, 512, 1))
        self.conv_6_dw = unit(nn.Conv2d(512, 512, 7, groups=512, bias=False), prelu=False)
        self.linear = nn.Linear(512, 512, bias=False)
        self.bn = nn.BatchNorm1d(512)

    def trunk(self, x: Tensor) -> Tensor:
        x = self.conv_3(self.conv_23(self.conv2_dw(self.conv1(x))))
        return self.conv_6_sep(self.conv_5(self.conv_45(self.conv_4(self.conv_34(x)))))

    def tail(self, features: Tensor) -> Tensor:
        return F.normalize(self.bn(self.linear(self.conv_6_dw(features).flatten(1))))
