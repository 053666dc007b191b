"""Computes the training labels of SDD-FIQA (Ou et al., 2021), a method that rates face images.

Its idea is that a good image is far more similar to other images of the same person than to images
of other people.

SDD stands for similarity distribution distance. The similarity of two faces is the cosine between
the embedding vectors that a face recognition network gives them. Each image is compared with some
other images of its person (mated) and with some images of other people (non-mated)::

    distance = Wasserstein distance(mated similarities, non-mated similarities)
    label    = the distance scaled to 0..100 over the data set, averaged over several draws

The Wasserstein distance says how far apart two sets of numbers lie. A *draw* is one random choice
of the images to compare with, which are called *partners*. The model ``Regressor`` learns to
predict the labels, by the smooth L1 loss.

The code is written from the authors' description. Their script cannot handle a person with a single
image, whereas we leave that image unlabelled. By default (the set of settings named ``laptop``),
training is a short run for a CPU, in which only the network's last layers learn.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fiqa_lab.config.options import WholeFromOne
from fiqa_lab.metrics.comparisons import PAIRS_PER_BLOCK, cosines
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.regressor import min_max_scaled

#: The embeddings may lie on disk. They are read in one pass for about this many non-mated pairs.
PAIRS_PER_PASS = 1_000_000


class _Draws(NamedTuple):
    """All the draws for one person's n images. In the last two arrays, each row is one draw.

    Attributes:
        images: The rows of the person's images, ``[n]``. Draw d is for image ``d % n``.
        mates: The mated partners, as indices into ``images``, ``[repeats * n, partners]``.
        others: The rows of the non-mated partners, ``[repeats * n, partners]``.
    """

    images: np.ndarray
    mates: np.ndarray
    others: np.ndarray


def wasserstein(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Returns the Wasserstein distance between each row of ``u`` and that row of ``v``, ``[N]``.

    Each row is a sample of numbers: ``u`` is ``[N, m]`` and ``v`` is ``[N, n]``. If m equals n, the
    distance is the mean gap between the two sorted samples, element by element. In general, it is
    the area between their quantile functions.

    Example:
        >>> wasserstein(np.array([[0.0, 1.0]]), np.array([[2.0, 3.0]])).tolist()
        [2.0]
    """
    m = u.shape[1]
    n = v.shape[1]
    # Lay each sorted sample along a line of length m * n, so that each value of u covers n units
    # and each value of v covers m. An edge is a point at which either value changes. For m = 2 and
    # n = 3, the edges are 0, 2, 3, 4 and 6:
    #     u0 u0 u0 u1 u1 u1
    #     v0 v0 v1 v1 v2 v2
    # The result is the mean gap between the two lines. Each stretch between two edges has one gap,
    # which is weighted by the stretch's length.
    edges = np.union1d(np.arange(m + 1) * n, np.arange(n + 1) * m)
    gaps = np.sort(u)[:, edges[:-1] // n] - np.sort(v)[:, edges[:-1] // m]
    return np.abs(gaps) @ np.diff(edges) / (m * n)


def sdd_labels(
    unit: np.ndarray, person: np.ndarray, samples: int, repeats: int, rng: np.random.Generator
) -> np.ndarray:
    """Returns each image's label in 0..100, ``[N]``.

    A person's only image gets NaN, but is still drawn as a non-mated partner for others.

    Args:
        unit: The embeddings, scaled to unit length, ``[N, D]``.
        person: The number of each image's person, ``[N]``.
        samples: Each draw takes up to this many mated partners, and up to this many non-mated ones.
        repeats: How many draws are averaged.
        rng: The source of the draws.
    """
    distances = np.full((repeats, len(person)), np.nan)
    for people in _draws_in_passes(person, samples, repeats, rng):
        own_units = [unit[draws.images] for draws in people]
        non_mated = _non_mated_similarities(unit, own_units, people)
        for draws, own_unit, to_others in zip(people, own_units, non_mated, strict=True):
            to_mates = cosines(own_unit, _images_drawn_for(draws, draws.mates), draws.mates.ravel())
            distance = wasserstein(to_mates.reshape(draws.mates.shape), to_others)
            distances[:, draws.images] = distance.reshape(repeats, -1)
    for repeat in distances:
        repeat[:] = min_max_scaled(repeat)
    return 100 * distances.mean(0)


def _draws_in_passes(
    person: np.ndarray, samples: int, repeats: int, rng: np.random.Generator
) -> Iterator[list[_Draws]]:
    """Yields the draws of everyone who has several images, ``PAIRS_PER_PASS`` pairs at a time."""
    # Sorting by person puts each person's images in one block. A "place" is an index into this
    # sorted order, and a "mate" is another image of the same person.
    order = np.argsort(person, kind="stable")
    _, starts, sizes = np.unique(person[order], return_index=True, return_counts=True)
    people: list[_Draws] = []
    pairs = 0
    for start, size in zip(starts[sizes > 1], sizes[sizes > 1], strict=True):
        # Each of this person's images gets ``repeats`` draws. Below, each row is one draw.
        place_in_block = np.tile(np.arange(size), repeats)[:, None]
        draws = len(place_in_block)
        # An image must not be its own mate. So numbers are drawn below size - 1, and those at or
        # above the image's own place get 1 added. In a block of four, the image at place 1 draws
        # from [0, 1, 2], which becomes [0, 2, 3].
        mates = _draw_distinct(samples, size - 1, draws, rng)
        mates = np.where(mates >= place_in_block, mates + 1, mates)
        # Other people's images are drawn in the same way, skipping this person's whole block.
        others = _draw_distinct(samples, len(person) - size, draws, rng)
        other_places = np.where(others >= start, others + size, others)
        people.append(_Draws(order[start : start + size], mates, order[other_places]))
        pairs += others.size
        if pairs >= PAIRS_PER_PASS:
            yield people
            people = []
            pairs = 0
    if people:
        yield people


def _images_drawn_for(draws: _Draws, partners: np.ndarray) -> np.ndarray:
    """Returns, for each of ``partners.ravel()``, the index in ``draws.images`` of its image."""
    return np.repeat(np.arange(len(partners)) % len(draws.images), partners.shape[1])


def _non_mated_similarities(
    unit: np.ndarray, own_units: list[np.ndarray], people: list[_Draws]
) -> list[np.ndarray]:
    """Returns each person's cosines with their non-mated partners, in the shape of ``others``.

    The partners lie all over ``unit``, so they are visited in the order of their rows.

    Args:
        unit: Every image's embedding at unit length, ``[N, D]``.
        own_units: For each person, the rows of ``unit`` that are their own images.
        people: Each person's draws.
    """
    own_unit = np.concatenate(own_units)
    starts = np.cumsum([0, *map(len, own_units[:-1])])
    images = np.concatenate(
        [
            start + _images_drawn_for(draws, draws.others)
            for start, draws in zip(starts, people, strict=True)
        ]
    )
    partners = np.concatenate([draws.others.ravel() for draws in people])
    similarity = np.empty(len(partners), unit.dtype)
    for pairs in np.array_split(np.argsort(partners), len(partners) // PAIRS_PER_BLOCK + 1):
        similarity[pairs] = np.einsum("ij,ij->i", own_unit[images[pairs]], unit[partners[pairs]])
    by_person = np.split(
        similarity, np.cumsum([draws.others.size for draws in people[:-1]], dtype=int)
    )
    return [
        values.reshape(draws.others.shape) for values, draws in zip(by_person, people, strict=True)
    ]


def _draw_distinct(count: int, limit: int, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Returns an array of ``draws`` rows, each with ``count`` distinct numbers below ``limit``.

    If there are not more than ``count`` such numbers, each row holds all of them.
    """
    if limit <= count:
        return np.tile(np.arange(limit), (draws, 1))
    return np.stack([rng.choice(limit, count, replace=False) for _ in range(draws)])


@dataclass
class SddLabeller:
    """A callable that gives each training face its SDD-FIQA label.

    Attributes:
        samples: Each draw takes up to this many mated partners, and up to this many non-mated ones.
        repeats: How many draws are averaged.
    """

    samples: WholeFromOne = 24
    repeats: WholeFromOne = 12
    # ``ignores`` lists the shared training settings that do not apply, and setting one is an error.
    # ``model.views`` adds degraded copies of the images. Such a copy would be compared with its own
    # original, as if that were another image of the person.
    ignores = ("views",)
    reads_embeddings = True

    def __call__(self, examples: Examples) -> np.ndarray:
        """Returns each face's label in 0..100 or NaN, ``[N]``. The labels are cached on disk."""

        def compute_labels() -> np.ndarray:
            rng = np.random.default_rng(examples.options.seed)
            return sdd_labels(examples.unit, examples.person, self.samples, self.repeats, rng)

        return examples.cached(compute_labels, "sdd", self.samples, self.repeats)
