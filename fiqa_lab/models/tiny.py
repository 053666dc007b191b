"""tiny: a small recogniser that imitates a larger one's embeddings."""

from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from fiqa_lab.models.examples import Examples
from fiqa_lab.models.misalign import jittered
from fiqa_lab.models.model import Batch, Model, as_image


def imitation_loss(student: Tensor, teacher: Tensor, relations: float) -> Tensor:
    """Matches each direction, and the similarities within the batch, which verification reads."""
    student, teacher = F.normalize(student), F.normalize(teacher)
    directions = 1 - (student * teacher).sum(1).mean()
    return directions + relations * F.mse_loss(student @ student.T, teacher @ teacher.T)


class Tiny(Model):
    used_as = "recognizer", "checkpoint"

    def __init__(self, examples: Examples, settings: dict[str, Any]) -> None:
        layout = settings["backbone"]
        backbone = layout["backbone"] | {"embedding": examples.unit.shape[1]}
        super().__init__(examples, settings | {"backbone": layout | {"backbone": backbone}})
        # Many images of a few people would teach little about telling people apart.
        sizes = np.bincount(examples.person[examples.clean])[examples.person]
        self.usable = np.random.default_rng(self.seed).random(len(sizes)) * sizes < 10

    def sample(self, row: int, rng: np.random.Generator) -> dict[str, Any]:
        return {
            "image": jittered(
                self.examples.crops, row, self.network.size, rng, self.settings.jitter
            )
        }

    def loss(self, batch: Batch) -> Tensor:
        teacher = self.look_up(self.examples.unit, batch["row"])
        return imitation_loss(
            self.network(as_image(batch["image"])), teacher, self.settings.relations
        )
