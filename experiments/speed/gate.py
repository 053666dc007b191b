"""A bundle's start, memory and speed, and video's, each beside its baseline. Linux only.

FIQA_LAB_TEST_DATA=DATA python -m experiments.speed.gate [stills] [video] [hour]
"""

import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import cv2
import numpy as np
import pandas as pd
from PIL import Image

from experiments.common import DATA, command, fill, markdown
from fiqa_lab import Assessor
from fiqa_lab.core.media import images
from fiqa_lab.core.media.photo import Photo

DOCS = Path(__file__).parents[2] / "docs"
DETECTORS = ("mtcnn", "yunet")
PEAK = """import re
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024)"""
FIRST_SCORE = """import sys
from fiqa_lab import Assessor
assert Assessor.load(*sys.argv[2:]).assess(sys.argv[1]).status == "ok"
"""
SCORE = "import sys\nfrom fiqa_lab import cli\ncli.main(['score', *sys.argv[1:]])\n"


def process(code, *arguments):
    """Seconds from start to end, and peak megabytes."""
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", code + PEAK, *map(str, arguments)])
    return time.perf_counter() - start, float(printed.split()[-1])


def in_turns(sides, items, turns):
    """Each side's least milliseconds per item."""

    def timed(work):
        start = time.perf_counter()
        for item in items:
            work(item)
        return 1000 * (time.perf_counter() - start) / len(items)

    return np.min([list(map(timed, sides)) for _ in range(turns)], 0)


def phone_photograph(path, rng):
    """An enlarged face with a sensor's grain, without which a JPEG decodes too quickly."""
    pixels = np.array(Image.open(path).crop((31, 0, 219, 250)).resize((3000, 4000), Image.BICUBIC))
    grainy = (pixels + 3 * rng.standard_normal((4000, 3000, 1), "f4")).clip(0, 255).astype("u1")
    Image.fromarray(grainy).save(file := io.BytesIO(), "JPEG", quality=92)
    return file.getvalue()


def stills(paths, bundles):
    rows = []

    def report(work, baseline, ours):
        rows.append([work, f"{baseline:,.3g}", f"{ours:,.3g}", f"{baseline / ours:.3g}"])
        print(*rows[-1], sep=" | ", flush=True)

    for name, bundle in bundles.items():
        whole = np.min([process(FIRST_SCORE, paths[0], f"aligner={name}") for _ in range(2)], 0)
        light = np.min([process(FIRST_SCORE, paths[0], bundle) for _ in range(5)], 0)
        report(f"Seconds to the first score, `{name}`, against the framework", whole[0], light[0])
        rows.append(
            [f"Peak MB until then, `{name}`", *(f"{x[1]:,.0f}" for x in (whole, light)), ""]
        )
    gates = {name: Assessor.load(bundle) for name, bundle in bundles.items()}
    yunet = cv2.FaceDetectorYN.create(DATA / "weights/yunet_n_dynamic.onnx", "", (250, 250))
    sides = [lambda data: yunet.detect(cv2.imdecode(np.frombuffer(data, "u1"), 1))]
    sides += [gate.assess for gate in gates.values()]
    theirs, *ours = in_turns(sides, [path.read_bytes() for path in paths[:100]], 9)
    for name, ms in zip(gates, ours, strict=True):
        report(f"ms for a 250-pixel JPEG, `{name}`, against OpenCV's decoder and YuNet", theirs, ms)

    rng = np.random.default_rng(0)
    large = [phone_photograph(path, rng) for path in paths[:6]]
    for name, gate in gates.items():

        def at_full_size(data, gate=gate):
            photo = Photo.of(images.decode(data))
            crop = gate.aligner.crop(photo, gate.aligner.detector([photo])[0][0], gate.scorer.size)
            return gate.scorer.outputs_for_crops(crop[None], ())["score"][0]

        times = in_turns([at_full_size, gate.assess], large, 3)
        report(f"ms for 12 megapixels, `{name}`, against decoding it whole", *times)
        shifts = [abs(at_full_size(data) - gate.assess(data).score) for data in large]
        print(f"  scores move by {np.mean(shifts):.3f}, at most {max(shifts):.3f}")
    print(f"  of that, decoding: {in_turns([images.open_photo], large, 3)[0]:.1f} ms")
    print(f"  peak MB: {process(FIRST_SCORE, saved(large[0], bundle), bundles['mtcnn'])[1]:.0f}")
    table = pd.DataFrame(rows, columns=["Work", "Baseline", "Bundle", "Ratio"])
    fill(DOCS / "scale.md", bundle=markdown(table))


def saved(data, beside):
    (path := beside.with_name("large.jpg")).write_bytes(data)
    return path


def film(path, faces, size, seconds):
    """Simulated: photographs that drift across a textured background, at 30 frames a second."""
    width, height = size
    texture = np.random.default_rng(0).integers(256, size=(18, 32, 3), dtype="u1")
    background = cv2.resize(texture, size, interpolation=cv2.INTER_CUBIC)
    side = height // 2
    photos = [np.array(Image.open(face).resize((side, side))) for face in faces]
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", 30, options={"preset": "ultrafast"})
        stream.width, stream.height = size
        for number in range(30 * seconds):
            pixels = background.copy()
            for place, photo in enumerate(photos):
                x = place * width // 3 + int(20 + 20 * np.sin(number / 20 + place))
                pixels[side // 2 :, x : x + side][:side] = photo
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())
    return path


def video(paths, bundles):
    rows, seconds = [], 10
    for count in (0, 1, 3):
        clip = film(bundles["mtcnn"].with_name("clip.mp4"), paths[:count], (1280, 720), seconds)
        gates = (Assessor.load(bundle) for bundle in bundles.values())
        sides = [lambda path, gate=gate: list(gate.track(path)) for gate in gates]
        rows.append([count, *(f"{1000 * seconds / ms:.1f}" for ms in in_turns(sides, [clip], 2))])
        print(rows[-1], flush=True)
    table = pd.DataFrame(rows, columns=["Faces", *(f"`{name}`" for name in bundles)])
    fill(DOCS / "video.md", speed=markdown(table))


def hour(paths, bundles):
    """The command's peak memory on a short video and on an hour of it, every frame with a row."""
    folder = bundles["mtcnn"].parent
    part = film(folder / "part.mp4", paths[:1], (320, 180), 10)
    for minutes in (5, 60):
        with av.open(folder / "long.mp4", "w") as out:
            for repeat in range(6 * minutes):
                with av.open(part) as source:
                    if not repeat:
                        stream = out.add_stream_from_template(source.streams.video[0])
                    for packet in (packet for packet in source.demux() if packet.size):
                        shift = int(10 * repeat / packet.time_base)
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = stream
                        out.mux(packet)
        words = f"input={folder}/long.mp4", f"out={folder}/rows.csv", "overwrite=true"
        seconds, peak = process(SCORE, *words, "aligner=yunet", f"save_frames={folder}/best")
        rows = len(pd.read_csv(folder / "rows.csv"))
        print(
            f"{minutes} minutes: {rows:,} rows in {seconds:.0f} s, peak {peak:.0f} MB", flush=True
        )


def main():
    people = pd.read_csv(DATA / "data/lfw/identities.csv").query("split == 'test'")["identity"]
    paths = [min((DATA / "data/lfw/images" / name).iterdir()) for name in people[:700:7]]
    with tempfile.TemporaryDirectory() as scratch:
        bundles = {name: Path(scratch, f"{name}.zip") for name in DETECTORS}
        for name, bundle in bundles.items():
            command("export", f"aligner={name}", f"out={bundle}")
        for part in sys.argv[1:] or ("stills", "video"):
            {"stills": stills, "video": video, "hour": hour}[part](paths, bundles)


if __name__ == "__main__":
    main()
