"""LightQNet (Chen et al., 2021): a small network that learns which faces fail to match.

A recogniser (a face recognition network) matches two faces if the cosine of their embeddings is
above a match threshold. A mated pair, two images of one person, gets a label near 1 if it matches,
and near 0 if it does not. A failure is blamed on the worse face, so the lower of the pair's two
scores is trained towards that label. A batch holds several images of each of a few people, and
every mated pair in it counts::

    label     = sigmoid((cosine - threshold) / width)
    pair loss = mean cross-entropy(min(score1, score2), label)

The small network also imitates a teacher. That is a head (a few output layers) on the last feature
map of the frozen recogniser, which learns from the same pair loss at the same time::

    loss = network's pair loss + teacher's pair loss
           + distillation * mean KL divergence(teacher's score, network's score)

The last term sends no gradient to the teacher, and the teacher is not saved.

The training is written from a description of the authors' code, and departs from it in these ways:

- The authors' threshold of 0.4 and width of 1/16 suit the cosines of their recogniser. By default,
  we choose both for the recogniser in use: see ``label_scale``.
- The layers of the teacher's head are our own choice.
- If ``scorer=`` names another quality method, the ranks of its scores replace the teacher's.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from fiqa_lab.config.options import Positive, Share, WholeFromTwo
from fiqa_lab.errors import UserError
from fiqa_lab.models.examples import Examples, Teacher
from fiqa_lab.models.loading import Batch, Sample, as_network_input
from fiqa_lab.models.model import ModelInputs
from fiqa_lab.models.shared.pairwise import PairwiseModel
from fiqa_lab.models.shared.settings import Architecture
from fiqa_lab.models.shared.unpooled import with_unpooled_maps
from fiqa_lab.models.start import network_to_start_from, starting_network
from fiqa_lab.nets.architectures.small import SmallBackbone
from fiqa_lab.nets.heads import ProbabilityHead
from fiqa_lab.nets.network import Network, OwnClassLookup
from fiqa_lab.recognizers.recognizer import Recognizer

#: The authors' threshold, 0.4, lies this many of their widths above the cosine of strangers, 0.
WIDTHS_ABOVE_STRANGERS = 0.4 * 16
MAX_THRESHOLD_PAIRS = 5_000  # pairs of each kind from which the threshold and the width are chosen
TEACHER_WIDTH = 128  # values in the hidden layer of the teacher's head
TEACHER_DROPOUT = 0.3
#: Up to this many values of the recogniser's feature maps are kept for reuse, which is 200 MB.
MAX_KEPT_VALUES = 50_000_000
#: A person is drawn in proportion to their number of images, but more than this many do not count.
MAX_COUNTED_IMAGES = 16


def label_scale(
    mated: np.ndarray,
    non_mated: np.ndarray,
    fnmr: float,
    threshold: float | None = None,
    width: float | None = None,
) -> tuple[float, float]:
    """Returns the threshold and the width of the pairs' labels, choosing each one that is ``None``.

    The chosen threshold has the share ``fnmr`` of the mated pairs below it. The chosen width puts
    the threshold as many widths above the mean cosine of different people as the authors' is. So
    the labels stay the same if a recogniser's cosines are all shifted or stretched.

    Args:
        mated: The cosines of pairs of one person's images.
        non_mated: The cosines of pairs of different people's images.

    Raises:
        UserError: If the width is to be chosen, but the threshold would match the average stranger.
    """
    if threshold is None:
        threshold = float(np.quantile(mated, fnmr))
    if width is None:
        width = float(threshold - non_mated.mean()) / WIDTHS_ABOVE_STRANGERS
    if width <= 0:
        raise UserError(
            f"The match threshold, {threshold:.2f}, is not above the mean cosine of different "
            f"people, {non_mated.mean():.2f}. Check that the images are labelled with the right "
            "people, or raise model.threshold_fnmr or model.threshold."
        )
    return threshold, width


def pair_loss(logits: Tensor, labels: Tensor, is_pair: Tensor) -> Tensor:
    """Returns the mean cross-entropy between each mated pair's label and its lower score.

    Args:
        logits: The scores before their sigmoid, of K images of each of B people, ``[B, K]``.
        labels: The label of every two images of a person, from 0 to 1, ``[B, K, K]``.
        is_pair: Which of those count as a mated pair, ``[B, K, K]``.
    """
    lower = torch.minimum(logits[:, :, None], logits[:, None, :])
    losses = binary_cross_entropy_with_logits(lower, labels, reduction="none")
    return (losses * is_pair).sum() / is_pair.sum()


def distillation_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Returns the mean KL divergence of the network's scores from the teacher's, as probabilities.

    Args:
        logits: The network's scores before their sigmoid.
        targets: The teacher's scores from 0 to 1, in the same shape. A NaN adds no error.
    """
    targets = torch.where(targets.isnan(), logits.sigmoid(), targets).detach()
    entropy = torch.special.entr(targets) + torch.special.entr(1 - targets)
    return binary_cross_entropy_with_logits(logits, targets) - entropy.mean()


def teacher_ranks(examples: Examples, teacher: Teacher) -> np.ndarray:
    """Returns the rank of the teacher's score for each training face, from near 0 to 1 (the best).

    A person with only one image has no mated pair, so that image is not scored, and gets NaN.
    """
    return _ranks(examples.scores(teacher, examples.has_mate))


def _ranks(scores: np.ndarray) -> np.ndarray:
    """Returns the share of the scores that each one reaches or beats. A NaN stays NaN."""
    return pd.Series(scores).rank(pct=True).to_numpy(copy=True)


class TeacherHead(nn.Module):
    """A head that rates faces from the feature map of a frozen recogniser.

    The recogniser is not among this module's parameters, so it is neither trained nor saved.
    """

    def __init__(self, recognizer: Recognizer) -> None:
        super().__init__()
        self.recognizer = with_unpooled_maps(recognizer)
        self._kept_maps: dict[int, Tensor] = {}
        maps, _ = self.recognizer.embed(torch.zeros(1, 3, recognizer.size, recognizer.size))
        self.layers = nn.Sequential(
            nn.Flatten(),
            nn.Dropout(TEACHER_DROPOUT),
            nn.Linear(maps.numel(), TEACHER_WIDTH),
            nn.BatchNorm1d(TEACHER_WIDTH),
            nn.ReLU(),
            nn.Linear(TEACHER_WIDTH, 1),
        )

    def forward(self, faces: Tensor, rows: list[int]) -> Tensor:
        """Returns the faces' scores before their sigmoid, ``[N]``.

        Args:
            faces: RGB in 0..1 at the recogniser's size, ``[N, 3, size, size]``.
            rows: Each face's row in the table of training faces, under which its map is kept.
        """
        maps = {row: self._kept_maps[row] for row in rows if row in self._kept_maps}
        new = [index for index, row in enumerate(rows) if row not in maps]
        if new:
            with torch.no_grad():
                computed, _ = self.recognizer.embed(faces[new])
            maps |= {rows[index]: values for index, values in zip(new, computed, strict=True)}
            if len(self._kept_maps) * computed[0].numel() < MAX_KEPT_VALUES:
                self._kept_maps |= maps
        return self.layers(torch.stack([maps[row] for row in rows]).float())[:, 0]


class LightQNet(PairwiseModel):
    """The model that trains LightQNet. A sample is several images of one person.

    Args:
        inputs: The examples, the network, the shared settings, and as labels any scorer's ranks.
        images_per_person: How many images a sample holds. A batch holds ``batch_size`` samples.
        threshold: The cosine at which a pair's label is 0.5. ``None`` chooses it so that the share
            ``threshold_fnmr`` of the mated training pairs falls below it.
        threshold_fnmr: That share, which is called the false non-match rate, or FNMR.
        width: The difference in cosine over which a label rises from 0.5 to 0.73. ``None`` leaves
            it to ``label_scale``.
        distillation: The weight of imitating the teacher. With 0, there is no teacher.
    """

    teacher_is_optional = True

    @staticmethod
    def build_network(
        architecture: Architecture, recognizer: Recognizer, own_classes: OwnClassLookup
    ) -> Network:
        """Returns the network to train. The one in ``model.start`` keeps its kind of backbone."""
        if architecture.start:
            start = network_to_start_from(architecture.start, own_classes)
            if not isinstance(start.backbone, SmallBackbone):
                architecture = replace(architecture, backbone=start.module_specs)
        return starting_network(architecture, recognizer, own_classes)

    def __init__(
        self,
        inputs: ModelInputs,
        threshold_fnmr: Share,
        width: Positive | None,
        distillation: float,
        threshold: float | None = None,
        images_per_person: WholeFromTwo = 2,
    ) -> None:
        super().__init__(inputs)
        self.images_per_person = images_per_person
        self.distillation = distillation
        # A person is drawn through any of their rows, so a person's rows share that weight.
        images = self.examples.images_of_person()
        self.draw_weights = np.minimum(images, MAX_COUNTED_IMAGES) / images

        mated, non_mated = self._training_cosines()
        self.threshold, self.width = label_scale(mated, non_mated, threshold_fnmr, threshold, width)
        self.examples.notes.append(
            f"Two images of one person are labelled as a match if their cosine is above "
            f"{self.threshold:.2f} (model.threshold), with a model.width of {self.width:.3f}."
        )
        # Equalised labels, or those of a user's labeller, may lie outside 0..1. Their ranks do not.
        self.ranks = _ranks(self.labels)
        self.teacher = None
        if distillation and np.isnan(self.ranks).all():
            self.teacher = TeacherHead(self.examples.recognizer)

    def _training_cosines(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the cosines of random mated pairs, and of pairs of different training people."""
        examples = self.examples
        assert self.draw_weights is not None
        rng = np.random.default_rng(self.seed)
        candidates = np.flatnonzero(self.usable & ~examples.held_out)
        weights = self.draw_weights[candidates]
        rows = rng.choice(candidates, MAX_THRESHOLD_PAIRS, p=weights / weights.sum())
        mates = [self.draw_mate(row, rng) for row in rows]
        others = np.roll(rows, 1)
        is_stranger = examples.person[rows] != examples.person[others]
        unit = examples.unit  # [N, D] embeddings of unit length, whose dot product is a cosine
        faces = unit[rows]
        return (faces * unit[mates]).sum(1), (faces * unit[others]).sum(1)[is_stranger]

    def sample(self, row: int, rng: np.random.Generator) -> Sample:
        """Returns a person's faces, ``[images_per_person, size, size, 3]``, and their rows.

        The teacher's head gets the same faces at the recogniser's size, without augmentation.
        """
        rows = self.draw_group(row, self.images_per_person, rng)
        faces = [self.augmented_crop(member, rng) for member in rows]
        sample: Sample = {"image": np.stack(faces), "rows": np.array(rows)}
        if self.teacher:
            size = self.teacher.recognizer.size
            sample["for_teacher"] = np.stack([self.examples.crops(member, size) for member in rows])
        return sample

    def loss(self, batch: Batch) -> Tensor:
        """Returns the loss that the module's docstring gives."""
        rows = batch.extra["rows"]  # [people, images]
        unit = self.look_up(self.examples.unit, rows)
        cosines = (unit[:, :, None] * unit[:, None, :]).sum(3)  # unlike ``@``, in full precision
        labels = ((cosines - self.threshold) / self.width).sigmoid()
        # An image is no mate of itself, nor of its own degraded copy.
        source = self.look_up(self.examples.source, rows)
        is_pair = source[:, :, None] != source[:, None, :]

        logits = self._logits(batch.faces).float().view(rows.shape)
        loss = pair_loss(logits, labels, is_pair)
        if self.teacher:
            faces = as_network_input(batch.extra["for_teacher"])
            teacher_logits = self.teacher(faces, rows.flatten().tolist()).float().view(rows.shape)
            loss = loss + pair_loss(teacher_logits, labels, is_pair)
            targets = teacher_logits.sigmoid()
        else:
            targets = self.look_up(self.ranks, rows)
        return loss + self.distillation * distillation_loss(logits, targets)

    def _logits(self, faces: Tensor) -> Tensor:
        """Returns the scores before the sigmoid. For a head without one, those are its scores."""
        head = self.network.head
        if isinstance(head, ProbabilityHead):
            return head.logits(*self.network.embed(faces))
        return self.network(faces)
