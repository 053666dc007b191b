"""tiny: a small recogniser that imitates a larger one's embeddings."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fiqa_lab.errors import UserError
from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import Model, ModelInputs
from fiqa_lab.models.shared.misalign import jittered
from fiqa_lab.models.shared.recipe import Architecture
from fiqa_lab.models.start import starting_network
from fiqa_lab.nets.network import Network, OwnClasses
from fiqa_lab.recognizers.recognizer import Recognizer


def imitation_loss(student: Tensor, teacher: Tensor, relations: float) -> Tensor:
    """Matches each direction, and the similarities within the batch, which verification reads."""
    student, teacher = F.normalize(student), F.normalize(teacher)
    directions = 1 - (student * teacher).sum(1).mean()
    return directions + relations * F.mse_loss(student @ student.T, teacher @ teacher.T)


class Tiny(Model):
    used_as = "recognizer", "checkpoint"
    ignores = ("mirror", "degrade")

    @staticmethod
    def build_network(
        architecture: Architecture, recognizer: Recognizer, own_classes: OwnClasses
    ) -> Network:
        """Its embedding is as long as the recogniser's."""
        layout = architecture.backbone
        if not isinstance(layout, dict) or layout["backbone"]["name"] != "small":
            raise UserError("tiny's backbone must be the one named small.")
        length = recognizer.embed(torch.zeros(1, 3, recognizer.size, recognizer.size))[1].numel()
        layout = layout | {"backbone": layout["backbone"] | {"embedding": length}}
        return starting_network(replace(architecture, backbone=layout), recognizer, own_classes)

    def __init__(self, inputs: ModelInputs, jitter: float, relations: float) -> None:
        super().__init__(inputs)
        examples, self.jitter, self.relations = self.examples, jitter, relations
        # Many images of a few people would teach little about telling people apart.
        sizes = np.bincount(examples.person[examples.clean])[examples.person]
        self.usable = np.random.default_rng(self.seed).random(len(sizes)) * sizes < 10

    def sample(self, row: int, rng: np.random.Generator) -> dict[str, Any]:
        return {"image": jittered(self.examples.crops, row, self.network.size, rng, self.jitter)}

    def loss(self, batch: Batch) -> Tensor:
        return imitation_loss(self.network(batch.faces), batch.embedding, self.relations)
