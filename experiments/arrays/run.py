"""Measures the warning of blue faces, and the effect of others' landmarks, for ``docs/python.md``.

Run it with ``FIQA_LAB_TEST_DATA=DATA python -m experiments.arrays.run``. It uses the ``test``
people of LFW (news photographs) and of FairFace (tight crops, labelled by race), and all of FRLL's
frontal portraits and of MFR2 (masked faces).
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from insightface.model_zoo import get_model

from experiments.common import DATA, fill_blocks, markdown_table
from fiqa_lab import Assessor
from fiqa_lab.core.blue_faces import face_colour
from fiqa_lab.core.media.images import decode_image

PAGE = Path(__file__).parents[2] / "docs/python.md"
#: Simulates a strong blue lamp: the share of red, green and blue that is left.
BLUE_LAMP = (0.4, 0.6, 1.0)
REJECTED_SHARE = 0.2  # of the faces, by the threshold whose carrying over is measured

#: Returns the landmarks of an RGB image's main face, ``[5, 2]``, or ``None`` if it finds no face.
LandmarkFinder = Callable[[np.ndarray], np.ndarray | None]


def lfw_test_paths() -> list[Path]:
    """Returns the first photograph of each of LFW's ``test`` people."""
    people = pd.read_csv(DATA / "data/lfw/identities.csv").query("split == 'test'")["identity"]
    return [min((DATA / "data/lfw/images" / person).iterdir()) for person in people]


def photo_sets() -> Iterator[tuple[str, list[Path]]]:
    """Yields the title and the photographs of each set on which the warning is measured."""
    yield "LFW", lfw_test_paths()
    for folder, title, condition in [
        ("fairface", "FairFace, Black people", "split == 'test' and race == 'black'"),
        ("fairface", "FairFace, six other races", "split == 'test' and race != 'black'"),
        ("frll", "FRLL", "view == 'front'"),
        ("mfr2", "MFR2", "masked == 'yes'"),
    ]:
        table = pd.read_csv(DATA / "data" / folder / "images.csv").query(condition)
        yield title, [DATA / "data" / folder / name for name in table["image"]]


def blue_faces_table(assessor: Assessor) -> pd.DataFrame:
    """Returns how many faces count as swapped when they are right, swapped, or lit in blue."""
    rows = []
    for title, paths in photo_sets():
        counted = []
        for path in paths:
            rgb = decode_image(path.read_bytes())
            bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
            faces, swapped_faces = assessor.aligner.detector([rgb, bgr])
            if not faces:
                continue
            lit = (rgb * BLUE_LAMP).astype(np.uint8)
            colours = [
                face_colour(rgb, faces[0]),
                face_colour(lit, faces[0]),
                face_colour(bgr, swapped_faces[0]) if swapped_faces else None,
            ]
            counted.append([*(colour == "swapped" for colour in colours), not swapped_faces])
        right, under_lamp, swapped, missed = np.mean(counted, axis=0)
        rows.append(
            {
                "Photographs": title,
                "Faces": f"{len(counted):,}",
                "Counted, in the right order": f"{right:.1%}",
                "Counted, under a simulated blue lamp": f"{under_lamp:.1%}",
                "Counted, if swapped": f"{swapped:.0%}",
                "Not even found, if swapped": f"{missed:.0%}",
            }
        )
    return pd.DataFrame(rows)


def insightfaces_scrfd() -> LandmarkFinder:
    """Returns a function that finds landmarks with insightface's own code, and SCRFD-500M."""
    model = get_model(str(DATA / "weights/scrfd_500m_kps.onnx"))
    model.prepare(-1)

    def find(rgb: np.ndarray) -> np.ndarray | None:
        _, landmarks = model.detect(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), max_num=1)
        return landmarks[0] if len(landmarks) else None

    return find


def opencvs_yunet() -> LandmarkFinder:
    """Returns a function that finds the most central face's landmarks with OpenCV's YuNet."""
    model = cv2.FaceDetectorYN.create(str(DATA / "weights/yunet_n_dynamic.onnx"), "", (1, 1), 0.6)

    def find(rgb: np.ndarray) -> np.ndarray | None:
        size = np.array(rgb.shape[1::-1])
        model.setInputSize(size.tolist())
        _, faces = model.detect(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))
        if faces is None:
            return None
        landmarks = faces[:, 4:14].reshape(-1, 5, 2)
        return landmarks[np.linalg.norm(landmarks.mean(axis=1) - size / 2, axis=1).argmin()]

    return find


def threshold_table(assessor: Assessor, paths: Sequence[Path]) -> pd.DataFrame:
    """Returns what a threshold that was chosen with our detector does with others' landmarks."""
    finders = {"insightface's SCRFD-500M": insightfaces_scrfd(), "OpenCV's YuNet": opencvs_yunet()}
    rows = []
    for path in paths:
        rgb = decode_image(path.read_bytes())
        row = {"ours": assessor.assess(rgb).score}
        for title, find in finders.items():
            landmarks = find(rgb)
            row[title] = None if landmarks is None else assessor.assess(rgb, face=landmarks).score
        rows.append(row)
    scores = pd.DataFrame(rows).dropna()
    rejected = scores < scores["ours"].quantile(REJECTED_SHARE)
    titles = {"ours": f"fiqa_lab's {assessor.aligner.name}"} | {title: title for title in finders}
    return pd.DataFrame(
        {
            f"Landmarks of {len(scores):,} faces from": title,
            "Rejected": f"{rejected[column].mean():.1%}",
            "Decisions that change": f"{(rejected[column] != rejected['ours']).mean():.1%}",
            "Median change of the score, up or down": (
                f"{(scores[column] - scores['ours']).abs().median():.2f}"
            ),
        }
        for column, title in titles.items()
    )


def main() -> None:
    """Measures both tables, and writes them into the manual."""
    assessor = Assessor.load()
    fill_blocks(PAGE, blue=markdown_table(blue_faces_table(assessor)))
    fill_blocks(PAGE, landmarks=markdown_table(threshold_table(assessor, lfw_test_paths())))


if __name__ == "__main__":
    main()
