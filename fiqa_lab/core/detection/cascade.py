"""The three stages of the MTCNN face detector (Zhang et al., 2016).

1. The proposal network slides a window of 12 x 12 pixels over the image, and proposes the windows
   that may hold a face. To find larger faces, it also runs on ever smaller copies of the image,
   which are the levels of a *pyramid*.
2. The refinement network rates each proposed box again, resized to 24 x 24 pixels.
3. The output network rates the remaining boxes at 48 x 48 pixels, and adds five landmarks (the
   eyes, the nose and the mouth's corners).

Each network also predicts *offsets*: how to move a box's four edges so that it fits the face
better. After each stage, the offsets are applied. Also, where several boxes overlap, only the most
confident is kept (non-maximum suppression).

A *scan* is our own rough run of the stages, for the search's shortcuts. In any other run, the
thresholds and the arithmetic are those of the library facenet-pytorch, whose results this
module matches within a pixel. That library numbers pixels from 1, and a box includes both its ends,
so a box from 1 to 12 is 12 pixels wide. This is the reason for the ``+ 1`` and ``- 1`` on box
coordinates below.

A *candidate* is a box that may still be a face. The candidates of a whole batch are the rows of one
array, with the columns named below.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fiqa_lab.core.detection.areas import AreaResizer, Resizer, RoughResizer
from fiqa_lab.core.detection.detector import non_max_suppression
from fiqa_lab.core.detection.face import NO_FACES

# The side of each network's input, in pixels.
PROPOSAL_SIDE = 12
REFINEMENT_SIDE = 24
OUTPUT_SIDE = 48
PROPOSAL_STRIDE = 2  # pixels between two windows of the proposal network
STRIP_PIXELS = 60_000  # about the most that the proposal network is given at once on a CPU
MIN_STRIP_ROWS = 40

RATING_THRESHOLD = 0.7  # the confidence that a box must exceed in stages 2 and 3
# Of two boxes that overlap by more than this, the less confident one is dropped.
LEVEL_MAX_OVERLAP = 0.5  # among the proposals of one level of the pyramid
FINAL_MAX_OVERLAP = 0.7  # at the end of stage 3

# The columns of a candidate.
BOX = slice(4)  # x1, y1, x2, y2
CONFIDENCE = 4
IMAGE = 5  # the index of its image in the batch
OFFSETS = slice(6, 10)  # the correction of each edge, as a share of the box's width or height
LANDMARKS = slice(10, 20)  # only after stage 3
FACE_COLUMNS = np.r_[:IMAGE, LANDMARKS]  # those that a finished face keeps

#: One of the three networks. It takes RGB from 0 to 255 as ``[N, 3, H, W]``. Its one output holds
#: the confidence, the four offsets and any landmarks along the second axis.
StageNetwork = Callable[[np.ndarray], Sequence[np.ndarray]]


class Effort(NamedTuple):
    """The settings that decide how many boxes the cascade rates.

    Attributes:
        pyramid_step: The sides shrink by this factor from one level of the pyramid to the next.
        proposal_threshold: The confidence that a window needs in stage 1.
        proposed_overlap: At the end of stage 1, a box is dropped if it overlaps a more confident
            one by more than this.
        refined_overlap: The same at the end of stage 2.
    """

    pyramid_step: float
    proposal_threshold: float
    proposed_overlap: float
    refined_overlap: float


#: The settings of facenet-pytorch. Each level has half the area of the one before.
FULL_EFFORT = Effort(0.709, proposal_threshold=0.6, proposed_overlap=0.7, refined_overlap=0.7)
#: Our own settings for a scan, with which the last network rates about one box for each face.
SCAN_EFFORT = Effort(0.6, proposal_threshold=0.7, proposed_overlap=0.45, refined_overlap=0.4)
#: A scan beside a known face proposes so few boxes that it mostly ends after the first network.
BESIDE_EFFORT = SCAN_EFFORT._replace(proposal_threshold=0.9)


class CascadeTask(NamedTuple):
    """What one run of the cascade seeks, and how hard.

    Attributes:
        min_face: The size of the smallest face to seek, in pixels.
        threshold: The confidence threshold, below which a face is dropped.
        is_scan: Whether to run with ``SCAN_EFFORT`` and rough resizing.
        taken_box: The box of a known face. A scan with one looks only outside that box, and only
            at the pyramid's first level.
    """

    min_face: float
    threshold: float
    is_scan: bool
    taken_box: np.ndarray | None = None


class Cascade:
    """One run of the three stages on a batch of images of one size.

    Args:
        images: RGB bytes, ``[N, H, W, 3]``.
        stages: The proposal, refinement and output networks.
        boxes_at_once: How many boxes the later networks rate in one call.
        task: What to seek.
        corrects_edges: Whether to place the landmarks by the part of a box that lies inside the
            image, which is all that the network saw. facenet-pytorch places them by the whole box,
            and so spreads them too far on a face that reaches the image's edge.
        exact_resizer: Makes the resizer for a run that is no scan.
    """

    def __init__(
        self,
        images: np.ndarray,
        stages: Sequence[StageNetwork],
        boxes_at_once: int,
        task: CascadeTask,
        corrects_edges: bool,
        exact_resizer: Callable[[np.ndarray], Resizer] = AreaResizer,
    ) -> None:
        self.task = task
        self.corrects_edges = corrects_edges
        self.effort = SCAN_EFFORT if task.is_scan else FULL_EFFORT
        if task.taken_box is not None:
            self.effort = BESIDE_EFFORT
        self.areas = RoughResizer(images) if task.is_scan else exact_resizer(images)
        self.boxes_at_once = boxes_at_once
        self.proposal_network, self.refinement_network, self.output_network = stages

    def faces(self) -> list[np.ndarray]:
        """Returns an array for each image, ``[faces, 15]``.

        A row holds a face's box (4 values), its confidence, and the x and y of its five landmarks.
        """
        candidates = self._proposal_stage()
        for stage in (self._refinement_stage, self._output_stage):
            if not len(candidates):
                return [NO_FACES] * self.areas.count
            candidates = stage(candidates)
        candidates = candidates[candidates[:, CONFIDENCE] >= self.task.threshold]
        rows = candidates[:, FACE_COLUMNS]
        return [rows[candidates[:, IMAGE] == index] for index in range(self.areas.count)]

    def _proposal_stage(self) -> np.ndarray:
        """Stage 1: returns square candidates from all levels of the pyramid."""
        scale = PROPOSAL_SIDE / self.task.min_face  # at which the smallest face fills a window
        levels = []
        while min(self.areas.height, self.areas.width) * scale >= PROPOSAL_SIDE:
            proposed = self._propose(scale)
            if self.task.taken_box is not None:
                levels.append(_drop_within(proposed, self.task.taken_box))
                break
            levels.append(_drop_overlapping(proposed, LEVEL_MAX_OVERLAP))
            scale *= self.effort.pyramid_step
        candidates = _drop_overlapping(np.concatenate(levels), self.effort.proposed_overlap)
        if not len(candidates):
            return candidates
        return _make_square(_apply_offsets(candidates, end_pixel=0))

    def _refinement_stage(self, candidates: np.ndarray) -> np.ndarray:
        """Stage 2: returns the candidates that the refinement network keeps, as squares."""
        candidates = self._rate(candidates, self.refinement_network, REFINEMENT_SIDE)
        candidates = _drop_overlapping(candidates, self.effort.refined_overlap)
        return _make_square(_apply_offsets(candidates, end_pixel=1))

    def _output_stage(self, candidates: np.ndarray) -> np.ndarray:
        """Stage 3: returns the final candidates, with their landmarks in pixels."""
        candidates = self._rate(candidates, self.output_network, OUTPUT_SIDE)
        # The network gives the landmarks' five x and then their five y, as shares of the box's
        # width and height before the offsets are applied. They become [candidates, 5, 2].
        shares = candidates[:, LANDMARKS].reshape(-1, 2, 5).swapaxes(1, 2)
        boxes = candidates[:, BOX]
        if self.corrects_edges:
            boxes = boxes.clip(1, [self.areas.width, self.areas.height] * 2)
        corner = boxes[:, None, :2]
        sides = boxes[:, None, 2:] - corner + 1
        candidates[:, LANDMARKS] = (sides * shares + corner - 1).reshape(-1, 10)
        return _drop_nested(_apply_offsets(candidates, end_pixel=1), FINAL_MAX_OVERLAP)

    def _propose(self, scale: float) -> np.ndarray:
        """Runs the proposal network on the images shrunk by ``scale``, and returns likely windows.

        The windows are returned as candidates, in the pixels of the full-size images.
        """
        height = int(self.areas.height * scale + 1)
        width = int(self.areas.width * scale + 1)
        # [N, 5, rows, columns]: a confidence and four offsets for each place of the window.
        (windows,) = self.proposal_network(self.areas.resize_images(height, width))
        image_indexes, y, x = np.nonzero(windows[:, 0] >= self.effort.proposal_threshold)
        if not len(x):
            return np.zeros((0, OFFSETS.stop), "f4")
        first_window = [1, 1, PROPOSAL_SIDE, PROPOSAL_SIDE]
        boxes = (PROPOSAL_STRIDE * np.array([x, y, x, y]).T + first_window).astype("f4")
        outputs = windows[image_indexes, :, y, x]
        return _as_candidates(np.floor(boxes / scale), image_indexes, outputs)

    def _rate(self, candidates: np.ndarray, network: StageNetwork, side: int) -> np.ndarray:
        """Runs a network on each box at ``side`` pixels, and returns the likely ones as candidates.

        Only the part of a box that lies inside the image is used. That part is stretched to fill
        the network's square input.
        """
        # The boxes as bounds of Python slices, which count from 0 and exclude their end.
        from_zero = candidates[:, BOX].astype(int) - [1, 1, 0, 0]
        cut_boxes = from_zero.clip(0, [self.areas.width, self.areas.height] * 2)
        has_area = (cut_boxes[:, 2:] > cut_boxes[:, :2]).all(1)
        cut_boxes = cut_boxes[has_area]
        if not len(cut_boxes):
            return np.zeros((0, LANDMARKS.stop), "f4")
        image_indexes = candidates[has_area, IMAGE].astype(int)
        outputs = []
        for start in range(0, len(cut_boxes), self.boxes_at_once):
            batch = slice(start, start + self.boxes_at_once)
            squares = self.areas.resize_boxes(image_indexes[batch], cut_boxes[batch], side)
            outputs.append(network(squares)[0])
        rated = _as_candidates(candidates[has_area, BOX], image_indexes, np.concatenate(outputs))
        return rated[rated[:, CONFIDENCE] > RATING_THRESHOLD]


def in_strips(proposal_network: StageNetwork) -> StageNetwork:
    """Returns a proposal network that gives the same results, but works on strips of a large image.

    That is nearly twice as fast on a CPU, as a strip fits into its cache, and takes less memory.
    """

    def propose(images: np.ndarray) -> Sequence[np.ndarray]:
        height, width = images.shape[2:]
        overlap = PROPOSAL_SIDE - PROPOSAL_STRIDE  # so that every window lies whole in one strip
        step = max(MIN_STRIP_ROWS, STRIP_PIXELS // width) // PROPOSAL_STRIDE * PROPOSAL_STRIDE
        if height <= step + overlap:
            return proposal_network(images)
        outputs = []
        for top in range(0, height - overlap, step):
            strip = np.ascontiguousarray(images[:, :, top : top + step + overlap])
            outputs.append(proposal_network(strip)[0])
        return [np.concatenate(outputs, 2)]

    return propose


def _as_candidates(boxes: np.ndarray, image_indexes: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Joins boxes and a network's outputs for them into rows of candidates."""
    columns = [boxes, outputs[:, :1], image_indexes[:, None], outputs[:, 1:]]
    return np.concatenate(columns, 1, dtype="f4")


def _apply_offsets(candidates: np.ndarray, end_pixel: int) -> np.ndarray:
    """Corrects the boxes in place by their offsets, and returns the candidates.

    An offset is a share of the box's width or height. The width is ``x2 - x1 + end_pixel``. To
    match facenet-pytorch, ``end_pixel`` is 0 in stage 1, and 1 in stages 2 and 3.
    """
    sides = candidates[:, 2:4] - candidates[:, :2] + end_pixel
    candidates[:, BOX] += candidates[:, OFFSETS] * np.concatenate([sides, sides], 1)
    return candidates


def _make_square(candidates: np.ndarray) -> np.ndarray:
    """Widens each box in place to a square about its centre, and returns the candidates."""
    sides = candidates[:, 2:4] - candidates[:, :2]
    longer = sides.max(1, keepdims=True)
    candidates[:, :2] = candidates[:, :2] + sides / 2 - longer / 2
    candidates[:, 2:4] = candidates[:, :2] + longer
    return candidates


def _drop_within(candidates: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Returns the candidates without those whose centre lies in a box."""
    if not len(candidates):
        return candidates
    centres = (candidates[:, :2] + candidates[:, 2:4]) / 2
    return candidates[((centres < box[:2]) | (centres > box[2:])).any(1)]


def _drop_overlapping(candidates: np.ndarray, max_overlap: float) -> np.ndarray:
    """Returns the candidates without those that overlap a more confident one in their image.

    The overlap is measured as intersection over union.
    """
    if len(candidates) < 2:
        return candidates
    kept = []
    for index in sorted(set(candidates[:, IMAGE].tolist())):
        in_image = candidates[candidates[:, IMAGE] == index]
        keep = non_max_suppression(in_image[:, BOX], in_image[:, CONFIDENCE], max_overlap)
        kept.append(in_image[keep])
    return np.concatenate(kept)


def _drop_nested(candidates: np.ndarray, max_overlap: float) -> np.ndarray:
    """Returns the candidates without those that lie largely inside or around a more confident one.

    Unlike in ``_drop_overlapping``, the overlap is the intersection over the smaller box's area. So
    a small box inside a large one overlaps it fully. Only boxes of the same image are compared.
    """
    if len(candidates) < 2:
        return candidates
    ranked = candidates[np.argsort(candidates[:, CONFIDENCE], kind="stable")[::-1]]
    left, top, right, bottom = (ranked[:, BOX] + np.array([0, 0, 1, 1], "f4")).T.copy()
    areas = (right - left) * (bottom - top)
    is_kept = np.ones(len(ranked), bool)
    for index in range(len(ranked) - 1):
        if not is_kept[index]:
            continue
        later = slice(index + 1, None)  # the less confident ones, which are compared with this one
        widths = np.minimum(right[later], right[index]) - np.maximum(left[later], left[index])
        heights = np.minimum(bottom[later], bottom[index]) - np.maximum(top[later], top[index])
        shared = np.maximum(widths, 0) * np.maximum(heights, 0)
        overlaps_little = shared <= max_overlap * np.minimum(areas[later], areas[index])
        is_kept[later] &= overlaps_little | (ranked[later, IMAGE] != ranked[index, IMAGE])
    return ranked[is_kept]
