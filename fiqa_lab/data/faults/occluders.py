"""Draws random objects in front of a face, by combining a random shape with a random texture.

Shapes are drawn on the face's aligned crop, a square of 112 pixels in which the eyes, the nose and
the mouth always lie at the same places. Their positions and sizes are in pixels of that crop, as
``(x, y)``. A ``strength`` from 0 to 1 makes them larger. Colours are RGB, from 0 to 255.
"""

import cv2
import numpy as np

Rng = np.random.Generator

CROP_SIZE = 112
#: Places in the aligned crop, in pixels.
MIDDLE_X = 56
MIDDLE_Y = 66  # the middle of the face, a little above the nose's tip
EYES_X = (37, 75)
EYES_Y = 52
NOSE_Y = 72
MOUTH_Y = 90
FACE_LEFT = 14
FACE_RIGHT = 98

WHITE = [255]
FILLED = -1  # OpenCV's line thickness for a filled shape

SHAPES = ["box", "oval", "blob", "mask", "glasses", "band", "edge", "fingers"]
#: A texture that is listed twice is chosen twice as often.
TEXTURES = ["flat", "flat", "shaded", "clouds", "clouds", "pattern", "scene"]
#: The standard deviation of the blur on a shape's outline is one of these, in pixels.
OUTLINE_BLURS = [0.3, 0.3, 0.8, 1.5]
OPAQUE_CHANCE = 0.85
MIN_OPACITY = 0.75


def _fill_polygon(canvas: np.ndarray, corners: np.ndarray) -> None:
    """Paints the polygon with the corners ``[N, 2]`` white."""
    cv2.fillPoly(canvas, [np.round(corners).astype("i4")], WHITE)


def _draw_blob(canvas: np.ndarray, centre: np.ndarray, radius: float, rng: Rng) -> None:
    """Draws an irregular polygon, whose 5 to 13 corners lie at random distances from a centre."""
    corner_count = rng.integers(5, 14)
    angles = np.sort(rng.uniform(0, 2 * np.pi, corner_count))
    distances = 1.3 * radius * rng.uniform(0.6, 1.4, corner_count)
    offsets = distances * np.exp(1j * angles)  # from the centre, as the complex numbers x + iy
    offsets_xy = np.column_stack([offsets.real, offsets.imag])  # [corners, 2]
    _fill_polygon(canvas, centre + offsets_xy)


def _draw_face_mask(canvas: np.ndarray, strength: float, rng: Rng) -> None:
    """Draws a mask over the chin and the mouth. More strength takes it further up the nose."""
    top = 78 - 22 * strength
    upper_edge = [(FACE_LEFT, top + 8), (MIDDLE_X, top), (FACE_RIGHT, top + 8)]
    jaw_line = [(92, 100), (MIDDLE_X, 118), (20, 100)]
    jitter = rng.normal(0, 3, (6, 2))
    _fill_polygon(canvas, [*upper_edge, *jaw_line] + jitter)


def _draw_glasses(canvas: np.ndarray, strength: float) -> None:
    """Draws two filled lenses over the eyes, and the bar that joins them."""
    lens_size = (24 + 14 * strength, 14 + 16 * strength)
    for x in EYES_X:
        cv2.ellipse(canvas, ((x, EYES_Y), lens_size, 0), WHITE, FILLED)
    bar_y = EYES_Y - 3
    cv2.line(canvas, (FACE_LEFT, bar_y), (FACE_RIGHT, bar_y), WHITE, thickness=2)


def _draw_band(canvas: np.ndarray, strength: float, rng: Rng) -> None:
    """Draws a nearly level strip across the eyes, the nose or the mouth."""
    centre_y = rng.choice([EYES_Y, EYES_Y, NOSE_Y, MOUTH_Y]) + rng.normal(0, 3)
    size = (rng.uniform(62, 130), 12 + 28 * strength)
    tilt = rng.normal(0, 5)  # degrees
    _fill_polygon(canvas, cv2.boxPoints(((MIDDLE_X, centre_y), size, tilt)))


def _draw_from_edge(canvas: np.ndarray, strength: float, rng: Rng) -> None:
    """Covers everything on one side of a straight line, as a hat or a scarf would."""
    direction = np.radians(rng.choice([0, 90, 180, 270]) + rng.normal(0, 12))
    y, x = np.mgrid[:CROP_SIZE, :CROP_SIZE]
    distance_from_middle = (x - MIDDLE_X) * np.cos(direction) + (y - MIDDLE_Y) * np.sin(direction)
    canvas[distance_from_middle > 24 - 28 * strength] = 255


def _draw_fingers(canvas: np.ndarray, centre: np.ndarray, strength: float, rng: Rng) -> None:
    """Draws three to six thick and roughly parallel lines around a centre."""
    direction = rng.uniform(0, 2 * np.pi)  # radians
    thickness = round(4 + 9 * strength)
    for _ in range(rng.integers(3, 7)):
        angle = direction + rng.normal(0, 0.3)
        middle = centre + rng.normal(0, 12, 2)
        half_line = rng.uniform(15, 45) * np.array([np.cos(angle), np.sin(angle)])
        ends = np.round([middle - half_line, middle + half_line]).astype("i4")
        cv2.polylines(canvas, [ends], isClosed=False, color=WHITE, thickness=thickness)


def _random_shape(strength: float, rng: Rng) -> np.ndarray:
    """Returns one of ``SHAPES``, white on black, as ``uint8`` of ``[112, 112]``."""
    canvas = np.zeros((CROP_SIZE, CROP_SIZE), "u1")
    centre = rng.normal(loc=(MIDDLE_X, 68), scale=(14, 17))
    radius = 12 + 24 * strength
    half_sides = radius * rng.uniform(0.6, 1.5, 2)
    rotation = rng.uniform(0, 180) if rng.random() < 0.6 else 0  # degrees
    shape = rng.choice(SHAPES)
    if shape == "box":
        _fill_polygon(canvas, cv2.boxPoints((centre.tolist(), (2 * half_sides).tolist(), rotation)))
    elif shape == "oval":
        cv2.ellipse(canvas, (centre.tolist(), (2.2 * half_sides).tolist(), rotation), WHITE, FILLED)
    elif shape == "blob":
        _draw_blob(canvas, centre, radius, rng)
    elif shape == "mask":
        _draw_face_mask(canvas, strength, rng)
    elif shape == "glasses":
        _draw_glasses(canvas, strength)
    elif shape == "band":
        _draw_band(canvas, strength, rng)
    elif shape == "edge":
        _draw_from_edge(canvas, strength, rng)
    else:
        _draw_fingers(canvas, centre, strength, rng)
    return canvas


def _random_colour(skin: np.ndarray, rng: Rng) -> np.ndarray:
    """Returns a grey, a tinted grey, any colour, or the colour ``skin``, with equal chances."""
    grey = np.full(3, rng.uniform(-30, 285))  # beyond 0 to 255, so that black and white are common
    tinted_grey = grey + rng.normal(0, 25, 3)
    any_colour = rng.uniform(0, 255, 3)
    choices = (grey, tinted_grey, any_colour, skin)
    return choices[rng.integers(len(choices))].clip(0, 255)


def clouds(image: np.ndarray, cells: int, channels: int, rng: Rng) -> np.ndarray:
    """Returns cloudy noise of the image's size, ``[H, W, channels]``, with values around 0.

    Standard normal values on a grid of ``cells`` by ``cells`` are enlarged to the image, so fewer
    cells give larger clouds.
    """
    height, width = image.shape[:2]
    values = rng.standard_normal((cells, cells, channels), "f4")
    method = cv2.INTER_CUBIC if rng.random() < 0.8 else cv2.INTER_NEAREST  # smooth, or blocky
    return cv2.resize(values, (width, height), interpolation=method).reshape(height, width, -1)


def _pattern(image: np.ndarray, skin: np.ndarray, rng: Rng) -> np.ndarray:
    """Returns stripes or checks of two colours, at any angle, in the image's size."""
    height, width = image.shape[:2]
    frequency = rng.uniform(0.15, 1.2)  # radians per pixel
    y, x = np.mgrid[:height, :width] * frequency
    angle = rng.uniform(0, np.pi)
    cos = np.cos(angle)
    sin = np.sin(angle)
    waves = np.sin(x * cos + y * sin)
    if rng.random() < 0.4:  # stripes across the first ones make checks
        waves = waves * np.cos(y * cos - x * sin)
    return np.where(waves[..., None] > 0, _random_colour(skin, rng), _random_colour(skin, rng))


def _enlarged_corner(image: np.ndarray, rng: Rng) -> np.ndarray:
    """Returns a corner of the image, turned and enlarged to the image's size.

    A corner usually shows background, so this gives an object the texture of a real scene.
    """
    height, width = image.shape[:2]
    # The corner is a third of the image each way. So it starts at 0, or two thirds of the way in.
    top, left = rng.integers(2, size=2) * (height * 2 // 3, width * 2 // 3)
    corner = image[top : top + height // 3 + 1, left : left + width // 3 + 1]
    quarter_turns = int(rng.integers(4))
    return cv2.resize(np.rot90(corner, quarter_turns), (width, height))


def _random_texture(image: np.ndarray, skin: np.ndarray, rng: Rng) -> np.ndarray:
    """Returns one of ``TEXTURES``: a single colour, ``[3]``, or a picture of the image's shape."""
    texture = rng.choice(TEXTURES)
    if texture == "pattern":
        return _pattern(image, skin, rng)
    if texture == "scene":
        return _enlarged_corner(image, rng)
    # ``clouds`` has a standard deviation of about 1, so 18 times it varies by about 18 of 255.
    width = image.shape[1]
    if texture == "shaded":
        colour = _random_colour(skin, rng)
        shading = 18 * clouds(image, cells=4, channels=1, rng=rng)
        grain = rng.uniform(0, 10) * clouds(image, cells=width, channels=1, rng=rng)
        return colour + shading + grain
    if texture == "clouds":
        cells = round(8 * (width / 8) ** rng.random())  # from 8 up to one for each pixel
        colour = _random_colour(skin, rng)
        contrast = rng.uniform(15, 70)
        return colour + contrast * clouds(image, cells, channels=rng.choice([1, 3]), rng=rng)
    return _random_colour(skin, rng)


def random_occluder(
    image: np.ndarray, strength: float, crop_to_image: np.ndarray, rng: Rng
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a random object to lay over part of a face. The image itself is not changed.

    Args:
        image: RGB floats from 0 to 255, ``[H, W, 3]``.
        strength: From 0 to 1, where more makes the object larger.
        crop_to_image: The affine matrix, ``[2, 3]``, from the aligned crop to the image.
        rng: The source of all random choices.

    Returns:
        The object's opacity at each pixel, from 0 to 1, ``[H, W, 1]``, and the object's colours,
        ``[H, W, 3]`` or just ``[3]``.
    """
    height, width = image.shape[:2]
    shape = _random_shape(strength, rng).astype("f4") / 255
    shape = cv2.GaussianBlur(shape, (0, 0), rng.choice(OUTLINE_BLURS))
    # Move the shape from the crop onto the face in the image.
    cover = cv2.warpAffine(shape, crop_to_image, (width, height), borderMode=cv2.BORDER_REPLICATE)
    opacity = 1 if rng.random() < OPAQUE_CHANCE else rng.uniform(MIN_OPACITY, 1)

    # Some objects are skin-coloured. Take that colour from the image's pixel on the nose.
    nose = crop_to_image @ [MIDDLE_X, MIDDLE_Y, 1]
    x, y = nose.clip(0, [width - 1, height - 1]).astype(int)
    return opacity * cover[..., None], _random_texture(image, skin=image[y, x], rng=rng)
