"""Lays a paper's table out as text, ready to be written as LaTeX, Markdown or a web page.

A row is a scorer (a face quality method), and a column is a data set with a recogniser (a face
recognition network) and its aligner (which finds and crops the faces)::

    Scorer            lfw, arcface    cfp, arcface
    norm              0.71            0.52
    mine (rate=0.1)   0.64 ± 0.02     0.47 ± 0.01
    mine (rate=0.4)   0.69            0.50

A recogniser compares pairs of images. To test a scorer, the pairs are discarded one after another,
the lowest-quality first, by default until a fifth of them are gone. The *error curve* plots the
recogniser's error rate against the share discarded. The table's metric is one of two:

- pAUC is the area under that curve.
- AUC_N is the curve's average error rate, divided by the error rate at the start. So 1 means that
  discarding did not help, and 0.6 that errors were 40% lower on average.

A *block* is a set of columns that are averaged into the extra columns "Mean" and "Mean rank". It is
printed as one section of the table. Normally all columns form one block, without a title. But if
several recognisers were all run on the same two or more data sets, each recogniser gets a block of
its own, titled with its name.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fiqa_lab.papers.columns import TableColumn
from fiqa_lab.papers.leaderboard import (
    BEST,
    MEAN,
    TIED,
    UNTESTED,
    ColumnBlock,
    Leaderboard,
    LeaderboardCell,
    system_title,
)
from fiqa_lab.report.wording import MISSING, join_names

METRIC_TITLES = {"auc_n": "AUC_N", "pauc": "pAUC"}
#: Papers give pAUC multiplied by this.
PAUC_SCALE = 1000
#: The mark for a value that is not significantly worse than its column's best, or is untested.
TIE_MARK = "†"
#: The mark for a scorer whose scores were read from a file.
THIRD_PARTY_MARK = "‡"
#: The fields of a ``LeaderboardCell`` that go into ``table.csv``.
CSV_STATISTICS = ("value", "sd", "seeds", "low", "high", "rank", "verdict", "p_value")


@dataclass
class CellText:
    """The text of one cell. The defaults are those of an empty cell.

    Attributes:
        spread: The standard deviation over seeds.
        interval: The confidence interval, for the formats that have room for it.
        is_best: Whether the value is set in bold.
        is_tied: Whether the value gets ``TIE_MARK``.
    """

    value: str = MISSING
    spread: str = ""
    interval: str = ""
    is_best: bool = False
    is_tied: bool = False


class ColumnHeading(NamedTuple):
    """The two lines of text above a column.

    Attributes:
        upper: The data set's name, or "Mean" or "Mean rank".
        lower: The recogniser's name. It is empty for a mean, or if the section's title gives it.
    """

    upper: str
    lower: str = ""


class RowText(NamedTuple):
    """One row: a scorer's name, whether it gets ``THIRD_PARTY_MARK``, and its cells."""

    scorer: str
    is_third_party: bool
    cells: list[CellText]


@dataclass
class TableSection:
    """The rows for one recogniser, or the whole table if it is not divided by recogniser.

    Attributes:
        title: The recogniser's name, or ``""`` if this is the whole table.
    """

    title: str
    headings: list[ColumnHeading]
    rows: list[RowText]


class TableLayout:
    """The table's numbers as text: its sections of rows, and its caption.

    Args:
        board: The numbers, with their ranks and statistical tests.
        new_names: Maps the name of a scorer, recogniser or data set to the name to show instead.

    Attributes:
        convention: The name of the way in which the error curves were computed. ``fixed`` and
            ``refit`` discard pairs of images, whereas ``images`` discards single images.
        limit: The share discarded, from 0 to 1, up to which the area is taken.
        operating_point: How strict the recognisers were set to be, in words for the caption. An
            example is "an FMR of 0.001": one in 1,000 pairs of different people is accepted.
        scale: The factor by which the values are multiplied for display.
    """

    def __init__(self, board: Leaderboard, new_names: Mapping[str, str]) -> None:
        self.board = board
        self.new_names = new_names
        any_result = next(iter(board.results.values()))[0]
        self.convention = any_result.row["convention"]
        self.limit = any_result.row["limit"]
        self.operating_point = any_result.study.operating_point
        self.scale = PAUC_SCALE if board.metric == "pauc" else 1
        self.sections = [self._section(block) for block in board.blocks]

    def display_name(self, name: str) -> str:
        """Returns what the table calls a scorer, a recogniser or a data set."""
        return self.new_names.get(name, name)

    def system_name(self, column: TableColumn) -> str:
        """Returns what the table calls a column's recogniser, such as ``arcface``.

        If the table has that recogniser with several aligners, the column's aligner is added, as in
        ``arcface, mtcnn``.
        """
        # The title is "arcface, mtcnn" or just "arcface". The user may have renamed "arcface", so
        # only the rest of the title is kept.
        aligner_suffix = system_title(column, self.board.columns).removeprefix(column.recognizer)
        return self.display_name(column.recognizer) + aligner_suffix

    @property
    def metric_title(self) -> str:
        """The name of the metric, with the factor by which it is multiplied."""
        title = METRIC_TITLES[self.board.metric]
        return f"{title} × {self.scale}" if self.scale > 1 else title

    def _section(self, block: ColumnBlock) -> TableSection:
        """Returns the text of one block of columns. A scorer without a value in it has no row."""
        # A block of one recogniser names it once, in the title, and not above each column.
        is_of_one_recognizer = bool(block.title)
        headings = []
        for column in block.columns:
            system = "" if is_of_one_recognizer else self.system_name(column)
            headings.append(ColumnHeading(self.display_name(column.dataset), system))
        has_means = len(block.columns) > 1
        if has_means:
            headings += [ColumnHeading("Mean"), ColumnHeading("Mean rank")]

        rows = []
        for scorer in self.board.scorers:
            cells = [self.board.cells.get((scorer, column)) for column in block.columns]
            texts = [self._cell_text(cell) for cell in cells]
            if has_means:
                texts += self._mean_and_rank_texts(scorer, block)
            if any(text.value != MISSING for text in texts):
                is_third_party = self.board.is_third_party(scorer)
                rows.append(RowText(self.display_name(scorer), is_third_party, texts))
        title = self.system_name(block.columns[0]) if is_of_one_recognizer else ""
        return TableSection(title, headings, rows)

    def _mean_and_rank_texts(self, scorer: str, block: ColumnBlock) -> list[CellText]:
        """Returns a row's cells "Mean" and "Mean rank", which are empty if it lacks any value."""
        means = self.board.cells_in(block.mean_column)
        if scorer not in means:
            return [CellText(), CellText()]
        rank = means[scorer].rank
        best_rank = min(cell.rank for cell in means.values())
        return [self._cell_text(means[scorer]), CellText(f"{rank:.1f}", is_best=rank == best_rank)]

    def _cell_text(self, cell: LeaderboardCell | None) -> CellText:
        if cell is None:
            return CellText()
        low = self._format(cell.low)
        return CellText(
            value=self._format(cell.value),
            spread=self._format(cell.sd),
            interval=f"{low}–{self._format(cell.high)}" if low else "",
            is_best=cell.verdict == BEST,
            is_tied=cell.verdict in (TIED, UNTESTED),
        )

    def _format(self, value: float) -> str:
        """Returns a value of the metric, scaled and rounded, or ``""`` if it is undefined."""
        return f"{self.scale * value:.3f}" if np.isfinite(value) else ""

    @property
    def caption(self) -> str:
        """The table's caption, which says what was measured and explains each mark."""
        return " ".join(self._caption_sentences())

    def _caption_sentences(self) -> Iterator[str]:
        """Yields what was measured, and then a sentence on each mark or omission in the table."""
        board = self.board
        discarded = "images" if self.convention == "images" else "pairs"
        yield (
            f"{self.metric_title} up to {100 * self.limit:g}% of {discarded} discarded, at "
            f"{self.operating_point} (convention: {self.convention}). Lower is better."
        )
        # "Paired resampling" means that two scorers are compared on the same bootstrap resamples of
        # the people. "Corrected" means that p-values are adjusted for the number of such tests.
        yield (
            f"The best is in bold, and {TIE_MARK} marks those that cannot be told from it (paired "
            "resampling of people, corrected for all pairs, at the 5% level)."
        )
        cells = [cell for (scorer, _), cell in board.cells.items() if scorer in board.scorers]
        seed_counts = sorted({cell.seeds for cell in cells if np.isfinite(cell.sd)})
        if seed_counts:
            counts = join_names(seed_counts).replace(" and", " or")
            yield f"± is the standard deviation over {counts} seeds."
        if any(board.is_third_party(scorer) for scorer in board.scorers):
            yield f"{THIRD_PARTY_MARK} marks a third party's scores, read from a file."
        mean_columns = [block.mean_column for block in board.blocks if len(block.columns) > 1]
        # A scorer that lacks a value in some column has no mean.
        if any(len(board.cells_in(column)) < len(board.scorers) for column in mean_columns):
            yield "Means and mean ranks are among the scorers that stand in every column."
        untested = [
            f"{self.display_name(column.dataset)} by {self.system_name(column)}"
            for column in board.columns
            if any(cell.verdict == UNTESTED for cell in board.cells_in(column).values())
        ]
        if untested:
            yield f"Too few errors or resamples for a test: {join_names(untested)}."

    def to_frame(self) -> pd.DataFrame:
        """Returns the content of ``table.csv``: a row for each cell, neither rounded nor scaled."""
        records = []
        for block in self.board.blocks:
            for column in (*block.columns, block.mean_column):
                for scorer in self.board.cells_in(column):
                    records.append(self._csv_record(scorer, column, block))
        return pd.DataFrame(records)

    def _csv_record(
        self, scorer: str, column: TableColumn, block: ColumnBlock
    ) -> dict[str, object]:
        """Returns one cell's row of ``table.csv``."""
        cell = self.board.cells[scorer, column]
        results = self.board.results.get((scorer, column), [])  # a column of means has none
        # "fnmr0" is the recogniser's error rate before anything is discarded.
        starting_error_rates = pd.Series([result.row["fnmr0"] for result in results], dtype=float)
        # A column of means has no recogniser or aligner of its own. If it averages the columns of
        # one recogniser, it borrows the recogniser and the aligner of the block's first column.
        system = block.columns[0] if column.dataset == MEAN and block.title else column
        return {
            "scorer": self.display_name(scorer),
            "dataset": self.display_name(column.dataset),
            "recognizer": self.display_name(system.recognizer),
            "aligner": system.aligner,
            "metric": self.board.metric,
            "convention": self.convention,
            "limit": self.limit,
            **{name: getattr(cell, name) for name in CSV_STATISTICS},
            "third_party": self.board.is_third_party(scorer),
            "fnmr0": starting_error_rates.mean(),
        }
