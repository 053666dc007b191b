"""The IR networks of AdaFace and SDD-FIQA: iresnet's sizes with other keys and shortcuts."""

from itertools import accumulate

from torch import Tensor, nn

from fiqa_lab.nets.architectures.iresnet import STAGES, WIDTHS
from fiqa_lab.nets.backbone import Backbone, conv


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, middle_norm: bool) -> None:
        super().__init__()
        self.shortcut_layer: nn.Module = nn.MaxPool2d(1, stride)
        if inputs != outputs:
            self.shortcut_layer = nn.Sequential(
                conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)
            )
        self.res_layer = nn.Sequential(
            nn.BatchNorm2d(inputs),
            conv(inputs, outputs, 3),
            *([nn.BatchNorm2d(outputs)] if middle_norm else []),
            nn.PReLU(outputs),
            conv(outputs, outputs, 3, stride),
            nn.BatchNorm2d(outputs),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.res_layer(x) + self.shortcut_layer(x)


class IRTrunk(Backbone):
    """SDD-FIQA's network, which ends at the last feature map."""

    def __init__(self, depth: int, middle_norm: bool = False) -> None:
        super().__init__()
        self.input_layer = nn.Sequential(conv(3, 64, 3), nn.BatchNorm2d(64), nn.PReLU(64))
        self.body = nn.Sequential()
        inputs = 64
        for blocks, width in zip(STAGES[depth], WIDTHS, strict=True):
            for block in range(blocks):
                self.body.append(Block(inputs, width, 1 if block else 2, middle_norm))
                inputs = width
        self.stages = tuple(f"body.{end - 1}" for end in accumulate(STAGES[depth]))

    def trunk(self, x: Tensor) -> Tensor:
        return self.body(self.input_layer(x))

    def tail(self, features: Tensor) -> Tensor:
        return features.flatten(1)


class AdaFaceIR(IRTrunk):
    def __init__(self, depth: int) -> None:
        super().__init__(depth, middle_norm=True)
        self.output_layer = nn.Sequential(
            nn.BatchNorm2d(512),
            nn.Identity(),  # dropout's place, which keeps the published numbering
            nn.Flatten(),
            nn.Linear(512 * 7 * 7, 512),
            nn.BatchNorm1d(512, affine=False),
        )

    def trunk(self, x: Tensor) -> Tensor:
        return self.output_layer[0](super().trunk(x))

    def tail(self, features: Tensor) -> Tensor:
        return self.output_layer[4](self.output_layer[3](features.flatten(1)))
