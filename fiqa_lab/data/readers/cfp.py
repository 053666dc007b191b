"""Reads Celebrities in Frontal-Profile (CFP): ten frontal and four profile images of each person.

The layout is::

    Data/Images/001/frontal/01.jpg      001 is the person
    Data/Images/001/profile/01.jpg
    Protocol/Pair_list_F.txt            numbers the frontal images, in lines of "number path"
    Protocol/Pair_list_P.txt            numbers the profile images
    Protocol/Split/FP/01/same.txt       fold 1's pairs of one person, in lines of "number,number"
    Protocol/Split/FP/01/diff.txt       fold 1's pairs of two people

There are two *protocols*, or lists of pairs, each with ten folds for cross-validation. ``FP`` pairs
a frontal image with a profile, and ``FF`` pairs two frontal images.
"""

from pathlib import Path

import pandas as pd

from fiqa_lab.core.media.folders import list_subfolders
from fiqa_lab.data.dataset import Dataset, FolderReader, existing_path
from fiqa_lab.data.readers.shared import incomplete_error, require_below, split_by_fold
from fiqa_lab.data.tables import read_lines, split_words
from fiqa_lab.errors import UserError, first_few

PAGE = "http://www.cfpw.io"
#: An image's path. Each named group becomes a column of labels.
IMAGE_PATH = r"Data/Images/(?P<identity>\d+)/(?P<pose>frontal|profile)/[^/]+"


def read(root: str | None) -> Dataset:
    """Returns CFP's images and the pairs of both protocols.

    Each image is labelled by its ``pose``, frontal or profile, and by its ``split``. The split is
    ``test`` if the image's person appears in any pair of folds 5 to 10, and ``train`` otherwise.

    Args:
        root: The unpacked data set.

    Raises:
        UserError: If a list or a listed image is missing, or a list is malformed.
    """
    top = existing_path(root, "dataset.root", f"the unpacked CFP, from {PAGE}")
    protocol_folder = require_below(top, "Protocol/Pair_list_F.txt", page=PAGE).parent
    folder = protocol_folder.parent
    listing = list_subfolders(folder, ["Data/Images"])
    listing.keep_only(IMAGE_PATH, reason="in no person's frontal or profile folder")
    names = pd.Series(listing.images, dtype=str)
    images = names.str.extract(IMAGE_PATH)
    images.insert(0, "image", names)

    pairs = _read_protocols(protocol_folder)
    absent = sorted({*pairs["a"], *pairs["b"]} - set(names))
    if absent:
        what = f"images that its pairs name ({first_few(absent)})"
        raise incomplete_error(what, folder, PAGE, listing.notes)
    for side in ("a", "b"):  # Replace each path by its image's row number in ``images``.
        pairs[side] = pd.Index(names).get_indexer(pairs[side])
    images["split"] = split_by_fold(images["identity"], pairs)
    return Dataset(images, FolderReader(folder), pairs=pairs, root=folder, notes=listing.notes)


def _read_protocols(protocol_folder: Path) -> pd.DataFrame:
    """Returns a table with a row for each pair of both protocols.

    Its columns are ``a`` and ``b`` (the two images' paths), ``mated`` (whether they show the same
    person), ``fold`` and ``protocol``.
    """
    frontal = _read_image_numbers(protocol_folder / "Pair_list_F.txt")
    profile = _read_image_numbers(protocol_folder / "Pair_list_P.txt")
    rows = []
    for protocol, second_images in (("FP", profile), ("FF", frontal)):
        for fold_folder in sorted(protocol_folder.glob(f"Split/{protocol}/[0-9][0-9]")):
            for file_name, mated in (("same.txt", True), ("diff.txt", False)):
                for a, b in _read_pairs(fold_folder / file_name, frontal, second_images):
                    rows.append((a, b, mated, int(fold_folder.name), protocol.lower()))
    if not rows:
        raise incomplete_error("Split/FP and Split/FF", protocol_folder, PAGE)
    return pd.DataFrame(rows, columns=["a", "b", "mated", "fold", "protocol"])


def _read_image_numbers(path: Path) -> dict[str, str]:
    """Reads a list of images, and returns each image's path by the number that pairs use for it.

    The line ``7 ../Data/Images/001/frontal/07.jpg`` gives that path, without ``../``, under
    ``"7"``. The number need not be the line's position in the list.
    """
    rows = (line.replace("\\", "/").split(maxsplit=1) for _, line in read_lines(path))
    return {row[0]: row[-1].removeprefix("../") for row in rows}


def _read_pairs(
    path: Path, first_images: dict[str, str], second_images: dict[str, str]
) -> list[tuple[str, str]]:
    """Returns a file's pairs as paths, looking up each line's two numbers in the two mappings."""
    pairs = []
    for line_number, line in read_lines(path):
        numbers = split_words(line)
        if len(numbers) != 2 or numbers[0] not in first_images or numbers[1] not in second_images:
            raise UserError(
                f"{path}, line {line_number}: expected two numbers from the image lists."
            )
        pairs.append((first_images[numbers[0]], second_images[numbers[1]]))
    if not pairs:
        raise UserError(f"{path} is empty.")
    return pairs
