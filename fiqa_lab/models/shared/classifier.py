"""Learning to tell people apart: the common ground of CR-FIQA and MagFace."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import Model, ModelInputs
from fiqa_lab.models.start import embedding_network

SCALE = 64


def margin_loss(cosines: Tensor, person: Tensor, shifted: Tensor) -> Tensor:
    """Cross-entropy with each face's own cosine replaced by ``shifted``."""
    return F.cross_entropy(SCALE * cosines.scatter(1, person[:, None], shifted[:, None]), person)


def add_angle(cosine: Tensor, margin: Tensor | float) -> Tensor:
    return (cosine.clamp(-1 + 1e-7, 1 - 1e-7).acos() + margin).cos()


class Classifier(Model):
    """A subclass supplies ``class_loss`` or ``loss``. It omits people under ``least_images``."""

    build_network = staticmethod(embedding_network)

    def __init__(
        self, inputs: ModelInputs, least_images: int, train_centres: bool, dropout: float
    ) -> None:
        super().__init__(inputs)
        examples, self.dropout = self.examples, dropout
        self.fine_tunes = self.architecture.backbone == "recognizer"
        sizes = np.bincount(examples.person)[examples.person]
        self.usable = (sizes >= least_images) & ~examples.held_out
        people, classes = np.unique(examples.person[self.usable], return_inverse=True)
        self.classes = np.full(len(self.usable), -1)
        self.classes[self.usable] = classes
        centres = 0.01 * torch.randn(len(people), self.network.widths()[1])
        if self.fine_tunes:  # random centres would undo what it has learnt
            unit = torch.from_numpy(examples.unit[self.usable])
            centres = torch.zeros_like(centres).index_add(0, torch.from_numpy(classes), unit)
        if train_centres and self.fine_tunes:
            centres = F.normalize(centres)
        self.centres = nn.Parameter(centres, requires_grad=train_centres)

    def class_loss(self, quality: Tensor, cosines: Tensor, person: Tensor) -> Tensor:
        raise NotImplementedError

    def drop(self, features: Tensor) -> Tensor:
        return F.dropout(features, self.dropout, self.training)

    def loss(self, batch: Batch) -> Tensor:
        return self.class_loss(*self.classified(batch))

    def classified(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Each face's quality, its cosines with the classes, and its own class."""
        network = self.network
        features = self.drop(network.backbone.trunk(network.preprocess(batch.faces)))
        embedding = network.backbone.tail(features)
        cosines = F.normalize(embedding) @ F.normalize(self.centres).T
        person = self.look_up(self.classes, batch.row)
        if self.fine_tunes and not self.centres.requires_grad:
            # A face is a large part of a small class's mean, so its own share is taken out.
            others = self.centres[person] - F.normalize(batch.embedding)
            cosines = cosines.scatter(
                1, person[:, None], F.cosine_similarity(embedding, others)[:, None]
            )
        return network.rate(features, embedding), cosines, person
