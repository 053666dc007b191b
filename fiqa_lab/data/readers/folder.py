"""Reads a data set that has one folder for each person.

The layout is::

    root/
        ann/                the folder's name is the person's name (their "identity")
            1.jpg
            holiday/2.jpg   images may lie at any depth within it
        bo/
            1.jpg
"""

import pandas as pd

from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.data.dataset import Dataset, FolderReader, existing_path
from fiqa_lab.data.matching import SPLIT_FOLDERS
from fiqa_lab.data.readers.shared import PAIR_LIST_HINT
from fiqa_lab.errors import UserError, first_few


def read(root: str | None) -> Dataset:
    """Returns the images below ``root``, each labelled with the name of its person's folder.

    Raises:
        UserError: If an image lies directly in ``root``, all images lie in one folder, or the
            folders are splits such as ``train`` and ``val``.
    """
    folder = existing_path(root, "dataset.root", "a folder that holds one folder per person")
    listing = list_folder(folder)
    names = listing.images
    without_person = [name for name in names if "/" not in name]
    if without_person:
        raise UserError(
            f"{folder} holds images outside any person's folder: {first_few(without_person)}.\n"
            "Move each into its person's folder, or list the images with dataset=table."
            + PAIR_LIST_HINT
        )
    images = pd.DataFrame({"image": names, "identity": [name.split("/")[0] for name in names]})
    if images["identity"].nunique() == 1:
        raise UserError(
            f"All images of {folder} lie in one folder, '{images['identity'][0]}', which would "
            "make them one person.\nPoint dataset.root at the folder of the people's folders."
            + PAIR_LIST_HINT
        )
    folders = images["identity"].unique()
    if all(name.lower() in SPLIT_FOLDERS for name in folders):
        raise UserError(
            f"The folders in {folder} are splits, not people: {first_few(folders)}.\n"
            "Point dataset.root at the folder of the people's folders. If there is none, as in "
            "FairFace, give a table of the images: dataset=table dataset.path=FILE."
        )
    return Dataset(images, FolderReader(folder), root=folder, notes=listing.notes)
