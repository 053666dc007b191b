"""A CSV file with ``image``, ``identity`` and any attributes."""

from fiqa_lab.data.dataset import Dataset, Folder, existing_path
from fiqa_lab.data.keys import folded
from fiqa_lab.data.tables import read_table
from fiqa_lab.errors import UserError


def read(path: str | None, root: str | None = None) -> Dataset:
    file = existing_path(path, "dataset.path", "a CSV file with the columns image and identity")
    folder = existing_path(root, "dataset.root", "the images' folder") if root else file.parent
    table = read_table(file, ["image", "identity"])
    images = table.cells.assign(image=table.paths("image"), identity=table.text("identity"))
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
    return Dataset(images, Folder(folder), root=folder)
