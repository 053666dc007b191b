"""eDifFIQA (Babnik et al., 2024): DifFIQA's scores, lowered for faces far from their own person.

A recogniser (a face recognition network) is fine-tuned, with a new head, to imitate the slow
quality method DifFIQA. Let q be DifFIQA's score scaled to 0..1, f(x) the network's embedding vector
of the face x, f0(x) the embedding that the recogniser gave before training, and c the person's
centre, which is the mean of f0 over their best images::

    target = clamp(q - 0.5 * (1 - cos(f(x), c)), 0, 1)
    loss   = 0.5 * |score - target| + 0.5 * (1 - cos(f(x), f0(x)))

The second term keeps the embeddings where they were, so that the centres stay valid.

It is written from the authors' description. The preset ``laptop`` departs from them: it labels only
2,000 images, with one of DifFIQA's ten repeats; a centre is the mean of all a person's labelled
images; and the head reads the network's feature map in place of its embedding.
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

    Args:
        embeddings: The recogniser's embedding of each image, ``[N, D]``.
        person: The number of each image's person, ``[N]``.
        labels: Each image's quality label, or NaN, ``[N]``.
        top: An image is among the best if its label is in this top share of everyone's labels.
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
        top: The share of all labelled images, from the best down, that the centres are made from.
        least_images: How many of those images a person needs to get a centre.
        standardise: Whether the head starts at the labels' mean and scale.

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
