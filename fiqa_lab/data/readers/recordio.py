"""Reads face data sets, such as MS1MV3, that come in MXNet's RecordIO format. MXNet is not needed.

The layout is::

    train.rec       records one after another, each with a person's number and a cropped face
    train.idx       a text file with a line "key offset" for each record, the offset in bytes

A record is stored in one or more *pieces*. Each piece consists of:

1. The four ``MAGIC`` bytes.
2. A 32-bit number with the piece's length and its *position*. The position says whether the piece
   is the record's first, a middle one, its last, or the whole record.
3. The piece's data, padded to a multiple of four bytes.

Joined together, the pieces' data hold a ``HEADER``, perhaps a list of *labels* (numbers that
describe the image), and the encoded image.
"""

import os
import struct
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd

from fiqa_lab.core.media.stamps import file_stamp
from fiqa_lab.core.seeding import content_hash
from fiqa_lab.data.dataset import USUAL_READING, Dataset, ReadOptions, existing_path
from fiqa_lab.data.readers.shared import INSIGHTFACE_DATA_PAGE as PAGE
from fiqa_lab.data.readers.shared import incomplete_error, require_below
from fiqa_lab.data.tables import read_lines
from fiqa_lab.errors import UserError
from fiqa_lab.store.cache import cache_key, cached_array

MAGIC = struct.pack("<I", 0xCED7230A)
#: The start of a piece: the magic bytes, and the number with its position and its length.
PIECE_START = struct.Struct("<4sI")
#: The length takes the low 29 bits of that number, and the position the three above.
LENGTH_BITS = 29
#: A piece's position in its record.
WHOLE, FIRST, MIDDLE, LAST = range(4)
#: A record's header has four fields: a count of labels, a single label, and two ids that we ignore.
#: If the count is 0, the single label is used. Otherwise, that many labels follow the header.
HEADER = struct.Struct("<IfQQ")
BYTES_PER_LABEL = 4
NAME_DIGITS = 8  # an image's name is its key, with leading zeros
#: What is known of each image before it is read: its key, its offset in bytes, and its person.
IMAGE_FIELDS = np.dtype([("key", np.int64), ("offset", np.int64), ("person", np.int64)])


def read_record(file: BinaryIO, offset: int) -> tuple[tuple[float, ...], bytes]:
    """Returns the labels and the encoded image of the record at ``offset`` bytes into the file.

    For an image, the first label is the number of its person.

    Raises:
        OSError: If no record starts there, or the record is cut short.
    """
    try:
        data = _read_pieces(file, offset)
        label_count, single_label, _, _ = HEADER.unpack_from(data)
        if label_count:
            labels = struct.unpack_from(f"<{label_count}f", data, HEADER.size)
        else:
            labels = (single_label,)
    except struct.error as error:
        raise OSError(f"the record at byte {offset:,} is cut short") from error
    return labels, data[HEADER.size + BYTES_PER_LABEL * label_count :]


def _read_pieces(file: BinaryIO, offset: int) -> bytes:
    """Returns a record's data, joined from its pieces. A short file raises ``struct.error``."""
    file.seek(offset)
    pieces: list[bytes] = []
    while True:
        magic, position_and_length = PIECE_START.unpack(file.read(PIECE_START.size))
        position, length = divmod(position_and_length, 2**LENGTH_BITS)
        expected_positions = (MIDDLE, LAST) if pieces else (WHOLE, FIRST)
        if magic != MAGIC or position not in expected_positions:
            raise OSError(f"no record starts at byte {offset:,}")
        pieces.append(struct.unpack(f"{length}s", file.read(length))[0])  # checks the length
        padding = -length % 4
        file.seek(padding, os.SEEK_CUR)
        if position in (WHOLE, LAST):
            # Writers split the data wherever it holds the magic bytes, and leave those out.
            return MAGIC.join(pieces)


@dataclass
class RecordReader:
    """Reads images from a ``.rec`` file. An image's name is the key of its record, as digits.

    Attributes:
        path: The ``.rec`` file.
        keys: The keys of the images' records, in rising order.
        offsets: The offset of each of those records, in bytes.
    """

    path: Path
    keys: np.ndarray
    offsets: np.ndarray

    def __call__(self, name: str) -> bytes:
        """Returns the named image's encoded bytes."""
        with self.path.open("rb") as file:  # opened anew, so that no two workers share a position
            _, image = read_record(file, self._offset(name))
        return image

    def stamp(self, name: str) -> bytes | None:
        """Returns bytes that change whenever the named image does, or ``None`` if none can tell."""
        of_file = file_stamp(self.path)
        return of_file and content_hash(b"%b at %d" % (of_file, self._offset(name)))

    def _offset(self, name: str) -> int:
        return int(self.offsets[self.keys.searchsorted(int(name))])


def _read_index(path: Path) -> dict[int, int]:
    """Returns each record's offset in bytes, by its key, from an ``.idx`` file."""
    offsets = {}
    for line_number, line in read_lines(path):
        words = line.split()
        is_two_numbers = len(words) == 2 and all(word.isdecimal() for word in words)
        if not is_two_numbers or int(words[0]) in offsets:
            raise UserError(f"{path}, line {line_number}: expected a new key and its byte offset.")
        offsets[int(words[0])] = int(words[1])
    return offsets


def _image_keys(file: BinaryIO, offsets: dict[int, int]) -> list[int]:
    """Returns the keys of the records that hold images.

    Record 0 may be a table of contents, with two labels and no image. If its first label is 101,
    say, the images have the keys 1 to 100. Without such a record, every record holds an image.
    """
    if 0 in offsets:
        labels, image = read_record(file, offsets[0])
        if len(labels) == 2 and not image.strip(b"\0"):
            return list(range(1, int(labels[0])))
    return sorted(offsets)


def _list_images(record_file: Path, index_file: Path) -> np.ndarray:
    """Reads every record, and returns each image's ``IMAGE_FIELDS`` in the order of the keys."""
    offsets = _read_index(index_file)
    try:
        with record_file.open("rb") as file:
            keys = _image_keys(file, offsets)
            images = np.zeros(len(keys), IMAGE_FIELDS)
            for row, key in enumerate(keys):
                labels, _ = read_record(file, offsets[key])
                images[row] = key, offsets[key], int(labels[0])
    except (OSError, KeyError, ValueError, OverflowError) as error:
        cause = f"train.idx lacks key {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{record_file} is damaged or incomplete: {cause}.\nGet it again from {PAGE}."
        ) from error
    if not keys:
        raise UserError(f"{record_file} holds no images.")
    return images


def read(root: str | None, read_options: ReadOptions = USUAL_READING) -> Dataset:
    """Returns the images of the ``train.rec`` below ``root``, each labelled with its person.

    Only the records themselves say who is in each image. If ``read_options`` allows, that is kept
    in the cache for as long as both files are unchanged.

    Raises:
        UserError: If a file is missing or damaged, or holds no images.
    """
    top = existing_path(root, "dataset.root", f"a folder with train.rec and train.idx, from {PAGE}")
    record_file = require_below(top, "train.rec", page=PAGE)
    index_file = record_file.with_suffix(".idx")
    if not index_file.exists():
        raise incomplete_error("train.idx", record_file.parent, PAGE)
    list_images = partial(_list_images, record_file, index_file)
    record_stamp = file_stamp(record_file)
    index_stamp = file_stamp(index_file)
    if read_options.cache and record_stamp and index_stamp:
        listed = cached_array(cache_key("records"), record_stamp + index_stamp, list_images)
    else:
        listed = list_images()
    images = pd.DataFrame(
        {
            "image": pd.Series(listed["key"]).astype("str").str.zfill(NAME_DIGITS),
            "identity": pd.Series(listed["person"]).astype("str"),
        }
    )
    reader = RecordReader(record_file, listed["key"].copy(), listed["offset"].copy())
    return Dataset(images, reader, aligner="none", root=top)
