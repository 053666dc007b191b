"""Checks Swift's reasons on photographs with real faults.

FairFace's faults are model-labelled, as ``README.md`` describes. The masks of the data set MFR2 and
the profiles of the data set CFP are labelled by their publishers. A face without a reason counts as
wrong. A photograph in which the detector finds no face is counted apart.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from experiments.common import DATA
from experiments.swift.models import POOR_PERCENTILE, Model, assess, found_by_all
from experiments.swift.rows import Blocks, Row, share_row
from fiqa_lab.models.shared.grades import CLEAR, COLUMN_PREFIX

FAIRFACE = DATA / "data/fairface"
LABELS = Path(__file__).with_name("fairface_faults.csv")
#: The labels do not tell these two apart, so either reason is right for blur.
SAME_AS_BLUR = {"low_resolution": "blur"}
#: Each kind of fault that has a row, with the reason that it should get.
REASON_FOR_FAULT = {
    "Blur": "blur",
    "Darkness": "dark",
    "Sunglasses": "occlusion",
    "Another cover, such as a hand": "occlusion",
    "Pose": "pose",
    "Uneven light": "uneven_light",
    "Overexposure": "bright",
    "No colour": "no_colour",
    "Colour cast": "colour_cast",
    "Heavy filter": "filter",
    "Noise": "noise",
    "Compression": "compression",
}
HEADLINE_FAULTS = ("Blur", "Darkness", "Sunglasses")


def fairface_test() -> pd.DataFrame:
    """Returns FairFace's ``test`` images, with their ``path``, attributes and grades of faults.

    The few images that show no usable subject have no grades.
    """
    images = pd.read_csv(FAIRFACE / "images.csv").query("split == 'test'")
    images = images.merge(pd.read_csv(LABELS), on="image", how="left")
    return images.assign(path=[FAIRFACE / name for name in images["image"]])


def race_title(race: str) -> str:
    """Returns a label of race in words, such as ``East Asian`` for ``east_asian``."""
    return race.replace("_", " ").title().replace("Latino Hispanic", "Latino or Hispanic")


def _row_of_found(title: str, holds: pd.DataFrame, found: pd.Series, people: pd.Series) -> Row:
    """Returns a share of the images with a face, and says how many more of ``holds`` have none."""
    found = found.loc[holds.index]
    row = share_row(title, holds[found], people)
    if found.all():
        return row
    return replace(row, faces=f"{row.faces} (and {(~found).sum()} not found)")


def _has_clear_fault(images: pd.DataFrame, fault: str) -> pd.Series:
    """Returns whether each image clearly has a fault that is a key of ``REASON_FOR_FAULT``."""
    reason = REASON_FOR_FAULT[fault]
    is_clear = images[COLUMN_PREFIX + reason] >= CLEAR
    if reason != "occlusion":
        return is_clear
    wears_sunglasses = images["sunglasses"] >= CLEAR
    return wears_sunglasses if fault == "Sunglasses" else is_clear & ~wears_sunglasses


def _first_reason_blocks(images: pd.DataFrame, results: pd.DataFrame) -> Blocks:
    """Returns how often FairFace's faults get the right first reason, in two sets of faces.

    In ``only_fault``, the fault is a face's only clear one. In ``worst_fault``, it is clear and the
    labeller named it first.
    """
    first_reason = results["first_reason"].replace(SAME_AS_BLUR)
    found = found_by_all(results)
    has_one_fault = (images.filter(like=COLUMN_PREFIX) >= CLEAR).sum(axis=1) == 1
    blocks: Blocks = {"only_fault": [], "worst_fault": []}
    for fault, reason in REASON_FOR_FAULT.items():
        is_clear = _has_clear_fault(images, fault)
        populations = {"only_fault": has_one_fault, "worst_fault": images["worst"] == reason}
        for block, is_member in populations.items():
            given = first_reason[is_clear & is_member]
            row = _row_of_found(f"{fault}: `{reason}`", given == reason, found, images["image"])
            if block == "only_fault" and fault in HEADLINE_FAULTS:
                row = row.in_summary(f"First reason right: real {fault.lower()}")
            blocks[block].append(row)
            if reason == "uneven_light":
                title = f"{fault}: wrongly `pose`"
                blocks[block].append(_row_of_found(title, given == "pose", found, images["image"]))
    return blocks


def _coverage_rows(images: pd.DataFrame, results: pd.DataFrame) -> list[Row]:
    """Returns how often FairFace's poor faces lack a reason, and its faultless faces get one."""
    people = images["image"]
    found = found_by_all(results)
    has_reason = results["reasons"] != ""
    is_poor = results["percentile"] < POOR_PERCENTILE
    poor = f"below percentile {POOR_PERCENTILE}"
    rows = [
        _row_of_found(f"All faces: {poor}", is_poor, found, people),
        share_row(f"Faces {poor}: no reason", ~has_reason[found], people, is_poor).in_summary(
            f"FairFace's faces {poor} without a reason"
        ),
    ]
    is_faultless = (images.filter(like=COLUMN_PREFIX) == 0).all(axis=1)
    title = "Faces without any fault: a reason"
    rows.append(_row_of_found(title, has_reason[is_faultless], found, people))
    for race, of_race in has_reason[is_faultless].groupby(images["race"]):
        rows.append(_row_of_found(f"{title}, {race_title(str(race))}", of_race, found, people))
    return rows


def _published_label_row(
    models: Sequence[Model], title: str, dataset: str, condition: str, reason: str
) -> Row:
    """Returns how often ``reason`` comes first, for a data set's images that meet a condition."""
    folder = DATA / "data" / dataset
    images = pd.read_csv(folder / "images.csv").query(condition).reset_index()
    results = assess(models, [folder / name for name in images["image"]])
    is_right = results["first_reason"] == reason
    row = _row_of_found(f"{title}: `{reason}`", is_right, found_by_all(results), images["identity"])
    return row.in_summary(f"First reason right: {title}")


def measure(models: Sequence[Model]) -> Blocks:
    """Returns the tables of the reasons for real faults."""
    images = fairface_test()
    results = assess(models, images["path"].tolist())
    profiles = "split == 'test' and pose == 'profile'"
    return _first_reason_blocks(images, results) | {
        "masks_and_profiles": [
            _published_label_row(models, "MFR2's masks", "mfr2", "masked == 'yes'", "occlusion"),
            _published_label_row(models, "CFP's profiles", "cfp", profiles, "pose"),
        ],
        "coverage": _coverage_rows(images, results),
    }
