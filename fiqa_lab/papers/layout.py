"""The table as a reader sees it, before it is LaTeX, Markdown or a page."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fiqa_lab.papers.board import BEST, MEAN, TIED, UNTESTED, Block, Board, Cell, system_title
from fiqa_lab.papers.columns import Column
from fiqa_lab.report.wording import MISSING, listing

METRICS = {"auc_n": "AUC_N", "pauc": "pAUC"}
TIE, THIRD_PARTY = "†", "‡"
STATISTICS = ("value", "sd", "seeds", "low", "high", "rank", "verdict", "p_value")


@dataclass
class Figure:
    """A cell's text. ``interval`` is for the formats that have room for it."""

    value: str = MISSING
    spread: str = ""
    interval: str = ""
    best: bool = False
    tied: bool = False


@dataclass
class Part:
    """A block of rows. Each heading has a data set, and below it a recogniser or nothing."""

    title: str
    headings: list[tuple[str, str]]
    rows: list[tuple[str, bool, list[Figure]]]  # a scorer, whether a third party's, and its cells


class Layout:
    """``names`` renames scorers, recognisers and data sets."""

    def __init__(self, board: Board, names: Mapping[str, str]) -> None:
        self.board, self.names = board, names
        first = next(iter(board.entries.values()))[0]
        self.convention, self.limit = first.row["convention"], first.row["limit"]
        self.operating_point = first.study.operating_point
        self.scale = 1000 if board.metric == "pauc" else 1  # as papers give it
        self.parts = [self._part(block) for block in board.blocks]

    def name(self, text: str) -> str:
        return self.names.get(text, text)

    def system(self, column: Column) -> str:
        title = system_title(column, self.board.columns)
        return self.name(column.recognizer) + title.removeprefix(column.recognizer)

    @property
    def measure(self) -> str:
        return METRICS[self.board.metric] + (" × 1000" if self.scale > 1 else "")

    def _part(self, block: Block) -> Part:
        board, columns = self.board, block.columns
        headings = [(self.name(c.dataset), "" if block.title else self.system(c)) for c in columns]
        averaged = len(columns) > 1
        if averaged:
            headings += [("Mean", ""), ("Mean rank", "")]
        means = board.column(block.mean)
        first = min((cell.rank for cell in means.values()), default=np.nan)
        rows = []
        for scorer in board.scorers:
            figures = [self._figure(board.cells.get((scorer, column))) for column in columns]
            if mean := means.get(scorer):
                figures += [self._figure(mean), Figure(f"{mean.rank:.1f}", best=mean.rank == first)]
            elif averaged:
                figures += [Figure(), Figure()]
            if any(figure.value != MISSING for figure in figures):
                rows.append((self.name(scorer), board.external(scorer), figures))
        return Part(block.title and self.system(columns[0]), headings, rows)

    def _figure(self, cell: Cell | None) -> Figure:
        if cell is None:
            return Figure()
        value, sd, low, high = (
            f"{self.scale * x:.3f}" if np.isfinite(x) else ""
            for x in (cell.value, cell.sd, cell.low, cell.high)
        )
        return Figure(
            value,
            sd,
            low and f"{low}–{high}",
            cell.verdict == BEST,
            cell.verdict in (TIED, UNTESTED),
        )

    @property
    def caption(self) -> str:
        return " ".join(self._sentences())

    def _sentences(self) -> Iterator[str]:
        board = self.board
        cells = [cell for (scorer, _), cell in board.cells.items() if scorer in board.scorers]
        what = "images" if self.convention == "images" else "pairs"
        yield (
            f"{self.measure} up to {100 * self.limit:g}% of {what} discarded, at "
            f"{self.operating_point} (convention: {self.convention}). Lower is better."
        )
        yield (
            f"The best is in bold, and {TIE} marks those that cannot be told from it (paired "
            "resampling of people, corrected for all pairs, at the 5% level)."
        )
        if seeds := sorted({cell.seeds for cell in cells if np.isfinite(cell.sd)}):
            yield f"± is the standard deviation over {listing(seeds).replace(' and', ' or')} seeds."
        if any(board.external(scorer) for scorer in board.scorers):
            yield f"{THIRD_PARTY} marks a third party's scores, read from a file."
        averaged = (block for block in board.blocks if len(block.columns) > 1)
        if any(len(board.column(block.mean)) < len(board.scorers) for block in averaged):
            yield "Means and mean ranks are among the scorers that stand in every column."
        untested = [
            f"{self.name(column.dataset)} by {self.system(column)}"
            for column in board.columns
            if any(cell.verdict == UNTESTED for cell in board.column(column).values())
        ]
        if untested:
            yield f"Too few errors or resamples for a test: {listing(untested)}."

    def tidy(self) -> pd.DataFrame:
        """One row for each cell, with every digit, and pAUC unscaled."""
        board, rows = self.board, []
        for block in board.blocks:
            for column in (*block.columns, block.mean):
                for scorer, cell in board.column(column).items():
                    entries = board.entries.get((scorer, column), [])
                    system = block.columns[0] if column.dataset == MEAN and block.title else column
                    rows.append(
                        {"scorer": self.name(scorer), "dataset": self.name(column.dataset)}
                        | {"recognizer": self.name(system.recognizer), "aligner": system.aligner}
                        | {
                            "metric": board.metric,
                            "convention": self.convention,
                            "limit": self.limit,
                        }
                        | {key: getattr(cell, key) for key in STATISTICS}
                        | {"third_party": board.external(scorer)}
                        | {
                            "fnmr0": pd.Series(
                                [e.row["fnmr0"] for e in entries], dtype=float
                            ).mean()
                        }
                    )
        return pd.DataFrame(rows)
