"""The quickest pipeline that we know a user could put together without fiqa_lab.

It decodes a photograph with OpenCV, finds its face with the detector YuNet, and scores that face
with LightQNet (Chen et al., 2021), a small published quality network. OpenCV runs both networks.
"""

from pathlib import Path

import cv2
import numpy as np

from fiqa_lab.core.aligner import TEMPLATE, TEMPLATE_SIDE, as_complex, similarity_transform

MAX_SIDE = 640  # pixels; a larger photograph is shrunk to this for the detector
MIN_CONFIDENCE = 0.7
CROP_SIDE = 96  # pixels, as LightQNet takes them


class PeerPipeline:
    """Gives the quality score of a photograph's largest face.

    Args:
        weights: The folder that holds the publishers' files of YuNet and LightQNet.
    """

    def __init__(self, weights: Path) -> None:
        yunet = str(weights / "yunet_n_dynamic.onnx")
        self._detector = cv2.FaceDetectorYN.create(yunet, "", (MAX_SIDE, MAX_SIDE), MIN_CONFIDENCE)
        self._scorer = cv2.dnn.readNetFromTensorflow(str(weights / "lightqnet-dm100.pb"))

    def __call__(self, encoded: bytes) -> float | None:
        """Returns the score of an image file's content, or ``None`` if it shows no face."""
        bgr = cv2.imdecode(np.frombuffer(encoded, "u1"), cv2.IMREAD_COLOR)
        scale = min(1, MAX_SIDE / max(bgr.shape))
        shrunk = cv2.resize(bgr, None, fx=scale, fy=scale) if scale < 1 else bgr
        self._detector.setInputSize(shrunk.shape[1::-1])
        _, faces = self._detector.detect(shrunk)
        if faces is None:
            return None
        # A face's row is x, y, width and height, then five landmarks, then the confidence.
        largest = max(faces, key=lambda face: face[2] * face[3])
        landmarks = as_complex(largest[4:14].reshape(5, 2) / scale)
        matrix = similarity_transform(landmarks, TEMPLATE * CROP_SIDE / TEMPLATE_SIDE)
        return self.score_crop(cv2.warpAffine(bgr, matrix, (CROP_SIDE, CROP_SIDE)))

    def score_crop(self, bgr: np.ndarray) -> float:
        """Returns LightQNet's score, from 0 to 1, for an aligned face of ``[96, 96, 3]`` bytes."""
        self._scorer.setInput(cv2.dnn.blobFromImage(bgr, 1 / 128, mean=(128,) * 3, swapRB=True))
        return self._scorer.forward().item()
