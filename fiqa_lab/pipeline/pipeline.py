"""Gathers everything that is wanted of a data set, then makes one pass over its images."""

import signal
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.utilities import rank_zero_only

from fiqa_lab.config.options import HARDWARE, Runtime
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.face import FaceInPhoto
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.errors import UserError
from fiqa_lab.pipeline.photos import PhotoBatch, Photos
from fiqa_lab.pipeline.stages import Detection, Embedding, Exposure, PixelHash, Scoring, Stage
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Faces, Scorer
from fiqa_lab.store.cache import Cache, cache_key
from fiqa_lab.store.checkpoint import short_hashes
from fiqa_lab.store.feature_maps import FeatureMaps

S = TypeVar("S", bound=Stage)


def is_main_process() -> bool:
    """Under DDP every process runs the whole command, and only this one may write."""
    return rank_zero_only.rank == 0  # type: ignore[attr-defined]


@dataclass
class Scores:
    """One scorer's results. ``values`` is NaN wherever ``status`` is not ``ok``."""

    values: np.ndarray
    status: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, status: np.ndarray) -> "Scores":
        status = np.where((status == "ok") & ~np.isfinite(values), "undefined", status)
        return cls(np.where(status == "ok", values, np.nan), status)


class _Carrier(LightningModule):
    """Lightning needs a module to choose the device for. The callbacks do the work."""

    def __init__(self) -> None:
        super().__init__()
        self.anchor = torch.nn.Parameter(torch.zeros(1))

    def predict_step(self, batch: PhotoBatch) -> None:
        if self.trainer.received_sigterm:  # Lightning traps the signal, but heeds it only in fit
            raise SystemExit(128 + signal.SIGTERM)


class Pipeline:
    """Ask with ``detect``, ``embed`` and ``score``; then ``run``; then read what they returned."""

    def __init__(
        self,
        dataset: Dataset,
        runtime: Runtime,
        thorough: bool = False,
        embeddings_on_disk: bool = False,
    ) -> None:
        """With ``thorough``, detectors seek every face. It is still the subject that is scored.

        With ``embeddings_on_disk``, no recogniser's embeddings take memory until they are read.
        """
        self.runtime, self.photos, self.thorough = runtime, Photos(dataset), thorough
        self.embeddings_on_disk = embeddings_on_disk
        self.stages: dict[str, Any] = {}

    def _stage(self, make: Callable[[], S], *inputs: object) -> S:
        key = cache_key(*inputs, "every face") if self.thorough else cache_key(*inputs)
        if key not in self.stages:
            self.stages[key] = stage = make()
            if self.runtime.cache:
                stage.resume(Cache(key))
        return self.stages[key]

    def detect(self, aligner: Aligner) -> Detection:
        detector = aligner.detector
        return self._stage(
            lambda: Detection(self.photos, detector, self.thorough), "faces", detector.fingerprint
        )

    def exposure(self, aligner: Aligner) -> Exposure:
        detection = self.detect(aligner)
        return self._stage(lambda: Exposure(detection), "exposure", aligner.detector.fingerprint)

    def pixel_hashes(self) -> PixelHash:
        return self._stage(lambda: PixelHash(self.photos), "pixels")

    def has_face(self) -> np.ndarray:
        """After ``run``, marks the images in which any detector found a face."""
        detections = [stage for stage in self.stages.values() if isinstance(stage, Detection)]
        return np.any([detection.status() == "ok" for detection in detections], axis=0)

    def embed(self, recognizer: Recognizer, aligner: Aligner) -> Embedding:
        detection = self.detect(aligner)
        inputs = "embedding", recognizer.fingerprint, aligner.fingerprint
        stage = self._stage(
            lambda: Embedding(detection, aligner, recognizer, self.embeddings_on_disk), *inputs
        )
        if self.runtime.cache and (gigabytes := self.runtime.cache_features_gb):
            stage.maps = FeatureMaps(cache_key(*inputs), gigabytes, self.stages)
        return stage

    def score(self, scorer: Scorer, aligner: Aligner | None) -> Callable[[], dict[str, Scores]]:
        """Returns a function that, after ``run``, gives each output under its title."""
        everything = np.full(len(self.photos.names), "ok", object)
        status = self.detect(aligner).status if aligner else lambda: everything
        if scorer.needs_pixels and aligner:
            stage = self._scoring(scorer, aligner)

            def columns() -> Iterable[np.ndarray]:
                return stage.array(len(scorer.output_names)).T
        else:
            shots = list(map(FaceInPhoto, self.photos.names, self.photos.digests))
            faces = Faces(np.empty((len(shots), 0)), shots=shots)
            faces.aliases = self.photos.dataset.aliases
            columns = scorer.outputs_for(faces).values
        return lambda: {
            title: Scores.of(values, status())
            for title, values in zip(scorer.output_titles, columns(), strict=True)
        }

    def _scoring(self, scorer: Scorer, aligner: Aligner) -> Scoring:
        detection, probe = self.detect(aligner), scorer.recognizer
        embedding = self.embed(probe, aligner) if probe and probe.size == scorer.size else None
        inputs = "score", scorer.fingerprint, aligner.fingerprint
        return self._stage(lambda: Scoring(detection, aligner, scorer, embedding), *inputs)

    def refuse_seen(self, part: Scorer | Recognizer) -> None:
        """A model that is measured on its own training images looks better than it is."""
        seen = np.isin(short_hashes(self.photos.content), part.history.trained_on)
        if seen.any() and not self.photos.dataset.demo:
            raise UserError(
                f"{part.name} was trained on {seen.sum():,} of these {len(seen):,} images, such as "
                f"{self.photos.names[seen.argmax()]}, so measuring it here would flatter it.\n"
                "Choose people that it has not seen, for example with dataset.split=test."
            )

    def run(self) -> None:
        stages = list(self.stages.values())
        first: dict[bytes, int] = {}
        twin = [first.setdefault(digest, row) for row, digest in enumerate(self.photos.digests)]
        trainer = Trainer(
            **{key: self.runtime.trainer[key] for key in HARDWARE},
            callbacks=list(stages),  # Lightning adds its own to the list
            inference_mode=False,  # some scorers take gradients
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
        )
        # Processes read the cache at different moments, so shares are cut before looking at it.
        share = list(first.values())[trainer.global_rank :: trainer.world_size]
        pending = [row for row in share if any(stage.values[row] is None for stage in stages)]
        if pending or trainer.world_size > 1:
            batches = self.photos.batches(pending, self.runtime.batch_size)
            # A GPU would otherwise convolve with 10-bit mantissas, too few for FaceQAN.
            with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
                trainer.predict(_Carrier(), batches, return_predictions=False)
        if trainer.world_size > 1:
            self._gather(share, trainer.world_size)
        for row, original in enumerate(twin):
            if row != original:
                for stage in stages:
                    stage.values[row] = stage.values[original]
                if original in self.photos.failed:
                    self.photos.failed[row] = self.photos.failed[original]

    def _gather(self, share: list[int], processes: int) -> None:
        def from_all(mine: dict[int, Any]) -> dict[int, Any]:
            everyone: list[Any] = [None] * processes
            torch.distributed.all_gather_object(everyone, mine)
            return {row: value for part in everyone for row, value in part.items()}

        self.photos.failed = from_all(self.photos.failed)
        for stage in self.stages.values():
            for row, value in from_all({row: stage.values[row] for row in share}).items():
                stage.values[row] = value
