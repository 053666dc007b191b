"""A scorer that gives random scores: the baseline that every quality method must beat."""

import numpy as np

from fiqa_lab.config.options import WholeFromZero
from fiqa_lab.core.seeding import seeded_generator
from fiqa_lab.scorers.scorer import Faces, Scorer


class Random(Scorer):
    """Gives each face a random number in 0..1, which depends only on its image and ``seed``."""

    needs_pixels = False
    needs_all_images = False
    thread_safe = True

    def __init__(self, seed: WholeFromZero = 0) -> None:
        self.seed = seed

    def __call__(self, faces: Faces) -> np.ndarray:
        """Returns each face's score, ``[N]``."""
        # A "shot" says where a face came from, and its ``digest`` is a hash of that image.
        return np.array([seeded_generator(self.seed, shot.digest).random() for shot in faces.shots])
