"""The parts of a study's report that show faces. They are left out of a report that is shared.

A study is one run of the command ``eval``. Most of its report is made from its stored tables. These
parts need the images, so they are made while the study runs.

An aligner finds a face and crops it, and a scorer rates its quality. Some scorers compute their
score from the output of a recogniser (a face recognition network). A ``System`` is one recogniser
with one aligner. It has a *rating* for each scorer, which holds the score of every image. If the
scorer names faults, such as blur, the rating holds those too, as ``reasons``. The ``Pipeline``
loads the photographs.
"""

from __future__ import annotations

import io
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.media.images import BadImage
from fiqa_lab.formats import face_strips
from fiqa_lab.formats.face_strips import PERCENTILES, FaceStrip, StripKey
from fiqa_lab.report.contact_sheet import FACE_SIZE
from fiqa_lab.report.drawing import data_uri, saved_figure
from fiqa_lab.report.study_report import report_class
from fiqa_lab.report.wording import format_number
from fiqa_lab.studies.alignment import has_face_in_all
from fiqa_lab.studies.evidence import Rating, System
from fiqa_lab.studies.study import Study

if TYPE_CHECKING:  # Reading a stored study must not import PyTorch.
    from fiqa_lab.pipeline.pipeline import Pipeline

#: How many of its best faces, and how many of its worst, are shown for each scorer.
EXTREME_FACES = 6
JPEG_QUALITY = 90
#: The side of each face in a strip, in pixels. In a paper's column, that gives 240 to the inch.
STRIP_FACE_SIZE = 96
#: Each reason for a low score, in plain words. Any other reason is shown under its own name.
REASON_WORDS = {
    "blur": "blurred",
    "low_resolution": "little detail",
    "noise": "grainy",
    "compression": "compressed",
    "dark": "too dark",
    "bright": "too bright",
    "occlusion": "face covered",
    "pose": "head turned",
    "uneven_light": "uneven light",
    "no_colour": "no colour",
    "colour_cast": "colour cast",
    "filter": "filtered",
}
NO_FAULT = "no fault found"
#: Scores get enough decimals to give this many digits of the range between the highest and lowest.
RANGE_DIGITS = 3
#: A score with more digits than this would not fit under its face, and is rounded.
MAX_SCORE_DIGITS = 7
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
        score: Its quality score, as text.
        source: The picture, as a JPEG inside a ``data:`` URI, which HTML can show.
        reasons: Its faults in plain words, the worst first, or else that none was found. The list
            is empty if no scorer looked for faults.
    """

    image: str
    score: str
    source: str
    reasons: list[str]


class BestAndWorst(NamedTuple):
    """One scorer's best faces, from the highest score down, and its worst, from the lowest up.

    Attributes:
        reasons_by: The name of the scorer that gave the faces' reasons, if that is another one.
    """

    best: list[Portrait]
    worst: list[Portrait]
    reasons_by: str | None


def portraits_of(rows: pd.DataFrame, pictures: Iterable[np.ndarray]) -> list[Portrait]:
    """Returns faces for the page, with their scores all written to the same number of decimals.

    Args:
        rows: The columns ``image``, ``score`` and ``reasons``, with a row for each face. Its
            reasons are one string, such as ``"blur;dark"``, or ``None`` if none were looked for.
        pictures: Each face as RGB ``uint8``, ``[H, W, 3]``.
    """
    spec = score_format(rows["score"].to_numpy())
    portraits = []
    for row, picture in zip(rows.to_dict("records"), pictures, strict=True):
        source = data_uri(_as_jpeg(picture), "image/jpeg")
        score = format_number(row["score"], spec)
        portraits.append(Portrait(row["image"], score, source, _in_plain_words(row["reasons"])))
    return portraits


def _as_jpeg(picture: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=JPEG_QUALITY)
    return file.getvalue()


def score_format(scores: np.ndarray) -> str:
    """Returns a format, such as ``.2f``, that tells these scores apart whatever their scale."""
    if len(set(scores)) > 1:
        decimals = max(0, RANGE_DIGITS - 1 - math.floor(math.log10(np.ptp(scores))))
        if len(f"{np.abs(scores).max():.0f}") + decimals <= MAX_SCORE_DIGITS:
            return f".{decimals}f"
    return f".{RANGE_DIGITS}g"


def _in_plain_words(reasons: str | None) -> list[str]:
    """Returns reasons such as ``"blur;pose"`` as ``["blurred", "head turned"]``."""
    if reasons is None:
        return []
    if not reasons:
        return [NO_FAULT]
    return [REASON_WORDS.get(name, name.replace("_", " ")) for name in reasons.split(";")]


def best_and_worst_faces(study: Study) -> dict[str, BestAndWorst]:
    """Returns each scorer's best and worst faces. Only the study's first aligner is used.

    The keys are titles for the report, and are usually the scorers' names. A scorer that reads a
    recogniser's output is listed once for each recogniser. For the scorer ``norm`` and the
    recogniser ``arcface``, the title is ``norm, reading arcface``.
    """
    first_aligner = study.systems[0].aligner
    faces_by_title = {}
    for system in study.systems:
        if system.aligner != first_aligner:
            continue
        for scorer, rating in system.ratings.items():
            # "probe" names the recogniser whose output the scorer uses, if any.
            recognizer = rating.input_columns["probe"]
            title = f"{scorer}, reading {recognizer}" if recognizer else scorer
            # A scorer that takes no cropped faces has no aligner, and so no face to show.
            if rating.aligner and title not in faces_by_title:
                faces_by_title[title] = _best_and_worst(study.pipeline, system, rating)
    return faces_by_title


def _best_and_worst(pipeline: Pipeline, system: System, rating: Rating) -> BestAndWorst:
    """Returns the faces with the highest and the lowest scores in one of a system's ratings.

    Most scorers name no faults, so their faces get the reasons of the first scorer that does.
    """
    assert rating.aligner
    explaining = rating
    reasons_by = None
    if rating.reasons is None:
        for scorer, other in system.ratings.items():
            if other.reasons is not None:
                explaining = other
                reasons_by = scorer
                break
    scores = rating.scores.values
    # Images without a score sort last, and are cut off.
    worst_first = np.argsort(scores)[: np.isfinite(scores).sum()]
    best = worst_first[::-1][:EXTREME_FACES]
    chosen = [*best, *worst_first[:EXTREME_FACES]]
    rows = pd.DataFrame(
        {
            "image": [pipeline.photos.names[row] for row in chosen],
            "score": scores[chosen],
            "reasons": pd.Series([_reasons_of(explaining, row) for row in chosen], dtype=object),
        }
    )
    portraits = portraits_of(rows, [_face_crop(pipeline, rating.aligner, row) for row in chosen])
    return BestAndWorst(portraits[: len(best)], portraits[len(best) :], reasons_by)


def _reasons_of(rating: Rating, row: int) -> str | None:
    """Returns one image's reasons, or ``None`` if the scorer gives none or could not score it."""
    if rating.reasons is None or np.isnan(rating.scores.values[row]):
        return None
    return rating.reasons[row]


def _face_crop(pipeline: Pipeline, aligner: Aligner, row: int) -> np.ndarray:
    """Returns the main face of photograph number ``row``, as ``[FACE_SIZE, FACE_SIZE, 3]`` RGB."""
    photo = pipeline.photos.load(row)
    face = pipeline.detect(aligner).faces(row)[0]
    return aligner.crop(photo, face, FACE_SIZE)


def save_strips(study: Study, out: Path) -> None:
    """Stores a strip of faces for each scorer in the study's folder, from its lowest score up.

    The command ``compare`` draws them. It so needs no photograph, and shows the very faces that
    were scored, with any simulated faults, whatever has become of their files.
    """
    strips = {}
    for system in study.systems:
        for scorer, rating in system.ratings.items():
            key = StripKey(scorer, **rating.input_columns)
            if rating.aligner and key not in strips and np.isfinite(rating.scores.values).any():
                with suppress(BadImage):  # A photograph has changed since it was scored.
                    strips[key] = _strip(study.pipeline, rating.aligner, rating.scores.values)
    if strips:
        face_strips.save(strips, out)


def _strip(pipeline: Pipeline, aligner: Aligner, scores: np.ndarray) -> FaceStrip:
    """Returns the faces whose scores are nearest to the ``PERCENTILES`` of all the scores."""
    worst_first = np.argsort(scores, kind="stable")[: np.isfinite(scores).sum()]  # NaN sorts last
    ranks = np.round(np.array(PERCENTILES) / 100 * (len(worst_first) - 1)).astype(int)
    rows = worst_first[ranks].tolist()
    detection = pipeline.detect(aligner)
    crops = [
        aligner.crop(pipeline.photos.open(row), detection.faces(row)[0], STRIP_FACE_SIZE)
        for row in rows
    ]
    return FaceStrip(scores[rows].tolist(), _as_jpeg(np.hstack(crops)))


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
