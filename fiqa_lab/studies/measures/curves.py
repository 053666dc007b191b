"""Each scorer's curves and areas, overall and per group, with intervals and tests of the gaps."""

from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
import pandas as pd

from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.metrics import bias, resampling, support
from fiqa_lab.metrics.erc import Rejection, best_pauc
from fiqa_lab.metrics.families import NOT_SHOWN
from fiqa_lab.metrics.verification import OperatingPoint
from fiqa_lab.studies.audit.fairness import fairness_rows, kept_at_each_share, outcomes
from fiqa_lab.studies.differences import Estimate
from fiqa_lab.studies.measures.verification import Row, Trial
from fiqa_lab.studies.protocol import Protocol, within_labels

AREA = ["recognizer", "aligner", "scorer", "convention", "limit"]
THOUSANDTHS = np.arange(1001) / 1000


@dataclass
class Settings:
    operating: OperatingPoint
    conventions: list[str]
    limits: list[float]
    resamples: int
    shuffles: int
    seed: int
    thin_group_curves: bool = False

    @classmethod
    def of(cls, protocol: Protocol) -> "Settings":
        erc, seed = protocol.options.erc, protocol.options.seed
        conventions, limits = list(map(str, erc.convention)), erc.limits
        return cls(protocol.operating, conventions, limits, erc.resamples, erc.shuffles, seed)

    @property
    def areas(self) -> list[tuple[str, float]]:
        return list(product(self.conventions, self.limits))

    def auc_n(self, rejection: Rejection, weights: np.ndarray | None = None) -> list[float]:
        """One value for each of ``areas``."""
        curves = rejection.curves(self.conventions, self.operating, weights, max(self.limits))
        return [curves[convention].auc_n(limit) for convention, limit in self.areas]

    def both_areas(self, rejection: Rejection, weights: np.ndarray) -> np.ndarray:
        """AUC_N and pAUC for each of ``areas``."""
        curves = rejection.curves(self.conventions, self.operating, weights, max(self.limits))
        return np.array([(curves[c].auc_n(to), curves[c].pauc(to)) for c, to in self.areas])


@dataclass
class Measured:
    """Some of one scorer's rows of the tables, and what the tests across scorers need.

    Attributes:
        shuffled: For each test of R_B at an equal start, its rows and its statistics.
    """

    summary: list[Row] = field(default_factory=list)
    points: list[pd.DataFrame] = field(default_factory=list)
    resamples: list[pd.DataFrame] = field(default_factory=list)
    fairness: list[Row] = field(default_factory=list)
    estimates: list[Estimate] = field(default_factory=list)
    shuffled: list[tuple[list[Row], np.ndarray]] = field(default_factory=list)


@dataclass
class GroupFigures:
    """All that one scorer's tables need of one group's pairs, so that those can be let go.

    Attributes:
        areas: The group's curves, its rows of the summary, and their resamples.
        outcomes: Its rates at the common threshold, with a row for each share discarded.
        at_equal_start: Its AUC_N for each limit, when it starts at the overall FNMR.
        no_equal_start: Why it has no such AUC_N, or nothing if it has.
    """

    areas: Measured
    outcomes: pd.DataFrame
    at_equal_start: list[float]
    no_equal_start: str


class Curves:
    """Measures one scorer in one trial: first each group, and then the groups side by side."""

    def __init__(self, trial: Trial, scorer: str, settings: Settings) -> None:
        self.trial, self.scorer, self.settings = trial, scorer, settings
        self.rating = trial.system.ratings[scorer]
        # A harder start alone raises R_B, so groups are also compared at the overall FNMR.
        self.start = trial.rates(EVERYONE)[1]
        level = OperatingPoint(starting_fnmr=self.start)
        self.equal_start = replace(settings, operating=level, conventions=["fixed"])

    def measure_group(self, group: Group) -> GroupFigures:
        """The only step that reads a group's pairs."""
        comparisons = self.trial.comparisons[group]
        _, kept = kept_at_each_share(self.rating, self.trial.protocol.counted)
        rates = pd.DataFrame([outcomes(self.trial, group, left) for left in kept])
        if len(comparisons.mated) and np.isnan(self.start):
            reason = "there is no overall FNMR to start from"
        else:
            reason = bias.too_few(comparisons, self.equal_start.operating)
        at_equal_start = []
        if group != EVERYONE and not reason:
            at_equal_start = self.equal_start.auc_n(Rejection(comparisons, self.rating.quality))
        return GroupFigures(self._measure_areas(group), rates, at_equal_start, reason)

    def add_relative_bias(self, figures: dict[Group, GroupFigures]) -> None:
        """Fills in R_B in the groups' rows of the summary."""
        for attribute in self.trial.protocol.attributes:
            summaries = (figures[group].areas.summary for group in self.trial.groups_of(attribute))
            for area in zip(*summaries, strict=True):
                r_b = bias.relative_bias(np.array([row["auc_n"] for row in area]))
                for row, value in zip(area, r_b, strict=True):
                    row["r_b"] = value

    def measure_fairness(self, figures: dict[Group, GroupFigures]) -> Measured:
        """The scorer's rows of ``fairness.csv``, which set the groups side by side."""
        found = Measured()
        for attribute in self.trial.protocol.attributes:
            own = {group: figures[group] for group in self.trial.groups_of(attribute)}
            self._add_equal_start(found, own)
        rates = {group: each.outcomes for group, each in figures.items()}
        found.fairness += fairness_rows(self.trial, self.scorer, rates)
        return found

    def _measure_areas(self, group: Group) -> Measured:
        settings, comparisons = self.settings, self.trial.comparisons[group]
        rating = self.rating
        threshold = settings.operating.threshold(comparisons)
        errors = np.count_nonzero(comparisons.mated.similarity <= np.float64(threshold))
        rates = support.whole_set_rates if group == EVERYONE else support.supported_rates
        fnmr0 = rates(comparisons, threshold, settings.operating)[1]
        reason = bias.too_few(comparisons, settings.operating)
        defined = not reason or (group == EVERYONE and errors > 0)
        if not np.isfinite(rating.quality[comparisons.members]).any() and defined:
            defined, reason = False, "no image has a score"
        rows: list[Row] = [
            self.trial.keys(group, scorer=self.scorer, convention=convention)
            | {"limit": limit, **rating.origin, "threshold": threshold}
            | {"mated": len(comparisons.mated), "errors": np.nan if np.isnan(threshold) else errors}
            | {"fnmr0": fnmr0}
            | dict.fromkeys(("pauc", "auc_n", "auc_n_low", "auc_n_high", "auc_n_best"), np.nan)
            | {"r_b": np.nan, "p_value": np.nan, "reason": reason}
            | dict.fromkeys(("gain_low", "gain_high", "gain_p_value"), np.nan)
            | {"gain_verdict": NOT_SHOWN if group == EVERYONE else ""}
            | {"pauc_low": np.nan, "pauc_high": np.nan}
            for convention, limit in settings.areas
        ]
        found = Measured(summary=rows)
        if not defined:
            return found

        rejection = Rejection(
            resampling.damped(comparisons, settings.operating.fmr), rating.quality
        )
        curves = rejection.curves(settings.conventions, settings.operating)
        for convention, curve in curves.items():
            keys = self.trial.keys(group, scorer=self.scorer, convention=convention)
            points = pd.DataFrame(
                keys | {"discard": curve.discard, "fnmr": curve.fnmr, "mated": curve.mated}
            )
            if settings.thin_group_curves and curve.steps and group != EVERYONE:
                points = points.iloc[np.unique(curve.step_at(THOUSANDTHS))]
            found.points.append(points)
        draws = resampling.bootstrap(
            lambda weights: settings.both_areas(rejection, weights),
            comparisons.person,
            settings.resamples,
            settings.seed,
        ).reshape(-1, len(rows), 2)
        if not bias.supports_interval(comparisons, threshold):
            draws[:] = np.nan
        for row, (column, paucs) in zip(rows, draws.transpose(1, 2, 0), strict=True):
            curve, limit = curves[row["convention"]], row["limit"]
            row |= {"pauc": curve.pauc(limit), "auc_n": curve.auc_n(limit)}
            if np.isnan(row["auc_n"]):
                unfit = settings.operating.starting_fnmr is not None
                row["reason"] = "refitting needs an FMR" if unfit else "too few pairs at this limit"
                continue
            row["auc_n_low"], row["auc_n_high"] = resampling.interval(column, row["auc_n"])
            row["pauc_low"], row["pauc_high"] = resampling.interval(paucs, row["pauc"])
            found.estimates.append(Estimate(row, column))
            if group == EVERYONE:
                drawn = {"resample": np.arange(len(column)), "auc_n": column, "pauc": paucs}
                found.resamples.append(pd.DataFrame({k: row[k] for k in AREA} | drawn))
            if curve.steps:  # the bound assumes that the threshold stays put
                row["auc_n_best"] = best_pauc(fnmr0, limit) / (fnmr0 * limit)
        return found

    def _shuffled_gaps(self, groups: list[Group]) -> np.ndarray:
        """The largest R_B at an equal start under true and shuffled labels, [labellings, areas]."""
        trial, settings = self.trial, self.equal_start
        labels = trial.protocol.group_numbers(groups)
        # True and shuffled labels must draw on the same pairs, so the test uses the overall list.
        pooled = Rejection(within_labels(trial.comparisons[EVERYONE], labels), self.rating.quality)
        return resampling.shuffled_gaps(
            lambda weights: settings.auc_n(pooled, weights),
            trial.protocol.person,
            labels,
            settings.shuffles,
            settings.seed,
        )

    def _add_equal_start(self, found: Measured, figures: dict[Group, GroupFigures]) -> None:
        """Adds R_B at an equal start, and its test, for the groups of one attribute."""
        limits = self.settings.limits
        groups = [group for group, each in figures.items() if not each.no_equal_start]
        rows = {
            (group, limit): self.trial.keys(group, scorer=self.scorer)
            | {"measure": "r_b_equal_start", "limit": limit, "reason": each.no_equal_start}
            for (group, each), limit in product(figures.items(), limits)
        }
        found.fairness += rows.values()
        if len(groups) < 2:
            for key in product(groups, limits):
                rows[key]["reason"] = "no second group is defined"
            return
        values = np.array([figures[group].at_equal_start for group in groups])
        r_b = np.apply_along_axis(bias.relative_bias, 0, values)
        statistics = np.where(np.isfinite(r_b).any(0), self._shuffled_gaps(groups), np.nan)
        for area, limit in enumerate(limits):
            for group, value in zip(groups, r_b[:, area], strict=True):
                rows[group, limit]["value"] = value
            found.shuffled.append(([rows[g, limit] for g in groups], statistics[:, area]))
