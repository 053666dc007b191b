"""A CSV file with ``image``, ``identity`` and any attributes."""

import re

from fiqa_lab.data.dataset import Dataset, Folder, existing_path
from fiqa_lab.data.keys import folded
from fiqa_lab.data.tables import read_table
from fiqa_lab.errors import UserError

PERSON = r"person|subject|ident|user|^(id|name|label|class|who)$|[_ ]id$"


def read(path: str | None, root: str | None = None) -> Dataset:
    file = existing_path(path, "dataset.path", "a CSV file with the columns image and identity")
    folder = existing_path(root, "dataset.root", "the images' folder") if root else file.parent
    table, notes = read_table(file, ["image", "identity"], ["image"]), []
    if "identity" not in table.cells:
        if like := [name for name in table.cells if re.search(PERSON, name)]:
            raise UserError(f"{file} has no column identity. If '{like[0]}' is that, rename it.")
        notes.append(f"{file.name} has no identity column, so each image is taken as one person.")
    people = table.paths("image") if notes else table.text("identity")
    images = table.cells.assign(image=table.paths("image"), identity=people)
    table.unique(images["image"], "image")
    spelling = images["identity"].groupby(images["identity"].map(folded)).transform("first")
    table.fail(
        images["identity"] != spelling,
        "differs from an earlier identity only in letter case or spacing: one person or two?",
        "identity",
    )
    if not any((folder / name).exists() for name in images["image"]):
        raise UserError(
            f"No image of {file} exists, such as {folder / images['image'].iloc[0]}.\n"
            "Set dataset.root to the folder that its paths start from."
        )
    images = images.sort_values("image").reset_index(drop=True)
    return Dataset(images, Folder(folder), root=folder, notes=notes)
