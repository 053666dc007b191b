"""Simulates other light on a face, and other skin, by multiplying linear light.

Positions are in *crop pixels*: those of a face's aligned crop of 112 by 112, as in
``occluders.py``. A *stop* is a factor of two in the amount of light.
"""

import cv2
import numpy as np
from scipy.special import expit

from fiqa_lab.core.media.srgb import to_linear, to_srgb
from fiqa_lab.data.faults.occluders import CROP_SIZE, EYES_X, EYES_Y, MIDDLE_X, MIDDLE_Y, NOSE_Y

Rng = np.random.Generator

#: How much red, green and blue each add to a pixel's grey level.
GREY_WEIGHTS = np.array([[0.299], [0.587], [0.114]], "f4")
#: The rows and the columns of the crop that show the eyes, the cheeks, the nose and the mouth.
FACE_AREA = np.s_[42:98, 30:82]

_Y, _X = np.mgrid[:CROP_SIZE, :CROP_SIZE].astype("f4")


def relit(image: np.ndarray, factor: np.ndarray | float) -> np.ndarray:
    """Returns RGB floats from 0 to 255, with the image's linear light multiplied by ``factor``."""
    light = to_linear(image / np.float32(255)) * np.asarray(factor, "f4")
    return 255 * to_srgb(light.clip(0, 1))


def _bump(x: float, y: float, width: float, height: float) -> np.ndarray:
    """Returns a Gaussian on the crop, with a peak of 1 at ``(x, y)``, ``[112, 112]``."""
    return np.exp(-(((_X - x) / width) ** 2 + ((_Y - y) / height) ** 2) / 2)


def _lit_from_one_side(rng: Rng) -> np.ndarray:
    """Returns how much light a rough model of a head gets from a lamp beside, above or below it."""
    depth = 60 * _bump(MIDDLE_X + rng.normal(0, 4), 62, 40, 58)  # the head, in crop pixels
    depth += rng.uniform(4, 11) * _bump(MIDDLE_X, NOSE_Y - 5, 5.5, 11)  # the nose
    for x in EYES_X:
        depth -= rng.uniform(2, 6) * _bump(x, EYES_Y, 9, 6)  # an eye's socket
    slope_y, slope_x = np.gradient(depth)
    direction = np.radians(rng.choice([0, 0, 0, 180, 180, 180, 90, 270]) + rng.normal(0, 20))
    facing_lamp = -slope_x * np.cos(direction) - slope_y * np.sin(direction) + rng.normal(0.05, 0.1)
    return expit(facing_lamp / rng.uniform(0.04, 0.25))


def _outside_cast_shadow(rng: Rng) -> np.ndarray:
    """Returns 0 in a shadow with a gently curved edge, as from a wall or a hat's brim, else 1."""
    direction = np.radians(rng.choice([0, 180, 90]) + rng.normal(0, 20))
    across = (_X - MIDDLE_X) * np.cos(direction) + (_Y - MIDDLE_Y) * np.sin(direction)
    along = (_Y - MIDDLE_Y) * np.cos(direction) - (_X - MIDDLE_X) * np.sin(direction)
    past_edge = across + rng.normal(0, 0.005) * along**2 + rng.normal(0, 7)
    return expit(past_edge / np.exp(rng.uniform(np.log(0.7), np.log(14))))


def _dappled(rng: Rng) -> np.ndarray:
    """Returns patches of light and shadow, as under leaves."""
    cells = rng.integers(4, 11)
    values = rng.standard_normal((cells, cells), "f4")
    patches = cv2.resize(values, (CROP_SIZE, CROP_SIZE), interpolation=cv2.INTER_CUBIC)
    return expit(patches / rng.uniform(0.08, 0.4))


def uneven_light(strength: float, rng: Rng) -> np.ndarray:
    """Returns a factor on the light at each pixel of the crop, ``[112, 112]``.

    The shadows get from 2 stops less light than the lit part, at a strength of 0, to 7 stops less.
    """
    patterns = [_lit_from_one_side] * 4 + [_outside_cast_shadow] * 3 + [_dappled]
    is_lit = patterns[rng.integers(len(patterns))](rng) ** 2
    is_lit = (is_lit / np.quantile(is_lit[FACE_AREA], 0.85)).clip(0, 1)  # some of the face is lit
    shadow = 2 ** -(2 + 5 * strength)
    lit_part = 2 ** rng.uniform(-0.4, 1.2)
    return (lit_part * (shadow + (1 - shadow) * is_lit)).astype("f4")
