"""Reads a data set that a CSV file describes, with one row for each image.

The layout is::

    image,identity,sex
    photos/1.jpg,ann,female
    photos/2.jpg,bo,male

``image`` is the path of the image's file, and ``identity`` names its person. Any further columns
are attributes, by which groups of people can be compared. FairFace's and CelebA's tables are read
as they are published.
"""

import re
import shlex
from pathlib import Path

import pandas as pd

from fiqa_lab.data.dataset import NO_IDENTITIES_NOTE, Dataset, FolderReader, existing_path
from fiqa_lab.data.label_tables import read_labels
from fiqa_lab.data.matching import normalize_label
from fiqa_lab.data.tables import NoHeader, TextTable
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
    try:
        table = read_labels(file, by_person=False)
    except NoHeader as error:
        raise UserError(f"{error}\n{log_hint(file)}") from error
    names = table.paths("image")
    if not any((folder / name).exists() for name in names):
        raise UserError(
            f"No image of {file} exists, such as {folder / names.iloc[0]}.\n"
            f"Set dataset.root to the folder that its paths start from.\n{log_hint(file)}"
        )
    notes = []
    if "identity" in table.cells:
        identities = table.text("identity")
    else:
        for name in table.cells:
            if re.search(IDENTITY_LOOKALIKE, name):
                raise UserError(f"{file} has no column identity. If '{name}' is that, rename it.")
        notes.append(f"{file.name} has no identity column, {NO_IDENTITIES_NOTE}")
        identities = names
    images = table.cells.assign(image=names, identity=identities)
    table.require_unique(images["image"], "image")
    refuse_respelt_identities(
        table, identities, "identity" if "identity" in table.cells else "image"
    )
    images = images.sort_values("image").reset_index(drop=True)
    return Dataset(images, FolderReader(folder), root=folder, notes=notes)


def log_hint(file: Path) -> str:
    """Returns advice for a user whose table has scores and labels, but no images to go with it."""
    path = shlex.quote(f"dataset.path={file}")
    labels = shlex.quote(f"dataset.attributes={file}")
    return (
        f"To audit logged scores, which needs no images, use: dataset=scores {path}\n"
        f"If the scores are in another file, use: dataset=scores dataset.path=SCORES {labels}\n"
        "Leave out scorer= and its settings then."
    )


def refuse_respelt_identities(table: TextTable, identities: pd.Series, column: str) -> None:
    """Refuses a table in which two identities differ only in letter case or spacing.

    Args:
        identities: Each row's person, indexed by line number.
        column: The column whose cell the error message quotes.
    """
    spellings = identities.drop_duplicates()
    table.refuse_rows(
        spellings.map(normalize_label).duplicated(),
        "differs from an earlier identity only in letter case or spacing: one person or two?",
        column,
    )
