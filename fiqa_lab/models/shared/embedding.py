"""Embeds the training faces, but only when, and only as far as, a method reads their embeddings.

A *recogniser* is a face recognition network, and a face's *embedding* is the vector of D values
that it gives. The *table* of training faces has a row for each image, followed by a row for each
*view*, which is a copy of an image with simulated damage.

A method that learns from scratch may read no embedding at all. Then only the validation faces are
embedded, as validation measures the recogniser's errors on them.
"""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch.utils.data import get_worker_info

from fiqa_lab.config.options import TrainOptions
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.errors import UserError
from fiqa_lab.metrics.comparisons import unit_length
from fiqa_lab.pipeline.copies import near_copy_notes
from fiqa_lab.pipeline.disk_array import row_blocks, stacked
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.pipeline.stages import EmbeddingStage, has_direction
from fiqa_lab.process.arithmetic import full_precision
from fiqa_lab.recognizers.recognizer import Recognizer

#: A stage of a pipeline that has run, and the rows of it to take.
StageRows = tuple[EmbeddingStage, np.ndarray]


class UnusableEmbeddingError(UserError):
    """Some images turned out to have no usable embedding, after they had been given their rows."""


@dataclass
class FaceEmbedder:
    """Runs recognisers on rows of the table of training faces.

    Attributes:
        images: The table's images.
        faces: Where the face is in each image, ``[images, 15]``.
        person: The number of each image's person, ``[images]``.
        table: All N rows of the table: the images, and then any views.
        aligner: Crops the faces.
        options: The settings of the ``train`` command.
        device: Where this process runs its networks.
        notes: The table's notes, to which those on near copies are added.
    """

    images: Dataset
    faces: np.ndarray
    person: np.ndarray
    table: Dataset
    aligner: Aligner
    options: TrainOptions
    device: torch.device
    notes: list[str]

    def request_views(
        self, recognizers: list[Recognizer], wanted: np.ndarray
    ) -> tuple[Pipeline, list[EmbeddingStage]]:
        """Returns a pipeline that will embed the views in a mask, ``[N]``, and its stages."""
        pipeline = Pipeline(self.table.select(wanted), self.options, embeddings_on_disk=True)
        # No detector runs: a view uses the face's position in its original image.
        aligner = self.aligner.on_given_faces()
        return pipeline, [pipeline.embed(recognizer, aligner) for recognizer in recognizers]

    def embed(self, recognizer: Recognizer, wanted: np.ndarray) -> np.ndarray:
        """Returns the embeddings of the rows in a mask, ``[N]``, in the order of those rows.

        This process does it alone, as it may be in the middle of training. PyTorch's random numbers
        are left as they were, so the training does not depend on when this happens.
        """
        is_view = np.arange(len(wanted)) >= len(self.images)
        wanted_images = wanted[~is_view]
        requests = []
        if wanted_images.any():
            images = self.images.select(wanted_images)
            pipeline = Pipeline(images, self.options, embeddings_on_disk=True)
            stage = pipeline.embed(recognizer, self.aligner)
            stage.detection.assume_faces(self.faces[wanted_images])
            requests.append((pipeline, stage))
        if wanted[is_view].any():
            pipeline, (stage,) = self.request_views([recognizer], wanted & is_view)
            requests.append((pipeline, stage))
        device = "cpu" if get_worker_info() else str(self.device)  # A forked worker has no GPU.
        with (
            full_precision(),
            torch.inference_mode(False),  # Validation turns it on, and ``run`` has it off.
            torch.no_grad(),
            torch.random.fork_rng(devices=[]),
        ):
            for pipeline, _ in requests:
                pipeline.run_alone(device)
        return gathered([(stage, np.arange(len(stage.values))) for _, stage in requests])

    def note_near_copies(self, embeddings: np.ndarray) -> None:
        """Adds notes on the images that are nearly the same, given every row's embedding."""
        # A simulated data set, such as the demo's, is meant to be variations of a few photographs.
        if not self.images.simulated:
            notes = near_copy_notes(embeddings, self.person, self.images.images["image"].array)
            self.notes += [note for note in notes if note not in self.notes]


def gathered(parts: list[StageRows]) -> np.ndarray:
    """Returns the embeddings in these rows of these stages as one array, on disk if it is large."""
    width = max(1, *(stage.width for stage, _ in parts))

    def blocks() -> Iterator[np.ndarray]:
        for stage, rows in parts:
            for block in row_blocks(len(rows)):
                yield stage.array(width, rows[block])

    return stacked(blocks(), (sum(len(rows) for _, rows in parts), width))


class LazyEmbeddings:
    """One recogniser's embeddings of the table's N rows, which are computed when first read.

    Args:
        recognizer: The recogniser.
        embedder: Runs it.
        known: Every row's embedding, ``[N, D]``, if they have been computed already.
    """

    def __init__(
        self, recognizer: Recognizer, embedder: FaceEmbedder, known: np.ndarray | None = None
    ) -> None:
        self.recognizer = recognizer
        self._embedder = embedder
        self._whole = known
        self._of_some_rows: dict[bytes, np.ndarray] = {}
        self._lock = threading.Lock()  # Threads that load batches may all ask at once.

    def whole(self) -> np.ndarray:
        """Returns every row's embedding, ``[N, D]``.

        Raises:
            UnusableEmbeddingError: If that of any image is zero or is not finite.
        """
        embedder = self._embedder
        with self._lock:
            if self._whole is None:
                embeddings = embedder.embed(self.recognizer, np.ones(len(embedder.table), bool))
                self._require_usable(has_direction(embeddings)[: len(embedder.images)])
                embedder.note_near_copies(embeddings)
                self._whole = embeddings
            return self._whole

    def _require_usable(self, is_usable: np.ndarray) -> None:
        if not is_usable.all():
            name = self._embedder.images.images["image"].iloc[is_usable.argmin()]
            raise UnusableEmbeddingError(
                f"{self.recognizer.name} gives an embedding that is zero or not finite for "
                f"{np.sum(~is_usable):,} images, such as {name}.\nTo have such images left out, "
                "put the line 'reads_embeddings = True' in your model's class."
            )

    @cached_property
    def unit(self) -> np.ndarray:
        """Every row's embedding at unit length, ``[N, D]``."""
        whole = self.whole()
        blocks = (unit_length(whole[rows]) for rows in row_blocks(len(whole)))
        return stacked(blocks, (len(whole), whole.shape[1]))

    def of_rows(self, rows: np.ndarray) -> np.ndarray:
        """Returns the embeddings of a few rows, ``[rows, D]``, and embeds no others for that."""
        if self._whole is not None:
            return self._whole[rows]
        distinct, places = np.unique(rows, return_inverse=True)
        key = distinct.tobytes()
        if key not in self._of_some_rows:
            wanted = np.isin(np.arange(len(self._embedder.table)), distinct)
            self._of_some_rows[key] = self._embedder.embed(self.recognizer, wanted)
        return self._of_some_rows[key][places]
