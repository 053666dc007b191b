"""eDifFIQA (Babnik et al., 2024): learns DifFIQA's scores, lowered for hard-to-recognise faces.

A recogniser (a face recognition network) turns a face into a vector, its embedding. Here a
recogniser gets a head, a small network that outputs a quality score, and is fine-tuned to imitate
the slow quality method DifFIQA. For a face x:

- q is DifFIQA's score, scaled to 0..1. It is the face's label.
- f(x) is the network's present embedding, and f0(x) is the embedding before fine-tuning.
- c is the centre of the face's person: the mean of f0 over that person's best images.

The loss is::

    target = clamp(q - 0.5 * (1 - cos(f(x), c)), 0, 1)
    loss   = 0.5 * |score - target| + 0.5 * (1 - cos(f(x), f0(x)))

The second term keeps the embeddings where they were, so that the centres stay valid.

It is written from the authors' description. The default settings (the preset ``laptop``) are a
short run for a CPU. They label only 2,000 images, and run DifFIQA once on each, where the authors
average ten runs. That leaves few images of each person, so a centre is the mean of all the person's
labelled images, not only the best. Also, the head reads the network's last feature map in place of
the embedding.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, l1_loss

from fiqa_lab.errors import UserError
from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import ModelInputs
from fiqa_lab.models.regressor import Regressor


def class_centres(
    embeddings: np.ndarray, person: np.ndarray, labels: np.ndarray, top: float, least_images: int
) -> np.ndarray:
    """Returns each person's mean embedding over their best images, ``[people, D]``.

    In face recognition each person is a class, hence the name.

    Args:
        embeddings: The recogniser's embedding of each image, ``[N, D]``.
        person: The number of each image's person, ``[N]``.
        labels: Each image's quality label, or NaN, ``[N]``.
        top: Says which images are the best. With 0.2, they are the fifth of the whole data set that
            has the highest labels.
        least_images: A person with fewer such images gets a centre of NaN.
    """
    is_best = labels >= np.nanquantile(labels, 1 - top)
    sums = np.zeros((person.max() + 1, embeddings.shape[1]), np.float32)
    np.add.at(sums, person[is_best], embeddings[is_best])
    counts = np.bincount(person[is_best], minlength=len(sums))
    return sums / np.where(counts >= least_images, counts, np.nan)[:, None]


def ediffiqa_loss(
    quality: Tensor, embedding: Tensor, label: Tensor, centre: Tensor, original_embedding: Tensor
) -> Tensor:
    """Returns the mean of the loss that the module's docstring gives.

    Args:
        quality: The predicted scores, ``[B]``.
        embedding: The network's present embeddings, f(x), ``[B, D]``.
        label: DifFIQA's scores in 0..1, q, ``[B]``.
        centre: The centre of each face's person, c, ``[B, D]``.
        original_embedding: The recogniser's embeddings before training, f0(x), ``[B, D]``.
    """
    with torch.no_grad():
        distance_to_centre = 1 - cosine_similarity(embedding, centre)
        target = (label - 0.5 * distance_to_centre).clamp(0, 1)
    regression = 0.5 * l1_loss(quality, target)
    drift = 0.5 * (1 - cosine_similarity(embedding, original_embedding)).mean()
    return regression + drift


class EDifFiqa(Regressor):
    """The model that trains eDifFIQA. It leaves out the people who get no centre.

    Args:
        inputs: The examples, labels, network and shared settings.
        top: The share of all the labelled images from which the centres are made. With 0.2, they
            are made from the fifth that has the highest labels.
        least_images: How many of those images a person needs to get a centre.
        standardise: Whether to scale and shift the head's output to the labels' spread and mean.

    Raises:
        UserError: If nobody gets a centre.
    """

    def __init__(
        self, inputs: ModelInputs, top: float, least_images: int, standardise: bool
    ) -> None:
        super().__init__(inputs, standardise=standardise)
        person = self.examples.person
        self.centres = class_centres(
            self.examples.embeddings, person, self.labels, top, least_images
        )
        has_centre = np.isfinite(self.centres[person, 0])
        self.usable &= has_centre
        if not self.usable.any():
            raise UserError(
                f"Nobody has {least_images} images among the best. Lower model.least_images."
            )

    def loss(self, batch: Batch) -> Tensor:
        """Returns the batch's ``ediffiqa_loss``."""
        features, embedding = self.network.embed(batch.faces)
        quality = self.network.rate(features, embedding)
        centre = self.look_up(self.centres, batch.person)
        return ediffiqa_loss(quality, embedding, batch.label, centre, batch.embedding)
