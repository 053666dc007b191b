"""Scoring from Python."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
from pytorch_lightning.utilities import rank_zero

from fiqa_lab import config
from fiqa_lab.checks import check
from fiqa_lab.pipeline.inputs import from_objects
from fiqa_lab.pipeline.scoring import best_of_each_folder, score_images

_TURN = threading.Lock()


@contextmanager
def _alone() -> Iterator[None]:
    """Calls take turns, as Hydra and Lightning keep global state, and Lightning stays quiet."""
    caller, logger = threading.get_ident(), logging.getLogger(rank_zero.__name__)

    def from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != caller

    with _TURN, warnings.catch_warnings(action="ignore"):
        logger.addFilter(from_elsewhere)
        try:
            yield
        finally:
            logger.removeFilter(from_elsewhere)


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
    words = [config.prepare(word) for word in ("cache=false", *overrides, *pairs)]
    with _alone():
        cfg = config.compose("score", words)
        check(cfg, words)
        table = score_images(from_objects(images), cfg).table
    return best_of_each_folder(table) if cfg.best else table
