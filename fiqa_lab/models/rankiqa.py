"""RankIQA (Liu et al., 2017): learn to rank synthetic distortions, then fit opinion scores.

The authors' ranking models rise with distortion. Ours fall, so that higher is better.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fiqa_lab.data import degrade
from fiqa_lab.data.keys import match_paths
from fiqa_lab.data.tables import read_table
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.model import Batch, Model, as_image
from fiqa_lab.models.regressor import Regressor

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

    def sample(self, row: int, rng: np.random.Generator) -> dict[str, Any]:
        clean = self.face(row, rng)

        def distorted(kind: str, amount: float) -> np.ndarray:
            if kind == "jpeg2000":
                return degrade.jpeg2000(clean, amount)
            return degrade.distort(clean, STEPS[kind](amount), rng)

        levels = self.settings.levels.items()
        return {"image": np.array([[clean, *(distorted(k, x) for x in xs)] for k, xs in levels])}

    def loss(self, batch: Batch) -> Tensor:
        scores = self.network(as_image(batch["image"]))
        return ranking_loss(scores.view(batch["image"].shape[:3]), self.settings.margin)


class Opinions(Regressor):
    """The fine-tuning stage, on a table of ``image`` and ``score`` (or ``dmos``, lower better)."""

    def make_labels(self) -> np.ndarray:
        table = read_table(self.settings.opinions, ["image", "score"], ["image", "dmos"])
        rows = match_paths(table.paths("image"), self.examples.names, table.path)
        values = table.numbers("score") if "score" in table.cells else -table.numbers("dmos")
        self.examples.counts["unmatched_opinions"] = int(np.sum(rows < 0))
        labels = np.full(len(self.examples.names), np.nan)
        labels[rows[rows >= 0]] = values[rows >= 0]
        return labels


def stage(examples: Examples, settings: dict[str, Any]) -> Model:
    return (Opinions if settings["opinions"] else Ranking)(examples, settings)
