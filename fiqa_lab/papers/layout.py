"""Lays a paper's table out as text, ready for LaTeX, Markdown, a web page or a terminal.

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
printed as one section of the table. Normally all columns form one block. But if several
recognisers were all run on the same two or more data sets, each recogniser gets a block of its own.
A column whose recogniser may be set up wrongly is printed, but not averaged.

With several *criteria* (false match rates or limits), each column and each mean is repeated for
each criterion, side by side. A column without any value is left out.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from fiqa_lab.papers.collect import Criterion
from fiqa_lab.papers.columns import TableColumn
from fiqa_lab.papers.grouping import group_by
from fiqa_lab.papers.leaderboard import (
    MEAN,
    ColumnBlock,
    Leaderboard,
    system_title,
)
from fiqa_lab.papers.recognizer_use import PublishedWeights, recognizer_uses, row_description
from fiqa_lab.papers.verdicts import BEST, TIED, UNTESTED
from fiqa_lab.report.wording import MISSING

SCORER_HEADING = "Scorer"
METRIC_TITLES = {"auc_n": "AUC_N", "pauc": "pAUC"}
#: Papers give pAUC multiplied by this.
PAUC_SCALE = 1000
#: The mark for a value that was tested, and is not significantly worse than its column's lowest.
TIE_MARK = "†"
#: The mark for a value that could not be tested.
UNTESTED_MARK = "?"
VERDICT_MARKS = {TIED: TIE_MARK, UNTESTED: UNTESTED_MARK}
#: The mark for a value whose scorer reads, or was trained with, the recogniser of its column.
ADVANTAGE_MARK = "§"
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
        marks: What follows the value: the mark of its verdict, and ``ADVANTAGE_MARK``.
    """

    value: str = MISSING
    spread: str = ""
    interval: str = ""
    is_best: bool = False
    marks: str = ""


class ColumnHeading(NamedTuple):
    """The two lines of text above a column.

    Attributes:
        upper: The data set's name, or "Mean" or "Mean rank".
        lower: The recogniser's name, except for a mean or if the section's title gives it. The
            criterion follows, if the table has several.
    """

    upper: str
    lower: str = ""

    def __str__(self) -> str:
        """Returns the heading on one line."""
        return ", ".join(filter(None, self))


MEAN_HEADINGS = (ColumnHeading("Mean"), ColumnHeading("Mean rank"))


class RowText(NamedTuple):
    """One row of the table.

    Attributes:
        scorer: The scorer's name.
        is_third_party: Whether the name gets ``THIRD_PARTY_MARK``.
        use: Which recognisers the scorer reads or was trained with, in words, or ``""``.
    """

    scorer: str
    is_third_party: bool
    use: str
    cells: list[CellText]

    @property
    def marked_name(self) -> str:
        """The scorer's name, with its mark if it has one."""
        return f"{self.scorer} {THIRD_PARTY_MARK}" if self.is_third_party else self.scorer

    @property
    def label(self) -> str:
        """The marked name with its recognisers, as in "norm: reads arcface"."""
        return f"{self.marked_name}: {self.use}" if self.use else self.marked_name


@dataclass
class TableSection:
    """The rows for one recogniser, or the whole table if it is not divided by recogniser.

    Attributes:
        title: Names the recogniser. It is ``""`` if the headings do that.
    """

    title: str
    headings: list[ColumnHeading]
    rows: list[RowText]

    def with_columns(self, indices: Sequence[int]) -> "TableSection":
        """Returns the section with only these of its columns of values."""
        rows = [row._replace(cells=[row.cells[index] for index in indices]) for row in self.rows]
        return TableSection(self.title, [self.headings[index] for index in indices], rows)


def _without_empty_columns(sections: list[TableSection]) -> list[TableSection]:
    """Returns sections that share their headings, without the columns that hold only dashes."""
    columns = zip(*(row.cells for section in sections for row in section.rows), strict=True)
    filled = [
        index for index, cells in enumerate(columns) if any(cell.value != MISSING for cell in cells)
    ]
    return [section.with_columns(filled) for section in sections]


class TableText(NamedTuple):
    """Any table of scorers, ready to be written in each format.

    Attributes:
        sections: Its rows. For LaTeX, all the sections must have the same headings.
        legend: The explanations that stand below it.
        with_intervals: Whether each cell also gives its confidence interval.
    """

    sections: list[TableSection]
    caption: str
    legend: list[str]
    with_intervals: bool = False


class TableLayout:
    """The table's numbers as text, in sections of rows.

    Args:
        board: The numbers, with their ranks and statistical tests.
        new_names: Maps the name of a scorer, recogniser or data set to the name to show instead.
        published: The scorers whose authors publish their weights.

    Attributes:
        convention: The name of the way in which the error curves were computed. ``fixed`` and
            ``refit`` discard pairs of images, whereas ``images`` discards single images.
        limits: The shares discarded, from 0 to 1, up to which the area is taken, in rising order.
        operating_point: How strict the recognisers were set to be, in words for the caption. An
            example is "an FMR of 0.001": one in 1,000 pairs of different people is accepted.
            It does not apply to a table with several FMRs.
        scale: The factor by which the values are multiplied for display.
        uses: The recognisers behind each cell, by its scorer and its column.
        sections: The text of the table. Each section has only the columns in which it has a value.
        aligned_sections: The same, for a format in which all the sections share their headings.
    """

    def __init__(
        self,
        board: Leaderboard,
        new_names: Mapping[str, str],
        published: PublishedWeights | None = None,
    ) -> None:
        self.board = board
        self.new_names = new_names
        any_result = next(iter(board.results.values()))[0]
        self.convention = any_result.row["convention"]
        self.limits = sorted({each.limit or any_result.row["limit"] for each in board.criteria})
        self.operating_point = any_result.study.operating_point
        self.scale = PAUC_SCALE if board.metric == "pauc" else 1
        self.uses = recognizer_uses(board.results, new_names, published or {})
        sections = list(map(self._section, group_by(board.blocks, lambda block: block.title)))
        self.sections = [_without_empty_columns([section])[0] for section in sections]
        self.aligned_sections = _without_empty_columns(sections)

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

    def column_title(self, column: TableColumn) -> str:
        """Returns a column's name for a sentence, such as "lfw with arcface"."""
        return self.column_titles([column])[0]

    def column_titles(self, columns: Sequence[TableColumn]) -> list[str]:
        """Returns the fewest names for these columns.

        A name leaves out the FMR or the limit if the columns include all those that the table has.
        """
        titles = []
        for column in columns:
            fmr, limit = column.criterion
            for shared in (Criterion(), Criterion(fmr), Criterion(None, limit), column.criterion):
                meant = [
                    column.at(criterion)
                    for criterion in self.board.criteria
                    if set(shared.words) <= set(criterion.words)
                ]
                if all(each in columns for each in meant):
                    break
            subject = self._subject(column)
            titles.append(f"{subject} ({shared})" if any(shared) else subject)
        return list(dict.fromkeys(titles))

    def _subject(self, column: TableColumn) -> str:
        """Returns a column's name without its FMR and limit."""
        if all(column != block.mean_column for block in self.board.blocks):
            return f"{self.display_name(column.dataset)} with {self.system_name(column)}"
        if not self.board.has_block_per_recognizer:
            return "the mean"
        return f"the mean for {self.system_name(self.board.columns_behind(column)[0])}"

    @property
    def metric_name(self) -> str:
        """The name of the metric."""
        return METRIC_TITLES[self.board.metric]

    @property
    def metric_title(self) -> str:
        """The name of the metric, with the factor by which it is multiplied."""
        return f"{self.metric_name} × {self.scale}" if self.scale > 1 else self.metric_name

    def row_name(self, scorer: str, columns: Sequence[TableColumn]) -> RowText:
        """Returns a row without cells: its name, and the recognisers behind it in these columns."""
        uses = [self.uses[scorer, column] for column in columns if (scorer, column) in self.uses]
        is_third_party = self.board.is_third_party(scorer)
        return RowText(self.display_name(scorer), is_third_party, row_description(uses), [])

    def recognizer_read(self, scorer: str, column: TableColumn) -> str:
        """Returns the name of the separate recogniser that a cell's scorer runs, or ``""``."""
        is_given_one = self.board.results[scorer, column][0].input_recognizer
        return self.uses[scorer, column].reads if is_given_one else ""

    def _section(self, blocks: list[ColumnBlock]) -> TableSection:
        """Returns the text of a block of columns, given that block for each criterion.

        A scorer without a value in it has no row.
        """
        by_dataset = zip(*(block.columns for block in blocks), strict=True)
        columns = [column for neighbours in by_dataset for column in neighbours]
        # A block of one recogniser names it once, in the title, and not above each column.
        systems = set(map(self.system_name, columns))
        is_of_one_recognizer = len(columns) > 1 and len(systems) == 1
        headings = []
        for column in columns:
            system = "" if is_of_one_recognizer else self.system_name(column)
            lower = ", ".join(filter(None, (system, str(column.criterion))))
            headings.append(ColumnHeading(self.display_name(column.dataset), lower))
        criteria = list(map(str, self.board.criteria))
        headings += [mean._replace(lower=each) for mean in MEAN_HEADINGS for each in criteria]

        rows = []
        for scorer in self.board.scorers:
            texts = [self._cell_text(scorer, column) for column in columns]
            texts += [self._cell_text(scorer, block.mean_column) for block in blocks]
            texts += [self._mean_rank_text(scorer, block) for block in blocks]
            if any(text.value != MISSING for text in texts):
                rows.append(self.row_name(scorer, columns)._replace(cells=texts))
        title = f"Recogniser: {systems.pop()}" if is_of_one_recognizer else ""
        return TableSection(title, headings, rows)

    def _mean_rank_text(self, scorer: str, block: ColumnBlock) -> CellText:
        """Returns a row's cell "Mean rank", which is empty if the row lacks any value."""
        mean = self.board.cells.get((scorer, block.mean_column))
        if mean is None:
            return CellText()
        # No test is made of the ranks, so the lowest is not set in bold.
        return CellText(f"{mean.rank:.1f}")

    def _cell_text(self, scorer: str, column: TableColumn) -> CellText:
        cell = self.board.cells.get((scorer, column))
        if cell is None:
            return CellText()
        marks = VERDICT_MARKS.get(cell.verdict, "")
        if self._knows_recognizer(scorer, column):
            marks += ADVANTAGE_MARK
        low = self._format(cell.low)
        return CellText(
            value=self._format(cell.value),
            spread=self._format(cell.sd),
            interval=f"{low}–{self._format(cell.high)}" if low else "",
            is_best=cell.verdict == BEST,
            marks=marks,
        )

    def _knows_recognizer(self, scorer: str, column: TableColumn) -> bool:
        """Returns whether a scorer reads, or was trained with, a recogniser behind its value."""
        behind = self.board.columns_behind(column)
        return any(self.uses[scorer, each].knows_column for each in behind)

    def _format(self, value: float) -> str:
        """Returns a value of the metric, scaled and rounded, or ``""`` if it is undefined."""
        return f"{self.scale * value:.3f}" if np.isfinite(value) else ""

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
        source = self.board.results[scorer, self.board.columns_behind(column)[0]][0]
        return {
            "scorer": self.display_name(scorer),
            "dataset": self.display_name(column.dataset),
            "recognizer": self.display_name(system.recognizer),
            "aligner": system.aligner,
            "metric": self.board.metric,
            "convention": self.convention,
            "limit": source.row["limit"],
            **{name: getattr(cell, name) for name in CSV_STATISTICS},
            "third_party": self.board.is_third_party(scorer),
            "fnmr0": starting_error_rates.mean(),
            "why_untested": cell.why_untested.cause if cell.why_untested else "",
            "scorer_recognizer": self.row_name(scorer, self.board.columns_behind(column)).use,
            "same_recognizer": self._knows_recognizer(scorer, column),
            "fmr": source.study.fmr,
        }
