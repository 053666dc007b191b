"""Keeps one result for each image compactly: in memory, or in a temporary file if they are large.

Only the user can read such a file, and it vanishes however the process ends. fiqa_lab's cache could
not do this job, since it may be switched off, or be cleared during a run.
"""

import io
import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO

import numpy as np

from fiqa_lab.errors import UserError

NOT_COMPUTED = -1  # the length that is recorded for an item that is ``None``
#: Unix's folder for large temporary files. The usual one, ``/tmp``, is often held in memory.
LARGE_FILES_FOLDER = "/var/tmp"


def _temporary_folder() -> str:
    """Returns ``TMPDIR`` if the user has set it, and otherwise prefers a folder on a disk."""
    if "TMPDIR" not in os.environ and os.access(LARGE_FILES_FOLDER, os.W_OK | os.X_OK):
        return LARGE_FILES_FOLDER
    return tempfile.gettempdir()


def private_file() -> IO[bytes]:
    """Opens a new temporary file that has no name, so that nobody else can open it."""
    return tempfile.TemporaryFile(buffering=0, dir=_temporary_folder())


def write_all(file: IO[bytes], data: bytes) -> None:
    """Writes to a ``private_file``, and raises ``UserError`` if the disk is full."""
    try:
        while data:  # a disk that is nearly full may take only a part
            data = data[file.write(data) :]
    except OSError as error:
        raise UserError(
            f"Cannot write a temporary file in {_temporary_folder()}: {error.strerror}.\n"
            "Free some space or point TMPDIR elsewhere, then run again to resume."
        ) from error


class RowFile:
    """A list of fixed length whose items, bytes or ``None``, are kept end to end in one file.

    Setting an item appends its bytes to the file, and notes their start and length.

    Args:
        rows: The number of items. All start as ``None``.
        on_disk: Whether the file is a ``private_file``, in place of one in memory.

    Attributes:
        lengths: Each item's number of bytes, or ``NOT_COMPUTED``, ``[rows]``.

    Example:
        >>> values = RowFile(2)
        >>> values[1] = b"abc"
        >>> list(values)
        [None, b'abc']
    """

    def __init__(self, rows: int, on_disk: bool = True) -> None:
        self._starts = np.zeros(rows, np.int64)
        self.lengths = np.full(rows, NOT_COMPUTED, np.int32)
        self._file = private_file() if on_disk else io.BytesIO()
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self._starts)

    def __iter__(self) -> Iterator[bytes | None]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, row: int) -> bytes | None:
        length = int(self.lengths[row])
        if length == NOT_COMPUTED:
            return None
        self._file.seek(int(self._starts[row]))
        return self._file.read(length)

    def __setitem__(self, row: int, value: bytes | None) -> None:
        if value is None:
            self.lengths[row] = NOT_COMPUTED
            return
        start = self._file.seek(0, os.SEEK_END)
        write_all(self._file, value)
        self._starts[row] = start
        self.lengths[row] = len(value)
