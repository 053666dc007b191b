"""Measures ``rules=enrolment``: what each rule catches, and whose good portraits pass.

    python -m experiments.rules.run          # measures on FRLL, and rewrites README.md's tables
    python -m experiments.rules.run train    # prints the figures on LFW's train people
    python -m experiments.rules.run time     # prints what counting the faces costs

FRLL is a set of studio portraits. Limits and constants are chosen on ``train`` people only.
"""

import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from experiments.common import DATA, FRLL, fill_blocks, markdown_table, run_command
from experiments.rules.faults import FAULTS, HARMLESS, Portrait
from fiqa_lab import Assessor
from fiqa_lab.components.measure import face_mesh
from fiqa_lab.components.meter import load_model
from fiqa_lab.core.media.images import decode_image
from fiqa_lab.core.media.photo import Photo

PAGE = Path(__file__).with_name("README.md")
DETECTORS = ("mtcnn", "yunet")
ANY_SCORE = -1000  # a threshold that leaves every decision to the rules
TRAIN_PEOPLE = 60
TRAIN_ZOOM = 1.6  # LFW's images are enlarged by this, to the size of FRLL's
TIMED_FRAME = (480, 640)
TIMED_ROUNDS = 3


def enrolment_gate(detector: str, photograph: Path) -> Assessor:
    """Returns a gate with the rules alone, made from one good photograph as a user would."""
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/gate.json"
        settings = f"aligner={detector}", "rules=enrolment", f"target.threshold={ANY_SCORE}"
        run_command("calibrate", f"input={photograph}", *settings, f"out={file}")
        return Assessor.load(file)


def frontal_portraits() -> pd.DataFrame:
    """Returns the rows of FRLL's frontal portraits, with their files under ``path``."""
    table = pd.read_csv(FRLL / "images.csv").query("view == 'front'")
    return table.assign(path=[FRLL / name for name in table["image"]])


def with_mesh(photographs: list[np.ndarray]) -> list[Portrait]:
    """Returns the photographs with the Face Mesh's points. Each must show a face."""
    file = DATA / "weights/face_landmark.tflite"
    mesh = load_model("mesh", file.read_bytes(), str(file))
    results = Assessor.load().stream(photographs)
    return [
        Portrait(pixels, face_mesh(mesh, pixels, result.as_face())[:, :2])
        for pixels, result in zip(photographs, results, strict=True)
    ]


def train_portraits() -> list[Portrait]:
    """Returns a photograph each of some of LFW's train people, alone and facing the camera."""
    people = pd.read_csv(DATA / "data/lfw/identities.csv").query("split == 'train'")["identity"]
    assessor = Assessor.load(components=True)
    chosen = []
    for name in people.sample(frac=1, random_state=0):
        pixels = decode_image((DATA / f"data/lfw/images/{name}/{name}_0001.jpg").read_bytes())
        pixels = cv2.resize(pixels, None, fx=TRAIN_ZOOM, fy=TRAIN_ZOOM)
        result, *others = assessor.assess_all(pixels)
        if not others and result.components.get("HeadPoseYaw", 0) >= 93:  # within 15 degrees
            chosen.append(pixels)
        if len(chosen) == TRAIN_PEOPLE:
            break
    return with_mesh(chosen)


def fault_table(gates: dict[str, Assessor], portraits: list[Portrait]) -> pd.DataFrame:
    """Returns how often each fault breaks its own rule. A face that is not found counts apart."""
    pairs = list(zip(portraits, portraits[1:] + portraits[:1], strict=True))
    rows = []
    for title, (rule, change) in FAULTS.items():
        row = {"Simulated fault": title, "Rule": f"`{rule}`"}
        for detector, gate in gates.items():
            results = list(gate.stream(change(*pair) for pair in pairs))
            caught = np.mean([rule in result.broken_rules for result in results])
            no_face = np.mean([result.status == "no_face" for result in results])
            row[f"Caught with `{detector}`"] = f"{caught:.0%}" + (
                f", and no face found in {no_face:.0%}" if no_face else ""
            )
        rows.append(row)
    return pd.DataFrame(rows)


def harmless_table(gates: dict[str, Assessor], portraits: list[Portrait]) -> pd.DataFrame:
    """Returns how often a portrait passes after each change that leaves it good."""
    rows = []
    for title, change in HARMLESS.items():
        row = {"Harmless change": title}
        for detector, gate in gates.items():
            results = gate.stream(change(portrait, portrait) for portrait in portraits)
            row[f"Pass with `{detector}`"] = f"{np.mean([each.accept for each in results]):.0%}"
        rows.append(row)
    return pd.DataFrame(rows)


def group_table(gates: dict[str, Assessor], table: pd.DataFrame) -> pd.DataFrame:
    """Returns how many of each group's unchanged portraits pass all the rules."""
    passes = pd.DataFrame(
        {
            name: [result.accept for result in gate.stream(table["path"])]
            for name, gate in gates.items()
        },
        table.index,
    )
    ages = pd.cut(table["age"], [0, 24, 34, 200], labels=["up to 24", "25 to 34", "35 and over"])
    groups = {"Everyone": table.index}
    for labels in (table["sex"], table["race"], ages, table["expression"]):
        for label, rows in labels.groupby(labels, observed=True):
            groups[f"{labels.name}: {label}".replace("_", " ")] = rows.index
    return pd.DataFrame(
        {"Group": group, "Portraits": len(rows)}
        | {f"Pass with `{name}`": f"{passes[name][rows].mean():.1%}" for name in gates}
        for group, rows in groups.items()
    )


def print_cost_of_counting(gates: dict[str, Assessor], portraits: list[Portrait]) -> None:
    """Prints the CPU time of a whole assessment of a JPEG, and the part that counts the faces."""
    height, width = TIMED_FRAME
    frames = [
        cv2.resize(portrait.pixels, (width, width))[80 : 80 + height] for portrait in portraits
    ]
    files = [cv2.imencode(".jpg", frame[..., ::-1])[1].tobytes() for frame in frames]
    for name, gate in gates.items():
        detector = gate.aligner.detector
        whole = 0.0
        counting = 0.0
        for frame, file in TIMED_ROUNDS * list(zip(frames, files, strict=True)):
            photo = Photo.of(frame)
            (faces,) = detector([photo])
            start = time.process_time()
            detector.scenes_of(photo, faces, thorough=False)
            counted = time.process_time()
            gate.assess(file)
            counting += counted - start
            whole += time.process_time() - counted
        milliseconds = 1000 * whole / (TIMED_ROUNDS * len(files))
        print(
            f"{name}: {milliseconds:.1f} ms an image, of which counting is {counting / whole:.1%}"
        )


def main(task: str = "frll") -> None:
    """Runs one of the three tasks in the module's description."""
    table = frontal_portraits()
    gates = {detector: enrolment_gate(detector, table["path"].iloc[0]) for detector in DETECTORS}
    if task == "train":
        portraits = train_portraits()
        print(markdown_table(fault_table(gates, portraits)))
        print(markdown_table(harmless_table(gates, portraits)))
        return
    neutral = table.query("expression == 'neutral'")["path"]
    portraits = with_mesh([decode_image(path.read_bytes()) for path in neutral])
    if task == "time":
        print_cost_of_counting(gates, portraits)
        return
    fill_blocks(
        PAGE,
        faults=markdown_table(fault_table(gates, portraits)),
        groups=markdown_table(group_table(gates, table)),
        harmless=markdown_table(harmless_table(gates, portraits)),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
