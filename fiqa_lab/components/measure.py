"""Measures every quality component of one face: its light, pose and framing.

A *component* is one measurable property of a face photograph, such as the head's angle. They are
defined by ISO/IEC 29794-5, the standard for face image quality, and by its reference software,
OFIQ. Most need only a detector's five landmarks (the eyes, the nose and the mouth's corners). Two
optional models from Google's MediaPipe allow more: the Face Mesh, which gives 468 points in 3-D,
and the selfie segmenter, which tells a person from the background.

Results are *native values*: raw measurements, each in its own unit, such as degrees. The *aligned
image* is the photograph warped so that the face lies at a fixed place in 616 x 616 pixels.
"""

import queue
from collections.abc import Sequence

import cv2
import numpy as np

from fiqa_lab.components import geometry, light
from fiqa_lab.components.landmarks import ALIGNED_SIDE, Landmarks, transform_points
from fiqa_lab.components.mappings import OFIQ_MAPPINGS, OUR_MAPPINGS
from fiqa_lab.core.detection.face import Face, turned_rows
from fiqa_lab.core.warp import warp
from fiqa_lab.errors import UserError

#: The components that can be measured only with the Face Mesh.
NEED_MESH = (
    "EyesOpen",
    "MouthClosed",
    "HeadSize",
    "MarginAboveOfTheFaceImage",
    "MarginBelowOfTheFaceImage",
    "HeadPosePitch",
    "EyeWhiteLevel",
)
#: The components that can be measured only with the segmenter.
NEED_SEGMENTER = ("BackgroundUniformity",)
#: The components that we never measure, because they need OFIQ's own networks.
NOT_COMPUTED = (
    "UnifiedQualityScore",
    "Sharpness",
    "CompressionArtifacts",
    "EyesVisible",
    "MouthOcclusionPrevention",
    "FaceOcclusionPrevention",
    "ExpressionNeutrality",
    "NoHeadCoverings",
)
#: All the components that we can measure, in the order of their columns. The two dictionaries hold
#: each component's conversion to a rating from 0 to 100, and only their keys are used here.
COMPONENT_NAMES = tuple(name for name in OFIQ_MAPPINGS | OUR_MAPPINGS if name not in NOT_COMPUTED)

MESH_POINTS = 468
MESH_CROP_SCALE = 1.35  # the Face Mesh sees a square this many times the face box's longer side

# The segmenter sees the aligned image with a margin, which takes in the shoulders.
SEGMENTER_VIEW_SIDE = 800  # pixels: the aligned image's 616, plus the margins on both sides
SEGMENTER_LEFT_MARGIN = 92  # pixels
SEGMENTER_TOP_MARGIN = 40  # pixels
MAX_PERSON_PROBABILITY = 0.05  # a pixel below this counts as background
#: The segmenter's map is coarse, so the background's mask is shrunk (eroded) with this kernel, to
#: keep it clear of the head's edge.
HEAD_EDGE_EROSION = np.ones((21, 21), "u1")


class TfLiteModel:
    """A TensorFlow Lite model, run by OpenCV, that several threads may call at once.

    One OpenCV network serves one thread at a time, so another copy is loaded when all are busy.

    Args:
        content: The bytes of the model's file.
        origin: What to call that file in an error.
        side: The side of its square input, in pixels.
        output: The name of the output to return. By default it is the last.

    Raises:
        UserError: If the file is not a model that takes such an input and has that output.
    """

    def __init__(self, content: bytes, origin: str, side: int, output: str = "") -> None:
        self.content = content
        self.side = side
        self.output = output
        self._free_networks: queue.SimpleQueue[cv2.dnn.Net] = queue.SimpleQueue()
        try:
            self(np.zeros((side, side, 3), "u1"))
        except cv2.error as error:
            raise UserError(
                f"{origin} is not the MediaPipe model that is expected here."
            ) from error

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Returns the model's output for one image of RGB bytes, ``[side, side, 3]``."""
        try:
            network = self._free_networks.get_nowait()
        except queue.Empty:
            network = cv2.dnn.readNetFromTFLite(np.frombuffer(self.content, "u1"))
        network.setInput(cv2.dnn.blobFromImage(image, 1 / 255))
        output = network.forward(self.output).copy()
        self._free_networks.put(network)
        return output

    def run_on_crop(self, photo: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Returns the output for the crop that the affine ``matrix`` cuts from a photograph."""
        return self(warp(photo, matrix, self.side, cv2.BORDER_REPLICATE))


def native_values(
    photo: np.ndarray,
    face: Face,
    all_faces: Sequence[Face],
    mesh: TfLiteModel | None,
    segmenter: TfLiteModel | None,
) -> dict[str, float]:
    """Returns every component that can be measured for a face, by name.

    A photograph that lies on its side or upside down is turned upright first. If the face has no
    landmarks, because no detector was run, the result is empty.

    Args:
        photo: The whole photograph as RGB bytes, ``[H, W, 3]``.
        face: The face to measure.
        all_faces: All faces in the photograph, for judging whether it shows a single person. It
            is empty if they are unknown.
        mesh: The Face Mesh. With it, all components use its points instead of the five landmarks.
        segmenter: The selfie segmenter.
    """
    if not face.landmarks.any():
        return {}
    quarter_turns = face.quarter_turns
    if quarter_turns:
        face = Face(turned_rows(face.row[None], quarter_turns, photo.shape)[0])
        photo = np.ascontiguousarray(np.rot90(photo, quarter_turns))
    if mesh:
        mesh_points = face_mesh(mesh, photo, face)
        points = Landmarks.of_mesh(mesh_points)
        pose = geometry.pose_of_mesh(mesh_points)
    else:
        points = Landmarks.of_five(face.landmarks)
        pose = geometry.pose_of_five(face.landmarks)
    components = values_from_landmarks(photo, points, pose, segmenter)
    return components | {"SingleFacePresent": geometry.second_face_ratio(all_faces)}


def values_from_landmarks(
    photo: np.ndarray,
    points: Landmarks,
    pose: dict[str, float],
    segmenter: TfLiteModel | None = None,
) -> dict[str, float]:
    """Returns the components of pose, framing, light and background for given landmarks.

    Args:
        photo: The whole photograph as RGB bytes, ``[H, W, 3]``.
        points: The face's landmarks in it.
        pose: The head's angles in degrees, by component name. It must hold ``HeadPoseYaw``.
        segmenter: The selfie segmenter, without which the background is not measured.
    """
    to_aligned = points.alignment()
    aligned_image = cv2.warpAffine(photo, to_aligned, (ALIGNED_SIDE, ALIGNED_SIDE))
    aligned_points = points.transformed(to_aligned)
    yaw = pose["HeadPoseYaw"]
    with np.errstate(all="ignore"):  # points that coincide leave a ratio undefined
        components = pose | geometry.framing_components(points, aligned_points, photo.shape, yaw)
        components |= light.light_components(aligned_image, aligned_points)
    if segmenter:
        background = _background_mask(segmenter, photo, to_aligned)
        components["BackgroundUniformity"] = light.background_gradient(aligned_image, background)
    return components


def face_mesh(network: TfLiteModel, photo: np.ndarray, face: Face) -> np.ndarray:
    """Runs the Face Mesh, and returns x, y and depth in the photograph's pixels, ``[468, 3]``.

    The model sees a square around the face's box, turned upright. The square is sized by the box
    because a face in profile has its landmarks bunched together, and a square around those would
    cut it in half.
    """
    centre = (face.box[:2] + face.box[2:]) / 2
    side = MESH_CROP_SCALE * max(face.box[2:] - face.box[:2])
    eyes_to_mouth = face.landmarks[3:].mean(0) - face.landmarks[:2].mean(0)
    degrees = -float(np.degrees(np.arctan2(eyes_to_mouth[0], eyes_to_mouth[1])))
    to_crop = cv2.getRotationMatrix2D(centre.tolist(), degrees, network.side / float(side))
    to_crop[:, 2] += network.side / 2 - centre
    points = network.run_on_crop(photo, to_crop).reshape(MESH_POINTS, 3).astype(float)
    # The model puts (0, 0) at the first pixel's corner, and the matrix at its centre: hence -0.5.
    x_and_y = transform_points(points[:, :2] - 0.5, cv2.invertAffineTransform(to_crop))
    depth = points[:, 2] * side / network.side
    return np.c_[x_and_y, depth]


def _background_mask(
    segmenter: TfLiteModel, photo: np.ndarray, to_aligned: np.ndarray
) -> np.ndarray:
    """Returns a mask of the aligned image's pixels that lie in the photograph and show no person.

    ``to_aligned`` is the affine matrix from the photograph to the aligned image. The face is known
    to be in that image's centre. If the segmenter finds no person there, it has failed, and the
    mask is all zeros.
    """
    # The "view" is the segmenter's input: the aligned image with margins, shrunk to fit.
    add_margins = np.array([[1, 0, SEGMENTER_LEFT_MARGIN], [0, 1, SEGMENTER_TOP_MARGIN]])
    aligned_to_view = add_margins * segmenter.side / SEGMENTER_VIEW_SIDE
    photo_to_view = aligned_to_view @ np.vstack([to_aligned, [0, 0, 1]])
    person_in_view = segmenter.run_on_crop(photo, photo_to_view).reshape(segmenter.side, -1)
    aligned_size = (ALIGNED_SIDE, ALIGNED_SIDE)
    view_to_aligned = cv2.invertAffineTransform(aligned_to_view)
    person = cv2.warpAffine(person_in_view, view_to_aligned, aligned_size)
    is_background = person < MAX_PERSON_PROBABILITY

    # Mark the area that the photograph covers. If the segmenter has failed, mark nothing.
    in_photo = np.zeros(aligned_size, "u1")
    missed_person = is_background[ALIGNED_SIDE // 2, ALIGNED_SIDE // 2]
    if not missed_person:
        last_pixel = np.array(photo.shape[1::-1]) - 1
        corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * last_pixel
        aligned_corners = transform_points(corners, to_aligned).round().astype("i4")
        cv2.fillConvexPoly(in_photo, aligned_corners, [1])
    return cv2.erode(in_photo * is_background, HEAD_EDGE_EROSION)
