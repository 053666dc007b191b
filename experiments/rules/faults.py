"""Gives a good portrait one simulated fault of framing, or a harmless change that is near one.

The cuts and sizes go by the Face Mesh's points, which the rules do not use. So what counts as a
fault here does not depend on the measurement that is being tested.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

# Indexes into the Face Mesh's points. Left and right are the image's.
FOREHEAD, BROW, NOSE, LOWER_LIP, CHIN = 10, 105, 1, 17, 152
LEFT_EYE, RIGHT_EYE = [33, 133], [362, 263]  # each eye's corners, from left to right
GREY = (128, 128, 128)


class Portrait(NamedTuple):
    """A photograph as RGB bytes, ``[H, W, 3]``, and the mesh's x and y in it, ``[468, 2]``."""

    pixels: np.ndarray
    points: np.ndarray

    @property
    def eye_distance(self) -> float:
        """The distance between the centres of the eyes, in pixels."""
        return float(np.linalg.norm(self.points[LEFT_EYE].mean(0) - self.points[RIGHT_EYE].mean(0)))

    def resized(self, factor: float) -> "Portrait":
        """Returns the portrait at another size."""
        method = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
        pixels = cv2.resize(self.pixels, None, fx=factor, fy=factor, interpolation=method)
        return Portrait(pixels, self.points * factor)

    def cut_out(self, room: float) -> np.ndarray:
        """Returns the face with this share of its width as room on every side."""
        low = self.points.min(0)
        high = self.points.max(0)
        border = room * (high - low)[0]
        left, top = (low - border).clip(0).astype(int)
        right, bottom = np.ceil(high + border).astype(int)
        return self.pixels[top:bottom, left:right]


#: Takes a portrait and one of another person, and returns the changed photograph.
Change = Callable[[Portrait, Portrait], np.ndarray]


def _side_by_side(portrait: Portrait, other: Portrait) -> np.ndarray:
    return np.hstack([portrait.pixels, other.pixels])


def _behind(size: float, portrait: Portrait, other: Portrait) -> np.ndarray:
    """Puts the other's head into the top left corner, at this share of the subject's size."""
    head = other.resized(size * portrait.eye_distance / other.eye_distance).cut_out(room=0.25)
    height, width = head.shape[:2]
    overlap = max(0, width - int(portrait.points[:, 0].min()))
    pixels = cv2.copyMakeBorder(portrait.pixels, 0, 0, overlap, 0, cv2.BORDER_CONSTANT, value=GREY)
    pixels[:height, :width] = head
    return pixels


def _shrunk(eye_distance: float, portrait: Portrait, _: Portrait) -> np.ndarray:
    return portrait.resized(eye_distance / portrait.eye_distance).pixels


def _cut(side: str, points: list[int], portrait: Portrait, _: Portrait) -> np.ndarray:
    """Cuts the photograph off on one side, at the mean of these points of the mesh."""
    x, y = portrait.points[points].mean(0).round().astype(int)
    kept = {"top": np.s_[y:], "bottom": np.s_[:y], "left": np.s_[:, x:], "right": np.s_[:, :x]}
    return portrait.pixels[kept[side]]


def _rolled(degrees: float, portrait: Portrait, _: Portrait) -> np.ndarray:
    """Turns the photograph about the nose, until the eyes' line has this slope."""
    x, y = portrait.points[RIGHT_EYE].mean(0) - portrait.points[LEFT_EYE].mean(0)
    turn = degrees + np.degrees(np.arctan2(y, x))
    matrix = cv2.getRotationMatrix2D(portrait.points[NOSE].tolist(), turn, 1)
    return cv2.warpAffine(portrait.pixels, matrix, portrait.pixels.shape[1::-1], borderValue=GREY)


#: Each fault by its title, with the rule that should catch it.
FAULTS: dict[str, tuple[str, Change]] = {
    "A second person beside the first": ("max_faces", _side_by_side),
    "A second person behind, half as large": ("max_faces", partial(_behind, 0.5)),
    "A second person behind, 0.4 as large": ("max_faces", partial(_behind, 0.4)),
    "Cut off just below the lips": ("min_margin", partial(_cut, "bottom", [LOWER_LIP])),
    "Half of the chin cut off": ("min_margin", partial(_cut, "bottom", [LOWER_LIP, CHIN])),
    "Cut off at the brows": ("min_margin", partial(_cut, "top", [BROW])),
    "Cut off at an eye's outer corner": ("min_margin", partial(_cut, "left", LEFT_EYE[:1])),
    "Half of the face cut off": ("min_margin", partial(_cut, "right", [NOSE])),
    "20 pixels between the eyes": ("min_eye_distance", partial(_shrunk, 20)),
    "26 pixels between the eyes": ("min_eye_distance", partial(_shrunk, 26)),
    "Tilted by 30 degrees": ("max_roll", partial(_rolled, 30)),
    "Tilted by 45 degrees": ("max_roll", partial(_rolled, -45)),
    "Sideways": ("max_roll", lambda portrait, _: np.rot90(portrait.pixels)),
    "Upside down": ("max_roll", lambda portrait, _: np.rot90(portrait.pixels, 2)),
}
#: Changes after which a portrait should still pass.
HARMLESS: dict[str, Change] = {
    "Cut close, with 15% of the face's width around it": lambda portrait, _: portrait.cut_out(0.15),
    "40 pixels between the eyes": partial(_shrunk, 40),
    "Tilted by 10 degrees": partial(_rolled, 10),
}
