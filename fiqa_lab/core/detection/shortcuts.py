"""The shortcuts that the search takes if its detector has the setting ``quick``.

The module ``search`` says where they are taken, and explains the words that both modules use. Each
shortcut rests on a *scan*: a rough run of the detector, on a smaller copy than the full search
would use. What a scan reports is a *hint*. It may be a face, and may have a very low confidence.

- A *glance* is a scan of a very small copy. It settles a portrait, whose subject is large.
- Turned and small faces are sought by scans too. A faint hint is *followed up* in a close-up.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from fiqa_lab.core.detection.candidates import Candidate, ranked_candidates
from fiqa_lab.core.detection.checks import (
    CandidateChecks,
    SearchableDetector,
    first_input_of,
)
from fiqa_lab.core.detection.inputs import DetectorInput, detect_in
from fiqa_lab.core.media.photo import Photo

#: A glance leaves the choice to the full search if another hint, were its confidence 1, would have
#: this share of the subject's prominence.
RIVAL_SHARE = 0.7
#: By how much the confidence of a doubtful subject must fall in each turned glance.
TURNED_GLANCE_MARGIN = 0.02
#: A subject is minor if its prominence is under this share of the photograph's shorter side.
MINOR_PROMINENCE = 0.1
SMALL_HINT = 80  # pixels in a scan; a larger face would have shown in an earlier copy
FOLLOWED_HINTS = 3  # the most hints of one scan that are followed up
HINT_FACE = 60  # pixels; a hint's size in its close-up
HINT_REACH = 1.05  # a hint's close-up extends this many of its sizes to each side of its centre
HINT_MAX_SHIFT = 0.6  # the face must be found within this many sizes of that centre


def glance_input(
    detector: SearchableDetector, photo: Photo, quarter_turns: int = 0
) -> DetectorInput:
    """Describes the copy for a glance, whose shorter side is at most ``glance_side`` pixels."""
    scale = min(first_input_of(detector, photo).scale, detector.glance_side / min(photo.shape[:2]))
    return DetectorInput(photo, scale, quarter_turns, rough=True)


class Shortcuts(CandidateChecks):
    """Scans one photograph, to spare the search its costly runs of the detector."""

    def subject_at_a_glance(
        self, quarter_turns: int, glance_rows: np.ndarray | None = None
    ) -> Candidate | None:
        """Returns the subject if a glance leaves no doubt about it, and otherwise ``None``.

        The subject must be large, central and upright, and have no rival.

        Args:
            quarter_turns: How to turn the photograph for the glance.
            glance_rows: The hints of the glance, or ``None`` if it is still to run.
        """
        glance = glance_input(self.detector, self.photo, quarter_turns)
        hints = self.scan(glance) if glance_rows is None else ranked_candidates(glance_rows, glance)
        if not hints:
            return None
        subject, *others = hints
        if not (self._is_likely_face(subject) and self._is_dominant(subject)):
            return None
        for other in others:
            is_rival = other.prominence / other.confidence >= RIVAL_SHARE * subject.prominence
            if is_rival and not other.overlaps(subject):
                return None
        return subject if self._is_confident(subject) or self._is_best_turn(subject) else None

    def larger_turned_subject(self, subject: Candidate) -> Candidate | None:
        """Returns a large, central face that turned glances find beside a minor subject, if any.

        A small upright face may be a bystander, or a picture, beside someone who is lying down.
        """
        if subject.prominence >= MINOR_PROMINENCE * self.short_side:
            return None
        glanced = filter(None, map(self.subject_at_a_glance, (1, 2, 3)))
        faces = [face for face in glanced if self._is_confirmed(face, face.seen_in.quarter_turns)]
        return max(faces, key=lambda face: face.confidence, default=None)

    def may_show_face_when_turned(self, quarter_turns: int) -> bool:
        """Returns whether the turned photograph is worth searching, going by scans of it.

        It always is if scanning would save little: in a small photograph, or with a detector whose
        scans are no quicker than its other runs.
        """
        if not self.detector.scans_are_quicker or self.long_side < self.detector.max_side:
            return True
        first = first_input_of(self.detector, self.photo, quarter_turns)
        for copy in (first, self._bordered_input(quarter_turns)):
            if any(hint.is_upright for hint in self.scan(replace(copy, rough=True))):
                return True
        return False

    def small_faces(self, detailed: DetectorInput) -> list[Candidate]:
        """Returns the candidates that a scan finds in place of the detailed copy.

        They are its hints that reach the confidence threshold. If none of those is accepted as a
        face, the best hints of small faces are followed up too.

        Args:
            detailed: The copy that the full search would run the detector on.
        """
        zoom = self.detector.scan_zoom
        copy = replace(detailed, scale=detailed.scale * zoom, rough=True)
        hints = self.scan(copy, self.detector.min_face * zoom)
        candidates = [hint for hint in hints if hint.confidence >= self.detector.threshold]
        if self._subject(candidates):
            return candidates
        small_hints = [hint for hint in hints if hint.size * copy.scale < SMALL_HINT]
        small_hints.sort(key=lambda hint: -hint.confidence)
        faces = map(self._follow_up_in_any_turn, small_hints[:FOLLOWED_HINTS])
        return candidates + [face for face in faces if face]

    def scan(self, copy: DetectorInput, min_face: float | None = None) -> list[Candidate]:
        """Returns the hints in one copy, by prominence. ``min_face`` is in the copy's pixels."""
        scan = partial(self.detector.scan, device=self.device, min_face=min_face)
        (rows,) = detect_in([copy], scan)
        return ranked_candidates(rows, copy)

    def _is_best_turn(self, subject: Candidate) -> bool:
        """Returns whether a glance in each other turn is clearly less confident of a face."""
        for further_turns in (1, 2, 3):
            quarter_turns = (subject.seen_in.quarter_turns + further_turns) % 4
            for hint in self.scan(glance_input(self.detector, self.photo, quarter_turns)):
                if hint.is_upright and hint.confidence > subject.confidence - TURNED_GLANCE_MARGIN:
                    return False
        return True

    def _follow_up(self, hint: Candidate, quarter_turns: int) -> Candidate | None:
        """Returns the likely face in a hint's close-up that is turned this way, if there is one."""
        size = max(1, hint.size)
        close_up = self._close_up_input(hint, HINT_REACH * size, HINT_FACE / size, quarter_turns)
        for found in self.scan(replace(close_up, rough=True)):
            shift = np.abs(found.centre - hint.centre).max()
            if shift < HINT_MAX_SHIFT * size and self._is_likely_face(found):
                return found
        return None

    def _follow_up_in_any_turn(self, hint: Candidate) -> Candidate | None:
        """Returns the most confident likely face in a hint's close-ups, in all four turns."""
        best = None
        for further_turns in range(4):
            face = self._follow_up(hint, (hint.seen_in.quarter_turns + further_turns) % 4)
            if face and (not best or face.confidence > best.confidence):
                best = face
                if self._is_confident(face):
                    break
        return best
