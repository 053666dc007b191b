"""Follows faces from frame to frame of a video, and keeps the best frames of each.

A track is one face's path through a video. Faces are matched between frames by their boxes alone,
not by who they are. So two faces that cross can swap tracks. A track ends at a scene cut, at a
pause in the recording, or when its face has been gone for a second.

A face's size is the square root of its box's area. A face's ``row`` holds its box, confidence and
landmarks as 15 numbers. An assessment is one face's result, with its quality score.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count
from statistics import median_low
from typing import NamedTuple

import cv2
import numpy as np

from fiqa_lab.core.assessment import Assessment, rank
from fiqa_lab.core.detection.candidates import prominence
from fiqa_lab.core.detection.detector import Detector, WholeImage
from fiqa_lab.core.detection.face import X_COLUMNS, Y_COLUMNS, Face, usable_faces
from fiqa_lab.core.media.clock import STEPS_REMEMBERED
from fiqa_lab.core.media.photo import Photo
from fiqa_lab.core.media.shelf import FrameShelf, HeldFrame

TRACK_TIMEOUT = 1.0  # seconds for which a track waits for its face to return
#: A step between two frames is a pause in the recording if it is over this many usual steps.
PAUSE_STEPS = 4
MAX_EXTRAPOLATION = 0.5  # seconds for which a missing face is assumed to keep moving
VELOCITY_SMOOTHING = 0.1  # seconds over which a track's measured velocity is roughly averaged
#: A face can continue a track only if it is nearer than this to where the track expects it. The
#: unit is that of ``_distances``, in which a shift by the face's own size is 1.
MAX_MATCH_DISTANCE = 1
QUICK_SEARCH_INTERVAL = 0.2  # seconds between searches for new faces of a usual size
FULL_SEARCH_INTERVAL = 2.0  # seconds between searches that also find small and turned faces
GAP_TOLERANCE = 1e-6  # seconds; in floats, 0.7 - 0.2 is less than a gap of 0.5

# Scene cuts are found by comparing grey thumbnails of successive frames.
SAMPLED_SIDE = 64  # pixels; a frame is first subsampled to about this on its shorter side
THUMBNAIL_SIZE = (16, 16)  # pixels
MIN_CONTRAST = 2  # grey levels; a thumbnail with a lower standard deviation is blank
CUT_CORRELATION = 0.4  # thumbnails that correlate less than this show different scenes

# Motion is found by comparing the mean green of each cell of a grid.
MOTION_SIZE = (160, 90)  # cells across and down
MOTION_SAMPLES = 4  # at least this many pixels along each side of a cell are read, if it has them
MAX_STILL_CHANGE = 6  # grey levels; a smaller change in every cell is taken for noise

#: A face's assessment, and its frame as RGB bytes, ``[H, W, 3]``, or ``None`` if there is none.
AssessedFrame = tuple[Assessment, np.ndarray | None]
#: Given a face's assessment and its frame, returns the pixels that are worth keeping.
FramePart = Callable[[Assessment, np.ndarray], np.ndarray]


@dataclass
class Track:
    """One face that is being followed.

    Attributes:
        number: The track's number in its video, from 0.
        face: The face where it was last seen.
        time: When that was, in seconds.
        velocity: The smoothed velocity of the box's centre, as (x, y) in pixels a second.
    """

    number: int
    face: Face
    time: float
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def expected_face(self, time: float) -> Face:
        """Returns the face where it should be at ``time``, if it has kept its velocity."""
        x, y = self.velocity * min(time - self.time, MAX_EXTRAPOLATION)
        row = self.face.row.copy()
        row[X_COLUMNS] += x
        row[Y_COLUMNS] += y
        return Face(row)

    def update(self, face: Face, time: float) -> None:
        """Records that the face was seen again, and adapts the velocity."""
        seconds = time - self.time
        if seconds > 0:
            velocity = (_centre(face) - _centre(self.face)) / seconds
            self.velocity += (velocity - self.velocity) * min(1, seconds / VELOCITY_SMOOTHING)
        self.face = face
        self.time = time


def _centre(face: Face) -> np.ndarray:
    """Returns the centre of a face's box, as (x, y)."""
    return (face.box[:2] + face.box[2:]) / 2


def _distances(faces: list[Face], others: list[Face]) -> np.ndarray:
    """Returns how unlike each face's box is to each other's, ``[N, M]``. Equal boxes give 0.

    It is the distance between their centres over the larger face's size, plus the logarithm of the
    ratio of their sizes. So a shift by half a face gives 0.5, and twice the size gives 0.7.
    """
    boxes = np.reshape([face.box for face in faces], (-1, 1, 4))
    other_boxes = np.reshape([face.box for face in others], (1, -1, 4))
    size = np.sqrt((boxes[..., 2:] - boxes[..., :2]).prod(-1))
    other_size = np.sqrt((other_boxes[..., 2:] - other_boxes[..., :2]).prod(-1))
    corner_shifts = boxes - other_boxes
    shift = np.linalg.norm(corner_shifts[..., :2] + corner_shifts[..., 2:], axis=-1) / 2
    return shift / np.maximum(size, other_size) + abs(np.log(size / other_size))


class _TrackTimer:
    """Tells from the times of a video's frames when a face has been gone too long.

    A face that was in the last frame has not been gone at all, even in a time-lapse, whose frames
    are many seconds apart. Only a pause, a step far longer than the usual one, then ends its track.
    """

    def __init__(self) -> None:
        self._time: float | None = None
        self._previous_time = -np.inf
        self._steps: deque[float] = deque(maxlen=STEPS_REMEMBERED)
        self._is_after_pause = False

    def advance(self, time: float) -> None:
        """Moves on to the frame at ``time``, unless that is the present frame."""
        if self._time is not None and time > self._time:
            step = time - self._time
            self._is_after_pause = step > PAUSE_STEPS * median_low(self._steps or [step])
            self._steps.append(step)
            self._previous_time = self._time
        self._time = time

    def has_ended(self, last_seen: float) -> bool:
        """Returns whether a track has ended by now, if its face was last seen at that time."""
        assert self._time is not None
        was_missed = last_seen < self._previous_time
        return (was_missed or self._is_after_pause) and self._time - last_seen > TRACK_TIMEOUT


class FaceTracker:
    """Finds the faces in the frames of one video, and gives each the number of its track.

    A known face is sought only near its expected place, which costs far less than a whole frame.
    New faces are found in two ways. A *quick search* runs the detector on the whole frame, five
    times a second, whenever a face is missing, and whenever something moves in a frame without
    faces. A *full search*, every two seconds, also tries the frame enlarged and rotated.

    Attributes:
        tracks: The tracks that have not ended.
        quarter_turns: By how many anticlockwise steps of 90 degrees the frames must be turned to be
            upright, judging by the main face of the last full search.
    """

    def __init__(self, detector: Detector) -> None:
        self.detector = detector
        self.tracks: list[Track] = []
        self.quarter_turns = 0
        self._track_numbers = count()
        self._timer = _TrackTimer()
        self._last_size: tuple[int, int] | None = None
        self._last_thumbnail: np.ndarray | None = None
        self._searched_cells: np.ndarray | None = None
        self._last_search_time = -np.inf
        self._last_full_search_time = -np.inf

    def __call__(self, pixels: np.ndarray, time: float) -> list[tuple[int, Face]]:
        """Returns the next frame's faces as (track number, face), the most prominent first.

        Args:
            pixels: The frame as RGB bytes, ``[H, W, 3]``.
            time: The frame's time, in seconds.
        """
        if isinstance(self.detector, WholeImage):  # it takes each whole frame for one face
            ((whole_frame,),) = self.detector([pixels])
            return [(0, whole_frame)]
        self._follow_change_of_size(pixels)
        if self._starts_new_scene(pixels):
            self.tracks = []
        self._timer.advance(time)
        self.tracks = [track for track in self.tracks if not self._timer.has_ended(track.time)]
        expected = [track.expected_face(time) for track in self.tracks]
        faces = self._find_faces(pixels, expected, time)
        track_of_face = _match_nearest(expected, faces)
        numbered_faces = []
        for index, face in enumerate(faces):
            if index in track_of_face:
                track = self.tracks[track_of_face[index]]
                track.update(face, time)
            else:
                track = Track(next(self._track_numbers), face, time)
                self.tracks.append(track)
            numbered_faces.append((track.number, face))
        return numbered_faces

    def _find_faces(self, pixels: np.ndarray, expected: list[Face], time: float) -> list[Face]:
        """Returns the faces near their expected places, and any others if a search is due."""
        search = self.detector.search_of(Photo.of(pixels), "cpu")
        rows = search.faces_near([face.row for face in expected])
        is_due = time - self._last_search_time >= QUICK_SEARCH_INTERVAL
        if expected:
            self._searched_cells = None
            may_be_missing = len(rows) < len(expected)
        else:  # most of a security camera's frames show the empty room that was just searched
            may_be_missing = self._differs_from_searched(pixels, is_due)
        if time - self._last_full_search_time >= FULL_SEARCH_INTERVAL:
            self._last_search_time = time
            self._last_full_search_time = time
            all_rows = search.faces(first_rows=None, thorough=True)  # a search from scratch
            if len(all_rows):
                self.quarter_turns = Face(all_rows[0]).quarter_turns
            return usable_faces(search.union(rows, all_rows))

        if is_due:
            self._last_search_time = time
        if is_due or may_be_missing:
            # A face that fills the whole frame takes extra work to find, so it is sought only in
            # the regular searches. ``union`` drops any new face that overlaps a known one.
            new_rows = search.new_faces(rows, self.quarter_turns, seek_frame_filling=is_due)
            rows = search.union(rows, new_rows)
        return usable_faces(rows)

    def _differs_from_searched(self, pixels: np.ndarray, is_searched_anyway: bool) -> bool:
        """Returns whether anything has moved since the last empty frame that was searched."""
        step = max(1, min(pixels.shape[:2]) // (MOTION_SAMPLES * MOTION_SIZE[1]))
        cells = cv2.resize(pixels[::step, ::step, 1], MOTION_SIZE, interpolation=cv2.INTER_AREA)
        searched = self._searched_cells
        differs = searched is None or cv2.norm(cells, searched, cv2.NORM_INF) > MAX_STILL_CHANGE
        if differs or is_searched_anyway:
            self._searched_cells = cells
        return differs

    def _follow_change_of_size(self, pixels: np.ndarray) -> None:
        """Moves the tracks to suit a frame of a new size, as a video call sends on a slow line."""
        height, width = pixels.shape[:2]
        if self._last_size and self._last_size != (width, height):
            zoom = np.divide((width, height), self._last_size)
            for track in self.tracks:
                row = track.face.row.copy()
                row[X_COLUMNS] *= zoom[0]
                row[Y_COLUMNS] *= zoom[1]
                track.face = Face(row)
                track.velocity *= zoom
        self._last_size = (width, height)

    def _starts_new_scene(self, pixels: np.ndarray) -> bool:
        """Returns whether a frame follows a scene cut, and remembers it for the next call."""
        step = max(1, min(pixels.shape[:2]) // SAMPLED_SIDE)
        sampled = pixels[::step, ::step]
        thumbnail = cv2.resize(sampled, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).mean(2)
        if thumbnail.std() < MIN_CONTRAST:  # a blank frame says nothing of what follows it
            return False
        previous = self._last_thumbnail
        self._last_thumbnail = (thumbnail - thumbnail.mean()) / thumbnail.std()
        if previous is None:
            return False
        # Both have mean 0 and standard deviation 1, so this is their correlation coefficient.
        correlation = (previous * self._last_thumbnail).mean()
        return bool(correlation < CUT_CORRELATION)


def _match_nearest(expected: list[Face], faces: list[Face]) -> dict[int, int]:
    """Pairs faces with expected faces one to one, the closest pairs first.

    Returns:
        For the index of each face that has a match, the index of its expected face.
    """
    distances = _distances(expected, faces)
    is_near = distances < MAX_MATCH_DISTANCE
    closest_first = np.argsort(distances[is_near], kind="stable")
    matches: dict[int, int] = {}
    for expected_index, face_index in np.argwhere(is_near)[closest_first].tolist():
        if face_index not in matches and expected_index not in matches.values():
            matches[face_index] = expected_index
    return matches


class _KeptFrame(NamedTuple):
    """A face's result in a frame that may yet be chosen, and that frame's pixels, if any."""

    result: Assessment
    pixels: HeldFrame | None


class BestFrames:
    """Chooses the highest-scoring frames of each track, in memory that does not grow with a video.

    A frame that a gate accepts beats any that it rejects.

    Chosen frames must lie ``gap`` seconds apart, so that they are not near duplicates. To save
    memory, a track's time is divided into *slots* of half a ``gap``, and only the best frame of
    each slot is kept. Once a track has more slots than are needed to choose ``count`` frames, its
    worst slot is dropped.

    Args:
        count: How many frames to choose from each track, at most.
        gap: The least time between two chosen frames of a track, in seconds.
        part: Given a result and its frame, returns the part that is wanted, such as the face's
            crop. By default whole frames are kept, and those that do not fit in memory are put in
            a temporary file.
    """

    def __init__(self, count: int, gap: float, part: FramePart | None = None) -> None:
        self.count = count
        self.gap = gap
        self._part = part
        self._shelf = FrameShelf()
        self._timer = _TrackTimer()
        # A gap spans two slots, so a chosen frame rules out at most five: its own, two before it
        # and two after it. After ``count - 1`` choices, one slot must be left for the last choice.
        self._max_slots = 5 * (count - 1) + 1
        self._slots_by_track: dict[int, dict[float, _KeptFrame]] = {}
        self._last_time_by_track: dict[int, float] = {}
        self._first_without_face: Assessment | None = None
        self._file_failure: Assessment | None = None
        self._had_face = False

    def add(self, result: Assessment, pixels: np.ndarray | None) -> Iterator[AssessedFrame]:
        """Takes the video's next result, and yields the best frames of tracks that have ended.

        It is a generator, so the result is taken only when the caller iterates over it.
        """
        if result.time is None:  # the status of the file as a whole, such as truncated
            self._file_failure = result
            return
        if result.status not in ("unreadable", "too_large"):  # the tracker never saw such a frame
            self._timer.advance(result.time)
        for track, last_time in list(self._last_time_by_track.items()):
            if self._timer.has_ended(last_time):
                yield from self._end_track(track)
        if result.track is None:  # a frame without a face
            if self._first_without_face is None:
                self._first_without_face = result
            return
        self._had_face = True
        self._last_time_by_track[result.track] = result.time
        slots = self._slots_by_track.setdefault(result.track, {})
        slot = result.time // (self.gap / 2) if self.gap else result.time
        if slot in slots and rank(result) <= rank(slots[slot].result):
            return
        slots[slot] = _KeptFrame(result, None)
        if len(slots) > self._max_slots:
            # ``reversed`` makes the latest slot lose a tie.
            worst_slot = min(reversed(slots), key=lambda slot: rank(slots[slot].result))
            del slots[worst_slot]
        if slot in slots and pixels is not None:
            wanted = self._part(result, pixels) if self._part else pixels
            slots[slot] = _KeptFrame(result, self._shelf.hold(wanted))

    def finish(self) -> Iterator[AssessedFrame]:
        """Yields the best frames of the remaining tracks, at the end of the video.

        If something went wrong, one last result says what, with ``None`` for its pixels. For a
        damaged file, that is the file's result. Otherwise, if no frame had a face, it is the first
        frame's result.
        """
        for track in list(self._last_time_by_track):
            yield from self._end_track(track)
        if self._file_failure:
            yield self._file_failure, None
        elif self._first_without_face and not self._had_face:
            yield self._first_without_face, None

    def _end_track(self, track: int) -> Iterator[AssessedFrame]:
        """Forgets a track, and yields its chosen frames, the best first."""
        del self._last_time_by_track[track]
        slots = self._slots_by_track.pop(track).values()
        chosen_times: list[float] = []
        for result, pixels in sorted(slots, key=lambda frame: rank(frame.result), reverse=True):
            time = result.time or 0
            is_apart = all(abs(time - other) >= self.gap - GAP_TOLERANCE for other in chosen_times)
            if is_apart and len(chosen_times) < self.count:
                chosen_times.append(time)
                yield result, pixels() if pixels else None


def best_of_subject(frames: Iterable[AssessedFrame]) -> Assessment:
    """Returns the best result of a video's subject, or else the one that says why there is none.

    The subject of a frame is its most prominent face, as in a photograph. The subject of the video
    is the track that is so for longest, with each frame weighted by the square of the prominence.
    That grows with the face's area, so a small face does not win by being there while the subject
    is away, nor a large one by crossing the picture.

    Args:
        frames: Every face in every frame of one video.
    """
    weights: dict[int, float] = defaultdict(float)
    best: dict[int, Assessment] = {}
    failure = None
    for result, pixels in frames:
        if result.track is None or pixels is None:
            if failure is None or result.time is None:  # the file's status outranks a frame's
                failure = result
        elif result.face == 0:
            weights[result.track] += prominence(result.as_face().row[None], pixels.shape)[0] ** 2
            best[result.track] = max(best.get(result.track, result), result, key=rank)
    if weights:
        return best[max(weights, key=weights.__getitem__)]
    assert failure
    return failure
