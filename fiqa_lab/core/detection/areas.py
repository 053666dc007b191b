"""Resizes many boxes (rectangular parts) of an image at once, as the MTCNN face detector needs.

In ``AreaResizer``, each output pixel is the mean of a rectangle of input pixels. The rectangles are
those of PyTorch's ``interpolate(mode="area")``, which facenet-pytorch's MTCNN uses, so that the two
agree. ``RoughResizer`` is for scans, which need not agree with that library.
"""

from functools import lru_cache
from typing import Protocol

import cv2
import numpy as np

from fiqa_lab.core.detection.inputs import resized_roughly


def pixel_ranges(start: np.ndarray, stop: np.ndarray, count: int) -> np.ndarray:
    """Returns which input pixels each output pixel averages, along one axis of N boxes.

    Args:
        start: Each box's first pixel, ``[N]``.
        stop: The pixel after each box's last, ``[N]``.
        count: How many output pixels a box becomes.

    Returns:
        ``[2, N, count]``: the ranges' starts, and their stops. Neighbouring ranges may overlap.
        In the example, 5 pixels become 2. The starts are 0 and 2, and the stops are 3 and 5, so the
        slices are ``0:3`` and ``2:5``.

    Example:
        >>> pixel_ranges(np.array([0]), np.array([5]), 2).tolist()
        [[[0, 2]], [[3, 5]]]
    """
    # Output pixel i runs from i * length / count to (i + 1) * length / count, and is widened to
    # whole input pixels. `edges` holds the numerators, so that the arithmetic stays in integers.
    edges = (stop - start)[:, None] * np.arange(count + 1)
    rounded_down = edges[:, :-1] // count
    rounded_up = -(-edges[:, 1:] // count)
    return start[:, None] + np.array([rounded_down, rounded_up])


@lru_cache(maxsize=64)
def _ranges_of_whole_side(length: int, count: int) -> np.ndarray:
    """Returns ``pixel_ranges`` for a whole side of ``length`` pixels, as ``[2, count]``."""
    return pixel_ranges(np.zeros(1, int), np.array([length]), count)[:, 0]


class Resizer(Protocol):
    """Holds a batch of ``count`` images of one size, and resizes them or boxes in them."""

    count: int
    height: int
    width: int

    def resize_images(self, height: int, width: int) -> np.ndarray:
        """Returns every image resized, as floats from 0 to 255, ``[N, 3, height, width]``."""

    def resize_boxes(self, image_indexes: np.ndarray, boxes: np.ndarray, side: int) -> np.ndarray:
        """Returns M boxes resized to squares, as floats from 0 to 255, ``[M, 3, side, side]``.

        Args:
            image_indexes: The image that each box is in, ``[M]``.
            boxes: Whole pixels as x1, y1, x2, y2, with x2 and y2 excluded, ``[M, 4]``.
            side: The squares' side, in pixels.
        """


class RoughResizer:
    """A ``Resizer`` that interpolates, which is quicker than averaging if there are few boxes.

    Args:
        images: RGB bytes, ``[N, H, W, 3]``.
    """

    def __init__(self, images: np.ndarray) -> None:
        self.count, self.height, self.width, _ = images.shape
        self.images = images

    def resize_images(self, height: int, width: int) -> np.ndarray:
        """Returns every image resized, as floats from 0 to 255, ``[N, 3, height, width]``."""
        return _as_batch([resized_roughly(image, width, height) for image in self.images])

    def resize_boxes(self, image_indexes: np.ndarray, boxes: np.ndarray, side: int) -> np.ndarray:
        """Returns M boxes resized to squares, as floats from 0 to 255, ``[M, 3, side, side]``."""
        squares = []
        for index, (left, top, right, bottom) in zip(image_indexes, boxes.tolist(), strict=True):
            squares.append(resized_roughly(self.images[index, top:bottom, left:right], side, side))
        return _as_batch(squares)


def _as_batch(images: list[np.ndarray]) -> np.ndarray:
    """Turns N images of RGB bytes, ``[H, W, 3]``, into floats, ``[N, 3, H, W]``."""
    return np.array(images).transpose(0, 3, 1, 2).astype("f4", order="C")


class AreaResizer:
    """A ``Resizer`` that averages exactly, by means of a summed-area table.

    Each entry of the table is the sum of all pixels above and to the left of it. The sum of any
    rectangle then takes only the entries at its four corners: lower right - lower left - upper
    right + upper left. An entry may overflow 32 bits and wrap round, but that cancels in the
    subtraction.

    Args:
        images: RGB bytes, ``[N, H, W, 3]``.
    """

    def __init__(self, images: np.ndarray) -> None:
        self.count, self.height, self.width, _ = images.shape
        # The unused fourth channel makes each entry 16 bytes, which NumPy copies faster than 12.
        padded = (cv2.cvtColor(image, cv2.COLOR_RGB2RGBA) for image in images)
        sums = [cv2.integral(image, sdepth=cv2.CV_32S) for image in padded]
        # `np.stack` copies, which a single image does not need.
        self.table = sums[0][None] if len(sums) == 1 else np.stack(sums)

    def resize_images(self, height: int, width: int) -> np.ndarray:
        """Returns every image resized, as floats from 0 to 255, ``[N, 3, height, width]``."""
        top, bottom = _ranges_of_whole_side(self.height, height)
        left, right = _ranges_of_whole_side(self.width, width)
        row_sums = self.table.take(bottom, 1) - self.table.take(top, 1)
        sums = row_sums.take(right, 2) - row_sums.take(left, 2)
        return _means(sums, (bottom - top)[:, None] * (right - left))

    def resize_boxes(self, image_indexes: np.ndarray, boxes: np.ndarray, side: int) -> np.ndarray:
        """Returns M boxes resized to squares, as floats from 0 to 255, ``[M, 3, side, side]``."""
        x = pixel_ranges(boxes[:, 0], boxes[:, 2], side)
        y = pixel_ranges(boxes[:, 1], boxes[:, 3], side)
        # The table is flattened below, so an entry's index is its row's offset plus its column. A
        # sum such as `lower + right` is [M, side, side]: one corner's index for each output pixel.
        left, right = x[:, :, None]  # columns, each [M, 1, side]
        upper, lower = self._row_offsets(image_indexes, y)[..., None]  # offsets, each [M, side, 1]
        table = self.table.reshape(-1, 4)
        sums = table.take(lower + right, 0)
        sums -= table.take(lower + left, 0)
        sums -= table.take(upper + right, 0)
        sums += table.take(upper + left, 0)
        pixel_counts = (right - left) * (y[1] - y[0])[..., None]
        return _means(sums, pixel_counts[:, None])

    def _row_offsets(self, image_indexes: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Returns where the rows ``y`` of each box's image begin in the flattened table.

        The table is ``[N, H + 1, W + 1]`` entries, as it begins with a row and a column of zeros.
        """
        return (y + (image_indexes * (self.height + 1))[:, None]) * (self.width + 1)


def _means(sums: np.ndarray, pixel_counts: np.ndarray) -> np.ndarray:
    """Turns RGBA sums, ``[N, H, W, 4]``, into RGB means, ``[N, 3, H, W]``."""
    means = sums.transpose(0, 3, 1, 2)[:, :3].astype("f4", order="C")
    means /= pixel_counts.astype("f4")
    return means
