"""What a checkpoint of ``fiqa_lab train`` says about its training. This needs no PyTorch."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fiqa_lab.core.hash_list import HashList
from fiqa_lab.core.provenance.run_record import Recipe
from fiqa_lab.formats.checkpoint import is_ours
from fiqa_lab.store.pickles import checkpoint_description

SHORT_HASH_BYTES = 8
#: The fields of a history that scoring needs. None of them concerns an image or a person.
SCORING_FIELDS = ("model", "aligner", "reference", "crop", "auc_n", "terms")


def short_hashes(digests: Iterable[bytes]) -> np.ndarray:
    """Cuts images' content hashes down to one 64-bit integer each.

    That is enough to tell whether a model was trained on an image, and reveals nothing else of it.
    """
    return HashList.of(digests).array().astype(f"S{SHORT_HASH_BYTES}").view("<i8")


@dataclass
class TrainingHistory:
    """What one of our checkpoints says about its training. For a published file, it is empty.

    Attributes:
        model: The name of the training method.
        aligner: The name of the aligner (the way to find and crop faces) that it was trained with.
        trained_on: Short hashes of the images that it saw.
        run_id: The MLflow run that made it.
        reference: What is needed to turn a score into a percentile. The key ``quantiles`` holds the
            quantiles of the model's scores on some set of images, and ``name`` names that set.
        crop: The aligner's settings, if the checkpoint recorded them. ``box`` is the factor by
            which the face's box is enlarged, and ``square`` is whether the crop is made square.
        recipe: The settings and the data of its training, apart from the seed.
        seed: The seed of its training.
        auc_n: How well a quality scorer did on people held out of its training. Image pairs are
            discarded, the lowest-quality first. AUC_N is a recogniser's average error rate during
            that process, divided by its rate at the start. So 1 means that discarding did not help,
            and 0.6 that errors were 40% lower. It is NaN if there was too little data to tell.
        terms: The licence terms of each data set and model that it learnt from, or ``None`` where
            they are unknown.
    """

    model: str | None = None
    aligner: str | None = None
    trained_on: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    run_id: str | None = None
    reference: dict[str, Any] | None = None
    crop: dict[str, Any] = field(default_factory=dict)
    recipe: Recipe | None = None
    seed: int | None = None
    auc_n: float | None = None
    terms: dict[str, str | None] = field(default_factory=dict)

    @classmethod
    def from_content(cls, content: Any) -> "TrainingHistory":
        """Returns the history in a weights file's content, as ``checkpoint.read`` gives it."""
        if not is_ours(content):
            return cls()
        return cls(
            model=content["model"],
            aligner=content["aligner"],
            trained_on=np.asarray(content["trained_on"]),
            run_id=content["run_id"],
            reference=content["reference"],
            crop=content["provenance"]["crop"],
            recipe=Recipe.from_json(content["recipe"]) if content["recipe"] else None,
            seed=content["provenance"]["seed"],
            auc_n=content["held_out"].get("auc_n"),
            terms=content["terms"],
        )

    @property
    def caution(self) -> str | None:
        """A warning not to deploy the model, if its training failed to show that it helps."""
        if self.auc_n is None or self.auc_n < 1:
            return None
        if np.isnan(self.auc_n):  # NaN gets this far, because it is not less than 1.
            finding = "too few people were held out of its training to show that it beats chance"
        else:
            finding = (
                f"it did not beat chance on the people held out of its training (AUC_N "
                f"{self.auc_n:.2f}, where chance is 1 and lower is better)"
            )
        return f"Do not deploy this {self.model} model: {finding}."


class DeferredHistory(TrainingHistory):
    """A history that reads its checkpoint only if that cannot be avoided.

    Args:
        read: Returns the whole history. It is called once, when a field that is not among
            ``SCORING_FIELDS`` is first used.
        known: Values of ``SCORING_FIELDS``. One that is left out has its default.
    """

    def __init__(self, read: Callable[[], TrainingHistory], **known: Any) -> None:
        self._read = cache(read)
        partial_history = TrainingHistory(**known)
        for name in SCORING_FIELDS:
            setattr(self, name, getattr(partial_history, name))

    trained_on = property(lambda self: self._read().trained_on)
    run_id = property(lambda self: self._read().run_id)
    recipe = property(lambda self: self._read().recipe)
    seed = property(lambda self: self._read().seed)


def scoring_fields(history: TrainingHistory) -> dict[str, Any]:
    """Returns a history's ``SCORING_FIELDS``, which may be kept in the cache."""
    return {name: getattr(history, name) for name in SCORING_FIELDS}


def deferred_history(known: dict[str, Any], weights: Callable[[], Path]) -> TrainingHistory:
    """Returns a file's history from its ``scoring_fields``. The rest is read when it is needed.

    Args:
        weights: Returns the file.
    """
    if known["model"] is None:  # a publisher's file
        return TrainingHistory()
    return DeferredHistory(
        lambda: TrainingHistory.from_content(checkpoint_description(weights())), **known
    )
