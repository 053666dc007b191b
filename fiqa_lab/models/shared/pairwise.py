"""The base of methods that learn from mated pairs, which are two images of the same person.

A recogniser (a face recognition network) gives each face an embedding vector. If the two embeddings
of a mated pair are far apart, at least one of the faces is poor, so these methods need no quality
labels. ``pfe.py``, ``pcnet.py`` and ``lightqnet.py`` build on this.
"""

import numpy as np
import pandas as pd
from torch import Tensor

from fiqa_lab.models.loading import Batch, Sample
from fiqa_lab.models.model import Model, ModelInputs


class PairwiseModel(Model):
    """A model whose every sample is a mated pair. A subclass supplies ``loss``.

    In a batch of B pairs, ``batch.faces`` holds 2B faces, with the two of each pair next to each
    other. ``batch.row`` says where each pair's first face is in ``examples``, the table of training
    faces. ``batch.extra["mate"]`` says where its second face, the mate, is. People with a single
    image are left out.
    """

    reads_embeddings = True

    def __init__(self, inputs: ModelInputs) -> None:
        super().__init__(inputs)
        person = self.examples.person
        self.usable &= self.examples.has_mate  # marks the rows that training may draw
        self._rows_of_person = pd.Series(person).groupby(person).indices

    def draw_mate(self, row: int, rng: np.random.Generator) -> int:
        """Returns a random row that shows another image of this row's person.

        The table may also hold degraded copies of the images, and ``source`` gives each row's
        original. The mate may be such a copy, but never shares its original with ``row``.
        """
        source = self.examples.source
        same_person = self._rows_of_person[self.examples.person[row]]
        other_images = same_person[source[same_person] != source[row]]
        return int(rng.choice(other_images))

    def draw_group(self, row: int, count: int, rng: np.random.Generator) -> list[int]:
        """Returns ``count`` rows of one person: this row, a mate, and then random others.

        A row is repeated only if the person has fewer than ``count`` rows.
        """
        pair = [row, self.draw_mate(row, rng)]
        others = np.setdiff1d(self._rows_of_person[self.examples.person[row]], pair)
        return np.resize([*pair, *rng.permutation(others)[:count]], count).tolist()

    def sample(self, row: int, rng: np.random.Generator) -> Sample:
        """Returns a row's face and a random mate's, ``[2, size, size, 3]``, and the mate's row."""
        mate = self.draw_mate(row, rng)
        faces = [self.augmented_crop(row, rng), self.augmented_crop(mate, rng)]
        return {"mate": mate, "image": np.stack(faces)}

    def pair_embeddings(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Returns the recogniser's embeddings of the first faces and of their mates.

        Both tensors are ``[B, D]``, and every embedding is scaled to unit length.
        """
        unit = self.examples.unit  # every training face's embedding, computed in advance
        return self.look_up(unit, batch.row), self.look_up(unit, batch.extra["mate"])

    def pair_similarity(self, batch: Batch) -> Tensor:
        """Returns the cosine between the recogniser's two embeddings of each pair, ``[B]``."""
        first, second = self.pair_embeddings(batch)
        return (first * second).sum(1)
