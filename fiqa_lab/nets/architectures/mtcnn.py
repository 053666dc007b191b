"""The three networks of the face detector MTCNN (Zhang et al., 2016), from facenet-pytorch."""

import facenet_pytorch
import torch
from torch import Tensor, nn


class MtcnnStage(nn.Module):
    """One of facenet-pytorch's networks, with the input and the output that the cascade expects.

    Args:
        name: The network's class in that library: ``PNet``, ``RNet`` or ``ONet``. It loads its own
            pretrained weights.
    """

    def __init__(self, name: str) -> None:
        super().__init__()
        self.net = getattr(facenet_pytorch, name)()

    def forward(self, x: Tensor) -> Tensor:
        """Takes RGB from 0 to 255, and returns the network's outputs joined along axis 1.

        The probability of a face comes first. Then come four corrections to the box's edges, and,
        from the last network only, the landmarks.
        """
        *regressions, class_probabilities = self.net((x - 127.5) / 128)
        return torch.cat([class_probabilities[:, 1:], *regressions], 1)
