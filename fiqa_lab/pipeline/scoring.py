"""Assesses all the images of a data set together, in place of one at a time.

An *assessor* holds an *aligner*, which finds and crops faces, and a *scorer*, which rates their
quality. It may hold a second scorer for *components*, which are single aspects such as pose. Its
result for one face is an ``Assessment``.

This module gives the same results as the assessor, but runs its aligner and scorers through a
``Pipeline``. That adds the cache, a progress bar, GPUs and several processes. A pipeline first
collects requests, such as to detect or to score, and then computes them all in ``run``. A *stage*
is the object that does one such task and holds its results. They are looked up by *row*, which is
an image's index in the data set.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from tqdm import tqdm

from fiqa_lab.config.options import RuntimeOptions
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.assessor import BaseAssessor, ScoringStep
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.framing import Scene
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.pipeline.scores import Scores
from fiqa_lab.scorers.scorer import Scorer


class ScoringPass:
    """The assessments of a data set's images. Making this object runs the networks.

    One pipeline scores each image's subject, which is its most prominent face. With ``every_face``,
    a second pipeline scores the other faces that the first one found.

    Args:
        assessor: Supplies the aligner, the scorers and any quality threshold.
        dataset: The images.
        runtime: The settings of the cache and the hardware.
        every_face: Whether to score all the faces of each image.
        without_lightning: Whether to run in this process and on the CPU, and so start sooner.
        progress: A bar that counts these images among others, if they are part of a larger job.

    Attributes:
        subjects: The results for the images' subjects.
        detection: The pipeline's stage that holds the faces found in each image.
        photos: The images, with the hashes of their files.
        underfilled: The names of the 16-bit images that leave their top bits unused.
    """

    def __init__(
        self,
        assessor: BaseAssessor,
        dataset: Dataset,
        runtime: RuntimeOptions,
        every_face: bool,
        without_lightning: bool = False,
        progress: tqdm | None = None,
    ) -> None:
        new_pipeline = partial(Pipeline, runtime=runtime, without_lightning=without_lightning)
        # A ``thorough`` detector goes on searching after it has found the subject.
        pipeline = new_pipeline(dataset, thorough=every_face, progress=progress)
        self._scenes = pipeline.scenes(assessor.aligner, assessor.rules)
        self.subjects = _FirstFaceResults(assessor, pipeline, assessor.aligner)
        self.detection = self.subjects.detection
        self.photos = self.detection.photos
        self.underfilled = self.subjects.exposure.underfilled()

        # How many faces to score in each image besides its subject.
        self._other_counts = np.zeros(len(dataset), int)
        if every_face:
            self._other_counts[:] = [len(self._other_faces(row)) for row in range(len(dataset))]
        self._others = None
        if self._other_counts.any():
            # A pipeline scores one face for each row, so each other face gets a row of its own.
            # Its position is known by now, and no detector runs again.
            pipeline = new_pipeline(self._dataset_of_other_faces(dataset))
            self._others = _FirstFaceResults(assessor, pipeline, assessor.aligner.on_given_faces())

    def assessments(self) -> Iterator[Assessment]:
        """Yields each image's subject in the data set's order, followed by its other faces."""
        other_row = 0
        for row, count in enumerate(self._other_counts):
            read_scene = partial(self._scenes.scene, row)
            yield self.subjects.assessment(row, 0, read_scene)
            for face_number in range(1, count + 1):
                assert self._others
                yield self._others.assessment(other_row, face_number, read_scene)
                other_row += 1

    def _other_faces(self, row: int) -> list[Face]:
        """Returns the faces to score in an image besides its subject, of which a crowd has none."""
        return [] if self.detection.is_crowd(row) else self.detection.faces(row)[1:]

    def _dataset_of_other_faces(self, dataset: Dataset) -> Dataset:
        """Returns a data set with a row for each face that is not its image's subject."""
        rows = np.repeat(range(len(dataset)), self._other_counts)
        faces = [face for row in range(len(dataset)) for face in self._other_faces(row)]
        return replace(
            dataset,
            images=dataset.images.iloc[rows].reset_index(drop=True),
            faces=np.stack([face.row for face in faces]),
            hashes=[self.photos.file_hashes[row] for row in rows],
        )


class _FirstFaceResults:
    """The results for one face in each row of a pipeline. Making this object runs the pipeline.

    Attributes:
        detection: The stage that holds the faces found in each image.
        exposure: The stage that knows whether an image without a face is too dark or too bright.
        outputs: The scorer's outputs for all images, by name.
        components: The quality components, such as pose, by name. It is empty if the assessor
            measures none.
        status: For each image, ``ok`` or why no face was scored.
    """

    def __init__(self, assessor: BaseAssessor, pipeline: Pipeline, aligner: Aligner) -> None:
        self.assessor = assessor
        self.pipeline = pipeline
        self.detection = pipeline.detect(aligner)
        self.exposure = pipeline.exposure(aligner)
        read_outputs = _request_outputs(pipeline, assessor.scorer, aligner)
        read_components = _request_outputs(pipeline, assessor.components, aligner)
        pipeline.run()
        self.outputs = read_outputs()
        self.components = read_components()
        self.status = self.detection.status()

    def assessment(
        self, row: int, face_number: int, read_scene: Callable[[int], Scene]
    ) -> Assessment:
        """Returns one row's assessment.

        Args:
            row: The face's row in this pipeline.
            face_number: 0 for an image's most prominent face.
            read_scene: Gives the scene of a face in that image, by the face's number.
        """
        name = self.pipeline.photos.names[row]
        if self.status[row] != "ok":
            failure = Assessment(name, self.status[row], reasons=self.exposure.reasons(row))
            return self.assessor.decide(failure)
        outputs = {output: scores.values[row] for output, scores in self.outputs.items()}
        components = {output: scores.values[row] for output, scores in self.components.items()}
        face = self.detection.faces(row)[0]
        return self.assessor.assessment_from_outputs(
            name, face, outputs, components, face_number, read_scene(face_number)
        )


def _request_outputs(
    pipeline: Pipeline, scorer: ScoringStep | None, aligner: Aligner
) -> Callable[[], dict[str, Scores]]:
    """Adds a scorer, if there is one, to the pipeline.

    Returns:
        A function that gives the scorer's outputs by name, once the pipeline has run.
    """
    if not isinstance(scorer, Scorer):
        return dict  # as a function: ``dict()`` gives ``{}``, so no outputs
    read_scores = pipeline.score(scorer, aligner)
    return lambda: dict(zip(scorer.output_names, read_scores().values(), strict=True))
