"""The alignment study: how quality scores change when a face is cropped without being aligned.

It follows Onaran, Sarıtaş and Ekenel, "Impact of Face Alignment on Face Image Quality". To *align*
a face is to turn and scale it so that its eyes, nose and mouth lie at standard places. To *crop* it
is only to cut out the face detector's box. An *aligner* does one or the other, so each detector
gives two, such as ``mtcnn`` and ``mtcnn_crop``. Every face is scored under both.

The code uses these terms:

- A ``Combination`` says what to run: one aligner, one face recogniser and all the quality scorers.
- A *rating* is one scorer's scores for all the images.
- A ``System`` holds the outputs of one combination: the recogniser's embeddings, and the ratings.
- The *protocol* holds the images, their groups (such as the sexes) and the pairs to compare.
"""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from fiqa_lab.config.options import EvalOptions
from fiqa_lab.errors import UserError
from fiqa_lab.studies import quality
from fiqa_lab.studies.evidence import CalibratedScorer, Combination, System
from fiqa_lab.studies.measures.cropping import AlignedAndCropped, alignment_table
from fiqa_lab.studies.measures.sweep import sweep_table
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.schema import ON_CROP_SUFFIX, Tables
from fiqa_lab.studies.study import Study
from fiqa_lab.studies.undefined import undefined_figure_notes

#: Ends the name of an aligner that only crops.
CROP_SUFFIX = "_crop"


def aligners_with_crop(aligners: Collection[str]) -> list[str]:
    """Returns each name in ``aligners`` whose crop-only variant is in ``aligners`` too.

    Raises:
        UserError: If there is none.

    Example:
        >>> aligners_with_crop(["mtcnn", "mtcnn_crop", "yunet"])
        ['mtcnn']
    """
    names = [name for name in aligners if name + CROP_SUFFIX in aligners]
    if not names:
        raise UserError(
            "The alignment study needs a detector both aligned and cropped, as in "
            "'aligner=[mtcnn,mtcnn_crop]'."
        )
    return names


class AlignmentStudy(Study):
    """A study that also compares aligned with cropped faces, and misaligns faces on purpose.

    It takes the arguments of ``Study``, and adds the tables ``alignment`` and ``sweep``.

    Attributes:
        aligners: The aligners that have a crop-only variant in this study, by name.

    Raises:
        UserError: If there is no such aligner, or the user set a separate aligner for a scorer.
    """

    def __init__(
        self,
        combinations: list[Combination],
        protocol: StudyProtocol,
        options: EvalOptions,
        calibrated: CalibratedScorer | None = None,
    ) -> None:
        super().__init__(combinations, protocol, options, calibrated)
        # ``combination.aligner`` is only a name. The aligner itself is kept beside the recogniser.
        by_name = {}
        for combination in combinations:
            if combination.recognizer_and_aligner:
                _, aligner = combination.recognizer_and_aligner
                by_name[combination.aligner] = aligner
        self.aligners = {name: by_name[name] for name in aligners_with_crop(by_name)}
        for combination in combinations:
            if combination.aligner.removesuffix(CROP_SUFFIX) in self.aligners:
                _refuse_scorers_with_own_aligner(combination)

    @property
    def table_names(self) -> list[str]:
        """The tables that this study is expected to write, known before any work is done."""
        return [*super().table_names, "alignment", "sweep"]

    @cached_property
    def sweep(self) -> pd.DataFrame:
        """The table of the scores of faces that are shifted, turned or scaled on purpose.

        Only the last of ``aligners`` is disturbed in this way. The scorers run when this property
        is first read.
        """
        aligner = list(self.aligners.values())[-1]
        has_face = has_face_in_all(self.systems)
        return sweep_table(self.systems, has_face, aligner, self.protocol.dataset, self.options)

    def infer(self) -> None:
        """Runs all the networks now, on the misaligned faces too, and keeps their outputs."""
        super().infer()
        _ = self.sweep  # reading the cached property computes it

    def measure(self) -> Tables:
        """Computes the tables of an ordinary study, and also ``alignment`` and ``sweep``.

        To be fair to all aligners, it compares only images in which every one of them found a face.
        """
        variants = pair_variants(self.systems, self.aligners)
        has_face = has_face_in_all(self.systems)
        tables = {"alignment": alignment_table(variants, has_face, self.protocol, self.options)}
        if len(self.sweep):
            tables["sweep"] = self.sweep
        systems = _on_common_samples(_with_crop_ratings(self.systems, variants))
        return tables | quality.measure(systems, self.protocol, self.options.audit)

    def cautions(self, tables: Tables) -> list[str]:
        """Returns the usual warnings, but warns of poor recognition only for aligned faces.

        Poor recognition usually hints at a mistake in the set-up. On merely cropped faces it is
        expected.
        """
        aligned = [system for system in self.systems if not system.aligner.endswith(CROP_SUFFIX)]
        return [*undefined_figure_notes(self.protocol, tables), *quality.cautions(aligned, tables)]


def _refuse_scorers_with_own_aligner(combination: Combination) -> None:
    """Raises if the user fixed a scorer's aligner, as in ``scorer.sdd.aligner=yunet``.

    That scorer would see the same face in the aligned and in the cropped combination.
    """
    for scorer, aligner in combination.scorers:
        if aligner and aligner.name != combination.aligner:
            raise UserError(
                f"The alignment study varies the aligner: unset scorer.{scorer.name}.aligner."
            )


def pair_variants(systems: list[System], aligners: Collection[str]) -> list[AlignedAndCropped]:
    """Returns pairs of systems with the same recogniser and detector: one aligned, one cropped.

    For instance, if ``aligners`` holds ``mtcnn``, each system that uses ``mtcnn`` is paired with
    its counterpart that uses ``mtcnn_crop``.
    """
    by_names = {(system.recognizer, system.aligner): system for system in systems}
    return [
        AlignedAndCropped(system, by_names[system.recognizer, system.aligner + CROP_SUFFIX])
        for system in systems
        if system.aligner in aligners
    ]


def has_face_in_all(systems: list[System]) -> np.ndarray:
    """Marks the images in which every aligner found a face, whether or not it got a score."""
    statuses = [rating.scores.status for system in systems for rating in system.ratings.values()]
    # The status "undefined" means that a face was found, but the scorer gave it no number.
    return np.all([np.isin(status, ["ok", "undefined"]) for status in statuses], axis=0)


def _with_crop_ratings(systems: list[System], variants: list[AlignedAndCropped]) -> list[System]:
    """Returns the systems, with the cropped faces' scores added to each aligned system.

    In the added ratings, such as ``sdd_on_crop``, the scorer saw the cropped face while the
    recogniser saw the aligned one. So they show what cropping does to the scorer alone.
    """
    extended = {}
    for aligned, cropped in variants:
        # The added ratings take no part in the test of a user's stored quality threshold.
        crop_ratings = {
            name + ON_CROP_SUFFIX: replace(rating, calibrated_threshold=None, breaks=None)
            for name, rating in cropped.ratings.items()
        }
        extended[id(aligned)] = replace(aligned, ratings=aligned.ratings | crop_ratings)
    return [extended.get(id(system), system) for system in systems]


def _on_common_samples(systems: list[System]) -> list[System]:
    """Returns the systems, each restricted to the images that got an embedding in all of them."""
    usable = np.all([system.succeeded for system in systems], axis=0)
    return [replace(system, usable=usable) for system in systems]
