"""SCRFD (Guo et al., 2022), through insightface."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from fiqa_lab.errors import UserError
from fiqa_lab.faces.detector import Detector
from fiqa_lab.nets.engine import session

CANVAS = 640  # some exports take no other size


class SCRFD(Detector):
    def __init__(self, weights: Path, threshold: float = 0.5) -> None:
        from insightface.model_zoo import scrfd  # seconds to import

        super().__init__(CANVAS)
        try:
            graph = session(weights.read_bytes())
            self.model = scrfd.SCRFD(str(weights), graph, static_shape_sessions=False)
        except Exception as error:  # onnxruntime's errors share no base class
            raise UserError(f"{weights} is not an SCRFD detector in ONNX.") from error
        if not self.model.use_kps:
            raise UserError(f"{weights} is not an SCRFD detector with landmarks.")
        self.model.det_thresh = threshold

    def find(self, images: Sequence[np.ndarray], device: torch.device) -> list[np.ndarray]:
        found = []
        for image in images:
            # Left to itself insightface enlarges a small image, and loses faces that fill it.
            bottom, right = (max(0, CANVAS - side) for side in image.shape[:2])
            canvas = cv2.copyMakeBorder(image[..., ::-1], 0, bottom, 0, right, cv2.BORDER_CONSTANT)
            boxes, points = self.model.detect(canvas, input_size=(CANVAS, CANVAS))
            found.append(np.hstack([boxes, points.reshape(-1, 10)]))
        return found
