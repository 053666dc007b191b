"""Cuts a detected face out of its photograph, as the square crop that a network takes.

An aligner is a face detector plus a way to crop. Most aligners turn, scale and shift the face so
that its five landmarks (the eyes, the nose and the mouth's corners) lie as close as possible to
fixed places, the template. Others just cut out the detector's box.

Points are complex numbers x + iy here, since one multiplication then both turns and scales them.
An image is an array or a ``Photo``, which can decode a large JPEG faster at a reduced size.
"""

from dataclasses import asdict, dataclass, replace

import cv2
import numpy as np

from fiqa_lab.core.detection.detector import Detector, GivenFaces
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.media.photo import Photo
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.seeding import seeded_generator
from fiqa_lab.core.warp import warp

#: The aligners that run no detector, because the data set brings its own crops or landmarks.
DATASET_ALIGNERS = ("none", "landmarks")
#: The side of the crop for which the template is given, in pixels.
TEMPLATE_SIDE = 112
TEMPLATE_CENTRE = 56 + 56j
#: Where the five landmarks belong in that crop, as for the face recogniser ArcFace and most others.
TEMPLATE = np.array(
    [
        38.2946 + 51.6963j,
        73.5318 + 51.5014j,
        56.0252 + 71.7366j,
        41.5493 + 92.3655j,
        70.7299 + 92.2041j,
    ]
)
#: A large JPEG is decoded at a reduced size, but with the face at least this many times as wide as
#: it will be in the crop.
SOURCE_PIXELS_PER_CROP_PIXEL = 2


def as_complex(points: np.ndarray) -> np.ndarray:
    """Returns ``[N, 2]`` points as ``[N]`` complex numbers x + iy."""
    return np.array(points, float, order="C").view(complex)[:, 0]


def similarity_transform(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns the rotation, scaling and shift that best map points onto targets, by least squares.

    Both are ``[N]`` complex numbers. The result is an affine matrix, ``[2, 3]``.

    Example:
        >>> matrix = similarity_transform(np.array([0, 1j]), np.array([5, 5 + 2j]))
        >>> (matrix @ [0, 1, 1]).tolist()
        [5.0, 2.0]
    """
    points_centre = points.mean()
    targets_centre = targets.mean()
    p = points - points_centre
    q = targets - targets_centre
    # The map is z -> a z + b, where a turns and scales, and b shifts. As in linear regression, the
    # best a is the covariance of p and q over the variance of p.
    a = np.vdot(p, q) / np.vdot(p, p)
    b = targets_centre - a * points_centre
    return np.array([[a.real, -a.imag, b.real], [a.imag, a.real, b.imag]])


@dataclass(frozen=True)
class Misalignment:
    """A deliberate error in the alignment, for studying how much such errors matter.

    The error's size is fixed. Its direction is random, and follows from the seed and the face.

    Attributes:
        shift: How far the face is moved, as a share of the crop's side.
        rotation: How far it is turned, clockwise or anticlockwise, in degrees.
        scale: How much it is enlarged. Above 1, the face looks larger.
        landmark_noise: The standard deviation of the noise that is added to each landmark's x and
            y, as a share of the distance between the eyes.
        seed: The seed of the random directions.
    """

    shift: float = 0
    rotation: float = 0
    scale: float = 1
    landmark_noise: float = 0
    seed: int = 0

    def __call__(self, face: Face, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the two sets of points from which a faulty alignment is computed.

        Args:
            face: The detected face. Its coordinates seed the random numbers, so that the same face
                always gets the same error.
            points: Its five landmarks, as complex numbers.

        Returns:
            The landmarks with noise added, and the template after shifting, turning and scaling.
        """
        rng = seeded_generator(self.seed, face.row.round())
        eye_distance = abs(points[1] - points[0])
        unit_noise = rng.normal(size=10).view(complex)  # 10 numbers as five points x + iy
        noise = unit_noise * self.landmark_noise * eye_distance
        turn_and_zoom = self.scale * np.exp(1j * np.radians(self.rotation) * rng.choice([-1, 1]))
        shift = TEMPLATE_SIDE * self.shift * np.exp(2j * np.pi * rng.random())
        template = (TEMPLATE - TEMPLATE_CENTRE) * turn_and_zoom + TEMPLATE_CENTRE + shift
        return points + noise, template


@dataclass
class Aligner:
    """A face detector, and a way to crop the faces that it finds.

    Attributes:
        name: Its name in the config, such as ``mtcnn`` or ``yunet_crop``.
        detector: Finds the faces.
        box: Chooses the way to crop. With ``None``, the landmarks are aligned with the template.
            With a number, such as 1.2, the detector's box is enlarged by that factor, cut out, and
            stretched to a square.
        square: Whether to take the central square of the enlarged box instead of stretching it.
        misalignment: A deliberate error in the alignment. It applies only if ``box`` is ``None``.
    """

    name: str
    detector: Detector
    box: float | None = None
    square: bool = False
    misalignment: Misalignment | None = None

    @property
    def fingerprint(self) -> Fingerprint:
        """Returns a record of its settings and its detector's, by which changes are noticed."""
        settings: dict[str, object] = {"box": self.box, "square": self.square}
        if self.misalignment:
            settings["misalignment"] = asdict(self.misalignment)
        return Fingerprint("aligner", self.name, settings, reads=self.detector.fingerprint)

    def crop(self, image: np.ndarray | Photo, face: Face, size: int) -> np.ndarray:
        """Returns the face's crop as RGB bytes, ``[size, size, 3]``, taken from the original image.

        ``size`` 0 gives an empty crop, for a quality method that needs none.
        """
        if not size:
            return np.zeros((0, 0, 3), "u1")
        pixels, matrix = self.pixels_and_matrix(image, face, size)
        if self.crops_whole_image(image, face):
            # ``warp``, which applies the matrix, takes all that is outside the image to be black,
            # and would blend that into the crop's edge. A plain resize does not.
            interpolation = cv2.INTER_AREA if min(pixels.shape[:2]) > size else cv2.INTER_LINEAR
            return cv2.resize(pixels, (size, size), interpolation=interpolation)
        return warp(pixels, matrix, size)

    def matrix(self, face: Face, size: int) -> np.ndarray:
        """Returns the affine matrix, ``[2, 3]``, from the image to a crop of ``size`` pixels."""
        with np.errstate(all="ignore"):
            if self.box is None:
                return self._landmark_matrix(face, size)
            return self._box_matrix(face, size, self.box)

    def _landmark_matrix(self, face: Face, size: int) -> np.ndarray:
        """Returns the matrix that brings the face's landmarks closest to the template."""
        points = as_complex(face.landmarks)
        targets = TEMPLATE
        if self.misalignment:
            points, targets = self.misalignment(face, points)
        return similarity_transform(points, targets * size / TEMPLATE_SIDE)

    def _box_matrix(self, face: Face, size: int, enlargement: float) -> np.ndarray:
        """Returns the matrix that fills the crop with the enlarged box, turned upright."""
        sides = (face.box[2:] - face.box[:2]).astype(float) * enlargement
        if self.square:
            sides[:] = sides.min()
        corner = (face.box[:2] + face.box[2:]) / 2 - sides / 2
        zoom = size / sides
        # A box is measured from the first pixel's outer edge, but the matrix works from that
        # pixel's centre. So 0.5 is added before cropping and zooming, and taken off afterwards:
        # x goes to (x + 0.5 - corner) * zoom - 0.5, and y likewise.
        matrix = np.column_stack([np.diag(zoom), (0.5 - corner) * zoom - 0.5])
        # Turn a sideways or upside-down face upright. Each turn takes (x, y) to (y, size - 1 - x).
        for _ in range(face.quarter_turns):
            matrix = np.array([matrix[1], [0, 0, size - 1] - matrix[0]])
        return matrix

    def crops_whole_image(self, image: np.ndarray | Photo, face: Face) -> bool:
        """Returns whether the crop is exactly the whole image, which then only needs resizing."""
        height, width = image.shape[:2]
        return self.box == 1 and not self.square and np.array_equal(face.box, [0, 0, width, height])

    def pixels_and_matrix(
        self, image: np.ndarray | Photo, face: Face, size: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns the pixels to crop from, and the affine matrix from them to the crop.

        To save time, a large JPEG is decoded at a half, a quarter or an eighth of its size, if the
        face then is still twice as wide as in the crop. Any other image is returned at full size.
        The pixels that the crop does not read may be black.
        """
        matrix = self.matrix(face, size)
        photo = Photo.of(image)
        # Without the shift, the norms of the matrix's two rows are its zoom along x and along y.
        crop_scale = np.hypot(*matrix[:, :2].T).max()
        # The crop's corners, as columns of (x, y, 1), mapped into the image.
        corners = cv2.invertAffineTransform(matrix) @ [
            [-1, size, -1, size],
            [-1, -1, size, size],
            [1, 1, 1, 1],
        ]
        region = (*corners.min(1), *corners.max(1))
        pixels = photo.pixels_for_scale(SOURCE_PIXELS_PER_CROP_PIXEL * crop_scale, region)
        if pixels.shape != photo.shape:
            # Each reduced pixel stands for a block of full-size pixels, and lies at that block's
            # centre. ``shape[1::-1]`` is (width, height).
            block_width, block_height = np.divide(photo.shape[1::-1], pixels.shape[1::-1])
            reduced_to_full_size = [
                [block_width, 0, (block_width - 1) / 2],
                [0, block_height, (block_height - 1) / 2],
                [0, 0, 1],
            ]
            matrix = matrix @ reduced_to_full_size
        return pixels, matrix

    def on_given_faces(self) -> "Aligner":
        """Returns an aligner that crops in the same way, but runs no detector.

        It is for faces whose boxes and landmarks are known already, such as a data set's own.
        """
        return replace(self, detector=GivenFaces())
