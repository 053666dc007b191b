"""``fiqa_lab.score``, and the loading of an ``Assessor``."""

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from fiqa_lab import config
from fiqa_lab.builder.data import input_files
from fiqa_lab.builder.parts import Builder
from fiqa_lab.chatter import only_users_warnings
from fiqa_lab.config import checks
from fiqa_lab.config.options import ScoreOptions
from fiqa_lab.config.overrides import prepared
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.detection.face import FaceInPhoto
from fiqa_lab.core.media.sources import ImageSource, log_notes
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.data.inputs import ScoreInputs
from fiqa_lab.devices import choose_accelerator
from fiqa_lab.errors import UserError
from fiqa_lab.pipeline.scoring import ScoringPass, best_of_each_folder, score_table, scorers_notes
from fiqa_lab.pipeline.videos import with_videos
from fiqa_lab.scorers.scorer import Scorer

Loaded = tuple[BaseAssessor, ScoreOptions, dict[Path, str]]  # and the hashes of the files behind it
_LAST: dict[object, Loaded] = {}
_TURN = threading.Lock()


def score(images: Any, *overrides: str, **settings: Any) -> pd.DataFrame:
    """Scores faces as ``python -m fiqa_lab score`` does, and returns its table.

    Args:
        images: A folder, a video, or whatever ``Assessor.assess`` takes, or a list of those.
            The list may be a Series, or the column ``image`` of a table.
        overrides: Any of the command's overrides, such as ``"scorer.sdd.weights=model.ckpt"``.
        settings: The same for keys without a dot, such as ``scorer="norm"`` or ``faces="all"``.
            Nothing is kept on disk unless ``cache=True``.

    Raises:
        UserError: With the cause and the remedy. An image that fails only gets a status.
    """
    inputs = ScoreInputs.of(images)
    assessor, options = _last_or_load(_words(["cache=false", *overrides], settings))
    if options.save_frames:
        raise UserError("save_frames is the command's. In Python, use Assessor.best_frames.")
    log_notes(inputs.dataset.notes)
    every_face, stills = options.faces == "all", inputs.stills
    assert isinstance(assessor.scorer, Scorer) and stills.read
    live = not options.cache and _one_processor(options) and assessor.scorer.needs_pixels
    if live or not len(stills):
        frames = (ImageSource(name, partial(stills.read, name)) for name in stills.images["image"])
        results = assessor.stream(frames, options.faces, options.batch_size)
    else:
        with _framework():
            scored = ScoringPass(assessor, stills, options, every_face)
        results = scored.assessments()
        log_notes(scored.notes)
    results = with_videos(results, inputs, assessor, options)
    table = score_table(assessor, results, every_face, bool(inputs.videos))
    log_notes(scorers_notes(assessor))
    return best_of_each_folder(table, inputs.videos) if options.best else table


def load_assessor(*words: Any, **settings: Any) -> BaseAssessor:
    overrides = list(map(os.fspath, words))
    if overrides and ("=" not in overrides[0] or os.path.exists(overrides[0])):
        overrides[0] = f"calibration={overrides[0]}"
    for key in (*settings, *(override.partition("=")[0] for override in overrides)):
        if key.lstrip("+").partition(".")[0] not in (
            *config.PARTS,
            "calibration",
            "components",
            "seed",
        ):
            raise UserError(
                f"An Assessor takes no {key}, only a calibration, scorer, recognizer, aligner, "
                "components and seed. For faces and batch_size, see its stream()."
            )
    # An assessor runs on the CPU, so no GPU is looked at.
    assessor = _load([*_words(overrides, settings), "trainer.accelerator=cpu"])[0]
    log_notes(scorers_notes(assessor))
    return assessor


def _words(overrides: Sequence[str], settings: dict[str, Any]) -> list[str]:
    return [*overrides, *(f"{k}={'null' if v is None else v}" for k, v in settings.items())]


def _last_or_load(words: list[str]) -> tuple[BaseAssessor, ScoreOptions]:
    """The last call's networks serve again, unless a setting or a file behind them has changed."""
    key = (*words, os.getcwd(), os.getenv("FIQA_LAB_WEIGHTS"), os.getenv("FIQA_LAB_CACHE"))
    loaded = None if os.getenv("FIQA_LAB_CONF") else _LAST.get(key)
    if not (loaded and all(path.exists() and sha256(path) == h for path, h in loaded[2].items())):
        _LAST.clear()
        loaded = _LAST[key] = _load(words)
    return loaded[:2]


def _load(words: list[str]) -> Loaded:
    with _framework():
        cfg = config.compose("score", overrides := prepared(words))
        checks.check("score", cfg, overrides)
        options, builder = checks.options(ScoreOptions, cfg), Builder(cfg)
        if note := choose_accelerator(options.trainer):
            log_notes([note])
        assessor = builder.assessor(options.calibration, options.components)
        if _one_processor(options):
            _warm_up(assessor)
    return assessor, options, {path: sha256(path) for path in (*builder.files, *input_files(cfg))}


def _warm_up(assessor: BaseAssessor) -> None:
    """Networks are converted on first use, which must not fall to a call that others wait for."""
    size, scorer = assessor.scorer.size, assessor.scorer
    assessor.aligner.detector([np.zeros((64, 64, 3), "u1")])
    noise = np.random.default_rng(0).integers(256, size=(size, size, 3), dtype="u1")
    if scorer.thread_safe:
        scorer.outputs_for_crops(noise[None], [FaceInPhoto("", b"")])


def _one_processor(options: ScoreOptions) -> bool:
    """Whether the settings mean this process and its CPU, which need no Trainer."""
    gpu = torch.cuda.is_available() or torch.backends.mps.is_available()
    accelerator, processes = options.trainer["accelerator"], options.trainer["devices"]
    on_cpu = accelerator == "cpu" or (accelerator == "auto" and not gpu)
    return on_cpu and processes == options.trainer["num_nodes"] == 1


@contextmanager
def _framework() -> Iterator[None]:
    """Threads take turns in PyTorch's and Lightning's set-up, which is left as it was.

    Their warnings and Lightning's announcements are dropped. A plug-in's are not.
    """
    caller, logger = (
        threading.get_ident(),
        logging.getLogger("pytorch_lightning.utilities.rank_zero"),
    )

    def from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != caller

    with _TURN, only_users_warnings(), torch.random.fork_rng(devices=[]):
        logger.addFilter(from_elsewhere)
        try:
            yield
        finally:
            logger.removeFilter(from_elsewhere)
