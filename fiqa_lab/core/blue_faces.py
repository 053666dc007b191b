"""Warns when images in memory seem to have their red and blue channels swapped.

OpenCV's arrays are BGR, and most others RGB. An array that is taken for the wrong kind still shows
a face, but with blue skin, and that face gets too low a score.

Skin of any tone reflects more red than blue. So a face counts as *natural* if it is redder than it
is blue, and as *swapped* if it would look like skin with those two exchanged. A blue lamp can have
the same effect, but it also tints the picture's highlights, which a swap leaves white. So a swapped
face must be bluer than the highlights. Any other face, such as a grey one, is not counted.
"""

import logging
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

import numpy as np

from fiqa_lab.core.aligner import TEMPLATE, TEMPLATE_SIDE, as_complex, similarity_transform
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.detection.face import Face, FaceInPhoto
from fiqa_lab.core.media.arrays import ChannelOrder
from fiqa_lab.core.media.sources import ImageSource

RUN_LENGTH = 5  # how many swapped faces bring the warning, if no natural one comes between them
#: Where the skin's colour is read, as x, y and 1 in the aligned crop, ``[3, 49]``: on the forehead
#: and between the eyes. That is above a surgical mask, which is often blue.
SKIN_POINTS = np.array([(x, y, 1) for x in range(44, 69, 4) for y in range(36, 61, 4)]).T
#: Grey levels that are added to each channel, so that noise in a dark image has no colour.
NOISE_LEVEL = 8
# The least ratios between the channels of a swapped face.
MIN_BLUE_TO_RED = 1.15
MIN_BLUE_TO_GREEN = 1.08
MIN_GREEN_TO_RED = 0.92  # with less green, a face is purple, which swapped skin is not
MIN_BLUER_THAN_HIGHLIGHTS = 1.05  # the face's ratio of blue to red, over that of the highlights
#: The highlights' colour is this quantile of each channel, on a grid with this many points a side.
HIGHLIGHT_QUANTILE = 0.97
GRID_SIDE = 16

#: The warning, by the channel order in which the images were given.
WARNINGS = {
    "rgb": (
        "Several faces in a row are blue, so the red and blue channels are probably swapped. That "
        "lowers scores, and hides faces from the detector. OpenCV's arrays are BGR: pass them with "
        'order="bgr", and not as PIL images.'
    ),
    "bgr": (
        'Several faces in a row are blue with order="bgr", so the arrays are probably RGB already, '
        'and their scores too low. Leave out order="bgr", which is for OpenCV\'s arrays.'
    ),
}
_COUNTING = threading.Lock()


class BlueFaceAlarm:
    """Counts faces with swapped colours, and logs a warning at the first run of them.

    It counts and warns separately for each channel order. Several threads may share it.
    """

    def __init__(self) -> None:
        self._run_lengths: Counter[ChannelOrder] = Counter()

    def observe(self, located: FaceInPhoto) -> None:
        """Takes note of a face's colour, unless its image came from a file."""
        order = located.order
        if order is None or self._has_warned(order):
            return
        assert located.photo is not None and located.face is not None
        colour = face_colour(located.photo, located.face)
        with _COUNTING:
            if colour is None or self._has_warned(order):
                return
            self._run_lengths[order] = self._run_lengths[order] + 1 if colour == "swapped" else 0
            completes_run = self._has_warned(order)
        if completes_run:
            logging.getLogger("fiqa_lab").warning(WARNINGS[order])

    def watch(
        self, results: Iterable[Assessment], sources: Mapping[str, ImageSource]
    ) -> Iterator[Assessment]:
        """Yields results unchanged, and observes those whose images are among ``sources``."""
        for result in results:
            source = sources.get(result.image)
            if source and result.box and result.face == 0:
                face = result.as_face()
                self.observe(FaceInPhoto(source.name, b"", source.pixels, face, order=source.order))
            yield result

    def _has_warned(self, order: ChannelOrder) -> bool:
        return self._run_lengths[order] >= RUN_LENGTH


def face_colour(rgb: np.ndarray, face: Face) -> Literal["natural", "swapped"] | None:
    """Returns whether a face has the colour of skin, that of swapped skin, or neither."""
    red, green, blue = _skin_colour(rgb, face)
    if red > MIN_BLUE_TO_RED * blue:
        return "natural"
    is_blue = blue > MIN_BLUE_TO_RED * red and blue > MIN_BLUE_TO_GREEN * green
    if not is_blue or green < MIN_GREEN_TO_RED * red:
        return None
    light_red, _, light_blue = _highlights_colour(rgb)
    return "swapped" if blue / red > MIN_BLUER_THAN_HIGHLIGHTS * light_blue / light_red else None


def _skin_colour(rgb: np.ndarray, face: Face) -> list[int]:
    """Returns the median red, green and blue of the upper part of a face."""
    height, width = rgb.shape[:2]
    if face.landmarks.any():
        x, y = similarity_transform(TEMPLATE, as_complex(face.landmarks)) @ SKIN_POINTS
    else:  # the image is a ready crop
        x, y = SKIN_POINTS[:2] * [[width], [height]] / TEMPLATE_SIDE
    samples = rgb[y.astype(int).clip(0, height - 1), x.astype(int).clip(0, width - 1)]
    return _quantile_colour(samples, 0.5)


def _highlights_colour(rgb: np.ndarray) -> list[int]:
    """Returns the red, green and blue of an image's brightest parts, as the colour of its light."""
    row_step, column_step = (max(1, side // GRID_SIDE) for side in rgb.shape[:2])
    return _quantile_colour(rgb[::row_step, ::column_step].reshape(-1, 3), HIGHLIGHT_QUANTILE)


def _quantile_colour(samples: np.ndarray, quantile: float) -> list[int]:
    """Returns a quantile of each channel of ``[N, 3]`` pixels, plus ``NOISE_LEVEL``."""
    colour = np.sort(samples, axis=0)[int(quantile * len(samples))]
    return [level + NOISE_LEVEL for level in colour.tolist()]
