"""Tells whether a video file breaks off, from the sizes that its container states.

FFmpeg reads a file as far as it goes, and does not say whether that was the real end. The duration
in a header is no guide: it may be a guess, or cover sound, subtitles, cuts or a clock that jumps.
But nearly every container is a row of *chunks*, each of which begins by stating its own length. A
file breaks off if its last chunk is longer than what is left of the file.

A recorder may make a file its full size beforehand, filled with zeros. If it then loses power, the
file is long enough, but has only zeros where a chunk says that further parts of it lie.
"""

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

if TYPE_CHECKING:
    from av.container import InputContainer

HEADER_BYTES = 282  # enough for any chunk's header; Ogg's is the longest
TAIL_BYTES = 2**16 + 6  # enough for the last pack of MPEG-PS, or the last page of Ogg
BLOCK_BYTES = 2**16  # the zeros at a file's end are read in blocks of this size
TS_SYNC = b"\x47"  # the first byte of each packet of MPEG-TS
TS_PACKET_BYTES = 188
TS_PACKET_SPACINGS = (188, 192, 204)  # camcorders and broadcasts put more bytes between packets
TS_PACKETS_CHECKED = 8
PS_PACK_START = b"\0\0\1\xba"  # MPEG-PS is a row of packs, each with a header and some packets
OGG_LAST_PAGE_FLAG = 4
#: How the identifiers of an ASF file's header, data and two kinds of index begin.
ASF_OBJECTS = (b"\x30\x26\xb2\x75", b"\x36\x26\xb2\x75", b"\x90\x08\x00\x33", b"\xd3\x29\xe2\xd6")
#: How the identifier of an ASF file's properties begins, and where they give its packets' size.
ASF_PROPERTIES = b"\xa1\xdc\xab\x8c"
ASF_PACKET_SIZE_OFFSET = 96
MXF_FOOTER_OFFSET = 24  # where the contents of an MXF file's first item give its footer's position
#: The names of the boxes that an MP4 file is a row of. Whatever a phone appends has another.
MP4_BOXES = b"ftyp styp moov moof mdat mfra sidx free skip wide uuid prft emsg pnot".split()
#: The identifiers of Matroska's header and segment, of a segment's parts, and of a cluster's.
MATROSKA_ELEMENTS = (
    *(0x1A45DFA3, 0x18538067),
    *(0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1254C367, 0x1043A770, 0x1941A469, 0x1F43B675, 0xEC),
    *(0xE7, 0xA3, 0xA0, 0xBF),
)
MATROSKA_PARENTS = (b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75")  # a segment and a cluster

#: Takes the first bytes of a chunk, and returns how many bytes later the next one begins. It
#: returns 0 if the length is not stated, or this is no chunk, as with padding after the last one.
ChunkLength = Callable[[bytes], int]


class Chunk(NamedTuple):
    """Where a chunk starts in its file, where it says that it ends, and its first bytes."""

    start: int
    end: int
    header: bytes


def breaks_off(file: BinaryIO, container: "InputContainer") -> bool:
    """Returns whether a file is shorter than it says, once FFmpeg has read it as ``container``."""
    format_name = container.format.name.split(",")[0]
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - TAIL_BYTES))
    tail = file.read()
    if format_name == "mpegts":
        return _ends_inside_ts_packet(tail)
    if format_name == "ogg" and _lacks_last_ogg_page(tail):
        return True
    if size < _stated_size(container, format_name):
        return True
    written = written_size(file)
    if written < size and _has_zeros_for_frames(file, container, format_name, written):
        return True
    if format_name not in CHUNK_LENGTHS:
        return False
    start = 0
    if format_name == "mpeg":  # each pack can be found by its start, so only the last is followed
        start = size - len(tail) + max(0, tail.rfind(PS_PACK_START))
    return any(chunk.end > size for chunk in chunks(file, CHUNK_LENGTHS[format_name], start))


def chunks(file: BinaryIO, chunk_length: ChunkLength, start: int = 0) -> Iterator[Chunk]:
    """Yields a file's chunks from the position ``start``, up to the first that states no length."""
    size = file.seek(0, os.SEEK_END)
    while start < size:
        file.seek(start)
        header = file.read(HEADER_BYTES).ljust(HEADER_BYTES, b"\0")
        length = chunk_length(header)
        if not length:
            return
        yield Chunk(start, start + length, header)
        start += length


def written_size(file: BinaryIO) -> int:
    """Returns a file's size in bytes, without any zeros at its end."""
    end = file.seek(0, os.SEEK_END)
    while end:
        start = file.seek(max(0, end - BLOCK_BYTES))
        block = file.read(end - start)
        if block != bytes(len(block)):
            return start + len(block.rstrip(b"\0"))
        end = start
    return 0


def _has_zeros_for_frames(
    file: BinaryIO, container: "InputContainer", format_name: str, written: int
) -> bool:
    """Returns whether a file says that it goes on past ``written``, where its last zeros begin.

    A whole file may end in zeros too, as padding or as silence. So they count only where they take
    the place of something that cannot be zero, such as the header of a chunk.
    """
    if format_name == "mov":
        streams = container.streams.video
        compressed = [s for s in streams if s.codec_context and s.codec_context.codec.lossy]
        return any(len(s.index_entries) and s.index_entries[-1].pos >= written for s in compressed)
    if format_name == "flv":  # which ends with its last tag's length, in four bytes
        return written <= _stated_size(container, format_name) - 4
    file.seek(0)
    head = file.read(TAIL_BYTES)
    if format_name == "mxf":
        start = _mxf_header_length(head) + MXF_FOOTER_OFFSET
        return bool(_mxf_item(head)) and int.from_bytes(head[start : start + 8]) >= written
    if format_name == "asf" and ASF_PROPERTIES in head:
        start = head.index(ASF_PROPERTIES) + ASF_PACKET_SIZE_OFFSET
        packet_size = int.from_bytes(head[start : start + 4], "little")
        data = (chunk for chunk in chunks(file, _asf_object) if chunk.header[:4] == ASF_OBJECTS[1])
        return any(chunk.end - packet_size >= written for chunk in data)
    if format_name in INNER_CHUNK_LENGTHS:
        stated_end = _end_of_chunks(file, CHUNK_LENGTHS[format_name])
        return written <= _end_of_chunks(file, INNER_CHUNK_LENGTHS[format_name]) < stated_end
    return False


def _end_of_chunks(file: BinaryIO, chunk_length: ChunkLength) -> int:
    """Returns where the last of a file's chunks says that it ends."""
    return max((chunk.end for chunk in chunks(file, chunk_length)), default=0)


def _stated_size(container: "InputContainer", format_name: str) -> int:
    """Returns the least size in bytes that the header or the index gives the file, or 0."""
    if format_name == "flv":
        size = container.metadata.get("filesize", "")
        return int(size) if size.isdecimal() else 0
    if format_name == "mov":
        indexes = [stream.index_entries for stream in container.streams.video]
        return max((index[-1].pos + index[-1].size for index in indexes if len(index)), default=0)
    return 0


def _ends_inside_ts_packet(tail: bytes) -> bool:
    """Returns whether the packets of MPEG-TS run up to the end, but the last is not whole."""

    def has_last_packet_of(length: int) -> bool:
        expected = TS_SYNC * TS_PACKETS_CHECKED
        return any(tail[-length::-step].startswith(expected) for step in TS_PACKET_SPACINGS)

    if has_last_packet_of(TS_PACKET_BYTES):
        return False
    return any(map(has_last_packet_of, range(1, TS_PACKET_BYTES)))


def _lacks_last_ogg_page(tail: bytes) -> bool:
    """Returns whether an Ogg file's final page is not marked as the end of its stream."""
    start = tail.rfind(b"OggS")
    return start >= 0 and not int.from_bytes(tail[start + 5 : start + 6]) & OGG_LAST_PAGE_FLAG


def _mp4_box(header: bytes) -> int:
    length = int.from_bytes(header[:4])
    if length == 1:  # the real length follows the box's name
        length = int.from_bytes(header[8:16])
    return length if header[4:8] in MP4_BOXES else 0


def _avi_chunk(header: bytes) -> int:
    length = int.from_bytes(header[4:8], "little")
    is_stated = header.startswith(b"RIFF") and length not in (0, 2**32 - 1)
    return 8 + length if is_stated else 0


def _inner_avi_chunk(header: bytes) -> int:
    if header.startswith((b"RIFF", b"LIST")):
        return 12
    length = int.from_bytes(header[4:8], "little")
    # No frame of an ordinary AVI file comes after its index, so the row ends there.
    return 8 + length + length % 2 if header[0] and not header.startswith(b"idx1") else 0


def _asf_object(header: bytes) -> int:
    return int.from_bytes(header[16:24], "little") if header.startswith(ASF_OBJECTS) else 0


def _flv_tag(header: bytes) -> int:
    if header.startswith(b"FLV"):
        return int.from_bytes(header[5:9]) + 4
    is_tag = header[0] in (8, 9, 18) and not any(header[8:11])  # sound, video or script
    return 11 + int.from_bytes(header[1:4]) + 4 if is_tag else 0


def _ps_packet(header: bytes) -> int:
    if header.startswith(PS_PACK_START):
        is_mpeg2 = header[4] >> 6 == 1
        return 14 + header[13] % 8 if is_mpeg2 else 12
    is_packet = header[:3] == PS_PACK_START[:3] and header[3] > PS_PACK_START[3]
    return 6 + int.from_bytes(header[4:6]) if is_packet else 0


def _ogg_page(header: bytes) -> int:
    segment_lengths = header[27 : 27 + header[26]]
    return 27 + len(segment_lengths) + sum(segment_lengths) if header.startswith(b"OggS") else 0


def _ivf_frame(header: bytes) -> int:
    if header.startswith(b"DKIF"):
        return int.from_bytes(header[6:8], "little")
    length = int.from_bytes(header[:4], "little")
    return 12 + length if length else 0


def _mxf_item(header: bytes) -> int:
    if not header.startswith(b"\x06\x0e\x2b\x34"):
        return 0
    header_length = _mxf_header_length(header)
    digits = header[17:header_length] or header[16:17]
    return header_length + int.from_bytes(digits)


def _mxf_header_length(header: bytes) -> int:
    # After a key of 16 bytes comes the length, or 0x80 plus the number of bytes that hold it.
    return 17 + max(0, header[16] - 0x80)


def _matroska_element(header: bytes, enter: tuple[bytes, ...] = ()) -> int:
    # An element's identifier and its length each take one byte, plus one for each leading 0 bit.
    name_end = 9 - header[0].bit_length()
    digits = 9 - header[name_end].bit_length()
    header_end = name_end + digits
    unknown = 2 ** (7 * digits) - 1
    length = int.from_bytes(header[name_end:header_end]) & unknown
    if int.from_bytes(header[:name_end]) not in MATROSKA_ELEMENTS:
        return 0
    # A live recorder cannot know a length. The elements inside are then followed one by one.
    return header_end if length == unknown or header.startswith(enter) else header_end + length


#: By FFmpeg's name of the container.
CHUNK_LENGTHS: dict[str, ChunkLength] = {
    "mov": _mp4_box,
    "matroska": _matroska_element,
    "avi": _avi_chunk,
    "asf": _asf_object,
    "flv": _flv_tag,
    "mpeg": _ps_packet,
    "ogg": _ogg_page,
    "mxf": _mxf_item,
    "ivf": _ivf_frame,
}
#: As ``CHUNK_LENGTHS``, but a chunk that holds others is entered, and those are followed.
INNER_CHUNK_LENGTHS: dict[str, ChunkLength] = {
    "matroska": partial(_matroska_element, enter=MATROSKA_PARENTS),
    "avi": _inner_avi_chunk,
}
