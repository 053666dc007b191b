"""Resizes many boxes of an image at once, with the arithmetic of PyTorch's ``area`` mode."""

from functools import lru_cache

import cv2
import numpy as np


def bins(start: np.ndarray, stop: np.ndarray, count: int) -> np.ndarray:
    """Where each output pixel begins and ends, [2, N, count]. Neighbours may overlap."""
    edges = (stop - start)[:, None] * np.arange(count + 1)
    return start[:, None] + np.array([edges[:, :-1] // count, -(-edges[:, 1:] // count)])


@lru_cache(maxsize=256)
def _whole_bins(length: int, count: int) -> np.ndarray:
    return bins(np.zeros(1, int), np.array([length]), count)[:, 0]


class Areas:
    """A summed-area table, in which the mean of any rectangle takes four look-ups.

    Sums may wrap round in 32 bits: their differences are still right. Results are floats in
    0..255, [N, 3, height, width].

    Args:
        images: RGB bytes, [N, H, W, 3].
    """

    def __init__(self, images: np.ndarray) -> None:
        self.count, self.height, self.width, _ = images.shape
        # With a fourth channel, NumPy fetches a pixel in one move.
        padded = (cv2.cvtColor(image, cv2.COLOR_RGB2RGBA) for image in images)
        sums = [cv2.integral(image, sdepth=cv2.CV_32S) for image in padded]
        self.table = sums[0][None] if len(sums) == 1 else np.stack(sums)

    def whole(self, height: int, width: int) -> np.ndarray:
        """Every image at this size."""
        (top, bottom), (left, right) = (
            _whole_bins(self.height, height),
            _whole_bins(self.width, width),
        )
        rows = self.table.take(bottom, 1) - self.table.take(top, 1)
        total = rows.take(right, 2) - rows.take(left, 2)
        return _means(total, (bottom - top)[:, None] * (right - left))

    def boxes(self, which: np.ndarray, boxes: np.ndarray, side: int) -> np.ndarray:
        """Boxes of the images ``which``, as squares. They are x1, y1, x2, y2, ends excluded."""
        x, y = bins(boxes[:, 0], boxes[:, 2], side), bins(boxes[:, 1], boxes[:, 3], side)
        upper, lower = ((y + (which * (self.height + 1))[:, None]) * (self.width + 1))[..., None]
        (left, right), table = x[:, :, None], self.table.reshape(-1, 4)
        total = table.take(lower + right, 0)
        total -= table.take(lower + left, 0)
        total -= table.take(upper + right, 0)
        total += table.take(upper + left, 0)
        return _means(total, ((right - left) * (y[1] - y[0])[..., None])[:, None])


def _means(total: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    means = total.transpose(0, 3, 1, 2)[:, :3].astype("f4", order="C")
    means /= pixels.astype("f4")
    return means
