"""Simulated faults, such as blur, for testing the reasons that Swift gives for a low score.

They are made with Pillow and albumentations, and share no code with the faults that Swift was
trained on. Their sizes suit the photographs of the data set LFW, which are 250 pixels square.

Every fault is a function of the same four arguments, and returns a degraded copy of the image:

- ``image``: the photograph;
- ``face``: the assessment of the photograph, whose box and five landmarks say where the face is;
- ``strength``: from 0 for the mildest form of the fault to 1 for the worst;
- ``rng``: the source of any random choices.
"""

import io
from collections.abc import Callable

import numpy as np
import skimage.data
from numpy.random import Generator
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter

from fiqa_lab.core.assessment import Assessment
from fiqa_lab.data.faults.degrade import degrade

Picture = Image.Image
Fault = Callable[[Picture, Assessment, float, Generator], Picture]

#: The nose's place among the five landmarks. The eyes come before it, and the mouth's corners last.
NOSE = 2
#: The value of Pillow's radial gradient at the middle of each edge. It is 0 at the centre.
GRADIENT_AT_EDGE = 181
MASK_COLOURS = ("lightblue", "white", "black")
SUNGLASSES_COLOUR = "#181410"


def _study_fault(name: str) -> Fault:
    """Returns the fault of this name from among those that a study can lay on its images."""

    def add_fault(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
        """Returns the image under that fault."""
        return Image.fromarray(degrade(np.array(image), name, strength, rng))

    return add_fault


def _box_blur(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image blurred by a box filter, with a radius of 2 to 7 pixels."""
    return image.filter(ImageFilter.BoxBlur(2 + 5 * strength))


def _downscale(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image shrunk to between 30% and 10% of its width, and enlarged again."""
    side = round(image.width * (0.3 - 0.2 * strength))
    return image.resize((side, side), Image.HAMMING).resize(image.size, Image.BICUBIC)


def _grain(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image with grey Laplace noise, at a scale of 12 to 42 grey levels."""
    mid_grey = 128  # An image cannot hold negative noise, so this is added and then taken off.
    noise = mid_grey + rng.laplace(0, 12 + 30 * strength, image.size)
    grain = Image.fromarray(noise.clip(0, 255).astype("u1"))
    return ImageChops.add(image, grain.convert("RGB"), offset=-mid_grey)


def _recompressed(image: Picture, file_format: str, **settings: int) -> Picture:
    """Returns the image after it was saved in a lossy format, with Pillow's ``settings``."""
    file = io.BytesIO()
    image.save(file, file_format, **settings)
    return Image.open(file).convert("RGB")


def _poor_jpeg(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image compressed as a JPEG, at a quality of 8 down to 1 out of 100."""
    return _recompressed(image, "JPEG", quality=round(8 - 7 * strength), subsampling=0)


def _poor_avif(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image compressed as an AVIF, at a quality of 10 down to 0 out of 100."""
    return _recompressed(image, "AVIF", quality=round(10 - 10 * strength), speed=10)


def _dim(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image at between 25% and 5% of its brightness."""
    return ImageEnhance.Brightness(image).enhance(0.25 - 0.2 * strength)


def _dark_gamma(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image under a gamma of 2 to 4, with white lowered to grey level 120."""
    return image.point(lambda level: 120 * (level / 255) ** (2 + 2 * strength))


def _overexpose(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image at 1.8 to 3.5 times its brightness."""
    return ImageEnhance.Brightness(image).enhance(1.8 + 1.7 * strength)


def _flash(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image with a round glare, 90 to 200 pixels wide, on an eye or on the nose."""

    def brightness(distance: int) -> float:
        """Returns the glare's grey level at a value of the gradient, with a brighter core."""
        core = 40 if distance < GRADIENT_AT_EDGE // 2 else 0
        return 1.5 * max(0, GRADIENT_AT_EDGE - distance) + core

    side = round(90 + 110 * strength)
    spot = Image.radial_gradient("L").point(brightness).resize((side, side))
    top_left = np.array(face.landmarks[rng.integers(NOSE + 1)]) - side / 2
    glare = Image.new("L", image.size)
    glare.paste(spot, top_left.astype(int).tolist())
    return ImageChops.screen(image, glare.convert("RGB"))


def _star_patch(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image with a star-shaped piece of another photograph over one landmark.

    The star's radius is about 22 to 48 pixels.
    """
    loaders = (skimage.data.coffee, skimage.data.chelsea, skimage.data.brick, skimage.data.grass)
    load_texture = loaders[rng.integers(len(loaders))]
    texture = Image.fromarray(load_texture()).convert("RGB").resize(image.size)

    # The star's ten corners are in turn far from its centre and near to it.
    angles = np.arange(10) * np.pi / 5 + rng.random()
    radii = (22 + 26 * strength) * np.tile([1.25, 0.8], 5)
    centre = face.landmarks[rng.integers(len(face.landmarks))]
    corners = centre + (radii * [np.cos(angles), np.sin(angles)]).T
    star = Image.new("L", image.size)
    ImageDraw.Draw(star).polygon(corners.ravel().tolist(), 255)
    return Image.composite(texture, image, star)


def _mask_or_glasses(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image with a face mask or sunglasses drawn on it, each half of the time.

    The mask reaches up to 14 pixels above the nose, and the sunglasses are 16 to 32 pixels high.
    """
    covered = image.copy()
    pen = ImageDraw.Draw(covered)
    left, _, right, bottom = face.box
    if rng.random() < 0.5:
        nose_y = face.landmarks[NOSE][1]
        area = (left, nose_y - 14 * strength, right, bottom + 4)
        pen.rounded_rectangle(area, radius=18, fill=MASK_COLOURS[rng.integers(len(MASK_COLOURS))])
    else:
        eyes_y = np.mean(face.landmarks[:NOSE], axis=0)[1]
        area = (left, eyes_y - 8 - 8 * strength, right, eyes_y + 8 + 8 * strength)
        pen.rounded_rectangle(area, radius=8, fill=SUNGLASSES_COLOUR)
    return covered


#: For each of seven reasons: three faults that should lead to it.
FAULTS_BY_REASON: dict[str, list[Fault]] = {
    "blur": [_study_fault("blur"), _study_fault("motion"), _box_blur],
    "low_resolution": [_study_fault("low_resolution"), _study_fault("pixelate"), _downscale],
    "noise": [_study_fault("noise"), _study_fault("impulse"), _grain],
    "compression": [_study_fault("jpeg"), _poor_jpeg, _poor_avif],
    "dark": [_study_fault("dark"), _dim, _dark_gamma],
    "bright": [_study_fault("bright"), _overexpose, _flash],
    "occlusion": [_study_fault("occlusion"), _star_patch, _mask_or_glasses],
}
