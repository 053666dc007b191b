"""Measures the speed and memory of a bundle, which scores photographs without PyTorch.

A bundle is one zip file that holds a face detector and a scorer (a model that rates a face's
quality). Loading it gives an ``Assessor``, the object that finds and scores faces. The photographs
are from LFW, a data set of news photographs of 250 by 250 pixels. Run this as::

    FIQA_LAB_TEST_DATA=DATA python -m experiments.speed.gate [stills] [video] [hour]

The words choose what to measure, by default the first two. It runs on Linux only.

- ``stills``: start-up and single photographs, beside baselines. It fills in ``docs/scale.md``.
- ``video``: following faces through a video. It fills in ``docs/video.md``.
- ``hour``: the memory that the ``score`` command takes on a long video. It only prints.
"""

import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import av
import cv2
import numpy as np
import pandas as pd
from PIL import Image

from experiments.common import DATA, fill_blocks, markdown_table, run_command
from fiqa_lab import Assessor
from fiqa_lab.core.media import images
from fiqa_lab.core.media.photo import Photo

DOCS = Path(__file__).parents[2] / "docs"
DETECTORS = ("mtcnn", "yunet")  # a bundle is made with each
FRAME_RATE = 30  # frames a second, in the simulated videos
CLIP_SECONDS = 10
PHOTO_TABLE_HEADINGS = [
    "What is measured",
    "Detector",
    "Baseline",
    "Baseline's figure",
    "Bundle's figure",
    "Speed-up",
]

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


def time_row(labels: Sequence[str], baseline: float, bundle: float) -> list[str]:
    """Prints and returns a table's row with two times, and how many times faster the bundle is.

    Args:
        labels: The row's first three cells: what is measured, the detector, and the baseline.
        baseline: The baseline's time.
        bundle: The bundle's time, in the same unit.
    """
    row = [*labels, f"{baseline:,.3g}", f"{bundle:,.3g}", f"{baseline / bundle:.3g}"]
    print(*row, sep=" | ", flush=True)
    return row


def start_up_rows(photo: Path, bundles: Mapping[str, Path]) -> list[list[str]]:
    """Returns rows for the time and memory until the first score, with and without a bundle."""
    rows = []
    for name, bundle in bundles.items():
        with_pytorch = measure_process(FIRST_SCORE, photo, f"aligner={name}", repeats=2)
        bundled = measure_process(FIRST_SCORE, photo, bundle, repeats=5)
        detector_and_baseline = (f"`{name}`", "fiqa_lab with PyTorch")
        labels = ("Seconds from starting Python to the first score", *detector_and_baseline)
        rows.append(time_row(labels, with_pytorch.seconds, bundled.seconds))
        peaks = [f"{cost.peak_megabytes:,.0f}" for cost in (with_pytorch, bundled)]
        rows.append(
            ["Peak memory up to the first score, in MB", *detector_and_baseline, *peaks, ""]
        )
    return rows


def small_photo_rows(photos: Sequence[Path], assessors: Mapping[str, Assessor]) -> list[list[str]]:
    """Returns rows for assessing a small JPEG, beside OpenCV merely decoding it and detecting."""
    yunet = cv2.FaceDetectorYN.create(DATA / "weights/yunet_n_dynamic.onnx", "", (250, 250))

    def detect_with_opencv(jpeg: bytes) -> None:
        yunet.detect(cv2.imdecode(np.frombuffer(jpeg, "u1"), cv2.IMREAD_COLOR))

    functions = [detect_with_opencv, *(assessor.assess for assessor in assessors.values())]
    jpegs = [path.read_bytes() for path in photos]
    baseline, *times = least_milliseconds(functions, jpegs, rounds=9)
    rows = []
    for name, milliseconds in zip(assessors, times, strict=True):
        measured = "Milliseconds for a JPEG of 250 by 250 pixels"
        labels = (measured, f"`{name}`", "OpenCV, only finding the face")
        rows.append(time_row(labels, baseline, milliseconds))
    return rows


def phone_photograph(path: Path, rng: np.random.Generator) -> bytes:
    """Returns a JPEG of 12 megapixels, enlarged from one of LFW's 250-pixel images.

    It is given a sensor's grain, without which it would decode faster than a real photograph.
    """
    portrait = Image.open(path).crop((31, 0, 219, 250))  # the middle, in a ratio of 3 to 4
    pixels = np.array(portrait.resize((3000, 4000), Image.BICUBIC))
    grain = 3 * rng.standard_normal((4000, 3000, 1), "f4")
    grainy = (pixels + grain).clip(0, 255).astype("u1")
    file = io.BytesIO()
    Image.fromarray(grainy).save(file, "JPEG", quality=92)
    return file.getvalue()


def score_at_full_size(assessor: Assessor, jpeg: bytes) -> float:
    """Returns a JPEG's score after decoding all its pixels, which ``assess`` avoids."""
    photo = Photo.of(images.decode_image(jpeg))
    face = assessor.aligner.detector([photo])[0][0]
    crop = assessor.aligner.crop(photo, face, assessor.scorer.size)
    return assessor.scorer.outputs_for_crops(crop[None], ())["score"][0]


def large_photo_rows(jpegs: Sequence[bytes], assessors: Mapping[str, Assessor]) -> list[list[str]]:
    """Returns rows for assessing a large JPEG, beside decoding it at full size first.

    It also prints how far the reduced decoding moves the scores.
    """
    rows = []
    for name, assessor in assessors.items():
        at_full_size = partial(score_at_full_size, assessor)
        times = least_milliseconds([at_full_size, assessor.assess], jpegs, rounds=3)
        labels = ("Milliseconds for a JPEG of 12 megapixels", f"`{name}`", "Decoding at full size")
        rows.append(time_row(labels, *times))
        shifts = [abs(at_full_size(jpeg) - assessor.assess(jpeg).score) for jpeg in jpegs]
        print(f"  scores move by {np.mean(shifts):.3f}, at most {max(shifts):.3f}")
    return rows


def measure_stills(photos: Sequence[Path], bundles: Mapping[str, Path]) -> None:
    """Measures the bundles on photographs, and writes the table into ``docs/scale.md``."""
    rows = start_up_rows(photos[0], bundles)
    assessors = {name: Assessor.load(bundle) for name, bundle in bundles.items()}
    rows += small_photo_rows(photos[:100], assessors)

    rng = np.random.default_rng(0)
    large_jpegs = [phone_photograph(path, rng) for path in photos[:6]]
    rows += large_photo_rows(large_jpegs, assessors)
    (decoding,) = least_milliseconds([images.open_photo], large_jpegs, rounds=3)
    print(f"  of that, decoding: {decoding:.1f} ms")
    large_file = bundles["mtcnn"].with_name("large.jpg")
    large_file.write_bytes(large_jpegs[0])
    cost = measure_process(FIRST_SCORE, large_file, bundles["mtcnn"])
    print(f"  peak MB: {cost.peak_megabytes:.0f}")

    table = pd.DataFrame(rows, columns=PHOTO_TABLE_HEADINGS)
    fill_blocks(DOCS / "scale.md", bundle=markdown_table(table))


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
    measurements = {"stills": measure_stills, "video": measure_video, "hour": measure_hour}
    people = pd.read_csv(DATA / "data/lfw/identities.csv").query("split == 'test'")["identity"]
    # The first photograph of each of 100 people.
    photos = [min((DATA / "data/lfw/images" / name).iterdir()) for name in people[:700:7]]
    with tempfile.TemporaryDirectory() as scratch:
        bundles = {name: Path(scratch, f"{name}.zip") for name in DETECTORS}
        for name, bundle in bundles.items():
            run_command("export", f"aligner={name}", f"out={bundle}")
        for word in sys.argv[1:] or ("stills", "video"):
            measurements[word](photos, bundles)


if __name__ == "__main__":
    main()
