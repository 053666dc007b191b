"""DifFIQA(R) (Babnik et al., 2023): a network that imitates a slow quality method in one pass.

The slow method is called the teacher. In the paper it is DifFIQA, which runs a diffusion model
about a hundred times for each face. Here ``scorer=`` may name any method. This module only computes
the training labels, and the model ``Regressor`` learns to predict them::

    label = (teacher's score - lowest score) / (highest score - lowest score)
    loss  = mean(|predicted score - label|)

The preset ``paper`` is written from the authors' description. The default preset, ``laptop``, is
our variant, for a short run on a CPU:

- The teacher is the scorer ``mirror``. That is DifFIQA's comparison with the mirror image, without
  its comparisons with noisy and restored faces. With a briefly trained diffusion model, those add
  nothing, and take nearly all the time. If DifFIQA is chosen, it runs once on each image, whereas
  the authors average ten runs.
- Only 5,000 images are labelled.
- The error is squared. Nearly all labels lie close to the best one, and a few poor faces lie far
  below. The absolute error leads to the median label of similar faces, which neglects those few.
- The score is predicted from the network's last feature map, and not from its output vector.
"""

import numpy as np

from fiqa_lab.config.options import WholeFromOne
from fiqa_lab.models.examples import Examples, Teacher
from fiqa_lab.models.regressor import min_max_scaled


def teacher_scores(
    examples: Examples, teacher: Teacher, label_images: WholeFromOne | None = None
) -> np.ndarray:
    """Returns the teacher's score for each of the N training faces, scaled to 0..1, ``[N]``.

    Any model that learns from labels can take them from this function, with
    ``model.labeller=fiqa_lab.models.diffiqa_r.teacher_scores scorer=NAME``.

    Args:
        examples: The table of training faces.
        teacher: The quality method to imitate.
        label_images: How many faces to label, chosen at random. The others get NaN. With ``None``,
            all are labelled.
    """
    examples.notes.append(f"The teacher is scorer={teacher.scorer.name}.")
    shuffled_rows = np.random.default_rng(examples.options.seed).permutation(len(examples))
    is_chosen = np.isin(np.arange(len(examples)), shuffled_rows[:label_images])
    return min_max_scaled(examples.scores(teacher, is_chosen))
