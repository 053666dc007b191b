"""SDD-FIQA (Ou et al., 2021): a good face is far more like its own person than like other people.

SDD stands for similarity distribution distance. The similarity of two faces is the cosine between
the embedding vectors that a face recognition network gives them. Each image is compared with some
other images of its person (mated) and with some images of other people (non-mated)::

    distance = Wasserstein distance(mated similarities, non-mated similarities)
    label    = the distance scaled to 0..100 over the data set, averaged over several draws

This module holds only the labels, and ``Regressor`` fits them by the smooth L1 loss.

It is written from the authors' description. Their script stops at a person with a single image,
whereas we leave that image unlabelled. The preset ``laptop`` is a shorter run, in which only the
network's last layers learn.
"""

from dataclasses import dataclass

import numpy as np

from fiqa_lab.config.options import WholeFromOne
from fiqa_lab.metrics.comparisons import cosines
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.regressor import min_max_scaled


def wasserstein(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Returns the Wasserstein distance between each row of ``u`` and that row of ``v``, ``[N]``.

    Each row is a sample of numbers: ``u`` is ``[N, m]`` and ``v`` is ``[N, n]``. The distance is
    the area between the two samples' quantile functions.

    Example:
        >>> wasserstein(np.array([[0.0, 1.0]]), np.array([[2.0, 3.0]])).tolist()
        [2.0]
    """
    m = u.shape[1]
    n = v.shape[1]
    # The quantile functions step at multiples of 1/m and of 1/n, so both are constant between
    # these edges, which are counted in units of 1/(m * n).
    edges = np.union1d(np.arange(m + 1) * n, np.arange(n + 1) * m)
    gaps = np.sort(u)[:, edges[:-1] // n] - np.sort(v)[:, edges[:-1] // m]
    return np.abs(gaps) @ np.diff(edges) / (m * n)


def sdd_labels(
    unit: np.ndarray, person: np.ndarray, samples: int, repeats: int, rng: np.random.Generator
) -> np.ndarray:
    """Returns each image's label in 0..100, ``[N]``.

    A person's only image gets NaN, but is still drawn as a non-mated partner for others.

    Args:
        unit: The embeddings at length 1, ``[N, D]``.
        person: The number of each image's person, ``[N]``.
        samples: The most mated partners, and the most non-mated ones, in each draw.
        repeats: How many draws are averaged.
        rng: The source of the draws.
    """
    # In this order, each person's images form one block. A "place" is an index into the order.
    order = np.argsort(person, kind="stable")
    _, starts, sizes = np.unique(person[order], return_index=True, return_counts=True)
    distances = np.full((repeats, len(person)), np.nan)
    for start, size in zip(starts[sizes > 1], sizes[sizes > 1], strict=True):
        # There is one draw for each repeat of each of this person's images.
        place_in_block = np.tile(np.arange(size), repeats)[:, None]
        draws = len(place_in_block)
        # Mates are drawn from one place fewer than the block has, and then step over the image.
        mates = _draw_distinct(samples, size - 1, draws, rng)
        mate_places = start + np.where(mates >= place_in_block, mates + 1, mates)
        # Other people's images are drawn likewise, and step over the whole block.
        others = _draw_distinct(samples, len(person) - size, draws, rng)
        other_places = np.where(others >= start, others + size, others)

        images = order[start + place_in_block]
        mated = _similarities(unit, images, order[mate_places])
        non_mated = _similarities(unit, images, order[other_places])
        block = order[start : start + size]
        distances[:, block] = wasserstein(mated, non_mated).reshape(repeats, -1)
    return 100 * np.mean([min_max_scaled(repeat) for repeat in distances], axis=0)


def _draw_distinct(count: int, limit: int, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Returns ``draws`` rows of ``count`` distinct numbers below ``limit``, or of all, if fewer."""
    if limit <= count:
        return np.tile(np.arange(limit), (draws, 1))
    return np.stack([rng.choice(limit, count, replace=False) for _ in range(draws)])


def _similarities(unit: np.ndarray, images: np.ndarray, partners: np.ndarray) -> np.ndarray:
    """Returns the cosine of each of ``images``, ``[n, 1]``, with its partners, ``[n, k]``."""
    repeated_images = np.repeat(images, partners.shape[1])
    return cosines(unit, repeated_images, partners.ravel()).reshape(partners.shape)


@dataclass
class SddLabeller:
    """The labeller that gives each training face its SDD-FIQA label.

    Attributes:
        samples: The most mated partners, and the most non-mated ones, in each draw.
        repeats: How many draws are averaged.
    """

    samples: WholeFromOne = 24
    repeats: WholeFromOne = 12
    # This shared setting is refused: a degraded copy would count its own image among its mates.
    ignores = ("views",)

    def __call__(self, examples: Examples) -> np.ndarray:
        """Returns each row's label in 0..100 or NaN, ``[N]``. The labels are cached on disk."""

        def compute_labels() -> np.ndarray:
            rng = np.random.default_rng(examples.options.seed)
            return sdd_labels(examples.unit, examples.person, self.samples, self.repeats, rng)

        return examples.cached(compute_labels, "sdd", self.samples, self.repeats)
