"""Builds an assessor inside a user's program, for ``Assessor.load`` and ``fiqa_lab.score``.

An *assessor* finds a face with its *aligner* and gives it a quality score with its *scorer*. A
*calibration* is a file with a quality threshold, by which the assessor accepts or rejects the face.
An *override* is a ``key=value`` word that changes a setting of the command ``score``.

With the default scorer, and its networks in the cache, this imports neither PyTorch nor pandas.
"""

import os
from typing import NamedTuple

import numpy as np

from fiqa_lab import config
from fiqa_lab.builder.parts import Builder
from fiqa_lab.config import Override
from fiqa_lab.config.keywords import as_overrides
from fiqa_lab.config.options import ScoreOptions
from fiqa_lab.core.assessor import BaseAssessor
from fiqa_lab.core.detection.face import FaceInPhoto
from fiqa_lab.core.media.sources import log_notes
from fiqa_lab.errors import UserError
from fiqa_lab.pipeline.isolation import isolated
from fiqa_lab.process.machines import has_nothing_to_choose, is_one_cpu_process, may_stay_on_cpu
from fiqa_lab.scorers.scorer import notes_of

#: The settings of the ``score`` command that an assessor takes. ``config.PARTS`` are the aligner,
#: the recogniser and the scorer. ``scorer`` also covers longer keys such as ``scorer.sdd.weights``.
ASSESSOR_SETTINGS = (*config.PARTS, "calibration", "components", "seed")
WARM_UP_SIDE = 64  # pixels, of the blank image on which the face detector is first run


class BuiltAssessor(NamedTuple):
    """An assessor, with what it was built from.

    Attributes:
        assessor: Finds, scores and judges the faces.
        options: The settings of ``score``.
        builder: Holds the config, and lists the files that the networks were loaded from.
        has_light_parts: Whether its networks are quick on a CPU, and need no PyTorch there.
    """

    assessor: BaseAssessor
    options: ScoreOptions
    builder: Builder
    has_light_parts: bool


def load_assessor(*words: str, **settings: object) -> BaseAssessor:
    """Returns an assessor on the CPU, built from the ``score`` command's settings.

    Args:
        words: Overrides. The first may instead be the path of a calibration's file.
        settings: Overrides whose keys have no dot.
    """
    # A first word without "=" is a path. So is one with "=", if a file of that name exists.
    if words and ("=" not in words[0] or os.path.exists(words[0])):
        words = (f"calibration={words[0]}", *words[1:])
    overrides = as_overrides(words, settings)
    for override in overrides:
        if override.key_segments[0] not in ASSESSOR_SETTINGS:
            raise UserError(
                f"An Assessor takes no {override.signed_key}, only a calibration, scorer, "
                "recognizer, aligner, components and seed. For faces and batch_size, see its "
                "stream()."
            )
    assessor = build_assessor([*overrides, Override("trainer.accelerator", "cpu")]).assessor
    log_notes(notes_of(assessor.scorer, assessor.components))
    return assessor


def build_assessor(overrides: list[Override]) -> BuiltAssessor:
    """Builds the assessor that these overrides of ``score`` describe.

    If its parts are light and the settings allow the CPU, no GPU is looked for. The caller must
    then call ``choose_device_and_log`` before a large job.
    """
    with isolated():  # leaves the calling program's random state and logging as they were
        checked = config.configure("score", overrides)
        options = checked.options
        assert isinstance(options, ScoreOptions)
        is_cpu_allowed = may_stay_on_cpu(options.trainer)
        if not is_cpu_allowed:  # A GPU that is missing is reported before any network is loaded.
            choose_device_and_log(options)
        builder = Builder(checked.cfg)
        assessor = builder.assessor(options.calibration, options.components)
        has_light_parts = builder.has_only_light_parts()
        if is_cpu_allowed and not has_light_parts:
            choose_device_and_log(options)
        if (is_cpu_allowed and has_light_parts) or is_one_cpu_process(options.trainer):
            _warm_up(assessor)
    return BuiltAssessor(assessor, options, builder, has_light_parts)


def choose_device_and_log(options: ScoreOptions) -> None:
    """Changes the options to the CPU, and logs why, if they would take a GPU that is unusable."""
    if has_nothing_to_choose(options.trainer):
        return
    from fiqa_lab.process.devices import choose_accelerator  # which imports PyTorch

    gpu_note = choose_accelerator(options.trainer)
    if gpu_note:
        log_notes([gpu_note])


def _warm_up(assessor: BaseAssessor) -> None:
    """Runs the networks once, so that the first real call is as quick as the others.

    The first use is slow because it opens a network in onnxruntime, and may have to convert it.
    The face detector is always run, and the scorer only if it is marked ``thread_safe``.
    """
    assessor.aligner.detector([np.zeros((WARM_UP_SIDE, WARM_UP_SIDE, 3), np.uint8)])
    scorer = assessor.scorer
    if scorer.thread_safe:
        noise = np.random.default_rng(0).integers(
            256, size=(scorer.size, scorer.size, 3), dtype=np.uint8
        )
        placeholder_face = FaceInPhoto(name="", digest=b"")
        scorer.outputs_for_crops(noise[None], [placeholder_face])
