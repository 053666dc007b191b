"""A photograph that is decoded only at the resolution that each step of the work needs.

A JPEG decoder can produce an image at a half, a quarter or an eighth of its size far faster than
at full size. That is enough to detect a face in a large photograph, and often to crop it too.
The smallest such copy that is still at least 640 pixels long is called the *overview*.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

#: The factors by which a JPEG decoder can reduce an image's sides, the fastest first.
REDUCTIONS = (8, 4, 2, 1)
#: A reduced copy keeps at least this many pixels on its longer side.
OVERVIEW_SIDE = 640


class Photo:
    """A photograph whose pixels are decoded on demand, and then kept.

    Its size and its pixels are as an image viewer shows them, that is, after any EXIF rotation.

    Args:
        height: At full size, in pixels.
        width: At full size, in pixels.
        decode_reduced: Given n, returns RGB bytes, ``[H, W, 3]``, with sides 1/n of the full ones.
        max_reduction: The largest n that ``decode_reduced`` may be given.
        underfilled: Whether the file has 16 bits a value but leaves the upper ones unused, so that
            the image is nearly black. The command ``score`` warns of such files.

    Attributes:
        shape: The shape of its pixels at full size, (height, width, 3).
    """

    def __init__(
        self,
        height: int,
        width: int,
        decode_reduced: Callable[[int], np.ndarray],
        max_reduction: int = 1,
        underfilled: bool = False,
    ) -> None:
        self.shape = (height, width, 3)
        self.underfilled = underfilled
        self._decode_reduced = cache(decode_reduced)
        self._max_reduction = max_reduction

    @classmethod
    def of(cls, image: "np.ndarray | Photo", underfilled: bool = False) -> "Photo":
        """Wraps an array of RGB bytes in a ``Photo``. A ``Photo`` is returned unchanged."""
        if isinstance(image, Photo):
            return image
        return cls(image.shape[0], image.shape[1], lambda _: image, underfilled=underfilled)

    @property
    def pixels(self) -> np.ndarray:
        """Returns the photograph at full size as RGB bytes, ``[H, W, 3]``."""
        return self._decode_reduced(1)

    @property
    def area(self) -> int:
        """Returns how many pixels it has at full size."""
        return self.shape[0] * self.shape[1]

    def pixels_for_scale(self, scale: float) -> np.ndarray:
        """Returns the smallest available copy whose sides are at least ``scale`` of the full ones.

        For a JPEG 4,000 pixels wide, a ``scale`` of 0.2 gives the quarter-size copy. The result is
        never larger than the photograph. Nor is it smaller than the overview. Face detection has to
        decode the overview anyway, and a smaller copy would cost another pass through the file.
        """
        scale = max(scale, OVERVIEW_SIDE / max(self.shape))
        for reduction in REDUCTIONS:
            # This copy's sides are 1 / reduction of the full ones, which must be at least `scale`.
            if reduction <= self._max_reduction and reduction * scale <= 1:
                return self._decode_reduced(reduction)
        return self.pixels

    def overview(self) -> np.ndarray:
        """Returns the smallest copy that is ever decoded. Face detectors search this copy first."""
        return self.pixels_for_scale(0)
