"""Simulated faults of light and colour, for testing the reasons that Swift gives for a low score.

They are made with Pillow alone, and share no code with the faults that Swift was trained on. Each
takes the four arguments that ``independent_faults.py`` describes, and returns a degraded copy.
"""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from experiments.swift.independent_faults import Fault, Picture
from fiqa_lab.core.assessment import Assessment

LAMP_COLOURS = ("#ff2000", "#ff8000", "#20ff30", "#1040ff", "#e000ff")
SEPIA = {"black": "#1c0f04", "mid": "#a0784c", "white": "#fff4dc"}
FADED = {"black": "#585070", "white": "#e8dcb0"}


def _shaded(image: Picture, shadow: Picture, strength: float) -> Picture:
    """Returns the image at 35% down to 8% of its brightness where the mask ``shadow`` is white."""
    dimmed = ImageEnhance.Brightness(image).enhance(0.35 - 0.27 * strength)
    return Image.composite(dimmed, image, shadow)


def _half_in_shadow(image: Picture, face: Assessment, softness: float, rng: Generator) -> Picture:
    """Returns a mask of one half of the face, whose edge is blurred by ``softness`` pixels."""
    left, _, right, _ = face.box
    middle = (left + right) / 2
    slant = rng.uniform(-40, 40)  # pixels, at the top of the image
    far_x = image.width * rng.integers(2)
    corners = [
        (middle + slant, 0),
        (middle - slant, image.height),
        (far_x, image.height),
        (far_x, 0),
    ]
    shadow = Image.new("L", image.size)
    ImageDraw.Draw(shadow).polygon(corners, 255)
    return shadow.filter(ImageFilter.GaussianBlur(softness))


def _window_light(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image with light that fades gradually from one cheek to the other."""
    return _shaded(image, _half_in_shadow(image, face, 14, rng), strength)


def _low_sun(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image with one side of the face brightened, and the other in a hard shadow."""
    sunlit = ImageEnhance.Brightness(image).enhance(1.25)
    return _shaded(sunlit, _half_in_shadow(image, face, 3, rng), strength)


def _side_lamp(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image in shadow, apart from a soft pool of light round one side of the face."""
    left, top, right, bottom = face.box
    centre_x = (left, right)[rng.integers(2)]
    radius = 0.55 * (right - left)
    shadow = Image.new("L", image.size, 255)
    ImageDraw.Draw(shadow).ellipse((centre_x - radius, top - 20, centre_x + radius, bottom + 20), 0)
    return _shaded(image, shadow.filter(ImageFilter.GaussianBlur(8)), strength)


def _grey(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image in black and white, with up to 1.4 times its contrast."""
    return ImageEnhance.Contrast(image.convert("L")).enhance(1 + 0.4 * strength).convert("RGB")


def _one_channel(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the red or the green channel alone, like black-and-white film behind a filter."""
    return image.getchannel(int(rng.integers(2))).convert("RGB")


def _sepia(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image in shades of brown."""
    return ImageOps.colorize(image.convert("L"), **SEPIA)


def _lamp_colour(image: Picture, rng: Generator) -> Picture:
    """Returns a picture of the image's size, in one of the lamps' colours."""
    return Image.new("RGB", image.size, LAMP_COLOURS[rng.integers(len(LAMP_COLOURS))])


def _coloured_lamp(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image with 50% to 90% of its light from a coloured lamp."""
    under_lamp = ImageChops.multiply(image, _lamp_colour(image, rng))
    return Image.blend(image, under_lamp, 0.5 + 0.4 * strength)


def _stage_wash(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image with a colour laid over its middle tones, at 40% to 85%."""
    washed = ImageChops.overlay(image, _lamp_colour(image, rng))
    return Image.blend(image, washed, 0.4 + 0.45 * strength)


def _white_balance(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image too warm or too cold: red and blue get opposite gammas of 1.6 to 2.6."""
    gamma = (1.6 + strength) ** rng.choice([-1, 1])
    levels = np.arange(256) / 255
    curves = 255 * np.concatenate([levels**gamma, levels, levels ** (1 / gamma)])
    return image.point(curves.round().astype(int).tolist())


def _grunge(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image with its local contrast raised by 200% to 500%, as in overdone HDR."""
    return image.filter(ImageFilter.UnsharpMask(10, round(200 + 300 * strength), threshold=0))


def _cartoon(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image smoothed, reduced to between 12 and 5 colours, and with hardened edges."""
    flat = image.filter(ImageFilter.MedianFilter(3)).quantize(round(12 - 7 * strength))
    return flat.convert("RGB").filter(ImageFilter.EDGE_ENHANCE)


def _vintage(image: Picture, face: Assessment, strength: float, rng: Generator) -> Picture:
    """Returns the image with a faded look, 40% to 65% of the way to violet and cream."""
    punchy = ImageEnhance.Contrast(ImageEnhance.Color(image).enhance(2)).enhance(1.5)
    faded = ImageOps.colorize(punchy.convert("L"), **FADED)
    return Image.blend(punchy, faded, 0.4 + 0.25 * strength)


#: For each reason about light and colour: three faults that should lead to it.
LIGHT_AND_COLOUR_FAULTS: dict[str, list[Fault]] = {
    "uneven_light": [_window_light, _low_sun, _side_lamp],
    "no_colour": [_grey, _one_channel, _sepia],
    "colour_cast": [_coloured_lamp, _stage_wash, _white_balance],
    "filter": [_grunge, _cartoon, _vintage],
}
