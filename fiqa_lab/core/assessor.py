"""Detect, crop, score and decide, on one image, a video or an endless stream."""

import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import groupby, islice
from typing import Any, Protocol

import numpy as np

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.calibration import Calibration, percentile
from fiqa_lab.core.detection.face import Face, FaceInPhoto
from fiqa_lab.core.detection.tracks import AssessedFrame, BestFrames, FaceTracker
from fiqa_lab.core.media.images import BATCH_PIXELS, MAX_PIXELS, BadImage, open_photo
from fiqa_lab.core.media.sources import ImageSource, image_source, image_sources
from fiqa_lab.core.media.video import VideoFrame, is_video, video_frames
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.reasons import reasons_of, why_no_face
from fiqa_lab.core.seeding import content_hash
from fiqa_lab.errors import UserError, unknown

#: Among an assessor's terms, the key of a warning against deploying its scorer or threshold.
CAUTION = "caution"
RATE, GAP = 30, 0.5  # frames a second, and seconds between a track's best frames
Item = tuple[
    int, FaceInPhoto | Assessment
]  # a face's number, and what is to be rated or has failed


class ScoringStep(Protocol):
    """What an assessor needs of a scorer. The first of its outputs is the score."""

    name: str
    fingerprint: Fingerprint
    size: int
    thread_safe: bool

    def outputs_for_crops(
        self, crops: np.ndarray, shots: Sequence[FaceInPhoto]
    ) -> dict[str, np.ndarray]: ...


class BaseAssessor:
    """Rates faces on the CPU. Load it once, and share it among threads as you like.

    Args:
        reference: What percentiles refer to, unless the calibration has its own.
        components: Describes each face, and has no part in its score or in the decision.
        terms: Under which each of its models may be used.

    Attributes:
        max_pixels: A larger image is ``too_large``, and is not decoded.
    """

    max_pixels = MAX_PIXELS

    def __init__(
        self,
        aligner: Aligner,
        scorer: ScoringStep,
        calibration: Calibration | None = None,
        reference: dict[str, Any] | None = None,
        components: ScoringStep | None = None,
        terms: dict[str, str] | None = None,
    ) -> None:
        self.components, self.terms = components, terms or {}
        self.aligner, self.scorer, self.calibration = aligner, scorer, calibration
        self.reference = calibration.reference if calibration else reference
        self._turn = nullcontext() if scorer.thread_safe else threading.Lock()

    def describe(self) -> dict[str, Any]:
        """What it is made of, in values that JSON can hold."""
        return {
            "scorer": self.scorer.name,
            "aligner": self.aligner.name,
            "weights": self.scorer.fingerprint.files.get("weights"),
            "threshold": self.calibration.threshold if self.calibration else None,
            "reference": self.reference["name"] if self.reference else None,
            "terms": self.terms,
        }

    def assess(self, image: Any) -> Assessment:
        """The prominent face of a path, bytes, a file object, a PIL image or an RGB array.

        Of a video's path, the best face in any frame.
        """
        if (each := image_source(image)).path and is_video(each.path):
            results = (result for result, _ in self.best_frames(image))
            return max(results, key=lambda r: -math.inf if r.score is None else r.score)
        return next(self._stills(iter([each]), False, 1))

    def assess_all(self, image: Any) -> list[Assessment]:
        """Every face, the most prominent first. An image without one gives its one status."""
        return list(self.stream([image_source(image)], faces="all"))

    def stream(
        self, images: Any, faces: str = "central", batch_size: int = 1
    ) -> Iterator[Assessment]:
        """Assesses a folder or any iterable in order, taking ``batch_size`` images at a time.

        A video among them gives what ``track`` gives.
        """
        if faces not in ("central", "all"):
            raise unknown("value of faces", faces, ("central", "all"))
        return self._stream(image_sources(images), faces == "all", max(1, batch_size))

    def track(self, video: Any, rate: float = RATE) -> Iterator[Assessment]:
        """Every face of every frame, with its ``image_source``, ``time`` and ``track``.

        Args:
            video: A file's path, or a live stream: an iterable of images, or of (seconds, image).
            rate: The most frames a second to take from a file, and that of a stream without times.
        """
        return (result for result, _ in self.watch(video, rate))

    def best_frames(
        self, video: Any, count: int = 1, gap: float = GAP, rate: float = RATE
    ) -> Iterator[AssessedFrame]:
        """As each track ends, its best results ``gap`` seconds apart, each with its RGB frame."""
        if count < 1 or gap < 0:
            raise UserError("count must be 1 or more, and gap 0 or more.")
        best = BestFrames(count, gap)
        for shown in self.watch(video, rate):
            yield from best.add(*shown)
        yield from best.finish()

    def watch(
        self, video: Any, rate: float = RATE, name: str | None = None
    ) -> Iterator[AssessedFrame]:
        """What ``track`` gives, each result with its frame."""
        if not rate > 0:
            raise UserError("rate must be above 0.")
        name = name or (os.fspath(video) if isinstance(video, str | os.PathLike) else "<stream>")
        tracker = FaceTracker(self.aligner.detector)
        try:
            for moment in video_frames(video, rate, self.max_pixels):
                for result, track in self._followed(name, moment, tracker):
                    yield (
                        replace(result, frame=moment.number, time=moment.time, track=track),
                        moment.pixels,
                    )
        except BadImage as error:
            yield self.decide(Assessment(name, str(error))), None

    def _followed(
        self, name: str, moment: VideoFrame, tracker: FaceTracker
    ) -> Iterable[tuple[Assessment, int | None]]:
        if (pixels := moment.pixels) is None:
            return [(self.decide(Assessment(name, moment.status)), None)]
        found = tracker(pixels, moment.time)
        shot = FaceInPhoto(name, content_hash(pixels[::16, ::16].tobytes()), pixels)
        results = self._concluded(_items(shot, [face for _, face in found], every_face=True))
        tracks: list[int | None] = [track for track, _ in found]
        return zip(results, tracks or [None], strict=True)

    def _stream(
        self, source: Iterator[ImageSource], every_face: bool, size: int
    ) -> Iterator[Assessment]:
        for videos, group in groupby(source, lambda each: bool(each.path and is_video(each.path))):
            if not videos:
                yield from self._stills(group, every_face, size)
                continue
            for each in group:
                yield from (result for result, _ in self.watch(each.path, name=each.name))

    def _stills(
        self, source: Iterator[ImageSource], every_face: bool, size: int
    ) -> Iterator[Assessment]:
        for batch in _decoded(source, size, self.max_pixels):
            photos = [
                x.source for x in batch if isinstance(x, FaceInPhoto) and x.source is not None
            ]
            found = iter(self.aligner.detector(photos, thorough=every_face))
            items: list[Item] = []
            for x in batch:
                items += (
                    _items(x, next(found), every_face) if isinstance(x, FaceInPhoto) else [(0, x)]
                )
            yield from self._concluded(items)

    def _concluded(self, items: list[Item]) -> Iterator[Assessment]:
        shots = [item for _, item in items if isinstance(item, FaceInPhoto)]
        outputs, components = self._rate(self.scorer, shots), self._rate(self.components, shots)
        for number, item in items:
            if isinstance(item, FaceInPhoto):
                yield self.conclude(item.name, item.face, next(outputs), next(components), number)
            else:
                yield self.decide(item)

    def _rate(
        self, step: ScoringStep | None, shots: list[FaceInPhoto]
    ) -> Iterator[dict[str, float]]:
        outputs = {}
        if step:
            pairs = ((shot.source, shot.face) for shot in shots)
            crops = [self.aligner.crop(photo, face, step.size) for photo, face in pairs]  # type: ignore[arg-type]
            with self._turn:
                outputs = step.outputs_for_crops(np.stack(crops), shots)
        for row in range(len(shots)):
            yield {name: values[row] for name, values in outputs.items()}

    def conclude(
        self,
        name: str,
        face: Face | None,
        outputs: Mapping[str, float],
        components: Mapping[str, float],
        number: int = 0,
    ) -> Assessment:
        """The assessment that follows from the steps' results, whoever has run them."""
        assert face
        (_, score), *others = ((key, float(value)) for key, value in outputs.items())
        detected, defined = face.landmarks.any(), math.isfinite(score)
        result = Assessment(
            name,
            "ok" if defined else "undefined",
            score=score if defined else None,
            percentile=percentile(score, self.reference) if defined else None,
            reasons=reasons_of(outputs),
            outputs=dict(others),
            face=number,
            box=tuple(face.box.tolist()),
            landmarks=tuple(map(tuple, face.landmarks.tolist())) if detected else None,
            confidence=face.confidence if detected else None,
            components={key: float(value) for key, value in components.items()},
            turned=90 * face.quarters if detected else None,
        )
        return self.decide(result)

    def decide(self, result: Assessment) -> Assessment:
        return self.calibration.decide(result) if self.calibration else result


def _items(shot: FaceInPhoto, faces: list[Face], every_face: bool) -> list[Item]:
    if not faces:
        assert shot.source is not None
        return [(0, Assessment(shot.name, "no_face", reasons=why_no_face(shot.source)))]
    if every_face:
        return [(number, _of_face(shot, face, number)) for number, face in enumerate(faces)]
    return [(0, replace(shot, face=faces[0], everyone=faces))]


def _of_face(shot: FaceInPhoto, face: Face, number: int) -> FaceInPhoto:
    """The subject draws the photograph's random numbers, and each other face its own."""
    digest = content_hash(shot.digest + face.row.tobytes()) if number else shot.digest
    return replace(shot, face=face, digest=digest)


def _decoded(
    source: Iterator[ImageSource], size: int, max_pixels: int
) -> Iterator[list[FaceInPhoto | Assessment]]:
    """Batches of photographs, in which an image that cannot be read is its assessment already."""
    while True:
        batch: list[FaceInPhoto | Assessment] = []
        pixels = 0
        for each in islice(source, size):
            try:
                photo = open_photo(data := each.read(), max_pixels)
            except (BadImage, OSError) as error:
                status = str(error) if isinstance(error, BadImage) else "unreadable"
                batch.append(Assessment(each.name, status))
                continue
            batch.append(FaceInPhoto(each.name, content_hash(data), photo))
            if (pixels := pixels + photo.area) > BATCH_PIXELS:
                break
        if not batch:
            return
        yield batch
