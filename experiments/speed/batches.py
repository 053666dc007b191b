"""Measures how the memory of ``score`` depends on the number of images, for ``docs/scale.md``.

The listing, the cache, the decisions, the drift test and the table are the real ones. Only what
costs the same for every image is made cheap, so that a million images take minutes:

- The files are links to a few tiny ones. Reading one gives its name, so that no two are alike.
- Decoding gives a grey square, whose shade depends on that name.
- The bundle has no detector, and its score is the image's mean grey.

Run it as ``python -m experiments.speed.batches``, on Linux. With numbers of images as arguments, it
only prints its table. Each job runs in a process of its own, so that its peak is its own.
"""

import os
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from PIL import Image

import fiqa_lab
from experiments.speed.memory import PEAK_MEMORY, read_megabytes
from fiqa_lab import cli
from fiqa_lab.core.media.photo import Photo

ROOT = Path(__file__).parents[2]
BUNDLE = ROOT / "tests/formats/bundle/1.zip"
SIZES = (10_000, 100_000, 1_000_000)
IMAGES_PER_FOLDER = 20
LINKS_PER_FILE = 10_000  # File systems limit their number.
SIDE = 16  # pixels
#: Each job's title in the table, by its name.
JOBS = {"command": "The command `score`", "python": "`fiqa_lab.score`, which returns the table too"}


def write_images(folder: Path, count: int) -> None:
    """Makes the folder of images, with a subfolder for each person."""
    for number in range(count):
        path = folder / f"person_{number // IMAGES_PER_FOLDER:06}/photo_{number:07}.png"
        if number % IMAGES_PER_FOLDER == 0:
            path.parent.mkdir(parents=True)
        if number % LINKS_PER_FILE == 0:
            Image.new("RGB", (SIDE, SIDE)).save(path)
            original = path
        else:
            os.link(original, path)


def decode(content: bytes, *_: object) -> Photo:
    """Stands in for the decoder."""
    return Photo.of(np.full((SIDE, SIDE, 3), zlib.crc32(content) % 256, np.uint8))


@contextmanager
def stand_ins() -> Iterator[None]:
    """Replaces the reading and the decoding of files."""
    with ExitStack() as stack:
        stack.enter_context(patch("fiqa_lab.data.dataset.read_file", lambda _, name: name.encode()))
        for module in ("pipeline.photos", "core.media.sources", "report.contact_sheet"):
            stack.enter_context(patch(f"fiqa_lab.{module}.open_photo", decode))
        yield


@stand_ins()
def run_job(images: str, job: str) -> None:
    """Runs one job in this process, and prints its peak megabytes and its seconds of CPU time."""
    words = [f"calibration={BUNDLE}", "out=scores.parquet"]
    if job == "python":
        fiqa_lab.score(images, *words)
    else:
        cli.main(["score", f"input={images}", *words])
    print(read_megabytes(PEAK_MEMORY), time.process_time())


def measure(images: Path, count: int, job: str) -> tuple[float, float]:
    """Returns a job's peak megabytes and CPU seconds, from an empty cache, and checks its table."""
    with tempfile.TemporaryDirectory() as scratch:
        arguments = [sys.executable, "-m", __spec__.name, "job", str(images), job]
        environment = os.environ | {"FIQA_LAB_CACHE": scratch, "PYTHONPATH": str(ROOT)}
        printed = subprocess.check_output(arguments, cwd=scratch, env=environment, text=True)
        table = pd.read_parquet(f"{scratch}/scores.parquet", columns=["image", "score"])
    assert table["image"].nunique() == len(table) == count
    assert list(table["score"]) == [zlib.crc32(name.encode()) % 256 for name in table["image"]]
    megabytes, seconds = map(float, printed.split()[-2:])
    return megabytes, seconds


def main(sizes: list[int]) -> None:
    """Measures every job at these sizes. Without any, it takes ``SIZES`` and fills in the page."""
    from experiments.common import fill_blocks, markdown_table  # A job must not import all this.

    table = pd.DataFrame({"Peak memory": list(JOBS.values())})
    for count in sizes or SIZES:
        cells = []
        with tempfile.TemporaryDirectory() as images:
            write_images(Path(images), count)
            for job in JOBS:
                megabytes, seconds = measure(Path(images), count, job)
                print(f"{count:,}, {job}: {megabytes:.0f} MB, {seconds:.0f} s of CPU", flush=True)
                cells.append(f"{megabytes:.0f} MB")
        table[f"{count:,} images"] = cells
    print(markdown_table(table))
    if not sizes:
        fill_blocks(ROOT / "docs/scale.md", batches=markdown_table(table))


if __name__ == "__main__":
    if sys.argv[1:2] == ["job"]:
        run_job(*sys.argv[2:])
    else:
        main([int(size) for size in sys.argv[1:]])
