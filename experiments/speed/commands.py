"""Times whole commands whose networks' results are cached, and fills in ``docs/scale.md``.

Run this as::

    FIQA_LAB_TEST_DATA=DATA python -m experiments.speed.commands
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.common import LFW_TEST, fill_blocks, markdown_table

DOCS = Path(__file__).parents[2] / "docs"
LOG_ROWS = 300_000
LFW_WORDS = (*LFW_TEST, "recognizer=mobilefacenet")
#: Each command's words, by its description. ``{}`` stands for the number of the repeat.
COMMANDS = {
    "`eval`": ("eval", *LFW_WORDS, "scorer=[swift,norm]", "groups=[sex]", "out=study{}"),
    "`compare`, on that study": ("compare", "input=study0", "out=table{}"),
    "`calibrate`": ("calibrate", *LFW_WORDS, "target.discard=0.1", "out=gate{}.json"),
    "`export`": ("export", "calibration=gate0.json", "out=gate{}.zip"),
    f"`eval`, on a **simulated** log of {LOG_ROWS:,} scores": (
        *("eval", "dataset=scores", "dataset.path=log.csv", "groups=[sex,site]", "out=audit{}"),
    ),
}


def seconds_of(words: list[str], folder: str) -> float:
    """Returns how long a command takes in a new process, which works in this folder."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "fiqa_lab", *words], cwd=folder, check=True)
    return time.perf_counter() - start


def main() -> None:
    """Runs each command once to fill the cache, and then takes the better of two more runs."""
    rng = np.random.default_rng(0)
    log = {
        "score": rng.normal(size=LOG_ROWS),
        "sex": rng.choice(["female", "male"], LOG_ROWS),
        "site": rng.choice(["north", "east", "south", "west"], LOG_ROWS),
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(log).to_csv(Path(folder, "log.csv"), index=False)
        for name, words in COMMANDS.items():
            _, *times = (seconds_of([w.format(n) for w in words], folder) for n in range(3))
            rows.append([name, f"{min(times):.1f}"])
    table = markdown_table(pd.DataFrame(rows, columns=["Command", "Seconds"]))
    print(table)
    fill_blocks(DOCS / "scale.md", commands=table)


if __name__ == "__main__":
    main()
