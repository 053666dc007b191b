"""A stage's results in a temporary file, for those that are too large to keep in memory."""

import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from fiqa_lab.errors import UserError

NOT_COMPUTED = -1  # in place of a row's length


class RowFile:
    """Stands in for a list that holds bytes or ``None`` for each row.

    Only its owner can read the file, which vanishes however the process ends. The cache cannot
    serve for this: it may be switched off, or be cleared while a study runs.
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
        self._file.seek(self._end)
        try:
            while data:  # a disk that is nearly full takes only a part
                written = self._file.write(data)
                self._end += written
                data = data[written:]
        except OSError as error:
            raise UserError(
                f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}.\n"
                "Free some space or point TMPDIR elsewhere, then run again to resume."
            ) from error
