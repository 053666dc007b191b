"""RankIQA (Liu et al., 2017): learn to rank synthetic distortions, then fit opinion scores.

The authors' ranking models rise with distortion. Ours fall, so that higher is better.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from fiqa_lab.data.faults import degrade
from fiqa_lab.data.keys import match_paths
from fiqa_lab.data.tables import read_table
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import Model, ModelInputs

Distortion = Literal["blur", "noise", "jpeg", "jpeg2000"]
STEPS: dict[str, Callable[[float], degrade.Step]] = {
    "blur": degrade.blur,
    "noise": degrade.noise,
    "jpeg": degrade.jpeg,
}


def ranking_loss(scores: Tensor, margin: float) -> Tensor:
    """A hinge on all pairs of unequal level within a distortion, across source images too.

    ``scores`` is [images, distortions, levels], with level 0 the clean image.
    """
    images, _, levels = scores.shape
    level = torch.arange(levels, device=scores.device).repeat(images)
    within = scores.transpose(0, 1).flatten(1)
    lead = within[:, :, None] - within[:, None, :]
    return (margin - lead[:, level[:, None] < level]).relu().sum() / scores.numel()


class Ranking(Model):
    """The Siamese stage. Each image passes once, however many pairs it is in."""

    def __init__(
        self, inputs: ModelInputs, levels: dict[Distortion, list[float]], margin: float
    ) -> None:
        super().__init__(inputs)
        self.levels, self.margin = levels, margin

    def sample(self, row: int, rng: np.random.Generator) -> dict[str, Any]:
        clean = self.face(row, rng)

        def distorted(kind: str, amount: float) -> np.ndarray:
            if kind == "jpeg2000":
                return degrade.jpeg2000(clean, amount)
            return degrade.distort(clean, STEPS[kind](amount), rng)

        levels = self.levels.items()
        return {"image": np.array([[clean, *(distorted(k, x) for x in xs)] for k, xs in levels])}

    def loss(self, batch: Batch) -> Tensor:
        scores = self.network(batch.faces)
        return ranking_loss(scores.view(batch.image.shape[:3]), self.margin)


def opinion_labels(examples: Examples, opinions: str) -> np.ndarray:
    """For the fine-tuning stage: a table of ``image`` and ``score`` (or ``dmos``, lower better)."""
    table = read_table(opinions, ["image", "score"], ["image", "dmos"])
    rows = match_paths(table.paths("image"), examples.names[examples.clean], table.path)
    values = table.numbers("score") if "score" in table.cells else -table.numbers("dmos")
    examples.counts["unmatched_opinions"] = int(np.sum(rows < 0))
    labels = np.full(len(examples), np.nan)
    labels[rows[rows >= 0]] = values[rows >= 0]
    return labels
