"""Decides whether a detection is a face, by running the detector again on close-ups of it.

The module ``search`` builds on this one, and explains the words that both use.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np

from fiqa_lab.core.detection.candidates import Candidate, ranked_candidates
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.detection.inputs import DetectorInput, detect_in
from fiqa_lab.core.media.photo import Photo

UPSIDE_DOWN = 2  # quarter turns

# The bordered copy.
BORDERED_SIDE = 128  # pixels on the longer side, before the border is added
BORDERED_BORDER = 64  # pixels
BORDERED_MAX_SCALE = 4  # a tiny photograph is enlarged at most this many times

# Close-ups of doubtful detections.
DOMINANT_FACES_ACROSS = 4  # a central face of 1/4 of the shorter side or more needs no close-up
CLOSE_UP_FACE = 72  # pixels; the face's size in a close-up
CLOSE_UP_REACH = 0.9  # a close-up extends this many face sizes to each side of the face's centre
TIGHT_FACES_ACROSS = 1.8  # a face over 1/1.8 of the shorter side gets a border in its close-up
CLOSE_UP_BORDER = 24  # pixels
SAME_FACE_SHIFT_DIVISOR = 3  # a face that is found again has moved under 1/3 of its size


class SearchableDetector(Protocol):
    """What the search needs of a ``Detector``, which explains each attribute."""

    threshold: float
    max_side: int
    min_face: int
    canvas: int
    high_confidence: float
    confirming_confidence: float
    quick: bool
    glance_side: int
    scan_zoom: float
    scans_are_quicker: bool
    hint_confidence: float
    min_glanced_face: float

    def find(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        """Returns the faces, ``[N, 15]``, in each of several RGB images of one size."""

    def scan(
        self, images: Sequence[np.ndarray], device: str, min_face: float | None = None
    ) -> list[np.ndarray]:
        """Returns hints of faces, ``[N, 15]``, from a rough run on each of those images."""

    def scan_beside(
        self, images: Sequence[np.ndarray], device: str, box: np.ndarray, size: float
    ) -> list[np.ndarray]:
        """Returns hints of the faces of about this size that lie outside a box, ``[N, 15]``."""


def first_input_of(
    detector: SearchableDetector, photo: Photo, quarter_turns: int = 0
) -> DetectorInput:
    """Describes the first copy: the whole photograph, shrunk to the detector's ``max_side``."""
    scale = min(1, detector.max_side / max(photo.shape[:2]))
    return DetectorInput(photo, scale, quarter_turns, canvas=detector.canvas)


class CandidateChecks:
    """Runs a detector on copies of one photograph, and judges the candidates that it finds.

    Args:
        detector: The detector to run on each copy.
        photo: The photograph.
        device: Where the detector runs, such as ``cpu`` or ``cuda:0``.
    """

    def __init__(self, detector: SearchableDetector, photo: Photo, device: str) -> None:
        self.detector = detector
        self.photo = photo
        self.device = device
        self.find = partial(detector.find, device=device)
        self.first_input = first_input_of(detector, photo)
        self.short_side, self.long_side = sorted(photo.shape[:2])

    def _detect(self, detector_input: DetectorInput) -> list[Candidate]:
        """Runs the detector on one copy, and returns its candidates, the most prominent first."""
        (rows,) = detect_in([detector_input], self.find)
        return ranked_candidates(rows, detector_input)

    def _bordered_input(self, quarter_turns: int) -> DetectorInput:
        """Describes the bordered copy, which shows a face that fills the frame."""
        scale = min(BORDERED_MAX_SCALE, BORDERED_SIDE / self.long_side)
        return DetectorInput(self.photo, scale, quarter_turns, border=BORDERED_BORDER)

    def _subject(self, candidates: list[Candidate]) -> Candidate | None:
        """Returns the first, and so the most prominent, candidate that is accepted as a face."""
        return next(filter(self._is_face, candidates), None)

    def _is_face(self, candidate: Candidate) -> bool:
        """Returns whether to accept a candidate as a face.

        There are three ways to be accepted:

        1. It is confident.
        2. It is large and central, however low its confidence, since a poor portrait must still get
           a quality score. This does not hold for candidates from the detailed copy.
        3. A close-up confirms it. But a candidate from an enlarged detailed copy gets no close-up
           if its confidence is below ``confirming_confidence``, and is rejected at once.
        """
        if self._is_confident(candidate):
            return True
        seen_in = candidate.seen_in
        # Only the detailed and the bordered copy can have a larger scale than the first copy.
        from_detailed_copy = seen_in.scale > self.first_input.scale and not seen_in.border
        if from_detailed_copy:
            # A copy that is larger than the photograph itself is already as good as a close-up.
            is_enlarged = seen_in.scale > 1
            if is_enlarged and candidate.confidence < self.detector.confirming_confidence:
                return False
        elif self._is_dominant(candidate):
            return True
        return self._is_confirmed(candidate, Face(candidate.row).quarter_turns)

    def _is_dominant(self, candidate: Candidate) -> bool:
        """Returns whether a candidate is large and central.

        Prominence is size x confidence x nearness to the centre. Divided by the confidence, the
        test reads: size x nearness >= 1/4 of the shorter side.
        """
        least = candidate.confidence * self.short_side / DOMINANT_FACES_ACROSS
        return bool(candidate.prominence >= least)

    def _is_confident(self, candidate: Candidate) -> bool:
        """Returns whether a detection is upright in its copy and has a high confidence."""
        return candidate.confidence >= self.detector.high_confidence and candidate.is_upright

    def _is_likely_face(self, candidate: Candidate) -> bool:
        """Returns whether a detection is upright, and as confident as a confirming close-up."""
        enough = max(self.detector.confirming_confidence, self.detector.threshold)
        return candidate.confidence >= enough and candidate.is_upright

    def _is_confirmed(self, candidate: Candidate, quarter_turns: int) -> bool:
        """Returns whether a close-up, turned this way, shows the detection as an upright face."""
        confidence = self._close_up_confidence(candidate, quarter_turns)
        return confidence >= self.detector.confirming_confidence

    def _close_up_confidence(self, candidate: Candidate, quarter_turns: int) -> float:
        """Returns a detection's confidence in a close-up that is turned this way.

        It is 0 if the close-up shows no upright face there. Each close-up is made only once.
        """
        if quarter_turns not in candidate.close_ups:
            size = max(1, candidate.size)
            close_up = self._close_up_input(
                candidate, CLOSE_UP_REACH * size, CLOSE_UP_FACE / size, quarter_turns
            )
            row = self._find_again(candidate, close_up, size / SAME_FACE_SHIFT_DIVISOR)
            if row is not None and Face(row).quarter_turns == quarter_turns:
                candidate.close_ups[quarter_turns] = Face(row).confidence
            else:
                candidate.close_ups[quarter_turns] = 0
        return candidate.close_ups[quarter_turns]

    def _best_close_up_turns(self, candidate: Candidate) -> int:
        """Returns the rotation, in quarter turns, in which a close-up looks most like a face.

        A confident candidate is upright already, and gets 0 without any close-up.
        """
        if self._is_confident(candidate):
            return 0
        orientations = [0, 1, 2, 3]
        if self._close_up_confidence(candidate, 0) >= self.detector.high_confidence:
            # A detector can give a high confidence to a face that is upside down, but not to one
            # that lies on its side. So the two sideways close-ups can be skipped.
            orientations = [0, UPSIDE_DOWN]
        return max(orientations, key=lambda turns: self._close_up_confidence(candidate, turns))

    def _close_up_input(
        self, candidate: Candidate, reach: float, scale: float, quarter_turns: int
    ) -> DetectorInput:
        """Describes a copy of a candidate's surroundings, with a border if it needs one.

        A face that nearly fills the photograph gets a black border, as detectors need room round
        it. The arguments are those of ``_input_around``.
        """
        close_up = self._input_around(candidate, reach, scale, quarter_turns)
        if candidate.size > self.short_side / TIGHT_FACES_ACROSS:
            return replace(close_up, border=CLOSE_UP_BORDER)
        return close_up

    def _input_around(
        self, candidate: Candidate, reach: float, scale: float, quarter_turns: int
    ) -> DetectorInput:
        """Describes a copy of the square within ``reach`` pixels of a detection's centre."""
        centre = candidate.centre
        left, top = (centre - reach).clip(0).astype(int)
        right, bottom = (centre + reach).clip(0).astype(int)
        return DetectorInput(self.photo, scale, quarter_turns, region=(left, top, right, bottom))

    def _find_again(
        self, candidate: Candidate, detector_input: DetectorInput, max_shift: float
    ) -> np.ndarray | None:
        """Runs the detector on another copy, and returns the row nearest to the candidate.

        It returns ``None`` if no row's centre is within ``max_shift`` of the candidate's centre,
        in both x and y. ``max_shift`` is in the photograph's pixels.
        """
        (rows,) = detect_in([detector_input], self.find)
        # A box's centre is the mean of its two corners. Each shift is a difference of two centres.
        centre_shifts = (rows[:, :2] + rows[:, 2:4] - candidate.row[:2] - candidate.row[2:4]) / 2
        distances = np.abs(centre_shifts).max(1)
        if not (distances < max_shift).any():
            return None
        return rows[distances.argmin()]
