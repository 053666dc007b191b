"""The quality components of light and colour: exposure, evenness, skin colour and background.

They are measured on the aligned image, in which the face is warped to a fixed place in 616 x 616
pixels. The formulas and their constants are those of OFIQ, the reference implementation of ISO/IEC
29794-5, except for ``UnclippedFace`` and ``EyeWhiteLevel``, which are ours.

Two scales of brightness are used, both from 0 to 255. *Luminance* is proportional to the physical
light, as sRGB's gamma curve is undone. *Grey levels* are the image's own values, with that curve.
"""

import cv2
import numpy as np
from numpy.linalg import norm

from fiqa_lab.components.landmarks import ALIGNED_SIDE, EYE_OUTLINES, Landmarks, round_like_ofiq
from fiqa_lab.core.media.srgb import to_linear

#: The 256 values of a byte, scaled to 0..1.
_LEVELS = np.arange(256) / 255
#: The weights of red, green and blue in luminance. The fourth number is an offset: adding 0.5 to
#: a pixel's luminance makes the conversion to bytes round to the nearest level.
LUMINANCE_WEIGHTS = np.array([[0.2126, 0.7152, 0.0722, 0.5]], "f4")

# Exposure. Levels are from 0 to 255, and each limit is included.
UNDEREXPOSED_MAX_LUMINANCE = 25
OVEREXPOSED_MIN_LUMINANCE = 247
CLIPPED_BLACK_MAX_GREY = 12  # beyond these two levels, a camera keeps no detail
CLIPPED_WHITE_MIN_GREY = 250
EYE_WHITE_QUANTILE = 0.95  # of the grey levels inside the eyes

# The regions that are measured.
MIN_EYE_DISTANCE = 4  # pixels of the aligned image; with less, the alignment has failed
MASK_SIDE = 224  # pixels; OFIQ draws the face's mask at this size, and then enlarges it
CHEEK_SIDE = 0.3  # share of the distance between the eyes
BACKGROUND_AREA = np.s_[:406, 62:554]  # rows and columns of the aligned image, around the head
BACKGROUND_SIZE = (354, 292)  # width and height to which that area is resized, in pixels
BACKGROUND_EROSION = np.ones((4, 4), "u1")  # shrinks the background's mask away from the person

# Skin colour is judged by a* (green to red) and b* (blue to yellow) of the CIELAB colour space.
RGB_TO_XYZ = np.array(
    [[0.43605, 0.38508, 0.14309], [0.22249, 0.71689, 0.06062], [0.01393, 0.09710, 0.71419]]
)
WHITE_POINT = (0.964221, 1, 0.825211)  # D50, in XYZ
LAB_EPSILON = 216 / 24389
LAB_KAPPA = 24289 / 27  # CIELAB has 24389 here, but this is OFIQ's figure
SKIN_MIN_A_B = (5, 5)
SKIN_MAX_A_B = (25, 35)
NOT_SKIN_DISTANCE = 100  # the distance given to a greenish or bluish colour


_LINEAR_LOOKUP = (255 * to_linear(_LEVELS)).astype("f4")


def light_components(image: np.ndarray, points: Landmarks) -> dict[str, float]:
    """Measures the light and colour of a face.

    Args:
        image: The aligned image as RGB bytes, ``[616, 616, 3]``.
        points: The landmarks in that image.

    Returns:
        Each component's raw measurement by name, or an empty dictionary if the landmarks enclose no
        face. Some components are named after a virtue, but their raw value measures the fault.
        ``UnderExposurePrevention`` is the share of the face that is too dark, and ``UnclippedFace``
        the share that is nearly pure black or white. ``mappings.py`` turns all raw values into
        scales on which higher is better.
    """
    mask = face_mask(points.outline)
    x, y, width, height = cv2.boundingRect(mask)
    if not width or norm(points.eyes[0] - points.eyes[1]) < MIN_EYE_DISTANCE:
        return {}
    face_box = np.s_[y : y + height, x : x + width]
    luminance_shares = _histogram(luminance(image[face_box]), mask[face_box])
    mean_luminance = luminance_shares @ _LEVELS
    nonzero_shares = luminance_shares[luminance_shares > 0]

    cheeks = _cheek_patches(image, mask, points)
    left_cheek_shares, right_cheek_shares = (_histogram(luminance(cheek)) for cheek in cheeks)

    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    grey_shares = _histogram(grey, mask)
    clipped_black = grey_shares[: CLIPPED_BLACK_MAX_GREY + 1].sum()
    clipped_white = grey_shares[CLIPPED_WHITE_MIN_GREY:].sum()
    # An image has no colour if its channels equal its grey levels. If red and green do, then blue
    # is within a few levels of them, so blue is not compared.
    red, green, _ = cv2.split(image)
    is_monochrome = np.array_equal(grey, red) and np.array_equal(grey, green)

    components = {
        # How much the two cheeks' histograms overlap, from 0 to 1.
        "IlluminationUniformity": np.minimum(left_cheek_shares, right_cheek_shares).sum(),
        "LuminanceMean": mean_luminance,
        "LuminanceVariance": luminance_shares @ (_LEVELS - mean_luminance) ** 2,
        "UnderExposurePrevention": luminance_shares[: UNDEREXPOSED_MAX_LUMINANCE + 1].sum(),
        "OverExposurePrevention": luminance_shares[OVEREXPOSED_MIN_LUMINANCE:].sum(),
        "DynamicRange": -nonzero_shares @ np.log2(nonzero_shares),  # the entropy, in bits
        "NaturalColour": 0 if is_monochrome else _distance_from_skin_colours(cheeks),
        "UnclippedFace": clipped_black + clipped_white,
    }
    if points.features is not None:
        components["EyeWhiteLevel"] = _eye_white_level(grey, points.features)
    return components


def background_gradient(image: np.ndarray, background: np.ndarray) -> float:
    """Returns how busy the background around the head is, as its mean gradient of luminance.

    A plain wall gives nearly 0. The result is NaN if no background is visible.

    Args:
        image: The aligned image as RGB bytes, ``[616, 616, 3]``.
        background: A mask, ``[616, 616]``, that is set where that image shows the background.
    """
    mask = background[BACKGROUND_AREA].astype("u1")
    mask = cv2.resize(mask, BACKGROUND_SIZE, interpolation=cv2.INTER_NEAREST)
    mask = cv2.erode(mask, BACKGROUND_EROSION)
    levels = luminance(cv2.resize(image[BACKGROUND_AREA], BACKGROUND_SIZE))
    gradient_x = cv2.Scharr(levels, cv2.CV_32F, 1, 0)
    gradient_y = cv2.Scharr(levels, cv2.CV_32F, 0, 1)
    magnitudes = cv2.magnitude(gradient_x, gradient_y)
    return cv2.mean(magnitudes, mask)[0] if mask.any() else np.nan


def luminance(image: np.ndarray) -> np.ndarray:
    """Returns the luminance of RGB bytes, ``[H, W, 3]``, as bytes, ``[H, W]``."""
    return cv2.transform(cv2.LUT(image, _LINEAR_LOOKUP), LUMINANCE_WEIGHTS).astype("u1")


def face_mask(outline: np.ndarray) -> np.ndarray:
    """Returns a mask of the aligned image, ``[616, 616]``, that is 1 in the outline's convex hull.

    It takes OFIQ's steps, so as to match OFIQ's values. A square around the face is drawn at the
    low resolution ``MASK_SIDE``, with the hull filled in. That drawing is then resized to the
    square's true size, and shifted to the square's position in the image.
    """
    hull = cv2.convexHull(outline.astype("i4"))[:, 0]
    x, y, width, height = cv2.boundingRect(hull)
    # The square reaches 5% of the hull's height above and below it.
    top = int(y - 0.05 * height)
    bottom = int(y + 1.05 * height)
    side = bottom - top
    left = int(x + width / 2 - side / 2)
    right = int(x + width / 2 + side / 2)
    small = np.zeros((MASK_SIDE, MASK_SIDE), "u1")
    cv2.fillConvexPoly(small, (MASK_SIDE * (hull - (left, top)) / side).astype("i4"), [1])
    enlarged = cv2.resize(small, (right - left, side), interpolation=cv2.INTER_NEAREST)
    shift = np.array([[1, 0, left], [0, 1, top]], float)
    return cv2.warpAffine(enlarged, shift, (ALIGNED_SIDE, ALIGNED_SIDE), flags=cv2.INTER_NEAREST)


def _histogram(levels: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    """Returns the share of pixels at each of the 256 levels, within the mask if there is one."""
    counts = cv2.calcHist([levels], [0], mask, [256], [0, 256]).ravel().astype(float)
    return counts / counts.sum()


def _cheek_patches(image: np.ndarray, mask: np.ndarray, points: Landmarks) -> list[np.ndarray]:
    """Returns a square of RGB pixels from each cheek, with pixels outside the face's mask black.

    Each square lies below one eye, on the side towards the nose. Its top edge is halfway down from
    the eyes to the mouth.
    """
    left_eye, right_eye = points.eyes.astype(int)
    side = int(CHEEK_SIDE * norm(left_eye - right_eye))
    below_eyes = int(norm(round_like_ofiq(points.eyes.mean(0)) - points.mouth) / 2)
    corners = [left_eye + (0, below_eyes), right_eye + (-side, below_eyes)]
    patches = []
    for x, y in np.clip(corners, 0, ALIGNED_SIDE - side):
        square = np.s_[y : y + side, x : x + side]
        patches.append(image[square] * mask[square][..., None])
    return patches


def _distance_from_skin_colours(cheeks: list[np.ndarray]) -> float:
    """Returns how far the cheeks' mean colour lies outside the range of natural skin colours.

    The colour is converted to CIELAB, and its lightness is ignored. Skin is a rectangle in the
    other two coordinates, a* and b*. The result is the distance to that rectangle, so 0 inside it.
    """
    xyz = RGB_TO_XYZ @ to_linear(np.mean(cheeks, (0, 1, 2)) / 255) / WHITE_POINT
    # CIELAB's standard formulas.
    x, y, z = np.where(xyz > LAB_EPSILON, np.cbrt(xyz), (LAB_KAPPA * xyz + 16) / 116)
    a_b = np.array([500 * (x - y), 200 * (y - z)])
    if a_b.min() < 0:
        return NOT_SKIN_DISTANCE
    return float(norm(a_b - a_b.clip(SKIN_MIN_A_B, SKIN_MAX_A_B)))


def _eye_white_level(grey: np.ndarray, features: np.ndarray) -> float:
    """Returns the grey level of the whites of the eyes: a high quantile inside their outlines."""
    eye_mask = np.zeros_like(grey)
    # `features` holds the landmarks that outline the eyes and the lips.
    outlines = features[EYE_OUTLINES].reshape(2, 8, 2)  # [eyes, points, x and y]
    cv2.fillPoly(eye_mask, list(outlines.astype("i4")), [1])
    return float(np.searchsorted(_histogram(grey, eye_mask).cumsum(), EYE_WHITE_QUANTILE))
