"""The tables that every study has."""

import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import torch

from fiqa_lab.errors import first_few
from fiqa_lab.metrics.families import LEVEL, NOT_SHOWN, SHOWN
from fiqa_lab.pipeline.photos import progress
from fiqa_lab.settings import Audit
from fiqa_lab.studies import reasons, remedies
from fiqa_lab.studies.curves import AREA, Curves, Measured, Settings
from fiqa_lab.studies.differences import differences
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.false_matches import Shift, fmr_rows, fmr_shifts
from fiqa_lab.studies.gaps import Gaps, gates_of
from fiqa_lab.studies.protocol import Protocol
from fiqa_lab.studies.verification import Row, Trial, verification_rows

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


def _measure_scorers(trial: Trial, settings: Settings) -> list[Measured]:
    """A process per core on Linux, where forked workers share the trial without a copy."""
    jobs = [Curves(trial, scorer, settings) for scorer in trial.system.ratings]
    what = f"Curves of {trial.system.recognizer}, {trial.system.aligner}"
    turns = progress(range(len(jobs)), what, " scorers", delay=2)
    workers = min(torch.get_num_threads(), len(jobs))
    if workers == 1 or sys.platform != "linux":
        return [jobs[turn].measure() for turn in turns]
    with ProcessPoolExecutor(workers, get_context("fork"), _inherit, (jobs,)) as pool:
        results = pool.map(_measure_inherited, range(len(jobs)))
        return [next(results) for _ in turns]


_inherited: list[Curves] = []  # filled in workers only


def _inherit(jobs: list[Curves]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # on Ctrl-C, leave the talking to the parent
    _inherited.extend(jobs)


def _measure_inherited(job: int) -> Measured:
    return _inherited[job].measure()


def measure(systems: list[System], protocol: Protocol, audit: Audit) -> Tables:
    settings, measured = Settings.of(protocol), []
    gates = [gates_of(system, protocol) for system in systems]
    verification: list[Row] = []
    shifts: list[Shift] = []
    for system, own in zip(systems, gates, strict=True):
        trial = Trial.run(system, protocol)  # its pairs can take gigabytes, so none is kept
        measured += _measure_scorers(trial, settings)
        verification += verification_rows(trial)
        shifts += fmr_shifts(trial, own)
        del trial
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
    return {
        "verification": pd.DataFrame(verification).astype(counts),
        "summary": pd.DataFrame([row for each in measured for row in each.summary]),
        "erc": pd.concat(points) if points else pd.DataFrame(columns=COLUMNS["erc"]),
        "resamples": pd.concat(drawn) if drawn else pd.DataFrame(columns=COLUMNS["resamples"]),
        "differences": between,
        "fairness": pd.DataFrame(fairness, columns=COLUMNS["fairness"]),
        **tested,
        "reasons": pd.DataFrame(why, columns=reasons.COLUMNS),
        "remedies": pd.DataFrame(cures, columns=remedies.COLUMNS),
        **_protocol_tables(protocol),
    }


def _protocol_tables(protocol: Protocol) -> Tables:
    """Enough to repeat the study elsewhere: who was paired and, if they were drawn, which pairs."""
    marks = {"paired": protocol.paired.astype(int), "counted": protocol.counted.astype(int)}
    own = protocol.labels.rename(columns={name: f"{name} (column)" for name in marks})
    samples = own.assign(**marks)
    tables = {"images": samples}
    if protocol.mode == "sampled":
        names = samples["image"].array
        tables["pairs"] = pd.concat(
            pd.DataFrame(
                {"attribute": group[0], "group": group[1]}
                | {side: names.take(protocol.pairs(group)[side].to_numpy()) for side in "ab"}
                | {"mated": protocol.pairs(group)["mated"].astype(int)}
            )
            for group in protocol.groups
        )
    return tables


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
