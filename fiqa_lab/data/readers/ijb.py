"""IJB-B and IJB-C in insightface's release: loose crops, their landmarks, and template pairs."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fiqa_lab.data.dataset import Dataset, Folder, existing_path, missing, require
from fiqa_lab.errors import UserError, first_few

PAGE = "https://github.com/deepinsight/insightface/tree/master/recognition/_evaluation_/ijb"


def _columns(path: Path, *types: Any) -> pd.DataFrame:
    try:
        table = pd.read_csv(
            path, sep=r"\s+", header=None, dtype=dict(enumerate(types)), encoding="utf-8-sig"
        )
    except ValueError as error:
        raise UserError(f"Cannot read {path}: {error}") from error
    if table.shape[1] != len(types) or table.isna().any(axis=None):
        line = table.isna().any(axis=1).argmax() + 1
        raise UserError(f"{path}, line {line}: expected {len(types)} values, separated by spaces.")
    return table


def read(root: str | None, edition: str) -> Dataset:
    top = existing_path(root, "dataset.root", f"the unpacked {edition.upper()}, from {PAGE}")
    meta = require(top, f"meta/{edition}_*.txt", page=PAGE).parent
    files = [
        meta / f"{edition}_{n}.txt"
        for n in ("name_5pts_score", "face_tid_mid", "template_pair_label")
    ]
    crops = meta.parent / "loose_crop"
    if absent := [path.name for path in (*files, crops) if not path.exists()]:
        raise missing(first_few(absent, 4), meta.parent, PAGE)
    points, members = _columns(files[0], str, *["f4"] * 11), _columns(files[1], str, "i8", "i8")
    if not points[0].equals(members[0]):
        raise UserError(
            f"{files[0]} and {files[1].name} do not list the same images in the same order."
        )
    if absent := sorted(set(points[0]) - set(os.listdir(crops))):
        raise missing(f"the crops {first_few(absent)}", crops, PAGE)

    number, ids = pd.factorize(members[1], sort=True)
    listed = _columns(files[2], "i4", "i4", "i1")
    a, b = (ids.get_indexer(listed[side]).astype(np.int32) for side in (0, 1))
    if (unknown := (a < 0) | (b < 0)).any():
        raise UserError(
            f"{files[2]}, line {unknown.argmax() + 1}: no image belongs to this template."
        )

    landmarks = points.iloc[:, 1:11].to_numpy()
    low, high = (pick(landmarks.reshape(-1, 5, 2), axis=1) for pick in (np.min, np.max))
    return Dataset(
        pd.DataFrame({"image": points[0], "template": members[1].astype(str)}),
        Folder(crops),
        pairs=pd.DataFrame({"a": a, "b": b, "mated": listed[2] > 0}),
        templates=pd.DataFrame({"template": number, "media": members[2], "weight": points[11]}),
        faces=np.column_stack([low, high + 1, points[11], landmarks]).astype(np.float32),
        aligner="landmarks",
        notes=[
            "Templates are pooled without mirror images, and take their lowest image's quality."
        ],
    )
