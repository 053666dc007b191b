"""Learning to tell people apart: the common ground of CR-FIQA and MagFace."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.models.examples import Examples
from fiqa_lab.models.model import Batch, Model, as_image

SCALE = 64


def margin_loss(cosines: Tensor, person: Tensor, shifted: Tensor) -> Tensor:
    """Cross-entropy with each face's own cosine replaced by ``shifted``."""
    return F.cross_entropy(SCALE * cosines.scatter(1, person[:, None], shifted[:, None]), person)


def add_angle(cosine: Tensor, margin: Tensor | float) -> Tensor:
    return (cosine.clamp(-1 + 1e-7, 1 - 1e-7).acos() + margin).cos()


class Classifier(Model):
    """A subclass supplies ``class_loss``."""

    def __init__(self, examples: Examples, settings: dict[str, Any]) -> None:
        super().__init__(examples, settings)
        sizes = np.bincount(examples.person)[examples.person]
        self.usable = (sizes >= self.settings.least_images) & ~examples.held_out
        people, classes = np.unique(examples.person[self.usable], return_inverse=True)
        self.classes = np.full(len(self.usable), -1)
        self.classes[self.usable] = classes
        centres = 0.01 * torch.randn(len(people), self.network.widths()[1])
        if self.settings.backbone == "recognizer":  # random centres would undo what it has learnt
            unit = torch.from_numpy(examples.unit[self.usable])
            centres = torch.zeros_like(centres).index_add(0, torch.from_numpy(classes), unit)
        if self.settings.train_centres and self.settings.backbone == "recognizer":
            centres = F.normalize(centres)
        self.centres = nn.Parameter(centres, requires_grad=self.settings.train_centres)

    def class_loss(self, quality: Tensor, cosines: Tensor, person: Tensor) -> Tensor:
        raise NotImplementedError

    def drop(self, features: Tensor) -> Tensor:
        return F.dropout(features, self.settings.dropout, self.training)

    def loss(self, batch: Batch) -> Tensor:
        network = self.network
        features = self.drop(network.backbone.trunk(network.preprocess(as_image(batch["image"]))))
        embedding = network.backbone.tail(features)
        cosines = F.normalize(embedding) @ F.normalize(self.centres).T
        person = self.look_up(self.classes, batch["row"])
        if self.settings.backbone == "recognizer" and not self.settings.train_centres:
            # A face is a large part of a small class's mean, so its own share is taken out.
            others = self.centres[person] - self.look_up(self.examples.unit, batch["row"])
            cosines = cosines.scatter(
                1, person[:, None], F.cosine_similarity(embedding, others)[:, None]
            )
        return self.class_loss(network.rate(features, embedding), cosines, person)
