"""Scores faces from Python: this holds ``fiqa_lab.score``.

An *assessor* finds a face with its *aligner* and gives it a quality score with its *scorer*. A
*calibration* is a file with a quality threshold, by which the assessor accepts or rejects the face.
An *override* is a ``key=value`` word that changes a setting, as on the command line.
"""

import logging
from typing import Any

import pandas as pd

from fiqa_lab.api.last_built import LastBuilt
from fiqa_lab.api.score_output import claim_table
from fiqa_lab.builder.assessors import BuiltAssessor, build_assessor, choose_device_and_log
from fiqa_lab.builder.parts import Builder
from fiqa_lab.config import Override
from fiqa_lab.config.keywords import as_overrides
from fiqa_lab.core.media.arrays import ChannelOrder, checked_order
from fiqa_lab.core.media.sources import log_notes
from fiqa_lab.data.inputs import ScoreInputs
from fiqa_lab.data.score_tables import check_suffix, write_chunks
from fiqa_lab.errors import UserError
from fiqa_lab.pipeline.isolation import isolated
from fiqa_lab.pipeline.score_run import in_parts, is_for_the_cpu, score_inputs
from fiqa_lab.report.drift import DriftMonitor


def score(
    images: Any, *overrides: object, order: ChannelOrder = "rgb", **settings: object
) -> pd.DataFrame:
    """Scores the faces in some images, as the ``score`` command does.

    The networks stay in memory, and the next call reuses them if it has the same settings and the
    networks' files have not changed. They are never reused if the environment variable
    ``FIQA_LAB_CONF`` names a folder of your own YAML files. Unlike the command, this caches no
    results on disk unless you pass ``cache=True``, and writes the table only if you pass ``out``,
    as in ``out="scores.parquet"``.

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
        settings: Overrides as keywords, such as ``scorer="norm"`` or ``faces="all"``. A dictionary
            sets the keys below its own, as in ``video={"rate": 5}``.

    Returns:
        A table with a row for each image, in order, or with ``faces="all"`` for each face. It has
        the same columns as the table that the command writes, such as ``image``, ``status``,
        ``score`` and ``reasons``.

    Raises:
        UserError: If a setting is wrong, a model's file is missing, or ``out`` may not be written.
            An image that cannot be read or has no face raises nothing, and its ``status`` says
            what happened.
    """
    inputs = ScoreInputs.from_images(images, checked_order(order))
    if settings.get("out", "") is None:
        del settings["out"]
    all_overrides = as_overrides(["cache=false", *overrides], settings)
    loaded = _LAST.get(all_overrides)
    options = loaded.options
    if options.save_frames:
        raise UserError("save_frames is the command's. In Python, use Assessor.best_frames.")
    if options.contact_sheet:
        raise UserError("contact_sheet is the command's. Use: python -m fiqa_lab score")
    if not any(override.key == "out" for override in all_overrides):
        return _score(loaded, inputs)
    check_suffix(options.out)
    with claim_table(loaded.builder.cfg, inputs, options) as output:
        table = _score(loaded, inputs)
        write_chunks(in_parts(table), output.draft)
        output.publish()
    return table


def _score(loaded: BuiltAssessor, inputs: ScoreInputs) -> pd.DataFrame:
    """Returns the table of scores, and logs any notes and any drift."""
    seeks_gpu = not is_for_the_cpu(loaded.assessor, inputs, loaded.options, loaded.has_light_parts)
    if seeks_gpu and loaded.has_light_parts:  # No GPU was looked for yet.
        with isolated():
            choose_device_and_log(loaded.options)
    run = score_inputs(
        loaded.assessor,
        inputs,
        loaded.options,
        has_light_parts=loaded.has_light_parts,
        in_users_program=True,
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


def _build(overrides: list[Override]) -> tuple[BuiltAssessor, Builder]:
    """Builds the assessor that these overrides describe."""
    built = build_assessor(overrides)
    return built, built.builder


_LAST = LastBuilt(_build)
