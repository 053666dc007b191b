"""Scoring from Python."""

import logging
import warnings
from typing import Any

import pandas as pd

from fiqa_lab import config
from fiqa_lab.pipeline.inputs import from_objects
from fiqa_lab.pipeline.scoring import best_of_each_folder, score_images


def score(images: Any, *overrides: str, **settings: Any) -> pd.DataFrame:
    """Scores faces as ``python -m fiqa_lab score`` does, and returns its table.

    Args:
        images: A folder, a path, a PIL image or an RGB uint8 array, or a list of the last three.
        overrides: Any of the command's overrides, such as ``"scorer.sdd.weights=model.ckpt"``.
        settings: The same for keys without a dot, such as ``scorer="norm"`` or ``faces="all"``.
            Nothing is kept on disk unless ``cache=True``.

    Raises:
        UserError: With the cause and the remedy. An image that fails only gets a status.
    """
    pairs = (f"{key}={'null' if value is None else value}" for key, value in settings.items())
    words = ["cache=false", *overrides, *pairs]
    cfg = config.compose("score", [config.prepare(word) for word in words])
    quiet_before = logging.root.manager.disable
    logging.disable(logging.INFO)  # Lightning announces its hardware on every call
    try:
        with warnings.catch_warnings(action="ignore"):
            table = score_images(from_objects(images), cfg).table
    finally:
        logging.disable(quiet_before)
    return best_of_each_folder(table) if cfg.best else table
