"""Measures of recognisers and quality scorers as torchmetrics classes, for validation loops.

Each metric keeps the batches that ``update`` is given, and ``compute`` measures them all together.
It returns a float32 tensor, which is NaN if the data are too few to support the figure. No metric
is differentiable. A batch may be a tensor, a NumPy array, a list or a pandas column, and people,
groups and folds may be named by text.

Some metrics take *embeddings*, the vectors that a face recogniser computes for images. These
compare all pairs by cosine similarity, so their time grows with the square of the images. An
embedding that holds NaN is left out, as in a study.

A pair of images is *mated* if both show one person, and is accepted if its similarity lies above
the match threshold. The FMR (false match rate) is the share of non-mated pairs accepted, and the
FNMR (false non-match rate) is the share of mated pairs rejected. An error-versus-reject curve gives
the FNMR as more and more of the lowest-quality data is discarded.

The match threshold is set to give a target FMR or, if ``starting_fnmr`` is given, to give that FNMR
before anything is discarded. A *group* is a set of people to compare with others, such as women.
"""

from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from fiqa_lab.errors import UserError
from fiqa_lab.metrics import bias
from fiqa_lab.metrics.arrays import as_array, as_flags, as_labels, as_numbers, require_same_length
from fiqa_lab.metrics.comparisons import Comparisons, compare_all_pairs, unit_length
from fiqa_lab.metrics.erc import Curve, CurveCalculator
from fiqa_lab.metrics.support import MIN_IMAGES
from fiqa_lab.metrics.verification import OperatingPoint, fold_accuracy

#: Only the most similar non-mated pairs are stored: this many for each false match that the target
#: FMR allows. The surplus leaves enough to set the match threshold again after discarding.
KEPT_PER_FALSE_MATCH = 25
#: However low the target FMR is, there is room for this many non-mated pairs.
MIN_KEPT_PAIRS = 100_000
#: The inputs that name something, and so may be text.
LABEL_FIELDS = ("person", "group", "fold")
#: A metric's state must be tensors, so a label of text is kept as a row of this many bytes.
LABEL_BYTES = 256

#: One batch of an input: a tensor, or anything that NumPy can make an array of.
Values = Tensor | ArrayLike


class _BufferedMetric(Metric):
    """A metric that keeps every batch of its inputs, and measures them all at the end."""

    #: The names of the inputs, in the order in which ``update`` takes them.
    fields: tuple[str, ...]
    is_differentiable = False
    full_state_update = False

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name in self.fields:
            self.add_state(name, [], dist_reduce_fx="cat")

    def compute(self) -> Tensor:
        """Returns the measure of all batches since the last reset, as a float32 tensor."""
        inputs = [self._all_batches(name) for name in self.fields]
        # Apple's GPUs have no float64.
        return torch.tensor(self._measure(inputs), dtype=torch.float32, device=self.device)

    def _keep(self, *batches: Values) -> None:
        """Stores one batch of each of ``fields``."""
        tensors = {
            name: batch.detach() if isinstance(batch, Tensor) else self._as_tensor(batch, name)
            for name, batch in zip(self.fields, batches, strict=True)
        }
        require_same_length(**{name: torch.atleast_1d(each) for name, each in tensors.items()})
        for name, tensor in tensors.items():
            getattr(self, name).append(tensor)

    def _as_tensor(self, batch: Values, name: str) -> Tensor:
        """Returns a copy of a batch of the input ``name``, as a tensor on the metric's device."""
        if name in LABEL_FIELDS:
            array = as_labels(batch, name)
            if array.dtype.kind in "OUS":
                array = _text_as_bytes(array, name)
        elif name == "mated":
            array = as_flags(batch, name)
        else:
            array = as_numbers(batch, name)
        return torch.from_numpy(array.copy()).to(self.device)

    def _all_batches(self, name: str) -> np.ndarray:
        """Returns all the batches of an input. Labels of text become numbers, in sorted order."""
        array = as_array(dim_zero_cat(getattr(self, name)), name)
        if name in LABEL_FIELDS and array.ndim == 2:
            return np.unique(array, axis=0, return_inverse=True)[1]
        return array

    def _measure(self, inputs: list[np.ndarray]) -> float | np.ndarray:
        """Returns the measure, given one array with all the batches of each of ``fields``."""
        raise NotImplementedError


def _text_as_bytes(labels: np.ndarray, name: str) -> np.ndarray:
    """Returns each label in UTF-8 and padded with zeros, ``[labels, LABEL_BYTES]``."""
    encoded = np.strings.encode(labels.astype(str))
    if encoded.itemsize > LABEL_BYTES:
        raise UserError(f"A value of {name} is longer than {LABEL_BYTES} bytes. Use numbers.")
    return encoded.astype(f"S{LABEL_BYTES}").view(np.uint8).reshape(-1, LABEL_BYTES)


class _AllPairsMetric(_BufferedMetric):
    """A metric that compares every pair of embeddings, and sets a match threshold on them."""

    higher_is_better = False

    def __init__(
        self, fmr: float = 1e-3, starting_fnmr: float | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.operating = OperatingPoint(fmr, starting_fnmr)

    def _compare(
        self, embeddings: np.ndarray, person: np.ndarray, members: np.ndarray | None = None
    ) -> Comparisons:
        """Compares all pairs of the images marked in ``members``, or by default of all images."""
        unit = unit_length(embeddings)
        usable = np.isfinite(unit).all(1)
        members = usable if members is None else members & usable
        # n images make about n**2 / 2 pairs, of which the share `fmr` are false matches.
        needed = int(KEPT_PER_FALSE_MATCH * self.operating.fmr * members.sum() ** 2 / 2)
        keep = max(MIN_KEPT_PAIRS, needed)
        return compare_all_pairs(unit, pd.factorize(person)[0], members, keep)


class _CurveMetric(_AllPairsMetric):
    """A metric that is read off an error-versus-reject curve."""

    def __init__(
        self,
        limit: float = 0.2,
        convention: str = "fixed",
        *,
        fmr: float = 1e-3,
        starting_fnmr: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(fmr, starting_fnmr, **kwargs)
        self.limit = limit
        self.convention = convention

    def _curve(self, comparisons: Comparisons, quality: np.ndarray) -> Curve:
        """Returns the curve of the comparisons when images are discarded by ``quality``."""
        return CurveCalculator(comparisons, quality).curve(self.convention, self.operating)


class FoldAccuracy(_BufferedMetric):
    """Computes the cross-validated accuracy of telling mated pairs from non-mated ones.

    The pairs are divided into parts called *folds*. Each fold is classified with the match
    threshold that is most accurate on the other folds. The result is the mean accuracy, from 0 to
    1. It is NaN unless there are at least two folds, each with at least 20% mated and 20% non-mated
    pairs.

    Args:
        **kwargs: Settings of ``torchmetrics.Metric``.

    Example:
        >>> metric = FoldAccuracy()
        >>> similarity = torch.tensor([0.9, 0.1, 0.8, 0.6])
        >>> metric.update(similarity, torch.tensor([1, 0, 1, 0]), torch.tensor([1, 1, 2, 2]))
        >>> metric.compute()
        tensor(0.7500)
    """

    fields = ("similarity", "mated", "fold")
    higher_is_better = True

    def update(self, similarity: Values, mated: Values, fold: Values) -> None:
        """Adds a batch of ``N`` pairs.

        Args:
            similarity: Each pair's cosine similarity, ``[N]``. A pair with NaN is rejected.
            mated: True or 1 for a pair that shows one person, ``[N]``.
            fold: The number of each pair's fold, ``[N]``.
        """
        self._keep(similarity, mated, fold)

    def _measure(self, inputs: list[np.ndarray]) -> float:
        similarity, mated, fold = inputs
        return fold_accuracy(similarity, mated.astype(bool), fold)


class FNMRAtFMR(_AllPairsMetric):
    """Computes a recogniser's false non-match rate at a target false match rate.

    The result lies from 0 to 1, and lower is better. Setting the match threshold takes at least
    ``1 / (2 * fmr)`` non-mated pairs, such as 500 for an FMR of 0.001. With fewer, it is NaN.

    Args:
        fmr: The target FMR. The match threshold is the lowest one whose FMR does not exceed it.
        starting_fnmr: If given, the match threshold is set to give this FNMR instead.
        **kwargs: Settings of ``torchmetrics.Metric``.

    Example:
        >>> embeddings = torch.tensor([[1.0, 0.0], [1.0, 0.1], [0.0, 1.0], [-1.0, -0.2]])
        >>> metric = FNMRAtFMR(fmr=0.25)
        >>> metric.update(embeddings, person=torch.tensor([0, 0, 1, 1]))
        >>> metric.compute()
        tensor(0.5000)
    """

    fields = ("embeddings", "person")

    def update(self, embeddings: Values, person: Values) -> None:
        """Adds a batch of ``N`` images.

        Args:
            embeddings: The recogniser's embeddings, ``[N, dimensions]``. They need not be
                normalised.
            person: The name or number of each image's person, ``[N]``.
        """
        self._keep(embeddings, person)

    def _measure(self, inputs: list[np.ndarray]) -> float:
        embeddings, person = inputs
        comparisons = self._compare(embeddings, person)
        _, fnmr = comparisons.rates(self.operating.threshold(comparisons))
        return fnmr


class NormalizedAUC(_CurveMetric):
    """Computes AUC_N, the normalised area under a quality scorer's error-versus-reject curve.

    Image pairs are discarded one after another, the lowest-quality first, until the share ``limit``
    is gone. AUC_N is the average FNMR during that process, divided by the FNMR at the start:
    ``area / (starting FNMR * limit)``. So 1 means that discarding did not help, and 0.6 that errors
    were 40% lower on average. It is NaN if there is no error before discarding, or if there are too
    few pairs to set the match threshold.

    Args:
        limit: The discarded share at which the area ends.
        convention: How the curve is drawn. With ``fixed``, ``limit`` is a share of the mated pairs,
            and the match threshold is set once. With ``refit``, it is a share of all pairs, and the
            threshold is set again after each 5% of them. ``images`` is like ``refit``, but with a
            share of the images.
        fmr: The target FMR that sets the match threshold.
        starting_fnmr: If given, the match threshold is set instead to give this FNMR before
            anything is discarded. Only ``fixed`` is defined then.
        **kwargs: Settings of ``torchmetrics.Metric``.

    Example:
        Person 1's pair is the only error, and has the lowest quality. It is gone once half of the
        mated pairs are discarded, so the average FNMR is half of the starting FNMR.

        >>> embeddings = torch.tensor([[1.0, 0.0], [1.0, 0.1], [0.0, 1.0], [-1.0, -0.2]])
        >>> person = torch.tensor([0, 0, 1, 1])
        >>> metric = NormalizedAUC(limit=1.0, fmr=0.25)
        >>> metric.update(embeddings, person, quality=torch.tensor([0.9, 0.8, 0.7, 0.1]))
        >>> metric.compute()
        tensor(0.5000)
    """

    fields = ("embeddings", "person", "quality")

    def update(self, embeddings: Values, person: Values, quality: Values) -> None:
        """Adds a batch of ``N`` images.

        Args:
            embeddings: The recogniser's embeddings, ``[N, dimensions]``. They need not be
                normalised.
            person: The name or number of each image's person, ``[N]``.
            quality: Each image's quality score, where higher is better, ``[N]``. An image with
                NaN is discarded first.
        """
        self._keep(embeddings, person, quality)

    def _measure(self, inputs: list[np.ndarray]) -> float:
        embeddings, person, quality = inputs
        return self._curve(self._compare(embeddings, person), quality).auc_n(self.limit)


class PartialAUC(NormalizedAUC):
    """Computes pAUC, the area under a quality scorer's error-versus-reject curve up to ``limit``.

    Lower is better. The area is not normalised, so it also depends on how many errors the
    recogniser makes to begin with. The arguments and ``update`` are those of ``NormalizedAUC``.

    Example:
        >>> embeddings = torch.tensor([[1.0, 0.0], [1.0, 0.1], [0.0, 1.0], [-1.0, -0.2]])
        >>> person = torch.tensor([0, 0, 1, 1])
        >>> metric = PartialAUC(limit=1.0, fmr=0.25)
        >>> metric.update(embeddings, person, quality=torch.tensor([0.9, 0.8, 0.7, 0.1]))
        >>> metric.compute()
        tensor(0.2500)
    """

    def _measure(self, inputs: list[np.ndarray]) -> float:
        embeddings, person, quality = inputs
        return self._curve(self._compare(embeddings, person), quality).pauc(self.limit)


class RelativeBias(_CurveMetric):
    """Computes R_B, which compares how much one quality scorer helps different groups of people.

    AUC_N (see ``NormalizedAUC``) is the average FNMR while poor images are being discarded, divided
    by the FNMR at the start. An R_B of 0.2 means that a group's AUC_N is 20% above the best
    group's.

    ``R_B = AUC_N / (the lowest AUC_N of any group) - 1``, where each group's AUC_N comes from its
    own pairs and its own match threshold. The measure is from Babnik and Štruc, "Assessing Bias in
    Face Image Quality Assessment". The constructor's arguments are those of ``NormalizedAUC``.

    The result has one value for each group, in sorted order, and is 0 for the group that is
    served best. A group needs 20 wrongly rejected mated pairs, from at least 10 people. At a target
    FMR, it also needs enough non-mated pairs to expect 10 false matches. A group with less gets
    NaN, and all groups get NaN unless at least two have enough.
    """

    fields = ("embeddings", "person", "quality", "group")

    def update(self, embeddings: Values, person: Values, quality: Values, group: Values) -> None:
        """Adds a batch of ``N`` images.

        Args:
            embeddings: The recogniser's embeddings, ``[N, dimensions]``. They need not be
                normalised.
            person: The name or number of each image's person, ``[N]``.
            quality: Each image's quality score, where higher is better, ``[N]``.
            group: The name or number of each image's group, such as its sex, ``[N]``.
        """
        self._keep(embeddings, person, quality, group)

    def _measure(self, inputs: list[np.ndarray]) -> np.ndarray:
        embeddings, person, quality, group = inputs
        areas = []
        for number in np.unique(group):
            comparisons = self._compare(embeddings, person, group == number)
            if bias.why_auc_n_is_unsupported(comparisons, self.operating):
                areas.append(np.nan)
            else:
                areas.append(self._curve(comparisons, quality).auc_n(self.limit))
        return bias.relative_bias(np.array(areas))


class _GroupRankMetric(_BufferedMetric):
    """A metric that compares groups by the percentile ranks of their quality scores."""

    fields = ("quality", "group")

    def update(self, quality: Values, group: Values) -> None:
        """Adds a batch of ``N`` images.

        Args:
            quality: Each image's quality score, where higher is better, ``[N]``.
            group: The name or number of each image's group, such as its sex, ``[N]``.
        """
        self._keep(quality, group)

    def _ranks_by_group(self, quality: np.ndarray, group: np.ndarray) -> list[np.ndarray]:
        """Returns the percentile ranks, among all images, of each group that is large enough."""
        ranks = 100 * rankdata(quality) / len(quality)
        numbers, sizes = np.unique(group, return_counts=True)
        return [ranks[group == number] for number in numbers[sizes >= MIN_IMAGES]]


class SQFR(_GroupRankMetric):
    """Computes the sample quality fairness rate: how alike the groups' mean quality scores are.

    ``SQFR = 1 - G`` (Dörsch et al., 2024). ``G`` is the Gini coefficient of the groups' means, a
    measure of inequality that is 0 if all are equal. So an SQFR of 1 is fair, and lower is worse.
    Scores are first turned into percentile ranks, so that their scale does not matter.
    Groups of fewer than 5 images are left out, and the result is NaN unless two groups remain.

    Call ``update(quality, group)`` with each image's score and group number, both ``[N]``.

    Args:
        **kwargs: Settings of ``torchmetrics.Metric``.

    Example:
        >>> metric = SQFR()
        >>> metric.update(quality=torch.arange(10.0), group=torch.arange(10) // 5)
        >>> metric.compute()
        tensor(0.5455)
    """

    higher_is_better = True

    def _measure(self, inputs: list[np.ndarray]) -> float:
        return bias.sqfr([ranks.mean() for ranks in self._ranks_by_group(*inputs)])


class MeanDiscardGap(_GroupRankMetric):
    """Computes the largest gap between groups' discard rates, averaged over quality thresholds.

    A quality threshold discards the images that score below it. The gap is the highest share that
    any group loses, less the lowest share. The result lies from 0, which is fair, to 1 (Dörsch et
    al., 2024). Scores are first turned into percentile ranks, so that their scale does not matter.
    Groups of fewer than 5 images are left out, and the result is NaN unless two groups remain.

    Call ``update(quality, group)`` with each image's score and group number, both ``[N]``.

    Args:
        **kwargs: Settings of ``torchmetrics.Metric``.

    Example:
        >>> metric = MeanDiscardGap()
        >>> metric.update(quality=torch.arange(10.0), group=torch.arange(10) // 5)
        >>> metric.compute()
        tensor(0.5556)
    """

    higher_is_better = False

    def _measure(self, inputs: list[np.ndarray]) -> float:
        return bias.mean_discard_gap(self._ranks_by_group(*inputs))
