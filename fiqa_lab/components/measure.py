"""Every component of one face, with Google's Face Mesh and selfie segmenter if they are given."""

import queue
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from fiqa_lab.components import geometry, light
from fiqa_lab.components.landmarks import SIDE, Landmarks, moved
from fiqa_lab.components.mappings import OFIQ, OURS
from fiqa_lab.core.detection.face import Face, turned_rows
from fiqa_lab.core.warp import warp
from fiqa_lab.errors import UserError

NEED_MESH = (
    *("EyesOpen", "MouthClosed", "HeadSize", "MarginAboveOfTheFaceImage"),
    *("MarginBelowOfTheFaceImage", "HeadPosePitch", "EyeWhiteLevel"),
)
NEED_SEGMENTER = ("BackgroundUniformity",)
#: These take OFIQ's own networks.
NOT_COMPUTED = (
    *("UnifiedQualityScore", "Sharpness", "CompressionArtifacts", "EyesVisible"),
    *("MouthOcclusionPrevention", "FaceOcclusionPrevention", "ExpressionNeutrality"),
    "NoHeadCoverings",
)
NAMES = tuple(name for name in OFIQ | OURS if name not in NOT_COMPUTED)


class TfLite:
    """A network of OpenCV's serves one thread at a time, so there are as many as are in use."""

    def __init__(self, path: Path, side: int, output: str = "") -> None:
        self.path, self.side, self.output = path, side, output
        self._idle: queue.SimpleQueue[cv2.dnn.Net] = queue.SimpleQueue()
        try:
            self(np.zeros((side, side, 3), "u1"))
        except cv2.error as error:
            raise UserError(f"{path} is not the MediaPipe model that is expected here.") from error

    def __call__(self, image: np.ndarray) -> np.ndarray:
        try:
            network = self._idle.get_nowait()
        except queue.Empty:
            network = cv2.dnn.readNetFromTFLite(np.frombuffer(self.path.read_bytes(), "u1"))
        network.setInput(cv2.dnn.blobFromImage(image, 1 / 255))
        output = network.forward(self.output).copy()
        self._idle.put(network)
        return output

    def on(self, photo: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """Its output, where ``matrix`` maps the photograph to its input."""
        return self(warp(photo, matrix, self.side, cv2.BORDER_REPLICATE))


def face_mesh(network: TfLite, photo: np.ndarray, face: Face) -> np.ndarray:
    """468 points as x, y and depth, in the photograph's pixels.

    Its square follows the box. One that followed the landmarks would cut a profile in half.
    """
    centre, side = (face.box[:2] + face.box[2:]) / 2, 1.35 * max(face.box[2:] - face.box[:2])
    across, down = face.landmarks[3:].mean(0) - face.landmarks[:2].mean(0)
    turn = -float(np.degrees(np.arctan2(across, down)))
    matrix = cv2.getRotationMatrix2D(centre.tolist(), turn, network.side / float(side))
    matrix[:, 2] += network.side / 2 - centre
    points = network.on(photo, matrix).reshape(468, 3).astype(float)
    back = cv2.invertAffineTransform(matrix)
    return np.c_[moved(points[:, :2] - 0.5, back), points[:, 2] * side / network.side]


def _background(segmenter: TfLite, photo: np.ndarray, frame: np.ndarray) -> np.ndarray:
    """Marks the aligned image's pixels that lie in the photograph, and show no person."""
    view = np.array([[1, 0, 92], [0, 1, 40]]) * segmenter.side / 800  # with the shoulders
    person = segmenter.on(photo, view @ np.vstack([frame, [0, 0, 1]])).reshape(segmenter.side, -1)
    free = cv2.warpAffine(person, cv2.invertAffineTransform(view), (SIDE, SIDE)) < 0.05
    inside = np.zeros((SIDE, SIDE), "u1")
    corners = np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (np.array(photo.shape[1::-1]) - 1)
    if not free[SIDE // 2, SIDE // 2]:  # else it has missed the person
        cv2.fillConvexPoly(inside, moved(corners, frame).round().astype("i4"), [1])
    # Its map is coarse, and the head's own edge must not count.
    return cv2.erode(inside * free, np.ones((21, 21), "u1"))


def from_landmarks(
    photo: np.ndarray, points: Landmarks, pose: dict[str, float], segmenter: TfLite | None = None
) -> dict[str, float]:
    frame = points.alignment()
    image, aligned = cv2.warpAffine(photo, frame, (SIDE, SIDE)), points.under(frame)
    with np.errstate(all="ignore"):  # points that coincide leave a ratio undefined
        found = pose | geometry.framing(points, aligned, photo.shape, pose["HeadPoseYaw"])
        found |= light.light(image, aligned)
    if segmenter:
        background = _background(segmenter, photo, frame)
        found["BackgroundUniformity"] = light.background_gradient(image, background)
    return found


def native_values(
    photo: np.ndarray,
    face: Face,
    everyone: Sequence[Face],
    mesh: TfLite | None,
    segmenter: TfLite | None,
) -> dict[str, float]:
    """Whatever can be measured. A ready crop has no landmarks, and so has nothing."""
    if not face.landmarks.any():
        return {}
    if quarters := face.quarters:
        face = Face(turned_rows(face.row[None], quarters, photo.shape)[0])
        photo = np.ascontiguousarray(np.rot90(photo, quarters))
    if mesh:
        dense = face_mesh(mesh, photo, face)
        points, pose = Landmarks.of_mesh(dense), geometry.pose_of_mesh(dense)
    else:
        points, pose = Landmarks.of_five(face.landmarks), geometry.pose_of_five(face.landmarks)
    found = from_landmarks(photo, points, pose, segmenter)
    return found | {"SingleFacePresent": geometry.second_face(everyone)}
