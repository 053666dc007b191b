"""Learning from mated pairs: the common ground of PFE, PCNet and LightQNet."""

from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import Model, ModelInputs


class Pairwise(Model):
    """Each sample is a face and any view of another image of its person."""

    def __init__(self, inputs: ModelInputs) -> None:
        super().__init__(inputs)
        examples = self.examples
        self.usable = examples.has_mate
        self.rows_of = pd.Series(examples.person).groupby(examples.person).indices

    def mate(self, row: int, rng: np.random.Generator) -> int:
        rows, source = self.rows_of[self.examples.person[row]], self.examples.source
        return int(rng.choice(rows[source[rows] != source[row]]))

    def sample(self, row: int, rng: np.random.Generator) -> dict[str, Any]:
        mate = self.mate(row, rng)
        return {"mate": mate, "image": np.stack([self.face(row, rng), self.face(mate, rng)])}

    def embeddings(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The recogniser's unit embeddings of both sides."""
        unit = self.examples.unit
        return self.look_up(unit, batch.row), self.look_up(unit, batch.extra["mate"])

    def similarity(self, batch: Batch) -> Tensor:
        first, second = self.embeddings(batch)
        return (first * second).sum(1)
