"""The note on a picture that a data set lists for two people."""

import pandas as pd
import pytest

from fiqa_lab.pipeline.copies import _conflict_note

FILES = ["a/1.jpg", "b/7.jpg"]


@pytest.mark.parametrize(
    ("people", "example"),
    [(["Ann", "Anna"], "Ann = Anna (a/1.jpg = b/7.jpg)"), (FILES, "a/1.jpg = b/7.jpg")],
    ids=["with identities", "each image is its own person"],
)
def test_each_file_is_named_once(people, example):
    note = _conflict_note(pd.DataFrame({"image": FILES, "person": people, "pixels": "same"}))
    assert note.endswith(f" {example}.") and note.count(FILES[0]) == 1
