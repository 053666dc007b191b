"""Swift: a small network that rates a face, even if it is badly cropped, and says why it is poor.

It is our own method, and has no paper. It learns to predict the quality labels of
``swift_labels.py``. A label of 0 is an average undamaged face, and -1 is one standard deviation
worse. The labels are computed on aligned crops, in which the eyes, nose and mouth lie at fixed
places. Swift sees each face in a randomly moved crop, and often with another skin tone, exposure or
background, but with nearly the same label. So it learns to ignore those changes::

    loss = regression loss(score, label)
           + imitation * (1 - cos(predicted embedding, recognisers' embedding))
           + reasons * Poisson loss(predicted costs, costs)

- ``imitation`` and ``reasons`` are settings that weight the last two terms.
- A recogniser is a face recognition network, and an embedding is the vector that it gives a face.
  The embeddings from one or more recognisers are joined and reduced by PCA. Predicting the result
  keeps Swift from memorising the labels of a small training set. The layer that predicts it is
  dropped after training.
- A face's *costs* say how serious each *reason* is, such as 1.2 for blur and 0.3 for pose. They
  come from ``shared/costs.py``.
- A *row* is one of the N training faces. It is either an original image or a *view*, which is a
  copy of an image with simulated damage.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.config.options import NonNegative, Proportion
from fiqa_lab.core.reasons import REASONS
from fiqa_lab.core.warp import warp
from fiqa_lab.data.faults.everyday_faults import EVERYDAY_FAULTS
from fiqa_lab.data.faults.lighting import relit
from fiqa_lab.data.faults.occluders import CROP_SIZE
from fiqa_lab.data.faults.training_faults import FacePosition
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.loading import Batch, Sample
from fiqa_lab.models.model import ModelInputs
from fiqa_lab.models.regressor import Loss, Regressor
from fiqa_lab.models.shared import appearance
from fiqa_lab.models.shared.costs import POSE, ReasonCosts
from fiqa_lab.models.shared.grades import CLEAR, grade_notes
from fiqa_lab.models.shared.misalign import jittered_matrix
from fiqa_lab.nets.heads import ReasonHead
from fiqa_lab.pipeline.disk_array import row_blocks, stacked

MAX_IMAGES_PER_PERSON = 15  # a person with more is drawn only as often as one with this many
POOR_LABEL = -1.5  # images with labels below about this are drawn more often
#: An image that is graded as clearly having one of these faults is drawn so many times as often.
#: They are rarer than blur and pose, and their simulations are the least like the real thing.
RARE_REASONS = np.isin(REASONS, ("dark", "bright", "uneven_light", "occlusion"))
RARE_WEIGHT = 2.5
IMITATED_COMPONENTS = 128  # PCA reduces the embedding that Swift predicts to this many dimensions

#: A face with a cost above this for one of these reasons keeps its skin tone and its exposure.
LIGHT_COST = 0.3
LIGHT_REASONS = np.isin(REASONS, ("dark", "bright", "uneven_light", "colour_cast", "filter"))
#: A head that is turned so far that it costs this much keeps its background, as it is no oval.
TURNED_COST = 0.7
#: A face whose exposure is lowered by more than this many stops may get a cost for darkness.
DIMMED_STOPS = -0.7
#: The label falls by this much for each stop of underexposure. That is what the movement of
#: EdgeFace's embeddings is worth over the first two stops.
DROP_PER_STOP = 0.08
DARK = REASONS.index("dark")
PROFILE_COST = 4.0  # the usual cost of pose for a head that is seen from the side

#: What a crop shows beyond the photograph's edge is drawn from these. Were it always black, a model
#: that learns from tightly cropped photographs would never see a face that fills its crop.
BORDERS = (cv2.BORDER_CONSTANT, cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE, cv2.BORDER_REFLECT)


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
        clear_cost: The least cost of a fault that is plain to see.
        other_skin: The share of the well-lit faces that are drawn with another skin tone.
        other_background: The share of the frontal faces that are drawn before a plain wall.
        other_exposure: The share of the well-lit faces that are drawn with another exposure.
    """

    # These shared settings for augmentation do not apply, as the method ``sample`` does its own.
    ignores = ("mirror", "degrade")
    view_faults = EVERYDAY_FAULTS
    needs_identities = False  # Its labeller can learn from teachers instead.
    reads_fault_grades = True

    def __init__(
        self,
        inputs: ModelInputs,
        loss: Loss,
        standardise: bool,
        clean_share: Proportion,
        focus: NonNegative,
        reasons: NonNegative,
        imitation: NonNegative,
        clear_cost: NonNegative = 0.0,
        other_skin: Proportion = 0.0,
        other_background: Proportion = 0.0,
        other_exposure: Proportion = 0.0,
    ) -> None:
        super().__init__(inputs, loss, standardise)
        self.reasons_weight = reasons
        self.imitation_weight = imitation
        examples = self.examples
        # For each row, the label of the original image that the row shows.
        image_labels = np.nan_to_num(self.labels[examples.source])
        self.draw_weights = self._draw_weights(image_labels, clean_share, focus)
        self.costs = ReasonCosts(examples, self.labels, clear_cost)
        self.clear_cost = clear_cost
        self.other_skin = other_skin
        self.other_background = other_background
        self.other_exposure = other_exposure
        examples.notes += grade_notes(examples.crops.table.images.images, examples.fault_grades)

        self.imitation_targets = _principal_components(examples)
        feature_map_size, _ = self.network.widths()
        self.imitator = nn.Linear(feature_map_size, self.imitation_targets.shape[1])

    def _draw_weights(
        self, image_labels: np.ndarray, clean_share: float, focus: float
    ) -> np.ndarray:
        """Returns how often each row is drawn into a batch, in relation to the other rows, ``[N]``.

        The weight is lower if the row's person has very many images, and higher if the row's
        original image is poor. An image then keeps ``clean_share`` of its weight, and its views
        divide the rest. An image with a rare real fault is drawn more often still.
        """
        person_weight = np.minimum(1, MAX_IMAGES_PER_PERSON / self.examples.images_of_person())
        poorness = expit(2 * (POOR_LABEL - image_labels))  # a soft step, from 0 (good) to 1 (poor)
        weights = person_weight * (1 + focus * poorness)
        views_per_image = self.sampling.views
        if views_per_image:
            view_share = (1 - clean_share) / views_per_image
            weights *= np.where(self.examples.clean, clean_share, view_share)
        has_rare_fault = (self.examples.fault_grades[:, RARE_REASONS] >= CLEAR).any(1)
        weights[np.flatnonzero(has_rare_fault)] *= RARE_WEIGHT  # The images are the first rows.
        return weights

    def on_train_epoch_start(self) -> None:
        """Starts an epoch as ``Model`` does, and puts frozen batch norm layers in eval mode."""
        super().on_train_epoch_start()
        for layer in self.network.modules():
            if isinstance(layer, nn.BatchNorm2d) and not layer.weight.requires_grad:
                layer.eval()

    def sample(self, row: int, rng: np.random.Generator) -> Sample:
        """Returns a row's face, randomly cropped and changed in appearance, with its costs."""
        crop, face = self._random_crop(row, rng)
        costs, weights = self.costs(row)
        is_well_lit = costs[LIGHT_REASONS].max() < LIGHT_COST
        has_other_skin = is_well_lit and rng.random() < self.other_skin
        if has_other_skin:
            crop = appearance.with_other_skin(crop, face, rng)
        if costs[POSE] < TURNED_COST and rng.random() < self.other_background:
            crop = appearance.with_other_background(crop, face, rng)
        elif has_other_skin:
            # Without highlights or a lit wall, darkened skin cannot be told from too little light.
            weights[DARK] *= 1 - appearance.darkness(crop, face)
        stops = 0.0
        if is_well_lit and rng.random() < self.other_exposure:
            stops = appearance.exposure_stops(crop, face, rng)
            crop = relit(crop, 2**stops)
            if stops < DIMMED_STOPS:
                costs[DARK] = max(costs[DARK], self.clear_cost * appearance.darkness(crop, face))
        return {
            "image": appearance.recoloured(crop, rng),
            "drop": np.float32(DROP_PER_STOP * max(0, -stops)),
            "costs": costs,
            "cost_weights": weights,
        }

    def _random_crop(self, row: int, rng: np.random.Generator) -> tuple[np.ndarray, FacePosition]:
        """Returns a row's face as RGB floats in one of ``CROP_STYLES``, and where it lies there."""
        crops = self.examples.crops
        probabilities = [style.probability for style in CROP_STYLES]
        style = CROP_STYLES[rng.choice(len(CROP_STYLES), p=probabilities)]
        to_crop = jittered_matrix(crops, row, self.crop_size, rng, style.jitter, style.from_box)
        from_aligned = cv2.invertAffineTransform(crops.aligner.matrix(crops.face(row), CROP_SIZE))
        crop = warp(crops.photo(row), to_crop, self.crop_size, BORDERS[rng.integers(len(BORDERS))])
        return crop.astype("f4"), FacePosition(to_crop @ np.vstack([from_aligned, [0, 0, 1]]))

    def loss(self, batch: Batch) -> Tensor:
        """Returns the batch's loss on the scores, the predicted embeddings and the costs."""
        features, embedding = self.network.embed(batch.faces)
        labels = batch.label - batch.extra["drop"]
        loss = self.criterion(self.network.rate(features, embedding), labels).mean()

        predicted = self.imitator(features.flatten(1))
        target = self.look_up(self.imitation_targets, batch.row)
        loss = loss + self.imitation_weight * (1 - F.cosine_similarity(predicted, target)).mean()

        head = self.network.head
        if isinstance(head, ReasonHead):
            columns = [REASONS.index(reason) for reason in head.reasons]
            costs = batch.extra["costs"][:, columns]
            weights = batch.extra["cost_weights"][:, columns]
            loss = loss + self.reasons_weight * cost_loss(head.costs(embedding), costs, weights)
        return loss

    def finish_network(self) -> None:
        """Lowers the small costs of pose, so that a slight turn is not named before a clear fault.

        The network predicts an average cost, which the few strongly turned heads raise for all.
        """
        head = self.network.head
        if isinstance(head, ReasonHead) and "pose" in head.reasons:
            head.square_cost("pose", unchanged=PROFILE_COST)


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
