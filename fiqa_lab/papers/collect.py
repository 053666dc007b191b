"""Finds the studies below a folder, and reads each scorer's results from them.

A study is one run of ``eval``. In it, a scorer (a face quality method) discards the images that it
rates worst, and the errors of a recogniser (a face recognition network) are measured on the rest.
An aligner finds and crops the faces for both. The other terms are:

- The recogniser accepts two faces as one person if their similarity reaches its match threshold.
  FNMR is the share of pairs of one person that it rejects, and FMR is the share of pairs of two
  people that it accepts.
- The operating point is the rule that sets the match threshold: either to give a chosen FMR, or to
  give a chosen FNMR before any discarding (the starting FNMR).
- The error curve is the FNMR against the share discarded. Its ``convention`` says how it is
  computed. ``fixed`` sets the match threshold once, and ``refit`` sets it again as pairs are
  discarded. ``images`` is like ``refit``, but its share counts images and not pairs.
- pAUC is the area under that curve up to a ``limit`` on the share, such as 0.2. AUC_N is the
  average FNMR up to that limit, divided by the starting FNMR. So an AUC_N of 1 means that
  discarding did not help, and 0.6 that errors were 40% lower on average.
- A resample is a bootstrap draw of the people, from which confidence intervals and tests are made.
- A fingerprint records the settings and files that decide a scorer's or recogniser's results.

A study is loaded as ``Results``. Its ``tables`` hold the measurements, and its dictionary ``about``
holds facts such as the settings and the seed.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.provenance.run_record import Recipe, RunRecord
from fiqa_lab.errors import UserError, first_few
from fiqa_lab.metrics.erc import Curve
from fiqa_lab.report.figures import curve_of
from fiqa_lab.store.study_folders import MANIFEST, find_study_folders, is_listed
from fiqa_lab.studies.quality import has_poor_verification
from fiqa_lab.studies.results import Results, where
from fiqa_lab.studies.schema import ON_CROP_SUFFIX

#: The tables of a study that the table of results needs.
NEEDED_TABLES = ("summary", "verification", "erc", "resamples")
#: How many of a path's last components a label shows.
PATH_PARTS_IN_LABEL = 3
HOW_TO_GET_MORE_ERRORS = (
    "Run eval on more people. It may also help to make the recogniser stricter, by "
    "setting erc.starting_fnmr above the share of same-person pairs that it misses now."
)


@dataclass(eq=False)
class StoredStudy:
    """A finished study, and the folder that it was loaded from."""

    folder: Path
    results: Results

    @property
    def settings(self) -> dict[str, Any]:
        """The study's settings under dotted keys, with the paths of files as the user gave them."""
        return self.results.about["settings"]

    def settings_of(self, prefix: str) -> dict[str, Any]:
        """Returns the settings below a prefix such as ``dataset``, with the prefix taken off."""
        start = f"{prefix}."
        return {
            key.removeprefix(start): value
            for key, value in self.settings.items()
            if key.startswith(start)
        }

    @cached_property
    def record(self) -> RunRecord:
        """The study's record of its inputs: the fingerprints, the data's hash and the settings."""
        return self.results.record

    @property
    def is_demo(self) -> bool:
        """Whether the data is the demo: a few faces that only show how fiqa_lab works."""
        return bool(self.results.about.get("demo"))

    @property
    def has_areas(self) -> bool:
        """Whether any scorer has an AUC_N, for which the recogniser must have made errors."""
        return bool(self.results.tables["summary"]["auc_n"].notna().any())

    @property
    def fmr(self) -> float:
        """The FMR at which the match threshold was set, or NaN if an FNMR set it."""
        # The table "verification" describes the recogniser before any image is discarded.
        return self.results.tables["verification"]["target_fmr"].iloc[0]

    def is_at(self, fmr: float) -> bool:
        """Returns whether the match threshold was set for this FMR."""
        return bool(np.isclose(self.fmr, fmr, atol=0))

    @property
    def operating_point(self) -> str:
        """The operating point in words, as in "an FMR of 0.001"."""
        if np.isfinite(self.fmr):
            return f"an FMR of {self.fmr:g}"
        # An old study has no settings if its config.yaml is gone. Then take "fnmr0", the starting
        # FNMR that it measured.
        start = self.settings.get("erc.starting_fnmr") or self.results.tables["summary"]["fnmr0"][0]
        return f"a starting FNMR of {start:g}"


class Criterion(NamedTuple):
    """The FMR and the limit at which a value was measured, in a table that has several.

    Either is ``None`` if the whole table has only one, which its caption then gives.
    """

    fmr: float | None = None
    limit: float | None = None

    @property
    def words(self) -> list[str]:
        """The words for each value that is set, such as "FMR 0.001" and "limit 20%"."""
        words = []
        if self.fmr:
            words.append(f"FMR {self.fmr:g}")
        if self.limit:
            words.append(f"limit {100 * self.limit:g}%")
        return words

    def __str__(self) -> str:
        """Returns the words on one line."""
        return ", ".join(self.words)


class ResultSeeds(NamedTuple):
    """The random seeds behind a result. Either is ``None`` if it is unknown or does not apply.

    Attributes:
        evaluation: The study's seed, which drew the pairs of images and the resamples.
        training: The seed with which the scorer was trained.
    """

    evaluation: int | None
    training: int | None


@dataclass(eq=False)
class ScorerResult:
    """How much one scorer helped one recogniser, with one aligner, in one study.

    Attributes:
        row: The row of the study's table ``summary`` that holds this result for all the people, as
            opposed to one group of them. Its columns include ``auc_n`` and ``pauc``.
        curve: The error curve, if the study has one.
        auc_n_deviations: ``[resamples]``: the AUC_N in each resample, minus the AUC_N on all the
            people. It is empty if the study has no resamples.
        pauc_deviations: The same for pAUC. It holds NaN if the study did not store those values.
        criterion: What sets it apart from the same scorer's results at other FMRs or limits.
        repeats: The same result in other studies, for which this one stands in a table. Those
            studies may hold costs, scores or faces that this one lacks.
    """

    study: StoredStudy
    row: pd.Series
    curve: Curve | None
    auc_n_deviations: np.ndarray
    pauc_deviations: np.ndarray
    criterion: Criterion
    repeats: tuple["ScorerResult", ...] = ()

    @property
    def scorer(self) -> str:
        """The scorer's title in the study's tables."""
        return self.row["scorer"]

    @cached_property
    def about(self) -> dict[str, Any]:
        """What the study noted of this scorer, such as its ``name`` and its ``train_seed``."""
        scorers = self.study.results.about["scorers"]
        # One kind of study runs each scorer a second time, on unaligned faces. For a scorer "sdd",
        # that run is titled "sdd_on_crop". It has no entry in ``scorers``, so use that of "sdd".
        return scorers.get(self.scorer) or scorers[self.scorer.removesuffix(ON_CROP_SUFFIX)]

    @property
    def settings_prefix(self) -> str:
        """The key under which the study's settings and record hold this scorer: ``scorer.NAME``."""
        return f"scorer.{self.about['name']}"

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The scorer's settings, with the paths of its files as the user gave them."""
        return self.study.settings_of(self.settings_prefix)

    @property
    def fingerprint(self) -> Fingerprint:
        """The scorer's fingerprint, which identifies files by their hashes, not by their paths."""
        return self.study.record.parts[self.settings_prefix]

    @cached_property
    def recipe(self) -> Recipe | None:
        """How the scorer was trained, apart from the seed. ``None`` unless fiqa_lab trained it."""
        stored = self.about["recipe"]
        return Recipe.from_json(stored) if stored else None

    @property
    def path_templates(self) -> dict[str, str]:
        """The scorer's settings whose value is a path with a placeholder, not yet filled in.

        An example is ``{"weights": "runs/seed_${seed}/model.ckpt"}``.
        """
        return self.about["templates"]

    @cached_property
    def input_recognizer(self) -> str:
        """The name of the recogniser from whose output the scorer computed its scores, or ``""``.

        Only some scorers need one. It may differ from the recogniser whose errors were measured.
        """
        return self.row.fillna("")["probe"]  # the tables' name for that recogniser

    @cached_property
    def input_aligner(self) -> str:
        """The name of the aligner that cropped the faces for the scorer, or ``""``."""
        return self.row.fillna("")["scorer_aligner"]

    @property
    def crop_settings(self) -> Mapping[str, Any] | None:
        """How the faces were cropped for the scorer, if the study recorded it.

        ``box`` is the factor by which the face detector's box was enlarged, or ``None`` if faces
        were aligned instead. ``square`` says whether that box was cut to a square, not stretched.
        """
        crops = self.study.record.settings.get(f"{self.settings_prefix}.crops", {})
        return crops.get(self.input_aligner)

    @property
    def is_third_party(self) -> bool:
        """Whether the scores were read from a file, and not computed by fiqa_lab."""
        return self.study.results.kinds.get(self.scorer) == "external"

    @cached_property
    def has_poor_verification(self) -> bool:
        """Whether the recogniser errs so often in this study that it may be set up wrongly."""
        system = {key: self.row[key] for key in ("recognizer", "aligner")}
        overall = self.study.results.where("verification", attribute="all", **system)
        return bool(has_poor_verification(overall).any())

    @property
    def seeds(self) -> ResultSeeds:
        """The seeds of the study and of the scorer's training."""
        return ResultSeeds(self.study.results.about["seed"], self.about["train_seed"])


def short_path(path: str | None) -> str | None:
    """Returns the end of a path, for a label. ``model.ckpt`` is dropped, as it tells nothing.

    Example:
        >>> short_path("/home/me/runs/mine/seed_0/model.ckpt")
        'runs/mine/seed_0'
    """
    if not path:
        return path
    return "/".join(PurePath(path.removesuffix("/model.ckpt")).parts[-PATH_PARTS_IN_LABEL:])


def find_studies(root: Path) -> tuple[list[StoredStudy], list[Path]]:
    """Returns the studies at or below ``root``, and the folders of the studies that are left out.

    A grid is a batch of studies, one for each combination of some settings. If the user removes a
    combination and runs the grid again, that study stays on disk but is marked as no longer listed.
    Such studies are left out, unless there are no others.

    Raises:
        UserError: If there is no such folder, or no study in it.
    """
    if not root.is_dir():
        raise UserError(
            f"There is no folder {root}. Set input= to the folder where eval wrote its studies."
        )
    folders = list(find_study_folders(root))
    if not folders:
        raise UserError(
            f"There is no finished study in {root} or in any folder below it. A study is a folder "
            f"that eval wrote, with a file {MANIFEST}."
        )
    listed = [folder for folder in folders if is_listed(folder)] or folders
    studies = [StoredStudy(folder, Results.load(folder, NEEDED_TABLES)) for folder in listed]
    return studies, [folder for folder in folders if folder not in listed]


def comparable_studies(
    studies: list[StoredStudy], convention: str, limits: Sequence[float], fmrs: Sequence[float]
) -> list[StoredStudy]:
    """Returns the studies that have an AUC_N and, if there are ``fmrs``, were run at one of them.

    Raises:
        UserError: If no study is left, if the studies differ in their operating point, or if one
            has no results for this convention or for a limit. Such studies must not share a table.
    """
    without_areas = [study for study in studies if not study.has_areas]
    studies = [study for study in studies if study.has_areas]
    if not studies:
        raise UserError(
            "None of these studies can compare scorers. That takes same-person pairs that the "
            "recogniser misses, and these have none, or too few pairs to set a match threshold."
            f"\n{HOW_TO_GET_MORE_ERRORS}"
        )
    for fmr in fmrs:
        unusable = [study.folder for study in without_areas if study.is_at(fmr)]
        if unusable and not any(study.is_at(fmr) for study in studies):
            raise UserError(
                f"At a false match rate (FMR) of {fmr:g}, the recogniser misses no same-person "
                f"pair in {first_few(unusable)}, or there are too few pairs to set a match "
                "threshold. So scorers cannot be compared there.\nTake that FMR out of fmr=, or "
                "run eval on more people."
            )
    studies = _at_operating_points(studies, fmrs)
    for limit in limits:
        _require_areas(studies, convention, limit)
    return studies


def _require_areas(studies: list[StoredStudy], convention: str, limit: float) -> None:
    """Raises ``UserError`` unless every study has results for this convention and limit."""
    lacking = [study for study in studies if _summary_rows(study, convention, limit).empty]
    if lacking:
        areas = lacking[0].results.tables["summary"][["convention", "limit"]].drop_duplicates()
        available = ", ".join(f"convention={name} limit={end:g}" for name, end in areas.to_numpy())
        raise UserError(
            "All the values in a table must be computed in one way, but there are no results for "
            f"convention={convention} limit={limit:g} in "
            f"{first_few(study.folder for study in lacking)}. (The convention is how the error "
            "curve is drawn, and the limit is the share discarded at which it ends.)\n"
            f"{lacking[0].folder} has {available}. Choose a convention and a limit that every "
            "study has, or run eval again with erc.convention= and erc.limits=."
        )


def _at_operating_points(studies: list[StoredStudy], fmrs: Sequence[float]) -> list[StoredStudy]:
    """Returns the studies that were run at any of these FMRs, each of which must have a study.

    Without ``fmrs``, all the studies are returned, and must have the same operating point.
    """
    folder_at = {study.operating_point: study.folder for study in studies}
    examples = "; ".join(f"{folder} is at {point}" for point, folder in folder_at.items())
    for fmr in fmrs:
        if not any(study.is_at(fmr) for study in studies):
            raise UserError(
                f"No study was run at a false match rate (FMR) of {fmr:g}: {examples}.\nA study "
                f"has one FMR. To add this one, run eval again with erc.fmr={fmr:g} and another "
                "out=. That takes the scores from the cache."
            )
    if fmrs:
        return [study for study in studies if any(map(study.is_at, fmrs))]
    if len(folder_at) > 1:
        raise UserError(
            "These studies cannot share a table, because their recognisers were not equally "
            f"strict: {examples}. (The FMR is the share of different-person pairs that match, and "
            "the FNMR is the share of same-person pairs that do not.)\nChoose one FMR with fmr=, "
            "or several as in 'fmr=[0.01,0.001]', which gives each its own columns. Or set input= "
            "to a folder that holds only studies of one kind."
        )
    return studies


def _summary_rows(study: StoredStudy, convention: str, limit: float) -> pd.DataFrame:
    """Returns the study's rows of ``summary`` for all the people, at this convention and limit."""
    return study.results.where("summary", convention=convention, limit=limit, attribute="all")


def missing_results(study: StoredStudy, convention: str, limit: float) -> Iterator[str]:
    """Yields a sentence on each recogniser for which some of the study's scorers have no AUC_N."""
    rows = _summary_rows(study, convention, limit).fillna({"reason": ""})
    for (recognizer, reason), lacking in rows[rows["auc_n"].isna()].groupby(
        ["recognizer", "reason"]
    ):
        why = f" The study gives this reason: {reason}." if reason else ""
        scorers = first_few(lacking["scorer"].unique())
        yield f"{study.folder} has no result with the recogniser {recognizer} for {scorers}.{why}"


def scorer_results(
    study: StoredStudy, convention: str, limit: float, criterion: Criterion | None = None
) -> list[ScorerResult]:
    """Returns a result for each scorer, recogniser and aligner that has an AUC_N in the study.

    Args:
        criterion: Labels the results, for a table with several FMRs or limits.
    """
    curves = study.results.where("erc", convention=convention, attribute="all")
    resamples = study.results.where("resamples", convention=convention, limit=limit)
    systems = _summary_rows(study, convention, limit).groupby(["recognizer", "aligner"], sort=False)
    results = []
    for (recognizer, aligner), rows in systems:
        system_curves = where(curves, recognizer=recognizer, aligner=aligner)
        system_resamples = where(resamples, recognizer=recognizer, aligner=aligner)
        for _, row in rows.dropna(subset="auc_n").iterrows():
            points = where(system_curves, scorer=row["scorer"])
            draws = where(system_resamples, scorer=row["scorer"])
            result = ScorerResult(
                study,
                row,
                curve=None if points.empty else curve_of(points),
                auc_n_deviations=draws["auc_n"].to_numpy(float) - row["auc_n"],
                pauc_deviations=draws["pauc"].to_numpy(float) - row["pauc"],
                criterion=criterion or Criterion(),
            )
            results.append(result)
    return results
