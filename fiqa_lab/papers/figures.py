"""Draws the figures of a paper, at the size at which they are printed.

They go with a table that has a row for each scorer (a face quality method). Each column stands for
one data set, tested with one recogniser (a face recognition network)::

    Scorer            lfw, arcface    cfp, arcface
    norm              0.71            0.52
    mine (rate=0.1)   0.64 ± 0.02     0.47 ± 0.01
    mine (rate=0.4)   0.69            0.50

The recogniser's error rate, the FNMR, is the share of same-person pairs of images that it fails to
match. An error-versus-reject curve (ERC) shows how the FNMR changes as more and more is discarded,
the lowest scores first. The table's values are areas under such curves, up to a discarded share
called the *limit*, such as 20%. Each column of the table gets a panel (one plot) of curves.

A *block* is a set of the table's columns that are averaged together. If two recognisers were each
run on the same three data sets, there are two blocks of three columns, one for each recogniser.
Without such a full grid of several recognisers and data sets, all columns form one block.
"""

import math
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fiqa_lab.papers.columns import TableColumn
from fiqa_lab.papers.layout import THIRD_PARTY_MARK, TableLayout
from fiqa_lab.papers.leaderboard import WORSE, system_title
from fiqa_lab.report.drawing import (
    add_legend,
    figure_style,
    label_as_percent,
    save_vector,
    svg_data_uri,
)
from fiqa_lab.report.figures import discard_axis_label
from fiqa_lab.report.known_scorers import known_scorers
from fiqa_lab.report.line_styles import scorer_styles
from fiqa_lab.report.wording import shorten_middle
from fiqa_lab.store.tracking import safe_name

#: The table's columns, arranged as the rows of a figure's panels. ``None`` is an empty place.
PanelGrid = list[list[TableColumn | None]]

#: Matplotlib's settings for print, in points.
PRINT_SETTINGS = {
    "font.size": 7,
    "axes.titlesize": 8,
    "axes.linewidth": 0.6,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0.6,
}
#: The figures that are also shown on the web page that the command ``compare`` writes.
FIGURES_ON_PAGE = ("erc", "ranking")

# Sizes in inches. The widths are those of a paper at the conference CVPR; IEEE's are a little more.
TEXT_COLUMN_WIDTH = 3.25
PAGE_WIDTH = 6.875
MAX_PLOT_HEIGHT = 1.8
PLOT_LABELS_HEIGHT = 0.5
LEGEND_SAMPLE_WIDTH = 0.5  # the piece of line in front of a scorer's name
LEGEND_CHARACTER_WIDTH = 0.06
LEGEND_ROW_HEIGHT = 0.15
LEGEND_PADDING = 0.1
RANKING_ROW_HEIGHT = 0.13
RANKING_LABELS_HEIGHT = 0.9
#: A plot's height over its width.
PLOT_ASPECT = 0.8

# Lengths in characters.
MAX_SCORER_LABEL = 34
TITLE_CHARACTERS_PER_PAGE = 100  # how many fit across the page, shared among the panels' titles
MIN_TITLE_LINE = 14
MAX_TITLE_LINE = 46

MAX_DEFAULT_CURVES = 8
MAX_PANELS_ACROSS = 4
CURVE_POINTS = 201
#: The x axis ends at this multiple of the limit, or at ``MAX_DISCARD`` if that is less. With a
#: limit of 20%, it ends at 50% discarded.
LIMIT_MULTIPLE = 2.5
MAX_DISCARD = 0.9


class PaperFigures:
    """The figures that go with a paper's table: the error curves, and the ranking of the scorers.

    Args:
        layout: How the table is shown, such as its titles and the names of its rows. Its attribute
            ``board`` is the leaderboard, which holds the table's numbers and their curves.
        curve_scorers: The scorers whose curves are drawn. By default they are the table's first few
            rows, and the scorer ``random`` if the table has it.
    """

    def __init__(self, layout: TableLayout, curve_scorers: Sequence[str] | None) -> None:
        self.layout = layout
        self.board = layout.board
        self.curve_scorers = list(curve_scorers or _default_curve_scorers(self.board.scorers))
        self.styles = scorer_styles(scorer for scorer, _ in self.board.results)
        last_discard = min(MAX_DISCARD, LIMIT_MULTIPLE * layout.limit)
        self.discards = np.linspace(0, last_discard, CURVE_POINTS)

    def save(self, folder: Path) -> list[tuple[str, str]]:
        """Saves every figure into the folder, as PDF and as SVG.

        Returns:
            For each of the ``FIGURES_ON_PAGE``, its name and its picture as a ``data:`` URI.
        """
        folder.mkdir(exist_ok=True)
        texts = [self._scorer_label(scorer) for scorer in self.board.scorers]
        texts += [self._panel_title(column) for column in self.board.columns]
        on_page = []
        # The style is given the texts so that it can find fonts for their characters.
        with figure_style("".join(texts)), rc_context(PRINT_SETTINGS):
            for name, figure in self._named_figures():
                save_vector(figure, folder / f"{name}.pdf", ("pdf", "svg"))
                if name in FIGURES_ON_PAGE:
                    on_page.append((name, svg_data_uri(figure)))
        return on_page

    def _named_figures(self) -> Iterator[tuple[str, Figure]]:
        """Yields each figure with its file name: all curves, the ranking, and each panel alone."""
        yield "erc", self._curves_figure(self._panel_grid(), normalised=False)
        yield "erc_normalised", self._curves_figure(self._panel_grid(), normalised=True)
        yield "ranking", self._ranking_figure()
        if len(self.board.columns) > 1:
            for column in self.board.columns:
                recognizer = system_title(column, self.board.columns)
                name = f"erc_{safe_name(column.dataset)}_{safe_name(recognizer)}"
                name = name.replace(" ", "_").replace(".", "_")
                yield name, self._curves_figure([[column]], normalised=False)

    def _panel_grid(self) -> PanelGrid:
        """Returns the grid of panels, in which each panel stands for one column of the table.

        If the table has several blocks (one for each recogniser), each gets a row of panels.
        Otherwise the panels are spread over rows of equal length. Five panels give two rows of
        three places, and the last place is empty.
        """
        if len(self.board.blocks) > 1:
            return [list(block.columns) for block in self.board.blocks]
        columns = self.board.columns
        row_count = math.ceil(len(columns) / MAX_PANELS_ACROSS)
        across = math.ceil(len(columns) / row_count)
        empty_places = -len(columns) % across  # how many more would fill the last row
        padded = [*columns, *[None] * empty_places]
        return [padded[start : start + across] for start in range(0, len(padded), across)]

    def _scorer_label(self, scorer: str) -> str:
        """Returns a scorer's shortened name, with a mark if another tool computed its scores."""
        label = shorten_middle(self.layout.display_name(scorer), MAX_SCORER_LABEL)
        return f"{label} {THIRD_PARTY_MARK}" if self.board.is_third_party(scorer) else label

    def _panel_title(self, column: TableColumn, panels_across: int = 1) -> str:
        """Returns a panel's title: the data set on about two lines, and then the recogniser."""
        width = max(MIN_TITLE_LINE, min(MAX_TITLE_LINE, TITLE_CHARACTERS_PER_PAGE // panels_across))
        dataset = shorten_middle(self.layout.display_name(column.dataset), 2 * width)
        system = shorten_middle(self.layout.system_name(column), width)
        return "\n".join([*textwrap.wrap(dataset, width), system])

    def _curves_figure(self, grid: PanelGrid, normalised: bool) -> Figure:
        """Returns a grid of error curves above their legend.

        Args:
            normalised: Whether each curve is divided by its starting value.
        """
        across = len(grid[0])
        width = TEXT_COLUMN_WIDTH if across == 1 else PAGE_WIDTH
        legend = {self._scorer_label(scorer): self.styles[scorer] for scorer in self.curve_scorers}
        entry_width = LEGEND_SAMPLE_WIDTH + LEGEND_CHARACTER_WIDTH * max(map(len, legend))
        legend_columns = int(np.clip(width // entry_width, 1, len(legend)))
        legend_height = LEGEND_ROW_HEIGHT * math.ceil(len(legend) / legend_columns)
        panel_height = PLOT_LABELS_HEIGHT + min(MAX_PLOT_HEIGHT, PLOT_ASPECT * width / across)
        height = len(grid) * panel_height + legend_height + LEGEND_PADDING

        figure = Figure((width, height), layout="constrained")
        axes = figure.subplots(len(grid), across, squeeze=False)
        for row_axes, columns in zip(axes, grid, strict=True):
            row_axes[0].set_ylabel("FNMR over its start" if normalised else "FNMR")
            for ax, column in zip(row_axes, columns, strict=True):
                if column is None:
                    ax.remove()
                else:
                    self._draw_curves(ax, column, normalised)
                    ax.set_title(self._panel_title(column, across))
        add_legend(
            figure, legend, loc="outside lower center", ncols=legend_columns, columnspacing=1
        )
        return figure

    def _draw_curves(self, ax: Axes, column: TableColumn, normalised: bool) -> None:
        """Draws a curve for each scorer, and a vertical line at the table's limit.

        A scorer that was run with several random seeds gets the mean of those runs' curves.
        """
        for scorer in self.curve_scorers:
            curves = []
            for result in self.board.results.get((scorer, column), ()):
                if result.curve:
                    fnmr = result.curve.fnmr_at(self.discards)
                    curves.append(fnmr / result.curve.fnmr[0] if normalised else fnmr)
            if curves:
                ax.plot(self.discards, np.mean(curves, axis=0), **self.styles[scorer])
        ax.axvline(self.layout.limit, color="#aaaaaa", linewidth=0.6, zorder=1)
        xlabel = discard_axis_label(self.layout.convention)
        ax.set(xlabel=xlabel, xlim=(0, self.discards[-1]), ylim=(0, None))
        ax.locator_params(nbins=5)
        label_as_percent(ax.xaxis)
        if not normalised:
            label_as_percent(ax.yaxis)

    def _ranking_figure(self) -> Figure:
        """Returns a plot of each scorer's value with its interval, one scorer to a row.

        There is a panel for each column of the table. If the table has several blocks, there is
        instead a panel for each block, which shows the mean over that block's columns.
        """
        scorers = self.board.scorers
        columns = self.board.columns
        if len(self.board.blocks) > 1:
            columns = [block.mean_column for block in self.board.blocks]
        width = TEXT_COLUMN_WIDTH if len(columns) == 1 else PAGE_WIDTH
        height = RANKING_LABELS_HEIGHT + RANKING_ROW_HEIGHT * len(scorers)
        figure = Figure((width, height), layout="constrained")
        axes = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
        for ax, column in zip(axes, columns, strict=True):
            self._draw_ranking(ax, column)
            # The scorers' names take about as much room as one more panel.
            title = self._panel_title(column, len(columns) + 1)
            ax.set(title=title, xlabel=self.layout.metric_title)
            ax.locator_params(axis="x", nbins=4)
        axes[0].set_yticks(range(len(scorers)), map(self._scorer_label, scorers))
        axes[0].set_ylim(len(scorers) - 0.5, -0.5)
        return figure

    def _draw_ranking(self, ax: Axes, column: TableColumn) -> None:
        """Draws a column's values as dots, hollow if significantly worse than the best."""
        for scorer, cell in self.board.cells_in(column).items():
            value, low, high = self.layout.scale * np.array([cell.value, cell.low, cell.high])
            row = self.board.scorers.index(scorer)
            fill = "white" if cell.verdict == WORSE else "black"
            ax.plot([low, high], [row, row], color="black", linewidth=0.7)
            ax.plot(value, row, "o", color="black", markerfacecolor=fill)


def _default_curve_scorers(scorers: list[str]) -> list[str]:
    """Returns the first few scorers, followed by ``random`` (the baseline) if it is in the list."""
    baseline = known_scorers().baseline
    others = [scorer for scorer in scorers if scorer != baseline]
    if baseline in scorers:
        return [*others[: MAX_DEFAULT_CURVES - 1], baseline]
    return others[:MAX_DEFAULT_CURVES]
