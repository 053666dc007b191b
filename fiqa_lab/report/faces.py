"""Everything that shows faces. Reports for sharing or for a server go without it."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from fiqa_lab.faces.aligner import Aligner
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.report.style import figure
from fiqa_lab.store.files import atomic
from fiqa_lab.studies.alignment import found_by_all
from fiqa_lab.studies.evidence import System

SIZE, SHOWN = 112, 6
SHEET_FACES, SHEET_COLUMNS = 600, 12


@dataclass
class Portrait:
    image: str
    score: float
    source: str  # a data URI


def crop(pipeline: Pipeline, aligner: Aligner, row: int) -> np.ndarray:
    return aligner.crop(pipeline.photos.load(row), pipeline.detect(aligner).faces(row)[0], SIZE)


def extremes(
    systems: list[System], pipeline: Pipeline
) -> dict[str, tuple[list[Portrait], list[Portrait]]]:
    """Each scorer's best and worst faces, under the first aligner."""

    def portrait(aligner: Aligner, row: int, score: float) -> Portrait:
        Image.fromarray(crop(pipeline, aligner, row)).save(file := io.BytesIO(), "JPEG", quality=90)
        encoded = base64.b64encode(file.getvalue()).decode()
        return Portrait(pipeline.photos.names[row], score, f"data:image/jpeg;base64,{encoded}")

    found = {}
    for system in (s for s in systems if s.aligner == systems[0].aligner):
        for name, rating in system.ratings.items():
            title = f"{name}, probing {probe}" if (probe := rating.origin["probe"]) else name
            if rating.aligner and title not in found:
                values = rating.scores.values
                order = np.argsort(values)[: np.isfinite(values).sum()]
                best, worst = (
                    [portrait(rating.aligner, row, values[row]) for row in rows[:SHOWN]]
                    for rows in (order[::-1], order)
                )
                found[title] = best, worst
    return found


def gallery(
    systems: list[System], pipeline: Pipeline, title: str, path: Path, seed: int
) -> Path | None:
    """The alignment paper's figure: an original, and its variants with their scores."""
    variants = [system for system in systems if system.recognizer == systems[0].recognizer]
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(found_by_all(systems)))[:4]
    if not len(rows):
        return None
    panel = (1.9, 1.7 + 0.16 * len(variants[0].ratings))
    with figure(path, title, len(rows), 1 + len(variants), panel=panel) as axes:
        for line, row in zip(axes, rows, strict=True):
            line[0].imshow(pipeline.photos.load(row))
            for ax, system in zip(line[1:], variants, strict=True):
                aligner = next(
                    rating.aligner for rating in system.ratings.values() if rating.aligner
                )
                ax.imshow(crop(pipeline, aligner, row))
                ax.set_xlabel(
                    "\n".join(f"{n} {r.scores.values[row]:.3g}" for n, r in system.ratings.items())
                )
        for ax in axes.flat:
            ax.set(xticks=[], yticks=[], frame_on=False)
        for ax, name in zip(
            axes[0], ["original", *(system.aligner for system in variants)], strict=True
        ):
            ax.set_title(name)
    return path


def contact_sheet(pipeline: Pipeline, aligner: Aligner, scores: np.ndarray, path: Path) -> None:
    """The faces from best to worst, evenly thinned if there are too many for one picture."""
    order = np.argsort(-scores)[: np.isfinite(scores).sum()]
    order = order[np.linspace(0, len(order) - 1, min(len(order), SHEET_FACES)).round().astype(int)]
    columns, width, height = min(SHEET_COLUMNS, len(order)), SIZE + 6, SIZE + 32
    sheet = Image.new("RGB", (columns * width, -(-len(order) // columns) * height), "white")
    for place, row in enumerate(order):
        x, y = place % columns * width + 3, place // columns * height + 3
        sheet.paste(Image.fromarray(crop(pipeline, aligner, row)), (x, y))
        name = Path(pipeline.photos.names[row]).name[-18:]
        ImageDraw.Draw(sheet).text(
            (x, y + SIZE + 1), f"{scores[row]:.4g}\n{name}", "black", spacing=1
        )
    with atomic(path) as partial:
        sheet.save(partial)
