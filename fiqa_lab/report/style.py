"""How figures look. A chart is drawn whole as files, and panel by panel for the page."""

import base64
import io
import re
import warnings
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import cycle, product
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

STYLE = {
    "text.parse_math": False,  # a label with dollar signs is text
    "svg.fonttype": "none",  # the browser sets the text, in any script that it has a font for
    "svg.hashsalt": "fiqa_lab",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "legend.handlelength": 3.5,
    "lines.markersize": 4,
}
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f4e9c", "#7a5230")
#: Their numbers share no factor, so that styles differ in grey too.
DASHES, MARKERS = ("-", "--", "-."), "os^Dvx+"
#: A scorer's place here sets its style, so new ones go at the end.
OUR_SCORERS = (
    *("swift", "norm", "serfiq", "crfiqa", "sdd", "magface", "faceqan", "diffiqa_r"),
    *("brisque", "grafiqs", "ediffiqa", "faceqan_quick", "niqe", "pfe", "faceqnet", "rankiqa"),
    *("pcnet", "lightqnet", "diffiqa", "swift_v1", "prefiqs", "froq", "carpm", "components"),
)
SCORER_DASHES: tuple[Any, ...] = (
    "-",
    (0, (4, 1.5)),
    (0, (5, 1.2, 1, 1.2)),
    (0, (2, 1)),
    (0, (9, 2)),
)
SCORER_MARKERS = "os^DvP<X>*p"
#: Any other name has hollow markers, on a broken line.
OTHER_DASHES = (*SCORER_DASHES[1:], (0, (5, 1, 1, 1, 1, 1)), (0, (3, 3)))
OTHER_LOOKS = list(product(OTHER_DASHES, SCORER_MARKERS))
VECTOR = ("pdf", "svg")
BASELINE: dict[str, Any] = {"color": "#777777", "linestyle": ":"}
PANEL = (3.4, 2.5)  # inches: at its own size, it fits a phone
Style = dict[str, Any]


def scorer_styles(names: Iterable[str]) -> dict[str, Style]:
    """A scorer's style follows from its name alone, and its dash and marker tell it in grey.

    Only if two of the user's own names draw the same does the later one take the next.
    """
    found = {"random": BASELINE}
    taken: set[int] = set()
    for name in sorted(set(names := list(names)) - found.keys()):
        if name in OUR_SCORERS:
            place = OUR_SCORERS.index(name)
            marker, fill = SCORER_MARKERS[place % len(SCORER_MARKERS)], "auto"
            dash = SCORER_DASHES[place % len(SCORER_DASHES)]
        else:
            place = zlib.crc32(name.encode()) % len(OTHER_LOOKS)
            while place in taken and len(taken) < len(OTHER_LOOKS):
                place = (place + 1) % len(OTHER_LOOKS)
            taken.add(place)
            (dash, marker), fill = OTHER_LOOKS[place], "white"
        found[name] = {
            "color": COLOURS[place % len(COLOURS)],
            "linestyle": dash,
            "marker": marker,
            "markerfacecolor": fill,
            "markevery": (0.05 + 0.03 * (place % 5), 0.2),  # so that close curves' markers differ
        }
    return {name: found[name] for name in names}


def line_styles(names: Iterable[str]) -> dict[str, Style]:
    """A colour, a dash and a marker for each group. The whole set is grey."""
    names = list(dict.fromkeys(names))
    coloured = [name for name in names if name != "all"]
    found = {
        name: {"color": colour, "linestyle": dash, "marker": marker, "markevery": 0.2}
        for name, colour, dash, marker in zip(
            coloured, *map(cycle, (COLOURS, DASHES, MARKERS)), strict=False
        )
    }
    return {name: found.get(name, BASELINE) for name in names}


def percent(*axes: Any) -> None:
    for axis in axes:
        axis.set_major_formatter(lambda value, _: f"{round(100 * value, 9) + 0:g}%")


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-(most // 2) :]}"


@cache
def _fonts_for(character: str) -> tuple[str, ...]:
    """The first installed font that has it."""
    fonts = sorted(
        font_manager.fontManager.ttflist, key=lambda f: (f.name != "DejaVu Sans", f.name)
    )
    having = (
        f.name for f in fonts if font_manager.get_font(f.fname).get_char_index(ord(character))
    )
    return tuple(name for name in [next((n for n in having if "Last Resort" not in n), "")] if name)


@contextmanager
def styled(text: str = "") -> Iterator[None]:
    more = {
        name for character in set(text) if not character.isascii() for name in _fonts_for(character)
    }
    fonts = {"font.family": ["DejaVu Sans", *sorted(more), "sans-serif"]}
    with matplotlib.rc_context(STYLE | fonts), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


@contextmanager
def figure(
    path: Path,
    title: str,
    rows: int,
    columns: int,
    legend: dict[str, Style] | None = None,
    panel: tuple[float, float] = PANEL,
    labels: str = "",
    vector: bool = False,
) -> Iterator[np.ndarray]:
    """Yields a grid of axes, then drops the unused ones and saves the figure."""
    with styled(title + labels + "".join(legend or ())):
        width = max(panel[0] * columns + (2.2 if legend else 0), 6.5)
        height = max(panel[1] * rows + 0.4, 0.2 * len(legend or ()) + 0.8)
        sheet = Figure((width, height), layout="constrained")
        axes = sheet.subplots(rows, columns, squeeze=False)
        yield axes
        for unused in (ax for ax in axes.flat if not ax.has_data()):
            unused.remove()
        sheet.suptitle(title, x=0.01, ha="left", fontweight="bold", wrap=True)
        if legend:
            add_legend(sheet, legend, loc="outside right center")
        path.parent.mkdir(parents=True, exist_ok=True)
        sheet.savefig(path, dpi=110)
        sheet.set_layout_engine("none")  # it is laid out, which is most of the time
        save_vector(sheet, path, VECTOR if vector else ())


def add_legend(sheet: Figure, legend: dict[str, Style], **settings: Any) -> None:
    handles = [Line2D([], [], **style | {"markevery": None}) for style in legend.values()]
    # Matplotlib hides a label that starts with an underscore.
    sheet.legend(handles, [re.sub("^_", " _", name) for name in legend], **settings)


def save_vector(sheet: Figure, path: Path, formats: Iterable[str]) -> None:
    """Undated, so that the same figure is the same file."""
    for kind in formats:
        undated = {"pdf": "CreationDate", "svg": "Date"}[kind]
        sheet.savefig(path.with_suffix(f".{kind}"), metadata={undated: None})


def address(sheet: Figure) -> str:
    sheet.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


@cache
def _swatch(style: tuple[tuple[str, Any], ...]) -> str:
    with styled():
        sheet = Figure((0.5, 0.14))
        sheet.add_artist(Line2D([0, 0.5, 1], [0.5] * 3, **dict(style) | {"markevery": [1]}))
        return address(sheet)


@dataclass
class Chart:
    """Panels that each stand alone, so that a page can set them as its width allows.

    Attributes:
        name: Its file's, in ``figures/``.
        panels: The title of each, and what draws it.
        labels: The names along their axes, which need room and a font.
    """

    name: str
    title: str
    caption: str
    panels: list[tuple[str, Callable[[Axes], None]]]
    legend: dict[str, Style] = field(default_factory=dict)
    columns: int = 4
    height: float = PANEL[1]
    labels: str = ""

    def save(self, folder: Path) -> None:
        rows = -(-len(self.panels) // self.columns)
        shape, labels = (rows, -(-len(self.panels) // rows)), self.labels + self.caption
        labels += "".join(title for title, _ in self.panels)
        path, size = folder / f"{self.name}.png", (PANEL[0], self.height)
        with figure(path, self.title, *shape, self.legend, size, labels, vector=True) as axes:
            for ax, panel in zip(axes.flat, self.panels, strict=False):
                self._draw(ax, *panel)

    def _draw(self, ax: Axes, title: str, draw: Callable[[Axes], None]) -> None:
        draw(ax)
        ax.set_title(shortened(title, 38), loc="right" if self.labels else "center")

    def for_page(self) -> dict[str, Any]:
        panels = []
        for title, draw in self.panels:
            with styled(self.labels + title):
                sheet = Figure((PANEL[0], self.height), layout="tight" if self.labels else None)
                if not self.labels:  # fixed margins take half the time
                    sheet.subplots_adjust(0.2, 0.18, 0.95, 0.89)
                self._draw(sheet.subplots(), title, draw)
                panels.append((title, address(sheet)))
        legend = [(name, _swatch(tuple(style.items()))) for name, style in self.legend.items()]
        return {"caption": self.caption, "panels": panels, "legend": legend}


def histogram(values: np.ndarray, title: str, path: Path) -> None:
    with figure(path, title, 1, 1) as ((ax,),):
        ax.hist(values[np.isfinite(values)], 40, color=COLOURS[0])
        ax.set(xlabel="Label", ylabel="Images")
