"""Swift: a small network that rates a face as it would be once aligned.

A clean face's label blends three scorers on one recogniser. A degraded view's label is that,
lowered by how far the fault moved its embedding. Geometry never changes a label, and two crops of
one view are also pulled towards each other.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from scipy.stats import zscore
from torch import Tensor
from torch.nn.functional import cosine_similarity, mse_loss

from fiqa_lab.data.pairs import draw_per_person
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.loading import Batch
from fiqa_lab.models.misalign import jittered
from fiqa_lab.models.model import Inputs
from fiqa_lab.models.regressor import Loss, Regressor
from fiqa_lab.models.sdd import sdd_labels
from fiqa_lab.nets.engine import to_tensor
from fiqa_lab.pipeline.photos import progress

MOST_FITTED = 8000  # images in the ridge regression, whose kernel is square in their number
SIMILARITY_PER_SD = 0.08  # the relative change in mated similarity per deviation of clean quality


def ridge(features: Tensor, labels: Tensor, strength: float) -> tuple[Tensor, Tensor]:
    """A linear head's weights and bias, by ridge regression in its dual form.

    ``strength`` is relative to the features' mean squared length.
    """
    centre, mean = features.mean(0), labels.mean()
    kernel = (features - centre) @ (features - centre).T
    kernel += strength * kernel.diagonal().mean() * torch.eye(len(kernel))
    weights = (features - centre).T @ torch.linalg.solve(kernel, labels - mean)
    return weights, mean - centre @ weights


def view_labels(clean: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Labels in deviations of the clean faces' quality.

    A view whose embedding has cosine ``kept`` to its clean one keeps about that share of each
    mated similarity. The far end is compressed: among hopeless faces, order matters little.
    """
    quality = clean + np.log(kept.clip(0.1, 1)) / SIMILARITY_PER_SD
    return np.where(quality < 0, 3 * np.arcsinh(quality / 3), quality)


@dataclass
class SwiftLabeller:
    """Blends the three teachers by ``blend``; ``ridge`` smooths the first."""

    ridge: float
    blend: dict[Literal["sdd", "norm", "mirror"], float]

    def __call__(self, examples: Examples) -> np.ndarray:
        teachers = examples.cached(lambda: self._teachers(examples), "swift teachers", self.ridge)
        weights = self.blend.get("sdd", 0), self.blend.get("norm", 0), self.blend.get("mirror", 0)
        blend = zscore(zscore(teachers) @ weights)
        kept = np.einsum("ij,ij->i", examples.unit, examples.unit[examples.source])
        return view_labels(blend[examples.source], kept)

    def _teachers(self, examples: Examples) -> np.ndarray:
        """For each clean face: SDD-FIQA's smoothed label, the norm, and the mirror's similarity."""
        rng = np.random.default_rng(seed := examples.options.seed)
        recognizer, person = examples.recognizer, examples.person[examples.clean]
        labels = sdd_labels(examples.unit[examples.clean], person, 24, 12, rng)
        known = np.isfinite(labels) & ~examples.held_out[examples.clean]
        known &= draw_per_person(person, 25, seed)
        fitted = rng.permutation(np.flatnonzero(known))[:MOST_FITTED]

        def passes(rows: np.ndarray) -> Any:
            """Feature maps of faces and of their mirrors, and the similarity of the two."""
            for part in progress(np.array_split(rows, -(-len(rows) // 32)), "Teachers", " batches"):
                x = to_tensor([examples.crops(row, recognizer.size) for row in part], "cpu")
                (maps, straight), (flipped, mirrored) = (
                    recognizer.embed(x),
                    recognizer.embed(x.flip(3)),
                )
                yield (maps + flipped).flatten(1), cosine_similarity(straight, mirrored)

        maps, mirror = (torch.cat(parts) for parts in zip(*passes(fitted), strict=True))
        weights, bias = ridge(maps, torch.from_numpy(labels[fitted]).float(), self.ridge)
        found = np.zeros((len(person), 3))
        found[:, 1] = np.linalg.norm(examples.embeddings[examples.clean], axis=1)
        found[fitted, ::2] = torch.stack([maps @ weights + bias, mirror], 1)
        rest = np.setdiff1d(np.arange(len(person)), fitted)
        found[rest, ::2] = torch.cat(
            [torch.stack([m @ weights + bias, s], 1) for m, s in passes(rest)]
        )
        found[:, 2] = -np.log1p(-found[:, 2].clip(max=0.999))  # similarities crowd below 1
        return found


class Swift(Regressor):
    ignores = ("mirror", "degrade")

    def __init__(
        self, inputs: Inputs, loss: Loss, standardise: bool, clean_share: float, consistency: float
    ) -> None:
        super().__init__(inputs, loss, standardise)
        self.clean_share, self.consistency = clean_share, consistency

    def sample(self, row: int, rng: np.random.Generator) -> dict[str, Any]:
        # Most faces in use are clean, and the fine differences among them are the hardest to learn.
        if rng.random() < self.clean_share and not self.examples.held_out[row]:
            row = int(self.examples.source[row])
        crops, size = self.examples.crops, self.network.size
        first = jittered(crops, row, size, rng, 0.3)
        second = jittered(
            crops, row, size, rng, *((0.5, True) if rng.random() < 0.7 else (1.2, False))
        )
        return {"row": row, "image": np.stack([first, second])}

    def loss(self, batch: Batch) -> Tensor:
        scores = self.network(batch.faces).view(-1, 2)
        labels = batch.label[:, None].expand_as(scores)
        fit = self.criterion(scores, labels).mean()
        return fit + self.consistency * mse_loss(*scores.T) / 2
