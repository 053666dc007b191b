"""Measures how near each face lies to its person's other faces, and predicts that from one image.

A recogniser (a face recognition network) turns a face into a feature map, and that into a vector,
the embedding. The embeddings of one person's images scatter around one direction, the person's
*centre*. A face's *nearness* is its cosine with that centre, and a better face has a higher one.

A *row* is one of the N training faces. It is either an original image or a *view*, which is a copy
of an image with simulated damage.
"""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from fiqa_lab.metrics.comparisons import cosines
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.shared.unpooled import with_unpooled_maps
from fiqa_lab.nets.engine import to_tensor
from fiqa_lab.pipeline.disk_array import row_blocks, row_norms, sums_by_group
from fiqa_lab.pipeline.photos import progress_bar

MAX_FITTED_IMAGES = 8000  # the ridge regression's memory grows with the square of this number
FOLDS = 5  # into which the people are divided for cross-validation
MIN_MEAN_SIMILARITY = 0.05  # keeps ``nearness`` from dividing by nearly 0
FEATURE_BATCH_SIZE = 32  # faces
MAX_COMPARED_PAIRS = 20_000  # by ``likeness_of_mates``


def nearness(unit: np.ndarray, person: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Estimates each row's cosine with its person's true centre, ``[N]``.

    The centre itself is unknown. So this assumes that the similarity (cosine) of two images of one
    person is the product of their two nearnesses, and works backwards:

    1. Say that a person's images have a mean similarity of 0.64 to each other. As 0.8 * 0.8 = 0.64,
       a typical one of them has a nearness of 0.8.
    2. Say that one row has a mean similarity of 0.4 to the person's other images. Its own nearness
       is then 0.4 / 0.8 = 0.5.

    The result is NaN for a person with a single image.

    Args:
        unit: The embeddings, scaled to unit length, ``[N, D]``.
        person: For each row, an integer that identifies its person, ``[N]``.
        source: The row of the undegraded image that each row shows, ``[N]``.
    """
    clean = source == np.arange(len(source))  # an original image is its own source
    image_counts = np.bincount(person[clean])
    # Only people with several images get a sum of their embeddings, as there may be millions of
    # others. Those all have the place -1, where the sum stays 0.
    has_mates = image_counts > 1
    place = np.where(has_mates, has_mates.cumsum() - 1, -1)[person]
    sums = sums_by_group(unit, np.where(clean, place, -1), has_mates.sum() + 1)
    other_counts = np.where(has_mates, image_counts - 1, np.nan)[person]
    # Each row's mean similarity to its person's other images, [N]: the 0.4 of the example.
    row_similarity = np.empty(len(unit))
    for rows in row_blocks(len(unit)):
        # A view is not compared with its own original.
        sum_of_others = sums[place[rows]] - unit[source[rows]]
        row_similarity[rows] = np.einsum("ij,ij->i", unit[rows], sum_of_others) / other_counts[rows]
    # The mean of that over each person's original images, [people]: the 0.64 of the example.
    person_similarity = np.bincount(person[clean], row_similarity[clean]) / image_counts
    return row_similarity / np.sqrt(person_similarity.clip(MIN_MEAN_SIMILARITY))[person]


def likeness_of_mates(unit: np.ndarray, person: np.ndarray, rows: np.ndarray) -> float:
    """Returns how alike one person's images are: 0 if as alike as strangers', and 1 if the same.

    It is measured on random pairs of ``rows``, and is NaN unless they show two people or more, one
    of them twice. The other arguments are those of ``nearness``.
    """
    shuffled = np.random.default_rng(0).permutation(rows)
    by_person = shuffled[np.argsort(person[shuffled], kind="stable")]

    def mean_cosine(ordered: np.ndarray, are_mates: bool) -> float:
        """Compares neighbours in that order that show the same person, or else different people."""
        first = ordered[:-1]
        second = ordered[1:]
        pairs = np.flatnonzero((person[first] == person[second]) == are_mates)[:MAX_COMPARED_PAIRS]
        return cosines(unit, first[pairs], second[pairs]).mean() if len(pairs) else np.nan

    of_strangers = mean_cosine(shuffled, are_mates=False)
    return float((mean_cosine(by_person, are_mates=True) - of_strangers) / (1 - of_strangers))


def ridge_regression(
    features: Tensor, labels: Tensor, fold: Tensor, strength: float
) -> tuple[Tensor, Tensor]:
    """Fits a ridge regression without an intercept, and cross-validates it.

    It is solved in the dual form, with an N x N matrix, as there may be more features than rows.

    Args:
        features: The inputs with their mean subtracted, ``[N, F]``.
        labels: The targets with their mean subtracted, ``[N]``.
        fold: The number of each row's fold, ``[N]``.
        strength: The penalty on the weights. It is multiplied by the mean squared norm of the rows
            of ``features``, so that it does not depend on their scale.

    Returns:
        The weights, ``[F]``, and each row's prediction by a fit to the other folds alone, ``[N]``.
    """
    # One name holds each of these large matrices in turn, so that the one before it is freed.
    matrix = features @ features.T
    matrix.diagonal().add_(strength * matrix.diagonal().mean())
    matrix = torch.linalg.cholesky(matrix)
    inverse = torch.cholesky_inverse(matrix, out=matrix)
    dual_weights = inverse @ labels
    cross_validated = labels.clone()
    for number in fold.unique():
        rows = fold == number
        # A standard identity of ridge regression gives the errors that a fit to the other folds
        # would make on these rows. So no fold needs a new fit.
        errors = torch.linalg.solve(inverse[rows][:, rows], dual_weights[rows])
        cross_validated[rows] -= errors  # prediction = label - error
    return features.T @ dual_weights, cross_validated


def predict_nearness(
    examples: Examples, target: np.ndarray, fit_on: np.ndarray, ridge: float
) -> np.ndarray:
    """Returns each undegraded image's nearness as predicted from that image alone.

    Each recogniser gives two predictors: a ridge regression on its feature map, and the length
    of its embedding. The result is their weighted sum. The weights of that sum are fitted to
    cross-validated predictions, so a regression that has only memorised its training images
    gets a weight near 0.

    Args:
        examples: The table of training faces.
        target: Each row's measured nearness, ``[N]``.
        fit_on: A mask of the images that may be fitted to, ``[N]``.
        ridge: The strength of the ridge regressions' penalty.
    """
    rng = np.random.default_rng(examples.options.seed)
    fitted_rows = rng.permutation(np.flatnonzero(fit_on))[:MAX_FITTED_IMAGES]
    fold_of_person = torch.from_numpy(rng.permutation(examples.person.max() + 1) % FOLDS)
    fold = fold_of_person[examples.person[fitted_rows]]
    mean_target = target[fitted_rows].mean()
    centred_target = torch.from_numpy(target[fitted_rows] - mean_target).float()

    predictors = []  # each has a value for every image
    cross_validated = []  # the same predictors, for the fitted rows as if they were unseen
    for table in examples.by_recognizer():
        from_maps, from_other_folds = _regress_on_feature_maps(
            table, fitted_rows, centred_target, fold, ridge
        )
        length = row_norms(table.embeddings)[examples.clean]
        centred_length = length - length[fitted_rows].mean()
        predictors += [from_maps, centred_length]
        cross_validated += [from_other_folds, centred_length[fitted_rows]]
    # nnls is least squares in which no weight may be negative.
    weights, _ = nnls(np.transpose(cross_validated), centred_target.numpy())
    return weights @ predictors + mean_target


def _regress_on_feature_maps(
    examples: Examples, fitted_rows: np.ndarray, centred_target: Tensor, fold: Tensor, ridge: float
) -> tuple[np.ndarray, np.ndarray]:
    """Fits a ridge regression from one recogniser's feature maps to the fitted rows' target.

    Returns:
        Its prediction for every undegraded image, and its cross-validated prediction for each
        of ``fitted_rows``.
    """
    maps = _stacked(_feature_maps(examples, fitted_rows), len(fitted_rows))
    mean_map = maps.mean(0)
    maps -= mean_map
    weights, cross_validated = ridge_regression(maps, centred_target, fold, ridge)

    prediction = np.zeros(examples.clean.sum())
    prediction[fitted_rows] = maps @ weights
    # The other images' maps are large, and are never all in memory at once.
    other_rows = np.setdiff1d(np.flatnonzero(examples.clean), fitted_rows)
    if len(other_rows):  # There may be none if nobody is held out.
        batches = ((batch - mean_map) @ weights for batch in _feature_maps(examples, other_rows))
        prediction[other_rows] = _stacked(batches, len(other_rows))
    return prediction, cross_validated.numpy()


def _stacked(batches: Iterator[Tensor], count: int) -> Tensor:
    """Joins batches that have ``count`` rows in all, in half the memory of ``torch.cat``."""
    first = next(batches)
    whole = first.new_empty((count, *first.shape[1:]))
    start = 0
    for batch in chain([first], batches):
        whole[start : start + len(batch)] = batch
        start += len(batch)
    return whole


def _feature_maps(examples: Examples, rows: np.ndarray) -> Iterator[Tensor]:
    """Yields the recogniser's flattened feature maps of these rows, in batches of ``[B, F]``.

    Each is the sum of the maps of the face and of its mirror image.
    """
    recognizer = with_unpooled_maps(examples.recognizer)
    batches = np.array_split(rows, math.ceil(len(rows) / FEATURE_BATCH_SIZE))
    for batch_rows in progress_bar(batches, "Feature maps", " batches"):
        faces = to_tensor([examples.crops(row, recognizer.size) for row in batch_rows], "cpu")
        maps, _ = recognizer.embed(faces)
        mirrored_maps, _ = recognizer.embed(faces.flip(3))
        yield (maps + mirrored_maps).flatten(1)
