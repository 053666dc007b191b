"""Makes a paper's table of what each scorer costs for one face: time, parameters and FLOPs.

A scorer is a face quality method. Each study (one run of ``eval``) measured its own scorers, as
``studies/costs.py`` describes. A FLOP is one floating-point operation, and a multiply-add is two.
Times are comparable only on one machine, so each machine has columns of its own.
"""

import string
from collections.abc import Iterator
from dataclasses import dataclass, fields
from decimal import Decimal

import pandas as pd

from fiqa_lab.papers.collect import ScorerResult
from fiqa_lab.papers.grouping import group_by
from fiqa_lab.papers.layout import (
    CellText,
    ColumnHeading,
    RowText,
    TableLayout,
    TableSection,
    TableText,
)
from fiqa_lab.report.wording import MISSING, join_names
from fiqa_lab.studies.costs import ScorerCost
from fiqa_lab.studies.schema import ON_CROP_SUFFIX

FLOPS_PER_MULTIPLY_ADD = 2
SIGNIFICANT_DIGITS = 3
#: A time by the clock that is this many times the processor's was spent partly in waiting.
WAITING_RATIO = 1.25
FROM_A_FILE = "another tool computed the scores, and their file does not say at what cost"
NOT_RECORDED = "the study is from a release that did not measure costs; run it again to get them"
CAPTION = (
    "What each scorer costs for one face that is already cropped. A scorer that reads a recogniser "
    "is charged for that network too, although a system that computes the embedding anyway saves "
    "one pass of it."
)


@dataclass
class _CostRow:
    """One scorer's costs.

    Attributes:
        reads: The recogniser that it reads, or ``""``.
        costs: The measurements of its studies, at least one. The first gives the counts.
        has_other_outputs: Whether the row is one of several outputs that are computed together.
        has_namesake: Whether the scorer has another row, for another recogniser.
    """

    scorer: str
    reads: str
    costs: list[ScorerCost]
    has_other_outputs: bool
    has_namesake: bool

    @property
    def name(self) -> str:
        """The row's name in a sentence."""
        return f"{self.scorer} with {self.reads}" if self.has_namesake else self.scorer

    def timed_on(self, machine: str) -> ScorerCost | None:
        """Returns the fastest measurement on a machine, if there is any.

        Other work on the machine can only slow a scorer down, so the fastest is the truest.
        """
        timed = [cost for cost in self.costs if cost.machine == machine and cost.seconds]
        return min(timed, key=lambda cost: cost.seconds or 0, default=None)


class CostTable:
    """The costs of the scorers in a table of results, in the order of its rows.

    A scorer that reads another recogniser in each column has a row for each recogniser.

    Attributes:
        machines: The short name of each machine that was timed, by its description.
    """

    def __init__(self, layout: TableLayout) -> None:
        self.rows = [row for scorer in layout.board.scorers for row in _rows_of(scorer, layout)]
        timed = [cost for row in self.rows for cost in row.costs if cost.seconds]
        descriptions = dict.fromkeys(cost.machine for cost in timed)
        letters = string.ascii_uppercase
        self.machines = {
            description: f"machine {letters[number] if number < len(letters) else number + 1}"
            for number, description in enumerate(descriptions)
        }
        self._with_cpu_time = {cost.machine for cost in timed if cost.cpu_seconds is not None}

    def to_frame(self) -> pd.DataFrame:
        """Returns the content of ``costs.csv``: a row for each scorer and machine, not rounded."""
        records = []
        for row in self.rows:
            timed = list(filter(None, map(row.timed_on, self.machines)))
            for cost in timed or row.costs[:1]:
                records.append({"scorer": row.scorer, "reads": row.reads} | vars(cost))
        counts = ["batch_size", "parameters", "multiply_adds"]
        table = pd.DataFrame(records).astype(dict.fromkeys(counts, "Int64"))
        flops = FLOPS_PER_MULTIPLY_ADD * table["multiply_adds"]
        table.insert(len(table.columns) - 1, "flops", flops)
        return table

    def text(self) -> TableText:
        """Returns the table with its caption and its legend."""
        headings = [ColumnHeading("Parameters (M)"), ColumnHeading("GFLOPs")]
        for machine, short_name in self.machines.items():
            lower = short_name if len(self.machines) > 1 else ""
            headings.append(ColumnHeading("Time (ms)", lower))
            if machine in self._with_cpu_time:
                headings.append(ColumnHeading("CPU time (ms)", lower))
        section = TableSection("", headings, list(map(self._row_text, self.rows)))
        return TableText([section], CAPTION, list(self._legend()))

    def _row_text(self, row: _CostRow) -> RowText:
        counts = row.costs[0]
        cells = [
            _cell(counts.parameters, 1e-6),
            _cell(counts.multiply_adds, FLOPS_PER_MULTIPLY_ADD * 1e-9),
        ]
        for machine in self.machines:
            timed = row.timed_on(machine) or ScorerCost()
            cells.append(_cell(timed.seconds, 1e3))
            if machine in self._with_cpu_time:
                cells.append(_cell(timed.cpu_seconds, 1e3))
        # The legend says which scores are from a file, so the row needs no mark for that.
        return RowText(row.scorer, False, f"includes {row.reads}" if row.reads else "", cells)

    def _legend(self) -> Iterator[str]:
        """Yields what the figures mean, where they were timed, and why any are missing."""
        if any(row.costs[0].multiply_adds for row in self.rows):
            yield (
                "Parameters are in millions, and each counts once however often it is used. GFLOPs "
                "are billions of operations in the convolutions and matrix products of all passes, "
                "forward and backward. A multiply-add counts as two operations."
            )
        yield from self._time_entries()
        joint = [row.name for row in self.rows if row.has_other_outputs and row.costs[0].seconds]
        if joint:
            yield (
                f"The figures for {join_names(joint)} are those of the whole scorer, which "
                "computes several outputs at once."
            )
        unknown = [row for row in self.rows if row.costs[0].reason]
        for rows in group_by(unknown, lambda row: row.costs[0].reason):
            names = join_names((row.name for row in rows), len(rows))
            yield f"A dash ({MISSING}) for {names}: {rows[0].costs[0].reason}."

    def _time_entries(self) -> Iterator[str]:
        """Yields how and where the times were taken."""
        if len(self.machines) > 1:
            yield (
                "The studies ran on different machines, so compare times only within a column. A "
                f"scorer has a dash ({MISSING}) under a machine on which it was not timed."
            )
        for machine, short_name in self.machines.items():
            timed = [(row, cost) for row in self.rows if (cost := row.timed_on(machine))]
            where = f"The times of {short_name}" if len(self.machines) > 1 else "The times"
            batch_size = max(cost.batch_size or 1 for _, cost in timed)
            singly = [row.name for row, cost in timed if cost.batch_size != batch_size]
            batches = f"in batches of {batch_size}" if batch_size > 1 else "one face at a time"
            if singly:
                batches += f", but one face at a time for {join_names(singly, len(singly))}"
            yield f"{where} were taken {batches} ({machine})."
            waiting = [row.name for row, cost in timed if _has_waited(cost)]
            if waiting:
                yield (
                    f"Caution: the time is well above the CPU time for {join_names(waiting)}. "
                    "Either the machine was busy, or the scorer waits for another program. To time "
                    "them anew, run eval on an idle machine, with costs=again and a new out= "
                    "beside the other studies."
                )
        if self._with_cpu_time:
            yield "Time is by the clock. CPU time is the processor's, summed over its threads."


def _has_waited(cost: ScorerCost) -> bool:
    if cost.seconds is None or cost.cpu_seconds is None:
        return False
    return cost.seconds > WAITING_RATIO * cost.cpu_seconds


def _cell(value: float | None, scale: float) -> CellText:
    """Returns a cell with the scaled value to a few significant digits, or with a dash."""
    if value is None:
        return CellText()
    rounded = Decimal(f"{scale * value:#.{SIGNIFICANT_DIGITS}g}")
    return CellText(f"{rounded:f}")  # never with an exponent


def _stored_cost(result: ScorerResult) -> ScorerCost:
    """Returns what a result's study measured of its scorer, or else the reason for no figures."""
    if result.is_third_party:
        return ScorerCost(reason=FROM_A_FILE)
    titles = (result.scorer, result.scorer.removesuffix(ON_CROP_SUFFIX))
    for title in titles:
        for entry in result.study.results.about["costs"]:
            if (entry["scorer"], entry["probe"]) == (title, result.input_recognizer):
                return ScorerCost(**{field.name: entry[field.name] for field in fields(ScorerCost)})
    return ScorerCost(reason=NOT_RECORDED)


def _completeness(cost: ScorerCost) -> tuple[int, bool]:
    """Returns a key that is greatest for the measurement that says the most."""
    figures = (cost.seconds, cost.parameters, cost.multiply_adds)
    return sum(figure is not None for figure in figures), cost.reason != NOT_RECORDED


def _rows_of(scorer: str, layout: TableLayout) -> Iterator[_CostRow]:
    """Yields the rows of costs for one row of the table of results."""
    column_of = layout.board.results_of(scorer)
    cost_of = {result: _stored_cost(result) for result in column_of}

    def reads(result: ScorerResult) -> str:
        return layout.recognizer_read(scorer, column_of[result])

    def by_size(results: list[ScorerResult]) -> list[list[ScorerResult]]:
        """Groups results by the counts of the first result on their data set."""
        counts: dict[str, object] = {}
        for result in results:
            cost = cost_of[result]
            counts.setdefault(column_of[result].dataset, (cost.parameters, cost.multiply_adds))
        return group_by(results, lambda result: counts[column_of[result].dataset])

    by_recognizer = group_by(column_of, reads)
    for results in by_recognizer:
        results.sort(key=lambda result: _completeness(cost_of[result]), reverse=True)
        measured = [result for result in results if cost_of[result].seconds] or results[:1]
        # A row may have a checkpoint for each data set, and those may differ in size.
        networks = by_size(measured)
        for same_size in networks:
            name = layout.display_name(scorer)
            if len(networks) > 1:
                datasets = [layout.display_name(column_of[each].dataset) for each in same_size]
                name += f" (on {join_names(datasets)})"
            first = same_size[0]
            all_scorers = first.study.results.about["scorers"]
            outputs = {
                entry["scorer"]
                for entry in first.study.results.about["costs"]
                if all_scorers[entry["scorer"]]["name"] == first.about["name"]
            }
            costs = [cost_of[result] for result in same_size]
            yield _CostRow(name, reads(first), costs, len(outputs) > 1, len(by_recognizer) > 1)
