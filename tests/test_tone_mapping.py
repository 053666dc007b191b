"""HDR's light against the reference levels of ITU-R BT.2408."""

import numpy as np
import pytest

from fiqa_lab.core.media.hdr import HLG, PQ, tone_mapped


def greys(*signals):
    row = (np.array(signals) * 65535).round().astype("u2")
    return np.tile(row[None, :, None], (2, 1, 3))


@pytest.mark.parametrize(("transfer", "white"), [(PQ, 0.58), (HLG, 0.75)])
def test_a_grey_card_keeps_its_level_and_highlights_keep_their_detail(transfer, white):
    # The standard's grey card is 26 cd/m2, at 38% of either signal. In sRGB, 26 / 203 is 100.
    plain = tone_mapped(greys(0, 0.38, white), transfer)[0, :, 0]
    assert plain.tolist() == pytest.approx([0, 100, 255], abs=1)
    lit = tone_mapped(greys(0.38, white, white + 0.05, white + 0.1, white + 0.2), transfer)[0, :, 0]
    assert lit[0] == plain[1] and 215 < lit[1] < lit[2] < lit[3] < lit[4] == 255
