"""Measures a head's pose, and its framing (its size and margins in the photograph), from landmarks.

These measures are among the *quality components* of the standard ISO/IEC 29794-5. They are returned
in their own units, such as degrees, and are turned into ratings from 0 to 100 elsewhere. Their
names and the formulas for framing come from OFIQ, the standard's reference implementation. The
formulas for the pose are ours, since OFIQ estimates it with a network that we lack. Yaw is a turn
to the side, pitch a nod, and roll a tilt towards a shoulder.

Landmarks are points on the face, from one of two sources. A face detector gives five: the eyes, the
nose and the mouth's corners. Google's Face Mesh gives 468 *dense* ones in 3-D. The *aligned image*
is the photograph warped so that the face lies upright at a fixed place and size.
"""

from collections.abc import Sequence

import numpy as np
from numpy.linalg import norm

from fiqa_lab.components.landmarks import MESH_CHIN, Landmarks, round_like_ofiq
from fiqa_lab.core.aligner import as_complex
from fiqa_lab.core.detection.face import Face

# Indexes into ``Landmarks.features``, the dense points that outline the eyes and the lips. Each
# pair is a point on the upper lid or lip, and the point opposite it on the lower one.
EYELID_PAIRS = np.array([[(1, 7), (2, 6), (3, 5)], [(9, 15), (10, 14), (11, 13)]])  # for each eye
LIP_PAIRS = np.array([(29, 35), (30, 34), (31, 33)])

# Indexes into the Face Mesh's points. Left and right are the image's.
MESH_LEFT_CHEEK = 234
MESH_RIGHT_CHEEK = 454
MESH_LEFT_EYE = 33  # the eye's outer corner
MESH_RIGHT_EYE = 263
MESH_FOREHEAD = 10

#: In a typical head, the distance between the eyes divided by how far the nose's tip stands out.
EYE_DISTANCE_PER_NOSE_DEPTH = 1.3


def pose_of_five(five: np.ndarray) -> dict[str, float]:
    """Estimates the head's yaw and roll, in degrees, from a detector's landmarks, ``[5, 2]``.

    Roll is the slope of the line between the eyes. For the yaw, take a head whose nose stands out
    by D, and whose eyes are E apart. In the image, the nose then lies D sin(yaw) off the face's
    midline, and the eyes lie E cos(yaw) apart. So, with both distances measured in the image::

        tan(yaw) = (E / D) * (the nose's distance from the midline) / (the eyes' distance)
    """
    left_eye, right_eye, nose, *mouth_corners = as_complex(five)
    eyes_midpoint = (left_eye + right_eye) / 2
    # Points are complex numbers x + iy, and ``eyes_to_mouth`` runs along the midline. Dividing a
    # vector by it gives the part along the midline as the real part, and the part across it as the
    # imaginary part, however the head is tilted. Both are in units of ``eyes_to_mouth``'s length.
    eyes_to_mouth = np.mean(mouth_corners) - eyes_midpoint
    nose_aside = -((nose - eyes_midpoint) / eyes_to_mouth).imag
    eye_distance = abs((right_eye - left_eye) / eyes_to_mouth)
    yaw = np.arctan2(EYE_DISTANCE_PER_NOSE_DEPTH * nose_aside, eye_distance)
    return {
        "HeadPoseYaw": np.degrees(yaw),
        "HeadPoseRoll": -np.degrees(np.angle(right_eye - left_eye)),
    }


def pose_of_mesh(mesh: np.ndarray) -> dict[str, float]:
    """Estimates the head's yaw, pitch and roll, in degrees, from the Face Mesh, ``[468, 3]``.

    The head's own axes point across (cheek to cheek plus eye to eye), up (chin to forehead) and
    forwards. As columns they form the head's rotation matrix, whose Euler angles are the result.
    Yaw is positive towards the image's right, and pitch downwards.
    """
    points = mesh * (1, -1, -1)  # so that y points up, and z towards the camera
    between_cheeks = points[MESH_RIGHT_CHEEK] - points[MESH_LEFT_CHEEK]
    across = between_cheeks + points[MESH_RIGHT_EYE] - points[MESH_LEFT_EYE]
    across /= norm(across)
    up = points[MESH_FOREHEAD] - points[MESH_CHIN]
    up -= (up @ across) * across  # makes it perpendicular to the first axis
    up /= norm(up)
    rotation = np.column_stack([across, up, np.cross(across, up)])
    yaw = np.arcsin(rotation[0, 2])
    pitch = -np.arctan2(rotation[1, 2], rotation[2, 2])
    roll = -np.arctan2(rotation[0, 1], rotation[0, 0])
    return {
        "HeadPoseYaw": np.degrees(yaw),
        "HeadPosePitch": np.degrees(pitch),
        "HeadPoseRoll": np.degrees(roll),
    }


def second_face_ratio(faces: Sequence[Face]) -> float:
    """Returns the second largest face's area over the largest's: 0 for one face, NaN for none."""
    if not faces:
        return np.nan
    areas = sorted((float(np.prod(face.box[2:] - face.box[:2])) for face in faces), reverse=True)
    second_largest = areas[1] if len(areas) > 1 else 0
    return second_largest / areas[0]


def framing_components(
    points: Landmarks, aligned: Landmarks, shape: tuple[int, ...], yaw: float
) -> dict[str, float]:
    """Measures the face's size and margins in its photograph, and how open eyes and mouth are.

    Args:
        points: The landmarks in the photograph.
        aligned: The same landmarks in OFIQ's aligned image.
        shape: The photograph's height and width, and perhaps its channels.
        yaw: The head's yaw in degrees, which the distance between the eyes is corrected for.

    Returns:
        The measures, by OFIQ's names. The last three items need dense landmarks.

        - The distance between the eyes, in pixels, corrected for the yaw.
        - The left and right margins, divided by the uncorrected distance between the eyes.
        - The margins above and below the eyes, divided by the distance from the eyes to the chin.
        - The openings of the less open eye and of the mouth, divided by that distance too.
        - The head's size: the distance from the eyes to the chin, divided by the image's height.
    """
    height, width = shape[:2]
    left_eye, right_eye = points.eyes
    eye_distance = norm(left_eye - right_eye)
    # As in OFIQ, the left margin runs from the image's left edge to the eye on the right, and the
    # right margin from the right edge to the eye on the left.
    components = {
        "InterEyeDistance": eye_distance / np.cos(np.radians(yaw)),
        "LeftwardCropOfTheFaceImage": right_eye[0] / eye_distance,
        "RightwardCropOfTheFaceImage": (width - left_eye[0]) / eye_distance,
    }
    if points.features is None or aligned.features is None:  # the landmarks are not dense
        return components

    eyes_midpoint = points.eyes.mean(0)
    eyes_to_chin = norm(eyes_midpoint - points.chin)
    # OFIQ rounds the midpoint for the margins, and for nothing else.
    rounded_midpoint = round_like_ofiq(eyes_midpoint)
    rounded_eyes_to_chin = norm(rounded_midpoint - points.chin)
    eyelids = aligned.features[EYELID_PAIRS]
    eye_gaps = norm(eyelids[:, :, 0] - eyelids[:, :, 1], axis=2).max(1)
    lips = points.features[LIP_PAIRS]
    mouth_gap = norm(lips[:, 0] - lips[:, 1], axis=1).max()
    return components | {
        "EyesOpen": eye_gaps.min() / norm(aligned.eyes.mean(0) - aligned.chin),
        "MouthClosed": mouth_gap / eyes_to_chin,
        "HeadSize": eyes_to_chin / height,
        "MarginAboveOfTheFaceImage": rounded_midpoint[1] / rounded_eyes_to_chin,
        "MarginBelowOfTheFaceImage": (height - rounded_midpoint[1]) / rounded_eyes_to_chin,
    }
