"""Measures the time and peak memory of large jobs, and writes them into ``docs/scale.md``.

Each job runs in a process of its own, so that its peak is its own. Memory is read from ``/proc``,
so this works only on Linux.

Run it as ``FIQA_LAB_TEST_DATA=DATA python -m experiments.speed.scale``. With the argument
``groups``, it measures only the whole ``eval`` command on a study of many groups. With a job's name
and size, as in ``score 10000``, it measures that job and prints the result.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from experiments.common import DATA, fill_blocks, markdown_table
from experiments.speed import simulated
from experiments.speed.memory import CURRENT_MEMORY, PEAK_MEMORY, peak_megabytes, read_megabytes
from fiqa_lab import Assessor, cli
from fiqa_lab.data.readers.demo import portraits

PAGE = Path(__file__).parents[2] / "docs/scale.md"
#: The title of each row of the table, with the name and size of the job that it measures.
JOBS = {
    "10,000 calls of one `Assessor`, on LFW's JPEG files": ("assess", 10_000),
    "`score` with Swift, on 10,000 cropped faces": ("score", 10_000),
    "A study's tables, for all pairs of 20,000 simulated embeddings": ("all", 20_000),
    "A study's tables, for a list of 15 million pairs of those embeddings": ("listed", 15_000_000),
}
STUDY_IMAGES = 40_000
CROP_SIDE = 112  # pixels
CROPS_PER_FOLDER = 1000
WARM_UP_CALLS = 100


def measure_whole_study(recognizers: int) -> dict[str, object]:
    """Runs ``eval`` on 50 simulated groups, and returns its memory and disk space as a table's row.

    The run starts from an empty cache, and includes logging to MLflow.
    """
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        overrides = simulated.study_on_disk(folder, STUDY_IMAGES, recognizers)
        arguments = [sys.executable, "-m", "fiqa_lab", "eval", *overrides]
        arguments += [simulated.FIFTY_GROUPS, "out=out"]
        environment = os.environ | {
            "FIQA_LAB_CACHE": f"{folder}/cache",
            "FIQA_LAB_CONF": f"{folder}/conf",
            "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
        }
        peak = peak_megabytes(subprocess.Popen(arguments, cwd=folder, env=environment))
        files = [path for path in (folder / "out").rglob("*") if path.is_file()]
        result_bytes = sum(path.stat().st_size for path in files)
    return {
        "Recognisers in the study": recognizers,
        "Peak memory, MB": f"{peak:,.0f}",
        "Results on disk, MB": round(result_bytes / 2**20),
    }


def write_distinct_crops(count: int, folder: Path) -> None:
    """Writes cropped faces that all differ, so that none can be answered from the cache."""
    rng = np.random.default_rng(0)
    faces = portraits()
    for number in range(count):
        top, left = rng.integers(34, 54, 2)  # pixels, which keep the face near the middle
        crop = faces[number % len(faces)][top : top + CROP_SIDE, left : left + CROP_SIDE].copy()
        # Eight squares of random colours along the top edge make each crop unique.
        crop[:8, :64] = np.repeat(rng.integers(256, size=(8, 3)), 8, axis=0)
        subfolder = folder / str(number // CROPS_PER_FOLDER)
        subfolder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(crop).save(subfolder / f"{number}.jpg")


def prepare_score_command(count: int, scratch: Path) -> Callable[[], object]:
    """Writes ``count`` cropped faces, and returns a function that runs ``score`` on them."""
    write_distinct_crops(count, scratch / "in")
    arguments = ["score", "aligner=none", f"out={scratch}/scores.csv", "overwrite=true"]
    # Scoring one image first makes the imports count as start-up.
    cli.main([*arguments, f"input={scratch}/in/0/0.jpg"])
    return lambda: cli.main([*arguments, f"input={scratch}/in"])


def prepare_assessor_calls(count: int) -> Callable[[], object]:
    """Loads an assessor, and returns a function that has it assess ``count`` JPEG files."""
    paths = sorted(DATA.glob("data/lfw/images/*/*.jpg"))
    assessor = Assessor.load()

    def assess_files(calls: int) -> None:
        """Assesses this many files, starting again from the first if they run out."""
        for path in islice(cycle(paths), calls):
            assessor.assess(path.read_bytes())

    assess_files(WARM_UP_CALLS)  # This makes onnxruntime's buffers count as start-up.
    return lambda: assess_files(count)


def measure_job(job: str, size: int) -> None:
    """Runs one job in this process, and prints its seconds and its peak megabytes above start-up.

    Args:
        job: ``score``, ``assess``, ``all`` for a study of all pairs, or ``listed`` for a study of a
            list of pairs.
        size: The number of images, or for ``listed`` the number of pairs.
    """
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FIQA_LAB_CACHE"] = scratch
        if job == "score":
            work = prepare_score_command(size, Path(scratch))
        elif job == "assess":
            work = prepare_assessor_calls(size)
        start_up_megabytes = read_megabytes(CURRENT_MEMORY)
        # A study is simulated after that reading, since its embeddings are part of its memory.
        if job == "all":
            work = simulated.study_in_memory(["pairs=all"], recognizers=1, scorers=1, images=size)
        elif job == "listed":
            work = simulated.study_in_memory(
                ["pairs=official"], recognizers=1, scorers=1, listed=size
            )
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
        print(f"{seconds:.0f} {read_megabytes(PEAK_MEMORY) - start_up_megabytes:.0f}")


def write_job_table() -> None:
    """Measures each of the ``JOBS`` in a new process, and writes the table into the page."""
    rows = []
    for title, (job, size) in JOBS.items():
        arguments = [sys.executable, "-m", __spec__.name, job, str(size)]
        seconds, megabytes = subprocess.check_output(arguments, text=True).split()[-2:]
        print(title, seconds, megabytes, flush=True)
        rows.append((title, seconds, megabytes))
    table = pd.DataFrame(rows, columns=["Task", "Seconds", "Peak memory above start-up, MB"])
    fill_blocks(PAGE, scale=markdown_table(table))


def write_group_table() -> None:
    """Measures a study of 50 groups with one recogniser and with three, and writes the table."""
    table = markdown_table(
        pd.DataFrame([measure_whole_study(recognizers) for recognizers in (1, 3)])
    )
    print(table)
    fill_blocks(PAGE, groups=table)


if __name__ == "__main__":
    if sys.argv[1:] == ["groups"]:
        write_group_table()
    elif sys.argv[1:]:
        measure_job(sys.argv[1], int(sys.argv[2]))
    else:
        write_job_table()
        write_group_table()
