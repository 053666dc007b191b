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
from fiqa_lab.data.readers.shared import PAIR_LIST_HINT
from fiqa_lab.errors import UserError, first_few


def read(root: str | None) -> Dataset:
    """Returns the images below ``root``, each labelled with the name of its person's folder.

    Raises:
        UserError: If an image lies directly in ``root``, or all images lie in one folder.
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
    return Dataset(images, FolderReader(folder), root=folder, notes=listing.notes)
