"""What a quality method must offer, and what it is given."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fiqa_lab.data.degrade import generator
from fiqa_lab.nets.engine import to_tensor
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.store.layouts import History


class Faces:
    """A batch of crops. Each view is made on first use, so a scorer pays for what it reads."""

    def __init__(
        self, pixels: np.ndarray, recognizer: Recognizer | None = None, device: Any = "cpu"
    ) -> None:
        self.pixels = pixels  #: RGB bytes, [N, size, size, 3]
        self.recognizer, self.device = recognizer, torch.device(device)
        #: What seeds each face. The pipeline sets its image's hash, since a detector's rounding
        #: can move a crop by one grey level from batch to batch.
        self.origins: Sequence[object] = list(pixels)

    @property
    def chunk(self) -> int:
        """How many images a heavy pass should take: few enough for a processor's cache."""
        return 10 if self.device.type == "cpu" else 80

    @cached_property
    def tensor(self) -> Tensor:
        """RGB in 0..1, [N, 3, size, size]."""
        return to_tensor(self.pixels, self.device)

    @cached_property
    def _pass(self) -> tuple[Tensor, Tensor]:
        assert self.recognizer is not None
        return self.recognizer.embed(self.tensor)

    @property
    def features(self) -> Tensor:
        """The probed recogniser's feature map, where dropout applies."""
        return self._pass[0]

    @cached_property
    def embeddings(self) -> Tensor:
        """The probed recogniser's raw embeddings."""
        return self._pass[1]

    def draw(self, seed: object, sample: Callable[[np.random.Generator], np.ndarray]) -> Tensor:
        """Random numbers for each face that depend on its image and the seed alone."""
        draws = np.stack([sample(generator(seed, origin)) for origin in self.origins])
        return torch.from_numpy(draws).float().to(self.device)


class Method:
    """What the pipeline knows of any scorer. The first three come from its YAML."""

    name: str
    native: str | None = None
    recipe: dict[str, Any]
    history = History()
    recognizer: Recognizer | None = None
    notes: tuple[str, ...] = ()  # what a reader of its results must know


class Scorer(Method):
    """Rates crops of ``size`` pixels. Higher is better; NaN means that it cannot rate a face."""

    size = 112

    def __call__(self, faces: Faces) -> Tensor | np.ndarray:
        raise NotImplementedError

    def one_pass(self) -> nn.Module | None:
        """The method as one network from RGB in 0..1 to scores, if it is one."""
        return None


class Probe(Scorer):
    """A scorer that reads a recogniser."""

    recognizer: Recognizer

    def __init__(self, recognizer: Recognizer) -> None:
        self.recognizer, self.size = recognizer, recognizer.size


class Lookup(Method):
    """Has scores for images without seeing them."""

    def __call__(self, names: pd.Series, digests: list[bytes]) -> dict[str, np.ndarray]:
        """One array of scores for each name under which results are to appear."""
        raise NotImplementedError
