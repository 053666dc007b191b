"""MTCNN (Zhang et al., 2016), through facenet-pytorch, which carries its weights."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from fiqa_lab.faces.detector import NO_FACES, Detector


@cache
def _cascade(min_face: int, device: torch.device) -> Any:
    import facenet_pytorch  # seconds to import

    # Its constructor draws random weights before loading, which must not shift a training's seed.
    with torch.random.fork_rng(devices=[]):
        cascade = facenet_pytorch.MTCNN(min_face_size=min_face, device=device)
    return cascade.eval().to(memory_format=torch.channels_last)


class MTCNN(Detector):
    def __init__(self, threshold: float = 0.9, min_face: int = 40, max_side: int = 640) -> None:
        super().__init__(max_side)
        self.threshold, self.min_face = threshold, min_face

    def find(self, images: Sequence[np.ndarray], device: torch.device) -> list[np.ndarray]:
        found = [NO_FACES] * len(images)
        if min(images[0].shape[:2]) <= self.min_face:  # its pyramid would be empty
            return found
        try:
            results = _cascade(self.min_face, device).detect(np.stack(list(images)), landmarks=True)
        except IndexError:  # it loses count of a candidate box that lies outside its image
            return found if len(images) == 1 else [self.find([i], device)[0] for i in images]
        for row, (boxes, scores, points) in enumerate(zip(*results, strict=True)):
            if boxes is not None:
                faces = np.column_stack([boxes, scores, points.reshape(-1, 10)]).astype(np.float32)
                found[row] = faces[faces[:, 4] >= self.threshold]
        return found
