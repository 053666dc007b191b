"""Turns the rows of ``Examples``, the table of training faces, into batches.

A *sample* is the dictionary that ``Model.sample`` returns for one row. It holds the face's pixels
after random augmentation, and anything else that the model needs. A row's *label* is the quality
that the model should predict.

The order of the rows and every random augmentation follow from the seed and the epoch alone. Each
sample gets a random generator of its own. So its augmentation differs from epoch to epoch, does not
depend on the worker that loads it, and is the same in a resumed run as in an unbroken one.
"""

import gc
import shutil
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler, default_collate, get_worker_info

from fiqa_lab.core.graph import available_cores
from fiqa_lab.core.seeding import seeded_generator
from fiqa_lab.errors import UserError
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.shared.settings import Sampling

CAN_FORK = sys.platform == "linux"  # Windows cannot, and on macOS a forked process may crash
#: The most workers that ``workers=auto`` gives one training process.
MAX_AUTO_WORKERS = 8
#: Worker processes hand their batches over in this folder, which Docker limits to 64 MB by default.
SHARED_MEMORY_FOLDER = Path("/dev/shm")
SHARED_BYTES_PER_WORKER = 128 * 2**20  # room for three batches of 512 pairs of faces
MAX_VALIDATION_BATCH_SIZE = 32  # rows
#: Validation samples are seeded with this in place of the epoch, so they are the same every time.
VALIDATION_EPOCH = -1

#: Names one sample: the epoch, the sample's position in that epoch, and its row. The key's ``repr``
#: seeds the sample's random generator, so it must stay a plain tuple of Python integers.
SampleKey = tuple[int, int, int]
#: What a batch holds of one row, by name. The pixels are under ``image``.
Sample = dict[str, ArrayLike]
#: Makes the sample of a row, with a random generator for its augmentation.
SampleMaker = Callable[[int, np.random.Generator], Sample]


@dataclass
class Batch:
    """A batch of B training examples, which is what a model's method ``loss`` receives.

    Pass ``faces`` to the network: it holds the pixels of ``image`` as RGB in 0..1.

    Attributes:
        image: The faces as RGB bytes, ``[B, size, size, 3]``. If the model's ``sample`` gives
            several faces for one example, there are more dimensions, as in
            ``[B, 2, size, size, 3]`` for pairs.
        row: Each example's row in ``Examples``, ``[B]``.
        label: Each example's label, ``[B]``. Higher is better, and a missing label is NaN.
        person: The number of each example's person, ``[B]``.
        read_embedding: Returns the value of ``embedding``. It is ``None`` while the batch is on its
            way from a worker process.
        groups: For each attribute of people, such as sex, the group of each example, ``[B]``.
            Groups are numbered in the order of their names, so ``groups["sex"]`` holds 0 for female
            and 1 for male, or -1 where the sex is unknown.
        extra: Whatever the model's ``sample`` gave besides ``image``, stacked, by name.
    """

    image: Tensor
    row: Tensor
    label: Tensor
    person: Tensor
    read_embedding: Callable[[], Tensor] | None
    groups: dict[str, Tensor]
    extra: dict[str, Tensor]

    @property
    def faces(self) -> Tensor:
        """The images as networks take them: RGB in 0..1, ``[B, 3, size, size]``.

        If each example has several faces, they follow one another, so B pairs give 2B faces.
        """
        return as_network_input(self.image)

    @cached_property
    def embedding(self) -> Tensor:
        """The recogniser's (the face recognition network's) vector for each face, ``[B, D]``.

        It is not scaled to unit length. It is that of the face as it is in ``Examples``, so the
        augmentation in ``sample`` does not affect it.
        """
        assert self.read_embedding
        return self.read_embedding().to(self.row.device)

    def select(self, mask: Tensor) -> "Batch":
        """Returns a batch of the examples for which ``mask``, of shape ``[B]``, is true."""
        return Batch(
            image=self.image[mask],
            row=self.row[mask],
            label=self.label[mask],
            person=self.person[mask],
            read_embedding=lambda: self.embedding[mask],
            groups={name: values[mask] for name, values in self.groups.items()},
            extra={name: values[mask] for name, values in self.extra.items()},
        )


def as_network_input(pixels: Tensor) -> Tensor:
    """Converts bytes of shape ``[..., H, W, 3]`` to floats in 0..1 of shape ``[N, 3, H, W]``."""
    return pixels.flatten(0, -4).permute(0, 3, 1, 2) / 255


@dataclass
class EpochOrder(Sampler[SampleKey]):
    """A sampler that yields a ``SampleKey`` for each sample that one process loads in an epoch.

    The rows form an endless stream of one shuffle after another, and each epoch takes the next
    ``length`` of them. So even with short epochs, no row repeats until all have had a turn. With 10
    rows and a length of 4, the third epoch takes the last 2 rows of the first shuffle and the first
    2 of the second.

    Attributes:
        rows: The rows to draw from.
        length: The number of samples in an epoch, over all processes.
        seed: Decides the shuffles.
        rank: This process's number, from 0. The processes take samples in turn.
        processes: The number of training processes.
        probabilities: If given, each sample is instead drawn independently, with these
            probabilities for ``rows``.
        epoch: The current epoch, from 0.
    """

    rows: np.ndarray
    length: int
    seed: int
    rank: int = 0
    processes: int = 1
    probabilities: np.ndarray | None = None
    epoch: int = 0

    def set_epoch(self, epoch: int) -> None:
        """Moves on to an epoch. Lightning calls this as each one starts."""
        self.epoch = epoch

    def __len__(self) -> int:
        return self.length // self.processes

    def __iter__(self) -> Iterator[SampleKey]:
        if self.probabilities is None:
            rows = self._shuffled_rows()
        else:
            rng = seeded_generator(self.seed, self.epoch)
            rows = rng.choice(self.rows, self.length, p=self.probabilities)
        positions = range(self.rank, len(self) * self.processes, self.processes)
        return ((self.epoch, position, int(rows[position])) for position in positions)

    def _shuffled_rows(self) -> np.ndarray:
        """Returns this epoch's stretch of the stream of shuffles, ``[length]``."""
        number, start = divmod(int(self.epoch * self.length), len(self.rows))
        rows = np.empty(self.length, self.rows.dtype)
        filled = 0
        while filled < self.length:
            shuffle = seeded_generator(self.seed, number).permutation(self.rows)
            taken = shuffle[start : start + self.length - filled]
            rows[filled : filled + len(taken)] = taken
            filled += len(taken)
            number += 1
            start = 0
        return rows


@dataclass
class SeededSamples(Dataset[Sample]):
    """A PyTorch data set that makes each sample with a random generator seeded by its key.

    Attributes:
        make_sample: Makes the sample of a row. The row itself is added under ``row``.
        seed: The run's seed.
        threads: How many threads make a batch's samples, or 0 to make them in the calling thread.
            Threads stand in for worker processes where those cannot be forked.
    """

    make_sample: SampleMaker
    seed: int
    threads: int = 0

    def __getitem__(self, key: SampleKey) -> Sample:
        _, _, row = key
        return {"row": row, **self.make_sample(row, seeded_generator(self.seed, key))}

    def __getitems__(self, keys: list[SampleKey]) -> list[Sample]:
        """Returns all the samples of a batch. PyTorch's loader prefers this to ``__getitem__``."""
        if not self.threads:
            return [self[key] for key in keys]
        with ThreadPoolExecutor(self.threads) as pool:
            return list(pool.map(self.__getitem__, keys))


def balancing_probabilities(labels: np.ndarray, bins: int = 10) -> np.ndarray:
    """Returns a probability of drawing each label, such that rare values come up more often.

    The labels' range is cut into ``bins`` equal parts, and each part that holds any label gets the
    same total probability.

    Example:
        >>> balancing_probabilities(np.array([0.0, 0.0, 1.0])).tolist()
        [0.25, 0.25, 0.5]
    """
    inner_edges = np.histogram_bin_edges(labels, bins)[1:-1]
    bin_of_label = np.digitize(labels, inner_edges)
    weights = 1 / np.bincount(bin_of_label)[bin_of_label]
    return weights / weights.sum()


def loader_workers(workers: int | str, trainings: int) -> tuple[int, int]:
    """Returns how many processes, and how many threads, load one training process's batches.

    One of the two is 0. With ``auto``, there is a worker for each of the training's cores but one,
    up to ``MAX_AUTO_WORKERS``. They are then threads if processes would run out of shared memory.

    Args:
        workers: The setting ``workers``.
        trainings: How many training processes share this machine's cores, one for each device.
    """
    if isinstance(workers, int):
        return (workers, 0) if CAN_FORK else (0, workers)
    count = int(np.clip(available_cores() // trainings - 1, 1, MAX_AUTO_WORKERS))
    if CAN_FORK and SHARED_MEMORY_FOLDER.is_dir():
        free_bytes = shutil.disk_usage(SHARED_MEMORY_FOLDER).free
        if free_bytes >= count * trainings * SHARED_BYTES_PER_WORKER:
            return count, 0
    return 0, count


@dataclass(eq=False)
class FaceDataModule(LightningDataModule):
    """Gives Lightning the training batches, and validation batches of the held-out people.

    Attributes:
        examples: The table of faces, with N rows.
        labels: Each row's label, ``[N]``.
        usable: A mask of the rows that the model can learn from, ``[N]``.
        make_sample: Makes the sample of a row.
        sampling: The settings that describe the batches.
        draw_weights: A weight for each row, ``[N]``. A row with twice the weight is drawn twice as
            often, and ``None`` draws all rows equally. The weights are ignored if
            ``sampling.balanced`` asks to draw evenly across the labels' range.
    """

    examples: Examples
    labels: np.ndarray
    usable: np.ndarray
    make_sample: SampleMaker
    sampling: Sampling
    draw_weights: np.ndarray | None = None

    def __post_init__(self) -> None:
        super().__init__()  # a dataclass does not call its base class's constructor

    def train_dataloader(self) -> DataLoader:
        """Returns a loader of this process's share of the usable rows that are not held out.

        Raises:
            UserError: If there are fewer than two such rows for each process.
        """
        assert self.trainer
        processes = self.trainer.world_size
        rows = np.flatnonzero(self.usable & ~self.examples.held_out)
        if len(rows) < 2 * processes:
            raise UserError(f"Only {len(rows)} images are left for this model to learn from.")
        order = EpochOrder(
            rows,
            length=self.sampling.epoch_size or len(rows),
            seed=self.examples.options.seed,
            rank=self.trainer.global_rank,
            processes=processes,
            probabilities=self._draw_probabilities(rows),
        )
        # `sampling.batch_size` is the total over all processes.
        batch_size = max(1, self.sampling.batch_size // processes)
        # A last, smaller batch might hold a single sample, which batch norm cannot train on.
        return self._loader(order, min(batch_size, len(order)), drop_last=True)

    def _draw_probabilities(self, rows: np.ndarray) -> np.ndarray | None:
        """Returns the probability of drawing each of these rows, or ``None`` to shuffle them."""
        if self.sampling.balanced:
            return balancing_probabilities(np.nan_to_num(self.labels[rows]))
        if self.draw_weights is not None:
            return self.draw_weights[rows] / self.draw_weights[rows].sum()
        return None

    def val_dataloader(self) -> DataLoader:
        """Returns a loader of the held-out faces.

        With several GPUs, every process validates on all of these faces. Dividing the faces equally
        among the processes would mean repeating some, which would bias the results.
        """
        rows = self.examples.validation_rows()[: self.sampling.validation_size]
        keys = [(VALIDATION_EPOCH, 0, int(row)) for row in rows]
        batch_size = min(MAX_VALIDATION_BATCH_SIZE, self.sampling.batch_size)
        return self._loader(keys, batch_size, drop_last=False)

    def collate(self, samples: list[Sample]) -> Batch:
        """Stacks samples into a batch, and adds their labels, people, embeddings and groups."""
        examples = self.examples
        stacked = default_collate(samples)
        rows = stacked.pop("row").numpy()
        image = stacked.pop("image")
        return Batch(
            image=image,
            row=torch.from_numpy(rows),
            label=torch.from_numpy(self.labels[rows].astype(np.float32)),
            person=torch.from_numpy(examples.person[rows]),
            read_embedding=None if get_worker_info() else partial(self._embeddings, rows),
            groups={name: torch.from_numpy(group[rows]) for name, group in examples.groups.items()},
            extra=stacked,
        )

    def on_before_batch_transfer(self, batch: Batch, dataloader_idx: int) -> Batch:
        """Lets a batch from a worker read its embeddings, which only this process can compute."""
        return replace(batch, read_embedding=partial(self._embeddings, batch.row.numpy()))

    def _embeddings(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self.examples.embeddings[rows])

    def _loader(
        self, keys: EpochOrder | list[SampleKey], batch_size: int, drop_last: bool
    ) -> DataLoader:
        """Returns a loader of the samples with these keys, with processes or threads as workers."""
        options = self.examples.options
        processes, threads = loader_workers(
            options.workers, self.trainer.num_devices if self.trainer else 1
        )
        if processes:
            # Whatever a sample computes on first use, such as the embeddings, is computed now. The
            # workers then share it, and need not each compute it in every epoch.
            _, _, row = next(iter(keys))
            self.make_sample(row, seeded_generator(options.seed))
        return DataLoader(
            SeededSamples(self.make_sample, options.seed, threads),
            batch_size,
            sampler=keys,
            num_workers=processes,
            collate_fn=self.collate,
            drop_last=drop_last,
            # Without a generator of its own, the loader would draw from PyTorch's global one, and
            # so change the random masks of dropout.
            generator=torch.Generator(),
            # The workers need the decoded images and the networks, which cannot be pickled. Forked
            # workers inherit them without pickling.
            multiprocessing_context="fork" if processes else None,
            # A worker shares each page of memory with this process until it writes to it. The
            # garbage collector writes to every object that it visits, so it is kept off them.
            worker_init_fn=lambda _: gc.freeze(),
        )
