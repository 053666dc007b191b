"""Time and peak memory at scale, each case in a process of its own. Linux only.

FIQA_LAB_TEST_DATA=DATA python -m experiments.speed.scale
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from experiments.common import DATA, fill, markdown
from experiments.speed import simulated
from fiqa_lab import Assessor, cli
from fiqa_lab.data.demo import portraits

CASES = {
    "One `Assessor`, 10,000 calls on LFW's JPEG bytes": "assess 10000",
    "`score`, 10,000 ready crops, Swift": "score 10000",
    "`score`, 100,000 ready crops, Swift": "score 100000",
    "A study's tables, `pairs=all` on 20,000 simulated embeddings": "all 20000",
    "The same, with 15 million listed pairs": "listed 15000000",
}


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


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


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1], int(sys.argv[2]))
    else:
        rows = []
        for title, case in CASES.items():
            words = [sys.executable, "-m", __spec__.name, *case.split()]
            rows.append([title, *subprocess.check_output(words, text=True).split()[-2:]])
            print(*rows[-1], flush=True)
        table = pd.DataFrame(rows, columns=["Work", "Seconds", "Peak MB above start-up"])
        fill(Path(__file__).parents[2] / "docs/scale.md", scale=markdown(table))
