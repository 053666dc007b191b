"""Holds whole frames until it is known whether they are wanted, in a bounded amount of memory."""

import io
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

import numpy as np

MEMORY_BYTES = 256 * 2**20  # ten frames of 4K, or forty of 1080p

#: Returns a frame's pixels. The frame is held for as long as this function is.
HeldFrame = Callable[[], np.ndarray]


class FrameShelf:
    """Holds frames in memory up to ``MEMORY_BYTES``, and any more in a temporary file.

    The file has no name, so no other user can open it, and it is gone once the process ends. The
    room of a frame that is let go is used again. If no file can be written, memory is used.
    """

    def __init__(self) -> None:
        self._bytes_in_memory = 0
        self._file: io.BufferedRandom | None = None
        self._file_size = 0
        self._free_positions: dict[int, list[int]] = defaultdict(list)  # by their size in bytes
        self._last: tuple[weakref.ref[np.ndarray], weakref.ref[HeldFrame]] | None = None

    def hold(self, pixels: np.ndarray) -> HeldFrame:
        """Takes a frame. The faces of one frame come one after another, and all share its room."""
        held = self._last[1]() if self._last and self._last[0]() is pixels else None
        if held is None and self._bytes_in_memory + pixels.nbytes > MEMORY_BYTES:
            with suppress(OSError):
                held = self._in_file(pixels)
        held = held or self._in_memory(pixels)
        self._last = (weakref.ref(pixels), weakref.ref(held))
        return held

    def _in_memory(self, pixels: np.ndarray) -> HeldFrame:
        def held() -> np.ndarray:
            return pixels

        self._count(pixels.nbytes)
        weakref.finalize(held, self._count, -pixels.nbytes)
        return held

    def _count(self, more_bytes: int) -> None:
        self._bytes_in_memory += more_bytes

    def _in_file(self, pixels: np.ndarray) -> HeldFrame:
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the shelf)
            weakref.finalize(self, self._file.close)
        file = self._file
        shape = pixels.shape
        free_positions = self._free_positions[pixels.nbytes]
        position = free_positions.pop() if free_positions else self._file_size
        file.seek(position)
        file.write(np.ascontiguousarray(pixels).data)
        file.flush()
        self._file_size = max(self._file_size, file.tell())
        loaded = weakref.ref(pixels)

        def held() -> np.ndarray:
            nonlocal loaded
            frame = loaded()  # while a caller has one copy, a second would be waste
            if frame is None:
                file.seek(position)
                frame = np.empty(shape, np.uint8)
                file.readinto(frame.data)
                loaded = weakref.ref(frame)
            return frame

        weakref.finalize(held, free_positions.append, position)
        return held
