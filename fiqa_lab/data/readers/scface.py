"""SCFace: five visible-light cameras at three distances, matched against frontal mugshots."""

import re

import numpy as np
import pandas as pd

from fiqa_lab.core.media.folders import list_subfolders
from fiqa_lab.data.dataset import Dataset, Folder, existing_path, locate, missing, require
from fiqa_lab.data.tables import read_lines
from fiqa_lab.errors import first_few

PAGE = "https://www.scface.org"
MUGSHOTS = "mugshot_frontal_cropped_all"
DISTANCES = {1: "4.2m", 2: "2.6m", 3: "1.0m"}  # folder 1 is the farthest
MUGSHOT = rf"{MUGSHOTS}/(\d{{3}})_frontal.*"
# Cameras 6 and 7 lie in the same folders, but are infrared.
PROBE = r"surveillance.*(\d{3})_(?i:cam)([1-5])_([1-3])\.(?i:jpe?g)"


def read(root: str | None) -> Dataset:
    top = existing_path(root, "dataset.root", f"the unpacked SCFace, from {PAGE}")
    folder = require(top, MUGSHOTS, page=PAGE).parent
    places = [f"surveillance_cameras_distance_{number}" for number in DISTANCES]
    if absent := [place for place in places if not (folder / place).is_dir()]:
        raise missing(first_few(absent), folder, PAGE)

    listing = list_subfolders(folder, [MUGSHOTS, *places])
    listing.keep_only(f"{MUGSHOT}|{PROBE}", "neither frontal mugshots nor from cameras 1 to 5")
    rows = []
    for name in listing.found:
        if mugshot := re.fullmatch(MUGSHOT, name):
            rows.append((name, mugshot[1], "", ""))
        elif probe := re.fullmatch(PROBE, name):
            rows.append((name, probe[1], DISTANCES[int(probe[3])], probe[2]))
    images = pd.DataFrame(rows, columns=["image", "identity", "distance", "camera"])
    gallery = (images["camera"] == "").to_numpy()
    if strangers := sorted(set(images["identity"]) - set(images["identity"][gallery])):
        what = f"the mugshots of subjects {first_few(strangers)}"
        raise missing(what, folder / MUGSHOTS, PAGE, listing.notes)

    if features := locate(folder, "features.txt", depth=0):
        words = (line.split() for number, line in read_lines(features) if number > 10)
        sexes = {
            w[0].zfill(3): {"0": "male", "1": "female"}.get(w[2], "") for w in words if len(w) > 2
        }
        images["sex"] = images["identity"].map(sexes).fillna("")
    a, b = (rows.ravel() for rows in np.meshgrid(np.flatnonzero(gallery), np.flatnonzero(~gallery)))
    who = images["identity"].to_numpy()
    pairs = pd.DataFrame({"a": a, "b": b, "mated": who[a] == who[b]})
    return Dataset(
        images, Folder(folder), pairs=pairs, gallery=gallery, root=top, notes=listing.notes
    )
