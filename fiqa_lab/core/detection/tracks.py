"""Follows faces from frame to frame by their boxes, and keeps each track's best frames."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

import cv2
import numpy as np

from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.detection.detector import Detector, WholeImage
from fiqa_lab.core.detection.face import XS, YS, Face, usable_faces
from fiqa_lab.core.detection.search import FaceSearch
from fiqa_lab.core.media.photo import Photo

# In seconds: how long a track waits for its face, and how often others are sought.
PATIENCE, NEW_FACES, ALL_FACES = 1.0, 0.2, 2.0
CUT = 0.4  # frames that correlate less than this are of two scenes


@dataclass
class Track:
    number: int
    face: Face
    time: float
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))  # pixels a second

    def expected(self, time: float) -> Face:
        row, (x, y) = self.face.row.copy(), self.velocity * min(time - self.time, PATIENCE / 2)
        row[XS] += x
        row[YS] += y
        return Face(row)

    def move(self, face: Face, time: float) -> None:
        if (seconds := time - self.time) > 0:
            velocity = (_centre(face) - _centre(self.face)) / seconds
            self.velocity += (velocity - self.velocity) * min(1, seconds / 0.1)
        self.face, self.time = face, time


def _centre(face: Face) -> np.ndarray:
    return (face.box[:2] + face.box[2:]) / 2


def _distance(a: Face, b: Face) -> float:
    """In sizes of a face. Twice the size counts as much as lying 0.7 sizes apart."""
    one, other = (np.sqrt(np.prod(face.box[2:] - face.box[:2])) for face in (a, b))
    return float(np.hypot(*(_centre(a) - _centre(b))) / max(one, other) + abs(np.log(one / other)))


class FaceTracker:
    """Of one video. Known faces are sought close by, which costs far less than a whole frame."""

    def __init__(self, detector: Detector) -> None:
        self.detector, self.numbers = detector, count()
        self.tracks: list[Track] = []
        self.quarters = 0
        self._scene: np.ndarray | None = None
        self._searched = self._searched_fully = -np.inf

    def __call__(self, pixels: np.ndarray, time: float) -> list[tuple[int, Face]]:
        """The next frame's faces, each after the number of its track."""
        if isinstance(self.detector, WholeImage):
            return [(0, self.detector([pixels])[0][0])]
        if self._is_cut(pixels):
            self.tracks = []
        self.tracks = [track for track in self.tracks if time - track.time <= PATIENCE]
        expected = [track.expected(time) for track in self.tracks]
        faces = self._find(FaceSearch(self.detector, Photo.of(pixels), "cpu"), expected, time)
        pairs = sorted(
            (_distance(guess, face), place, number)
            for place, guess in enumerate(expected)
            for number, face in enumerate(faces)
        )
        owners: dict[int, int] = {}
        for distance, place, number in pairs:
            if distance < 1 and number not in owners and place not in owners.values():
                owners[number] = place
                self.tracks[place].move(faces[number], time)
        for number, face in enumerate(faces):
            if number not in owners:
                owners[number] = len(self.tracks)
                self.tracks.append(Track(next(self.numbers), face, time))
        return [(self.tracks[owners[n]].number, face) for n, face in enumerate(faces)]

    def _find(self, search: FaceSearch, expected: list[Face], time: float) -> list[Face]:
        found = search.near([face.row for face in expected])
        if time - self._searched_fully >= ALL_FACES:
            self._searched = self._searched_fully = time
            everyone = search.faces(None, thorough=True)
            self.quarters = Face(everyone[0]).quarters if len(everyone) else self.quarters
            return usable_faces(search.joined(found, everyone))
        if (due := time - self._searched >= NEW_FACES) or len(found) < max(1, len(expected)):
            self._searched = time if due else self._searched
            found = search.joined(found, search.others(found, self.quarters, with_large=due))
        return usable_faces(found)

    def _is_cut(self, pixels: np.ndarray) -> bool:
        step = max(1, min(pixels.shape[:2]) // 64)
        scene = cv2.resize(pixels[::step, ::step], (16, 16), interpolation=cv2.INTER_AREA).mean(2)
        if scene.std() < 2:  # a black frame says nothing of what follows it
            return False
        before, self._scene = self._scene, (scene - scene.mean()) / scene.std()
        return before is not None and bool((before * self._scene).mean() < CUT)


AssessedFrame = tuple[Assessment, np.ndarray | None]  # a result, and its frame


class BestFrames:
    """Each track's ``count`` best frames, ``gap`` seconds apart, from a bounded number of them.

    It keeps the best frame of each half gap, and of those only as many as can still be chosen.
    """

    def __init__(self, count: int, gap: float) -> None:
        self.count, self.gap = count, gap
        self._kept: dict[int, dict[float, AssessedFrame]] = {}  # by track, then by stretch of time
        self._seen: dict[int, float] = {}
        self._first: Assessment | None = None
        self._damage: Assessment | None = None
        self._had_face = False

    def add(self, result: Assessment, pixels: np.ndarray | None) -> Iterator[AssessedFrame]:
        """Takes the next result, and gives the best of the tracks that have ended by then."""
        if result.time is None:  # the status of the file as a whole
            self._damage = result
            return
        for track in [n for n, time in self._seen.items() if result.time - time > PATIENCE]:
            yield from self._ended(track)
        if result.track is None:
            self._first = self._first or result
            return
        self._had_face, self._seen[result.track] = True, result.time
        kept = self._kept.setdefault(result.track, {})
        stretch = result.time // (self.gap / 2) if self.gap else result.time
        if stretch not in kept or _score((result, None)) > _score(kept[stretch]):
            kept[stretch] = result, pixels
        if len(kept) > 5 * self.count - 4:  # a chosen frame rules out four stretches at most
            del kept[min(reversed(kept), key=lambda key: _score(kept[key]))]

    def finish(self) -> Iterator[AssessedFrame]:
        """The rest; then a damaged file's status, or the first frame's if none had a face."""
        for track in list(self._seen):
            yield from self._ended(track)
        if status := self._damage or (None if self._had_face else self._first):
            yield status, None

    def _ended(self, track: int) -> list[AssessedFrame]:
        del self._seen[track]
        chosen: list[AssessedFrame] = []
        for each in sorted(self._kept.pop(track).values(), key=_score, reverse=True):
            apart = (abs((each[0].time or 0) - (other.time or 0)) for other, _ in chosen)
            if len(chosen) < self.count and all(seconds >= self.gap for seconds in apart):
                chosen.append(each)
        return chosen


def _score(shown: AssessedFrame) -> float:
    return -np.inf if shown[0].score is None else shown[0].score
