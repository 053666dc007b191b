"""Keeps a user's code from changing the arrays that training and validation read later.

NumPy refuses to change an array that is marked read-only. But ``torch.from_numpy`` gives a tensor
that shares the array's memory and ignores the mark. So each array also gets a checksum.
"""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from fiqa_lab.errors import UserError
from fiqa_lab.pipeline.disk_array import row_blocks


class _Protected(NamedTuple):
    """An array, its name as an attribute of ``Examples``, and the checksum that it should have."""

    name: str
    array: np.ndarray
    checksum: int


class ReadOnlyArrays:
    """The arrays of a table of training faces that have been handed out so far."""

    def __init__(self) -> None:
        self._by_id: dict[int, _Protected] = {}

    def protect(self, name: str, array: np.ndarray) -> np.ndarray:
        """Makes an array read-only, and returns it. Messages call it ``examples.NAME``."""
        if id(array) not in self._by_id:
            array.flags.writeable = False
            self._by_id[id(array)] = _Protected(name, array, _checksum(array))
        return array

    @contextmanager
    def watching(self, what: str) -> Iterator[None]:
        """Raises ``UserError`` after a block that changed an array in spite of its mark.

        Args:
            what: Starts the message, as in ``"The labeller"``.
        """
        with warnings.catch_warnings():
            # PyTorch warns even if the tensor is only read, which is harmless.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            yield
        for name, array, checksum in self._by_id.values():
            if _checksum(array) != checksum:
                raise UserError(
                    f"{what} changed examples.{name}, which training and validation still need. "
                    f"Change a copy, as from examples.{name}.copy(). A tensor from "
                    "torch.from_numpy is no copy, but one from torch.tensor is."
                )


def _checksum(array: np.ndarray) -> int:
    """Returns a checksum of an array, which is read a block at a time as it may lie on disk."""
    checksum = 0
    for rows in row_blocks(len(array)):
        checksum = zlib.crc32(array[rows].tobytes(), checksum)
    return checksum
