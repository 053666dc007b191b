"""Measures whose images a scorer discards, and what then becomes of each group's error rates.

One quality threshold serves all groups of people, and so does the recogniser's match threshold. The
FMR (false match rate) is the share of pairs of different people that match. The FNMR (false
non-match rate) is the share of *mated* pairs, which show one person, that do not. Each row of the
table ``fairness`` holds one ``measure``.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.metrics import bias
from fiqa_lab.metrics.resampling import share_interval
from fiqa_lab.metrics.support import MIN_PAIRS
from fiqa_lab.metrics.targets import discard_threshold
from fiqa_lab.studies.evidence import Rating
from fiqa_lab.studies.measures.verification import Trial
from fiqa_lab.studies.schema import Row

#: The shares of all images to discard: 0, 0.05, ..., 0.5.
DISCARD_STEPS = np.arange(11) / 20
#: The measures of how far the groups' distributions of scores differ.
SCORE_MEASURES = ("sqfr", "sqfr_median", "sqfr_lwm", "csqfr", "mdg")


def group_outcomes(trial: Trial, group: Group, kept: np.ndarray) -> dict[str, float]:
    """Returns a group's rates when only the samples that ``kept`` marks remain.

    They are the share of its samples ``discarded``, its ``fmr`` and ``fnmr``, and its
    ``total_failure``: the share of its mated pairs that lose an image or else fail to match.
    """
    mated = trial.comparisons[group].mated
    fmr, fnmr = trial.error_rates(group, kept)
    passed = kept[mated.a] & kept[mated.b] & (mated.similarity > np.float64(trial.threshold))
    planned = trial.protocol.count_mated_pairs(group)  # with those that could not be compared
    has_enough_pairs = planned >= MIN_PAIRS and not np.isnan(trial.threshold)
    return {
        "discarded": float(np.mean(~kept[trial.protocol.groups[group]])),
        "fmr": fmr,
        "fnmr": fnmr,
        "total_failure": 1 - passed.sum() / planned if has_enough_pairs else np.nan,
    }


def discard_steps(rating: Rating, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the shares of images to discard, ``[steps]``, and what is kept, ``[steps, samples]``.

    The shares are ``DISCARD_STEPS``, and that of any calibrated threshold. A sample without a score
    is never kept, as in the command ``score``.

    Args:
        counted: Marks the samples of which the shares are taken.
    """
    shares = DISCARD_STEPS
    calibrated_share = rating.calibrated_share(counted)
    if calibrated_share is not None:
        shares = np.union1d(shares, calibrated_share)
    quality = rating.quality
    kept = [quality >= discard_threshold(quality[counted], share) for share in shares]
    return shares, np.array(kept)


def fairness_rows(trial: Trial, scorer: str, outcomes: Mapping[Group, pd.DataFrame]) -> list[Row]:
    """Returns a scorer's rows of the table ``fairness``, apart from those that need a test.

    Args:
        outcomes: For each group, its ``group_outcomes`` with a row for each of ``discard_steps``.
    """
    maker = _FairnessRowMaker(trial, scorer, outcomes)
    rows: list[Row] = []
    for group in trial.protocol.groups:
        rows += maker.group_rows(group)
    for attribute in trial.protocol.attributes:
        groups = trial.groups_of(attribute)
        if groups:
            rows += maker.share_rows(groups)
            rows += maker.across_group_rows(attribute, groups)
    return rows


class _FairnessRowMaker:
    """Holds what one scorer's rows have in common. The arguments are those of ``fairness_rows``."""

    def __init__(self, trial: Trial, scorer: str, outcomes: Mapping[Group, pd.DataFrame]) -> None:
        self.trial = trial
        self.protocol = trial.protocol
        self.scorer = scorer
        self.outcomes = outcomes
        rating = trial.system.ratings[scorer]
        counted = self.protocol.counted
        self.target_shares, self.kept = discard_steps(rating, counted)
        # Tied scores and failed images can make the share achieved differ from the target.
        self.achieved_shares = np.mean(~self.kept[:, counted], axis=1)
        # Percentiles stand in for the scores, which can be negative. A failed image ranks lowest.
        ranks = rankdata(np.nan_to_num(rating.quality[counted], nan=-np.inf))
        self.percentile = np.zeros(len(counted))
        self.percentile[counted] = 100 * ranks / counted.sum()

    def group_rows(self, group: Group) -> Iterator[Row]:
        """Yields one group's discard rate, its share of failed images, and its error rates."""
        members = self.protocol.groups[group]
        discarded = ~self.kept[:, members].T  # [members, steps]
        low, high = share_interval(discarded, self.protocol.person[members])
        yield from self._step_rows(group, "discarded", value=discarded.mean(0), low=low, high=high)
        # The first step aims to discard nothing, so it drops only the images that failed.
        failed = {"value": discarded[:, 0].mean(), "low": low[0], "high": high[0]}
        yield self._key_columns(group, "failed_share") | failed
        for measure in ("fmr", "fnmr", "total_failure"):
            values = self.outcomes[group][measure].to_numpy()
            yield from self._step_rows(group, measure, value=values)

    def share_rows(self, groups: list[Group]) -> Iterator[Row]:
        """Yields each group's share of the images that are kept, among an attribute's groups."""
        members = [self.protocol.groups[group] for group in groups]
        for group, shares in zip(groups, bias.group_proportions(self.kept, members), strict=True):
            yield from self._step_rows(group, "share", value=shares)

    def across_group_rows(self, attribute: str, groups: list[Group]) -> Iterator[Row]:
        """Yields the measures that sum up, in one number, how unequal an attribute's groups are.

        Small groups are left out, or one or two people would set the figure for a whole attribute.
        """
        members = self.protocol.groups
        people = {group: len(np.unique(self.protocol.person[members[group]])) for group in groups}
        large = [group for group in groups if people[group] >= bias.MIN_PEOPLE]
        small = ", ".join(group[1] for group in groups if people[group] < bias.MIN_PEOPLE)
        reason = f"leaves out groups of under {bias.MIN_PEOPLE} people: {small}" if small else ""
        all_groups = (attribute, EVERYONE[1])

        percentiles = [self.percentile[members[group]] for group in large]
        for measure, value in _score_fairness(percentiles).items():
            yield self._key_columns(all_groups, measure) | {"value": value, "reason": reason}

        rates = np.array([self.outcomes[group][["discarded", "fmr", "fnmr"]] for group in large])
        # The result is [steps, 3 rates, groups], even if there are no large groups.
        rates_by_step = rates.reshape(-1, len(self.target_shares), 3).transpose(1, 2, 0)
        # fta_dd is the Gini coefficient of the discard rates, from the draft of ISO/IEC 29794-1.
        inequalities = pd.DataFrame(
            {"fta_dd": bias.gini(discarded)} | bias.error_inequity(fmr, fnmr)
            for discarded, fmr, fnmr in rates_by_step
        )
        for name, values in inequalities.items():
            for row in self._step_rows(all_groups, str(name), value=values.to_numpy()):
                yield row | {"reason": reason}

    def _key_columns(self, group: Group, measure: str) -> Row:
        return self.trial.key_columns(group, scorer=self.scorer, measure=measure)

    def _step_rows(self, group: Group, measure: str, **columns: np.ndarray) -> Iterator[Row]:
        """Yields a measure's row at each step of discarding. Each column is ``[steps]``."""
        columns |= {"discard": self.target_shares, "achieved": self.achieved_shares}
        keys = self._key_columns(group, measure)
        for step in range(len(self.target_shares)):
            yield keys | {name: column[step] for name, column in columns.items()}


def _score_fairness(scores_by_group: list[np.ndarray]) -> dict[str, float]:
    """Returns Dörsch et al.'s measures of how far the groups' scores differ.

    The sample quality fairness rate (SQFR, 1 is fair) compares the groups' means, their medians,
    or their means with more weight on low scores. CSQFR is the first of these cubed. The mean
    discard gap (MDG, 0 is fair) averages the largest gap in discard rates over all thresholds.
    """
    if len(scores_by_group) < 2:
        return dict.fromkeys(SCORE_MEASURES, np.nan)
    by_mean = bias.sqfr([scores.mean() for scores in scores_by_group])
    return {
        "sqfr": by_mean,
        "sqfr_median": bias.sqfr([float(np.median(scores)) for scores in scores_by_group]),
        "sqfr_lwm": bias.sqfr(bias.low_weighted_means(scores_by_group)),
        "csqfr": by_mean**3,
        "mdg": bias.mean_discard_gap(scores_by_group),
    }
