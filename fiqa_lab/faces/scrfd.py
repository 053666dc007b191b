"""SCRFD (Guo et al., 2022), through insightface."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

from fiqa_lab.core.detector import Detector
from fiqa_lab.errors import UserError
from fiqa_lab.nets.engine import session

CANVAS = 640  # some exports take no other size


class SCRFD(Detector):
    def __init__(self, weights: Path, threshold: float = 0.5) -> None:
        super().__init__(CANVAS)
        self.weights, self.threshold, self.model = weights, threshold, cache(self._load)
        self.model("cpu")

    def _load(self, device: str) -> Any:
        from insightface.model_zoo import scrfd  # seconds to import

        try:
            graph = session(self.weights.read_bytes(), torch.device(device))
            model = scrfd.SCRFD(str(self.weights), graph, static_shape_sessions=False)
        except Exception as error:  # onnxruntime's errors share no base class
            raise UserError(f"{self.weights} is not an SCRFD detector in ONNX.") from error
        if not model.use_kps:
            raise UserError(f"{self.weights} is not an SCRFD detector with landmarks.")
        model.det_thresh = self.threshold
        return model

    def find(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        found = []
        for image in images:
            # Left to itself insightface enlarges a small image, and loses faces that fill it.
            bottom, right = (max(0, CANVAS - side) for side in image.shape[:2])
            canvas = cv2.copyMakeBorder(image[..., ::-1], 0, bottom, 0, right, cv2.BORDER_CONSTANT)
            boxes, points = self.model(device).detect(canvas, input_size=(CANVAS, CANVAS))
            found.append(np.hstack([boxes, points.reshape(-1, 10)]))
        return found
