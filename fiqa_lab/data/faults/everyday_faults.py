"""The simulated faults from which Swift learns: the standard ones, and those of ordinary snapshots.

It adds uneven light, missing or false colour, and heavy filters, and more lifelike ways to make
occlusion and darkness. Each function is as ``training_faults.py`` describes. None posterises, as
``degradation=unseen`` measures models on that fault.
"""

import cv2
import numpy as np

from fiqa_lab.data.faults import accessories, lighting
from fiqa_lab.data.faults.lighting import GREY_WEIGHTS
from fiqa_lab.data.faults.occluders import MIDDLE_X, MIDDLE_Y
from fiqa_lab.data.faults.training_faults import STANDARD_FAULTS, FacePosition, FaultSet, Rng

SEPIA = np.array([1.12, 0.98, 0.78], "f4")  # the factors on red, green and blue
#: Coloured lamps, as how much each dims red, green and blue: tungsten, sodium, red, blue, green
#: and purple.
LAMPS = ((0, 0.45, 1), (0, 0.3, 1), (0, 1, 0.9), (1, 0.6, 0), (0.7, 0, 0.7), (0.3, 1, 0))


def _occlusion(image: np.ndarray, strength: float, face: FacePosition, rng: Rng) -> np.ndarray:
    """Returns the image with sunglasses, a hand or a random object in front of the face."""
    way = rng.choice(["sunglasses", "hand", "object"], p=[0.25, 0.2, 0.55])
    if way == "object":
        return STANDARD_FAULTS.faults["occlusion"](image, strength, face, rng)
    if way == "sunglasses":
        layer = accessories.sunglasses(strength, rng)
    else:
        x, y = (face.matrix @ [MIDDLE_X, MIDDLE_Y, 1]).clip(0).astype(int)
        around_nose = cv2.getRectSubPix(image, (round(24 * face.scale) + 1,) * 2, (int(x), int(y)))
        layer = accessories.hand(strength, np.median(around_nose, axis=(0, 1)), rng)
    layer = face.onto(image, layer)
    return image * (1 - layer[..., 3:]) + layer[..., :3]


def _uneven_light(image: np.ndarray, strength: float, face: FacePosition, rng: Rng) -> np.ndarray:
    """Returns the image with part of the face in shadow."""
    factor = face.onto(image, lighting.uneven_light(strength, rng))
    return lighting.relit(image, factor[..., None])


def _dark(image: np.ndarray, strength: float, face: FacePosition, rng: Rng) -> np.ndarray:
    """Returns the image dark in a standard way, or underexposed by 2.5 to 6 stops."""
    if rng.random() < 0.6:
        return STANDARD_FAULTS.faults["dark"](image, strength, face, rng)
    noise = rng.choice([0, 1, 2, 3]) * rng.standard_normal(image.shape, "f4")  # grey levels
    return lighting.relit(image, 2 ** -(2.5 + 3.5 * strength)) + noise


def _colour_cast(image: np.ndarray, strength: float, face: FacePosition, rng: Rng) -> np.ndarray:
    """Returns the image under a coloured lamp, which dims one colour by 1 to 6 stops."""
    dimming = np.array(LAMPS[rng.integers(len(LAMPS))]) + rng.normal(0, 0.08, 3)
    stops = rng.uniform(0, 0.8) - (1 + 5 * strength) * dimming
    return lighting.relit(image, 2**stops)


def _no_colour(image: np.ndarray, strength: float, face: FacePosition, rng: Rng) -> np.ndarray:
    """Returns the image in black and white, or in sepia. More strength gives more contrast."""
    grey = image @ GREY_WEIGHTS
    grey = grey.mean() + (grey - grey.mean()) * (0.9 + 0.4 * strength)
    return grey * SEPIA ** (rng.uniform(0.3, 1.3) if rng.random() < 0.25 else 0)


def _filter(image: np.ndarray, strength: float, face: FacePosition, rng: Rng) -> np.ndarray:
    """Returns the image under one of the effects that photo apps offer."""
    way = rng.choice(["vivid", "grunge", "smooth_skin", "cartoon", "two_colours", "sketch"])
    grey = image @ GREY_WEIGHTS
    if way == "vivid":  # much more saturation and contrast
        vivid = grey + (image - grey) * (1.8 + 2 * strength)
        return grey.mean() + (vivid - grey.mean()) * (1.3 + 0.9 * strength)
    if way == "grunge":  # exaggerated detail, as in an overdone HDR picture
        detail = image - cv2.GaussianBlur(image, (0, 0), rng.uniform(2, 8) * face.scale)
        return image + (1.5 + 4 * strength) * detail
    if way == "two_colours":  # the shadows take one colour, and the highlights another
        shadows = rng.uniform(0, 110, 3)
        highlights = rng.uniform(150, 255, 3)
        tinted = shadows + (highlights - shadows) * grey / 255
        return image + (tinted - image) * (0.6 + 0.4 * strength)

    # The other effects keep the edges, and flatten what lies between them.
    surroundings = cv2.GaussianBlur(grey, (0, 0), 2 * face.scale)[..., None]
    lines = ((grey + 10) / (surroundings + 10)).clip(0, 1) ** (3 + 4 * strength)  # 0 on a line
    if way == "sketch":
        return (image + (245 - image) * (0.5 + 0.5 * strength)) * lines
    flat = image
    for _ in range(3):
        flat = cv2.bilateralFilter(flat, 7, 40 + 70 * strength, 3 * face.scale)
    if way == "cartoon":
        return flat * lines
    sharp_edges = flat + (flat - cv2.GaussianBlur(flat, (0, 0), 1.5 * face.scale))
    return 255 * (sharp_edges.clip(0) / 255) ** rng.uniform(0.7, 1)  # smooth, pale skin


EVERYDAY_FAULTS = FaultSet(
    name="everyday face view",
    faults={
        "occlusion": _occlusion,
        "uneven_light": _uneven_light,
        "colour_cast": _colour_cast,
        "bright": STANDARD_FAULTS.faults["bright"],
        "blur": STANDARD_FAULTS.faults["blur"],
        "dark": _dark,
        "noise": STANDARD_FAULTS.faults["noise"],
        "no_colour": _no_colour,
        "filter": _filter,
        "low_resolution": STANDARD_FAULTS.faults["low_resolution"],
        "compression": STANDARD_FAULTS.faults["compression"],
    },
    odds={
        "occlusion": 2.4,
        "uneven_light": 1.2,
        "colour_cast": 0.5,
        "no_colour": 0.3,
        "filter": 0.7,
    },
)
