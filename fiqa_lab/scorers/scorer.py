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
    """A batch of crops. Each view is made on first use, so a scorer pays for what it reads.

    Args:
        crops: RGB bytes, [N, size, size, 3].
        origins: What seeds each face, in place of its pixels. The pipeline gives its image's
            hash, since a detector's rounding can move a crop by a grey level.
    """

    def __init__(
        self,
        crops: np.ndarray | Tensor,
        recognizer: Recognizer | None = None,
        device: Any = "cpu",
        origins: Sequence[object] = (),
    ) -> None:
        self.crops, self.recognizer, self.device = crops, recognizer, torch.device(device)
        self.origins = origins or list(self.pixels)
        #: Gives the feature maps of an earlier pass, if they were kept.
        self.recall: Callable[[], np.ndarray | None] | None = None

    @cached_property
    def pixels(self) -> np.ndarray:
        """RGB bytes, [N, size, size, 3]."""
        return self.crops.cpu().numpy() if isinstance(self.crops, Tensor) else self.crops

    @cached_property
    def tensor(self) -> Tensor:
        """RGB in 0..1, [N, 3, size, size]."""
        if isinstance(self.crops, Tensor):
            return self.crops.permute(0, 3, 1, 2) / 255
        return to_tensor(self.crops, self.device)

    @cached_property
    def _pass(self) -> tuple[Tensor, Tensor]:
        assert self.recognizer is not None
        return self.recognizer.embed(self.tensor)

    @cached_property
    def features(self) -> Tensor:
        """The probed recogniser's feature map, where dropout applies."""
        kept = self.recall() if self.recall else None
        return self._pass[0] if kept is None else torch.from_numpy(kept).to(self.device)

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
