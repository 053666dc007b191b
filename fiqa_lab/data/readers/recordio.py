"""MXNet's RecordIO training sets (``train.rec`` and ``train.idx``), read without MXNet."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from fiqa_lab.data.dataset import Dataset, existing_path, missing, require
from fiqa_lab.data.readers.bin_pack import PAGE
from fiqa_lab.data.tables import read_lines
from fiqa_lab.errors import UserError

MAGIC = struct.pack("<I", 0xCED7230A)
HEADER = struct.Struct("<IfQQ")  # how many labels follow, the label, and two ids
WHOLE, FIRST, MIDDLE, LAST = range(4)


def read_record(file: BinaryIO, offset: int) -> tuple[tuple[float, ...], bytes]:
    """A record's labels and its encoded image. A damaged one raises ``OSError``."""
    file.seek(offset)
    parts: list[bytes] = []
    try:
        while True:
            magic, word = struct.unpack("<4sI", file.read(8))
            flag, length = word >> 29, word & (1 << 29) - 1
            if magic != MAGIC or flag not in ((MIDDLE, LAST) if parts else (WHOLE, FIRST)):
                raise OSError(f"no record starts at byte {offset:,}")
            parts.append(struct.unpack(f"{length}s", file.read(length))[0])
            file.seek(-length % 4, 1)
            if flag in (WHOLE, LAST):
                break
        payload = MAGIC.join(parts)  # writers split a payload where it holds the magic, and drop it
        count, label, *_ = HEADER.unpack_from(payload)
        labels = struct.unpack_from(f"<{count}f", payload, HEADER.size) if count else (label,)
    except struct.error as error:
        raise OSError(f"the record at byte {offset:,} is cut short") from error
    return labels, payload[HEADER.size + 4 * count :]


@dataclass
class Records:
    path: Path
    offsets: dict[int, int]

    def __call__(self, name: str) -> bytes:
        with self.path.open("rb") as file:  # opened anew, so that no two workers share a position
            return read_record(file, self.offsets[int(name)])[1]


def _offsets(path: Path) -> dict[int, int]:
    offsets = {}
    for number, line in read_lines(path):
        words = line.split()
        if (
            len(words) != 2
            or not all(word.isdecimal() for word in words)
            or int(words[0]) in offsets
        ):
            raise UserError(f"{path}, line {number}: expected a new key and its byte offset.")
        offsets[int(words[0])] = int(words[1])
    return offsets


def read(root: str | None) -> Dataset:
    top = existing_path(root, "dataset.root", f"a folder with train.rec and train.idx, from {PAGE}")
    records = require(top, "train.rec", page=PAGE)
    if not records.with_suffix(".idx").exists():
        raise missing("train.idx", records.parent, PAGE)
    offsets = _offsets(records.with_suffix(".idx"))
    keys = sorted(offsets)
    try:
        with records.open("rb") as file:
            if 0 in offsets:
                labels, body = read_record(file, offsets[0])
                if len(labels) == 2 and not body.strip(
                    b"\0"
                ):  # a header: images end at its first label
                    keys = list(range(1, int(labels[0])))
            classes = [str(int(read_record(file, offsets[key])[0][0])) for key in keys]
    except (OSError, KeyError, ValueError, OverflowError) as error:
        cause = f"train.idx lacks key {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{records} is damaged or incomplete: {cause}.\nGet it again from {PAGE}."
        ) from error
    if not keys:
        raise UserError(f"{records} holds no images.")
    images = pd.DataFrame({"image": [f"{key:08}" for key in keys], "identity": classes})
    return Dataset(images, Records(records, offsets), aligner="none", root=top)
