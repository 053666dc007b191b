"""Reads ``known_scorers.yaml``, which holds what reports know about the built-in scorers."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml


@dataclass(frozen=True)
class KnownScorers:
    """Facts about the built-in scorers (face quality methods) that stored results do not hold.

    If a scorer rejects some groups of people more often than others, a report suggests a command
    that trains a fairer model. The first of these rules that applies chooses the model:

    1. For a scorer that uses a face recognition network, and is not in ``never_teachers``, it is
       ``student_model``.
    2. For a scorer in ``retrainable``, it is that same scorer.
    3. Otherwise it is ``replacement_model``.

    Attributes:
        baseline: The scorer that gives random scores, and so stands for chance.
        style_order: Scorers' names. A name's index in this list decides the colour, dash and marker
            of that scorer's lines in every figure.
        student_model: A model that learns to copy another scorer, which is called its teacher.
        never_teachers: The scorers that are never proposed as a teacher.
        retrainable: The scorers that can be trained again, with ``train model=NAME``.
        replacement_model: The model to train if neither rule 1 nor rule 2 applies.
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
