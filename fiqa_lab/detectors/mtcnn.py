"""The MTCNN face detector (Zhang et al., 2016) on batches of images, on a CPU or a GPU.

MTCNN is a cascade of three small networks. The proposal network suggests many boxes, the refinement
network drops most of them, and the output network picks the faces among the rest. That algorithm is
in ``fiqa_lab.core.detection.cascade``. This module takes the three networks from the library
facenet-pytorch, and spreads the work over cores or a GPU. The faces that it finds match that
library's to within a pixel.

A face is a row of 15 numbers: a box, a confidence, and x and y of five landmarks such as the eyes.
"""

from collections.abc import Sequence
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from fiqa_lab.core.detection import mtcnn
from fiqa_lab.core.detection.areas import AreaResizer, pixel_ranges
from fiqa_lab.core.detection.cascade import (
    OUTPUT_SIDE,
    REFINEMENT_SIDE,
    Cascade,
    CascadeTask,
    StageNetwork,
    in_strips,
)
from fiqa_lab.detectors.networks import MIN_GPU_PIXELS, TorchNetwork
from fiqa_lab.nets import engine
from fiqa_lab.store.conversions import LoadedModule, StoredEngine

if TYPE_CHECKING:  # On a CPU, the networks run without PyTorch, which takes seconds to import.
    from torch import Tensor

# How many pixels of images go into one batch. A batch has at least one image.
CPU_BATCH_PIXELS = 250_000
GPU_BATCH_PIXELS = 16_000_000
# How many boxes a network rates in one call.
BOXES_ON_ONE_CORE = 16
BOXES_ON_ALL_CORES = mtcnn.BOXES_AT_ONCE
BOXES_ON_GPU = 1024


class BatchedMTCNN(mtcnn.MTCNN):
    """MTCNN with facenet-pytorch's weights, which searches several images at once on any device.

    Args:
        threshold: The confidence threshold, below which a detection is dropped.
        min_face: The size of the smallest face to seek, in pixels after any shrinking.
        max_side: A larger photograph is first shrunk to this many pixels on its longer side.
        quick: Whether the search may take shortcuts, and the networks are streamlined.
    """

    def __init__(self, threshold: float, min_face: int, max_side: int, quick: bool) -> None:
        self._networks = _pretrained_networks(streamlined=quick)
        super().__init__(*self._networks, threshold, min_face, max_side, quick)

    def _run_cascade(
        self, images: Sequence[np.ndarray], device: str, task: CascadeTask
    ) -> list[np.ndarray]:
        """Returns each image's faces, ``[N, 15]``, searching the images in batches."""
        height, width, _ = images[0].shape
        if len(images) * height * width < MIN_GPU_PIXELS:
            device = "cpu"
        on_cpu = device == "cpu"
        batches = _stack_in_batches(images, CPU_BATCH_PIXELS if on_cpu else GPU_BATCH_PIXELS)
        # On a CPU, the batches run in parallel, each on one core. A single batch uses all cores.
        one_core_each = on_cpu and len(batches) > 1
        if one_core_each:
            boxes_at_once = BOXES_ON_ONE_CORE
        elif on_cpu:
            boxes_at_once = BOXES_ON_ALL_CORES
        else:
            boxes_at_once = BOXES_ON_GPU
        threads = 1 if one_core_each else None
        stages: list[StageNetwork] = [
            partial(network, device=device, threads=threads) for network in self._networks
        ]
        if on_cpu:
            stages[0] = in_strips(stages[0])
        resizer = AreaResizer if on_cpu else partial(_AreasOnDevice, device=device)

        def search(batch: np.ndarray) -> list[np.ndarray]:
            return Cascade(batch, stages, boxes_at_once, task, self.quick, resizer).faces()

        results = engine.map_in_threads(search, batches) if one_core_each else map(search, batches)
        return [faces for faces_by_image in results for faces in faces_by_image]


def _stack_in_batches(images: Sequence[np.ndarray], max_pixels: int) -> list[np.ndarray]:
    """Stacks same-sized images into batches of up to ``max_pixels``. A larger image goes alone."""
    height, width, _ = images[0].shape
    size = max(1, max_pixels // (height * width))
    return [np.stack(list(images[start : start + size])) for start in range(0, len(images), size)]


def _pretrained_network(name: str, side: int | None, streamlined: bool) -> TorchNetwork:
    """Returns facenet-pytorch's network of this name, whose input has ``side`` pixels or any."""

    def load(weights: Path) -> LoadedModule:
        from fiqa_lab.nets.architectures.mtcnn import MtcnnStage  # which takes seconds to import

        return LoadedModule(MtcnnStage(name, streamlined).requires_grad_(False), side)

    package = find_spec("facenet_pytorch")  # This does not import it.
    assert package and package.origin
    weights = Path(package.origin).parent / "data" / f"{name.lower()}.pt"
    return TorchNetwork(StoredEngine(load, weights, "mtcnn", name, side, streamlined))


@cache
def _pretrained_networks(streamlined: bool) -> tuple[TorchNetwork, TorchNetwork, TorchNetwork]:
    """Returns the proposal, refinement and output networks, which are loaded only once."""
    networks = (
        _pretrained_network("PNet", None, streamlined),
        _pretrained_network("RNet", REFINEMENT_SIDE, streamlined),
        _pretrained_network("ONet", OUTPUT_SIDE, streamlined),
    )
    for network in networks:
        # On a CPU, the network runs in an onnxruntime session. Making the first session exports the
        # network to ONNX, which is not thread-safe, so do it before any threads start.
        network.session(None)
    return networks


class _AreasOnDevice(AreaResizer):
    """Resizes images and boxes on a GPU. Each output pixel is the mean of a rectangle of pixels.

    Like its base class, it uses a summed-area table: each entry is the sum of all pixels above and
    to the left, so a rectangle's sum follows from the entries at its four corners. Its methods
    return tensors on the device instead of arrays.
    """

    def __init__(self, images: np.ndarray, device: str) -> None:
        import torch

        self.count, self.height, self.width, _ = images.shape
        self.device = device
        # The table begins with a row and a column of zeros.
        padded = torch.nn.functional.pad(torch.from_numpy(images).to(device), (0, 0, 1, 0, 1, 0))
        self.sums = padded.cumsum(1, dtype=torch.int32).cumsum(2, dtype=torch.int32).reshape(-1, 3)

    def resize_images(self, height: int, width: int) -> Any:
        """Returns every image resized, ``[N, 3, height, width]``."""
        boxes = np.tile([0, 0, self.width, self.height], (self.count, 1))
        return self._resize(np.arange(self.count), boxes, height, width)

    def resize_boxes(self, image_indexes: np.ndarray, boxes: np.ndarray, side: int) -> Any:
        """Returns the pixels in M boxes, resized to ``[M, 3, side, side]``.

        Box ``i`` is cut from the image with the index ``image_indexes[i]``.
        """
        return self._resize(image_indexes, boxes, side, side)

    def _resize(
        self, image_indexes: np.ndarray, boxes: np.ndarray, height: int, width: int
    ) -> "Tensor":
        """Returns M boxes (x1, y1, x2, y2) resized by averaging, ``[M, 3, height, width]``."""
        import torch

        # For each output column and row, the start and stop of the input pixels that it averages.
        x = pixel_ranges(boxes[:, 0], boxes[:, 2], width)  # [2, M, width]
        y = pixel_ranges(boxes[:, 1], boxes[:, 3], height)  # [2, M, height]
        # The table is flattened, so a row's offset plus a column is the index of a corner.
        columns = x[:, :, None]  # left and right, each [M, 1, width]
        offsets = self._row_offsets(image_indexes, y)[..., None]  # upper and lower, [M, height, 1]
        edges = (*columns, *offsets)
        left, right, upper, lower = (torch.from_numpy(edge).to(self.device) for edge in edges)
        sums = self.sums[lower + right] - self.sums[lower + left]
        sums -= self.sums[upper + right] - self.sums[upper + left]
        row_counts = (lower - upper) // (self.width + 1)  # a table row has width + 1 entries
        pixel_counts = (right - left) * row_counts
        return sums.permute(0, 3, 1, 2) / pixel_counts[:, None]
