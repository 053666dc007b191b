"""The SCRFD face detector (Guo et al., 2022), which follows the insightface library's code.

Several grids cover the image. A grid's *stride* is the side of its cells, in pixels. Each cell
makes one or two predictions, called *anchors*. An anchor has a confidence, the distances to the
four edges of a face's box, and the shifts to five landmarks (the eyes, the nose and the mouth's
corners). Distances and shifts start at the cell's top left corner. This module turns them into
positions in the image, which match insightface's to within a pixel.

Some ONNX files of SCRFD take only 640 x 640 pixels. For those, we cut a larger image into
overlapping *tiles* of that size, which insightface does not do.

A face is returned as 15 numbers: its box (x1, y1, x2, y2), confidence, and landmarks' x and y.
"""

import math
from collections.abc import Mapping
from itertools import product

import numpy as np

from fiqa_lab.core.detection.detector import NetworksAndSettings
from fiqa_lab.core.detection.one_stage import OneStageDetector, cell_positions, padded_batch
from fiqa_lab.core.graph import ArrayNetwork

INPUT_SIDE = 640  # pixels; the network's usual input, and the side of a tile
# The network gets (pixels - mean) / std, which takes 0..255 to about -1..1.
PIXEL_MEAN = 127.5
PIXEL_STD = 128.0
TILE_MARGIN = 80  # pixels; a face centred this near a tile's edge is left to the neighbouring tile
MARGIN_TOLERANCE = 8  # pixels; both tiles keep a face centred this near the middle of their overlap
#: Maps the network's number of outputs to its grids' strides. Each grid has three outputs, so a
#: network with 9 outputs has 3 grids.
STRIDES = {9: (8, 16, 32), 15: (8, 16, 32, 64, 128)}


class SCRFD(OneStageDetector):
    """Decodes SCRFD's outputs into faces.

    The outputs are every grid's confidences, then every grid's distances to the box's edges, and
    then every grid's landmarks. Their unit is the stride: with a stride of 8, a distance of 2 means
    16 pixels.

    Args:
        tiled: Whether to search in overlapping tiles, for an ONNX file that takes only 640 x 640.

    Attributes:
        resolved_settings: Any settings that its loader found out for itself, for its fingerprint.
    """

    kind = "scrfd"
    resolved_settings: Mapping[str, float] = {}
    # The base classes read these settings.
    max_overlap = 0.4  # two boxes with a higher intersection over union count as one face
    end_pixel = 1  # for that overlap, a box's width is x2 - x1 + 1, and likewise its height
    high_confidence = 0.8  # an upright face with this confidence is accepted without a check
    confirming_confidence = 0.6  # a doubtful face must reach this when it is checked in a close-up
    canvas = INPUT_SIDE  # a smaller photograph is padded with black to this many pixels a side

    def __init__(
        self,
        network: ArrayNetwork,
        threshold: float,
        max_side: int = INPUT_SIDE,
        tiled: bool = False,
    ) -> None:
        super().__init__(network, threshold, max_side)
        self.tiled = tiled

    def networks_and_settings(self) -> NetworksAndSettings:
        """Returns the constructor's arguments: the network, and the other settings."""
        networks, settings = super().networks_and_settings()
        return networks, settings | {"tiled": self.tiled}

    def candidates(self, image: np.ndarray, device: str) -> np.ndarray:
        """Returns a face, ``[N, 15]``, for each anchor whose confidence reaches the threshold."""
        if not self.tiled:
            return self._run_and_decode(padded_batch(image), device)
        height, width = image.shape[:2]
        corners = product(_tile_starts(width), _tile_starts(height))
        return np.concatenate([self._tile_candidates(image, x, y, device) for x, y in corners])

    def _tile_candidates(self, image: np.ndarray, x: int, y: int, device: str) -> np.ndarray:
        """Returns the candidates of the tile whose top left corner is (x, y), in image pixels."""
        tile = image[y : y + INPUT_SIDE, x : x + INPUT_SIDE]
        faces = self._run_and_decode(padded_batch(tile, INPUT_SIDE), device)
        # A face near the tile's edge may be cut, so it is dropped if another tile lies on that
        # side. Each test below is made for x and for y at once.
        height, width = image.shape[:2]
        centre = (faces[:, :2] + faces[:, 2:4]) / 2  # [N, 2]
        corner = np.array([x, y])
        has_tile_before = corner > 0  # [to the left, above]
        has_tile_after = corner + INPUT_SIDE < (width, height)  # [to the right, below]
        in_first_margin = (centre < TILE_MARGIN - MARGIN_TOLERANCE) & has_tile_before
        in_last_margin = (centre > INPUT_SIDE - TILE_MARGIN + MARGIN_TOLERANCE) & has_tile_after
        kept = faces[~(in_first_margin | in_last_margin).any(1)]
        tile_offset = [x, y, x, y, 0] + [x, y] * 5  # for the box, the confidence and the landmarks
        return kept + tile_offset

    def _run_and_decode(self, batch: np.ndarray, device: str) -> np.ndarray:
        """Runs the network on one image, ``[1, 3, H, W]``, and returns its candidate faces."""
        outputs = self.network((batch - PIXEL_MEAN) / PIXEL_STD, device)
        strides = STRIDES[len(outputs)]
        # The networks with three grids have two anchors in each cell, and those with five have one.
        anchors_per_cell = 2 if len(strides) == 3 else 1
        candidates = []
        for grid, stride in enumerate(strides):
            # With three grids, grid 0 has the outputs 0, 3 and 6.
            confidences, distances, shifts = (
                output.reshape(-1, output.shape[-1]) for output in outputs[grid :: len(strides)]
            )
            anchors = np.flatnonzero(confidences >= self.threshold)
            columns = math.ceil(batch.shape[3] / stride)
            cell_corners = stride * cell_positions(anchors // anchors_per_cell, columns)  # [N, 2]
            # The distances go left, up, right and down from the corner, to x1, y1, x2 and y2.
            to_edges = stride * distances[anchors] * [-1, -1, 1, 1]
            boxes = np.tile(cell_corners, 2) + to_edges
            landmarks = np.tile(cell_corners, 5) + stride * shifts[anchors]
            candidates.append(np.hstack([boxes, confidences[anchors], landmarks]))
        return np.concatenate(candidates)


def _tile_starts(length: int) -> range:
    """Returns where the tiles begin along a side of ``length`` pixels.

    Neighbouring tiles overlap by two margins, so a side of 1,200 has tiles at 0, 480 and 960.
    """
    overlap = 2 * TILE_MARGIN
    return range(0, max(1, length - overlap), INPUT_SIDE - overlap)
