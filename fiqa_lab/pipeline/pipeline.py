"""Takes requests for faces, embeddings and scores, and meets them in one pass over the images.

Three kinds of object do the work. An *aligner* finds a face with its detector, and crops it. A
*recogniser* (a face recognition network) turns a crop into a vector, its embedding. A *scorer*
gives a crop a quality score. Each of them has a *fingerprint*: a record of the settings and files
that decide its results.

Each computation, such as one recogniser's embeddings of one aligner's crops, is a *stage* (see
``stages.py``). A stage's results are cached on disk, under the fingerprints of the objects that
made them. An image's *row* is its index in the data set, and its *digest* is the hash that
identifies it in the cache.

PyTorch Lightning runs the loop over the images (see ``loop.py``). It chooses the device, and can
run the loop in several processes, each with a share of the images. A job on the CPU that needs
no PyTorch does without it, and runs the same stages in a plain loop.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import product
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np
from tqdm import tqdm

from fiqa_lab.config.options import RuntimeOptions
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.face import FaceInPhoto
from fiqa_lab.core.rules import Rules, limits_roll
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.errors import UserError
from fiqa_lab.pipeline.disk_array import row_blocks
from fiqa_lab.pipeline.photos import Photos
from fiqa_lab.pipeline.scores import Scores
from fiqa_lab.pipeline.stages import (
    DetectionStage,
    EmbeddingStage,
    ExposureStage,
    PixelHashStage,
    SceneStage,
    ScoringStage,
    Stage,
)
from fiqa_lab.process.machines import is_single_process
from fiqa_lab.scorers.scorer import Faces, Scorer
from fiqa_lab.store.cache import Cache, cache_key
from fiqa_lab.store.feature_maps import FeatureMaps
from fiqa_lab.store.history import short_hashes

if TYPE_CHECKING:  # It imports PyTorch, which scoring may not need.
    from fiqa_lab.recognizers.recognizer import Recognizer

StageT = TypeVar("StageT", bound=Stage)
ValueT = TypeVar("ValueT")


class Pipeline:
    """Computes faces, embeddings and scores for a data set, and decodes each image only once.

    First ask for everything that you want, then call ``run``, and then read what the requests
    returned. Asking twice for the same thing adds no work::

        pipeline = Pipeline(dataset, runtime)
        embedding = pipeline.embed(recognizer, aligner)
        read_scores = pipeline.score(scorer, aligner)
        pipeline.run()
        vectors = embedding.array()
        scores = read_scores()

    Args:
        dataset: The images.
        runtime: The settings that say how to run: the hardware, the batch size and the cache.
        thorough: Whether detectors search for every face in an image. The pipeline still embeds
            and scores only the most prominent one. The caller can get the others from ``detect``.
        embeddings_on_disk: Whether embeddings wait in a temporary file, and so take no memory
            until they are read.
        without_lightning: Whether to run in this process and on the CPU, whatever ``runtime``
            says of the hardware. That saves the seconds in which Lightning is imported. It is only
            for parts that need no PyTorch, as PyTorch's settings are left as they are.
        progress: A bar that counts these images among others, if they are part of a larger job.

    Attributes:
        photos: Reads the images, and holds their names and hashes.
        stages: The requested stages by their cache keys. Each comes after those that it needs.
    """

    def __init__(
        self,
        dataset: Dataset,
        runtime: RuntimeOptions,
        thorough: bool = False,
        embeddings_on_disk: bool = False,
        without_lightning: bool = False,
        progress: tqdm | None = None,
    ) -> None:
        self.runtime = runtime
        self.photos = Photos(dataset, progress=progress)
        self.thorough = thorough
        self.embeddings_on_disk = embeddings_on_disk
        self.without_lightning = without_lightning
        self.stages: dict[str, Stage] = {}

    def _stage(self, make: Callable[[Cache | None], StageT], *inputs: object) -> StageT:
        """Returns the stage for a computation, and adds it if this is the first request for it.

        Args:
            make: Makes the stage, given its cache, or ``None`` if the cache is switched off.
            *inputs: The computation's name, such as ``"faces"``, and the fingerprints of the
                objects that it uses. Together they form its key in the cache.
        """
        key = cache_key(*inputs, "every face") if self.thorough else cache_key(*inputs)
        if key not in self.stages:
            self.stages[key] = make(Cache(key) if self.runtime.cache else None)
        return cast(StageT, self.stages[key])

    def detect(self, aligner: Aligner) -> DetectionStage:
        """Asks for the faces that an aligner's detector finds, and returns their stage."""
        detector = aligner.detector

        def make(cache: Cache | None) -> DetectionStage:
            return DetectionStage(self.photos, cache, detector, self.thorough)

        return self._stage(make, "faces", detector.fingerprint)

    def exposure(self, aligner: Aligner) -> ExposureStage:
        """Asks whether each image without a detected face is too dark or too bright."""
        detection = self.detect(aligner)
        fingerprint = aligner.detector.fingerprint
        return self._stage(lambda cache: ExposureStage(detection, cache), "exposure", fingerprint)

    def scenes(self, aligner: Aligner, rules: Rules) -> SceneStage:
        """Asks for each image's number of faces, and for whatever else these rules need."""
        detection = self.detect(aligner)
        with_roll = limits_roll(rules) and aligner.detector.understates_roll
        inputs = "scenes", aligner.detector.fingerprint, with_roll
        return self._stage(lambda cache: SceneStage(detection, cache, with_roll), *inputs)

    def pixel_hashes(self) -> PixelHashStage:
        """Asks for a hash of each image's decoded pixels, and returns their stage."""
        return self._stage(lambda cache: PixelHashStage(self.photos, cache), "pixels")

    def embed(self, recognizer: "Recognizer", aligner: Aligner) -> EmbeddingStage:
        """Asks for a recogniser's embeddings of an aligner's crops, and returns their stage."""
        detection = self.detect(aligner)
        inputs = "embedding", recognizer.fingerprint, aligner.fingerprint

        def make(cache: Cache | None) -> EmbeddingStage:
            feature_maps = None  # an optional cache of an inner layer's outputs, for some scorers
            gigabytes = self.runtime.cache_features_gb
            if cache and gigabytes:
                feature_maps = FeatureMaps(cache_key(*inputs), gigabytes, self.stages)
            return EmbeddingStage(
                detection, cache, aligner, recognizer, feature_maps, self.embeddings_on_disk
            )

        return self._stage(make, *inputs)

    def score(self, scorer: Scorer, aligner: Aligner | None) -> Callable[[], dict[str, Scores]]:
        """Asks for a scorer's results on an aligner's crops.

        Some scorers need no pixels, such as one that reads its scores from a file. Such a scorer is
        run at once, and ``aligner`` may be ``None``. If an aligner is given, an image in which it
        finds no face gets no score, whatever the scorer.

        Returns:
            A function to call after ``run``. It returns a dictionary with an entry for each of the
            scorer's outputs, under that output's column name. The quality score comes first.
        """
        detection = self.detect(aligner) if aligner else None
        read_columns: Callable[[], Iterable[np.ndarray]]
        if scorer.needs_pixels and aligner:
            stage = self._scoring_stage(scorer, aligner)

            def read_columns() -> Iterable[np.ndarray]:
                return stage.array(len(scorer.output_names)).T
        else:
            columns_by_name = self._score_without_pixels(scorer)
            read_columns = columns_by_name.values  # not called here, but in ``read_outputs``

        def read_outputs() -> dict[str, Scores]:
            if detection is None:
                status = np.full(len(self.photos.digests), "ok", object)
            else:
                status = detection.status()
            columns = zip(scorer.output_titles, read_columns(), strict=True)
            return {title: Scores.of(values, status) for title, values in columns}

        return read_outputs

    def _scoring_stage(self, scorer: Scorer, aligner: Aligner) -> ScoringStage:
        """Returns a scorer's stage.

        Some scorers compute their score from a recogniser's output. That recogniser's embeddings
        then get a stage too, so that they are cached and shared.
        """
        detection = self.detect(aligner)
        recognizer = scorer.recognizer
        embedding = None
        if recognizer and recognizer.size == scorer.size:  # then both see the same crops
            embedding = self.embed(recognizer, aligner)

        def make(cache: Cache | None) -> ScoringStage:
            return ScoringStage(detection, cache, aligner, scorer, embedding)

        return self._stage(make, "score", scorer.fingerprint, aligner.fingerprint)

    def _score_without_pixels(self, scorer: Scorer) -> Mapping[str, np.ndarray]:
        """Returns a scorer's outputs by name, given only the names and hashes of all the images."""
        images = list(map(FaceInPhoto, self.photos.names, self.photos.digests))
        # There are no crops. Aliases are other names that a file of scores may give an image.
        faces = Faces(np.empty((len(images), 0)), shots=images, aliases=self.photos.dataset.aliases)
        return scorer.outputs_for(faces)

    def has_face(self) -> np.ndarray:
        """Returns a mask of the images in which any detector found a face during ``run``."""
        detections = [stage for stage in self.stages.values() if isinstance(stage, DetectionStage)]
        return np.any([detection.status() == "ok" for detection in detections], axis=0)

    def refuse_if_trained_on(self, part: "Scorer | Recognizer") -> None:
        """Raises ``UserError`` if a scorer or a recogniser was trained on any of these images.

        A model that is measured on its own training images looks better than it is.
        """
        seen = np.isin(short_hashes(self.photos.file_hashes), part.history.trained_on)
        if seen.any() and not self.photos.dataset.allows_training_images:
            raise UserError(
                f"{part.name} was trained on {seen.sum():,} of these {len(seen):,} images, such as "
                f"{self.photos.name(int(seen.argmax()))}, so measuring it here would flatter it.\n"
                "Choose people that it has not seen, for example with dataset.split=test."
            )

    def run(self) -> None:
        """Computes every requested result that is not in the cache.

        Identical images are computed once. Several processes divide the images among them, and
        each process ends up with all the results.
        """
        if self.without_lightning:
            self.run_alone("cpu")
            return
        with self._distinct_rows() as rows:
            if len(self._pending(rows)) or not is_single_process(self.runtime.trainer):
                self._compute(rows)

    def run_alone(self, device: str) -> None:
        """Does what ``run`` does, in a plain loop on this device, and without any other process.

        It starts no Trainer, and so may be called while one is training. It leaves PyTorch's
        settings as they are.
        """
        with self._distinct_rows() as rows:
            for batch in self.photos.batches(self._pending(rows), self.runtime.batch_size):
                for stage in self.stages.values():
                    stage.fill_in(batch, device)

    @contextmanager
    def _distinct_rows(self) -> Iterator[np.ndarray]:
        """Yields each image's first row, and then gives its repeats that row's results."""
        first_rows = self.photos.digests.first_rows()
        is_first = first_rows == np.arange(len(first_rows))
        yield np.flatnonzero(is_first)
        failed = self.photos.failed
        for row in np.flatnonzero(~is_first).tolist():
            original = int(first_rows[row])
            for stage in self.stages.values():
                stage.values[row] = stage.values[original]
            if original in failed:
                failed[row] = failed[original]

    def _pending(self, rows: np.ndarray) -> np.ndarray:
        """Returns those of the rows for which any stage lacks a result."""
        is_pending = np.zeros(len(rows), bool)
        for stage in self.stages.values():
            is_pending |= stage.missing()[rows]
        return rows[is_pending]

    def _compute(self, rows: np.ndarray) -> None:
        """Computes the results that these rows lack, together with any other processes."""
        from fiqa_lab.pipeline import loop  # Lightning takes seconds to import.

        trainer = loop.predicting_trainer(self.runtime, self.stages.values())
        # Divide all the rows among the processes, and only then skip the cached ones. Dividing just
        # the uncached rows could miss some: each process reads the cache at a different moment, and
        # so might start from a different list.
        own_rows = rows[trainer.global_rank :: trainer.world_size]
        pending = self._pending(own_rows)
        is_distributed = trainer.world_size > 1
        if (
            len(pending) or is_distributed
        ):  # a process with nothing to do must still join the others
            loop.predict(trainer, self.photos.batches(pending, self.runtime.batch_size))
        if is_distributed:
            self._exchange_results(rows, trainer.global_rank, trainer.world_size)

    def _exchange_results(self, rows: np.ndarray, rank: int, processes: int) -> None:
        """Sends this process's results for ``rows`` to the other processes, and receives theirs.

        They are sent a block at a time, so that results on disk are never all in memory.
        """
        self.photos.failed = _merge_across_processes(self.photos.failed, processes)
        is_own = np.arange(len(rows)) % processes == rank
        for stage, block in product(self.stages.values(), row_blocks(len(rows))):
            own_values = {row: stage.values[row] for row in rows[block][is_own[block]].tolist()}
            for row, value in _merge_across_processes(own_values, processes).items():
                if stage.values[row] != value:
                    stage.values[row] = value


def _merge_across_processes(by_row: dict[int, ValueT], processes: int) -> dict[int, ValueT]:
    """Returns the union of every process's dictionary. All processes must call it together."""
    import torch

    gathered: list[dict[int, ValueT]] = [{} for _ in range(processes)]
    torch.distributed.all_gather_object(gathered, by_row)
    return {row: value for of_process in gathered for row, value in of_process.items()}
