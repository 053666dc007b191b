"""The warp that makes a crop, on a GPU."""

from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.media.photo import Photo
from fiqa_lab.core.warp import oversampled


def crops_on(
    device: torch.device,
    aligner: Aligner,
    images: Sequence[np.ndarray | Photo],
    faces: Sequence[Face],
    size: int,
) -> np.ndarray | Tensor:
    """RGB bytes, [N, size, size, 3]. A GPU warps them itself, and keeps them."""
    if device.type == "cpu" or not size or any(map(aligner.takes_whole, images, faces)):
        return np.stack([aligner.crop(*pair, size) for pair in zip(images, faces, strict=True)])
    sources = (aligner.source(*pair, size) for pair in zip(images, faces, strict=True))
    pixels, matrices = zip(*sources, strict=True)
    return warp_batch(pixels, matrices, size, device)


def warp_batch(
    images: Sequence[np.ndarray], matrices: Sequence[np.ndarray], size: int, device: torch.device
) -> Tensor:
    """Crops as bytes, [N, size, size, 3]. Only each face's surroundings are sent."""
    groups = defaultdict(list)
    for row, (image, matrix) in enumerate(zip(images, matrices, strict=True)):
        matrix, k = oversampled(matrix)
        groups[k].append((row, *_region(image, cv2.invertAffineTransform(matrix), size * k)))
    order, crops = [], []
    for k, group in groups.items():
        rows, regions, inverses = zip(*group, strict=True)
        order += rows
        crops.append(F.avg_pool2d(_sample(regions, np.stack(inverses), size * k, device), k))
    whole = torch.cat(crops)[torch.from_numpy(np.argsort(order)).to(device)]
    return whole.round().byte().permute(0, 2, 3, 1)


def _region(image: np.ndarray, inverse: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The part of the image that a crop reads, and the map from the crop's pixels into it."""
    corners = inverse @ [[0, side, 0, side], [0, 0, side, side], [1, 1, 1, 1]]
    left, top = np.floor(corners.min(1)).clip(0).astype(int)
    right, bottom = (np.floor(corners.max(1)) + 2).clip(0).astype(int)
    return image[top:bottom, left:right], inverse - [[0, 0, left], [0, 0, top]]


def _sample(
    regions: Sequence[np.ndarray], inverses: np.ndarray, side: int, device: torch.device
) -> Tensor:
    height, width = np.max([(1, 1), *(region.shape[:2] for region in regions)], 0)
    canvas = np.zeros((len(regions), height, width, 3), np.uint8)
    for place, region in zip(canvas, regions, strict=True):
        place[: region.shape[0], : region.shape[1]] = region
    # grid_sample counts from -1 to 1 between the canvas's outer edges.
    maps = (2 * inverses + [0, 0, 1]) / [[width], [height]] - [0, 0, 1]
    m = torch.from_numpy(maps.astype("f4")).to(device)[:, None, None]
    steps = torch.arange(float(side))[:, None].to(device)
    grid = m[..., 0] * steps + m[..., 1] * steps[:, None] + m[..., 2]
    pixels = torch.from_numpy(canvas).to(device).permute(0, 3, 1, 2).float()
    return F.grid_sample(pixels, grid, align_corners=False)
