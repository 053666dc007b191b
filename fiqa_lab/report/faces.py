"""The parts of a study's report that show faces. They are left out of a report that is shared.

A study is one run of the command ``eval``. Most of its report is made from its stored tables. These
parts need the images, so they are made while the study runs.

An aligner finds a face and crops it, and a scorer rates its quality. Some scorers compute their
score from the output of a recogniser (a face recognition network). A ``System`` is one recogniser
with one aligner. It has a *rating* for each scorer, which holds the score of every image. If the
scorer names faults, such as blur, the rating holds those too, as ``reasons``. The ``Pipeline``
loads the photographs.
"""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.report.contact_sheet import FACE_SIZE
from fiqa_lab.report.drawing import data_uri, saved_figure
from fiqa_lab.report.study_report import report_class
from fiqa_lab.studies.alignment import has_face_in_all
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.study import Study

#: How many of its best faces, and how many of its worst, are shown for each scorer.
EXTREME_FACES = 6
JPEG_QUALITY = 90
#: How many photographs the gallery shows.
GALLERY_ROWS = 4
# The size of each picture in the gallery, and the height of each line of text below it, in inches.
GALLERY_WIDTH = 1.9
GALLERY_HEIGHT = 1.7
GALLERY_LINE_HEIGHT = 0.16


@dataclass
class Portrait:
    """A face that is ready for the report's page.

    Attributes:
        image: The name of its photograph.
        score: Its quality score.
        source: The cropped face, as a JPEG inside a ``data:`` URI, which HTML can show.
        reasons: Its faults, in words.
    """

    image: str
    score: float
    source: str
    reasons: str


class BestAndWorst(NamedTuple):
    """One scorer's best faces, from the highest score down, and its worst, from the lowest up."""

    best: list[Portrait]
    worst: list[Portrait]


def best_and_worst_faces(study: Study) -> dict[str, BestAndWorst]:
    """Returns each scorer's best and worst faces. Only the study's first aligner is used.

    The keys are titles for the report, and are usually the scorers' names. A scorer that uses
    ("probes") a recogniser's output is listed once for each recogniser. For the scorer ``norm`` and
    the recogniser ``arcface``, the title is ``norm, probing arcface``.

    Most scorers name no faults, so their faces are captioned with the faults from the first scorer
    that does.
    """
    pipeline = study.pipeline
    first_aligner = study.systems[0].aligner
    faces_by_title = {}
    for system in study.systems:
        if system.aligner != first_aligner:
            continue
        fallback_reasons = _first_reasons(system, len(pipeline.photos.names))
        for scorer, rating in system.ratings.items():
            # "probe" names the recogniser whose output the scorer uses, if any.
            recognizer = rating.input_columns["probe"]
            title = f"{scorer}, probing {recognizer}" if recognizer else scorer
            # A scorer that takes no cropped faces has no aligner, and so no face to show.
            if rating.aligner and title not in faces_by_title:
                reasons = fallback_reasons if rating.reasons is None else rating.reasons
                scores = rating.scores.values
                faces_by_title[title] = _best_and_worst(pipeline, rating.aligner, scores, reasons)
    return faces_by_title


def _first_reasons(system: System, image_count: int) -> np.ndarray:
    """Returns each image's faults from the first scorer that names any, or else empty strings."""
    for rating in system.ratings.values():
        if rating.reasons is not None:
            return rating.reasons
    return np.full(image_count, "")


def _best_and_worst(
    pipeline: Pipeline, aligner: Aligner, scores: np.ndarray, reasons: np.ndarray
) -> BestAndWorst:
    """Returns the faces with the highest and the lowest scores.

    Args:
        scores: Each image's score, or NaN.
        reasons: Each image's faults as one string, such as ``"blur;low_resolution"``.
    """

    def portrait(row: int) -> Portrait:
        file = io.BytesIO()
        Image.fromarray(_face_crop(pipeline, aligner, row)).save(file, "JPEG", quality=JPEG_QUALITY)
        source = data_uri(file.getvalue(), "image/jpeg")
        faults = reasons[row].replace(";", ", ").replace("_", " ")
        return Portrait(pipeline.photos.names[row], scores[row], source, faults)

    # Images without a score sort last, and are cut off.
    worst_first = np.argsort(scores)[: np.isfinite(scores).sum()]
    best_first = worst_first[::-1]
    return BestAndWorst(
        best=[portrait(row) for row in best_first[:EXTREME_FACES]],
        worst=[portrait(row) for row in worst_first[:EXTREME_FACES]],
    )


def _face_crop(pipeline: Pipeline, aligner: Aligner, row: int) -> np.ndarray:
    """Returns the main face of photograph number ``row``, as ``[FACE_SIZE, FACE_SIZE, 3]`` RGB."""
    photo = pipeline.photos.load(row)
    face = pipeline.detect(aligner).faces(row)[0]
    return aligner.crop(photo, face, FACE_SIZE)


def save_gallery(study: Study, title: str, out: Path) -> Path | None:
    """Saves the gallery, a figure with this title that shows how the aligners differ.

    Each row has a random photograph, and then each aligner's crop of it, with the crop's scores
    below. It is like a figure in Onaran et al.'s paper on alignment.

    Returns:
        The path of the PNG file below ``out``. ``None`` if this kind of study has no gallery, or if
        there is no photograph in which every aligner found a face.
    """
    if not report_class(study.table_names).has_gallery:
        return None
    candidates = np.flatnonzero(has_face_in_all(study.systems))
    rows = np.random.default_rng(study.options.seed).permutation(candidates)[:GALLERY_ROWS]
    if not len(rows):
        return None
    first_recognizer = study.systems[0].recognizer
    systems = [system for system in study.systems if system.recognizer == first_recognizer]
    headings = ["original", *(system.aligner for system in systems)]
    size = (GALLERY_WIDTH, GALLERY_HEIGHT + GALLERY_LINE_HEIGHT * len(systems[0].ratings))
    path = out / "faces" / "gallery.png"
    with saved_figure(path, title, len(rows), len(headings), panel_size=size) as axes:
        for row_axes, row in zip(axes, rows, strict=True):
            _draw_gallery_row(row_axes, study.pipeline, systems, row)
        for ax in axes.flat:
            ax.set(xticks=[], yticks=[], frame_on=False)
        for ax, heading in zip(axes[0], headings, strict=True):
            ax.set_title(heading)
    return path


def _draw_gallery_row(
    axes: np.ndarray, pipeline: Pipeline, systems: list[System], row: int
) -> None:
    """Draws one photograph on the first axes, and each system's crop and scores on the others."""
    axes[0].imshow(pipeline.photos.load(row))
    for ax, system in zip(axes[1:], systems, strict=True):
        # ``system.aligner`` is only a name, so the object is taken from one of the ratings.
        aligner = next(rating.aligner for rating in system.ratings.values() if rating.aligner)
        ax.imshow(_face_crop(pipeline, aligner, row))
        scores = [
            f"{scorer} {rating.scores.values[row]:.3g}" for scorer, rating in system.ratings.items()
        ]
        ax.set_xlabel("\n".join(scores))
