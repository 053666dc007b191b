"""RankIQA's VGG-16, keyed by its Caffe layer names. The output layer is the quality head."""

from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.nets.backbone import Backbone

GROUPS = ((2, 64), (2, 128), (3, 256), (3, 512), (3, 512))


class VGG16(Backbone):
    def __init__(self) -> None:
        super().__init__()
        inputs = 3
        for group, (layers, width) in enumerate(GROUPS, 1):
            for layer in range(1, layers + 1):
                self.add_module(f"conv{group}_{layer}", nn.Conv2d(inputs, width, 3, padding=1))
                inputs = width
        self.fc6 = nn.Linear(512 * 7 * 7, 4096)
        self.fc7 = nn.Linear(4096, 4096)

    def trunk(self, x: Tensor) -> Tensor:
        for group, (layers, _) in enumerate(GROUPS, 1):
            for layer in range(1, layers + 1):
                x = self.get_submodule(f"conv{group}_{layer}")(x).relu()
            x = F.max_pool2d(x, 2)
        return x

    def tail(self, features: Tensor) -> Tensor:
        x = F.dropout(self.fc6(features.flatten(1)).relu(), 0.5, self.training)
        return F.dropout(self.fc7(x).relu(), 0.5, self.training)
