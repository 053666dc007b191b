"""An assessor's steps through the cache and Lightning, and assessments as ``score``'s table."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.assessor import Assessor
from fiqa_lab.core.face import ROW
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.scorers.components import Components
from fiqa_lab.scorers.scorer import Scorer
from fiqa_lab.settings import Runtime

BOX = ["x1", "y1", "x2", "y2"]
DECISION = ["accept", "outside_calibration"]


class ScoringPass:
    """One pass over a data set. With ``every_face``, the pipeline has a row for each face."""

    def __init__(
        self, assessor: Assessor, dataset: Dataset, runtime: Runtime, every_face: bool
    ) -> None:
        assert isinstance(assessor.scorer, Scorer)
        self.assessor, self.aligner = assessor, assessor.aligner
        self.pipeline, self.numbers = Pipeline(dataset, runtime), np.zeros(len(dataset), int)
        if every_face:
            self.pipeline = Pipeline(self._one_row_per_face(dataset), runtime)
            self.aligner = self.aligner.on_given_faces()
        steps = assessor.scorer, assessor.components
        results = [self.pipeline.score(s, self.aligner) for s in steps if isinstance(s, Scorer)]
        self.pipeline.run()
        self.outputs, self.components = (
            dict(zip(step.output_names, results.pop(0)().values(), strict=True))
            if isinstance(step, Scorer)
            else {}
            for step in steps
        )

    def _one_row_per_face(self, dataset: Dataset) -> Dataset:
        """An image without a face keeps one row, whose face is NaN and so fails in its turn."""
        detection = self.pipeline.detect(self.aligner, thorough=True)
        self.pipeline.run()
        missing = [np.full(ROW, np.nan, "f4")]
        found = [[f.row for f in detection.faces(row)] or missing for row in range(len(dataset))]
        images = dataset.images.iloc[np.repeat(range(len(found)), list(map(len, found)))]
        self.numbers = np.concatenate([np.arange(len(faces)) for faces in found])
        return replace(dataset, images=images.reset_index(drop=True), faces=np.concatenate(found))

    def assessments(self) -> Iterator[Assessment]:
        detection = self.pipeline.detect(self.aligner)
        for row, status in enumerate(detection.status()):
            name = self.pipeline.photos.names[row]
            if status != "ok":
                reasons = self.pipeline.photos.why_no_face(row) if status == "no_face" else ()
                yield self.assessor.decide(Assessment(name, status, reasons=reasons))
                continue
            outputs, components = (
                {output: scores.values[row] for output, scores in step.items()}
                for step in (self.outputs, self.components)
            )
            face, number = detection.faces(row)[0], int(self.numbers[row])
            yield self.assessor.conclude(name, face, outputs, components, number)


def score_table(
    assessor: Assessor, results: Iterable[Assessment], every_face: bool
) -> pd.DataFrame:
    scorer = assessor.scorer
    assert isinstance(scorer, Scorer)
    further = dict(zip(scorer.output_titles[1:], scorer.output_names[1:], strict=True))
    further = {title: name for title, name in further.items() if name not in scorer.costs}
    components, described = assessor.components, {}
    if isinstance(components, Components):
        described = dict(zip(components.output_titles, components.output_names, strict=True))

    def row(result: Assessment) -> tuple[object, ...]:
        cells: list[object] = [result.image, result.status, result.score, result.percentile]
        if every_face:
            cells += [result.face, *(round(x, 1) for x in result.box or [np.nan] * 4)]
        if assessor.calibration:
            cells += [result.accept, result.outside_calibration]
        cells += [result.confidence, ";".join(result.reasons)]
        cells += map(result.outputs.get, further.values())
        return (*cells, *map(result.components.get, described.values()))

    columns = ["image", "status", "score", "percentile"]
    columns += ["face", *BOX] if every_face else []
    columns += DECISION if assessor.calibration else []
    later = ["confidence", "reasons", *further, *described]
    table = pd.DataFrame(map(row, results), columns=[*columns, *later])
    numbers = ["score", "percentile", "confidence", *further, *described]
    table = table.astype(dict.fromkeys(numbers, float))
    if every_face:
        table["face"] = table["face"].astype("Int64")
    probe = scorer.recognizer.name if scorer.recognizer else ""
    origin = {"scorer": scorer.name, "aligner": assessor.aligner.name, "probe": probe}
    table = table.assign(**origin)[[*columns, *origin, *later]]
    if isinstance(components, Components):
        table[f"{components.name}.landmarks"] = components.landmarks
    return table


def best_of_each_folder(table: pd.DataFrame) -> pd.DataFrame:
    """A folder in which nothing could be scored keeps its first row, with that row's status."""
    folders = table["image"].map(lambda name: Path(name).parent)
    return table.loc[np.sort(table["score"].fillna(-np.inf).groupby(folders, sort=False).idxmax())]
