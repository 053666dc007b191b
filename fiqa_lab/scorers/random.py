"""A seeded random score: the baseline that every method must beat."""

import numpy as np
import pandas as pd

from fiqa_lab.data.degrade import generator
from fiqa_lab.scorers.scorer import Lookup


class Random(Lookup):
    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def __call__(self, names: pd.Series, digests: list[bytes]) -> dict[str, np.ndarray]:
        return {self.name: np.array([generator(self.seed, d).random() for d in digests])}
