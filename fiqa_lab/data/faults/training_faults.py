"""The simulated image faults from which quality models learn.

A *fault* is a kind of damage, such as blur. Each fault has a function, which picks one of several
*ways* to make it, so that a network learns the fault and not one way of faking it. Where the list
in ``rng.choice`` repeats a way, that is on purpose, to draw it more often. Evaluations use the
module ``degrade`` instead, which shares no code with this one.

Each fault's function returns an image of the same shape, not yet clipped. They all take:

- ``image``: RGB floats on a scale of 0 to 255 *grey levels*, ``[H, W, 3]``.
- ``strength``: from 0, the mildest form of the fault, to 1.
- ``face``: where the face is, so that sizes follow the face's size and not the image's. Sizes are
  given in *crop pixels*: the pixels of a standard cut-out of the face, 112 by 112.
- ``rng``: the source of all random choices.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from fiqa_lab.data.faults.occluders import random_occluder

Rng = np.random.Generator

#: The centre of a spot of light or shadow is drawn from a normal distribution. These are its mean
#: ``(x, y)`` and its standard deviation, in crop pixels.
SPOT_CENTRE = (56, 64)
SPOT_SCATTER = 15
#: A motion blur follows a path of so many straight pieces.
PATH_PIECES = 16
SECOND_FAULT_CHANCE = 0.2
#: The chance that a degraded image is also saved as a JPEG, and the range of that file's quality.
CAMERA_JPEG_CHANCE = 0.5
CAMERA_JPEG_QUALITY = (70, 97)


@dataclass
class FacePosition:
    """Where a face lies in an image.

    Attributes:
        matrix: The affine matrix, ``[2, 3]``, that maps crop pixels to the image's pixels.
    """

    matrix: np.ndarray

    @property
    def scale(self) -> float:
        """The length of one crop pixel, in pixels of the image."""
        return float(np.sqrt(abs(np.linalg.det(self.matrix[:, :2]))))

    def random_spot(self, image: np.ndarray, radius: float, rng: Rng) -> np.ndarray:
        """Returns a soft oval somewhere on the face, ``[H, W, 1]``, which fades from 1 to 0.

        The oval is a Gaussian, with a standard deviation of about ``radius`` crop pixels.
        """
        height, width = image.shape[:2]
        centre_x, centre_y = self.matrix @ [*rng.normal(SPOT_CENTRE, SPOT_SCATTER), 1]
        sigma_x, sigma_y = radius * self.scale * rng.uniform(0.7, 1.4, 2)
        across = _bell_curve(width, centre_x, sigma_x)
        down = _bell_curve(height, centre_y, sigma_y)
        return np.outer(down, across)[..., None]

    def onto(self, image: np.ndarray, drawing: np.ndarray) -> np.ndarray:
        """Moves a drawing from the crop onto the face in the image. Its edges extend outwards."""
        size = _width_and_height(image)
        return cv2.warpAffine(drawing, self.matrix, size, borderMode=cv2.BORDER_REPLICATE)


Fault = Callable[[np.ndarray, float, FacePosition, Rng], np.ndarray]


def _bell_curve(length: int, centre: float, sigma: float) -> np.ndarray:
    """Returns a Gaussian with a peak of 1, at the positions from 0 to ``length - 1``."""
    return np.exp(-(((np.arange(length) - centre) / sigma) ** 2) / 2).astype("f4")


def _to_uint8(image: np.ndarray) -> np.ndarray:
    """Returns the image clipped and rounded to whole grey levels."""
    return (image.clip(0, 255) + 0.5).astype("u1")


def _compressed(image: np.ndarray, quality: float, suffix: str = ".jpg") -> np.ndarray:
    """Returns the image after JPEG or WebP compression, at a ``quality`` from 1 to 100 (best)."""
    setting = cv2.IMWRITE_JPEG_QUALITY if suffix == ".jpg" else cv2.IMWRITE_WEBP_QUALITY
    bgr = _to_uint8(image)[..., ::-1]
    _, encoded = cv2.imencode(suffix, bgr, [setting, max(1, round(quality))])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB), "f4")


def _width_and_height(image: np.ndarray) -> tuple[int, int]:
    return image.shape[1], image.shape[0]


def _resized(image: np.ndarray, scale: float, method: int = cv2.INTER_AREA) -> np.ndarray:
    """Returns the image at ``scale`` times its size, by one of OpenCV's interpolation methods."""
    size = [max(1, round(side * scale)) for side in _width_and_height(image)]
    return cv2.resize(image, size, interpolation=method)


def _grain(image: np.ndarray, rng: Rng, colour: bool = True) -> np.ndarray:
    """Returns standard normal noise, ``[H, W, 3]`` with ``colour`` and ``[H, W, 1]`` without."""
    return rng.standard_normal((*image.shape[:2], 3 if colour else 1), "f4")


def _motion_path(radius: int, shaky: bool, rng: Rng) -> np.ndarray:
    """Returns the points ``(x, y)`` of a camera's path through a blur kernel of that radius.

    The kernel is a square of ``2 * radius + 1`` pixels. The path has ``PATH_PIECES`` pieces of
    equal length, and is centred in it. It is straight, unless ``shaky`` bends it at random after
    each piece.
    """
    bends = rng.normal(0, 0.5 if shaky else 0, PATH_PIECES).cumsum()  # radians
    # The direction is any angle from 0 to pi, or sometimes exactly horizontal or vertical.
    share_of_pi = rng.random() if rng.random() < 0.7 else rng.choice([0, 0.5])
    direction = np.pi * share_of_pi
    # The points are the complex numbers x + iy. A straight path is twice the radius long.
    path = np.exp(1j * (direction + bends)).cumsum() * radius / (PATH_PIECES // 2)
    points = (path - path.mean()).view(float).reshape(-1, 2) + radius
    return points.round().astype("i4")


def _blur(image: np.ndarray, strength: float, face: FacePosition, rng: Rng) -> np.ndarray:
    """Returns the image out of focus, smoothed by a filter, or smeared by the camera's motion."""
    sigma = (0.7 + 4 * strength) * face.scale  # the blur's width, in the image's pixels
    way = rng.choice(["gaussian", "defocus", "box", "motion", "motion", "shake", "median"])
    if way == "gaussian":
        return cv2.GaussianBlur(image, (0, 0), sigma, sigmaY=sigma * rng.uniform(0.7, 1.2))
    if way == "box":
        side = max(2, round(3.2 * sigma))
        return cv2.blur(image, (side, side))
    if way == "median":
        return cv2.medianBlur(_to_uint8(image), 2 * round(1.5 * sigma) + 1).astype("f4")
    radius = int(2.8 * sigma) + 1
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), "f4")
    if way == "defocus":  # a filled disc
        cv2.circle(kernel, (radius, radius), max(1, round(1.8 * sigma)), color=[1], thickness=-1)
    else:
        path = _motion_path(radius, shaky=way == "shake", rng=rng)
        cv2.polylines(kernel, [path], isClosed=False, color=[1])
    return cv2.filter2D(image, ddepth=-1, kernel=kernel / kernel.sum())


def _low_resolution(image: np.ndarray, strength: float, face: FacePosition, rng: Rng) -> np.ndarray:
    """Returns the image shrunk, sometimes saved as a JPEG, and enlarged to its old size again."""
    down = rng.choice([cv2.INTER_AREA] * 4 + [cv2.INTER_LINEAR, cv2.INTER_NEAREST])
    up = rng.choice([cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4, cv2.INTER_NEAREST])
    # The face's new size as a share of 112 pixels: 55% at strength 0, and 11% at strength 1.
    resolution = 0.55 * 0.2**strength
    small = _resized(image, min(0.9, resolution / face.scale), int(down))
    if rng.random() < 0.35:
        small = _compressed(small, quality=rng.uniform(75, 98))
    return cv2.resize(small, _width_and_height(image), interpolation=int(up))


def _noise(image: np.ndarray, strength: float, face: FacePosition, rng: Rng) -> np.ndarray:
    """Returns the image with grey or coloured noise of one of several kinds."""
    # The noise's standard deviation, in grey levels. A large face gets more, because it is later
    # shrunk to the size of a crop, which averages some of the noise away.
    sigma = (5 + 55 * strength) * max(1, face.scale)
    colour = rng.random() < 0.65
    way = rng.choice(["even", "even", "shot", "speckle", "coarse", "impulse"])
    grain = _grain(image, rng, colour)
    if way == "shot":  # grows with the root of the brightness, and is `sigma` at grey level 110
        grain = grain * np.sqrt(image.clip(0) / 110)
    elif way == "speckle":  # grows with the brightness, and is `sigma` at grey level 120
        grain = grain * image / 120
    elif way == "coarse":  # grains of more than a pixel, at 0.6 times `sigma`
        grain = cv2.GaussianBlur(grain, (0, 0), rng.uniform(0.5, 1.1)).reshape(grain.shape)
        grain *= 0.6 / grain.std()
    elif way == "impulse":  # a share of the values becomes 0 or 255
        is_replaced = rng.random(grain.shape, "f4") < 0.005 + 0.2 * strength**2
        black_or_white = np.where(grain > 0, np.float32(255), np.float32(0))
        return np.where(is_replaced, black_or_white, image)
    return image + sigma * grain


def _compression(image: np.ndarray, strength: float, face: FacePosition, rng: Rng) -> np.ndarray:
    """Returns the image after heavy JPEG or WebP compression, sometimes at a smaller size."""
    way = rng.choice(["jpeg", "jpeg", "jpeg", "webp", "twice"])
    scale = 1.0 if rng.random() < 0.6 else rng.uniform(0.55, 1)
    small = _resized(image, scale)
    quality = 30 * 0.07**strength  # on JPEG's scale, from 30 down to 2
    if way == "twice":
        # The first pass is upside down, so that its blocks do not line up with the second's.
        small = _compressed(small[::-1, ::-1], 1.5 * quality)[::-1, ::-1]
    if way == "webp":
        small = _compressed(small, quality / 2, ".webp")
    else:
        small = _compressed(small, quality)
    return cv2.resize(small, _width_and_height(image))


def _dark(image: np.ndarray, strength: float, face: FacePosition, rng: Rng) -> np.ndarray:
    """Returns the image underexposed or in shadow, with a slight colour cast and sensor noise."""
    gain = 0.45 * 0.09**strength  # the factor on the brightness, from 0.45 down to 0.04
    way = rng.choice(["gain", "gain", "gamma", "both", "offset", "shadow"])
    if way == "gain":
        image = image * gain
    elif way == "gamma":
        image = 255 * (image.clip(0) / 255) ** (2 + 5 * strength)
    elif way == "both":
        image = 255 * gain**0.6 * (image.clip(0) / 255) ** (1.3 + 1.5 * strength)
    elif way == "offset":  # the darkest 45% to 90% of the values become black
        black_level = np.quantile(image[::4, ::4], 0.45 + 0.45 * strength)
        image = (image - black_level).clip(0)
    else:  # a shadow on the face, with some light left around it
        outside_shadow = 1 - (1.6 * face.random_spot(image, radius=45, rng=rng)).clip(0, 1)
        image = image * (gain / 2 + outside_shadow * rng.uniform(0.1, 0.5))
    colour_cast = rng.uniform(0.9, 1.1, 3).astype("f4")  # a factor on each channel
    noise_level = rng.choice([0, 1, 2, 4, 6])  # grey levels
    return image * colour_cast + noise_level * _grain(image, rng)


def _bright(image: np.ndarray, strength: float, face: FacePosition, rng: Rng) -> np.ndarray:
    """Returns the image overexposed, behind a bright haze, or with a spot of glare on the face."""
    way = rng.choice(["gain", "gain", "gamma", "offset", "glare", "glare", "haze"])
    if way == "gain":
        lift = rng.uniform(0, 60 * strength)  # grey levels
        return image * (1.4 + 2.8 * strength) + lift
    if way == "gamma":
        gamma = 0.45 * 0.2**strength
        return 255 * (image.clip(0) / 255) ** gamma * rng.uniform(1, 1.15)
    if way == "offset":
        return image + 60 + 140 * strength  # grey levels
    tint = rng.uniform(0.88, 1, 3).astype("f4")  # the light's colour, where 1 is white
    if way == "haze":
        opacity = 0.45 + 0.47 * strength
        haze_level = rng.uniform(190, 255)  # grey levels
        return image * (1 - opacity) + opacity * tint * haze_level
    spot = face.random_spot(image, radius=10 + 28 * strength, rng=rng)
    if rng.random() < 0.5:  # the glare adds its light
        peak_level = rng.uniform(170, 400)  # grey levels
        return image + spot * tint * peak_level
    cover = (spot * rng.uniform(1, 1.6)).clip(0, 1)  # the glare hides what lies under it
    return image + (255 * tint - image) * cover


def _occlusion(image: np.ndarray, strength: float, face: FacePosition, rng: Rng) -> np.ndarray:
    """Returns the image with a random object in front of the face."""
    cover, texture = random_occluder(image, strength, face.matrix, rng)
    return image + (texture - image) * cover


@dataclass(frozen=True)
class FaultSet:
    """The faults from which the damaged copies of training images are made.

    Attributes:
        name: Tells the sets apart in the cache, which holds the copies' embeddings.
        faults: Each fault's function by its name, in the order in which they are applied: from the
            scene to the saved file.
        odds: How often a fault is drawn, in relation to those that are not listed here.
    """

    name: str
    faults: dict[str, Fault]
    odds: dict[str, float]

    def draw_strengths(self, rng: Rng) -> np.ndarray:
        """Draws a strength for each fault. One or two are above 0, and the rest 0."""
        odds = np.array([self.odds.get(name, 1) for name in self.faults])
        count = 2 if rng.random() < SECOND_FAULT_CHANCE else 1
        chosen = rng.choice(len(self.faults), count, replace=False, p=odds / odds.sum())
        strengths = np.zeros(len(self.faults))
        strengths[chosen] = 1 - rng.random(len(chosen))  # never exactly 0
        return strengths

    def apply(
        self, image: np.ndarray, strengths: np.ndarray, face: FacePosition, rng: Rng
    ) -> np.ndarray:
        """Returns the image with the given faults. Half of the time, it adds mild JPEG compression.

        Args:
            image: RGB ``uint8``, ``[H, W, 3]``. The result has the same shape and type.
            strengths: A strength for each fault, where 0 leaves the fault out.
            face: Where the face lies in the image.
            rng: The source of all random choices.
        """
        pixels = image.astype("f4")
        for fault, strength in zip(self.faults.values(), strengths.tolist(), strict=True):
            if strength:
                pixels = fault(pixels, strength, face, rng).clip(0, 255).astype("f4")
        if rng.random() < CAMERA_JPEG_CHANCE:
            pixels = _compressed(pixels, rng.uniform(*CAMERA_JPEG_QUALITY))
        return _to_uint8(pixels)


STANDARD_FAULTS = FaultSet(
    name="face view",
    faults={
        "occlusion": _occlusion,
        "bright": _bright,
        "blur": _blur,
        "dark": _dark,
        "noise": _noise,
        "low_resolution": _low_resolution,
        "compression": _compression,
    },
    odds={"occlusion": 1.8},  # Occlusion varies most.
)
