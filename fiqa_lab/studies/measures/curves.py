"""Measures each scorer's error-versus-reject curves and their areas, overall and for each group.

A face recogniser matches two images if their similarity is above the *match threshold*. Its FNMR
(false non-match rate) is the share of same-person, or *mated*, pairs that do not match. A *scorer*
gives each image a quality score. Its curve shows the FNMR as more and more of the lowest-scored
images are discarded, with their pairs.

An *attribute*, such as sex, divides the images into *groups*, such as female. A *trial* holds one
recogniser's compared pairs, for the whole data set and for each group. A *rating* is one scorer's
scores. The results become rows in the tables of a *study*, which is one run of ``eval``.

- A *convention* is a rule for drawing the curve. ``fixed`` sets the match threshold once. ``refit``
  sets it again after every 5% of the pairs is discarded, and ``images`` after every 5% of the
  images.
- *pAUC* is the area under the curve up to a *limit* on the discarded share, such as a fifth.
- *AUC_N* is the average FNMR while discarding up to that limit, divided by the FNMR at the start.
  So 1 means that discarding did not help, and 0.6 that errors were 40% lower on average.
- *R_B*, the relative bias, is a group's AUC_N over the best group's, less one. With AUC_N values of
  0.5 and 0.6, the two groups' R_B are 0 and 0.2.

A group that starts with more errors gets a higher R_B even from a perfect scorer. Discarding a
fifth of the pairs can remove all the errors at an FNMR of 2%, but only half of them at 40%. So R_B
is also measured *at an equal start*: each group's match threshold is set so that its curve starts
at the whole set's FNMR.
"""

from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
import pandas as pd

from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.metrics import bias, resampling, support
from fiqa_lab.metrics.comparisons import Comparisons
from fiqa_lab.metrics.erc import Curve, CurveCalculator, best_pauc
from fiqa_lab.metrics.multiple_testing import NOT_SIGNIFICANT
from fiqa_lab.metrics.verification import OperatingPoint
from fiqa_lab.studies.audit.fairness import discard_steps, fairness_rows, group_outcomes
from fiqa_lab.studies.audit.simulated import simulated_attributes
from fiqa_lab.studies.measures.differences import AreaEstimate
from fiqa_lab.studies.measures.verification import Trial
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.schema import Row

#: The columns of the table ``resamples`` that say which area was resampled.
RESAMPLE_KEYS = ("recognizer", "aligner", "scorer", "convention", "limit")
#: To save space, a group's curve may be stored at only these discarded shares.
THOUSANDTHS = np.arange(1001) / 1000


@dataclass
class CurveSettings:
    """How a study draws its curves and judges their uncertainty.

    Attributes:
        operating_point: The rule that sets the match threshold: a target for the FMR (the share of
            different-person pairs that match), or for the starting FNMR.
        conventions: The rules by which the curves are drawn.
        limits: The discarded shares, from 0 to 1, up to which areas are taken.
        resamples: The number of bootstrap resamples of people, for confidence intervals.
        shuffles: The number of times that group labels are shuffled, for p-values.
        seed: Seeds the resamples and the shuffles.
        thin_group_curves: Whether to save space by storing a group's ``fixed`` curve only at the
            discarded shares 0, 0.001, 0.002 and so on.
    """

    operating_point: OperatingPoint
    conventions: list[str]
    limits: list[float]
    resamples: int
    shuffles: int
    seed: int
    thin_group_curves: bool

    @classmethod
    def from_protocol(cls, protocol: StudyProtocol, thin_group_curves: bool) -> "CurveSettings":
        """Returns the user's ``erc.*`` (error-versus-reject curve) settings for a study.

        Args:
            protocol: The study's plan, which holds all the user's settings.
        """
        erc = protocol.options.erc
        return cls(
            operating_point=protocol.operating_point,
            conventions=list(map(str, erc.convention)),
            limits=erc.limits,
            resamples=erc.resamples,
            shuffles=erc.shuffles,
            seed=protocol.options.seed,
            thin_group_curves=thin_group_curves,
        )

    @property
    def areas(self) -> list[tuple[str, float]]:
        """The areas to measure, as every combination of a convention and a limit."""
        return list(product(self.conventions, self.limits))

    def auc_n(self, calculator: CurveCalculator, weights: np.ndarray | None = None) -> list[float]:
        """Returns the AUC_N for each of ``areas``.

        Args:
            calculator: Draws the curves of one scorer on one set of pairs.
            weights: How many times each image counts, as in a resample. By default, once.
        """
        curves = calculator.curves(
            self.conventions, self.operating_point, weights, max(self.limits)
        )
        return [curves[convention].auc_n(limit) for convention, limit in self.areas]

    def auc_n_and_pauc(self, calculator: CurveCalculator, weights: np.ndarray) -> np.ndarray:
        """Returns AUC_N and pAUC as ``[areas, 2]``. The arguments are those of ``auc_n``."""
        curves = calculator.curves(
            self.conventions, self.operating_point, weights, max(self.limits)
        )
        return np.array(
            [
                (curves[convention].auc_n(limit), curves[convention].pauc(limit))
                for convention, limit in self.areas
            ]
        )

    def resampled_areas(self, calculator: CurveCalculator, threshold: float) -> np.ndarray:
        """Returns AUC_N and pAUC in each bootstrap resample of people, ``[resamples, areas, 2]``.

        All are NaN if too few people have an error at the match threshold ``threshold``.
        """
        comparisons = calculator.comparisons
        shape = (self.resamples, len(self.areas), 2)
        if not bias.supports_interval(comparisons, threshold):
            return np.full(shape, np.nan)
        return resampling.bootstrap(
            lambda weights: self.auc_n_and_pauc(calculator, weights),
            comparisons.person,
            self.resamples,
            self.seed,
        ).reshape(shape)


@dataclass
class GroupCurves:
    """One scorer's curves in one group, as rows of three tables that the study stores.

    The table ``erc`` has a row for each point of a curve. ``summary`` has a row for each *area*,
    which is the area under one convention's curve up to one limit. ``resamples`` has a row for each
    area in each bootstrap resample (a random draw of the people, with replacement).

    Attributes:
        estimates: For each area, its row of ``summary``. The AUC_N in each resample comes with it,
            for the significance tests that follow.
        points: The rows of ``erc``, with one frame for each convention.
        resamples: The rows of ``resamples``, with one frame for each area. They are stored only for
            the whole data set, so for any other group this is empty.
    """

    estimates: list[AreaEstimate] = field(default_factory=list)
    points: list[pd.DataFrame] = field(default_factory=list)
    resamples: list[pd.DataFrame] = field(default_factory=list)


@dataclass
class GroupFigures:
    """All the numbers that are measured on one group's pairs for one scorer.

    The pairs take much memory, and can be freed once these numbers exist.

    Attributes:
        curves: The group's curves and their areas.
        outcomes: What happens to the group as the whole data set loses its lowest-scored 0%, 5%,
            10% and so on, with a row for each of those steps. A row has the share of the group's
            own images that is lost, and the group's error rates at the whole set's match threshold.
        auc_n_at_equal_start: Its AUC_N for each limit, when it starts at the whole set's FNMR.
        why_no_equal_start: Why it has no such AUC_N, or an empty text if it has.
    """

    curves: GroupCurves
    outcomes: pd.DataFrame
    auc_n_at_equal_start: list[float]
    why_no_equal_start: str


@dataclass
class ShuffleTest:
    """The data for testing whether a scorer helps one attribute's groups unequally.

    Attributes:
        row_numbers: The rows that the test is about, as indexes into ``FairnessRows.rows``.
        statistics: How unequal the groups are, ``[1 + shuffles]``. The first value is for the true
            group labels. The others are for labels shuffled among people, and show what chance
            alone gives. Each starts as ``log(1 + the largest R_B at an equal start)``. All are then
            shifted and scaled alike, to have the median and the far tail of ``abs(z)`` for a
            standard normal ``z``. The study corrects its p-values for the number of tests by taking
            the largest statistic of many tests, so all need this common scale.
    """

    row_numbers: list[int]
    statistics: np.ndarray


@dataclass
class FairnessRows:
    """One scorer's rows of the table ``fairness``, with the data for testing some of them.

    The p-values are added later, since one correction for multiple testing covers all scorers.
    """

    rows: list[Row] = field(default_factory=list)
    tests: list[ShuffleTest] = field(default_factory=list)


class ScorerCurves:
    """Measures one scorer with one recogniser: first each group, and then the groups side by side.

    Args:
        trial: One recogniser's compared pairs. ``trial.system`` holds what was computed from the
            images, including each scorer's quality scores (``ratings``). ``trial.protocol`` says
            which person and which groups each image belongs to.
        scorer: The scorer's name in the results.
    """

    def __init__(self, trial: Trial, scorer: str, settings: CurveSettings) -> None:
        self.trial = trial
        self.scorer = scorer
        self.settings = settings
        self.rating = trial.system.ratings[scorer]
        _, self.overall_fnmr = trial.error_rates(EVERYONE)
        self.equal_start_settings = replace(
            settings,
            operating_point=OperatingPoint(starting_fnmr=self.overall_fnmr),
            conventions=["fixed"],
        )

    def measure_group(self, group: Group) -> GroupFigures:
        """Returns one group's curves, its errors as images are discarded, and equal-start AUC_N.

        The caller may then free this group's pairs, as the later steps use only these numbers.
        """
        comparisons = self.trial.comparisons[group]
        # The steps discard 0%, 5% and so on of the ``counted`` images, which leave out duplicates.
        steps = discard_steps(self.rating, self.trial.protocol.counted)
        outcomes = pd.DataFrame(
            [group_outcomes(self.trial, group, ~step.discarded) for step in steps]
        )
        if len(comparisons.mated) and np.isnan(self.overall_fnmr):
            reason = "there is no overall FNMR to start from"
        else:
            reason = bias.why_auc_n_is_unsupported(
                comparisons, self.equal_start_settings.operating_point
            )
        at_equal_start = []
        if group != EVERYONE and not reason:
            calculator = CurveCalculator(comparisons, self.rating.quality)
            at_equal_start = self.equal_start_settings.auc_n(calculator)
        return GroupFigures(self._measure_curves(group), outcomes, at_equal_start, reason)

    def add_relative_bias(self, figures: dict[Group, GroupFigures]) -> None:
        """Adds R_B to each group's summary rows, by comparing the groups of each attribute."""
        for attribute in self.trial.protocol.attributes:
            groups = self.trial.groups_of(attribute)
            by_group = [figures[group].curves.estimates for group in groups]
            for same_area in zip(*by_group, strict=True):
                auc_n = np.array([estimate.row["auc_n"] for estimate in same_area])
                for estimate, r_b in zip(same_area, bias.relative_bias(auc_n), strict=True):
                    estimate.row["r_b"] = r_b

    def measure_fairness(self, figures: dict[Group, GroupFigures]) -> FairnessRows:
        """Returns the scorer's rows of the table ``fairness``, given every group's figures."""
        fairness = FairnessRows()
        simulated = simulated_attributes(self.trial.protocol)
        for attribute in self.trial.protocol.attributes:
            of_attribute = {group: figures[group] for group in self.trial.groups_of(attribute)}
            self._add_equal_start(fairness, of_attribute, tested=attribute not in simulated)
        outcomes = {group: figures[group].outcomes for group in figures}
        fairness.rows += fairness_rows(self.trial, self.scorer, outcomes)
        return fairness

    def _measure_curves(self, group: Group) -> GroupCurves:
        """Draws a group's curves, and measures their areas with confidence intervals."""
        settings = self.settings
        comparisons = self.trial.comparisons[group]
        threshold = settings.operating_point.threshold(comparisons)
        rows, has_curves = self._starting_rows(group, threshold)
        if not has_curves:
            return GroupCurves([AreaEstimate(row, None) for row in rows])

        # The intervals come from bootstrap resamples, which draw the people with replacement. If
        # Ann is drawn twice and Bob three times, a pair of their images counts 2 * 3 = 6 times.
        # Such products make the number of false matches vary more than it would between real
        # samples of people, so the intervals would be too wide. `with_damping` only stores a
        # factor, which each resample later uses to pull the count of every different-person pair
        # towards 1.
        damped = resampling.with_damping(comparisons, settings.operating_point.fmr)
        calculator = CurveCalculator(damped, self.rating.quality)
        curves = calculator.curves(settings.conventions, settings.operating_point)
        measured = GroupCurves()
        for convention, curve in curves.items():
            measured.points.append(self._curve_points(group, convention, curve))
        draws = settings.resampled_areas(calculator, threshold)
        for row, (auc_n_draws, pauc_draws) in zip(rows, draws.transpose(1, 2, 0), strict=True):
            row |= self._area_columns(curves[row["convention"]], row, auc_n_draws, pauc_draws)
            if np.isnan(row["auc_n"]):
                measured.estimates.append(AreaEstimate(row, None))
                continue
            measured.estimates.append(AreaEstimate(row, auc_n_draws))
            if group == EVERYONE:
                measured.resamples.append(_resample_rows(row, auc_n_draws, pauc_draws))
        return measured

    def _starting_rows(self, group: Group, threshold: float) -> tuple[list[Row], bool]:
        """Describes a group before any discarding.

        Args:
            threshold: The match threshold at which the group's curves start. Each group has its
                own, which is set on that group's pairs alone.

        Returns:
            The group's rows of the table ``summary``, one for each area, with ``auc_n`` still NaN.
            The second value says whether the group has enough data for curves.
        """
        operating_point = self.settings.operating_point
        comparisons = self.trial.comparisons[group]
        errors = np.count_nonzero(comparisons.mated.similarity <= np.float64(threshold))
        # `whole_set_rates` and `supported_rates` both return the FMR and the FNMR. The second needs
        # more pairs, and gives NaN without them.
        rates = support.whole_set_rates if group == EVERYONE else support.supported_rates
        _, starting_fnmr = rates(comparisons, threshold, operating_point)
        reason = bias.why_auc_n_is_unsupported(comparisons, operating_point)
        # `reason` is empty if there is enough data, and curves are then drawn. There are two
        # exceptions. The whole set gets curves even with too little data, if it has any error at
        # all, and `reason` stays in its rows as a warning. And there are no curves without scores.
        has_curves = not reason or (group == EVERYONE and errors > 0)
        if has_curves and not np.isfinite(self.rating.quality[comparisons.members]).any():
            has_curves = False
            reason = "no image has a score"
        # `gain_verdict` says whether the scorer differs from discarding at random. That is tested
        # later, and only for the whole set, so NOT_SIGNIFICANT is a default until then.
        gain_verdict = NOT_SIGNIFICANT if group == EVERYONE else ""
        rows = [
            {
                **self.trial.key_columns(group, scorer=self.scorer, convention=convention),
                "limit": limit,
                **self.rating.input_columns,
                "threshold": threshold,
                "mated": len(comparisons.mated),
                "errors": np.nan if np.isnan(threshold) else errors,
                "fnmr0": starting_fnmr,
                "auc_n": np.nan,
                "reason": reason,
                "gain_verdict": gain_verdict,
            }
            for convention, limit in self.settings.areas
        ]
        return rows, bool(has_curves)

    def _curve_points(self, group: Group, convention: str, curve: Curve) -> pd.DataFrame:
        """Returns one curve's rows of the table ``erc``."""
        keys = self.trial.key_columns(group, scorer=self.scorer, convention=convention)
        points = pd.DataFrame(
            keys | {"discard": curve.discard, "fnmr": curve.fnmr, "mated": curve.mated}
        )
        # `curve.steps` is true only for the `fixed` convention, whose curve is a staircase.
        if self.settings.thin_group_curves and curve.steps and group != EVERYONE:
            return points.iloc[np.unique(curve.point_index_at(THOUSANDTHS))]
        return points

    def _area_columns(
        self, curve: Curve, row: Row, auc_n_draws: np.ndarray, pauc_draws: np.ndarray
    ) -> Row:
        """Returns a summary row's areas with their intervals, or the reason why it has none.

        Args:
            row: The row so far, which gives the limit and the starting FNMR.
            auc_n_draws: The AUC_N in each bootstrap resample.
            pauc_draws: The pAUC in each bootstrap resample.
        """
        limit = row["limit"]
        pauc = curve.pauc(limit)
        auc_n = curve.auc_n(limit)
        columns: Row = {"pauc": pauc, "auc_n": auc_n}
        if np.isnan(auc_n):
            # `refit` and `images` set the match threshold again to hold a target FMR. There is no
            # such target if the user gave a starting FNMR instead.
            lacks_fmr = self.settings.operating_point.starting_fnmr is not None
            reason = "refitting needs an FMR" if lacks_fmr else "too few pairs at this limit"
            return columns | {"reason": reason}
        columns["auc_n_low"], columns["auc_n_high"] = resampling.percentile_interval(
            auc_n_draws, auc_n
        )
        columns["pauc_low"], columns["pauc_high"] = resampling.percentile_interval(pauc_draws, pauc)
        # A bound on the best AUC_N that any scorer could reach is known only for the `fixed`
        # convention. `curve.steps` is true just for that one: its curve is a staircase, whereas the
        # other conventions join their points by straight lines.
        if curve.steps:
            columns["auc_n_best"] = best_pauc(row["fnmr0"], limit) / (row["fnmr0"] * limit)
        return columns

    def _add_equal_start(
        self, fairness: FairnessRows, figures: dict[Group, GroupFigures], tested: bool
    ) -> None:
        """Adds to ``fairness`` the R_B at an equal start of one attribute's groups.

        Each group gets a row for each limit, with either the value or the reason why it has none.

        Args:
            tested: Whether each limit also gets a ``ShuffleTest``, provided that at least two
                groups have an AUC_N to compare.
        """
        limits = self.settings.limits
        rows = {
            (group, limit): {
                **self.trial.key_columns(group, scorer=self.scorer),
                "measure": "r_b_equal_start",
                "limit": limit,
                "reason": figures[group].why_no_equal_start,
            }
            for group, limit in product(figures, limits)
        }
        # The index that each new row will have in `fairness.rows`, by its group and limit.
        row_number = {key: number for number, key in enumerate(rows, start=len(fairness.rows))}
        # `fairness.rows` and `rows` will share the same dictionaries, so what is written into
        # `rows` below also appears in `fairness.rows`.
        fairness.rows += rows.values()
        # The groups that have an AUC_N at an equal start. R_B needs two of them to compare.
        defined = [group for group in figures if not figures[group].why_no_equal_start]
        if len(defined) < 2:
            for key in product(defined, limits):
                rows[key]["reason"] = "no second group is defined"
            return
        auc_n = np.array([figures[group].auc_n_at_equal_start for group in defined])
        r_b = np.apply_along_axis(bias.relative_bias, 0, auc_n)  # [groups, limits]
        for key, value in zip(product(defined, limits), r_b.ravel(), strict=True):
            rows[key]["value"] = value
        if not tested:
            return
        limit_has_r_b = np.isfinite(r_b).any(0)  # a limit at which no group has one is not tested
        statistics = np.where(limit_has_r_b, self._shuffle_statistics(defined), np.nan)
        for column, limit in enumerate(limits):
            row_numbers = [row_number[group, limit] for group in defined]
            fairness.tests.append(ShuffleTest(row_numbers, statistics[:, column]))

    def _shuffle_statistics(self, groups: list[Group]) -> np.ndarray:
        """Returns the largest R_B among these groups, under the true and under shuffled labels.

        The shuffles show how large R_B gets by chance. The result is ``[1 + shuffles, limits]``,
        with the true labels in row 0. Its values are not R_B itself, but ``log(1 + R_B)``, shifted
        and scaled so that the statistics of different tests have a common scale.
        """
        protocol = self.trial.protocol
        settings = self.equal_start_settings
        # For each image, its group's index in `groups`, or -1 if it is in none or is not paired.
        group_numbers = protocol.paired_group_numbers(groups)
        # The trial has lists of pairs for the true groups, but none for those that a shuffle makes.
        # So every group, true or shuffled, picks its pairs out of the whole set's, through weights
        # that are 1 for its images and 0 for others.
        comparisons = _without_mates_across_groups(self.trial.comparisons[EVERYONE], group_numbers)
        calculator = CurveCalculator(comparisons, self.rating.quality)
        return resampling.shuffled_bias_statistics(
            lambda weights: settings.auc_n(calculator, weights),
            protocol.person,
            group_numbers,
            settings.shuffles,
            settings.seed,
        )


def _resample_rows(row: Row, auc_n_draws: np.ndarray, pauc_draws: np.ndarray) -> pd.DataFrame:
    """Returns the rows of the table ``resamples`` that belong to one summary row."""
    keys = {key: row[key] for key in RESAMPLE_KEYS}
    draws = {"resample": np.arange(len(auc_n_draws)), "auc_n": auc_n_draws, "pauc": pauc_draws}
    return pd.DataFrame(keys | draws)


def _without_mates_across_groups(
    comparisons: Comparisons, group_numbers: np.ndarray
) -> Comparisons:
    """Drops the mated pairs whose two images are in different groups, as they belong to neither.

    That happens if one person's images have different labels, such as two age bands.
    """
    mated = comparisons.mated
    return replace(comparisons, mated=mated[group_numbers[mated.a] == group_numbers[mated.b]])
