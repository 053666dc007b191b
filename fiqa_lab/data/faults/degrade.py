"""Simulated image faults, for studies and for augmenting crops. The only user of albumentations.

Every call builds its transforms around a seed from the caller's generator: a shared ``Compose``
would repeat its draws in every worker and epoch.
"""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from PIL import Image

from fiqa_lab.core.seeding import generator
from fiqa_lab.errors import unknown

Step = tuple[str, dict[str, Any]]  # an albumentations transform and its arguments


def _apply(image: np.ndarray, steps: Sequence[Step], rng: np.random.Generator) -> np.ndarray:
    import albumentations  # seconds to import

    transforms = [getattr(albumentations, name)(**settings, p=1) for name, settings in steps]
    compose = albumentations.Compose(transforms, seed=int(rng.integers(2**31)), strict=True)
    return compose(image=np.ascontiguousarray(image))["image"]


def blur(sigma: float) -> Step:
    return "GaussianBlur", {"sigma_limit": (sigma, sigma), "blur_limit": 2 * round(3 * sigma) + 1}


def noise(grey_levels: float, colour: bool = True) -> Step:
    return "GaussNoise", {"std_range": (grey_levels / 255,) * 2, "per_channel": colour}


def jpeg(quality: float) -> Step:
    return "ImageCompression", {"quality_range": (round(quality),) * 2}


def shrink(scale: float, back: int = cv2.INTER_LINEAR) -> Step:
    how = {"downscale": cv2.INTER_AREA, "upscale": back}
    return "Downscale", {"scale_range": (scale, scale), "interpolation_pair": how}


def tone(gain: float, lift: float) -> Step:
    limits = {"contrast_limit": (gain - 1,) * 2, "brightness_limit": (lift, lift)}
    return "RandomBrightnessContrast", limits


#: Each fault at a strength s in 0..1, sized for a face about 100 pixels wide.
FAULTS: dict[str, Callable[[float], list[Step]]] = {
    "blur": lambda s: [blur(0.6 + 3.4 * s)],
    "motion": lambda s: [("MotionBlur", {"blur_limit": (3 + 2 * round(10 * s),) * 2})],
    "noise": lambda s: [noise(4 + 40 * s)],
    "jpeg": lambda s: [jpeg(40 * 0.1**s)],
    "low_resolution": lambda s: [shrink(0.6 * 0.2**s)],
    "dark": lambda s: [tone(0.6 * 0.15**s, 0), noise(1 + 3 * s)],
    "bright": lambda s: [tone(1.2 + 0.8 * s, 0.3 * s)],
    "haze": lambda s: [tone(0.6 - 0.48 * s, 0.25 + 0.3 * s), noise(2)],
    "pixelate": lambda s: [shrink(0.4 * 0.35**s, cv2.INTER_NEAREST)],
    "impulse": lambda s: [("SaltAndPepper", {"amount": (0.01 + 0.14 * s,) * 2})],
    # No model is trained on the faults below, so that they can test what it has not seen.
    "ripple": lambda s: [("ElasticTransform", {"alpha": 15 + 60 * s, "sigma": 4})],
    "posterize": lambda s: [("Posterize", {"num_bits": 3 - round(2 * s)})],
    "rain": lambda s: [
        (
            "RandomRain",
            {
                "rain_type": "torrential" if s > 0.6 else "heavy",
                "drop_length": round(8 + 22 * s),
                "blur_value": 3,
                "brightness_coefficient": 1,
            },
        )
    ],
    "frosted": lambda s: [("GlassBlur", {"max_delta": 1 + round(3 * s), "iterations": 1})],
}
TRAINING_FAULTS = (*list(FAULTS)[:8], "occlusion")

#: A surveillance camera's scale, noise and JPEG quality. A face 100 pixels wide becomes 60, 35, 20.
DISTANCES = {"near": (0.6, 3, 70), "middle": (0.35, 4, 60), "far": (0.2, 5, 50)}


def _occlude(image: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    size = np.array(image.shape[:2])
    face = min(size.min(), max(112, 0.45 * size.min()))
    centre = size / 2 + rng.uniform(-0.3, 0.3, 2) * face
    half = face * (0.1 + 0.17 * strength) * rng.uniform(0.7, 1.4, 2)
    (top, left), (bottom, right) = (centre - half).clip(0).astype(int), (centre + half).astype(int)
    covered = image.copy()
    covered[top:bottom, left:right] = rng.integers(256) * 0.7 + rng.integers(77, size=3)
    return covered


def _film(image: np.ndarray, distance: str, rng: np.random.Generator) -> np.ndarray:
    scale, grey_levels, quality = DISTANCES[distance]
    size = tuple(max(1, round(side * scale)) for side in image.shape[1::-1])
    small = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    small = _apply(small, [blur(0.5), noise(grey_levels), jpeg(quality)], rng)
    return cv2.resize(small, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)


def degrade(image: np.ndarray, fault: str, strength: float, rng: np.random.Generator) -> np.ndarray:
    """The image under one fault, or at one distance, which has no strength. Its size is kept."""
    if fault == "clean":
        return image
    if fault == "occlusion":
        return _occlude(image, strength, rng)
    if fault in DISTANCES:
        return _film(image, fault, rng)
    return _apply(image, FAULTS[fault](strength), rng)


def degrade_at_random(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One of the training faults, and sometimes a second."""
    for fault in rng.choice(TRAINING_FAULTS, 1 + (rng.random() < 0.3), replace=False):
        image = degrade(image, fault, rng.random(), rng)
    return image


def bsrgan(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """DifFIQA's degradation: rounds of blur, shrinking, noise and JPEG in random order.

    The authors enlarge the face to 512 pixels and shrink it by four in each round. This works at
    the face's own size, with their blur widths and shrink factors divided by four.
    """
    for _ in range(1 + (rng.random() < 0.2) + (rng.random() < 0.01)):
        steps = [shrink(min(0.99, 4 / rng.uniform(1, 8)))]
        for _ in range(2):
            sigma = (0.1, 0.7)
            shape = {"blur_limit": (3, 7), "sigma_x_limit": sigma, "sigma_y_limit": sigma}
            steps.append(
                blur(rng.uniform(0.2, 0.7)) if rng.random() < 0.5 else ("AdvancedBlur", shape)
            )
        steps.append(noise(rng.uniform(2, 25), colour=rng.random() < 0.6))
        compression = jpeg(rng.uniform(30, 95))
        if rng.random() < 0.9:
            steps.append(compression)
        shuffled = [steps[index] for index in rng.permutation(len(steps))]
        image = _apply(image, [*shuffled, jpeg(rng.uniform(30, 95))], rng)
    return image


def jpeg2000(image: np.ndarray, bits_per_pixel: float) -> np.ndarray:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG2000", quality_layers=[24 / bits_per_pixel], no_jp2=True)
    return np.array(Image.open(file))


def distort(image: np.ndarray, step: Step, rng: np.random.Generator) -> np.ndarray:
    """The image under one step of an exact size, such as ``blur(2)``."""
    return _apply(image, [step], rng)


@dataclass
class Degradation:
    """Gives each image of a data set one of ``conditions``, by its name and the seed."""

    conditions: list[str]
    strength: Sequence[float] = (0.2, 1.0)
    seed: int = 0

    def __post_init__(self) -> None:
        known = {"clean", "occlusion", *FAULTS, *DISTANCES}
        if strange := set(self.conditions) - known:
            raise unknown("degradation", min(strange), known)

    def condition(self, name: str) -> str:
        return self.conditions[generator(self.seed, name).integers(len(self.conditions))]

    def recipe(self, name: str) -> tuple[object, ...]:
        """All that decides this image's fault, besides its pixels."""
        return self.condition(name), tuple(self.strength), self.seed

    def __call__(self, image: np.ndarray, name: str) -> np.ndarray:
        rng = generator(self.seed, image)
        return degrade(
            image, self.condition(name), rng.uniform(self.strength[0], self.strength[1]), rng
        )
