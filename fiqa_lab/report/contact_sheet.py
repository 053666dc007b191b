"""Draws a contact sheet: one picture of many faces, in order of their quality scores."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageDraw

from fiqa_lab.core.assessment import Assessment

#: The side of each face, in pixels.
FACE_SIZE = 112
# The layout of the cell around each face, in pixels. Three lines of text stand below the face.
MARGIN = 3
CELL_WIDTH = FACE_SIZE + 2 * MARGIN
CELL_HEIGHT = FACE_SIZE + 44  # the face, the text and the margins
SCORE_TOP = FACE_SIZE + 1  # from the top of the face to the lines with the score and the name
REASONS_TOP = FACE_SIZE + 24  # from the top of the face to the line with the faults

MAX_FACES = 600
MAX_COLUMNS = 12
MAX_NAME_LENGTH = 18  # in characters
MAX_REASONS = 2
#: Goes into the picture's EXIF data, so that a later run knows that it may replace the file.
SIGNATURE = "fiqa_lab contact sheet"


def draw_contact_sheet(
    results: Iterable[Assessment], crop_of: Callable[[Assessment, int], np.ndarray], path: Path
) -> None:
    """Saves a picture of the faces from best to worst, each with its score, name and faults.

    Faults are the reasons for a low score, such as blur. Faces without a score are left out. At
    most ``MAX_FACES`` are shown, evenly spaced in rank.

    Args:
        crop_of: ``crop_of(result, size)`` returns a result's face in RGB, ``[size, size, 3]``.
    """
    scored = [result for result in results if result.score is not None]
    scored.sort(key=lambda result: result.score or 0, reverse=True)
    count = min(len(scored), MAX_FACES)
    chosen = np.linspace(0, len(scored) - 1, count).round().astype(int)
    columns = min(MAX_COLUMNS, count)
    rows = math.ceil(count / columns)

    sheet = Image.new("RGB", (columns * CELL_WIDTH, rows * CELL_HEIGHT), "white")
    for position, index in enumerate(chosen):
        row, column = divmod(position, columns)
        x = column * CELL_WIDTH + MARGIN
        y = row * CELL_HEIGHT + MARGIN
        sheet.paste(Image.fromarray(crop_of(scored[index], FACE_SIZE)), (x, y))
        _write_caption(sheet, scored[index], x, y)
    tags = Image.Exif()
    tags[ExifTags.Base.Software] = SIGNATURE
    sheet.save(path, exif=tags)


def _write_caption(sheet: Image.Image, result: Assessment, x: int, y: int) -> None:
    """Writes the score, file name and faults below the face whose top left corner is at (x, y)."""
    name = Path(result.image).name
    if result.frame is not None:
        name += f" #{result.frame}"
    pen = ImageDraw.Draw(sheet)
    score_and_name = f"{result.score:.4g}\n{name[-MAX_NAME_LENGTH:]}"
    pen.text((x, y + SCORE_TOP), score_and_name, "black", spacing=1)
    pen.text((x, y + REASONS_TOP), ", ".join(result.reasons[:MAX_REASONS]), "firebrick")


def is_contact_sheet(path: Path) -> bool:
    """Returns whether an image file was written by ``draw_contact_sheet``."""
    with Image.open(path) as image:
        return image.getexif().get(ExifTags.Base.Software) == SIGNATURE
