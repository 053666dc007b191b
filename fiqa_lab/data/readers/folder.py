"""Reads a data set that has one folder for each person.

The layout is::

    root/
        ann/                the folder's name is the person's name (their "identity")
            1.jpg
            holiday/2.jpg   images may lie at any depth within it
        bo/
            1.jpg
"""

from pathlib import Path

import pandas as pd

from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.data.dataset import (
    NO_IDENTITIES_NOTE,
    USUAL_READING,
    Dataset,
    FolderReader,
    ReadOptions,
    existing_path,
)
from fiqa_lab.data.matching import SPLIT_FOLDERS
from fiqa_lab.data.readers.shared import PAIR_LIST_HINT
from fiqa_lab.errors import UserError, first_few


def read(root: str | None, read_options: ReadOptions = USUAL_READING) -> Dataset:
    """Returns the images below ``root``, each labelled with the name of its person's folder.

    If the command needs no identities, any folder of images will do. The data set then has
    identities only if the folder is laid out by person, and otherwise a note that says why not.

    Raises:
        UserError: If identities are needed, and the folder is not laid out by person.
    """
    folder = existing_path(root, "dataset.root", "a folder that holds one folder per person")
    listing = list_folder(folder)
    images = pd.DataFrame({"image": listing.images})
    notes = list(listing.notes)
    try:
        images["identity"] = _identities(folder, listing.images)
    except UserError as error:
        if read_options.needs_identities:
            raise
        cause, _, _ = str(error).partition("\n")  # The later lines give advice.
        notes.append(f"{cause} It is not laid out by person, {NO_IDENTITIES_NOTE}")
    return Dataset(images, FolderReader(folder), root=folder, notes=notes)


def _identities(folder: Path, names: list[str]) -> list[str]:
    """Returns each image's person, which is the first folder in its name.

    Raises:
        UserError: If an image lies directly in ``folder``, all images lie in one folder, or the
            folders are splits such as ``train`` and ``val``.
    """
    without_person = [name for name in names if "/" not in name]
    if without_person:
        raise UserError(
            f"{folder} holds images outside any person's folder: {first_few(without_person)}.\n"
            "Move each into its person's folder, or list the images with dataset=table."
            + PAIR_LIST_HINT
        )
    identities = [name.split("/")[0] for name in names]
    folders = list(dict.fromkeys(identities))
    if len(folders) == 1:
        raise UserError(
            f"All images of {folder} lie in one folder, '{folders[0]}', which would "
            "make them one person.\nPoint dataset.root at the folder of the people's folders."
            + PAIR_LIST_HINT
        )
    if all(name.lower() in SPLIT_FOLDERS for name in folders):
        raise UserError(
            f"The folders in {folder} are splits, not people: {first_few(folders)}.\n"
            "Point dataset.root at the folder of the people's folders. If there is none, as in "
            "FairFace, give a table of the images: dataset=table dataset.path=FILE."
        )
    return identities
