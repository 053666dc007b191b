"""DifFIQA(R) (Babnik et al., 2023): one pass that imitates a slow scorer, DifFIQA or any other."""

import numpy as np

from fiqa_lab.config.options import Count
from fiqa_lab.models.examples import Examples, Teacher
from fiqa_lab.models.regressor import min_max


def teacher_scores(
    examples: Examples, teacher: Teacher, label_images: Count | None = None
) -> np.ndarray:
    """The teacher's scores in 0..1, for a seeded ``label_images`` of the examples."""
    rows = np.random.default_rng(examples.options.seed).permutation(len(examples))
    chosen = np.isin(np.arange(len(rows)), rows[:label_images])
    return min_max(examples.scores(teacher, chosen))
