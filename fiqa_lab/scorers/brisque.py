"""BRISQUE (Mittal et al., 2012): LIVE's regressor on 36 scene statistics. Negated."""

from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from fiqa_lab.errors import UserError
from fiqa_lab.scorers import scene_statistics as nss
from fiqa_lab.scorers.scorer import Faces, Scorer
from fiqa_lab.store import checkpoint

# The lowest and highest value of each feature in the regressor's training set.
# fmt: off
RANGES = np.array([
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
]).reshape(36, 2)
# fmt: on


def features(images: np.ndarray) -> np.ndarray:
    """[N, H, W] grey levels to [N, 36]."""
    columns: list[np.ndarray] = []
    for scaled in (images, nss.halve(images)):
        maps = np.stack([nss.normalise(image, cv2.BORDER_CONSTANT)[0] for image in scaled])
        columns += nss.fit_symmetric(maps)
        for shift in ((0, 1), (1, 0), (1, 1), (-1, 1)):
            shape, mean, left, right, _ = nss.fit_asymmetric(nss.neighbour_products(maps, shift))
            columns += [shape, mean, left**2, right**2]
    return np.stack(columns, 1)


class Brisque(Scorer):
    def __init__(self, weights: Path, size: int = 112) -> None:
        pair = checkpoint.read(weights)
        if not isinstance(pair, tuple | list) or len(pair) != 2 or pair[1].shape[1:] != (36,):
            raise UserError(f"{weights} does not hold BRISQUE's coefficients and support vectors.")
        self.coefficients, self.vectors = pair[0].double().numpy().ravel(), pair[1].double().numpy()
        self.size = size

    def __call__(self, faces: Faces) -> np.ndarray:
        images, (low, high) = nss.grey(faces.pixels), RANGES.T
        scaled = 2 * (features(images) - low) / (high - low) - 1
        kernel = np.exp(-0.05 * cdist(scaled, self.vectors, "sqeuclidean"))
        # The zero border would give even a flat image statistics.
        flat = np.ptp(images, axis=(1, 2)) == 0
        return np.where(flat, np.nan, -(kernel @ self.coefficients + 153.591))
