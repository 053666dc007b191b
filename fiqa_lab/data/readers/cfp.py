"""Celebrities in Frontal-Profile: ten frontal and four profile images of each person."""

from pathlib import Path

import pandas as pd

from fiqa_lab.core.media.folders import list_subfolders
from fiqa_lab.data.dataset import Dataset, Folder, existing_path, missing, require
from fiqa_lab.data.readers.lfw import split_by_fold
from fiqa_lab.data.tables import cells_of, read_lines
from fiqa_lab.errors import UserError, first_few

PAGE = "http://www.cfpw.io"
LAYOUT = r"Data/Images/(?P<identity>\d+)/(?P<pose>frontal|profile)/[^/]+"


def read(root: str | None) -> Dataset:
    top = existing_path(root, "dataset.root", f"the unpacked CFP, from {PAGE}")
    protocol = require(top, "Protocol/Pair_list_F.txt", page=PAGE).parent
    folder = protocol.parent
    listing = list_subfolders(folder, ["Data/Images"])
    listing.keep_only(LAYOUT, "in no person's frontal or profile folder")
    names = pd.Series(listing.found, dtype=str)
    labels = names.str.extract(LAYOUT)
    images = labels.assign(image=names)[["image", *labels]]

    paths = {pose: _numbered(protocol / f"Pair_list_{pose}.txt") for pose in "FP"}
    listed = [
        (*ends, name == "same", int(fold.name), kind.lower())
        for kind in ("FP", "FF")
        for fold in sorted(protocol.glob(f"Split/{kind}/[0-9][0-9]"))
        for name in ("same", "diff")
        for ends in _pairs(fold / f"{name}.txt", paths[kind[0]], paths[kind[1]])
    ]
    if not listed:
        raise missing("Split/FP and Split/FF", protocol, PAGE)
    pairs = pd.DataFrame(listed, columns=["a", "b", "mated", "fold", "protocol"])
    if absent := sorted({*pairs["a"], *pairs["b"]} - set(images["image"])):
        what = f"images that its pairs name ({first_few(absent)})"
        raise missing(what, folder, PAGE, listing.notes)
    for side in "ab":
        pairs[side] = pd.Index(images["image"]).get_indexer(pairs[side])
    images["split"] = split_by_fold(images["identity"], pairs)
    return Dataset(images, Folder(folder), pairs=pairs, root=folder, notes=listing.notes)


def _numbered(path: Path) -> dict[str, str]:
    """Each image by its number, which is no offset. The paths start from ``Protocol/``."""
    rows = (line.replace("\\", "/").split(None, 1) for _, line in read_lines(path))
    return {row[0]: row[-1].removeprefix("../") for row in rows}


def _pairs(path: Path, first: dict[str, str], second: dict[str, str]) -> list[tuple[str, str]]:
    found = []
    for number, line in read_lines(path):
        a, *rest = cells_of(line)
        if a not in first or len(rest) != 1 or rest[0] not in second:
            raise UserError(f"{path}, line {number}: expected two numbers from the image lists.")
        found.append((first[a], second[rest[0]]))
    if not found:
        raise UserError(f"{path} is empty.")
    return found
