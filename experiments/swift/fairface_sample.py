"""Makes our sample of the data set FairFace, with its split, from the publisher's files.

Run it as ``python -m experiments.swift.fairface_sample FAIRFACE DATA/data/fairface``. The folder
``FAIRFACE`` holds ``fairface_label_train.csv``, and the 224-pixel crops in ``train/``.
"""

import argparse
import shutil
import sys
from pathlib import Path

import pandas as pd

SPLIT = Path(__file__).with_name("fairface_split.csv")
#: How many of the sample's images each combination of race and sex has in each split.
GROUP_SIZES = {"train": 280, "test": 140}


def write_sample(fairface: Path, target: Path) -> None:
    """Copies the sample's images into ``target``, and lists their labels in ``images.csv``.

    It ends the program if the labels show that the files are numbered in another way than ours.
    """
    sample = pd.read_csv(SPLIT)
    files = sample["image"].str.replace("images/", "train/")
    published = pd.read_csv(fairface / "fairface_label_train.csv").set_index("file").reindex(files)
    table = sample.assign(
        sex=published["gender"].str.lower().array,
        race=published["race"].str.lower().str.replace(" ", "_").array,
        age=published["age"].replace("more than 70", "70+").array,
    )
    sizes = table.groupby(["race", "sex", "split"])["image"].transform("size")
    if (sizes != table["split"].map(GROUP_SIZES)).any():
        sys.exit(
            f"The labels in {fairface} do not give our sample's equal groups, so its images are "
            "not numbered as ours were. Our split and our labels of faults do not apply to them."
        )
    (target / "images").mkdir(parents=True, exist_ok=True)
    for file, image in zip(files, table["image"], strict=True):
        shutil.copyfile(fairface / file, target / image)
    table[["image", "sex", "race", "age", "split"]].to_csv(target / "images.csv", index=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fairface", type=Path)
    parser.add_argument("target", type=Path)
    write_sample(**vars(parser.parse_args()))
