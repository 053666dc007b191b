"""Draws a contact sheet: one picture of many faces, in order of their quality scores."""

import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageDraw

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.media.images import open_photo
from fiqa_lab.data.dataset import ImageReader
from fiqa_lab.store.disk_list import DiskList

#: The side of each face, in pixels.
FACE_SIZE = 112
# The layout of the cell around each face, in pixels. Three lines of text stand below the face.
MARGIN = 3
CELL_WIDTH = FACE_SIZE + 2 * MARGIN
CELL_HEIGHT = FACE_SIZE + 44  # the face, the text and the margins
SCORE_TOP = FACE_SIZE + 1  # from the top of the face to the lines with the score and the name
REASONS_TOP = FACE_SIZE + 24  # from the top of the face to the line with the faults
LABEL_HEIGHT = 12  # of the band across the top of a rejected face

MAX_FACES = 600
MAX_COLUMNS = 12
MAX_NAME_LENGTH = 18  # in characters
MAX_REASONS = 2
#: Goes into the picture's EXIF data, so that a later run knows that it may replace the file.
SIGNATURE = "fiqa_lab contact sheet"


class _Entry(NamedTuple):
    """A face that may be drawn, with its crop if its image cannot be read again."""

    score: float
    result: Assessment
    crop: np.ndarray | None


class ContactSheet:
    """Collects faces, and draws them from best to worst, each with its score, name and faults.

    Faults are the reasons for a low score, such as blur. At most ``MAX_FACES`` are shown, evenly
    spaced in rank.

    Args:
        aligner: Crops the faces.
        read: Returns an image's file, given its name.
    """

    def __init__(self, aligner: Aligner, read: ImageReader) -> None:
        self._aligner = aligner
        self._read = read
        self._entries: DiskList[_Entry] = DiskList(key=lambda entry: -entry.score)

    def add(self, result: Assessment, crop: np.ndarray | None = None) -> None:
        """Adds a face, unless it has no score.

        Args:
            crop: For a video's frame, the face in RGB, ``[FACE_SIZE, FACE_SIZE, 3]``.
        """
        if result.score is not None:
            drawn = replace(result, outputs={}, components={}, advice=())  # These are most of it.
            self._entries.append(_Entry(result.score, drawn, crop))

    def draw(self, path: Path) -> None:
        """Saves the picture. At least one face must have been added."""
        count = min(len(self._entries), MAX_FACES)
        ranks = set(np.linspace(0, len(self._entries) - 1, count).round().astype(int).tolist())
        chosen = (entry for rank, entry in enumerate(self._entries) if rank in ranks)
        columns = min(MAX_COLUMNS, count)
        rows = math.ceil(count / columns)

        sheet = Image.new("RGB", (columns * CELL_WIDTH, rows * CELL_HEIGHT), "white")
        for position, entry in enumerate(chosen):
            row, column = divmod(position, columns)
            x = column * CELL_WIDTH + MARGIN
            y = row * CELL_HEIGHT + MARGIN
            sheet.paste(Image.fromarray(self._crop(entry)), (x, y))
            _write_caption(sheet, entry.result, x, y)
        tags = Image.Exif()
        tags[ExifTags.Base.Software] = SIGNATURE
        sheet.save(path, exif=tags)

    def _crop(self, entry: _Entry) -> np.ndarray:
        if entry.crop is not None:
            return entry.crop
        photo = open_photo(self._read(entry.result.image))
        return self._aligner.crop(photo, entry.result.as_face(), FACE_SIZE)


def _write_caption(sheet: Image.Image, result: Assessment, x: int, y: int) -> None:
    """Writes the score, file name and faults below the face at (x, y), and any rejection on it."""
    name = Path(result.image).name
    if result.frame is not None:
        name += f" #{result.frame}"
    pen = ImageDraw.Draw(sheet)
    score = f"{result.score:.4g}"
    if (result.face_count or 0) > 1:
        score += f", {result.face_count} faces"
    score_and_name = f"{score}\n{name[-MAX_NAME_LENGTH:]}"
    pen.text((x, y + SCORE_TOP), score_and_name, "black", spacing=1)
    reasons = ", ".join(result.reasons[:MAX_REASONS])
    if pen.textlength(reasons) > FACE_SIZE:  # It would run into the next face's.
        reasons = result.reasons[0]
    pen.text((x, y + REASONS_TOP), reasons, "firebrick")
    if result.accept is False:
        label = "rejected by a rule" if result.broken_rules else "rejected"
        pen.rectangle((x, y, x + FACE_SIZE - 1, y + LABEL_HEIGHT), "firebrick")
        pen.text((x + MARGIN, y), label, "white")


def is_contact_sheet(path: Path) -> bool:
    """Returns whether an image file was written by ``ContactSheet``."""
    with Image.open(path) as image:
        return image.getexif().get(ExifTags.Base.Software) == SIGNATURE
