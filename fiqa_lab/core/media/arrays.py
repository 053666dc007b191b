"""Turns a user's NumPy array into the RGB pixels that the rest of the package works on.

An array does not say in which *order* its colour channels are. Most libraries use red, green, blue
(RGB). OpenCV uses blue, green, red (BGR), and so do the libraries that build on it.
"""

from typing import Literal, get_args

import cv2
import numpy as np
from PIL import Image

from fiqa_lab.core.media.images import to_rgb
from fiqa_lab.errors import UserError

#: The order of an array's colour channels. A fourth channel, for transparency, always comes last.
ChannelOrder = Literal["rgb", "bgr"]


def checked_order(order: object) -> ChannelOrder:
    """Returns the channel order that the user stated, in either letter case.

    Raises:
        UserError: If it is neither ``rgb`` nor ``bgr``.
    """
    for known in get_args(ChannelOrder):
        if isinstance(order, str) and order.lower() == known:
            return known
    raise UserError(
        f'order must be "rgb", or "bgr" for OpenCV\'s arrays, but it is {order!r}. '
        "Both also take arrays that are grey, or have a fourth channel for transparency."
    )


def is_image_array(value: object) -> bool:
    """Returns whether a value is a ``uint8`` array, ``[H, W]`` or ``[H, W, 1, 3 or 4]``."""
    if not isinstance(value, np.ndarray):
        return False
    has_image_shape = value.ndim > 1 and value.shape[2:] in ((), (1,), (3,), (4,))
    return has_image_shape and value.dtype == np.uint8 and value.size > 0


def array_as_rgb(array: np.ndarray, order: ChannelOrder) -> np.ndarray:
    """Returns an image array as a new array of RGB, ``[H, W, 3]``, with transparency over white.

    Example:
        >>> array_as_rgb(np.array([[[1, 2, 3]]], np.uint8), "bgr").tolist()
        [[[3, 2, 1]]]
    """
    channels = np.atleast_3d(array).shape[2]
    if channels == 1:
        return cv2.cvtColor(array, cv2.COLOR_GRAY2RGB)
    if channels == 4:
        rgba = cv2.cvtColor(array, cv2.COLOR_BGRA2RGBA) if order == "bgr" else array
        return to_rgb(Image.fromarray(rgba))
    if order == "bgr":
        return cv2.cvtColor(array, cv2.COLOR_BGR2RGB)
    return np.array(array, order="C")


def in_order(rgb: np.ndarray | None, order: ChannelOrder) -> np.ndarray | None:
    """Returns RGB pixels, if there are any, with their channels in the order that the user uses."""
    if rgb is None or order == "rgb":
        return rgb
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
