"""The alignment study (Onaran et al.): each face scored cropped and aligned, with each detector."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from omegaconf import DictConfig
from scipy.stats import spearmanr

from fiqa_lab.errors import UserError
from fiqa_lab.faces.aligner import Misalignment
from fiqa_lab.metrics.resampling import mean_interval
from fiqa_lab.pipeline.parts import Parts
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.studies.evidence import System
from fiqa_lab.studies.population import EVERYONE, Population
from fiqa_lab.studies.protocol import Protocol
from fiqa_lab.studies.verification import Row

CROP = "_crop"
ON_CROP = "_on_crop"  # names a scorer that sees the crop while the recogniser sees the aligned face
NO_FAULT = {"shift": 0, "rotation": 0, "scale": 1, "landmark_noise": 0}


def detectors(parts: Parts) -> list[str]:
    """The aligners that were chosen together with their crop."""
    names = [name for name in parts.aligners if name + CROP in parts.aligners]
    if not names:
        raise UserError(
            "The alignment study needs a detector both aligned and cropped, as in "
            "'aligner=[mtcnn,mtcnn_crop]'."
        )
    if fixed := [name for name in parts.scorers if parts.entry("scorer", name).get("aligner")]:
        raise UserError(f"The alignment study varies the aligner: unset scorer.{fixed[0]}.aligner.")
    return names


@dataclass
class Variants:
    aligned: System
    cropped: System


def variants(systems: list[System], names: list[str]) -> list[Variants]:
    by_name = {(system.recognizer, system.aligner): system for system in systems}
    return [
        Variants(s, by_name[s.recognizer, s.aligner + CROP]) for s in systems if s.aligner in names
    ]


def found_by_all(systems: list[System]) -> np.ndarray:
    """Marks the images that have a face in every variant."""
    statuses = [rating.scores.status for system in systems for rating in system.ratings.values()]
    return np.all([np.isin(status, ["ok", "undefined"]) for status in statuses], axis=0)


def on_common_images(systems: list[System], names: list[str]) -> list[System]:
    """The systems on the samples that all found. Aligned ones also judge the crop's scores."""
    usable = np.all([system.found for system in systems], axis=0)
    crossed = {
        id(pair.aligned): {name + ON_CROP: rating for name, rating in pair.cropped.ratings.items()}
        for pair in variants(systems, names)
    }
    return [replace(s, usable=usable, ratings=s.ratings | crossed.get(id(s), {})) for s in systems]


def compare(
    systems: list[System], names: list[str], protocol: Protocol, cfg: DictConfig
) -> pd.DataFrame:
    common, person, groups = found_by_all(systems), protocol.person, protocol.groups
    if (templates := protocol.dataset.templates) is not None:  # scores belong to their images
        images = Population(replace(protocol.dataset, pairs=None), cfg)
        person, groups = person[templates["template"]], images.groups
    common &= groups[EVERYONE]

    rows = []
    for pair in variants(systems, names):
        for scorer, rating in pair.aligned.ratings.items():
            aligned, cropped = rating.scores.values, pair.cropped.ratings[scorer].scores.values
            both = common & np.isfinite(aligned) & np.isfinite(cropped)
            threshold = np.quantile(aligned[both], cfg.alignment.discard) if both.any() else np.nan
            for (attribute, group), members in groups.items():
                use = members & both
                rows.append(
                    {"recognizer": pair.aligned.recognizer, "scorer": scorer}
                    | {"detector": pair.aligned.aligner, "attribute": attribute, "group": group}
                    | {"images": use.sum(), "left_out": np.sum(members & ~both)}
                    | _paired(aligned[use], cropped[use], person[use], threshold, cfg)
                )
    return pd.DataFrame(rows)


def _paired(
    aligned: np.ndarray, cropped: np.ndarray, person: np.ndarray, threshold: float, cfg: DictConfig
) -> Row:
    if not len(aligned):
        return {}
    difference = aligned - cropped
    (low,), (high,) = mean_interval(difference[:, None], person, cfg.erc.resamples, cfg.seed)
    varied = np.ptp(aligned) > 0 and np.ptp(cropped) > 0
    passes, passes_cropped = aligned >= threshold, cropped >= threshold
    return {
        "mean_aligned": aligned.mean(),
        "mean_cropped": cropped.mean(),
        "difference": difference.mean(),
        "difference_low": low,
        "difference_high": high,
        "shift_sd": difference.mean() / aligned.std(ddof=1) if varied else np.nan,
        "spearman": spearmanr(aligned, cropped).statistic if varied else np.nan,
        "threshold": threshold,
        "newly_rejected": np.sum(passes & ~passes_cropped),
        "newly_accepted": np.sum(~passes & passes_cropped),
        "flipped": np.mean(passes != passes_cropped),
    }


def sweep(systems: list[System], parts: Parts, protocol: Protocol, cfg: DictConfig) -> pd.DataFrame:
    """Scores a seeded sample under each controlled misalignment, with the last detector."""
    candidates = np.flatnonzero(found_by_all(systems))
    chosen = np.random.default_rng(cfg.seed).permutation(candidates)[: cfg.alignment.sweep_images]
    sample = protocol.dataset.select(np.isin(np.arange(len(protocol.dataset)), chosen))
    pipeline, aligner = Pipeline(sample, cfg), parts.aligner(detectors(parts)[-1])
    requests: dict[tuple[str, str, str, float], Any] = {}
    for system in systems:
        for name, rating in system.ratings.items():
            if isinstance(rating.method, Scorer):
                requests[system.recognizer, name, "", 0] = pipeline.score(rating.method, aligner)
                for fault, amount in _faults(cfg):
                    off = replace(
                        aligner, misalignment=Misalignment(**{fault: amount}, seed=cfg.seed)
                    )
                    crop = aligner if amount == NO_FAULT[fault] else off
                    requests[system.recognizer, name, fault, amount] = pipeline.score(
                        rating.method, crop
                    )
    pipeline.run()

    rows = []
    for (recognizer, name, fault, amount), results in requests.items():
        if fault:
            clean, moved = requests[recognizer, name, "", 0]()[name].values, results()[name].values
            use = np.isfinite(clean) & np.isfinite(moved)
            figures = _paired(clean[use], moved[use], sample.people()[use], np.nan, cfg)
            rows.append(
                {"recognizer": recognizer, "scorer": name, "detector": aligner.name}
                | {"fault": fault, "amount": amount, "images": use.sum()}
                | {"mean": figures.get("mean_cropped", np.nan)}
                | {key: figures.get(key, np.nan) for key in ("shift_sd", "spearman")}
            )
    return pd.DataFrame(rows)


def _faults(cfg: DictConfig) -> Iterator[tuple[str, float]]:
    for fault, amounts in cfg.alignment.sweep.items():
        yield from ((fault, amount) for amount in sorted({NO_FAULT[fault], *amounts}))
