"""Measures what it would cost to discard equal shares of all groups of people.

A *scorer* gives each face image a quality score, and the lowest are discarded. An *attribute* (sex)
divides the images into *groups* (female). Where a scorer discards some group significantly more
often, a *remedy* is tried: each group's scores are shifted onto one common distribution.

The cost is the change in AUC_N. That is the area under the curve of a face recogniser's errors as
images are discarded, where 1 means no help and lower is better. A *system* holds one recogniser's
embeddings and all the scores, the *protocol* holds the groups and the pairs to compare, and a
*trial* is a system with those pairs compared.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.metrics import resampling
from fiqa_lab.metrics.bias import MIN_PEOPLE, supports_interval
from fiqa_lab.metrics.erc import CurveCalculator
from fiqa_lab.metrics.multiple_testing import SIGNIFICANT
from fiqa_lab.metrics.quantiles import QuantileRepair
from fiqa_lab.metrics.targets import discard_threshold
from fiqa_lab.studies.audit.fairness import group_outcomes
from fiqa_lab.studies.audit.gaps import AUDITED_SHARES
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.measures.curves import CurveSettings
from fiqa_lab.studies.measures.verification import Trial
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.results import where
from fiqa_lab.studies.schema import Row, Tables

FOLDS = 5  # the number of parts into which the people are split


def equalised_scores(
    quality: np.ndarray, group: np.ndarray, person: np.ndarray, seed: int
) -> np.ndarray:
    """Returns the scores, shifted so that all groups have about the same distribution.

    Shifts would look too good on the people that they were fitted on. So the people are split into
    folds, and each fold gets the shifts that were fitted on the other folds. Images without a
    label, or of a group too small to fit, keep their scores.

    Args:
        quality: Each image's score, or NaN.
        group: Each image's group, numbered from 0, or -1 if it has none.
        person: Each image's person, numbered from 0.
    """
    fold_of_person = np.random.default_rng(seed).permutation(person.max() + 1) % FOLDS
    labelled = group >= 0
    people_by_group = pd.Series(person[labelled]).groupby(group[labelled]).nunique()
    large_groups = people_by_group.index[people_by_group >= MIN_PEOPLE]
    usable = np.isfinite(quality) & np.isin(group, large_groups)
    equalised = quality.copy()
    for fold in range(FOLDS):
        held_out = fold_of_person[person] == fold
        fitted_on = usable & ~held_out
        if fitted_on.any():
            repair = QuantileRepair.fit(quality[fitted_on], group[fitted_on])
            equalised[held_out] += repair.shift(quality[held_out], group[held_out])
    return equalised


def remedy_rows(
    system: System, protocol: StudyProtocol, gap_tables: Tables, settings: CurveSettings
) -> Iterator[Row]:
    """Yields the rows of the table ``remedies`` for one recogniser and aligner.

    Args:
        gap_tables: The tables ``gaps`` and ``trends``, which test whether groups are discarded at
            different rates. A remedy is tried for each scorer and attribute that has a significant
            row in either.
    """
    scorers_and_attributes: list[tuple[str, str]] = []
    for table in gap_tables.values():
        significant = where(table, verdict=SIGNIFICANT, **system.key_columns)
        scorers_and_attributes += zip(significant["scorer"], significant["attribute"], strict=True)
    if not scorers_and_attributes:
        return
    trial = Trial.run(system, protocol)
    remedies = [
        _Remedy(trial, scorer, attribute, settings)
        for scorer, attribute in dict.fromkeys(scorers_and_attributes)  # each once, in order
    ]
    # `trial` caches the pairs of only one group at a time, so groups are the outer loop.
    for group in protocol.groups:
        for remedy in remedies:
            if remedy.attribute == group[0]:
                remedy.add_group(group)
    for remedy in remedies:
        yield from remedy.rows


class _Remedy:
    """Collects one scorer's figures before and after its scores are equalised over one attribute.

    Before and after, the same share of all images is discarded. That is 20%, the last of
    ``AUDITED_SHARES``. If the user gave a stored quality threshold for this scorer, it is the share
    that this threshold discards.

    Attributes:
        rows: The row of the whole set's AUC_N, followed by those that ``add_group`` adds.
    """

    def __init__(self, trial: Trial, scorer: str, attribute: str, settings: CurveSettings) -> None:
        self.trial = trial
        self.attribute = attribute
        protocol = trial.protocol
        rating = trial.system.ratings[scorer]
        group_numbers = protocol.counted_group_numbers(attribute)
        before = rating.quality
        after = equalised_scores(before, group_numbers, protocol.person, settings.seed)
        share = rating.calibrated_share(protocol.counted)
        if share is None:
            share = AUDITED_SHARES[-1]
        self.kept_before = before >= discard_threshold(before[protocol.counted], share)
        self.kept_after = after >= discard_threshold(after[protocol.counted], share)
        self.keys = trial.key_columns((attribute, EVERYONE[1]), scorer=scorer) | {"discard": share}
        self.rows = [self.keys | _auc_n_change(trial, before, after, settings)]

    def add_group(self, group: Group) -> None:
        """Adds the rows of one group's discard rate and error rates."""
        before = group_outcomes(self.trial, group, self.kept_before)
        after = group_outcomes(self.trial, group, self.kept_after)
        for measure in ("discarded", "fnmr", "total_failure"):
            values = {"measure": measure, "before": before[measure], "after": after[measure]}
            self.rows.append(self.keys | {"group": group[1]} | values)


def _auc_n_change(
    trial: Trial, scores_before: np.ndarray, scores_after: np.ndarray, settings: CurveSettings
) -> Row:
    """Returns the whole set's AUC_N under both sets of scores, with an interval for its change.

    A study may draw its curves in several ways, and up to several discarded shares. Only the first
    of each is used here. Both AUC_N values are computed in each bootstrap resample, and the
    interval is that of their difference. Without same-person pairs or a match threshold, the row
    has no values.
    """
    comparisons = trial.comparisons[EVERYONE]
    if not len(comparisons.mated) or np.isnan(trial.threshold):
        return {"measure": "auc_n"}
    # A plain bootstrap overstates how much pairs of two people vary. Damping corrects that.
    damped = resampling.with_damping(comparisons, settings.operating_point.fmr)
    calculators = [CurveCalculator(damped, scores_before), CurveCalculator(damped, scores_after)]
    convention, limit = settings.areas[0]

    def auc_n_before_and_after(weights: np.ndarray | None) -> list[float]:
        return [
            calculator.curve(convention, settings.operating_point, weights, limit).auc_n(limit)
            for calculator in calculators
        ]

    before, after = auc_n_before_and_after(None)
    draws = resampling.bootstrap(
        auc_n_before_and_after, damped.person, settings.resamples, settings.seed
    ).reshape(-1, 2)
    if not supports_interval(comparisons, trial.threshold):  # too few people have an error
        draws[:] = np.nan
    low, high = resampling.percentile_interval(draws[:, 1] - draws[:, 0], after - before)
    return {
        "measure": "auc_n",
        "before": before,
        "after": after,
        "change_low": low,
        "change_high": high,
    }
