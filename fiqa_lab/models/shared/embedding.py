"""Embeds the training faces, but only when, and only as far as, a method reads their embeddings.

A *recogniser* is a face recognition network, and a face's *embedding* is the vector of D values
that it gives. The *table* of training faces has a row for each image, followed by a row for each
*view*, which is a copy of an image with simulated damage.

A method that learns from scratch may read no embedding at all. Then only the validation faces are
embedded, as validation measures the recogniser's errors on them.
"""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

import numpy as np
import torch
from torch.utils.data import get_worker_info

from fiqa_lab.config.options import TrainOptions
from fiqa_lab.errors import UserError
from fiqa_lab.metrics.comparisons import unit_length
from fiqa_lab.models.shared.face_table import FaceTable, in_parts
from fiqa_lab.pipeline.copies import near_copy_notes
from fiqa_lab.pipeline.disk_array import ArrayWriter, row_blocks, stacked
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.pipeline.stages import EmbeddingStage, has_direction
from fiqa_lab.process.arithmetic import full_precision
from fiqa_lab.process.memory import release_freed_memory
from fiqa_lab.recognizers.recognizer import Recognizer

#: A stage of a pipeline that has run, and the rows of it to take.
StageRows = tuple[EmbeddingStage, np.ndarray]


class UnusableEmbeddingError(UserError):
    """Some images turned out to have no usable embedding, after they had been given their rows."""


@dataclass
class FaceEmbedder:
    """Runs recognisers on rows of the table of training faces.

    Attributes:
        table: The N rows: the images, and then any views.
        person: The number of each image's person, ``[images]``.
        options: The settings of the ``train`` command.
        device: Where this process runs its networks.
        notes: The table's notes, to which those on near copies are added.
    """

    table: FaceTable
    person: np.ndarray
    options: TrainOptions
    device: torch.device
    notes: list[str]

    def embed_with_views(
        self, recognizers: list[Recognizer], of_images: list[StageRows]
    ) -> list["LazyEmbeddings"]:
        """Embeds any views, together with any other processes, and returns all the embeddings.

        Args:
            recognizers: The recognisers, the main one first.
            of_images: For each of them, where to find its embeddings of the images.
        """
        views = np.arange(len(self.table.images), len(self.table))
        parts = chain([of_images], self._view_parts(recognizers, views, Pipeline.run))
        arrays = _gathered(parts, len(self.table))
        self.note_near_copies(arrays[0])
        return [
            LazyEmbeddings(recognizer, self, array)
            for recognizer, array in zip(recognizers, arrays, strict=True)
        ]

    def embed(self, recognizer: Recognizer, rows: np.ndarray) -> np.ndarray:
        """Returns the embeddings of these rows, which must be in rising order, ``[rows, D]``.

        This process does it alone, as it may be in the middle of training. PyTorch's random numbers
        are left as they were, so the training does not depend on when this happens.
        """
        device = "cpu" if get_worker_info() else str(self.device)  # A forked worker has no GPU.
        run = partial(Pipeline.run_alone, device=device)
        images, views = np.split(rows, [rows.searchsorted(len(self.table.images))])
        parts = chain(
            self._image_parts(recognizer, images, run), self._view_parts([recognizer], views, run)
        )
        with (
            full_precision(),
            torch.inference_mode(False),  # Validation turns it on, and ``run`` has it off.
            torch.no_grad(),
            torch.random.fork_rng(devices=[]),
        ):
            return _gathered(parts, len(rows))[0]

    def _image_parts(
        self, recognizer: Recognizer, rows: np.ndarray, run: Callable[[Pipeline], None]
    ) -> Iterator[list[StageRows]]:
        """Embeds the images in these rows, if there are any, and yields them as one part."""
        if len(rows):
            table = self.table
            images = table.images.select(np.isin(np.arange(len(table.images)), rows))
            pipeline = Pipeline(images, self.options, embeddings_on_disk=True)
            stage = pipeline.embed(recognizer, table.aligner)
            stage.detection.assume_faces(table.faces[rows])
            run(pipeline)
            yield [(stage, np.arange(len(rows)))]

    def _view_parts(
        self, recognizers: list[Recognizer], rows: np.ndarray, run: Callable[[Pipeline], None]
    ) -> Iterator[list[StageRows]]:
        """Embeds the views in these rows a part at a time, and yields each recogniser's result.

        A pipeline holds several hundred bytes for each row, so one for all views would be large.
        """
        # No detector runs: a view uses the face's position in its original image.
        aligner = self.table.aligner.on_given_faces()
        parts = in_parts(rows, self.options.batch_size)
        for number, part in enumerate(parts, 1):
            if len(parts) > 1:
                print(f"Embedding degraded views: part {number} of {len(parts)}.", file=sys.stderr)
                release_freed_memory()
            pipeline = Pipeline(self.table.select(part), self.options, embeddings_on_disk=True)
            stages = [pipeline.embed(recognizer, aligner) for recognizer in recognizers]
            run(pipeline)
            yield [(stage, np.arange(len(part))) for stage in stages]

    def note_near_copies(self, embeddings: np.ndarray) -> None:
        """Adds notes on the images that are nearly the same, given every row's embedding."""
        images = self.table.images
        # A simulated data set, such as the demo's, is meant to be variations of a few photographs.
        if not images.simulated:
            notes = near_copy_notes(embeddings, self.person, images.images["image"].array)
            self.notes += [note for note in notes if note not in self.notes]


def _gathered(parts: Iterable[list[StageRows]], count: int) -> list[np.ndarray]:
    """Returns each recogniser's embeddings as one array, ``[count, D]``, on disk if it is large.

    Args:
        parts: The embeddings of consecutive rows, with one entry for each recogniser in each part.
        count: How many rows the parts have in all.
    """
    writers: list[ArrayWriter] = []
    for part in parts:
        writers = writers or [ArrayWriter((count, max(1, stage.width))) for stage, _ in part]
        for writer, (stage, rows) in zip(writers, part, strict=True):
            for block in row_blocks(len(rows)):
                writer.append(stage.array(writer.shape[1], rows[block]))
    return [writer.finish() for writer in writers]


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
                embeddings = embedder.embed(self.recognizer, np.arange(len(embedder.table)))
                self._require_usable(has_direction(embeddings)[: len(embedder.table.images)])
                embedder.note_near_copies(embeddings)
                self._whole = embeddings
            return self._whole

    def _require_usable(self, is_usable: np.ndarray) -> None:
        if not is_usable.all():
            name = self._embedder.table.images.images["image"].iloc[is_usable.argmin()]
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
            self._of_some_rows[key] = self._embedder.embed(self.recognizer, distinct)
        return self._of_some_rows[key][places]
