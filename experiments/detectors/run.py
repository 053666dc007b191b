"""Every detector's failures and speed: python -m experiments.detectors.run"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from experiments.common import DATA, fill, markdown
from fiqa_lab import Assessor
from fiqa_lab.core.media.images import decode

PAGE = Path(__file__).parents[2] / "docs/faces.md"
DETECTORS = "mtcnn", "yunet", "retinaface", "scrfd", "centerface"


def read(folder, names):
    return [decode((DATA / "data" / folder / name).read_bytes()) for name in names]


def subjects(detectors, photos):
    """Each detector's face in each photograph, and its processor time, taking turns."""
    found, seconds = {name: [] for name in detectors}, dict.fromkeys(detectors, 0.0)
    for photo in photos:
        for name, detector in detectors.items():
            start = time.process_time()
            found[name].append(next(iter(detector([photo])[0]), None))
            seconds[name] += time.process_time() - start
    return found, {name: f"{1000 * total / len(photos):.1f}" for name, total in seconds.items()}


def share(marks):
    test = binomtest(int(np.sum(marks)), len(marks))
    return f"{test.statistic:.1%} (to {test.proportion_ci().high:.1%})" if test.k else "0"


def main():
    detectors = {name: Assessor.load(aligner=name).aligner.detector for name in DETECTORS}
    cfp = pd.read_csv(DATA / "data/cfp/images.csv").query("split == 'test' and pose == 'profile'")
    frll = pd.read_csv(DATA / "data/frll/images.csv")
    people = pd.read_csv(DATA / "data/lfw/identities.csv").query("split == 'test'")["identity"]
    lfw = read("lfw/images", [f"{name}/{name}_0001.jpg" for name in people[:900:6]])
    rows = []

    def report(what, count, cells):
        rows.append([what, f"{count:,}", *(cells[name] for name in DETECTORS)])

    profiles, slow = subjects(detectors, read("cfp", cfp["image"]))
    missed = {name: [face is None for face in faces] for name, faces in profiles.items()}
    report("No face: CFP's profiles", len(cfp), {n: share(marks) for n, marks in missed.items()})
    studio, _ = subjects(detectors, read("frll", frll["image"]))
    missed = pd.DataFrame(
        {name: [face is None for face in faces] for name, faces in studio.items()}
    )
    view = frll["view"].str.replace("left_|right_", "", regex=True)
    race = frll["race"].where(frll.groupby("race")["identity"].transform("nunique") > 4, "other")
    for column in (view, frll["sex"], race):
        for group, marks in missed.groupby(column):
            report(f"No face: FRLL, {group.replace('_', ' ')}", len(marks), marks.apply(share))

    upright, quick = subjects(detectors, lfw)
    all_upright = {name: profiles[name] + studio[name] + upright[name] for name in DETECTORS}
    wrong = {n: share([bool(f and f.quarters) for f in faces]) for n, faces in all_upright.items()}
    report("Upright, but called turned", len(cfp) + len(frll) + len(lfw), wrong)
    turns = [1 + number % 3 for number in range(len(lfw))]
    turned, _ = subjects(
        detectors, [np.rot90(x, -k).copy() for x, k in zip(lfw, turns, strict=True)]
    )
    unnoticed = {
        name: share([not face or face.quarters != k for face, k in zip(faces, turns, strict=True)])
        for name, faces in turned.items()
    }
    report("LFW turned, and not righted", len(lfw), unnoticed)
    report("ms: LFW, 250 pixels", len(lfw), quick)
    report("ms: CFP's profiles", len(cfp), slow)
    table = pd.DataFrame(rows, columns=["", "Images", *(f"`{name}`" for name in DETECTORS)])
    fill(PAGE, failures=markdown(table))


if __name__ == "__main__":
    main()
