"""YuNet (Wu et al., 2023), decoded as OpenCV's ``FaceDetectorYN`` does."""

import numpy as np

from fiqa_lab.core.detectors.one_stage import OneStage, cell_corners, planes
from fiqa_lab.core.face import NO_FACES

STRIDES = (8, 16, 32)


class YuNet(OneStage):
    """Its outputs are class, objectness, box and landmarks, each for the three strides."""

    kind, overlap = "yunet", 0.3
    sure, firm = 0.915, 0.82

    def candidates(self, image: np.ndarray, device: str) -> np.ndarray:
        x = planes(image[..., ::-1])
        outputs, found = self.network(x, device), [NO_FACES]
        for level, stride in enumerate(STRIDES):
            classes, objects, boxes, points = (output[0] for output in outputs[level::3])
            squares = classes[:, 0] * objects[:, 0]
            if not len(cells := np.flatnonzero(squares >= self.threshold**2)):
                continue
            corner = cell_corners(cells, x.shape[3] // stride)
            centre, half = corner + boxes[cells, :2], np.exp(boxes[cells, 2:]) / 2
            landmarks = (corner[:, None] + points[cells].reshape(-1, 5, 2)).reshape(-1, 10)
            faces = stride * np.column_stack([centre - half, centre + half, cells, landmarks])
            faces[:, 4] = np.sqrt(squares[cells])
            found.append(faces)
        return np.concatenate(found)
