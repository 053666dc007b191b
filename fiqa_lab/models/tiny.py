"""tiny: a small face recognition network that learns to imitate a larger one.

This module trains the recogniser (face recognition network) that comes with fiqa_lab, for the demo
and the tests. It is our own design, has no paper, and does not score quality.

The small network is the student, and the larger one, which ``recognizer=`` names, is its teacher.
Each turns a face into a vector, its embedding. Let s_i and t_i be the student's and the teacher's
embeddings of face i in a batch, scaled to unit length, and let a dot be the dot product::

    loss = mean(1 - s_i . t_i) + relations * mean((s_i . s_j - t_i . t_j)^2)

The first term matches each face's direction. The second matches the similarity of each pair of
faces, which is what decides whether two faces are taken for one person.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fiqa_lab.errors import UserError
from fiqa_lab.models.loading import Batch, Sample
from fiqa_lab.models.model import Model, ModelInputs
from fiqa_lab.models.shared.misalign import jittered_crop
from fiqa_lab.models.shared.settings import Architecture
from fiqa_lab.models.start import starting_network
from fiqa_lab.nets.network import Network, OwnClassLookup
from fiqa_lab.recognizers.recognizer import Recognizer

#: If a person has more images than this, only about this many are used, chosen at random. Many
#: images of a few people would teach little about telling people apart.
MAX_IMAGES_PER_PERSON = 10


def imitation_loss(student: Tensor, teacher: Tensor, relations: float) -> Tensor:
    """Returns the loss that the module's docstring gives.

    Args:
        student: The small network's embeddings, of any norm, ``[B, D]``.
        teacher: The larger network's embeddings of the same faces, ``[B, D]``.
        relations: The weight of the term on the similarities of pairs.
    """
    student = F.normalize(student)
    teacher = F.normalize(teacher)
    direction_loss = 1 - (student * teacher).sum(1).mean()
    similarity_loss = F.mse_loss(student @ student.T, teacher @ teacher.T)
    return direction_loss + relations * similarity_loss


class Tiny(Model):
    """Trains the small network. Users load the result with the setting ``recognizer=checkpoint``.

    Args:
        inputs: The training faces, the network to train, and the settings that all models have.
        jitter: How far each crop is randomly moved. At 1, it shifts by about 5% of its side.
        relations: The weight of the loss on the similarities of pairs.
    """

    reads_embeddings = True
    used_as = "recognizer", "checkpoint"  # stands for ``recognizer=checkpoint``
    ignores = ("mirror", "degrade")  # ``sample`` does its own augmentation

    @staticmethod
    def build_network(
        architecture: Architecture, recognizer: Recognizer, own_classes: OwnClassLookup
    ) -> Network:
        """Returns the student network, with as many values in its embedding as the teacher has.

        Args:
            architecture: The settings that describe the student.
            recognizer: The teacher.
            own_classes: Looks up any class of the user's own that those settings name.

        Raises:
            UserError: If the backbone is not the one named ``small``.
        """
        # It looks like {"backbone": {"name": "small", ...}, "preprocess": {...}}.
        layout = architecture.backbone
        if not isinstance(layout, dict) or layout["backbone"]["name"] != "small":
            raise UserError("tiny's backbone must be the one named small.")
        _, embedding = recognizer.embed(torch.zeros(1, 3, recognizer.size, recognizer.size))
        backbone = layout["backbone"] | {"embedding": embedding.numel()}
        architecture = replace(architecture, backbone=layout | {"backbone": backbone})
        return starting_network(architecture, recognizer, own_classes)

    def __init__(self, inputs: ModelInputs, jitter: float, relations: float) -> None:
        super().__init__(inputs)
        self.jitter = jitter
        self.relations = relations
        draws = np.random.default_rng(self.seed).random(len(self.examples))
        # For a person with 40 images, each is used with a probability of 10 / 40.
        self.usable = draws * self.examples.images_of_person() < MAX_IMAGES_PER_PERSON

    def sample(self, row: int, rng: np.random.Generator) -> Sample:
        """Returns a row's face, slightly moved and perhaps mirrored."""
        return {"image": jittered_crop(self.examples.crops, row, self.crop_size, rng, self.jitter)}

    def loss(self, batch: Batch) -> Tensor:
        """Returns the batch's ``imitation_loss`` against the recogniser's embeddings."""
        return imitation_loss(self.network(batch.faces), batch.embedding, self.relations)
