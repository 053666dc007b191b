"""Draws and saves Matplotlib figures in the project's style.

A ``Chart`` describes a figure as a list of panels. It can be saved whole, as image files, or drawn
panel by panel for the report, which is a web page. Sizes are in inches.
"""

import base64
import io
import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypedDict

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fiqa_lab.report.line_styles import COLOURS, LineStyle
from fiqa_lab.report.pdf_fonts import MAIN_FONT, with_small_fonts
from fiqa_lab.report.text_width import sans_width, wrap
from fiqa_lab.report.wording import shorten_middle

MATPLOTLIB_SETTINGS = {
    "text.parse_math": False,  # a label with dollar signs is text
    "svg.fonttype": "none",  # text stays text, so a browser can draw any alphabet in its own fonts
    "svg.hashsalt": "fiqa_lab",  # otherwise the ids in an SVG file are random
    "pdf.fonttype": 42,  # TrueType, as publishers refuse Type 3 fonts
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # nothing stands above the axes, and searching for that is slow
    "figure.autolayout": False,  # with these two, `fix_layout` can leave a figure without an engine
    "figure.constrained_layout.use": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.handlelength": 3.5,
    "lines.markersize": 4,
}
#: The vector formats in which a chart is saved, beside PNG.
VECTOR_FORMATS = ("pdf", "svg")
#: The key of the date in each vector format's metadata.
DATE_KEYS = {"pdf": "CreationDate", "svg": "Date"}
PNG_DPI = 110

# Sizes in inches. One panel fits a phone's screen without being scaled.
PANEL_WIDTH = 3.4
PANEL_HEIGHT = 2.5
MIN_FIGURE_WIDTH = 6.5
TITLE_HEIGHT = 0.4
LEGEND_WIDTH = 2.2
LEGEND_ROW_HEIGHT = 0.2
LEGEND_PADDING = 0.8
LEGEND_SAMPLE_SIZE = (0.5, 0.14)
DOT_PLOT_ROW_HEIGHT = 0.23
LINE_HEIGHT = 0.17  # what each further line of a wrapped text adds
#: The margins below and above a panel's axes, with numbers as tick labels and a short title.
PANEL_MARGINS = (0.45, 0.275)

# Widths in ems (multiples of the type's size), beyond which a text is wrapped.
PANEL_TITLE_WIDTH = 20
LEGEND_NAME_WIDTH = 14
#: The length in characters beyond which a scorer's name beside an axis is shortened.
MAX_SCORER_NAME = 20

HOLLOW_DOT_COLOUR = "#59636e"
HISTOGRAM_BINS = 40


def label_as_percent(*axes: Axis) -> None:
    """Labels the ticks of each axis as percentages, so that 0.2 reads "20%"."""
    for axis in axes:
        # Rounding removes floating-point noise. Adding 0 turns -0.0 into 0.0, to avoid "-0%".
        axis.set_major_formatter(lambda value, _: f"{round(100 * value, 9) + 0:g}%")


def wrapped(text: str, ems: float) -> str:
    """Returns the text with line breaks at its spaces, so that it fits this width."""
    return "\n".join(wrap(text, ems, sans_width))


def extra_height(*texts: str) -> float:
    """Returns the inches by which these texts are higher than as many single lines."""
    return LINE_HEIGHT * sum(text.count("\n") for text in texts)


def scorer_tick_labels(names: Iterable[str]) -> list[str]:
    """Returns the names of scorers (face quality methods), shortened to fit beside an axis."""
    return [shorten_middle(name, MAX_SCORER_NAME) for name in names]


def draw_dot_plot(
    ax: Axes, names: Sequence[str], estimates: np.ndarray, filled: Iterable[bool] | None = None
) -> None:
    """Draws a row for each name, from the top down: a dot for its value, a line for its interval.

    Args:
        estimates: ``[N, 3]``: each value, and the low and the high end of its interval.
        filled: Whether each dot is filled and coloured, or hollow and grey. By default all are
            filled.
    """
    if filled is None:
        filled = [True] * len(estimates)
    for row, (estimate, is_filled) in enumerate(zip(estimates, filled, strict=True)):
        value, low, high = estimate
        colour = COLOURS[0] if is_filled else HOLLOW_DOT_COLOUR
        fill = colour if is_filled else "white"
        ax.plot([low, high], [row, row], color=colour)
        ax.plot(value, row, "o", color=colour, markersize=6, markerfacecolor=fill)
    ax.set_yticks(range(len(estimates)), names)
    ax.set_ylim(len(estimates) - 0.5, -0.5)


def dot_plot_height(rows: int) -> float:
    """Returns the height in inches of a dot plot with this many rows, its title and its axis."""
    return 1 + DOT_PLOT_ROW_HEIGHT * rows


@cache
def _font_with(character: str) -> str | None:
    """Returns the name of an installed font that has the character, preferring the main font."""
    fonts = font_manager.fontManager.ttflist
    for font in sorted(fonts, key=lambda font: (font.name != MAIN_FONT, font.name)):
        has_character = font_manager.get_font(font.fname).get_char_index(ord(character))
        # The font "Last Resort" has only a placeholder for each character.
        if has_character and "Last Resort" not in font.name:
            return font.name
    return None


@contextmanager
def figure_style(text: str = "") -> Iterator[None]:
    """Applies the project's Matplotlib settings within a ``with`` block.

    Args:
        text: The text that will be drawn, so that fonts can be found for characters that the main
            font lacks, such as Chinese ones. A character that no font has causes no warning.
    """
    needed_fonts = {_font_with(character) for character in set(text) if not character.isascii()}
    fallback_fonts = sorted(name for name in needed_fonts if name)
    fonts = {"font.family": [MAIN_FONT, *fallback_fonts, "sans-serif"]}
    with matplotlib.rc_context(MATPLOTLIB_SETTINGS | fonts), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


@contextmanager
def saved_figure(
    path: Path,
    title: str,
    rows: int,
    columns: int,
    *,
    legend: dict[str, LineStyle] | None = None,
    panel_size: tuple[float, float] = (PANEL_WIDTH, PANEL_HEIGHT),
    other_text: str = "",
    also_as_vector: bool = False,
) -> Iterator[np.ndarray]:
    """Yields a ``[rows, columns]`` array of axes to draw on, and then saves the figure to ``path``.

    Axes that were left empty are removed.

    Args:
        legend: The style of each line, by its name in the legend.
        panel_size: The width and height of each of the axes, in inches.
        other_text: Any further text that will be drawn, so that fonts can be found for it.
        also_as_vector: Whether to save the formats in ``VECTOR_FORMATS`` too, under the same name.
    """
    legend = legend or {}
    panel_width, panel_height = panel_size
    legend_width = LEGEND_WIDTH if legend else 0
    names = [wrapped(name, LEGEND_NAME_WIDTH) for name in legend]
    legend_height = LEGEND_ROW_HEIGHT * len(legend) + extra_height(*names) + LEGEND_PADDING
    width = max(panel_width * columns + legend_width, MIN_FIGURE_WIDTH)
    height = max(panel_height * rows + TITLE_HEIGHT, legend_height)
    with figure_style(title + other_text + "".join(legend)):
        figure = Figure((width, height), dpi=PNG_DPI, layout="constrained")
        axes = figure.subplots(rows, columns, squeeze=False)
        yield axes
        for ax in axes.flat:
            if not ax.has_data():
                ax.remove()
        figure.suptitle(title, x=0.01, ha="left", fontweight="bold", wrap=True)
        if legend:
            add_legend(
                figure, dict(zip(names, legend.values(), strict=True)), loc="outside right center"
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        fix_layout(figure)
        figure.savefig(path, dpi=PNG_DPI)
        if also_as_vector:
            save_vector(figure, path, VECTOR_FORMATS)


def fix_layout(figure: Figure) -> None:
    """Places a finished figure's parts for good. Call it within ``figure_style``.

    Otherwise Matplotlib lays the figure out again, and draws it twice, for each file that it saves.
    """
    engine = figure.get_layout_engine()
    if engine is not None:
        engine.execute(figure)
        figure.set_layout_engine(None)


def add_legend(figure: Figure, legend: dict[str, LineStyle], **settings: object) -> None:
    """Adds a legend of named line styles. ``settings`` go to Matplotlib's ``Figure.legend``."""
    # A style's "markevery" spaces the markers along a real curve, so it is reset for the legend.
    samples = [Line2D([], [], **style | {"markevery": None}) for style in legend.values()]
    # Matplotlib hides a label that starts with an underscore, so a space goes before it.
    labels = [re.sub("^_", " _", name) for name in legend]
    figure.legend(samples, labels, **settings)


def save_vector(figure: Figure, path: Path, suffixes: Iterable[str]) -> None:
    """Saves the figure once for each suffix (``pdf``, ``svg``), which replaces that of ``path``.

    The files hold no date, so the same figure always gives the same bytes.
    """
    fix_layout(figure)
    for suffix in suffixes:
        with with_small_fonts(figure) if suffix == "pdf" else nullcontext():
            figure.savefig(path.with_suffix(f".{suffix}"), metadata={DATE_KEYS[suffix]: None})


def data_uri(content: bytes, media_type: str) -> str:
    """Returns a file's content as a ``data:`` address, by which a web page can embed it."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def svg_data_uri(figure: Figure) -> str:
    """Returns the figure as an SVG image in a ``data:`` address."""
    fix_layout(figure)
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return data_uri(file.getvalue(), "image/svg+xml")


@cache
def _legend_sample(style_items: tuple[tuple[str, object], ...]) -> str:
    """Returns the ``data:`` address of a short line in the given style, with one marker.

    The style comes as ``tuple(style.items())``, because the cache cannot hash a dictionary.
    """
    style = dict(style_items) | {"markevery": [1]}  # only the middle point gets a marker
    with figure_style():
        figure = Figure(LEGEND_SAMPLE_SIZE)
        figure.add_artist(Line2D([0, 0.5, 1], [0.5, 0.5, 0.5], **style))
        return svg_data_uri(figure)


class Panel(NamedTuple):
    """One plot of a chart.

    Attributes:
        draw: The function that draws it on empty axes.
        height: Its height on the page in inches, if that is not the chart's.
    """

    title: str
    draw: Callable[[Axes], None]
    height: float | None = None

    @property
    def wrapped_title(self) -> str:
        """The title, in as many lines as it needs."""
        return wrapped(self.title, PANEL_TITLE_WIDTH)


class EmbeddedChart(TypedDict):
    """A chart as the page's template takes it.

    Attributes:
        panels: Each panel's title, and its picture as a ``data:`` address.
        legend: Each line's name, and a sample of the line as a ``data:`` address.
    """

    caption: str
    panels: list[tuple[str, str]]
    legend: list[tuple[str, str]]


@dataclass
class Chart:
    """A figure made of panels, which is saved as image files and also shown on the report's page.

    The page gets each panel as a picture of its own, so a narrow screen can show fewer in a row.

    Attributes:
        name: The name of its image files, without a suffix.
        title: Stands above the panels in the image files.
        caption: Stands below the panels on the page.
        legend: The style of each line, by its name.
        columns: The most panels side by side in the image files.
        height: The height of one panel, in inches. A title of several lines adds to it.
        tick_text: If the tick labels are names and not numbers, all those names in one string. The
            string is not drawn, but fonts are found for its characters. If it is not empty, each
            panel's margins are also fitted to its tick labels.
    """

    name: str
    title: str
    caption: str
    panels: list[Panel]
    legend: dict[str, LineStyle] = field(default_factory=dict)
    columns: int = 4
    height: float = PANEL_HEIGHT
    tick_text: str = ""

    def save(self, folder: Path) -> None:
        """Saves the whole chart into the folder, as PNG and in the vector formats."""
        rows = math.ceil(len(self.panels) / self.columns)
        columns = math.ceil(len(self.panels) / rows)  # so 5 panels make 3 + 2, and not 4 + 1
        panel_titles = "".join(panel.title for panel in self.panels)
        title_height = max(extra_height(panel.wrapped_title) for panel in self.panels)
        with saved_figure(
            folder / f"{self.name}.png",
            self.title,
            rows,
            columns,
            legend=self.legend,
            panel_size=(PANEL_WIDTH, self.height + title_height),
            other_text=self.tick_text + self.caption + panel_titles,
            also_as_vector=True,
        ) as axes:
            for ax, panel in zip(axes.flat, self.panels, strict=False):
                self._draw_panel(ax, panel)

    def for_page(self) -> EmbeddedChart:
        """Returns the chart as a separate small picture for each panel and each legend entry."""
        panels = [(panel.title, self._panel_picture(panel)) for panel in self.panels]
        legend = [
            (name, _legend_sample(tuple(style.items()))) for name, style in self.legend.items()
        ]
        return {"caption": self.caption, "panels": panels, "legend": legend}

    def _panel_picture(self, panel: Panel) -> str:
        """Returns one panel, drawn alone, as a ``data:`` address."""
        # Panels may stand side by side, so all get the same room for their titles.
        title_height = max(extra_height(each.wrapped_title) for each in self.panels)
        height = (panel.height or self.height) + title_height
        size = (PANEL_WIDTH, height)
        with figure_style(self.tick_text + panel.title):
            if self.tick_text:
                figure = Figure(size, layout="tight")
            else:  # numbers always fit these margins, and not computing margins halves the time
                figure = Figure(size)
                below, above = PANEL_MARGINS
                top = 1 - (above + title_height) / height
                figure.subplots_adjust(left=0.2, bottom=below / height, right=0.95, top=top)
            self._draw_panel(figure.subplots(), panel)
            return svg_data_uri(figure)

    def _draw_panel(self, ax: Axes, panel: Panel) -> None:
        panel.draw(ax)
        # Long tick labels push the axes to the right, where a centred title could be cut off.
        position = "right" if self.tick_text else "center"
        ax.set_title(panel.wrapped_title, loc=position)


def save_label_histogram(values: np.ndarray, title: str, path: Path) -> None:
    """Saves a histogram of the quality labels that a model learns to predict. NaNs are skipped."""
    with saved_figure(path, title, rows=1, columns=1) as axes:
        ax = axes[0, 0]
        ax.hist(values[np.isfinite(values)], HISTOGRAM_BINS, color=COLOURS[0])
        ax.set(xlabel="Label", ylabel="Images")
