"""The points that the components need, from five landmarks, the Face Mesh or OFIQ's own 98."""

from dataclasses import dataclass

import cv2
import numpy as np

from fiqa_lab.core.aligner import similarity

SIDE = 616  # of OFIQ's aligned image
#: Where the eyes, the nose and the mouth's corners lie in it.
TEMPLATE = np.array([(251, 272), (364, 272), (308, 336), (262, 402), (355, 402)], float)
#: The mean outline of a face in it, from brows to chin.
OUTLINE = np.array([
    174, 282, 201, 247, 232, 230, 382, 231, 413, 247, 439, 282, 434, 361, 414, 420,
    372, 465, 338, 484, 307, 490, 276, 484, 242, 464, 199, 419, 180, 360,
]).reshape(-1, 2)  # fmt: skip
#: The Face Mesh's points for OFIQ's 60 to 95: both eyes, then the outer and the inner lips.
MESH_FEATURES = (
    33, 160, 159, 158, 133, 153, 145, 144, 362, 385, 386, 387, 263, 373, 374, 380,
    61, 40, 37, 0, 267, 270, 291, 321, 314, 17, 84, 91, 78, 81, 13, 311, 308, 402, 14, 178,
)  # fmt: skip
#: Its jaw and brows. The whole mesh would take in the forehead.
MESH_OUTLINE = (
    127, 234, 93, 132, 58, 172, 136, 150, 149, 176, 148, 152, 377, 400, 378, 379, 365,
    397, 288, 361, 323, 454, 356, 70, 63, 105, 66, 107, 336, 296, 334, 293, 300,
)  # fmt: skip


def whole(values: np.ndarray) -> np.ndarray:
    """Rounds halves away from zero, as OFIQ does."""
    return np.trunc(values + np.copysign(0.5, values))


def moved(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return points @ matrix[:, :2].T + matrix[:, 2]


def onto_template(five: np.ndarray) -> np.ndarray:
    points = np.ascontiguousarray(five, float).view(complex)[:, 0]
    return similarity(points, TEMPLATE.view(complex)[:, 0])


@dataclass
class Landmarks:
    """A face's points in one image.

    Attributes:
        five: The eyes, the nose and the mouth's corners.
        outline: Points whose convex hull is the face.
        features: OFIQ's points 60 to 95, if the landmarks are dense.
    """

    five: np.ndarray
    outline: np.ndarray
    chin: np.ndarray | None = None
    features: np.ndarray | None = None

    @classmethod
    def of_five(cls, five: np.ndarray) -> "Landmarks":
        return cls(five, moved(OUTLINE, cv2.invertAffineTransform(onto_template(five))))

    @classmethod
    def dense(
        cls, features: np.ndarray, outline: np.ndarray, nose: np.ndarray, chin: np.ndarray
    ) -> "Landmarks":
        eyes = whole((features[[0, 8]] + features[[4, 12]]) / 2)
        five = np.vstack([eyes, nose, features[[16, 22]]])
        return cls(five, np.vstack([outline, features, nose]), chin, features)

    @classmethod
    def of_mesh(cls, mesh: np.ndarray) -> "Landmarks":
        points = whole(mesh[:, :2])
        return cls.dense(points[[*MESH_FEATURES]], points[[*MESH_OUTLINE]], points[1], points[152])

    @property
    def eyes(self) -> np.ndarray:
        """The one on the image's left first."""
        return self.five[:2]

    @property
    def mouth(self) -> np.ndarray:
        return whole((self.five[3:] if self.features is None else self.features[[30, 34]]).mean(0))

    def alignment(self) -> np.ndarray:
        """Maps the image to the aligned one."""
        if self.features is not None:
            matrix = cv2.estimateAffinePartial2D(self.five, TEMPLATE, method=cv2.LMEDS)[0]
            if matrix is not None:
                return matrix
        return onto_template(self.five)

    def under(self, matrix: np.ndarray) -> "Landmarks":
        five, outline = (whole(moved(points, matrix)) for points in (self.five, self.outline))
        if self.features is None or self.chin is None:
            return Landmarks(five, outline)
        features, chin = (whole(moved(points, matrix)) for points in (self.features, self.chin))
        return Landmarks.dense(features, outline, five[2], chin)
