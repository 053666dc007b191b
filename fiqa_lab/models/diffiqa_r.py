"""DifFIQA(R) (Babnik et al., 2023): a network that imitates a slow quality method in one pass.

The slow method is called the teacher. In the paper it is DifFIQA, which runs a diffusion model
about a hundred times for each face. Here ``scorer=`` may name any method. This module holds only
the labels, and ``Regressor`` fits them::

    label = (teacher's score - lowest score) / (highest score - lowest score)
    loss  = mean(|score - label|)

It is written from the authors' description. The preset ``laptop`` departs from them: it labels only
2,000 images, with one of DifFIQA's ten repeats, and its head reads the network's feature map in
place of its embedding vector.
"""

import numpy as np

from fiqa_lab.config.options import WholeFromOne
from fiqa_lab.models.examples import Examples, Teacher
from fiqa_lab.models.regressor import min_max_scaled


def teacher_scores(
    examples: Examples, teacher: Teacher, label_images: WholeFromOne | None = None
) -> np.ndarray:
    """Returns the teacher's scores, scaled to 0..1, as one label for each row, ``[N]``.

    Any model that fits labels can use it, with
    ``model.labeller=fiqa_lab.models.diffiqa_r.teacher_scores scorer=NAME``.

    Args:
        examples: The table of training faces.
        teacher: The quality method to imitate.
        label_images: How many rows to label, drawn by the seed. The others get NaN. With ``None``,
            all are labelled.
    """
    shuffled_rows = np.random.default_rng(examples.options.seed).permutation(len(examples))
    is_chosen = np.isin(np.arange(len(examples)), shuffled_rows[:label_images])
    return min_max_scaled(examples.scores(teacher, is_chosen))
