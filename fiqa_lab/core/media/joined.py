"""Splits a file that is several videos appended to each other, as some recorders write them.

FFmpeg reads on through the joint of formats such as MPEG-TS. In those with one header for the whole
file, such as MP4, it stops there without a word. So each recording is opened as a file of its own.
Long padding after a recording is left out in the same way.
"""

import io
import os
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, BinaryIO, cast

from fiqa_lab.core.media.containers import HEAD_BYTES, TS_PACKETS
from fiqa_lab.core.media.endings import ASF_OBJECTS, CHUNK_LENGTHS, chunks, written_size

#: In MPEG-TS and Ogg, FFmpeg fails if it finds no next packet, and loses the frame before. So of
#: the zeros that pad such a file, it gets only this many, which may belong to the last packet.
MAX_PADDING_BYTES = 4096
#: By FFmpeg's name of a container: the bytes that mark its first chunk, and where in that they lie.
FIRST_CHUNKS = {
    "mov": (b"ftyp", 4),
    "matroska": (b"\x1a\x45\xdf\xa3", 0),
    "avi": (b"AVI ", 8),
    "asf": (ASF_OBJECTS[0], 0),
    "flv": (b"FLV", 0),
}


def recordings(file: BinaryIO) -> Iterator[BinaryIO]:
    """Yields each recording in a file, as a file. Usually that is just the file itself."""
    file.seek(0)
    head = file.read(HEAD_BYTES)
    starts = []
    for format_name, (mark, offset) in FIRST_CHUNKS.items():
        if head.startswith(mark, offset):
            row = chunks(file, CHUNK_LENGTHS[format_name])
            starts = [chunk.start for chunk in row if chunk.header.startswith(mark, offset)]
    if len(starts) < 2:
        yield file
        return
    for start, end in pairwise([*starts, file.seek(0, os.SEEK_END)]):
        yield cast(BinaryIO, _FilePart(file, start, end))


def without_long_padding(file: BinaryIO) -> BinaryIO:
    """Returns a file without the zeros at its end, if there are so many that they harm FFmpeg."""
    file.seek(0)
    head = file.read(HEAD_BYTES)
    # The bytes of a flat picture in another container can look like packets of MPEG-TS.
    has_header = any(head.startswith(mark, offset) for mark, offset in FIRST_CHUNKS.values())
    if has_header or not (head.startswith(b"OggS") or TS_PACKETS.search(head)):
        return file
    end = written_size(file) + MAX_PADDING_BYTES
    is_padded = end < file.seek(0, os.SEEK_END)
    return cast(BinaryIO, _FilePart(file, 0, end)) if is_padded else file


class _FilePart(io.RawIOBase):
    """The bytes of a file from ``start`` up to ``end``, as a file."""

    def __init__(self, file: BinaryIO, start: int, end: int) -> None:
        self._file = file
        self._start = start
        self._size = end - start
        self._position = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Moves to a position, and returns it."""
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if origin + offset < 0:
            raise ValueError("A position cannot be negative.")
        self._position = origin + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        """Fills the buffer as far as the part reaches, and returns how many bytes it got."""
        target = memoryview(buffer)
        self._file.seek(self._start + self._position)
        data = self._file.read(max(0, min(len(target), self._size - self._position)))
        target[: len(data)] = data
        self._position += len(data)
        return len(data)
