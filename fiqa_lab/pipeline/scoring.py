"""An assessor's steps through the cache and Lightning, and assessments as ``score``'s table."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.config.options import Runtime
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.assessor import BaseAssessor, ScoringStep
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.pipeline.pipeline import Pipeline, Scores
from fiqa_lab.scorers.components import Components
from fiqa_lab.scorers.scorer import Scorer

BOX = ["x1", "y1", "x2", "y2"]
MOMENT = ["frame", "time", "track"]
DECISION = ["accept", "outside_calibration"]


class _Rated:
    """An assessor's steps on the first face of each of a pipeline's images."""

    def __init__(self, assessor: BaseAssessor, pipeline: Pipeline, aligner: Aligner) -> None:
        self.assessor, self.pipeline, self.aligner = assessor, pipeline, aligner
        self.detection, self.exposure = pipeline.detect(aligner), pipeline.exposure(aligner)
        outputs, components = self._ask(assessor.scorer), self._ask(assessor.components)
        pipeline.run()
        self.outputs, self.components = outputs(), components()
        self.status = self.detection.status()

    def _ask(self, step: ScoringStep | None) -> Callable[[], dict[str, Scores]]:
        if not isinstance(step, Scorer):
            return dict
        by_title = self.pipeline.score(step, self.aligner)
        return lambda: dict(zip(step.output_names, by_title().values(), strict=True))

    def assessment(self, row: int, number: int = 0) -> Assessment:
        name, status = self.pipeline.photos.names[row], self.status[row]
        if status != "ok":
            reasons = self.exposure.reasons(row)
            return self.assessor.decide(Assessment(name, status, reasons=reasons))
        outputs, components = (
            {output: scores.values[row] for output, scores in step.items()}
            for step in (self.outputs, self.components)
        )
        face = self.detection.faces(row)[0]
        return self.assessor.conclude(name, face, outputs, components, number)


class ScoringPass:
    """One pass over a data set's subjects, and with ``every_face`` a second over the others."""

    def __init__(
        self, assessor: BaseAssessor, dataset: Dataset, runtime: Runtime, every_face: bool
    ) -> None:
        aligner = assessor.aligner
        self.subjects = _Rated(assessor, Pipeline(dataset, runtime, every_face), aligner)
        self.detection, self.notes = self.subjects.detection, self.subjects.exposure.notes()
        self.photos = self.detection.photos
        self.counts = np.zeros(len(dataset), int)  # of each image's other faces
        if every_face:
            others = [self.detection.faces(row)[1:] for row in range(len(dataset))]
            self.counts[:] = list(map(len, others))
        if self.counts.any():
            rows = np.repeat(range(len(dataset)), self.counts)
            given = replace(
                dataset,
                images=dataset.images.iloc[rows].reset_index(drop=True),
                faces=np.stack([face.row for faces in others for face in faces]),
                hashes=[self.photos.content[row] for row in rows],
            )
            self.others = _Rated(assessor, Pipeline(given, runtime), aligner.on_given_faces())

    def assessments(self) -> Iterator[Assessment]:
        for row, start in enumerate(self.counts.cumsum() - self.counts):
            yield self.subjects.assessment(row)
            for number in range(self.counts[row]):
                yield self.others.assessment(start + number, number + 1)


def scorers_notes(assessor: BaseAssessor) -> list[str]:
    """The notes of the scorer and of the components. A scorer may add some as it scores."""
    steps = (assessor.scorer, assessor.components)
    return [note for step in steps if isinstance(step, Scorer) for note in step.notes]


def score_table(
    assessor: BaseAssessor, results: Iterable[Assessment], every_face: bool, videos: bool = False
) -> pd.DataFrame:
    every_face |= videos
    scorer = assessor.scorer
    assert isinstance(scorer, Scorer)
    further = dict(zip(scorer.output_titles[1:], scorer.output_names[1:], strict=True))
    further = {title: name for title, name in further.items() if name not in scorer.costs}
    components, described = assessor.components, {}
    if isinstance(components, Components):
        described = dict(zip(components.output_titles, components.output_names, strict=True))

    def row(result: Assessment) -> tuple[object, ...]:
        cells: list[object] = [result.image, result.status, result.score, result.percentile]
        if videos:
            cells += [result.frame, result.time, result.track]
        if every_face:
            cells += [result.face, *(round(x, 1) for x in result.box or [np.nan] * 4)]
        if assessor.calibration:
            cells += [result.accept, result.outside_calibration]
        cells += [result.confidence, ";".join(result.reasons), result.turned]
        cells += map(result.outputs.get, further.values())
        return (*cells, *map(result.components.get, described.values()))

    columns = ["image", "status", "score", "percentile"]
    columns += MOMENT if videos else []
    columns += ["face", *BOX] if every_face else []
    columns += DECISION if assessor.calibration else []
    later = ["confidence", "reasons", "turned", *further, *described]
    table = pd.DataFrame(map(row, results), columns=[*columns, *later])
    numbers = ["score", "percentile", "confidence", *further, *described]
    table = table.astype(dict.fromkeys(numbers, float) | {"turned": "Int64"})
    if every_face:
        table["face"] = table["face"].astype("Int64")
    if videos:
        table = table.astype({"frame": "Int64", "time": float, "track": "Int64"})
    probe = scorer.recognizer.name if scorer.recognizer else ""
    origin = {"scorer": scorer.name, "aligner": assessor.aligner.name, "probe": probe}
    table = table.assign(**origin)[[*columns, *origin, *later]]
    if isinstance(components, Components):
        table[f"{components.name}.landmarks"] = components.landmarks
    return table


def best_of_each_folder(table: pd.DataFrame, videos: Iterable[str] = ()) -> pd.DataFrame:
    """A folder in which nothing could be scored keeps its first row, with that row's status.

    The rows of ``videos`` are their tracks' best already, and stay.
    """
    stills = table[~(stays := table["image"].isin(videos))]
    folders = stills["image"].map(lambda name: Path(name).parent)
    best = stills["score"].fillna(-np.inf).groupby(folders, sort=False).idxmax()
    return table[stays | table.index.isin(best)]
