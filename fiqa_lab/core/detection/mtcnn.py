"""MTCNN (Zhang et al., 2016) as a detector: three networks, and the cascade through them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fiqa_lab.core.detection.areas import Areas
from fiqa_lab.core.detection.cascade import Cascade
from fiqa_lab.core.detection.detector import Detector
from fiqa_lab.core.detection.face import NO_FACES
from fiqa_lab.core.graph import ArrayNetwork


class MTCNN(Detector):
    """``min_face`` is in the pixels of the copy that is searched."""

    kind = "mtcnn"
    sure, firm = 0.998, 0.97

    def __init__(
        self,
        propose: ArrayNetwork,
        refine: ArrayNetwork,
        output: ArrayNetwork,
        threshold: float,
        min_face: int,
        max_side: int,
    ) -> None:
        super().__init__(threshold, max_side)
        self.stages, self.min_face = (propose, refine, output), min_face

    def parts(self) -> tuple[dict[str, ArrayNetwork], dict[str, Any]]:
        networks = dict(zip(("propose", "refine", "output"), self.stages, strict=True))
        settings = "threshold", "min_face", "max_side"
        return networks, {name: getattr(self, name) for name in settings}

    def find(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        if min(images[0].shape[:2]) <= self.min_face:  # the pyramid would be empty
            return [NO_FACES] * len(images)
        return self._search(images, device)

    def _search(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        cascades = (Cascade(Areas(image[None]), self.stages, 64) for image in images)
        return [cascade.faces(self.min_face, self.threshold)[0] for cascade in cascades]
