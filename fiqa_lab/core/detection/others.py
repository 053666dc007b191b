"""Counts the faces beside a photograph's subject, at a small part of a full search's cost.

The module ``search`` explains the words used here. A search stops once it is sure of the subject,
so it overlooks some other faces, and lists others unchecked. A *companion* is another face that is
at least ``COMPANION_SIZE`` times as large as the subject. This module seeks the companions, and
counts a smaller face only if it comes across a clear one. It has three sources:

1. The faces that the search listed beside the subject.
2. If the detector takes shortcuts, the hints of the search's glance, which is not run again.
3. One more scan, if a companion could be too small to show in that glance.

A doubtful hint counts only if a close-up confirms it, so a pattern on a shirt seldom does.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from fiqa_lab.core.detection.candidates import Candidate, ranked_candidates
from fiqa_lab.core.detection.face import MAX_FACES, Face, turned_rows
from fiqa_lab.core.detection.inputs import DetectorInput, detect_in
from fiqa_lab.core.detection.shortcuts import Shortcuts, glance_input

#: A face of this share of the subject's size is about three times as far from the camera.
COMPANION_SIZE = 1 / 3
#: No face is sought that is smaller than this share of the photograph's shorter side.
SMALLEST_SHARE = 0.1
#: A hint's box is rough, so one with this share of a companion's size gets a close-up too.
ROUGH_SIZE = 0.8
MOST_CLOSE_UPS = 4  # in one photograph
SCANNED_FACE = 18  # pixels; the smallest companion's size in the further scan
SCAN_MAX_SCALE = 2  # the photograph is enlarged at most this many times


class OtherFaceSearch(Shortcuts):
    """Counts one photograph's faces, from the sources in the module's list."""

    def count(self, faces: Sequence[Face]) -> int:
        """Returns the number of faces, given those known so far, with the subject first."""
        if len(faces) == 1 and not self.detector.quick:
            return 1
        if len(faces) > MAX_FACES:  # Checking such a crowd would take seconds.
            return len(faces)
        upright = replace(self.first_input, quarter_turns=faces[0].quarter_turns)
        subject, *hints = (Candidate(face.row, upright, prominence=0) for face in faces)
        least_size = COMPANION_SIZE * subject.size
        if self.detector.quick:
            hints += self._scanned_hints(subject, least_size)
        found = [subject]
        close_ups = 0
        for hint in sorted(hints, key=lambda hint: -hint.confidence):
            if any(map(hint.overlaps, found)):
                continue
            if self._is_likely_face(hint):
                found.append(hint)
            elif close_ups < MOST_CLOSE_UPS and self._deserves_close_up(hint, least_size):
                close_ups += 1
                face = self._in_close_up(hint)
                if face and not any(map(face.overlaps, found)):
                    found.append(face)
        return len(found)

    def _scanned_hints(self, subject: Candidate, least_size: float) -> list[Candidate]:
        """Returns the hints of the glance, and of a further scan if that could show a companion."""
        quarter_turns = subject.seen_in.quarter_turns
        glance = glance_input(self.detector, self.photo, quarter_turns)
        rows = None if quarter_turns else self.photo.glances.get(self.detector)
        # The hints need no prominence here, and working it out takes time.
        hints = self.scan(glance) if rows is None else [Candidate(row, glance, 0) for row in rows]
        smallest = max(least_size, SMALLEST_SHARE * self.short_side)
        if smallest * glance.scale >= self.detector.min_glanced_face:
            return hints
        scale = min(SCAN_MAX_SCALE, SCANNED_FACE / smallest)
        copy = DetectorInput(self.photo, scale, quarter_turns, rough=True)
        box = scale * Face(turned_rows(subject.row[None], quarter_turns, self.photo.shape)[0]).box
        scan = partial(self.detector.scan_beside, device=self.device, box=box, size=SCANNED_FACE)
        (rows,) = detect_in([copy], scan)
        return hints + ranked_candidates(rows, copy)

    def _deserves_close_up(self, hint: Candidate, least_size: float) -> bool:
        """Returns whether a doubtful hint is large and confident enough to be a companion."""
        is_large = hint.size >= ROUGH_SIZE * least_size
        return is_large and hint.confidence >= self.detector.hint_confidence

    def _in_close_up(self, hint: Candidate) -> Candidate | None:
        """Returns the face that a close-up of a hint shows, if it shows one."""
        if self.detector.quick:
            return self._follow_up(hint, hint.seen_in.quarter_turns)
        return hint if self._is_confirmed(hint, Face(hint.row).quarter_turns) else None
