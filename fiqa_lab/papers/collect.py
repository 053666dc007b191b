"""Finds the studies below a folder, and reads each one's figures for one convention and limit."""

import os
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fiqa_lab.core.seeding import generator
from fiqa_lab.errors import UserError, first_few
from fiqa_lab.metrics.erc import Curve
from fiqa_lab.report.figures import curve_of
from fiqa_lab.studies.provenance import below
from fiqa_lab.studies.results import MANIFEST, Results, where

NEEDED = ("summary", "verification", "erc", "resamples")
SYSTEM = ["recognizer", "aligner"]
WIDTH = 2 * 1.96  # of a 95% interval, in standard deviations
REBUILT_DRAWS = 2000


@dataclass(eq=False)
class Stored:
    """A finished study."""

    folder: Path
    results: Results

    @property
    def settings(self) -> dict[str, Any]:
        return self.results.about["settings"]

    @property
    def fmr(self) -> float:
        return self.results.tables["verification"]["target_fmr"].iloc[0]

    @property
    def operating_point(self) -> str:
        if np.isfinite(self.fmr):
            return f"an FMR of {self.fmr:g}"
        start = self.settings.get("erc.starting_fnmr") or self.results.tables["summary"]["fnmr0"][0]
        return f"a starting FNMR of {start:g}"


@dataclass(eq=False)
class Entry:
    """One scorer, judged by one recogniser in one study.

    Attributes:
        row: Of the study's summary.
        errors: How its AUC_N strays in each resample of the people. Empty if that is unknown.
        pauc_errors: The same for its pAUC.
    """

    study: Stored
    row: pd.Series
    curve: Curve | None
    errors: np.ndarray
    pauc_errors: np.ndarray

    @property
    def scorer(self) -> str:
        return self.row["scorer"]

    @property
    def record(self) -> dict[str, Any]:
        return self.study.results.about["scorers"].get(self.scorer, {"name": self.scorer})

    @property
    def settings(self) -> dict[str, Any]:
        return below(self.study.settings, f"scorer.{self.record['name']}")

    @property
    def external(self) -> bool:
        return self.study.results.kinds.get(self.scorer) == "external"

    @property
    def seeds(self) -> tuple[int | None, int | None]:
        """Of the evaluation, and of the scorer's training."""
        return self.study.results.about["seed"], self.record.get("train_seed")


def find_studies(root: Path) -> list[Stored]:
    """Not the copies that MLflow keeps, nor a draft."""
    if not root.is_dir():
        raise UserError(f"There is no folder {root}. Set input= to one that holds studies.")
    found, seen = [], set()
    for folder, inside, files in os.walk(root, followlinks=True):
        inside[:] = sorted(n for n in inside if n[0] != "." and n not in ("mlruns", "mlartifacts"))
        if (real := os.path.realpath(folder)) in seen:
            inside.clear()
        elif MANIFEST in files:
            found.append(Stored(Path(folder), Results.load(Path(folder), NEEDED)))
        seen.add(real)
    if not found:
        raise UserError(f"There is no finished study below {root}: none has a {MANIFEST}.")
    return found


def alike(studies: list[Stored], convention: str, limit: float, fmr: float | None) -> list[Stored]:
    """The studies that have errors to compare. Unlike conventions are refused, never averaged."""
    studies = [s for s in studies if s.results.tables["summary"]["auc_n"].notna().any()]
    if not studies:
        raise UserError("None of these studies has an error of recognition to compare scorers by.")
    points = {study.operating_point: study.folder for study in studies}
    listed = "; ".join(f"{folder} is at {point}" for point, folder in points.items())
    if fmr and not (studies := [study for study in studies if np.isclose(study.fmr, fmr, atol=0)]):
        raise UserError(f"No study is at an FMR of {fmr:g}: {listed}.")
    if len(points) > 1 and not fmr:
        raise UserError(
            f"These studies set their thresholds differently, and cannot share a table: {listed}.\n"
            "Choose some with fmr=, or with a narrower input=."
        )
    if lacking := [s for s in studies if _area(s, "summary", convention, limit).empty]:
        areas = lacking[0].results.tables["summary"][["convention", "limit"]].drop_duplicates()
        has = ", ".join(f"convention={name} limit={to:g}" for name, to in areas.to_numpy())
        raise UserError(
            f"Unlike conventions cannot share a table, and convention={convention} limit={limit:g} "
            f"is missing from {first_few(study.folder for study in lacking)}.\n{lacking[0].folder} "
            f"has {has}. Choose one that all have, or run eval again with erc.convention= and "
            "erc.limits=."
        )
    return studies


def _area(study: Stored, table: str, convention: str, limit: float) -> pd.DataFrame:
    rows = where(study.results.tables[table], convention=convention, limit=limit)
    return where(rows, attribute="all") if "attribute" in rows else rows


def entries_of(study: Stored, convention: str, limit: float) -> list[Entry]:
    tables, found = study.results.tables, []
    curves = where(tables["erc"], convention=convention, attribute="all")
    for system, rows in _area(study, "summary", convention, limit).groupby(SYSTEM, sort=False):
        keys, rows = dict(zip(SYSTEM, system, strict=True)), rows.dropna(subset="auc_n")
        if "resamples" in tables:
            drawn = where(_area(study, "resamples", convention, limit), **keys)
        else:
            pairs = where(_area(study, "differences", convention, limit), **keys)
            drawn = _rebuilt(rows, pairs, generator(study.results.about["data"], system))
        for _, row in rows.iterrows():
            own, points = (where(t, scorer=row["scorer"]) for t in (drawn, where(curves, **keys)))
            errors, paucs = (own[key].to_numpy(float) - row[key] for key in ("auc_n", "pauc"))
            found.append(
                Entry(study, row, curve_of(points) if len(points) else None, errors, paucs)
            )
    return found


def _rebuilt(rows: pd.DataFrame, pairs: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Stands in for the resamples that formats 1 to 3 did not keep.

    The intervals of each scorer and of each paired difference give the scorers' covariance, and
    these are normal draws with it.
    """
    variance = ((rows["auc_n_high"] - rows["auc_n_low"]).to_numpy(float) / WIDTH) ** 2
    names, covariance = list(rows["scorer"]), np.diag(variance)
    apart = {
        frozenset((a, b)): ((high - low) / WIDTH) ** 2
        for a, b, low, high in pairs[["scorer", "other_scorer", "low", "high"]].to_numpy()
    }
    for i, j in combinations(range(len(names)), 2):
        between = apart.get(frozenset((names[i], names[j])), np.nan)
        covariance[i, j] = covariance[j, i] = (variance[i] + variance[j] - between) / 2
    if not (names and np.isfinite(covariance).all()):
        return pd.DataFrame(columns=["scorer", "auc_n", "pauc"])
    sizes, axes = np.linalg.eigh(covariance)
    errors = rng.normal(size=(REBUILT_DRAWS, len(names))) * np.sqrt(sizes.clip(0)) @ axes.T
    drawn = pd.DataFrame(errors + rows["auc_n"].to_numpy(float), columns=names)
    return drawn.melt(var_name="scorer", value_name="auc_n").assign(pauc=np.nan)
