"""Turns the tables of a study (one run of ``eval``) into the MLflow metrics of one scorer.

A scorer (a face quality method) discards the images that it rates worst. The study measures the
errors that remain for a system: a recogniser (a face recognition network) with an aligner (which
crops the faces). Only the few numbers that people compare between runs become metrics. The terms
are:

- FNMR is the share of pairs of one person that the recogniser fails to match, and FMR is the share
  of pairs of two people that it matches.
- The error curve (``erc``) is the FNMR against the share discarded. A *normalised* curve is divided
  by its starting value.
- A *convention* is a way to compute it. ``fixed`` sets the recogniser's match threshold once.
  ``refit`` sets it again after each step of discarding, to hold the FMR steady. Both count the
  share of pairs discarded. ``images`` is like ``refit``, but counts the share of images.
- Image pairs are discarded one after another, the lowest-quality first, up to a *limit* (by default
  a fifth of them). AUC_N is the average FNMR during that process, divided by the FNMR at the start.
  So 1 means that discarding did not help, and 0.6 that errors were 40% lower on average.
  pAUC is the plain area under the error curve, up to the limit.
- A study may use several conventions and limits. The *headline* AUC_N uses the first of each, and
  covers all people.
- An attribute, such as sex, divides people into groups, such as women. The attribute ``all`` means
  everyone. R_B says how much less the scorer helps a group than the group that it helps most. It is
  the group's AUC_N divided by the lowest AUC_N of any group, minus 1.
- A *calibration* is a quality threshold that the user brought. The study's own thresholds each
  discard a round share of the images. A metric's name says which of these it holds for.

A curve is logged as a metric with many steps. MLflow's steps are integers, so the step is the share
discarded in thousandths: step 200 means 20%.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from fiqa_lab.report.figures import curve_of
from fiqa_lab.report.study_report import StudyReport
from fiqa_lab.report.system_results import DEFAULT_DISCARD, SystemResults
from fiqa_lab.store.names import metric_name
from fiqa_lab.store.tracking import MlflowRun
from fiqa_lab.studies.audit.gaps import SET_BY_CALIBRATION, SET_BY_SHARE
from fiqa_lab.studies.results import where

#: The step at which everything is discarded.
FULL_STEP = 1000
#: The steps of an error curve: every 1% up to 95%. The file ``erc.csv`` has the exact curves.
FINE_STEPS = np.arange(0, 951, 10)
#: The steps for the conventions that are computed only at every 5%.
COARSE_STEPS = FINE_STEPS[::5]
#: The distance between the steps of a normalised curve: 0.5%.
NORMALISED_STEP = 5
#: The columns of the table ``summary`` that are logged for each group, and for everyone.
GROUP_AREA_COLUMNS = ("auc_n", "auc_n_low", "auc_n_high", "pauc", "r_b")
OVERALL_AREA_COLUMNS = (*GROUP_AREA_COLUMNS, "pauc_low", "pauc_high")
#: The measures in the table ``fairness`` that show how each group would fare in real use, with the
#: same thresholds for everyone: its share of discarded images, and its error rates.
DEPLOYED_MEASURES = ("discarded", "fmr", "fnmr")
#: The quality thresholds at which those measures are logged as single numbers. Each has the words
#: that name its metrics, and the values that select its rows.
REPORTED_THRESHOLDS: dict[tuple[str, ...], dict[str, object]] = {
    ("at_calibration",): {"set_by": SET_BY_CALIBRATION},
    ("at_discard", f"{DEFAULT_DISCARD:g}"): {"set_by": SET_BY_SHARE, "discard": DEFAULT_DISCARD},
}
GROUP_PREFIX = "by_"


class MetricPoint(NamedTuple):
    """One value of an MLflow metric. A metric that is no curve has only the step 0."""

    name: str
    value: float
    step: int = 0


def log_metrics(run: MlflowRun, report: StudyReport, system: SystemResults, scorer: str) -> None:
    """Logs the metrics of one scorer, tested with one recogniser and aligner, into a run.

    MLflow lists metrics in the order of logging. So the headline AUC_N comes first, then its curve,
    then the other numbers about everyone, and then those about groups.

    Args:
        report: Supplies any metrics that only this kind of study has.
    """
    headline, *others = _single_values(system, scorer)
    for name, value in report.extra_metrics(system.recognizer, system.aligner, scorer):
        others.append(MetricPoint(name, value))
    run.log_metrics([headline])
    run.log_metrics(_normalised_curves(system, scorer))
    run.log_metrics(sorted(others, key=lambda point: point.name.startswith(GROUP_PREFIX)))
    run.log_curves(_whole_curves(system, scorer), end=FULL_STEP)


def _name_for_group(row: pd.Series, *words: object) -> str:
    """Joins words into a metric's name, after the row's group unless the row is about everyone.

    Examples are ``auc_n/fixed/0.2`` and ``by_sex/female/auc_n/fixed/0.2``.
    """
    if row["attribute"] == "all":
        return metric_name(*words)
    return metric_name(f"{GROUP_PREFIX}{row['attribute']}", row["group"], *words)


def _single_values(system: SystemResults, scorer: str) -> Iterator[MetricPoint]:
    """Yields the metrics that are not curves, starting with the headline AUC_N.

    They are, in order:

    - the areas under the error curves;
    - the system's errors before any discarding, and the number of unusable images;
    - the quality threshold and the ``DEPLOYED_MEASURES``, when 20% of the images are discarded and
      at any calibration;
    - each group's share of discarded images, divided by the other groups' share;
    - how far each group's mean score lies above the other groups', which needs no threshold.
    """
    for _, row in system.rows("summary", scorer=scorer).iterrows():
        columns = OVERALL_AREA_COLUMNS if row["attribute"] == "all" else GROUP_AREA_COLUMNS
        for column in columns:
            name = _name_for_group(row, column, row["convention"], f"{row['limit']:g}")
            yield MetricPoint(name, row[column])
    for column in ("fmr", "fnmr", "accuracy", "failed"):
        yield MetricPoint(column, system.overall[column])
    thresholds = system.rows("thresholds", scorer=scorer)
    for words, selection in REPORTED_THRESHOLDS.items():
        for threshold in where(thresholds, **selection)["threshold"]:
            yield MetricPoint(metric_name(*words, "quality_threshold"), threshold)
        for _, row in where(_deployed_rows(system, scorer), **selection).iterrows():
            yield MetricPoint(_name_for_group(row, *words, row["measure"]), row["value"])
    for _, row in system.rows("gaps", scorer=scorer).iterrows():
        # The metric's name ends in "calibration" for a quality threshold that the user stored, and
        # otherwise in the share that the threshold discards, such as "0.2".
        threshold = "calibration" if row["set_by"] == SET_BY_CALIBRATION else f"{row['discard']:g}"
        yield MetricPoint(_name_for_group(row, "discard_ratio", threshold), row["ratio"])
    for _, row in system.rows("score_gaps", scorer=scorer).iterrows():
        yield MetricPoint(_name_for_group(row, "score_shift_sd"), row["shift_sd"])


def _deployed_rows(system: SystemResults, scorer: str) -> pd.DataFrame:
    rows = system.rows("fairness", scorer=scorer)
    return rows[rows["measure"].isin(DEPLOYED_MEASURES)]


def _normalised_curves(system: SystemResults, scorer: str) -> Iterator[MetricPoint]:
    """Yields the points of one normalised error curve for each convention, over all people.

    MLflow's tables show a curve's last point as its value. So the curve stops at the limit, and
    ``erc_normalised/fixed/0.2`` shows the value at 20% discarded, as its name suggests.
    """
    limit = system.rows("summary", scorer=scorer)["limit"].iloc[0]
    last_step = FULL_STEP * limit
    # These are evenly spaced, and end exactly at the limit.
    steps = np.unique(np.append(np.arange(0, last_step, NORMALISED_STEP), last_step).round())
    points = system.rows("erc", scorer=scorer, attribute="all")
    for convention, rows in points.groupby("convention", sort=False):
        curve = curve_of(rows)
        starting_fnmr = curve.fnmr[0]
        if starting_fnmr > 0:
            fnmr = curve.fnmr_at(steps / FULL_STEP)
            if np.isfinite(fnmr).all():
                name = metric_name("erc_normalised", convention, f"{limit:g}")
                yield from _curve_points(name, fnmr / starting_fnmr, steps)


def _whole_curves(system: SystemResults, scorer: str) -> Iterator[MetricPoint]:
    """Yields each group's error curves, and its ``DEPLOYED_MEASURES`` at each share discarded."""
    points = system.rows("erc", scorer=scorer)
    for (convention, _, _), rows in points.groupby(["convention", "attribute", "group"]):
        steps = FINE_STEPS if convention == "fixed" else COARSE_STEPS
        name = _name_for_group(rows.iloc[0], "erc", convention)
        yield from _curve_points(name, curve_of(rows).fnmr_at(steps / FULL_STEP), steps)
    for _, row in where(_deployed_rows(system, scorer), set_by=SET_BY_SHARE).iterrows():
        name = _name_for_group(row, "deployed", row["measure"])
        yield MetricPoint(name, row["value"], round(FULL_STEP * row["discard"]))


def _curve_points(name: str, values: np.ndarray, steps: np.ndarray) -> list[MetricPoint]:
    return [MetricPoint(name, value, step) for value, step in zip(values, steps, strict=True)]
