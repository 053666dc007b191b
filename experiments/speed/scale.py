"""Time and peak memory at scale, each case in a process of its own. Linux only.

FIQA_LAB_TEST_DATA=DATA python -m experiments.speed.scale

With the word `groups`, it measures only the whole `eval` command on a study of many groups.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from experiments.common import DATA, fill, markdown
from experiments.speed import simulated
from fiqa_lab import Assessor, cli
from fiqa_lab.data.readers.demo import portraits

CASES = {
    "One `Assessor`, 10,000 calls on LFW's JPEG bytes": "assess 10000",
    "`score`, 10,000 ready crops, Swift": "score 10000",
    "`score`, 100,000 ready crops, Swift": "score 100000",
    "A study's tables, `pairs=all` on 20,000 simulated embeddings": "all 20000",
    "The same, with 15 million listed pairs": "listed 15000000",
}
PAGE = Path(__file__).parents[2] / "docs/scale.md"
STUDY_IMAGES = 40_000
POLL_SECONDS = 0.05


def megabytes(field, file="/proc/self/status"):
    """A figure from one of Linux's files on a process, or 0 if that process has ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        if found := re.search(rf"{field}:\s*(\d+)", Path(file).read_text()):
            return int(found[1]) / 1024
    return 0


def peak_megabytes(process):
    """Waits for a process, and returns its peak memory together with that of its forked workers.

    All of its own resident memory counts, and of each worker's the part that is not shared.
    """
    peak, status = 0, f"/proc/{process.pid}/status"
    while process.poll() is None:
        workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        unshared = sum(megabytes("Private_Dirty", f"/proc/{pid}/smaps_rollup") for pid in workers)
        peak = max(peak, megabytes("VmHWM", status), megabytes("VmRSS", status) + unshared)
        time.sleep(POLL_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return peak


def whole_study(recognizers):
    """The memory and the results' size of `eval` on 50 groups, from an empty cache to MLflow."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        words = simulated.study_on_disk(folder, STUDY_IMAGES, recognizers)
        command = [sys.executable, "-m", "fiqa_lab", "eval", *words, simulated.FIFTY_GROUPS]
        environment = os.environ | {
            "FIQA_LAB_CACHE": f"{folder}/cache",
            "FIQA_LAB_CONF": f"{folder}/conf",
            "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
        }
        peak = peak_megabytes(subprocess.Popen([*command, "out=out"], cwd=folder, env=environment))
        size = sum(path.stat().st_size for path in (folder / "out").rglob("*") if path.is_file())
    return {
        "Recognisers": recognizers,
        "Peak MB": f"{peak:,.0f}",
        "Results, MB": round(size / 2**20),
    }


def scoring(count, scratch):
    """Ready crops that all differ in content, through the whole command with its cache."""
    rng, faces = np.random.default_rng(0), portraits()
    for number in range(count):
        top, left = rng.integers(34, 54, 2)
        crop = faces[number % 10][top : top + 112, left : left + 112].copy()
        crop[:8, :64] = np.repeat(rng.integers(256, size=(8, 3)), 8, axis=0)
        (scratch / f"in/{number // 1000}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(crop).save(scratch / f"in/{number // 1000}/{number}.jpg")
    words = ["score", "aligner=none", f"out={scratch}/scores.csv", "overwrite=true"]
    cli.main([*words, f"input={scratch}/in/0/0.jpg"])  # imports, so that they count as start-up
    return lambda: cli.main([*words, f"input={scratch}/in"])


def assessing(count):
    paths, assessor = sorted(DATA.glob("data/lfw/images/*/*.jpg")), Assessor.load()

    def work(count=count):
        for path in islice(cycle(paths), count):
            assessor.assess(path.read_bytes())

    work(100)  # so that onnxruntime's buffers count as start-up
    return work


def measure(kind, count):
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FIQA_LAB_CACHE"] = scratch
        work = scoring(count, Path(scratch)) if kind == "score" else None
        work = assessing(count) if kind == "assess" else work
        before = megabytes("VmRSS")
        if kind == "all":
            work = simulated.study(["pairs=all"], 1, 1, images=count)
        elif kind == "listed":
            work = simulated.study(["pairs=official"], 1, 1, listed=count)
        start = time.perf_counter()
        work()
        print(f"{time.perf_counter() - start:.0f} {megabytes('VmHWM') - before:.0f}")


def measure_cases():
    rows = []
    for title, case in CASES.items():
        words = [sys.executable, "-m", __spec__.name, *case.split()]
        rows.append([title, *subprocess.check_output(words, text=True).split()[-2:]])
        print(*rows[-1], flush=True)
    table = pd.DataFrame(rows, columns=["Work", "Seconds", "Peak MB above start-up"])
    fill(PAGE, scale=markdown(table))


def measure_groups():
    table = markdown(pd.DataFrame([whole_study(recognizers) for recognizers in (1, 3)]))
    print(table)
    fill(PAGE, groups=table)


if __name__ == "__main__":
    if sys.argv[1:] == ["groups"]:
        measure_groups()
    elif sys.argv[1:]:
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        measure_cases()
        measure_groups()
