"""SDD-FIQA (Ou et al., 2021): a good face's mated similarities lie far from its non-mated ones."""

from dataclasses import dataclass

import numpy as np

from fiqa_lab.config.options import Count
from fiqa_lab.metrics.comparisons import cosines
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.regressor import min_max


def wasserstein(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The area between two empirical distribution functions, for each row of [N, m] and [N, n]."""
    m, n = u.shape[1], v.shape[1]
    # Both quantile functions are constant between these points.
    edges = np.union1d(np.arange(m + 1) * n, np.arange(n + 1) * m)
    gaps = np.sort(u)[:, edges[:-1] // n] - np.sort(v)[:, edges[:-1] // m]
    return np.abs(gaps) @ np.diff(edges) / (m * n)


def _draw(count: int, choices: int, rows: int, rng: np.random.Generator) -> np.ndarray:
    """For each of ``rows``, up to ``count`` distinct numbers below ``choices``."""
    if choices <= count:
        return np.tile(np.arange(choices), (rows, 1))
    return np.stack([rng.choice(choices, count, replace=False) for _ in range(rows)])


def sdd_labels(
    unit: np.ndarray, person: np.ndarray, samples: int, repeats: int, rng: np.random.Generator
) -> np.ndarray:
    """Labels in 0..100. A person's only image gets none, but serves as a non-mated sample."""
    order = np.argsort(person, kind="stable")
    starts, sizes = np.unique(person[order], return_index=True, return_counts=True)[1:]
    distances = np.full((repeats, len(person)), np.nan)
    for start, size in zip(starts[sizes > 1], sizes[sizes > 1], strict=True):
        own = np.tile(np.arange(size), repeats)[:, None]
        mates = _draw(samples, size - 1, len(own), rng)
        others = _draw(samples, len(person) - size, len(own), rng)
        # Step over the image itself, and over its person's block.
        partners = start + mates + (mates >= own), others + size * (others >= start)
        mated, non_mated = (
            cosines(unit, np.repeat(order[start + own], p.shape[1]), order[p.ravel()]).reshape(
                p.shape
            )
            for p in partners
        )
        distances[:, order[start : start + size]] = wasserstein(mated, non_mated).reshape(
            repeats, -1
        )
    return 100 * np.mean([min_max(repeat) for repeat in distances], axis=0)


@dataclass
class SddLabeller:
    """Draws ``samples`` mated and non-mated partners for each image, ``repeats`` times over."""

    samples: Count = 24
    repeats: Count = 12
    ignores = ("views",)  # a view would count its own image among its mates

    def __call__(self, examples: Examples) -> np.ndarray:
        rng, sizes = np.random.default_rng(examples.options.seed), (self.samples, self.repeats)
        return examples.cached(
            lambda: sdd_labels(examples.unit, examples.person, *sizes, rng), "sdd", *sizes
        )
