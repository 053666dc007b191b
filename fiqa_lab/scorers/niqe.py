"""NIQE (Mittal et al., 2013), a general measure of image quality that knows nothing of faces.

It cuts an image into blocks of 96 x 96 pixels, and describes the statistics of each block's local
contrast by 36 features. It then measures how far those features are from the features of pristine
(undamaged) images. We negate that distance, so that higher is better.

The distance uses the covariance of the features across the image's blocks. A face crop of 112
pixels holds only one block, so we take that covariance as zero. The IQA-PyTorch library does the
same, and this matches its numbers.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np
from scipy.io import loadmat

from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.core.media.images import BadImage, decode_image, read_file
from fiqa_lab.core.seeding import content_hash
from fiqa_lab.errors import UserError
from fiqa_lab.scorers import scene_statistics
from fiqa_lab.scorers.scorer import Faces, Scorer
from fiqa_lab.store.history import TrainingHistory, short_hashes

BLOCK_SIDE = 96  # pixels
FEATURE_COUNT = 36
#: Some features describe the product of each pixel and a neighbour. These are the offsets of the
#: four neighbours, in rows and columns.
NEIGHBOUR_SHIFTS = ((0, 1), (1, 0), (1, 1), (1, -1))
#: A block of a pristine image is used only if it is over 75% as sharp as the image's sharpest one.
MIN_RELATIVE_SHARPNESS = 0.75


def block_features(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each block's features, ``[N, blocks, 36]``, and its sharpness, ``[N, blocks]``.

    Each block is described at full size and at half size, by 18 features each time. A feature is a
    parameter of a bell curve that is fitted to a histogram:

    - Two features (shape and scale) come from the pixels, after normalising their local contrast.
    - Four features (shape, mean, and the scale on each side of zero) come from the products of
      those pixels with a neighbour. There are four directions of neighbour, which makes 16.

    Sharpness is the mean local contrast at full size. The pixels at the right and at the bottom
    that fill no whole block are left out.

    Args:
        images: Grey levels in 0..255, ``[N, H, W]``.
    """
    rows = images.shape[1] // BLOCK_SIDE
    columns = images.shape[2] // BLOCK_SIDE
    images = images[:, : rows * BLOCK_SIDE, : columns * BLOCK_SIDE]

    def split_into_blocks(maps: np.ndarray) -> np.ndarray:
        """Returns ``[N, H, W]`` as ``[N, blocks, side, side]``, at full size or at half size."""
        side = maps.shape[1] // rows
        grid = maps.reshape(len(maps), rows, side, columns, side).swapaxes(2, 3)
        return grid.reshape(len(maps), -1, side, side)

    features = []
    sharpness_by_scale = []
    for scaled in (images, scene_statistics.halve(images)):
        # [N, 2, H, W]: each image's normalised pixels, and its local contrast.
        maps = np.array(
            [scene_statistics.normalise_contrast(image, cv2.BORDER_REPLICATE) for image in scaled]
        )
        normalised = split_into_blocks(maps[:, 0])
        contrast = split_into_blocks(maps[:, 1])
        sharpness_by_scale.append(contrast.mean((2, 3)))
        fit = scene_statistics.fit_asymmetric(normalised)
        # The fit gives a standard deviation for each side of zero. Times ``scale_per_deviation``,
        # that is the bell curve's scale parameter on that side.
        mean_scale = (fit.left_deviation + fit.right_deviation) * fit.scale_per_deviation / 2
        features += [fit.shape, mean_scale]
        for shift in NEIGHBOUR_SHIFTS:
            products = scene_statistics.neighbour_products(normalised, shift)
            fit = scene_statistics.fit_asymmetric(products)
            left_scale = fit.left_deviation * fit.scale_per_deviation
            right_scale = fit.right_deviation * fit.scale_per_deviation
            features += [fit.shape, fit.mean, left_scale, right_scale]
    return np.stack(features, 2), sharpness_by_scale[0]


def fit_pristine(images: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean, ``[36]``, and covariance, ``[36, 36]``, of the features of sharp blocks.

    Args:
        images: Pristine images as RGB bytes, ``[H, W, 3]``. Any smaller than a block are skipped.

    Raises:
        UserError: If there are too few sharp blocks to estimate the covariance.
    """
    sharp_blocks = [np.zeros((0, FEATURE_COUNT))]
    for image in images:
        if min(image.shape[:2]) < BLOCK_SIDE:
            continue
        (features,), (sharpness,) = block_features(scene_statistics.to_grey(image)[None])
        is_sharp = sharpness > MIN_RELATIVE_SHARPNESS * sharpness.max()
        sharp_blocks.append(features[is_sharp & np.isfinite(features).all(1)])
    pooled = np.concatenate(sharp_blocks)
    if len(pooled) <= FEATURE_COUNT:
        raise UserError(
            f"Fitting NIQE needs at least 37 sharp blocks of {BLOCK_SIDE} pixels; these images "
            f"have {len(pooled)}. Add images: hundreds of blocks are better."
        )
    return pooled.mean(0), np.cov(pooled.T)


def _read_pristine_images(folder: Path, names: list[str]) -> Iterator[np.ndarray]:
    """Yields the named images as RGB bytes, and raises a ``UserError`` at an unreadable one."""
    for name in names:
        try:
            yield decode_image(read_file(folder, name))
        except BadImage as error:
            raise UserError(f"The pristine image {folder / name} is {error}.") from error


def _read_published_parameters(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Returns the pristine mean and covariance from the authors' MATLAB file."""
    try:
        content = loadmat(path)
        return content["mu_prisparam"][0], content["cov_prisparam"]
    except Exception as error:  # SciPy's reader fails in many ways.
        raise UserError(f"{path} does not hold NIQE's parameters.") from error


class Niqe(Scorer):
    """Scores a crop's grey levels by NIQE, negated, so that every score is below 0.

    Args:
        weights: The authors' ``modelparameters.mat``, or a folder of pristine images to fit to.
        size: The side of the crops to rate, in pixels. It must be at least 96.

    Attributes:
        mean: The mean of pristine blocks' features, ``[36]``.
        covariance: The covariance of pristine blocks' features, ``[36, 36]``.
    """

    def __init__(self, weights: Path, size: int = 112) -> None:
        if size < BLOCK_SIDE:
            raise UserError(f"scorer.niqe.size must be at least {BLOCK_SIDE}.")
        self.size = size
        if weights.is_dir():
            listing = list_folder(weights)
            self.notes = tuple(f"NIQE's pristine images: {note}" for note in listing.notes)
            self.mean, self.covariance = fit_pristine(
                _read_pristine_images(weights, listing.images)
            )
            # Record the images' hashes, so that an evaluation can refuse to test on these images.
            hashes = [content_hash(read_file(weights, name)) for name in listing.images]
            self.history = TrainingHistory(trained_on=short_hashes(hashes))
        else:
            self.mean, self.covariance = _read_published_parameters(weights)
        # ``_distance`` inverts the average of the pristine covariance and the image's own. For an
        # image of one block, its own is zero, so that inverse can be computed once, here.
        self._one_block_precision = np.linalg.pinv(self.covariance / 2)

    def __call__(self, faces: Faces) -> np.ndarray:
        """Returns each crop's score, or NaN if no block of it can be fitted, as in a flat one."""
        features, _ = block_features(scene_statistics.to_grey(faces.pixels))
        return np.array([-self._distance(blocks) for blocks in features])

    def _distance(self, blocks: np.ndarray) -> float:
        """Returns how far one image's features, ``[blocks, 36]``, are from the pristine ones.

        It is the distance between the image's mean features and the pristine mean, measured in
        units of how much the features vary (the Mahalanobis distance). The covariance for that is
        the average of the image's and the pristine one, and ``precision`` is its inverse.
        """
        blocks = blocks[np.isfinite(blocks).all(1)]
        if len(blocks) == 0:
            return np.nan
        if len(blocks) == 1:
            precision = self._one_block_precision
        else:
            precision = np.linalg.pinv((self.covariance + np.cov(blocks.T)) / 2)
        difference = self.mean - blocks.mean(0)
        return np.sqrt(difference @ precision @ difference)
