"""Measures whose images a scorer discards, and what then becomes of each group's error rates.

A *scorer* gives each face image a quality score, and images below a *quality threshold* are
discarded. That threshold is raised in *steps*, to discard 0%, 5%, 10% and so on of all images. An
*attribute*, such as sex, divides the images into *groups*, such as women and men. The same
threshold applies to every group. Each row of the table ``fairness`` gives one ``measure``, such as
a group's discard rate at one step.

A face recogniser compares pairs of *samples*. A sample is an image or, in a few data sets, a set of
images. A pair *matches* if its similarity is above the *match threshold*. There are two errors:

- The FMR (false match rate) is the share of pairs of different people that match.
- The FNMR (false non-match rate) is the share of *mated* pairs, which show one person, that do not.

A ``Trial`` holds one recogniser's pairs with their similarities, and its match ``threshold``. The
trial's ``protocol`` has each sample's person and groups. A ``Rating`` holds one scorer's scores.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.metrics import bias
from fiqa_lab.metrics.resampling import share_interval
from fiqa_lab.metrics.support import MIN_PAIRS
from fiqa_lab.studies.audit.gaps import AuditedThreshold, quality_thresholds
from fiqa_lab.studies.evidence import Rating
from fiqa_lab.studies.measures.verification import Trial
from fiqa_lab.studies.schema import Row

#: The shares of all images to discard: 0, 0.05, ..., 0.5.
DISCARD_STEPS = np.arange(11) / 20
#: The measures of how far the groups' distributions of scores differ.
SCORE_MEASURES = ("sqfr", "sqfr_median", "sqfr_lwm", "csqfr", "mdg")


def group_outcomes(trial: Trial, group: Group, kept: np.ndarray) -> dict[str, float]:
    """Returns a group's rates when only the samples that ``kept`` marks remain.

    Returns:
        The share of the group's samples that is ``discarded``, the ``fmr`` and ``fnmr`` of what
        remains, and ``total_failure``. That is the share of all the group's mated pairs that end
        without a match, whether an image was discarded, had no face, or was not recognised.
    """
    mated = trial.comparisons[group].mated
    fmr, fnmr = trial.error_rates(group, kept)
    # ``a`` and ``b`` are the indices of each pair's two samples.
    passed = kept[mated.a] & kept[mated.b] & (mated.similarity > np.float64(trial.threshold))
    planned = trial.protocol.count_mated_pairs(group)  # includes pairs that could not be compared
    has_enough_pairs = planned >= MIN_PAIRS and not np.isnan(trial.threshold)
    return {
        "discarded": float(np.mean(~kept[trial.protocol.groups[group]])),
        "fmr": fmr,
        "fnmr": fnmr,
        "total_failure": 1 - passed.sum() / planned if has_enough_pairs else np.nan,
    }


def discard_steps(rating: Rating, counted: np.ndarray) -> list[AuditedThreshold]:
    """Returns each step's quality threshold, by rising share of images to discard.

    The shares are ``DISCARD_STEPS``. If the user gave a stored quality threshold (a calibration),
    it is one more step, even if it discards one of those shares exactly.

    Args:
        counted: Marks the samples from whose scores the thresholds are computed. It leaves out
            duplicates, for instance.
    """
    steps = quality_thresholds(rating, counted, DISCARD_STEPS)
    return sorted(steps, key=lambda step: step.columns["discard"])


def fairness_rows(trial: Trial, scorer: str, outcomes: Mapping[Group, pd.DataFrame]) -> list[Row]:
    """Returns one scorer's rows of the table ``fairness``.

    The table also has rows with a test of significance. Those are not made here, but in
    ``curves.py`` and ``error_ratios.py`` of ``studies/measures``.

    Args:
        scorer: The scorer's name.
        outcomes: For each group, a table with one row for each step of discarding, as
            ``group_outcomes`` gives it.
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
    """Makes one scorer's rows of the table. It takes the arguments of ``fairness_rows``.

    Attributes:
        steps: The quality threshold of each step.
        kept: Marks the samples that each step keeps, ``[steps, samples]``.
        percentile: Each sample's score as a percentile, from 0 to 100.
    """

    def __init__(self, trial: Trial, scorer: str, outcomes: Mapping[Group, pd.DataFrame]) -> None:
        self.trial = trial
        self.protocol = trial.protocol
        self.scorer = scorer
        self.outcomes = outcomes
        rating = trial.system.ratings[scorer]
        counted = self.protocol.counted
        self.steps = discard_steps(rating, counted)
        self.kept = ~np.array([step.discarded for step in self.steps])
        # The measures of `_score_fairness` need scores that are not negative, so they get
        # percentiles. An image without a score ranks lowest.
        ranks = rankdata(np.nan_to_num(rating.quality[counted], nan=-np.inf))
        self.percentile = np.zeros(len(counted))
        self.percentile[counted] = 100 * ranks / counted.sum()

    def group_rows(self, group: Group) -> Iterator[Row]:
        """Yields one group's discard rate, its share of failed images, and its error rates."""
        members = self.protocol.groups[group]
        discarded = ~self.kept[:, members].T  # [members, steps]
        # The 95% confidence interval of the discard rate at each step.
        low, high = share_interval(discarded, self.protocol.person[members])
        yield from self._step_rows(group, "discarded", value=discarded.mean(0), low=low, high=high)
        # The first step aims to discard nothing, so it drops only the images that failed.
        failed = {"value": discarded[:, 0].mean(), "low": low[0], "high": high[0]}
        yield self._key_columns(group, "failed_share") | failed
        for measure in ("fmr", "fnmr", "total_failure"):
            values = self.outcomes[group][measure].to_numpy()
            yield from self._step_rows(group, measure, value=values)

    def share_rows(self, groups: list[Group]) -> Iterator[Row]:
        """Yields each group's share of the images that are kept, at each step.

        For instance, women may make up 50% of the images at first, and 45% after discarding.
        """
        members = [self.protocol.groups[group] for group in groups]
        for group, shares in zip(groups, bias.group_proportions(self.kept, members), strict=True):
            yield from self._step_rows(group, "share", value=shares)

    def across_group_rows(self, attribute: str, groups: list[Group]) -> Iterator[Row]:
        """Yields the measures that sum up, in one number, how unequal an attribute's groups are.

        Small groups are left out. Otherwise, one or two people could decide the whole figure.
        """
        members = self.protocol.groups
        people = {group: len(np.unique(self.protocol.person[members[group]])) for group in groups}
        large = [group for group in groups if people[group] >= bias.MIN_PEOPLE]
        small = ", ".join(group[1] for group in groups if people[group] < bias.MIN_PEOPLE)
        reason = f"leaves out groups of under {bias.MIN_PEOPLE} people: {small}" if small else ""
        all_groups = (attribute, EVERYONE[1])  # such as ("sex", "all")

        percentiles = [self.percentile[members[group]] for group in large]
        for measure, value in _score_fairness(percentiles).items():
            yield self._key_columns(all_groups, measure) | {"value": value, "reason": reason}

        rates = np.array([self.outcomes[group][["discarded", "fmr", "fnmr"]] for group in large])
        # The result is [steps, 3 rates, groups], even if there are no large groups.
        rates_by_step = rates.reshape(-1, len(self.steps), 3).transpose(1, 2, 0)
        # The Gini coefficient is 0 if the groups' discard rates are equal, and grows as they
        # differ. The draft of the standard ISO/IEC 29794-1 calls it fta_dd. `error_inequity` adds
        # three measures of how much the groups' error rates differ.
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
        keys = self._key_columns(group, measure)
        for number, step in enumerate(self.steps):
            yield keys | step.share_columns | {name: columns[name][number] for name in columns}


def _score_fairness(scores_by_group: list[np.ndarray]) -> dict[str, float]:
    """Returns five measures of how far the groups' quality scores differ, from Dörsch et al.

    - ``sqfr``, the sample quality fairness rate, is 1 minus the Gini coefficient (a measure of
      inequality) of the groups' mean scores. It is 1 if all the means are equal, and lower the more
      they differ.
    - ``sqfr_median`` takes medians in place of means.
    - ``sqfr_lwm`` takes means that give low scores more weight.
    - ``csqfr`` is ``sqfr`` cubed, which makes small differences easier to see.
    - ``mdg``, the mean discard gap, is the highest of the groups' discard rates minus the lowest,
      averaged over all quality thresholds. Here 0 is fair.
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
