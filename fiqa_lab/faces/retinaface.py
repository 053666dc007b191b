"""RetinaFace (Deng et al., 2020), in biubug6's layout."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from fiqa_lab.core.detector import Detector, without_overlaps
from fiqa_lab.errors import UserError
from fiqa_lab.nets.engine import Engine
from fiqa_lab.nets.retinaface import RetinaFaceNet
from fiqa_lab.store import checkpoint
from fiqa_lab.store.files import sha256

ANCHORS = {8: (16, 32), 16: (64, 128), 32: (256, 512)}
# Face-Detector-1MB's file has the same name and keys, but other activations and anchors.
LOOKALIKE = "ed6fa7d45a5179f0"


@lru_cache(maxsize=32)
def anchors(height: int, width: int) -> np.ndarray:
    """Centre and side of each anchor, by level, row, column and size."""
    levels = []
    for stride, sides in ANCHORS.items():
        rows, columns = (np.arange(0, n, stride) + stride / 2 for n in (height, width))
        y, x, side = np.meshgrid(rows, columns, sides, indexing="ij")
        levels.append(np.stack([x, y, side], -1).reshape(-1, 3))
    return np.concatenate(levels).astype(np.float32)


class RetinaFace(Detector):
    """The weights decide between the MobileNet and the ResNet-50 body."""

    def __init__(self, weights: Path, threshold: float = 0.5, max_side: int = 640) -> None:
        super().__init__(max_side)
        if sha256(weights).startswith(LOOKALIKE):
            raise UserError(
                f"{weights} is Face-Detector-1MB's file, which needs another network.\n"
                "Replace it with biubug6/Pytorch_Retinaface's file of the same name."
            )
        state = checkpoint.tensors(checkpoint.read(weights))
        net = RetinaFaceNet("resnet50" if "body.conv1.weight" in state else "mobilenet")
        checkpoint.load_strictly(net, state, weights, "RetinaFace")
        self.engine, self.threshold = Engine(net, size=None), threshold

    def find(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        x = torch.from_numpy(np.stack(list(images))).to(device).permute(0, 3, 1, 2).float()
        (output,) = self.engine(x)
        return [self._decode(rows, anchors(*x.shape[2:])) for rows in output.cpu().numpy()]

    def _decode(self, rows: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        likely = rows[:, 0] > self.threshold
        rows, origin, side = rows[likely], anchors[likely, :2], anchors[likely, 2:]
        centre, size = origin + 0.1 * side * rows[:, 1:3], side * np.exp(0.2 * rows[:, 3:5])
        landmarks = np.tile(origin, 5) + 0.1 * side * rows[:, 5:]
        faces = np.hstack([centre - size / 2, centre + size / 2, rows[:, :1], landmarks])
        # The published suppression counts both end pixels of a side.
        return faces[without_overlaps(faces[:, :4] + [0, 0, 1, 1], faces[:, 4], 0.4)]
