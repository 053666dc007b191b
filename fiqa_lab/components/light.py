"""The components of light and colour, on the aligned image. Luminance is linear light."""

import cv2
import numpy as np
from numpy.linalg import norm

from fiqa_lab.components.landmarks import SIDE, Landmarks, whole

_LEVELS = np.arange(256) / 255
TO_XYZ = np.array(
    [[0.43605, 0.38508, 0.14309], [0.22249, 0.71689, 0.06062], [0.01393, 0.09710, 0.71419]]
)
WHITE = (0.964221, 1, 0.825211)
CRUSHED, BLOWN = 12, 250  # grey levels beyond which a camera keeps no detail


def _linear(levels: np.ndarray) -> np.ndarray:
    return np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)


_LINEAR = (255 * _linear(_LEVELS)).astype("f4")


def luminance(image: np.ndarray) -> np.ndarray:
    weights = np.array([[0.2126, 0.7152, 0.0722, 0.5]], "f4")
    return cv2.transform(cv2.LUT(image, _LINEAR), weights).astype("u1")


def face_region(outline: np.ndarray) -> np.ndarray:
    """The hull, drawn as coarsely as OFIQ draws it."""
    hull = cv2.convexHull(outline.astype("i4"))[:, 0]
    x, y, width, height = cv2.boundingRect(hull)
    top, bottom = int(y - 0.05 * height), int(y + 1.05 * height)
    left, right = (int(x + width / 2 + side * (bottom - top) / 2) for side in (-1, 1))
    small = np.zeros((224, 224), "u1")
    cv2.fillConvexPoly(small, (224 * (hull - (left, top)) / (bottom - top)).astype("i4"), [1])
    drawn = cv2.resize(small, (right - left, bottom - top), interpolation=cv2.INTER_NEAREST)
    place = np.array([[1, 0, left], [0, 1, top]], float)
    return cv2.warpAffine(drawn, place, (SIDE, SIDE), flags=cv2.INTER_NEAREST)


def _histogram(levels: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    counts = cv2.calcHist([levels], [0], mask, [256], [0, 256]).ravel().astype(float)
    return counts / counts.sum()


def _cheeks(image: np.ndarray, region: np.ndarray, points: Landmarks) -> list[np.ndarray]:
    left, right = points.eyes.astype(int)
    side = int(0.3 * norm(left - right))
    drop = int(norm(whole(points.eyes.mean(0)) - points.mouth) / 2)
    corners = np.clip([left + (0, drop), right + (-side, drop)], 0, SIDE - side)
    squares = (np.s_[y : y + side, x : x + side] for x, y in corners)
    return [image[square] * region[square][..., None] for square in squares]


def _off_skin_colour(cheeks: list[np.ndarray]) -> float:
    xyz = TO_XYZ @ _linear(np.mean(cheeks, (0, 1, 2)) / 255) / WHITE
    x, y, z = np.where(xyz > 216 / 24389, np.cbrt(xyz), (24289 / 27 * xyz + 16) / 116)
    chroma = np.array([500 * (x - y), 200 * (y - z)])
    return 100 if chroma.min() < 0 else float(norm(chroma - chroma.clip(5, (25, 35))))


def _eye_white(grey: np.ndarray, features: np.ndarray) -> float:
    eyes = np.zeros_like(grey)
    cv2.fillPoly(eyes, list(features[:16].reshape(2, 8, 2).astype("i4")), [1])
    return float(np.searchsorted(_histogram(grey, eyes).cumsum(), 0.95))


def light(image: np.ndarray, points: Landmarks) -> dict[str, float]:
    region = face_region(points.outline)
    x, y, width, height = cv2.boundingRect(region)
    if not width or norm(points.eyes[0] - points.eyes[1]) < 4:
        return {}
    around = np.s_[y : y + height, x : x + width]
    shares, cheeks = (
        _histogram(luminance(image[around]), region[around]),
        _cheeks(image, region, points),
    )
    mean, used = shares @ _LEVELS, shares[shares > 0]
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    greys, colourless = (
        _histogram(grey, region),
        all(map(np.array_equal, [grey] * 2, cv2.split(image))),
    )
    found = {
        "IlluminationUniformity": np.minimum(*(_histogram(luminance(c)) for c in cheeks)).sum(),
        "LuminanceMean": mean,
        "LuminanceVariance": shares @ (_LEVELS - mean) ** 2,
        "UnderExposurePrevention": shares[:26].sum(),
        "OverExposurePrevention": shares[247:].sum(),
        "DynamicRange": -used @ np.log2(used),
        "NaturalColour": 0 if colourless else _off_skin_colour(cheeks),
        "UnclippedFace": greys[: CRUSHED + 1].sum() + greys[BLOWN:].sum(),
    }
    if points.features is not None:
        found["EyeWhiteLevel"] = _eye_white(grey, points.features)
    return found


def background_gradient(image: np.ndarray, background: np.ndarray) -> float:
    """The mean gradient where the aligned mask ``background`` is set, around the head."""
    part, size = np.s_[:406, 62:554], (354, 292)
    mask = cv2.resize(background[part].astype("u1"), size, interpolation=cv2.INTER_NEAREST)
    mask = cv2.erode(mask, np.ones((4, 4), "u1"))
    levels = luminance(cv2.resize(image[part], size))
    lengths = cv2.magnitude(*(cv2.Scharr(levels, cv2.CV_32F, *way) for way in ((1, 0), (0, 1))))
    return cv2.mean(lengths, mask)[0] if mask.any() else np.nan
