"""Reads Balanced Faces in the Wild (BFW), which has equally many people of each race and sex.

The layout is::

    bfw-v0.1.5-datatable.csv        the pairs of images to compare
    uncropped-face-samples/         whole photographs; or bfw-cropped-aligned/, with cropped faces
        asian_females/              one of eight subgroups (four races, two sexes)
            n000009/                a person
                0010_01.jpg

In the table, ``p1`` and ``p2`` are two images' paths, ``label`` is 1 if they show one person (the
pair is *mated*), and ``fold`` is the pair's fold for cross-validation.
"""

from pathlib import Path

import pandas as pd

from fiqa_lab.core.media.folders import list_subfolders
from fiqa_lab.data.dataset import Dataset, FolderReader, existing_path
from fiqa_lab.data.readers.shared import (
    find_below,
    find_below_or_above,
    incomplete_error,
    redundant_pairs,
    require_below,
)
from fiqa_lab.data.tables import read_table
from fiqa_lab.errors import first_few

PAGE = "https://github.com/visionjo/facerec-bias-bfw"
PAIR_TABLE = "bfw*datatable.csv"
#: The table is also sought in this many folders above ``root``. In the download of cropped faces,
#: the images unpack six folders deeper than the table, and ``root`` may point down there.
PAIR_TABLE_LEVELS_ABOVE = 7
SUBGROUPS = [
    f"{race}_{sex}"
    for race in ("asian", "black", "indian", "white")
    for sex in ("females", "males")
]
#: An image's path. Each named group becomes a column of labels.
IMAGE_PATH = r"(?P<subgroup>(?P<race>\w+)_(?P<sex>\w+)s)/(?P<identity>[^/]+)/.+"


def read(root: str | None, path: str | None = None) -> Dataset:
    """Returns BFW's images, labelled by ``subgroup``, ``race`` and ``sex``, and any pairs.

    BFW comes in two editions: whole photographs, and faces that are cropped already. If both are
    there, the photographs are used, so that each face can be cropped as a network expects it.

    Args:
        root: The unpacked data set.
        path: The table of pairs. By default it is sought below and above ``root``, and if none is
            found, the data set has no list of pairs.

    Raises:
        UserError: If a subgroup or a listed image is missing, or the table is malformed.
    """
    top = existing_path(root, "dataset.root", f"the unpacked BFW, from {PAGE}")
    uncropped = find_below(top, "uncropped-face-samples")
    folder = require_below(uncropped or top, *SUBGROUPS, page=PAGE).parent  # holds the subgroups
    absent = [name for name in SUBGROUPS if not (folder / name).is_dir()]
    if absent:
        raise incomplete_error(f"the subgroups {first_few(absent, len(SUBGROUPS))}", folder, PAGE)
    listing = list_subfolders(folder, SUBGROUPS)
    listing.keep_only(IMAGE_PATH, reason="in no person's folder")  # why the other files are skipped
    names = pd.Series(listing.images, dtype=str)
    images = names.str.extract(IMAGE_PATH)
    images.insert(0, "image", names)

    notes = [
        *listing.notes,
        "BFW is drawn from VGGFace2, so models trained on that have seen these people.",
    ]
    is_cropped = not uncropped and "cropped-aligned" in str(folder.resolve())
    if is_cropped:
        notes.append("This edition is ready crops, so no network gets its authors' own crop.")

    table_path = find_below_or_above(top, PAIR_TABLE, PAIR_TABLE_LEVELS_ABOVE)
    if path:
        table_path = existing_path(path, "dataset.path", "BFW's table of pairs")
    pairs = None
    if table_path:
        pairs = _read_pairs(table_path, names, folder, listing.notes)
        redundant = redundant_pairs(pairs["a"].to_numpy(), pairs["b"].to_numpy())
        if redundant.any():
            notes.append(
                f"{redundant.sum():,} rows of {table_path.name} repeat a pair or an image, and are "
                "left out."
            )
        pairs = pairs[~redundant].reset_index(drop=True)
    else:
        notes.append(
            f"No {PAIR_TABLE} was found, so there is no fold accuracy. Name it with dataset.path."
        )
    # The aligner finds and crops faces. The one named "none" takes each image as the crop, whereas
    # None means that this data set does not ask for any particular aligner.
    aligner = "none" if is_cropped else None
    return Dataset(images, FolderReader(folder), pairs, aligner=aligner, notes=notes, root=top)


def _read_pairs(path: Path, names: pd.Series, folder: Path, skip_notes: list[str]) -> pd.DataFrame:
    """Returns the table of pairs, with each image as its row number in ``names``.

    ``folder`` and ``skip_notes`` (remarks on files that were skipped) serve only for the error
    message, if the table names an image that is not in ``names``.
    """
    table = read_table(path, ["fold", "p1", "p2", "label"])
    first_paths = table.paths("p1")
    second_paths = table.paths("p2")
    name_index = pd.Index(names)
    a = name_index.get_indexer(first_paths)
    b = name_index.get_indexer(second_paths)
    absent = sorted({*first_paths[a < 0], *second_paths[b < 0]})
    if absent:
        what = f"images that {path.name} names ({first_few(absent)})"
        raise incomplete_error(what, folder, PAGE, skip_notes)
    return pd.DataFrame(
        {"a": a, "b": b, "mated": table.flags("label"), "fold": table.numbers("fold")}
    )
