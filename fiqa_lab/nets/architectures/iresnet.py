"""insightface's improved ResNet: the backbone of ArcFace, MagFace, CR-FIQA and DifFIQA(R)."""

from torch import Tensor, nn

from fiqa_lab.nets.backbone import Backbone, State, conv

STAGES = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 14, 3), 100: (3, 13, 30, 3)}
WIDTHS = (64, 128, 256, 512)


def depth_of(state: State, marker: str) -> int:
    """The depth whose number of blocks is nearest to the keys ending in ``marker``."""
    blocks = sum(key.endswith(marker) for key in state)
    return min(STAGES, key=lambda depth: abs(sum(STAGES[depth]) - blocks))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, eps: float) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs, eps)
        self.conv1 = conv(inputs, outputs, 3)
        self.bn2 = nn.BatchNorm2d(outputs, eps)
        self.prelu = nn.PReLU(outputs)
        self.conv2 = conv(outputs, outputs, 3, stride)
        self.bn3 = nn.BatchNorm2d(outputs, eps)
        self.downsample: nn.Module = nn.Identity()
        if stride == 2:
            self.downsample = nn.Sequential(
                conv(inputs, outputs, 1, 2), nn.BatchNorm2d(outputs, eps)
            )

    def forward(self, x: Tensor) -> Tensor:
        y = self.prelu(self.bn2(self.conv1(self.bn1(x))))
        return self.bn3(self.conv2(y)) + self.downsample(x)


class IResNet(Backbone):
    stages = ("layer1", "layer2", "layer3", "layer4")

    def __init__(self, depth: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.conv1 = conv(3, 64, 3)
        self.bn1 = nn.BatchNorm2d(64, eps)
        self.prelu = nn.PReLU(64)
        inputs = 64
        for name, blocks, width in zip(self.stages, STAGES[depth], WIDTHS, strict=True):
            first = Block(inputs, width, 2, eps)
            rest = (Block(width, width, 1, eps) for _ in range(blocks - 1))
            self.add_module(name, nn.Sequential(first, *rest))
            inputs = width
        self.bn2 = nn.BatchNorm2d(512, eps)
        self.fc = nn.Linear(512 * 7 * 7, 512)
        self.features = nn.BatchNorm1d(512, eps)

    def trunk(self, x: Tensor) -> Tensor:
        x = self.prelu(self.bn1(self.conv1(x)))
        for stage in self.stages:
            x = self.get_submodule(stage)(x)
        return self.bn2(x)

    def tail(self, features: Tensor) -> Tensor:
        return self.features(self.fc(features.flatten(1)))
