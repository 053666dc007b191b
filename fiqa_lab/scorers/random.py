"""A seeded random score: the baseline that every method must beat."""

import numpy as np

from fiqa_lab.config.options import Whole
from fiqa_lab.core.seeding import generator
from fiqa_lab.scorers.scorer import Faces, Scorer


class Random(Scorer):
    needs_pixels, thread_safe = False, True

    def __init__(self, seed: Whole = 0) -> None:
        self.seed = seed

    def __call__(self, faces: Faces) -> np.ndarray:
        return np.array([generator(self.seed, shot.digest).random() for shot in faces.shots])
