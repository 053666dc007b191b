"""A paper's figures, at the size at which they are printed."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fiqa_lab.papers.arrange import Column
from fiqa_lab.papers.board import WORSE, system_title
from fiqa_lab.papers.layout import THIRD_PARTY, Layout
from fiqa_lab.report import style
from fiqa_lab.store.tracking import safe_name

COLUMN, PAGE = 3.25, 6.875  # inches, as at CVPR; IEEE's are a little wider
PRINT: dict[str, float] = {
    "font.size": 7,
    "axes.titlesize": 8,
    "lines.linewidth": 1,
    "lines.markersize": 4,
}
PRINT |= {"lines.markeredgewidth": 0.6, "axes.linewidth": 0.6, "grid.linewidth": 0.5}
MOST_CURVES = 8
Grid = list[list[Column | None]]


class Figures:
    """``curves`` are the scorers to draw: by default the best few, and chance."""

    def __init__(self, layout: Layout, curves: Sequence[str] | None) -> None:
        self.layout, self.board = layout, layout.board
        ranked = [name for name in self.board.scorers if name != "random"]
        chance = [name for name in self.board.scorers if name == "random"]
        self.curves = list(curves or ranked[: MOST_CURVES - len(chance)] + chance)
        self.styles = style.scorer_styles(name for name, _ in self.board.entries)
        self.discards = np.linspace(0, min(0.9, 2.5 * layout.limit), 201)

    def save(self, folder: Path) -> list[tuple[str, str]]:
        """Writes them all. Gives the name and the picture of those that the page shows."""
        folder.mkdir(exist_ok=True)
        columns, shown = self.board.columns, []
        names = [*map(self._label, self.board.scorers), *map(self._title, columns)]
        with style.styled("".join(names)), rc_context(PRINT):
            for name, sheet in self._sheets():
                style.save_vector(sheet, folder / f"{name}.pdf", ("pdf", "svg"))
                if name in ("erc", "ranking"):
                    shown.append((name, style.address(sheet)))
        return shown

    def _sheets(self) -> Iterator[tuple[str, Figure]]:
        yield "erc", self._curves(self._grid(), normalised=False)
        yield "erc_normalised", self._curves(self._grid(), normalised=True)
        yield "ranking", self._ranking()
        for column in self.board.columns if len(self.board.columns) > 1 else ():
            parts = column.dataset, system_title(column, self.board.columns)
            name = "_".join(["erc", *map(safe_name, parts)]).replace(" ", "_")
            yield name.replace(".", "_"), self._curves([[column]], normalised=False)

    def _grid(self) -> Grid:
        """A row for each recogniser and a column for each data set, unless most would be empty."""
        if len(self.board.blocks) > 1:
            return [list(block.columns) for block in self.board.blocks]
        columns = self.board.columns
        across = -(-len(columns) // -(-len(columns) // 4))
        padded = [*columns, *[None] * (-len(columns) % across)]
        return [padded[start : start + across] for start in range(0, len(padded), across)]

    def _label(self, scorer: str) -> str:
        mark = f" {THIRD_PARTY}" if self.board.external(scorer) else ""
        return style.shortened(self.layout.name(scorer), 34) + mark

    def _title(self, column: Column, across: int = 1) -> str:
        width = max(14, min(46, 100 // across))
        lines = textwrap.wrap(style.shortened(self.layout.name(column.dataset), 2 * width), width)
        return "\n".join([*lines, style.shortened(self.layout.system(column), width)])

    def _curves(self, grid: Grid, normalised: bool) -> Figure:
        across = len(grid[0])
        width = COLUMN if across == 1 else PAGE
        legend = {self._label(scorer): self.styles[scorer] for scorer in self.curves}
        abreast = int(np.clip(width // (0.5 + 0.06 * max(map(len, legend))), 1, len(legend)))
        height = len(grid) * (0.5 + min(1.8, 0.8 * width / across))
        sheet = Figure(
            (width, height + 0.15 * -(-len(legend) // abreast) + 0.1), layout="constrained"
        )
        axes = sheet.subplots(len(grid), across, squeeze=False)
        for row, columns in zip(axes, grid, strict=True):
            row[0].set_ylabel("FNMR over its start" if normalised else "FNMR")
            for ax, column in zip(row, columns, strict=True):
                if column is None:
                    ax.remove()
                else:
                    self._draw_curves(ax, column, normalised)
                    ax.set_title(self._title(column, across))
        style.add_legend(sheet, legend, loc="outside lower center", ncols=abreast, columnspacing=1)
        return sheet

    def _draw_curves(self, ax: Axes, column: Column, normalised: bool) -> None:
        """Each is the mean over its seeds. A line marks the table's limit."""
        for scorer in self.curves:
            curves = [e.curve for e in self.board.entries.get((scorer, column), ()) if e.curve]
            if curves:
                each = [c.at(self.discards) / (c.fnmr[0] if normalised else 1) for c in curves]
                ax.plot(self.discards, np.mean(each, 0), **self.styles[scorer])
        ax.axvline(self.layout.limit, color="#aaaaaa", linewidth=0.6, zorder=1)
        what = "Images" if self.layout.convention == "images" else "Pairs"
        ax.set(xlabel=f"{what} discarded", xlim=(0, self.discards[-1]), ylim=(0, None))
        ax.locator_params(nbins=5)
        style.percent(*([ax.xaxis] if normalised else [ax.xaxis, ax.yaxis]))

    def _ranking(self) -> Figure:
        """Every scorer with its interval. One shown to be worse than the best is hollow."""
        blocks, scorers = self.board.blocks, self.board.scorers
        columns = [block.mean for block in blocks] if len(blocks) > 1 else self.board.columns
        width = COLUMN if len(columns) == 1 else PAGE
        sheet = Figure((width, 0.9 + 0.13 * len(scorers)), layout="constrained")
        axes = sheet.subplots(1, len(columns), sharey=True, squeeze=False)[0]
        for ax, column in zip(axes, columns, strict=True):
            for scorer, cell in self.board.column(column).items():
                value, low, high = self.layout.scale * np.array([cell.value, cell.low, cell.high])
                place, inside = scorers.index(scorer), "white" if cell.verdict == WORSE else "black"
                ax.plot([low, high], [place] * 2, color="black", linewidth=0.7)
                ax.plot(value, place, "o", color="black", mfc=inside)
            ax.set(title=self._title(column, len(columns) + 1), xlabel=self.layout.measure)
            ax.locator_params(axis="x", nbins=4)
        axes[0].set_yticks(range(len(scorers)), map(self._label, scorers))
        axes[0].set_ylim(len(scorers) - 0.5, -0.5)
        return sheet
