"""Reads the IJB-B and IJB-C benchmarks, as the insightface project releases them.

These compare *templates*: sets of images of one person. A face recogniser computes a vector for
each image, and a template's vectors are *pooled* (averaged) into one. An image's *medium* is the
photograph or video that it comes from. The frames of one video are averaged first, so that a video
counts as much as one photograph.

The layout is this, with ``ijbb`` in place of ``ijbc`` for IJB-B::

    loose_crop/1.jpg                        a face with a wide margin, not yet aligned
    meta/ijbc_name_5pts_score.txt           image, x and y of five landmarks, detector's confidence
    meta/ijbc_face_tid_mid.txt              image, template id, medium id
    meta/ijbc_template_pair_label.txt       template id, template id, 1 if they show one person

The text files have no header, and their values are separated by spaces.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.data.dataset import Dataset, FolderReader, existing_path
from fiqa_lab.data.readers.shared import incomplete_error, require_below
from fiqa_lab.errors import UserError, first_few

PAGE = "https://github.com/deepinsight/insightface/tree/master/recognition/_evaluation_/ijb"
LANDMARK_COLUMNS = ["x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4", "x5", "y5"]
#: The columns of the three text files, in order, with their types.
FACE_COLUMNS = {"image": "str", **dict.fromkeys(LANDMARK_COLUMNS, "f4"), "confidence": "f4"}
MEMBER_COLUMNS = {"image": "str", "template": "i8", "media": "i8"}
PAIR_COLUMNS = {"a": "i4", "b": "i4", "label": "i1"}


def read(root: str | None, edition: str) -> Dataset:
    """Returns the images with their landmarks and templates, and the pairs of templates.

    Args:
        root: The unpacked data set.
        edition: ``ijbb`` or ``ijbc``, the prefix of the text files' names.

    Raises:
        UserError: If a file is missing or malformed, or the text files disagree.
    """
    top = existing_path(root, "dataset.root", f"the unpacked {edition.upper()}, from {PAGE}")
    meta = require_below(top, f"meta/{edition}_*.txt", page=PAGE).parent
    face_file = meta / f"{edition}_name_5pts_score.txt"
    member_file = meta / f"{edition}_face_tid_mid.txt"
    pair_file = meta / f"{edition}_template_pair_label.txt"
    crops = meta.parent / "loose_crop"
    absent = [path.name for path in (face_file, member_file, pair_file, crops) if not path.exists()]
    if absent:
        raise incomplete_error(first_few(absent, len(absent)), meta.parent, PAGE)

    faces = _read_columns(face_file, FACE_COLUMNS)
    members = _read_columns(member_file, MEMBER_COLUMNS)
    if not faces["image"].equals(members["image"]):
        raise UserError(
            f"{face_file} and {member_file.name} do not list the same images in the same order."
        )
    absent = sorted(set(faces["image"]) - set(os.listdir(crops)))
    if absent:
        raise incomplete_error(f"the crops {first_few(absent)}", crops, PAGE)

    # Number the templates from 0. The column [7, 7, 3] gives the numbers [1, 1, 0] and ids [3, 7].
    template_numbers, template_ids = pd.factorize(members["template"], sort=True)
    return Dataset(
        pd.DataFrame({"image": faces["image"], "template": members["template"].astype(str)}),
        FolderReader(crops),
        pairs=_read_pairs(pair_file, template_ids),
        templates=pd.DataFrame(
            {"template": template_numbers, "media": members["media"], "weight": faces["confidence"]}
        ),
        faces=_as_detections(faces),
        aligner="landmarks",  # Crop each face by the given landmarks, and run no detector.
        # insightface's own evaluation also mirrors each image, and adds the mirror image's vector.
        # We do not. We give a template the lowest quality score of any of its images.
        notes=[
            "Templates are pooled without mirror images, and take their lowest image's quality."
        ],
    )


def _read_columns(path: Path, columns: dict[str, str]) -> pd.DataFrame:
    """Reads a file of space-separated values, given its columns' names and types in order."""
    types = dict(enumerate(columns.values()))
    try:
        table = pd.read_csv(path, sep=r"\s+", header=None, dtype=types, encoding="utf-8-sig")
    except ValueError as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    if table.shape[1] != len(columns) or table.isna().any(axis=None):
        line = table.isna().any(axis=1).argmax() + 1
        raise UserError(
            f"{path}, line {line}: expected {len(columns)} values, separated by spaces."
        )
    return table.set_axis(list(columns), axis=1)


def _read_pairs(path: Path, template_ids: pd.Index) -> pd.DataFrame:
    """Returns the pairs, with each template as its index in ``template_ids``."""
    listed = _read_columns(path, PAIR_COLUMNS)
    a = template_ids.get_indexer(listed["a"]).astype(np.int32)
    b = template_ids.get_indexer(listed["b"]).astype(np.int32)
    is_unknown = (a < 0) | (b < 0)
    if is_unknown.any():
        line = is_unknown.argmax() + 1
        raise UserError(f"{path}, line {line}: no image belongs to this template.")
    return pd.DataFrame({"a": a, "b": b, "mated": listed["label"] > 0})


def _as_detections(faces: pd.DataFrame) -> np.ndarray:
    """Returns each face as a detector would: a box, a confidence and the landmarks, ``[N, 15]``.

    The release has no boxes, so each is the smallest one around the face's landmarks.
    """
    landmarks = faces[LANDMARK_COLUMNS].to_numpy()
    points = landmarks.reshape(-1, 5, 2)
    top_left = points.min(axis=1)
    bottom_right = points.max(axis=1) + 1
    rows = np.column_stack([top_left, bottom_right, faces["confidence"], landmarks])
    return rows.astype(np.float32)
