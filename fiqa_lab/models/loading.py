"""Batches whose order and augmentation follow from the seed and the epoch alone.

Each sample gets its own generator, so draws differ between workers and epochs, and a resumed run
sees what an unbroken one would have.
"""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler, default_collate

from fiqa_lab.core.seeding import generator
from fiqa_lab.errors import UserError
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.shared.recipe import Sampling

CAN_FORK = sys.platform == "linux"  # Windows cannot, and on macOS a forked process may crash
Key = tuple[int, int, int]  # epoch, position in it, and row
Sample = Callable[[int, np.random.Generator], dict[str, Any]]


@dataclass
class Batch:
    """Examples, with all that is known of them.

    Attributes:
        image: RGB bytes, [N, ..., size, size, 3].
        embedding: The recogniser's raw embeddings.
        groups: For each attribute, the place of each label in sorted order, or -1.
        extra: Whatever else the model's ``sample`` gave.
    """

    image: Tensor
    row: Tensor
    label: Tensor
    person: Tensor
    embedding: Tensor
    groups: dict[str, Tensor]
    extra: dict[str, Tensor]

    @property
    def faces(self) -> Tensor:
        """The images as networks take them: RGB in 0..1, [all of them, 3, size, size]."""
        return as_faces(self.image)

    def select(self, marks: Tensor) -> "Batch":
        def chosen(x: Any) -> Any:
            return {k: v[marks] for k, v in x.items()} if isinstance(x, dict) else x[marks]

        return Batch(*map(chosen, vars(self).values()))


def as_faces(pixels: Tensor) -> Tensor:
    return pixels.flatten(0, -4).permute(0, 3, 1, 2) / 255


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
    """``threads`` stand in for worker processes where those cannot be forked."""

    sample: Sample
    seed: int
    threads: int = 0

    def __getitem__(self, key: Key) -> dict[str, Any]:
        return {"row": key[2]} | self.sample(key[2], generator(self.seed, key))

    def __getitems__(self, keys: list[Key]) -> list[dict[str, Any]]:
        if not self.threads:
            return [self[key] for key in keys]
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(self.__getitem__, keys))


def balancing_weights(labels: np.ndarray, bins: int = 10) -> np.ndarray:
    """Probabilities under which each tenth of the labels' range is drawn equally often."""
    which = np.digitize(labels, np.histogram_bin_edges(labels, bins)[1:-1])
    weights = 1 / np.bincount(which)[which]
    return weights / weights.sum()


@dataclass(eq=False)
class FaceData(LightningDataModule):
    """Batches of the ``usable`` examples, each made by ``sample``."""

    examples: Examples
    labels: np.ndarray
    usable: np.ndarray
    sample: Sample
    sampling: Sampling
    weights: np.ndarray | None = None

    def __post_init__(self) -> None:
        super().__init__()

    def train_dataloader(self) -> DataLoader:
        assert self.trainer
        rows, sampling = np.flatnonzero(self.usable & ~self.examples.held_out), self.sampling
        rank, processes = self.trainer.global_rank, self.trainer.world_size
        if len(rows) < 2 * processes:
            raise UserError(f"Only {len(rows)} images are left for this model to learn from.")
        seed = self.examples.options.seed
        order = Order(rows, sampling.epoch_size or len(rows), seed, rank, processes)
        if sampling.balanced:
            order.weights = balancing_weights(np.nan_to_num(self.labels[rows]))
        elif self.weights is not None:
            order.weights = self.weights[rows] / self.weights[rows].sum()
        # The recipe's batch is shared among processes, and batch norm cannot take a rest of one.
        size = min(max(1, sampling.batch_size // processes), len(order))
        return self._loader(order, size, drop_last=True)

    def val_dataloader(self) -> DataLoader:
        """Every process validates on everything: shares would have to be padded with repeats."""
        rows = self.examples.validation_rows()[: self.sampling.validation_size]
        keys = [(-1, 0, int(row)) for row in rows]
        return self._loader(keys, min(32, self.sampling.batch_size), drop_last=False)

    def collate(self, samples: list[dict[str, Any]]) -> Batch:
        extra, examples = default_collate(samples), self.examples
        rows = extra.pop("row").numpy()
        known = (
            rows,
            self.labels[rows].astype("f4"),
            examples.person[rows],
            examples.embeddings[rows],
        )
        groups = {
            name: torch.from_numpy(numbers[rows]) for name, numbers in examples.groups.items()
        }
        row, label, person, embedding = map(torch.from_numpy, known)
        return Batch(extra.pop("image"), row, label, person, embedding, groups, extra)

    def _loader(self, keys: Any, size: int, drop_last: bool) -> DataLoader:
        options = self.examples.options
        processes = options.workers if CAN_FORK else 0
        return DataLoader(
            Samples(self.sample, options.seed, threads=options.workers - processes),
            size,
            sampler=keys,
            num_workers=processes,
            collate_fn=self.collate,
            drop_last=drop_last,
            generator=torch.Generator(),  # or starting an epoch would shift the dropout's draws
            # Workers inherit the decoded data and the networks, which could not be pickled.
            multiprocessing_context="fork" if processes else None,
        )
