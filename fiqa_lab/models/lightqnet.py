"""LightQNet (Chen et al., 2021): a small network that learns most from borderline pairs of faces.

A recogniser (a face recognition network) matches two faces if their similarity is above a match
threshold. Quality matters most where a mated pair, two images of one person, lies near that
threshold. So the network scores both faces of a mated pair. The lower of the two scores is trained
towards 1 if the pair matches, and towards 0 if it does not. Pairs near the threshold weigh most.

The network also imitates a teacher, which is another quality method. The teacher's scores are
turned into ranks from 0 to 1. The setting ``distillation`` weights this second part of the loss,
and the setting ``width`` says how far from the threshold a pair still counts as near::

    d      = (similarity - threshold) / width
    weight = 0.1 + exp(-d^2 / 2)
    loss   = weighted mean((min(score1, score2) - sigmoid(d))^2)
             + distillation * mean((score - teacher's rank)^2)

It is written from a brief description of the method, not from its code, and the target and the
weight above are our own reading. The authors' code differs: it uses a cross-entropy with a fixed
threshold of 0.4. Their teacher is a head (a small output layer) on top of the recogniser, trained
with the same loss. The network and the optimiser's settings are ours too.
"""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from fiqa_lab.config.options import Share
from fiqa_lab.models.examples import Examples, Teacher
from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import ModelInputs
from fiqa_lab.models.shared.pairwise import PairwiseModel

FAR_PAIR_WEIGHT = 0.1  # a pair far from the match threshold weighs this, and a pair on it 1.1
MAX_THRESHOLD_PAIRS = 20_000  # mated pairs from which the match threshold is estimated


def threshold_loss(quality: Tensor, similarity: Tensor, threshold: float, width: float) -> Tensor:
    """Returns the error with which each pair's lower score predicts whether the pair matches.

    Args:
        quality: The predicted scores of both faces of each mated pair, ``[pairs, 2]``.
        similarity: The cosine between each pair's embedding vectors, ``[pairs]``.
        threshold: The similarity above which a pair matches.
        width: The distance from the threshold, in similarity, within which a pair is borderline.
    """
    distance = (similarity - threshold) / width
    weight = FAR_PAIR_WEIGHT + torch.exp(-(distance**2) / 2)
    squared_error = (quality.amin(1) - distance.sigmoid()) ** 2
    return (weight * squared_error).sum() / weight.sum()


def teacher_ranks(examples: Examples, teacher: Teacher) -> np.ndarray:
    """Returns the rank of the teacher's score for each training face, from near 0 to 1 (the best).

    A person with only one image has no mated pair, so that image is not scored, and gets NaN.
    """
    scores = examples.scores(teacher, examples.has_mate)
    return pd.Series(scores).rank(pct=True).to_numpy()


class LightQNet(PairwiseModel):
    """The model that trains LightQNet.

    Args:
        inputs: The examples, the teacher's ranks as labels, the network and the shared settings.
        threshold_fnmr: Sets the match threshold: this share of the mated training pairs falls
            below it. The share is called the false non-match rate, or FNMR.
        width: The distance from the threshold, in similarity, within which a pair is borderline.
        distillation: The weight of the error against the teacher's ranks.
    """

    def __init__(
        self, inputs: ModelInputs, threshold_fnmr: Share, width: float, distillation: float
    ) -> None:
        super().__init__(inputs)
        self.width = width
        self.distillation = distillation
        # Estimate the threshold from training pairs. Each face whose person has another image
        # (``usable``) is paired with a random one of those images, its mate.
        unit = self.examples.unit  # [N, D] embeddings of unit length, so ``@`` gives a cosine
        rng = np.random.default_rng(self.seed)
        rows = np.flatnonzero(self.usable & ~self.examples.held_out)[:MAX_THRESHOLD_PAIRS]
        mated_similarities = [unit[row] @ unit[self.draw_mate(row, rng)] for row in rows]
        self.threshold = float(np.quantile(mated_similarities, threshold_fnmr))

    def loss(self, batch: Batch) -> Tensor:
        """Returns the batch's ``threshold_loss`` plus its weighted error against the teacher."""
        quality = self.network(batch.faces).view(-1, 2)  # a pair's two faces are adjacent
        # The labels are the teacher's ranks. ``batch.label`` has those of the pairs' first faces.
        # Those of the second faces are looked up by their indices, which are in ``mate``.
        mate_labels = self.look_up(self.labels, batch.extra["mate"])
        labels = torch.stack([batch.label, mate_labels], dim=1)
        # A face that the teacher could not score is its own target, and so has no error.
        targets = torch.where(labels.isnan(), quality.detach(), labels)
        teacher_loss = mse_loss(quality, targets)
        pair_loss = threshold_loss(quality, self.pair_similarity(batch), self.threshold, self.width)
        return pair_loss + self.distillation * teacher_loss
