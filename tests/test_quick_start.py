"""Scoring starts without PyTorch, from converted networks that are never out of date."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image

import fiqa_lab
from fiqa_lab import Assessor, UserError
from fiqa_lab.detectors import mtcnn
from fiqa_lab.nets import engine
from fiqa_lab.pipeline import loop, score_run
from fiqa_lab.scorers.learned import Learned
from fiqa_lab.scorers.scorer import Faces
from fiqa_lab.store import checkpoint, conversions
from fiqa_lab.store.conversions import Conversion, ConversionFile
from fiqa_lab.store.files import packaged_folder
from fiqa_lab.store.history import TrainingHistory

PROJECT = Path(__file__).parents[1]
SWIFT = packaged_folder("checkpoints") / "swift.ckpt"
HEAVY = {"torch", "pytorch_lightning", "mlflow", "onnx", "matplotlib"}
CROPS = np.random.default_rng(0).integers(256, size=(3, 96, 96, 3), dtype="u1")
CONVERSION = Conversion(bytes(range(256)) * 40, {"size": 3})
#: Runs statements in turn, and saves what each printed and which modules were imported by then.
RUNNER = """
import contextlib, io, json, sys
import fiqa_lab
from fiqa_lab.cli import main
steps = []
for statement in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        exec(statement)
    steps.append([printed.getvalue(), list(sys.modules)])
print(json.dumps(steps))
"""


def in_new_process(*statements):
    """Returns what each statement printed, and the modules that were imported after it."""
    done = subprocess.run(
        [sys.executable, "-c", RUNNER, *statements],
        env=os.environ | {"PYTHONPATH": str(PROJECT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "Error" not in done.stderr, done.stderr
    return [(printed, set(modules)) for printed, modules in json.loads(done.stdout)]


@pytest.fixture
def empty_cache(fresh_cache):
    """The folder of conversions in a new cache, which MTCNN too must fill again."""
    mtcnn._pretrained_networks.cache_clear()
    return fresh_cache / conversions.FOLDER


@pytest.fixture
def exports(monkeypatch):
    """A list that gains an item whenever a module is converted to ONNX."""
    calls = []
    to_onnx = engine.to_onnx

    def counted(*arguments, **options):
        calls.append(1)
        return to_onnx(*arguments, **options)

    monkeypatch.setattr(engine, "to_onnx", counted)
    return calls


def scores_of(scorer):
    crops = np.stack([Image.fromarray(crop).resize((scorer.size,) * 2) for crop in CROPS])
    return np.asarray(scorer(Faces(crops))["score"])


def write_video(path, picture):
    with av.open(path, "w") as video:
        stream = video.add_stream("mpeg4", rate=5, width=192, height=192)
        frame = Image.fromarray(picture).resize((192, 192))
        for _ in range(3):
            video.mux(stream.encode(av.VideoFrame.from_image(frame)))
        video.mux(stream.encode())


def test_a_second_use_needs_no_torch_and_equals_the_first_through_lightning(
    empty_cache, run, people, portraits, monkeypatch
):
    shutil.copytree(people, "photos")
    Path("photos/broken.jpg").write_bytes(b"no image")
    Image.new("RGB", (80, 80)).save("photos/black.png")
    Image.fromarray(np.hstack(portraits[:2])).save("two.png")
    write_video("clip.mp4", portraits[0])
    commands = [
        "input=two.png",
        "input=two.png faces=all components=true",
        "input=photos calibration=calibration.json contact_sheet={out}.png",
        "input=two.png calibration=gate.zip",
        "input=two.png aligner.mtcnn.min_face=20 aligner=mtcnn_crop",
        "input=clip.mp4",
    ]

    def words(number, prefix):
        out = f"{prefix}{number}"
        return ["score", *commands[number].format(out=out).split(), f"out={out}.csv", "cache=false"]

    monkeypatch.setattr(score_run, "may_stay_on_cpu", lambda trainer: False)
    first = [run(*words(0, "first"))]
    run("calibrate", "input=photos", "target.discard=0.25")
    run("export", "calibration=calibration.json", "out=gate.zip")
    first += [run(*words(number, "first")) for number in range(1, len(commands))]
    assessor = Assessor.load("calibration.json")

    load, gate, table, usage, *later = in_new_process(
        "print(fiqa_lab.Assessor.load().scorer.fingerprint)",
        "a = fiqa_lab.Assessor.load('calibration.json'); print(a.describe(), a.assess('two.png'))",
        "print(fiqa_lab.score('two.png')['score'].item())",
        "main(['score', '--help'])",
        *(f"main({words(number, 'later')})" for number in range(len(commands))),
    )
    assert not later[-1][1] & HEAVY and "pandas" not in gate[1]
    assert (
        "scipy.stats" not in later[1][1]
    )  # Only the next command, which tests for drift, needs it.
    assert load[0] == f"{assessor.scorer.fingerprint}\n"
    assert gate[0] == f"{assessor.describe()} {assessor.assess('two.png')}\n"
    assert float(table[0]) == assessor.assess("two.png").score
    assert "contact_sheet" in usage[0]
    assert [printed.replace("later", "first") for printed, _ in later] == first
    written = sorted(Path().glob("first*"))
    assert len(written) == len(commands) + 1
    for file in written:
        assert file.read_bytes() == Path(file.name.replace("first", "later")).read_bytes(), file


def test_published_detectors_need_no_torch_the_second_time(shared, empty_cache, portraits):
    Image.fromarray(portraits[0]).save("a.png")
    names = ("yunet", "retinaface", "scrfd")
    first = [Assessor.load(aligner=name).assess("a.png") for name in names]
    later = in_new_process(
        *(f"print(fiqa_lab.Assessor.load(aligner='{name}').assess('a.png'))" for name in names)
    )
    assert [printed.strip() for printed, _ in later] == list(map(str, first))
    assert not later[-1][1] & HEAVY


@pytest.mark.parametrize(
    ("words", "limit", "has_gpu", "uses_lightning"),
    [
        ("", 4, True, False),
        ("trainer.accelerator=cpu", 3, True, False),
        ("", 3, False, False),
        ("", 3, True, True),
        ("scorer=norm recognizer=tiny", 4, False, True),
    ],
)
def test_light_networks_skip_lightning_unless_a_large_job_has_a_gpu(
    words, limit, has_gpu, uses_lightning, people, run, monkeypatch
):
    monkeypatch.setattr("fiqa_lab.process.machines._has_gpu", lambda: has_gpu)
    loops = []
    predict = loop.predict
    monkeypatch.setattr(loop, "predict", lambda *arguments: loops.append(predict(*arguments)))
    monkeypatch.setattr(score_run, "SMALL_JOB_STILLS", limit)
    assert "4 ok" in run("score", f"input={people / 'p0'}", "cache=false", *words.split())
    assert bool(loops) == uses_lightning


def test_a_small_job_keeps_its_results_and_cache_clears_the_networks(
    empty_cache, people, run, monkeypatch
):
    run("score", f"input={people / 'p0'}", "out=first.csv")
    monkeypatch.setattr(Learned, "__call__", None)
    run("score", f"input={people / 'p0'}", "out=later.csv")
    assert Path("later.csv").read_text() == Path("first.csv").read_text()

    (line,) = (line for line in run("cache").splitlines() if str(empty_cache) in line)
    size = sum(file.stat().st_size for file in empty_cache.iterdir())
    assert size and line.split()[0] == f"{size / 1e6:.1f}"
    run("cache", "clear")
    assert not list(empty_cache.glob("*"))


def test_new_weights_in_the_same_file_are_converted_again(empty_cache, exports):
    weights = Path(shutil.copy(SWIFT, "model.ckpt"))
    expected = scores_of(Learned(weights, "swift"))
    stored = Learned(weights, "swift")
    assert np.array_equal(scores_of(stored), expected) and len(exports) == 1

    content = checkpoint.read(weights)
    content["architecture"]["offset"] += 1
    torch.save(content, weights)
    assert scores_of(Learned(weights, "swift")) == pytest.approx(expected + 1, abs=1e-5)
    with pytest.raises(UserError, match="changed while it was in use"):
        stored.as_network()
    with pytest.raises(UserError, match="holds a swift model, not sdd"):
        Learned(weights, "sdd")


def test_a_network_that_its_user_changed_is_neither_stored_nor_replaced(empty_cache):
    def shifted_scores():
        scorer = Learned(SWIFT, "swift")
        scorer.network.offset += 1
        return scores_of(scorer)

    before_storing = shifted_scores()
    expected = scores_of(Learned(SWIFT, "swift")) + 1
    assert before_storing == pytest.approx(expected, abs=1e-5)
    assert shifted_scores() == pytest.approx(expected, abs=1e-5)


def test_the_training_images_are_known_but_not_stored(empty_cache):
    scores_of(Learned(SWIFT, "swift"))
    expected = TrainingHistory.from_content(checkpoint.read(SWIFT))
    facts = ConversionFile(SWIFT, "scorer", "swift", ()).read().facts
    assert set(facts["others"]["history"]).isdisjoint({"trained_on", "recipe", "run_id"})

    state = torch.random.get_rng_state()
    history = Learned(SWIFT, "swift").history
    assert len(expected.trained_on) and np.array_equal(history.trained_on, expected.trained_on)
    for name in vars(expected).keys() - {"trained_on"}:
        assert getattr(history, name) == getattr(expected, name), name
    assert torch.equal(torch.random.get_rng_state(), state)


def test_scoring_works_without_a_cache_that_can_be_written(portraits, monkeypatch, capsys):
    expected = Assessor.load().assess(portraits[0])
    Path("file").touch()  # Not even root can make a folder inside a file.
    monkeypatch.setenv("FIQA_LAB_CACHE", "file/cache")
    assert Assessor.load().assess(portraits[0]) == expected
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("change", ["code", "library"])
def test_an_upgrade_outdates_a_conversion(change, empty_cache, monkeypatch):
    source = Path("package/nets/layers.py")
    source.parent.mkdir(parents=True)
    source.write_text("WIDTH = 1")
    monkeypatch.setattr(fiqa_lab, "__file__", "package/__init__.py")

    def in_a_new_run():
        monkeypatch.setattr(conversions, "_INSTALLATION", conversions._installation_hash())
        return ConversionFile(SWIFT, "stored")

    in_a_new_run().write(CONVERSION)
    assert in_a_new_run().read() == CONVERSION
    if change == "code":
        source.write_text("WIDTH = 22")
    else:
        monkeypatch.setattr(conversions.metadata, "version", lambda library: "99.0")
    ConversionFile(SWIFT, "by a process that began before the upgrade").write(CONVERSION)
    assert len(list(empty_cache.iterdir())) == 1
    assert in_a_new_run().read() is None


def test_a_damaged_conversion_is_never_used_and_is_replaced(empty_cache):
    file = ConversionFile(SWIFT)
    file.write(CONVERSION)
    (path,) = empty_cache.iterdir()
    whole = path.read_bytes()
    damaged = [whole[:length] for length in (0, 50, 4096, len(whole) - 3000)]
    # The header, the table's definition at the end of the first page, and all the rest.
    for place in (*range(0, 100, 3), *range(3900, 4096, 5), *range(4096, len(whole), 499)):
        damaged.append(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
    for content in damaged:
        path.write_bytes(content)
        assert file.read() in (None, CONVERSION)
        file.write(CONVERSION)
        assert file.read() == CONVERSION


def test_many_at_once_see_a_whole_conversion_or_none(empty_cache):
    def first_use(number):
        file = ConversionFile(SWIFT)
        before = file.read()
        file.write(CONVERSION)
        return before, file.read()

    with ThreadPoolExecutor(6) as pool:
        seen = [conversion for pair in pool.map(first_use, range(6)) for conversion in pair]
    assert all(conversion in (None, CONVERSION) for conversion in seen)
    assert first_use(6)[1] == CONVERSION


def test_the_cache_of_conversions_stays_small(empty_cache, monkeypatch):
    monkeypatch.setattr(conversions, "MAX_CONVERSIONS", 2)
    monkeypatch.setattr(conversions, "MAX_GRAPH_BYTES", len(CONVERSION.graph))
    ConversionFile(SWIFT, "large").write(Conversion(CONVERSION.graph + b".", {}))
    for number in range(3):
        ConversionFile(SWIFT, number).write(CONVERSION)
        for path in empty_cache.iterdir():  # Age them, as the clock may not have moved.
            os.utime(path, (0, path.stat().st_mtime - 60))
    kept = [bool(ConversionFile(SWIFT, name).read()) for name in ("large", 0, 1, 2)]
    assert kept == [False, False, True, True]
