"""Degraded views of faces. A fault is sized by the face, however large its photograph is."""

from functools import partial

import cv2
import numpy as np
import pandas as pd

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.seeding import generator
from fiqa_lab.data.dataset import Dataset, Reader
from fiqa_lab.data.faults.degrade import Degradation
from fiqa_lab.data.faults.training_faults import FacePosition, draw_strengths, spoil

REACH = 82  # from a crop's centre, in its pixels: enough for every misaligned crop of training


class Views(Degradation):
    """The image ``k/name`` is the k-th view of ``name``.

    View 0 is the photograph. The others are the part around the face, under random faults.
    """

    def __init__(self, dataset: Dataset, faces: np.ndarray, aligner: Aligner, seed: int) -> None:
        super().__init__([], seed=seed)
        assert dataset.hashes
        self.aligner = aligner
        self._images = dict(
            zip(dataset.images["image"], zip(dataset.hashes, faces, strict=True), strict=True)
        )

    def recipe(self, name: str) -> tuple[object, ...]:
        return "face view", name.split("/")[0], self.seed

    def _plan(self, name: str) -> tuple[Face, np.ndarray, float, np.ndarray, np.random.Generator]:
        """The face, the part's corners, its scale, and its faults: all known without the pixels."""
        view, _, image = name.partition("/")
        digest, row = self._images[image]
        rng, face = generator(self.seed, view, digest), Face(row)
        frame = self._frame(face)
        centre, reach = frame.matrix @ [56, 56, 1], REACH * frame.unit
        corners = np.r_[centre - reach, centre + reach].clip(0).round().astype(int)
        strengths = draw_strengths(rng) * (view != "0")
        return face, corners, min(1, rng.uniform(1, 1.5) / frame.unit), strengths, rng

    def _frame(self, face: Face) -> FacePosition:
        return FacePosition(cv2.invertAffineTransform(self.aligner.matrix(face, 112)))

    def strengths(self, name: str) -> np.ndarray:
        return self._plan(name)[3]

    def face(self, name: str) -> np.ndarray:
        """The face's row, in the view's own pixels."""
        face, corners, scale, strengths, _ = self._plan(name)
        row = face.row.copy()
        if strengths.any():
            row[:4] = (face.box - np.tile(corners[:2], 2)) * scale
            if face.landmarks.any():
                row[5:] = ((face.landmarks - corners[:2] + 0.5) * scale - 0.5).ravel()
        return row

    def __call__(self, image: np.ndarray, name: str) -> np.ndarray:
        _, (left, top, right, bottom), scale, strengths, rng = self._plan(name)
        if not strengths.any():
            return image
        part = image[top:bottom, left:right]
        part = cv2.resize(part, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        return spoil(part, strengths, self._frame(Face(self.face(name))), rng)


def _read_view(read: Reader, name: str) -> bytes:
    return read(name.split("/", 1)[1])


def with_views(
    dataset: Dataset, faces: np.ndarray, aligner: Aligner, count: int, seed: int
) -> tuple[Dataset, np.ndarray]:
    """The images and then ``count`` views of each, and the strengths of every row's faults."""
    assert dataset.read and dataset.hashes
    views = Views(dataset, faces, aligner, seed)
    names = [f"{k}/{name}" for k in range(count + 1) for name in dataset.images["image"]]
    shown = Dataset(
        pd.DataFrame({"image": names}),
        partial(_read_view, dataset.read),
        faces=np.stack([views.face(name) for name in names]),
        aligner="landmarks",
        degradation=views,
        hashes=dataset.hashes * (count + 1),
    )
    return shown, np.stack([views.strengths(name) for name in names])
