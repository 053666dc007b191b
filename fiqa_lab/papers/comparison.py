"""Compares the studies below a folder, and writes the table, figures and page of ``compare``.

A study is one run of ``eval``. It measures how far the errors of a recogniser (a face recognition
network) fall as a scorer (a face quality method) discards the worst images. The error curve plots
the error rate against the share discarded, and the table gives the area under that curve::

    Scorer            lfw, arcface    cfp, arcface
    norm              0.71            0.52
    mine (rate=0.1)   0.64 ± 0.02     0.47 ± 0.01
    mine (rate=0.4)   0.69            0.50

A row is a scorer, such as ``norm``. A column is a data set (``lfw``) with a recogniser
(``arcface``). Lower is better, and ± gives the standard deviation over seeds. A scorer that was run
with different settings, like ``mine``, has several rows, called its variants.
"""

import os
from collections.abc import Iterator, Sequence
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from fiqa_lab.config.options import CompareOptions
from fiqa_lab.data.tables import write_table
from fiqa_lab.errors import UserError, first_few, unknown_name_error
from fiqa_lab.papers.arrange import ResultsByCell, arrange_in_cells
from fiqa_lab.papers.collect import (
    Criterion,
    comparable_studies,
    find_studies,
    missing_results,
    scorer_results,
)
from fiqa_lab.papers.cost_table import CostTable
from fiqa_lab.papers.figures import PaperFigures
from fiqa_lab.papers.layout import TableLayout
from fiqa_lab.papers.leaderboard import Leaderboard
from fiqa_lab.papers.legend import caption, legend
from fiqa_lab.papers.page_table import page_parts, unbreakable_pieces
from fiqa_lab.papers.plain_text import as_aligned_text, as_markdown, markdown_table, terminal_table
from fiqa_lab.papers.recognizer_use import PublishedWeights, recognizer_names
from fiqa_lab.papers.score_results import FIGURES_FOLDER, ScoreResults
from fiqa_lab.papers.typeset import as_latex, latex_table
from fiqa_lab.report.page import load_template
from fiqa_lab.report.wording import join_names
from fiqa_lab.studies.retired_scorers import retitling_notes

#: The files that every comparison writes.
OUTPUT_FILES = (
    "table.tex",
    "table.md",
    "table.csv",
    "costs.tex",
    "costs.md",
    "costs.csv",
    "report.html",
)


class _StudyLink(NamedTuple):
    """A link from the comparison's page to one study's report."""

    text: str
    address: str
    description: str


class StudyComparison:
    """The studies below the folder ``options.input``, combined into one table.

    Three options choose which numbers are compared:

    - ``convention`` names the way in which the error curve was computed.
    - ``limit`` says where the area ends. With 0.2, it covers the curve up to 20% discarded.
    - ``fmr`` keeps only the studies that were run at this false match rate. That is the share of
      pairs of different people that the recogniser is allowed to take for one person.

    With several limits or rates, each combination gets its own columns.

    The options ``scorers`` and ``names`` choose and rename the rows. The argument ``published``
    has the scorers whose authors publish their weights.

    Attributes:
        all_studies: The studies that were loaded.
        studies: The studies that are in the table.
        unlisted_folders: The folders of studies that were not loaded. A grid (a batch of studies)
            once ran them, but no longer lists them among its jobs.
        layout: The table, as text.
        costs: The table of the scorers' times, parameters and FLOPs.
        scores: The scorers' distributions, correlations and strips of faces.
        curve_scorers: The rows whose error curves are to be plotted, from ``options.curves``. If it
            is empty, the first few rows are plotted.

    Raises:
        UserError: If there are no studies, if they cannot share a table, or if an option names a
            scorer that they do not have.
    """

    def __init__(self, options: CompareOptions, published: PublishedWeights) -> None:
        if options.input is None:
            raise UserError("Set input= to the folder where eval wrote the studies to compare.")
        self.options = options
        self.all_studies, self.unlisted_folders = find_studies(options.input)
        convention = options.convention
        self.limits = list(dict.fromkeys(options.limit))
        self.fmrs = list(dict.fromkeys(options.fmr or ()))
        if not self.limits:
            raise UserError("Give at least one limit, as in limit=0.2.")
        self.studies = comparable_studies(self.all_studies, convention, self.limits, self.fmrs)
        criteria = []
        results = []
        fmrs: Sequence[float | None] = self.fmrs or (None,)
        for fmr, limit in product(fmrs, self.limits):
            criterion = Criterion(
                fmr if len(self.fmrs) > 1 else None, limit if len(self.limits) > 1 else None
            )
            criteria.append(criterion)
            for study in self.studies:
                if fmr is None or study.is_at(fmr):
                    results += scorer_results(study, convention, limit, criterion)
        if not results:
            limit = self.limits[0]
            raise UserError(
                f"No scorer has a result for convention={convention} limit={limit:g}. "
                + " ".join(missing_results(self.studies[0], convention, limit))
            )

        cells = arrange_in_cells(results)  # maps each (row label, column) to its results
        new_names = _parse_new_names(options.names, cells)
        chosen_rows = _matching_rows("scorer", options.scorers, [scorer for scorer, _ in cells])
        if chosen_rows:
            cells = {
                (row, column): cells[row, column] for row, column in cells if row in chosen_rows
            }
        board = Leaderboard(cells, options.metric, chosen_rows, criteria)
        self.layout = TableLayout(board, new_names, published)
        self.curve_scorers = _matching_rows("scorer", options.curves, board.scorers)
        self.costs = CostTable(self.layout)
        self.scores = ScoreResults(self.layout, options.report.faces)

    @property
    def _prints_intervals(self) -> bool:
        """Whether the LaTeX, Markdown and terminal tables give each cell's confidence interval.

        They do for the plain area (``pauc``, the partial area under the curve), but not for the
        normalised area (``auc_n``).
        """
        return self.options.metric == "pauc"

    def for_terminal(self, width: int) -> str:
        """Returns the table of results, and any costs, as lines of at most this width."""
        text = terminal_table(self.layout, self._prints_intervals, width)
        if self.costs.machines:  # Otherwise that table holds only dashes.
            text += "\n" + as_aligned_text(self.costs.text(), width)
        return text

    def notes(self) -> Iterator[str]:
        """Yields remarks on what was left out of the table, and on how to get the missing tests."""
        demos = [study.folder for study in self.studies if study.is_demo]
        if demos:
            yield (
                f"These studies are of the demo: {first_few(demos)}. Its few faces show how "
                "fiqa_lab works, and prove nothing about any method, so its values are not "
                "tested. Run eval on a real data set, which you choose with dataset=."
            )
        renamings = [retitling_notes(study.results.about) for study in self.studies]
        yield from dict.fromkeys(chain.from_iterable(renamings))
        unused = [study for study in self.all_studies if study not in self.studies]
        other_fmr = [study.folder for study in unused if study.has_areas]
        if other_fmr:
            rates = " or ".join(f"{fmr:g}" for fmr in self.fmrs)
            yield (
                "These studies were left out, because they were not run at a false match rate of "
                f"{rates}: {first_few(other_fmr)}."
            )
        without_areas = [study.folder for study in unused if not study.has_areas]
        if without_areas:
            yield (
                "These studies were left out, because the recogniser missed no same-person pair, "
                "or too few pairs of images were compared, or none (as in an audit of a log): "
                f"{first_few(without_areas)}."
            )
        if self.unlisted_folders:
            yield (
                "These studies were left out, because the latest eval command for their folder no "
                f"longer lists them: {first_few(self.unlisted_folders)}. To bring them back, run "
                "that command again with their values in its lists."
            )
        missing = [
            sentence
            for study, limit in product(self.studies, self.limits)
            for sentence in missing_results(study, self.options.convention, limit)
        ]
        yield from dict.fromkeys(missing)
        empty = self.layout.column_titles(self.layout.board.empty_columns)
        if empty:
            yield (
                f"No study has results for {join_names(empty)}. A mean that would need them is "
                "left out. A study has one FMR, so to add another, run eval again with erc.fmr= "
                "and another out=."
            )
        for why in self.layout.board.untested_columns():
            if why.remedy:
                yield f"Some values were not tested. {why.remedy}"
        yield from self.scores.notes()

    def save(self, folder: Path) -> None:
        """Writes the ``OUTPUT_FILES``, the tables of scores and the figures into a folder.

        The page's links to the studies are relative to ``options.out``, where the files end up.
        """
        latex = latex_table(self.layout, self._prints_intervals, self.options.text_width)
        (folder / "table.tex").write_text(latex, encoding="utf-8")
        markdown = markdown_table(self.layout, self._prints_intervals)
        (folder / "table.md").write_text(markdown, encoding="utf-8")
        write_table(self.layout.to_frame(), folder / "table.csv")
        costs = self.costs.text()
        latex = as_latex(costs, self.options.text_width, "tab:fiqa-costs")
        (folder / "costs.tex").write_text(latex, encoding="utf-8")
        (folder / "costs.md").write_text(as_markdown(costs), encoding="utf-8")
        write_table(self.costs.to_frame(), folder / "costs.csv")
        self.scores.save_tables(folder, self.options.text_width)
        figures = PaperFigures(self.layout, self.curve_scorers)
        page = load_template(Path(__file__).with_name("comparison.html")).render(
            caption=caption(self.layout),
            parts=list(page_parts(self.layout.sections)),
            pieces=unbreakable_pieces,
            legend=legend(self.layout, with_intervals=True),
            notes=list(self.notes()),
            figures=figures.save(folder / FIGURES_FOLDER),
            costs=costs,
            cost_parts=list(page_parts(costs.sections)) if self.costs.machines else [],
            pictures=self.scores.save_figures(folder),
            has_several_seeds=self.scores.has_several_seeds,
            some_curves_omitted=len(figures.curve_scorers) < len(self.layout.board.scorers),
            studies=list(self._study_links()),
        )
        (folder / "report.html").write_text(page, encoding="utf-8")

    def _study_links(self) -> Iterator[_StudyLink]:
        for study in self.studies:
            report = Path(os.path.relpath(study.folder / "report.html", self.options.out))
            description = study.results.dataset
            seed = study.results.about["seed"]
            if seed is not None:
                description += f", seed {seed}"
            text = os.path.relpath(study.folder, self.options.input)
            if text == os.curdir:  # ``input`` is the study itself
                text = study.folder.resolve().name
            yield _StudyLink(text, quote(report.as_posix()), description)


def _matching_rows(noun: str, names: Sequence[str] | None, labels: Sequence[str]) -> list[str]:
    """Returns the row labels that the user's names select. A scorer's name selects its variants.

    Args:
        noun: The word for a name, such as "scorer", in the error about an unknown one.
    """
    selected = []
    for name in names or ():
        # A variant is "mine (rate=0.1)", or "mine [FOLDER]" if no setting tells it from the others.
        variant_prefixes = (f"{name} (", f"{name} [")
        matches = [label for label in labels if label == name or label.startswith(variant_prefixes)]
        if not matches:
            raise unknown_name_error(noun, name, set(labels))
        selected += matches
    return list(dict.fromkeys(selected))


def _parse_new_names(assignments: Sequence[str], cells: ResultsByCell) -> dict[str, str]:
    """Turns the user's ``OLD=NEW`` words into a dictionary from old names to new names.

    ``OLD`` may be a scorer, a data set or a recogniser. Renaming a scorer renames its variants too,
    so ``mine=Ours`` turns ``mine (rate=0.1)`` into ``Ours (rate=0.1)``.
    """
    row_labels = {scorer for scorer, _ in cells}
    labels = row_labels | recognizer_names(cells)
    for _, column in cells:
        labels |= {column.dataset, column.recognizer}
    renameable = labels | {_without_settings(label) for label in row_labels}

    new_names = {}
    for assignment in assignments:
        # A variant's label holds "=" too, so the old name is the longest one that fits.
        candidates = [name for name in renameable if assignment.startswith(f"{name}=")]
        if not candidates:
            raise unknown_name_error(
                "scorer, recogniser or data set", assignment.rpartition("=")[0], labels
            )
        old_name = max(candidates, key=len)
        new_names[old_name] = assignment.removeprefix(f"{old_name}=")

    # The variants that were not renamed one by one take their scorer's new name.
    for label in row_labels - new_names.keys():
        scorer = _without_settings(label)
        if scorer in new_names:
            new_names[label] = new_names[scorer] + label.removeprefix(scorer)
    if len({new_names.get(label, label) for label in row_labels}) < len(row_labels):
        raise UserError("With these names, two rows would be called the same. Change one of them.")
    return new_names


def _without_settings(label: str) -> str:
    """Returns a scorer's name from a variant's label, so ``mine`` from ``mine (rate=0.1)``."""
    return label.partition(" (")[0]
