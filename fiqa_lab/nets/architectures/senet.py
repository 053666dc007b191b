"""The face recogniser of the VGGFace2 paper (Cao et al., 2018), an SE-ResNet-50.

That is a ResNet-50 with squeeze-and-excitation: each block weights its channels by a gate that it
computes from their means. The network gives the same outputs as Samuel Albanie's conversion of the
weights to PyTorch. Its layers are named as they are there, and are not nested in submodules:
``conv3_2_1x1_reduce`` is the first layer of stage 3, block 2.
"""

from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.nets.backbone import Backbone, conv

#: For each stage, its number of blocks and their inner channels. The layers' names number the
#: stages from 2, as ``conv1`` is the first convolution.
STAGES = {2: (3, 64), 3: (4, 128), 4: (6, 256), 5: (3, 512)}


class SENet50(Backbone):
    """SE-ResNet-50, from preprocessed crops, ``[N, 3, 224, 224]``, to embeddings, ``[N, 2048]``."""

    def __init__(self) -> None:
        super().__init__()
        self._add_with_norm("conv1_7x7_s2", conv(3, 64, 7, 2))
        inputs = 64
        for stage, (block_count, width) in STAGES.items():
            outputs = 4 * width
            for block in range(1, block_count + 1):
                prefix = f"conv{stage}_{block}_"
                stride = 2 if block == 1 and stage > 2 else 1
                # The three convolutions of an ordinary ResNet block.
                self._add_with_norm(prefix + "1x1_reduce", conv(inputs, width, 1, stride))
                self._add_with_norm(prefix + "3x3", conv(width, width, 3))
                self._add_with_norm(prefix + "1x1_increase", conv(width, outputs, 1))
                # The two layers that compute the gate.
                self.add_module(prefix + "1x1_down", nn.Conv2d(outputs, width // 4, 1))
                self.add_module(prefix + "1x1_up", nn.Conv2d(width // 4, outputs, 1))
                if block == 1:  # the shape changes here, so the shortcut needs a projection
                    self._add_with_norm(prefix + "1x1_proj", conv(inputs, outputs, 1, stride))
                inputs = outputs

    def _add_with_norm(self, name: str, layer: nn.Conv2d) -> None:
        """Adds a convolution as ``name``, and its batch norm as ``name_bn``."""
        self.add_module(name, layer)
        self.add_module(name + "_bn", nn.BatchNorm2d(layer.out_channels))

    def _run_with_norm(self, name: str, x: Tensor) -> Tensor:
        """Returns ``x`` after the named convolution and its batch norm."""
        return self.get_submodule(name + "_bn")(self.get_submodule(name)(x))

    def _run_block(self, stage: int, block: int, x: Tensor) -> Tensor:
        """Returns ``x`` after one residual block. Blocks count from 1 in each stage."""
        prefix = f"conv{stage}_{block}_"
        residual = self._run_with_norm(prefix + "1x1_reduce", x).relu()
        residual = self._run_with_norm(prefix + "3x3", residual).relu()
        residual = self._run_with_norm(prefix + "1x1_increase", residual)
        squeezed = self.get_submodule(prefix + "1x1_down")(residual.mean((2, 3), keepdim=True))
        gate = self.get_submodule(prefix + "1x1_up")(squeezed.relu()).sigmoid()
        shortcut = self._run_with_norm(prefix + "1x1_proj", x) if block == 1 else x
        return (residual * gate + shortcut).relu()

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the last feature maps, ``[N, 2048, 7, 7]``."""
        x = self._run_with_norm("conv1_7x7_s2", x).relu()
        x = F.max_pool2d(x, 3, 2, ceil_mode=True)
        for stage, (block_count, _) in STAGES.items():
            for block in range(1, block_count + 1):
                x = self._run_block(stage, block, x)
        return x

    def tail(self, features: Tensor) -> Tensor:
        """Returns the embeddings, which are the means of the feature maps' channels."""
        return features.mean((2, 3))
