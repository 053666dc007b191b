"""DifFIQA(R) (Babnik et al., 2023): one pass that imitates a slow scorer, DifFIQA or any other."""

import numpy as np

from fiqa_lab.models.regressor import Regressor, min_max


class Distilled(Regressor):
    def make_labels(self) -> np.ndarray:
        examples = self.examples
        rows = np.random.default_rng(self.seed).permutation(len(examples.person))
        chosen = np.isin(np.arange(len(rows)), rows[: self.settings.label_images])
        return min_max(examples.scores(examples.teacher(), chosen))
