"""The summary that the ``score`` command prints."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from fiqa_lab.core.advice import DEFAULT_ADVICE
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.detection.face import CROWD_ADVICE, TOO_MANY_FACES

#: With this many faces or more, it is suspicious if they all have the same score.
MANY_FACES = 10


class ScoreSummary:
    """Counts results as they are written, so that none has to be kept.

    Attributes:
        statuses: The number of results with each status, such as ``ok`` or ``no_face``.
        first_reasons: How often each fault, such as blur, was a result's first reason. Accepted
            results are not counted.
        accepted: The number of faces that were accepted.
        rule_breakers: The number of faces that broke any of the calibration's rules.
        broken_rules: The number of faces that broke each rule.
        with_several_faces: The number of photographs that show more than one face.
        turned: The number of faces that were sideways or upside down.
    """

    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self.first_reasons: Counter[str] = Counter()
        self.accepted = 0
        self.rule_breakers = 0
        self.broken_rules: Counter[str] = Counter()
        self.with_several_faces = 0
        self.turned = 0
        # ``show`` warns if all scores are equal. To tell that, at most two need to be kept.
        self._distinct_scores: set[float] = set()

    def add(self, result: Assessment) -> None:
        """Counts one result."""
        self.statuses[result.status] += 1
        if result.accept:
            self.accepted += 1
        elif result.reasons:
            self.first_reasons[result.reasons[0]] += 1
        if result.broken_rules:
            self.rule_breakers += 1
            self.broken_rules.update(result.broken_rules)
        is_photographs_first_row = result.frame is None and not result.face
        if is_photographs_first_row and (result.face_count or 0) > 1:
            self.with_several_faces += 1
        if result.turned:
            self.turned += 1
        if result.score is not None and len(self._distinct_scores) < 2:
            self._distinct_scores.add(result.score)

    def show(self, out: Path, has_threshold: bool, rules: Mapping[str, float]) -> None:
        """Prints the counts.

        Args:
            out: The file to which the results were written.
            has_threshold: Whether a quality threshold accepted or rejected each face.
            rules: The limit of each rule that a face also had to keep.
        """
        counts = ", ".join(f"{count:,} {status}" for status, count in self.statuses.most_common())
        print(f"Wrote {out}: {counts}. Higher is better.")
        if self.statuses["ok"] >= MANY_FACES and len(self._distinct_scores) == 1:
            print("Every face has the same score: check the images and the scorer's weights.")
        if self.statuses[TOO_MANY_FACES]:
            print(CROWD_ADVICE)
        if self.turned:
            print(f"Sideways or upside down, and scored upright: {self.turned:,}.")
        if self.with_several_faces:
            print(f"Photographs with more than one face: {self.with_several_faces:,}.")
        if has_threshold:
            print(f"Accepted: {self.accepted:,} of {self.statuses.total():,}.")
        if rules:
            print(f"Rejected for breaking one or more rules: {self.rule_breakers:,}.")
            for rule, count in self.broken_rules.most_common():
                print(f"{count:>7,} {rule}={rules[rule]:g}")
        if self.first_reasons:
            print(f"First reasons{' of those rejected' if has_threshold else ''}:")
            for reason, count in self.first_reasons.most_common():
                print(f"{count:>7,} {reason:<15}{DEFAULT_ADVICE[reason]}")
