"""Tables of training faces made from arrays, for tests that plant an effect and look for it."""

import cv2
import numpy as np
import pandas as pd

from fiqa_lab import config
from fiqa_lab.config import checks
from fiqa_lab.config.options import TrainOptions
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.seeding import content_hash
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.faults.everyday_faults import EVERYDAY_FAULTS
from fiqa_lab.models.examples import Crops, Examples
from fiqa_lab.models.shared.face_table import FaceTable

OPTIONS = checks.options(TrainOptions, config.compose("train", ["dataset=folder", "cache=false"]))


def turned_faces(turn):
    """Returns the boxes and landmarks of heads that are turned by these radians, ``[N, 15]``."""
    faces = np.zeros((len(turn), 15), "f4")
    faces[:, :5] = 0, 0, 112, 112, 1
    faces[:, [5, 7, 11, 13]] = 56 + np.cos(turn)[:, None] * [-20, 20, -15, 15]
    faces[:, 9] = 56 + 20 * np.sin(turn)
    faces[:, 6::2] = 50, 50, 72, 90, 90
    return faces


def made_up_examples(count, *, grades=None, groups=None, turn=None, levels=None, views=0):
    """Returns ``Examples`` of plain grey images, each of another person, with nobody held out.

    Args:
        count: The number of images.
        grades: Each image's grade, or "" if it is unknown, by reason.
        groups: The number of each image's group, by attribute.
        turn: How far each head is turned. By default, all are frontal.
        levels: Each image's grey level.
        views: The number of views of each image.
    """
    names = [str(number) for number in range(count)]
    columns = {f"fault_{name}": list(map(str, cells)) for name, cells in (grades or {}).items()}

    def read(name):
        return cv2.imencode(".png", np.full((112, 112, 3), levels[int(name)], "u1"))[1].tobytes()

    hashes = [content_hash(name.encode() if levels is None else read(name)) for name in names]
    dataset = Dataset(pd.DataFrame({"image": names} | columns), read, hashes=hashes)
    faces = turned_faces(np.zeros(count) if turn is None else turn)
    table = FaceTable(dataset, faces, Aligner("", None), views, 0, EVERYDAY_FAULTS)
    source = np.tile(np.arange(count), views + 1)
    groups = groups or {}
    return Examples(
        image_names=dataset.images["image"],
        person=source.copy(),
        source=source,
        held_out=np.zeros(len(source), bool),
        embedded=[],
        groups={name: group[source] for name, group in groups.items()},
        group_names={name: list(map(str, np.unique(group))) for name, group in groups.items()},
        crops=Crops(table, memory_gb=0),
        dataset_number=np.zeros(len(source), int),
        dataset_names=[],
        options=OPTIONS,
        counts={},
        notes=[],
    )
