"""VGG-16 (Simonyan and Zisserman, 2015), as the quality method RankIQA (Liu et al., 2017) uses it.

The layers are named as in the RankIQA authors' Caffe files. We have checked the layers' names and
shapes, but not the outputs. VGG's last layer is not here: it gives the quality score, so it is
added separately, as the network's head.
"""

from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.nets.backbone import Backbone

#: The number of convolutions and of channels in each group. A 2 x 2 max pooling ends each group.
GROUPS = ((2, 64), (2, 128), (3, 256), (3, 512), (3, 512))
#: The share of each dense layer's outputs that is dropped in training.
DROPOUT = 0.5


class VGG16(Backbone):
    """VGG-16, from preprocessed images, ``[N, 3, 224, 224]``, to vectors, ``[N, 4096]``."""

    def __init__(self) -> None:
        super().__init__()
        inputs = 3
        for group, (layer_count, width) in enumerate(GROUPS, 1):
            for layer in range(1, layer_count + 1):
                self.add_module(f"conv{group}_{layer}", nn.Conv2d(inputs, width, 3, padding=1))
                inputs = width
        self.fc6 = nn.Linear(512 * 7 * 7, 4096)
        self.fc7 = nn.Linear(4096, 4096)

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the last feature maps, ``[N, 512, 7, 7]``."""
        for group, (layer_count, _) in enumerate(GROUPS, 1):
            for layer in range(1, layer_count + 1):
                x = self.get_submodule(f"conv{group}_{layer}")(x).relu()
            x = F.max_pool2d(x, 2)
        return x

    def tail(self, features: Tensor) -> Tensor:
        """Returns the output of the two dense layers, for the feature maps that ``trunk`` gave."""
        x = F.dropout(self.fc6(features.flatten(1)).relu(), DROPOUT, self.training)
        return F.dropout(self.fc7(x).relu(), DROPOUT, self.training)
