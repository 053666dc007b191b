"""Reads SCFace: images from surveillance cameras at three distances, and a mugshot of each person.

The layout is::

    features.txt                                            each person's sex; optional
    mugshot_frontal_cropped_all/001_frontal.JPG             001 is the person
    surveillance_cameras_distance_1/cam_2/001_cam2_1.jpg    camera 2, at distance 1
    surveillance_cameras_distance_2/
    surveillance_cameras_distance_3/

Only cameras 1 to 5 are used. Cameras 6 and 7 lie in the same folders, but are infrared.
"""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from fiqa_lab.core.media.folders import list_subfolders
from fiqa_lab.data.dataset import Dataset, FolderReader, existing_path
from fiqa_lab.data.readers.shared import find_below, incomplete_error, require_below
from fiqa_lab.data.tables import read_lines
from fiqa_lab.errors import first_few

PAGE = "https://www.scface.org"
MUGSHOT_FOLDER = "mugshot_frontal_cropped_all"
#: The label of each distance, by its number in the files' names. Number 1 is the farthest.
DISTANCES = {1: "4.2m", 2: "2.6m", 3: "1.0m"}
#: A regular expression for a mugshot's path. It captures the person's number.
MUGSHOT_PATH = rf"{MUGSHOT_FOLDER}/(\d{{3}})_frontal.*"
#: The same for a surveillance image's path. It captures the person, the camera and the distance.
SURVEILLANCE_PATH = r"surveillance.*(\d{3})_(?i:cam)([1-5])_([1-3])\.(?i:jpe?g)"
#: ``features.txt`` starts with this many lines of explanation, which are skipped.
FEATURES_PREAMBLE_LINES = 10
#: What the codes for sex in ``features.txt`` mean.
SEX_CODES = {"0": "male", "1": "female"}


def read(root: str | None) -> Dataset:
    """Returns SCFace's images, labelled by ``distance``, ``camera`` and, if it is known, ``sex``.

    The mugshots are the *gallery*, the reference images: every surveillance image is paired with
    every mugshot. A pair is ``mated`` if it shows one person. Mugshots have empty labels for the
    distance and the camera.

    Args:
        root: The unpacked data set.

    Raises:
        UserError: If a folder is missing, or somebody has no mugshot.
    """
    top = existing_path(root, "dataset.root", f"the unpacked SCFace, from {PAGE}")
    # The layout may start in a subfolder of ``top``, so it is found by its folder of mugshots.
    folder = require_below(top, MUGSHOT_FOLDER, page=PAGE).parent
    distance_folders = [f"surveillance_cameras_distance_{number}" for number in DISTANCES]
    absent = [name for name in distance_folders if not (folder / name).is_dir()]
    if absent:
        raise incomplete_error(first_few(absent), folder, PAGE)

    listing = list_subfolders(folder, [MUGSHOT_FOLDER, *distance_folders])
    listing.keep_only(
        pattern=f"{MUGSHOT_PATH}|{SURVEILLANCE_PATH}",
        reason="neither frontal mugshots nor from cameras 1 to 5",  # why the others are skipped
    )
    rows = [(name, *_labels_in_path(name)) for name in listing.images]
    images = pd.DataFrame(rows, columns=["image", "identity", "distance", "camera"])
    gallery = (images["camera"] == "").to_numpy()
    without_mugshot = sorted(set(images["identity"]) - set(images["identity"][gallery]))
    if without_mugshot:
        what = f"the mugshots of subjects {first_few(without_mugshot)}"
        raise incomplete_error(what, folder / MUGSHOT_FOLDER, PAGE, listing.notes)

    features_file = find_below(folder, "features.txt", depth=0)
    if features_file:
        images["sex"] = images["identity"].map(_read_sexes(features_file)).fillna("")

    # Pair every mugshot (a) with every surveillance image (b), by their row numbers in ``images``.
    mugshot_grid, surveillance_grid = np.meshgrid(np.flatnonzero(gallery), np.flatnonzero(~gallery))
    a = mugshot_grid.ravel()
    b = surveillance_grid.ravel()
    identities = images["identity"].to_numpy()
    pairs = pd.DataFrame({"a": a, "b": b, "mated": identities[a] == identities[b]})
    return Dataset(
        images, FolderReader(folder), pairs=pairs, gallery=gallery, root=top, notes=listing.notes
    )


def _labels_in_path(name: str) -> tuple[str, ...]:
    """Returns an image's identity, distance and camera. A mugshot has "" for the last two."""
    mugshot = re.fullmatch(MUGSHOT_PATH, name)
    if mugshot:
        return mugshot[1], "", ""
    surveillance = re.fullmatch(SURVEILLANCE_PATH, name)
    assert surveillance  # all other files were skipped
    identity, camera, distance = surveillance.groups()
    return identity, DISTANCES[int(distance)], camera


def _read_sexes(path: Path) -> dict[str, str]:
    """Returns each identity's sex, from lines that start with a number, a birth date and a code."""
    sexes = {}
    for line_number, line in read_lines(path):
        words = line.split()
        if line_number > FEATURES_PREAMBLE_LINES and len(words) >= 3:
            sexes[words[0].zfill(3)] = SEX_CODES.get(words[2], "")
    return sexes
