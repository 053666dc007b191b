"""The base class of face detectors, and two stand-ins for images that need no detection.

Inside a detector, a face is a row of 15 numbers: a box (x1, y1, x2, y2), a confidence, and x and y
of five landmarks (the eyes, the nose and the mouth's corners).

Detection is the first step of *aligning* a face, which is cutting it out in a standard position. So
the setting that chooses a detector is called ``aligner``, as in ``aligner=yunet``. A detector can
be exported in a *bundle*: a zip file of networks (in ONNX) and settings, which needs no PyTorch.
"""

import copy
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import cv2
import numpy as np

from fiqa_lab.core.detection.face import MAX_FACES, Face, usable_faces
from fiqa_lab.core.detection.others import OtherFaceSearch
from fiqa_lab.core.detection.poor_light import PoorLightSearch
from fiqa_lab.core.detection.roll import roll_in_close_ups
from fiqa_lab.core.detection.search import FaceSearch, first_detections
from fiqa_lab.core.framing import Scene
from fiqa_lab.core.graph import ArrayNetwork
from fiqa_lab.core.media.photo import Photo
from fiqa_lab.core.provenance.fingerprint import Fingerprint
from fiqa_lab.errors import UserError

#: A detector's networks and its settings, as two dictionaries of arguments for its constructor.
NetworksAndSettings = tuple[dict[str, ArrayNetwork], dict[str, float]]


def non_max_suppression(
    boxes: np.ndarray, confidences: np.ndarray, max_overlap: float
) -> np.ndarray:
    """Returns the indexes of the boxes to keep, the most confident first.

    A box is dropped if its intersection over union with a more confident box that is kept exceeds
    ``max_overlap``. ``boxes`` is ``[N, 4]``, as x1, y1, x2, y2.
    """
    if len(boxes) < 2:
        return np.flatnonzero(confidences > 0)
    rectangles = np.array(boxes, float)
    rectangles[:, 2:] = boxes[:, 2:] - boxes[:, :2]  # OpenCV takes x1, y1, width and height
    return np.asarray(cv2.dnn.NMSBoxes(rectangles, confidences.astype("f4"), 0, max_overlap), int)


class Detector:
    """Finds faces in photographs of any size and orientation.

    A subclass supplies ``find``, which runs its networks once, and so finds only upright faces of
    middling size. Calling the detector, as ``detector(images)``, also finds very large, very small
    and rotated faces. The call starts by running ``find`` on the *first copy*: the whole
    photograph, shrunk if need be. If the result is in doubt, it tries other sizes and rotations.
    To check a doubtful detection, it runs ``find`` on a *close-up*: a cut-out around that spot.

    Args:
        threshold: The confidence threshold, below which a detection is dropped.
        max_side: The first copy has at most this many pixels on its longer side.

    Attributes:
        name: Its name in the config, such as ``yunet``. The code that builds it sets this.
        fingerprint: A record of its settings and its weights' hash. That code sets this too.
        kind: The name by which a bundle says which class to rebuild.
        looks_for_faces: Whether it detects anything. The stand-ins in this module do not.
        high_confidence: An upright detection that reaches this confidence needs no close-up. The
            detector is hardly ever so confident about anything but a face.
        confirming_confidence: The confidence that a doubtful detection must reach in its close-up.
            It is below ``high_confidence``. Most real faces reach it, and few false detections do.
        min_face: The size of the smallest face that ``find`` detects reliably, in pixels.
        canvas: The first copy is padded with black to at least this many pixels a side.
        poor_light: Whether the search also brightens shadows, to find dark faces.
        quick: Whether the search takes the shortcuts of the module ``shortcuts``. A subclass that
            offers this setting supplies ``scan`` and the three attributes below.
        glance_side: The shorter side of the small copy that a quick search scans first, in pixels.
        scan_zoom: A scan finds small faces as well as ``find`` does, in a copy that is only this
            many times as long.
        scans_are_quicker: Whether ``scan`` takes less time than ``find`` on the same image.
        hint_confidence: A detection beside the subject needs this confidence to get a close-up.
        min_glanced_face: The size of the smallest face that the first scan shows, in its pixels.
            It is 0 if that scan shows all the faces that are counted. A subclass with a larger
            value supplies ``scan_beside``.
        understates_roll: Whether its landmarks show a tilted face as more upright than it is.
    """

    name: str
    fingerprint: Fingerprint
    kind: str
    looks_for_faces = True
    high_confidence = 0.0
    confirming_confidence = 0.0
    min_face = 24
    canvas = 0
    poor_light = False
    quick = False
    glance_side: int
    scan_zoom: float
    scans_are_quicker: bool
    hint_confidence = 0.0
    min_glanced_face = 0.0
    understates_roll = False

    def __init__(self, threshold: float = 0, max_side: int = 640) -> None:
        self.threshold = threshold
        self.max_side = max_side

    def find(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        """Returns the faces, ``[N, 15]``, that one run of the networks finds in each image.

        Args:
            images: RGB bytes, ``[H, W, 3]``, all of one size.
            device: A PyTorch device's name, such as ``cpu`` or ``cuda:0``.
        """
        raise NotImplementedError

    def scan(
        self, images: Sequence[np.ndarray], device: str, min_face: float | None = None
    ) -> list[np.ndarray]:
        """Returns hints of faces, ``[N, 15]``, from a rough run on each image.

        Unlike ``find``, it also reports detections that are far below the confidence threshold.

        Args:
            images: As for ``find``.
            device: As for ``find``.
            min_face: The size of the smallest face to seek, if that is not the attribute's.
        """
        raise NotImplementedError

    def scan_beside(
        self, images: Sequence[np.ndarray], device: str, box: np.ndarray, size: float
    ) -> list[np.ndarray]:
        """Returns hints of small faces beside a known one, ``[N, 15]``, from a rough run.

        Args:
            images: As for ``find``.
            device: As for ``find``.
            box: The known face's box, in which nothing need be sought.
            size: Only faces from this size to twice this size need be sought, in pixels.
        """
        raise NotImplementedError

    def networks_and_settings(self) -> NetworksAndSettings:
        """Returns the networks and settings from which a bundle can rebuild this detector.

        The built-in detectors override this. A user's own detector cannot be exported.
        """
        raise UserError("A bundle holds no code, so it can hold only the built-in detectors.")

    def __call__(
        self, images: Sequence[np.ndarray | Photo], device: str = "cpu", thorough: bool = False
    ) -> list[list[Face]]:
        """Returns each image's faces, the most prominent (large, confident and central) first.

        Args:
            images: Photographs, or RGB bytes as ``[H, W, 3]``, of any sizes.
            device: A PyTorch device's name.
            thorough: Whether to search for all the faces and check each, which takes longer.
                Otherwise the search stops once it is sure of the most prominent face. Other faces
                that it came across are listed too, but get no close-up.

        Returns:
            A list for each image. If a thorough search lists more than ``MAX_FACES``, it has not
            checked them, and the image must be refused.
        """
        photos = [Photo.of(image) for image in images]
        faces_by_photo = []
        for photo, first_rows in zip(photos, first_detections(self, photos, device), strict=True):
            rows = self.search_of(photo, device).faces(first_rows, thorough)
            faces_by_photo.append(usable_faces(rows))
        return faces_by_photo

    def search_of(self, photo: Photo, device: str) -> FaceSearch:
        """Returns the search that this detector's settings ask for, on one photograph or frame."""
        return (PoorLightSearch if self.poor_light else FaceSearch)(self, photo, device)

    def scenes_of(
        self,
        image: np.ndarray | Photo,
        faces: Sequence[Face],
        thorough: bool,
        with_roll: bool = False,
        device: str = "cpu",
    ) -> list[Scene]:
        """Returns what a gate's rules need to know, for each face that is to be scored.

        Args:
            image: The photograph.
            faces: What a call found in it, which is at least one face.
            thorough: Whether that call sought every face. If not, only the first is to be scored,
                and the module ``others`` counts the faces.
            with_roll: Whether to measure each face's roll, if its landmarks would understate it.
            device: A PyTorch device's name.
        """
        photo = Photo.of(image)
        height, width = photo.shape[:2]
        face_count = None
        if self.looks_for_faces:
            face_count = (
                len(faces) if thorough else OtherFaceSearch(self, photo, device).count(faces)
            )
        scene = Scene(height, width, face_count)
        scored = faces if thorough else faces[:1]
        if not (with_roll and self.understates_roll) or len(scored) > MAX_FACES:
            return [scene] * len(scored)
        find = partial(self.find, device=device)
        return [scene._replace(roll=roll_in_close_ups(find, photo, face)) for face in scored]

    def count_with(self, image: np.ndarray | Photo, face: Face) -> int:
        """Returns how many faces an image shows, one of which was detected elsewhere."""
        photo = Photo.of(image)
        (found,) = self([photo])
        return OtherFaceSearch(self, photo, "cpu").count([face, *found])

    def with_other_faces(self, image: np.ndarray | Photo, faces: list[Face]) -> Sequence[Face]:
        """Returns an image's subject and its other faces, for a scorer that counts them.

        A quick search overlooks the smaller faces beside a clear subject. They are then sought by
        the full search, but only if the result is read.

        Args:
            image: The photograph.
            faces: What a call that was not ``thorough`` found in it, which is at least one face.
        """
        return _FacesOnDemand(self, Photo.of(image), faces[0]) if self.quick else faces


class _FacesOnDemand(Sequence[Face]):
    """A photograph's subject, and the other faces that a search without shortcuts comes across."""

    def __init__(self, detector: Detector, photo: Photo, subject: Face) -> None:
        self._detector = detector
        self._photo = photo
        self._subject = subject

    @cached_property
    def _faces(self) -> list[Face]:
        """The faces, with the subject first."""
        detector = copy.copy(self._detector)
        detector.quick = False
        search = detector.search_of(self._photo, "cpu")
        rows = search.others(self._subject.row, search.faces(None, thorough=False))
        return [self._subject, *usable_faces(rows)]

    def __getitem__(self, index: Any) -> Any:
        return self._faces[index]

    def __len__(self) -> int:
        return len(self._faces)


class WholeImage(Detector):
    """The stand-in detector of ``aligner=none``, for images that are cut to the face already."""

    kind = "whole"
    looks_for_faces = False

    def networks_and_settings(self) -> NetworksAndSettings:
        """Returns no networks and no settings, as it has none."""
        return {}, {}

    def __call__(
        self, images: Sequence[np.ndarray | Photo], device: str = "cpu", thorough: bool = False
    ) -> list[list[Face]]:
        """Returns one face for each image: the whole image, with confidence 1 and no landmarks."""
        faces_by_image = []
        for image in images:
            height, width = image.shape[:2]
            row = np.array([0, 0, width, height, 1] + [0] * 10, "f4")
            faces_by_image.append([Face(row)])
        return faces_by_image


class GivenFaces(Detector):
    """The stand-in detector of ``aligner=landmarks``, for data sets that list their landmarks.

    It detects nothing, and is only a marker. The code that processes a data set checks for this
    class, and then takes each face's landmarks from the data set instead of calling the detector.
    """

    fingerprint = Fingerprint("aligner", "landmarks")
    looks_for_faces = False

    def networks_and_settings(self) -> NetworksAndSettings:
        """Raises ``UserError``, as a bundle has no data set from which to take the landmarks."""
        raise UserError(
            "A bundle cannot hold aligner=landmarks, which takes each face's landmarks from a data "
            "set. Calibrate and export with one of the built-in detectors, as with aligner=mtcnn."
        )

    def find(self, images: Sequence[np.ndarray], device: str) -> list[np.ndarray]:
        """Raises ``UserError``, as a call means that the data set did not list any landmarks."""
        raise UserError("aligner=landmarks needs a data set that lists them. Choose a detector.")
