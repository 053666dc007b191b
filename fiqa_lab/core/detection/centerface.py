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

    For each cell, the maps hold the confidence, the logarithm of the box's size in cells, the
    centre's offset in the cell, and the landmarks' places as shares of the box's height and width.
    The network gives y before x in each pair, so ``::-1`` swaps them.
    """

    kind = "centerface"
    # The base classes ``OneStageDetector`` and ``Detector`` explain these.
    max_overlap = 0.3
    high_confidence = 0.9
    confirming_confidence = 0.55

    def candidates(self, image: np.ndarray, device: str) -> np.ndarray:
        """Returns a box, a confidence and five landmarks, ``[N, 15]``, for each likely cell."""
        heat_map, *other_maps = (output[0] for output in self.network(padded_batch(image), device))
        rows, columns = np.nonzero(heat_map[0] > self.threshold)
        log_sizes, offsets, shares = (values[:, rows, columns].T for values in other_maps)
        size = STRIDE * np.exp(log_sizes[:, ::-1])
        centre = STRIDE * (np.column_stack([columns, rows]) + offsets[:, ::-1] + 0.5)
        corner = centre - size / 2
        landmarks = corner[:, None] + shares.reshape(-1, 5, 2)[..., ::-1] * size[:, None]
        confidence = heat_map[0, rows, columns]
        return np.column_stack([corner, corner + size, confidence, landmarks.reshape(-1, 10)])
