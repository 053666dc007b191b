"""CenterFace (Xu et al., 2020): a face is a peak in a map of centres."""

import numpy as np

from fiqa_lab.core.detection.one_stage import OneStage, planes

STRIDE = 4


class CenterFace(OneStage):
    """Its outputs are maps of probability, log size, offset and landmarks, with y before x."""

    kind, overlap = "centerface", 0.3
    sure, firm = 0.9, 0.55

    def candidates(self, image: np.ndarray, device: str) -> np.ndarray:
        heat, *maps = (output[0] for output in self.network(planes(image), device))
        rows, columns = np.nonzero(heat[0] > self.threshold)
        sizes, offsets, points = (each[:, rows, columns].T for each in maps)
        size = STRIDE * np.exp(sizes[:, ::-1])
        corner = STRIDE * (np.column_stack([columns, rows]) + offsets[:, ::-1] + 0.5) - size / 2
        landmarks = corner[:, None] + points.reshape(-1, 5, 2)[..., ::-1] * size[:, None]
        score = heat[0, rows, columns]
        return np.column_stack([corner, corner + size, score, landmarks.reshape(-1, 10)])
