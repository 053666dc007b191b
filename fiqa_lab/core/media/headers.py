"""Reads from the header of an image file what Pillow does not report.

That is how many bits a value has, and three statements of the colour space: PNG's chunk ``cICP``,
AVIF's CICP codes (numbers for the primaries and the transfer curve), and JPEG 2000's ICC profile.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_COLOUR_CHUNKS = (b"cICP", b"iCCP", b"sRGB", b"gAMA", b"cHRM")
#: Where a PNG file, and the box ``ihdr`` of a JPEG 2000 file, have the byte for a value's bits.
PNG_BITS_OFFSET = 24
JP2_BITS_OFFSET = 10


def skipped_by_pillow(image_format: str | None, data: bytes) -> dict[str, Any]:
    """Returns what a file's header says beyond Pillow's ``info``, as further entries of that.

    The entries may be ``bit_depth``, ``icc_profile`` and ``nclx_profile``, as a HEIC image has
    them, and ``cicp``. The reading stops at anything that is malformed.

    Args:
        image_format: Pillow's name for the file's format.
        data: The file's contents.
    """
    readers = {"PNG": _png_entries, "AVIF": _avif_entries, "JPEG2000": _jp2_entries}
    entries: dict[str, Any] = {}
    if image_format in readers:
        with suppress(struct.error, LookupError, ValueError):
            entries.update(readers[image_format](data))
    return entries


def _png_entries(png: bytes) -> Iterator[tuple[str, object]]:
    yield "bit_depth", png[PNG_BITS_OFFSET]
    for name, start, end in _png_header_chunks(png):
        if name == b"cICP":
            primaries, transfer, _, full_range = png[start + 8 : end - 4]
            yield "cicp", (primaries, transfer, bool(full_range))


def _avif_entries(avif: bytes) -> Iterator[tuple[str, object]]:
    for name, content in _primary_item_properties(avif):
        if name == b"pixi":  # after four bytes of version and flags, and a count of the channels
            yield "bit_depth", content[5]
        if name == b"colr" and content[:4] == b"nclx":
            primaries, transfer = struct.unpack_from(">HH", content, 4)
            codes = {"color_primaries": primaries, "transfer_characteristics": transfer}
            yield "nclx_profile", codes


def _jp2_entries(jp2: bytes) -> Iterator[tuple[str, object]]:
    for name, content in _boxes(_box(memoryview(jp2), b"jp2h")):
        if name == b"ihdr":
            yield "bit_depth", content[JP2_BITS_OFFSET] + 1
        if name == b"colr" and content[0] in (2, 3):  # the two methods that embed a profile
            yield "icc_profile", bytes(content[3:])


def _png_header_chunks(data: bytes) -> Iterator[tuple[bytes, int, int]]:
    """Yields the name, start and end of each whole chunk before a PNG's pixels."""
    start = len(PNG_SIGNATURE)
    while True:
        length, name = struct.unpack_from(">I4s", data, start)
        if name == b"IDAT":
            return
        end = start + 12 + length  # its length, name and checksum take four bytes each
        yield name, start, end
        start = end


def without_colour_chunks(png: bytes) -> bytes:
    """Returns a PNG file's contents without the chunks that state its colour space."""
    kept = [PNG_SIGNATURE]
    end = len(PNG_SIGNATURE)
    for name, start, end in _png_header_chunks(png):
        if name not in PNG_COLOUR_CHUNKS:
            kept.append(png[start:end])
    return b"".join([*kept, png[end:]])


def _boxes(content: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """Yields the name and content of each *box*, the unit of AVIF and JPEG 2000 files."""
    while content:
        size, name = struct.unpack_from(">I4s", content)
        header_size = 8
        if size == 1:  # the real size follows, in eight bytes
            (size,) = struct.unpack_from(">Q", content, header_size)
            header_size += 8
        if size < header_size:  # the box takes the rest
            size = len(content)
        yield name, content[header_size:size]
        content = content[size:]


def _box(content: memoryview, wanted: bytes) -> memoryview:
    """Returns the content of the first box of that name, or nothing."""
    return next((inner for name, inner in _boxes(content) if name == wanted), content[:0])


def _primary_item_properties(avif: bytes) -> list[tuple[bytes, memoryview]]:
    """Returns the boxes that describe an AVIF's main picture.

    The file's other pictures, such as an HDR version, may state another colour space.
    """
    meta = _box(memoryview(avif), b"meta")[4:]  # four bytes hold a box's version and flags
    primary_item = int.from_bytes(_box(meta, b"pitm")[4:])
    properties = list(_boxes(_box(_box(meta, b"iprp"), b"ipco")))
    # This box lists, for each item, its number, a count, and that many places in ``properties``.
    links = _box(_box(meta, b"iprp"), b"ipma")
    item_size = 4 if links[0] else 2
    place_size = 2 if links[3] & 1 else 1
    position = 8
    while True:
        item = int.from_bytes(links[position : position + item_size])
        count = links[position + item_size]
        position += item_size + 1
        if item == primary_item:
            flagged = np.frombuffer(links, f">u{place_size}", count, position).tolist()
            places = [place % 2 ** (8 * place_size - 1) for place in flagged]  # drop the top bit
            return [properties[place - 1] for place in places if place]
        position += count * place_size
