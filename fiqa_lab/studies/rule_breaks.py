"""Finds which images of a data set break a gate's rules, for ``calibrate`` and ``eval``.

The rules are applied by the same function that a gate in service uses, ``core.rules.broken_rules``.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fiqa_lab.core.rules import Rules, broken_rules

if TYPE_CHECKING:  # Reading a stored study must not import PyTorch.
    from fiqa_lab.core.aligner import Aligner
    from fiqa_lab.pipeline.pipeline import Pipeline
    from fiqa_lab.scorers.scorer import Scorer


class RuleBreaks(NamedTuple):
    """Which rules each image breaks. Both arrays hold text, which is empty if it breaks none.

    Attributes:
        names: The rules, as in ``"max_faces;max_roll"``, ``[images]``.
        first_reasons: The reason that the first of them gives, such as ``several_faces``.
    """

    names: np.ndarray
    first_reasons: np.ndarray

    @classmethod
    def of_log(cls, names: np.ndarray, reasons: np.ndarray | None) -> RuleBreaks:
        """Returns the breaks in a gate's log, whose ``reasons`` start with those of the rules."""
        first = "" if reasons is None else np.array([each.partition(";")[0] for each in reasons])
        return cls(names, np.where(names != "", first, "").astype(object))

    @property
    def any_rule(self) -> np.ndarray:
        """Marks the images that break a rule."""
        return self.names != ""


class RuleCheck(NamedTuple):
    """A gate's rules, with the scorer that measures the components that they limit, if any."""

    rules: Rules
    components: Scorer | None = None

    def request(self, pipeline: Pipeline, aligner: Aligner) -> Callable[[], RuleBreaks]:
        """Asks a pipeline for what the rules need, and returns a function to call after its run."""
        detection = pipeline.detect(aligner)
        scenes = pipeline.scenes(aligner, self.rules)
        outputs = self.components.output_names if self.components else ()
        read_components = pipeline.score(self.components, aligner) if self.components else dict

        def read() -> RuleBreaks:
            columns = dict(zip(outputs, read_components().values(), strict=True))
            status = detection.status()
            names = np.full(len(status), "", object)
            first_reasons = names.copy()
            for row in np.flatnonzero(status == "ok").tolist():
                components = {name: scores.values[row] for name, scores in columns.items()}
                face = detection.faces(row)[0]
                broken = broken_rules(self.rules, face, scenes.scene(row), components)
                names[row] = ";".join(broken)
                first_reasons[row] = next(iter(broken.values()), "")
            return RuleBreaks(names, first_reasons)

        return read
