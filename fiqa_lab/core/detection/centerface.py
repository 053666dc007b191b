"""The CenterFace face detector (Xu et al., 2020), which finds faces by their centres.

Its network gives a heat map of how likely each cell of a grid is to hold a face's centre. The
decoding here is written from a description, and was checked only against YuNet's landmarks.
"""

import numpy as np

from fiqa_lab.core.detection.one_stage import OneStageDetector, padded_batch

STRIDE = 4  # the side of a cell, in pixels


class CenterFace(OneStageDetector):
    """Decodes CenterFace's four maps into faces.

    For each cell they hold the confidence, the logarithm of the box's size, the centre's offset in
    the cell, and the landmarks as shares of the box. The network gives y before x in each pair.
    """

    kind = "centerface"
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
