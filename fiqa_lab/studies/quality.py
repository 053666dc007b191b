"""Computes the tables that every study has, from recognisers' embeddings and scorers' scores.

A *study* measures how a face recogniser's errors fall as the images with the lowest quality scores
are discarded. That gives a *curve* for each scorer, on the whole data set and in each group of
people, such as women. The area under a curve sums it up.

A recogniser turns each face into a vector, its *embedding*. It *matches* two faces, or takes them
for one person, if their embeddings' similarity is above the *match threshold*.

- The *protocol* holds the images, their groups and the pairs of images to compare.
- A *system* is one recogniser with one way of cropping faces. It holds the embeddings, and a
  *rating* (the scores of all images) for each scorer.
- A *trial* holds the similarities that one system gives to the protocol's pairs.

``schema.py`` says what each column of the tables means.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from fiqa_lab.config.options import AuditOptions
from fiqa_lab.data.population import Group
from fiqa_lab.errors import first_few
from fiqa_lab.pipeline.photos import progress_bar
from fiqa_lab.studies.audit.gaps import AuditedThreshold, GapTests, audited_thresholds
from fiqa_lab.studies.audit.reasons import reason_rows
from fiqa_lab.studies.audit.remedies import remedy_rows
from fiqa_lab.studies.audit.score_gaps import audited_scores
from fiqa_lab.studies.audit.simulated import simulated_attributes
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.measures.curves import (
    CurveSettings,
    FairnessRows,
    GroupCurves,
    GroupFigures,
    ScorerCurves,
)
from fiqa_lab.studies.measures.differences import compare_areas
from fiqa_lab.studies.measures.error_ratios import ErrorRatio, tested_rows
from fiqa_lab.studies.measures.false_matches import fmr_ratios
from fiqa_lab.studies.measures.false_non_matches import fnmr_ratios
from fiqa_lab.studies.measures.verification import Trial, verification_row
from fiqa_lab.studies.pairs import protocol_tables
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.results import where
from fiqa_lab.studies.schema import Row, Tables, table_from_rows
from fiqa_lab.studies.workers import run_jobs

# A recogniser that does worse than either of these is probably given wrongly prepared faces.
LEAST_PLAUSIBLE_ACCURACY = 0.9
MOST_PLAUSIBLE_FNMR = 0.5  # the share of same-person pairs that it fails to match
#: What such a recogniser does, in words that can follow its name.
POOR_VERIFICATION = (
    f"fails to match over {MOST_PLAUSIBLE_FNMR:.0%} of the pairs that show one person, or decides "
    f"under {LEAST_PLAUSIBLE_ACCURACY:.0%} of all pairs correctly"
)
#: The match threshold is set so that a target share of different-person pairs match falsely. If
#: that share is fewer pairs than this, the threshold varies much from one sample to another.
STEADY_FALSE_MATCHES = 30
#: Scores are nearly constant if their middle 90% spans at most this share of their mean.
CONSTANT_SCORE_SPAN = 1e-4
PROGRESS_DELAY = 2  # seconds before a progress bar appears
#: ``erc.csv`` has a row for each point of each curve, and this many rows take about 20 MB. If the
#: groups' curves could have more, they are thinned to a point for every 0.1% that is discarded.
MOST_GROUP_POINTS = 250_000
THINNED_NOTE = (
    "The groups' error curves have too many points to store. So erc.csv gives each group's curve "
    "only at every 0.1% of its pairs discarded. The areas under the curves use every point."
)


@dataclass
class _Measurements:
    """Collects the measurements of all systems, so that their significance is tested together.

    Attributes:
        verification: Each group's error rates before any image is discarded.
        curves: Each scorer's curves in each group, with their areas.
        fairness: Each scorer's measures of unequal treatment, with the data for testing them.
        fmr_ratios: How discarding changes the rate at which different people are matched.
        fnmr_ratios: How it changes the rate at which two images of one person are not matched.
    """

    verification: list[Row] = field(default_factory=list)
    curves: list[GroupCurves] = field(default_factory=list)
    fairness: list[FairnessRows] = field(default_factory=list)
    fmr_ratios: list[ErrorRatio] = field(default_factory=list)
    fnmr_ratios: list[ErrorRatio] = field(default_factory=list)


def measure(systems: list[System], protocol: StudyProtocol, audit: AuditOptions) -> Tables:
    """Returns the tables that every study has, apart from ``scores``.

    - ``verification``: the recognisers' errors before any image is discarded.
    - ``erc``, ``summary`` and ``resamples``: the curves, their areas, and the areas in each
      bootstrap resample.
    - ``differences``: which scorers' or groups' areas differ significantly.
    - ``thresholds``: the quality thresholds at which each scorer is audited.
    - ``gaps`` and ``trends``: whether some groups' images are discarded more often than others'.
    - ``score_gaps``: whether some groups' images get lower scores than others'.
    - ``fairness``: each group's rates as images are discarded, and measures of their inequality.
    - ``reasons``: the faults, such as blur, for which each group's images are discarded.
    - ``remedies``: what it would cost to discard equal shares of all groups.
    - ``images``, and perhaps ``pairs`` and ``draws``: the images and pairs that were compared.
      ``draws`` describes the groups' random draws of pairs, if there are too many pairs to list.

    If a table would be too large and is shortened, a note that says so is added to ``protocol``.

    Args:
        protocol: The images' groups, and the pairs to compare.
        audit: The margins below which a difference is too small to matter.
    """
    settings = CurveSettings.from_protocol(protocol, _has_too_many_points(systems, protocol))
    if settings.thin_group_curves:
        protocol.notes.append(THINNED_NOTE)
    # Groups are compared at a few quality thresholds, such as the one that discards 10%.
    thresholds_by_system = [audited_thresholds(system, protocol) for system in systems]
    measured = _Measurements()
    for system, thresholds in zip(systems, thresholds_by_system, strict=True):
        _measure_system(measured, system, protocol, thresholds, settings)

    # Test the differences between areas. An "estimate" holds one area, and the row that reports it
    # in the table `summary`. The tests add columns to those rows.
    estimates = [estimate for curves in measured.curves for estimate in curves.estimates]
    differences, test_columns = compare_areas(
        estimates, audit.auc_margin, simulated_attributes(protocol)
    )
    summary = [estimate.row | test_columns.get(estimate, {}) for estimate in estimates]

    # Test whether groups differ in how often they are discarded, in their scores, and in their
    # curves. These tests run together, so that their p-values are corrected for their total number.
    all_thresholds = [threshold for thresholds in thresholds_by_system for threshold in thresholds]
    gap_tests = GapTests(
        protocol,
        all_thresholds,
        [scores for system in systems for scores in audited_scores(system, protocol)],
        audit,
        [test.statistics for fairness in measured.fairness for test in fairness.tests],
    )
    gap_tables = gap_tests.tables()
    fairness = _with_test_columns(measured.fairness, gap_tests.curve_test_columns())
    fairness += tested_rows(measured.fmr_ratios, settings, audit.margin)
    # Lowering the FNMR is what a scorer is for, so it has the same small margin as AUC_N.
    fairness += tested_rows(measured.fnmr_ratios, settings, 1 + audit.auc_margin)

    # Explain the discards, and try a remedy wherever a gap between groups is significant.
    reasons: list[Row] = []
    remedies: list[Row] = []
    for system, thresholds in zip(systems, thresholds_by_system, strict=True):
        reasons += reason_rows(system, protocol, thresholds)
        remedies += remedy_rows(system, protocol, thresholds, gap_tables, settings)
    points = [frame for curves in measured.curves for frame in curves.points]
    resamples = [frame for curves in measured.curves for frame in curves.resamples]
    verification = pd.DataFrame(measured.verification)
    # Unlike int, the type Int64 lets a count be undefined.
    return {
        "verification": verification.astype({"errors": "Int64", "false_matches": "Int64"}),
        "summary": table_from_rows("summary", summary).astype({"errors": "Int64"}),
        "erc": pd.concat(points) if points else table_from_rows("erc", []),
        "resamples": pd.concat(resamples) if resamples else table_from_rows("resamples", []),
        "differences": differences,
        "fairness": table_from_rows("fairness", fairness),
        "thresholds": table_from_rows("thresholds", [each.columns for each in all_thresholds]),
        **gap_tables,
        "reasons": table_from_rows("reasons", reasons),
        "remedies": table_from_rows("remedies", remedies),
        **protocol_tables(protocol),
    }


def _measure_system(
    measured: _Measurements,
    system: System,
    protocol: StudyProtocol,
    thresholds: list[AuditedThreshold],
    settings: CurveSettings,
) -> None:
    """Adds to ``measured`` everything that is measured on one system's pairs.

    To save memory, only the pairs of the whole data set and of one group are held at a time. The
    embeddings and pairs are freed on return, before the next system's are loaded.

    Args:
        thresholds: The quality thresholds at which to test the change in each kind of error.
    """
    trial = Trial.run(system, protocol)
    scorers = [ScorerCurves(trial, name, settings) for name in system.ratings]
    figures: dict[ScorerCurves, dict[Group, GroupFigures]] = {scorer: {} for scorer in scorers}
    title = f"Curves of {system.recognizer}, {system.aligner}"
    for group in progress_bar(protocol.groups, title, " groups", delay=PROGRESS_DELAY):
        # Making this row computes the similarities of the group's pairs, and `trial` caches them.
        # `run_jobs` then forks its workers, which all find them in that cache.
        measured.verification.append(verification_row(trial, group))
        results = run_jobs([partial(scorer.measure_group, group) for scorer in scorers])
        for scorer, result in zip(scorers, results, strict=True):
            figures[scorer][group] = result

    # With all groups measured, each scorer's groups can be compared with each other.
    for scorer, by_group in figures.items():
        scorer.add_relative_bias(by_group)  # how far each group's area exceeds the best group's
        measured.curves += [group_figures.curves for group_figures in by_group.values()]
    jobs = [partial(scorer.measure_fairness, by_group) for scorer, by_group in figures.items()]
    measured.fairness += progress_bar(run_jobs(jobs), title, " scorers", delay=PROGRESS_DELAY)
    measured.fmr_ratios += fmr_ratios(trial, thresholds)
    measured.fnmr_ratios += fnmr_ratios(trial, thresholds)


def _with_test_columns(
    fairness_by_scorer: list[FairnessRows], test_columns: list[Row]
) -> list[Row]:
    """Returns all scorers' rows of the table ``fairness``, with the results of their tests added.

    Each test lists some of its scorer's rows in ``row_numbers``. Those rows get its result.

    Args:
        test_columns: The p-value and verdict of each test, in the order of the scorers' tests.
    """
    results = iter(test_columns)
    all_rows = []
    for fairness in fairness_by_scorer:
        rows = list(fairness.rows)
        for test in fairness.tests:
            columns = next(results)
            for number in test.row_numbers:
                rows[number] = rows[number] | columns
        all_rows += rows
    return all_rows


def _has_too_many_points(systems: list[System], protocol: StudyProtocol) -> bool:
    """Returns whether the groups' curves would make ``erc.csv`` too large if stored whole.

    The setting ``erc.convention`` chooses how curves are computed. Only the convention ``fixed``
    gives long curves, with up to one point for each compared image. An image is in one group for
    each attribute (sex, age), and each group has a curve for each scorer. Without same-person pairs
    (*mates*), there are no curves.
    """
    if not protocol.has_mates or "fixed" not in protocol.options.erc.convention:
        return False
    points_per_image = len(protocol.attributes) * sum(len(system.ratings) for system in systems)
    return points_per_image * int(protocol.paired.sum()) > MOST_GROUP_POINTS


def cautions(systems: list[System], tables: Tables) -> list[str]:
    """Returns warnings for the reader, if there are signs that the results cannot be trusted."""
    notes = _verification_cautions(systems, tables["verification"])
    for system in systems:
        for rating in system.ratings.values():
            notes += rating.scorer.notes
    constant = _constant_scorers(systems)
    if constant:
        verb = "give" if len(constant) > 1 else "gives"
        notes.append(f"{', '.join(constant)} {verb} nearly every image the same score.")
    return list(dict.fromkeys(notes))  # each note once, in order


def about_measurements(systems: list[System], protocol: StudyProtocol) -> dict[str, list[str]]:
    """Returns the keys of ``Results.about`` that a reader of the tables needs to judge them."""
    return {
        "simulated_attributes": simulated_attributes(protocol),
        "constant_scorers": _constant_scorers(systems),
    }


def _constant_scorers(systems: list[System]) -> list[str]:
    """Returns the names of the scorers that give nearly every image the same score, each once."""
    names = [
        name
        for system in systems
        for name, rating in system.ratings.items()
        if _is_nearly_constant(rating.scores.values)
    ]
    return list(dict.fromkeys(names))


def has_poor_verification(verification: pd.DataFrame) -> pd.Series:
    """Marks the rows of ``verification`` whose recogniser errs too often to judge any scorer."""
    is_inaccurate = verification["accuracy"] < LEAST_PLAUSIBLE_ACCURACY
    return is_inaccurate | (verification["fnmr"] > MOST_PLAUSIBLE_FNMR)


def _verification_cautions(systems: list[System], verification: pd.DataFrame) -> list[str]:
    """Returns notes on recognisers that do implausibly badly, and on unsteady match thresholds."""
    overall = where(verification, attribute="all").dropna(subset="threshold")
    overall = overall[overall["aligner"].isin([system.aligner for system in systems])]
    names = overall["recognizer"] + " with " + overall["aligner"]
    poor = has_poor_verification(overall)
    # This is the number of different-person pairs, times the share of them that may match.
    false_matches = overall["non_mated"] * overall["target_fmr"]
    unsteady = false_matches < STEADY_FALSE_MATCHES
    notes = []
    if poor.any():
        notes.append(
            f"Verification is poor for {first_few(names[poor], 4)}: it {POOR_VERIFICATION}. Unless "
            "the images are that hard, the faces are probably cropped or scaled wrongly for the "
            "recogniser. Check that before you trust any figure about its errors."
        )
    if unsteady.any():
        notes.append(
            f"Fewer than {STEADY_FALSE_MATCHES} false matches set the match threshold, which is "
            "the similarity above which two faces are taken for one person. Another sample could "
            "put it elsewhere, and change the error rates. Use more images, allow more false "
            "matches with a larger erc.fmr, or set the threshold with erc.starting_fnmr."
        )
    return notes


def _is_nearly_constant(scores: np.ndarray) -> bool:
    """Returns whether nearly all the defined scores are the same."""
    scores = scores[np.isfinite(scores)]
    if len(scores) < 2:
        return False
    span = np.ptp(np.quantile(scores, [0.05, 0.95]))
    return bool(span <= CONSTANT_SCORE_SPAN * abs(scores.mean()))
