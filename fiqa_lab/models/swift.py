"""Swift: a small network that rates a face, even if it is badly cropped, and says why it is poor.

It is our own method, and has no paper. It learns to predict the quality labels of
``swift_labels.py``. A label of 0 is an average undamaged face, and -1 is one standard deviation
worse. The labels are computed on aligned crops, in which the eyes, nose and mouth lie at fixed
places. Swift sees each face in a randomly moved crop with slightly changed colours, but with the
same label, so it learns to ignore both changes::

    loss = regression loss(score, label)
           + imitation * (1 - cos(predicted embedding, recognisers' embedding))
           + reasons * Poisson loss(predicted costs, costs)

- ``imitation`` and ``reasons`` are settings that weight the last two terms.
- A recogniser is a face recognition network, and an embedding is the vector that it gives a face.
  The embeddings from one or more recognisers are joined and reduced by PCA. Predicting the result
  keeps Swift from memorising the labels of a small training set. The layer that predicts it is
  dropped after training.
- A face's *costs* say how much quality it loses to each *reason*, such as 1.2 to blur and 0.3 to
  pose. They come from ``shared/costs.py``.
- A *row* is one of the N training faces. It is either an original image or a *view*, which is a
  copy of an image with simulated damage.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.core.reasons import REASONS
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.loading import Batch, Sample
from fiqa_lab.models.model import ModelInputs
from fiqa_lab.models.regressor import Loss, Regressor
from fiqa_lab.models.shared.costs import reason_costs
from fiqa_lab.models.shared.misalign import jittered_crop
from fiqa_lab.nets.heads import ReasonHead
from fiqa_lab.pipeline.disk_array import row_blocks, stacked

MAX_IMAGES_PER_PERSON = 15  # a person with more is drawn only as often as one with this many
POOR_LABEL = -1.5  # images with labels below about this are drawn more often
# An image whose label would be this low even in a frontal pose has some fault that was not
# measured. Its costs of 0 may then be wrong, so they get this weight in the loss, in place of 1.
UNEXPLAINED_LABEL = -1
UNEXPLAINED_WEIGHT = 0.2
IMITATED_COMPONENTS = 128  # PCA reduces the embedding that Swift predicts to this many dimensions

# Saturation, brightness and tint are each multiplied by exp(STD * a standard normal number).
SATURATION_STD = 0.25
BRIGHTNESS_STD = 0.08
TINT_STD = 0.04  # for each of red, green and blue


class _CropStyle(NamedTuple):
    """One way to crop a training face.

    Attributes:
        probability: How often it is chosen.
        jitter: How far the crop is randomly moved. At 1, it shifts by about 5% of its side.
        from_box: Whether the crop starts from the detector's box, in place of the aligned face.
    """

    probability: float
    jitter: float
    from_box: bool


CROP_STYLES = (
    _CropStyle(probability=0.62, jitter=0.35, from_box=False),
    _CropStyle(probability=0.08, jitter=1.0, from_box=False),
    _CropStyle(probability=0.3, jitter=0.5, from_box=True),
)


def recoloured(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns RGB bytes, ``[H, W, 3]``, with saturation, brightness and tint slightly changed."""
    saturation, brightness, *tint = rng.standard_normal(5, np.float32)
    grey = crop.mean(2, np.float32, keepdims=True)
    saturated = grey + (crop - grey) * np.exp(SATURATION_STD * saturation)
    gain = np.exp(BRIGHTNESS_STD * brightness + TINT_STD * np.array(tint))
    return (saturated * gain).clip(0, 255).astype(np.uint8)


def cost_loss(log_predictions: Tensor, costs: Tensor, weights: Tensor) -> Tensor:
    """Returns the Poisson loss of the predicted costs, summed over reasons and averaged over faces.

    For a true cost c and a prediction p, the loss is ``p - c + c * log(c / p)``, which is 0 if p
    equals c. It rises steeply as p nears 0 for a real cost, so it punishes blaming the wrong
    reason.

    Args:
        log_predictions: The logarithms of the predicted costs, ``[B, reasons]``.
        costs: The true costs, which are 0 or more, ``[B, reasons]``.
        weights: The weight of each cost in the loss, ``[B, reasons]``.
    """
    negative_log_likelihood = F.poisson_nll_loss(log_predictions, costs, reduction="none")
    above_minimum = negative_log_likelihood - costs + torch.xlogy(costs, costs)
    return (weights * above_minimum).sum(1).mean()


class Swift(Regressor):
    """The model that trains Swift.

    It learns the costs only if the network's head (its output layers) is a ``ReasonHead``, as it is
    by default.

    Args:
        inputs: The examples, labels, network and shared settings.
        loss: The regression loss on the scores, as for ``Regressor``.
        standardise: Whether to scale and shift the head's output to the labels' spread and mean.
        clean_share: The share of the training samples that are original images, and not views. The
            fine differences among undamaged faces are the hardest to learn.
        focus: A very poor image, and each view of it, is drawn ``1 + focus`` times as often as a
            good one.
        reasons: The weight of the loss on the costs.
        imitation: The weight of the loss on the predicted embeddings.
    """

    # These shared settings for augmentation do not apply, as the method ``sample`` does its own.
    ignores = ("mirror", "degrade")

    def __init__(
        self,
        inputs: ModelInputs,
        loss: Loss,
        standardise: bool,
        clean_share: float,
        focus: float,
        reasons: float,
        imitation: float,
    ) -> None:
        super().__init__(inputs, loss, standardise)
        self.reasons_weight = reasons
        self.imitation_weight = imitation
        examples = self.examples
        # For each row, the label of the original image that the row shows.
        image_labels = np.nan_to_num(self.labels[examples.source])
        self.draw_weights = self._draw_weights(image_labels, clean_share, focus)
        self.costs = reason_costs(examples, self.labels)
        self.cost_weights = _cost_weights(self.costs, image_labels)

        self.imitation_targets = _principal_components(examples)
        feature_map_size, _ = self.network.widths()
        self.imitator = nn.Linear(feature_map_size, self.imitation_targets.shape[1])

    def _draw_weights(
        self, image_labels: np.ndarray, clean_share: float, focus: float
    ) -> np.ndarray:
        """Returns how often each row is drawn into a batch, in relation to the other rows, ``[N]``.

        The weight is lower if the row's person has very many images, and higher if the row's
        original image is poor. An image then keeps ``clean_share`` of its weight, and its views
        divide the rest.
        """
        person_weight = np.minimum(1, MAX_IMAGES_PER_PERSON / self.examples.images_of_person())
        poorness = expit(2 * (POOR_LABEL - image_labels))  # a soft step, from 0 (good) to 1 (poor)
        weights = person_weight * (1 + focus * poorness)
        views_per_image = self.sampling.views
        if views_per_image:
            view_share = (1 - clean_share) / views_per_image
            weights *= np.where(self.examples.clean, clean_share, view_share)
        return weights

    def on_train_epoch_start(self) -> None:
        """Starts an epoch as ``Model`` does, and puts frozen batch norm layers in eval mode."""
        super().on_train_epoch_start()
        for layer in self.network.modules():
            if isinstance(layer, nn.BatchNorm2d) and not layer.weight.requires_grad:
                layer.eval()

    def sample(self, row: int, rng: np.random.Generator) -> Sample:
        """Returns a row's face in a random one of ``CROP_STYLES``, with its colours changed."""
        probabilities = [style.probability for style in CROP_STYLES]
        style = CROP_STYLES[rng.choice(len(CROP_STYLES), p=probabilities)]
        crop = jittered_crop(
            self.examples.crops, row, self.crop_size, rng, style.jitter, style.from_box
        )
        return {"image": recoloured(crop, rng)}

    def loss(self, batch: Batch) -> Tensor:
        """Returns the batch's loss on the scores, the predicted embeddings and the costs."""
        features, embedding = self.network.embed(batch.faces)
        loss = self.criterion(self.network.rate(features, embedding), batch.label).mean()

        predicted = self.imitator(features.flatten(1))
        target = self.look_up(self.imitation_targets, batch.row)
        loss = loss + self.imitation_weight * (1 - F.cosine_similarity(predicted, target)).mean()

        head = self.network.head
        if isinstance(head, ReasonHead):
            columns = [REASONS.index(reason) for reason in head.reasons]
            costs = self.look_up(self.costs, batch.row)[:, columns]
            weights = self.look_up(self.cost_weights, batch.row)[:, columns]
            loss = loss + self.reasons_weight * cost_loss(head.costs(embedding), costs, weights)
        return loss


def _cost_weights(costs: np.ndarray, image_labels: np.ndarray) -> np.ndarray:
    """Returns the weight of each row's cost for each reason in the loss, ``[N, reasons]``.

    Only pose and simulated damage are measured, so an original image has a cost of 0 for blur even
    if it really is blurred. Such a 0 is doubtful if the image is poor and its pose does not explain
    that. A doubtful 0 gets the weight ``UNEXPLAINED_WEIGHT``, and every other cost gets 1.
    """
    label_if_frontal = image_labels + costs[:, REASONS.index("pose")]
    is_explained = label_if_frontal > UNEXPLAINED_LABEL
    return np.where((costs > 0) | is_explained[:, None], 1, UNEXPLAINED_WEIGHT)


def _principal_components(examples: Examples) -> np.ndarray:
    """Returns all the recognisers' embeddings, joined and reduced by PCA, ``[N, components]``."""
    units = [table.unit for table in examples.by_recognizer()]

    def joined_blocks(rows: int) -> Iterator[np.ndarray]:
        """Yields the first rows' unit embeddings by all the recognisers, side by side."""
        for block in row_blocks(rows):
            yield np.hstack([unit[block] for unit in units])

    images = int(examples.clean.sum())  # They come before their views.
    mean = sum(block.sum(0, dtype=float) for block in joined_blocks(images)) / images
    scatter = sum((block - mean).T @ (block - mean) for block in joined_blocks(images))
    _, axes = np.linalg.eigh(scatter)  # in order of rising variance
    axes = axes[:, -IMITATED_COMPONENTS:]
    components = ((block - mean) @ axes for block in joined_blocks(len(examples)))
    return stacked(components, (len(examples), axes.shape[1]))
