"""Measures the peak memory of ``train`` on many **simulated** crops. It works only on Linux.

Run it as ``python -m experiments.speed.training 1000000``. It prints a row for each of ``RUNS``, as
in the table of ``docs/scale.md``. Further words, such as ``memory_gb=2``, go to every run.

The crops are JPEG files of 16 x 16 pixels in one RecordIO file, and the recogniser is that of
``cheap_recognizer.py``. Whatever grows with the number of images has its real size: the names, the
hashes, the faces' positions, the embeddings of 512 values, the labels and the class centres. A real
network and its batches take more memory, but the same amount for any number of images.
"""

import os
import resource
import shutil
import struct
import subprocess
import sys
import tempfile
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
#: Each run's settings, by its title. The runs share a cache, which is empty for the first. They are
#: cut short to save time, though the first is long enough to fill the default ``memory_gb``.
RUNS = {
    "`sdd`, from an empty cache": "model=sdd model.repeats=2 model.epoch_size=100000",
    "`crfiqa` with `preset=paper` and 4 workers": (
        "model=crfiqa preset=paper model.backbone=recognizer workers=4 model.epoch_size=20000"
    ),
}
COMMON_SETTINGS = "model.epochs=1 model.batch_size=512 batch_size=512 overwrite=true out=out"


def write_crops(folder: Path, images: int) -> list[str]:
    """Writes simulated crops and a recogniser, and returns the overrides that ``train`` needs.

    A person is a random pattern, and an image is that pattern under more or less noise. Run
    ``train`` with ``folder`` on the path, and with its subfolder ``conf`` as ``FIQA_LAB_CONF``.
    """
    rng = np.random.default_rng(0)
    shape = (IMAGE_SIDE, IMAGE_SIDE, 3)
    (folder / "crops").mkdir(parents=True)
    with (
        (folder / "crops/train.rec").open("wb") as records,
        (folder / "crops/train.idx").open("w") as index,
    ):
        for key in range(images):
            person, number = divmod(key, IMAGES_PER_PERSON)
            if number == 0:
                pattern = rng.standard_normal(shape, np.float32)
            noise = rng.uniform(0.5, 2) * rng.standard_normal(shape, np.float32)
            pixels = (PIXEL_MEAN + PIXEL_SPREAD * (pattern + noise)).clip(0, 255).astype(np.uint8)
            data = (
                recordio.HEADER.pack(0, person, key, 0) + cv2.imencode(".jpg", pixels)[1].tobytes()
            )
            index.write(f"{key}\t{records.tell()}\n")
            padding = bytes(-len(data) % 4)
            records.write(recordio.MAGIC + struct.pack("<I", len(data)) + data + padding)
    shutil.copy(Path(__file__).with_name("cheap_recognizer.py"), folder)
    (folder / "conf/recognizer").mkdir(parents=True)
    (folder / "conf/recognizer/cheap.yaml").write_text(RECOGNIZER_YAML)
    return ["dataset=recordio", f"dataset.root={folder}/crops", "recognizer=cheap"]


def cpu_seconds_of_children() -> float:
    """Returns the CPU time of all the processes that this one has started and waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_trainings(images: int, more_settings: list[str]) -> None:
    """Runs each of ``RUNS`` in a process of its own, and prints its memory and CPU time."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command = [sys.executable, "-m", "fiqa_lab", "train", *write_crops(folder, images)]
        environment = os.environ | {
            "FIQA_LAB_CACHE": f"{folder}/cache",
            "FIQA_LAB_CONF": f"{folder}/conf",
            "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
        }
        for title, settings in RUNS.items():
            arguments = [*command, *COMMON_SETTINGS.split(), *settings.split(), *more_settings]
            start = cpu_seconds_of_children()
            # ``python -m`` puts the folder that it runs in on the path, with the recogniser's code.
            peak = peak_megabytes(subprocess.Popen(arguments, cwd=folder, env=environment))
            seconds = cpu_seconds_of_children() - start
            print(f"| {title} | {images:,} | {peak:,.0f} MB | {seconds:,.0f} s |", flush=True)


if __name__ == "__main__":
    measure_trainings(int(sys.argv[1]), sys.argv[2:])
