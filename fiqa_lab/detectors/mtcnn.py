"""MTCNN with facenet-pytorch's three networks, on batches and on any device."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fiqa_lab.core.detection import mtcnn
from fiqa_lab.core.detection.areas import Areas, bins
from fiqa_lab.core.detection.cascade import Cascade
from fiqa_lab.detectors.networks import TorchNetwork
from fiqa_lab.nets import engine

PIXELS_AT_ONCE = {"cpu": 250_000, "gpu": 16_000_000}


class MTCNN(mtcnn.MTCNN):
    def __init__(self, threshold: float = 0.9, min_face: int = 40, max_side: int = 640) -> None:
        super().__init__(*_networks(), threshold, min_face, max_side)

    def _search(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        (height, width, _), cpu = images[0].shape, device == "cpu"
        step = max(1, PIXELS_AT_ONCE["cpu" if cpu else "gpu"] // (height * width))
        batches = [np.stack(list(images[at : at + step])) for at in range(0, len(images), step)]
        # Several batches take a core each, and a lone one takes them all.
        side_by_side = cpu and len(batches) > 1
        threads = 1 if side_by_side else None
        stages = [partial(network, device=device, threads=threads) for network in _networks()]

        def search(batch: np.ndarray) -> list[np.ndarray]:
            areas = Areas(batch) if cpu else _DeviceAreas(batch, device)
            at_once = 16 if side_by_side else 64 if cpu else 1024
            return Cascade(areas, stages, at_once).faces(self.min_face, self.threshold)

        results = engine.across_cores(search, batches) if side_by_side else map(search, batches)
        return [faces for batch in results for faces in batch]


class _Stage(nn.Module):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        *regressions, classes = self.net((x - 127.5) / 128)
        return torch.cat([classes[:, 1:], *regressions], 1)


@cache
def _networks() -> tuple[TorchNetwork, TorchNetwork, TorchNetwork]:
    from facenet_pytorch import ONet, PNet, RNet  # seconds to import

    # They draw random weights before loading theirs, which must not shift anyone's seed.
    with torch.random.fork_rng(devices=[]):
        propose, refine, output = (_Stage(net()) for net in (PNet, RNet, ONet))
    networks = TorchNetwork(propose), TorchNetwork(refine, 24), TorchNetwork(output, 48)
    for network in networks:
        network.session(None)  # before threads share them, as an export is not safe among threads
    return networks


class _DeviceAreas(Areas):
    """The same table on a GPU, giving tensors."""

    def __init__(self, images: np.ndarray, device: str) -> None:
        (self.count, self.height, self.width, _), self.device = images.shape, device
        padded = nn.functional.pad(torch.from_numpy(images).to(device), (0, 0, 1, 0, 1, 0))
        self.sums = padded.cumsum(1, dtype=torch.int32).cumsum(2, dtype=torch.int32).reshape(-1, 3)

    def whole(self, height: int, width: int) -> Any:
        boxes = np.tile([0, 0, self.width, self.height], (self.count, 1))
        return self._resized(np.arange(self.count), boxes, height, width)

    def boxes(self, which: np.ndarray, boxes: np.ndarray, side: int) -> Any:
        return self._resized(which, boxes, side, side)

    def _resized(self, which: np.ndarray, boxes: np.ndarray, height: int, width: int) -> Tensor:
        x, y = bins(boxes[:, 0], boxes[:, 2], width), bins(boxes[:, 1], boxes[:, 3], height)
        y = (y + (which * (self.height + 1))[:, None]) * (self.width + 1)
        edges = (*x[:, :, None], *y[..., None])
        left, right, upper, lower = (torch.from_numpy(edge).to(self.device) for edge in edges)
        total = self.sums[lower + right] - self.sums[lower + left]
        total -= self.sums[upper + right] - self.sums[upper + left]
        pixels = (right - left) * ((lower - upper) // (self.width + 1))
        return total.permute(0, 3, 1, 2) / pixels[:, None]
