"""Swift: a small network that rates a face as it would be once aligned, and says why it is poor.

It fits the labels of ``swift_labels.py``, and what each fault costs by ``costs.py``. Neither the
crop's geometry nor a slight change of colour moves a label. While it learns, it also predicts the
recognisers' embeddings, which keeps it from memorising the labels of so few faces.
"""

from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn

from fiqa_lab.core.reasons import REASONS
from fiqa_lab.models.loading import Batch
from fiqa_lab.models.model import ModelInputs
from fiqa_lab.models.regressor import Loss, Regressor
from fiqa_lab.models.shared.costs import costs_of
from fiqa_lab.models.shared.misalign import jittered
from fiqa_lab.nets.heads import ReasonHead

MOST_PER_PERSON = 15  # images' worth of draws
IMITATED = 128  # principal components of the embeddings
POOR = -1.5  # deviations


def recoloured(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    saturation, brightness, *tint = rng.standard_normal(5, "f4")
    grey = crop.mean(2, "f4", keepdims=True)
    gain = np.exp(0.08 * brightness + 0.04 * np.array(tint))
    return ((grey + (crop - grey) * np.exp(0.25 * saturation)) * gain).clip(0, 255).astype("u1")


def cost_loss(logarithms: Tensor, costs: Tensor, trust: Tensor) -> Tensor:
    """Poisson's likelihood, under which a face's costs compete as classes do."""
    each = nn.functional.poisson_nll_loss(logarithms, costs, reduction="none")
    return (trust * (each - costs + torch.xlogy(costs, costs))).sum(1).mean()


class Swift(Regressor):
    """A regressor with its own draws and crops, and with costs if its head is ``reasons``.

    Args:
        clean_share: Of the draws. The fine differences among clean faces are the hardest to learn.
        focus: How many times more often again the poor faces are drawn.
        reasons: The weight of the costs' loss.
        imitation: That of the embeddings'.
    """

    ignores = ("mirror", "degrade")

    def __init__(
        self,
        inputs: ModelInputs,
        loss: Loss,
        standardise: bool,
        clean_share: float,
        focus: float,
        reasons: float,
        imitation: float,
    ) -> None:
        super().__init__(inputs, loss, standardise)
        examples, self.reasons = self.examples, reasons
        clean = np.nan_to_num(self.labels[examples.source])
        sizes = np.bincount(examples.person[examples.clean])[examples.person]
        self.weights = np.minimum(1, MOST_PER_PERSON / sizes) * (
            1 + focus * expit(2 * (POOR - clean))
        )
        if views := self.sampling.views:
            self.weights *= np.where(examples.clean, clean_share, (1 - clean_share) / views)

        self.costs = costs_of(examples, self.labels)
        # A face that is poor for no known cause may well be blurred or covered in truth.
        explained = (clean + self.costs[:, REASONS.index("pose")] > -1)[:, None]
        self.trust = np.where((self.costs > 0) | explained, 1, 0.2)

        unit = np.hstack([each.unit for each in examples.by_recognizer()])
        axes = np.linalg.eigh(np.cov(unit[examples.clean].T))[1][:, -IMITATED:]
        self.imitated, self.imitation = (
            (unit - unit[examples.clean].mean(0)) @ axes.astype("f4"),
            imitation,
        )
        self.imitator = nn.Linear(self.network.widths()[0], axes.shape[1])

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        for layer in self.network.modules():
            if isinstance(layer, nn.BatchNorm2d) and not layer.weight.requires_grad:
                layer.eval()

    def sample(self, row: int, rng: np.random.Generator) -> dict[str, Any]:
        amount, boxed = [(0.35, False), (1.0, False), (0.5, True)][
            rng.choice(3, p=[0.62, 0.08, 0.3])
        ]
        crop = jittered(self.examples.crops, row, self.network.size, rng, amount, boxed)
        return {"image": recoloured(crop, rng)}

    def loss(self, batch: Batch) -> Tensor:
        features, embedding = self.network.embed(batch.faces)
        loss = self.criterion(self.network.rate(features, embedding), batch.label).mean()
        imitated = self.imitator(features.flatten(1)), self.look_up(self.imitated, batch.row)
        loss = loss + self.imitation * (1 - nn.functional.cosine_similarity(*imitated)).mean()
        if isinstance(head := self.network.head, ReasonHead):
            costs, trust = (self.look_up(table, batch.row) for table in (self.costs, self.trust))
            loss = loss + self.reasons * cost_loss(head.costs(embedding), costs, trust)
        return loss
