"""Measures where a photograph is dark, and brightens what is there.

A *level* is a grey value from 0 (black) to 255 (white). A *patch* is a round area whose levels all
pass some test, such as being dark. Patches are found in a small *thumbnail*, whose pixels are
called *cells*. That takes far less time than one run of a face detector.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from fiqa_lab.core.detection.candidates import prominence
from fiqa_lab.core.media.photo import Photo

THUMBNAIL_SIDE = 64  # cells on the longer side
MIN_PATCH_RADIUS = 2  # cells
FACE_PER_RADIUS = 2.5  # a face may be this many radii large, as parts of it lie outside its patch
MARGIN_PER_RADIUS = 1.6  # a shadow's region extends this many radii from each patch's centre

# The levels of a face, or of a shadow.
FACE_REACH = 0.35  # a face's levels are read within this share of its box from the box's centre
FACE_SAMPLES = 12  # pixels that are read along each side of that area
BLACK_QUANTILE = 0.03
SKIN_QUANTILE = 0.65

MAX_BLACK = 80  # glare raises a photograph's black to this level at most
TYPICAL_RANGE = 17  # levels between black and skin in a face that is too dark to be detected
TYPICAL_WEIGHT = 0.3  # how far a shadow's own range is drawn towards that, as it may be clothes

# Brightening.
NOISE_MARGIN = 2  # levels below black that are kept, as noise takes a face's pixels there
MIN_RANGE = 3  # levels between black and skin; a smaller range is mostly noise
CURVE_STEEPNESS = 0.6  # the skin's level becomes 255 x (1 - exp(-0.6)), or 115
SATURATION = 0.5  # the share of the colour that is kept, as a shadow's colour is mostly noise
SMOOTHING = 1  # pixels; the standard deviation of the blur that takes out the noise


class Levels(NamedTuple):
    """How dark a face or a shadow is.

    Attributes:
        black: The level of its darkest parts. Glare from a light behind a face raises it.
        skin: The level that its skin has, or would have.
    """

    black: float
    skin: float

    def brighten(self, pixels: np.ndarray) -> np.ndarray:
        """Returns RGB bytes in which a face of these levels is well exposed, and less noisy.

        The tone curve is straight in the shadows, as a longer exposure would be. It then bends
        over, so that a face that is brighter than expected keeps some detail.
        """
        black = max(0, self.black - NOISE_MARGIN)
        relative = (np.arange(256) - black).clip(0) / max(MIN_RANGE, self.skin - black)
        curve = 255 * (1 - np.exp(-CURVE_STEEPNESS * relative))
        bright = cv2.GaussianBlur(cv2.LUT(pixels, curve.round().astype("u1")), (3, 3), SMOOTHING)
        grey = cv2.cvtColor(cv2.cvtColor(bright, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        return cv2.addWeighted(bright, SATURATION, grey, 1 - SATURATION, 0)


class Shadow(NamedTuple):
    """The part of a photograph in which a dark face could be.

    Attributes:
        region: x1, y1, x2 and y2, in the photograph's pixels.
        levels: A guess at the levels of a face there.
    """

    region: tuple[int, int, int, int]
    levels: Levels


def thumbnail(photo: Photo) -> np.ndarray:
    """Returns a photograph's thumbnail as RGB bytes, ``[rows, columns, 3]``, without specks."""
    scale = THUMBNAIL_SIDE / max(photo.shape[:2])
    height, width = (max(1, round(side * scale)) for side in photo.shape[:2])
    return cv2.medianBlur(cv2.resize(photo.overview(), (width, height)), 3)


def patch_radii(passes: np.ndarray) -> np.ndarray:
    """Returns the radius, in cells, of the largest patch around each cell of a thumbnail.

    Args:
        passes: Whether each cell passes the test. A patch that is too small to be a face gets 0.

    Example:
        >>> passes = np.zeros((9, 9), bool)
        >>> passes[1:6, 1:6] = passes[7, 7] = True
        >>> radii = patch_radii(passes)
        >>> int(radii[3, 3]), int(radii[7, 7])
        (3, 0)
    """
    radii = cv2.distanceTransform(passes.view("u1"), cv2.DIST_L2, cv2.DIST_MASK_5)
    return np.minimum(radii, min(passes.shape) / 2) * (radii >= MIN_PATCH_RADIUS)


@lru_cache(maxsize=16)
def centralities(shape: tuple[int, int]) -> np.ndarray:
    """Returns each cell's nearness to the centre, from 0 to 1, as it counts in a prominence."""
    # It is the prominence of a face that is one cell large, and has confidence 1.
    y, x = np.indices(shape, "f4").reshape(2, -1)
    return prominence(np.column_stack([x, y, x + 1, y + 1, np.ones_like(x)]), shape).reshape(shape)


def face_levels(photo: Photo, box: np.ndarray) -> Levels:
    """Returns the levels in the middle of a face's box, which leaves out the background."""
    pixels = photo.overview()
    corners = box.reshape(2, 2) * (pixels.shape[1] / photo.shape[1])
    centre = corners.mean(0)
    reach = FACE_REACH * (corners[1] - corners[0])
    (left, top), (right, bottom) = np.clip([centre - reach, centre + reach], 0, None).astype(int)
    middle = pixels[top : bottom + 1, left : right + 1]
    if not middle.size:  # the box lies outside the photograph, so nothing in it is dark
        return Levels(255, 255)
    samples = cv2.resize(middle, (FACE_SAMPLES, FACE_SAMPLES))
    levels = np.sort(cv2.cvtColor(samples, cv2.COLOR_RGB2GRAY), axis=None)
    black, skin = (int(levels[int(q * len(levels))]) for q in (BLACK_QUANTILE, SKIN_QUANTILE))
    return Levels(black, skin)


class ShadowMap:
    """Finds the dark patches of one photograph.

    Attributes:
        black: The level of the photograph's darkest area. Darkness is measured from there, as the
            glare of a light behind a face turns black to grey.
    """

    def __init__(self, photo: Photo) -> None:
        self.photo = photo
        self.grey = cv2.cvtColor(thumbnail(photo), cv2.COLOR_RGB2GRAY)
        self.black = min(MAX_BLACK, int(self.grey.min()))
        self.cell_side = max(photo.shape[:2]) / THUMBNAIL_SIDE  # in the photograph's pixels

    def shadow(
        self, max_level: float, min_prominence: float, taken_boxes: Iterable[np.ndarray] = ()
    ) -> Shadow | None:
        """Returns the region around all the dark patches that could be faces, if there are any.

        Args:
            max_level: A patch is dark if it is fewer levels than this above ``black``.
            min_prominence: Only patches that could hide a more prominent face than this count.
            taken_boxes: The boxes of known faces, where no other face can be.
        """
        is_dark = self.grey < self.black + max_level
        for box in taken_boxes:
            left, top, right, bottom = (max(0, int(edge / self.cell_side)) for edge in box.tolist())
            is_dark[top : bottom + 1, left : right + 1] = False
        radii = patch_radii(is_dark)
        nearness = centralities(self.grey.shape)
        could_be_face = radii * nearness > min_prominence / (FACE_PER_RADIUS * self.cell_side)
        could_be_face &= self.grey > 0  # pure black, such as a border, hides nothing
        if not could_be_face.any():
            return None

        centres = np.argwhere(could_be_face)[:, ::-1] + 0.5  # x and y
        margins = MARGIN_PER_RADIUS * (radii[could_be_face, None] + 1)
        left, top = (self.cell_side * (centres - margins).min(0)).clip(0).astype(int)
        ends = self.cell_side * (centres + margins).max(0)
        right, bottom = np.minimum(ends, self.photo.shape[1::-1]).astype(int)
        mean = np.average(self.grey[could_be_face], weights=nearness[could_be_face])
        spread = max(0, mean - self.black) ** (1 - TYPICAL_WEIGHT) * TYPICAL_RANGE**TYPICAL_WEIGHT
        return Shadow((left, top, right, bottom), Levels(self.black, self.black + spread))
