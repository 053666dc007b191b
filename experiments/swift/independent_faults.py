"""Faults for testing reasons, from Pillow and albumentations. They share no code with training's.

Each takes a PIL image of an LFW photograph, its assessment, a strength in 0..1 and a generator.
"""

import io

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter
from skimage import data

from fiqa_lab.data.faults.degrade import degrade


def _degraded(fault):
    return lambda image, face, s, rng: Image.fromarray(degrade(np.array(image), fault, s, rng))


def _saved(image, kind, **settings):
    image.save(file := io.BytesIO(), kind, **settings)
    return Image.open(file).convert("RGB")


def _small(image, face, s, rng):
    side = round(image.width * (0.3 - 0.2 * s))
    return image.resize((side, side), Image.HAMMING).resize(image.size, Image.BICUBIC)


def _flash(image, face, s, rng):
    side, glow = round(90 + 110 * s), Image.new("L", image.size)
    spot = Image.radial_gradient("L").point(lambda v: 1.5 * max(0, 181 - v) + 40 * (v < 90))
    centre = np.array(face.landmarks[rng.integers(3)]) - side / 2
    glow.paste(spot.resize((side, side)), centre.astype(int).tolist())
    return ImageChops.screen(image, glow.convert("RGB"))


def _object(image, face, s, rng):
    """Part of another photograph, in the shape of a star."""
    picture = (data.coffee, data.chelsea, data.brick, data.grass)[rng.integers(4)]()
    shape, angles = Image.new("L", image.size), np.arange(10) * np.pi / 5 + rng.random()
    reach = (22 + 26 * s) * np.tile([1.25, 0.8], 5)
    points = face.landmarks[rng.integers(5)] + (reach * [np.cos(angles), np.sin(angles)]).T
    ImageDraw.Draw(shape).polygon(points.ravel().tolist(), 255)
    return Image.composite(Image.fromarray(picture).convert("RGB").resize(image.size), image, shape)


def _worn(image, face, s, rng):
    (left, _, right, bottom), pen = face.box, ImageDraw.Draw(image := image.copy())
    if rng.random() < 0.5:
        area = left, face.landmarks[2][1] - 14 * s, right, bottom + 4
        pen.rounded_rectangle(area, 18, ("lightblue", "white", "black")[rng.integers(3)])
    else:
        eyes = np.mean(face.landmarks[:2], 0)[1]
        pen.rounded_rectangle((left, eyes - 8 - 8 * s, right, eyes + 8 + 8 * s), 8, "#181410")
    return image


def _grain(image, face, s, rng):
    grain = Image.fromarray(
        (128 + rng.laplace(0, 12 + 30 * s, image.size)).clip(0, 255).astype("u1")
    )
    return ImageChops.add(image, grain.convert("RGB"), offset=-128)


SPOILERS = {
    "blur": [
        _degraded("blur"),
        _degraded("motion"),
        lambda image, face, s, rng: image.filter(ImageFilter.BoxBlur(2 + 5 * s)),
    ],
    "low_resolution": [_degraded("low_resolution"), _degraded("pixelate"), _small],
    "noise": [_degraded("noise"), _degraded("impulse"), _grain],
    "compression": [
        _degraded("jpeg"),
        lambda image, face, s, rng: _saved(image, "JPEG", quality=round(8 - 7 * s), subsampling=0),
        lambda image, face, s, rng: _saved(image, "AVIF", quality=round(10 - 10 * s), speed=10),
    ],
    "dark": [
        _degraded("dark"),
        lambda image, face, s, rng: ImageEnhance.Brightness(image).enhance(0.25 - 0.2 * s),
        lambda image, face, s, rng: image.point(lambda v: 120 * (v / 255) ** (2 + 2 * s)),
    ],
    "bright": [
        _degraded("bright"),
        lambda image, face, s, rng: ImageEnhance.Brightness(image).enhance(1.8 + 1.7 * s),
        _flash,
    ],
    "occlusion": [_degraded("occlusion"), _object, _worn],
}
