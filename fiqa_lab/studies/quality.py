"""The tables that every study has."""

import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import torch

from fiqa_lab.errors import first_few
from fiqa_lab.pipeline.photos import progress
from fiqa_lab.studies.curves import Curves, Measured, Settings, differences
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.protocol import Protocol
from fiqa_lab.studies.verification import Row, Trial, verification_rows

Tables = dict[str, pd.DataFrame]

CURVE = ["recognizer", "aligner", "scorer", "convention", "attribute", "group"]
COLUMNS = {
    "erc": [*CURVE, "discard", "fnmr", "mated"],
    "differences": [*CURVE, "limit", "other_scorer", "other_group", "difference", "low", "high"],
    "fairness": [
        *("recognizer", "aligner", "scorer", "attribute", "group", "measure", "discard", "limit"),
        *("value", "low", "high", "p_value", "reason", "achieved"),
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


def measure(systems: list[System], protocol: Protocol) -> Tables:
    settings = Settings.of(protocol)
    verification: list[Row] = []
    gaps: list[Row] = []
    measured: list[Measured] = []
    for system in systems:
        trial = Trial.run(system, protocol)
        own = _measure_scorers(trial, settings)
        estimates = {key: value for scorer in own for key, value in scorer.estimates.items()}
        verification += verification_rows(trial)
        gaps += differences(trial, estimates, settings)
        measured += own
    summary = [row for scorer in measured for row in scorer.summary]
    fairness = [row for scorer in measured for row in scorer.fairness]
    points = [curve for scorer in measured for curve in scorer.points]
    counts = dict.fromkeys(("errors", "false_matches"), "Int64")
    return {
        "verification": pd.DataFrame(verification).astype(counts),
        "summary": pd.DataFrame(summary),
        "erc": pd.concat(points) if points else pd.DataFrame(columns=COLUMNS["erc"]),
        "differences": pd.DataFrame(gaps, columns=COLUMNS["differences"]),
        "fairness": pd.DataFrame(fairness, columns=COLUMNS["fairness"]),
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
    overall = tables["verification"].query("attribute == 'all'")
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
    for name, rating in (item for system in systems for item in system.ratings.items()):
        values = rating.scores.values[np.isfinite(rating.scores.values)]
        if len(values) > 1 and np.ptp(np.quantile(values, [0.05, 0.95])) <= 1e-4 * abs(
            values.mean()
        ):
            notes.append(f"{name} gives nearly every image the same score.")
        notes += rating.scorer.notes
    return list(dict.fromkeys(notes))
