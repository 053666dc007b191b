"""Reads a data set that a CSV file describes, with one row for each image.

The layout is::

    image,identity,sex
    photos/1.jpg,ann,female
    photos/2.jpg,bo,male

``image`` is the path of the image's file, and ``identity`` names its person. Any further columns
are attributes, by which groups of people can be compared.
"""

import re

from fiqa_lab.data.dataset import Dataset, FolderReader, existing_path
from fiqa_lab.data.matching import normalize_label
from fiqa_lab.data.tables import read_table
from fiqa_lab.errors import UserError

#: A column with a name like this was probably meant to be ``identity``.
IDENTITY_LOOKALIKE = r"person|subject|ident|user|^(id|name|label|class|who)$|[_ ]id$"


def read(path: str | None, root: str | None = None) -> Dataset:
    """Returns the table's images, sorted by path, with all of its columns.

    Without an ``identity`` column, each image is taken to show a different person.

    Args:
        path: The CSV file.
        root: The folder from which its paths start. By default, it is the file's own folder.

    Raises:
        UserError: If the table is malformed, lists an image twice, spells an identity in two ways,
            or seems to have misnamed its identity column. Also if none of its images exists.
    """
    file = existing_path(path, "dataset.path", "a CSV file with the columns image and identity")
    folder = existing_path(root, "dataset.root", "the images' folder") if root else file.parent
    # The header must have either both columns, or at least ``image``.
    table = read_table(file, ["image", "identity"], ["image"])
    notes = []
    if "identity" in table.cells:
        identities = table.text("identity")
    else:
        for name in table.cells:
            if re.search(IDENTITY_LOOKALIKE, name):
                raise UserError(f"{file} has no column identity. If '{name}' is that, rename it.")
        notes.append(f"{file.name} has no identity column, so each image is taken as one person.")
        identities = table.paths("image")
    images = table.cells.assign(image=table.paths("image"), identity=identities)
    table.require_unique(images["image"], "image")
    first_spelling = identities.groupby(identities.map(normalize_label)).transform("first")
    table.refuse_rows(
        identities != first_spelling,
        "differs from an earlier identity only in letter case or spacing: one person or two?",
        "identity",
    )
    if not any((folder / name).exists() for name in images["image"]):
        raise UserError(
            f"No image of {file} exists, such as {folder / images['image'].iloc[0]}.\n"
            "Set dataset.root to the folder that its paths start from."
        )
    images = images.sort_values("image").reset_index(drop=True)
    return Dataset(images, FolderReader(folder), root=folder, notes=notes)
