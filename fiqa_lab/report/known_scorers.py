"""Reads ``known_scorers.yaml``, which holds what reports know about the built-in scorers."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml


@dataclass(frozen=True)
class KnownScorers:
    """Facts about the built-in scorers (quality methods) that a study's tables do not hold.

    Attributes:
        baseline: The scorer that stands for chance.
        style_order: The scorers that have a fixed look in figures. The position decides the look.
        student_model: The trainable model that learns to copy another scorer, its teacher.
        never_teachers: The scorers that a report never proposes as that model's teacher.
        retrainable: The scorers that the model of the same name can train again.
        replacement_model: The model to train in place of any other scorer.
    """

    baseline: str
    style_order: list[str]
    student_model: str
    never_teachers: list[str]
    retrainable: list[str]
    replacement_model: str


@cache
def known_scorers() -> KnownScorers:
    """Returns the content of ``known_scorers.yaml``, which is read once."""
    return KnownScorers(**yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes()))
