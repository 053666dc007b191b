"""Each scorer's curves and areas, overall and per group, with intervals and tests of the gaps."""

from dataclasses import dataclass, field
from itertools import product

import numpy as np
import pandas as pd

from fiqa_lab.data.population import EVERYONE, Group
from fiqa_lab.metrics import bias, resampling
from fiqa_lab.metrics.erc import Rejection, best_pauc
from fiqa_lab.metrics.families import NOT_SHOWN
from fiqa_lab.metrics.verification import OperatingPoint
from fiqa_lab.studies.differences import Estimate
from fiqa_lab.studies.fairness import fairness_rows
from fiqa_lab.studies.protocol import Protocol, within_labels
from fiqa_lab.studies.verification import Row, Trial

AREA = ["recognizer", "aligner", "scorer", "convention", "limit"]


@dataclass
class Settings:
    operating: OperatingPoint
    conventions: list[str]
    limits: list[float]
    resamples: int
    shuffles: int
    seed: int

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
    """One scorer's rows of the tables, and what the tests across scorers need.

    Attributes:
        shuffled: For each test of R_B at an equal start, its rows and its statistics.
    """

    summary: list[Row] = field(default_factory=list)
    points: list[pd.DataFrame] = field(default_factory=list)
    resamples: list[pd.DataFrame] = field(default_factory=list)
    fairness: list[Row] = field(default_factory=list)
    estimates: list[Estimate] = field(default_factory=list)
    shuffled: list[tuple[list[Row], np.ndarray]] = field(default_factory=list)


class Curves:
    """Measures one scorer in one trial."""

    def __init__(self, trial: Trial, scorer: str, settings: Settings) -> None:
        self.trial, self.scorer, self.settings = trial, scorer, settings
        self.rating, self.found = trial.system.ratings[scorer], Measured()

    def measure(self) -> Measured:
        rows = {group: self._measure_group(group) for group in self.trial.comparisons}
        for attribute in self.trial.protocol.attributes:
            for area in zip(*map(rows.get, self.trial.groups_of(attribute)), strict=True):
                r_b = bias.relative_bias(np.array([row["auc_n"] for row in area]))
                for row, value in zip(area, r_b, strict=True):
                    row["r_b"] = value
            self._measure_equal_start(attribute)
        self.found.summary = [row for group_rows in rows.values() for row in group_rows]
        self.found.fairness += fairness_rows(self.trial, self.scorer)
        return self.found

    def _measure_group(self, group: Group) -> list[Row]:
        settings, comparisons = self.settings, self.trial.comparisons[group]
        rating = self.rating
        threshold = settings.operating.threshold(comparisons)
        errors = np.count_nonzero(comparisons.mated.similarity <= np.float64(threshold))
        fnmr0 = comparisons.rates(threshold)[1]
        reason = bias.too_few(comparisons, settings.operating)
        defined = not reason or (group == EVERYONE and errors > 0)
        if not np.isfinite(rating.quality[comparisons.members]).any() and defined:
            defined, reason = False, "no image has a score"
        rows: list[Row] = [
            self.trial.keys(group, scorer=self.scorer, convention=convention)
            | {"limit": limit, **rating.origin, "threshold": threshold}
            | {"mated": len(comparisons.mated), "errors": errors, "fnmr0": fnmr0}
            | dict.fromkeys(("pauc", "auc_n", "auc_n_low", "auc_n_high", "auc_n_best"), np.nan)
            | {"r_b": np.nan, "p_value": np.nan, "reason": reason}
            | dict.fromkeys(("gain_low", "gain_high", "gain_p_value"), np.nan)
            | {"gain_verdict": NOT_SHOWN if group == EVERYONE else ""}
            | {"pauc_low": np.nan, "pauc_high": np.nan}
            for convention, limit in settings.areas
        ]
        if not defined:
            return rows

        rejection = Rejection(
            resampling.damped(comparisons, settings.operating.fmr), rating.quality
        )
        curves = rejection.curves(settings.conventions, settings.operating)
        for convention, curve in curves.items():
            keys = self.trial.keys(group, scorer=self.scorer, convention=convention)
            self.found.points.append(
                pd.DataFrame(
                    keys | {"discard": curve.discard, "fnmr": curve.fnmr, "mated": curve.mated}
                )
            )
        draws = resampling.bootstrap(
            lambda weights: settings.both_areas(rejection, weights),
            comparisons.person,
            settings.resamples,
            settings.seed,
        ).reshape(-1, len(rows), 2)
        for row, (column, paucs) in zip(rows, draws.transpose(1, 2, 0), strict=True):
            curve, limit = curves[row["convention"]], row["limit"]
            row |= {"pauc": curve.pauc(limit), "auc_n": curve.auc_n(limit)}
            if np.isnan(row["auc_n"]):
                unfit = settings.operating.starting_fnmr is not None
                row["reason"] = "refitting needs an FMR" if unfit else "no pairs left at this limit"
                continue
            row["auc_n_low"], row["auc_n_high"] = resampling.interval(column, row["auc_n"])
            row["pauc_low"], row["pauc_high"] = resampling.interval(paucs, row["pauc"])
            self.found.estimates.append(Estimate(row, column))
            if group == EVERYONE:
                drawn = {"resample": np.arange(len(column)), "auc_n": column, "pauc": paucs}
                self.found.resamples.append(pd.DataFrame({k: row[k] for k in AREA} | drawn))
            if curve.steps:  # the bound assumes that the threshold stays put
                row["auc_n_best"] = best_pauc(fnmr0, limit) / (fnmr0 * limit)
        return rows

    def _gaps(self, groups: list[Group], settings: Settings) -> tuple[np.ndarray, np.ndarray]:
        """R_B as [groups, areas], and the largest under true and shuffled labels."""
        trial, quality = self.trial, self.rating.quality
        values = [settings.auc_n(Rejection(trial.comparisons[g], quality)) for g in groups]
        labels = trial.protocol.group_numbers(groups)
        # True and shuffled labels must draw on the same pairs, so the test uses the overall list.
        pooled = Rejection(within_labels(trial.comparisons[EVERYONE], labels), quality)
        statistics = resampling.shuffled_gaps(
            lambda weights: settings.auc_n(pooled, weights),
            trial.protocol.person,
            labels,
            settings.shuffles,
            settings.seed,
        )
        r_b = np.apply_along_axis(bias.relative_bias, 0, np.array(values))
        return r_b, np.where(np.isfinite(r_b).any(0), statistics, np.nan)

    def _measure_equal_start(self, attribute: str) -> None:
        """R_B again with every group at the overall FNMR, since a harder start alone raises it."""
        trial, own = self.trial, self.settings
        start = trial.comparisons[EVERYONE].rates(trial.threshold)[1]
        level = OperatingPoint(starting_fnmr=start)
        reasons = {g: bias.too_few(trial.comparisons[g], level) for g in trial.groups_of(attribute)}
        groups = [group for group, reason in reasons.items() if not reason]
        rows = {
            (group, limit): trial.keys(group, scorer=self.scorer)
            | {"measure": "r_b_equal_start", "limit": limit, "reason": reason}
            for (group, reason), limit in product(reasons.items(), own.limits)
        }
        self.found.fairness += rows.values()
        if len(groups) < 2:
            for key in product(groups, own.limits):
                rows[key]["reason"] = "no second group is defined"
            return
        settings = Settings(level, ["fixed"], own.limits, 0, own.shuffles, own.seed)
        r_b, statistics = self._gaps(groups, settings)
        for area, limit in enumerate(own.limits):
            for group, value in zip(groups, r_b[:, area], strict=True):
                rows[group, limit]["value"] = value
            self.found.shuffled.append(([rows[g, limit] for g in groups], statistics[:, area]))
