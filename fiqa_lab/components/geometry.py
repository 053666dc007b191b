"""The components that follow from points alone, and the head's pose in degrees."""

from collections.abc import Sequence

import numpy as np
from numpy.linalg import norm

from fiqa_lab.components.landmarks import Landmarks, whole
from fiqa_lab.core.detection.face import Face

LIDS = np.array([[(1, 7), (2, 6), (3, 5)], [(9, 15), (10, 14), (11, 13)]])
LIPS = np.array([(29, 35), (30, 34), (31, 33)])
EYE_DISTANCE_PER_NOSE_DEPTH = 1.3


def pose_of_five(five: np.ndarray) -> dict[str, float]:
    """In a turn the nose moves aside as the sine, and the eyes close up as the cosine."""
    left, right, nose, *mouth = five.astype(float).view(complex)[:, 0]
    eyes = (left + right) / 2
    down = np.mean(mouth) - eyes
    aside, apart = -((nose - eyes) / down).imag, abs((right - left) / down)
    return {
        "HeadPoseYaw": np.degrees(np.arctan2(EYE_DISTANCE_PER_NOSE_DEPTH * aside, apart)),
        "HeadPoseRoll": -np.degrees(np.angle(right - left)),
    }


def pose_of_mesh(mesh: np.ndarray) -> dict[str, float]:
    points = mesh * (1, -1, -1)
    across = points[454] - points[234] + points[263] - points[33]
    across /= norm(across)
    up = points[10] - points[152]
    up -= (up @ across) * across
    up /= norm(up)
    u, v, n = np.column_stack([across, up, np.cross(across, up)])
    angles = np.arcsin(u[2]), -np.arctan2(v[2], n[2]), -np.arctan2(u[1], u[0])
    return dict(
        zip(("HeadPoseYaw", "HeadPosePitch", "HeadPoseRoll"), np.degrees(angles), strict=True)
    )


def second_face(faces: Sequence[Face]) -> float:
    """The second largest face's area over the largest's."""
    areas = sorted((float(np.prod(face.box[2:] - face.box[:2])) for face in faces), reverse=True)
    return [*areas, 0][1] / areas[0] if areas else np.nan


def framing(
    points: Landmarks, aligned: Landmarks, shape: tuple[int, ...], yaw: float
) -> dict[str, float]:
    (height, width), (left, right) = shape[:2], points.eyes
    apart, between = norm(left - right), points.eyes.mean(0)
    found = {
        "InterEyeDistance": apart / np.cos(np.radians(yaw)),
        "LeftwardCropOfTheFaceImage": right[0] / apart,  # the far eye, as in OFIQ
        "RightwardCropOfTheFaceImage": (width - left[0]) / apart,
    }
    if points.features is None or aligned.features is None:
        return found
    to_chin, rounded = norm(between - points.chin), norm(whole(between) - points.chin)
    lids, lips = aligned.features[LIDS], points.features[LIPS]
    narrower_eye = norm(lids[:, :, 0] - lids[:, :, 1], axis=2).max(1).min()
    return found | {
        "EyesOpen": narrower_eye / norm(aligned.eyes.mean(0) - aligned.chin),
        "MouthClosed": norm(lips[:, 0] - lips[:, 1], axis=1).max() / to_chin,
        "HeadSize": to_chin / height,
        "MarginAboveOfTheFaceImage": whole(between)[1] / rounded,
        "MarginBelowOfTheFaceImage": (height - whole(between)[1]) / rounded,
    }
