"""From a detected face to a square crop, taken from the original image at the size asked for."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from fiqa_lab.data.degrade import generator
from fiqa_lab.faces.detector import Detector
from fiqa_lab.faces.warp import warp, warp_batch

#: ArcFace's eyes, nose and mouth corners on a 112-pixel crop, as x + iy.
TEMPLATE = np.array(
    [
        38.2946 + 51.6963j,
        73.5318 + 51.5014j,
        56.0252 + 71.7366j,
        41.5493 + 92.3655j,
        70.7299 + 92.2041j,
    ]
)


def similarity(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The least-squares rotation, scale and shift between complex points, as a 2 x 3 matrix."""
    p, q = points - points.mean(), targets - targets.mean()
    a = np.vdot(p, q) / np.vdot(p, p)
    b = targets.mean() - a * points.mean()
    return np.array([[a.real, -a.imag, b.real], [a.imag, a.real, b.imag]])


@dataclass(frozen=True)
class Misalignment:
    """A controlled fault in the alignment, in a seeded direction.

    Attributes:
        shift: As a share of the crop's side.
        rotation: In degrees.
        scale: Above 1, the face looks larger.
        landmark_noise: Standard deviation, as a share of the distance between the eyes.
    """

    shift: float = 0
    rotation: float = 0
    scale: float = 1
    landmark_noise: float = 0
    seed: int = 0

    def __call__(self, face: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rng = generator(self.seed, face.round())
        noise = rng.normal(size=10).view(complex) * self.landmark_noise * abs(points[1] - points[0])
        turn = self.scale * np.exp(1j * np.radians(self.rotation) * rng.choice([-1, 1]))
        move = 112 * self.shift * np.exp(2j * np.pi * rng.random())
        return points + noise, (TEMPLATE - (56 + 56j)) * turn + (56 + 56j) + move


@dataclass
class Aligner:
    """A detector, and the crop that follows it.

    Attributes:
        box: ``None`` warps the landmarks onto the template. A number scales the box instead,
            which is then stretched to a square.
        square: Takes the central square of that box, without stretching.
    """

    name: str
    detector: Detector
    box: float | None = None
    square: bool = False
    misalignment: Misalignment | None = None

    @property
    def recipe(self) -> dict[str, Any]:
        fault = self.misalignment and asdict(self.misalignment)
        return self.detector.recipe | {"box": self.box, "square": self.square, "fault": fault}

    def matrix(self, face: np.ndarray, size: int) -> np.ndarray:
        """Maps the image's pixels to the crop's."""
        with np.errstate(all="ignore"):
            if self.box is None:
                points, targets = face[5:].astype(float).view(complex), TEMPLATE
                if self.misalignment:
                    points, targets = self.misalignment(face, points)
                return similarity(points, targets * size / 112)
            sides = (face[2:4] - face[:2]).astype(float) * self.box
            if self.square:
                sides[:] = sides.min()
            corner, zoom = (face[:2] + face[2:4]) / 2 - sides / 2, size / sides
            return np.column_stack([np.diag(zoom), (0.5 - corner) * zoom - 0.5])

    def _takes_whole(self, image: np.ndarray, face: np.ndarray) -> bool:
        return (
            self.box == 1
            and not self.square
            and np.array_equal(face[:4], [0, 0, *image.shape[1::-1]])
        )

    def crop(self, image: np.ndarray, face: np.ndarray, size: int) -> np.ndarray:
        if self._takes_whole(image, face):  # a warp would blend the black border into its edge
            how = cv2.INTER_AREA if min(image.shape[:2]) > size else cv2.INTER_LINEAR
            return cv2.resize(image, (size, size), interpolation=how)
        return warp(image, self.matrix(face, size), size)

    def crops(
        self,
        images: Sequence[np.ndarray],
        faces: Sequence[np.ndarray],
        size: int,
        device: torch.device,
    ) -> np.ndarray | Tensor:
        """RGB bytes, [N, size, size, 3]. A GPU warps them itself, and keeps them."""
        if device.type == "cpu" or any(map(self._takes_whole, images, faces)):
            return np.stack([self.crop(*pair, size) for pair in zip(images, faces, strict=True)])
        return warp_batch(images, [self.matrix(face, size) for face in faces], size, device)
