"""Finds the main face of a photograph, by running a face detector at several scales and rotations.

The words used here:

- A *candidate* is a detection that may or may not be a face. It is a row of 15 numbers in the
  photograph's pixels: a box (x1, y1, x2, y2), a confidence, and x and y of five *landmarks* (the
  eyes, the nose and the mouth's corners). Its *size* is the square root of its box's area.
- Its *prominence* is its size x its confidence x its nearness to the centre (from 0 to 1).
- The *subject* is the most prominent candidate that is accepted as a face.
- A *copy* (a ``DetectorInput``) is the photograph resized, and perhaps cut, padded with black, or
  turned anticlockwise by 1 to 3 *quarter turns*.
- A *close-up* is a copy of one candidate's surroundings, at the size at which detectors work best.
  Running the detector on it is a second opinion on a doubtful candidate.
- A candidate is *upright* if its landmarks show the head the right way up in the copy that it was
  found in. It is *confident* if it is upright and its confidence reaches the detector's setting
  ``high_confidence``.
- A *fragment* is a false detection on part of a very large face.

One run of a detector misses faces that are very large, very small or turned. So further copies are
searched, but only while they could change the answer::

    1. First copy: the whole photograph, shrunk to at most the detector's max_side pixels.
       |
       |-- no confident, mid-sized face? -------> 2. Bordered copy: small, with a black border.
       |                                             It shows a face that fills the frame.
       |-- no confident subject? ---------------> 3. Steps 1 and 2 in other quarter turns. A turned
       |                                             face must be clearly better to win.
       |-- no subject, or one that a tiny ------> 4. Detailed copy: several times larger. It shows
       |   face could outrank?                       small faces. If the subject seems to be turned,
       |                                             this copy is searched again, turned to suit.
       |-- every face is wanted? ---------------> 5. The detailed copy, if step 4 was skipped.
       |                                             It never changes the subject.
       |-- face small in a shrunk copy? --------> 6. A closer copy of it, for exact landmarks.
       v
    The subject, and then the other faces.

An ordinary photograph takes step 1 alone. If several copies show the same face, the earliest
detection is kept, unless ``FaceSearch._replaces`` finds a reason to prefer a later one.

A detector with the setting ``quick`` takes three shortcuts, which are in the module ``shortcuts``:

- Step 0 is a glance at a very small copy. If that shows a clear portrait, steps 1 to 4 are skipped.
- If there is no subject yet, step 3 may skip the turns in which a rough scan finds no face.
- Step 4 scans a smaller copy in place of the detailed one.

Glances cost so little that such a detector also takes turned ones in step 3 if its subject is small
or near the edge, however confident. They may show a large, turned face, which is then the subject.

The module ``checks`` decides whether a single candidate is a face.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import compress

import numpy as np

from fiqa_lab.core.detection.candidates import Candidate, by_prominence, ranked_candidates
from fiqa_lab.core.detection.checks import (
    SAME_FACE_SHIFT_DIVISOR,
    CandidateChecks,
    SearchableDetector,
    first_input_of,
)
from fiqa_lab.core.detection.face import MAX_FACES, NO_FACES, Face
from fiqa_lab.core.detection.inputs import DetectorInput, detect_in
from fiqa_lab.core.detection.shortcuts import Shortcuts, glance_input
from fiqa_lab.core.media.photo import Photo

# The bordered copy (step 2).
USUAL_FACES_ACROSS = 5  # a face of a usual size is at least 1/5 of the photograph's shorter side
LARGE_FACE = 320  # pixels in a copy; a larger face gets inexact landmarks, or is found as fragments

# Turned photographs (step 3).
TURN_PROMINENCE_RATIO = 2  # a turned face loses to one that is over this many times as prominent
TURN_MARGIN = 0.6  # by how much a turned face's ``_log_odds`` must exceed its rival's
CONFIDENCE_LIMITS = (1e-4, 1 - 1e-5)  # confidences are clipped to these, to keep log odds finite

# The detailed copy (steps 4 and 5).
SMALLEST_FACE_SHARE = 60 / 4000  # it should show a face of 60 pixels in a photograph 4,000 long
DETAILED_MIN_ZOOM = 3  # its longer side should be at least this many times the detector's max_side
DETAILED_MAX_SCALE = 2  # but the photograph is enlarged at most this many times

# Exact landmarks (step 6).
SMALL_FACE = 80  # pixels of width in a shrunk copy; a narrower face gets coarse landmarks
SMALL_GLANCED_FACE = 40  # the same for the subject of a glance, which is a clear face
REFINED_FACE = 100  # pixels of width in the closer copy
REFINED_REACH = 1.3  # that copy extends this many face widths to each side of the face's centre

# Two boxes "on the same spot": they overlap so much that they can be only one face.
FRAGMENT_RATIO = 1.6  # a box that is this many times smaller may be a fragment of the other's face
LANDMARK_SHIFT_DIVISOR = 25  # landmarks disagree if they differ by over 1/25 of the face's size

# Following a face through a video.
FOLLOWED_FACE = 88  # pixels; the face's size in the copy around its expected place
FOLLOWED_MAX_SCALE = 2  # the frame is enlarged at most this many times
FOLLOWED_REACH = 0.95  # that copy extends this many face sizes to each side of the expected centre
FOLLOWED_MAX_SHIFT = 0.6  # the face must be found within this many face sizes of that centre


def first_detections(
    detector: SearchableDetector, photos: Sequence[Photo], device: str
) -> list[np.ndarray]:
    """Runs the search's opening step on several photographs in batches, and returns its rows.

    That is step 0 for a quick detector, and step 1 for any other.
    """
    if detector.quick:
        glances = [glance_input(detector, photo) for photo in photos]
        rows_by_photo = detect_in(glances, partial(detector.scan, device=device))
        for photo, rows in zip(photos, rows_by_photo, strict=True):
            photo.glances[detector] = rows
        return rows_by_photo
    inputs = [first_input_of(detector, photo) for photo in photos]
    return detect_in(inputs, partial(detector.find, device=device))


class FaceSearch(CandidateChecks):
    """Finds the faces of one photograph or video frame, by the steps in the module's diagram.

    Args:
        detector: The detector to run on each copy.
        photo: The photograph.
        device: Where the detector runs, such as ``cpu`` or ``cuda:0``.
    """

    def __init__(self, detector: SearchableDetector, photo: Photo, device: str) -> None:
        super().__init__(detector, photo, device)
        self.shortcuts = Shortcuts(detector, photo, device) if detector.quick else None

    def faces(self, first_rows: np.ndarray | None, thorough: bool) -> np.ndarray:
        """Returns the subject and then the other faces, ``[N, 15]``.

        Args:
            first_rows: What ``first_detections`` gave for this photograph, or ``None``.
            thorough: Whether to seek and check all the other faces too. Otherwise they are only
                those that were seen along the way. The subject is the same in both cases.
        """
        if self.shortcuts:  # step 0
            subject = self.shortcuts.subject_at_a_glance(0, first_rows)
            if subject:
                return self._faces_after_glance(subject, thorough)
        if first_rows is None or self.shortcuts:
            candidates = self._detect(self.first_input)
        else:
            candidates = ranked_candidates(first_rows, self.first_input)
        candidates = self._add_frame_filling_face(candidates, quarter_turns=0)  # step 2
        quarter_turns, candidates = self._best_orientation(candidates)  # step 3
        subject = self._subject(candidates)
        if self.shortcuts and subject and quarter_turns:
            # A turned portrait must get the landmarks that it would have got if it were upright.
            glanced = self.shortcuts.subject_at_a_glance(quarter_turns)
            if glanced and glanced.overlaps(subject):
                return self._faces_after_glance(glanced, thorough)
        elif self.shortcuts and subject:
            turned_subject = self.shortcuts.larger_turned_subject(subject)
            if turned_subject:
                return self._faces_after_glance(turned_subject, thorough, bystanders=candidates)

        # Step 4. Suppose that the first copy misses faces under 50 pixels of the photograph. A
        # prominence never exceeds the face's size, so every missed face has a prominence under 50.
        # Looking for those faces is then worthwhile only if the subject's prominence is under 50.
        smallest_visible_face = self.detector.min_face / self.first_input.scale
        needs_detail = subject is None or subject.prominence < smallest_visible_face
        if needs_detail:
            candidates = self._add_small_faces(candidates, quarter_turns)
            subject = self._subject(candidates)
        if subject is None:
            return NO_FACES
        if needs_detail and quarter_turns == 0:
            subject, candidates = self._turn_small_subject(subject, candidates)
        has_every_face = needs_detail and not self.shortcuts
        is_crowd = len(candidates) > MAX_FACES  # which is refused, so further faces are of no use
        if thorough and not (has_every_face or is_crowd):  # step 5
            detailed = self._detailed_input(subject.seen_in.quarter_turns)
            candidates = self._merge(candidates, self._detect(detailed))

        # Step 6 is ``_refined_row``. A search that is not thorough applies it to the subject alone.
        others = [candidate for candidate in candidates if not candidate.overlaps(subject)]
        if thorough:
            return np.stack([self._refined_row(subject), *self._checked_rows(others)])
        other_rows = [
            other.row for other in others if self._is_listed_without_close_up(other, subject)
        ]
        return np.stack([self._refined_row(subject), *other_rows])

    def faces_near(self, expected_rows: Sequence[np.ndarray]) -> np.ndarray:
        """Finds a video's known faces again in this frame, and returns those found, ``[N, 15]``.

        Args:
            expected_rows: Where each face should be now, judging by earlier frames. The detector
                runs only on a small copy around each of these places.
        """
        rows = [NO_FACES]  # an empty array, [0, 15], so that there is always something to join
        for expected_row in expected_rows:
            expected = Candidate(expected_row, self.first_input, prominence=0)
            surroundings = self._close_up_input(
                expected,
                reach=FOLLOWED_REACH * expected.size,
                scale=min(FOLLOWED_MAX_SCALE, FOLLOWED_FACE / expected.size),
                quarter_turns=Face(expected_row).quarter_turns,
            )
            row = self._find_again(expected, surroundings, FOLLOWED_MAX_SHIFT * expected.size)
            if row is not None:
                rows.append(row[None])
        return self.union(NO_FACES, np.concatenate(rows))  # drops any face that was found twice

    def new_faces(
        self, known_rows: np.ndarray, quarter_turns: int, seek_frame_filling: bool
    ) -> np.ndarray:
        """Returns the faces in the first copy, ``[N, 15]``, that overlap none of ``known_rows``.

        Args:
            known_rows: The faces that were found in this frame already.
            quarter_turns: How the frame must be turned to be upright.
            seek_frame_filling: Whether to seek a face that fills the frame too (step 2), which is
                done only if no face is known.
        """
        candidates = self._detect(first_input_of(self.detector, self.photo, quarter_turns))
        if seek_frame_filling and len(known_rows) == 0:
            candidates = self._add_frame_filling_face(candidates, quarter_turns)
        known = ranked_candidates(known_rows, self.first_input)
        rows = [NO_FACES]
        for candidate in candidates:
            if not any(map(candidate.overlaps, known)) and self._is_face(candidate):
                rows.append(self._refined_row(candidate))
        return np.vstack(rows)

    def union(self, known_rows: np.ndarray, new_rows: np.ndarray) -> np.ndarray:
        """Returns both sets of faces, the most prominent first, keeping one face on each spot.

        Where a known face and a new one overlap, the known one stays.
        """
        known = ranked_candidates(known_rows, self.first_input)
        new = ranked_candidates(new_rows, self.first_input)
        kept: list[Candidate] = []
        for candidate in known + new:
            if not any(map(candidate.overlaps, kept)):
                kept.append(candidate)
        return np.vstack([NO_FACES, *(face.row for face in by_prominence(kept))])

    def others(self, subject_row: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Returns those of the faces, ``[N, 15]``, that are not on the subject's spot."""
        subject = Candidate(subject_row, self.first_input, prominence=0)
        faces = ranked_candidates(rows, self.first_input)
        return np.vstack([NO_FACES, *(face.row for face in faces if not face.overlaps(subject))])

    # The steps of the search.

    def _faces_after_glance(
        self, subject: Candidate, thorough: bool, bystanders: Sequence[Candidate] = ()
    ) -> np.ndarray:
        """Step 0: returns the subject that a glance found, and then any other faces.

        ``bystanders`` are candidates that were found already, with the photograph in another turn.
        """
        candidates = list(bystanders)
        if thorough:
            quarter_turns = subject.seen_in.quarter_turns
            large = self._detect(first_input_of(self.detector, self.photo, quarter_turns))
            small = self._detect(self._detailed_input(quarter_turns))
            candidates = self._merge(candidates, large + small)
        others = [candidate for candidate in candidates if not candidate.overlaps(subject)]
        return np.array(
            [self._refined_row(subject, SMALL_GLANCED_FACE), *self._checked_rows(others)]
        )

    def _add_frame_filling_face(
        self, candidates: list[Candidate], quarter_turns: int
    ) -> list[Candidate]:
        """Step 2: adds the bordered copy's candidates, unless the best so far is clearly a face."""
        candidates = self._merge([], candidates)  # merging into an empty list drops the duplicates
        if candidates and self._is_clear_usual_face(candidates[0], quarter_turns):
            return candidates
        return self._merge(candidates, self._detect(self._bordered_input(quarter_turns)))

    def _best_orientation(self, candidates: list[Candidate]) -> tuple[int, list[Candidate]]:
        """Step 3: returns the quarter turns that make the photograph upright, and its candidates.

        Args:
            candidates: What steps 1 and 2 found in the photograph as it came.
        """
        best_subject = self._subject(candidates)
        best_orientation = (0, candidates)
        for quarter_turns in self._turns_to_try(best_subject):
            turned = self._detect(first_input_of(self.detector, self.photo, quarter_turns))
            turned = self._add_frame_filling_face(turned, quarter_turns)
            turned_subject = self._subject(turned)
            if turned_subject and self._turned_face_wins(turned_subject, best_subject):
                best_subject = turned_subject
                best_orientation = (quarter_turns, turned)
                if self._is_confident(turned_subject):
                    break
        return best_orientation

    def _turns_to_try(self, subject: Candidate | None) -> Iterable[int]:
        """Returns the quarter turns in which the whole photograph is worth searching again.

        - If the subject is confident, or its best close-up is unturned and confirms it: none.
        - If its best close-up is a turned one and confirms it: only that close-up's rotation.
        - If there is no subject, or its best close-up does not confirm it: all three.
        """
        if subject is None:
            if self.shortcuts:
                return filter(self.shortcuts.may_show_face_when_turned, [1, 2, 3])
            return [1, 2, 3]
        if self._is_confident(subject):
            return []
        quarter_turns = self._best_close_up_turns(subject)
        if self._is_confirmed(subject, quarter_turns):
            return [quarter_turns] if quarter_turns else []
        return [1, 2, 3]

    def _add_small_faces(self, candidates: list[Candidate], quarter_turns: int) -> list[Candidate]:
        """Step 4: adds the candidates of the detailed copy, or the faces that a scan finds."""
        detailed = self._detailed_input(quarter_turns)
        if self.shortcuts:
            return self._merge(candidates, self.shortcuts.small_faces(detailed))
        return self._merge(candidates, self._detect(detailed))

    def _detailed_input(self, quarter_turns: int) -> DetectorInput:
        """Describes the detailed copy, of steps 4 and 5."""
        # The wanted longer side of the copy. At the second of these lengths, the smallest face that
        # should show is ``min_face`` pixels large, which is just enough for the detector.
        side = max(
            DETAILED_MIN_ZOOM * self.detector.max_side,
            self.detector.min_face / SMALLEST_FACE_SHARE,
        )
        scale = min(DETAILED_MAX_SCALE, side / self.long_side)
        return DetectorInput(self.photo, scale, quarter_turns)

    def _turn_small_subject(
        self, subject: Candidate, candidates: list[Candidate]
    ) -> tuple[Candidate, list[Candidate]]:
        """Step 4: checks whether a photograph with only small or faint faces is turned.

        Step 3 cannot see small faces. So if a close-up of the subject looks best when turned, the
        detailed copy is searched again, turned that way.

        Returns:
            The turned copy's subject and candidates, if that subject beats the given one. Otherwise
            ``subject`` and ``candidates`` are returned unchanged.
        """
        quarter_turns = self._best_close_up_turns(subject)
        if quarter_turns:
            turned = self._add_small_faces([], quarter_turns)
            turned_subject = self._subject(turned)
            if turned_subject and self._turned_face_wins(turned_subject, subject):
                return turned_subject, turned
        return subject, candidates

    def _checked_rows(self, others: list[Candidate]) -> list[np.ndarray]:
        """Step 5: returns the rows of those candidates beside the subject that are faces.

        If there are too many to be scored, they are all returned at once, without any check.
        """
        if 1 + len(others) > MAX_FACES:
            return [other.row for other in others]
        return [self._refined_row(other) for other in others if self._is_face(other)]

    def _refined_row(self, face: Candidate, least_width: int = SMALL_FACE) -> np.ndarray:
        """Step 6: returns the face's row, detected again at a larger scale if it was seen small.

        Landmarks are coarse if shrinking left the face under ``least_width`` pixels wide. Any other
        face keeps its row, and so does one that is not found again.
        """
        seen_in = face.seen_in
        left, top, right, bottom = face.row[:4]
        lies_sideways = seen_in.quarter_turns % 2 == 1
        width = float(bottom - top if lies_sideways else right - left)
        # A scan's copy stands in for a larger one, so its faces may be enlarged to make up for it.
        max_scale = DETAILED_MAX_SCALE if seen_in.rough else 1
        if seen_in.scale >= max_scale or not 0 < width * seen_in.scale < least_width:
            return face.row
        scale = min(max_scale, REFINED_FACE / width)
        closer = self._input_around(face, REFINED_REACH * width, scale, seen_in.quarter_turns)
        row = self._find_again(face, closer, width / SAME_FACE_SHIFT_DIVISOR)
        return face.row if row is None else row

    # Judging one candidate.

    def _is_clear_usual_face(self, candidate: Candidate, quarter_turns: int) -> bool:
        """Returns whether a detection is clearly a face, and of a usual size.

        It is clearly a face if it is confident, or if a close-up of it reaches ``high_confidence``.
        The size matters because a smaller or a larger box could be a fragment of a face that fills
        the frame.
        """
        smallest = self.short_side / USUAL_FACES_ACROSS
        largest = LARGE_FACE / self.first_input.scale
        if not smallest <= candidate.size <= largest:
            return False
        if self._is_confident(candidate):
            return True
        return self._close_up_confidence(candidate, quarter_turns) >= self.detector.high_confidence

    def _is_listed_without_close_up(self, other: Candidate, subject: Candidate) -> bool:
        """Returns whether a search that is not ``thorough`` lists a candidate beside the subject.

        After such a search the other faces are merely counted, so it spends no close-ups on them.
        It lists two kinds of candidate:

        - Any confident one.
        - One from the first copy that is no more prominent than the subject. (A more prominent one
          has already failed ``_is_face``, or it would be the subject.)
        """
        from_first_copy = other.seen_in.scale == self.first_input.scale
        if from_first_copy and other.prominence <= subject.prominence:
            return True
        return self._is_confident(other)

    # Choosing between two candidates.

    def _merge(self, known: list[Candidate], new: list[Candidate]) -> list[Candidate]:
        """Returns both lists as one, the most prominent first, with one candidate on each spot."""
        candidates = known + new
        boxes = np.array([candidate.box for candidate in candidates]).reshape(-1, 4)
        left, top, right, bottom = boxes.T
        is_kept = np.arange(len(candidates)) < len(known)
        for index, candidate in enumerate(new, len(known)):
            # Only boxes that touch are compared one by one, or a crowd would take minutes.
            touches = (left <= right[index]) & (right >= left[index])
            touches &= (top <= bottom[index]) & (bottom >= top[index])
            near = np.flatnonzero(touches & is_kept)
            rivals = [other for other in near if candidate.overlaps(candidates[other])]
            if all(self._replaces(candidate, candidates[rival]) for rival in rivals):
                is_kept[rivals] = False
                is_kept[index] = True
        return by_prominence(compress(candidates, is_kept))

    def _replaces(self, new: Candidate, old: Candidate) -> bool:
        """Returns whether a new candidate should replace an old one on the same spot.

        - If the new box is much larger, the old one may be a fragment. The new one wins if it is
          accepted as a face. But if the old one is accepted too, the new one's confidence must also
          reach the old one's, or ``confirming_confidence`` if that is lower.
        - If the boxes are of a similar size, the old face may have been too large in its copy to
          get exact landmarks. A new one from a smaller copy then wins if it has a higher confidence
          and clearly different landmarks. If the landmarks agree, there is nothing to correct.
        - Otherwise the new one wins only if it is accepted as a face and the old one is not.
        """
        if new.size > old.size * FRAGMENT_RATIO:
            enough = min(old.confidence, self.detector.confirming_confidence)
            old_gives_way = new.confidence >= enough or not self._is_face(old)
            return old_gives_way and self._is_face(new)
        is_similar_size = new.size >= old.size / FRAGMENT_RATIO
        old_was_too_large = old.size * old.seen_in.scale > LARGE_FACE
        if is_similar_size and old_was_too_large and new.seen_in.scale < old.seen_in.scale:
            landmark_shift = np.abs(new.row[5:] - old.row[5:]).mean()
            landmarks_disagree = bool(landmark_shift > old.size / LANDMARK_SHIFT_DIVISOR)
            return landmarks_disagree and new.confidence > old.confidence
        return not self._is_face(old) and self._is_face(new)

    def _turned_face_wins(self, turned: Candidate, best: Candidate | None) -> bool:
        """Returns whether the subject of a turned copy should replace the best subject so far.

        Most photographs are upright, so the turned face must be clearly the better one. It must be
        upright in its copy, confirmed by a close-up, and at least half as prominent as ``best``. If
        ``best`` is upright too, the turned face also needs clearly higher ``_log_odds``.
        """
        if not (turned.is_upright and self._is_confirmed(turned, turned.seen_in.quarter_turns)):
            return False
        if best is None:
            return True
        if turned.prominence < best.prominence / TURN_PROMINENCE_RATIO:
            return False
        if not best.is_upright:
            return True
        return self._log_odds(turned) > self._log_odds(best) + TURN_MARGIN

    def _log_odds(self, candidate: Candidate) -> float:
        """Returns the evidence that a candidate is a face, from its own copy and from a close-up.

        It is the sum of log(p / (1 - p)) over the two confidences p. Unlike p itself, that tells
        0.99 clearly from 0.999. If the close-up shows no face, the first confidence counts twice.
        """
        close_up = self._close_up_confidence(candidate, candidate.seen_in.quarter_turns)
        confidences = [candidate.confidence, close_up or candidate.confidence]
        p = np.clip(confidences, *CONFIDENCE_LIMITS)
        return float(np.log(p / (1 - p)).sum())
