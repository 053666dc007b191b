"""The verdicts on a cell of a paper's table, and the reasons why a cell may get none.

A cell holds the AUC_N of one scorer (a face quality method): a recogniser's average error rate
while the worst images are discarded, divided by its rate at the start. Each cell is tested against
the lowest value in its column.

The test compares two scorers on the same bootstrap *resamples*, which are random draws of the data
set's people. A study (one run of ``eval``) draws them from its seed, and stores each scorer's AUC_N
in each. So a test needs enough errors, real resamples, and the same seeds on both sides.
"""

from enum import Enum

import numpy as np

from fiqa_lab.metrics.bias import MIN_ERRORS, MIN_FALSE_MATCHES, MIN_PEOPLE
from fiqa_lab.metrics.multiple_testing import MIN_DEFINED_RESAMPLES
from fiqa_lab.papers.collect import HOW_TO_GET_MORE_ERRORS, ScorerResult
from fiqa_lab.report.findings import is_flat

# These words are written to table.csv, where users' programs read them.
BEST = "best"  # the lowest value, if it was tested against any other
TIED = "not told from the best"  # tested, and the difference is not statistically significant
WORSE = "worse"  # tested, and the difference is statistically significant
UNTESTED = "untested"


class WhyUntested(Enum):
    """A reason why a cell was not tested.

    Attributes:
        cause: The reason, as a clause that can follow "because".
        remedy: A sentence that says how to get a test, or ``""``.
    """

    DEMO = ("the data is the demo, which has too few faces to judge any method", "")
    POOR_VERIFICATION = (
        "verification is poor",
        "Where verification is poor, check the recogniser's preprocessing, the aligner and the "
        "labels of identity. If the images really are that hard, the details of the study's own "
        "report still compare the scorers.",
    )
    TIED_SCORES = (
        "a scorer gives so many of the worst images the same score, or none, that nothing is "
        "discarded within the limit",
        "Images with equal scores are discarded together, so such a scorer needs a larger limit.",
    )
    TOO_LITTLE_DATA = (
        "the data has too few pairs or errors",
        f"A test needs at least {MIN_ERRORS} missed same-person pairs, from at least {MIN_PEOPLE} "
        f"people. It also needs enough different-person pairs to expect {MIN_FALSE_MATCHES} false "
        f"matches. {HOW_TO_GET_MORE_ERRORS}",
    )
    NO_RESAMPLES = (
        "a study made too few bootstrap resamples",
        f"A test needs at least {MIN_DEFINED_RESAMPLES} resamples (random draws of the people) in "
        "the studies of both scorers. Run eval again with erc.resamples=1000.",
    )
    OLD_FORMAT = (
        "a study from an early release did not store its bootstrap resamples",
        "To test the scorers of a study from an early release, run that study again.",
    )
    OTHER_SEEDS = (
        "the studies were run with different seeds",
        "A test compares two scorers on the same random draws of the people, which the seed "
        "decides. Run eval with the same seed, or the same list of seeds, for all of them.",
    )
    ALONE = ("there is no other scorer to compare with", "")

    def __init__(self, cause: str, remedy: str) -> None:
        self.cause = cause
        self.remedy = remedy


def why_untestable(result: ScorerResult) -> WhyUntested | None:
    """Returns why a result cannot take part in any test, or ``None`` if it can.

    The study's own verdicts are not consulted, as earlier releases gave some without a test.
    """
    if result.study.is_demo:
        return WhyUntested.DEMO
    if result.has_poor_verification:
        return WhyUntested.POOR_VERIFICATION
    # The column "reason" says in words why the data is too little for an AUC_N to be trusted.
    if result.row.fillna("")["reason"] or result.row["errors"] < MIN_ERRORS:
        return WhyUntested.TOO_LITTLE_DATA
    # Stand-ins are simulated from the intervals. They say nothing of how a scorer varies together
    # with one from another study, and overstate the doubt within their own.
    if result.study.results.about["stand_in_resamples"]:
        return WhyUntested.OLD_FORMAT
    if len(result.auc_n_deviations) < MIN_DEFINED_RESAMPLES:
        return WhyUntested.NO_RESAMPLES
    if np.isnan(result.row["auc_n_low"]):
        return WhyUntested.TOO_LITTLE_DATA
    if is_flat(result.row["auc_n"]):
        return WhyUntested.TIED_SCORES
    return None
