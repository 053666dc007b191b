"""Measures the speed and memory of a bundle, which scores photographs without PyTorch.

A bundle is one zip file that holds a face detector and a scorer (a model that rates a face's
quality). Loading it gives an ``Assessor``, the object that finds and scores faces. The photographs
are from LFW, a data set of news photographs of 250 by 250 pixels. Run this as::

    FIQA_LAB_TEST_DATA=DATA python -m experiments.speed.gate [stills] [start] [video] [hour]

The words choose what to measure, by default the first three. It runs on Linux only.

- ``stills``: single photographs, beside the pipeline of ``peer.py``. It fills in ``docs/scale.md``.
- ``start``: the time until the first score. It fills in ``docs/scoring.md``.
- ``video``: following faces through a video. It fills in ``docs/video.md``.
- ``hour``: the memory that the ``score`` command takes on a long video. It only prints.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar
from unittest.mock import patch

import av
import cv2
import numpy as np
import pandas as pd
from PIL import Image

from experiments.common import DATA, fill_blocks, markdown_table, run_command
from experiments.speed.peer import PeerPipeline
from experiments.speed.photographs import kinds_of_photograph, lfw_paths
from fiqa_lab import Assessor

DOCS = Path(__file__).parents[2] / "docs"
DETECTORS = ("mtcnn", "yunet")  # a bundle is made with each
FRAME_RATE = 30  # frames a second, in the simulated videos
CLIP_SECONDS = 10

# These programs run in a new process, so that their time and memory include the imports.
# FIRST_SCORE takes a photograph's path, and then the arguments of Assessor.load.
FIRST_SCORE = """import sys
from fiqa_lab import Assessor
assert Assessor.load(*sys.argv[2:]).assess(sys.argv[1]).status == "ok"
"""
SCORE_COMMAND = """import sys
from fiqa_lab import cli
cli.main(['score', *sys.argv[1:]])
"""
# This is appended to each program. VmHWM is Linux's name for a process's peak memory, in KiB.
PRINT_PEAK_MEGABYTES = """import re
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024)"""

Input = TypeVar("Input")


class ProcessCost(NamedTuple):
    """The time that a process took from its start to its end, and the most memory that it used."""

    seconds: float
    peak_megabytes: float


def measure_process(program: str, *arguments: str | Path, repeats: int = 1) -> ProcessCost:
    """Runs a Python program in a new process, and returns its best time and memory over repeats."""
    words = [sys.executable, "-c", program + PRINT_PEAK_MEGABYTES, *map(str, arguments)]
    seconds = []
    megabytes = []
    for _ in range(repeats):
        start = time.perf_counter()
        printed = subprocess.check_output(words)
        seconds.append(time.perf_counter() - start)
        megabytes.append(float(printed.split()[-1]))
    return ProcessCost(min(seconds), min(megabytes))


def least_milliseconds(
    functions: Sequence[Callable[[Input], object]], inputs: Sequence[Input], rounds: int
) -> np.ndarray:
    """Returns each function's mean time for one input, in its fastest round.

    The functions take turns in each round, so that a busy moment does not fall on one alone.
    """
    milliseconds = np.empty((rounds, len(functions)))
    for round_number in range(rounds):
        for number, function in enumerate(functions):
            start = time.perf_counter()
            for item in inputs:
                function(item)
            milliseconds[round_number, number] = 1000 * (time.perf_counter() - start) / len(inputs)
    return milliseconds.min(0)


def measure_stills(photos: Sequence[Path], bundles: Mapping[str, Path]) -> None:
    """Writes into ``docs/scale.md`` the time from a JPEG's bytes to a result, beside the peer's."""
    cv2.setNumThreads(1)
    peer = PeerPipeline(DATA / "weights")
    assessors = [Assessor.load(bundle, threads=1) for bundle in bundles.values()]
    rows = []
    for kind, jpegs in kinds_of_photograph().items():
        functions = [peer, *(assessor.assess for assessor in assessors)]
        peer_time, *times = least_milliseconds(functions, jpegs, rounds=5)
        peer_found = np.mean([peer(jpeg) is not None for jpeg in jpegs])
        row = [kind, f"{peer_time:.1f}", f"{peer_found:.0%}"]
        for assessor, milliseconds in zip(assessors, times, strict=True):
            found = np.mean([assessor.assess(jpeg).status == "ok" for jpeg in jpegs])
            row += [f"{milliseconds:.1f} ({milliseconds / peer_time:.2f})", f"{found:.0%}"]
        print(*row, sep=" | ", flush=True)
        rows.append(row)
    headings = ["Photographs", "Peer, ms", "Found"]
    for name in bundles:
        headings += [f"`{name}`, ms (over the peer's)", "Found"]
    fill_blocks(DOCS / "scale.md", peer=markdown_table(pd.DataFrame(rows, columns=headings)))


def measure_start(photos: Sequence[Path], bundles: Mapping[str, Path]) -> None:
    """Writes into ``docs/scoring.md`` the time and memory from starting Python to a first score.

    The first use starts with an empty cache, and the later ones with what it left there.
    """
    folder = bundles["mtcnn"].parent
    score_words = f"input={photos[0]}", f"out={folder}/one.csv", "overwrite=true", "cache=false"
    programs = {
        "`score`, on one photograph": (SCORE_COMMAND, *score_words),
        "`Assessor.load()`": (FIRST_SCORE, photos[0]),
        '`Assessor.load("gate.zip")`': (FIRST_SCORE, photos[0], bundles["mtcnn"]),
    }
    rows = []
    for name, words in programs.items():
        with patch.dict(os.environ, FIQA_LAB_CACHE=tempfile.mkdtemp(dir=folder)):
            costs = measure_process(*words), measure_process(*words, repeats=5)
        rows.append([name, *(f"{seconds:.1f} s, {peak:,.0f} MB" for seconds, peak in costs)])
        print(*rows[-1], sep=" | ", flush=True)
    table = pd.DataFrame(rows, columns=["Until the first score", "First use", "Later uses"])
    fill_blocks(DOCS / "scoring.md", start=markdown_table(table))


def write_clip(path: Path, photos: Sequence[Path], width: int, height: int) -> None:
    """Writes a simulated video, in which up to three photographs sway before a textured wall."""
    texture = np.random.default_rng(0).integers(256, size=(18, 32, 3), dtype="u1")
    background = cv2.resize(texture, (width, height), interpolation=cv2.INTER_CUBIC)
    side = height // 2
    top = side // 2
    faces = [np.array(Image.open(photo).resize((side, side))) for photo in photos]
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", FRAME_RATE, options={"preset": "ultrafast"})
        stream.width = width
        stream.height = height
        for frame in range(FRAME_RATE * CLIP_SECONDS):
            pixels = background.copy()
            for place, face in enumerate(faces):
                sway = int(20 + 20 * np.sin(frame / 20 + place))  # pixels
                left = place * width // 3 + sway
                pixels[top : top + side, left : left + side] = face
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())


def track_whole_video(assessor: Assessor, video: Path) -> None:
    """Assesses every face in every frame of a video, and drops the results."""
    list(assessor.track(video))


def measure_video(photos: Sequence[Path], bundles: Mapping[str, Path]) -> None:
    """Writes into ``docs/video.md`` how many times faster than real time a 720p clip is scored."""
    clip = bundles["mtcnn"].with_name("clip.mp4")
    rows = []
    for face_count in (0, 1, 3):
        write_clip(clip, photos[:face_count], 1280, 720)
        trackers = [partial(track_whole_video, Assessor.load(path)) for path in bundles.values()]
        speeds = 1000 * CLIP_SECONDS / least_milliseconds(trackers, [clip], rounds=2)
        rows.append([face_count, *(f"{speed:.1f}" for speed in speeds)])
        print(rows[-1], flush=True)
    table = pd.DataFrame(rows, columns=["Faces in the video", *(f"`{name}`" for name in bundles)])
    fill_blocks(DOCS / "video.md", speed=markdown_table(table))


def write_repeated(path: Path, clip: Path, repeats: int) -> None:
    """Writes a video that plays a clip several times over, without encoding it again."""
    with av.open(path, "w") as video:
        for repeat in range(repeats):
            with av.open(clip) as source:
                if repeat == 0:
                    stream = video.add_stream_from_template(source.streams.video[0])
                for packet in source.demux():
                    if not packet.size:  # the empty packet that ends a stream
                        continue
                    # Each repeat's packets must be shown (pts) and decoded (dts) one clip later.
                    delay = int(CLIP_SECONDS * repeat / packet.time_base)
                    packet.pts += delay
                    packet.dts += delay
                    packet.stream = stream
                    video.mux(packet)


def measure_hour(photos: Sequence[Path], bundles: Mapping[str, Path]) -> None:
    """Prints the ``score`` command's peak memory on five minutes of video, and on an hour."""
    folder = bundles["mtcnn"].parent
    write_clip(folder / "part.mp4", photos[:1], 320, 180)
    for minutes in (5, 60):
        write_repeated(folder / "long.mp4", folder / "part.mp4", 60 * minutes // CLIP_SECONDS)
        seconds, peak = measure_process(
            SCORE_COMMAND,
            f"input={folder}/long.mp4",
            f"out={folder}/rows.csv",
            "overwrite=true",
            "aligner=yunet",
            f"save_frames={folder}/best",
        )
        rows = len(pd.read_csv(folder / "rows.csv"))
        print(
            f"{minutes} minutes: {rows:,} rows in {seconds:.0f} s, peak {peak:.0f} MB", flush=True
        )


def main() -> None:
    """Exports a bundle with each detector, and takes the measurements that the arguments name."""
    measurements = {
        "stills": measure_stills,
        "start": measure_start,
        "video": measure_video,
        "hour": measure_hour,
    }
    photos = lfw_paths()
    with tempfile.TemporaryDirectory() as scratch:
        bundles = {name: Path(scratch, f"{name}.zip") for name in DETECTORS}
        for name, bundle in bundles.items():
            run_command("export", f"aligner={name}", f"out={bundle}")
        for word in sys.argv[1:] or ("stills", "start", "video"):
            measurements[word](photos, bundles)


if __name__ == "__main__":
    main()
