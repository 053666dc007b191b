"""Recognisers' feature maps, kept so that a scorer added later needs no second pass.

They are hundreds of times an embedding's size, so unlike other results they have a budget.
"""

import io
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from fiqa_lab.store.cache import Cache, cache_files


class FeatureMaps:
    """One recogniser's feature maps in the cache.

    Args:
        key: Of the embeddings that they belong to.
        gigabytes: For all feature maps in the cache together.
        in_use: The keys of this run, whose maps never make way for each other.
    """

    def __init__(self, key: str, gigabytes: float, in_use: Collection[str]) -> None:
        self.cache, self.budget, self.in_use = Cache(key, "features"), gigabytes * 1e9, in_use

    def get(self, images: Sequence[bytes]) -> np.ndarray | None:
        """These images' maps, if all are there."""
        found = self.cache.get(images)
        if len(found) < len(set(images)):
            return None
        return np.stack([np.load(io.BytesIO(found[image])) for image in images])

    def put(self, images: Sequence[bytes], maps: np.ndarray) -> None:
        if self._make_room(maps.nbytes):
            self.cache.put(dict(zip(images, map(_encoded, maps), strict=True)))

    def _make_room(self, wanted: int) -> bool:
        """Deletes other runs' maps, the oldest first, and never fills a disk for their sake."""
        folder, files = self.cache.path.parent, {}
        if wanted > self.budget or shutil.disk_usage(folder).free < wanted + self.budget:
            return False
        for path in cache_files(folder):
            with suppress(FileNotFoundError):  # another run is making room too
                files[path] = path.stat()
        excess = sum(stat.st_size for stat in files.values()) + wanted - self.budget
        for path in sorted(files, key=lambda path: files[path].st_mtime):
            if excess > 0 and path.stem not in self.in_use:
                path.unlink(missing_ok=True)
                excess -= files[path].st_size
        return excess <= 0


def _encoded(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()
