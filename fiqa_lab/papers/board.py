"""The figures of the table: means over seeds and data sets, ranks, and who ties with the best."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from fiqa_lab.core.seeding import generator
from fiqa_lab.metrics.bias import LEAST_ERRORS
from fiqa_lab.metrics.families import LEVEL, Claims
from fiqa_lab.metrics.resampling import interval
from fiqa_lab.papers.arrange import Cells
from fiqa_lab.papers.collect import ScorerResult
from fiqa_lab.papers.columns import Column
from fiqa_lab.papers.grouping import grouped
from fiqa_lab.studies.differences import LEAST_SPREAD

MEAN = "mean"
BEST, TIED, WORSE, UNTESTED = "best", "not told from the best", "worse", "untested"


@dataclass
class Cell:
    """A mean over seeds.

    Attributes:
        errors: How its AUC_N strays in each resample. Every test is of AUC_N, since scorers on the
            same pairs differ in pAUC just where they differ in that.
        own_errors: The same for ``value``.
    """

    value: float
    auc_n: float
    errors: np.ndarray
    own_errors: np.ndarray
    seeds: int = 1
    sd: float = np.nan
    low: float = np.nan
    high: float = np.nan
    rank: float = np.nan
    verdict: str = UNTESTED
    p_value: float = np.nan


@dataclass
class Block:
    """Columns that are averaged: one recogniser's data sets, or else all there are."""

    title: str
    columns: list[Column]

    @property
    def mean(self) -> Column:
        return Column(MEAN, self.title, "")


class Board:
    """Lower is better in every cell. A block with several columns has their mean as one more."""

    def __init__(self, entries: Cells, metric: str, scorers: Sequence[str] | None = None) -> None:
        self.entries, self.metric = entries, metric
        self.columns = list(dict.fromkeys(column for _, column in entries))
        self.scorers = list(scorers or dict.fromkeys(scorer for scorer, _ in entries))
        self.blocks = _blocks(self.columns)
        self.cells = {key: _over_seeds(key, own, metric) for key, own in entries.items()}
        for columns in grouped(self.columns, lambda column: column.dataset):
            self._judge(columns)  # the family of a study's own report
        for column in self.columns:
            self._rank(column)
        for block in self.blocks:
            if len(block.columns) > 1:
                self._average(block)
        if not scorers:
            self.scorers = sorted(self.scorers, key=self._standing)

    def column(self, column: Column) -> dict[str, Cell]:
        return {s: self.cells[s, column] for s in self.scorers if (s, column) in self.cells}

    def external(self, scorer: str) -> bool:
        return any(own[0].external for (name, _), own in self.entries.items() if name == scorer)

    def _standing(self, scorer: str) -> float:
        """Its mean place, as a share of each field, so that one with gaps sorts fairly too."""
        columns = [column for column in self.columns if (scorer, column) in self.cells]
        shares = [(self.cells[scorer, c].rank - 0.5) / len(self.column(c)) for c in columns]
        return float(np.mean(shares))

    def _rank(self, column: Column) -> None:
        cells = self.column(column)
        for cell, rank in zip(cells.values(), _values(cells).rank(), strict=True):
            cell.rank = rank

    def _average(self, block: Block) -> None:
        """Only for scorers that stand in every column, and their ranks are among themselves."""
        table = pd.concat([_values(self.column(c)) for c in block.columns], axis=1).dropna()
        # A difference in pAUC counts by its column's starting FNMR.
        scales = [
            np.mean(
                [cell.value / cell.auc_n for cell in self.column(c).values() if cell.auc_n] or [1]
            )
            for c in block.columns
        ]
        weights = np.array(scales) / np.sum(scales)
        for scorer, rank in table.rank().mean(axis=1).items():
            own = [self.cells[str(scorer), column] for column in block.columns]
            cell = Cell(
                value=float(np.mean([each.value for each in own])),
                auc_n=float(weights @ [each.auc_n for each in own]),
                errors=weights @ _stacked([each.errors for each in own]),
                own_errors=_stacked([each.own_errors for each in own]).mean(0),
                seeds=min(each.seeds for each in own),
                rank=rank,
            )
            cell.low, cell.high = interval(cell.value + cell.own_errors, cell.value)
            self.cells[str(scorer), block.mean] = cell
        self._judge([block.mean])

    def _judge(self, columns: list[Column]) -> None:
        """Tests all pairs and each against chance, as the best was chosen on these same data."""
        pairs: list[tuple[Cell, Cell | None]] = []
        for column in columns:
            cells = [cell for cell in self.column(column).values() if len(cell.errors)]
            pairs += [*combinations(cells, 2), *((cell, None) for cell in cells)]
        p_values = {}
        if pairs:
            differences = np.array([a.auc_n - (b.auc_n if b else 1) for a, b in pairs])
            count = min(len(cell.errors) for cell, _ in pairs)
            errors = [a.errors[:count] - (b.errors[:count] if b else 0) for a, b in pairs]
            claims = Claims.of(differences, differences + np.column_stack(errors), LEAST_SPREAD)
            for (a, b), p_value in zip(pairs, claims.p_value, strict=True):
                p_values[id(a), id(b)] = p_values[id(b), id(a)] = p_value
        for cells in filter(None, (list(self.column(column).values()) for column in columns)):
            best = min(cells, key=lambda cell: cell.value)
            for cell in cells:
                cell.p_value = p_values.get((id(cell), id(best)), np.nan)
                if cell.value == best.value:
                    cell.verdict = BEST
                elif np.isfinite(cell.p_value):
                    cell.verdict = WORSE if cell.p_value <= LEVEL else TIED


def _values(cells: dict[str, Cell]) -> pd.Series:
    return pd.Series({scorer: cell.value for scorer, cell in cells.items()}, dtype=float)


def _blocks(columns: list[Column]) -> list[Block]:
    systems = grouped(columns, lambda column: column[1:])
    datasets = {column.dataset for column in columns}
    if len(systems) == 1 or len(datasets) == 1 or len(columns) < len(systems) * len(datasets):
        return [Block("", columns)]
    order = list(dict.fromkeys(column.dataset for column in columns))
    return [
        Block(system_title(own[0], columns), sorted(own, key=lambda c: order.index(c.dataset)))
        for own in systems
    ]


def system_title(column: Column, columns: list[Column]) -> str:
    """The aligner is named only where a recogniser has several."""
    several = len({c.aligner for c in columns if c.recognizer == column.recognizer}) > 1
    return f"{column.recognizer}, {column.aligner}" if several else column.recognizer


def _stacked(draws: list[np.ndarray]) -> np.ndarray:
    """As many resamples as all have."""
    count = min(map(len, draws))
    return np.array([each[:count] for each in draws])


def _over_seeds(key: tuple[str, Column], entries: list[ScorerResult], metric: str) -> Cell:
    own_errors = "errors" if metric == "auc_n" else "pauc_errors"
    values = np.array([entry.row[metric] for entry in entries], float)
    cell = Cell(
        value=float(values.mean()),
        auc_n=float(np.mean([entry.row["auc_n"] for entry in entries])),
        errors=_errors(key, entries, "auc_n", "errors"),
        own_errors=_errors(key, entries, metric, own_errors),
        seeds=len(entries),
    )
    if min(entry.row["errors"] for entry in entries) < LEAST_ERRORS:
        cell.errors = cell.errors[:0]  # as in the report, so few are not tested
    if len(entries) == 1:  # as its own study gives it
        cell.low, cell.high = entries[0].row[[f"{metric}_low", f"{metric}_high"]]
    else:
        cell.sd = float(values.std(ddof=1))
        cell.low, cell.high = interval(cell.value + cell.own_errors, cell.value)
    return cell


def _errors(
    key: tuple[str, Column], entries: list[ScorerResult], metric: str, draws: str
) -> np.ndarray:
    """The doubt about a mean over seeds: from the people, and from the training.

    Studies with one seed resample the people alike, so their errors average. Those of another seed
    resample the same people afresh, which must not look like more people.
    """
    by_seed = sorted(grouped(entries, lambda e: e.seeds[0]), key=lambda own: str(own[0].seeds[0]))
    means = [_stacked([getattr(entry, draws) for entry in own]).mean(0) for own in by_seed]
    errors = _stacked(means).sum(0) / np.sqrt(len(means))
    models = grouped(entries, lambda entry: entry.seeds[1])
    if len(models) > 1:
        values = [np.mean([entry.row[metric] for entry in own]) for own in models]
        # One training serves every column, so its luck is drawn by the scorer alone.
        luck = generator(key[0]).normal(size=len(errors))
        errors = errors + luck * np.std(values, ddof=1) / np.sqrt(len(models))
    return errors
