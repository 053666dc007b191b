"""MTCNN (Zhang et al., 2016), with facenet-pytorch's networks and its conventions for boxes.

Each of three networks rates the last one's boxes and corrects them. The candidates of a batch
are rows of one array: the box, a confidence, the image's number, and the network's other outputs.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from fiqa_lab.faces.areas import Areas
from fiqa_lab.faces.detector import NO_FACES, Detector
from fiqa_lab.nets import engine

CELL, STRIDE, PYRAMID = 12, 2, 0.709
BOX, SCORE, IMAGE, OFFSETS, POINTS = slice(4), 4, 5, slice(6, 10), slice(10, 20)
PIXELS_AT_ONCE = {"cpu": 250_000, "gpu": 16_000_000}


class _Stage(nn.Module):
    """One of the networks, from RGB in 0..255 to a confidence, offsets and any landmarks."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        *regressions, classes = self.net((x - 127.5) / 128)
        return torch.cat([classes[:, 1:], *regressions], 1)


class _Network:
    def __init__(self, net: nn.Module, side: int, device: torch.device) -> None:
        self.stage, self.session = _Stage(net).eval().requires_grad_(False).to(device), None
        if device.type == "cpu":
            axes = {"x": {0: "n", 2: "h", 3: "w"} if side == CELL else {0: "n"}}
            example = torch.zeros(2, 3, side, side)
            graph = engine.to_onnx(self.stage, example, input_names=["x"], dynamic_axes=axes)
            self.session = engine.session(graph, threads=1)

    def __call__(self, x: np.ndarray | Tensor) -> np.ndarray:
        return self.session.run(None, {"x": x})[0] if self.session else self.stage(x).cpu().numpy()


@cache
def _networks(device: torch.device) -> dict[int, _Network]:
    """By the side of the square that each one rates."""
    from facenet_pytorch import ONet, PNet, RNet  # seconds to import

    # They draw random weights before loading theirs, which must not shift a training's seed.
    with torch.random.fork_rng(devices=[]):
        nets = {CELL: PNet(), 24: RNet(), 48: ONet()}
    return {side: _Network(net, side, device) for side, net in nets.items()}


class MTCNN(Detector):
    def __init__(self, threshold: float = 0.9, min_face: int = 40, max_side: int = 640) -> None:
        super().__init__(max_side)
        self.threshold, self.min_face = threshold, min_face

    def find(self, images: Sequence[np.ndarray], device: torch.device) -> list[np.ndarray]:
        height, width = images[0].shape[:2]
        if min(height, width) <= self.min_face:  # the pyramid would be empty
            return [NO_FACES] * len(images)
        networks, cpu = _networks(device), device.type == "cpu"
        step = max(1, PIXELS_AT_ONCE["cpu" if cpu else "gpu"] // (height * width))
        batches = [images[start : start + step] for start in range(0, len(images), step)]

        def search(batch: Sequence[np.ndarray]) -> list[np.ndarray]:
            found = _Cascade(np.stack(list(batch)), networks, device).run(self.min_face)
            found = found[found[:, SCORE] >= self.threshold]
            faces = np.delete(found, np.r_[IMAGE, OFFSETS], 1)
            return [faces[found[:, IMAGE] == number] for number in range(len(batch))]

        results = engine.across_cores(search, batches) if cpu else map(search, batches)
        return [faces for batch in results for faces in batch]


class _Cascade:
    def __init__(
        self, images: np.ndarray, networks: dict[int, _Network], device: torch.device
    ) -> None:
        self.count, self.height, self.width, _ = images.shape
        self.areas, self.networks = Areas(images, device), networks
        self.at_once = 16 if device.type == "cpu" else 1024

    def run(self, min_face: int) -> np.ndarray:
        scale, levels = CELL / min_face, []
        while min(self.height, self.width) * scale >= CELL:
            levels.append(_suppressed(self._propose(scale), 0.5))
            scale *= PYRAMID
        found = _squared(_corrected(_suppressed(np.concatenate(levels), 0.7), extra=0))
        found = _squared(_corrected(_suppressed(self._rate(found, 24), 0.7), extra=1))
        found = self._rate(found, 48)
        # Landmarks are shares of the box before its correction: five x, then five y.
        corner, sides = found[:, None, :2], found[:, None, 2:4] - found[:, None, :2] + 1
        points = sides * found[:, POINTS].reshape(-1, 2, 5).swapaxes(1, 2) + corner - 1
        found[:, POINTS] = points.reshape(-1, 10)
        return _without_nested(_corrected(found, extra=1), 0.7)

    def _propose(self, scale: float) -> np.ndarray:
        whole = np.tile([0, 0, self.width, self.height], (self.count, 1))
        size = int(self.height * scale + 1), int(self.width * scale + 1)
        cells = self.networks[CELL](self.areas.resized(np.arange(self.count), whole, *size))
        image, y, x = np.nonzero(cells[:, 0] >= 0.6)
        corners = (STRIDE * np.column_stack([x, y, x, y]) + [1, 1, CELL, CELL]).astype("f4")
        return _candidates(np.floor(corners / scale), image, cells[image, :, y, x])

    def _rate(self, found: np.ndarray, side: int) -> np.ndarray:
        """Boxes count from 1. One that crosses the border is cut there, and stretched."""
        cut = (found[:, BOX].astype(int) - [1, 1, 0, 0]).clip(0, [self.width, self.height] * 2)
        inside = (cut[:, 2:] > cut[:, :2]).all(1)
        boxes, image, cut = found[inside, BOX], found[inside, IMAGE].astype(int), cut[inside]
        if not len(cut):
            return np.zeros((0, POINTS.stop), "f4")
        parts = (slice(start, start + self.at_once) for start in range(0, len(cut), self.at_once))
        outputs = [
            self.networks[side](self.areas.resized(image[part], cut[part], side, side))
            for part in parts
        ]
        found = _candidates(boxes, image, np.concatenate(outputs))
        return found[found[:, SCORE] > 0.7]


def _candidates(boxes: np.ndarray, image: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    return np.column_stack([boxes, outputs[:, 0], image, outputs[:, 1:]]).astype("f4")


def _corrected(found: np.ndarray, extra: int) -> np.ndarray:
    """Offsets are shares of the box's sides, which the later stages count ``extra`` longer."""
    found[:, BOX] += found[:, OFFSETS] * np.tile(found[:, 2:4] - found[:, :2] + extra, 2)
    return found


def _squared(found: np.ndarray) -> np.ndarray:
    sides = found[:, 2:4] - found[:, :2]
    longer = sides.max(1, keepdims=True)
    found[:, :2] = found[:, :2] + sides / 2 - longer / 2
    found[:, 2:4] = found[:, :2] + longer
    return found


def _suppressed(found: np.ndarray, overlap: float) -> np.ndarray:
    """Image by image, without the boxes whose IoU with a surer one exceeds ``overlap``."""
    from torchvision.ops import nms  # seconds to import

    kept = [found[:0]]
    for image in np.unique(found[:, IMAGE]):
        own = found[found[:, IMAGE] == image]
        rows = torch.from_numpy(own)
        kept.append(own[nms(rows[:, BOX], rows[:, SCORE], overlap).numpy()])
    return np.concatenate(kept)


def _without_nested(found: np.ndarray, overlap: float) -> np.ndarray:
    """The same, with the overlap as a share of the smaller box."""
    left, kept = found[np.argsort(found[:, SCORE], kind="stable")[::-1]], [found[:0]]
    while len(left):
        low, high = left[:, :2], left[:, 2:4] + 1
        common = (np.minimum(high, high[0]) - np.maximum(low, low[0])).clip(0).prod(1)
        area = (high - low).prod(1)
        apart = (common <= overlap * np.minimum(area, area[0])) | (left[:, IMAGE] != left[0, IMAGE])
        kept.append(left[:1])
        left = left[1:][apart[1:]]
    return np.concatenate(kept)
