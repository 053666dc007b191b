"""Simulated image faults, such as blur, for testing quality scorers and for augmenting training.

Images are RGB ``uint8`` arrays, ``[H, W, 3]``, on a scale of 0 to 255 *grey levels*. Every fault
keeps their size. A *strength* runs from 0, the mildest form of a fault, to 1. Most faults are a
short list of *steps*, each of which describes one transform of the albumentations library. No other
module uses that library.
"""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from fiqa_lab.core.seeding import seeded_generator
from fiqa_lab.errors import unknown_name_error

#: The name of an albumentations transform, and its arguments.
TransformStep = tuple[str, dict[str, object]]

RGB_BITS_PER_PIXEL = 24
#: An occlusion is a rectangle that hides part of the face. To place it, the face's size is guessed
#: as this share of the image's shorter side, but at least ``CROP_SIZE`` pixels, the usual side of a
#: ready-made face crop.
FACE_SHARE = 0.45
CROP_SIZE = 112
#: The chance that augmentation applies a second fault.
SECOND_FAULT_CHANCE = 0.3


def _apply_steps(
    image: np.ndarray, steps: Sequence[TransformStep], rng: np.random.Generator
) -> np.ndarray:
    """Returns the image after each of the steps in turn.

    The transforms are built anew at each call, with a seed from ``rng``. A shared ``Compose`` would
    repeat its random draws in every worker process and epoch.
    """
    import albumentations  # imported late, as it takes seconds

    transforms = [getattr(albumentations, name)(**settings, p=1) for name, settings in steps]
    compose = albumentations.Compose(transforms, seed=int(rng.integers(2**31)), strict=True)
    return compose(image=np.ascontiguousarray(image))["image"]


def _exactly(value: float) -> tuple[float, float]:
    """Returns a range that holds one value, since albumentations draws its settings from ranges."""
    return value, value


def blur_step(sigma: float) -> TransformStep:
    """Returns a step of Gaussian blur, with a standard deviation of ``sigma`` pixels."""
    kernel_size = 2 * round(3 * sigma) + 1
    return "GaussianBlur", {"sigma_limit": _exactly(sigma), "blur_limit": kernel_size}


def noise_step(grey_levels: float, colour: bool = True) -> TransformStep:
    """Returns a step of Gaussian noise.

    Args:
        grey_levels: The standard deviation, on the scale from 0 to 255.
        colour: Whether each colour channel gets noise of its own.
    """
    return "GaussNoise", {"std_range": _exactly(grey_levels / 255), "per_channel": colour}


def jpeg_step(quality: float) -> TransformStep:
    """Returns a step of JPEG compression, at a quality from 1 (worst) to 100."""
    return "ImageCompression", {"quality_range": _exactly(round(quality))}


def _downscale_step(scale: float, upscale_method: int = cv2.INTER_LINEAR) -> TransformStep:
    """Returns a step that shrinks the image to ``scale`` times its size, and enlarges it again."""
    methods = {"downscale": cv2.INTER_AREA, "upscale": upscale_method}
    return "Downscale", {"scale_range": _exactly(scale), "interpolation_pair": methods}


def _tone_step(gain: float, lift: float) -> TransformStep:
    """Returns a step that multiplies the pixels by ``gain``, and adds ``lift`` times white."""
    limits: dict[str, object] = {
        "contrast_limit": _exactly(gain - 1),
        "brightness_limit": _exactly(lift),
    }
    return "RandomBrightnessContrast", limits


def _motion_step(length: int) -> TransformStep:
    """Returns a step of motion blur over an odd ``length`` in pixels."""
    return "MotionBlur", {"blur_limit": _exactly(length)}


def _impulse_step(share: float) -> TransformStep:
    """Returns a step that turns a share of the pixels black or white."""
    return "SaltAndPepper", {"amount": _exactly(share)}


def _rain_step(strength: float) -> TransformStep:
    """Returns a step that draws streaks of rain, without darkening the image."""
    return "RandomRain", {
        "rain_type": "torrential" if strength > 0.6 else "heavy",
        "drop_length": round(8 + 22 * strength),  # pixels
        "blur_value": 3,  # pixels
        "brightness_coefficient": 1,
    }


#: Each fault's steps at a strength ``s``. The amounts suit a face that is about 100 pixels wide.
FAULTS: dict[str, Callable[[float], list[TransformStep]]] = {
    "blur": lambda s: [blur_step(sigma=0.6 + 3.4 * s)],
    "motion": lambda s: [_motion_step(length=3 + 2 * round(10 * s))],
    "noise": lambda s: [noise_step(grey_levels=4 + 40 * s)],
    "jpeg": lambda s: [jpeg_step(quality=40 * 0.1**s)],
    "low_resolution": lambda s: [_downscale_step(scale=0.6 * 0.2**s)],
    "dark": lambda s: [_tone_step(gain=0.6 * 0.15**s, lift=0), noise_step(grey_levels=1 + 3 * s)],
    "bright": lambda s: [_tone_step(gain=1.2 + 0.8 * s, lift=0.3 * s)],
    "haze": lambda s: [
        _tone_step(gain=0.6 - 0.48 * s, lift=0.25 + 0.3 * s),
        noise_step(grey_levels=2),
    ],
    "pixelate": lambda s: [_downscale_step(scale=0.4 * 0.35**s, upscale_method=cv2.INTER_NEAREST)],
    "impulse": lambda s: [_impulse_step(share=0.01 + 0.14 * s)],
    # No model is trained on the faults below, so they test a model on what it has not seen.
    "ripple": lambda s: [("ElasticTransform", {"alpha": 15 + 60 * s, "sigma": 4})],  # pixels
    "posterize": lambda s: [("Posterize", {"num_bits": 3 - round(2 * s)})],
    "rain": lambda s: [_rain_step(s)],
    "frosted": lambda s: [("GlassBlur", {"max_delta": 1 + round(3 * s), "iterations": 1})],
}
#: The faults from which ``degrade_at_random`` draws.
AUGMENTATION_FAULTS = (
    "blur",
    "motion",
    "noise",
    "jpeg",
    "low_resolution",
    "dark",
    "bright",
    "haze",
    "occlusion",
)

#: For a simulated surveillance camera at each distance: the factor on the image's size, the noise
#: in grey levels, and the JPEG quality. So a face of 100 pixels shrinks to 60, 35 or 20 pixels.
DISTANCES = {"near": (0.6, 3, 70), "middle": (0.35, 4, 60), "far": (0.2, 5, 50)}


def _occlude(image: np.ndarray, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Returns the image with a plain rectangle near its middle, where the face is taken to be."""
    size = np.array(image.shape[:2])
    face_size = min(size.min(), max(CROP_SIZE, FACE_SHARE * size.min()))  # pixels
    # The offset from the middle and the half sides are shares of the face's size.
    centre = size / 2 + rng.uniform(-0.3, 0.3, 2) * face_size
    half_sides = face_size * (0.1 + 0.17 * strength) * rng.uniform(0.7, 1.4, 2)
    top, left = (centre - half_sides).clip(0).astype(int)
    bottom, right = (centre + half_sides).astype(int)
    # The colour is 70% a random grey and 30% a random tint, in grey levels.
    grey = rng.integers(256) * 0.7
    tint = rng.integers(77, size=3)  # 77 is 30% of 256
    covered = image.copy()
    covered[top:bottom, left:right] = grey + tint
    return covered


def _film_from_distance(image: np.ndarray, distance: str, rng: np.random.Generator) -> np.ndarray:
    """Returns the image as a surveillance camera would film it, enlarged to its old size again."""
    scale, grey_levels, quality = DISTANCES[distance]
    height, width = image.shape[:2]
    small_size = (max(1, round(width * scale)), max(1, round(height * scale)))
    small = cv2.resize(image, small_size, interpolation=cv2.INTER_AREA)
    small = _apply_steps(
        small, [blur_step(sigma=0.5), noise_step(grey_levels), jpeg_step(quality)], rng
    )
    return cv2.resize(small, (width, height), interpolation=cv2.INTER_CUBIC)


def degrade(image: np.ndarray, fault: str, strength: float, rng: np.random.Generator) -> np.ndarray:
    """Returns the image under one simulated fault.

    Args:
        image: RGB ``uint8``, ``[H, W, 3]``. It is not changed.
        fault: ``clean``, ``occlusion``, or a key of ``FAULTS`` or of ``DISTANCES``.
        strength: From 0 to 1. It has no effect on ``clean`` or on a distance.
        rng: The source of all random choices.
    """
    if fault == "clean":
        return image
    if fault == "occlusion":
        return _occlude(image, strength, rng)
    if fault in DISTANCES:
        return _film_from_distance(image, fault, rng)
    return _apply_steps(image, FAULTS[fault](strength), rng)


def degrade_at_random(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns the image under one or sometimes two ``AUGMENTATION_FAULTS``, at random strengths."""
    count = 2 if rng.random() < SECOND_FAULT_CHANCE else 1
    for fault in rng.choice(AUGMENTATION_FAULTS, count, replace=False):
        image = degrade(image, fault, rng.random(), rng)
    return image


def bsrgan(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Returns the image after one to three rounds of blur, shrinking, noise and JPEG compression.

    This imitates the damage in real photographs by the recipe known as BSRGAN, which the quality
    method DifFIQA uses in training. DifFIQA's authors first enlarge the face to 512 pixels, about
    four times its size. We work at the face's own size, so we divide their blur widths and shrink
    factors by four.
    """
    rounds = 1
    for chance_of_another in (0.2, 0.01):
        if rng.random() < chance_of_another:
            rounds += 1
    for _ in range(rounds):
        image = _apply_steps(image, _draw_bsrgan_round(rng), rng)
    return image


def _draw_bsrgan_round(rng: np.random.Generator) -> list[TransformStep]:
    """Draws the steps of one round of ``bsrgan``, in random order but with JPEG at the end."""
    shrink_factor = rng.uniform(1, 8)
    # The authors shrink a face that was enlarged 4 times. For our face, their factor of 8 is thus a
    # scale of 1/2, and a factor of 4 or less means almost no shrinking.
    steps = [_downscale_step(scale=min(0.99, 4 / shrink_factor))]
    for _ in range(2):
        if rng.random() < 0.5:
            steps.append(blur_step(sigma=rng.uniform(0.2, 0.7)))
        else:  # a blur of different widths in two directions, with all sizes in pixels
            kernel: dict[str, object] = {
                "blur_limit": (3, 7),
                "sigma_x_limit": (0.1, 0.7),
                "sigma_y_limit": (0.1, 0.7),
            }
            steps.append(("AdvancedBlur", kernel))
    steps.append(noise_step(grey_levels=rng.uniform(2, 25), colour=rng.random() < 0.6))
    early_compression = jpeg_step(quality=rng.uniform(30, 95))
    if rng.random() < 0.9:
        steps.append(early_compression)
    shuffled = [steps[index] for index in rng.permutation(len(steps))]
    return [*shuffled, jpeg_step(quality=rng.uniform(30, 95))]


def jpeg2000(image: np.ndarray, bits_per_pixel: float) -> np.ndarray:
    """Returns the image after JPEG 2000 compression to about ``bits_per_pixel``."""
    file = io.BytesIO()
    compression_ratio = RGB_BITS_PER_PIXEL / bits_per_pixel
    Image.fromarray(image).save(file, "JPEG2000", quality_layers=[compression_ratio], no_jp2=True)
    return np.array(Image.open(file))


def apply_step(image: np.ndarray, step: TransformStep, rng: np.random.Generator) -> np.ndarray:
    """Returns the image after a single step, such as one that ``blur_step`` returns."""
    return _apply_steps(image, [step], rng)


@dataclass
class Degradation:
    """Applies a random fault to each image of a data set. An image gets the same one in every run.

    An image's *condition* is the name of its fault, or ``clean`` for none. The random generator
    that picks the condition is seeded by ``seed`` and the image's name, so the condition is known
    without reading the image. The generator for the strength and the other random details is seeded
    by ``seed`` and the image's pixels.

    Attributes:
        conditions: The faults to draw from, as ``degrade`` names them. One that is listed twice is
            drawn twice as often, and ``clean`` leaves an image as it is.
        strength: The lowest and the highest strength. Each image's strength is drawn between them.
        seed: Seeds every draw.
    """

    conditions: list[str]
    strength: Sequence[float] = (0.2, 1.0)
    seed: int = 0

    def __post_init__(self) -> None:
        known = {"clean", "occlusion", *FAULTS, *DISTANCES}
        unknown_conditions = set(self.conditions) - known
        if unknown_conditions:
            raise unknown_name_error("degradation", min(unknown_conditions), known)

    def condition(self, name: str) -> str:
        """Returns the condition that is drawn for the image called ``name``."""
        return self.conditions[seeded_generator(self.seed, name).integers(len(self.conditions))]

    def fault_settings(self, name: str) -> tuple[object, ...]:
        """Returns the condition, the range of strengths and the seed for the named image.

        These three and the original pixels fully determine the degraded image. So they are part of
        the key under which results for that image are cached.
        """
        return self.condition(name), tuple(self.strength), self.seed

    def __call__(self, image: np.ndarray, name: str) -> np.ndarray:
        """Returns the image called ``name`` under its condition."""
        rng = seeded_generator(self.seed, image)
        strength = rng.uniform(self.strength[0], self.strength[1])
        return degrade(image, self.condition(name), strength, rng)
