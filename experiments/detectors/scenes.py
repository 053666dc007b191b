"""Simulates photographs in poor light, from well-lit portraits.

A portrait is cut to the outline of a head and shoulders, and placed on a background. The person,
or the whole frame, is then darkened in linear light by some *stops*, each of which halves the
light. Last come a sensor's noise and JPEG compression.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import skimage.data

#: Photographs without a person, which come with scikit-image.
BACKGROUNDS = (
    "motorcycle_left.png",
    "coffee.png",
    "rocket.jpg",
    "brick.png",
    "grass.png",
    "gravel.png",
    "ihc.png",
    "hubble_deep_field.jpg",
    "moon.png",
    "page.png",
)
#: The kinds of scene, and their descriptions.
SCENES = {
    "white": "dark person on white",
    "window": "dark person before a window",
    "shadow": "dark person in a lit scene",
    "night": "whole frame dark",
    "bystander": "dark subject beside a lit bystander",
    "turned": "dark person on white, turned",
    "glare": "dark person on white, behind glare",
    "flare": "dark person on white, behind uneven flare",
}
FRAMES = ((640, 480), (480, 640), (854, 480), (400, 400))  # width and height, in pixels
HEAD_SHARES = (0.3, 0.75)  # the portrait's side, as a share of the frame's shorter side
MAX_OFFSET = 0.15  # the subject's distance from the centre, as a share of the frame's sides
GLARE_SHARES = (0.005, 0.08)  # the light that glare adds, as a share of white's
FLARE_SHARES = (0.04, 0.16)  # the light that flare adds where all around is white, likewise
FLARE_SPREADS = (0.1, 0.4)  # the flare's standard deviation, as a share of the portrait's side
NOISE_LEVELS = (0.5, 2.5)  # the noise's standard deviation, in grey levels
JPEG_QUALITIES = (75, 95)


class Scene(NamedTuple):
    """A simulated photograph.

    Attributes:
        pixels: RGB bytes, ``[H, W, 3]``.
        landmarks: Where the subject's five landmarks truly are, ``[5, 2]``.
    """

    pixels: np.ndarray
    landmarks: np.ndarray


def _to_light(levels: np.ndarray) -> np.ndarray:
    """Returns the linear light, from 0 to 1, of sRGB's levels from 0 to 255."""
    shares = levels / 255
    return np.where(shares <= 0.04045, shares / 12.92, ((shares + 0.055) / 1.055) ** 2.4)


def _to_levels(light: np.ndarray) -> np.ndarray:
    """Undoes ``_to_light``."""
    return 255 * np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def darkened(pixels: np.ndarray, stops: float) -> np.ndarray:
    """Returns sRGB bytes as they would be with less light, as floats from 0 to 255."""
    return cv2.LUT(pixels, _to_levels(_to_light(np.arange(256)) / 2**stops).astype("f4"))


def through_camera(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns an image as RGB bytes, after adding noise and compressing it as a JPEG."""
    noise = rng.uniform(*NOISE_LEVELS) * rng.standard_normal(pixels.shape, "f4")
    noisy = (pixels + noise).round().clip(0, 255).astype("u1")
    quality = int(rng.integers(*JPEG_QUALITIES))
    _, data = cv2.imencode(".jpg", noisy[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, quality])
    return cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)


@cache
def _background_file(name: str) -> np.ndarray:
    """Returns one of ``BACKGROUNDS`` as RGB bytes."""
    return cv2.imread(str(Path(skimage.data.data_dir, name)), cv2.IMREAD_COLOR_RGB)


def background(size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Returns a random part of a photograph without a person, at ``size`` (width, height)."""
    photo = _background_file(rng.choice(BACKGROUNDS))
    height, width = (rng.uniform(0.5, 1) * np.array(photo.shape[:2])).astype(int)
    top = rng.integers(photo.shape[0] - height + 1)
    left = rng.integers(photo.shape[1] - width + 1)
    return cv2.resize(photo[top : top + height, left : left + width], size)


def _ground(kind: str, size: tuple[int, int], stops: float, rng: np.random.Generator) -> np.ndarray:
    """Returns what lies behind the people of a scene, as floats from 0 to 255."""
    width, height = size
    if kind in ("white", "turned", "glare", "flare"):
        return np.full((height, width, 3), rng.uniform(235, 255), "f4")
    if kind == "bystander" and rng.random() < 0.5:
        return np.full((height, width, 3), rng.uniform(110, 200), "f4")
    is_dark = kind in ("window", "night")
    ground = darkened(background(size, rng), stops if is_dark else 0)
    if kind == "window":
        left, right = (width * rng.uniform([0, 0.55], [0.45, 1])).astype(int)
        ground[: int(height * rng.uniform(0.5, 0.9)), left:right] = (245, 250, 255)
    return ground


def _add_person(
    ground: np.ndarray, portrait: np.ndarray, centre: np.ndarray, side: int, stops: float
) -> np.ndarray:
    """Draws a square portrait as a head on shoulders, and returns its top left corner."""
    corner = (centre - side / 2).astype(int)
    size = ground.shape[1::-1]
    head = cv2.resize(portrait, (side, side), interpolation=cv2.INTER_AREA)
    shift = np.column_stack([np.eye(2), corner])
    person = cv2.warpAffine(head, shift, size, borderMode=cv2.BORDER_REFLECT)
    outline = np.zeros(ground.shape[:2], "f4")
    clothes = portrait[-8:, :8].mean((0, 1)).tolist()  # the colour of the portrait's corner
    shoulders = (centre + (0, 1.4 * side), (1.9 * side, 1.9 * side), 0)
    cv2.ellipse(person, shoulders, clothes, cv2.FILLED)
    cv2.ellipse(outline, shoulders, 1, cv2.FILLED)
    cv2.ellipse(outline, (centre, (0.88 * side, 1.1 * side), 0), 1, cv2.FILLED)
    outline = cv2.GaussianBlur(outline, (5, 5), 0)
    ground[:] = cv2.blendLinear(darkened(person, stops), ground, outline, 1 - outline)
    return corner


def simulate(
    kind: str,
    portrait: np.ndarray,
    landmarks: np.ndarray,
    bystander: np.ndarray,
    stops: float,
    rng: np.random.Generator,
) -> Scene:
    """Returns a scene whose subject is too dark.

    Args:
        kind: One of ``SCENES``.
        portrait: The subject, as a square and tight crop of RGB bytes.
        landmarks: The subject's landmarks in ``portrait``, ``[5, 2]``.
        bystander: Another such crop, for the scene that needs one.
        stops: By how many stops the subject is darkened.
        rng: Chooses the frame's size, the subject's size and place, and the noise.
    """
    size = FRAMES[rng.integers(len(FRAMES))]
    ground = _ground(kind, size, stops, rng)
    side = int(min(size) * rng.uniform(*HEAD_SHARES))
    centre = size * (0.5 + rng.uniform(-MAX_OFFSET, MAX_OFFSET, 2))
    if kind == "bystander":  # who is smaller than the subject, and further from the centre
        side = min(side, size[0] // 2)
        direction = rng.choice([-1, 1])
        centre[0] = size[0] * (0.5 - 0.08 * direction)
        place = np.array([size[0] * (0.5 + 0.32 * direction), centre[1]])
        _add_person(ground, bystander, place, int(side * rng.uniform(0.5, 0.7)), stops=0)
    corner = _add_person(ground, portrait, centre, side, stops)
    if kind == "glare":  # the lens scatters a little of the background's light over everything
        ground = _to_levels(_to_light(ground) + rng.uniform(*GLARE_SHARES))
    if kind == "flare":  # it scatters more, but not far, so the head's rim gets the most
        light = _to_light(ground)
        spilt = cv2.GaussianBlur(light, (0, 0), side * rng.uniform(*FLARE_SPREADS))
        ground = _to_levels(light + rng.uniform(*FLARE_SHARES) * spilt)
    landmarks = corner + landmarks * side / len(portrait)
    for _ in range(rng.integers(1, 4) if kind == "turned" else 0):
        landmarks = np.column_stack([landmarks[:, 1], ground.shape[1] - 1 - landmarks[:, 0]])
        ground = np.rot90(ground)
    return Scene(through_camera(ground, rng), landmarks)
