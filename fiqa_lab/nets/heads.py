"""Quality heads. Each reads a backbone's feature map or its raw embedding, and gives [N]."""

from torch import Tensor, nn

from fiqa_lab.core.reasons import REASONS


class MapHead(nn.Sequential):
    """SDD-FIQA's head, on the whole feature map."""

    def __init__(self, features: int, embedding: int, dropout: float = 0.5) -> None:
        super().__init__(
            nn.Flatten(), nn.PReLU(features), nn.Dropout(dropout), nn.Linear(features, 1)
        )

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(features)[:, 0]


class LinearHead(nn.Linear):
    """The head of CR-FIQA, DifFIQA(R) and RankIQA."""

    def __init__(self, features: int, embedding: int) -> None:
        super().__init__(embedding, 1)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(embedding)[:, 0]


class ReasonHead(nn.Module):
    """Swift's head: a score, and the logarithm of what each of ``REASONS`` costs the face."""

    def __init__(self, features: int, embedding: int) -> None:
        super().__init__()
        self.costs = nn.Sequential(nn.Hardswish(), nn.Linear(embedding, len(REASONS)))
        self.score = nn.Linear(embedding, 1)
        nn.init.constant_(self.costs.get_parameter("1.bias"), -2)  # most faces have no such fault

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        return self.score(embedding)[:, 0]


class MLPHead(nn.Module):
    """eDifFIQA's head."""

    def __init__(self, features: int, embedding: int) -> None:
        super().__init__()
        self.l1, self.l2 = nn.Linear(embedding, 1024), nn.Linear(1024, 1)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        return self.l2(nn.functional.gelu(self.l1(embedding)))[:, 0]


class NormHead(nn.Module):
    """MagFace's quality: the embedding's length."""

    def __init__(self, features: int, embedding: int) -> None:
        super().__init__()

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        return embedding.norm(dim=1)


class UncertaintyHead(nn.Module):
    """PFE's head: a variance for each dimension of the unit embedding."""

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
        return self.layers(features)

    def forward(self, features: Tensor, embedding: Tensor) -> Tensor:
        # The inverse of the harmonic mean of the standard deviations.
        return (-0.5 * self.log_variance(features)).exp().mean(1)
