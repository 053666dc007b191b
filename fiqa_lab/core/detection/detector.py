"""What all detectors share. Inside one, each face is a ``Face.row``."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from fiqa_lab.core.detection.face import Face, usable_faces
from fiqa_lab.core.detection.search import FaceSearch, first_looks
from fiqa_lab.core.graph import ArrayNetwork
from fiqa_lab.core.media.photo import Photo
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.errors import UserError


def without_overlaps(boxes: np.ndarray, scores: np.ndarray, overlap: float) -> np.ndarray:
    """The rows of the boxes whose IoU with each surer one is at most ``overlap``, surest first."""
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).astype(float)
    return np.asarray(cv2.dnn.NMSBoxes(rectangles, scores.astype("f4"), 0, overlap), int)


class Detector:
    """Finds faces in photographs of any size. A subclass supplies ``find``.

    Args:
        threshold: The least confidence of a face.
        max_side: Larger photographs are shrunk to this for the first look.

    Attributes:
        kind: Its name in a bundle.
        sure: A confidence that it hardly ever gives to anything but an upright face.
        firm: One that most faces keep in a close-up, and few other things do.
        min_face: The smallest face that it finds reliably, in the pixels that it is shown.
        canvas: The least side of the first look, which is filled up with black.
    """

    name: str
    fingerprint: Fingerprint
    kind: str
    sure, firm, min_face, canvas = 0.0, 0.0, 24, 0

    def __init__(self, threshold: float = 0, max_side: int = 640) -> None:
        self.threshold, self.max_side = threshold, max_side

    def find(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        """The faces in RGB images of one size. ``device`` is a name that PyTorch knows."""
        raise NotImplementedError

    def parts(self) -> tuple[dict[str, ArrayNetwork], dict[str, Any]]:
        """Its networks and its settings, as the constructor of its ``kind`` takes them."""
        raise UserError("A bundle holds no code, so it can hold only the built-in detectors.")

    def __call__(
        self, images: Sequence[np.ndarray | Photo], device: str = "cpu", thorough: bool = False
    ) -> list[list[Face]]:
        """Each image's faces, the subject first. ``thorough`` seeks all the others too."""
        photos = [Photo.of(image) for image in images]
        firsts = zip(photos, first_looks(self, photos, device), strict=True)
        searches = (
            FaceSearch(self, photo, device).faces(first, thorough) for photo, first in firsts
        )
        return [usable_faces(rows) for rows in searches]


class WholeImage(Detector):
    """For ready crops: the image is the face."""

    kind = "whole"

    def parts(self) -> tuple[dict[str, ArrayNetwork], dict[str, Any]]:
        return {}, {}

    def __call__(
        self, images: Sequence[np.ndarray | Photo], device: str = "cpu", thorough: bool = False
    ) -> list[list[Face]]:
        return [[Face(np.array([0, 0, *i.shape[1::-1], 1] + [0] * 10, "f4"))] for i in images]


class Given(Detector):
    """For data sets that come with their faces located, which the pipeline then uses."""

    fingerprint = Fingerprint("aligner", "landmarks")

    def find(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        raise UserError("aligner=landmarks needs a data set that lists them. Choose a detector.")
