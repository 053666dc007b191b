"""One scorer on a list of images: the table behind ``score`` and ``fiqa_lab.score``."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from omegaconf import DictConfig

from fiqa_lab.data.dataset import Dataset
from fiqa_lab.errors import Problems, UserError
from fiqa_lab.faces.aligner import Aligner
from fiqa_lab.pipeline.parts import NATIVE, Parts
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.scorers.scorer import Method
from fiqa_lab.store.calibration import Calibration, percentiles


def chosen_scorer(parts: Parts) -> Method:
    """The one scorer of a command. The recogniser is loaded only if the scorer reads it."""
    name, problems = parts.one("scorer"), Problems()
    probe = parts.one("recognizer") if parts.probes(name) else None
    parts.check_weights(problems, [probe] if probe else [])
    problems.stop()
    return parts.scorer(name, probe)


def _chosen_aligner(parts: Parts, scorer: Method, calibration: Calibration | None) -> Aligner:
    """The one that the user names, or else the calibration's, or else the scorer's own."""
    name = parts.entry("scorer", scorer.name).get("aligner") or parts.one("aligner")
    # Ready crops belonged to the calibration's data set, and say nothing of these images.
    if calibration and name == NATIVE and calibration.aligner["name"] not in ("none", "landmarks"):
        crop = {key: calibration.aligner[key] for key in ("box", "square")}
        return parts.shaped_aligner(calibration.aligner["name"], crop)
    return parts.scorer_aligner(scorer, name)


def identity(part: Method | Aligner) -> dict[str, Any]:
    """What a calibration is tied to."""
    return {"name": part.name} | part.recipe


@dataclass
class Scored:
    table: pd.DataFrame
    pipeline: Pipeline
    aligner: Aligner
    reference: dict[str, Any] | None


def score_images(dataset: Dataset, cfg: DictConfig) -> Scored:
    if cfg.faces not in ("central", "all"):
        raise UserError(f"faces must be central or all, not '{cfg.faces}'.")
    parts = Parts(cfg)
    scorer = chosen_scorer(parts)
    calibration = Calibration.load(Path(cfg.calibration)) if cfg.calibration else None
    aligner, reference = _chosen_aligner(parts, scorer, calibration), scorer.history.reference
    if calibration:
        calibration.check(identity(scorer), identity(aligner))
        reference = calibration.reference
    parts.refuse_idle_aligners()

    pipeline, table = Pipeline(dataset, cfg), dataset.images.copy()
    if cfg.faces == "all":
        table, dataset = _one_row_per_face(pipeline, aligner)
        pipeline = Pipeline(dataset, cfg)
        aligner = parts.on_given_faces(aligner)
    results = pipeline.score(scorer, aligner)
    pipeline.run()
    scores, *others = results().values()
    if others:
        raise UserError("score takes one scorer, but the file has several columns of scores.")

    table.insert(1, "status", scores.status.astype(str))
    table.insert(2, "score", scores.values)
    table.insert(3, "percentile", percentiles(scores.values, reference))
    if calibration:
        low, *_, high = calibration.reference["quantiles"]
        table["accept"] = scores.values >= calibration.threshold
        table["outside_calibration"] = (scores.values < low) | (scores.values > high)
    probe = scorer.recognizer.name if scorer.recognizer else ""
    table = table.assign(scorer=scorer.name, aligner=aligner.name, probe=probe)
    return Scored(table, pipeline, aligner, reference)


def _one_row_per_face(pipeline: Pipeline, aligner: Aligner) -> tuple[pd.DataFrame, Dataset]:
    """An image without a face keeps one row, whose face is NaN and so fails in its turn."""
    detection, dataset = pipeline.detect(aligner, thorough=True), pipeline.photos.dataset
    pipeline.run()
    found = [detection.faces(row) for row in range(len(dataset))]
    found = [faces if len(faces) else np.full((1, 15), np.nan, "f4") for faces in found]
    images = dataset.images.iloc[np.repeat(range(len(found)), [len(faces) for faces in found])]
    images, faces = images.reset_index(drop=True), np.concatenate(found)
    table = images.assign(face=np.concatenate([np.arange(len(each)) for each in found]))
    table["face"] = table["face"].astype("Int64").mask(np.isnan(faces[:, 0]))
    table[["x1", "y1", "x2", "y2"]] = faces[:, :4].astype(float).round(1)
    return table, replace(dataset, images=images, faces=faces)


def best_of_each_folder(table: pd.DataFrame) -> pd.DataFrame:
    """A folder in which nothing could be scored keeps its first row, with that row's status."""
    folders = table["image"].map(lambda name: Path(name).parent)
    return table.loc[np.sort(table["score"].fillna(-np.inf).groupby(folders, sort=False).idxmax())]
