"""Writes the parts of a comparison that are about the scores, and not about recognition errors.

They are each scorer's distribution of scores, the correlations between scorers, and strips of faces
by score. A scorer is a face quality method, and a study is one run of ``eval``.

Faces are personal data. So the strips go into a folder of their own, and the comparison's page only
links to them: sent on alone, it shows no face.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from fiqa_lab.data.tables import write_table
from fiqa_lab.errors import first_few
from fiqa_lab.formats import face_strips
from fiqa_lab.formats.face_strips import StripKey
from fiqa_lab.papers.collect import ScorerResult, StoredStudy
from fiqa_lab.papers.correlations import correlations_by_dataset
from fiqa_lab.papers.figures import (
    POINTS_PER_INCH,
    PRINT_SETTINGS,
    TEXT_COLUMN_WIDTH,
    distinct_file_names,
    save_pages,
)
from fiqa_lab.papers.layout import TableLayout
from fiqa_lab.papers.plain_text import as_markdown
from fiqa_lab.papers.score_figures import (
    LabelledStrip,
    correlation_figure,
    distribution_figures,
    strip_figures,
)
from fiqa_lab.papers.score_sets import distributions_frame, gather_score_sets
from fiqa_lab.papers.typeset import as_latex
from fiqa_lab.report.drawing import data_uri, figure_style
from fiqa_lab.report.pdf_fonts import small_fonts
from fiqa_lab.studies.workers import run_jobs

FACES_FOLDER = "faces"
FIGURES_FOLDER = "figures"


class ScorePicture(NamedTuple):
    """A saved figure, as the page shows it.

    Attributes:
        path: Its files' path from the page, without the suffix.
        source: The address of its picture.
        is_wide: Whether it is wider than one column of a paper, and so than a phone.
    """

    title: str
    path: str
    source: str
    is_wide: bool


class _PlannedFigure(NamedTuple):
    """A figure to save. Its ``pages`` are drawn only when they are read, in a worker process."""

    kind: str
    name: str
    title: str
    pages: Iterator[Figure]
    subfolder: str = FIGURES_FOLDER


class ScoreResults:
    """The distributions, correlations and strips of faces of the scorers in a table.

    Args:
        with_faces: Whether to make the strips.

    Attributes:
        sets: Each scorer's scores of each data set.
        strips: The strips of faces, by data set.
    """

    def __init__(self, layout: TableLayout, with_faces: bool) -> None:
        self.sets, self._without_scores = gather_score_sets(layout)
        self.correlations = correlations_by_dataset(self.sets)
        self.strips: dict[str, list[LabelledStrip]] = {}
        self._without_faces: dict[StoredStudy, None] = {}
        if with_faces:
            self._gather_strips()

    def _gather_strips(self) -> None:
        """Takes each scorer's strip from a study of its first seed, like its distribution."""
        strips_in = cache(face_strips.load)
        for each in self.sets:
            results = each.runs[0].results
            stored = (strips_in(result.study.folder).get(_strip_key(result)) for result in results)
            strip = next(filter(None, stored), None)
            if strip:
                self.strips.setdefault(each.dataset, []).append(LabelledStrip(each.label, strip))
            elif results[0].input_aligner:  # Otherwise the data set has no images.
                self._without_faces |= dict.fromkeys(result.study for result in results)

    @property
    def has_several_seeds(self) -> bool:
        """Whether any distribution or strip shows only the first of several seeds."""
        return any(len(each.runs) > 1 for each in self.sets)

    def notes(self) -> Iterator[str]:
        """Yields remarks on the studies that lack scores or faces."""
        if self._without_scores:
            yield (
                "These studies are left out of the distributions, the correlations and the strips "
                "of faces, because their scores.csv is missing or damaged, as in a copy for "
                f"sharing: {_folders(self._without_scores)}."
            )
        if self._without_faces:
            yield (
                f"There are no strips of faces for {_folders(self._without_faces)}. A study keeps "
                f"them in {face_strips.STRIPS_FILE}, unless it was run with report.faces=false or "
                "by an earlier release."
            )

    def save_tables(self, folder: Path, text_width: float) -> None:
        """Writes the tables of distributions and of correlations, if there are any.

        Args:
            text_width: The width of a paper's text, in centimetres.
        """
        if self.sets:
            write_table(distributions_frame(self.sets), folder / "distributions.csv")
        if not self.correlations:
            return
        records = [record for each in self.correlations for record in each.records()]
        write_table(pd.DataFrame(records), folder / "correlations.csv")
        tables = [each.text() for each in self.correlations]
        markdown = "\n".join(map(as_markdown, tables))
        (folder / "correlations.md").write_text(markdown, encoding="utf-8")
        latex = [
            as_latex(table, text_width, f"tab:fiqa-correlations-{number}")
            for number, table in enumerate(tables, start=1)
        ]
        (folder / "correlations.tex").write_text("\n".join(latex), encoding="utf-8")

    def save_figures(self, folder: Path) -> dict[str, list[ScorePicture]]:
        """Saves the figures below a folder, and returns them by their kind.

        The kinds are ``distributions``, ``correlations`` and ``faces``.
        """
        planned = list(self._planned_figures())
        jobs = [
            partial(save_pages, folder / each.subfolder, each.name, each.pages) for each in planned
        ]
        # The style is given the texts so that it can find fonts for their characters.
        texts = "".join(each.label + each.dataset for each in self.sets)
        small_fonts()  # made here, once for all the processes
        with figure_style(texts), rc_context(PRINT_SETTINGS):
            saved = list(run_jobs(jobs))
        pictures: dict[str, list[ScorePicture]] = {}
        for figure, names in zip(planned, saved, strict=True):
            for name in names:
                path = f"{figure.subfolder}/{name}"
                source = f"{path}.svg"
                svg = (folder / source).read_bytes()
                if figure.subfolder != FACES_FOLDER:
                    source = data_uri(svg, "image/svg+xml")
                picture = ScorePicture(figure.title, path, source, _is_wide(svg))
                pictures.setdefault(figure.kind, []).append(picture)
        return pictures

    def _planned_figures(self) -> Iterator[_PlannedFigure]:
        if not self.sets:
            return
        pages = distribution_figures(self.sets)
        yield _PlannedFigure("distributions", "distributions", "Distributions of scores", pages)
        datasets = list(dict.fromkeys(each.dataset for each in self.sets))
        endings = distinct_file_names([dataset] for dataset in datasets)
        ending_of = dict(zip(datasets, endings, strict=True))
        for each in self.correlations:
            name = f"correlations_{ending_of[each.dataset]}"
            pages = map(correlation_figure, [each])
            yield _PlannedFigure("correlations", name, f"Correlations on {each.dataset}", pages)
        for dataset, strips in self.strips.items():
            # The number keeps one data set's second page apart from a data set "NAME 2".
            name = f"strips_{datasets.index(dataset) + 1}_{ending_of[dataset]}"
            pages = strip_figures(dataset, strips)
            yield _PlannedFigure("faces", name, f"Faces of {dataset} by score", pages, FACES_FOLDER)


def _is_wide(svg: bytes) -> bool:
    """Returns whether an SVG file from Matplotlib is wider than one column of a paper."""
    width = re.search(rb'<svg [^>]*width="([\d.]+)pt"', svg)
    return width is not None and float(width[1]) > TEXT_COLUMN_WIDTH * POINTS_PER_INCH


def _strip_key(result: ScorerResult) -> StripKey:
    """Returns the key under which a result's study has stored its strip."""
    title = result.study.results.about.get("stored_titles", {}).get(result.scorer, result.scorer)
    return StripKey(title, result.input_recognizer, result.input_aligner)


def _folders(studies: Iterable[StoredStudy]) -> str:
    return first_few(study.folder for study in studies)
