"""The assessor, which detects, crops, scores and accepts or rejects faces in images and videos.

An aligner finds each face and crops it, and a scorer gives the crop a quality score. A calibration,
if there is one, holds the quality threshold that the score must reach, and any further rules. Users
get an assessor from ``fiqa_lab.Assessor.load``, whose class extends this module's ``BaseAssessor``.

A *reference set* holds the scores of many faces, among which a new score gets its percentile. A
*track* is one face's path through a video. *Terms* are the licences of the models in use.
"""

import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import groupby
from typing import Protocol, TypedDict

import numpy as np

from fiqa_lab.core.advice import DEFAULT_ADVICE
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.batches import FaceOrFailure, FaceToScore, decoded_batches, faces_to_score
from fiqa_lab.core.blue_faces import BlueFaceAlarm
from fiqa_lab.core.calibration import Calibration, ReferenceSet, percentile
from fiqa_lab.core.detection.face import Face, FaceInPhoto
from fiqa_lab.core.detection.given import DetectionLike, GivenDetection
from fiqa_lab.core.detection.tracks import AssessedFrame, BestFrames, FaceTracker, best_of_subject
from fiqa_lab.core.framing import Scene
from fiqa_lab.core.media.arrays import ChannelOrder, checked_order, in_order
from fiqa_lab.core.media.images import MAX_PIXELS, BadImage
from fiqa_lab.core.media.sources import (
    ImageLike,
    ImagesLike,
    ImageSource,
    image_source,
    image_sources,
)
from fiqa_lab.core.media.video import VideoFrame, VideoLike, video_frames
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.core.reasons import reasons_of
from fiqa_lab.core.rules import Rules, counts_faces
from fiqa_lab.core.seeding import content_hash
from fiqa_lab.errors import UserError, unknown_name_error

#: The key, in an assessor's ``terms``, of a warning against deploying its scorer or threshold.
CAUTION = "caution"
DEFAULT_RATE = 30  # frames a second
DEFAULT_GAP = 0.5  # the least time, in seconds, between two frames that `best_frames` picks
FRAME_HASH_STEP = 16  # pixels; a frame's hash reads only every 16th row and column, for speed
FACES_AT_ONCE = 32  # the most crops in one call of a scorer, so that a crowd needs no more memory


class ScoringStep(Protocol):
    """What an assessor needs of a scorer.

    Attributes:
        name: The scorer's name in the config.
        fingerprint: The record of the settings and files that decide its results.
        size: The side of the crops that it takes, in pixels, or 0 if it needs no crop.
        thread_safe: Whether several threads may call it at once.
    """

    name: str
    fingerprint: Fingerprint
    size: int
    thread_safe: bool

    def outputs_for_crops(
        self, crops: np.ndarray, shots: Sequence[FaceInPhoto]
    ) -> dict[str, np.ndarray]:
        """Returns the scorer's outputs by name, each ``[N]``, with the quality score first.

        Args:
            crops: RGB bytes, ``[N, size, size, 3]``.
            shots: The photograph and the detected face that each crop was cut from.
        """


class AssessorDescription(TypedDict):
    """What an assessor is made of, as a dictionary that JSON can hold.

    Attributes:
        scorer: The scorer's name.
        aligner: The aligner's name.
        weights: The SHA-256 of the scorer's weights, or ``None`` if it has none.
        threshold: The score that a face needs to be accepted, or ``None`` without a calibration.
        rules: The limits that a face must also keep to, by their names. It may be empty.
        reference: The name of the set of faces that percentiles refer to, or ``None``.
        terms: The licence terms of its models.
    """

    scorer: str
    aligner: str
    weights: str | None
    threshold: float | None
    rules: dict[str, float]
    reference: str | None
    terms: dict[str, str]


class BaseAssessor:
    """Finds the faces in images and videos, scores them, and decides whether to accept them.

    It gives the same scores as the commands ``score`` and ``eval``. It runs on the CPU, saves
    nothing, and may be shared among threads. A bad image raises no error: it gets a result whose
    ``status`` says what is wrong.

    Args:
        aligner: Finds and crops the faces.
        scorer: Gives each crop its quality score.
        calibration: Holds the quality threshold and the rules. Without one, no face is accepted or
            rejected.
        reference: The scores among which a new score is ranked, to give its percentile. If there
            is a calibration, the scores that its threshold was chosen on are used instead.
        components: A second scorer, which measures single aspects (components) of quality: light,
            pose and framing. They are reported, and decide nothing unless a rule limits them.
        terms: The licence terms of its models.

    Attributes:
        max_pixels: An image with more pixels is not decoded, and gets the status ``too_large``.
            It is 120 million unless you set it.
        terms: Maps the name of each of its models to a sentence on that model's licence. An extra
            key, ``caution``, may hold a warning against deploying the scorer or the threshold.
        advice: Maps every reason to the sentence that results give for it.
        blue_face_alarm: Logs a warning, once, if arrays seem to have red and blue swapped.
    """

    max_pixels = MAX_PIXELS

    def __init__(
        self,
        aligner: Aligner,
        scorer: ScoringStep,
        calibration: Calibration | None = None,
        reference: ReferenceSet | None = None,
        components: ScoringStep | None = None,
        terms: dict[str, str] | None = None,
    ) -> None:
        self.aligner = aligner
        self.scorer = scorer
        self.calibration = calibration
        self.reference = calibration.reference if calibration else reference
        self.components = components
        self.terms = terms or {}
        self.advice = dict(DEFAULT_ADVICE)
        self.blue_face_alarm = BlueFaceAlarm()
        self._scoring_lock = nullcontext() if scorer.thread_safe else threading.Lock()

    @property
    def rules(self) -> Rules:
        """The calibration's rules: each limit, by its name. It is empty if there are none."""
        return dict(self.calibration.rules) if self.calibration else {}

    def describe(self) -> AssessorDescription:
        """Returns what the assessor is made of, as a dictionary that JSON can hold.

        Returns:
            The names of its ``scorer`` and ``aligner``, the SHA-256 of the scorer's ``weights``,
            the quality ``threshold``, its ``rules``, the name of the ``reference`` set behind its
            percentiles, and its models' ``terms``. Whatever it does not have is ``None`` or empty.
        """
        return {
            "scorer": self.scorer.name,
            "aligner": self.aligner.name,
            "weights": self.scorer.fingerprint.files.get("weights"),
            "threshold": self.calibration.threshold if self.calibration else None,
            "rules": self.rules,
            "reference": self.reference["name"] if self.reference else None,
            "terms": self.terms,
        }

    def assess(
        self,
        image: ImageLike,
        *,
        order: ChannelOrder = "rgb",
        face: DetectionLike | None = None,
    ) -> Assessment:
        """Assesses the most prominent face of one image, by size, confidence and centrality.

        Args:
            image: A path, an encoded image's bytes, a binary file, a PIL image, or a ``uint8``
                array, ``[H, W, 3]``. An array may also be grey, or have a fourth channel for
                transparency. It is never changed. For a video, the result is the best frame of its
                most prominent face.
            order: The order of an array's channels: ``rgb``, or ``bgr`` for OpenCV's arrays. It has
                no effect on files, bytes and PIL images, whose order is known.
            face: The face to assess, if you have detected it already. It is insightface's
                ``Face``, or five (x, y) points in pixels: the eyes, the nose and the corners of the
                mouth, with the picture's left first in each pair. Our detector is then skipped,
                unless a rule needs it to count the faces.

        Returns:
            The face's result, or one whose ``status`` says why there is no score.

        Raises:
            UserError: If ``image`` is none of those types, such as an array of floats, or if
                ``face`` cannot be a face in this image.
        """
        source = image_source(image, order=checked_order(order))
        if face is not None:
            return self._assess_given_face(image, source, GivenDetection.read(face))
        if source.video:
            return best_of_subject(self.watch(source.video, name=source.name))
        return next(self._assess_stills(iter([source]), every_face=False, batch_size=1))

    def assess_all(self, image: ImageLike, *, order: ChannelOrder = "rgb") -> list[Assessment]:
        """Assesses every face of one image.

        Args:
            image: Anything that ``assess`` takes. For a video, the results are those of
                the method ``track``: one for every face in every frame.
            order: The order of an array's channels, as for ``assess``.

        Returns:
            One result for each face, the most prominent first. An image without a face, or one
            that cannot be read, gives a list of one result with that ``status``. So does one with
            over 1,000 faces, whose status is ``too_many_faces``.

        Raises:
            UserError: If ``image`` is of a type that is not supported.
        """
        return list(self.stream([image], faces="all", order=order))

    def stream(
        self,
        images: ImagesLike,
        faces: str = "central",
        batch_size: int = 1,
        *,
        order: ChannelOrder = "rgb",
    ) -> Iterator[Assessment]:
        """Assesses many images lazily and in order, never reading more than one batch ahead.

        Args:
            images: A folder, which is searched with its subfolders; any iterable of what ``assess``
                takes, even an endless one; a DataFrame with a column ``image``; or one image.
                A folder's skipped files are reported as warnings of the logger ``fiqa_lab``.
            faces: ``central`` for each image's most prominent face, or ``all`` for every face.
            batch_size: How many images to read and score together. More is usually faster, but
                the first result comes later.
            order: The order of the arrays' channels, as for ``assess``.

        Returns:
            An iterator over the results. A video among the images gives a result for every face in
            every frame, as the method ``track`` does.

        Raises:
            UserError: If ``faces`` has another value, a folder holds no images, a table has no
                column ``image``, or an image is of a type that is not supported.
        """
        if faces not in ("central", "all"):
            raise unknown_name_error("value of faces", faces, ("central", "all"))
        sources = image_sources(images, checked_order(order))
        return self._assess_in_order(sources, faces == "all", max(1, batch_size))

    def track(
        self, video: VideoLike, rate: float = DEFAULT_RATE, *, order: ChannelOrder = "rgb"
    ) -> Iterator[Assessment]:
        """Assesses every face in every frame of a video file or a live stream, as frames arrive.

        A track is one face's path through the video. Faces are followed by the position of their
        boxes, and not by who they are. So a track ends at a scene cut, or when its face has been
        gone for a second.

        Args:
            video: A video or an animation, as its path, bytes or binary file. Or a live stream: any
                iterable of images that ``assess`` takes, of tuples of (seconds, image), or of the
                pairs that OpenCV's ``VideoCapture.read`` returns.
            rate: For a file, the most frames a second to assess; the others are skipped. For a
                live stream without times, how many frames a second it is taken to have.
            order: The order of the channels of a live stream's arrays, as for ``assess``.

        Returns:
            An iterator over the results, each with its ``frame``, ``time`` and ``track``. A frame
            without a face gives one result with the status ``no_face``. A file that breaks off
            gives the frames that it has, and then one result with the status ``truncated``.

        Raises:
            UserError: During iteration, if ``rate`` is not above 0, ``video`` is neither a file
                nor an iterable of images, or a video file needs the missing package ``av``.
        """
        return (result for result, _ in self.watch(video, rate, order=order))

    def watch(
        self,
        video: VideoLike,
        rate: float = DEFAULT_RATE,
        name: str | None = None,
        *,
        order: ChannelOrder = "rgb",
    ) -> Iterator[AssessedFrame]:
        """Assesses a video as ``track`` does, and gives each result together with its frame.

        Args:
            video: A video file or a live stream, as for ``track``.
            rate: Frames a second, as for ``track``.
            name: What the results' ``image`` should say. By default it is the path, or
                ``<stream>`` if there is none.
            order: The order of the channels of a live stream's arrays, and also of the frames that
                this gives back, even if they come from a file.

        Yields:
            Tuples of (result, frame). The frame is a ``uint8`` array, ``[H, W, 3]``, or
            ``None`` if the result says that a frame or the file could not be read.

        Raises:
            UserError: As for ``track``.
        """
        if not rate > 0:
            raise UserError("rate must be above 0.")
        order = checked_order(order)
        if not name:
            name = os.fspath(video) if isinstance(video, str | os.PathLike) else "<stream>"
        tracker = FaceTracker(self.aligner.detector)
        try:
            for frame in video_frames(video, rate, self.max_pixels, order):
                pixels = in_order(frame.pixels, order)
                for result, track in self._assess_frame(name, frame, tracker):
                    in_video = replace(result, frame=frame.number, time=frame.time, track=track)
                    yield in_video, pixels
        except BadImage as error:  # its message is a status, such as "truncated"
            yield self.decide(Assessment(name, str(error))), None

    def best_frames(
        self,
        video: VideoLike,
        count: int = 1,
        gap: float = DEFAULT_GAP,
        rate: float = DEFAULT_RATE,
        *,
        order: ChannelOrder = "rgb",
    ) -> Iterator[AssessedFrame]:
        """Gives the highest-scoring frames of each face in a video, as soon as its track ends.

        Frames that may yet be chosen take at most 256 MB of memory. Any more wait in a temporary
        file without a name.

        Args:
            video: A video file or a live stream, as for ``track``.
            count: How many frames to give for each track, at most.
            gap: The least time between two of a track's frames, in seconds.
            rate: Frames a second, as for ``track``.
            order: The order of the channels of the arrays that go in and out, as for ``watch``.

        Yields:
            Tuples of (result, frame) as ``watch`` gives them, the best of each track first. If the
            file is damaged, or no frame shows a face, one last tuple has ``None`` as its frame. Its
            result's status says what is wrong, such as ``truncated`` or ``no_face``.

        Raises:
            UserError: During iteration, if ``count`` is below 1 or ``gap`` is negative, or as for
                ``track``.
        """
        if count < 1 or gap < 0:
            raise UserError("count must be 1 or more, and gap 0 or more.")
        best = BestFrames(count, gap)
        for result, pixels in self.watch(video, rate, order=order):
            yield from best.add(result, pixels)
        yield from best.finish()

    def assessment_from_outputs(
        self,
        name: str,
        face: Face | None,
        outputs: Mapping[str, float],
        components: Mapping[str, float],
        number: int,
        scene: Scene,
    ) -> Assessment:
        """Builds a face's assessment from its detection and the scorer's outputs.

        Users do not need it. It is public for the code that scores whole data sets, which runs
        the detector and the scorer itself.

        Args:
            name: The image's name.
            face: The detected face, which must not be ``None``.
            outputs: The scorer's outputs by name, with the quality score first.
            components: The measures of light, pose and framing, by name.
            number: The face's position among its image's faces, from 0.
            scene: The image's size, and how many faces it shows.
        """
        assert face
        other_outputs = {key: float(value) for key, value in outputs.items()}
        score = other_outputs.pop(next(iter(outputs)))
        has_score = math.isfinite(score)
        has_landmarks = face.landmarks.any()  # with aligner=none, no detector has run
        result = Assessment(
            name,
            "ok" if has_score else "undefined",
            score=score if has_score else None,
            percentile=percentile(score, self.reference) if has_score else None,
            reasons=reasons_of(outputs),
            outputs=other_outputs,
            face=number,
            box=tuple(face.box.tolist()),
            landmarks=tuple(map(tuple, face.landmarks.tolist())) if has_landmarks else None,
            confidence=face.confidence if has_landmarks else None,
            components={key: float(value) for key, value in components.items()},
            turned=90 * face.quarter_turns if has_landmarks else None,
            face_count=scene.face_count,
        )
        return self.decide(result, scene)

    def decide(self, result: Assessment, scene: Scene | None = None) -> Assessment:
        """Returns the result with its ``advice``, and with the calibration's decision, if any.

        Users do not need it, as the other methods' results have both already. Every result
        passes through it once. ``scene`` is needed only if the result has a face.
        """
        if result.status == "no_face":
            result = replace(result, face_count=0)
        if self.calibration:
            result = self.calibration.decide(result, scene)
        if not result.reasons:
            return result
        return replace(result, advice=tuple(self.advice[reason] for reason in result.reasons))

    def _assess_in_order(
        self, sources: Iterator[ImageSource], every_face: bool, batch_size: int
    ) -> Iterator[Assessment]:
        """Assesses a mix of images and videos in order, batching consecutive still images."""
        for are_videos, run in groupby(sources, lambda source: bool(source.video)):
            if not are_videos:
                yield from self._assess_stills(run, every_face, batch_size)
                continue
            for source in run:
                assert source.video
                yield from (result for result, _ in self.watch(source.video, name=source.name))

    def _assess_stills(
        self, sources: Iterator[ImageSource], every_face: bool, batch_size: int
    ) -> Iterator[Assessment]:
        """Decodes, detects and scores still images, one batch at a time."""
        for batch in decoded_batches(sources, batch_size, self.max_pixels):
            # A decoded image is in the batch as a FaceInPhoto whose face is still to be found. An
            # image that could not be decoded is there as a finished Assessment.
            readable = [image for image in batch if isinstance(image, FaceInPhoto)]
            photos = [image.source for image in readable if image.source is not None]
            faces_by_photo = iter(self.aligner.detector(photos, thorough=every_face))
            work: list[FaceOrFailure] = []
            for image in batch:
                if isinstance(image, FaceInPhoto):
                    faces = next(faces_by_photo)
                    work += faces_to_score(
                        image, faces, every_face, self.aligner.detector, self.rules
                    )
                else:
                    work.append(image)
            yield from self._assess_faces(work)

    def _assess_given_face(
        self, image: ImageLike, source: ImageSource, detection: GivenDetection
    ) -> Assessment:
        """Assesses a face that the user detected. ``source`` is made from ``image``."""
        if source.video:
            raise UserError(f"face= is for one image, but {source.name} is a video. Pass a frame.")
        detection.check_suits(self.aligner)
        (photo,) = next(decoded_batches(iter([source]), 1, self.max_pixels))
        if isinstance(photo, Assessment):  # the image could not be decoded
            return self.decide(photo)
        assert photo.source is not None
        detection.check_lies_in(image, source, photo.source.shape)
        face_count = None
        if counts_faces(self.rules):
            face_count = self.aligner.detector.count_with(photo.source, detection.face)
        height, width = photo.source.shape[:2]
        work = FaceToScore(replace(photo, face=detection.face), 0, Scene(height, width, face_count))
        (result,) = self._assess_faces([work])
        return replace(result, confidence=detection.confidence)

    def _assess_frame(
        self, name: str, frame: VideoFrame, tracker: FaceTracker
    ) -> Iterable[tuple[Assessment, int | None]]:
        """Returns a frame's results, each with its track's number (``None`` without a face)."""
        if frame.pixels is None:
            return [(self.decide(Assessment(name, frame.status)), None)]
        tracked_faces = tracker(frame.pixels, frame.time)
        # The hash seeds any random numbers that the scorer draws for this frame.
        digest = content_hash(frame.pixels[::FRAME_HASH_STEP, ::FRAME_HASH_STEP].tobytes())
        photo = FaceInPhoto(name, digest, frame.pixels, order=frame.order)
        faces = [face for _, face in tracked_faces]
        work = faces_to_score(
            photo, faces, every_face=True, detector=self.aligner.detector, rules=self.rules
        )
        tracks: list[int | None] = [track for track, _ in tracked_faces]
        if len(work) != len(tracks):  # no face, or too many, gives one result without a track
            tracks = [None]
        return zip(self._assess_faces(work), tracks, strict=True)

    def _assess_faces(self, work: list[FaceOrFailure]) -> Iterator[Assessment]:
        """Scores the faces in ``work``, and yields each item's result, in order."""
        faces = [item.located for item in work if isinstance(item, FaceToScore)]
        outputs = iter(self._outputs_by_face(self.scorer, faces))
        components = iter(self._outputs_by_face(self.components, faces))
        for item in work:
            if isinstance(item, Assessment):
                yield self.decide(item)
                continue
            located, number, scene = item
            if number == 0:  # a crowd under one blue lamp counts only once
                self.blue_face_alarm.observe(located)
            yield self.assessment_from_outputs(
                located.name, located.face, next(outputs), next(components), number, scene
            )

    def _outputs_by_face(
        self, scorer: ScoringStep | None, faces: list[FaceInPhoto]
    ) -> list[dict[str, float]]:
        """Crops and scores the faces, a few at a time, and returns each face's outputs by name.

        The dictionaries are empty if ``scorer`` is ``None``.
        """
        if not scorer:
            return [{} for _ in faces]
        outputs_by_face = []
        for start in range(0, len(faces), FACES_AT_ONCE):
            batch = faces[start : start + FACES_AT_ONCE]
            crops = [self._crop(face, scorer.size) for face in batch]
            with self._scoring_lock:
                outputs = scorer.outputs_for_crops(np.stack(crops), batch)
            for row in range(len(batch)):
                outputs_by_face.append({name: values[row] for name, values in outputs.items()})
        return outputs_by_face

    def _crop(self, located: FaceInPhoto, size: int) -> np.ndarray:
        """Returns the aligner's crop of a detected face, ``[size, size, 3]``."""
        assert located.source is not None and located.face is not None
        return self.aligner.crop(located.source, located.face, size)
