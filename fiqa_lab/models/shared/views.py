"""Makes views of the training images: copies with simulated damage, such as blur or darkness.

Each kind of damage is called a fault. A fault's size, such as a blur's radius, is proportional to
the size of the face. So it does the same harm to a portrait and to a small face in a large scene.
For that, sizes are measured in the pixels of the face's *standard crop*: the 112 x 112 image of the
face that a face recognition network would be given. The *aligner* makes such crops.

A view is never stored. It is made again whenever it is read, and comes out the same, as its random
choices are seeded by the run's seed, the view's number and the image's hash.
"""

from typing import NamedTuple

import cv2
import numpy as np

from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.hash_list import HashList
from fiqa_lab.core.seeding import content_hash, seeded_generator
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.faults.degrade import Degradation
from fiqa_lab.data.faults.training_faults import FacePosition, FaultSet

CROP_SIZE = 112  # pixels
#: Half the side of the square that a view shows, in the crop's pixels. Half the crop's side is 56,
#: so this leaves a margin of 26 for the randomly shifted crops that some models train on.
REACH = 82
#: A view of a large face is shrunk, until it has only 1 to 1.5 times the resolution of the standard
#: crop. The factor is drawn at random from this range.
OVERSAMPLING = (1, 1.5)


class _ViewPlan(NamedTuple):
    """The random choices behind one view, which are all made without reading its pixels.

    Attributes:
        face: The face, in the pixels of the photograph.
        region: The left, top, right and bottom of the region around the face, in those pixels.
        scale: The factor by which that region is resized, at most 1.
        strengths: The strength of each fault, from 0 to 1. All are 0 for the undamaged photograph.
        rng: The view's random generator, which goes on to draw the details of the faults.
    """

    face: Face
    region: np.ndarray
    scale: float
    strengths: np.ndarray
    rng: np.random.Generator


class ViewDegradation(Degradation):
    """Turns a photograph into one of its views, given a name such as ``2/anna/01.jpg``.

    That name means view 2 of the image ``anna/01.jpg``. View 0 is the whole photograph, unchanged.
    Every other view is the region around the face, shrunk if it is large, under one or two random
    faults.

    Args:
        dataset: The images, with the hashes of their files.
        faces: Where the face is in each image, ``[N, 15]``: a box, a confidence, five landmarks.
        aligner: Gives each face's standard crop, by which the faults are sized.
        faults: The faults to draw from.
        seed: The run's seed.
    """

    def __init__(
        self, dataset: Dataset, faces: np.ndarray, aligner: Aligner, faults: FaultSet, seed: int
    ) -> None:
        super().__init__([], seed=seed)
        assert dataset.hashes
        self.aligner = aligner
        self._faults = faults
        self._file_hashes = dataset.hashes
        self._faces = faces
        # An image's row is found by the hash of its name. A dictionary of a million names would
        # take ten times the memory.
        self._name_hashes = HashList.of(map(_name_hash, dataset.images["image"])).array()
        self._rows_by_hash = np.argsort(self._name_hashes)

    def fault_settings(self, name: str) -> tuple[object, ...]:
        """Returns the values that, together with the photograph, decide a view's pixels.

        Results for the view, such as its embedding, are cached under a key that includes them.
        """
        view_number, _, _ = name.partition("/")
        return self._faults.name, view_number, self.seed

    def strengths(self, name: str) -> np.ndarray:
        """Returns the strength of each fault in a view, from 0 to 1."""
        return self._plan(name).strengths

    def face_in_view(self, name: str) -> np.ndarray:
        """Returns the face's box, confidence and landmarks in the view's own pixels, ``[15]``."""
        plan = self._plan(name)
        values = plan.face.row.copy()
        if not plan.strengths.any():  # view 0, the unchanged photograph
            return values
        top_left = plan.region[:2]
        values[:4] = (plan.face.box - np.tile(top_left, 2)) * plan.scale
        # Images that were supplied already cropped have no landmarks, which is stored as all zeros.
        if plan.face.landmarks.any():
            # Landmarks are measured from the centre of the top left pixel, but resizing measures
            # from its outer corner. So half a pixel is added before scaling, and taken off after.
            values[5:] = ((plan.face.landmarks - top_left + 0.5) * plan.scale - 0.5).ravel()
        return values

    def __call__(self, image: np.ndarray, name: str) -> np.ndarray:
        """Returns the named view, given its photograph. Both are RGB bytes, ``[H, W, 3]``."""
        plan = self._plan(name)
        if not plan.strengths.any():  # view 0
            return image
        left, top, right, bottom = plan.region
        region = image[top:bottom, left:right]
        region = cv2.resize(
            region, None, fx=plan.scale, fy=plan.scale, interpolation=cv2.INTER_AREA
        )
        position = self._position(Face(self.face_in_view(name)))
        return self._faults.apply(region, plan.strengths, position, plan.rng)

    def _plan(self, name: str) -> _ViewPlan:
        """Draws a view's random choices. The same name always gives the same ones."""
        view_number, _, image_name = name.partition("/")
        place = self._name_hashes.searchsorted(_name_hash(image_name), sorter=self._rows_by_hash)
        row = self._rows_by_hash[place]
        rng = seeded_generator(self.seed, view_number, self._file_hashes[row])
        face = Face(self._faces[row])
        # One pixel of the standard crop is ``position.scale`` pixels wide in the photograph.
        position = self._position(face)
        centre = position.matrix @ [CROP_SIZE // 2, CROP_SIZE // 2, 1]
        reach = REACH * position.scale  # in the photograph's pixels
        region = np.concatenate([centre - reach, centre + reach]).clip(0).round().astype(int)
        strengths = self._faults.draw_strengths(rng)
        if view_number == "0":
            strengths = np.zeros_like(strengths)
        scale = min(1, rng.uniform(*OVERSAMPLING) / position.scale)
        return _ViewPlan(face, region, scale, strengths, rng)

    def _position(self, face: Face) -> FacePosition:
        """Returns the mapping from the face's standard crop to the image that it is in."""
        return FacePosition(cv2.invertAffineTransform(self.aligner.matrix(face, CROP_SIZE)))


def _name_hash(name: str) -> bytes:
    return content_hash(name.encode())
