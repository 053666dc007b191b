"""A large face that lies sideways outranks a small bystander who is upright."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from fiqa_lab import Assessor


@pytest.mark.parametrize("quarter_turns", [1, 3])
def test_a_turned_subject_outranks_a_small_upright_bystander(portraits, quarter_turns):
    photo = np.full((720, 960, 3), 120, "u1")
    photo[110:610, 230:730] = np.rot90(cv2.resize(portraits[1], (500, 500)), -quarter_turns)
    photo[40:190, 780:930] = cv2.resize(portraits[0], (150, 150))
    assessor = Assessor.load()
    subject, bystander = assessor.assess_all(photo)
    assert subject == replace(assessor.assess(photo), face_count=2)
    assert subject.box[0] < 480 < subject.box[2] and subject.turned == 90 * quarter_turns
    assert bystander.box[0] > 780 and not bystander.turned
