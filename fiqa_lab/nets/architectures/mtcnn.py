"""The three networks of the face detector MTCNN (Zhang et al., 2016), from facenet-pytorch."""

from typing import Any

import facenet_pytorch
import torch
from torch import Tensor, nn

#: onnxruntime's fast convolutions take channels in blocks of up to this many.
CHANNEL_BLOCK = 16


class MtcnnStage(nn.Module):
    """One of facenet-pytorch's networks, with the input and the output that the cascade expects.

    Args:
        name: The network's class in that library: ``PNet``, ``RNet`` or ``ONet``. It loads its own
            pretrained weights.
        streamlined: Whether to rearrange the network for speed. Only its rounding errors change,
            but now and then that moves a box by a pixel.
    """

    def __init__(self, name: str, streamlined: bool = False) -> None:
        super().__init__()
        self.net = getattr(facenet_pytorch, name)()
        if streamlined:
            _fill_channel_blocks(self.net)
        self.proposals = _with_one_head(self.net) if streamlined and name == "PNet" else None

    def forward(self, x: Tensor) -> Tensor:
        """Takes RGB from 0 to 255, and returns the network's outputs joined along axis 1.

        The probability of a face comes first. Then come four corrections to the box's edges, and,
        from the last network only, the landmarks.
        """
        x = (x - 127.5) / 128
        if self.proposals:
            outputs = self.proposals(x)
            return torch.cat([outputs[:, :1].sigmoid(), outputs[:, 1:]], 1)
        *regressions, class_probabilities = self.net(x)
        return torch.cat([class_probabilities[:, 1:], *regressions], 1)


def _fill_channel_blocks(net: Any) -> None:
    """Adds channels of zeros to a network's first layer, up to a multiple of ``CHANNEL_BLOCK``.

    Otherwise onnxruntime converts its largest feature maps to a slow layout and back.
    """
    extra = -net.conv1.out_channels % CHANNEL_BLOCK
    for weights in (net.conv1.weight, net.conv1.bias, net.prelu1.weight):
        weights.data = torch.cat([weights.data, torch.zeros(extra, *weights.shape[1:])])
    net.conv2.weight.data = nn.functional.pad(net.conv2.weight.data, (0, 0, 0, 0, 0, extra))


def _with_one_head(net: Any) -> nn.Sequential:
    """Returns the proposal network with one last layer for a face's log odds and the corrections.

    The original has a layer for each, and a softmax over two classes, which is slow on a map.
    """
    head = nn.Conv2d(net.conv4_1.in_channels, 5, kernel_size=1)
    for name in ("weight", "bias"):
        classes = getattr(net.conv4_1, name).data
        corrections = getattr(net.conv4_2, name).data
        getattr(head, name).data = torch.cat([classes[1:] - classes[:1], corrections])
    return nn.Sequential(
        net.conv1, net.prelu1, net.pool1, net.conv2, net.prelu2, net.conv3, net.prelu3, head
    )
