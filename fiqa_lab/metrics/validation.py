"""The measures as torchmetrics classes, for validation loops. All compare every pair."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.stats import rankdata
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from fiqa_lab.metrics import bias
from fiqa_lab.metrics.comparisons import Comparisons, all_pairs, unit_length
from fiqa_lab.metrics.erc import Curve, Rejection
from fiqa_lab.metrics.support import LEAST_IMAGES
from fiqa_lab.metrics.verification import OperatingPoint, fold_accuracy


class _Gathering(Metric):
    """Keeps the batches of each of ``fields``, and measures them all at the end."""

    fields: tuple[str, ...]
    is_differentiable = False
    full_state_update = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name in self.fields:
            self.add_state(name, [], dist_reduce_fx="cat")

    def update(self, *batches: Tensor) -> None:
        for name, batch in zip(self.fields, batches, strict=True):
            getattr(self, name).append(batch.detach())

    def compute(self) -> Tensor:
        arrays = (dim_zero_cat(getattr(self, name)).cpu().numpy() for name in self.fields)
        # Apple's GPUs have no float64.
        return torch.tensor(self.measure(*arrays), dtype=torch.float32, device=self.device)

    def measure(self, *arrays: Any) -> Any:
        raise NotImplementedError


class FoldAccuracy(_Gathering):
    """``update(similarity, mated, fold)``."""

    fields, higher_is_better = ("similarity", "mated", "fold"), True

    def measure(self, *arrays: Any) -> float:
        similarity, mated, fold = arrays
        return fold_accuracy(similarity, mated.astype(bool), fold)


class FNMRAtFMR(_Gathering):
    """``update(embeddings, person)``."""

    fields: tuple[str, ...] = ("embeddings", "person")
    higher_is_better = False

    def __init__(
        self, fmr: float = 1e-3, starting_fnmr: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.operating = OperatingPoint(fmr, starting_fnmr)

    def compare(
        self, embeddings: np.ndarray, person: np.ndarray, members: Any = None
    ) -> Comparisons:
        members = np.ones(len(person), bool) if members is None else members
        keep = max(100_000, int(25 * self.operating.fmr * members.sum() ** 2 / 2))
        return all_pairs(unit_length(embeddings), pd.factorize(person)[0], members, keep)

    def measure(self, *arrays: Any) -> Any:
        comparisons = self.compare(*arrays)
        return comparisons.rates(self.operating.threshold(comparisons))[1]


class NormalizedAUC(FNMRAtFMR):
    """AUC_N: ``update(embeddings, person, quality)``."""

    fields: tuple[str, ...] = ("embeddings", "person", "quality")

    def __init__(self, limit: float = 0.2, convention: str = "fixed", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.limit, self.convention = limit, convention

    def curve(self, comparisons: Comparisons, quality: np.ndarray) -> Curve:
        return Rejection(comparisons, quality).curve(self.convention, self.operating)

    def measure(self, *arrays: Any) -> Any:
        return self.curve(self.compare(*arrays[:2]), arrays[2]).auc_n(self.limit)


class PartialAUC(NormalizedAUC):
    """pAUC: ``update(embeddings, person, quality)``."""

    def measure(self, *arrays: Any) -> Any:
        return self.curve(self.compare(*arrays[:2]), arrays[2]).pauc(self.limit)


class RelativeBias(NormalizedAUC):
    """R_B for each group in rising order: ``update(embeddings, person, quality, group)``."""

    fields = ("embeddings", "person", "quality", "group")

    def measure(self, *arrays: Any) -> Any:
        embeddings, person, quality, group = arrays
        values = []
        for comparisons in (self.compare(embeddings, person, group == g) for g in np.unique(group)):
            undefined = bias.too_few(comparisons, self.operating)
            values.append(
                np.nan if undefined else self.curve(comparisons, quality).auc_n(self.limit)
            )
        return bias.relative_bias(np.array(values))


class SQFR(_Gathering):
    """On the groups' mean percentile ranks: ``update(quality, group)``."""

    fields, higher_is_better = ("quality", "group"), True

    def ranks(self, quality: np.ndarray, group: np.ndarray) -> list[np.ndarray]:
        """The percentile ranks of each group that has at least ``LEAST_IMAGES``."""
        ranks = 100 * rankdata(quality) / len(quality)
        labels, sizes = np.unique(group, return_counts=True)
        return [ranks[group == label] for label in labels[sizes >= LEAST_IMAGES]]

    def measure(self, *arrays: Any) -> float:
        return bias.sqfr([ranks.mean() for ranks in self.ranks(*arrays)])


class MeanDiscardGap(SQFR):
    """MDG on percentile ranks: ``update(quality, group)``."""

    higher_is_better = False

    def measure(self, *arrays: Any) -> float:
        return bias.mean_discard_gap(self.ranks(*arrays))
