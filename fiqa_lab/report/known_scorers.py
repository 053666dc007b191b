"""Reads ``known_scorers.yaml``, which holds what reports know about the built-in scorers."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml


@dataclass(frozen=True)
class KnownScorers:
    """Facts about the built-in scorers (face quality methods) that stored results do not hold.

    If a scorer rejects some groups of people more often than others, a report suggests a command
    that trains a fairer model. ``train_command.py`` says how that model is chosen.

    Attributes:
        baseline: The scorer that gives random scores, and so stands for chance.
        style_order: Scorers' names. A name's index in this list decides the colour, dash and marker
            of that scorer's lines in every figure.
        student_model: A model that learns to copy another scorer, which is called its teacher.
        student_backbone: That model's network, if it cannot fine-tune the recogniser's.
        never_teachers: The scorers that cannot rate new images, and so cannot teach.
        retrainable: For each scorer that is trained again and not copied, the model that trains it.
        replacement_model: The model to train in place of a scorer that cannot teach.
    """

    baseline: str
    style_order: list[str]
    student_model: str
    student_backbone: str
    never_teachers: list[str]
    retrainable: dict[str, str]
    replacement_model: str


@cache
def known_scorers() -> KnownScorers:
    """Returns the content of ``known_scorers.yaml``, which is read once."""
    return KnownScorers(**yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes()))
