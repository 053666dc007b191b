"""Tests many claims at once, so that the chance of even one false finding stays at 5%.

A *claim* is a statement such as "scorer A differs from scorer B". Of twenty false claims that are
tested separately, one on average would look significant by chance. Romano and Wolf's step-down
max-T method corrects for that:

1. Each claim has a *statistic*, such as its difference divided by its standard error.
2. Many random *draws* show what all the statistics would be if no claim were true (the null
   hypothesis). They come from shuffling labels, or from the bootstrap, which resamples the people.
3. Take the strongest claim, whose observed statistic is, say, 3.1. Its corrected p-value is the
   share of draws in which *any* claim's statistic reaches 3.1.
4. That claim is set aside, and step 3 is repeated with the rest.

A claim's *critical value* is the size that its statistic must exceed to be significant. Confidence
intervals are built from the critical values, and so agree with the p-values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy  # Its subpackages are slow to import, and are imported when they are first used.

#: A claim is statistically significant if its corrected p-value is at most this.
SIGNIFICANCE_LEVEL = 0.05

#: The verdicts on a claim, as they stand in the result tables.
SIGNIFICANT = "shown"  # statistically significant
NOT_SIGNIFICANT = "not shown either way"  # not significant, and not known to be small
WITHIN_MARGIN = "within margin"  # known to be too small to matter

#: An estimate can be NaN or infinite in some bootstrap resamples. It is tested only if it is finite
#: in at least this many of them, and in at least this share of them.
MIN_DEFINED_RESAMPLES = 20
MIN_DEFINED_SHARE = 0.9
#: Shuffled statistics that spread less than this differ from 0 only by rounding errors.
LEAST_SHUFFLED_SPREAD = 1e-3


def step_down(
    observed: np.ndarray, null: np.ndarray, share: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each claim's corrected p-value and its critical value, both ``[claims]``.

    A statistic exceeds its critical value exactly when its p-value is at most
    ``SIGNIFICANCE_LEVEL``. The critical values are NaN if there are too few draws to reach so small
    a p-value.

    Args:
        observed: Each claim's test statistic, where larger is stronger evidence, ``[claims]``. A
            claim whose statistic is NaN takes no part, and both its results are NaN.
        null: The same statistics as drawn under the null hypothesis, ``[draws, claims]``.
        share: The share of ``SIGNIFICANCE_LEVEL`` that these claims may use, if others use the
            rest. The p-values are divided by it.

    Example:
        >>> null = np.tile(np.linspace(0, 2, 99)[:, None], 2)
        >>> p_values, _ = step_down(np.array([3.0, 1.5]), null)
        >>> p_values.tolist()
        [0.01, 0.26]
    """
    p_values = np.full(len(observed), np.nan)
    critical = np.full(len(observed), np.nan)
    strongest_first = np.argsort(-observed)[: np.count_nonzero(~np.isnan(observed))]
    if not (len(strongest_first) and len(null)):
        return p_values, critical
    # Step k tests the claim with the index strongest_first[k]. null_maxima[d, k] is the largest
    # statistic in draw d among that claim and all weaker ones.
    null_weakest_first = np.nan_to_num(null[:, strongest_first[::-1]])
    null_maxima = np.maximum.accumulate(null_weakest_first, axis=1)[:, ::-1]
    draws_as_large = (null_maxima >= observed[strongest_first]).sum(0)
    # The observed data count as one more draw. No claim gets a lower p-value than a stronger one.
    draws = round(share * (len(null) + 1), 9)  # so that a p-value of just 0.05 is not 0.0500...1
    p_values[strongest_first] = np.maximum.accumulate((1 + draws_as_large) / draws).clip(max=1)

    # With 99 draws, a step's critical value is the 5th largest of its 99 maxima. The 1e-9 is there
    # in case a rounding error makes the product 4.999..., which ``int`` would cut to 4.
    critical_rank = int(SIGNIFICANCE_LEVEL * draws + 1e-9)
    if critical_rank:
        # Testing stops at the first claim that is not significant. All weaker claims get the same
        # critical value as that one. Equally strong claims are tested in the same step.
        rising = -observed[strongest_first]
        all_steps = np.searchsorted(rising, rising)
        stopping_step = np.count_nonzero(p_values <= SIGNIFICANCE_LEVEL)
        steps = np.minimum(all_steps, stopping_step)
        critical[strongest_first] = np.sort(null_maxima, axis=0)[-critical_rank, steps]
    return p_values, critical


class Statistics(NamedTuple):
    """The test statistics of some claims about groups, in standard errors.

    Attributes:
        observed: Under the true group labels, ``[claims]``. NaN marks a claim that is not tested.
        shuffled: Under shuffled labels, ``[shuffles, claims]``.
    """

    observed: np.ndarray
    shuffled: np.ndarray

    def widened(self) -> "Statistics":
        """Returns these statistics, with shuffles that vary at least as much as a standard normal.

        Shuffles are an exact picture of chance only if people are interchangeable. They are not if
        one group has more images of each person, and the shuffles can then vary too little. So a
        claim's shuffled values are scaled up if their mean square is below 1.
        """
        shuffled = np.nan_to_num(self.shuffled)
        if not len(shuffled):
            return self
        spread = np.sqrt((shuffled**2).mean(0))
        return self._replace(shuffled=shuffled / spread.clip(LEAST_SHUFFLED_SPREAD, 1))


class Significance(NamedTuple):
    """The corrected results of some claims, each ``[claims]``.

    Attributes:
        p_value: The p-value.
        critical: How many standard errors a statistic must exceed to be significant.
    """

    p_value: np.ndarray
    critical: np.ndarray

    def at_least_normal(self, observed: np.ndarray) -> "Significance":
        """Returns these results, made at least as strict as a single two-sided z-test.

        If only one image is discarded, all shuffles give nearly the same statistic. A weak observed
        one, ``[claims]``, could then exceed them all, just because its group has few images.
        """
        return Significance(
            np.maximum(self.p_value, 2 * scipy.stats.norm.sf(observed)),
            np.maximum(self.critical, scipy.stats.norm.isf(SIGNIFICANCE_LEVEL / 2)),
        )


def correct_together(tests: Sequence[Statistics], share: float = 1) -> list[Significance]:
    """Returns each test's results, corrected for the number of claims in all the tests.

    Args:
        share: The share of ``SIGNIFICANCE_LEVEL`` that these tests may use.
    """
    if not tests:
        return []
    observed = np.concatenate([test.observed for test in tests])
    shuffled = np.hstack([test.shuffled for test in tests])
    p_values, critical = step_down(observed, shuffled, share)
    boundaries = np.cumsum([len(test.observed) for test in tests])[:-1]
    return list(map(Significance, np.split(p_values, boundaries), np.split(critical, boundaries)))


def agreeing_interval(
    p: np.ndarray, low: np.ndarray, high: np.ndarray, no_effect: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the intervals, so that each includes ``no_effect`` if its claim is not significant.

    In a small sample, a statistic often equals its critical value. The interval then ends exactly
    at ``no_effect``, and a rounding error could otherwise put that end on the wrong side.

    Args:
        p: The corrected p-values.
        no_effect: The value that means no difference: 0 for a difference, and 1 for a ratio.
    """
    significant = p <= SIGNIFICANCE_LEVEL
    return (
        np.where(significant, low, np.minimum(low, no_effect)),
        np.where(significant, high, np.maximum(high, no_effect)),
    )


def verdicts(
    p: np.ndarray, low: np.ndarray, high: np.ndarray, margin: tuple[float, float]
) -> np.ndarray:
    """Returns each claim's verdict: ``WITHIN_MARGIN``, ``SIGNIFICANT`` or ``NOT_SIGNIFICANT``.

    A difference whose confidence interval lies wholly inside the margin is too small to matter, so
    its verdict is ``WITHIN_MARGIN`` even if it is statistically significant.

    Args:
        p: The corrected p-values.
        low: The low ends of the confidence intervals.
        high: The high ends of the confidence intervals.
        margin: The lowest and the highest difference that count as too small to matter, such as
            ``(-0.01, 0.01)``.
    """
    inside_margin = (low >= margin[0]) & (high <= margin[1])
    return np.select(
        [inside_margin, p <= SIGNIFICANCE_LEVEL], [WITHIN_MARGIN, SIGNIFICANT], NOT_SIGNIFICANT
    )


@dataclass
class Claims:
    """The result of testing, all at once, whether each of several estimates differs from 0.

    Attributes:
        low: The low end of each estimate's confidence interval, ``[claims]``.
        high: The high end of each estimate's confidence interval, ``[claims]``.
        p_value: Each corrected p-value, or NaN if the claim cannot be tested, ``[claims]``.
    """

    low: np.ndarray
    high: np.ndarray
    p_value: np.ndarray

    @classmethod
    def from_resamples(
        cls, estimates: np.ndarray, draws: np.ndarray, least_spread: float = 1e-9
    ) -> "Claims":
        """Tests whether each estimate differs from 0, using its spread over bootstrap resamples.

        Args:
            estimates: The observed values, such as differences between scorers, ``[claims]``.
            draws: The same values in each resample, ``[resamples, claims]``.
            least_spread: A lower limit on each estimate's standard error. Two nearly equal scorers
                give the same result in most resamples, so their standard error is tiny. In the few
                other resamples, their statistic would be huge, and would raise every other claim's
                critical value.
        """
        draws = np.where(np.isfinite(draws), draws, np.nan)
        needed = max(MIN_DEFINED_RESAMPLES, MIN_DEFINED_SHARE * len(draws))
        testable = np.isfinite(draws).sum(0) >= needed
        error = np.full(len(estimates), np.nan)
        if testable.any():
            error[testable] = np.nanstd(draws[:, testable], axis=0, ddof=1)
        error = np.maximum(error, least_spread)
        # The draws scatter around the estimate. Subtracting the estimate centres them on 0, which
        # is how estimates would scatter if the true value were 0.
        p_values, critical = step_down(abs(estimates) / error, abs(draws - estimates) / error)
        reach = critical * error
        low, high = agreeing_interval(p_values, estimates - reach, estimates + reach, no_effect=0)
        return cls(low, high, p_values)
