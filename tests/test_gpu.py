"""The commands on a real GPU, compared with the CPU. ``make test-gpu`` runs these tests.

They need no download and no files of the user's: the faces are the demo's simulated shots, and the
networks are the bundled ones. Without CUDA they are skipped, unless ``FIQA_LAB_FAKE_GPU`` is set,
as by ``make test-fake-gpu``. They then run on a fake GPU, with fewer steps and smaller networks.

The tests named ``test_speed_...`` print images a second, and so must run with nothing beside them.
No timing is asserted.
"""

import os
import time
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import torch

import fiqa_lab
from fiqa_lab import Assessor
from fiqa_lab.data.readers import demo
from fiqa_lab.models.model import Model
from tests.fake_cuda import HAS_REAL_GPU, gpu_work, real_or_fake_cuda
from tests.short_trainings import (
    PRECISIONS,
    TRAINED_MODELS,
    PreparedTraining,
    short_training,
    shrink_large_networks,
)
from tests.test_devices import tiny_as_onnx_file

pytestmark = pytest.mark.skipif(
    not (HAS_REAL_GPU or os.environ.get("FIQA_LAB_FAKE_GPU")), reason="needs a GPU with CUDA"
)

ON_CPU = "trainer.accelerator=cpu"
SCORERS = ("swift", "norm", "mirror", "serfiq", "faceqan_quick", "grafiqs", "prefiqs")
#: The steps of a short training. In ``16-mixed``, PyTorch skips the first dozen or so, while it
#: looks for a scale at which the gradients do not overflow.
STEPS = 24 if HAS_REAL_GPU else 3
#: The steps and the batch size of a training that is timed.
TIMED_TRAINING = {"steps": 6, "batch_size": 32} if HAS_REAL_GPU else {"steps": 2, "batch_size": 2}
#: A first factor on the loss in ``16-mixed`` that is so low that no step need be skipped.
LOW_LOSS_SCALE = 4.0
#: How far a score may lie from the CPU's, in standard deviations of the scores. The devices round
#: differently, which moves a few pixels of a crop by one grey level. An H100 stayed within 0.01.
TOLERANCE = 0.03


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Forty of the demo's images as files: one of each person under each condition."""
    root = tmp_path_factory.mktemp("photos")
    dataset = demo.read()
    for name in dataset.images["image"][:: demo.SHOTS_PER_CONDITION]:
        (root / name).parent.mkdir(exist_ok=True)
        (root / f"{name}.png").write_bytes(dataset.read(name))
    return root


@pytest.fixture(autouse=True)
def _gpu(monkeypatch):
    """Supplies the GPU, and undoes what a test or a training has set for the whole process."""
    if not HAS_REAL_GPU:
        scaler = partial(torch.amp.GradScaler, init_scale=LOW_LOSS_SCALE)
        monkeypatch.setattr(torch.amp, "GradScaler", scaler)
    with real_or_fake_cuda():
        yield
    torch.set_float32_matmul_precision("highest")
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def on_gpu(run):
    """Runs a command with the default hardware settings, and checks that it used the GPU."""

    def command(*words):
        before = gpu_work()
        printed = run(*words)
        assert gpu_work() > before
        return printed

    return command


@pytest.fixture
def on_cpu(run):
    """Runs a command on the CPU, and checks that it left the GPU alone."""

    def command(*words):
        before = gpu_work()
        printed = run(*words, ON_CPU)
        assert gpu_work() == before
        return printed

    return command


def difference(found, expected):
    """Returns the largest gap between two lists of scores, in standard deviations of the second."""
    found = np.asarray(found, float)
    expected = np.asarray(expected, float)
    assert list(np.isnan(found)) == list(np.isnan(expected))
    return np.nanmax(np.abs(found - expected)) / np.nanstd(expected)


@pytest.fixture(autouse=True)
def _no_job_is_small(monkeypatch):
    """A small job of ``score`` would stay on the CPU, and these tests have few images."""
    monkeypatch.setattr("fiqa_lab.pipeline.score_run.SMALL_JOB_STILLS", 0)


@pytest.fixture
def score_photos(photos):
    """Scores the photos by a function such as ``on_gpu``, and returns the table."""

    def score(command, *words):
        command("score", f"input={photos}", "recognizer=tiny", "overwrite=true", *words)
        return pd.read_csv("scores.csv")

    return score


@pytest.mark.parametrize("scorer", SCORERS)
def test_score_agrees_with_the_cpu_and_repeats(scorer, score_photos, on_gpu, on_cpu):
    words = f"scorer={scorer}", "cache=false"
    cpu = score_photos(on_cpu, *words)
    gpu = score_photos(on_gpu, *words)
    assert list(gpu["status"]) == list(cpu["status"])
    assert difference(gpu["score"], cpu["score"]) < TOLERANCE
    pd.testing.assert_frame_equal(score_photos(on_gpu, *words), gpu, check_exact=True)
    in_small_batches = score_photos(on_gpu, *words, "batch_size=5")
    assert difference(in_small_batches["score"], gpu["score"]) < TOLERANCE


def test_a_recogniser_in_an_onnx_file_agrees_with_the_cpu(parts, score_photos, on_gpu, on_cpu):
    """The file runs on the GPU with ``onnxruntime-gpu``. Otherwise only the crops do."""
    words = "scorer=norm", *tiny_as_onnx_file(parts), "cache=false"
    cpu = score_photos(on_cpu, *words)
    assert difference(score_photos(on_gpu, *words)["score"], cpu["score"]) < TOLERANCE


def test_the_callers_lower_precision_changes_no_score(people):
    def scores():
        return list(fiqa_lab.score(people, "scorer=serfiq", "recognizer=tiny")["score"])

    expected = scores()
    with torch.autocast("cuda"):
        assert scores() == expected
    torch.set_float32_matmul_precision("medium")
    assert scores() == expected


def test_eval_gives_the_cpus_tables(on_gpu, on_cpu):
    words = "eval", "cache=false", "erc.resamples=20", "erc.shuffles=19"
    on_cpu(*words, "out=cpu")
    on_gpu(*words, "out=gpu")

    def tables(name):
        return pd.read_csv(f"gpu/{name}.csv"), pd.read_csv(f"cpu/{name}.csv")

    pd.testing.assert_frame_equal(*tables("images"))
    pd.testing.assert_frame_equal(*tables("verification"), atol=1e-3)
    # Two images with nearly equal scores may swap places, which moves a small group's curve.
    pd.testing.assert_frame_equal(*tables("summary"), atol=0.02)
    gpu, cpu = tables("scores")
    for _, rows in cpu.groupby("scorer"):
        assert difference(gpu["score"][rows.index], rows["score"]) < TOLERANCE


def test_a_gate_calibrated_on_the_gpu_decides_alike_on_the_cpu(photos, on_gpu, run):
    on_gpu("calibrate", f"input={photos}", "target.discard=0.3", "cache=false")
    run("export", "calibration=calibration.json", "out=gate.zip")
    files = sorted(photos.glob("*/*.png"))
    gpu = fiqa_lab.score(files, calibration="calibration.json")
    for source in ("calibration.json", "gate.zip"):
        gate = Assessor.load(source)
        results = list(gate.stream(files))
        assert difference([result.score for result in results], gpu["score"]) < TOLERANCE
        # The threshold is one image's own score, so rounding may put that image on either side.
        is_clear = ~np.isclose(gpu["score"], gate.calibration.threshold, atol=0.01)
        accepted = np.array([bool(result.accept) for result in results])
        assert list(accepted[is_clear]) == list(gpu["accept"][is_clear])
        assert is_clear.mean() > 0.8 and accepted.mean() == pytest.approx(0.7, abs=0.05)


def test_the_cpu_and_the_gpu_share_the_cache(score_photos, fresh_cache, on_gpu, on_cpu, run):
    from_gpu = score_photos(on_gpu, "scorer=norm")
    assert score_photos(on_cpu, "scorer=norm").equals(from_gpu)
    # The CPU adds a scorer to the GPU's faces and embeddings, and the GPU reads the result.
    mixed = score_photos(on_cpu, "scorer=prefiqs")
    assert score_photos(run, "scorer=prefiqs").equals(mixed)
    expected = score_photos(on_cpu, "scorer=prefiqs", "cache=false")
    assert difference(mixed["score"], expected["score"]) < TOLERANCE


def train_command(model, people, *more):
    """Returns the words of a ``train`` command with one epoch of a few small steps."""
    return "train", *short_training(model, people, *more, steps=STEPS)


class Training(NamedTuple):
    """What one training did.

    Attributes:
        losses: The loss of each step.
        movement: How far each of the network's parameters moved, as one flat array.
    """

    losses: np.ndarray
    movement: np.ndarray


@pytest.fixture
def watch_training(monkeypatch):
    """Runs a training by a function such as ``on_gpu``, and returns a ``Training``."""

    def flat_weights(model):
        return torch.cat([tensor.detach().cpu().flatten() for tensor in model.network.parameters()])

    def watch(command, *words):
        weights = []
        losses = []
        training_step = Model.training_step

        def recorded_step(model, batch, index):
            loss = training_step(model, batch, index)
            losses.append(loss.item())
            return loss

        with monkeypatch.context() as patch:
            patch.setattr(Model, "training_step", recorded_step)
            for hook in ("on_train_start", "on_train_end"):
                patch.setattr(Model, hook, lambda model: weights.append(flat_weights(model)))
            command(*words)
        return Training(np.array(losses), (weights[1] - weights[0]).numpy())

    return watch


def scoring_words(model, folder):
    """Returns the settings with which ``score`` uses the model that was trained into a folder."""
    path = f"{folder}/model.ckpt"
    if model == "ddpm":
        weights = f"scorer.diffiqa.weights={path}"
        return "scorer=diffiqa", weights, "scorer.diffiqa.repeats=1", "recognizer=tiny"
    if model == "tiny":
        return "scorer=norm", "recognizer=checkpoint", f"recognizer.checkpoint.weights={path}"
    return f"scorer={model}", f"scorer.{model}.weights={path}"


def assert_scores_anywhere(model, folder, people):
    """Checks that a checkpoint holds only CPU tensors, and scores alike on the CPU and the GPU."""
    locations = set()

    def note_location(storage, location):
        locations.add(location)
        return storage

    torch.load(f"{folder}/model.ckpt", map_location=note_location, weights_only=True)
    assert locations == {"cpu"}
    files = sorted(people.glob("*/0.png"))
    words = scoring_words(model, folder)
    cpu = fiqa_lab.score(files, *words, ON_CPU)["score"]
    gpu = fiqa_lab.score(files, *words)["score"]
    assert np.isfinite(cpu).all() and cpu.nunique() > 1
    assert difference(gpu, cpu) < TOLERANCE


def cosine(first, second):
    return first @ second / (np.linalg.norm(first) * np.linalg.norm(second))


@pytest.mark.parametrize("model", TRAINED_MODELS)
def test_training_follows_the_cpu_in_every_precision(
    model, people, watch_training, on_gpu, on_cpu, monkeypatch
):
    # The CPU and the GPU draw different dropout masks from one seed.
    monkeypatch.setattr(torch.nn.functional, "dropout", lambda x, *args, **kwargs: x)
    words = train_command(model, people)
    cpu = watch_training(on_cpu, *words, "out=cpu")
    for precision in PRECISIONS:
        out = f"gpu_{precision}"
        gpu = watch_training(on_gpu, *words, f"trainer.precision={precision}", f"out={out}")
        assert np.isfinite(gpu.losses).all() and len(gpu.losses) == STEPS, precision
        assert gpu.losses[0] == pytest.approx(cpu.losses[0], rel=0.02), precision
        distance = np.linalg.norm(gpu.movement) / np.linalg.norm(cpu.movement)
        if precision == "16-mixed":  # It skips its first steps, and so takes another path.
            assert 0.3 < distance < 1.2, precision
        else:
            assert 0.8 < distance < 1.2, precision
            # Adam takes full steps even where the gradient is only rounding noise, so the cosine
            # can be as low as 0.4. Unrelated movements would give 0.
            assert cosine(gpu.movement, cpu.movement) > 0.25, precision
            assert gpu.losses.mean() == pytest.approx(cpu.losses.mean(), rel=0.2), precision
    assert_scores_anywhere(model, "gpu_16-mixed", people)


def paper_training(model, people, monkeypatch, **size):
    """Returns a model's preset ``paper``, whose network has its full size on a real GPU."""
    smaller = [] if HAS_REAL_GPU else shrink_large_networks(monkeypatch, model)
    return PreparedTraining(*short_training(model, people, *smaller, preset="paper", **size))


@pytest.mark.parametrize("model", ["crfiqa", "magface", "pcnet", "ddpm"])
def test_a_papers_large_network_trains_at_its_full_size(model, people, monkeypatch):
    """``test_model_steps.py`` has to shrink these networks, as it trains on the CPU too."""
    training = paper_training(model, people, monkeypatch, steps=2)
    for precision in PRECISIONS:
        steps = training.run("gpu", precision, LOW_LOSS_SCALE)
        assert np.isfinite(steps.losses).all() and steps.moved, precision


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_resumed_training_ends_as_an_unbroken_one(precision, people, on_gpu, killed):
    words = train_command("crfiqa", people, "model.epochs=2", f"trainer.precision={precision}")
    on_gpu(*words, "out=unbroken")
    killed(*words, "out=resumed")
    assert "Resuming" in on_gpu(*words, "out=resumed")
    unbroken, resumed = (
        torch.load(f"{folder}/model.ckpt", weights_only=True)["state_dict"]
        for folder in ("unbroken", "resumed")
    )
    torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)


def test_froq_labels_and_chooses_as_on_the_cpu(people, on_gpu, on_cpu):
    words = train_command("froq", people, "cache=false", "model.label_images=12")
    on_cpu(*words, "out=cpu")
    on_gpu(*words, "out=gpu")
    cpu, gpu = (pd.read_csv(f"{folder}/labels.csv")["label"] for folder in ("cpu", "gpu"))
    assert difference(gpu, cpu) < TOLERANCE
    assert_scores_anywhere("froq", "gpu", people)


@pytest.fixture
def report(capsys):
    """Prints one line of speeds, although pytest captures the output."""

    def print_line(task, speeds):
        figures = "".join(f"{device:>12} {speed:5.0f}" for device, speed in speeds.items())
        with capsys.disabled():
            print(f"\nImages a second, {task:<26}{figures} ", end="")

    return print_line


@pytest.mark.parametrize(("scorer", "count"), [("swift", 160), ("faceqan", 32)])
def test_speed_of_score(scorer, count, report):
    """Times the way from files' bytes to scores, once the networks are loaded and have run."""
    dataset = demo.read()
    names = dataset.images["image"][: count if HAS_REAL_GPU else 4]
    files = [dataset.read(name) for name in names]
    speeds = {}
    scores = {}
    for device in ("cpu", "gpu"):
        words = f"scorer={scorer}", "recognizer=tiny", f"trainer.accelerator={device}"
        fiqa_lab.score(files, *words)
        start = time.perf_counter()
        scores[device] = fiqa_lab.score(files, *words)["score"]
        speeds[device] = len(scores[device]) / (time.perf_counter() - start)
    report(f"score {scorer}", speeds)
    assert difference(scores["gpu"], scores["cpu"]) < TOLERANCE


def test_speed_of_eval(people, on_gpu, on_cpu, report):
    """Times a whole small study, with its statistics and its report, which the CPU computes."""
    data = "dataset=folder", f"dataset.root={people}", "recognizer=tiny", "scorer=faceqan_quick"
    words = "eval", *data, "cache=false", "erc.resamples=20", "erc.shuffles=19", "overwrite=true"
    on_gpu(*words, "out=gpu")  # The first study of a process also imports libraries.
    speeds = {}
    for device, command in (("cpu", on_cpu), ("gpu", on_gpu)):
        start = time.perf_counter()
        command(*words, f"out={device}")
        seconds = time.perf_counter() - start
        speeds[device] = len(pd.read_csv(f"{device}/images.csv")) / seconds
    report("eval faceqan_quick", speeds)
    gpu, cpu = (pd.read_csv(f"{device}/scores.csv")["score"] for device in ("gpu", "cpu"))
    assert difference(gpu, cpu) < TOLERANCE


@pytest.mark.parametrize(
    ("model", "preset"), [*((model, "laptop") for model in TRAINED_MODELS), ("crfiqa", "paper")]
)
def test_speed_of_training(model, preset, people, report, monkeypatch):
    """Times every model's steps, with the loading of their batches, and one large network's."""
    runs = {}
    if preset == "paper":  # Its iresnet100 would take minutes on a small CPU.
        training = paper_training(model, people, monkeypatch, **TIMED_TRAINING)
    else:
        training = PreparedTraining(*short_training(model, people, **TIMED_TRAINING))
        runs["cpu"] = training.run("cpu", "32")
    for precision in PRECISIONS:
        runs[precision] = training.run("gpu", precision, LOW_LOSS_SCALE)
    speeds = {name: steps.images_per_second for name, steps in runs.items()}
    report(f"train {model}, {preset}", speeds)
    assert all(np.isfinite(steps.losses).all() for steps in runs.values())
