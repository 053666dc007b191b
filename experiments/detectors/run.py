"""Measures how often each face detector fails and how long it takes, for ``docs/faces.md``.

Run it with ``FIQA_LAB_TEST_DATA=DATA python -m experiments.detectors.run``. It uses three data
sets: CFP (photographs in profile), FRLL (studio portraits) and LFW (news photographs).
"""

import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from experiments.common import DATA, fill_blocks, markdown_table
from fiqa_lab import Assessor
from fiqa_lab.core.detection.detector import Detector
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.media.images import decode_image

PAGE = Path(__file__).parents[2] / "docs/faces.md"
DETECTORS = ("mtcnn", "yunet", "retinaface", "scrfd", "centerface")
MIN_PEOPLE_OF_RACE = 5  # races with fewer people are reported together, as "other races"


class Detections(NamedTuple):
    """What the detectors found in some photographs. Both dictionaries are by detector's name.

    Attributes:
        faces: The most prominent face of each photograph, or ``None`` if none was found.
        milliseconds: The mean processor time for one photograph.
    """

    faces: dict[str, list[Face | None]]
    milliseconds: dict[str, float]

    def missed(self) -> pd.DataFrame:
        """Returns whether no face was found, by photograph (rows) and detector (columns)."""
        return pd.DataFrame(
            {name: [face is None for face in faces] for name, faces in self.faces.items()}
        )


def read_photos(folder: str, names: Iterable[str]) -> list[np.ndarray]:
    """Returns the named images of a folder in the test data, as RGB arrays."""
    return [decode_image((DATA / "data" / folder / name).read_bytes()) for name in names]


def detect(detectors: Mapping[str, Detector], photos: Sequence[np.ndarray]) -> Detections:
    """Runs every detector on every photograph.

    The detectors take turns on each photograph, so that a busy moment slows them all alike.
    """
    faces = {name: [] for name in detectors}
    seconds = dict.fromkeys(detectors, 0.0)
    for photo in photos:
        for name, detector in detectors.items():
            start = time.process_time()
            faces_in_photo = detector([photo])[0]
            seconds[name] += time.process_time() - start
            faces[name].append(faces_in_photo[0] if faces_in_photo else None)
    return Detections(faces, {name: 1000 * total / len(photos) for name, total in seconds.items()})


def failure_rate(failed: Sequence[bool]) -> str:
    """Returns a table's cell: the share that failed, and the upper end of its 95% interval."""
    failures = int(np.sum(failed))
    if not failures:
        return "0"
    test = binomtest(failures, len(failed))
    return f"{test.statistic:.1%} (to {test.proportion_ci().high:.1%})"


def failure_row(title: str, failed: pd.DataFrame) -> list[str]:
    """Returns a table's row, from whether each photograph (rows) failed with each detector."""
    return [title, f"{len(failed):,}", *(failure_rate(failed[name]) for name in DETECTORS)]


def time_row(title: str, detections: Detections) -> list[str]:
    """Returns a table's row with each detector's time for one photograph."""
    count = len(detections.faces[DETECTORS[0]])
    times = (f"{detections.milliseconds[name]:.1f}" for name in DETECTORS)
    return [f"Milliseconds an image: {title}", f"{count:,}", *times]


def studio_rows(studio: Detections, labels: pd.DataFrame) -> list[list[str]]:
    """Returns a row of missed faces for each view, sex and race of FRLL's portraits."""
    view = labels["view"].str.replace("left_|right_", "", regex=True)
    people_of_race = labels.groupby("race")["identity"].transform("nunique")
    race = labels["race"].where(people_of_race >= MIN_PEOPLE_OF_RACE, "other races")
    rows = []
    for attribute in (view, labels["sex"], race):
        for group, missed in studio.missed().groupby(attribute):
            title = group.replace("_", " ").replace("3quarter", "three-quarter view")
            rows.append(failure_row(f"No face found: FRLL, {title}", missed))
    return rows


def reported_as_turned(upright_sets: Sequence[Detections]) -> pd.DataFrame:
    """Returns whether each upright photograph's face was wrongly taken to be turned."""
    wrong = {name: [] for name in DETECTORS}
    for detections in upright_sets:
        for name, faces in detections.faces.items():
            wrong[name] += [face is not None and face.quarter_turns != 0 for face in faces]
    return pd.DataFrame(wrong)


def turns_missed(detectors: Mapping[str, Detector], photos: Sequence[np.ndarray]) -> pd.DataFrame:
    """Turns each photograph by one to three quarters, and returns whether the turn was missed."""
    turns = [1 + number % 3 for number in range(len(photos))]
    turned = [np.rot90(photo, -turn).copy() for photo, turn in zip(photos, turns, strict=True)]
    missed = {}
    for name, faces in detect(detectors, turned).faces.items():
        pairs = zip(faces, turns, strict=True)
        missed[name] = [face is None or face.quarter_turns != turn for face, turn in pairs]
    return pd.DataFrame(missed)


def main() -> None:
    """Measures the table, and writes it into the page."""
    detectors = {name: Assessor.load(aligner=name).aligner.detector for name in DETECTORS}
    cfp = pd.read_csv(DATA / "data/cfp/images.csv").query("split == 'test' and pose == 'profile'")
    frll = pd.read_csv(DATA / "data/frll/images.csv")
    people = pd.read_csv(DATA / "data/lfw/identities.csv").query("split == 'test'")["identity"]
    lfw_photos = read_photos("lfw/images", [f"{name}/{name}_0001.jpg" for name in people[:900:6]])

    profiles = detect(detectors, read_photos("cfp", cfp["image"]))
    studio = detect(detectors, read_photos("frll", frll["image"]))
    news = detect(detectors, lfw_photos)
    falsely_turned = reported_as_turned([profiles, studio, news])
    left_turned = turns_missed(detectors, lfw_photos)
    rows = [
        failure_row("No face found: CFP's profiles", profiles.missed()),
        *studio_rows(studio, frll),
        failure_row("An upright face is reported as rotated: all three sets", falsely_turned),
        failure_row("A rotated photograph is not set upright: LFW", left_turned),
        time_row("LFW, 250 pixels wide", news),
        time_row("CFP's profiles", profiles),
    ]
    headings = ["Failure or time", "Images", *(f"`{name}`" for name in DETECTORS)]
    fill_blocks(PAGE, failures=markdown_table(pd.DataFrame(rows, columns=headings)))


if __name__ == "__main__":
    main()
