"""Keeps one result for each image in a temporary file, for results too large to fit in memory."""

import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from fiqa_lab.errors import UserError

NOT_COMPUTED = -1  # the length that is recorded for an item that is ``None``


class RowFile:
    """A list of fixed length whose items, bytes or ``None``, are kept in a temporary file.

    Setting an item appends its bytes to the file, and only its start and length stay in memory.
    Only the user can read the file, and it vanishes however the process ends. fiqa_lab's cache
    could not do this job, since it may be switched off, or be cleared during a run.

    Args:
        rows: The number of items. All start as ``None``.

    Example:
        >>> values = RowFile(2)
        >>> values[1] = b"abc"
        >>> list(values)
        [None, b'abc']
    """

    def __init__(self, rows: int) -> None:
        self._starts = np.zeros(rows, np.int64)
        self._lengths = np.full(rows, NOT_COMPUTED, np.int64)
        self._end = 0
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[bytes | None]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, row: int) -> bytes | None:
        if self._lengths[row] == NOT_COMPUTED:
            return None
        self._file.seek(self._starts[row])
        return self._file.read(self._lengths[row])

    def __setitem__(self, row: int, value: bytes | None) -> None:
        if value is None:
            self._lengths[row] = NOT_COMPUTED
            return
        self._append(value)
        self._starts[row] = self._end - len(value)
        self._lengths[row] = len(value)

    def _append(self, data: bytes) -> None:
        """Writes bytes at the end of the file, and raises ``UserError`` if the disk is full."""
        self._file.seek(self._end)
        try:
            while data:  # a disk that is nearly full may take only a part
                written = self._file.write(data)
                self._end += written
                data = data[written:]
        except OSError as error:
            raise UserError(
                f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}.\n"
                "Free some space or point TMPDIR elsewhere, then run again to resume."
            ) from error
