"""The IR ("improved residual") networks of AdaFace and SDD-FIQA.

AdaFace (Kim et al., 2022) is a face recogniser, and SDD-FIQA (Ou et al., 2021) is a quality method.
Their networks have the same depths and widths as those in ``iresnet.py``, but differ in their
layers' names and in their blocks' skip connections. Given the same weights, both networks here give
the same outputs as their authors' code.

Like every ``Backbone``, each is cut in two: ``trunk`` turns a face crop into a feature map, and
``tail`` turns that map into a vector, the embedding.
"""

from itertools import accumulate

from torch import Tensor, nn

from fiqa_lab.nets.architectures.iresnet import BLOCKS_PER_STAGE, STAGE_WIDTHS
from fiqa_lab.nets.backbone import Backbone, conv


class IRBlock(nn.Module):
    """A residual block of two 3 x 3 convolutions, from ``inputs`` to ``outputs`` channels.

    If ``middle_norm`` is set, there is a batch norm between the convolutions too.
    """

    def __init__(self, inputs: int, outputs: int, stride: int, middle_norm: bool) -> None:
        super().__init__()
        # Pooling over a window of one pixel just keeps every ``stride``-th row and column.
        self.shortcut_layer: nn.Module = nn.MaxPool2d(1, stride)
        if inputs != outputs:
            self.shortcut_layer = nn.Sequential(
                conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)
            )
        self.res_layer = nn.Sequential(nn.BatchNorm2d(inputs), conv(inputs, outputs, 3))
        if middle_norm:
            self.res_layer.append(nn.BatchNorm2d(outputs))
        self.res_layer.append(nn.PReLU(outputs))
        self.res_layer.append(conv(outputs, outputs, 3, stride))
        self.res_layer.append(nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        """Returns the block's feature maps, whose sides are ``stride`` times smaller."""
        return self.res_layer(x) + self.shortcut_layer(x)


class IRTrunk(Backbone):
    """SDD-FIQA's backbone, which ends at the last feature map and has no embedding layer.

    Args:
        depth: The number of layers: 18, 34, 50 or 100.
        middle_norm: Whether each block has a batch norm between its convolutions.
    """

    def __init__(self, depth: int, middle_norm: bool = False) -> None:
        super().__init__()
        self.input_layer = nn.Sequential(conv(3, 64, 3), nn.BatchNorm2d(64), nn.PReLU(64))
        self.body = nn.Sequential()
        inputs = 64
        for block_count, width in zip(BLOCKS_PER_STAGE[depth], STAGE_WIDTHS, strict=True):
            for index in range(block_count):
                stride = 2 if index == 0 else 1
                self.body.append(IRBlock(inputs, width, stride, middle_norm))
                inputs = width
        # The name of each stage's last block, where the scorer GraFIQs can take a gradient.
        self.stages = tuple(f"body.{end - 1}" for end in accumulate(BLOCKS_PER_STAGE[depth]))

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the last feature maps, ``[N, 512, 7, 7]``, of crops, ``[N, 3, 112, 112]``."""
        return self.body(self.input_layer(x))

    def tail(self, features: Tensor) -> Tensor:
        """Returns each feature map as one long vector, which stands in for an embedding."""
        return features.flatten(1)


class AdaFaceIR(IRTrunk):
    """AdaFace's recogniser: an IR trunk of ``depth`` layers, and then an embedding layer."""

    def __init__(self, depth: int) -> None:
        super().__init__(depth, middle_norm=True)
        self.output_layer = nn.Sequential(
            nn.BatchNorm2d(512),
            # The authors have dropout here. This placeholder keeps the later layers' indexes, by
            # which the published weights are named.
            nn.Identity(),
            nn.Flatten(),
            nn.Linear(512 * 7 * 7, 512),
            nn.BatchNorm1d(512, affine=False),
        )

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the last feature maps after their batch norm, ``[N, 512, 7, 7]``.

        The trunk ends where the authors apply dropout, so that the scorer SER-FIQ can apply its own
        dropout at the same place.
        """
        first_norm = self.output_layer[0]
        return first_norm(super().trunk(x))

    def tail(self, features: Tensor) -> Tensor:
        """Returns the embeddings, ``[N, 512]``, which we do not scale to unit length."""
        linear = self.output_layer[3]
        last_norm = self.output_layer[4]
        return last_norm(linear(features.flatten(1)))
