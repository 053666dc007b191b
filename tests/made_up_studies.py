"""Studies with made-up numbers, which cost no ``eval``, for the tests of ``compare``."""

from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.provenance.run_record import RunRecord
from fiqa_lab.papers.collect import StoredStudy
from fiqa_lab.studies.results import Results

FNMR = 0.1


def study(dataset, recognizer, values, draws=None, *, seed=0, reason="", stand_in=False, fnmr=FNMR):
    """A study in which each scorer has the AUC_N in ``values``, and the resamples in ``draws``."""
    keys = {"recognizer": recognizer, "aligner": "none", "convention": "fixed"}
    summary = []
    curves = []
    resamples = []
    for scorer, value in values.items():
        auc_n = draws[scorer] if draws else np.empty(0)
        low, high = np.quantile(auc_n, [0.025, 0.975]) if len(auc_n) >= 20 else (np.nan, np.nan)
        areas = {"": value, "_low": low, "_high": high}
        row = keys | {"scorer": scorer, "limit": 0.2}
        summary.append(
            row
            | {"attribute": "all", "probe": "", "scorer_aligner": "none", "reason": reason}
            | {"threshold": 0.3, "mated": 1000, "errors": 100, "fnmr0": FNMR}
            | {f"auc_n{end}": area for end, area in areas.items()}
            | {f"pauc{end}": 0.2 * FNMR * area for end, area in areas.items()}
        )
        resamples.append(pd.DataFrame(row | {"auc_n": auc_n, "pauc": 0.2 * FNMR * auc_n}))
        points = {"discard": [0, 0.05, 0.3], "fnmr": FNMR * np.array([1, value, value**2])}
        curves.append(pd.DataFrame(keys | points | {"scorer": scorer, "attribute": "all"}))
    parts = {f"scorer.{scorer}": Fingerprint("scorer", scorer) for scorer in values}
    untrained = {"changed": {}, "recipe": None, "train_seed": None, "templates": {}}
    about = {
        "title": dataset,
        "seed": seed,
        "data": dict.fromkeys(("hash", "source", "names"), dataset),
        "record": RunRecord(parts, dataset, [], {}).to_json(),
        "settings": {},
        "arithmetic": 1,
        "costs": [],
        "stand_in_resamples": stand_in,
        "scorers": {scorer: untrained | {"name": scorer} for scorer in values},
    }
    overall = {"attribute": "all", "target_fmr": 0.001, "fnmr": fnmr, "accuracy": np.nan}
    tables = {
        "summary": pd.DataFrame(summary),
        "verification": pd.DataFrame([{"recognizer": recognizer, "aligner": "none"} | overall]),
        "erc": pd.concat(curves).assign(mated=1000),
        "resamples": pd.concat(resamples),
    }
    kinds = dict.fromkeys(values, "utility")
    results = Results("quality", dataset, "all", [], kinds, {}, about, tables)
    return StoredStudy(Path(f"{dataset} {recognizer} {seed}"), results)


def save_wide(folder, datasets, recognizers, scorers, seeds=(0,)):
    """Saves a study for each data set, recogniser and seed. No two cells print the same value."""
    rng = np.random.default_rng(0)
    columns = [(dataset, recognizer) for dataset in datasets for recognizer in recognizers]
    values = rng.permutation(np.arange(200, 1100))[: len(columns) * len(scorers)] / 1000
    for number, column in enumerate(columns):
        means = dict(zip(scorers, values[number :: len(columns)], strict=True))
        for seed in seeds:
            # The first scorer reads the recogniser, and every third column cannot be tested.
            shifted = {name: mean + 0.01 * (seed - np.mean(seeds)) for name, mean in means.items()}
            draws = {name: rng.normal(mean, 0.04, 60) for name, mean in shifted.items()}
            reason = "only 5 errors, and 20 are needed" if number % 3 == 2 else ""
            results = study(*column, shifted, draws, seed=seed, reason=reason).results
            results.tables["summary"].loc[0, "probe"] = column[1]
            (path := Path(folder, f"{number:02}_{seed}")).mkdir(parents=True)
            results.save(path)
