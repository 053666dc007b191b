"""The stages of a ``Pipeline``. Each computes one kind of result for every image of a data set.

Each batch of images passes through the stages in order (see ``loop.py``), so a later stage can read
an earlier one's results. A stage computes on a *device*, named as in PyTorch, such as ``cpu``.

``DetectionStage`` finds faces. The *most prominent* face is chosen by its size, its closeness to
the centre and the detector's confidence. An *aligner* cuts that face out as a standard crop.
``EmbeddingStage`` has a recogniser (a face recognition network) turn the crop into a vector, and
``ScoringStage`` has a scorer rate the crop's quality.

An image's *row* is its index in the data set, and its *digest* is the hash under which its results
are cached. A recogniser's vector is called an *embedding*, and its *feature map* is the layer
output from which it makes that vector.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.detector import Detector, GivenFaces
from fiqa_lab.core.detection.face import (
    CROWD_ADVICE,
    MAX_FACES,
    ROW_LENGTH,
    TOO_MANY_FACES,
    Face,
    FaceInPhoto,
    usable_faces,
)
from fiqa_lab.core.framing import Scene
from fiqa_lab.core.reasons import REASONS, why_no_face
from fiqa_lab.core.seeding import content_hash
from fiqa_lab.detectors.warp import crop_batch
from fiqa_lab.errors import UserError, with_names
from fiqa_lab.pipeline.disk_array import row_blocks, row_norms
from fiqa_lab.pipeline.photos import PhotoBatch, Photos
from fiqa_lab.pipeline.row_file import NOT_COMPUTED, RowFile
from fiqa_lab.scorers.scorer import Faces, Scorer
from fiqa_lab.store.cache import Cache
from fiqa_lab.store.disk_list import DiskList
from fiqa_lab.store.feature_maps import FeatureMaps

if TYPE_CHECKING:
    from fiqa_lab.recognizers.recognizer import Recognizer

CACHE_READ_SIZE = 5_000  # rows that are read from the cache at once

#: What a stage has computed for some images, by their rows in the data set.
ResultsByRow = Mapping[int, ArrayLike]


class Stage:
    """Holds one array for each image, and computes the missing ones by a subclass's ``compute``.

    It starts with whatever its cache holds, and caches each batch's results at once, so a killed
    run loses little. ``stage[row]`` is one image's result, as a flat array.

    Args:
        photos: The data set's images.
        cache: The cache of this computation, or ``None`` to use none.
        on_disk: Whether the results are kept in a temporary file, in place of memory.

    Attributes:
        values: One entry for each row, with its array as bytes. ``None`` means that the array is
            not computed yet, or that the image cannot be decoded. ``b""`` means that the image has
            no result, for example because it has no face.
        dtype: A class attribute with the type of the arrays' numbers.
    """

    dtype: type = np.float32

    def __init__(self, photos: Photos, cache: Cache | None, on_disk: bool = False) -> None:
        self.photos = photos
        self.cache = cache
        self.values = RowFile(len(photos.digests), on_disk)
        if cache:
            self._read_cached(cache)

    def _read_cached(self, cache: Cache) -> None:
        """Fills ``values`` with the results that earlier runs left in the cache."""
        for start in range(0, len(self.values), CACHE_READ_SIZE):
            digests = self.photos.digests[start : start + CACHE_READ_SIZE]
            cached = cache.get(digests)
            for row, digest in enumerate(digests, start):
                self.values[row] = cached.get(digest)

    def compute(self, batch: PhotoBatch, rows: list[int], device: str) -> ResultsByRow:
        """Returns the results for these rows of a batch. A row that is left out has no result."""
        raise NotImplementedError

    def fill_in(self, batch: PhotoBatch, device: str) -> None:
        """Computes and caches the results that a batch's images lack."""
        rows = [row for row in batch.photos if self.values.lengths[row] == NOT_COMPUTED]
        if not rows:
            return
        results = self.compute(batch, rows, device)
        encoded = {row: np.asarray(results.get(row, ()), self.dtype).tobytes() for row in rows}
        if self.cache:
            self.cache.put({self.photos.digests[row]: value for row, value in encoded.items()})
        for row, value in encoded.items():
            self.values[row] = value

    def __getitem__(self, row: int) -> np.ndarray:
        return np.frombuffer(self.values[row] or b"", self.dtype)

    def missing(self) -> np.ndarray:
        """Returns a mask of the images whose entry in ``values`` is ``None``."""
        return self.values.lengths == NOT_COMPUTED

    @property
    def width(self) -> int:
        """How many numbers the longest result has."""
        return int(self.values.lengths.max(initial=0)) // np.dtype(self.dtype).itemsize

    def array(self, least_width: int = 1, rows: np.ndarray | None = None) -> np.ndarray:
        """Returns the results as ``[images, width]``, with NaN for an image that has none.

        Args:
            least_width: The fewest columns to return, which matters if no image has a result.
            rows: The rows to return. By default, all.
        """
        if rows is None:
            rows = np.arange(len(self.values))
        table: np.ndarray = np.full((len(rows), max(self.width, least_width)), np.nan, self.dtype)
        for place in np.flatnonzero(self.values.lengths[rows] > 0):
            table[place] = self[rows[place]]
        return table


class PixelHashStage(Stage):
    """Hashes each image's pixels, to find copies that differ only in file format or metadata."""

    dtype = np.uint8

    def compute(self, batch: PhotoBatch, rows: list[int], device: str) -> ResultsByRow:
        """Returns the bytes of each image's hash."""
        hashes = {}
        for row in rows:
            pixels = np.ascontiguousarray(batch.photos[row].pixels)
            hashes[row] = list(content_hash(pixels.data))
        return hashes


class DetectionStage(Stage):
    """Finds the faces in each image, with the most prominent one first.

    Args:
        photos: The data set's images.
        cache: The cache of this computation, if any.
        detector: Finds the faces. If it is ``GivenFaces``, and the data set says where its faces
            are, nothing is detected and those positions are used.
        thorough: Whether to search for every face, or to stop once the prominent one is known.
    """

    def __init__(
        self, photos: Photos, cache: Cache | None, detector: Detector, thorough: bool
    ) -> None:
        super().__init__(photos, cache)
        self.detector = detector
        self.thorough = thorough

    def compute(self, batch: PhotoBatch, rows: list[int], device: str) -> ResultsByRow:
        """Returns each image's faces, each as a box, a confidence and five landmarks."""
        given_faces = self.photos.dataset.faces
        if isinstance(self.detector, GivenFaces) and given_faces is not None:
            faces_by_image = [usable_faces(face[None]) for face in given_faces[rows]]
        else:
            images = [batch.photos[row] for row in rows]
            faces_by_image = self.detector(images, device, self.thorough)
        # `face.row` is not an index: it is the face's 15 numbers, as one array.
        return {
            row: [face.row for face in faces]
            for row, faces in zip(rows, faces_by_image, strict=True)
        }

    def faces(self, row: int) -> list[Face]:
        """Returns the faces of one image, with the most prominent one first."""
        return [Face(numbers) for numbers in self[row].reshape(-1, ROW_LENGTH)]

    def prominent_faces(self, rows: np.ndarray) -> np.ndarray:
        """Returns the numbers of the most prominent face in each of these rows, ``[rows, 15]``."""
        faces = np.empty((len(rows), ROW_LENGTH), np.float32)
        for place, row in enumerate(rows):
            faces[place] = self[row][:ROW_LENGTH]
        return faces

    def assume_faces(self, faces: np.ndarray) -> None:
        """Takes each image's most prominent face, ``[images, 15]``, from an earlier detection."""
        for row in map(int, np.flatnonzero(self.missing())):
            self.values[row] = faces[row].astype(self.dtype).tobytes()

    def is_crowd(self, row: int) -> bool:
        """Returns whether every face is wanted, and an image has too many for that."""
        return self.thorough and self[row].size > MAX_FACES * ROW_LENGTH

    def status(self) -> np.ndarray:
        """Returns each image's status: ``ok``, or why it has no face to score."""
        status = np.array(["no_face", "ok"], object)[(self.values.lengths > 0).astype(int)]
        if self.thorough:
            status[[row for row in range(len(status)) if self.is_crowd(row)]] = TOO_MANY_FACES
        failed = self.photos.failed
        status[list(failed)] = list(failed.values())
        return status

    def nothing_scored_error(self) -> UserError:
        """Returns the error to raise if none of these images got a result, with their statuses."""
        return nothing_scored_error(self.status())


def nothing_scored_error(statuses: Iterable[str], notes: Sequence[str] = ()) -> UserError:
    """Returns the error for a run in which no image could be scored.

    Args:
        statuses: Each image's status, which the message counts. ``ok`` means only that a face was
            found. Since that face got no score, the message calls its status ``undefined``.
        notes: Further lines for the message.
    """
    counts = Counter(statuses)
    summary = ", ".join(
        f"{count:,} {status.replace('ok', 'undefined')}" for status, count in counts.items()
    )
    lines = [f"No image could be scored ({summary})."]
    if "no_face" in counts:
        lines.append("If the images are ready crops of faces, use aligner=none.")
    if TOO_MANY_FACES in counts:
        lines.append(CROWD_ADVICE)
    return UserError("\n".join([*lines, *notes]))


class SceneStage(Stage):
    """Measures what a gate's rules need to know of each image, such as its number of faces.

    Args:
        detection: The stage that finds the faces.
        cache: The cache of this computation, if any.
        with_roll: Whether to measure a face's roll, if its landmarks would understate it.
    """

    dtype = np.float64

    def __init__(self, detection: DetectionStage, cache: Cache | None, with_roll: bool) -> None:
        super().__init__(detection.photos, cache)
        self.detection = detection
        self.with_roll = with_roll

    def compute(self, batch: PhotoBatch, rows: list[int], device: str) -> ResultsByRow:
        """Returns the fields of a ``Scene`` for each face to be scored, with NaN for ``None``."""
        detection = self.detection
        scenes_of = partial(
            detection.detector.scenes_of,
            thorough=detection.thorough,
            with_roll=self.with_roll,
            device=device,
        )
        return {
            row: np.array(scenes_of(batch.photos[row], detection.faces(row)), float)
            for row in rows
            if detection.values[row]
        }

    def scene(self, row: int, face_number: int = 0) -> Scene:
        """Returns the scene of one of an image's faces."""
        height, width, count, roll = self[row].reshape(-1, len(Scene._fields))[face_number].tolist()
        return Scene(int(height), int(width), None if np.isnan(count) else int(count), roll)


class ExposureStage(Stage):
    """Checks each image's brightness, to help explain why no face was found in it.

    Each image's result is a list of flags:

    - The first flag, ``underfilled``, marks a 16-bit image that leaves its top bits unused, as when
      it holds a camera's 12-bit values. Such an image looks nearly black.
    - Then comes one flag for each name in ``REASONS``, the list of a photograph's possible faults.
      This stage sets only ``dark`` and ``bright``, and only for an image without a face.
    """

    dtype = np.uint8

    def __init__(self, detection: DetectionStage, cache: Cache | None) -> None:
        super().__init__(detection.photos, cache)
        self.detection = detection

    def compute(self, batch: PhotoBatch, rows: list[int], device: str) -> ResultsByRow:
        """Returns each image's flags."""
        flags = {}
        for row in rows:
            photo = batch.photos[row]
            has_face = bool(self.detection.values[row])
            reasons = () if has_face else why_no_face(photo)
            flags[row] = [photo.underfilled, *(reason in reasons for reason in REASONS)]
        return flags

    def reasons(self, row: int) -> tuple[str, ...]:
        """Returns why an image may have no face: ``("dark",)``, ``("bright",)`` or nothing."""
        return tuple(compress(REASONS, self[row][1:]))

    def underfilled(self) -> list[str]:
        """Returns the names of the 16-bit images that leave their top bits unused."""
        return [name for row, name in enumerate(self.photos.names) if self[row][:1].any()]

    def notes(self) -> list[str]:
        """Returns a note on the ``underfilled`` images, if there are any."""
        return notes_on_unused_bits(self.underfilled())


def notes_on_unused_bits(names: Sequence[str] | DiskList[str]) -> list[str]:
    """Returns a note on the named 16-bit images that leave their top bits unused, if any."""
    if not names:
        return []
    note = (
        f"{len(names):,} images are nearly black: they have 16 bits a value, and use 14 at "
        "most. If they hold a camera's 10, 12 or 14 bits, scale them so that white is 65,535."
    )
    return [with_names(note, names)]


class _CropStage(Stage):
    """A stage that works on an aligner's crop of the most prominent face in each image."""

    def __init__(
        self,
        detection: DetectionStage,
        cache: Cache | None,
        aligner: Aligner,
        on_disk: bool = False,
    ) -> None:
        super().__init__(detection.photos, cache, on_disk)
        self.detection = detection
        self.aligner = aligner

    def _rows_with_face(self, rows: list[int]) -> list[int]:
        """Returns those of the rows in whose image a face was found."""
        return [row for row in rows if self.detection.values[row]]

    def _digests(self, rows: Sequence[int]) -> list[bytes]:
        """Returns the keys of these rows' images in the cache."""
        return [self.photos.digests[row] for row in rows]

    def _cropped_faces(
        self,
        batch: PhotoBatch,
        rows: Sequence[int],
        size: int,
        recognizer: "Recognizer | None",
        device: str,
    ) -> Faces:
        """Returns these rows' faces, cropped to ``size`` pixels on ``device``.

        Stages that ask for the same crops and recogniser get the same object. That object keeps
        the recogniser's output, so the recogniser runs only once for all of them.
        """
        key = (repr(self.aligner.fingerprint), size, id(recognizer), tuple(rows))
        if key in batch.shared:
            return batch.shared[key]
        images = [batch.photos[row] for row in rows]
        candidates = [self.detection.faces(row) for row in rows]
        prominent = [faces[0] for faces in candidates]
        # A scorer may mark an image down for showing more than one face, so it is given all the
        # image's faces as ``all_faces``. It gets none if the data set said which face is meant, or
        # if each face is scored separately, which is when detection is ``thorough``.
        if isinstance(self.detection.detector, GivenFaces) or self.detection.thorough:
            all_faces: list[Sequence[Face]] = [[] for _ in rows]
        else:
            all_faces = list(map(self.detection.detector.with_other_faces, images, candidates))
        crops = crop_batch(device, self.aligner, images, prominent, size)
        names = [self.photos.name(row) for row in rows]
        origins = list(map(FaceInPhoto, names, self._digests(rows), images, prominent, all_faces))
        batch.shared[key] = Faces(crops, recognizer, device, origins)
        return batch.shared[key]


class EmbeddingStage(_CropStage):
    """Computes a recogniser's embedding of the most prominent face in each image.

    Args:
        detection: The stage that finds the faces.
        cache: The cache of this computation, if any.
        aligner: Crops the faces.
        recognizer: Embeds the crops.
        feature_maps: Where to cache the recogniser's feature maps, if anywhere. A scorer that
            reads them in a later run then needs no second pass of the recogniser.
        on_disk: Whether the embeddings are kept in a temporary file, in place of memory.
    """

    def __init__(
        self,
        detection: DetectionStage,
        cache: Cache | None,
        aligner: Aligner,
        recognizer: "Recognizer",
        feature_maps: FeatureMaps | None,
        on_disk: bool,
    ) -> None:
        super().__init__(detection, cache, aligner, on_disk)
        self.recognizer = recognizer
        self.feature_maps = feature_maps

    def compute(self, batch: PhotoBatch, rows: list[int], device: str) -> ResultsByRow:
        """Returns the embedding of each image that has a face. It is not scaled to unit length."""
        rows = self._rows_with_face(rows)
        if not rows:
            return {}
        faces = self._cropped_faces(batch, rows, self.recognizer.size, self.recognizer, device)
        if self.feature_maps:
            self.feature_maps.put(self._digests(rows), faces.features.cpu().numpy())
        return dict(zip(rows, faces.embeddings.cpu().numpy(), strict=True))

    def status(self) -> np.ndarray:
        """Returns each image's detection status, or ``undefined`` if its embedding is unusable.

        An embedding is unusable if it is zero or is not finite, since it then has no direction.
        """
        status = self.detection.status()
        rows = np.arange(len(status))
        for block in row_blocks(len(rows)):
            is_unusable = ~has_direction(self.array(rows=rows[block]))
            status[rows[block][is_unusable & (status[block] == "ok")]] = "undefined"
        return status


def has_direction(embeddings: np.ndarray) -> np.ndarray:
    """Returns a mask of the embeddings, ``[N, D]``, that are finite and not zero."""
    lengths = row_norms(embeddings)
    return np.isfinite(lengths) & (lengths > 0)


class ScoringStage(_CropStage):
    """Computes a scorer's outputs for the most prominent face in each image.

    Args:
        detection: The stage that finds the faces.
        cache: The cache of this computation, if any.
        aligner: Crops the faces.
        scorer: Rates the crops.
        embedding: Some scorers compute their score from a recogniser's output. For such a scorer,
            this is the stage that holds the recogniser's embeddings of the same crops. The scorer
            is handed those embeddings, so that they are not computed twice.
    """

    dtype = np.float64

    def __init__(
        self,
        detection: DetectionStage,
        cache: Cache | None,
        aligner: Aligner,
        scorer: Scorer,
        embedding: EmbeddingStage | None,
    ) -> None:
        super().__init__(detection, cache, aligner)
        self.scorer = scorer
        self.embedding = embedding

    def compute(self, batch: PhotoBatch, rows: list[int], device: str) -> ResultsByRow:
        """Returns all the scorer's outputs, the quality score first, for each image with a face."""
        rows = self._rows_with_face(rows)
        if not rows:
            return {}
        faces = self._cropped_faces(batch, rows, self.scorer.size, self.scorer.recognizer, device)
        if self.embedding:
            embeddings = np.stack([self.embedding[row] for row in rows])
            load_features = None
            if self.embedding.feature_maps:
                load_features = partial(self.embedding.feature_maps.get, self._digests(rows))
            faces.reuse_earlier_pass(embeddings, load_features)
        outputs = np.column_stack(list(self.scorer.outputs_for(faces).values()))
        return dict(zip(rows, outputs, strict=True))
