"""One face, one score, from any door and any thread."""

import gc
import io
import itertools
import json
import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hydra.core.global_hydra import GlobalHydra
from PIL import Image

import fiqa_lab
from fiqa_lab import Assessor, UserError


@pytest.fixture(scope="module")
def assessor():
    return Assessor.load()


def test_every_kind_of_input_gives_one_result(assessor, portraits):
    Image.fromarray(portraits[0]).save("a.png")
    data = Path("a.png").read_bytes()
    kinds = "a.png", Path("a.png"), data, bytearray(data), io.BytesIO(data), Image.open("a.png")
    results = [assessor.assess(image) for image in (*kinds, portraits[0])]
    assert len({(r.status, r.score, r.percentile, r.box, r.landmarks) for r in results}) == 1
    (left, top, right, bottom) = results[0].box
    result = results[0]
    assert all(left < x < right and top < y < bottom for x, y in result.landmarks)
    assert 0.9 < result.confidence <= 1 and result.accept is None
    assert fiqa_lab.score(data)["score"].item() == result.score

    cut = Image.open(io.BytesIO(data[:999]))
    failures = [assessor.assess(x) for x in (b"", "absent.png", cut, np.zeros((99, 99, 3), "u1"))]
    assert [r.status for r in failures] == ["unreadable"] * 3 + ["no_face"]
    assert {(r.score, r.box) for r in failures} == {(None, None)}
    with pytest.raises(UserError, match="uint8 array"):
        assessor.assess([portraits[0]])
    with pytest.raises(UserError, match="takes no best"):
        Assessor.load(best=True)


@pytest.mark.parametrize("scorer", ["swift", "faceqan_quick", "random"])
def test_it_agrees_with_score_and_eval_alone_or_in_a_batch(scorer, people, run, fresh_cache):
    shutil.copytree(people, "set", ignore=shutil.ignore_patterns("p[3-9]"))
    words = f"scorer={scorer}", "recognizer=tiny"
    own = Assessor.load(*words)
    alone = [own.assess(path).score for path in sorted(Path("set").glob("*/*.png"))]
    run("score", "input=set", *words, "cache=false")
    run("eval", "dataset=folder", "dataset.root=set", *words, "erc.resamples=0", "out=o")
    for scores in (
        [result.score for result in own.stream("set", batch_size=5)],
        pd.read_csv("scores.csv")["score"],
        pd.read_csv("o/scores.csv")["score"],
    ):
        assert list(scores) == pytest.approx(alone, abs=1e-4)


def test_every_face_agrees_with_the_command(assessor, portraits, run):
    Path("in").mkdir()
    Image.fromarray(np.hstack(portraits[:2])).save("in/two.png")
    Image.new("RGB", (99, 99)).save("in/none.png")
    run("score", "input=in", "faces=all")
    table = fiqa_lab.score("in", faces="all")
    table.to_csv("python.csv", index=False)
    pd.testing.assert_frame_equal(pd.read_csv("python.csv"), pd.read_csv("scores.csv"), atol=1e-4)
    assert [r.score for r in assessor.assess_all("in/two.png")] == list(table["score"][1:])


def test_a_stream_reads_no_further_than_it_must(assessor, portraits):
    taken = []
    buffer = np.empty_like(portraits[0])

    def camera():
        for number in itertools.count():
            taken.append(number)
            buffer[:] = portraits[number % 2]
            yield buffer

    results = assessor.stream(camera())
    assert not taken and next(results).image == "<image 0>" and taken == [0]
    first, second = itertools.islice(assessor.stream(camera(), batch_size=2), 2)
    assert first.score != second.score


@pytest.mark.parametrize("scorer", ["swift", "grafiqs"])
def test_threads_share_it(scorer, portraits):
    shared = Assessor.load(scorer=scorer, recognizer="tiny")
    photos = portraits[:2] * 10
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(shared.assess, photos))
    assert together == [shared.assess(photo) for photo in photos[:2]] * 10


def test_it_changes_no_global_state(portraits):
    def state():
        return (
            (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
            (torch.get_num_threads(), torch.is_grad_enabled(), torch.backends.cudnn.allow_tf32),
            (logging.root.manager.disable, logging.root.level, list(logging.root.handlers)),
            (list(warnings.filters), dict(os.environ), GlobalHydra.instance().hydra),
            (signal.getsignal(signal.SIGTERM), threading.active_count(), sorted(Path().iterdir())),
        )

    before = state()
    Assessor.load().assess(portraits[0])
    assert state() == before


def test_it_keeps_nothing_from_its_calls(assessor, portraits):
    def held_after(calls):
        for number in range(calls):
            assessor.assess(np.roll(portraits[0], number, 1))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before = held_after(50)
        # Python's own bounded caches take 50 KB. Keeping each result alone would take 250.
        assert held_after(200) - before < 120_000
    finally:
        tracemalloc.stop()


def test_a_calibration_brings_its_scorer_weights_and_settings(people, run, refused):
    Path("gate").mkdir()
    shutil.copy(Path(__file__).parents[1] / "checkpoints/tiny.ckpt", "gate/my, weights.ckpt")
    probe = "recognizer=checkpoint", "recognizer.checkpoint.weights=gate/my, weights.ckpt"
    scorer = "scorer=serfiq", "scorer.serfiq.passes=9", "seed=3"
    aligner = "aligner=mtcnn_crop", "aligner.mtcnn.min_face=30"
    target = f"input={people}", "target.discard=0.25", "out=gate/a=b.json"
    run("calibrate", *target, *probe, *scorer, *aligner)
    Path("gate").rename("moved")
    gate = Assessor.load("moved/a=b.json")
    assert sum(result.accept for result in gate.stream(people)) == 27
    assert gate.assess(b"").accept is False
    words = "score", f"input={people}", "calibration=moved/a=b.json"
    assert "Accepted: 27 of 36" in run(*words)
    assert "scorer.serfiq.passes was 9" in refused(
        *words, "scorer.serfiq.passes=10", "out=other.csv"
    )
    assert "scorer.serfiq.seed was" in refused(*words, "seed=4", "out=other.csv")

    stored = json.loads(Path("moved/a=b.json").read_text())
    stored["scorer"] |= {"_target_": "os.system", "class": "os.system"}
    Path("moved/a=b.json").write_text(json.dumps(stored))
    assert Assessor.load("moved/a=b.json").assess(people / "p0/0.png").status == "ok"
    stored["scorer"]["settings"]["_target_"] = "os.system"
    Path("moved/a=b.json").write_text(json.dumps(stored))
    assert "_target_ was os.system, and is now not set" in refused(*words, "out=other.csv")


def test_score_keeps_its_networks_until_their_file_changes(portraits, monkeypatch):
    shutil.copy(Path(__file__).parents[1] / "checkpoints/swift.ckpt", "mine.ckpt")
    words = "scorer.swift.weights=mine.ckpt", "aligner=mtcnn"
    first = fiqa_lab.score(portraits[0], *words)["score"].item()
    with monkeypatch.context() as patch:
        patch.setattr(torch, "load", None)
        assert fiqa_lab.score(portraits[0], *words)["score"].item() == first
    content = torch.load("mine.ckpt")
    content["architecture"]["offset"] += 1
    torch.save(content, "mine.ckpt")
    assert fiqa_lab.score(portraits[0], *words)["score"].item() == pytest.approx(first + 1)


LIGHT = """
import sys
import numpy as np
from fiqa_lab import Assessor
from fiqa_lab.core.detection import mtcnn
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.detector import WholeImage

class Brightness:
    size, thread_safe = 8, True
    def outputs_for_crops(self, crops, shots):
        return {"score": crops.mean((1, 2, 3))}

assessor = Assessor(Aligner("none", WholeImage(), box=1), Brightness())
print(assessor.assess(np.full((20, 20, 3), 7, "u1")).score)
print(*{name.split(".")[0] for name in sys.modules} - set(sys.stdlib_module_names))
"""


def test_the_core_runs_without_the_framework():
    score, *loaded = subprocess.check_output([sys.executable, "-c", LIGHT], text=True).split()
    packages = {name for name in loaded if not name.startswith(("_", "cython", "sitecustomize"))}
    assert score == "7.0"
    assert packages <= {
        "fiqa_lab",
        "numpy",
        "cv2",
        "PIL",
        "pillow_heif",
        "onnxruntime",
        "defusedxml",
    }
