"""eDifFIQA (Babnik et al., 2024): learns DifFIQA's scores, lowered for hard-to-recognise faces.

A recogniser (a face recognition network) turns a face into a vector, its embedding. Here a
recogniser gets a head, a small network that outputs a quality score, and is fine-tuned to imitate
the slow quality method DifFIQA, which is called the teacher. For a face x:

- q is the teacher's score, scaled to 0..1. It is the face's label.
- f(x) is the network's present embedding, and f0(x) is the embedding before fine-tuning.
- c is the centre of the face's person: the mean of f0 over that person's best images.

The loss is::

    target = clamp(q - 0.5 * (1 - cos(f(x), c)), 0, 1)
    loss   = 0.5 * |score - target| + 0.5 * (1 - cos(f(x), f0(x)))

The second term keeps the embeddings where they were, so that the centres stay valid.

The preset ``paper`` is written from the authors' description. The default preset, ``laptop``, is
our variant, for a short run on a few images of each person:

- The teacher is the scorer ``mirror``, for the reason that ``diffiqa_r.py`` gives.
- A face's centre is made from all the other images of its person. If the face itself were among so
  few images, it would lie near the centre however poor it is.
- The head reads the network's last feature map, and not the embedding, which the second term holds
  still.
- The first term is the squared error, in units of the targets' standard deviation. The targets lie
  close together, so the plain error is too small to move the network against the second term.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, l1_loss, mse_loss

from fiqa_lab.errors import UserError
from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import ModelInputs
from fiqa_lab.models.regressor import Regressor
from fiqa_lab.pipeline.disk_array import sums_by_group

#: The targets' mean and standard deviation are estimated from at most this many faces.
MAX_SAMPLED_TARGETS = 10_000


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
    sums = sums_by_group(embeddings, np.where(is_best, person, -1), person.max() + 1)
    counts = np.bincount(person[is_best], minlength=len(sums))
    return sums / np.where(counts >= least_images, counts, np.nan)[:, None]


@torch.no_grad()
def lowered_label(label: Tensor, embedding: Tensor, centre: Tensor) -> Tensor:
    """Returns the targets, ``[B]``: the labels, lowered by the embeddings' distance to centres."""
    distance_to_centre = 1 - cosine_similarity(embedding, centre)
    return (label - 0.5 * distance_to_centre).clamp(0, 1)


def ediffiqa_loss(
    quality: Tensor,
    embedding: Tensor,
    label: Tensor,
    centre: Tensor,
    original_embedding: Tensor,
    error: Callable[[Tensor, Tensor], Tensor] = l1_loss,
) -> Tensor:
    """Returns the mean of the loss that the module's docstring gives.

    Args:
        quality: The predicted scores, ``[B]``.
        embedding: The network's present embeddings, f(x), ``[B, D]``.
        label: The teacher's scores in 0..1, q, ``[B]``.
        centre: The centre of each face's person, c, ``[B, D]``.
        original_embedding: The recogniser's embeddings before training, f0(x), ``[B, D]``.
        error: Returns the mean error of the predicted scores, given them and the targets.
    """
    regression = 0.5 * error(quality, lowered_label(label, embedding, centre))
    drift = 0.5 * (1 - cosine_similarity(embedding, original_embedding)).mean()
    return regression + drift


class EDifFiqa(Regressor):
    """The model that trains eDifFIQA. It leaves out the people who get no centre.

    Args:
        inputs: The examples, labels, network and shared settings.
        top: The share of all the labelled images from which the centres are made. With 0.2, they
            are made from the fifth that has the highest labels. With ``None``, each face has a
            centre of its own, made from all the other images of its person, labelled or not.
        least_images: How many such images a centre needs.
        standardise: Whether to scale and shift the head's output to the labels' spread and mean.
        relative_loss: Whether the score's error is squared, and divided by the targets' variance.
            An error of 1 is then no better than giving every face the mean. With this setting,
            ``standardise`` takes the targets' spread and mean, and not the labels'.

    Raises:
        UserError: If no face to train on gets a centre, or ``relative_loss`` finds only one target.
    """

    def __init__(
        self,
        inputs: ModelInputs,
        top: float | None,
        least_images: int,
        standardise: bool,
        relative_loss: bool = False,
    ) -> None:
        super().__init__(inputs, standardise=standardise)
        examples = self.examples
        person = examples.person
        self.leaves_own_image_out = top is None
        if top is None:
            person_of_image = np.where(examples.clean, person, -1)  # Degraded views are left out.
            # A sum points the same way as the mean, and one image can be taken out of it.
            self.centres = sums_by_group(examples.embeddings, person_of_image, person.max() + 1)
            self.usable &= examples.images_of_person() > max(1, least_images)
            shortage = f"Nobody has more than {least_images} images."
        else:
            self.centres = class_centres(
                examples.embeddings, person, self.labels, top, least_images
            )
            self.usable &= np.isfinite(self.centres[person, 0])
            shortage = f"Nobody has {least_images} images among the best."
        if not (self.usable & ~examples.held_out).any():
            raise UserError(f"{shortage} Lower model.least_images.")

        self.target_variance: float | None = None
        if relative_loss:
            targets = self._first_targets()
            self.target_variance = targets.var().item()
            if not self.target_variance > 0:
                raise UserError("Fewer than two training images have targets that differ.")
            if standardise:
                self.network.offset = targets.mean().item()
                self.network.scale = targets.std().item()

    def centres_of(self, rows: Tensor) -> Tensor:
        """Returns the centre that each of these rows' faces is compared with, ``[B, D]``."""
        examples = self.examples
        centres = self.look_up(self.centres, self.look_up(examples.person, rows))
        if self.leaves_own_image_out:
            own_image = self.look_up(examples.source, rows)  # A view leaves its image out too.
            centres = centres - self.look_up(examples.embeddings, own_image)
        return centres

    def _first_targets(self) -> Tensor:
        """Returns the targets of a random sample of the training faces, before any fine-tuning."""
        candidates = np.flatnonzero(self.usable & ~self.examples.held_out)
        drawn = np.random.default_rng(self.seed).permutation(candidates)[:MAX_SAMPLED_TARGETS]
        rows = torch.from_numpy(drawn)
        embeddings = self.look_up(self.examples.embeddings, rows)
        return lowered_label(self.look_up(self.labels, rows), embeddings, self.centres_of(rows))

    def _error(self, quality: Tensor, target: Tensor) -> Tensor:
        """Returns the mean error of the predicted scores: the authors', or the relative one."""
        if self.target_variance is None:
            return l1_loss(quality, target)
        return mse_loss(quality, target) / self.target_variance

    def loss(self, batch: Batch) -> Tensor:
        """Returns the batch's ``ediffiqa_loss``."""
        features, embedding = self.network.embed(batch.faces)
        quality = self.network.rate(features, embedding)
        centre = self.centres_of(batch.row)
        return ediffiqa_loss(quality, embedding, batch.label, centre, batch.embedding, self._error)
