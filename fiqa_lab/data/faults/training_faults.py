"""The simulated faults that models learn from. Each is made in many ways, so that a network
learns the fault and not one way of faking it. Studies use ``degrade.py``, which shares no code.

A fault takes RGB floats in 0..255, a strength in 0..1, the frame of the face, and a generator.
"""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from fiqa_lab.data.faults.occluders import occluder

Rng = np.random.Generator


@dataclass
class FacePosition:
    """Where the face is: ``matrix`` maps its crop of 112 pixels to the image."""

    matrix: np.ndarray

    @property
    def unit(self) -> float:
        """The image's pixels in one of the crop's."""
        return float(np.sqrt(abs(np.linalg.det(self.matrix[:, :2]))))

    def spot(self, image: np.ndarray, radius: float, rng: Rng) -> np.ndarray:
        """A soft oval somewhere on the face, from 1 at its centre to 0."""
        centre = self.matrix @ [*rng.normal((56, 64), 15), 1]
        widths = radius * self.unit * rng.uniform(0.7, 1.4, 2)
        x, y = (
            np.exp(-(((np.arange(side) - middle) / width) ** 2) / 2).astype("f4")
            for side, middle, width in zip(image.shape[1::-1], centre, widths, strict=True)
        )
        return np.outer(y, x)[..., None]


def _bytes(image: np.ndarray) -> np.ndarray:
    return (image.clip(0, 255) + 0.5).astype("u1")


def _saved(image: np.ndarray, quality: float, suffix: str = ".jpg") -> np.ndarray:
    setting = cv2.IMWRITE_JPEG_QUALITY if suffix == ".jpg" else cv2.IMWRITE_WEBP_QUALITY
    file = cv2.imencode(suffix, _bytes(image)[..., ::-1], [setting, max(1, round(quality))])[1]
    return np.asarray(cv2.imdecode(file, cv2.IMREAD_COLOR_RGB), "f4")


def _resized(image: np.ndarray, scale: float, how: int = cv2.INTER_AREA) -> np.ndarray:
    size = [max(1, round(side * scale)) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=how)


def _grain(image: np.ndarray, rng: Rng, colour: bool = True) -> np.ndarray:
    return rng.standard_normal((*image.shape[:2], 3 if colour else 1), "f4")


def blur(image: np.ndarray, strength: float, frame: FacePosition, rng: Rng) -> np.ndarray:
    sigma = (0.7 + 4 * strength) * frame.unit
    way = rng.choice(["gaussian", "defocus", "box", "motion", "motion", "shake", "median"])
    if way == "gaussian":
        return cv2.GaussianBlur(image, (0, 0), sigma, sigmaY=sigma * rng.uniform(0.7, 1.2))
    if way == "box":
        return cv2.blur(image, (max(2, round(3.2 * sigma)),) * 2)
    if way == "median":
        return cv2.medianBlur(_bytes(image), 2 * round(1.5 * sigma) + 1).astype("f4")
    reach = int(2.8 * sigma) + 1
    kernel = np.zeros((2 * reach + 1,) * 2, "f4")
    if way == "defocus":
        cv2.circle(kernel, (reach, reach), max(1, round(1.8 * sigma)), [1], -1)
    else:
        turns = rng.normal(0, 0.5 if way == "shake" else 0, 16).cumsum()
        heading = np.pi * (rng.random() if rng.random() < 0.7 else rng.choice([0, 0.5]))
        path = np.exp(1j * (heading + turns)).cumsum() * reach / 8
        points = (path - path.mean()).view(float).reshape(-1, 2) + reach
        cv2.polylines(kernel, [points.round().astype("i4")], False, [1])
    return cv2.filter2D(image, -1, kernel / kernel.sum())


def low_resolution(image: np.ndarray, strength: float, frame: FacePosition, rng: Rng) -> np.ndarray:
    down = rng.choice([cv2.INTER_AREA] * 4 + [cv2.INTER_LINEAR, cv2.INTER_NEAREST])
    up = rng.choice([cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4, cv2.INTER_NEAREST])
    small = _resized(image, min(0.9, 0.55 * 0.2**strength / frame.unit), int(down))
    if rng.random() < 0.35:
        small = _saved(small, rng.uniform(75, 98))
    return cv2.resize(small, image.shape[1::-1], interpolation=int(up))


def noise(image: np.ndarray, strength: float, frame: FacePosition, rng: Rng) -> np.ndarray:
    level, colour = (5 + 55 * strength) * max(1, frame.unit), rng.random() < 0.65
    way = rng.choice(["even", "even", "shot", "speckle", "coarse", "impulse"])
    grain = _grain(image, rng, colour)
    if way == "shot":
        grain = grain * np.sqrt(image.clip(0) / 110)
    elif way == "speckle":
        grain = grain * image / 120
    elif way == "coarse":
        grain = cv2.GaussianBlur(grain, (0, 0), rng.uniform(0.5, 1.1)).reshape(grain.shape)
        grain *= 0.6 / grain.std()
    elif way == "impulse":
        hit = rng.random(grain.shape, "f4") < 0.005 + 0.2 * strength**2
        return np.where(hit, np.float32(255) * (grain > 0), image)
    return image + level * grain


def compression(image: np.ndarray, strength: float, frame: FacePosition, rng: Rng) -> np.ndarray:
    way = rng.choice(["jpeg", "jpeg", "jpeg", "webp", "forwarded"])
    scale = 1.0 if rng.random() < 0.6 else rng.uniform(0.55, 1)
    small, quality = _resized(image, scale), 30 * 0.07**strength
    if way == "forwarded":
        small = _saved(small[::-1, ::-1], 1.5 * quality)[::-1, ::-1]  # on another grid
    small = _saved(small, quality / 2, ".webp") if way == "webp" else _saved(small, quality)
    return cv2.resize(small, image.shape[1::-1])


def dark(image: np.ndarray, strength: float, frame: FacePosition, rng: Rng) -> np.ndarray:
    gain = 0.45 * 0.09**strength
    way = rng.choice(["gain", "gain", "gamma", "both", "offset", "shadow"])
    if way == "gain":
        image = image * gain
    elif way == "gamma":
        image = 255 * (image.clip(0) / 255) ** (2 + 5 * strength)
    elif way == "both":
        image = 255 * gain**0.6 * (image.clip(0) / 255) ** (1.3 + 1.5 * strength)
    elif way == "offset":
        image = (image - np.quantile(image[::4, ::4], 0.45 + 0.45 * strength)).clip(0)
    else:
        lit = 1 - (1.6 * frame.spot(image, 45, rng)).clip(0, 1)
        image = image * (gain / 2 + lit * rng.uniform(0.1, 0.5))
    image = image * rng.uniform(0.9, 1.1, 3).astype("f4")
    return image + rng.choice([0, 1, 2, 4, 6]) * _grain(image, rng)


def bright(image: np.ndarray, strength: float, frame: FacePosition, rng: Rng) -> np.ndarray:
    way = rng.choice(["gain", "gain", "gamma", "offset", "glare", "glare", "haze"])
    if way == "gain":
        return image * (1.4 + 2.8 * strength) + rng.uniform(0, 60 * strength)
    if way == "gamma":
        return 255 * (image.clip(0) / 255) ** (0.45 * 0.2**strength) * rng.uniform(1, 1.15)
    if way == "offset":
        return image + 60 + 140 * strength
    tint = rng.uniform(0.88, 1, 3).astype("f4")
    if way == "haze":
        veil = 0.45 + 0.47 * strength
        return image * (1 - veil) + veil * tint * rng.uniform(190, 255)
    spot = frame.spot(image, 10 + 28 * strength, rng)
    if rng.random() < 0.5:
        return image + spot * tint * rng.uniform(170, 400)
    return image + (255 * tint - image) * (spot * rng.uniform(1, 1.6)).clip(0, 1)


def occlusion(image: np.ndarray, strength: float, frame: FacePosition, rng: Rng) -> np.ndarray:
    cover, texture = occluder(image, strength, frame.matrix, rng)
    return image + (texture - image) * cover


#: In the order in which they arise, from the scene to the file.
FAULTS: dict[str, Callable[[np.ndarray, float, FacePosition, Rng], np.ndarray]] = {
    fault.__name__: fault
    for fault in (occlusion, bright, blur, dark, noise, low_resolution, compression)
}


def draw_strengths(rng: Rng) -> np.ndarray:
    """A strength for one of ``FAULTS``, and sometimes for a second; 0 for the others."""
    odds = np.array([1.8 if name == "occlusion" else 1 for name in FAULTS])  # it varies most
    chosen = rng.choice(len(FAULTS), 1 + (rng.random() < 0.2), replace=False, p=odds / odds.sum())
    strengths = np.zeros(len(FAULTS))
    strengths[chosen] = 1 - rng.random(len(chosen))
    return strengths


def spoil(image: np.ndarray, strengths: np.ndarray, frame: FacePosition, rng: Rng) -> np.ndarray:
    """The image under those faults, and often saved as a camera would."""
    pixels = image.astype("f4")
    for fault, strength in zip(FAULTS.values(), strengths.tolist(), strict=True):
        if strength:
            pixels = fault(pixels, strength, frame, rng).clip(0, 255).astype("f4")
    return _bytes(_saved(pixels, rng.uniform(70, 97)) if rng.random() < 0.5 else pixels)
