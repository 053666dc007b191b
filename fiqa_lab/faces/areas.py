"""Resizes many boxes of a batch at once, with the arithmetic of PyTorch's ``area`` mode."""

from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor


class Areas:
    """A summed-area table, in which the mean of any rectangle takes four look-ups.

    Args:
        images: RGB bytes, [N, H, W, 3].
    """

    def __init__(self, images: np.ndarray, device: torch.device) -> None:
        count, height, width, _ = images.shape
        self.row, self.image = width + 1, (height + 1) * (width + 1)
        self.device, self.table = device, _sums(images, device).reshape(count * self.image, 3)

    def resized(self, which: np.ndarray, boxes: np.ndarray, height: int, width: int) -> Any:
        """Floats in 0..255, [N, 3, height, width]. Boxes are x1, y1, x2, y2, ends excluded."""
        left, right = map(self._here, _bins(boxes[:, 0], boxes[:, 2], width)[:, :, None, :])
        top, bottom = map(self._here, _bins(boxes[:, 1], boxes[:, 3], height)[..., None])
        upper, lower = (
            self._here(which * self.image)[:, None, None] + y * self.row for y in (top, bottom)
        )
        total = self._at(lower + right) - self._at(lower + left)
        total -= self._at(upper + right) - self._at(upper + left)
        pixels = ((right - left) * (bottom - top))[:, None]
        if isinstance(total, Tensor):
            return total.permute(0, 3, 1, 2) / pixels
        return np.divide(total.transpose(0, 3, 1, 2), pixels, dtype="f4", order="C")

    def _here(self, values: np.ndarray) -> Any:
        return values if self.device.type == "cpu" else torch.from_numpy(values).to(self.device)

    def _at(self, index: Any) -> Any:
        return self.table[index] if isinstance(index, Tensor) else self.table.take(index, 0)


def _sums(images: np.ndarray, device: torch.device) -> Any:
    """Sums may wrap round in 32 bits: their differences are still right."""
    if device.type == "cpu":  # in NumPy, since callers give each core images of its own
        return np.stack([cv2.integral(image, sdepth=cv2.CV_32S) for image in images])
    padded = torch.nn.functional.pad(torch.from_numpy(images).to(device), (0, 0, 1, 0, 1, 0))
    return padded.cumsum(1, dtype=torch.int32).cumsum(2, dtype=torch.int32)


def _bins(start: np.ndarray, stop: np.ndarray, count: int) -> np.ndarray:
    """Where each output pixel begins and ends, [2, N, count]. Neighbours may overlap."""
    edges = (stop - start)[:, None] * np.arange(count + 1)
    return start[:, None] + np.stack([edges[:, :-1] // count, -(-edges[:, 1:] // count)])
