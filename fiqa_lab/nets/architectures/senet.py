"""VGGFace2's SE-ResNet-50, with the flat keys of Albanie's conversion."""

from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.nets.backbone import Backbone, conv

STAGES = {2: (3, 64), 3: (4, 128), 4: (6, 256), 5: (3, 512)}  # blocks and inner width


class SENet50(Backbone):
    def __init__(self) -> None:
        super().__init__()
        self._add("conv1_7x7_s2", conv(3, 64, 7, 2))
        inputs = 64
        for stage, (blocks, width) in STAGES.items():
            for block in range(1, blocks + 1):
                name = f"conv{stage}_{block}_"
                stride = 2 if block == 1 and stage > 2 else 1
                self._add(name + "1x1_reduce", conv(inputs, width, 1, stride))
                self._add(name + "3x3", conv(width, width, 3))
                self._add(name + "1x1_increase", conv(width, 4 * width, 1))
                self.add_module(name + "1x1_down", nn.Conv2d(4 * width, width // 4, 1))
                self.add_module(name + "1x1_up", nn.Conv2d(width // 4, 4 * width, 1))
                if block == 1:
                    self._add(name + "1x1_proj", conv(inputs, 4 * width, 1, stride))
                inputs = 4 * width

    def _add(self, name: str, layer: nn.Conv2d) -> None:
        self.add_module(name, layer)
        self.add_module(name + "_bn", nn.BatchNorm2d(layer.out_channels))

    def _unit(self, name: str, x: Tensor) -> Tensor:
        return self.get_submodule(name + "_bn")(self.get_submodule(name)(x))

    def trunk(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(self._unit("conv1_7x7_s2", x).relu(), 3, 2, ceil_mode=True)
        for stage, (blocks, _) in STAGES.items():
            for block in range(1, blocks + 1):
                name = f"conv{stage}_{block}_"
                y = self._unit(name + "1x1_reduce", x).relu()
                y = self._unit(name + "1x1_increase", self._unit(name + "3x3", y).relu())
                gate = self.get_submodule(name + "1x1_down")(y.mean((2, 3), keepdim=True))
                gate = self.get_submodule(name + "1x1_up")(gate.relu()).sigmoid()
                shortcut = self._unit(name + "1x1_proj", x) if block == 1 else x
                x = (y * gate + shortcut).relu()
        return x

    def tail(self, features: Tensor) -> Tensor:
        return features.mean((2, 3))
