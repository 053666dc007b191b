"""BRISQUE (Mittal et al., 2012), a general measure of image quality that knows nothing of faces.

Damage such as blur or compression changes the statistics of an image's local contrast. BRISQUE
describes those by 36 features, from which a support vector regressor predicts how badly people
would rate the image. We use the trained regressor that the authors published.

We negate the result, so that higher is better. Apart from the sign, it matches the piq library.
"""

from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from fiqa_lab.errors import UserError
from fiqa_lab.scorers import scene_statistics
from fiqa_lab.scorers.scorer import Faces, Scorer
from fiqa_lab.store import checkpoint

FEATURE_COUNT = 36
#: Some features describe the product of each pixel and a neighbour. These are the offsets of the
#: four neighbours, in rows and columns.
NEIGHBOUR_SHIFTS = ((0, 1), (1, 0), (1, 1), (-1, 1))
# The regressor's two constants, which its file does not hold.
KERNEL_GAMMA = 0.05
INTERCEPT = 153.591

# The lowest and highest value of each feature in the regressor's training set, in the order of
# ``brisque_features``: lowest, highest, lowest, highest, and so on.
# fmt: off
FEATURE_RANGES = np.array([
    0.338, 10, 0.017204, 0.806612,
    0.236, 1.642, -0.123884, 0.20293, 0.000155, 0.712298, 0.001122, 0.470257,
    0.244, 1.641, -0.123586, 0.179083, 0.000152, 0.710456, 0.000975, 0.470984,
    0.249, 1.555, -0.135687, 0.100858, 0.000174, 0.684173, 0.000913, 0.534174,
    0.258, 1.561, -0.143408, 0.100486, 0.000179, 0.685696, 0.000888, 0.536508,
    0.471, 3.264, 0.012809, 0.703171,
    0.218, 1.046, -0.094876, 0.187459, 0.000015, 0.442057, 0.001272, 0.40803,
    0.222, 1.042, -0.115772, 0.162604, 0.000016, 0.444362, 0.001374, 0.40243,
    0.227, 0.996, -0.117188, 0.098323, 0.00003, 0.531903, 0.001122, 0.369589,
    0.228, 0.99, -0.12243, 0.098658, 0.000028, 0.530092, 0.001118, 0.370399,
]).reshape(FEATURE_COUNT, 2)
# fmt: on


def brisque_features(images: np.ndarray) -> np.ndarray:
    """Returns the features, ``[N, 36]``, of grey images in 0..255, ``[N, H, W]``.

    Each image is described at full size and at half size, by 18 features each time. A feature is a
    parameter of a bell curve that is fitted to a histogram:

    - Two features (shape and variance) come from the pixels, after normalising their local
      contrast.
    - Four features (shape, mean, and the variance on each side of zero) come from the products of
      those pixels with a neighbour. There are four directions of neighbour, which makes 16.
    """
    columns: list[np.ndarray] = []
    for scaled in (images, scene_statistics.halve(images)):
        normalised = np.stack(
            [scene_statistics.normalise_contrast(image, cv2.BORDER_CONSTANT)[0] for image in scaled]
        )
        columns += scene_statistics.fit_symmetric(normalised)
        for shift in NEIGHBOUR_SHIFTS:
            products = scene_statistics.neighbour_products(normalised, shift)
            fit = scene_statistics.fit_asymmetric(products)
            columns += [fit.shape, fit.mean, fit.left_deviation**2, fit.right_deviation**2]
    return np.stack(columns, 1)


class Brisque(Scorer):
    """Scores a crop by BRISQUE, negated, from about -100 to 0.

    Args:
        weights: The regressor's file: a pair of tensors, its coefficients and its support vectors.
        size: The side of the crops to rate, in pixels.
    """

    def __init__(self, weights: Path, size: int = 112) -> None:
        content = checkpoint.read(weights)
        is_pair = isinstance(content, tuple | list) and len(content) == 2
        if not is_pair or content[1].shape[1:] != (FEATURE_COUNT,):
            raise UserError(f"{weights} does not hold BRISQUE's coefficients and support vectors.")
        coefficients, support_vectors = content
        self.coefficients = coefficients.double().numpy().ravel()
        self.vectors = support_vectors.double().numpy()
        self.size = size

    def __call__(self, faces: Faces) -> np.ndarray:
        """Returns each crop's score, or NaN for a crop of a single grey level."""
        images = scene_statistics.to_grey(faces.pixels)
        low, high = FEATURE_RANGES.T
        features = 2 * (brisque_features(images) - low) / (high - low) - 1  # about -1..1
        # The regressor's prediction: a weighted sum of Gaussian kernels at its support vectors.
        kernel = np.exp(-KERNEL_GAMMA * cdist(features, self.vectors, "sqeuclidean"))
        distortion = kernel @ self.coefficients + INTERCEPT
        # A flat image has no statistics to rate. It would still get a number, as the filters pad
        # it with zeros and so create an edge.
        is_flat = np.ptp(images, axis=(1, 2)) == 0
        return np.where(is_flat, np.nan, -distortion)
