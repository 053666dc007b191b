"""The search of a photograph for its subject, at every size and in every quarter turn.

An ordinary photograph takes one look. Further ones are taken only while they could change the
answer, and a face keeps the landmarks of the first look that showed it well.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Protocol

import numpy as np

from fiqa_lab.core.detection.face import NO_FACES, Face
from fiqa_lab.core.detection.inputs import DetectorInput, take
from fiqa_lab.core.media.photo import Photo

SMALLEST = 60 / 4000  # of the longer side: the faces that the finest look must show
SMALL_FACE = 80  # pixels; below this, a shrunk photograph gives coarse landmarks
LARGE_FACE = 320  # pixels; above this, detectors give loose landmarks, or only fragments
CLOSE_UP = 72  # pixels; the size at which a doubtful face is looked at again
FOLLOWED = 88  # pixels; the size at which a face is followed through a video
CLEARLY = 0.3  # in log odds; what a turned face must gain over an upright one


class Finder(Protocol):
    """What the search needs of a ``Detector``."""

    max_side: int
    min_face: int
    canvas: int
    sure: float
    firm: float

    def find(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]: ...


def prominence(faces: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Size, times confidence, times nearness to the centre."""
    size = np.sqrt(np.abs((faces[:, 2:4] - faces[:, :2]).prod(1)))
    offset = (faces[:, :2] + faces[:, 2:4]) / 2 / shape[1::-1] - 0.5
    return size * faces[:, 4] * np.exp(-(offset**2).sum(1) / (2 * 0.22**2))


def first_looks(detector: Finder, photos: Sequence[Photo], device: str) -> list[np.ndarray]:
    looks = [_first_look(detector, photo) for photo in photos]
    return take(looks, partial(detector.find, device=device))


def _first_look(detector: Finder, photo: Photo, quarters: int = 0) -> DetectorInput:
    scale = min(1, detector.max_side / max(photo.shape[:2]))
    return DetectorInput(photo, scale, quarters, canvas=detector.canvas)


@dataclass(eq=False)
class Candidate:
    """What may be a face, and the look that showed it.

    Attributes:
        close_ups: Its confidence in a close-up, by the quarter turns of that.
    """

    row: np.ndarray
    look: DetectorInput
    prominence: float
    close_ups: dict[int, float] = field(default_factory=dict)

    @property
    def confidence(self) -> float:
        return float(self.row[4])

    @cached_property
    def size(self) -> float:
        left, top, right, bottom = self.row[:4].tolist()
        return math.sqrt(abs((right - left) * (bottom - top)))

    @cached_property
    def upright(self) -> bool:
        """Whether its landmarks agree with the way that the copy was turned."""
        return Face(self.row).quarters == self.look.quarters

    def shared_with(self, other: "Candidate") -> float:
        """How much of the smaller box lies in the larger one."""
        sides = np.minimum(self.row[2:4], other.row[2:4]) - np.maximum(self.row[:2], other.row[:2])
        return float(sides.clip(0).prod()) / max(1, min(self.size, other.size) ** 2)


class FaceSearch:
    """Of one photograph."""

    def __init__(self, detector: Finder, photo: Photo, device: str) -> None:
        self.detector, self.photo = detector, photo
        self.find = partial(detector.find, device=device)
        self.first = _first_look(detector, photo)
        self.short_side, self.long_side = sorted(photo.shape[:2])

    def faces(self, first: np.ndarray | None, thorough: bool) -> np.ndarray:
        """The subject, which ``thorough`` never changes, and then the others.

        Args:
            first: What the first look showed, if it has been taken.
        """
        found = self._see(self.first) if first is None else self._candidates(first, self.first)
        found = self._with_large(found, 0)
        quarters, found = self._stood_upright(found)
        subject, fine = self._subject(found), False
        # A face too small to be seen so far could yet be more prominent than one at the edge.
        if not subject or subject.prominence < self.detector.min_face / self.first.scale:
            found, fine = self._merged(found, self._see(self._fine_look(quarters))), True
            subject = self._subject(found)
        if not subject:
            return NO_FACES
        if fine and not quarters and (turn := self._better_close_up(subject)):
            turned = self._merged([], self._see(self._fine_look(turn)))
            if (rival := self._subject(turned)) and self._beats(rival, subject):
                quarters, found, subject = turn, turned, rival
        if thorough and not fine:
            found = self._merged(found, self._see(self._fine_look(quarters)))
        others = [each for each in found if each.shared_with(subject) < 0.5]
        if not thorough:  # they are only counted, so a first look's word will do
            others = [
                each
                for each in others
                if each.look.scale == self.first.scale
                and each.prominence <= subject.prominence
                or self._is_sure(each)
            ]
            return np.stack([self._sharpened(subject), *(each.row for each in others)])
        return np.stack([self._sharpened(c) for c in (subject, *filter(self._is_face, others))])

    def near(self, expected: Sequence[np.ndarray]) -> np.ndarray:
        """The faces that a close look shows about where they are expected, as in a video."""
        found = [NO_FACES]
        for row in expected:
            face, quarters = Candidate(row, self.first, 0), Face(row).quarters
            look = self._around(face, 0.95 * face.size, min(2, FOLLOWED / face.size), quarters)
            if face.size > self.short_side / 1.8:
                look = replace(look, border=24)
            if (again := self._again(face, look, 0.6 * face.size)) is not None:
                found.append(again[None])
        return self.joined(NO_FACES, np.concatenate(found))

    def others(self, known: np.ndarray, quarters: int, with_large: bool) -> np.ndarray:
        """The faces of a first look, but for those that are known."""
        seen = self._see(_first_look(self.detector, self.photo, quarters))
        seen = self._with_large(seen, quarters) if with_large and not len(known) else seen
        old = self._candidates(known, self.first)
        new = (each for each in seen if all(each.shared_with(face) < 0.5 for face in old))
        return np.vstack([NO_FACES, *map(self._sharpened, filter(self._is_face, new))])

    def joined(self, known: np.ndarray, new: np.ndarray) -> np.ndarray:
        """Each face once, the most prominent first. On one spot, the known one stays."""
        kept: list[Candidate] = []
        for each in (*self._candidates(known, self.first), *self._candidates(new, self.first)):
            if all(each.shared_with(other) < 0.5 for other in kept):
                kept.append(each)
        return np.vstack([NO_FACES, *(c.row for c in sorted(kept, key=lambda c: -c.prominence))])

    def _see(self, look: DetectorInput) -> list[Candidate]:
        return self._candidates(take([look], self.find)[0], look)

    def _candidates(self, rows: np.ndarray, look: DetectorInput) -> list[Candidate]:
        weights = prominence(rows, self.photo.shape)
        return [Candidate(rows[i], look, weights[i]) for i in np.argsort(-weights, kind="stable")]

    def _fine_look(self, quarters: int) -> DetectorInput:
        side = max(3 * self.detector.max_side, self.detector.min_face / SMALLEST)
        return DetectorInput(self.photo, min(2, side / self.long_side), quarters)

    def _with_large(self, found: list[Candidate], quarters: int) -> list[Candidate]:
        """Adds a face that fills the frame, which shows only in a small copy with a border."""
        found, largest = self._merged([], found), LARGE_FACE / self.first.scale
        best = found[0] if found and self.short_side / 5 <= found[0].size <= largest else None
        if best and (self._is_sure(best) or self._close_up(best, quarters) >= self.detector.sure):
            return found
        look = DetectorInput(self.photo, min(4, 128 / self.long_side), quarters, border=64)
        return self._merged(found, self._see(look))

    def _merged(self, known: list[Candidate], new: list[Candidate]) -> list[Candidate]:
        """Each face once, the most prominent first."""
        kept = list(known)
        for each in new:
            rivals = [other for other in kept if each.shared_with(other) >= 0.5]
            if all(self._replaces(each, other) for other in rivals):
                kept = [other for other in kept if other not in rivals] + [each]
        return sorted(kept, key=lambda each: -each.prominence)

    def _replaces(self, new: Candidate, old: Candidate) -> bool:
        """Which of two boxes on one spot stays: the whole face, and else the one seen first."""
        if new.size < old.size / 1.6:
            return not self._is_face(old) and self._is_face(new)
        if new.size > old.size * 1.6:
            surer = new.confidence >= min(old.confidence, self.detector.firm)
            return (surer or not self._is_face(old)) and self._is_face(new)
        if old.size * old.look.scale > LARGE_FACE and new.look.scale < old.look.scale:
            moved = np.abs(new.row[5:] - old.row[5:]).mean() > old.size / 25
            return bool(moved) and new.confidence > old.confidence
        return not self._is_face(old) and self._is_face(new)

    def _subject(self, found: list[Candidate]) -> Candidate | None:
        return next(filter(self._is_face, found), None)

    def _is_sure(self, face: Candidate) -> bool:
        return face.confidence >= self.detector.sure and face.upright

    def _is_face(self, face: Candidate) -> bool:
        """A poor face in a portrait must be scored; a doubtful patch elsewhere must show itself."""
        if self._is_sure(face):
            return True
        fine = face.look.scale > self.first.scale and not face.look.border
        if not fine and face.prominence >= face.confidence * self.short_side / 4:
            return True
        if fine and face.look.scale > 1 and face.confidence < self.detector.firm:
            return False  # an enlarged copy is a close-up already
        return self._close_up(face, Face(face.row).quarters) >= self.detector.firm

    def _around(self, face: Candidate, reach: float, scale: float, quarters: int) -> DetectorInput:
        centre = (face.row[:2] + face.row[2:4]) / 2
        (left, top), (right, bottom) = ((centre + k * reach).clip(0).astype(int) for k in (-1, 1))
        return DetectorInput(self.photo, scale, quarters, region=(left, top, right, bottom))

    def _again(self, face: Candidate, look: DetectorInput, within: float) -> np.ndarray | None:
        """The same face in another look."""
        (rows,) = take([look], self.find)
        centres = (rows[:, :2] + rows[:, 2:4] - face.row[:2] - face.row[2:4]) / 2
        distance = np.abs(centres).max(1)
        return rows[distance.argmin()] if (distance < within).any() else None

    def _close_up(self, face: Candidate, quarters: int) -> float:
        """Its confidence as an upright face, when it is shown at the size that detectors like."""
        if quarters not in face.close_ups:
            size = max(1, face.size)
            look = self._around(face, 0.9 * size, CLOSE_UP / size, quarters)
            if face.size > self.short_side / 1.8:
                look = replace(look, border=24)
            row = self._again(face, look, size / 3)
            same = row is not None and Face(row).quarters == quarters
            face.close_ups[quarters] = float(row[4]) if row is not None and same else 0
        return face.close_ups[quarters]

    def _better_close_up(self, face: Candidate) -> int:
        """The quarter turns in which a doubtful face looks best."""
        if self._is_sure(face):
            return 0
        # Only a face that is upside down can look this much like an upright one.
        turns = (0, 2) if self._close_up(face, 0) >= self.detector.sure else range(4)
        return max(turns, key=lambda quarters: self._close_up(face, quarters))

    def _stood_upright(self, found: list[Candidate]) -> tuple[int, list[Candidate]]:
        """The quarter turns that the photograph needs, and its faces then."""
        best, turns = self._subject(found), [1, 2, 3]
        if best and self._is_sure(best):
            return 0, found
        if best and self._close_up(best, turn := self._better_close_up(best)) >= self.detector.firm:
            turns = [turn] if turn else []
        result = 0, found
        for quarters in turns:
            seen = self._see(_first_look(self.detector, self.photo, quarters))
            seen = self._with_large(seen, quarters)
            if (rival := self._subject(seen)) and self._beats(rival, best):
                best, result = rival, (quarters, seen)
                if self._is_sure(rival):
                    break
        return result

    def _beats(self, turned: Candidate, other: Candidate | None) -> bool:
        """Most photographs are upright, so a turned face must be clearly the better one."""
        if not turned.upright or self._close_up(turned, turned.look.quarters) < self.detector.firm:
            return False
        if other is None:
            return True
        if turned.prominence < other.prominence / 2:
            return False
        return not other.upright or self._evidence(turned) > self._evidence(other) + 2 * CLEARLY

    def _evidence(self, face: Candidate) -> float:
        """The log odds of its own look and of its close-up."""
        close_up = self._close_up(face, face.look.quarters) or face.confidence
        odds = np.clip([face.confidence, close_up], 1e-4, 1 - 1e-5)
        return float(np.log(odds / (1 - odds)).sum())

    def _sharpened(self, face: Candidate) -> np.ndarray:
        """The face from a close look, if shrinking left too few of its pixels."""
        across = face.look.quarters % 2
        width = float(face.row[2 + across] - face.row[across])
        if face.look.scale >= 1 or not 0 < width * face.look.scale < SMALL_FACE:
            return face.row
        look = self._around(face, 1.3 * width, min(1, 100 / width), face.look.quarters)
        row = self._again(face, look, width / 3)
        return face.row if row is None else row
