"""Measures how often ``score calibration=`` reports drift, and fills in ``docs/scoring.md``.

Drift is a change between the images that a quality threshold was chosen on and a new batch. Each
draw divides a data set's ``train`` people in two, calibrates on some of one half, and compares a
batch from the other. Any drift that it finds there is a false alarm. Run this as::

    FIQA_LAB_TEST_DATA=DATA python -m experiments.drift.run
"""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter

import fiqa_lab
from experiments.common import DATA, RUNS, fill_blocks, markdown_table
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.calibration import NO_ALIGNER, Baseline, Calibration, reference_set
from fiqa_lab.data.likely_people import likely_people
from fiqa_lab.metrics.drift import effective_size
from fiqa_lab.metrics.targets import discard_threshold
from fiqa_lab.report.drift import DriftMonitor

DOCS = Path(__file__).parents[2] / "docs"
SCORER = "swift_v2"
NULL_DRAWS = 500
CHANGED_DRAWS = 100
ALL = 10**6  # a number of images that takes a whole half
DEGRADED_PEOPLE = 600

#: Gives a batch's rows other paths, and perhaps another order.
Renaming = Callable[[pd.DataFrame], pd.DataFrame]


def scored(name: str, photos: pd.DataFrame, images: Iterable[object] | None = None) -> pd.DataFrame:
    """Returns the photographs' ``image`` and ``person`` with their ``status`` and ``score``.

    The table is kept in ``runs/drift``. ``images`` are scored in place of the files, if given.
    """
    path = RUNS / "drift" / f"{name}.csv"
    if not path.exists():
        results = fiqa_lab.score(list(photos["image"] if images is None else images), scorer=SCORER)
        path.parent.mkdir(parents=True, exist_ok=True)
        photos.reset_index(drop=True).join(results[["status", "score"]]).to_csv(path, index=False)
    return pd.read_csv(path)


def some_people(table: pd.DataFrame, people: np.ndarray, images: int) -> pd.DataFrame:
    """Returns all the images of as many of the first ``people`` as it takes to reach ``images``."""
    sizes = table["person"].value_counts()[people[:images]]
    return table[table["person"].isin(people[: np.searchsorted(sizes.cumsum(), images) + 1])]


def finds_drift(calibrated_on: pd.DataFrame, batch: pd.DataFrame) -> bool:
    """Returns whether a batch has drifted, for a threshold that rejects 10% of the other images."""
    scores = calibrated_on["score"].to_numpy()
    threshold = discard_threshold(scores, 0.1)
    people = likely_people(calibrated_on["image"])
    size = effective_size(scores, threshold, people, np.nanvar(scores))
    baseline = Baseline(np.mean(~(scores >= threshold)), np.isnan(scores).mean(), size)
    reference = reference_set("the calibration's images", scores)
    calibration = Calibration(
        threshold, NO_ALIGNER, NO_ALIGNER, None, {}, None, [], reference, baseline=baseline
    )
    monitor = DriftMonitor(calibration, SimpleNamespace(seed=0, best=False, faces="central"))
    results = (
        Assessment(image, status, None if np.isnan(score) else score)
        for image, status, score in batch[["image", "status", "score"]].to_numpy()
    )
    list(monitor.watch(map(calibration.decide, results)))
    return monitor.message().has_drifted


def in_day_folders(batch: pd.DataFrame, keeps_names: bool) -> pd.DataFrame:
    """Returns the batch shuffled over seven folders that are named by date."""
    batch = batch.sample(frac=1, random_state=0)
    names = [
        Path(path).name if keeps_names else f"{n}.jpg" for n, path in enumerate(batch["image"])
    ]
    days = 1 + 7 * np.arange(len(batch)) // len(batch)
    return batch.assign(image=[f"2027-01-0{d}/{name}" for d, name in zip(days, names, strict=True)])


def false_alarms(table: pd.DataFrame, before: int, now: int, renaming: Renaming | None) -> str:
    """Returns the share of draws with drift, between about ``before`` and ``now`` images."""
    rng = np.random.default_rng(0)
    alarms = []
    for _ in range(NULL_DRAWS):
        first, second = np.array_split(rng.permutation(table["person"].unique()), 2)
        batch = some_people(table, second, now)
        batch = renaming(batch) if renaming else batch
        alarms.append(finds_drift(some_people(table, first, before), batch))
    return f"{np.mean(alarms):.1%}"


def changes_found(lfw: pd.DataFrame, changed: pd.DataFrame, now: int) -> str:
    """Returns the share of draws with drift, between 500 of LFW's images and ``now`` others."""
    rng = np.random.default_rng(0)
    alarms = []
    for _ in range(CHANGED_DRAWS):
        batch = some_people(changed, rng.permutation(changed["person"].unique()), now)
        others = lfw["person"][~lfw["person"].isin(batch["person"])].unique()
        alarms.append(finds_drift(some_people(lfw, rng.permutation(others), 500), batch))
    return f"{np.mean(alarms):.0%}"


def main() -> None:
    """Scores the photographs, unless that was done before, and writes the two tables."""
    people = pd.read_csv(DATA / "data/lfw/identities.csv").query("split == 'train'")["identity"]
    folders = [DATA / "data/lfw/images" / name for name in people]
    rows = [(str(path), path.parent.name) for each in folders for path in sorted(each.iterdir())]
    lfw_photos = pd.DataFrame(rows, columns=["image", "person"])
    names = pd.read_csv(DATA / "data/fairface/images.csv").query("split == 'train'")["image"]
    lfw = scored("lfw", lfw_photos)
    paths = f"{DATA}/data/fairface/" + names
    fairface = scored("fairface", pd.DataFrame({"image": paths, "person": names}))

    week = "Calibrated on 500, batch of 280 in seven folders named by date"
    settings = {
        "One half against the other": (ALL, ALL, None),
        "Calibrated on 500 images, batch of 100": (500, 100, None),
        "Calibrated on 500, batch of 30": (500, 30, None),
        "Calibrated on 100, the other half as the batch": (100, ALL, None),
        week: (500, 280, partial(in_day_folders, keeps_names=True)),
        "The same, with files that name nobody": (
            500,
            280,
            partial(in_day_folders, keeps_names=False),
        ),
    }
    null_rows = []
    for name, setting in settings.items():
        null_rows.append([name, false_alarms(fairface, *setting), false_alarms(lfw, *setting)])
        print(*null_rows[-1], sep=" | ", flush=True)

    one_each = lfw_photos.drop_duplicates("person").sample(DEGRADED_PEOPLE, random_state=0)
    dark = (np.array(Image.open(path)) // 4 for path in one_each["image"])
    blur = ImageFilter.GaussianBlur(2)
    blurred = (Image.open(path).filter(blur) for path in one_each["image"])
    changes = {
        "Other people of LFW, darkened to a quarter (simulated)": scored("dark", one_each, dark),
        "Other people of LFW, blurred by 2 pixels (simulated)": scored("blur", one_each, blurred),
        "FairFace": fairface,
    }
    changed_rows = []
    for name, changed in changes.items():
        changed_rows.append([name, *(changes_found(lfw, changed, now) for now in (30, 200))])
        print(*changed_rows[-1], sep=" | ", flush=True)

    null_headings = [f"False alarms in {NULL_DRAWS} draws", "FairFace", "LFW"]
    found = f"Drift found in {CHANGED_DRAWS} draws, calibrated on 500 of LFW's images"
    fill_blocks(
        DOCS / "scoring.md",
        false_alarms=markdown_table(pd.DataFrame(null_rows, columns=null_headings)),
        drift_found=markdown_table(
            pd.DataFrame(changed_rows, columns=[found, "Batch of 30", "Batch of 200"])
        ),
    )


if __name__ == "__main__":
    main()
