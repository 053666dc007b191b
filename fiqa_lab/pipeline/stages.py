"""Lightning callbacks that run an assessor's steps, and embedding, over a data set."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.detector import Detector, Given
from fiqa_lab.core.detection.face import ROW, Face, FaceInPhoto, usable_faces
from fiqa_lab.core.reasons import REASONS, why_no_face
from fiqa_lab.core.seeding import content_hash
from fiqa_lab.detectors.warp import crops_on
from fiqa_lab.errors import UserError, naming
from fiqa_lab.pipeline.photos import PhotoBatch, Photos
from fiqa_lab.pipeline.row_file import RowFile
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.scorers.scorer import Faces, Scorer
from fiqa_lab.store.cache import Cache
from fiqa_lab.store.feature_maps import FeatureMaps

RESUMED_AT_ONCE = 5_000  # rows read from the cache


class Stage(Callback):
    """Computes one array for each image that lacks it, and caches it at once.

    Attributes:
        values: The arrays' bytes by row: ``None`` until computed, empty where there is no face.
    """

    dtype: type = np.float32
    cache: Cache | None = None

    def __init__(self, photos: Photos) -> None:
        self.photos = photos
        self.values: list[bytes | None] | RowFile = [None] * len(photos.digests)

    def compute(self, batch: PhotoBatch, rows: list[int], device: torch.device) -> dict[int, Any]:
        raise NotImplementedError

    def resume(self, cache: Cache) -> None:
        self.cache = cache
        for start in range(0, len(self.values), RESUMED_AT_ONCE):
            digests = self.photos.digests[start : start + RESUMED_AT_ONCE]
            found = cache.get(digests)
            for row, digest in enumerate(digests, start):
                self.values[row] = found.get(digest)

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: PhotoBatch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if rows := [row for row in batch.photos if self.values[row] is None]:
            results = self.compute(batch, rows, pl_module.device)
            fresh = {row: np.asarray(results.get(row, ()), self.dtype).tobytes() for row in rows}
            if self.cache:
                self.cache.put({self.photos.digests[row]: value for row, value in fresh.items()})
            for row, value in fresh.items():
                self.values[row] = value

    def __getitem__(self, row: int) -> np.ndarray:
        return np.frombuffer(self.values[row] or b"", self.dtype)

    def array(self, least_width: int = 1) -> np.ndarray:
        """One row per image, NaN where there is no result."""
        width = max(len(value or b"") for value in self.values) // np.dtype(self.dtype).itemsize
        table: np.ndarray = np.full((len(self.values), max(width, least_width)), np.nan, self.dtype)
        for row, value in enumerate(self.values):
            if value:
                table[row] = self[row]
        return table


class PixelHash(Stage):
    """A hash of an image's pixels, which a copy in another format or without its tags shares."""

    dtype = np.uint8

    def compute(self, batch: PhotoBatch, rows: list[int], device: torch.device) -> dict[int, Any]:
        images = {row: np.ascontiguousarray(batch.photos[row].pixels) for row in rows}
        return {row: list(content_hash(x.data)) for row, x in images.items()}


class Detection(Stage):
    """Every face of an image, the most prominent first."""

    def __init__(self, photos: Photos, detector: Detector, thorough: bool) -> None:
        super().__init__(photos)
        self.detector, self.thorough = detector, thorough

    def compute(self, batch: PhotoBatch, rows: list[int], device: torch.device) -> dict[int, Any]:
        if isinstance(self.detector, Given) and (given := self.photos.dataset.faces) is not None:
            found = [usable_faces(face[None]) for face in given[rows]]
        else:
            found = self.detector([batch.photos[row] for row in rows], str(device), self.thorough)
        return {row: [face.row for face in faces] for row, faces in zip(rows, found, strict=True)}

    def faces(self, row: int) -> list[Face]:
        return [Face(numbers) for numbers in self[row].reshape(-1, ROW)]

    def status(self) -> np.ndarray:
        status = np.array(["ok" if value else "no_face" for value in self.values], object)
        status[list(self.photos.failed)] = list(self.photos.failed.values())
        return status

    def nothing_scored(self) -> UserError:
        return nothing_scored(self.status())


def nothing_scored(statuses: Iterable[str], notes: Sequence[str] = ()) -> UserError:
    counts = Counter(statuses)
    found = ", ".join(f"{n:,} {status.replace('ok', 'undefined')}" for status, n in counts.items())
    hint = "\nIf the images are ready crops of faces, use aligner=none."
    message = f"No image could be scored ({found}).{hint if 'no_face' in counts else ''}"
    return UserError("\n".join([message, *notes]))


class Exposure(Stage):
    """Whether an image without a face is dark or bright, and whether any has unused bits."""

    dtype = np.uint8

    def __init__(self, detection: Detection) -> None:
        super().__init__(detection.photos)
        self.detection = detection

    def compute(self, batch: PhotoBatch, rows: list[int], device: torch.device) -> dict[int, Any]:
        def flags(row: int) -> list[bool]:
            reasons = () if self.detection.values[row] else why_no_face(batch.photos[row])
            return [batch.photos[row].underfilled, *(reason in reasons for reason in REASONS)]

        return {row: flags(row) for row in rows}

    def reasons(self, row: int) -> tuple[str, ...]:
        return tuple(compress(REASONS, self[row][1:]))

    def notes(self) -> list[str]:
        names = [name for row, name in enumerate(self.photos.names) if self[row][:1].any()]
        note = (
            f"{len(names):,} images are nearly black: they have 16 bits a value, and use 14 at "
            "most. If they hold a camera's 10, 12 or 14 bits, scale them so that white is 65,535."
        )
        return [naming(note, names)] if names else []


class _OnCrops(Stage):
    def __init__(self, detection: Detection, aligner: Aligner) -> None:
        super().__init__(detection.photos)
        self.detection, self.aligner = detection, aligner

    def _digests(self, rows: Sequence[int]) -> list[bytes]:
        return [self.photos.digests[row] for row in rows]

    def _faces(
        self,
        batch: PhotoBatch,
        rows: Sequence[int],
        size: int,
        recognizer: Recognizer | None,
        device: torch.device,
    ) -> Faces:
        """Stages that want the same crops get one object, and so one pass of the recogniser."""
        key = (repr(self.aligner.fingerprint), size, id(recognizer), tuple(rows))
        if key not in batch.shared:
            images = [batch.photos[row] for row in rows]
            found = [self.detection.faces(row) for row in rows]
            faces = [each[0] for each in found]
            # A face that is given, or is one of many, was not chosen from among the others.
            if isinstance(self.detection.detector, Given) or self.detection.thorough:
                found = [[] for _ in rows]
            crops = crops_on(device, self.aligner, images, faces, size)
            names = [self.photos.names[row] for row in rows]
            shots = list(map(FaceInPhoto, names, self._digests(rows), images, faces, found))
            batch.shared[key] = Faces(crops, recognizer, device, shots)
        return batch.shared[key]


class Embedding(_OnCrops):
    """A recogniser's embeddings. With ``on_disk`` they wait in a temporary file."""

    maps: FeatureMaps | None = None

    def __init__(
        self, detection: Detection, aligner: Aligner, recognizer: Recognizer, on_disk: bool
    ) -> None:
        super().__init__(detection, aligner)
        self.recognizer = recognizer
        if on_disk:
            self.values = RowFile(len(self.values))

    def compute(self, batch: PhotoBatch, rows: list[int], device: torch.device) -> dict[int, Any]:
        if not (rows := [row for row in rows if self.detection.values[row]]):
            return {}
        faces = self._faces(batch, rows, self.recognizer.size, self.recognizer, device)
        if self.maps:
            self.maps.put(self._digests(rows), faces.features.cpu().numpy())
        return dict(zip(rows, faces.embeddings.cpu().numpy(), strict=True))

    def status(self) -> np.ndarray:
        status, lengths = self.detection.status(), np.linalg.norm(self.array(), axis=1)
        return np.where(
            (status == "ok") & ~(np.isfinite(lengths) & (lengths > 0)), "undefined", status
        )


class Scoring(_OnCrops):
    """Runs one scorer. ``embedding`` holds its recogniser's view of the same crops, if any."""

    dtype = np.float64

    def __init__(
        self, detection: Detection, aligner: Aligner, scorer: Scorer, embedding: Embedding | None
    ) -> None:
        super().__init__(detection, aligner)
        self.scorer, self.embedding = scorer, embedding

    def compute(self, batch: PhotoBatch, rows: list[int], device: torch.device) -> dict[int, Any]:
        if not (rows := [row for row in rows if self.detection.values[row]]):
            return {}
        faces = self._faces(batch, rows, self.scorer.size, self.scorer.recognizer, device)
        if self.embedding:
            embeddings = np.stack([self.embedding[row] for row in rows])
            faces.embeddings = torch.from_numpy(embeddings).to(device)
            if self.embedding.maps:
                faces.recall = partial(self.embedding.maps.get, self._digests(rows))
        outputs = np.column_stack(list(self.scorer.outputs_for(faces).values()))
        return dict(zip(rows, outputs, strict=True))
