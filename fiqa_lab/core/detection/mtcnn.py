"""The MTCNN face detector (Zhang et al., 2016): three small networks that rate boxes in turn.

The first network proposes boxes in ever smaller copies of the image (a pyramid), and the other two
weed them out and correct them. The module ``cascade`` holds that algorithm. With the weights of the
library facenet-pytorch, our detections agree with that library's to within a pixel.

A face is a row of 15 numbers: a box, a confidence, and x and y of five landmarks such as the eyes.
"""

from collections.abc import Sequence

import numpy as np

from fiqa_lab.core.detection.cascade import Cascade, CascadeTask, in_strips
from fiqa_lab.core.detection.detector import Detector, NetworksAndSettings
from fiqa_lab.core.detection.face import NO_FACES
from fiqa_lab.core.graph import ArrayNetwork

#: How many boxes a network rates in one call on a CPU.
BOXES_AT_ONCE = 64
#: A level of the pyramid shows nearly all faces that are this many times smaller than its windows.
LEVEL_REACH = 1.45
#: A glance still shows most of the faces that have this share of ``min_face``.
GLANCED_SHARE = 0.55


class MTCNN(Detector):
    """MTCNN on a CPU, one image at a time.

    Args:
        propose: The network that proposes boxes.
        refine: The network that rates and corrects them.
        output: The network that rates them again, and adds the landmarks.
        threshold: The confidence threshold, below which a detection is dropped.
        min_face: The size of the smallest face to seek, in pixels of the image that is searched.
            That image may have been shrunk to ``max_side``.
        max_side: A larger photograph is first shrunk to this many pixels on its longer side.
        quick: Whether the search may take shortcuts. It then also corrects the landmarks of a face
            at the image's edge. Without it, the results are those of facenet-pytorch.
    """

    kind = "mtcnn"
    #: An upright detection with this confidence is accepted at once.
    high_confidence = 0.998
    #: A doubtful one is detected again in a close-up, and accepted if it reaches this confidence.
    confirming_confidence = 0.97
    glance_side = 160
    scan_zoom = 1 / 2
    scans_are_quicker = True
    hint_confidence = 0.85

    def __init__(
        self,
        propose: ArrayNetwork,
        refine: ArrayNetwork,
        output: ArrayNetwork,
        threshold: float,
        min_face: int,
        max_side: int,
        quick: bool = False,
    ) -> None:
        super().__init__(threshold, max_side)
        self.stages = (propose, refine, output)
        self.min_face = min_face
        self.min_glanced_face = GLANCED_SHARE * min_face
        self.quick = quick

    def networks_and_settings(self) -> NetworksAndSettings:
        """Returns the constructor's arguments: the three networks, and the other settings."""
        networks = dict(zip(("propose", "refine", "output"), self.stages, strict=True))
        settings = {
            "threshold": self.threshold,
            "min_face": self.min_face,
            "max_side": self.max_side,
            "quick": self.quick,
        }
        return networks, settings

    def find(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        """Returns the faces, ``[N, 15]``, in each of several RGB images of one size."""
        return self._detect(
            images, device, CascadeTask(self.min_face, self.threshold, is_scan=False)
        )

    def scan(
        self, images: Sequence[np.ndarray], device: str, min_face: float | None = None
    ) -> list[np.ndarray]:
        """Returns the detections, ``[N, 15]``, of a run that rates far fewer boxes."""
        task = CascadeTask(min_face or self.min_face, threshold=0, is_scan=True)
        return self._detect(images, device, task)

    def scan_beside(
        self, images: Sequence[np.ndarray], device: str, box: np.ndarray, size: float
    ) -> list[np.ndarray]:
        """Returns the detections, ``[N, 15]``, of a scan of one level of the pyramid."""
        task = CascadeTask(LEVEL_REACH * size, threshold=0, is_scan=True, taken_box=box)
        return self._detect(images, device, task)

    def _detect(
        self, images: Sequence[np.ndarray], device: str, task: CascadeTask
    ) -> list[np.ndarray]:
        """Returns each image's detections, ``[N, 15]``."""
        if min(images[0].shape[:2]) <= task.min_face:  # too small to hold such a face
            return [NO_FACES] * len(images)
        return self._run_cascade(images, device, task)

    def _run_cascade(
        self, images: Sequence[np.ndarray], device: str, task: CascadeTask
    ) -> list[np.ndarray]:
        """Runs the three stages on each image in turn. A subclass may batch them instead."""
        propose, refine, output = self.stages
        stages = (in_strips(propose), refine, output)
        runs = (Cascade(image[None], stages, BOXES_AT_ONCE, task, self.quick) for image in images)
        return [run.faces()[0] for run in runs]
