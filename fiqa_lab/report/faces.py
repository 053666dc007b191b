"""Everything that shows faces. Reports for sharing or for a server go without it."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.report.contact_sheet import crop
from fiqa_lab.report.style import figure
from fiqa_lab.studies.alignment import AlignmentStudy, found_by_all
from fiqa_lab.studies.study import Study

SHOWN = 6


@dataclass
class Portrait:
    image: str
    score: float
    source: str  # a data URI
    reasons: str


def extremes(study: Study) -> dict[str, tuple[list[Portrait], list[Portrait]]]:
    """Each scorer's best and worst faces, under the first aligner."""
    systems, pipeline = study.systems, study.pipeline

    def portrait(aligner: Aligner, row: int, score: float, reasons: str) -> Portrait:
        Image.fromarray(crop(pipeline, aligner, row)).save(file := io.BytesIO(), "JPEG", quality=90)
        encoded = base64.b64encode(file.getvalue()).decode()
        source, words = (
            f"data:image/jpeg;base64,{encoded}",
            reasons.replace(";", ", ").replace("_", " "),
        )
        return Portrait(pipeline.photos.names[row], score, source, words)

    found = {}
    for system in (s for s in systems if s.aligner == systems[0].aligner):
        explained = (r.reasons for r in system.ratings.values() if r.reasons is not None)
        borrowed = next(explained, np.full(len(pipeline.photos.names), ""))
        for name, rating in system.ratings.items():
            why = borrowed if rating.reasons is None else rating.reasons
            title = f"{name}, probing {probe}" if (probe := rating.origin["probe"]) else name
            if rating.aligner and title not in found:
                values = rating.scores.values
                order = np.argsort(values)[: np.isfinite(values).sum()]
                best, worst = (
                    [portrait(rating.aligner, row, values[row], why[row]) for row in rows[:SHOWN]]
                    for rows in (order[::-1], order)
                )
                found[title] = best, worst
    return found


def gallery(study: Study, title: str, out: Path) -> Path | None:
    """The alignment paper's figure: an original, and its variants with their scores."""
    if not isinstance(study, AlignmentStudy):
        return None
    systems, pipeline, seed = study.systems, study.pipeline, study.options.seed
    path = out / "faces" / "gallery.png"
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
