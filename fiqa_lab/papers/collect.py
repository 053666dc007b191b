"""Finds the studies below a folder, and reads each one's figures for one convention and limit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd

from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.provenance.run_record import Recipe, RunRecord
from fiqa_lab.errors import UserError, first_few
from fiqa_lab.metrics.erc import Curve
from fiqa_lab.report.figures import curve_of
from fiqa_lab.store.study_folders import MANIFEST, is_listed, study_folders
from fiqa_lab.studies.alignment import ON_CROP
from fiqa_lab.studies.results import Results, where

NEEDED = ("summary", "verification", "erc", "resamples")
SYSTEM = ["recognizer", "aligner"]


@dataclass(eq=False)
class Stored:
    """A finished study."""

    folder: Path
    results: Results

    @property
    def settings(self) -> dict[str, Any]:
        return self.results.about["settings"]

    def settings_of(self, prefix: str) -> dict[str, Any]:
        """The settings below a prefix, as ``scorer.serfiq`` gives ``{"rate": 0.4, ...}``."""
        start = f"{prefix}."
        return {k.removeprefix(start): v for k, v in self.settings.items() if k.startswith(start)}

    @cached_property
    def record(self) -> RunRecord:
        return self.results.record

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
class ScorerResult:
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

    @cached_property
    def about(self) -> dict[str, Any]:
        """What the study says of this scorer, as ``Results.about`` describes it."""
        scorers = self.study.results.about["scorers"]
        return scorers.get(self.scorer) or scorers[self.scorer.removesuffix(ON_CROP)]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """For people to read, with the paths of its files."""
        return self.study.settings_of(f"scorer.{self.about['name']}")

    @property
    def fingerprint(self) -> Fingerprint:
        return self.study.record.parts[f"scorer.{self.about['name']}"]

    @cached_property
    def recipe(self) -> Recipe | None:
        """How its checkpoint was trained, if that was done here."""
        return self.about["recipe"] and Recipe.from_json(self.about["recipe"])

    @property
    def templates(self) -> dict[str, str]:
        """Its paths that hold a placeholder, as they were typed, by setting."""
        return self.about["templates"]

    @cached_property
    def probe(self) -> str:
        """The recogniser that it read, or nothing."""
        return self.row.fillna("")["probe"]

    @cached_property
    def crop(self) -> str:
        """The aligner whose crops it rated, or nothing."""
        return self.row.fillna("")["scorer_aligner"]

    @property
    def box(self) -> Mapping[str, Any] | None:
        """That aligner's ``box`` and ``square``, if the study recorded them."""
        crops = self.study.record.settings.get(f"scorer.{self.about['name']}.crops", {})
        return crops.get(self.crop)

    @property
    def external(self) -> bool:
        return self.study.results.kinds.get(self.scorer) == "external"

    @property
    def seeds(self) -> tuple[int | None, int | None]:
        """Of the evaluation, and of the scorer's training."""
        return self.study.results.about["seed"], self.about["train_seed"]


def short_path(path: str | None) -> str | None:
    """As much of a file's path as a label needs."""
    return path and "/".join(PurePath(path.removesuffix("/model.ckpt")).parts[-3:])


def find_studies(root: Path) -> tuple[list[Stored], list[Path]]:
    """The studies at or below ``root``, and the folders of those that their grid has dropped."""
    if not root.is_dir():
        raise UserError(f"There is no folder {root}. Set input= to one that holds studies.")
    folders = list(study_folders(root))
    if not folders:
        raise UserError(f"There is no finished study below {root}: none has a {MANIFEST}.")
    listed = [folder for folder in folders if is_listed(folder)] or folders
    studies = [Stored(folder, Results.load(folder, NEEDED)) for folder in listed]
    return studies, [folder for folder in folders if folder not in listed]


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


def entries_of(study: Stored, convention: str, limit: float) -> list[ScorerResult]:
    tables, found = study.results.tables, []
    curves = where(tables["erc"], convention=convention, attribute="all")
    for system, rows in _area(study, "summary", convention, limit).groupby(SYSTEM, sort=False):
        keys, rows = dict(zip(SYSTEM, system, strict=True)), rows.dropna(subset="auc_n")
        drawn = where(_area(study, "resamples", convention, limit), **keys)
        for _, row in rows.iterrows():
            own, points = (where(t, scorer=row["scorer"]) for t in (drawn, where(curves, **keys)))
            errors, paucs = (own[key].to_numpy(float) - row[key] for key in ("auc_n", "pauc"))
            found.append(
                ScorerResult(study, row, curve_of(points) if len(points) else None, errors, paucs)
            )
    return found
