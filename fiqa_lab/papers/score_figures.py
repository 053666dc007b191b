"""Draws the figures of the scores themselves: their distributions, correlations and faces.

A scorer is a face quality method. Like those of ``figures.py``, these figures are drawn at the size
at which a paper prints them. They can have dozens of panels, on which Matplotlib's automatic layout
takes seconds, so everything is placed by hand. Sizes are in inches.
"""

import io
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from fiqa_lab.formats.face_strips import PERCENTILES, FaceStrip
from fiqa_lab.papers.correlations import Correlations
from fiqa_lab.papers.figures import (
    LINE_HEIGHT,
    PAGE_HEIGHT,
    PAGE_WIDTH,
    POINTS_PER_INCH,
    TEXT_COLUMN_WIDTH,
    TEXT_SIZE,
    TITLE_SIZE,
    fitted_legend,
    line_count,
    wrapped_to_inches,
)
from fiqa_lab.papers.grouping import group_by
from fiqa_lab.papers.score_sets import ScoreSet
from fiqa_lab.report.drawing import add_legend
from fiqa_lab.report.faces import score_format
from fiqa_lab.report.line_styles import LineStyle, styles_in_order
from fiqa_lab.report.text_width import sans_width
from fiqa_lab.report.wording import format_number

SMALL_TEXT_SIZE = 6  # points
TYPE_HEIGHT = 0.105  # of a line of ordinary text, without room above or below it
TITLE_LINE_HEIGHT = 0.15
MARGIN = 0.05
#: With more scorers than this, a figure is as wide as the page, and not as one column of text.
MAX_SCORERS_IN_COLUMN = 6

HISTOGRAM_BINS = 30
#: A histogram's axis runs between these percentiles, so that a few outliers cannot squash it.
AXIS_PERCENTILES = (0.5, 99.5)
HISTOGRAMS_ACROSS = {TEXT_COLUMN_WIDTH: 2, PAGE_WIDTH: 5}
HISTOGRAM_HEIGHT = 0.65
HISTOGRAM_GAP = 0.3  # between neighbours, into which their outermost numbers reach
TICK_LABELS_HEIGHT = 0.28
#: A tick label with more characters than this leaves room for only two ticks.
SHORT_TICK_LABEL = 4

#: The most of a matrix's width that the scorers' names take.
MATRIX_NAMES_SHARE = 0.34
MAX_CELL_SIDE = 0.42
#: A smaller cell has no room for its number.
MIN_CELL_SIDE_FOR_NUMBER = 0.26
COLOUR_BAR_SIZE = (1.6, 0.08)
COLOUR_BAR_ROOM = 0.5
#: A cell with a stronger correlation is so dark that its number is white.
DARK_CORRELATION = 0.6

STRIP_GAP = 0.07


class LabelledStrip(NamedTuple):
    """A strip of faces, and the name of its scorer."""

    label: str
    strip: FaceStrip


def _width_for(scorers: int) -> float:
    return TEXT_COLUMN_WIDTH if scorers <= MAX_SCORERS_IN_COLUMN else PAGE_WIDTH


def _add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Adds axes without a grid, given their distances from the figure's left and top edges."""
    full_width, full_height = figure.get_size_inches()
    bottom = full_height - top - height
    ax = figure.add_axes(
        (left / full_width, bottom / full_height, width / full_width, height / full_height)
    )
    ax.grid(False)
    return ax


def _add_text(figure: Figure, left: float, top: float, text: str, **style: object) -> None:
    """Adds a text, given its anchor's distances from the figure's left and top edges."""
    full_width, full_height = figure.get_size_inches()
    figure.text(left / full_width, 1 - top / full_height, text, style)


def _even_pages(count: int, across: int, most_rows: int) -> Iterator[slice]:
    """Divides items among the fewest pages of whole rows, with about as many on each."""
    rows = math.ceil(count / across)
    pages = math.ceil(rows / max(1, most_rows))
    per_page = across * math.ceil(rows / pages)
    return (slice(start, start + per_page) for start in range(0, count, per_page))


def distribution_figures(sets: list[ScoreSet]) -> Iterator[Figure]:
    """Yields grids with a panel for each scorer, on its own scale, and a line for each data set."""
    panels = group_by(sets, lambda each: each.label)
    width = _width_for(len(panels))
    across = min(HISTOGRAMS_ACROSS[width], len(panels))
    styles: dict[str, LineStyle] = {
        dataset: {"color": style["color"], "linestyle": style["linestyle"]}
        for dataset, style in styles_in_order(each.dataset for each in sets).items()
    }
    legend = fitted_legend(styles, width)
    left_margin = LINE_HEIGHT + MARGIN
    panel_width = (width - left_margin) / across
    titles = [wrapped_to_inches(each[0].label, panel_width - MARGIN, TEXT_SIZE) for each in panels]
    title_height = LINE_HEIGHT * max(map(line_count, titles)) + MARGIN
    row_height = title_height + HISTOGRAM_HEIGHT + TICK_LABELS_HEIGHT
    footer_height = LINE_HEIGHT + legend.height
    for page in _even_pages(len(panels), across, int((PAGE_HEIGHT - footer_height) // row_height)):
        grid_height = row_height * math.ceil(len(panels[page]) / across)
        figure = Figure((width, grid_height + footer_height))
        for number, (panel, title) in enumerate(zip(panels[page], titles[page], strict=True)):
            row, column = divmod(number, across)
            left = left_margin + column * panel_width + HISTOGRAM_GAP / 2
            top = row * row_height + title_height
            ax = _add_axes(figure, left, top, panel_width - HISTOGRAM_GAP, HISTOGRAM_HEIGHT)
            ax.set_title(title, fontsize=TEXT_SIZE, pad=2)
            _draw_histograms(ax, panel, styles)
        centred = {"ha": "center", "va": "center"}
        _add_text(figure, left_margin / 2, grid_height / 2, "Density", rotation=90, **centred)
        _add_text(figure, width / 2, grid_height, "Score (higher is better)", **centred)
        add_legend(figure, legend.entries, loc="lower center", ncols=legend.columns)
        yield figure


def _draw_histograms(ax: Axes, sets: list[ScoreSet], styles: dict[str, LineStyle]) -> None:
    """Draws the outline of a histogram for each of one scorer's data sets, on the same bins."""
    ends = [np.percentile(each.values, AXIS_PERCENTILES) for each in sets]
    low = np.min(ends)
    high = np.max(ends)
    if np.isclose(low, high, rtol=1e-9, atol=0):  # Nearly all the scores are the same.
        low, high = low + np.array([-0.5, 0.5]) * (abs(low) or 1)
    edges = np.linspace(low, high, HISTOGRAM_BINS + 1)
    for each in sets:
        counts, _ = np.histogram(each.values, edges)
        ax.stairs(counts / len(each.values), edges, linewidth=0.8, **styles[each.dataset])
    candidates = MaxNLocator(3, steps=[1, 2, 5, 10]).tick_values(low, high)
    ticks = [tick for tick in candidates if low <= tick <= high]
    # Written out in full: Matplotlib would put an offset or a power of ten beside the axis.
    labels = [format_number(round(tick, 12), ".8g") for tick in ticks]
    if max(map(len, labels), default=0) > SHORT_TICK_LABEL:
        del ticks[1:-1], labels[1:-1]
    ax.set_xticks(ticks, labels, fontsize=SMALL_TEXT_SIZE)
    ax.set(xlim=(low, high), yticks=[])
    ax.tick_params(length=2, pad=1.5)
    ax.spines["left"].set_visible(False)


def correlation_figure(correlations: Correlations) -> Figure:
    """Returns the lower triangle of one data set's correlations, as coloured cells."""
    count = len(correlations.labels) - 1  # The first scorer needs no row, and the last no column.
    names_width = min(_widest(correlations.labels), MATRIX_NAMES_SHARE * TEXT_COLUMN_WIDTH)
    needed = names_width + count * MIN_CELL_SIDE_FOR_NUMBER + 4 * MARGIN
    width = TEXT_COLUMN_WIDTH if needed <= TEXT_COLUMN_WIDTH else PAGE_WIDTH
    names = [
        wrapped_to_inches(label, MATRIX_NAMES_SHARE * width, TEXT_SIZE)
        for label in correlations.labels
    ]
    left = _widest(names[1:]) + 3 * MARGIN
    cell_side = min(MAX_CELL_SIDE, (width - left - MARGIN) / count)
    if max(map(line_count, names)) * LINE_HEIGHT > cell_side:
        # Wrapped names would run into their neighbours, so they are set on one line, and the type
        # is made smaller only if that is still needed.
        names = correlations.labels
        left = min(_widest(names[1:]) + 3 * MARGIN, width / 2)
        cell_side = min(MAX_CELL_SIDE, (width - left - MARGIN) / count)
    shrink = min(1, (width / 2 - 3 * MARGIN) / _widest(names), cell_side / TYPE_HEIGHT)
    side = count * cell_side
    left = max(left, (width - side) / 2)
    title = wrapped_to_inches(correlations.dataset, width - 2 * MARGIN, TITLE_SIZE)
    top = TITLE_LINE_HEIGHT * line_count(title) + 2 * MARGIN
    bar_top = top + side + shrink * _widest(names[:-1]) + 4 * MARGIN
    figure = Figure((width, bar_top + COLOUR_BAR_ROOM))
    _add_text(figure, width / 2, MARGIN, title, fontsize=TITLE_SIZE, ha="center", va="top")

    ax = _add_axes(figure, left, top, side, side)
    values = np.where(np.tri(count, dtype=bool), correlations.spearman[1:, :-1], np.nan)
    colours = colormaps["RdBu_r"]
    cells = ax.pcolormesh(values, cmap=colours, vmin=-1, vmax=1, edgecolors="white", linewidth=0.4)
    centres = np.arange(count) + 0.5
    ax.set_xticks(centres, names[:-1], rotation=90, fontsize=shrink * TEXT_SIZE, ma="right")
    ax.set_yticks(centres, names[1:], fontsize=shrink * TEXT_SIZE)
    ax.set(ylim=(count, 0), frame_on=False)
    ax.tick_params(length=0)
    for row, column in zip(*np.tril_indices(count), strict=True):
        value = values[row, column]
        if cell_side >= MIN_CELL_SIDE_FOR_NUMBER or np.isnan(value):
            ax.text(
                centres[column],
                centres[row],
                format_number(value, ".2f"),
                fontsize=SMALL_TEXT_SIZE,
                color="white" if abs(value) > DARK_CORRELATION else "black",
                ha="center",
                va="center",
            )
    bar_width, bar_height = COLOUR_BAR_SIZE
    bar_ax = _add_axes(figure, (width - bar_width) / 2, bar_top, bar_width, bar_height)
    label = "Spearman's rank correlation"
    figure.colorbar(cells, bar_ax, orientation="horizontal", label=label, ticks=[-1, 0, 1])
    return figure


def _widest(texts: Sequence[str]) -> float:
    """Returns the width of the longest line in these texts."""
    lines = [line for text in texts for line in text.split("\n")]
    return max(map(sans_width, lines)) * TEXT_SIZE / POINTS_PER_INCH


def strip_figures(dataset: str, strips: list[LabelledStrip]) -> Iterator[Figure]:
    """Yields pages with a strip of a data set's faces for each scorer, lowest score first."""
    width = _width_for(len(strips))
    across = 1 if width == TEXT_COLUMN_WIDTH else 2
    strip_width = TEXT_COLUMN_WIDTH - 2 * MARGIN
    face_side = strip_width / len(PERCENTILES)
    centres = face_side * (np.arange(len(PERCENTILES)) + 0.5)
    lefts = [MARGIN, width - MARGIN - strip_width][:across]
    headings = ["Lowest", *(f"{percentile}%" for percentile in PERCENTILES[1:-1]), "Highest"]
    small = {"fontsize": SMALL_TEXT_SIZE, "ha": "center", "va": "top"}

    title = f"{dataset}: faces by percentile of the score"
    title = wrapped_to_inches(title, width - 2 * MARGIN, TITLE_SIZE)
    headings_top = TITLE_LINE_HEIGHT * line_count(title) + 2 * MARGIN
    header_height = headings_top + LINE_HEIGHT
    labels = [wrapped_to_inches(each.label, strip_width, TEXT_SIZE) for each in strips]
    label_height = LINE_HEIGHT * max(map(line_count, labels))
    row_height = label_height + face_side + LINE_HEIGHT + STRIP_GAP
    for page in _even_pages(len(strips), across, int((PAGE_HEIGHT - header_height) // row_height)):
        rows = math.ceil(len(strips[page]) / across)
        figure = Figure((width, header_height + rows * row_height))
        _add_text(figure, width / 2, MARGIN, title, fontsize=TITLE_SIZE, ha="center", va="top")
        for left in lefts:
            for centre, heading in zip(centres, headings, strict=True):
                _add_text(figure, left + centre, headings_top, heading, **small)
        for number, ((_, strip), label) in enumerate(zip(strips[page], labels[page], strict=True)):
            column, row = divmod(number, rows)
            left = lefts[column]
            top = header_height + row * row_height + label_height
            _add_text(figure, left, top - 0.01, label, va="bottom")
            ax = _add_axes(figure, left, top, strip_width, face_side)
            ax.imshow(Image.open(io.BytesIO(strip.jpeg)), interpolation="none", aspect="auto")
            ax.autoscale(False)
            ax.set_axis_off()
            borders = np.arange(1, len(PERCENTILES)) / len(PERCENTILES)
            ax.vlines(borders, 0, 1, "white", linewidth=1, transform=ax.transAxes)
            spec = score_format(np.array(strip.scores))
            for centre, score in zip(centres, strip.scores, strict=True):
                # Without the exponent's leading zero, as in 1.98e-7, neighbours do not touch.
                text = format_number(score, spec).replace("e-0", "e-").replace("e+0", "e")
                _add_text(figure, left + centre, top + face_side + 0.02, text, **small)
        yield figure
