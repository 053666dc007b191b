"""The Python steps of ``check_install.sh``, which run in a folder of their own.

``prepare`` runs in the full install, and ``check [EXTRA ...]`` in each light install.
"""

import csv
import json
import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from fiqa_lab import Assessor, UserError, cli

PROGRAM = Path(sys.executable).with_name("fiqa-lab")
PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def prepare():
    """Writes photographs, a video, a bundle, and the full install's decisions."""
    import av
    from PIL import Image

    from fiqa_lab.data.readers import demo

    faces = demo.read()
    for number, name in enumerate(faces.images["image"][::3]):
        Path(f"photos/{number:02}.ppm").write_bytes(faces.read(name))
    portrait = Image.open("photos/00.ppm")
    portrait.save("portrait.heic")
    with av.open("portrait.mp4", "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=256, height=256)
        container.mux(stream.encode(av.VideoFrame.from_image(portrait.resize((256, 256)))))
        container.mux(stream.encode())
    cli.main(
        ["calibrate", "input=photos", "target.discard=0.4", "rules=enrolment", "out=gate.json"]
    )
    cli.main(["score", "input=photos", "calibration=gate.json"])
    cli.main(["export", "calibration=gate.json", "out=gate.zip"])


def check(*extras):
    """Fails unless this light install has just what its extras ask for, and decides rightly."""
    version = subprocess.check_output([PROGRAM, "--version"], text=True)
    assert version == f"fiqa-lab-gate {PROJECT['version']}\n", version
    files = [file for package in metadata.distributions() for file in package.files]
    assert not [file for file in files if file.suffix == ".ckpt" or file.parts[0] == "torch"]
    if sys.platform == "linux" and not {"video", "heif"} & set(extras):
        assert not [file for file in files if re.match("libx26[45]", file.name)]

    gate = Assessor.load("gate.zip")
    with open("scores.csv") as table:
        rows = list(csv.DictReader(table))
    results = list(gate.stream("photos"))
    assert {result.accept for result in results} == {True, False}
    for result, row in zip(results, rows, strict=True):
        # The threshold is one photograph's own score, whose last digits vary with the libraries.
        is_at_threshold = abs(float(row["score"] or "inf") - gate.calibration.threshold) < 1e-4
        assert is_at_threshold or result.accept == (row["accept"] == "True"), (result, row)

    try:
        assert gate.assess("portrait.mp4").status == "ok"
    except UserError as error:
        assert "video" not in extras and "[video]" in str(error), error
    if "serve" in extras:
        check_service(has_heif="heif" in extras)
    else:
        refused = subprocess.run([PROGRAM, "serve", "bundle=gate.zip"], capture_output=True)
        assert b"[serve]" in refused.stderr, refused


def check_service(has_heif):
    """Serves the bundle, and sends it two photographs."""
    command = [PROGRAM, "serve", "bundle=gate.zip", "port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            addresses = (re.search(r"http://127.0.0.1:\d+", line) for line in server.stdout)
            address = next(filter(None, addresses))[0]
            fetch = build_opener(ProxyHandler({})).open
            assert fetch(f"{address}/page.js").read()
            photo = Path("photos/00.ppm").read_bytes()
            assert json.load(fetch(f"{address}/assess", photo))["status"] == "ok"
            try:
                answer = json.load(fetch(f"{address}/assess", Path("portrait.heic").read_bytes()))
                assert has_heif and answer["status"] == "ok", answer
            except HTTPError as refusal:
                answer = refusal.read().decode()
                assert not has_heif and refusal.code == 400 and "[heif]" in answer, answer
        finally:
            server.terminate()


if __name__ == "__main__":
    step, *arguments = sys.argv[1:]
    {"prepare": prepare, "check": check}[step](*arguments)
