"""Reads a data set's images: it hashes every file first, and later decodes the images in batches.

Results such as faces and scores are cached under an image's hash, so an image whose results are all
in the cache need not be decoded. An image's *row* is its index in the data set. A data set may ask
for *simulated damage*, such as blur, which is applied after decoding.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from tqdm import tqdm

from fiqa_lab.core.hash_list import HashList
from fiqa_lab.core.media.images import BATCH_PIXELS, BadImage, decode_image, open_photo
from fiqa_lab.core.media.photo import Photo
from fiqa_lab.core.seeding import content_hash
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.store.cache import Cache, cache_key

DECODING_THREADS = min(8, os.cpu_count() or 1)
MIN_READ_AHEAD = 2  # images
HASHES_AT_ONCE = 5_000  # files whose remembered hashes are looked up or stored together
STDERR = 2  # the file descriptor of standard error
TERMINAL_REFRESH = 0.2  # seconds between two updates of a progress bar in a terminal
LOG_FILE_REFRESH = 30  # seconds between them anywhere else


class PhotoBatch:
    """Decoded images that go through the pipeline's stages (its steps of work) together.

    Attributes:
        photos: The images, by their rows in the data set.
        shared: What one stage has made of these images and another can reuse, such as crops, under
            keys that the stages choose.
    """

    def __init__(self) -> None:
        self.photos: dict[int, Photo] = {}
        self.shared: dict[object, Any] = {}


class Photos:
    """A data set's images, by row.

    Making this object reads and hashes every file, unless the data set has the hashes already.

    Args:
        dataset: The data set.
        remember_hashes: Whether to keep each file's hash in the cache, so that a later run need not
            read the file again while it is unchanged. ``core/media/stamps.py`` says how that is
            told.
        progress: A bar that counts these images among others, if they are part of a larger job.

    Attributes:
        file_hashes: The hash of each image's file.
        digests: Each image's key in the cache. It is the file's hash, combined with whatever else
            changes the results: the settings of any simulated damage, and the face's position if
            the data set supplies that.
        failed: The status, such as ``unreadable``, of each row that ``batches`` could not decode.
    """

    def __init__(
        self, dataset: Dataset, remember_hashes: bool = False, progress: tqdm | None = None
    ) -> None:
        self.dataset = dataset
        self._progress = progress
        self._names = dataset.images["image"].array
        self.failed: dict[int, str] = {}
        if dataset.hashes:
            self.file_hashes = HashList.of(dataset.hashes)
        else:
            self.file_hashes = HashList.of(self._hash_files(remember_hashes))
        self.digests = self.file_hashes
        if dataset.degradation or dataset.faces is not None:
            self.digests = HashList.of(map(self._digest, range(len(dataset))))

    @cached_property
    def names(self) -> list[str]:
        """Each image's name. The list takes about 100 bytes an image, which ``name`` saves."""
        return self._names.tolist()

    def name(self, row: int) -> str:
        """Returns one image's name."""
        return self._names[row]

    def _hash_files(self, remember: bool) -> Iterator[bytes]:
        """Yields each file's hash. With ``remember``, only new and changed files are read."""
        stamp = getattr(self.dataset.read, "stamp", None) if remember else None
        names = iter(progress_bar(self._names, "Reading", delay=2))
        if stamp is None:
            yield from map(self._hash, names)
            return
        cache = Cache(cache_key("file hashes"))
        while stamps := [(name, stamp(name)) for name in islice(names, HASHES_AT_ONCE)]:
            known = cache.get([key for _, key in stamps if key])
            learnt = {}
            for name, key in stamps:
                digest = known.get(key) or self._hash(name)
                # A file that could not be read now may be readable next time, though unchanged.
                if key and key not in known and digest != content_hash(os.fsencode(name)):
                    learnt[key] = digest
                yield digest
            cache.put(learnt)

    def _read(self, name: str) -> bytes:
        """Returns an image's file, or the bytes of its name if there is no file to read.

        With its name as a stand-in, each missing image gets a different hash. The name is no valid
        image, so decoding it later marks the image as unreadable.
        """
        try:
            return self.dataset.read(name) if self.dataset.read else os.fsencode(name)
        except OSError:
            return os.fsencode(name)

    def _hash(self, name: str) -> bytes:
        """Returns the hash of an image's file."""
        return content_hash(self._read(name))

    def _digest(self, row: int) -> bytes:
        """Returns a row's cache key, a hash of its file and any damage or given face position."""
        dataset = self.dataset
        identifying = self.file_hashes[row]
        if dataset.degradation:
            identifying += repr(dataset.degradation.fault_settings(self.name(row))).encode()
        if dataset.faces is not None:
            identifying += dataset.faces[row].tobytes()
        return content_hash(identifying)

    def _read_unchanged(self, row: int) -> bytes:
        """Returns a row's file, or raises ``BadImage`` if it has changed since it was hashed.

        The results of a changed file would be cached under the hash of the old one.
        """
        data = self._read(self.name(row))
        if content_hash(data) != self.file_hashes[row]:
            raise BadImage("unreadable")
        return data

    def load(self, row: int) -> np.ndarray:
        """Returns a row's whole image as RGB bytes, ``[H, W, 3]``, with any simulated damage.

        Raises:
            BadImage: If the file cannot be read or decoded.
        """
        pixels = decode_image(self._read_unchanged(row))
        degradation = self.dataset.degradation
        return degradation(pixels, self.name(row)) if degradation else pixels

    def open(self, row: int) -> Photo:
        """Returns a row's image as a ``Photo``, which may decode its full size only on demand.

        Raises:
            BadImage: If the file cannot be read or decoded.
        """
        if self.dataset.degradation:
            return Photo.of(self.load(row))
        return open_photo(self._read_unchanged(row))

    def _share_pixels(self, row: int, other_row: int) -> bool:
        """Returns whether two rows are the same image, as the rows of a crowd's faces are."""
        return self.file_hashes[row] == self.file_hashes[other_row] and not self.dataset.degradation

    def batches(self, rows: Sequence[int] | np.ndarray, size: int) -> Iterator[PhotoBatch]:
        """Yields these rows' images in order and in batches, while threads decode the next ones.

        An image that cannot be decoded is left out, and is entered in ``failed``.

        Args:
            rows: The rows to decode.
            size: The most images in a batch. A batch also ends once it exceeds ``BATCH_PIXELS``,
                so that large photographs do not fill the memory.
        """
        batch = PhotoBatch()
        batch_pixels = 0
        read_ahead = MIN_READ_AHEAD  # how many images to keep queued for the threads
        decoding: deque[Future[Photo]] = deque()
        submitted = 0
        with ThreadPoolExecutor(DECODING_THREADS) as pool:
            for row in map(int, self._with_progress(rows)):
                while len(decoding) < read_ahead and submitted < len(rows):
                    if not (submitted and self._share_pixels(rows[submitted - 1], rows[submitted])):
                        latest = pool.submit(self.open, rows[submitted])
                    decoding.append(latest)
                    submitted += 1
                future = decoding.popleft()
                try:
                    image = future.result()
                except BadImage as error:
                    self.failed[row] = str(error)
                    continue
                batch.photos[row] = image
                batch_pixels += image.area
                # Queue about as many images as would fill a batch if all were as large as this one.
                # But at most double the queue, since large images may follow one small image.
                images_that_fit = BATCH_PIXELS // image.area
                most_ahead = min(size + 1, 2 * read_ahead)
                read_ahead = int(np.clip(images_that_fit, MIN_READ_AHEAD, most_ahead))
                if len(batch.photos) == size or batch_pixels > BATCH_PIXELS:
                    yield batch
                    batch = PhotoBatch()
                    batch_pixels = 0
        if batch.photos:
            yield batch

    def _with_progress(self, rows: Iterable[int]) -> Iterator[int]:
        """Yields the rows, and counts each in the larger job's bar, or else in a new one."""
        if self._progress is None:
            yield from progress_bar(rows, "Faces", delay=1)
            return
        for row in rows:
            yield row
            self._progress.update()


def progress_bar(
    items: Iterable[object], title: str, unit: str = " images", delay: float = 0
) -> tqdm:
    """Wraps ``items`` in a progress bar, which writes only now and then if it goes to a log file.

    Args:
        items: What to iterate over.
        title: The text before the bar.
        unit: What the items are called, with a leading space.
        delay: How many seconds pass before the bar is shown, so that a short task shows none.
    """
    interval = TERMINAL_REFRESH if os.isatty(STDERR) else LOG_FILE_REFRESH
    return tqdm(
        items, title, unit=unit, leave=False, mininterval=interval, delay=delay, maxinterval=60
    )
