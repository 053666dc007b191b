"""Reads ``known_scorers.yaml``, which holds what reports know about the built-in scorers."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml


@dataclass(frozen=True)
class KnownScorers:
    """Facts about the built-in scorers (face quality methods) that stored results do not hold.

    The last four decide what a report advises if a scorer rejects some groups of people more often
    than others. The advice is a command that trains a fairer model.

    Attributes:
        baseline: The scorer that gives random scores, and so stands for chance.
        style_order: The scorers that have a fixed line style in figures, decided by their position.
        student_model: The model to train in place of a scorer that needs a face recognition
            network. It learns to copy that scorer, which is called its teacher.
        never_teachers: The scorers that are never proposed as that model's teacher.
        retrainable: The scorers that can be trained again, with ``train model=NAME``.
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
