"""From a detected face to a square crop, taken from the original image at the size asked for."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import cv2
import numpy as np

from fiqa_lab.core.detection.detector import Detector, Given
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.media.photo import Photo
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.seeding import generator
from fiqa_lab.core.warp import warp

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
    here, there = points.mean(), targets.mean()
    p, q = points - here, targets - there
    a = np.vdot(p, q) / np.vdot(p, p)
    b = there - a * here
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

    def __call__(self, face: Face, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rng = generator(self.seed, face.row.round())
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
    def fingerprint(self) -> Fingerprint:
        settings: dict[str, Any] = {"box": self.box, "square": self.square}
        if self.misalignment:
            settings["misalignment"] = asdict(self.misalignment)
        return Fingerprint("aligner", self.name, settings, reads=self.detector.fingerprint)

    def matrix(self, face: Face, size: int) -> np.ndarray:
        """Maps the image's pixels to the crop's."""
        with np.errstate(all="ignore"):
            if self.box is None:
                points, targets = face.landmarks.astype(float).view(complex)[:, 0], TEMPLATE
                if self.misalignment:
                    points, targets = self.misalignment(face, points)
                return similarity(points, targets * size / 112)
            sides = (face.box[2:] - face.box[:2]).astype(float) * self.box
            if self.square:
                sides[:] = sides.min()
            corner, zoom = (face.box[:2] + face.box[2:]) / 2 - sides / 2, size / sides
            matrix = np.column_stack([np.diag(zoom), (0.5 - corner) * zoom - 0.5])
            for _ in range(face.quarters):
                matrix = np.array([matrix[1], [0, 0, size - 1] - matrix[0]])
            return matrix

    def takes_whole(self, image: np.ndarray | Photo, face: Face) -> bool:
        return (
            self.box == 1
            and not self.square
            and np.array_equal(face.box, [0, 0, *image.shape[1::-1]])
        )

    def source(
        self, image: np.ndarray | Photo, face: Face, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The smallest copy that has two pixels for each of the crop's, and the matrix from it."""
        matrix, photo = self.matrix(face, size), Photo.of(image)
        pixels = photo.at_least(2 * np.hypot(*matrix[:, :2].T).max())
        if pixels.shape != photo.shape:
            x, y = np.divide(photo.shape[1::-1], pixels.shape[1::-1])
            matrix = matrix @ [[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]]
        return pixels, matrix

    def crop(self, image: np.ndarray | Photo, face: Face, size: int) -> np.ndarray:
        if not size:
            return np.zeros((0, 0, 3), "u1")
        pixels, matrix = self.source(image, face, size)
        if self.takes_whole(image, face):  # a warp would blend the black border into its edge
            how = cv2.INTER_AREA if min(pixels.shape[:2]) > size else cv2.INTER_LINEAR
            return cv2.resize(pixels, (size, size), interpolation=how)
        return warp(pixels, matrix, size)

    def on_given_faces(self) -> "Aligner":
        """The same crop, of faces that the data set has located already."""
        return replace(self, detector=Given())
