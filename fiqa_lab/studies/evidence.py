"""Collects the embeddings and quality scores that a study measures.

A *recogniser* turns a face into an embedding, and a *scorer* gives it a quality score. An *aligner*
finds the face and crops it for either.

A ``Combination`` says which of these to run, and a ``System`` holds what came out. We first request
all embeddings and scores from a ``Pipeline``, whose ``run`` then computes them in one pass over the
images.

A study compares pairs of *samples*, and its ``StudyProtocol`` lists both. A sample is usually an
image. In some data sets, such as IJB, it is a *template*: a set of images of one person. Other data
sets have no images, and are only a table of similarities from another tool, or a gate's log of the
scores that it gave.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from fiqa_lab.core.reasons import reasons_of
from fiqa_lab.errors import UserError
from fiqa_lab.metrics.comparisons import unit_length
from fiqa_lab.pipeline.copies import distinct_images, near_copy_notes
from fiqa_lab.pipeline.scores import Scores
from fiqa_lab.studies import templates
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.rule_breaks import RuleBreaks, RuleCheck

if TYPE_CHECKING:  # Reading a stored study must not import PyTorch.
    from fiqa_lab.core.aligner import Aligner
    from fiqa_lab.pipeline.pipeline import Pipeline
    from fiqa_lab.pipeline.stages import EmbeddingStage
    from fiqa_lab.recognizers.recognizer import Recognizer
    from fiqa_lab.scorers.logged import Logged
    from fiqa_lab.scorers.scorer import Scorer

#: The recogniser's name where the data set is a table of similarities from another tool.
EXTERNAL_RECOGNIZER = "external"
#: The recogniser's name where none ran, as the study only counts whose images are rejected.
NO_RECOGNIZER = "none"
EMBEDDINGS_PER_BLOCK = 1_000  # how many are scaled to unit length at once


@dataclass
class Combination:
    """One recogniser and the scorers to evaluate with it, each with its aligner.

    Attributes:
        aligner: The aligner's name as the user chose it. It may be ``native``, which gives each
            network the crop that it was trained on.
        scorers: Each scorer with its aligner, which is ``None`` if the data set has no images.
        recognizer_and_aligner: The recogniser with its aligner. It is ``None`` if the data set is a
            table of similarities, or if the study only counts whose images are rejected.
    """

    aligner: str
    scorers: Sequence[tuple[Scorer, Aligner | None]]
    recognizer_and_aligner: tuple[Recognizer, Aligner] | None = None


class CalibratedScorer(NamedTuple):
    """The quality threshold in service, with the scorer and aligner that it is for.

    ``check`` holds the gate's rules, if it is known to have any.
    """

    scorer: Scorer
    aligner: Aligner | None
    threshold: float
    check: RuleCheck | None = None


@dataclass
class Rating:
    """One scorer's quality scores for a whole data set.

    Attributes:
        scorer: The scorer that gave them.
        aligner: The aligner that cropped the faces for it.
        scores: Each image's score and status.
        quality: Each sample's score, ``[samples]``, or NaN where it has none. Without templates,
            these are the images' scores.
        reasons: Each image's faults, such as ``"blur;dark"``, if the scorer names any.
        calibrated_threshold: The quality threshold in service, if it is for this scorer and
            aligner. It comes from ``calibration=``, from ``threshold=``, or from a log's decisions.
        breaks: Which images break the rules that go with that threshold, if there are any.
    """

    scorer: Scorer
    aligner: Aligner | None
    scores: Scores
    quality: np.ndarray
    reasons: np.ndarray | None = None
    calibrated_threshold: float | None = None
    breaks: RuleBreaks | None = None

    @property
    def input_columns(self) -> dict[str, str]:
        """The two columns that say, in a study's result tables, what this scorer was given.

        ``probe`` is the recogniser whose network or embeddings the scorer uses, if any.
        ``scorer_aligner`` is the aligner that cropped its faces.
        """
        recognizer = self.scorer.recognizer
        return {
            "probe": recognizer.name if recognizer else "",
            "scorer_aligner": self.aligner.name if self.aligner else "",
        }


@dataclass
class StoredEmbeddings:
    """The samples' embeddings, which stay on disk until ``np.asarray`` is called on this object.

    That gives ``[samples, dimensions]`` at unit length. They are read anew each time, so a study
    holds in memory only those of the recogniser that it is measuring.

    Attributes:
        stage: The pipeline's stage that computed the images' embeddings.
        template_table: Says which template each image belongs to, if the samples are templates.
    """

    stage: EmbeddingStage
    template_table: pd.DataFrame | None

    def __array__(self, dtype: None = None, copy: bool | None = None) -> np.ndarray:
        embeddings = self.stage.array()
        if self.template_table is not None:
            embeddings = templates.pool_embeddings(embeddings, self.template_table)
        # Scaling in place, a block at a time, spares a copy of the whole array.
        for start in range(0, len(embeddings), EMBEDDINGS_PER_BLOCK):
            rows = slice(start, start + EMBEDDINGS_PER_BLOCK)
            embeddings[rows] = unit_length(embeddings[rows])
        return embeddings


@dataclass
class System:
    """The outputs of one combination: the recogniser's embeddings, and each scorer's scores.

    Attributes:
        recognizer: The recogniser's name.
        aligner: The aligner's name.
        embeddings: Each sample's embedding at unit length, or ``None`` if no recogniser ran.
        succeeded: Marks the samples that have an embedding. If no recogniser ran, it marks those in
            which a face was found. In a log it marks those with a score, and in a table of
            similarities all of them.
        usable: Marks the samples that may be compared. These are the ones that succeeded, unless
            the study keeps only those that succeeded in every system.
        ratings: Each scorer's scores, by their *title*, which is their name in the results. A
            scorer with several outputs has a title for each.
    """

    recognizer: str
    aligner: str
    embeddings: np.ndarray | StoredEmbeddings | None
    succeeded: np.ndarray
    usable: np.ndarray
    ratings: dict[str, Rating] = field(default_factory=dict)

    @property
    def key_columns(self) -> dict[str, str]:
        """The columns that identify this system in a table."""
        return {"recognizer": self.recognizer, "aligner": self.aligner}


def ratings_of(
    scorer: Scorer, aligner: Aligner | None, scores_by_title: dict[str, Scores]
) -> dict[str, Rating]:
    """Returns a ``Rating`` for each of a scorer's outputs, keyed by its title in the results.

    Two kinds of output cannot rank faces by quality, and so get no rating:

    - Those that the scorer lists as ``unranked``, where higher does not mean better.
    - *Costs*, which say how serious each fault is, such as blur. They are turned into the
      ``reasons`` of the first rating.

    Args:
        scores_by_title: All the scorer's outputs, in the order of its ``output_names``.
    """
    scores_by_output = dict(zip(scorer.output_names, scores_by_title.values(), strict=True))
    reasons = _joined_reasons(scorer, scores_by_output) if scorer.cost_names else None
    ratings = {}
    for title, (output, scores) in zip(scores_by_title, scores_by_output.items(), strict=True):
        if output not in (*scorer.unranked, *scorer.cost_names):
            ratings[title] = Rating(scorer, aligner, scores, scores.values, reasons)
            reasons = None  # only the first rating gets them
    return ratings


def _joined_reasons(scorer: Scorer, scores_by_output: dict[str, Scores]) -> np.ndarray:
    """Returns each image's noticeable faults as one text, such as ``"blur;dark"``."""
    cost_columns = [scores_by_output[name].values for name in scorer.cost_names]
    reasons = []
    for image_costs in zip(*cost_columns, strict=True):
        costs = dict(zip(scorer.cost_names, image_costs, strict=True))
        reasons.append(";".join(reasons_of(costs)))
    return np.array(reasons, object)


class _PendingScores(NamedTuple):
    """Scores that were requested from the pipeline. ``collect`` returns them once it has run."""

    scorer: Scorer
    aligner: Aligner | None
    collect: Callable[[], dict[str, Scores]]


class _PendingSystem:
    """Requests one combination's embeddings and scores from a pipeline that has yet to run.

    It raises if a recogniser or a scorer was trained on this data set's images, as it would look
    better than it is.
    """

    def __init__(
        self, combination: Combination, pipeline: Pipeline, calibrated: CalibratedScorer | None
    ) -> None:
        self.calibrated = calibrated
        self.read_breaks = None
        if calibrated and calibrated.check and calibrated.aligner:
            self.read_breaks = calibrated.check.request(pipeline, calibrated.aligner)
        self.pipeline = pipeline
        self.has_images = pipeline.photos.dataset.read is not None
        self.aligner_name = combination.aligner
        self.recognizer_name = NO_RECOGNIZER if self.has_images else EXTERNAL_RECOGNIZER
        self.embedding_stage = None
        if combination.recognizer_and_aligner:
            recognizer, recognizer_aligner = combination.recognizer_and_aligner
            pipeline.refuse_if_trained_on(recognizer)
            self.recognizer_name = recognizer.name
            self.embedding_stage = pipeline.embed(recognizer, recognizer_aligner)
        self.pending_scores = []
        for scorer, aligner in combination.scorers:
            pipeline.refuse_if_trained_on(scorer)
            if scorer.recognizer:
                pipeline.refuse_if_trained_on(scorer.recognizer)
            collect = pipeline.score(scorer, aligner)
            self.pending_scores.append(_PendingScores(scorer, aligner, collect))

    def collect(self, protocol: StudyProtocol) -> System:
        """Returns the system, once the pipeline has run. It raises if no image gave a result."""
        template_table = protocol.dataset.templates
        embeddings = None
        if self.embedding_stage:
            embeddings = StoredEmbeddings(self.embedding_stage, template_table)
            succeeded = np.isfinite(np.asarray(embeddings)).all(1)
            if not succeeded.any():
                raise self.embedding_stage.detection.nothing_scored_error()
        elif self.has_images:
            succeeded = self.pipeline.has_face()
            if not succeeded.any():
                aligner = self.pending_scores[0].aligner
                assert aligner is not None
                raise self.pipeline.detect(aligner).nothing_scored_error()
        else:
            succeeded = np.ones(len(protocol.samples), bool)
        ratings = self._collect_ratings(template_table)
        return System(
            self.recognizer_name, self.aligner_name, embeddings, succeeded, succeeded, ratings
        )

    def _collect_ratings(self, template_table: pd.DataFrame | None) -> dict[str, Rating]:
        """Returns the ratings of all this combination's scorers, by their titles."""
        calibrated = self.calibrated
        ratings = {}
        for scorer, aligner, collect in self.pending_scores:
            threshold = None
            breaks = None
            if calibrated and (calibrated.scorer, calibrated.aligner) == (scorer, aligner):
                threshold = calibrated.threshold
                breaks = self.read_breaks() if self.read_breaks else None
            for name, rating in ratings_of(scorer, aligner, collect()).items():
                if name in ratings:
                    raise UserError(f"Two scorers are called '{name}'. Rename the file's column.")
                quality = rating.quality
                if template_table is not None:
                    quality = templates.template_quality(quality, template_table)
                ratings[name] = replace(
                    rating, quality=quality, calibrated_threshold=threshold, breaks=breaks
                )
        return ratings


def gather_systems(
    combinations: list[Combination],
    pipeline: Pipeline,
    protocol: StudyProtocol,
    calibrated: CalibratedScorer | None = None,
) -> list[System]:
    """Runs every recogniser, aligner and scorer in one pass, and returns a system per combination.

    The same pass finds duplicate images, and ``protocol`` is updated to count each only once.
    """
    pending = [_PendingSystem(combination, pipeline, calibrated) for combination in combinations]
    dataset = protocol.dataset
    # Duplicates are not sought in a data set that has no images, or has templates. Nor are they
    # sought in a simulated one, such as the demo, whose images resemble each other by design.
    seeks_duplicates = (
        dataset.read is not None and dataset.templates is None and not dataset.simulated
    )
    if seeks_duplicates:
        pipeline.pixel_hashes()  # only requests the hashes, which ``run`` then computes
    pipeline.run()
    systems = [system.collect(protocol) for system in pending]
    if seeks_duplicates:
        _count_duplicates_once(pipeline, protocol, systems[0])
    return systems


def system_of_log(scorer: Logged, calibrated: CalibratedScorer | None) -> System:
    """Returns the system of a gate's log, for which no network runs and no image is read."""
    log = scorer.log
    threshold = calibrated.threshold if calibrated else None
    ratings = {}
    reasons = log.reasons
    breaks = None
    if calibrated and log.broken_rules is not None and not log.keeps_rules.all():
        breaks = RuleBreaks.of_log(log.broken_rules, reasons)
    for title, column in zip(scorer.output_titles, log.scores, strict=True):
        values = log.scores[column].to_numpy(float)
        status = np.where(np.isnan(values) & (log.status != ""), log.status, "ok")
        scores = Scores.of(values, status)
        ratings[title] = Rating(scorer, None, scores, scores.values, reasons, threshold, breaks)
        reasons = None  # only the first rating gets them
    succeeded = log.scores.notna().any(axis=1).to_numpy()
    return System(NO_RECOGNIZER, "none", None, succeeded, succeeded, ratings)


def _count_duplicates_once(pipeline: Pipeline, protocol: StudyProtocol, system: System) -> None:
    """Updates ``protocol`` to count identical images only once, and adds notes on duplicates.

    Images that are only nearly identical are found by ``system``'s embeddings. They get a note, but
    still count.
    """
    counted, notes = distinct_images(pipeline)
    if notes and protocol.mode == "official":  # The pairs are those that came with the data set.
        notes.append("The set's own list of pairs is used whole, with any copies in it.")
    try:
        protocol.count_only(counted)
    except UserError as error:  # too few pairs are left, and the notes say why
        raise UserError("\n".join([str(error), *notes])) from error
    protocol.notes += notes
    if system.embeddings is not None:
        rows = counted & system.succeeded
        names = protocol.samples.images["image"].to_numpy()
        embeddings = np.asarray(system.embeddings)[rows]
        protocol.notes += near_copy_notes(embeddings, protocol.person[rows], names[rows])


def scores_table(systems: list[System], protocol: StudyProtocol) -> pd.DataFrame:
    """Returns the table ``scores``, with a row for each image under each system and scorer."""
    return pd.concat(
        pd.DataFrame(
            {
                "image": protocol.dataset.images["image"],
                **system.key_columns,
                "scorer": name,
                **rating.input_columns,
                "status": rating.scores.status,
                "score": rating.scores.values,
                "reasons": "" if rating.reasons is None else rating.reasons,
                **({"broken_rules": rating.breaks.names} if rating.breaks else {}),
            }
        )
        for system in systems
        for name, rating in system.ratings.items()
    )
