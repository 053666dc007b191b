"""Measures a face's roll, its tilt towards a shoulder, for a detector whose landmarks hide it.

YuNet puts the landmarks of a face that is tilted by 30 degrees as if it were tilted by 18. But it
is most confident of a face that is upright. So it is run on close-ups at several angles, and the
rolls that they show are averaged, with nearly all the weight on the most confident.
"""

import math

import cv2
import numpy as np

from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.detection.inputs import DetectorInput, FindFaces
from fiqa_lab.core.media.photo import Photo

CLOSE_UP_ANGLES = (-40, 0, 40)  # degrees
CLOSE_UP_SIDE = 96  # pixels
CLOSE_UP_FACE = 56  # pixels; the face's size in a close-up
#: A close-up whose confidence is lower by this much has its weight divided by e.
CONFIDENCE_SCALE = 0.01
# A face is plainly upright if it has this confidence, and its landmarks show less than this roll.
UPRIGHT_CONFIDENCE = 0.92
UPRIGHT_ROLL = 5  # degrees


def roll_in_close_ups(find: FindFaces, photo: Photo, face: Face) -> float:
    """Returns a face's clockwise roll in degrees, or NaN if its landmarks are to be believed.

    They are if the face is plainly upright, or if no close-up shows it.
    """
    if face.confidence >= UPRIGHT_CONFIDENCE and abs(face.roll) < UPRIGHT_ROLL:
        return math.nan
    centre = (face.box[:2] + face.box[2:]) / 2
    scale = CLOSE_UP_FACE / math.sqrt(np.prod(face.box[2:] - face.box[:2]))
    reach = CLOSE_UP_SIDE / math.sqrt(2) / scale  # to a corner, so that any turn has its pixels
    left, top = (centre - reach).clip(0).astype(int)
    right, bottom = (centre + reach).clip(0).astype(int)
    pixels = DetectorInput(photo, scale, region=(left, top, right, bottom)).render().pixels
    if not pixels.size:
        return math.nan
    middle = (centre - (left, top)) * scale
    rolls = []
    confidences = []
    for angle in CLOSE_UP_ANGLES:
        turn = 90 * face.quarter_turns + angle
        matrix = cv2.getRotationMatrix2D(middle.tolist(), turn, 1)
        matrix[:, 2] += CLOSE_UP_SIDE / 2 - middle
        (rows,) = find([cv2.warpAffine(pixels, matrix, (CLOSE_UP_SIDE, CLOSE_UP_SIDE))])
        if len(rows):
            found = Face(rows[rows[:, 4].argmax()])
            rolls.append(turn + found.roll)
            confidences.append(found.confidence)
    if not rolls:
        return math.nan
    weights = np.exp((np.array(confidences) - max(confidences)) / CONFIDENCE_SCALE)
    return math.remainder(np.average(rolls, weights=weights), 360)
