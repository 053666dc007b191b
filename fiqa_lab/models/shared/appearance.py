"""Changes what should not matter to a face's quality: its skin tone, exposure and background.

A model that sees one label under many such changes learns to ignore them. Otherwise it takes dark
skin for too little light, since both make a face dark. A *level* is a grey value from 0 to 255, and
a *stop* is a factor of two in the amount of light.
"""

import cv2
import numpy as np

from fiqa_lab.core.media.srgb import to_linear
from fiqa_lab.data.faults.lighting import FACE_AREA, GREY_WEIGHTS, relit
from fiqa_lab.data.faults.occluders import CROP_SIZE, FILLED, MIDDLE_X, clouds
from fiqa_lab.data.faults.training_faults import FacePosition

Rng = np.random.Generator

#: Well-lit skin, from the darkest to the palest, has a median level in this range.
SKIN_LEVELS = (45, 170)
#: The skin is darkened, or lightened, by at most so many stops.
SKIN_STOPS = (-3.0, 1.0)
#: Dark skin absorbs more blue than red. A change of one stop is this many for red, green and blue.
STOPS_BY_COLOUR = np.array([0.94, 1.02, 1.06], "f4")
#: A pixel counts as skin if its ratios of red and of blue to green are near the skin's. How near,
#: as a share, is drawn from this range.
SKIN_COLOUR_TOLERANCES = (0.2, 0.45)
#: The exposure changes by so many stops, but does not take the skin below the level that follows.
EXPOSURE_STOPS = (-2.0, 0.6)
LEAST_EXPOSED_LEVEL = 35
#: A face's highlights are at this quantile of its levels. With them below the first of the two
#: levels that follow it is clearly dark, and above the second it is not dark at all.
HIGHLIGHT_QUANTILE = 0.97
DARK_HIGHLIGHT = 80
LIT_HIGHLIGHT = 120

# Saturation, brightness and tint are each multiplied by exp(STD * a standard normal number).
SATURATION_STD = 0.25
BRIGHTNESS_STD = 0.08
TINT_STD = 0.04  # for each of red, green and blue


def skin_samples(crop: np.ndarray, face: FacePosition) -> np.ndarray:
    """Returns the colours of some pixels from the middle of the face, ``[pixels, 3]``."""
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    aligned = cv2.warpAffine(crop, face.matrix, (CROP_SIZE, CROP_SIZE), flags=flags)
    return aligned[FACE_AREA][::3, ::3].reshape(-1, 3)


def _stops_between(level: float, other_level: float) -> float:
    """Returns how many stops more light the second level stands for than the first."""
    light, other_light = to_linear(np.array([level, other_level]).clip(1) / 255)
    return float(np.log2(other_light / light))


def _colour_ratios(pixels: np.ndarray) -> np.ndarray:
    """Returns the logarithms of red over green and of blue over green, ``[..., 2]``."""
    logarithms = np.log(pixels + 8)  # The 8 keeps the noise of dark pixels from deciding.
    return logarithms[..., ::2] - logarithms[..., 1:2]


def _head(rng: Rng, margin: float) -> np.ndarray:
    """Returns an oval that stands for the head in the aligned crop, from 0 to 1, ``[112, 112]``."""
    oval = np.zeros((CROP_SIZE, CROP_SIZE), "f4")
    width_and_height = (rng.uniform(90, 108) + margin, rng.uniform(130, 160) + margin)  # pixels
    cv2.ellipse(oval, ((MIDDLE_X, CROP_SIZE / 2), width_and_height, 0), [1], FILLED)
    return cv2.GaussianBlur(oval, (0, 0), rng.uniform(0.6, 2.5))


def with_other_skin(crop: np.ndarray, face: FacePosition, rng: Rng) -> np.ndarray:
    """Returns RGB floats with the skin darker or paler, and the eyes, teeth and the rest as before.

    Skin is whatever has nearly the colour of the middle of the face.
    """
    samples = skin_samples(crop, face)
    level, highlight = np.quantile(samples @ GREY_WEIGHTS, [0.5, 0.99])
    new_level = np.exp(rng.uniform(*np.log(SKIN_LEVELS)))
    stops = float(np.clip(_stops_between(level, new_level), *SKIN_STOPS))

    difference = _colour_ratios(crop) - np.median(_colour_ratios(samples), axis=0)
    distance = np.hypot(difference[..., 0], difference[..., 1])
    is_skin = np.exp(-np.square(np.square(distance / rng.uniform(*SKIN_COLOUR_TOLERANCES))))
    is_skin *= face.onto(crop, _head(rng, margin=rng.uniform(-10, 40)))
    # Light that is mirrored by the skin's surface does not depend on its tone.
    shine = (((crop @ GREY_WEIGHTS)[..., 0] - level) / (highlight - level + 10)).clip(0, 1) ** 2
    share = cv2.GaussianBlur((is_skin * (1 - rng.uniform(0, 0.6) * shine)).astype("f4"), (0, 0), 1)
    return relit(crop, 2 ** (stops * share[..., None] * STOPS_BY_COLOUR))


def with_other_background(crop: np.ndarray, face: FacePosition, rng: Rng) -> np.ndarray:
    """Returns RGB floats with a plain wall behind the head."""
    head = face.onto(crop, _head(rng, margin=0))[..., None]
    level = rng.uniform(200, 255) if rng.random() < 0.5 else rng.uniform(0, 220)
    wall = level + rng.normal(0, 8, 3).astype("f4") + 4 * clouds(crop, 3, 1, rng)
    return crop * head + wall.clip(0, 255) * (1 - head)


def exposure_stops(crop: np.ndarray, face: FacePosition, rng: Rng) -> float:
    """Draws a change of exposure that leaves the face's features plain to see."""
    level = float(np.median(skin_samples(crop, face) @ GREY_WEIGHTS))
    return max(rng.uniform(*EXPOSURE_STOPS), min(0, _stops_between(level, LEAST_EXPOSED_LEVEL)))


def darkness(crop: np.ndarray, face: FacePosition) -> float:
    """Returns how clearly a face lacks light, from 0 to 1.

    It is judged by the face's highlights, which depend much less on the skin than its median does.
    """
    highlight = np.quantile(skin_samples(crop, face) @ GREY_WEIGHTS, HIGHLIGHT_QUANTILE)
    return float(np.interp(highlight, (DARK_HIGHLIGHT, LIT_HIGHLIGHT), (1, 0)))


def recoloured(crop: np.ndarray, rng: Rng) -> np.ndarray:
    """Returns RGB bytes, ``[H, W, 3]``, with saturation, brightness and tint slightly changed."""
    saturation, brightness, *tint = rng.standard_normal(5, np.float32)
    grey = crop @ GREY_WEIGHTS
    saturated = grey + (crop - grey) * np.exp(SATURATION_STD * saturation)
    gain = np.exp(BRIGHTNESS_STD * brightness + TINT_STD * np.array(tint))
    return (saturated * gain).clip(0, 255).astype(np.uint8)
