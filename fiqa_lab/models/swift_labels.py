"""Swift's labels: how near a face lies to its person's centre, for any number of recognisers.

That is known only where a person has several images, and is noisy there. So what the recognisers
show of one image alone is fitted to it, and the fit labels every face. A degraded view's label is
its image's, lowered by how far the fault moved the embeddings.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from fiqa_lab.config.options import Positive
from fiqa_lab.data.pairs import draw_per_person
from fiqa_lab.models.examples import Examples
from fiqa_lab.nets.engine import to_tensor
from fiqa_lab.pipeline.photos import progress

MOST_FITTED = 8000  # images in the ridge regression, whose kernel is square in their number
FOLDS = 5


def nearness(unit: np.ndarray, person: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Each row's cosine to its person's true centre; NaN for a person's only image.

    If two images' similarity is the product of their cosines to the centre, that is the row's mean
    similarity to the person's other images, over the root of the person's mean.
    """
    clean = source == np.arange(len(source))
    sums = np.zeros((person.max() + 1, unit.shape[1]), "f4")
    np.add.at(sums, person[clean], unit[clean])
    sizes = np.bincount(person[clean])
    others = np.where(sizes > 1, sizes - 1, np.nan)[person]
    mated = np.einsum("ij,ij->i", unit, sums[person] - unit[source]) / others
    usual = np.bincount(person[clean], mated[clean]) / sizes
    return mated / np.sqrt(usual.clip(0.05))[person]


def ridge(features: Tensor, labels: Tensor, fold: Tensor, strength: float) -> tuple[Tensor, Tensor]:
    """Weights for centred features and labels, and each row's fit by the other folds alone.

    ``strength`` is relative to the features' mean squared length.
    """
    kernel = features @ features.T
    damping = strength * kernel.diagonal().mean() * torch.eye(len(kernel))
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel + damping))
    dual, unseen = inverse @ labels, labels.clone()
    for rows in (fold == each for each in fold.unique()):
        unseen[rows] -= torch.linalg.solve(inverse[rows][:, rows], dual[rows])
    return features.T @ dual, unseen


def compressed(quality: np.ndarray) -> np.ndarray:
    """Among hopeless faces, order matters little."""
    return np.where(quality < 0, 5 * np.arcsinh(quality / 5), quality)


@dataclass
class SwiftLabeller:
    """Labels in deviations of the first data set's clean faces.

    Attributes:
        ridge: Smooths the fit.
        own_share: How much of a face's own nearness stays in its label, beside the fit.
        first_weight: How many times as much the first recogniser counts as each of the others.
    """

    ridge: Positive
    own_share: float
    first_weight: Positive
    combines_recognizers = True

    def __call__(self, examples: Examples) -> np.ndarray:
        teachers, source = examples.by_recognizer(), examples.source
        first = examples.clean & (examples.part == examples.part.min())
        near = np.array([nearness(each.unit, examples.person, source) for each in teachers])
        shares = np.r_[self.first_weight, np.ones(len(teachers) - 1)]
        target = shares @ (near / np.nanstd(near[:, examples.clean], 1, keepdims=True))
        known = examples.clean & ~examples.held_out & np.isfinite(target)
        known[known] = draw_per_person(examples.person[known], 25, examples.options.seed)

        fit = examples.cached(
            lambda: self._fit(examples, target, known), "swift fit", self.ridge, shares.tolist()
        )
        own = np.nan_to_num(target[examples.clean] - fit)
        quality = (fit + self.own_share * own)[source]

        moved = np.array([1 - np.einsum("ij,ij->i", e.unit, e.unit[source]) for e in teachers]).T
        moved = np.c_[moved, moved**2]
        if (views := known[source] & ~examples.clean).any():
            quality -= moved @ nnls(moved[views], (target[source] - target)[views])[0]
        return compressed((quality - quality[first].mean()) / quality[first].std())

    def _fit(self, examples: Examples, target: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Each recogniser offers a ridge regression on its feature map, and its norm.

        They are weighed on people whom the regressions did not see, so a useless one gets nothing.
        """
        rng = np.random.default_rng(examples.options.seed)
        fitted = rng.permutation(np.flatnonzero(known))[:MOST_FITTED]
        rest = np.setdiff1d(np.flatnonzero(examples.clean), fitted)
        fold = torch.from_numpy(rng.permutation(examples.person.max() + 1) % FOLDS)
        labels = torch.from_numpy(target[fitted] - target[fitted].mean()).float()
        offers, unseen = [], []
        for teacher in examples.by_recognizer():
            maps = torch.cat(list(_feature_maps(teacher, fitted)))
            maps -= (centre := maps.mean(0))
            weights, by_others = ridge(maps, labels, fold[examples.person[fitted]], self.ridge)
            offer = np.zeros(examples.clean.sum())
            offer[fitted] = maps @ weights
            offer[rest] = torch.cat([(m - centre) @ weights for m in _feature_maps(teacher, rest)])
            norm = np.linalg.norm(teacher.embeddings[examples.clean], axis=1)
            offers += [offer, norm := norm - norm[fitted].mean()]
            unseen += [by_others.numpy(), norm[fitted]]
        return nnls(np.transpose(unseen), labels.numpy())[0] @ offers + target[fitted].mean()


def _feature_maps(examples: Examples, rows: np.ndarray) -> Iterator[Tensor]:
    """Summed over each face and its mirror image."""
    recognizer = examples.recognizer
    for part in progress(np.array_split(rows, -(-len(rows) // 32)), "Teachers", " batches"):
        x = to_tensor([examples.crops(row, recognizer.size) for row in part], "cpu")
        yield (recognizer.embed(x)[0] + recognizer.embed(x.flip(3))[0]).flatten(1)
