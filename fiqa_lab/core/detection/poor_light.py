"""Finds faces that are too dark for a face detector, by searching brightened copies.

Detectors miss faces in shadow, against the light or in a dark frame, and they miss dark skin
first. So once the ordinary search is done, the photograph's dark parts are searched again. The
module ``search`` explains the words used here, and ``shadows`` finds and brightens those parts::

    The ordinary search's subject, if it found one.
       |
       |-- dark and doubtful? ------------------> A brightened close-up checks its landmarks.
       |-- could a shadow hide a more ----------> A small brightened copy of that shadow.
       |   prominent face?
       |-- a large, deep shadow? ---------------> A larger copy of it, if a small face could be the
       |                                          subject. Turned copies, if no subject is sure.
       |-- no clear portrait, and a lens's -----> The same steps, once the module ``flare`` has
       |   flare over a dim figure?               taken the flare off the photograph.
       v
    The subject, and then the other faces.

A face counts only if a brightened close-up finds it again, because a brightened shadow is full of
noise. The ordinary search's subject keeps its exact landmarks unless they are far off. Only the
detector sees brightened pixels: faces are cropped and scored from the photograph itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from fiqa_lab.core.detection.candidates import Candidate, ranked_candidates
from fiqa_lab.core.detection.checks import SAME_FACE_SHIFT_DIVISOR
from fiqa_lab.core.detection.face import MAX_FACES, Face
from fiqa_lab.core.detection.flare import Flare
from fiqa_lab.core.detection.inputs import DetectorInput
from fiqa_lab.core.detection.search import FaceSearch
from fiqa_lab.core.detection.shadows import Shadow, ShadowMap, face_levels

# What counts as dark, in grey levels above the photograph's black.
DARK_FACE = 60
SHADOW = 50
DEEP_SHADOW = 32
# The least prominence of a face that is sought, as a share of the photograph's shorter side.
MIN_PROMINENCE = 0.02
MIN_DEEP_PROMINENCE = 0.15  # a deep shadow must have room for this, though the face may be smaller
#: A rough box gives a rough prominence. So one with this share of the subject's gets a close-up.
RIVAL_PROMINENCE = 0.7

# The brightened copies of a shadow.
SMALL_SIDE = 224  # pixels on the longer side
TURNED_SIDE = 128  # pixels on the longer side
BORDER = 16  # pixels of black, which give room round a face that fills the copy
MAX_SCALE = 2  # the photograph is enlarged at most this many times

# Brightened close-ups.
CLOSE_UP_FACES = (72, 48)  # pixels; the face's size in a first try, and in a less noisy second
CLOSE_UP_REACH = 1.1  # a close-up extends this many face sizes to each side of the face's centre
FAR_OFF_DIVISOR = 7  # landmarks are far off if they are wrong by over 1/7 of the face's size


class PoorLightSearch(FaceSearch):
    """A ``FaceSearch`` that also finds dark faces, by the steps in the module's diagram."""

    @cached_property
    def _shadows(self) -> ShadowMap:
        return ShadowMap(self.photo)

    @cached_property
    def _flare(self) -> Flare:
        return Flare(self._shadows)

    @cached_property
    def _without_flare(self) -> "PoorLightSearch":
        return PoorLightSearch(self.detector, self._flare.unveiled(), self.device)

    def faces(self, first_rows: np.ndarray | None, thorough: bool) -> np.ndarray:
        """Returns the subject and then the other faces, ``[N, 15]``, dark ones included."""
        rows = self._with_dark_subject(super().faces(first_rows, thorough))
        rows = self._with_veiled_subject(rows)
        if not (thorough and 0 < len(rows) <= MAX_FACES):
            return rows
        quarter_turns = Face(rows[0]).quarter_turns
        dark_rows = self._further_faces(rows, self.detector.max_side, quarter_turns)
        if not len(dark_rows):
            return rows
        others = ranked_candidates(np.vstack([rows[1:], dark_rows]), self.first_input)
        return np.stack([rows[0], *(other.row for other in others)])

    def faces_near(self, expected_rows: Sequence[np.ndarray]) -> np.ndarray:
        """Finds a video's known faces again in this frame, even if they are dark now."""
        rows = super().faces_near(expected_rows)
        found = ranked_candidates(rows, self.first_input)
        for expected in map(self._as_candidate, expected_rows):
            seen = next(filter(expected.overlaps, found), None)
            if seen and self._is_confident(seen):
                continue
            face = self._as_dark_face(seen or expected)
            if face is None and self._flare.could_hide_face(min_prominence=0):
                face = self._without_flare._as_dark_face(seen or expected)
            if face and (seen is None or self._corrects(face, seen)):
                rows = self.union(face.row[None], rows)
        return rows

    def new_faces(
        self, known_rows: np.ndarray, quarter_turns: int, seek_frame_filling: bool
    ) -> np.ndarray:
        """Returns the faces, ``[N, 15]``, that overlap none of ``known_rows``, dark ones too."""
        rows = super().new_faces(known_rows, quarter_turns, seek_frame_filling)
        taken_rows = np.vstack([known_rows, rows])
        return np.vstack([rows, self._further_faces(taken_rows, SMALL_SIDE, quarter_turns)])

    # The steps of the search.

    def _with_dark_subject(self, rows: np.ndarray) -> np.ndarray:
        """Returns the ordinary search's rows, headed by a dark face if that is the true subject."""
        subject = self._as_candidate(rows[0]) if len(rows) else None
        face = self._best_dark_face(subject)
        if face is None or (subject and not self._displaces(face, subject)):
            return rows
        others = [row for row in rows if not face.overlaps(self._as_candidate(row))]
        return np.stack([face.row, *others])

    def _with_veiled_subject(self, rows: np.ndarray) -> np.ndarray:
        """Returns the rows, headed by a face behind flare if that is the true subject."""
        subject = self._as_candidate(rows[0]) if len(rows) else None
        if subject is None or not self._is_likely_face(subject):
            may_be_veiled = self._flare.could_hide_face(MIN_PROMINENCE * self.short_side)
        elif self._is_dominant(subject):  # a clear portrait, whose clothes need no search
            may_be_veiled = False
        else:
            may_be_veiled = self._flare.could_hide_face(subject.prominence, [subject.row[:4]])
        if not may_be_veiled:
            return rows
        found = self._without_flare._with_dark_subject(rows)
        # What a veil leaves of a face is so faint that a doubtful turn is more likely a mistake.
        if len(found) and Face(found[0]).quarter_turns:
            return found if Face(found[0]).confidence >= self.detector.high_confidence else rows
        return found

    def _best_dark_face(self, subject: Candidate | None) -> Candidate | None:
        """Returns the best face of the brightened copies, which may be the subject found again."""
        best = None
        is_sure = subject is not None
        if subject and not self._is_confident(subject) and self._is_dark(subject):
            best = self._confirmed_when_brightened(subject)
            is_sure = best is not None and self._is_confident(best)

        to_beat = subject.prominence if subject else MIN_PROMINENCE * self.short_side
        taken_boxes = [subject.row[:4]] if subject and is_sure else []
        shadow = self._shadows.shadow(SHADOW, to_beat, taken_boxes)
        if shadow is None:
            return best
        small_copy = self._copy_of(shadow, SMALL_SIDE)
        smallest_visible_face = self.detector.min_face / small_copy.scale
        seek_small = subject is None or to_beat < smallest_visible_face
        further_copies = self._in_deep_shadow(to_beat, seek_small, seek_turned=not is_sure)
        for candidates in chain([self._detect(small_copy)], further_copies):
            face = next(self._dark_faces(candidates, RIVAL_PROMINENCE * to_beat), None)
            if face and (best is None or _is_better(face, best)):
                best = face
            if best and self._is_confident(best):
                break
        return best

    def _in_deep_shadow(
        self, to_beat: float, seek_small: bool, seek_turned: bool
    ) -> Iterator[list[Candidate]]:
        """Yields the candidates of each copy that shows small or turned faces in a deep shadow.

        The ordinary search is left to find such faces in a lighter shadow. ``to_beat`` is the
        prominence that a face needs to become the subject.
        """
        min_prominence = max(RIVAL_PROMINENCE * to_beat, MIN_DEEP_PROMINENCE * self.short_side)
        shadow = self._shadows.shadow(DEEP_SHADOW, min_prominence)
        if shadow is None:
            return
        if seek_small:
            yield self._detect_quickly(self._copy_of(shadow, self.detector.max_side))
        if seek_turned:
            for quarter_turns in (1, 3, 2):  # sideways is more common than upside down
                yield self._detect_quickly(self._copy_of(shadow, TURNED_SIDE, quarter_turns))

    def _detect_quickly(self, copy: DetectorInput) -> list[Candidate]:
        """Returns a copy's candidates, from a scan if the detector takes shortcuts.

        A doubtful hint counts only if it is large and central, as textures give many small ones.
        """
        if self.shortcuts is None:
            return self._detect(copy)
        return [
            hint
            for hint in self.shortcuts.scan(copy)
            if hint.confidence >= self.detector.confirming_confidence or self._is_dominant(hint)
        ]

    def _further_faces(self, rows: np.ndarray, side: int, quarter_turns: int) -> np.ndarray:
        """Returns the faces, ``[N, 15]``, in shadow or behind flare, besides those of ``rows``."""
        dark_rows = self._further_dark_faces(rows, side, quarter_turns)
        taken_rows = np.vstack([rows, dark_rows])
        if not self._flare.could_hide_face(min_prominence=0, taken_boxes=taken_rows[:, :4]):
            return dark_rows
        veiled_rows = self._without_flare._further_dark_faces(taken_rows, side, quarter_turns)
        return np.vstack([dark_rows, veiled_rows])

    def _further_dark_faces(self, rows: np.ndarray, side: int, quarter_turns: int) -> np.ndarray:
        """Returns the dark faces, ``[N, 15]``, that one copy shows besides those of ``rows``."""
        shadow = self._shadows.shadow(SHADOW, min_prominence=0, taken_boxes=rows[:, :4])
        if shadow is None:
            return rows[:0]
        known = ranked_candidates(rows, self.first_input)
        candidates = self._detect(self._copy_of(shadow, side, quarter_turns))
        faces = self._dark_faces(candidates, min_prominence=0, known=known)
        return np.vstack([rows[:0], *(face.row for face in faces)])

    def _copy_of(self, shadow: Shadow, side: int, quarter_turns: int = 0) -> DetectorInput:
        """Describes a brightened copy of a shadow, ``side`` pixels long without its border."""
        left, top, right, bottom = shadow.region
        return DetectorInput(
            self.photo,
            scale=min(MAX_SCALE, side / max(right - left, bottom - top)),
            quarter_turns=quarter_turns,
            border=BORDER,
            region=shadow.region,
            tone=shadow.levels.brighten,
            rough=True,
        )

    def _dark_faces(
        self, candidates: list[Candidate], min_prominence: float, known: Sequence[Candidate] = ()
    ) -> Iterator[Candidate]:
        """Yields the candidates that prove to be dark faces, but not the ``known`` ones."""
        taken = list(known)
        for candidate in candidates:
            if candidate.prominence <= min_prominence or any(map(candidate.overlaps, taken)):
                continue
            face = self._is_dark(candidate) and self._confirmed_when_brightened(candidate)
            if face and not any(map(face.overlaps, taken)):
                taken.append(face)
                yield face

    # Judging one candidate.

    def _as_candidate(self, row: np.ndarray) -> Candidate:
        """Returns a row that was found elsewhere as a candidate of the first copy."""
        return ranked_candidates(row[None], self.first_input)[0]

    def _is_dark(self, candidate: Candidate) -> bool:
        """Returns whether a candidate is dark enough for brightening to help the detector."""
        return face_levels(self.photo, candidate.row[:4]).skin < self._shadows.black + DARK_FACE

    def _as_dark_face(self, candidate: Candidate) -> Candidate | None:
        """Returns the candidate as a brightened close-up finds it, if it is dark."""
        return self._in_brightened_close_up(candidate) if self._is_dark(candidate) else None

    def _confirmed_when_brightened(self, candidate: Candidate) -> Candidate | None:
        """Returns the candidate as a brightened close-up finds it, if it is clearly a face.

        That takes both detections, and one of them must reach ``confirming_confidence``.
        """
        face = self._in_brightened_close_up(candidate)
        if face is None:
            return None
        confidence = max(face.confidence, candidate.confidence)
        return face if confidence >= self.detector.confirming_confidence else None

    def _in_brightened_close_up(self, candidate: Candidate) -> Candidate | None:
        """Returns the candidate as it is found, upright, in a close-up that is exposed for it."""
        quarter_turns = Face(candidate.row).quarter_turns
        best = None
        for face_side in CLOSE_UP_FACES:
            place = best or candidate
            size = max(1, place.size)
            close_up = replace(
                self._close_up_input(place, CLOSE_UP_REACH * size, face_side / size, quarter_turns),
                tone=face_levels(self.photo, place.row[:4]).brighten,
            )
            row = self._find_again(place, close_up, size / SAME_FACE_SHIFT_DIVISOR)
            if row is None:
                continue
            (face,) = ranked_candidates(row[None], close_up)
            if face.is_upright and (best is None or face.confidence > best.confidence):
                best = face
            if best and best.confidence >= self.detector.confirming_confidence:
                break
        return best

    def _displaces(self, face: Candidate, subject: Candidate) -> bool:
        """Returns whether a dark face should become the subject, in place of the ordinary one."""
        if face.overlaps(subject):
            return self._corrects(face, subject)
        return face.prominence > subject.prominence

    def _corrects(self, face: Candidate, seen: Candidate) -> bool:
        """Returns whether a brightened detection shows that a doubtful one's landmarks are off."""
        if self._is_confident(seen) or face.confidence <= seen.confidence:
            return False
        shifts = np.linalg.norm(Face(face.row).landmarks - Face(seen.row).landmarks, axis=1)
        return bool(shifts.mean() > face.size / FAR_OFF_DIVISOR)


def _is_better(face: Candidate, rival: Candidate) -> bool:
    """Returns whether a face is more prominent than another, or more confident on the same spot."""
    if face.overlaps(rival):
        return face.confidence > rival.confidence
    return face.prominence > rival.prominence
