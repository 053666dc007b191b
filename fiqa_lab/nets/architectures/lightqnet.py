"""Defines the network of the face quality method LightQNet (Chen et al., 2021).

It is MobileNetV3-Small (Howard et al., 2019), simplified: every activation is a ReLU, every kernel
is at most 3 x 3, there is no squeeze-and-excitation, and the first layer has a stride of 1. The
layers are named as in the authors' published TensorFlow graph, whose scores this network matches.
``models/lightqnet.py`` trains it.
"""

from collections import OrderedDict

from torch import Tensor, nn
from torch.nn.functional import interpolate

from fiqa_lab.nets.backbone import Backbone

STEM_CHANNELS = 16
MAP_CHANNELS = 576
#: Each block's inner channels, its output channels and its stride.
BLOCKS = (
    (16, 16, 2),
    (72, 24, 2),
    (88, 24, 1),
    (96, 40, 2),
    (240, 40, 1),
    (240, 40, 1),
    (120, 48, 1),
    (144, 48, 1),
    (288, 96, 2),
    (576, 96, 1),
    (576, 96, 1),
)
BATCH_NORM_EPSILON = 2e-5


def _unit(
    inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1, relu: bool = True
) -> nn.Sequential:
    """Returns a convolution with its batch norm and, unless ``relu`` is false, a ReLU."""
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    padding = kernel // 2
    if stride == 2:  # TensorFlow then pads only the right and the bottom of a map of even size.
        layers["pad"] = nn.ZeroPad2d((0, 1, 0, 1))
        padding = 0
    layers["conv"] = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
    layers["BatchNorm"] = nn.BatchNorm2d(outputs, eps=BATCH_NORM_EPSILON)
    if relu:
        layers["relu"] = nn.ReLU(inplace=True)
    return nn.Sequential(layers)


class _Block(nn.Module):
    """MobileNet's block: it widens a map, filters each channel alone, and narrows the map again."""

    def __init__(self, inputs: int, inner: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.expand = nn.Identity() if inner == inputs else _unit(inputs, inner, 1)
        self.depthwise = _unit(inner, inner, 3, stride, groups=inner)
        self.project = _unit(inner, outputs, 1, relu=False)
        self.adds_input = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        """Returns the block's output, which includes its input if both have the same shape."""
        output = self.project(self.depthwise(self.expand(x)))
        return x + output if self.adds_input else output


class LightQNetBackbone(Backbone):
    """LightQNet without its last layer, from preprocessed crops to vectors, ``[N, 576]``.

    Args:
        size: The side in pixels to which a crop is first resized. The authors crop a face at 112
            pixels and resize it to 96. A face that is cropped at 96 pixels straight away is
            sharper, and gets another score.
    """

    def __init__(self, size: int = 96) -> None:
        super().__init__()
        self.size = size
        layers: OrderedDict[str, nn.Module] = OrderedDict(Conv=_unit(3, STEM_CHANNELS, 3))
        channels = STEM_CHANNELS
        for number, (inner, outputs, stride) in enumerate(BLOCKS):
            name = f"expanded_conv_{number}" if number else "expanded_conv"
            layers[name] = _Block(channels, inner, outputs, stride)
            channels = outputs
        layers["Conv_1"] = _unit(channels, MAP_CHANNELS, 1)
        self.layers = nn.Sequential(layers)

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the last feature maps, which are ``[N, 576, 6, 6]`` at a ``size`` of 96."""
        return self.layers(interpolate(x, (self.size, self.size), mode="bilinear"))

    def tail(self, features: Tensor) -> Tensor:
        """Returns the mean of each channel of the feature maps."""
        return features.mean((2, 3))
