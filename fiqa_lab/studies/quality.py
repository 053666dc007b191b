"""The tables that every study has."""

from functools import partial

import numpy as np
import pandas as pd

from fiqa_lab.config.options import Audit
from fiqa_lab.data.population import Group
from fiqa_lab.errors import first_few
from fiqa_lab.metrics.families import LEVEL, NOT_SHOWN, SHOWN
from fiqa_lab.pipeline.photos import progress
from fiqa_lab.studies.audit import reasons, remedies
from fiqa_lab.studies.audit.gaps import Gaps, gates_of
from fiqa_lab.studies.differences import differences
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.measures.curves import AREA, Curves, GroupFigures, Measured, Settings
from fiqa_lab.studies.measures.false_matches import Shift, fmr_rows, fmr_shifts
from fiqa_lab.studies.measures.verification import Row, Trial, verification_row
from fiqa_lab.studies.pairs import protocol_tables
from fiqa_lab.studies.protocol import Protocol
from fiqa_lab.studies.workers import run_jobs

Tables = dict[str, pd.DataFrame]

CURVE = ["recognizer", "aligner", "scorer", "convention", "attribute", "group"]
COLUMNS = {
    "erc": [*CURVE, "discard", "fnmr", "mated"],
    "resamples": [*AREA, "resample", "auc_n", "pauc"],
    "fairness": [
        *("recognizer", "aligner", "scorer", "attribute", "group", "measure", "discard", "limit"),
        *("value", "low", "high", "p_value", "reason", "achieved", "verdict"),
    ],
}
PLAUSIBLE_ACCURACY = 0.9
STEADY_FALSE_MATCHES = 30
MOST_GROUP_POINTS = 250_000  # rows of erc.csv, which take about 20 MB
THINNED = (
    "erc.csv gives each group's fixed curve at every thousandth discarded, as there are too many "
    "points in all. Every area is from the whole curve."
)


def _measure_trial(trial: Trial, settings: Settings) -> tuple[list[Row], list[Measured]]:
    """The rows of ``verification.csv`` and the scorers' figures, one group's pairs at a time."""
    scorers = [Curves(trial, scorer, settings) for scorer in trial.system.ratings]
    figures: dict[Curves, dict[Group, GroupFigures]] = {curves: {} for curves in scorers}
    what = f"Curves of {trial.system.recognizer}, {trial.system.aligner}"
    verification = []
    for group in progress(trial.protocol.groups, what, " groups", delay=2):
        # This compares the group's pairs, so the workers inherit them.
        verification.append(verification_row(trial, group))
        results = run_jobs([partial(curves.measure_group, group) for curves in scorers])
        for curves, result in zip(scorers, results, strict=True):
            figures[curves][group] = result

    measured = []
    for curves, own in figures.items():
        curves.add_relative_bias(own)
        measured += [each.areas for each in own.values()]
    jobs = [partial(curves.measure_fairness, own) for curves, own in figures.items()]
    measured += progress(run_jobs(jobs), what, " scorers", delay=2)
    return verification, measured


def measure(systems: list[System], protocol: Protocol, audit: Audit) -> Tables:
    settings, measured = Settings.of(protocol), []
    if _thins_curves(systems, protocol):
        settings.thin_group_curves = True
        protocol.notes.append(THINNED)
    gates = [gates_of(system, protocol) for system in systems]
    verification: list[Row] = []
    shifts: list[Shift] = []
    for system, own in zip(systems, gates, strict=True):
        trial = Trial.run(system, protocol)
        rows, figures = _measure_trial(trial, settings)
        verification += rows
        measured += figures
        shifts += fmr_shifts(trial, own)
        del trial  # so that its embeddings and pairs are gone before the next are loaded
    between = differences([e for each in measured for e in each.estimates], audit.auc_margin)

    gaps = Gaps(protocol, [gate for own in gates for gate in own], audit.margin)
    for rows, statistics in (test for each in measured for test in each.shuffled):
        gaps.add_coarse(rows, statistics)
    tested = gaps.tables()
    fairness = [row for each in measured for row in each.fairness]
    for row in (row for row in fairness if "p_value" in row):
        row["verdict"] = SHOWN if row["p_value"] <= LEVEL else NOT_SHOWN
    fairness += fmr_rows(shifts, settings, audit.margin)

    why: list[Row] = []
    cures: list[Row] = []
    for system, own in zip(systems, gates, strict=True):
        why += reasons.reason_rows(system, protocol, own)
        cures += remedies.remedy_rows(system, protocol, list(tested.values()), settings)
    points = [curve for each in measured for curve in each.points]
    drawn = [table for each in measured for table in each.resamples]
    counts = dict.fromkeys(("errors", "false_matches"), "Int64")
    summary = [row for each in measured for row in each.summary]
    return {
        "verification": pd.DataFrame(verification).astype(counts),
        "summary": pd.DataFrame(summary).astype({"errors": "Int64"}),
        "erc": pd.concat(points) if points else pd.DataFrame(columns=COLUMNS["erc"]),
        "resamples": pd.concat(drawn) if drawn else pd.DataFrame(columns=COLUMNS["resamples"]),
        "differences": between,
        "fairness": pd.DataFrame(fairness, columns=COLUMNS["fairness"]),
        **tested,
        "reasons": pd.DataFrame(why, columns=reasons.COLUMNS),
        "remedies": pd.DataFrame(cures, columns=remedies.COLUMNS),
        **protocol_tables(protocol),
    }


def _thins_curves(systems: list[System], protocol: Protocol) -> bool:
    """Whether the groups' step curves, with a point for each image, would swell ``erc.csv``."""
    if not protocol.has_mates or "fixed" not in protocol.options.erc.convention:
        return False
    curves_per_image = len(protocol.attributes) * sum(len(system.ratings) for system in systems)
    return curves_per_image * int(protocol.paired.sum()) > MOST_GROUP_POINTS


def cautions(systems: list[System], tables: Tables) -> list[str]:
    """Signs that a number may look right and be wrong."""
    overall = tables["verification"].query("attribute == 'all'").dropna(subset="threshold")
    overall = overall[overall["aligner"].isin([system.aligner for system in systems])]
    names = overall["recognizer"] + " with " + overall["aligner"]
    poor = (overall["accuracy"] < PLAUSIBLE_ACCURACY) | (overall["fnmr"] > 0.5)
    unsteady = overall["non_mated"] * overall["target_fmr"] < STEADY_FALSE_MATCHES
    notes = []
    if poor.any():
        notes.append(
            f"Verification is poor for {first_few(names[poor], 4)}. Unless the images are that "
            "hard, check the preprocessing and the aligner before trusting any curve."
        )
    if unsteady.any():
        notes.append(
            f"Under {STEADY_FALSE_MATCHES} false matches set the threshold, so it is unsteady. "
            "Use more pairs, a larger erc.fmr, or erc.starting_fnmr."
        )
    flat = []
    for name, rating in (item for system in systems for item in system.ratings.items()):
        values = rating.scores.values[np.isfinite(rating.scores.values)]
        if len(values) > 1 and np.ptp(np.quantile(values, [0.05, 0.95])) <= 1e-4 * abs(
            values.mean()
        ):
            flat.append(name)
        notes += rating.scorer.notes
    if flat := list(dict.fromkeys(flat)):
        verb = "give" if len(flat) > 1 else "gives"
        notes.append(f"{', '.join(flat)} {verb} nearly every image the same score.")
    return list(dict.fromkeys(notes))
