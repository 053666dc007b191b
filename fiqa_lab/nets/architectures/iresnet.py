"""The "improved ResNet" of the insightface project, from ArcFace (Deng et al., 2019).

It turns a face crop into an embedding, the vector by which faces are compared. The quality methods
MagFace, CR-FIQA and DifFIQA(R) use it too. It gives the same outputs as the authors' own code.
"""

from torch import Tensor, nn

from fiqa_lab.nets.backbone import Backbone, StateDict, conv

#: For each depth in layers, the number of residual blocks in each of the four stages.
BLOCKS_PER_STAGE = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 14, 3), 100: (3, 13, 30, 3)}
#: The number of channels in each stage.
STAGE_WIDTHS = (64, 128, 256, 512)


def depth_from_weights(state: StateDict, block_key: str) -> int:
    """Returns the depth (18, 34, 50 or 100) whose number of blocks best fits a set of weights.

    Args:
        state: The weights, by name.
        block_key: A suffix by which to count the blocks, such as ``.bn3.weight``. Each block must
            have exactly one weight whose name ends with it.
    """
    block_count = sum(key.endswith(block_key) for key in state)
    return min(BLOCKS_PER_STAGE, key=lambda depth: abs(sum(BLOCKS_PER_STAGE[depth]) - block_count))


class IResNetBlock(nn.Module):
    """A residual block of two 3 x 3 convolutions, from ``inputs`` to ``outputs`` channels."""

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
        """Returns the block's feature maps, whose sides are ``stride`` times smaller."""
        hidden = self.prelu(self.bn2(self.conv1(self.bn1(x))))
        return self.bn3(self.conv2(hidden)) + self.downsample(x)


class IResNet(Backbone):
    """The improved ResNet, from preprocessed crops, ``[N, 3, 112, 112]``, to embeddings.

    Args:
        depth: The number of layers: 18, 34, 50 or 100.
        eps: The ``eps`` of every batch norm, which must be the one that the weights were trained
            with.
    """

    stages = ("layer1", "layer2", "layer3", "layer4")

    def __init__(self, depth: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.conv1 = conv(3, 64, 3)
        self.bn1 = nn.BatchNorm2d(64, eps)
        self.prelu = nn.PReLU(64)
        inputs = 64
        block_counts = BLOCKS_PER_STAGE[depth]
        for name, block_count, width in zip(self.stages, block_counts, STAGE_WIDTHS, strict=True):
            first = IResNetBlock(inputs, width, 2, eps)
            rest = [IResNetBlock(width, width, 1, eps) for _ in range(block_count - 1)]
            self.add_module(name, nn.Sequential(first, *rest))
            inputs = width
        self.bn2 = nn.BatchNorm2d(512, eps)
        self.fc = nn.Linear(512 * 7 * 7, 512)
        self.features = nn.BatchNorm1d(512, eps)

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the last feature maps, ``[N, 512, 7, 7]``."""
        x = self.prelu(self.bn1(self.conv1(x)))
        for stage in self.stages:
            x = self.get_submodule(stage)(x)
        return self.bn2(x)

    def tail(self, features: Tensor) -> Tensor:
        """Returns the embeddings, ``[N, 512]``, of the feature maps that ``trunk`` gave."""
        return self.features(self.fc(features.flatten(1)))
