"""Tests whether a scorer of face image quality gives one group lower scores than the others.

A lenient quality threshold may reject hardly anyone, although one group scores far lower. That
group's images would be the first to go under a stricter threshold. So a study compares the groups'
mean scores as well as their rejections.

The *shift* is a group's mean score less that of the attribute's other groups together. It is given
in standard deviations of all the study's scores, so that it means the same for every scorer. An
image without a score takes no part: it counts as rejected in the table ``gaps``.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fiqa_lab.metrics.bias import MIN_PEOPLE
from fiqa_lab.metrics.cells import Cells
from fiqa_lab.metrics.multiple_testing import (
    Significance,
    Statistics,
    agreeing_interval,
    verdicts,
)
from fiqa_lab.metrics.score_shifts import ScoreShifts, ScoreSums
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.schema import Row


class AuditedScores(NamedTuple):
    """One scorer's scores, whose means are compared between the groups.

    Attributes:
        columns: The values that name the scorer in a table, such as ``recognizer`` and ``scorer``.
        values: Each image's score. It is NaN for an image that has none or does not count.
    """

    columns: Row
    values: np.ndarray


def audited_scores(system: System, protocol: StudyProtocol) -> list[AuditedScores]:
    """Returns the scores of each of a system's scorers, without those of duplicate images."""
    log = protocol.dataset.log
    if log and log.scores_are_decisions:  # Their mean is the rate of acceptance, and no score.
        return []
    return [
        AuditedScores(
            system.key_columns | {"scorer": scorer},
            np.where(protocol.counted, rating.quality, np.nan),
        )
        for scorer, rating in system.ratings.items()
    ]


def _standardised(scores: np.ndarray) -> np.ndarray:
    """Returns the scores in standard deviations from their mean. Equal scores all become 0."""
    defined = scores[np.isfinite(scores)]
    if not len(defined) or not np.ptp(defined):
        return scores * 0
    return (scores - defined.mean()) / defined.std(ddof=1)


class ScoreGapTest:
    """Tests each group's mean score against that of the attribute's other groups together.

    Args:
        attribute: The attribute's name, such as ``sex``.
        labels: The groups' names, such as ``female``. ``cells.groups`` holds indexes into them.
        cells: Each person's images in each group.
        shuffles: How many times the group labels are shuffled, to see how far chance moves a mean.
        rng: Draws those shuffles.

    Attributes:
        statistics: One claim for each group and scorer.
    """

    def __init__(
        self,
        attribute: str,
        labels: Sequence[str],
        cells: Cells,
        scorers: Sequence[AuditedScores],
        shuffles: int,
        rng: np.random.Generator,
    ) -> None:
        self._attribute = attribute
        self._labels = [labels[number] for number in cells.groups]
        self._scorers = scorers
        scores = np.column_stack([scorer.values for scorer in scorers]).astype(float)
        standardised = np.apply_along_axis(_standardised, 0, scores)
        self._score_range = np.ptp(np.nan_to_num(standardised), axis=0)  # [scorers]
        sums = ScoreSums(standardised, cells)
        self._shifts = ScoreShifts(sums, shuffles, rng)
        is_tested = np.minimum(sums.people, sums.other_people) >= MIN_PEOPLE
        is_tested &= self._score_range > 0  # equal scores have no standard deviation
        observed = np.where(is_tested, self._shifts.statistics[0], np.nan)  # [groups, scorers]
        shuffled = self._shifts.statistics[1:]
        statistics = Statistics(observed.ravel(), shuffled.reshape(shuffles, observed.size))
        # Groups with equal means may still differ in spread, which no shuffle would show.
        self.statistics = statistics.widened()

        has_score = np.isfinite(scores)
        images = cells.by_group(cells.by_cell(has_score))
        totals = cells.by_group(cells.by_cell(np.where(has_score, scores, 0)))
        other_images = images.sum(0) - images
        with np.errstate(all="ignore"):  # a group may have no score, and a lone group no others
            mean = totals / images
            mean_others = np.where(other_images, (totals.sum(0) - totals) / other_images, np.nan)
        self._descriptive_columns = {
            "people": sums.people,
            "images": images.astype(int),
            "mean": mean,
            "mean_others": mean_others,
            "shift_sd": np.where(is_tested, self._shifts.shift, np.nan),
        }

    def rows(self, result: Significance, margin: float) -> list[Row]:
        """Returns a row of the table ``score_gaps`` for each scorer and group.

        Args:
            result: The corrected results for this test's ``statistics``.
            margin: A shift of at most this many standard deviations is too small to matter.
        """
        shape = self._shifts.shift.shape
        p_value = result.p_value.reshape(shape)
        interval = self._shifts.interval(result.critical.reshape(shape))
        # If one person has most of a group's images, the interval can be vast. But two means cannot
        # lie further apart than the lowest and the highest score.
        low, high = np.clip(interval, -self._score_range, self._score_range)
        low, high = agreeing_interval(p_value, low, high, no_effect=0)
        columns = self._descriptive_columns | {
            "shift_sd_low": low,
            "shift_sd_high": high,
            "p_value": p_value,
            "verdict": verdicts(p_value, low, high, (-margin, margin)),
        }
        return [
            {
                **scorer.columns,
                "attribute": self._attribute,
                "group": label,
                **{name: values[i, j] for name, values in columns.items()},
            }
            for j, scorer in enumerate(self._scorers)
            for i, label in enumerate(self._labels)
        ]
