"""Cuts a batch of face crops out of their photographs, on a GPU if there is one.

A *crop* is a small square image of one face. An *aligner* supplies each face's affine matrix, which
brings the eyes, nose and mouth to fixed places in the crop. This module applies the matrix with
bilinear interpolation in PyTorch, as ``fiqa_lab.core.warp`` does in OpenCV.

Shrinking a large face in one step would skip most of its pixels, and cause aliasing. Such a face is
therefore *oversampled*: it is warped to several times the crop's size, and blocks of pixels are
then averaged.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.media.photo import Photo
from fiqa_lab.core.warp import oversampled_matrix

if TYPE_CHECKING:  # Crops on the CPU need no PyTorch, which takes seconds to import.
    import torch
    from torch import Tensor

#: A canvas's side is a multiple of this many pixels, so that most faces share a few sizes.
CANVAS_STEP = 128


class _SourceRegion(NamedTuple):
    """The part of a photograph that one crop reads.

    Attributes:
        pixels: RGB bytes, ``[H, W, 3]``.
        from_crop: The affine matrix, ``[2, 3]``, from a position in the crop to one in ``pixels``.
    """

    pixels: np.ndarray
    from_crop: np.ndarray


def crop_batch(
    device: str,
    aligner: Aligner,
    images: Sequence[np.ndarray | Photo],
    faces: Sequence[Face],
    size: int,
) -> np.ndarray | Tensor:
    """Returns the aligner's crop of one face in each image, as RGB bytes, ``[N, size, size, 3]``.

    If the device is a GPU, the warp runs there, and the result is a tensor on that GPU. In three
    cases the aligner makes the crops on the CPU instead, and the result is a NumPy array:

    - the device is the CPU;
    - ``size`` is 0, which gives empty crops, for a quality method that needs none;
    - any of the crops is just a whole image resized.
    """
    pairs = list(zip(images, faces, strict=True))
    if device == "cpu" or not size or any(map(aligner.crops_whole_image, images, faces)):
        return np.stack([aligner.crop(image, face, size) for image, face in pairs])
    sources = [aligner.pixels_and_matrix(image, face, size) for image, face in pairs]
    pixels, matrices = zip(*sources, strict=True)
    return warp_batch(pixels, matrices, size, device)


def warp_batch(
    images: Sequence[np.ndarray],
    matrices: Sequence[np.ndarray],
    size: int,
    device: torch.device | str,
) -> Tensor:
    """Returns one crop of each image, as RGB bytes on the device, ``[N, size, size, 3]``.

    Only each face's surroundings are sent to the device.

    Args:
        images: RGB bytes, ``[H, W, 3]``, of any sizes.
        matrices: For each image, the affine map, ``[2, 3]``, from its pixels to its crop's.
        size: The crops' side, in pixels.
        device: Where to warp them.
    """
    import torch
    from torch.nn import functional as F

    # Crops are warped together if they have the same oversampling factor and size of canvas.
    groups: dict[tuple[int, int], dict[int, _SourceRegion]] = defaultdict(dict)
    for index, (image, matrix) in enumerate(zip(images, matrices, strict=True)):
        matrix, factor = oversampled_matrix(matrix)
        from_crop = cv2.invertAffineTransform(matrix)
        region = _source_region(image, from_crop, size * factor)
        groups[factor, _canvas_side(region)][index] = region
    indexes: list[int] = []
    crops = []
    for (factor, canvas_side), regions in groups.items():
        indexes += regions.keys()
        oversampled = _sample_crops(list(regions.values()), canvas_side, size * factor, device)
        crops.append(F.avg_pool2d(oversampled, factor))
    in_input_order = torch.cat(crops)[torch.from_numpy(np.argsort(indexes)).to(device)]
    return in_input_order.round().byte().permute(0, 2, 3, 1)


def _source_region(image: np.ndarray, from_crop: np.ndarray, side: int) -> _SourceRegion:
    """Returns the part of an image that a crop reads. ``from_crop`` maps the crop to the image."""
    # The crop's four corners, as columns of (x, y, 1), mapped into the image.
    corners = from_crop @ [[0, side, 0, side], [0, 0, side, side], [1, 1, 1, 1]]
    left, top = np.floor(corners.min(1)).clip(0).astype(int)
    # Bilinear sampling reads one pixel further, and a slice excludes its end.
    right, bottom = (np.floor(corners.max(1)) + 2).clip(0).astype(int)
    return _SourceRegion(image[top:bottom, left:right], from_crop - [[0, 0, left], [0, 0, top]])


def _canvas_side(region: _SourceRegion) -> int:
    """Returns the side of the black square on which a region is sent to the device, in pixels.

    Positions are rounded as shares of that side. So it must depend on this region alone, or a
    face's crop, and with it the score, would change with the other faces of its batch.
    """
    longer_side = max(1, *region.pixels.shape[:2])
    return math.ceil(longer_side / CANVAS_STEP) * CANVAS_STEP


def _sample_crops(
    regions: Sequence[_SourceRegion], canvas_side: int, side: int, device: torch.device | str
) -> Tensor:
    """Warps each region to its crop, and returns floats from 0 to 255, ``[N, 3, side, side]``."""
    import torch
    from torch.nn import functional as F

    # The regions are padded with black to one size, so that they form a batch.
    canvases = np.zeros((len(regions), canvas_side, canvas_side, 3), np.uint8)
    for canvas, (pixels, _) in zip(canvases, regions, strict=True):
        canvas[: pixels.shape[0], : pixels.shape[1]] = pixels
    # grid_sample's coordinates run from -1 to 1 between the canvas's outer edges, so pixel x lies
    # at (2 x + 1) / canvas_side - 1. That conversion is folded into the matrices.
    from_crops = np.stack([region.from_crop for region in regions])
    normalised = (2 * from_crops + [0, 0, 1]) / canvas_side - [0, 0, 1]
    # [N, 1, 1, 2, 3], so that each matrix is broadcast over its crop's rows and columns.
    matrices = torch.from_numpy(normalised.astype("f4")).to(device)[:, None, None]
    x = torch.arange(float(side))[:, None].to(device)  # [side, 1]: varies across the columns
    y = x[:, None]  # [side, 1, 1]: varies down the rows
    # For every pixel (x, y) of every crop, the place in its canvas to read: [N, side, side, 2].
    grid = matrices[..., 0] * x + matrices[..., 1] * y + matrices[..., 2]
    batch = torch.from_numpy(canvases).to(device).permute(0, 3, 1, 2).float()
    return F.grid_sample(batch, grid, align_corners=False)
