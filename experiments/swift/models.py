"""The versions of Swift that are compared, and the ways to run all of them on the same images.

A *study* is one run of the command ``eval``, and an *override* is one of its ``key=value`` words.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import fiqa_lab
from experiments.common import RUNS
from fiqa_lab import config

CHECKPOINTS = Path(__file__).parents[2] / "checkpoints"
STUDIES = RUNS / "swift_card"
#: A face is poor if its score is below this percentile of the model's own reference faces.
POOR_PERCENTILE = 10


class Model(NamedTuple):
    """One version of Swift.

    Attributes:
        name: Its heading in the tables. Without a ``checkpoint``, it is a bundled scorer's name.
        checkpoint: A file from ``train model=swift``, or ``None`` for the bundled weights.
    """

    name: str
    checkpoint: Path | None = None

    @classmethod
    def parse(cls, word: str) -> "Model":
        """Returns the model that ``NAME`` or ``NAME=CHECKPOINT`` stands for."""
        name, _, path = word.partition("=")
        return cls(name, Path(path) if path else None)

    @property
    def scorer(self) -> str:
        """Returns the scorer that loads it: the bundled one of its name, or else ``swift``."""
        is_bundled = (CHECKPOINTS / f"{self.name}.ckpt").exists()
        return self.name if is_bundled else "swift"

    @property
    def file(self) -> Path:
        """Returns the path of its weights."""
        return self.checkpoint or CHECKPOINTS / f"{self.name}.ckpt"

    @property
    def overrides(self) -> list[str]:
        """Returns the overrides that select it as the only scorer, with the default detector.

        A checkpoint would otherwise get the detector that it was trained with.
        """
        if not self.checkpoint:
            return [f"scorer={self.scorer}"]
        aligner = config.load("scorer", self.scorer)["native"]
        weights = f"scorer.{self.scorer}.weights={self.checkpoint}"
        return [f"scorer={self.scorer}", weights, f"aligner={aligner}"]


def study_overrides(models: Sequence[Model]) -> list[str]:
    """Returns the overrides that select these models as a study's scorers, under their names."""
    choices = []
    weights = []
    for model in models:
        choices.append(model.name if model.name == model.scorer else f"{model.name}:{model.scorer}")
        if model.checkpoint:
            weights.append(f"scorer.{model.name}.weights={model.checkpoint}")
    return [f"scorer=[{','.join(choices)}]", *weights]


def assess(models: Sequence[Model], images: Sequence[Path | np.ndarray]) -> pd.DataFrame:
    """Returns every model's results for the images, with the default detector.

    The models share their detections through the cache.

    Returns:
        A row for each image, in order. The columns have two levels, so that ``results["score"]``
        has one column for each model. Beside ``score``, ``percentile``, ``status`` and ``reasons``,
        there is ``first_reason``, which is empty if there is no reason.
    """
    results = {}
    for model in models:
        table = fiqa_lab.score(list(images), *model.overrides, cache=True)
        reasons = table["reasons"].fillna("")
        results[model.name] = table[["score", "percentile", "status"]].assign(
            reasons=reasons, first_reason=reasons.str.split(";").str[0]
        )
    return pd.concat(results, axis=1).swaplevel(axis=1)


def found_by_all(results: pd.DataFrame) -> pd.Series:
    """Returns whether every model has a score for each image of the results of ``assess``."""
    return (results["status"] == "ok").all(axis=1)


def study_tables(name: str, *overrides: str) -> dict[str, pd.DataFrame]:
    """Runs a study, and returns its tables by name.

    An earlier study of this name is replaced, as it may be of other weights.
    """
    return fiqa_lab.evaluate(*overrides, out=STUDIES / name, overwrite=True, costs="never").tables
