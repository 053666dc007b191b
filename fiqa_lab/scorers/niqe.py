"""NIQE (Mittal et al., 2013): the distance of scene statistics from pristine ones. Negated.

A 112-pixel face is a single block, so its own covariance counts as zero, as in IQA-PyTorch.
"""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
from scipy.io import loadmat

from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.core.media.images import BadImage, decode, read_file
from fiqa_lab.core.seeding import content_hash
from fiqa_lab.errors import UserError
from fiqa_lab.scorers import scene_statistics as nss
from fiqa_lab.scorers.scorer import Faces, Scorer
from fiqa_lab.store.checkpoint import short_hashes
from fiqa_lab.store.layouts import History

BLOCK = 96


def features(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[N, H, W] grey levels to each block's 36 features, [N, blocks, 36], and its sharpness."""
    rows, columns = (side // BLOCK for side in images.shape[1:])
    images = images[:, : rows * BLOCK, : columns * BLOCK]

    def blocks(x: np.ndarray) -> np.ndarray:
        side = x.shape[1] // rows
        tiles = x.reshape(len(x), rows, side, columns, side).swapaxes(2, 3)
        return tiles.reshape(len(x), -1, side, side)

    found, sharpness = [], []
    for scaled in (images, nss.halve(images)):
        both = np.array([nss.normalise(image, cv2.BORDER_REPLICATE) for image in scaled])
        maps = blocks(both[:, 0])
        sharpness.append(blocks(both[:, 1]).mean((2, 3)))
        shape, _, left, right, to_scale = nss.fit_asymmetric(maps)
        found += [shape, (left + right) * to_scale / 2]
        for shift in ((0, 1), (1, 0), (1, 1), (1, -1)):
            products = nss.neighbour_products(maps, shift)
            shape, mean, left, right, to_scale = nss.fit_asymmetric(products)
            found += [shape, mean, left * to_scale, right * to_scale]
    return np.stack(found, 2), sharpness[0]


def fit(images: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of the sharpest blocks of pristine RGB images."""
    kept = [np.zeros((0, 36))]
    for image in images:
        if min(image.shape[:2]) >= BLOCK:
            (blocks,), (sharpness,) = features(nss.grey(image)[None])
            kept.append(blocks[(sharpness > 0.75 * sharpness.max()) & np.isfinite(blocks).all(1)])
    pooled = np.concatenate(kept)
    if len(pooled) <= 36:
        raise UserError(
            f"Fitting NIQE needs at least 37 sharp blocks of {BLOCK} pixels; these images have "
            f"{len(pooled)}. Add images: hundreds of blocks are better."
        )
    return pooled.mean(0), np.cov(pooled.T)


def _decoded(folder: Path, names: list[str]) -> Iterable[np.ndarray]:
    for name in names:
        try:
            yield decode(read_file(folder, name))
        except BadImage as error:
            raise UserError(f"The pristine image {folder / name} is {error}.") from error


class Niqe(Scorer):
    """NIQE, on the crop's grey levels.

    Args:
        weights: LIVE's ``modelparameters.mat``, or a folder of pristine images to fit.
    """

    def __init__(self, weights: Path, size: int = 112) -> None:
        if size < BLOCK:
            raise UserError(f"scorer.niqe.size must be at least {BLOCK}.")
        self.size = size
        if weights.is_dir():
            listing = list_folder(weights)
            self.notes = tuple(f"NIQE's pristine images: {note}" for note in listing.notes)
            self.mean, self.covariance = fit(_decoded(weights, listing.found))
            files = (read_file(weights, name) for name in listing.found)
            seen = short_hashes(list(map(content_hash, files)))
            self.history = History(trained_on=seen)
        else:
            try:
                published = loadmat(weights)
                self.mean, self.covariance = (
                    published["mu_prisparam"][0],
                    published["cov_prisparam"],
                )
            except Exception as error:  # SciPy's reader fails in many ways
                raise UserError(f"{weights} does not hold NIQE's parameters.") from error
        self.precision = np.linalg.pinv(self.covariance / 2)

    def __call__(self, faces: Faces) -> np.ndarray:
        return np.array([-self._distance(b) for b in features(nss.grey(faces.pixels))[0]])

    def _distance(self, blocks: np.ndarray) -> float:
        blocks = blocks[np.isfinite(blocks).all(1)]
        if not len(blocks):
            return np.nan
        precision = self.precision
        if len(blocks) > 1:
            precision = np.linalg.pinv((self.covariance + np.cov(blocks.T)) / 2)
        gap = self.mean - blocks.mean(0)
        return np.sqrt(gap @ precision @ gap)
