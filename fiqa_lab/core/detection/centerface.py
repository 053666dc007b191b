"""The CenterFace face detector (Xu et al., 2020), which finds faces by their centres.

Its network divides the image into cells of 4 x 4 pixels, and gives a heat map of how likely each
cell is to hold a face's centre. A face's five landmarks are its eyes, nose and mouth's corners.

The decoding here is written from a description, and not compared with the authors' code. It was
checked only by comparing its landmarks with those of another detector, YuNet.
"""

import numpy as np

from fiqa_lab.core.detection.one_stage import OneStageDetector, padded_batch

STRIDE = 4  # the side of a cell, in pixels


class CenterFace(OneStageDetector):
    """Decodes CenterFace's four maps into faces.

    For each cell, the maps hold:

    1. The confidence that a face's centre lies in the cell. This is the heat map.
    2. The logarithms of the height and width of the face's box, measured in cells.
    3. The offset of the face's centre from the middle of the cell, also in cells.
    4. The five landmarks' positions in the box, from (0, 0) at its top left to (1, 1) at its bottom
       right.

    The network gives y before x, and height before width, so ``::-1`` swaps them.
    """

    kind = "centerface"
    max_overlap = 0.3  # boxes with a higher intersection over union are taken for one face
    high_confidence = 0.9  # an upright face with this confidence needs no second look
    confirming_confidence = 0.55  # the confidence that a face needs on a second, closer look

    def candidates(self, image: np.ndarray, device: str) -> np.ndarray:
        """Returns a row for each of the N cells that pass the confidence threshold, ``[N, 15]``.

        A row holds the box (left, top, right, bottom), the confidence, and each landmark's x and y.
        """
        # The batch holds one image, so output[0] is a map of [channels, rows, columns].
        heat_map, *other_maps = (output[0] for output in self.network(padded_batch(image), device))
        rows, columns = np.nonzero(heat_map[0] > self.threshold)
        # These are [N, 2], [N, 2] and [N, 10].
        log_sizes, offsets, positions = (values[:, rows, columns].T for values in other_maps)
        size = STRIDE * np.exp(log_sizes[:, ::-1])
        centre = STRIDE * (np.column_stack([columns, rows]) + offsets[:, ::-1] + 0.5)
        corner = centre - size / 2  # the top left
        positions_in_box = positions.reshape(-1, 5, 2)[..., ::-1]  # [N, 5, 2], as (x, y)
        landmarks = corner[:, None] + positions_in_box * size[:, None]
        confidence = heat_map[0, rows, columns]
        return np.column_stack([corner, corner + size, confidence, landmarks.reshape(-1, 10)])
