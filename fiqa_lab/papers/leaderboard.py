"""Computes the numbers of a paper's table: means over seeds and data sets, ranks, and tests.

A row is a scorer (a face quality method), and a column is a data set with a recogniser (a face
recognition network). A cell is the mean of results that differ only in a random seed::

    Scorer            lfw, arcface    cfp, arcface
    norm              0.71            0.52
    mine (rate=0.1)   0.64 ± 0.02     0.47 ± 0.01
    mine (rate=0.4)   0.69            0.50

A scorer is measured by discarding image pairs one after another, the lowest-quality first, up to a
limit (by default a fifth of them). The table shows one of two metrics, and lower is better:

- AUC_N is the recogniser's average error rate during that process, divided by its error rate at the
  start. So 1 means that discarding did not help, and 0.6 that errors were 40% lower on average.
- pAUC, the partial area under the curve of the error rate, is AUC_N times the error rate at the
  start, times the limit.

Uncertainty is measured by the bootstrap: a *resample* draws the data set's people with replacement,
and the metric is computed again. A *deviation* is the metric in one resample, minus the metric on
all the people. The scorers in a column share their resamples. So subtracting two scorers'
deviations shows how much the difference between those scorers varies by chance. The *tests* use
this to decide whether a cell is significantly worse than the best in its column. The module
``verdicts`` says when no test is possible.

A column has *poor verification* if its recogniser errs so often that it may be set up wrongly. Its
values are shown, but they are not tested, and count neither in a mean nor in the order of the rows.

A table may have several *criteria*, each a false match rate with a limit. Each criterion has its
own columns, tests, means and ranks, just as in a table of that criterion alone.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from fiqa_lab.core.seeding import seeded_generator
from fiqa_lab.metrics.multiple_testing import SIGNIFICANCE_LEVEL, Claims
from fiqa_lab.metrics.resampling import percentile_interval
from fiqa_lab.papers.arrange import ResultsByCell
from fiqa_lab.papers.collect import Criterion, ScorerResult
from fiqa_lab.papers.columns import TableColumn
from fiqa_lab.papers.grouping import group_by
from fiqa_lab.papers.verdicts import BEST, TIED, UNTESTED, WORSE, WhyUntested, why_untestable
from fiqa_lab.studies.measures.differences import LEAST_STANDARD_ERROR

#: Stands in place of the data set's name in a column of means.
MEAN = "mean"

#: The seeds of the studies that drew a cell's resamples: a set for each column that it covers.
ResampleSeeds = tuple[frozenset[int | None], ...]


@dataclass(eq=False)
class LeaderboardCell:
    """One scorer's mean result in one column.

    Attributes:
        value: The number that the table shows: the mean AUC_N or the mean pAUC.
        value_deviations: How far ``value`` moves in each resample, ``[resamples]``. They give the
            confidence interval.
        auc_n: The number that the significance tests use: always the mean AUC_N. In a table of
            AUC_N it equals ``value``. In a table of pAUC, ``value`` is this times a factor that the
            whole column shares, so both put the scorers in the same order.
        auc_n_deviations: How far ``auc_n`` moves in each resample, for the tests.
        resample_seeds: Two cells have the same resamples only if these are equal.
        obstacle: Why the cell cannot be tested against any other, or ``None`` if it can.
        is_trained_once: Whether the value is that of one trained model, so that the tests cannot
            allow for the luck of its training.
        seeds: The number of results in the mean.
        sd: The standard deviation of those results. NaN for one result, or in a column of means.
        low: The low end of the 95% confidence interval of ``value``.
        high: The high end of that interval.
        rank: The position in the column, from 1. In a column of means, it is the mean rank.
        verdict: ``BEST``, ``TIED``, ``WORSE`` (significantly) or ``UNTESTED``. Even the lowest
            value is ``UNTESTED`` if no other cell could be tested against it.
        p_value: The p-value of the difference from the column's best cell, corrected for the
            number of tests.
        why_untested: Why the verdict is ``UNTESTED``, or ``None`` if it is not.
    """

    value: float
    value_deviations: np.ndarray
    auc_n: float
    auc_n_deviations: np.ndarray
    resample_seeds: ResampleSeeds
    obstacle: WhyUntested | None
    is_trained_once: bool
    seeds: int
    sd: float
    low: float
    high: float
    rank: float = np.nan
    verdict: str = UNTESTED
    p_value: float = np.nan
    why_untested: WhyUntested | None = None


@dataclass
class ColumnBlock:
    """A set of columns that are averaged into an extra column of means.

    It holds either the columns of one recogniser, or those of all, and always for one criterion.

    Attributes:
        title: The recogniser's name, or ``""`` for the block of all recognisers.
        columns: Its columns. One that the studies have only for other criteria is here too, without
            cells. The block then has no means, which would not be of the same data as the others'.
        averaged: Those of the columns that count in the means. It takes two to make a mean.
    """

    title: str
    columns: list[TableColumn]
    averaged: list[TableColumn]

    @property
    def mean_column(self) -> TableColumn:
        """The extra column that holds the block's means."""
        return TableColumn(MEAN, self.title, "", self.columns[0].criterion)


class Leaderboard:
    """The numbers of the whole table, ranked and tested.

    Args:
        results: The results in each cell, one for each seed, by scorer and column.
        metric: ``auc_n`` or ``pauc``.
        scorers: The order of the rows. By default the best comes first.
        criteria: The order of the criteria, if there are several.

    Attributes:
        columns: The columns, without those of means.
        poor_columns: The columns with poor verification, in any of their studies.
        blocks: The columns, grouped for averaging.
        cells: Each cell by its scorer and column, including the ``mean_column`` of every block that
            averages several columns.
    """

    def __init__(
        self,
        results: ResultsByCell,
        metric: str,
        scorers: Sequence[str] | None = None,
        criteria: Sequence[Criterion] = (Criterion(),),
    ) -> None:
        self.results = results
        self.metric = metric
        self.criteria = list(criteria)
        measured = dict.fromkeys(column for _, column in results)
        subjects = list(dict.fromkeys(column.at(Criterion()) for column in measured))
        possible = (subject.at(criterion) for subject in subjects for criterion in criteria)
        self.columns = [column for column in possible if column in measured]
        self.scorers = list(scorers or dict.fromkeys(scorer for scorer, _ in results))
        poor = {
            column
            for (_, column), cell_results in results.items()
            if WhyUntested.POOR_VERIFICATION in map(why_untestable, cell_results)
        }
        self.poor_columns = [column for column in self.columns if column in poor]
        self.blocks = _column_blocks(subjects, criteria, self.poor_columns)
        self.cells = {
            (scorer, column): _mean_over_seeds(scorer, cell_results, metric)
            for (scorer, column), cell_results in results.items()
        }
        for column in self.poor_columns:  # its other studies may have only just passed
            for cell in self.cells_in(column).values():
                cell.obstacle = WhyUntested.POOR_VERIFICATION
        # Many tests make a false finding likelier, so p-values are corrected for their number. The
        # correction counts all the tests on one data set, as the report of ``eval`` does.
        for same_dataset in group_by(self.columns, lambda each: (each.dataset, each.criterion)):
            self._set_verdicts(same_dataset)
        for column in self.columns:
            self._set_ranks(column)
        for block in self.blocks:
            if len(block.averaged) > 1:
                self._add_mean_column(block)
        if not scorers:
            self.scorers = sorted(self.scorers, key=self._mean_relative_rank)

    def cells_in(self, column: TableColumn) -> dict[str, LeaderboardCell]:
        """Returns a column's cells by scorer, in the order of the rows."""
        return {
            scorer: self.cells[scorer, column]
            for scorer in self.scorers
            if (scorer, column) in self.cells
        }

    def results_of(self, scorer: str) -> dict[ScorerResult, TableColumn]:
        """Returns all the results in a row, each with its column, and followed by its repeats."""
        return {
            result: column
            for column in self.columns
            for kept in self.results.get((scorer, column), ())
            for result in (kept, *kept.repeats)
        }

    def columns_behind(self, column: TableColumn) -> list[TableColumn]:
        """Returns the columns that a column of means averages. Any other stands for itself."""
        for block in self.blocks:
            if block.mean_column == column:
                return block.averaged
        return [column]

    @property
    def has_block_per_recognizer(self) -> bool:
        """Whether each recogniser has its own means."""
        return bool(self.blocks[0].title)

    @property
    def empty_columns(self) -> list[TableColumn]:
        """The columns without cells, whose data set and recogniser have some at other criteria."""
        in_blocks = (column for block in self.blocks for column in block.columns)
        return [column for column in in_blocks if column not in self.columns]

    def is_third_party(self, scorer: str) -> bool:
        """Returns whether a row's scores were read from a file, and not computed by fiqa_lab."""
        return any(
            cell_results[0].is_third_party
            for (name, _), cell_results in self.results.items()
            if name == scorer
        )

    def untested_columns(self) -> dict[WhyUntested, list[TableColumn]]:
        """Returns each reason why some cells were not tested, with the columns of those cells."""
        columns: dict[WhyUntested, dict[TableColumn, None]] = {}
        for (_, column), cell in self.cells.items():
            if cell.why_untested:
                columns.setdefault(cell.why_untested, {})[column] = None
        return {why: list(its_columns) for why, its_columns in columns.items()}

    def _values_in(self, column: TableColumn) -> pd.Series:
        """Returns the values of a column's cells, indexed by scorer."""
        values = {scorer: cell.value for scorer, cell in self.cells_in(column).items()}
        return pd.Series(values, dtype=float)

    def _mean_relative_rank(self, scorer: str) -> float:
        """Returns a scorer's mean rank, with each rank scaled to between 0 and 1.

        Columns may hold different numbers of scorers, and second of 3 is worse than second of 20.
        So a rank r among n scorers counts as (r - 0.5) / n. A scorer that is only in columns with
        poor verification gets 1, which puts it last.
        """
        relative_ranks = [
            (self.cells[scorer, column].rank - 0.5) / len(self.cells_in(column))
            for column in self.columns
            if (scorer, column) in self.cells and column not in self.poor_columns
        ]
        return float(np.mean(relative_ranks)) if relative_ranks else 1.0

    def _set_ranks(self, column: TableColumn) -> None:
        """Ranks a column's cells. The lowest value gets 1, and ties get their mean rank."""
        ranks = self._values_in(column).rank()
        for cell, rank in zip(self.cells_in(column).values(), ranks, strict=True):
            cell.rank = rank

    def _add_mean_column(self, block: ColumnBlock) -> None:
        """Adds a block's means and mean ranks, for the scorers with a value in all its columns."""
        columns = block.averaged
        values = pd.concat([self._values_in(column) for column in columns], axis=1).dropna()
        # The table shows a plain mean, and the tests must agree with it, although they use AUC_N.
        # Say that pAUC is 0.01 * AUC_N in one column, and 0.03 * AUC_N in another. The second
        # column's AUC_N then counts three times as much in the mean pAUC, so the tests weight the
        # two by 1/4 and 3/4. In a table of AUC_N, the weights are equal.
        scales = [self._metric_per_auc_n(column) for column in columns]
        weights = np.array(scales) / np.sum(scales)
        for scorer, mean_rank in values.rank().mean(axis=1).items():
            cells = [self.cells[str(scorer), column] for column in columns]
            mean = _mean_over_columns(cells, weights, mean_rank)
            if self._resamples_same_people_apart(str(scorer), columns):
                mean.obstacle = mean.obstacle or WhyUntested.OTHER_SEEDS
                mean.low = np.nan
                mean.high = np.nan
            self.cells[str(scorer), block.mean_column] = mean
        self._set_verdicts([block.mean_column])

    def _resamples_same_people_apart(self, scorer: str, columns: list[TableColumn]) -> bool:
        """Returns whether two of a row's cells are of the same images, but of other resamples.

        Their values rise and fall together with the choice of people, but their resamples do not.
        So the resamples would make their mean look more certain than it is.
        """
        about = {column: self.results[scorer, column][0].study.results.about for column in columns}

        def images(column: TableColumn) -> object:
            is_old = about[column]["stand_in_resamples"]  # it may have no hash of the names
            return column.dataset if is_old else about[column]["data"]["names"]

        def resamples(column: TableColumn) -> object:
            is_old = about[column]["stand_in_resamples"]  # each column's are simulated separately
            return column if is_old else self.cells[scorer, column].resample_seeds

        return any(len(set(map(resamples, same))) > 1 for same in group_by(columns, images))

    def _metric_per_auc_n(self, column: TableColumn) -> float:
        """Returns the factor that turns a column's AUC_N into the table's metric.

        It is 1 in a table of AUC_N. For pAUC, it is proportional to the recogniser's error rate
        before anything is discarded.
        """
        ratios = [cell.value / cell.auc_n for cell in self.cells_in(column).values() if cell.auc_n]
        return float(np.mean(ratios)) if ratios else 1.0

    def _set_verdicts(self, columns: list[TableColumn]) -> None:
        """Sets each cell's p-value and verdict, by testing it against the best cell of its column.

        The p-values are corrected for the number of tests in all these columns together.
        """
        cells_by_column = [list(self.cells_in(column).values()) for column in columns]
        p_values = _pairwise_p_values(cells_by_column)
        for cells in cells_by_column:
            if cells:
                _set_column_verdicts(cells, p_values)


#: The p-value of each test. A key is two cells, or a cell and ``None`` for a test against chance.
PValues = dict[frozenset[LeaderboardCell | None], float]


def _why_incomparable(cell: LeaderboardCell, other: LeaderboardCell) -> WhyUntested | None:
    """Returns why two cells of a column cannot be tested against each other, or ``None``."""
    if cell.obstacle or other.obstacle:
        return cell.obstacle or other.obstacle
    # On different resamples, the doubt that two scorers share would not cancel. Their difference
    # would look far less certain than it is, and they would pass for tied.
    return WhyUntested.OTHER_SEEDS if cell.resample_seeds != other.resample_seeds else None


def _set_column_verdicts(cells: list[LeaderboardCell], p_values: PValues) -> None:
    """Gives each cell of a column its verdict, and either a p-value or the reason for no test."""

    def p_values_against(cell: LeaderboardCell, others: list[LeaderboardCell]) -> list[float]:
        found = [p_values.get(frozenset((cell, other)), np.nan) for other in others]
        return [p_value for p_value in found if np.isfinite(p_value)]

    lowest_value = min(cell.value for cell in cells)
    lowest = [cell for cell in cells if cell.value == lowest_value]  # nearly always one cell
    for cell in cells:
        rivals = [other for other in cells if other is not cell] if cell in lowest else lowest
        tested = p_values_against(cell, rivals)
        if cell.obstacle is WhyUntested.POOR_VERIFICATION:
            cell.why_untested = cell.obstacle
        elif not rivals:
            cell.why_untested = WhyUntested.ALONE
        elif not tested:
            # If nothing else stood in the way, the AUC_N was undefined in too many resamples.
            cell.why_untested = _why_incomparable(cell, rivals[0]) or WhyUntested.TOO_LITTLE_DATA
        elif cell in lowest:
            cell.verdict = BEST
        else:
            cell.p_value = tested[0]
            cell.verdict = WORSE if cell.p_value <= SIGNIFICANCE_LEVEL else TIED


def _pairwise_p_values(cells_by_column: list[list[LeaderboardCell]]) -> PValues:
    """Returns p-values for each two cells of a column, and for each cell against an AUC_N of 1.

    An AUC_N of 1 is what discarding at random gives. Cells that cannot be compared are left out.

    The table shows only the tests against the best cell. But any cell might have come out best by
    luck, so the correction for the number of tests has to count every pair. It also counts the
    tests against 1, as the report of ``eval`` does.
    """
    pairs: list[tuple[LeaderboardCell, LeaderboardCell | None]] = []
    for cells in cells_by_column:
        testable = [cell for cell in cells if not cell.obstacle]
        pairs += [pair for pair in combinations(testable, 2) if not _why_incomparable(*pair)]
        pairs += [(cell, None) for cell in testable]
    if not pairs:
        return {}
    resamples = min(len(cell.auc_n_deviations) for cell, _ in pairs)
    differences = []
    deviations = []
    for cell, other in pairs:
        if other is None:  # the test against discarding at random
            differences.append(cell.auc_n - 1)
            deviations.append(cell.auc_n_deviations[:resamples])
        else:
            differences.append(cell.auc_n - other.auc_n)
            deviations.append(
                cell.auc_n_deviations[:resamples] - other.auc_n_deviations[:resamples]
            )
    estimates = np.array(differences)
    # ``Claims`` tests each difference against zero, given its value in each resample. It also
    # corrects the p-values for the number of tests. LEAST_STANDARD_ERROR is a floor on each
    # difference's standard error, so that two nearly equal scorers cannot distort that correction.
    claims = Claims.from_resamples(
        estimates, estimates + np.column_stack(deviations), LEAST_STANDARD_ERROR
    )
    return dict(zip(map(frozenset, pairs), claims.p_value, strict=True))


def _column_blocks(
    columns: list[TableColumn], criteria: Sequence[Criterion], poor: list[TableColumn]
) -> list[ColumnBlock]:
    """Returns the blocks in which the columns, apart from the ``poor`` ones, are averaged.

    Each recogniser gets a block of its own if there are several recognisers and several data sets,
    and every recogniser was run on every data set. Otherwise all the columns form one block.

    A recogniser that was run with two aligners (ways to crop the faces) counts as two. In the code,
    a *system* is one recogniser with one aligner.

    Args:
        columns: One column for each data set and system, without a criterion.
        criteria: Each block is repeated for each of these.
    """

    def for_each_criterion(title: str, members: list[TableColumn]) -> Iterator[ColumnBlock]:
        for criterion in criteria:
            in_block = [column.at(criterion) for column in members]
            yield ColumnBlock(title, in_block, [each for each in in_block if each not in poor])

    systems = group_by(columns, lambda column: (column.recognizer, column.aligner))
    datasets = list(dict.fromkeys(column.dataset for column in columns))
    has_gaps = len(columns) < len(systems) * len(datasets)
    if len(systems) == 1 or len(datasets) == 1 or has_gaps:
        return list(for_each_criterion("", columns))
    blocks: list[ColumnBlock] = []
    for system_columns in systems:
        ordered = sorted(system_columns, key=lambda column: datasets.index(column.dataset))
        blocks += for_each_criterion(system_title(system_columns[0], columns), ordered)
    return blocks


def system_title(column: TableColumn, all_columns: list[TableColumn]) -> str:
    """Returns the name of a column's recogniser, such as ``arcface``.

    If the table has that recogniser with several aligners (ways to crop the faces), the column's
    aligner is added, as in ``arcface, mtcnn``.
    """
    aligners = {other.aligner for other in all_columns if other.recognizer == column.recognizer}
    return f"{column.recognizer}, {column.aligner}" if len(aligners) > 1 else column.recognizer


def _stack_to_shortest(arrays: list[np.ndarray]) -> np.ndarray:
    """Returns the arrays as the rows of a matrix, each cut to the length of the shortest."""
    length = min(map(len, arrays))
    return np.array([array[:length] for array in arrays])


def _interval(value: float, deviations: np.ndarray) -> tuple[float, float]:
    """Returns the 95% confidence interval of a mean. Like any area, it cannot go below 0."""
    return percentile_interval(np.maximum(value + deviations, 0), value)


def _mean_over_columns(
    cells: list[LeaderboardCell], weights: np.ndarray, mean_rank: float
) -> LeaderboardCell:
    """Returns the cell that averages one scorer's cells in several columns.

    Args:
        weights: Each column's weight, where the weights sum to 1. They apply only to ``auc_n`` and
            its deviations, which the tests use. ``value``, which the table shows, is a plain mean.
        mean_rank: The scorer's mean rank in these columns.
    """
    value = float(np.mean([cell.value for cell in cells]))
    value_deviations = _stack_to_shortest([cell.value_deviations for cell in cells]).mean(0)
    low, high = _interval(value, value_deviations)
    return LeaderboardCell(
        value=value,
        value_deviations=value_deviations,
        auc_n=float(weights @ [cell.auc_n for cell in cells]),
        auc_n_deviations=weights @ _stack_to_shortest([cell.auc_n_deviations for cell in cells]),
        resample_seeds=tuple(seeds for cell in cells for seeds in cell.resample_seeds),
        obstacle=next((cell.obstacle for cell in cells if cell.obstacle), None),
        is_trained_once=any(cell.is_trained_once for cell in cells),
        seeds=min(cell.seeds for cell in cells),
        sd=np.nan,
        low=low,
        high=high,
        rank=mean_rank,
    )


def _mean_over_seeds(scorer: str, results: list[ScorerResult], metric: str) -> LeaderboardCell:
    """Returns the cell that averages one scorer's results in one column."""
    values = np.array([result.row[metric] for result in results], float)
    value = float(values.mean())
    value_deviations = _deviations_of_mean(scorer, results, metric)
    auc_n_deviations = _deviations_of_mean(scorer, results, "auc_n")
    training_seeds = {result.seeds.training for result in results}
    if len(results) == 1:  # a single result keeps the interval that ``eval`` reported
        sd = np.nan
        low, high = results[0].row[[f"{metric}_low", f"{metric}_high"]]
    else:
        sd = float(values.std(ddof=1))
        low, high = _interval(value, value_deviations)
    return LeaderboardCell(
        value=value,
        value_deviations=value_deviations,
        auc_n=float(np.mean([result.row["auc_n"] for result in results])),
        auc_n_deviations=auc_n_deviations,
        resample_seeds=(frozenset(result.seeds.evaluation for result in results),),
        obstacle=next(filter(None, map(why_untestable, results)), None),
        is_trained_once=len(training_seeds) == 1 and None not in training_seeds,
        seeds=len(results),
        sd=sd,
        low=low,
        high=high,
    )


def _deviations_of_mean(scorer: str, results: list[ScorerResult], metric: str) -> np.ndarray:
    """Returns ``[resamples]`` deviations that show how uncertain the mean of these results is.

    They add up two sources of chance, each of which has its own seed:

    1. Which people are in the data set. The run of ``eval`` that gave a result drew resamples of
       the people, using its *evaluation seed*.
    2. How the scorer's training happened to go, which depends on its *training seed*.
    """

    def deviations_of(result: ScorerResult) -> np.ndarray:
        return result.auc_n_deviations if metric == "auc_n" else result.pauc_deviations

    # 1. The people. Results with the same evaluation seed have the same resamples, so their
    # deviations can be averaged resample by resample.
    by_study_seed = group_by(results, lambda result: result.seeds.evaluation)
    by_study_seed.sort(key=lambda group: str(group[0].seeds.evaluation))
    per_seed = [
        _stack_to_shortest(list(map(deviations_of, group))).mean(0) for group in by_study_seed
    ]
    # Each of the k evaluation seeds drew other resamples, but of the same people, so more seeds
    # must not make the result look more certain. Adding up k independent deviations makes their
    # spread sqrt(k) times as wide. Dividing the sum by sqrt(k) restores the spread of one seed,
    # whereas dividing by k would shrink it.
    deviations = _stack_to_shortest(per_seed).sum(0) / np.sqrt(len(per_seed))

    # 2. The training. The mean of n trainings has the standard error std / sqrt(n), so normal noise
    # of that size is added.
    trainings = group_by(results, lambda result: result.seeds.training)
    if len(trainings) > 1:
        means = [np.mean([result.row[metric] for result in training]) for training in trainings]
        # A lucky training is lucky in every column. Seeding by the scorer's name alone gives all
        # columns the same noise, so that it does not cancel in a mean over columns.
        noise = seeded_generator(scorer).normal(size=len(deviations))
        deviations = deviations + noise * np.std(means, ddof=1) / np.sqrt(len(trainings))
    return deviations
