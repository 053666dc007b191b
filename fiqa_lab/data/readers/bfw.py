"""Balanced Faces in the Wild: ``<race>_<sex>s/<person>/<image>``, and its table of pairs."""

from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.core.media.folders import list_subfolders
from fiqa_lab.data.dataset import (
    Dataset,
    Folder,
    existing_path,
    locate,
    locate_near,
    missing,
    require,
)
from fiqa_lab.data.tables import read_table
from fiqa_lab.errors import first_few

PAGE = "https://github.com/visionjo/facerec-bias-bfw"
TABLE = "bfw*datatable.csv"
SUBGROUPS = [
    f"{r}_{s}" for r in ("asian", "black", "indian", "white") for s in ("females", "males")
]
LAYOUT = r"(?P<subgroup>(?P<race>\w+)_(?P<sex>\w+)s)/(?P<identity>[^/]+)/.+"


def read(root: str | None, path: str | None = None) -> Dataset:
    top = existing_path(root, "dataset.root", f"the unpacked BFW, from {PAGE}")
    # Only the uncropped edition can give each network the crop that it was trained on.
    edition = locate(top, "uncropped-face-samples") or top
    folder = require(edition, *SUBGROUPS, page=PAGE).parent
    if absent := [name for name in SUBGROUPS if not (folder / name).is_dir()]:
        raise missing(f"the subgroups {first_few(absent, 8)}", folder, PAGE)
    listing = list_subfolders(folder, SUBGROUPS)
    listing.keep_only(LAYOUT, "in no person's folder")
    names = pd.Series(listing.found, dtype=str)
    parts = names.str.extract(LAYOUT)
    images = parts.assign(image=names)
    ready = "none" if "cropped-aligned" in str(folder.resolve()) and edition == top else None
    dataset = Dataset(images[["image", *parts]], Folder(folder), aligner=ready, root=top)
    dataset.notes += listing.notes
    dataset.notes.append(
        "BFW is drawn from VGGFace2, so models trained on that have seen these people."
    )
    if ready:
        dataset.notes.append(
            "This edition is ready crops, so no network gets its authors' own crop."
        )
    # The ready crops unpack six levels below the table.
    table = locate_near(top, TABLE, 7)
    if path:
        table = existing_path(path, "dataset.path", "BFW's table of pairs")
    if table:
        dataset.pairs = _pairs(table, images["image"], folder, listing.notes, dataset.notes)
    else:
        dataset.notes.append(
            f"No {TABLE} was found, so there is no fold accuracy. Name it with dataset.path."
        )
    return dataset


def _pairs(
    path: Path, names: pd.Series, folder: Path, skipped: list[str], notes: list[str]
) -> pd.DataFrame:
    """BFW's table of pairs. An error quotes ``skipped``, and remarks are added to ``notes``."""
    table = read_table(path, ["fold", "p1", "p2", "label"])
    a, b = (pd.Index(names).get_indexer(table.paths(side)) for side in ("p1", "p2"))
    if absent := sorted({*table.paths("p1")[a < 0], *table.paths("p2")[b < 0]}):
        what = f"images that {path.name} names ({first_few(absent)})"
        raise missing(what, folder, PAGE, skipped)
    pairs = pd.DataFrame(
        {"a": a, "b": b, "mated": table.flags("label"), "fold": table.numbers("fold")}
    )
    repeated = pd.DataFrame(np.sort([a, b], axis=0).T).duplicated() | (a == b)
    if repeated.any():
        notes.append(
            f"{repeated.sum():,} rows of {path.name} repeat a pair or an image, and are left out."
        )
    return pairs[~repeated].reset_index(drop=True)
