"""A recogniser that costs almost nothing to run, and gives embeddings as long as a real one's."""

import torch
from torch import Tensor, nn

from fiqa_lab.nets.backbone import Backbone
from fiqa_lab.nets.network import Network
from fiqa_lab.recognizers.recognizer import Recognizer

FEATURE_MAP_SIZE = 8 * 4 * 4
EMBEDDING_SIZE = 512


class TwoLayers(Backbone):
    """One convolution over a crop of 16 x 16 pixels, and one linear layer."""

    def __init__(self) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(3, 8, 4, stride=4, bias=False)
        self.linear = nn.Linear(FEATURE_MAP_SIZE, EMBEDDING_SIZE, bias=False)

    def trunk(self, x: Tensor) -> Tensor:
        """Returns the feature maps, ``[N, 8, 4, 4]``."""
        return self.convolution(x)

    def tail(self, features: Tensor) -> Tensor:
        """Returns the embeddings, ``[N, 512]``."""
        return self.linear(features.flatten(1))


class CheapRecognizer(Recognizer):
    """``TwoLayers`` with random weights, which are the same every time."""

    def __init__(self) -> None:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            super().__init__(Network(TwoLayers(), {"size": 16}))
