"""Makes the altered copies of a photograph that a face detector is run on.

A detector finds only upright faces within some range of sizes. So it is shown copies that are cut
out, resized, rotated and padded, and the faces found in a copy are mapped back::

    photograph -> cut out a region        -> resize  -> turn      -> pad with black -> detector
                                                                                          |
    faces      <- add the region's offset <- rescale <- turn back <- remove padding <-----+

A ``DetectorInput`` describes such a copy, and a ``RenderedInput`` holds its pixels. A face is a row
of 15 numbers: a box, a confidence, and x and y of five landmarks such as the eyes.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from fiqa_lab.core import supervision
from fiqa_lab.core.detection.face import NO_FACES, turned_rows
from fiqa_lab.core.media.photo import Photo

#: A photograph whose shorter side has fewer pixels than this has no room for a face.
MIN_PHOTO_SIDE = 8
#: No detector is run on a copy whose shorter side has fewer pixels than this.
MIN_COPY_SIDE = 24
#: About how much memory a detector takes for each pixel of a copy, in bytes.
DETECTOR_BYTES_PER_PIXEL = 55
#: OpenCV's code for each number of anticlockwise quarter turns.
ROTATIONS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}

#: Runs a detector on RGB images of one size, and returns each image's faces as ``[N, 15]``.
FindFaces = Callable[[Sequence[np.ndarray]], list[np.ndarray]]


class RenderedInput(NamedTuple):
    """The pixels of a ``DetectorInput``, and the way back from them to the photograph.

    Attributes:
        pixels: RGB bytes, ``[H, W, 3]``. Empty if the photograph is tiny or the region empty.
        to_photo: Maps faces, ``[N, 15]``, from these pixels to the photograph's.
    """

    pixels: np.ndarray
    to_photo: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class DetectorInput:
    """A description of one copy of a photograph, for a detector to be run on.

    Attributes:
        photo: The photograph.
        scale: The factor by which to resize it. For instance, 0.5 halves the width and height.
        quarter_turns: How many times the copy is turned anticlockwise by 90 degrees.
        border: The width of a black border on every side, in the copy's pixels.
        canvas: The copy's least width and height. Black is added below and to the right to fill it.
        region: The part to copy as x1, y1, x2, y2 in the photograph's pixels, or ``None`` for all.
        rough: Whether to resize by ``resized_roughly``, which is quicker.
        tone: A function that changes the copy's grey levels, such as one that brightens it.
    """

    photo: Photo
    scale: float
    quarter_turns: int = 0
    border: int = 0
    canvas: int = 0
    region: tuple[int, int, int, int] | None = None
    tone: Callable[[np.ndarray], np.ndarray] | None = None
    rough: bool = False

    def render(self) -> RenderedInput:
        """Makes the copy's pixels, and the function that maps its faces back to the photograph."""
        if min(self.photo.shape[:2]) < MIN_PHOTO_SIDE:
            return _nothing_to_show()
        is_altered = self.quarter_turns or self.border or self.canvas or self.region or self.tone
        if self.scale == 1 and not is_altered:
            return RenderedInput(self.photo.pixels, lambda faces: _finite(faces).astype("f4"))

        # To save time, a large JPEG may come back already shrunk, by a factor such as 4. The region
        # is then divided by that factor too.
        pixels = self.photo.pixels_for_scale(self.scale, self.region)
        x_reduction = self.photo.shape[1] / pixels.shape[1]
        y_reduction = self.photo.shape[0] / pixels.shape[0]
        left = top = 0
        if self.region:
            left, right = (int(x / x_reduction) for x in self.region[::2])
            top, bottom = (int(y / y_reduction) for y in self.region[1::2])
            pixels = pixels[top:bottom, left:right]
        if not pixels.size:
            return _nothing_to_show()
        width_in_photo = x_reduction * pixels.shape[1]
        height_in_photo = y_reduction * pixels.shape[0]
        width = max(1, round(width_in_photo * float(self.scale)))
        height = max(1, round(height_in_photo * float(self.scale)))
        turned = self._resized_and_turned(pixels, width, height)
        if self.tone:
            turned = self.tone(turned)
        turned_shape = turned.shape

        def to_photo(faces: np.ndarray) -> np.ndarray:
            """Undoes the padding, the turn, the resizing and the cut, in that order."""
            if not len(faces):
                return NO_FACES
            rows = faces.astype(np.float32) - self.border
            rows = turned_rows(rows, -self.quarter_turns, turned_shape)
            ratios = _for_each_column(width_in_photo / width, height_in_photo / height)
            starts = _for_each_column(left * x_reduction, top * y_reduction)
            # Coordinates are measured from the first pixel's centre, but resizing scales about
            # that pixel's outer corner. So 0.5 is added before scaling, and then taken off.
            rows = (rows + 0.5) * ratios - 0.5 + starts
            rows[:, 4] = faces[:, 4]  # the confidence, which is no coordinate
            return _finite(rows)

        return RenderedInput(self._padded(turned), to_photo)

    def _resized_and_turned(self, pixels: np.ndarray, width: int, height: int) -> np.ndarray:
        """Returns the pixels resized to this size, and then turned."""
        if not self.rough:
            return _turned(_resized(pixels, width, height), self.quarter_turns)
        # Interpolation rounds differently along x and y. If its last step follows the turn, a
        # turned photograph gives the very pixels that the upright one would.
        turned = _turned(_halved(pixels, width, height), self.quarter_turns)
        if self.quarter_turns % 2:
            width, height = height, width
        return resized_roughly(turned, width, height)

    def _padded(self, pixels: np.ndarray) -> np.ndarray:
        """Returns the pixels with the black ``border``, and filled up to the ``canvas``."""
        height, width = pixels.shape[:2]
        top = left = self.border
        bottom = max(self.border, self.canvas - height)
        right = max(self.border, self.canvas - width)
        if not (bottom or right):
            return pixels
        return cv2.copyMakeBorder(pixels, top, bottom, left, right, cv2.BORDER_CONSTANT)


def detect_in(inputs: Sequence[DetectorInput], find: FindFaces) -> list[np.ndarray]:
    """Runs a detector on each input, and returns its faces in the photograph's pixels.

    Copies of the same size are passed to ``find`` together, as one batch.
    """
    copies = [detector_input.render() for detector_input in inputs]
    indexes_by_shape = defaultdict(list)
    for index, copy in enumerate(copies):
        if min(copy.pixels.shape[:2]) >= MIN_COPY_SIDE:
            indexes_by_shape[copy.pixels.shape].append(index)
    faces_by_input = [NO_FACES] * len(inputs)
    for (height, width, _), indexes in indexes_by_shape.items():
        with supervision.step(DETECTOR_BYTES_PER_PIXEL * height * width):
            found = find([copies[index].pixels for index in indexes])
        for index, faces in zip(indexes, found, strict=True):
            faces_by_input[index] = copies[index].to_photo(faces)
    return faces_by_input


def _nothing_to_show() -> RenderedInput:
    """Returns an empty copy, which ``detect_in`` skips."""
    return RenderedInput(np.zeros((0, 0, 3), "u1"), lambda faces: faces)


def _resized(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Returns the pixels at another size, averaging them when it shrinks them."""
    if (height, width) == pixels.shape[:2]:
        return pixels
    interpolation = cv2.INTER_AREA if width < pixels.shape[1] else cv2.INTER_LINEAR
    return cv2.resize(pixels, (width, height), interpolation=interpolation)


def resized_roughly(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Returns the pixels at another size, several times as fast as exact averaging would."""
    if (height, width) == pixels.shape[:2]:
        return pixels
    return cv2.resize(_halved(pixels, width, height), (width, height))


def _halved(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Halves the pixels until they are at most twice this size, so that no resizing skips any."""
    while pixels.shape[1] > 2 * width and pixels.shape[0] > 2 * height:
        pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
    return pixels


def _turned(pixels: np.ndarray, quarter_turns: int) -> np.ndarray:
    """Returns the pixels turned anticlockwise, as ``np.rot90`` does but far faster."""
    if not quarter_turns:
        return np.ascontiguousarray(pixels)
    return cv2.rotate(pixels, ROTATIONS[quarter_turns])


def _for_each_column(x: float, y: float) -> np.ndarray:
    """Returns ``[15]``, with ``x`` and ``y`` in the columns where a face's row has its x and y."""
    return np.array([x, y, x, y, 0] + [x, y] * 5, np.float32)


def _finite(faces: np.ndarray) -> np.ndarray:
    """Returns the rows that hold no NaN and no infinity."""
    return faces[np.isfinite(faces).all(1)]
