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

Names are wrapped and never shortened. A grid of panels that is too tall for a page is continued in
further figures.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fiqa_lab.papers.collect import Criterion
from fiqa_lab.papers.columns import TableColumn
from fiqa_lab.papers.layout import TableLayout
from fiqa_lab.papers.leaderboard import system_title
from fiqa_lab.papers.verdicts import BEST, TIED, UNTESTED, WORSE
from fiqa_lab.report.drawing import (
    add_legend,
    figure_style,
    label_as_percent,
    save_vector,
    svg_data_uri,
    wrapped,
)
from fiqa_lab.report.figures import discard_axis_label
from fiqa_lab.report.known_scorers import known_scorers
from fiqa_lab.report.line_styles import LineStyle, scorer_styles
from fiqa_lab.report.text_width import sans_width
from fiqa_lab.store.names import safe_name

#: The table's columns, arranged as the rows of a figure's panels. A row may be shorter than others.
PanelGrid = list[list[TableColumn]]

TEXT_SIZE = 7  # points
TITLE_SIZE = 8
POINTS_PER_INCH = 72
#: Matplotlib's settings for print, in points.
PRINT_SETTINGS = {
    "font.size": TEXT_SIZE,
    "axes.titlesize": TITLE_SIZE,
    "axes.linewidth": 0.6,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1,
    "lines.markersize": 4,
    "lines.markeredgewidth": 0.6,
}
#: The words for each verdict in the ranking's legend, and the style of its dot.
VERDICT_DOTS: dict[str, tuple[str, LineStyle]] = {
    BEST: ("Lowest value", {"marker": "D"}),
    TIED: ("No statistically significant difference from the lowest", {"marker": "o"}),
    WORSE: (
        "Worse than the lowest, by a statistically significant difference",
        {"marker": "o", "markerfacecolor": "white"},
    ),
    UNTESTED: ("Not tested", {"marker": "x", "markeredgewidth": 0.9}),
}
DOT_STYLE: LineStyle = {"color": "black", "linestyle": "none"}
INTERVAL_STYLE: LineStyle = {"color": "black", "linewidth": 0.7}

# Sizes in inches. The widths are those of a paper at the conference CVPR; IEEE's are a little more.
TEXT_COLUMN_WIDTH = 3.25
PAGE_WIDTH = 6.875
PAGE_HEIGHT = 8.5  # leaves room for a caption
MAX_PLOT_HEIGHT = 1.8
AXIS_LABELS_SIZE = 0.45  # the room that an axis's numbers and label take
PANEL_GAP = 0.15
LINE_HEIGHT = 0.125  # of a line of text
LEGEND_SAMPLE_WIDTH = 0.6  # the piece of line in front of a scorer's name, with its margins
LEGEND_ROW_GAP = 0.04
LEGEND_PADDING = 0.1
RANKING_ROW_GAP = 0.4  # in lines of text
#: The most of a ranking's width that the scorers' names take.
RANKING_NAMES_SHARE = {TEXT_COLUMN_WIDTH: 0.5, PAGE_WIDTH: 0.3}
#: A plot's height over its width.
PLOT_ASPECT = 0.8

MAX_DEFAULT_CURVES = 8
MAX_PANELS_ACROSS = 4
CURVE_POINTS = 201
#: The x axis ends at this multiple of the limit, or at ``MAX_DISCARD`` if that is less, but never
#: before the limit. With a limit of 20%, it ends at 50% discarded.
LIMIT_MULTIPLE = 2.5
MAX_DISCARD = 0.9


class PageFigure(NamedTuple):
    """A figure as the web page shows it: panel by panel, so that a phone can show one at a time.

    Attributes:
        name: ``erc`` or ``ranking``.
        panels: Each panel's title, and its picture as a ``data:`` address.
        files: The names of the files that hold the whole figure, without their suffixes.
    """

    name: str
    panels: list[tuple[str, str]]
    files: list[str]


class _Panel(NamedTuple):
    """The axes on which a column of the table is drawn, and whether they are first in their row."""

    ax: Axes
    column: TableColumn
    starts_row: bool


class FigureLegend(NamedTuple):
    """A figure's legend: its entries, its number of columns, and its height in inches."""

    entries: dict[str, LineStyle]
    columns: int
    height: float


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
        self.styles = scorer_styles(self.curve_scorers)
        limit = max(layout.limits)
        # A curve is the same whatever the limit, so only the largest limit's columns get a panel.
        self.curve_columns = [
            column for column in self.board.columns if column.criterion.limit in (None, limit)
        ]
        last_discard = max(limit, min(MAX_DISCARD, LIMIT_MULTIPLE * limit))
        self.discards = np.linspace(0, last_discard, CURVE_POINTS)

    def save(self, folder: Path) -> list[PageFigure]:
        """Saves every figure into the folder, as PDF and as SVG, and returns those for the page."""
        folder.mkdir(exist_ok=True)
        columns = self.board.columns
        texts = [self._scorer_label(scorer, columns) for scorer in self.board.scorers]
        texts += map(self.layout.column_title, columns)

        # The style is given the texts so that it can find fonts for their characters.
        with figure_style("".join(texts)), rc_context(PRINT_SETTINGS):
            grid = self._panel_grid()
            files = save_pages(folder, "erc", self._curves_figures(grid, normalised=False))
            curves = PageFigure("erc", [], files)
            save_pages(folder, "erc_normalised", self._curves_figures(grid, normalised=True))
            for column, name in self._panel_file_names().items():
                for figure in self._curves_figures([[column]], normalised=False):
                    if len(self.curve_columns) > 1:
                        save_pages(folder, name, [figure])
                    title = self.layout.column_title(_without_limit(column))
                    curves.panels.append((title, svg_data_uri(figure)))

            ranked = self._ranked_columns()
            grid = _even_rows(ranked, self._most_across(ranked, _ranking_plot_width))
            files = save_pages(folder, "ranking", self._ranking_figures(grid))
            ranking = PageFigure("ranking", [], files)
            for column in dict.fromkeys([*columns, *ranked]):
                for figure in self._ranking_figures([[column]]):
                    ranking.panels.append((self.layout.column_title(column), svg_data_uri(figure)))
        return [figure for figure in (curves, ranking) if figure.panels]

    def _panel_file_names(self) -> dict[TableColumn, str]:
        """Returns a different file name for each column's curves."""
        words = []
        for column in self.curve_columns:
            recognizer = system_title(column, self.board.columns)
            words.append(["erc", column.dataset, recognizer, str(_without_limit(column).criterion)])
        return dict(zip(self.curve_columns, distinct_file_names(words), strict=True))

    def _panel_grid(self) -> PanelGrid:
        """Returns the grid of curves, in which each block of columns starts a new row of panels."""
        most = self._most_across(self.board.columns, _curves_plot_width)
        blocks = [
            [column for column in block.columns if column in self.curve_columns]
            for block in self.board.blocks
        ]
        rows = [row for columns in blocks if columns for row in _even_rows(columns, most)]
        drawn = [[column for column in row if self._scorers_drawn([column])] for row in rows]
        return [row for row in drawn if row]

    def _most_across(self, columns: list[TableColumn], plot_width: Callable[[int], float]) -> int:
        """Returns how many panels can stand side by side, with no word of their titles broken.

        Args:
            plot_width: Returns a plot's width in inches, given the number of panels across.
        """
        words = " ".join(self._panel_title(column, math.inf) for column in columns).split()
        needed = max(map(sans_width, words)) * TITLE_SIZE / POINTS_PER_INCH
        counts = range(MAX_PANELS_ACROSS, 1, -1)
        # A single panel is no wider than each of two, so two is the least.
        return next((count for count in counts if plot_width(count) >= needed), 2)

    def _scorers_drawn(self, columns: Sequence[TableColumn]) -> list[str]:
        """Returns the scorers that have a curve in any of these columns."""
        return [
            scorer
            for scorer in self.curve_scorers
            if any((scorer, column) in self.board.results for column in columns)
        ]

    def _scorer_label(self, scorer: str, columns: Sequence[TableColumn]) -> str:
        """Returns a scorer's name, with the recognisers behind it in these columns."""
        row = self.layout.row_name(scorer, columns)
        # A figure may be used without the table's legend, so it has words in place of a mark.
        return f"{row.scorer}: another tool's scores" if row.is_third_party else row.label

    def _panel_title(self, column: TableColumn, width: float, with_limit: bool = True) -> str:
        """Returns a panel's title for this width in inches: its data set, above its recogniser.

        Any criterion follows. A panel of curves serves all limits, and so names none.
        """
        averaged = self.board.columns_behind(column)
        dataset = self.layout.display_name(column.dataset)
        if len(averaged) > 1:
            dataset = f"Mean over {len(averaged)} data sets"
        texts = [dataset, self.layout.system_name(averaged[0])]
        criterion = column.criterion if with_limit else _without_limit(column).criterion
        texts += criterion.words
        if column in self.board.poor_columns:  # a figure may be used without the table's legend
            texts.append("(verification is poor)")
        return "\n".join(wrapped_to_inches(text, width, TITLE_SIZE) for text in texts)

    def _curves_figures(self, grid: PanelGrid, normalised: bool) -> Iterator[Figure]:
        """Yields grids of error curves above their legend: one, or more if a page is too short.

        Args:
            normalised: Whether each curve is divided by its starting value.
        """
        columns = [column for row in grid for column in row]
        scorers = self._scorers_drawn(columns)
        if not scorers:
            return
        across = max(map(len, grid))
        width = _figure_width(across)
        styles = {self._scorer_label(scorer, columns): self.styles[scorer] for scorer in scorers}
        legend = fitted_legend(styles, width)
        plot_width = _curves_plot_width(across)
        titles = {each: self._panel_title(each, plot_width, with_limit=False) for each in columns}
        plot_height = min(MAX_PLOT_HEIGHT, PLOT_ASPECT * width / across)
        for figure, panels in _pages(grid, width, plot_height, titles, legend):
            for ax, column, starts_row in panels:
                self._draw_curves(ax, column, normalised)
                if starts_row:
                    ax.set_ylabel("FNMR / starting FNMR" if normalised else "FNMR")
            yield figure

    def _draw_curves(self, ax: Axes, column: TableColumn, normalised: bool) -> None:
        """Draws a curve for each scorer, and a vertical line at each of the table's limits.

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
        for limit in self.layout.limits:
            ax.axvline(limit, color="#aaaaaa", linewidth=0.6, zorder=1)
        xlabel = discard_axis_label(self.layout.convention)
        ax.set(xlabel=xlabel, xlim=(0, self.discards[-1]), ylim=(0, None))
        ax.locator_params(axis="x", nbins=4)
        ax.locator_params(axis="y", nbins=5)
        label_as_percent(ax.xaxis)
        if not normalised:
            label_as_percent(ax.yaxis)

    def _ranked_columns(self) -> list[TableColumn]:
        """Returns the ranking's columns: the table's, or the blocks' means if it has several."""
        means = [block.mean_column for block in self.board.blocks]
        if self.board.has_block_per_recognizer and all(map(self.board.cells_in, means)):
            return means
        return self.board.columns

    def _ranking_figures(self, grid: PanelGrid) -> Iterator[Figure]:
        """Yields plots of each scorer's value with its interval, one scorer to a row."""
        columns = [column for row in grid for column in row]
        cells = {column: self.board.cells_in(column) for column in columns}
        across = max(map(len, grid))
        width = _figure_width(across)

        # A name may take several lines, so the rows differ in height. Positions count lines.
        behind = [each for column in columns for each in self.board.columns_behind(column)]
        names_width = RANKING_NAMES_SHARE[width] * width
        labels = {
            scorer: wrapped_to_inches(self._scorer_label(scorer, behind), names_width, TEXT_SIZE)
            for scorer in self.board.scorers
            if any(scorer in in_column for in_column in cells.values())
        }
        heights = np.array([line_count(label) + RANKING_ROW_GAP for label in labels.values()])
        positions = dict(zip(labels, heights.cumsum() - heights / 2, strict=True))

        drawn = [cell for in_column in cells.values() for cell in in_column.values()]
        styles = {
            words: DOT_STYLE | style
            for verdict, (words, style) in VERDICT_DOTS.items()
            if any(cell.verdict == verdict for cell in drawn)
        }
        if any(np.isfinite(cell.low) for cell in drawn):
            styles["95% confidence interval"] = INTERVAL_STYLE
        # A single plot is narrow, so its title stands above the names too.
        title_width = width - PANEL_GAP if len(columns) == 1 else _ranking_plot_width(across)
        titles = {column: self._panel_title(column, title_width) for column in columns}
        plot_height = LINE_HEIGHT * heights.sum()
        legend = fitted_legend(styles, width)
        for figure, panels in _pages(grid, width, plot_height, titles, legend):
            for ax, column, starts_row in panels:
                self._draw_ranking(ax, column, positions)
                ax.set_yticks(list(positions.values()), list(labels.values()))
                ax.tick_params(axis="y", labelleft=starts_row)
                ax.set(xlabel=self.layout.metric_title, ylim=(heights.sum(), 0))
                ax.locator_params(axis="x", nbins=3)
                if len(columns) == 1:
                    figure.suptitle(titles[column], fontsize=TITLE_SIZE)
                    ax.set_title("")
            yield figure

    def _draw_ranking(self, ax: Axes, column: TableColumn, positions: dict[str, float]) -> None:
        """Draws a column's values with their intervals, as dots that show their verdicts.

        Args:
            positions: The height at which to draw each scorer.
        """
        for scorer, cell in self.board.cells_in(column).items():
            value, low, high = self.layout.scale * np.array([cell.value, cell.low, cell.high])
            _, style = VERDICT_DOTS[cell.verdict]
            ax.plot([low, high], [positions[scorer]] * 2, **INTERVAL_STYLE)
            ax.plot(value, positions[scorer], **DOT_STYLE | style)
        ax.margins(x=0.08)
        if ax.get_xlim()[0] < 0:  # no area is negative
            ax.set_xlim(left=0)
            for dot in ax.lines:
                dot.set(clip_on=False, in_layout=False)


def save_pages(folder: Path, name: str, figures: Iterable[Figure]) -> list[str]:
    """Saves figures as NAME, NAME_2 and so on, each as PDF and SVG, and returns those names."""
    names = []
    for number, figure in enumerate(figures, start=1):
        names.append(name if number == 1 else f"{name}_{number}")
        folder.mkdir(exist_ok=True)
        save_vector(figure, folder / f"{names[-1]}.pdf", ("pdf", "svg"))
    return names


def distinct_file_names(words_of_each: Iterable[Sequence[str]]) -> list[str]:
    """Returns a different file name, without a suffix, for each list of words.

    Example:
        >>> distinct_file_names([["erc", "a b"], ["erc", "A.b"]])
        ['erc_a_b', 'erc_A_b_2']
    """
    names: list[str] = []
    for number, words in enumerate(words_of_each, start=1):
        name = "_".join(safe_name(word) for word in words if word)
        name = name.replace(" ", "_").replace(".", "_")
        is_taken = name.lower() in map(str.lower, names)  # some disks ignore case
        names.append(f"{name}_{number}" if is_taken else name)
    return names


def _without_limit(column: TableColumn) -> TableColumn:
    return column.at(Criterion(fmr=column.criterion.fmr))


def _figure_width(panels_across: int) -> float:
    return TEXT_COLUMN_WIDTH if panels_across == 1 else PAGE_WIDTH


def _curves_plot_width(panels_across: int) -> float:
    return (_figure_width(panels_across) - PANEL_GAP) / panels_across - AXIS_LABELS_SIZE


def _ranking_plot_width(panels_across: int) -> float:
    width = _figure_width(panels_across)
    return (width * (1 - RANKING_NAMES_SHARE[width]) - PANEL_GAP) / panels_across - PANEL_GAP


def wrapped_to_inches(text: str, inches: float, points: float) -> str:
    """Returns the text with line breaks, so that it fits this width in type of this size."""
    return wrapped(text, inches * POINTS_PER_INCH / points)


def line_count(text: str) -> int:
    """Returns the number of lines in a text."""
    return text.count("\n") + 1


def _even_rows(columns: list[TableColumn], most_across: int) -> PanelGrid:
    """Spreads columns over rows of panels. Five give rows of three and two, not four and one."""
    row_count = math.ceil(len(columns) / most_across)
    across = math.ceil(len(columns) / row_count)
    return [columns[start : start + across] for start in range(0, len(columns), across)]


def fitted_legend(styles: dict[str, LineStyle], width: float) -> FigureLegend:
    """Returns a legend of these entries, in as many columns as fit this width in inches."""
    text_width = width - LEGEND_SAMPLE_WIDTH
    entries = {
        wrapped_to_inches(name, text_width, TEXT_SIZE): style for name, style in styles.items()
    }
    lines = [line for name in entries for line in name.split("\n")]
    widest = max(map(sans_width, lines)) * TEXT_SIZE / POINTS_PER_INCH
    columns = int(np.clip(width // (LEGEND_SAMPLE_WIDTH + widest), 1, len(entries)))
    heights = [LINE_HEIGHT * line_count(name) + LEGEND_ROW_GAP for name in entries]
    tallest_column = max(column.sum() for column in np.array_split(heights, columns))
    return FigureLegend(entries, columns, tallest_column + LEGEND_PADDING)


def _pages(
    grid: PanelGrid,
    width: float,
    plot_height: float,
    titles: dict[TableColumn, str],
    legend: FigureLegend,
) -> Iterator[tuple[Figure, list[_Panel]]]:
    """Yields figures with titled, empty panels above the legend, each with as many rows as fit."""
    title_height = LINE_HEIGHT * TITLE_SIZE / TEXT_SIZE * max(map(line_count, titles.values()))
    row_height = title_height + plot_height + AXIS_LABELS_SIZE
    rows_per_page = max(1, int((PAGE_HEIGHT - legend.height) // row_height))
    across = max(map(len, grid))
    for start in range(0, len(grid), rows_per_page):
        rows = grid[start : start + rows_per_page]
        figure = Figure((width, len(rows) * row_height + legend.height), layout="constrained")
        places = figure.add_gridspec(len(rows), across)
        panels = []
        for row, columns in enumerate(rows):
            for place, column in enumerate(columns):
                ax = figure.add_subplot(places[row, place], title=titles[column])
                panels.append(_Panel(ax, column, starts_row=place == 0))
        add_legend(
            figure,
            legend.entries,
            loc="outside lower center",
            ncols=legend.columns,
            columnspacing=1,
        )
        yield figure, panels


def _default_curve_scorers(scorers: list[str]) -> list[str]:
    """Returns the first few scorers, followed by ``random`` (the baseline) if it is in the list."""
    baseline = known_scorers().baseline
    others = [scorer for scorer in scorers if scorer != baseline]
    if baseline in scorers:
        return [*others[: MAX_DEFAULT_CURVES - 1], baseline]
    return others[:MAX_DEFAULT_CURVES]
