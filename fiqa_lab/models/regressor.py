"""Learning one label per image: the common ground of SDD-FIQA, DifFIQA(R) and others."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.nn import functional as F

from fiqa_lab.errors import UserError
from fiqa_lab.models.examples import Examples
from fiqa_lab.models.model import Batch, Model, as_image
from fiqa_lab.store.cache import Cache, cache_key

LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "l1": F.l1_loss,
    "l2": F.mse_loss,
    "smooth_l1": partial(F.smooth_l1_loss, beta=1.0),
}


def min_max(values: np.ndarray) -> np.ndarray:
    low, high = np.nanmin(values), np.nanmax(values)
    if not high > low:
        raise UserError("The labels do not vary, so there is nothing to learn from them.")
    return (values - low) / (high - low)


def cached(examples: Examples, make: Callable[[], np.ndarray], *recipe: object) -> np.ndarray:
    """Labels that depend on the whole set of images, by all that decides them."""
    if not examples.cfg.cache:
        return make()
    everything = b"".join(examples.crops.photos.digests).hex(), examples.person.tolist()
    cache = Cache(cache_key("labels", examples.recognizer.recipe, examples.aligner.recipe))
    key = cache_key(*everything, examples.held_out.tolist(), examples.cfg.seed, *recipe).encode()
    if key not in (found := cache.get([key])):
        np.save(file := io.BytesIO(), make())
        cache.put(found := {key: file.getvalue()})
    return np.load(io.BytesIO(found[key]))


class Regressor(Model):
    """A subclass supplies ``make_labels``."""

    labels: np.ndarray

    def __init__(self, examples: Examples, settings: dict[str, Any]) -> None:
        super().__init__(examples, settings)
        self.labels = self.make_labels()
        self.usable = np.isfinite(self.labels)
        known = self.labels[self.usable & ~examples.held_out]
        if len(known) < 2:
            raise UserError("Fewer than two training images have a label.")
        if self.settings.standardise:
            # The head starts at the labels' mean and works at their scale: no steps go on that.
            self.network.offset, self.network.scale = float(known.mean()), float(known.std())
            assert self.network.head is not None
            *_, last = (m for m in self.network.head.modules() if isinstance(m, nn.Linear))
            if not self.settings.start:
                nn.init.zeros_(last.weight)
                nn.init.zeros_(last.bias)

    def make_labels(self) -> np.ndarray:
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        scores = self.network(as_image(batch["image"]))
        return LOSSES[self.settings.loss](scores, self.look_up(self.labels, batch["row"]))
