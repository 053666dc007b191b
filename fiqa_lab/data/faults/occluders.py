"""Things in front of a face: any shape, in any texture. Shapes are drawn on its 112-pixel crop."""

import cv2
import numpy as np

Rng = np.random.Generator
WHITE = [255]


def _polygon(canvas: np.ndarray, points: np.ndarray) -> None:
    cv2.fillPoly(canvas, [np.round(points).astype("i4")], WHITE)


def _shape(strength: float, rng: Rng) -> np.ndarray:
    canvas = np.zeros((112, 112), "u1")
    centre, radius = rng.normal((56, 68), (14, 17)), 12 + 24 * strength
    sides = radius * rng.uniform(0.6, 1.5, 2)
    turn = rng.uniform(0, 180) if rng.random() < 0.6 else 0
    way = rng.choice(["box", "oval", "blob", "mask", "glasses", "band", "edge", "fingers"])
    if way == "box":
        _polygon(canvas, cv2.boxPoints((centre.tolist(), (2 * sides).tolist(), turn)))
    elif way == "oval":
        cv2.ellipse(canvas, (centre.tolist(), (2.2 * sides).tolist(), turn), WHITE, -1)
    elif way == "blob":
        angles = np.sort(rng.uniform(0, 2 * np.pi, corners := rng.integers(5, 14)))
        reach = 1.3 * radius * rng.uniform(0.6, 1.4, corners) * np.exp(1j * angles)
        _polygon(canvas, centre + reach.view(float).reshape(-1, 2))
    elif way == "mask":
        top = 78 - 22 * strength
        outline = [(14, top + 8), (56, top), (98, top + 8), (92, 100), (56, 118), (20, 100)]
        _polygon(canvas, outline + rng.normal(0, 3, (6, 2)))
    elif way == "glasses":
        lens = (24 + 14 * strength, 14 + 16 * strength)
        for x in (37, 75):
            cv2.ellipse(canvas, ((x, 52), lens, 0), WHITE, -1)
        cv2.line(canvas, (14, 49), (98, 49), WHITE, 2)
    elif way == "band":
        middle = (56, rng.choice([52, 52, 72, 90]) + rng.normal(0, 3))
        size = (rng.uniform(62, 130), 12 + 28 * strength)
        _polygon(canvas, cv2.boxPoints((middle, size, rng.normal(0, 5))))
    elif way == "edge":  # a hat, a scarf, or something from the side
        angle = np.radians(rng.choice([0, 90, 180, 270]) + rng.normal(0, 12))
        y, x = np.mgrid[:112, :112]
        canvas[(x - 56) * np.cos(angle) + (y - 66) * np.sin(angle) > 24 - 28 * strength] = 255
    else:
        heading, width = rng.uniform(0, 2 * np.pi), round(4 + 9 * strength)
        for _ in range(rng.integers(3, 7)):
            angle, start = heading + rng.normal(0, 0.3), centre + rng.normal(0, 12, 2)
            along = rng.uniform(15, 45) * np.array([np.cos(angle), np.sin(angle)])
            ends = np.round([start - along, start + along]).astype("i4")
            cv2.polylines(canvas, [ends], False, WHITE, width)
    return canvas


def _texture(image: np.ndarray, skin: np.ndarray, rng: Rng) -> np.ndarray:
    height, width = image.shape[:2]

    def colour() -> np.ndarray:
        grey = np.full(3, rng.uniform(-30, 285))
        choices = grey, grey + rng.normal(0, 25, 3), rng.uniform(0, 255, 3), skin
        return choices[rng.integers(4)].clip(0, 255)

    def clouds(cells: int, channels: int) -> np.ndarray:
        values = rng.standard_normal((cells, cells, channels), "f4")
        how = cv2.INTER_CUBIC if rng.random() < 0.8 else cv2.INTER_NEAREST
        return cv2.resize(values, (width, height), interpolation=how).reshape(height, width, -1)

    way = rng.choice(["flat", "flat", "shaded", "clouds", "clouds", "pattern", "scene"])
    if way == "flat":
        return colour()
    if way == "shaded":
        return colour() + 18 * clouds(4, 1) + rng.uniform(0, 10) * clouds(width, 1)
    if way == "clouds":
        cells = round(8 * (width / 8) ** rng.random())
        return colour() + rng.uniform(15, 70) * clouds(cells, rng.choice([1, 3]))
    if way == "pattern":
        y, x = np.mgrid[:height, :width] * rng.uniform(0.15, 1.2)
        cos, sin = np.cos(angle := rng.uniform(0, np.pi)), np.sin(angle)
        waves = np.sin(x * cos + y * sin) * (np.cos(y * cos - x * sin) if rng.random() < 0.4 else 1)
        return np.where(waves[..., None] > 0, colour(), colour())
    top, left = rng.integers(2, size=2) * (height * 2 // 3, width * 2 // 3)
    corner = image[top : top + height // 3 + 1, left : left + width // 3 + 1]
    return cv2.resize(np.rot90(corner, int(rng.integers(4))), (width, height))


def occluder(
    image: np.ndarray, strength: float, matrix: np.ndarray, rng: Rng
) -> tuple[np.ndarray, np.ndarray]:
    """How far each pixel is covered, and by what. ``matrix`` maps the crop to the image."""
    shape = _shape(strength, rng).astype("f4") / 255
    shape = cv2.GaussianBlur(shape, (0, 0), rng.choice([0.3, 0.3, 0.8, 1.5]))
    cover = cv2.warpAffine(shape, matrix, image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
    x, y = (matrix @ [56, 66, 1]).clip(0, np.array(image.shape[1::-1]) - 1).astype(int)
    opacity = 1 if rng.random() < 0.85 else rng.uniform(0.75, 1)
    return opacity * cover[..., None], _texture(image, image[y, x], rng)
