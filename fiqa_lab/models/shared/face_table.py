"""``FaceTable``, which gives the pixels and the face of each training image and degraded view.

A *view* is a copy of an image with simulated damage (see ``views.py``). A million images may have
several million views, so nothing is stored for a view. Its name, its face and its faults are worked
out from its image whenever they are needed.
"""

from functools import cached_property

import numpy as np
import pandas as pd

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.face import ROW_LENGTH
from fiqa_lab.core.seeding import content_hash
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.faults.training_faults import STANDARD_FAULTS, FaultSet
from fiqa_lab.models.shared.grades import grades_in
from fiqa_lab.models.shared.views import ViewDegradation
from fiqa_lab.pipeline.photos import Photos

#: Work on all the rows is done in parts of about this many, each of which takes some 50 MB.
ROWS_PER_PART = 100_000


def in_parts(rows: np.ndarray, batch_size: int = 1) -> list[np.ndarray]:
    """Cuts rows into parts of about ``ROWS_PER_PART``, without cutting through a batch."""
    size = max(1, ROWS_PER_PART // batch_size) * batch_size
    return [rows[start : start + size] for start in range(0, len(rows), size)]


class FaceTable:
    """A table of N rows: the images, then view 1 of every image, then view 2, and so on.

    Args:
        images: The images, with the hashes of their files.
        faces: Where the face is in each image, ``[images, 15]``: a box, a confidence and five
            landmarks.
        aligner: Decides how a face is cropped.
        views: How many views each image has.
        seed: The run's seed, which decides the views' faults.
        faults: The faults to draw from.

    Attributes:
        file_hashes: The hash of each image's file.
    """

    def __init__(
        self,
        images: Dataset,
        faces: np.ndarray,
        aligner: Aligner,
        views: int,
        seed: int,
        faults: FaultSet = STANDARD_FAULTS,
    ) -> None:
        self.images = images
        self.faces = faces
        self.aligner = aligner
        self.views = views
        self.faults = faults
        self._photos = Photos(images)
        self.file_hashes = self._photos.file_hashes
        self._degradation = ViewDegradation(images, faces, aligner, faults, seed) if views else None

    def __len__(self) -> int:
        return len(self.images) * (self.views + 1)

    def _view_and_image(self, row: int) -> tuple[int, int]:
        """Returns the number of a row's view, which is 0 for an image, and its image's row."""
        return divmod(range(len(self))[row], len(self.images))

    def _view_name(self, view: int, image: int) -> str:
        return f"{view}/{self._photos.name(image)}"

    def load(self, row: int) -> np.ndarray:
        """Returns a row's uncropped image as RGB bytes, ``[H, W, 3]``."""
        view, image = self._view_and_image(row)
        pixels = self._photos.load(image)
        if view and self._degradation:
            return self._degradation(pixels, self._view_name(view, image))
        return pixels

    def face(self, row: int) -> np.ndarray:
        """Returns the box, confidence and landmarks of the face in ``load(row)``, ``[15]``."""
        view, image = self._view_and_image(row)
        if view and self._degradation:
            return self._degradation.face_in_view(self._view_name(view, image))
        return self.faces[image]

    def select(self, rows: np.ndarray) -> Dataset:
        """Returns these rows, which must be in rising order, as a data set.

        If the table has views, the data set includes each row's face, and its names are like
        ``2/anna/01.jpg``, for view 2 of that image.
        """
        if not self._degradation:
            return self.images.select(np.isin(np.arange(len(self)), rows))
        view, image = np.divmod(rows, len(self.images))
        image_names = self.images.images["image"].take(image).reset_index(drop=True)
        faces = np.empty((len(rows), ROW_LENGTH), self.faces.dtype)
        for place, row in enumerate(rows):
            faces[place] = self.face(row)
        return Dataset(
            pd.DataFrame({"image": pd.Series(view).astype("str") + "/" + image_names}),
            self._read_photograph,
            faces=faces,
            aligner="landmarks",  # crops at the given faces, and runs no detector
            degradation=self._degradation,
            hashes=self.file_hashes[image],
        )

    def _read_photograph(self, view_name: str) -> bytes:
        """Returns the file of the photograph behind the view ``k/name``."""
        assert self.images.read
        _, _, image_name = view_name.partition("/")
        return self.images.read(image_name)

    @cached_property
    def dataset(self) -> Dataset:
        """All the rows as one data set. With views, it takes about 100 bytes a row."""
        return self.select(np.arange(len(self)))

    def strengths(self, row: int) -> np.ndarray:
        """Returns the strength of each of ``faults`` in a row, from 0 to 1, ``[faults]``."""
        view, image = self._view_and_image(row)
        if view and self._degradation:
            return self._degradation.strengths(self._view_name(view, image))
        return np.zeros(len(self.faults.faults))

    @cached_property
    def fault_strengths(self) -> np.ndarray:
        """The ``strengths`` of all the rows, ``[N, faults]``."""
        row_type = np.dtype((float, len(self.faults.faults)))
        return np.fromiter(map(self.strengths, range(len(self))), row_type, len(self))

    @cached_property
    def fault_grades(self) -> np.ndarray:
        """The grades of the images' real faults (see ``grades.py``), ``[images, reasons]``."""
        return grades_in(self.images.images)

    @cached_property
    def rows_hash(self) -> bytes:
        """One hash of all the rows' keys in the cache, and so of their files, faults and faces."""
        parts = in_parts(np.arange(len(self)))
        return content_hash(b"".join(Photos(self.select(rows)).digests.joined for rows in parts))
