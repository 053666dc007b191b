"""Measures how often each detector loses a face in simulated poor light, for ``docs/faces.md``.

Run it with ``FIQA_LAB_TEST_DATA=DATA python -m experiments.detectors.poor_light``. It uses the
``test`` people of FairFace (photographs from Flickr) and the frontal studio portraits of FRLL. The
search for dark faces was tuned on neither, but on FairFace's ``train`` people.
"""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd

from experiments.common import DATA, fill_blocks, markdown_table
from experiments.detectors.run import DETECTORS, MIN_PEOPLE_OF_RACE, PAGE, read_photos
from experiments.detectors.scenes import SCENES, background, simulate
from fiqa_lab import Assessor
from fiqa_lab.core.detection.detector import Detector
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.detection.poor_light import PoorLightSearch
from fiqa_lab.core.detection.search import FaceSearch
from fiqa_lab.core.media.photo import Photo

PEOPLE_OF_RACE = 56  # from FairFace
FACELESS_SCENES = 56
REFERENCE_DETECTOR = "retinaface"  # its landmarks on the unchanged portrait count as true
PORTRAIT_SIDE = 1.25  # a studio portrait is cut to this many times its face's height
MAX_ERROR = 0.4  # the landmarks' mean error, as a share of the distance from the eyes to the mouth
BACKLIT_STOPS = 4
STOPS = (2, 3, 4, 5, 6)
RACE_NAMES = {"latino_hispanic": "Latino or Hispanic", "other races": "other races"}


class Person(NamedTuple):
    """A well-lit, square portrait as RGB bytes, with its landmarks, ``[5, 2]``, and its race."""

    portrait: np.ndarray
    landmarks: np.ndarray
    race: str


class _RecordingSearch(FaceSearch):
    """The ordinary search, which also keeps its result."""

    def faces(self, first_rows: np.ndarray | None, thorough: bool) -> np.ndarray:
        self.ordinary_rows = super().faces(first_rows, thorough)
        return self.ordinary_rows


class _BothSearches(PoorLightSearch, _RecordingSearch):
    """Gives the results without and with brightening, for the cost of one search."""


def subjects(detector: Detector, pixels: np.ndarray) -> dict[str, Face | None]:
    """Returns a photograph's subject ``without`` the brightened copies, and ``with`` them."""
    search = _BothSearches(detector, Photo.of(pixels), "cpu")
    rows = search.faces(first_rows=None, thorough=False)
    results = {"without": search.ordinary_rows, "with": rows}
    return {way: Face(found[0]) if len(found) else None for way, found in results.items()}


def is_lost(face: Face | None, landmarks: np.ndarray) -> bool:
    """Returns whether no subject was found, or one whose landmarks are far from the true ones."""
    if face is None:
        return True
    eyes_to_mouth = np.linalg.norm(landmarks[:2].mean(0) - landmarks[3:].mean(0))
    return np.linalg.norm(face.landmarks - landmarks, axis=1).mean() > MAX_ERROR * eyes_to_mouth


def read_people(folder: str, table: pd.DataFrame, reference: Detector) -> list[Person]:
    """Returns the portraits of a table's rows, but for any in which no upright face is found."""
    people = []
    for photo, race in zip(read_photos(folder, table["image"]), table["race"], strict=True):
        faces = reference([photo])[0]
        if not faces or faces[0].quarter_turns:
            continue
        landmarks = faces[0].landmarks
        if folder == "frll":  # FairFace's crops are tight already
            corners = faces[0].box.reshape(2, 2)
            side = int(PORTRAIT_SIDE * np.ptp(corners[:, 1]))
            photo = cv2.getRectSubPix(photo, (side, side), corners.mean(0).tolist())
            landmarks = landmarks - corners.mean(0) + (side - 1) / 2
        people.append(
            Person(photo, landmarks, RACE_NAMES.get(race, race.replace("_", " ").title()))
        )
    return people


def losses(
    detectors: Mapping[str, Detector],
    people: Sequence[Person],
    kinds: Sequence[str],
    stops: Sequence[float],
) -> pd.DataFrame:
    """Puts each person in one scene, and returns whether each search lost them.

    The scenes go through ``kinds`` and ``stops`` in turn. The index holds the race, the kind and
    the stops, and the columns are pairs such as ``("mtcnn", "without")``.
    """
    rng = np.random.default_rng(0)
    rows = []
    labels = []
    for person, kind, darkening in zip(people, cycle(kinds), cycle(stops), strict=False):
        bystander = people[rng.integers(len(people))].portrait
        scene = simulate(kind, person.portrait, person.landmarks, bystander, darkening, rng)
        row = {}
        for name, detector in detectors.items():
            for way, face in subjects(detector, scene.pixels).items():
                row[name, way] = is_lost(face, scene.landmarks)
        rows.append(row)
        labels.append((person.race, SCENES[kind], f"{darkening} stops"))
    return pd.DataFrame(rows, pd.MultiIndex.from_tuples(labels, names=["race", "kind", "stops"]))


def false_detections(detectors: Mapping[str, Detector]) -> pd.DataFrame:
    """Returns whether each search finds a face in dark scenes whose figure has none."""
    rng = np.random.default_rng(0)
    kinds = cycle(kind for kind in SCENES if kind != "bystander")
    rows = []
    for _, kind, stops in zip(range(FACELESS_SCENES), kinds, cycle(STOPS), strict=False):
        texture = background((224, 224), rng)
        scene = simulate(kind, texture, np.zeros((5, 2)), texture, stops, rng)
        row = {}
        for name, detector in detectors.items():
            for way, face in subjects(detector, scene.pixels).items():
                row[name, way] = face is not None
        rows.append(row)
    return pd.DataFrame(rows)


def table_row(title: str, failed: pd.DataFrame) -> list[str]:
    """Returns a table's row, with each detector's failures without and with brightening."""
    counts = failed.sum()
    cells = (f"{counts[name, 'without']} → {counts[name, 'with']}" for name in DETECTORS)
    return [title, str(len(failed)), *cells]


def rows_by(label: str, prefix: str, failed: pd.DataFrame) -> list[list[str]]:
    """Returns a table's row for each value of one of the index's labels."""
    return [table_row(prefix + value, rows) for value, rows in failed.groupby(level=label)]


def as_markdown(rows: Sequence[Sequence[str]]) -> str:
    """Returns a table's rows, under their headings."""
    headings = ["Scenes", "Images", *(f"`{name}`" for name in DETECTORS)]
    return markdown_table(pd.DataFrame(rows, columns=headings))


def main() -> None:
    """Measures the two tables, and writes them into the page."""
    detectors = {name: Assessor.load(aligner=name).aligner.detector for name in DETECTORS}
    reference = detectors[REFERENCE_DETECTOR]
    fairface = pd.read_csv(DATA / "data/fairface/images.csv").query("split == 'test'")
    fairface = fairface.groupby("race").sample(PEOPLE_OF_RACE, random_state=0)
    frll = pd.read_csv(DATA / "data/frll/images.csv").query("view == 'front'")
    people_of_race = frll.groupby("race")["identity"].transform("nunique")
    frll["race"] = frll["race"].where(people_of_race >= MIN_PEOPLE_OF_RACE, "other races")
    people_by_set = {
        "FRLL": read_people("frll", frll.sort_values("race", kind="stable"), reference),
        "FairFace": read_people("fairface", fairface, reference),
    }

    backlit_rows = []
    mixed_rows = []
    mixed_losses = []
    for title, people in people_by_set.items():
        backlit = losses(detectors, people, ["white"], [BACKLIT_STOPS])
        backlit_rows += rows_by("race", f"{title}, ", backlit)
        mixed_losses.append(losses(detectors, people, list(SCENES), STOPS))
        mixed_rows += rows_by("race", f"{title}, ", mixed_losses[-1])
    undarkened = losses(detectors, people_by_set["FairFace"], ["white"], [0])
    backlit_rows.append(table_row("For comparison: all of FairFace's, not darkened", undarkened))
    mixed_rows += rows_by("kind", "Both sets: ", pd.concat(mixed_losses))
    mixed_rows += rows_by("stops", "Both sets: ", pd.concat(mixed_losses))
    mixed_rows.append(table_row("A face is found where there is none", false_detections(detectors)))
    fill_blocks(PAGE, backlit=as_markdown(backlit_rows), poor_light=as_markdown(mixed_rows))


if __name__ == "__main__":
    main()
