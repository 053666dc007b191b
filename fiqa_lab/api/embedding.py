"""Embeds faces from Python: this holds ``fiqa_lab.embed``.

A *recogniser* is a face recognition network, and an *embedding* is the vector that it computes for
a face. An *aligner* finds the face and crops it.
"""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from fiqa_lab import config
from fiqa_lab.api.last_built import LastBuilt
from fiqa_lab.builder.assessors import choose_device_and_log
from fiqa_lab.builder.parts import Builder
from fiqa_lab.builder.weights import note_missing_weights
from fiqa_lab.config import Override
from fiqa_lab.config.keywords import as_overrides
from fiqa_lab.config.options import ScoreOptions
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.media.arrays import ChannelOrder, checked_order
from fiqa_lab.core.media.sources import log_notes
from fiqa_lab.data.inputs import ScoreInputs
from fiqa_lab.errors import Problems, UserError
from fiqa_lab.pipeline.pipeline import Pipeline
from fiqa_lab.process.caller_state import as_if_in_own_process
from fiqa_lab.process.machines import asks_for_one_device

if TYPE_CHECKING:  # It imports PyTorch.
    from fiqa_lab.recognizers.recognizer import Recognizer

#: The settings of the command ``score`` that have a bearing on embeddings.
EMBED_SETTINGS = ("recognizer", "aligner", "cache", "batch_size", "trainer", "seed")


@dataclass(frozen=True, eq=False, repr=False)
class Embeddings:
    """The embeddings of some images, with a row for each image in the order of the input.

    ``len`` gives the number of images, and ``numpy.asarray`` gives ``embeddings``.

    Attributes:
        names: Each image's name, as in the column ``image`` of ``fiqa_lab.score``.
        embeddings: ``[images, dimensions]``, as float32. They are not scaled to unit length. The
            row of an image that failed is NaN.
        status: For each image, ``ok`` or why it failed, such as ``no_face``, ``[images]``.
        recognizer: The name of the recogniser.
        aligner: The name of the aligner that cropped the faces.
    """

    names: list[str]
    embeddings: np.ndarray
    status: np.ndarray
    recognizer: str
    aligner: str

    def __len__(self) -> int:
        return len(self.names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.embeddings, dtype, copy=copy)

    def __repr__(self) -> str:
        failures = Counter(status for status in self.status if status != "ok")
        causes = ", ".join(f"{count:,} {status}" for status, count in failures.most_common())
        failed = f"NaN rows: {causes}" if failures else "none failed"
        return (
            f"<Embeddings of shape {self.embeddings.shape} by {self.recognizer}, with the aligner "
            f"{self.aligner}; {failed}>"
        )


class _Embedder(NamedTuple):
    """A recogniser with its aligner, and the settings that say how to run them."""

    recognizer: "Recognizer"
    aligner: Aligner
    options: ScoreOptions


def embed(
    images: Any, *overrides: object, order: ChannelOrder = "rgb", **settings: object
) -> Embeddings:
    """Computes a recogniser's embedding of the most prominent face in each image.

    They are the embeddings that ``eval`` and ``train`` use. As with ``fiqa_lab.score``, the
    networks stay in memory for the next call, and nothing is cached on disk without ``cache=True``.

    Args:
        images: Whatever ``fiqa_lab.score`` takes: a folder, an image, or a list of paths or arrays.
            A video is not embedded, and gets the status ``video``.
        overrides: Settings as ``key=value`` strings, such as ``"recognizer.onnx.weights=a.onnx"``.
        order: The order of the arrays' channels: ``rgb``, or ``bgr`` for OpenCV's arrays.
        settings: Settings as keywords: ``recognizer``, ``aligner``, ``cache``, ``batch_size`` and
            ``trainer``, which chooses one device.

    Raises:
        UserError: If a setting is wrong, a model's file is missing, or every image fails. An image
            that fails among others raises nothing, and gets a row of NaN.
    """
    all_overrides = as_overrides(["cache=false", *overrides], settings)
    with as_if_in_own_process():
        inputs = ScoreInputs.from_images(images, checked_order(order))
        if not inputs.still_count:
            raise UserError("embed takes still images, and was given only videos.")
        recognizer, aligner, options = _LAST.get(all_overrides)
        pipeline = Pipeline(inputs.stills(), options)
        stage = pipeline.embed(recognizer, aligner)
        exposure = pipeline.exposure(aligner)
        pipeline.run()

        names = pd.Series(list(inputs.names))
        is_still = ~names.isin(inputs.videos).to_numpy()
        status = np.full(len(names), "video", object)
        status[is_still] = stage.status()
        succeeded = status == "ok"
        if not succeeded.any():
            raise stage.detection.nothing_scored_error()
        computed = stage.array()
        embeddings = np.full((len(names), computed.shape[1]), np.nan, np.float32)
        embeddings[succeeded] = computed[succeeded[is_still]]
    log_notes([*inputs.notes, *exposure.notes()])
    return Embeddings(names.tolist(), embeddings, status, recognizer.name, aligner.name)


def _build(overrides: list[Override]) -> tuple[_Embedder, Builder]:
    """Loads the recogniser and the aligner that these overrides of ``score`` describe."""
    for override in overrides:
        if override.key_segments[0] not in EMBED_SETTINGS:
            raise UserError(
                f"embed takes no {override.key}. Its settings are: {', '.join(EMBED_SETTINGS)}."
            )
    checked = config.configure("score", overrides)
    options = checked.options
    assert isinstance(options, ScoreOptions)
    if not asks_for_one_device(options.trainer):
        raise UserError(
            "embed runs on one device. Leave out trainer.devices, or name one GPU, as in "
            '"trainer.devices=[1]".'
        )
    choose_device_and_log(options)
    builder = Builder(checked.cfg)
    name = builder.only_name("recognizer")
    problems = Problems()
    note_missing_weights(checked.cfg, [name], problems)
    problems.raise_if_any()
    recognizer = builder.recognizer(name)
    aligner = builder.aligner(builder.only_name("aligner"), recognizer)
    builder.refuse_unused_aligner_settings()
    return _Embedder(recognizer, aligner, options), builder


_LAST = LastBuilt(_build)
