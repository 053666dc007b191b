"""Streams a data set's images: hashed first, then decoded once, a few batches ahead."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from tqdm import tqdm

from fiqa_lab.core.media.images import BATCH_PIXELS, BadImage, decode, open_photo
from fiqa_lab.core.media.photo import Photo
from fiqa_lab.core.seeding import content_hash
from fiqa_lab.data.dataset import Dataset

THREADS = min(8, os.cpu_count() or 1)


class PhotoBatch:
    """Decoded images by row, and what the stages share while they work on them."""

    def __init__(self) -> None:
        self.photos: dict[int, Photo] = {}
        self.shared: dict[object, Any] = {}


class Photos:
    """A data set's images, by row.

    Attributes:
        content: The hash of each image's file.
        digests: That, with whatever else decides its pixels and its face: the cache's key.
        failed: The status of each row that could not be decoded.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.names = dataset, dataset.images["image"].tolist()
        self.failed: dict[int, str] = {}
        self.content = dataset.hashes or [
            self._hash(name) for name in progress(self.names, "Reading", delay=2)
        ]
        self.digests = self.content
        if dataset.degradation or dataset.faces is not None:
            self.digests = [self._digest(row) for row in range(len(dataset))]

    def _read(self, name: str) -> bytes:
        """A missing file reads as its name, which hashes apart from others and does not decode."""
        try:
            return self.dataset.read(name) if self.dataset.read else os.fsencode(name)
        except OSError:
            return os.fsencode(name)

    def _hash(self, name: str) -> bytes:
        return content_hash(self._read(name))

    def _digest(self, row: int) -> bytes:
        faults, faces = self.dataset.degradation, self.dataset.faces
        extra = repr(faults.recipe(self.names[row])).encode() if faults else b""
        extra += b"" if faces is None else faces[row].tobytes()
        return content_hash(self.content[row] + extra)

    def _checked(self, row: int) -> bytes:
        data = self._read(self.names[row])
        if content_hash(data) != self.content[row]:
            raise BadImage("unreadable")  # it changed under us, and would poison the cache
        return data

    def load(self, row: int) -> np.ndarray:
        pixels, faults = decode(self._checked(row)), self.dataset.degradation
        return faults(pixels, self.names[row]) if faults else pixels

    def open(self, row: int) -> Photo:
        if self.dataset.degradation:
            return Photo.of(self.load(row))
        return open_photo(self._checked(row))

    def batches(self, rows: Sequence[int], size: int) -> Iterator[PhotoBatch]:
        batch, pixels, ahead = PhotoBatch(), 0, 2
        waiting: deque[tuple[int, Future[Photo]]] = deque()
        coming = iter(rows)
        with ThreadPoolExecutor(THREADS) as pool:
            for _ in progress(rows, "Faces", delay=1):
                while len(waiting) < ahead and (row := next(coming, None)) is not None:
                    waiting.append((row, pool.submit(self.open, row)))
                row, future = waiting.popleft()
                try:
                    image = batch.photos[row] = future.result()
                except BadImage as error:
                    self.failed[row] = str(error)
                    continue
                pixels += image.area
                ahead = int(np.clip(BATCH_PIXELS // image.area, 2, min(size + 1, 2 * ahead)))
                if len(batch.photos) == size or pixels > BATCH_PIXELS:
                    yield batch
                    batch, pixels = PhotoBatch(), 0
        if batch.photos:
            yield batch


def progress(items: Any, what: str, unit: str = " images", delay: float = 0) -> tqdm:
    """A progress bar, which in a log file writes a line only now and then."""
    interval = 0.2 if os.isatty(2) else 30
    return tqdm(
        items, what, unit=unit, leave=False, mininterval=interval, delay=delay, maxinterval=60
    )
