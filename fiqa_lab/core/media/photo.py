"""A photograph that is decoded only at the resolution that each step of the work needs.

A JPEG decoder can produce an image at a half, a quarter or an eighth of its size far faster than
at full size. That is enough to detect a face in a large photograph, and often to crop it too.
The smallest such copy that is still at least 640 pixels long is called the *overview*. Of a larger
copy, only the region that a step reads has to be converted to sRGB.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fiqa_lab.core.media.colour import Conversion

#: The factors by which a JPEG decoder can reduce an image's sides, the fastest first.
REDUCTIONS = (8, 4, 2, 1)
#: A reduced copy keeps at least this many pixels on its longer side.
OVERVIEW_SIDE = 640
#: A region is widened by this many of a copy's pixels, as interpolation reads beyond its edge.
REGION_MARGIN = 2


class Photo:
    """A photograph whose pixels are decoded on demand, and then kept.

    Its size and its pixels are as an image viewer shows them, that is, in sRGB and after any
    EXIF rotation.

    Args:
        height: At full size, in pixels.
        width: At full size, in pixels.
        decode_reduced: Given n, returns RGB bytes, ``[H, W, 3]``, with sides 1/n of the full ones.
        max_reduction: The largest n that ``decode_reduced`` may be given.
        underfilled: Whether the file has 16 bits a value but leaves the upper ones unused, so that
            the image is nearly black. The command ``score`` warns of such files.
        to_srgb: Converts what ``decode_reduced`` returns, each pixel by itself, unless it is sRGB.

    Attributes:
        shape: The shape of its pixels at full size, (height, width, 3).
        glances: What each face detector's first quick look at it showed, so that none is repeated.
    """

    def __init__(
        self,
        height: int,
        width: int,
        decode_reduced: Callable[[int], np.ndarray],
        max_reduction: int = 1,
        underfilled: bool = False,
        to_srgb: Conversion | None = None,
    ) -> None:
        self.shape = (height, width, 3)
        self.underfilled = underfilled
        self.glances: dict[object, np.ndarray] = {}
        self._decode_reduced = decode_reduced
        self._max_reduction = max_reduction
        self._to_srgb = to_srgb
        # By its reduction, each copy that has been decoded, and the conversion that it still needs.
        self._copies: dict[int, tuple[np.ndarray, Conversion | None]] = {}

    @classmethod
    def of(cls, image: "np.ndarray | Photo", underfilled: bool = False) -> "Photo":
        """Wraps an array of RGB bytes in a ``Photo``. A ``Photo`` is returned unchanged."""
        if isinstance(image, Photo):
            return image
        return cls(image.shape[0], image.shape[1], lambda _: image, underfilled=underfilled)

    @property
    def pixels(self) -> np.ndarray:
        """Returns the photograph at full size as RGB bytes, ``[H, W, 3]``."""
        return self._copy(1)

    @property
    def area(self) -> int:
        """Returns how many pixels it has at full size."""
        return self.shape[0] * self.shape[1]

    def pixels_for_scale(self, scale: float, region: Sequence[float] | None = None) -> np.ndarray:
        """Returns the smallest available copy whose sides are at least ``scale`` of the full ones.

        For a JPEG 4,000 pixels wide, a ``scale`` of 0.2 gives the quarter-size copy. The result is
        never larger than the photograph. Nor is it smaller than the overview. Face detection has to
        decode the overview anyway, and a smaller copy would cost another pass through the file.

        Args:
            scale: The least size that is needed, as a share of the full sides.
            region: The only part that the caller will read, as x1, y1, x2, y2 in pixels at full
                size. The rest of the copy may then be black.
        """
        scale = max(scale, OVERVIEW_SIDE / max(self.shape))
        for reduction in REDUCTIONS:
            # This copy's sides are 1 / reduction of the full ones, which must be at least `scale`.
            if reduction <= self._max_reduction and reduction * scale <= 1:
                return self._copy(reduction, region)
        return self._copy(1, region)

    def overview(self) -> np.ndarray:
        """Returns the smallest copy that is ever decoded. Face detectors search this copy first."""
        return self.pixels_for_scale(0)

    def _copy(self, reduction: int, region: Sequence[float] | None = None) -> np.ndarray:
        """Returns the copy with sides 1 / ``reduction``, of which at least ``region`` is filled."""
        if reduction not in self._copies:
            self._copies[reduction] = (self._decode_reduced(reduction), self._to_srgb)
        pixels, to_srgb = self._copies[reduction]
        if to_srgb is None:
            return pixels
        if region is None:
            pixels = to_srgb(pixels)
            self._copies[reduction] = (pixels, None)
            return pixels
        corners = np.reshape(region, (2, 2)) * pixels.shape[1::-1] / self.shape[1::-1]
        left, top = (np.floor(corners[0]) - REGION_MARGIN).clip(0).astype(int)
        right, bottom = (np.ceil(corners[1]) + REGION_MARGIN).clip(0).astype(int)
        converted = np.zeros(pixels.shape, np.uint8)
        stored = pixels[top:bottom, left:right]
        if stored.size:
            converted[top:bottom, left:right] = to_srgb(stored)
        return converted
