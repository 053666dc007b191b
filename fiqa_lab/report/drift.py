"""Compares newly scored images with a calibration's, and says in words whether they have drifted.

A calibration is a stored quality threshold, with a summary of the images that it was chosen on.
``metrics/drift.py`` has the tests. The command ``score`` prints these sentences, and
``fiqa_lab.score`` logs them.
"""

import random
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fiqa_lab.config.options import ScoreOptions
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.calibration import Baseline, Calibration
from fiqa_lab.data.likely_people import likely_people
from fiqa_lab.metrics.drift import (
    MIN_EFFECTIVE_SIZE,
    MIN_IMAGES,
    NORMAL_SPREAD,
    Drift,
    effective_size,
    find_drift,
)
from fiqa_lab.report.wording import FAULT_NAMES, join_names

#: What is wrong with an image that has no score, by its status.
FAILURES = {
    "no_face": "no face found",
    "unreadable": "an unreadable file",
    "too_large": "too large a file",
    "too_many_faces": "too many faces",
    "undefined": "a face that cannot be rated",
}
#: A fault is named only if it is the main one of this share of the rejected images.
COMMON_FAULT = 0.1
MOST_FAULTS_NAMED = 3
#: Of more images than this, a random sample is tested. It gives a share to within 0.7 percentage
#: points (at 95% confidence), and a change must be of 2 to count.
MOST_IMAGES_TESTED = 20_000
TOO_FEW = "There are too few images to tell whether they have drifted."
TOO_FEW_PEOPLE = "There may be too few people to tell whether the images have drifted."
DEPENDS_ON_PEOPLE = "No drift was found, but that depends on how many people the images show."
SMALL_CALIBRATION = (
    "The threshold was chosen on too few people to tell whether the images have drifted. To get an "
    "answer, run 'calibrate' on more people."
)
BURST = (
    "Images that follow each other score nearly alike, so they were counted as bursts of pictures "
    "of a few people. To get an answer, score more people's images together."
)


class DriftMessage(NamedTuple):
    """What to tell the user about drift.

    Attributes:
        paragraphs: The text. The first paragraph compares the shares that are rejected.
        has_drifted: Whether the tests found drift.
        may_have_drifted: Whether they would have, had every image counted as another person's.
    """

    paragraphs: list[str]
    has_drifted: bool
    may_have_drifted: bool = False


class _Observation(NamedTuple):
    """An image's name, its score or NaN, the decision, and its main fault if it has one."""

    name: str
    score: float
    is_accepted: bool
    fault: str | None


class _Sample:
    """At most ``MOST_IMAGES_TESTED`` of the observations that it is given, drawn at random.

    Attributes:
        offered: How many observations it has been given.
    """

    def __init__(self, seed: int) -> None:
        self.offered = 0
        self._kept: list[tuple[int, _Observation]] = []
        self._rng = random.Random(f"sample {seed}")

    def add(self, observation: _Observation) -> None:
        """Offers an observation. All that were offered are equally likely to be in the sample."""
        self.offered += 1
        if len(self._kept) < MOST_IMAGES_TESTED:
            self._kept.append((self.offered, observation))
            return
        place = self._rng.randrange(self.offered)
        if place < MOST_IMAGES_TESTED:
            self._kept[place] = self.offered, observation

    def in_order(self) -> list[_Observation]:
        """Returns the sample, in the order in which it was offered."""
        return [observation for _, observation in sorted(self._kept)]


class DriftMonitor:
    """Collects results as they are scored, and compares them with a calibration's images.

    A calibration is made on the most prominent face of each image, so only that face counts here.
    A face in a video counts once in the tests, by one of its frames that is drawn at random.

    Args:
        calibration: The threshold that judged the results. Without one, the monitor does nothing.
        options: The settings of ``score``.
    """

    def __init__(self, calibration: Calibration | None, options: ScoreOptions) -> None:
        self._calibration = calibration
        self._options = options
        self._stills = _Sample(options.seed)
        self._tracks: dict[tuple[str, int], _Observation] = {}
        self._frames_of_track: Counter[tuple[str, int]] = Counter()
        self._counts: Counter[str] = Counter()
        self._rng = random.Random(options.seed)

    def watch(self, results: Iterator[Assessment]) -> Iterator[Assessment]:
        """Passes the results on, and notes each."""
        for result in results:
            if self._calibration:
                self._add(result)
            yield result

    def _add(self, result: Assessment) -> None:
        if result.track is not None:
            track = result.image, result.track
            self._frames_of_track[track] += 1
            # Replacing the kept frame with this chance makes every frame equally likely to stay.
            if self._rng.random() < 1 / self._frames_of_track[track]:
                self._tracks[track] = _observe(result)
        elif result.frame is None and not result.face and result.status != "truncated":
            self._stills.add(_observe(result))
        else:  # It is a further face in a photograph, or a frame that shows nobody.
            return
        self._counts["all"] += 1
        self._counts["rejected"] += not result.accept
        self._counts["failed"] += result.score is None

    def message(self) -> DriftMessage:
        """Returns what to tell the user about the results so far."""
        calibration = self._calibration
        if not (calibration and calibration.baseline and self._counts):
            return DriftMessage([], has_drifted=False)
        threshold = calibration.threshold
        baseline = calibration.baseline.at_threshold(threshold, calibration.reference)
        shares = self._shares_sentence(baseline)
        # A face's best frame is better than a typical photograph of it, so it would mislead.
        tracks = [] if self._options.best else list(self._tracks.values())
        stills = self._stills.in_order()
        if len(stills) < self._stills.offered:  # Videos must not weigh more for that.
            share_kept = len(stills) / self._stills.offered
            draws = random.Random(self._options.seed)
            tracks = [track for track in tracks if draws.random() < share_kept]
        sample = [*stills, *tracks]
        note = ""
        if self._tracks and self._options.best:
            note = " The videos' best frames are not compared."
        elif self._tracks:
            note = " Each face in a video counts as one image."
        if len(stills) < self._stills.offered:
            note += f" The tests and their figures are of {len(sample):,} images, drawn at random."
        if len(sample) < MIN_IMAGES:
            return DriftMessage([f"{shares} {TOO_FEW}{note}"], has_drifted=False)

        scores = np.array([each.score for each in sample])
        accepted = np.array([each.is_accepted for each in sample])
        # A video's faces are grouped like the files of a folder.
        paths = [each.name for each in stills]
        paths += [f"{each.name}/{number}" for number, each in enumerate(tracks)]
        quantiles = np.array(calibration.reference["quantiles"])
        size = effective_size(scores, threshold, likely_people(paths), quantiles.var(), accepted)
        drift = find_drift(scores, accepted, size, baseline, quantiles)
        if drift is None or not drift.is_found:
            # What the tests would say if the paths did not point to people.
            size_apart = effective_size(scores, threshold, [], quantiles.var(), accepted)
            apart = find_drift(scores, accepted, size_apart, baseline, quantiles)
            verdict = "No drift: no change is both statistically significant and large."
            if drift is None:
                verdict = TOO_FEW
                if size_apart < MIN_EFFECTIVE_SIZE:
                    verdict += f" {BURST}"
            if apart and drift is None:
                verdict = f"{TOO_FEW_PEOPLE} {self._assumption(apart)}"
            elif apart and apart.is_found:
                verdict = f"{DEPENDS_ON_PEOPLE} {self._assumption(apart)}"
            elif drift and baseline.effective_size < MIN_EFFECTIVE_SIZE:
                verdict = SMALL_CALIBRATION
            may_have_drifted = bool(apart and apart.is_found)
            return DriftMessage([f"{shares} {verdict}{note}"], False, may_have_drifted)
        opening = (
            "Drift: these images differ from those that the threshold was chosen on, by an amount "
            f"that is statistically significant and large enough to matter.{note}"
        )
        sentences = [opening, *_change_sentences(drift)]
        if _is_worse(drift):
            sentences += _fault_sentences([each for each in sample if not each.is_accepted])
        return DriftMessage([shares, " ".join(sentences), _advice(drift)], has_drifted=True)

    def _assumption(self, apart: Drift) -> str:
        """Returns which images were taken for one person's, and what to do if that is wrong.

        Args:
            apart: What the tests find if every image shows another person.
        """
        guesses = []
        if self._stills.offered:
            guesses.append(
                "the images in one folder, or with names such as ann_1.jpg and ann_2.jpg,"
            )
        if self._tracks and not self._options.best:
            guesses.append("the faces in one video")
        text = (
            f"The tests counted {' and '.join(guesses)} as one person's. If each shows a different "
            f"person, there is {'drift' if apart.is_found else 'no drift'}."
        )
        if not self._stills.offered:
            return f"{text} To get an answer, score more videos together."
        return (
            f"{text} To have them tested as different people, name the folders or files by date "
            "or batch, such as 2027-01-05 or batch_1. Otherwise, score more people together."
        )

    def _shares_sentence(self, baseline: Baseline) -> str:
        """Returns the sentence that sets the share rejected now beside the calibration's."""
        total = self._counts["all"]
        rejected = self._counts["rejected"]
        failed = self._counts["failed"]
        things = "image" if total == 1 else "images"
        if self._tracks and self._stills.offered:
            things = "images and faces in video frames"
        elif self._tracks:
            things = "face in a video frame" if total == 1 else "faces in video frames"
        elif self._options.faces == "all":
            things += ", each judged by its most prominent face"
        text = f"Rejected now: {rejected / total:.1%} of {total:,} {things}."
        before = f"{'about ' if baseline.is_estimate else ''}{baseline.rejected:.1%}"
        if baseline.failed is not None:
            return f"{text} At calibration: {before}."
        text += f" At calibration: {before} of the faces that got a score"
        if 0 < failed < total:
            text += f", against {(rejected - failed) / (total - failed):.1%} of those now"
        return f"{text}."


def _observe(result: Assessment) -> _Observation:
    # A photograph may be too dark to show its face. Its fault is then the darkness.
    first_reason = result.reasons[0] if result.reasons else ""
    fault = FAULT_NAMES.get(first_reason) or FAILURES.get(result.status)
    score = np.nan if result.score is None else result.score
    return _Observation(result.image, score, bool(result.accept), fault)


def _change_sentences(drift: Drift) -> Iterator[str]:
    """Yields a sentence for each figure that has drifted, with its direction and its size."""
    rejected = "The share rejected" if drift.failed else "The share of scored faces rejected"
    for subject, change in (
        (rejected, drift.rejected),
        ("The share without a face or a score", drift.failed),
    ):
        if change and change.has_drifted:
            verb = "rose" if change.now > change.before else "fell"
            yield f"{subject} {verb} from {change.before:.1%} to {change.now:.1%}."
    level = drift.level
    spread = drift.spread
    if level and level.has_drifted:
        verb = "rose" if level.now > level.before else "fell"
        before, now = _told_apart(level.before, level.now)
        text = f"The median score {verb} from {before} to {now}"
        if spread and spread.before:
            deviations = abs(level.now - level.before) / (spread.before / NORMAL_SPREAD)
            text += f", or by about {deviations:.1f} standard deviations"
        yield f"{text}."
    if spread and spread.has_drifted:
        how = "more" if spread.now > spread.before else "less"
        before, now = _told_apart(spread.before, spread.now)
        yield f"The scores vary {how}: the middle 80% of them span {now}, against {before} before."


def _told_apart(before: float, now: float) -> tuple[str, str]:
    """Returns two different numbers as text, with enough decimals for two digits of their gap."""
    decimals = max(0, 1 - int(np.floor(np.log10(abs(now - before)))))
    return f"{before:z.{decimals}f}", f"{now:z.{decimals}f}"


def _is_worse(drift: Drift) -> bool:
    """Returns whether more images are rejected or get no score, or the scores have fallen."""
    shares = filter(None, (drift.rejected, drift.failed))
    if any(change.has_drifted and change.now > change.before for change in shares):
        return True
    return bool(drift.level and drift.level.has_drifted and drift.level.now < drift.level.before)


def _fault_sentences(rejected: list[_Observation]) -> Iterator[str]:
    """Yields a sentence on the rejected images' commonest main faults, if they have any."""
    counts = Counter(each.fault for each in rejected if each.fault)
    common = [
        f"{fault} ({count / len(rejected):.0%} of them)"
        for fault, count in counts.most_common(MOST_FAULTS_NAMED)
        if count >= COMMON_FAULT * len(rejected)
    ]
    if common:
        yield f"What is most often wrong with the rejected images: {join_names(common)}."


def _advice(drift: Drift) -> str:
    """Returns what to do about the drift."""
    if _is_worse(drift):
        return (
            "What to do: look at the rejected images, and check what has changed in the camera, "
            "the light, the upload or the people. Mend that first, as a lower threshold would let "
            "poorer images through. If such images are to stay, run 'calibrate' again on them."
        )
    return (
        "What to do: check what has changed in the camera, the upload or the people. The "
        "calibration's figures may not hold for these images, so if such images are to stay, run "
        "'calibrate' again on them."
    )
