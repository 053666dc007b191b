"""Scores faces from Python: this holds ``fiqa_lab.score``, and builds the assessor behind it.

An *assessor* finds a face with its *aligner* and gives it a quality score with its *scorer*. A
*calibration* is a file with a quality threshold, by which the assessor accepts or rejects the face.
An *override* is a ``key=value`` word that changes a setting, as on the command line.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fiqa_lab import config
from fiqa_lab.builder.data import input_files
from fiqa_lab.builder.parts import Builder
from fiqa_lab.config import Override
from fiqa_lab.config.options import ScoreOptions
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.detection.face import FaceInPhoto
from fiqa_lab.core.media.arrays import ChannelOrder, checked_order
from fiqa_lab.core.media.sources import log_notes
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.data.inputs import ScoreInputs
from fiqa_lab.errors import UserError
from fiqa_lab.pipeline.isolation import isolated
from fiqa_lab.pipeline.score_run import (
    is_one_cpu_process,
    is_small_job,
    score_inputs,
    scorers_notes,
)
from fiqa_lab.process.machines import may_stay_on_cpu
from fiqa_lab.report.drift import DriftMonitor

#: The settings of the ``score`` command that an assessor takes. ``config.PARTS`` are the aligner,
#: the recogniser and the scorer. ``scorer`` also covers longer keys such as ``scorer.sdd.weights``.
ASSESSOR_SETTINGS = (*config.PARTS, "calibration", "components", "seed")
WARM_UP_SIDE = 64  # pixels, of the blank image on which the face detector is first run


@dataclass(frozen=True)
class _LoadedAssessor:
    """An assessor, with the settings and the hashes of the files that it was built from."""

    assessor: BaseAssessor
    options: ScoreOptions
    file_hashes: dict[Path, str]
    has_light_parts: bool  # whether its networks are quick on a CPU, and need no PyTorch there

    def is_up_to_date(self) -> bool:
        """Returns whether all its files still have the same content."""
        return all(
            path.exists() and sha256(path) == checksum
            for path, checksum in self.file_hashes.items()
        )


#: A cache of one item: the last call's assessor, keyed by the settings that it was built from.
_LAST: dict[object, _LoadedAssessor] = {}


def score(
    images: Any, *overrides: str, order: ChannelOrder = "rgb", **settings: object
) -> pd.DataFrame:
    """Scores the faces in some images, as the ``score`` command does.

    The networks stay in memory, and the next call reuses them if it has the same settings and the
    networks' files have not changed. They are never reused if the environment variable
    ``FIQA_LAB_CONF`` names a folder of your own YAML files. Unlike the command, this caches no
    results on disk unless you pass ``cache=True``.

    Notes, such as on files that were skipped, are logged as warnings of the logger ``fiqa_lab``.
    With a ``calibration``, so is any drift of the images from those that it was made on. If there
    is none, the share rejected is logged beside the calibration's at the level ``INFO``.

    Args:
        images: A folder, a video, or one image: a path, bytes, a binary file, a PIL image or a
            ``uint8`` array. It may also be a list or a Series of those, or a DataFrame that has
            them in a column ``image``.
        overrides: Any of the command's overrides, such as ``"scorer.sdd.weights=model.ckpt"``.
        order: The order of the arrays' channels: ``rgb``, or ``bgr`` for OpenCV's arrays. It has no
            effect on files, bytes and PIL images.
        settings: Overrides whose keys have no dot, such as ``scorer="norm"`` or ``faces="all"``.

    Returns:
        A table with a row for each image, in order, or with ``faces="all"`` for each face. It has
        the same columns as the table that the command writes, such as ``image``, ``status``,
        ``score`` and ``reasons``.

    Raises:
        UserError: If a setting is wrong, or a model's file is missing. An image that cannot be
            read or has no face raises nothing, and its ``status`` says what happened.
    """
    inputs = ScoreInputs.from_images(images, checked_order(order))
    loaded = _last_or_new(_as_overrides(["cache=false", *overrides], settings))
    if loaded.options.save_frames:
        raise UserError("save_frames is the command's. In Python, use Assessor.best_frames.")
    is_small = is_small_job(inputs, loaded.options, loaded.has_light_parts)
    if not is_small and loaded.has_light_parts:  # ``_load`` has left the device open.
        with isolated():
            _choose_device(loaded.options)
    run = score_inputs(
        loaded.assessor, inputs, loaded.options, is_small=is_small, in_users_program=True
    )
    drift = DriftMonitor(loaded.assessor.calibration, loaded.options)
    run.results = drift.watch(loaded.assessor.blue_face_alarm.watch(run.results, inputs.sources))
    table = run.table()
    log_notes(run.notes())
    message = drift.message()
    if message.paragraphs:
        needs_attention = message.has_drifted or message.may_have_drifted
        level = logging.WARNING if needs_attention else logging.INFO
        logging.getLogger("fiqa_lab").log(level, " ".join(message.paragraphs))
    return table


def load_assessor(*words: str, **settings: object) -> BaseAssessor:
    """Returns an assessor on the CPU, built from the ``score`` command's settings.

    Args:
        words: Overrides. The first may instead be the path of a calibration's file.
        settings: Overrides whose keys have no dot.
    """
    # A first word without "=" is a path. So is one with "=", if a file of that name exists.
    if words and ("=" not in words[0] or os.path.exists(words[0])):
        words = (f"calibration={words[0]}", *words[1:])
    overrides = _as_overrides(words, settings)
    for override in overrides:
        if override.key_segments[0] not in ASSESSOR_SETTINGS:
            raise UserError(
                f"An Assessor takes no {override.signed_key}, only a calibration, scorer, "
                "recognizer, aligner, components and seed. For faces and batch_size, see its "
                "stream()."
            )
    assessor = _load([*overrides, Override("trainer.accelerator", "cpu")]).assessor
    log_notes(scorers_notes(assessor))
    return assessor


def _as_overrides(words: Sequence[str], settings: Mapping[str, object]) -> list[Override]:
    """Returns ``key=value`` words and keyword arguments as one list of overrides."""
    keyword_words = [
        f"{key}={'null' if value is None else value}" for key, value in settings.items()
    ]
    return config.parse_overrides([*words, *keyword_words])


def _last_or_new(overrides: list[Override]) -> _LoadedAssessor:
    """Returns the last call's assessor, or a new one if a setting or a file has changed since."""
    # The working folder and these two variables decide where the networks' files are looked for.
    key = (*overrides, os.getcwd(), os.getenv("FIQA_LAB_WEIGHTS"), os.getenv("FIQA_LAB_CACHE"))
    loaded = _LAST.get(key)
    # FIQA_LAB_CONF holds the user's own YAML files. Those, or the code that they name, may have
    # been edited, which no hash here would show.
    if loaded is None or os.getenv("FIQA_LAB_CONF") or not loaded.is_up_to_date():
        _LAST.clear()
        loaded = _load(overrides)
        _LAST[key] = loaded
    return loaded


def _load(overrides: list[Override]) -> _LoadedAssessor:
    """Builds the assessor that these overrides of ``score`` describe."""
    with isolated():  # leaves the calling program's random state and logging as they were
        checked = config.configure("score", overrides)
        options = checked.options
        assert isinstance(options, ScoreOptions)
        is_cpu_allowed = may_stay_on_cpu(options.trainer)
        if not is_cpu_allowed:  # A GPU that is missing is reported before any network is loaded.
            _choose_device(options)
        builder = Builder(checked.cfg)
        assessor = builder.assessor(options.calibration, options.components)
        has_light_parts = builder.has_only_light_parts()
        if is_cpu_allowed and not has_light_parts:
            _choose_device(options)
        if (is_cpu_allowed and has_light_parts) or is_one_cpu_process(options):
            _warm_up(assessor)
    files = [*builder.loaded_files, *input_files(checked.cfg)]
    file_hashes = {path: sha256(path) for path in files}
    return _LoadedAssessor(assessor, options, file_hashes, has_light_parts)


def _choose_device(options: ScoreOptions) -> None:
    """Changes the options to the CPU, and logs why, if they would take a GPU that is unusable."""
    from fiqa_lab.process.devices import choose_accelerator  # which imports PyTorch

    gpu_note = choose_accelerator(options.trainer)
    if gpu_note:
        log_notes([gpu_note])


def _warm_up(assessor: BaseAssessor) -> None:
    """Runs the networks once, so that the first real call is as quick as the others.

    The first use is slow because it opens a network in onnxruntime, and may have to convert it.
    The face detector is
    always run, and the scorer only if it is marked ``thread_safe``.
    """
    assessor.aligner.detector([np.zeros((WARM_UP_SIDE, WARM_UP_SIDE, 3), np.uint8)])
    scorer = assessor.scorer
    if scorer.thread_safe:
        noise = np.random.default_rng(0).integers(
            256, size=(scorer.size, scorer.size, 3), dtype=np.uint8
        )
        placeholder_face = FaceInPhoto(name="", digest=b"")
        scorer.outputs_for_crops(noise[None], [placeholder_face])
