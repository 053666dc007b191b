"""Keeps a large array, such as a million faces' embeddings, on disk while it is used as an array.

The array's file is *mapped* into memory, so every NumPy function works on it. The pages that have
been read then count as the process's memory, though the system may take them back. An array from
this module gives them back itself whenever it is indexed. So code that reads it a few rows at a
time, by ``array[rows]`` or with ``row_blocks``, takes little memory however large the array is.
"""

import mmap
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fiqa_lab.pipeline.row_file import private_file, write_all

#: An array of up to this many bytes stays in memory. A larger one is read this much at a time.
WINDOW_BYTES = 64 * 2**20
#: The system may map pages up to this many bytes away from the one that is read.
READ_AROUND_BYTES = 2 * 2**20
BLOCK_ROWS = 4096


def row_blocks(rows: int) -> Iterator[slice]:
    """Yields slices that cover this many rows in order, each small enough to be held in memory."""
    for start in range(0, rows, BLOCK_ROWS):
        yield slice(start, min(start + BLOCK_ROWS, rows))


def row_norms(array: np.ndarray) -> np.ndarray:
    """Returns the Euclidean length of each row of ``[N, D]``, without a copy of the whole."""
    return np.concatenate([np.linalg.norm(array[rows], axis=1) for rows in row_blocks(len(array))])


def sums_by_group(array: np.ndarray, group: np.ndarray, groups: int) -> np.ndarray:
    """Returns the sum of each group's rows of ``[N, D]``, as ``[groups, D]``.

    Args:
        array: The rows, which are read a block at a time.
        group: The number of each row's group, or -1 to leave the row out, ``[N]``.
        groups: How many groups there are.

    Example:
        >>> sums_by_group(np.array([[1.0], [2.0], [4.0]]), np.array([0, -1, 0]), 2).tolist()
        [[5.0], [0.0]]
    """
    sums = np.zeros((groups, array.shape[1]), array.dtype)
    for rows in row_blocks(len(array)):
        for number, values in zip(group[rows].tolist(), array[rows], strict=True):
            if number >= 0:
                sums[number] += values
    return sums


def stacked(blocks: Iterable[np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """Returns blocks of rows as one array of 32-bit floats, which lies on disk if it is large.

    Args:
        blocks: The rows, a few at a time.
        shape: The shape of the whole.

    Raises:
        UserError: If the disk is full.
    """
    writer = ArrayWriter(shape)
    for block in blocks:
        writer.append(block)
    return writer.finish()


class ArrayWriter:
    """Builds what ``stacked`` returns, for a caller that fills several arrays side by side.

    Attributes:
        shape: The shape of the whole array.
    """

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = shape
        self._bytes = shape[0] * shape[1] * np.dtype(np.float32).itemsize
        self._blocks: list[np.ndarray] = []
        self._file = private_file() if self._bytes > WINDOW_BYTES else None
        if self._file:
            weakref.finalize(self, self._file.close)

    def append(self, block: np.ndarray) -> None:
        """Adds the next rows, and raises ``UserError`` if the disk is full."""
        assert block.shape[1] == self.shape[1]
        if self._file:
            write_all(self._file, np.asarray(block, np.float32).tobytes())
        else:
            self._blocks.append(block)

    def finish(self) -> np.ndarray:
        """Returns the array, once all its rows have been added."""
        if not self._file:
            return np.concatenate(self._blocks, dtype=np.float32)
        with self._file:
            pages = mmap.mmap(self._file.fileno(), self._bytes)  # This keeps the file in being.
        array = _DiskArray(self.shape, np.float32, pages)
        array.pages = pages
        return array


class _DiskArray(np.ndarray):
    """An array in a mapped file. Whatever is computed from it is an ordinary array.

    Attributes:
        pages: The mapping. It is ``None`` in a copy or a view that NumPy has made.
    """

    pages: mmap.mmap | None = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(np.ndarray)

    def __getitem__(self, key: Any) -> Any:
        plain = self.view(np.ndarray)
        if self.pages is None:
            return plain[key]
        rows = np.asarray(key) if isinstance(key, np.ndarray | list) else None
        if rows is None or rows.dtype.kind not in "iu":
            self._release(0, self.nbytes)
            return plain[key]
        # Rows from all over the file would map most of it, so they are read window by window.
        window_rows = max(1, WINDOW_BYTES // self.strides[0])
        window_bytes = window_rows * self.strides[0]
        window_of_row = rows.astype(int) % len(self) // window_rows
        selected = np.empty((*rows.shape, self.shape[1]), self.dtype)
        for window in np.unique(window_of_row).tolist():
            is_inside = window_of_row == window
            selected[is_inside] = plain[rows[is_inside]]
            self._release(window * window_bytes, (window + 1) * window_bytes)
        return selected

    def _release(self, start: int, stop: int) -> None:
        """Unmaps the pages around this range of bytes. They are read again when they are needed."""
        if self.pages is not None and hasattr(mmap, "MADV_DONTNEED"):  # Windows lacks it.
            start = max(0, start // READ_AROUND_BYTES - 1) * READ_AROUND_BYTES
            self.pages.madvise(mmap.MADV_DONTNEED, start, stop + READ_AROUND_BYTES - start)
