"""Takes a lens's flare off a figure that stands against the light.

A lens spills some of a bright background's light over what lies next to it. This *veil* is thick at
a head's rim and thin in its middle, so no single tone curve can remove it. But it is roughly a
blurred picture of the background. So blurs of several widths are fitted to the rest of the
photograph, and subtracted. The module ``shadows`` explains levels, patches and cells.
"""

from collections.abc import Iterable
from functools import cached_property

import cv2
import numpy as np

from fiqa_lab.core.detection.inputs import resized_roughly
from fiqa_lab.core.detection.shadows import ShadowMap, centralities
from fiqa_lab.core.media.photo import REDUCTIONS, Photo

BACKLIGHT = 220  # a cell above this level spills light
MIN_BACKLIGHT_SHARE = 0.1  # the share of the cells that must do so
MAX_VEILED = 130  # a face above this level shows through its veil without help

# Fitting the veil.
SPREADS = (1.5, 3, 6, 12)  # cells; the standard deviations of the blurs
GAMMA = 2  # light, in which a veil adds to a picture, is about the level raised to this power
FAINT_LIGHT = 0.005  # dark cells show the veil best, but those below this light count alike
#: A fitted veil counts if its standard deviation exceeds these levels, and the fit's median error.
MIN_UNEVENNESS = 4
KEPT_LEVELS = 16  # are not subtracted, as the fit takes in some of the face's own light too
MIN_LEVEL = 8  # of the result, so that a spot where the fit is too high does not set its black


class Flare:
    """The veil of flare over one photograph, if it has one.

    Args:
        shadows: The photograph's dark patches.
    """

    def __init__(self, shadows: ShadowMap) -> None:
        self.shadows = shadows
        self.is_backlight = shadows.grey > BACKLIGHT

    def could_hide_face(
        self, min_prominence: float, taken_boxes: Iterable[np.ndarray] = ()
    ) -> bool:
        """Returns whether there is a veil, and a dim patch such as ``ShadowMap.shadow`` seeks."""
        if np.count_nonzero(self.is_backlight) < MIN_BACKLIGHT_SHARE * self.is_backlight.size:
            return False
        dim = self.shadows.shadow(MAX_VEILED - self.shadows.black, min_prominence, taken_boxes)
        return dim is not None and self._veil is not None

    def unveiled(self) -> Photo:
        """Returns the photograph without its veil, in which a backlit face is evenly dark."""
        photo = self.shadows.photo
        if self._veil is None:
            return photo
        height, width = photo.shape[:2]
        excess = self._veil - KEPT_LEVELS

        def reduced(reduction: int) -> np.ndarray:
            size = (max(1, width // reduction), max(1, height // reduction))
            pixels = resized_roughly(photo.pixels_for_scale(1 / reduction), *size)
            veil = cv2.merge([cv2.resize(excess, size)] * 3)
            return cv2.subtract(pixels, veil, dtype=cv2.CV_8U).clip(MIN_LEVEL)

        return Photo(height, width, reduced, max(REDUCTIONS))

    @cached_property
    def _veil(self) -> np.ndarray | None:
        """Returns the veil's level in each cell, or ``None`` if the photograph shows no flare."""
        # A cell that touches the backlight may be partly backlight itself.
        is_figure = cv2.dilate(self.is_backlight.view("u1"), np.ones((3, 3), "u1")) == 0
        if not is_figure.any():
            return None
        backlight = self.is_backlight.astype("f4")
        blurs = [cv2.GaussianBlur(backlight, (0, 0), spread) for spread in SPREADS]
        terms = np.dstack([*blurs, np.ones_like(backlight)])  # the last is an even glare
        levels = self.shadows.grey[is_figure]
        light = (levels / 255) ** GAMMA
        # The middle counts most, so that lit things near the edge cannot spoil the fit there.
        weights = centralities(is_figure.shape)[is_figure] / (light + FAINT_LIGHT)
        amounts, *_ = np.linalg.lstsq(terms[is_figure] * weights[:, None], light * weights)
        veil = 255 * (terms @ amounts).clip(0, 1) ** (1 / GAMMA)
        unevenness = veil[is_figure].std()
        misfit = np.median(np.abs(veil[is_figure] - levels))
        return veil.astype("f4") if unevenness > max(MIN_UNEVENNESS, misfit) else None
