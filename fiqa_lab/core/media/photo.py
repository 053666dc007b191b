"""A photograph that is decoded only as finely as each step needs."""

from collections.abc import Callable
from functools import cache

import numpy as np

REDUCTIONS = (8, 4, 2, 1)  # that a JPEG decoder makes without computing every pixel
OVERVIEW = 640  # pixels on the longer side


class Photo:
    """Upright RGB bytes, [H, W, 3], perhaps of a file that is not decoded yet.

    Args:
        reduced: Gives the pixels at 1/n of the size, where ``most_reduction`` allows n.
        underfilled: Whether it has 16 bits a value, and leaves the upper ones unused.
    """

    def __init__(
        self,
        height: int,
        width: int,
        reduced: Callable[[int], np.ndarray],
        most_reduction: int = 1,
        underfilled: bool = False,
    ) -> None:
        self.shape, self.underfilled = (height, width, 3), underfilled
        self._reduced, self._most_reduction = cache(reduced), most_reduction

    @classmethod
    def of(cls, image: "np.ndarray | Photo", underfilled: bool = False) -> "Photo":
        if isinstance(image, Photo):
            return image
        return cls(image.shape[0], image.shape[1], lambda _: image, underfilled=underfilled)

    @property
    def pixels(self) -> np.ndarray:
        return self._reduced(1)

    @property
    def area(self) -> int:
        return self.shape[0] * self.shape[1]

    def at_least(self, scale: float) -> np.ndarray:
        """The smallest copy that has this share of the photograph's width and height.

        None is smaller than the overview, as each copy costs a pass through the whole file.
        """
        scale = max(scale, OVERVIEW / max(self.shape))
        fits = (n for n in REDUCTIONS if n <= self._most_reduction and n * scale <= 1)
        return self._reduced(next(fits, 1))

    def overview(self) -> np.ndarray:
        """The copy that detectors begin with."""
        return self.at_least(0)
