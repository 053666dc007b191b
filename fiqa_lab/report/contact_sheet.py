"""One picture of many scored faces."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageDraw

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.pipeline.pipeline import Pipeline

SIZE, SHEET_FACES, SHEET_COLUMNS = 112, 600, 12
SIGNATURE = "fiqa_lab contact sheet"


def crop(pipeline: Pipeline, aligner: Aligner, row: int) -> np.ndarray:
    return aligner.crop(pipeline.photos.load(row), pipeline.detect(aligner).faces(row)[0], SIZE)


def draw_contact_sheet(
    results: Iterable[Assessment], crop_of: Callable[[Assessment, int], np.ndarray], path: Path
) -> None:
    """The faces from best to worst, evenly thinned if there are too many for one picture."""
    scored = sorted((r for r in results if r.score is not None), key=lambda r: -(r.score or 0))
    order = np.linspace(0, len(scored) - 1, min(len(scored), SHEET_FACES)).round().astype(int)
    columns, width, height = min(SHEET_COLUMNS, len(order)), SIZE + 6, SIZE + 44
    sheet = Image.new("RGB", (columns * width, -(-len(order) // columns) * height), "white")
    for place, result in enumerate(scored[row] for row in order):
        x, y = place % columns * width + 3, place // columns * height + 3
        sheet.paste(Image.fromarray(crop_of(result, SIZE)), (x, y))
        name = Path(result.image).name + ("" if result.frame is None else f" #{result.frame}")
        pen = ImageDraw.Draw(sheet)
        pen.text((x, y + SIZE + 1), f"{result.score:.4g}\n{name[-18:]}", "black", spacing=1)
        pen.text((x, y + SIZE + 24), ", ".join(result.reasons[:2]), "firebrick")
    tags = Image.Exif()
    tags[ExifTags.Base.Software] = SIGNATURE
    sheet.save(path, exif=tags)


def is_contact_sheet(path: Path) -> bool:
    with Image.open(path) as image:
        return image.getexif().get(ExifTags.Base.Software) == SIGNATURE
