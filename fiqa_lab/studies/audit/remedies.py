"""Measures what it would cost to discard equal shares of all groups of people.

A *scorer* gives each face image a quality score, and the lowest are discarded. An *attribute*, such
as sex, divides the images into *groups*, such as female and male. If a scorer discards some group
significantly more often, a *remedy* is tried: each group's scores are shifted, so that all groups
have the same distribution of scores.

The cost is the change in AUC_N. Image pairs are discarded one after another, the lowest-quality
first, until a limit (a fifth, by default). AUC_N is a face recogniser's average error rate during
that process, divided by its error rate at the start. So 1 is no help, and lower is better.

Three objects hold the data:

- A *system* has what one recogniser and all the scorers gave for each image.
- The *protocol* has each image's person and groups, and says which pairs of images to compare.
- A *trial* has a system, the protocol, and the recogniser's similarity for those pairs.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.metrics import resampling
from fiqa_lab.metrics.bias import MIN_PEOPLE, why_auc_n_is_unsupported
from fiqa_lab.metrics.erc import CurveCalculator
from fiqa_lab.metrics.multiple_testing import SIGNIFICANT
from fiqa_lab.metrics.quantiles import QuantileRepair
from fiqa_lab.metrics.targets import nearest_threshold
from fiqa_lab.studies.audit.fairness import group_outcomes
from fiqa_lab.studies.audit.gaps import AuditedThreshold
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

    Testing the shifts on the people that they were fitted on would overstate how well they work. So
    the people are split into folds, and each fold gets the shifts that were fitted on the other
    folds. An image keeps its score if it has no group, or if its group is too small to fit.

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
    system: System,
    protocol: StudyProtocol,
    thresholds: Sequence[AuditedThreshold],
    gap_tables: Tables,
    settings: CurveSettings,
) -> Iterator[Row]:
    """Yields the rows of the table ``remedies`` for one recogniser and aligner.

    Args:
        thresholds: The system's quality thresholds. A scorer's remedy is measured at the threshold
            of its calibration or, if it has none, at the one that discards 20%.
        gap_tables: Holds ``gaps`` and ``trends``, which test whether groups are discarded at
            different rates. A remedy is tried for each scorer and attribute that has a significant
            row in either.
    """
    scorers_and_attributes: list[tuple[str, str]] = []
    for name in ("gaps", "trends"):
        significant = where(gap_tables[name], verdict=SIGNIFICANT, **system.key_columns)
        scorers_and_attributes += zip(significant["scorer"], significant["attribute"], strict=True)
    if not scorers_and_attributes:
        return
    trial = Trial.run(system, protocol)
    # A scorer's calibration comes after its other thresholds, and so replaces the default here.
    by_scorer = {
        threshold.columns["scorer"]: threshold for threshold in thresholds if threshold.is_main
    }
    remedies = [
        _Remedy(trial, by_scorer[scorer], attribute, settings)
        for scorer, attribute in dict.fromkeys(scorers_and_attributes)  # each once, in order
    ]
    # `trial` caches the pairs of only one group at a time, so groups are the outer loop.
    for group in protocol.groups:
        attribute, _ = group  # a group is a pair such as ("sex", "female")
        for remedy in remedies:
            if remedy.attribute == attribute:
                remedy.add_group(group)
    for remedy in remedies:
        yield from remedy.rows


class _Remedy:
    """Collects one scorer's figures before and after its scores are equalised over one attribute.

    Args:
        threshold: The scorer's quality threshold. The equalised scores get a threshold of their
            own, which discards the same share of all images as this one really does, or as nearly
            as tied scores allow.

    Attributes:
        rows: The row of the whole set's AUC_N, followed by those that ``add_group`` adds.
    """

    def __init__(
        self, trial: Trial, threshold: AuditedThreshold, attribute: str, settings: CurveSettings
    ) -> None:
        self.trial = trial
        self.attribute = attribute
        protocol = trial.protocol
        scorer = threshold.columns["scorer"]
        # The "counted" images are those that count in discard rates, which duplicates do not.
        group_numbers = protocol.counted_group_numbers(attribute)
        before = trial.system.ratings[scorer].quality
        after = equalised_scores(before, group_numbers, protocol.person, settings.seed)
        share = threshold.columns["achieved"]
        # Shifting the scores does not help an image that breaks a rule.
        eligible = np.where(threshold.breaks.any_rule, np.nan, after) if threshold.breaks else after
        # `nearest_threshold` always keeps the best image, which a calibration need not do.
        lowest_kept = nearest_threshold(eligible[protocol.counted], share) if share < 1 else np.inf
        self.kept_before = ~threshold.discarded
        self.kept_after = eligible >= lowest_kept
        all_groups = (attribute, EVERYONE[1])  # such as ("sex", "all")
        self.keys = trial.key_columns(all_groups, scorer=scorer)
        self.keys |= {key: threshold.columns[key] for key in ("set_by", "discard")}
        self.rows = [self.keys | _auc_n_change(trial, before, after, settings)]

    def add_group(self, group: Group) -> None:
        """Adds the rows of one group's discard rate and error rates."""
        before = group_outcomes(self.trial, group, self.kept_before)
        after = group_outcomes(self.trial, group, self.kept_after)
        _, group_name = group
        for measure in ("discarded", "fnmr", "total_failure"):
            values = {"measure": measure, "before": before[measure], "after": after[measure]}
            self.rows.append(self.keys | {"group": group_name} | values)


def _auc_n_change(
    trial: Trial, scores_before: np.ndarray, scores_after: np.ndarray, settings: CurveSettings
) -> Row:
    """Returns the whole set's AUC_N under both sets of scores, with an interval for its change.

    A study may compute AUC_N by several conventions, and up to several limits. Only its first
    convention and limit are used here. The confidence interval comes from a bootstrap, which draws
    the people again many times, and computes the change in each such resample. If there are no
    same-person pairs, or no similarity threshold for a match could be set, the row has no values.
    """
    comparisons = trial.comparisons[EVERYONE]
    if not len(comparisons.mated) or np.isnan(trial.threshold):
        return {"measure": "auc_n"}
    # A pair of two different people is weighted by how often each of them is drawn. Such weights
    # vary too much, which would widen the interval. Damping pulls them towards 1.
    damped = resampling.with_damping(comparisons, settings.operating_point.fmr)
    calculators = [CurveCalculator(damped, scores_before), CurveCalculator(damped, scores_after)]
    convention, limit = settings.areas[0]

    def auc_n_before_and_after(weights: np.ndarray | None) -> list[float]:
        return [
            calculator.curve(convention, settings.operating_point, weights, limit).auc_n(limit)
            for calculator in calculators
        ]

    before, after = auc_n_before_and_after(None)  # no weights: the real data, not a resample
    if why_auc_n_is_unsupported(comparisons, settings.operating_point):  # too little data to test
        return {"measure": "auc_n", "before": before, "after": after}
    draws = resampling.bootstrap(
        auc_n_before_and_after, damped.person, settings.resamples, settings.seed
    ).reshape(-1, 2)
    low, high = resampling.percentile_interval(draws[:, 1] - draws[:, 0], after - before)
    return {
        "measure": "auc_n",
        "before": before,
        "after": after,
        "change_low": low,
        "change_high": high,
    }
