"""Draws sunglasses and hands, the commonest things in front of a face in ordinary photographs.

Each function returns a *layer* for the face's aligned crop, ``[112, 112, 4]``: RGB from 0 to 255
that is already multiplied by the opacity, and then that opacity, from 0 to 1. Positions and sizes
are in the crop's pixels, as in ``occluders.py``.
"""

import cv2
import numpy as np

from fiqa_lab.data.faults.occluders import (
    CROP_SIZE,
    EYES_X,
    EYES_Y,
    FACE_LEFT,
    FACE_RIGHT,
    MIDDLE_X,
    MOUTH_Y,
    NOSE_Y,
    WHITE,
    clouds,
)

Rng = np.random.Generator


def _blank() -> np.ndarray:
    return np.zeros((CROP_SIZE, CROP_SIZE), "u1")


def _paint(layer: np.ndarray, shape: np.ndarray, colours: np.ndarray, opacity: float = 1) -> None:
    """Paints colours over a layer, wherever ``shape``, ``uint8`` of ``[112, 112]``, is white."""
    cover = opacity * cv2.GaussianBlur(shape.astype("f4") / 255, (0, 0), 0.6)[..., None]
    layer *= 1 - cover
    layer[..., :3] += cover * colours.clip(0, 255)
    layer[..., 3:] += cover


def _lens_outline(rng: Rng) -> np.ndarray:
    """Returns the outline of the lens on the picture's right, as points around its centre."""
    angles = np.linspace(0, 2 * np.pi, 32)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    roundness = rng.uniform(0.45, 1)  # 1 gives an ellipse, and less a rounded rectangle
    outline = np.sign(circle) * abs(circle) ** roundness * rng.uniform((13, 7), (18.5, 15))
    # The lower half droops towards the cheek or towards the nose.
    outline[:, 1] *= np.where(outline[:, 1] > 0, 1 + rng.normal(0, 0.015) * outline[:, 0], 0.85)
    return outline


def sunglasses(strength: float, rng: Rng) -> np.ndarray:
    """Returns sunglasses with a frame and reflections. More strength makes them more opaque."""
    lenses = _blank()
    frame = _blank()
    outline = _lens_outline(rng)
    centre_y = round(EYES_Y + rng.normal(1.5, 1.5))
    thickness = int(rng.integers(1, 4))
    for x, side, ear_x in zip(EYES_X, (-1, 1), (FACE_LEFT - 4, FACE_RIGHT + 4), strict=True):
        points = (outline * (side, 1) + (x + side, centre_y)).round().astype("i4")
        cv2.fillPoly(lenses, [points], WHITE)
        cv2.polylines(frame, [points], isClosed=True, color=WHITE, thickness=thickness)
        cv2.line(frame, (ear_x, centre_y - 4), (MIDDLE_X, centre_y - 4), WHITE, thickness)
    frame[cv2.erode(lenses, np.ones((3, 3))) > 0] = 0

    is_mirrored = rng.random() < 0.2
    tint = rng.uniform(20, 170, 3) if is_mirrored else rng.uniform(0, 30) + rng.uniform(0, 22, 3)
    reflections = clouds(lenses, int(rng.integers(8, 40)), channels=1, rng=rng)
    colours = tint + rng.uniform(0, 70) * (reflections - rng.uniform(0, 1.5)).clip(0)
    frame_colour = np.full(3, rng.uniform(0, 40)) if rng.random() < 0.6 else rng.uniform(60, 240, 3)
    layer = np.zeros((CROP_SIZE, CROP_SIZE, 4), "f4")
    _paint(layer, lenses, colours, opacity=min(1, 0.7 + 0.6 * strength))
    _paint(layer, frame, frame_colour)
    return layer


def hand(strength: float, skin: np.ndarray, rng: Rng) -> np.ndarray:
    """Returns a hand in the colour ``skin``, with its fingers on an eye, the nose or the mouth."""
    targets = [(x, EYES_Y) for x in EYES_X] + [(MIDDLE_X, NOSE_Y), (MIDDLE_X, MOUTH_Y)]
    # Points and directions are the complex numbers x + iy.
    target = complex(*rng.normal(targets[rng.integers(len(targets))], 3))
    side = np.sign(MIDDLE_X - target.real)  # the hand comes from below, or from the nearer side
    pointing = np.exp(1j * np.radians(-90 + side * rng.uniform(-10, 95)))
    finger_width = 7 + 5 * strength
    knuckles = target - pointing * rng.uniform(5, 25)
    colour = skin * rng.uniform(0.8, 1.2) + rng.normal(0, 5, 3)
    layer = np.zeros((CROP_SIZE, CROP_SIZE, 4), "f4")

    def draw_limb(start: complex, end: complex, width: float) -> None:
        shape = _blank()
        ends = [(round(point.real), round(point.imag)) for point in (start, end)]
        cv2.line(shape, ends[0], ends[1], WHITE, round(width))
        # A limb is round, so it is darker towards its edges.
        from_edge = cv2.distanceTransform(shape, cv2.DIST_L2, 3)[..., None]
        shading = 0.55 + 0.45 * (from_edge / 4).clip(0, 1) + 0.05 * clouds(shape, 12, 1, rng)
        _paint(layer, shape, colour * shading)

    draw_limb(knuckles - 15 * pointing, knuckles - 90 * pointing, 4.2 * finger_width)
    spread = rng.uniform(0, 0.15)  # radians between two fingers
    for place in (-1.5, 1.5, -0.5, 0.5):
        root = knuckles + 1j * pointing * place * finger_width
        length = rng.uniform(32, 42) - 4 * abs(place)
        draw_limb(root, root + pointing * np.exp(1j * spread * place) * length, finger_width)
    return layer
