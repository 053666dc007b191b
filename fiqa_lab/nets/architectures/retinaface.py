"""The network of the face detector RetinaFace (Deng et al., 2020).

A MobileNet or ResNet-50 body gives feature maps at three scales, and a feature pyramid mixes the
coarser ones into the finer ones. Each pixel of each map has two anchors: square boxes of fixed
sizes. For each anchor, the network says whether a face is there, and how the face's box and its
five landmarks (eyes, nose and mouth corners) are offset from the anchor.

The layers are named as in the repository biubug6/Pytorch_Retinaface, whose outputs this matches.
``core/detection/retinaface.py`` turns the outputs into faces.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.nets.backbone import conv

#: What the network subtracts from the blue, green and red channels, on the 0..255 scale.
BGR_MEAN = [104, 117, 123]
ANCHORS_PER_PIXEL = 2
PYRAMID_LEVELS = 3
# How many values each head gives for one anchor.
CLASS_VALUES = 2  # background and face
BOX_VALUES = 4
LANDMARK_VALUES = 10
#: The slope of the leaky ReLUs in the MobileNet variant.
MOBILENET_SLOPE = 0.1


def _conv_unit(
    inputs: int, outputs: int, kernel: int, slope: float | None, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    """Returns a convolution, a batch norm and, unless ``slope`` is ``None``, a leaky ReLU."""
    layers = nn.Sequential(conv(inputs, outputs, kernel, stride, groups), nn.BatchNorm2d(outputs))
    if slope is not None:
        layers.append(nn.LeakyReLU(slope))
    return layers


def _mobilenet_body() -> nn.ModuleDict:
    """Returns the three stages of a MobileNet at a quarter of its usual width."""
    widths_and_strides = {
        "stage1": [(16, 1), (32, 2), (32, 1), (64, 2), (64, 1)],
        "stage2": [(128, 2)] + [(128, 1)] * 5,
        "stage3": [(256, 2), (256, 1)],
    }
    body = nn.ModuleDict()
    inputs = 8
    for name, blocks in widths_and_strides.items():
        layers = []
        if name == "stage1":
            layers.append(_conv_unit(3, inputs, 3, MOBILENET_SLOPE, stride=2))
        for width, stride in blocks:
            depthwise = _conv_unit(inputs, inputs, 3, MOBILENET_SLOPE, stride, groups=inputs)
            pointwise = _conv_unit(inputs, width, 1, MOBILENET_SLOPE)
            layers.append(depthwise + pointwise)  # ``+`` joins two Sequentials into one.
            inputs = width
        body[name] = nn.Sequential(*layers)
    return body


def _resnet_body() -> nn.ModuleDict:
    """Returns the layers of a ResNet-50, without its pooling and its classifier."""
    from torchvision.models import resnet50  # It takes seconds to import.

    layers = list(resnet50().named_children())
    return nn.ModuleDict(dict(layers[:-2]))


class _Variant(NamedTuple):
    """The choices that go with one body.

    Attributes:
        make_body: Returns the body's layers.
        body_widths: The channels of the body's last three feature maps.
        width: The channels of the feature pyramid.
        slope: The slope of the leaky ReLUs after the body.
    """

    make_body: Callable[[], nn.ModuleDict]
    body_widths: tuple[int, int, int]
    width: int
    slope: float


_VARIANTS = {
    "mobilenet": _Variant(_mobilenet_body, (64, 128, 256), 64, MOBILENET_SLOPE),
    "resnet50": _Variant(_resnet_body, (512, 1024, 2048), 256, 0.0),
}


class ContextModule(nn.Module):
    """Gives each pixel a wider view, by joining what it sees in 3 x 3, 5 x 5 and 7 x 7 windows.

    Every convolution is 3 x 3. Two in a row see a 5 x 5 window, and three see a 7 x 7 one.

    Args:
        width: The channels of its input and of its output.
        slope: The slope of its leaky ReLUs.
    """

    def __init__(self, width: int, slope: float) -> None:
        super().__init__()
        quarter = width // 4
        self.conv3X3 = _conv_unit(width, width // 2, 3, None)
        self.conv5X5_1 = _conv_unit(width, quarter, 3, slope)
        self.conv5X5_2 = _conv_unit(quarter, quarter, 3, None)
        self.conv7X7_2 = _conv_unit(quarter, quarter, 3, slope)
        self.conv7x7_3 = _conv_unit(quarter, quarter, 3, None)

    def forward(self, x: Tensor) -> Tensor:
        """Returns feature maps in the same shape as ``x``."""
        shared = self.conv5X5_1(x)  # The two wider windows both start with this layer.
        widest = self.conv7x7_3(self.conv7X7_2(shared))
        return torch.cat([self.conv3X3(x), self.conv5X5_2(shared), widest], 1).relu()


def _heads(width: int, values_per_anchor: int) -> nn.ModuleList:
    """Returns a 1 x 1 convolution for each level of the pyramid, to give its anchors' values."""
    outputs = ANCHORS_PER_PIXEL * values_per_anchor
    return nn.ModuleList(
        nn.ModuleDict({"conv1x1": nn.Conv2d(width, outputs, 1)}) for _ in range(PYRAMID_LEVELS)
    )


def _anchor_rows(heads: nn.ModuleList, levels: list[Tensor], values_per_anchor: int) -> Tensor:
    """Returns one row of values for each anchor of all three levels, ``[N, anchors, values]``.

    Each head is applied to the feature maps of its own level of the pyramid.
    """
    rows = []
    for head, level in zip(heads, levels, strict=True):
        output = head.get_submodule("conv1x1")(level).permute(0, 2, 3, 1)
        rows.append(output.reshape(output.shape[0], -1, values_per_anchor))
    return torch.cat(rows, 1)


class RetinaFaceNet(nn.Module):
    """RetinaFace's network, which predicts a face for each anchor.

    Args:
        body: ``mobilenet`` or ``resnet50``.
    """

    def __init__(self, body: str) -> None:
        super().__init__()
        make_body, body_widths, width, slope = _VARIANTS[body]
        self.body = make_body()
        self.fpn = nn.ModuleDict()  # the feature pyramid network
        for level, inputs in enumerate(body_widths, 1):
            self.fpn[f"output{level}"] = _conv_unit(inputs, width, 1, slope)
        self.fpn["merge1"] = _conv_unit(width, width, 3, slope)
        self.fpn["merge2"] = _conv_unit(width, width, 3, slope)
        # One context module for each level of the pyramid. The published weights call them "ssh".
        self.ssh1 = ContextModule(width, slope)
        self.ssh2 = ContextModule(width, slope)
        self.ssh3 = ContextModule(width, slope)
        self.ClassHead = _heads(width, CLASS_VALUES)
        self.BboxHead = _heads(width, BOX_VALUES)
        self.LandmarkHead = _heads(width, LANDMARK_VALUES)

    def forward(self, x: Tensor) -> Tensor:
        """Returns a row for each anchor, ``[N, anchors, 15]``.

        A row holds the confidence in 0..1 that there is a face, four offsets of the box, and ten
        offsets of the landmarks.

        Args:
            x: RGB images in 0..255, ``[N, 3, H, W]``.
        """
        x = x.flip(1) - x.new_tensor(BGR_MEAN).view(1, 3, 1, 1)  # ``flip`` turns RGB into BGR.
        body_maps = []
        for layer in self.body.values():
            x = layer(x)
            body_maps.append(x)
        fine = self.fpn["output1"](body_maps[-3])
        middle = self.fpn["output2"](body_maps[-2])
        coarse = self.fpn["output3"](body_maps[-1])
        middle = self.fpn["merge2"](middle + F.interpolate(coarse, middle.shape[2:]))
        fine = self.fpn["merge1"](fine + F.interpolate(middle, fine.shape[2:]))
        levels = [self.ssh1(fine), self.ssh2(middle), self.ssh3(coarse)]

        # The softmax gives the probabilities of background and of face. Only the second is kept.
        confidence = _anchor_rows(self.ClassHead, levels, CLASS_VALUES).softmax(2)[..., 1:]
        boxes = _anchor_rows(self.BboxHead, levels, BOX_VALUES)
        landmarks = _anchor_rows(self.LandmarkHead, levels, LANDMARK_VALUES)
        return torch.cat([confidence, boxes, landmarks], 2)
