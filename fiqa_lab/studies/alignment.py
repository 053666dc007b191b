"""The alignment study (Onaran et al.): each face scored cropped and aligned, with each detector."""

import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata, spearmanr

from fiqa_lab.config.options import Alignment, EvalOptions
from fiqa_lab.core.aligner import Aligner, Misalignment
from fiqa_lab.data.population import EVERYONE, Population
from fiqa_lab.errors import UserError
from fiqa_lab.metrics.bias import LEAST_PEOPLE
from fiqa_lab.metrics.families import Claims
from fiqa_lab.metrics.resampling import bootstrap, mean_interval
from fiqa_lab.metrics.support import LEAST_IMAGES
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.studies import quality
from fiqa_lab.studies.evidence import Combination, Rating, System
from fiqa_lab.studies.measures.verification import Row
from fiqa_lab.studies.protocol import Protocol
from fiqa_lab.studies.study import Study
from fiqa_lab.studies.undefined import why_undefined

CROP = "_crop"
ON_CROP = "_on_crop"  # names a scorer that sees the crop while the recogniser sees the aligned face
NO_FAULT = {"shift": 0, "rotation": 0, "scale": 1, "landmark_noise": 0}


def detectors(aligners: Collection[str]) -> list[str]:
    """The aligners that were chosen together with their crop."""
    if not (names := [name for name in aligners if name + CROP in aligners]):
        raise UserError(
            "The alignment study needs a detector both aligned and cropped, as in "
            "'aligner=[mtcnn,mtcnn_crop]'."
        )
    return names


class AlignmentStudy(Study):
    """A study that also sets each aligner beside its crop, and misaligns faces on purpose."""

    def __init__(
        self, combinations: list[Combination], protocol: Protocol, options: EvalOptions
    ) -> None:
        super().__init__(combinations, protocol, options)
        crops = {c.aligner: c.judge[1] for c in combinations if c.judge}
        self.detectors = {name: crops[name] for name in detectors(crops)}
        varied = (c for c in combinations if c.aligner.removesuffix(CROP) in self.detectors)
        for combination in varied:
            for scorer, crop in combination.scorers:
                if crop and crop.name != combination.aligner:
                    raise UserError(
                        f"The alignment study varies the aligner: "
                        f"unset scorer.{scorer.name}.aligner."
                    )

    @property
    def table_names(self) -> list[str]:
        return [*super().table_names, "alignment", "sweep"]

    def infer(self) -> None:
        super().infer()
        *_, aligner = self.detectors.values()
        self.swept = sweep(self.systems, aligner, self.protocol, self.options)

    def measure(self) -> quality.Tables:
        names = list(self.detectors)
        tables = {"alignment": compare(self.systems, names, self.protocol, self.options)}
        if len(self.swept):
            tables["sweep"] = self.swept
        return tables | quality.measure(
            on_common_images(self.systems, names), self.protocol, self.options.audit
        )

    def cautions(self, tables: quality.Tables) -> list[str]:
        """That recognition suffers on the crops is what the study shows, and no cause for doubt."""
        aligned = [system for system in self.systems if not system.aligner.endswith(CROP)]
        return [*why_undefined(self.protocol, tables), *quality.cautions(aligned, tables)]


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
        id(pair.aligned): {
            name + ON_CROP: replace(rating, calibrated=None)
            for name, rating in pair.cropped.ratings.items()
        }
        for pair in variants(systems, names)
    }
    return [replace(s, usable=usable, ratings=s.ratings | crossed.get(id(s), {})) for s in systems]


def compare(
    systems: list[System], names: list[str], protocol: Protocol, options: EvalOptions
) -> pd.DataFrame:
    assert options.alignment
    common, person, groups = found_by_all(systems), protocol.person, protocol.groups
    if (templates := protocol.dataset.templates) is not None:  # scores belong to their images
        images = Population(replace(protocol.dataset, pairs=None), options)
        person, groups = person[templates["template"]], images.groups
    common &= groups[EVERYONE]

    rows, ranked = [], []
    for pair in variants(systems, names):
        for scorer, rating in pair.aligned.ratings.items():
            aligned, cropped = rating.scores.values, pair.cropped.ratings[scorer].scores.values
            both = common & np.isfinite(aligned) & np.isfinite(cropped)
            threshold = (
                np.quantile(aligned[both], options.alignment.discard) if both.any() else np.nan
            )
            for (attribute, group), members in groups.items():
                use = members & both
                rows.append(
                    {"recognizer": pair.aligned.recognizer, "scorer": scorer}
                    | {"detector": pair.aligned.aligner, "attribute": attribute, "group": group}
                    | {"images": use.sum(), "left_out": np.sum(members & ~both)}
                    | _paired(aligned[use], cropped[use], person[use], threshold, options)
                )
                if (attribute, group) == EVERYONE and _sees_the_crop(rating) and both.any():
                    ranked.append((rows[-1], np.where(both, [aligned, cropped], np.nan)))
    for row in rows:
        row |= {"steadiest": "", "p_value": np.nan}
    _rank_steadiness(ranked, person, options)
    return pd.DataFrame(rows)


def _sees_the_crop(rating: Rating) -> bool:
    """A file's scores, or random ones, would seem perfectly steady."""
    return rating.scorer.needs_pixels and rating.scorer.described_kind != "baseline"


def _rank_steadiness(
    ranked: list[tuple[Row, np.ndarray]], person: np.ndarray, options: EvalOptions
) -> None:
    """Marks the scorer whose order survives cropping best, and whether the others are shown to lag.

    The family is all pairs of scorers, since the data choose the best.
    """
    ranked = [(row, scores) for row, scores in ranked if np.isfinite(row["spearman"])]
    rows, ranks = (
        [row for row, _ in ranked],
        [rankdata(s, axis=1, nan_policy="omit") for _, s in ranked],
    )

    def correlations(weights: np.ndarray) -> list[float]:
        spreads = (np.cov(np.nan_to_num(r), aweights=weights * np.isfinite(r[0])) for r in ranks)
        return [c[0, 1] / np.sqrt(c[0, 0] * c[1, 1]) for c in spreads]

    setting = [(row["recognizer"], row["detector"]) for row in rows]
    pairs = [(i, j) for i, j in combinations(range(len(rows)), 2) if setting[i] == setting[j]]
    p_values = {}
    people = [len(np.unique(person[np.isfinite(scores[0])])) for _, scores in ranked]
    pairs = [(i, j) for i, j in pairs if min(people[i], people[j]) >= LEAST_PEOPLE]
    if pairs:
        (a, b), values = np.transpose(pairs), np.array([row["spearman"] for row in rows])
        with warnings.catch_warnings(action="ignore"):  # a resample may leave no spread
            draws = bootstrap(correlations, person, options.erc.resamples, options.seed)
        draws = draws.reshape(-1, len(rows))
        claims = Claims.of(values[a] - values[b], draws[:, a] - draws[:, b])
        p_values = dict(zip(map(frozenset, pairs), claims.p_value, strict=True))
    for place, row in enumerate(rows):
        rivals = (i for i in range(len(rows)) if setting[i] == setting[place])
        best = max(rivals, key=lambda i: rows[i]["spearman"])
        row["steadiest"] = rows[best]["scorer"]
        row["p_value"] = p_values.get(frozenset((place, best)), np.nan)


def _paired(
    aligned: np.ndarray,
    cropped: np.ndarray,
    person: np.ndarray,
    threshold: float,
    options: EvalOptions,
) -> Row:
    if not len(aligned):
        return {}
    difference = aligned - cropped
    (low,), (high,) = mean_interval(
        difference[:, None], person, options.erc.resamples, options.seed
    )
    varied = len(aligned) >= LEAST_IMAGES and np.ptp(aligned) > 0 and np.ptp(cropped) > 0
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
        "flipped": np.mean(passes != passes_cropped) if len(aligned) >= LEAST_IMAGES else np.nan,
    }


def sweep(
    systems: list[System], aligner: Aligner, protocol: Protocol, options: EvalOptions
) -> pd.DataFrame:
    """Scores a seeded sample under each controlled misalignment, with one aligner."""
    assert options.alignment
    if not options.alignment.sweep_images:
        return pd.DataFrame()
    candidates = np.flatnonzero(found_by_all(systems))
    chosen = np.random.default_rng(options.seed).permutation(candidates)[
        : options.alignment.sweep_images
    ]
    sample = protocol.dataset.select(np.isin(np.arange(len(protocol.dataset)), chosen))
    pipeline = Pipeline(sample, options)
    requests: dict[tuple[str, str, str, float], Any] = {}
    for system in systems:
        for name, rating in system.ratings.items():
            if rating.scorer.needs_pixels:
                requests[system.recognizer, name, "", 0] = pipeline.score(rating.scorer, aligner)
                for fault, amount in _faults(options.alignment):
                    off = replace(
                        aligner, misalignment=Misalignment(**{fault: amount}, seed=options.seed)
                    )
                    crop = aligner if amount == NO_FAULT[fault] else off
                    requests[system.recognizer, name, fault, amount] = pipeline.score(
                        rating.scorer, crop
                    )
    pipeline.run()

    rows = []
    for (recognizer, name, fault, amount), results in requests.items():
        if fault:
            clean, moved = requests[recognizer, name, "", 0]()[name].values, results()[name].values
            use = np.isfinite(clean) & np.isfinite(moved)
            figures = _paired(clean[use], moved[use], sample.people()[use], np.nan, options)
            rows.append(
                {"recognizer": recognizer, "scorer": name, "detector": aligner.name}
                | {"fault": fault, "amount": amount, "images": use.sum()}
                | {"mean": figures.get("mean_cropped", np.nan)}
                | {key: figures.get(key, np.nan) for key in ("shift_sd", "spearman")}
            )
    return pd.DataFrame(rows)


def _faults(settings: Alignment) -> Iterator[tuple[str, float]]:
    for fault, amounts in settings.sweep.items():
        yield from ((fault, amount) for amount in sorted({NO_FAULT[fault], *amounts}))
