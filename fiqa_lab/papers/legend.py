"""Words the caption of a paper's table, and the legend that explains its marks.

A row is a scorer (a face quality method), and a column is a data set with a recogniser (a face
recognition network). The legend explains the marks that the table has, and no others.
"""

from collections.abc import Iterator
from math import isfinite

from fiqa_lab.metrics.multiple_testing import SIGNIFICANCE_LEVEL
from fiqa_lab.papers.columns import TableColumn
from fiqa_lab.papers.grouping import group_by
from fiqa_lab.papers.layout import (
    ADVANTAGE_MARK,
    PAUC_SCALE,
    THIRD_PARTY_MARK,
    TIE_MARK,
    UNTESTED_MARK,
    TableLayout,
    TableText,
)
from fiqa_lab.papers.verdicts import BEST, TIED, UNTESTED, WORSE, WhyUntested
from fiqa_lab.report.wording import MISSING, discard_unit, join_names
from fiqa_lab.studies.quality import POOR_VERIFICATION

#: The most columns that a sentence lists by name.
MAX_COLUMNS_NAMED = 4
#: A sentence about more scorers than this names the other scorers instead, if those are fewer.
MAX_SCORERS_NAMED = 4


def results_text(layout: TableLayout, with_intervals: bool, best_mark: str = "Bold") -> TableText:
    """Returns the table of results with its caption and legend. ``legend`` has the arguments."""
    entries = legend(layout, with_intervals, best_mark)
    return TableText(layout.sections, caption(layout), entries, with_intervals)


def caption(layout: TableLayout) -> str:
    """Returns the sentences that say what the table's values are."""
    things = discard_unit(layout.convention)
    shares = [f"{100 * limit:g}%" for limit in layout.limits]
    share = shares[0]
    if len(shares) > 1:
        share = f"{', '.join(shares[:-1])} or {shares[-1]} (the column's limit)"
    discarding = f"the {share} of {things} that the scorer rates worst are discarded"
    error_rate = "false non-match rate (FNMR, the share of same-person pairs that it misses)"
    if layout.board.metric == "pauc":
        meaning = (
            f"the area under the curve of the recogniser's {error_rate} while {discarding}, "
            f"multiplied by {PAUC_SCALE:,}. Lower is better."
        )
    else:
        meaning = (
            f"the recogniser's average {error_rate} while {discarding}, divided by the FNMR at the "
            "start. Lower is better, and 1 means that discarding did not help."
        )
    when = "once" if layout.convention == "fixed" else "again after each step of discarding"
    target = layout.operating_point.replace("an FMR", "a false match rate (FMR)")
    if layout.board.criteria[0].fmr:
        target = "the false match rate (FMR) in the column's heading"
    return (
        f"Each value is {layout.metric_name}: {meaning} The match threshold is set {when}, for "
        f"{target} (convention: {layout.convention})."
    )


def legend(layout: TableLayout, with_intervals: bool, best_mark: str = "Bold") -> list[str]:
    """Returns an explanation of each mark and each kind of entry that the table has.

    Args:
        with_intervals: Whether the cells give their confidence intervals.
        best_mark: The name of the way in which the lowest value is set apart.
    """
    return [
        *_poor_verification_entries(layout),
        *_verdict_entries(layout, best_mark),
        *_recognizer_entries(layout),
        *_number_entries(layout, with_intervals),
    ]


def _poor_verification_entries(layout: TableLayout) -> Iterator[str]:
    """Yields the caution on the columns whose recogniser may be set up wrongly, if any."""
    titles = layout.column_titles(layout.board.poor_columns)
    if titles:
        yield (
            f"Caution: verification is poor in {join_names(titles, len(titles))}. Before anything "
            f"is discarded, the recogniser {POOR_VERIFICATION}, so it may be set up wrongly. The "
            "values there are not tested, and count in no mean and not in the order of the rows."
        )


def _verdict_entries(layout: TableLayout, best_mark: str) -> Iterator[str]:
    """Yields what the marks of the statistical test mean, and how the test is made."""
    cells = layout.board.cells.values()
    verdicts = {cell.verdict for cell in cells}
    if BEST in verdicts:
        yield f"{best_mark} marks the lowest value in a column."
    if TIED in verdicts:
        yield (
            f"{TIE_MARK} marks a value that was tested against the lowest, and whose difference "
            "from it is not statistically significant."
        )
    if UNTESTED in verdicts:
        yield (
            f"A question mark ({UNTESTED_MARK}) means that a value was not tested, so its place in "
            f"the order may be due to chance. {' '.join(_why_untested(layout))}"
        )
    if WORSE in verdicts:
        marks = {BEST: best_mark.lower(), TIED: TIE_MARK, UNTESTED: UNTESTED_MARK}
        others = join_names(mark for verdict, mark in marks.items() if verdict in verdicts)
        yield (
            f"A value without {others.replace(' and ', ' or ')} is worse than the lowest, by a "
            "statistically significant difference."
        )
    if verdicts & {TIED, WORSE}:
        test = (
            f"The test is a paired bootstrap over people, at the {SIGNIFICANCE_LEVEL:.0%} level, "
            "corrected for comparing every scorer with every other."
        )
        if len(layout.board.criteria) > 1:
            test += f" Each {_criterion_noun(layout)} is tested as if it were the only one."
        if any(cell.is_trained_once and cell.verdict != UNTESTED for cell in cells):
            test += " Where a scorer was trained only once, the test is of that one model."
        yield test


def _criterion_noun(layout: TableLayout) -> str:
    """Returns the words for what differs between the table's criteria, of which it has several."""
    fmr, limit = layout.board.criteria[0]
    if fmr and limit:
        return "combination of FMR and limit"
    return "FMR" if fmr else "limit"


def _why_untested(layout: TableLayout) -> Iterator[str]:
    """Yields a sentence for each reason why cells are untested, which says which cells they are."""
    board = layout.board
    all_columns = {column for _, column in board.cells}
    for why, columns in board.untested_columns().items():
        whose = {column: _untested_scorers(layout, column, why) for column in columns}
        places = []
        for alike in group_by(columns, whose.get):
            place = whose[alike[0]]
            if set(alike) != all_columns:
                place += f" in {join_names(layout.column_titles(alike), MAX_COLUMNS_NAMED)}"
            places.append(place)
        yield f"No test was possible{', or'.join(places)}, because {why.cause}."


def _untested_scorers(layout: TableLayout, column: TableColumn, why: WhyUntested) -> str:
    """Returns words such as " for norm", or ``""`` if the reason holds for the whole column."""
    reasons = {
        layout.display_name(scorer): cell.why_untested
        for scorer, cell in layout.board.cells_in(column).items()
    }
    untested = [name for name, reason in reasons.items() if reason is why]
    others = [name for name in reasons if name not in untested]
    if not others:
        return ""
    if len(untested) > max(len(others), MAX_SCORERS_NAMED):
        return f" for any scorer but {join_names(others, len(others))}"
    return f" for {join_names(untested, len(untested))}"


def _recognizer_entries(layout: TableLayout) -> Iterator[str]:
    """Yields what the rows' words and marks say of the recognisers behind the scorers."""
    uses = layout.uses.values()
    if any(use.knows_column for use in uses):
        yield (
            f"{ADVANTAGE_MARK} marks a value whose scorer may have an advantage: it reads, or was "
            "trained with, a recogniser whose errors that value measures."
        )
    if any(use.reads for use in uses):
        yield "A scorer that reads a recogniser computes its score from that recogniser's output."
    if any(use.epoch_chosen_with for use in uses):
        yield (
            "Where an epoch was chosen with a recogniser, that recogniser taught the scorer "
            "nothing, but its errors decided which epoch was kept, which may be an advantage too."
        )
    if any(use.is_published for use in uses):
        yield "Published weights are the method's public release, not a training by fiqa_lab."
    if any(use.is_unknown for use in uses):
        yield "Where the recogniser is unknown, no record says what the scorer was trained with."
    if any(map(layout.board.is_third_party, layout.board.scorers)):
        yield (
            f"{THIRD_PARTY_MARK} marks another tool's scores, read from a file that does not say "
            "which recogniser, if any, is behind them."
        )


def _number_entries(layout: TableLayout, with_intervals: bool) -> Iterator[str]:
    """Yields what the further numbers in the cells and the columns of means are."""
    board = layout.board
    texts = [cell for section in layout.sections for row in section.rows for cell in row.cells]
    seed_counts = sorted({cell.seeds for cell in board.cells.values() if isfinite(cell.sd)})
    if seed_counts:
        counts = join_names(seed_counts, len(seed_counts)).replace(" and", " or")
        yield f"± gives the standard deviation over {counts} seeds, after their mean."
    if with_intervals and any(text.interval for text in texts):
        yield "Brackets hold the 95% confidence interval."
    if any(text.value == MISSING for text in texts):
        yield f"A dash ({MISSING}) means that there is no result."
    averaged = [block for block in board.blocks if board.cells_in(block.mean_column)]
    if averaged:
        counts = join_names(sorted(len(block.averaged) for block in averaged))
        means = f"Mean and Mean rank are over the {counts.replace(' and', ' or')} columns"
        if board.has_block_per_recognizer:
            means += " of a recogniser"
        if len(board.criteria) > 1:
            means += f" at one {_criterion_noun(layout)}"
        if board.poor_columns:
            means += " in which verification is not poor"
        if any(len(board.cells_in(block.mean_column)) < len(board.scorers) for block in averaged):
            means += ", among the scorers that have a result in each"
        yield f"{means}. Rank 1 is the lowest value, and ranks are not tested."
