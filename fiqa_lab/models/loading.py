"""Batches whose order and augmentation follow from the seed and the epoch alone.

Each sample gets its own generator, so draws differ between workers and epochs, and a resumed run
sees what an unbroken one would have.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import Dataset, Sampler

from fiqa_lab.data.degrade import generator

Key = tuple[int, int, int]  # epoch, position in it, and row
Sample = Callable[[int, np.random.Generator], dict[str, Any]]


@dataclass
class Order(Sampler[Key]):
    """One process's share of each epoch.

    Attributes:
        length: Samples per epoch over all processes. Rows repeat only once all have had a turn.
        weights: Draws rows with these probabilities instead.
    """

    rows: np.ndarray
    length: int
    seed: int
    rank: int = 0
    processes: int = 1
    weights: np.ndarray | None = None
    epoch: int = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.length // self.processes

    def __iter__(self) -> Iterator[Key]:
        positions = np.arange(len(self)) * self.processes + self.rank
        if self.weights is None:
            turns, places = np.divmod(self.epoch * self.length + positions, len(self.rows))
            orders = {t: generator(self.seed, int(t)).permutation(self.rows) for t in set(turns)}
            rows = [orders[turn][place] for turn, place in zip(turns, places, strict=True)]
        else:
            drawn = generator(self.seed, self.epoch).choice(self.rows, self.length, p=self.weights)
            rows = list(drawn[positions])
        return ((self.epoch, int(at), int(row)) for at, row in zip(positions, rows, strict=True))


@dataclass
class Samples(Dataset[dict[str, Any]]):
    sample: Sample
    seed: int

    def __getitem__(self, key: Key) -> dict[str, Any]:
        return {"row": key[2]} | self.sample(key[2], generator(self.seed, key))


def balancing_weights(labels: np.ndarray, bins: int = 10) -> np.ndarray:
    """Probabilities under which each tenth of the labels' range is drawn equally often."""
    which = np.digitize(labels, np.histogram_bin_edges(labels, bins)[1:-1])
    weights = 1 / np.bincount(which)[which]
    return weights / weights.sum()
