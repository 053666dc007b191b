"""One picture of many scored faces."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import ExifTags, Image, ImageDraw

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.pipeline.pipeline import Pipeline

SIZE, SHEET_FACES, SHEET_COLUMNS = 112, 600, 12
SIGNATURE = "fiqa_lab contact sheet"


def crop(pipeline: Pipeline, aligner: Aligner, row: int) -> np.ndarray:
    return aligner.crop(pipeline.photos.load(row), pipeline.detect(aligner).faces(row)[0], SIZE)


def draw_contact_sheet(
    pipeline: Pipeline, aligner: Aligner, table: pd.DataFrame, path: Path
) -> None:
    """The faces from best to worst, evenly thinned if there are too many for one picture."""
    scores, reasons = table["score"].to_numpy(), table["reasons"].to_numpy()
    order = np.argsort(-scores)[: np.isfinite(scores).sum()]
    order = order[np.linspace(0, len(order) - 1, min(len(order), SHEET_FACES)).round().astype(int)]
    columns, width, height = min(SHEET_COLUMNS, len(order)), SIZE + 6, SIZE + 44
    sheet = Image.new("RGB", (columns * width, -(-len(order) // columns) * height), "white")
    for place, row in enumerate(order):
        x, y = place % columns * width + 3, place // columns * height + 3
        sheet.paste(Image.fromarray(crop(pipeline, aligner, row)), (x, y))
        name = Path(pipeline.photos.names[row]).name[-18:]
        pen = ImageDraw.Draw(sheet)
        pen.text((x, y + SIZE + 1), f"{scores[row]:.4g}\n{name}", "black", spacing=1)
        pen.text((x, y + SIZE + 24), ", ".join(reasons[row].split(";")[:2]), "firebrick")
    tags = Image.Exif()
    tags[ExifTags.Base.Software] = SIGNATURE
    sheet.save(path, exif=tags)


def is_contact_sheet(path: Path) -> bool:
    with Image.open(path) as image:
        return image.getexif().get(ExifTags.Base.Software) == SIGNATURE
