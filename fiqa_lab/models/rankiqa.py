"""RankIQA (Liu et al., 2017): a quality score that is learnt by ranking distorted images.

It rates how good an image looks, not how useful it is for recognition. Training has two stages.

1. The model ``Ranking`` needs no labels, since more blur, noise or compression is known to be
   worse. Each face is distorted at several levels. The loss sums over all pairs of a batch's images
   that have unequal levels of the same distortion::

       loss = sum(max(0, margin - (milder image's score - harsher image's score))) / n

   Here ``n`` is the number of images in the batch, counting every level of every distortion.

2. The model ``Regressor``, in ``regressor.py``, fine-tunes the result on the scores that people
   gave to images. This stage runs if the setting ``model.opinions`` names a file of such scores,
   which ``opinion_labels`` reads.

It is written from the authors' description. Where we depart from the authors:

- Their ranking models' scores rise with distortion. Ours fall, so that higher is better.
- Our blur and JPEG 2000 are milder, since our faces are smaller than the authors' photographs.
- The default settings (the preset ``laptop``) are a short run for a CPU. They fine-tune a face
  recognition network in place of VGG-16, and predict the score from its last feature map.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from fiqa_lab.data.faults import degrade
from fiqa_lab.data.matching import match_paths
from fiqa_lab.data.tables import read_table
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.loading import Batch, Sample
from fiqa_lab.models.model import Model, ModelInputs

Distortion = Literal["blur", "noise", "jpeg", "jpeg2000"]
#: ``TRANSFORMS["blur"](2.0)`` is an image transform that blurs by that amount. JPEG 2000 is not
#: listed, as ``_distort`` applies it directly.
TRANSFORMS: dict[str, Callable[[float], degrade.TransformStep]] = {
    "blur": degrade.blur_step,
    "noise": degrade.noise_step,
    "jpeg": degrade.jpeg_step,
}


def ranking_loss(scores: Tensor, margin: float) -> Tensor:
    """Returns the loss of the first stage, as the module's docstring gives it.

    A pair may show two different faces: one face with mild blur must also outscore another face
    with harsh blur. The sum over the pairs is divided by the number of scores.

    Args:
        scores: The predicted scores, ``[faces, distortions, levels]``. Level 0 is the clean image,
            and each further level is harsher.
        margin: How far the milder image's score should lie above the harsher one's.
    """
    faces, _, levels = scores.shape
    # Each distortion has one image for each face and level: images = faces * levels.
    by_distortion = scores.transpose(0, 1).flatten(1)  # [distortions, images]
    level = torch.arange(levels, device=scores.device).repeat(faces)  # [images]
    # lead[d, i, j] is how far image i outscores image j under the distortion d.
    lead = by_distortion[:, :, None] - by_distortion[:, None, :]
    first_is_milder = level[:, None] < level  # [i, j] is whether image i is milder than image j
    return (margin - lead[:, first_is_milder]).relu().sum() / scores.numel()


class Ranking(Model):
    """The model of RankIQA's first stage, which learns to rank the levels of each distortion.

    Each distorted image passes through the network once, however many pairs it is in.

    Args:
        inputs: The examples, network and shared settings.
        levels: The amounts of each distortion, from mild to harsh, and equally many for each. An
            amount is:

            - for ``blur``, a standard deviation in pixels;
            - for ``noise``, a standard deviation in grey levels;
            - for ``jpeg``, the encoder's quality setting;
            - for ``jpeg2000``, bits per pixel.

        margin: How far a milder image's score should lie above a harsher one's.
    """

    def __init__(
        self, inputs: ModelInputs, levels: dict[Distortion, list[float]], margin: float
    ) -> None:
        super().__init__(inputs)
        self.levels = levels
        self.margin = margin

    def sample(self, row: int, rng: np.random.Generator) -> Sample:
        """Returns one face at every level of every distortion, with the clean face as level 0.

        Its ``image`` is ``[distortions, levels, size, size, 3]``.
        """
        clean = self.augmented_crop(row, rng)
        images = []
        for distortion, amounts in self.levels.items():
            distorted = [_distort(clean, distortion, amount, rng) for amount in amounts]
            images.append([clean, *distorted])
        return {"image": np.array(images)}

    def loss(self, batch: Batch) -> Tensor:
        """Returns the batch's ``ranking_loss``."""
        images, distortions, levels = batch.image.shape[:3]
        scores = self.network(batch.faces).view(images, distortions, levels)
        return ranking_loss(scores, self.margin)


def _distort(
    image: np.ndarray, distortion: Distortion, amount: float, rng: np.random.Generator
) -> np.ndarray:
    """Returns a copy of an RGB image with this amount of one distortion."""
    if distortion == "jpeg2000":
        return degrade.jpeg2000(image, amount)
    return degrade.apply_step(image, TRANSFORMS[distortion](amount), rng)


def opinion_labels(examples: Examples, opinions: str) -> np.ndarray:
    """Returns the score that people gave to each training face, or NaN if the file has none.

    Args:
        examples: The table of training faces.
        opinions: The path of a table with the column ``image``, and either ``score`` (higher is
            better) or ``dmos``. A DMOS (difference mean opinion score) says how much worse people
            found an image than its undistorted original. Lower is better, so it is negated.
    """
    table = read_table(opinions, ["image", "score"], ["image", "dmos"])
    # ``examples`` may also hold degraded copies of the faces. Only the originals get a label.
    original_names = examples.names[examples.clean]
    rows = match_paths(table.paths("image"), original_names, table.path)  # -1 if there is no match
    scores = table.numbers("score") if "score" in table.cells else -table.numbers("dmos")
    is_matched = rows >= 0
    examples.counts["unmatched_opinions"] = int(np.sum(~is_matched))
    labels = np.full(len(examples), np.nan)
    labels[rows[is_matched]] = scores[is_matched]
    return labels
