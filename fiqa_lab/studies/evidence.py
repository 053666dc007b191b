"""What the pipeline found, arranged by recogniser and aligner."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.reasons import reasons_of
from fiqa_lab.errors import UserError
from fiqa_lab.metrics.comparisons import unit_length
from fiqa_lab.pipeline.copies import distinct_images, near_copy_notes
from fiqa_lab.pipeline.pipeline import Pipeline, Scores
from fiqa_lab.pipeline.stages import Embedding
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.studies import templates
from fiqa_lab.studies.protocol import Protocol

EXTERNAL = "external"  # the recogniser behind a table of comparisons
NO_RECOGNIZER = "none"
SCALED_AT_ONCE = 1_000  # embeddings


@dataclass
class Combination:
    """A recogniser on its crop, under the aligner's name as chosen, and the scorers on theirs.

    A table of comparisons has no recogniser and no crops, and an audit of rejections needs none.
    """

    aligner: str
    scorers: Sequence[tuple[Scorer, Aligner | None]]
    judge: tuple[Recognizer, Aligner] | None = None


@dataclass
class Rating:
    """One scorer's verdict on every image, and on every sample that is compared.

    Attributes:
        reasons: Each image's, joined as in ``score``'s table, if the scorer gives any.
        calibrated: The threshold of the calibration that is being audited, if it is for this.
    """

    scorer: Scorer
    aligner: Aligner | None
    scores: Scores
    quality: np.ndarray
    reasons: np.ndarray | None = None
    calibrated: float | None = None

    @property
    def origin(self) -> dict[str, str]:
        probe = self.scorer.recognizer
        return {
            "probe": probe.name if probe else "",
            "scorer_aligner": self.aligner.name if self.aligner else "",
        }


@dataclass
class StoredEmbeddings:
    """The samples' embeddings at unit length, which ``np.asarray`` reads from their stage.

    They are read anew each time, so a study holds only those of the recogniser it is judging.

    Attributes:
        pooling: The data set's templates, if those are its samples.
    """

    stage: Embedding
    pooling: pd.DataFrame | None

    def __array__(self, dtype: None = None, copy: bool | None = None) -> np.ndarray:
        embeddings = self.stage.array()
        if self.pooling is not None:
            embeddings = templates.pool(embeddings, self.pooling)
        for start in range(0, len(embeddings), SCALED_AT_ONCE):  # in place, to spare a copy
            rows = slice(start, start + SCALED_AT_ONCE)
            embeddings[rows] = unit_length(embeddings[rows])
        return embeddings


@dataclass
class System:
    """A recogniser on one aligner's crops, with the scorers that are judged by it.

    Attributes:
        unit: Each sample's embedding at unit length; ``None`` where similarities are given.
        found: Marks the samples that have an embedding.
        usable: Marks those that take part in curves.
    """

    recognizer: str
    aligner: str
    unit: np.ndarray | StoredEmbeddings | None
    found: np.ndarray
    usable: np.ndarray
    ratings: dict[str, Rating] = field(default_factory=dict)

    @property
    def keys(self) -> dict[str, str]:
        return {"recognizer": self.recognizer, "aligner": self.aligner}


def ratings_of(
    scorer: Scorer, aligner: Aligner | None, results: dict[str, Scores]
) -> dict[str, Rating]:
    """A rating for each of the scorer's outputs that ranks faces. The first has the reasons."""
    outputs = dict(zip(scorer.output_names, results.values(), strict=True))
    ratings = {
        title: Rating(scorer, aligner, scores, scores.values)
        for title, (output, scores) in zip(results, outputs.items(), strict=True)
        if output not in (*scorer.unranked, *scorer.costs)
    }
    if scorer.costs:
        rows = zip(*(outputs[name].values for name in scorer.costs), strict=True)
        reasons = [";".join(reasons_of(dict(zip(scorer.costs, row, strict=True)))) for row in rows]
        next(iter(ratings.values())).reasons = np.array(reasons, object)
    return ratings


class Request:
    """Asks the pipeline for one system's results, which ``system`` reads once it has run."""

    def __init__(self, combination: Combination, pipeline: Pipeline) -> None:
        self.pipeline, self.has_images = pipeline, pipeline.photos.dataset.read is not None
        self.names = NO_RECOGNIZER if self.has_images else EXTERNAL, combination.aligner
        self.embedding = None
        if combination.judge:
            pipeline.refuse_seen(recognizer := combination.judge[0])
            self.names = recognizer.name, combination.aligner
            self.embedding = pipeline.embed(*combination.judge)
        self.scoring = []
        for scorer, crop in combination.scorers:
            pipeline.refuse_seen(scorer)
            if scorer.recognizer:
                pipeline.refuse_seen(scorer.recognizer)
            self.scoring.append((scorer, crop, pipeline.score(scorer, crop)))

    def system(self, protocol: Protocol) -> System:
        pooling, unit = protocol.dataset.templates, None
        found = np.ones(len(protocol.samples), bool)
        if self.embedding:
            unit = StoredEmbeddings(self.embedding, pooling)
            found = np.isfinite(np.asarray(unit)).all(1)
            if not found.any():
                raise self.embedding.detection.nothing_scored()
        elif self.has_images and not (found := self.pipeline.has_face()).any():
            raise self.pipeline.detect(self.scoring[0][1]).nothing_scored()  # type: ignore[arg-type]
        system = System(*self.names, unit, found, found)
        for scorer, aligner, results in self.scoring:
            for name, rating in ratings_of(scorer, aligner, results()).items():
                if name in system.ratings:
                    raise UserError(f"Two scorers are called '{name}'. Rename the file's column.")
                if pooling is not None:
                    rating.quality = templates.template_quality(rating.quality, pooling)
                system.ratings[name] = rating
        return system


def gather(combinations: list[Combination], pipeline: Pipeline, protocol: Protocol) -> list[System]:
    """Runs every recogniser, aligner and scorer in one pass over the images."""
    requests = [Request(combination, pipeline) for combination in combinations]
    dataset = protocol.dataset
    seeks_copies = dataset.read is not None and dataset.templates is None and not dataset.demo
    if seeks_copies:
        pipeline.pixel_hashes()
    pipeline.run()
    systems = [request.system(protocol) for request in requests]
    if seeks_copies:
        _count_copies_once(pipeline, protocol, systems[0])
    return systems


def _count_copies_once(pipeline: Pipeline, protocol: Protocol, system: System) -> None:
    counted, notes = distinct_images(pipeline)
    if notes and protocol.mode == "official":
        notes.append("The set's own list of pairs is used whole, with any copies in it.")
    try:
        protocol.count_only(counted)
    except UserError as error:
        raise UserError("\n".join([str(error), *notes])) from error
    protocol.notes += notes
    if system.unit is not None:
        rows, names = counted & system.found, protocol.samples.images["image"].to_numpy()
        unit = np.asarray(system.unit)[rows]
        protocol.notes += near_copy_notes(unit, protocol.person[rows], names[rows])


def scores_table(systems: list[System], protocol: Protocol) -> pd.DataFrame:
    return pd.concat(
        pd.DataFrame(
            {"image": protocol.dataset.images["image"], **system.keys, "scorer": name}
            | rating.origin
            | {"status": rating.scores.status, "score": rating.scores.values}
            | {"reasons": "" if rating.reasons is None else rating.reasons}
        )
        for system in systems
        for name, rating in system.ratings.items()
    )
