"""How figures look, and how they are saved."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

STYLE = {
    "text.parse_math": False,  # a label with dollar signs is text
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
}
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6f4e9c", "#7a5230")
DASHES = ("-", "--", "-.", ":")
BASELINE = {"color": "#777777", "linestyle": ":"}


def line_styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A colour and a dash for each name. Chance and the whole set are grey."""
    names = list(dict.fromkeys(names))
    coloured = [name for name in names if name not in ("random", "all")]
    found = {
        name: {
            "color": COLOURS[i % len(COLOURS)],
            "linestyle": DASHES[i // len(COLOURS) % len(DASHES)],
        }
        for i, name in enumerate(coloured)
    }
    return {name: found.get(name, BASELINE) for name in names}


@contextmanager
def figure(
    path: Path,
    title: str,
    rows: int,
    columns: int,
    legend: dict[str, dict[str, Any]] | None = None,
    panel: tuple[float, float] = (3.3, 2.6),
    **sharing: Any,
) -> Iterator[np.ndarray]:
    """Yields a grid of axes, then drops the unused ones and saves the figure."""
    with matplotlib.rc_context(STYLE):
        width = max(panel[0] * columns + (1.6 if legend else 0), 6.5)
        height = max(panel[1] * rows + 0.4, 0.2 * len(legend or ()) + 0.8)
        sheet = Figure((width, height), layout="constrained")
        axes = sheet.subplots(rows, columns, squeeze=False, **sharing)
        yield axes
        for unused in (ax for ax in axes.flat if not ax.has_data()):
            unused.remove()
        sheet.suptitle(title, x=0.01, ha="left", fontweight="bold", wrap=True)
        if legend:
            handles = [Line2D([], [], **style) for style in legend.values()]
            # Matplotlib hides a label that starts with an underscore.
            labels = [re.sub("^_", " _", name) for name in legend]
            sheet.legend(handles, labels, loc="outside right center")
        path.parent.mkdir(parents=True, exist_ok=True)
        sheet.savefig(path, dpi=110)


def grid(panels: int, most_columns: int = 4) -> tuple[int, int]:
    rows = -(-panels // most_columns)
    return rows, -(-panels // rows)


def histogram(values: np.ndarray, title: str, path: Path) -> None:
    with figure(path, title, 1, 1) as ((ax,),):
        ax.hist(values[np.isfinite(values)], 40, color=COLOURS[0])
        ax.set(xlabel="Label", ylabel="Images")
