"""One folder per person."""

import pandas as pd

from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.data.dataset import WITH_PAIR_LIST, Dataset, Folder, existing_path
from fiqa_lab.errors import UserError, first_few


def read(root: str | None) -> Dataset:
    folder = existing_path(root, "dataset.root", "a folder that holds one folder per person")
    listing = list_folder(folder)
    names = listing.found
    if loose := [name for name in names if "/" not in name]:
        raise UserError(
            f"{folder} holds images outside any person's folder: {first_few(loose)}.\n"
            "Move each into its person's folder, or list the images with dataset=table."
            + WITH_PAIR_LIST
        )
    images = pd.DataFrame({"image": names, "identity": [name.split("/")[0] for name in names]})
    if images["identity"].nunique() == 1:
        raise UserError(
            f"All images of {folder} lie in one folder, '{images['identity'][0]}', which would "
            "make them one person.\nPoint dataset.root at the folder of the people's folders."
            + WITH_PAIR_LIST
        )
    return Dataset(images, Folder(folder), root=folder, notes=listing.notes)
