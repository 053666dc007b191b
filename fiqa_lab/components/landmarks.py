"""The points on a face from which its quality components (light, pose and framing) are measured.

The measures follow OFIQ, the reference implementation of the standard ISO/IEC 29794-5. OFIQ finds
98 points on a face, and warps the photograph to an *aligned image* of 616 x 616 pixels, in which
the eyes, nose and mouth lie near fixed places (the *template*).

We lack OFIQ's network for the points. In its place we have either a face detector's five landmarks
(the eyes, the nose and the mouth's corners), or the 468 points of Google's Face Mesh. Only the
latter are *dense*: they also outline the eyes, the lips and the jaw.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from fiqa_lab.core.aligner import as_complex, similarity_transform

#: The side of OFIQ's aligned image, in pixels.
ALIGNED_SIDE = 616
#: Where the eyes, the nose and the mouth's corners belong in the aligned image.
OFIQ_TEMPLATE = np.array([(251, 272), (364, 272), (308, 336), (262, 402), (355, 402)], float)
#: The mean outline of a face in the aligned image, from the brows to the chin.
MEAN_OUTLINE = np.array([
    174, 282, 201, 247, 232, 230, 382, 231, 413, 247, 439, 282, 434, 361, 414, 420,
    372, 465, 338, 484, 307, 490, 276, 484, 242, 464, 199, 419, 180, 360,
]).reshape(-1, 2)  # fmt: skip

# Indexes into the Face Mesh's points.
#: The facial features, which here means the eyes and the lips. There are 8 points around each eye,
#: 12 on the lips' outer edge and 8 on their inner edge. They stand in for OFIQ's points 60 to 95.
MESH_FEATURES = [
    33, 160, 159, 158, 133, 153, 145, 144, 362, 385, 386, 387, 263, 373, 374, 380,
    61, 40, 37, 0, 267, 270, 291, 321, 314, 17, 84, 91, 78, 81, 13, 311, 308, 402, 14, 178,
]  # fmt: skip
#: The jaw and the brows. The mesh's own edge is not used, because it includes the forehead, and the
#: region that is measured ends at the brows.
MESH_OUTLINE = [
    127, 234, 93, 132, 58, 172, 136, 150, 149, 176, 148, 152, 377, 400, 378, 379, 365,
    397, 288, 361, 323, 454, 356, 70, 63, 105, 66, 107, 336, 296, 334, 293, 300,
]  # fmt: skip
MESH_NOSE = 1
MESH_CHIN = 152

# Indexes into ``Landmarks.features``. Left and right are the image's.
EYE_OUTLINES = slice(16)
LEFT_CORNERS_OF_EYES = [0, 8]
RIGHT_CORNERS_OF_EYES = [4, 12]
MOUTH_CORNERS = [16, 22]
INNER_LIP_MIDDLES = [30, 34]


def round_like_ofiq(values: np.ndarray) -> np.ndarray:
    """Rounds to whole numbers, with halves away from zero.

    Example:
        >>> round_like_ofiq(np.array([-2.5, 0.5, 2.4])).tolist()
        [-3.0, 1.0, 2.0]
    """
    return np.trunc(values + np.copysign(0.5, values))


def transform_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Returns ``[N, 2]`` points after the affine map ``matrix``, ``[2, 3]``."""
    return points @ matrix[:, :2].T + matrix[:, 2]


def _least_squares_alignment(five: np.ndarray) -> np.ndarray:
    """Returns the affine matrix that brings five landmarks closest to OFIQ's template."""
    # ``similarity_transform`` takes each point (x, y) as the complex number x + iy.
    return similarity_transform(as_complex(five), as_complex(OFIQ_TEMPLATE))


@dataclass
class Landmarks:
    """A face's points in one image, each as (x, y) in pixels.

    Attributes:
        five: The eyes, the nose and the mouth's corners, ``[5, 2]``.
        outline: Points whose convex hull is the face, ``[N, 2]``.
        chin: The tip of the chin, if the landmarks are dense.
        features: The outlines of the eyes and lips (OFIQ's points 60 to 95), ``[36, 2]``, if the
            landmarks are dense.
    """

    five: np.ndarray
    outline: np.ndarray
    chin: np.ndarray | None = None
    features: np.ndarray | None = None

    @classmethod
    def of_five(cls, five: np.ndarray) -> "Landmarks":
        """Returns the points of a face of which only a detector's five landmarks are known.

        The outline is a guess: an average face's outline, moved, turned and scaled to fit them.
        """
        aligned_to_image = cv2.invertAffineTransform(_least_squares_alignment(five))
        return cls(five, transform_points(MEAN_OUTLINE, aligned_to_image))

    @classmethod
    def dense(
        cls, features: np.ndarray, outline: np.ndarray, nose: np.ndarray, chin: np.ndarray
    ) -> "Landmarks":
        """Returns the points of a face whose eyes, lips and jaw are outlined.

        The five landmarks are derived from them, with each eye's centre midway between its corners.
        """
        eyes = round_like_ofiq(
            (features[LEFT_CORNERS_OF_EYES] + features[RIGHT_CORNERS_OF_EYES]) / 2
        )
        five = np.vstack([eyes, nose, features[MOUTH_CORNERS]])
        return cls(five, np.vstack([outline, features, nose]), chin, features)

    @classmethod
    def of_mesh(cls, mesh: np.ndarray) -> "Landmarks":
        """Returns dense landmarks from the Face Mesh's points, ``[468, 3]``, in whole pixels."""
        points = round_like_ofiq(mesh[:, :2])
        return cls.dense(
            points[MESH_FEATURES], points[MESH_OUTLINE], points[MESH_NOSE], points[MESH_CHIN]
        )

    @property
    def eyes(self) -> np.ndarray:
        """Returns the eyes' centres, ``[2, 2]``, with the one on the image's left first."""
        return self.five[:2]

    @property
    def mouth(self) -> np.ndarray:
        """Returns the mouth's centre.

        With dense landmarks, it is midway between the inner edges of the two lips. With only five
        landmarks, it is midway between the mouth's corners.
        """
        ends = self.five[3:] if self.features is None else self.features[INNER_LIP_MIDDLES]
        return round_like_ofiq(ends.mean(0))

    def alignment(self) -> np.ndarray:
        """Returns the affine matrix, ``[2, 3]``, from the image to OFIQ's aligned image.

        The matrix turns, scales and shifts ``five`` onto the template. With dense landmarks it is
        fitted as in OFIQ, by least median of squares, which ignores a stray point. Without them, or
        if that fit fails, it is fitted by least squares.
        """
        if self.features is not None:
            matrix = cv2.estimateAffinePartial2D(self.five, OFIQ_TEMPLATE, method=cv2.LMEDS)[0]
            if matrix is not None:
                return matrix
        return _least_squares_alignment(self.five)

    def transformed(self, matrix: np.ndarray) -> "Landmarks":
        """Returns the landmarks after the affine map ``matrix``, in whole pixels."""

        def move(points: np.ndarray) -> np.ndarray:
            return round_like_ofiq(transform_points(points, matrix))

        five = move(self.five)
        outline = move(self.outline)
        if self.features is None or self.chin is None:
            return Landmarks(five, outline)
        return Landmarks.dense(move(self.features), outline, nose=five[2], chin=move(self.chin))
