"""Quality heads: the last layers of a network that gives one quality score for each face.

A head follows a backbone, the body of the network. For each face, the backbone gives a feature map
and an embedding (a vector, not yet scaled to unit length). Most heads use only one of the two, but
all have the same interface, so that they can be swapped:

- The constructor takes ``features``, the number of values in one face's feature map, and
  ``embedding``, the number of values in its embedding.
- ``forward`` takes the feature maps, ``[N, ...]``, and the embeddings, ``[N, D]``, and returns the
  scores, ``[N]``.

Each head's docstring names the quality methods that use it. Their training code is in ``models/``.
"""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from fiqa_lab.core.reasons import REASONS
from fiqa_lab.errors import UserError, unknown_name_error


class MapHead(nn.Sequential):
    """A PReLU and a linear layer on the whole feature map, as in SDD-FIQA."""

    def __init__(self, features: int, embedding: int, dropout: float = 0.5) -> None:
        super().__init__(
            nn.Flatten(), nn.PReLU(features), nn.Dropout(dropout), nn.Linear(features, 1)
        )

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:  # type: ignore[override]
        """Returns the scores of the feature maps."""
        return super().forward(features)[:, 0]


class LinearHead(nn.Linear):
    """One linear layer on the embedding, as in CR-FIQA, DifFIQA(R) and RankIQA."""

    def __init__(self, features: int, embedding: int) -> None:
        super().__init__(embedding, 1)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:  # type: ignore[override]
        """Returns the scores of the embeddings."""
        return super().forward(embedding)[:, 0]


class ProbabilityHead(LinearHead):
    """One linear layer on the embedding and then a sigmoid, as in LightQNet."""

    def logits(self, features: Tensor, embedding: Tensor) -> Tensor:
        """Returns the values before the sigmoid, from which a loss is computed more exactly."""
        return super().forward(features, embedding)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:  # type: ignore[override]
        """Returns the scores of the embeddings, from 0 to 1."""
        return self.logits(features, embedding).float().sigmoid()


class ReasonHead(nn.Module):
    """The head of our quality method Swift, which gives a score and also says why a face is poor.

    For each of its reasons, such as blur or noise, it predicts a cost, which says how serious that
    fault is.

    Args:
        reasons: The faults whose costs it predicts, from ``REASONS``. A checkpoint stores the list.

    Attributes:
        costs: Maps embeddings to the logarithms of the costs, ``[N, faults]``, in the order of
            ``reasons``.
        score: Maps embeddings to scores, ``[N, 1]``.
    """

    #: Each cost's logarithm starts near this. It is low, as each fault is absent from most faces.
    INITIAL_LOG_COST = -2

    def __init__(self, features: int, embedding: int, reasons: Sequence[str] = REASONS) -> None:
        super().__init__()
        if isinstance(reasons, str) or not reasons or len(set(reasons)) < len(reasons):
            raise UserError("A head's reasons must be a list without repeats, such as [blur,pose].")
        for reason in reasons:
            if reason not in REASONS:
                raise unknown_name_error("reason", reason, REASONS)
        self.reasons = tuple(reasons)
        self.costs = nn.Sequential(nn.Hardswish(), nn.Linear(embedding, len(reasons)))
        self.score = nn.Linear(embedding, 1)
        linear_bias = self.costs.get_parameter("1.bias")
        nn.init.constant_(linear_bias, self.INITIAL_LOG_COST)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        """Returns the scores of the embeddings. For the costs, call ``costs``."""
        return self.score(embedding)[:, 0]

    def square_cost(self, reason: str, unchanged: float) -> None:
        """Changes the weights so that a reason's cost c becomes ``c * c / unchanged``."""
        row = self.reasons.index(reason)
        weight, bias = self.costs.parameters()
        weight.data[row] *= 2  # They give the cost's logarithm.
        bias.data[row] = 2 * bias.data[row] - math.log(unchanged)


class MLPHead(nn.Module):
    """Two linear layers on the embedding, with a GELU between them, as in eDifFIQA."""

    HIDDEN_WIDTH = 1024

    def __init__(self, features: int, embedding: int) -> None:
        super().__init__()
        self.l1 = nn.Linear(embedding, self.HIDDEN_WIDTH)
        self.l2 = nn.Linear(self.HIDDEN_WIDTH, 1)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        """Returns the scores of the embeddings."""
        return self.l2(nn.functional.gelu(self.l1(embedding)))[:, 0]


class NormHead(nn.Module):
    """A head without weights, which takes the embedding's norm as the score, as in MagFace."""

    def __init__(self, features: int, embedding: int) -> None:
        super().__init__()

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        """Returns the norm of each embedding."""
        return embedding.norm(dim=1)


class LengthLayer(nn.Module):
    """Lengthens or shortens each embedding, by a factor that it predicts from the feature map.

    It is no head, but the last layer of the embedding, in our variant of MagFace. Cosines between
    embeddings do not depend on it. Before training, the factor is 1 for every face.
    """

    def __init__(self, features: int, embedding: int) -> None:
        super().__init__()
        # Backbones' maps differ tenfold in scale. Once standardised, all suit one learning rate.
        self.statistics = nn.BatchNorm1d(features, affine=False, momentum=None)
        self.log_factor = MapHead(features, embedding)
        for parameter in self.log_factor[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        """Returns the embeddings, ``[N, D]``, at their new lengths."""
        values = features.flatten(1)
        statistics = self.statistics
        if self.training and len(values) > 1:
            statistics(values.detach())  # This only updates the running means and variances.
        # Unlike a batch's own statistics, the running ones also serve for small batches.
        standardised = nn.functional.batch_norm(
            values, statistics.running_mean, statistics.running_var
        )
        log_factor = self.log_factor(standardised, embedding)
        return embedding * log_factor.exp()[:, None]


class UncertaintyHead(nn.Module):
    """The head of PFE (probabilistic face embeddings), which predicts an embedding's uncertainty.

    PFE treats a face's unit-length embedding as the mean of a Gaussian. From the feature map, this
    head predicts that Gaussian's variance in each dimension. The smaller the variances are, the
    higher the score.
    """

    def __init__(self, features: int, embedding: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Flatten(),
            nn.Dropout(dropout),
            nn.Linear(features, embedding),
            nn.BatchNorm1d(embedding),
            nn.ReLU(),
            nn.Linear(embedding, embedding),
        )

    def log_variance(self, features: Tensor) -> Tensor:
        """Returns the logarithm of each dimension's variance, ``[N, D]``."""
        return self.layers(features)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        """Returns each face's score: the mean of ``1 / standard deviation`` over the dimensions."""
        return (-0.5 * self.log_variance(features)).exp().mean(1)
