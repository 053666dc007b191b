"""Measures the peak memory of ``train`` on many **simulated** crops. It works only on Linux.

Run it as ``python -m experiments.speed.training 1000000``. It prints a row for each run, as in the
table of ``docs/scale.md``. ``--runs`` chooses among ``RUNS``, and ``--dataset`` how the crops are
stored. Further words, such as ``memory_gb=2``, go to every run.

The crops are JPEG files of 16 x 16 pixels, by default in one RecordIO file. The recogniser is in
``cheap_recognizer.py``. Whatever grows with the number of images has its real size: the names, the
hashes, the faces' positions, the embeddings of 512 values, the labels and the class centres. A real
network and its batches take more memory, but the same amount for any number of images.
"""

import argparse
import os
import resource
import shutil
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from experiments.speed.memory import peak_megabytes
from fiqa_lab.data.readers import recordio

IMAGE_SIDE = 16  # pixels
IMAGES_PER_PERSON = 50  # MS1MV3 has 55
#: The mean of the pixels, and the spread of a person's pattern, in grey levels.
PIXEL_MEAN = 128
PIXEL_SPREAD = 30
RECOGNIZER_YAML = """# @package recognizer.cheap
about: Two random layers
_target_: cheap_recognizer.CheapRecognizer
"""
DATASETS = "recordio", "folder", "table"
#: Each run's settings, by its name. The runs share a cache, which is empty for the first. They are
#: cut short to save time, though ``sdd`` is long enough to fill the default ``memory_gb``.
RUNS = {
    "sdd": "model=sdd model.repeats=2 model.epoch_size=100000",
    "crfiqa": (
        "model=crfiqa preset=paper model.backbone=recognizer workers=4 model.epoch_size=20000"
    ),
    "faceqnet": "model=faceqnet model.views=4 model.epoch_size=5000",
    "pcnet": "model=pcnet preset=paper model.backbone=recognizer workers=4 model.epoch_size=5000",
}
COMMON_SETTINGS = "model.epochs=1 model.batch_size=512 batch_size=512 overwrite=true out=out"


def _simulated_crops(images: int) -> Iterator[tuple[int, bytes]]:
    """Yields each image's person and JPEG file.

    A person is a random pattern, and an image is that pattern under more or less noise.
    """
    rng = np.random.default_rng(0)
    shape = (IMAGE_SIDE, IMAGE_SIDE, 3)
    for key in range(images):
        person, number = divmod(key, IMAGES_PER_PERSON)
        if number == 0:
            pattern = rng.standard_normal(shape, np.float32)
        noise = rng.uniform(0.5, 2) * rng.standard_normal(shape, np.float32)
        pixels = (PIXEL_MEAN + PIXEL_SPREAD * (pattern + noise)).clip(0, 255).astype(np.uint8)
        yield person, cv2.imencode(".jpg", pixels)[1].tobytes()


def _write_records(root: Path, images: int) -> None:
    """Writes the crops into one RecordIO file."""
    with (root / "train.rec").open("wb") as records, (root / "train.idx").open("w") as index:
        for key, (person, jpeg) in enumerate(_simulated_crops(images)):
            data = recordio.HEADER.pack(0, person, key, 0) + jpeg
            index.write(f"{key}\t{records.tell()}\n")
            padding = bytes(-len(data) % 4)
            records.write(recordio.MAGIC + struct.pack("<I", len(data)) + data + padding)


def _write_files(root: Path, table_path: Path, images: int) -> None:
    """Writes the crops into a folder for each person, and lists them in a table."""
    with table_path.open("w") as table:
        table.write("image,identity\n")
        for key, (person, jpeg) in enumerate(_simulated_crops(images)):
            identity = f"n{person:06}"
            name = f"{identity}/{key:07}.jpg"  # as long as a name in the data set VGGFace2
            (root / identity).mkdir(exist_ok=True)
            (root / name).write_bytes(jpeg)
            table.write(f"{name},{identity}\n")


def write_crops(folder: Path, images: int, dataset: str = "recordio") -> list[str]:
    """Writes simulated crops and a recogniser, and returns the overrides that ``train`` needs.

    ``dataset`` is one of ``DATASETS``. Run ``train`` with ``folder`` on the path, and with its
    subfolder ``conf`` as ``FIQA_LAB_CONF``.
    """
    root = folder / "crops"
    root.mkdir(parents=True)
    overrides = [f"dataset={dataset}", f"dataset.root={root}", "recognizer=cheap"]
    if dataset == "recordio":
        _write_records(root, images)
    else:
        _write_files(root, folder / "crops.csv", images)
        overrides.append("aligner=none")
    if dataset == "table":
        overrides.append(f"dataset.path={folder}/crops.csv")
    shutil.copy(Path(__file__).with_name("cheap_recognizer.py"), folder)
    (folder / "conf/recognizer").mkdir(parents=True)
    (folder / "conf/recognizer/cheap.yaml").write_text(RECOGNIZER_YAML)
    return overrides


def cpu_seconds_of_children() -> float:
    """Returns the CPU time of all the processes that this one has started and waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_trainings(images: int, dataset: str, runs: list[str], more_settings: list[str]) -> None:
    """Runs the named ``RUNS``, each in its own process, and prints their memory and CPU time."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command = [sys.executable, "-m", "fiqa_lab", "train", *write_crops(folder, images, dataset)]
        environment = os.environ | {
            "FIQA_LAB_CACHE": f"{folder}/cache",
            "FIQA_LAB_CONF": f"{folder}/conf",
            "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
        }
        for name in runs:
            arguments = [*command, *COMMON_SETTINGS.split(), *RUNS[name].split(), *more_settings]
            start = cpu_seconds_of_children()
            # ``python -m`` puts the folder that it runs in on the path, with the recogniser's code.
            peak = peak_megabytes(subprocess.Popen(arguments, cwd=folder, env=environment))
            seconds = cpu_seconds_of_children() - start
            row = f"| `{name}` | `{dataset}` | {images:,} | {peak:,.0f} MB | {seconds:,.0f} s |"
            print(row, flush=True)


def main() -> None:
    """Measures the runs that the command line asks for."""
    parser = argparse.ArgumentParser(description="Measures a training's peak memory.")
    parser.add_argument("images", type=int)
    parser.add_argument("settings", nargs="*", help="further settings for every run")
    parser.add_argument("--dataset", choices=DATASETS, default="recordio")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=["sdd", "crfiqa"])
    arguments = parser.parse_intermixed_args()
    measure_trainings(arguments.images, arguments.dataset, arguments.runs, arguments.settings)


if __name__ == "__main__":
    main()
