"""Reads CelebA, a data set of celebrities' photographs with 40 attributes each.

Its labels come in three tables, which may lie anywhere below the root folder::

    list_attr_celeba.txt        the attributes, such as Male and Eyeglasses
    identity_CelebA.txt         each image's person
    list_eval_partition.txt     each image's split
    img_align_celeba/000001.jpg

Kaggle's copy has the first and the third as ``.csv`` files, and lacks the second.
"""

from fiqa_lab.data.dataset import Dataset, existing_path
from fiqa_lab.data.preparation import join_attributes
from fiqa_lab.data.readers import table
from fiqa_lab.data.readers.shared import find_below, require_below

PAGE = "https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html"


def read(root: str | None) -> Dataset:
    """Returns CelebA's images with their attributes, and any people and splits that it lists.

    Raises:
        UserError: If the images or the table of attributes cannot be found.
    """
    folder = existing_path(root, "dataset.root", "CelebA's folder")
    attributes = require_below(folder, "list_attr_celeba.*", page=PAGE)
    first_image = require_below(folder, "000001.jpg", page=PAGE)
    dataset = table.read(str(attributes), str(first_image.parent))
    for pattern in ("identity_[Cc]eleb[Aa].*", "list_eval_partition.*"):
        labels = find_below(folder, pattern)
        if labels:
            dataset = join_attributes(dataset, labels)
    return dataset
