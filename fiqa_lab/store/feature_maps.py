"""Caches feature maps: the activations of an inner layer of a face recognition network.

Some quality scorers work from them. With the maps cached, such a scorer can be run later without
running the network again. A map is hundreds of times larger than the network's output vector, the
*embedding*. So unlike other cached results, the maps have a *budget* of disk space.
"""

import io
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np

from fiqa_lab.store.cache import Cache, cache_files

BYTES_PER_GB = 1e9


class FeatureMaps:
    """One recogniser's feature maps in the cache.

    Args:
        key: The hash under which the network's embeddings are cached. It names the maps' file too.
        gigabytes: The budget for all feature maps in the cache together.
        in_use: The keys of all the networks in this run. Their maps are never deleted to make room.
    """

    def __init__(self, key: str, gigabytes: float, in_use: Collection[str]) -> None:
        self.cache = Cache(key, "features")
        self.budget_bytes = gigabytes * BYTES_PER_GB
        self.in_use = in_use

    def get(self, images: Sequence[bytes]) -> np.ndarray | None:
        """Returns the maps for these image hashes, stacked, or ``None`` if any is missing."""
        stored = self.cache.get(images)
        if len(stored) < len(set(images)):
            return None
        return np.stack([np.load(io.BytesIO(stored[image])) for image in images])

    def put(self, images: Sequence[bytes], maps: np.ndarray) -> None:
        """Stores one map for each image hash, unless there is no room for them."""
        if self._make_room(maps.nbytes):
            self.cache.put(dict(zip(images, map(_as_npy_bytes, maps), strict=True)))

    def _make_room(self, new_bytes: int) -> bool:
        """Deletes other runs' maps, oldest first, and returns whether the new ones fit the budget.

        It also returns false if the new maps would leave less free disk space than the budget. So
        with a budget of 10 GB, at least 10 GB of the disk must stay free.
        """
        folder = self.cache.path.parent
        if new_bytes > self.budget_bytes:
            return False
        if shutil.disk_usage(folder).free < new_bytes + self.budget_bytes:
            return False
        stats = {}
        for path in cache_files(folder):
            with suppress(FileNotFoundError):  # another run is making room too
                stats[path] = path.stat()
        excess = sum(stat.st_size for stat in stats.values()) + new_bytes - self.budget_bytes
        for path in sorted(stats, key=lambda path: stats[path].st_mtime):
            if excess > 0 and path.stem not in self.in_use:  # a file is named by its network's key
                path.unlink(missing_ok=True)
                excess -= stats[path].st_size
        return excess <= 0


def _as_npy_bytes(array: np.ndarray) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()
