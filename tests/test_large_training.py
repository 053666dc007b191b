"""Training at a paper's scale: on everyone, in little memory, and without work done twice."""

import gc
import os
import sys
import time
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import fiqa_lab
from experiments.speed.memory import read_megabytes
from experiments.speed.training import write_crops
from fiqa_lab import config
from fiqa_lab.builder.method import build_method, training_dataset
from fiqa_lab.builder.parts import Builder
from fiqa_lab.builder.training_record import describe_training
from fiqa_lab.config import checks
from fiqa_lab.config.options import TrainOptions
from fiqa_lab.core.hash_list import HashList
from fiqa_lab.core.media import stamps
from fiqa_lab.core.seeding import content_hash
from fiqa_lab.data import dataset as dataset_module
from fiqa_lab.data.readers import recordio
from fiqa_lab.models import loading, sdd
from fiqa_lab.models.examples import Crops
from fiqa_lab.models.shared.face_table import FaceTable
from fiqa_lab.nets.engine import to_tensor
from fiqa_lab.pipeline import disk_array, stages
from fiqa_lab.pipeline.photos import Photos

IMAGES = 250  # of five people
SHORT = "model.epochs=2", "model.epoch_size=8", "model.batch_size=4", "validation.max_images=20"
FROM_SCRATCH = "backbone: {backbone: {_target_: undeclared.Small}, preprocess: {size: 16}}\n"
OWN_CODE = """
import numpy as np
from torch import nn
from fiqa_lab.models.model import Model

class Small(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Conv2d(3, 4, 4, 4))

def contrast(examples):
    examples.notes.append("Labelled by contrast.")
    return np.array([examples.crops(row, 16).std() for row in range(len(examples))])

def lengths(examples):
    return (examples.embeddings * examples.unit).sum(1)

class ReadsBatches(Model):
    seen = []

    def loss(self, batch):
        self.seen.append((batch.row, batch.faces, batch.embedding))
        return (self.network(batch.faces) - batch.embedding.norm(dim=1)).square().mean()
"""


@pytest.fixture
def crops(tmp_path, monkeypatch, fresh_cache):
    """The overrides for simulated crops and a cheap recogniser. Three models of a user's exist."""
    overrides = write_crops(tmp_path, IMAGES)
    (tmp_path / "undeclared.py").write_text(OWN_CODE)
    (tmp_path / "conf/model").mkdir()
    for name, text in {
        "contrast": "labeller: undeclared.contrast",
        "lengths": "labeller: undeclared.lengths",
        "batches": "_target_: undeclared.ReadsBatches\nmirror: false",
    }.items():
        (tmp_path / f"conf/model/{name}.yaml").write_text(FROM_SCRATCH + text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("FIQA_LAB_CONF", str(tmp_path / "conf"))
    yield overrides
    for module in ("undeclared", "cheap_recognizer"):
        sys.modules.pop(module, None)


@pytest.fixture
def calls(monkeypatch):
    """Counts the images that are read, decoded, searched for faces and embedded."""
    counts = Counter()

    def count(owner, method, name, amount=lambda *_: 1):
        original = getattr(owner, method)

        def counting(*arguments):
            counts[name] += amount(*arguments)
            return original(*arguments)

        monkeypatch.setattr(owner, method, counting)

    count(dataset_module, "read_file", "read")
    count(recordio, "read_record", "read")
    count(Photos, "open", "opened")
    count(stages.DetectionStage, "compute", "searched", lambda _, batch, rows, device: len(rows))
    count(stages.EmbeddingStage, "compute", "embedded", lambda _, batch, rows, device: len(rows))
    return counts


@pytest.fixture
def small_blocks(monkeypatch):
    """Shrinks every buffer of a fixed size, so that a small data set behaves as a large one."""
    for name, size in {
        "pipeline.disk_array.WINDOW_BYTES": 2**16,
        "pipeline.disk_array.BLOCK_ROWS": 64,
        "pipeline.stages.CACHE_READ_SIZE": 64,
        "pipeline.photos.HASHES_AT_ONCE": 64,
        "pipeline.copies.MAX_IMAGES_FOR_FULL_SEARCH": 0,
        "models.shared.face_table.ROWS_PER_PART": 200,
        "models.sdd.PAIRS_PER_PASS": 1000,
        "models.sdd.PAIRS_PER_BLOCK": 64,
    }.items():
        monkeypatch.setattr(f"fiqa_lab.{name}", size)
    # A full collection of garbage for each small part would take most of the time.
    monkeypatch.setattr("fiqa_lab.models.shared.embedding.release_freed_memory", lambda: None)


def prepared(*words):
    """Returns a function that does all that ``train`` does before its first step."""
    cfg = config.compose("train", words)
    builder = Builder(cfg)
    method = build_method(builder, "none")

    def prepare():
        dataset = training_dataset(builder)
        describe_training(builder, dataset, method)
        return method.model_for(dataset, checks.options(TrainOptions, cfg))

    return prepare


def saved(folder):
    return torch.load(f"{folder}/model.ckpt", weights_only=True)


def test_the_presets_decide_who_is_held_out_unless_the_user_does():
    def chosen(*words):
        options = checks.options(TrainOptions, config.compose("train", words))
        return options.validation.people, options.workers

    assert chosen() == (0.2, 0)
    assert chosen("preset=paper") == (0, "auto")
    assert chosen("preset=paper", "validation.people=0.01", "workers=0") == (0.01, 0)
    assert chosen("preset=paper", "model=diffiqa_r") == (0.1, "auto")
    assert chosen("model=diffiqa_r") == (0.2, 0)


def test_workers_suit_the_cores_and_the_shared_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(loading, "CAN_FORK", True)
    monkeypatch.setattr(loading, "SHARED_MEMORY_FOLDER", tmp_path)
    monkeypatch.setattr(loading, "SHARED_BYTES_PER_WORKER", 1)
    for cores, gpus, workers in ((1, 1, 1), (4, 1, 3), (16, 4, 3), (96, 2, 8)):
        monkeypatch.setattr(loading, "available_cores", lambda cores=cores: cores)
        assert loading.loader_workers("auto", gpus) == (workers, 0)
    monkeypatch.setattr(loading, "SHARED_BYTES_PER_WORKER", 2**60)
    assert loading.loader_workers("auto", 2) == (0, 8)
    assert loading.loader_workers(3, 2) == (3, 0)


def test_the_paper_preset_trains_on_everyone_and_claims_no_validation(crops, run, mlflow, calls):
    printed = run(
        "train", "model=crfiqa", "preset=paper", "model.backbone=recognizer", *crops, *SHORT
    )
    content = saved("runs/crfiqa")
    assert content["provenance"]["images_learnt_from"] == IMAGES
    assert content["provenance"]["validation_people"] == 0 and content["held_out"] == {}
    assert content["reference"]["name"] == "20 faces that it was trained on, in recordio"
    assert "Kept epoch 2 of 2" in printed and "Nobody was held out" in printed
    assert "Held-out people" not in printed and "chance" not in printed
    (tracked,) = mlflow.runs()
    assert not [name for name in tracked.data.metrics if "val/" in name or "auc" in name]
    assert "Nobody was held out" in tracked.data.tags["mlflow.note.content"]
    assert tracked.data.params["validation.people"] == "0.0"
    assert calls["embedded"] == IMAGES  # once, for the class centres


def test_only_the_validation_faces_are_embedded_unless_more_are_read(crops, run, calls):
    run("train", "model=contrast", *crops, *SHORT, "cache=false")
    assert calls["embedded"] == 20 and calls["searched"] == IMAGES
    assert np.isfinite(saved("runs/contrast")["held_out"]["auc_n"])


def test_a_model_that_declares_nothing_gets_its_batches_embeddings(crops, run, small_blocks):
    run("train", "model=batches", *crops, *SHORT, "workers=1", "model.views=1")
    recognizer = sys.modules["cheap_recognizer"].CheapRecognizer()
    seen = sys.modules["undeclared"].ReadsBatches.seen
    assert max(rows.max() for rows, _, _ in seen) >= IMAGES  # views are among them
    for _, faces, embedding in seen:
        torch.testing.assert_close(embedding, recognizer.embed(faces)[1], atol=1e-4, rtol=1e-4)


def test_a_labeller_never_meets_an_unusable_embedding(crops, small_blocks, monkeypatch):
    compute = stages.EmbeddingStage.compute

    def with_a_zero(stage, batch, rows, device):
        results = compute(stage, batch, rows, device)
        return {
            row: vector * (stage.photos.name(row) != "00000007") for row, vector in results.items()
        }

    monkeypatch.setattr(stages.EmbeddingStage, "compute", with_a_zero)
    model = prepared("model=lengths", *crops)()
    examples = model.examples
    assert examples.counts["failed_images"] == 1 and "00000007" not in examples.names
    faces = to_tensor([examples.crops(row, 16) for row in range(len(examples))], "cpu")
    assert model.labels == pytest.approx(examples.recognizer.embed(faces)[1].norm(dim=1), rel=1e-4)


def test_ddpm_needs_neither_a_recogniser_nor_identities(people, run, refused, mlflow, calls):
    Path("flat").mkdir()
    for path in people.glob("p[0-2]/*.png"):
        Path(f"flat/{path.parent.name}_{path.name}").write_bytes(path.read_bytes())
    data = "dataset=folder", "dataset.root=flat"
    short = "model.epochs=1", "model.epoch_size=2", "model.widths=[8,8]"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fiqa_lab.models.ddpm.CHECKED_STEPS", (2,))
        patch.setattr("fiqa_lab.models.ddpm.CHECKED_FACES", 2)
        assert "Held-out people, psnr" in run("train", "model=ddpm", *data, *short)
        printed = run("train", "model=ddpm", *data, *short, "validation.people=0", "out=everyone")
    assert "Training faces, psnr" in printed and saved("everyone")["held_out"] == {}
    content = saved("runs/ddpm")
    facts = [content[key] for key in ("record", "terms", "provenance")]
    assert "arcface" not in str([facts, mlflow.get_run(content["run_id"]).data.params])
    assert content["provenance"]["images"] == 12 and not calls["embedded"]
    use = "scorer=diffiqa", "scorer.diffiqa.weights=runs/ddpm/model.ckpt", "recognizer=tiny"
    scores = fiqa_lab.score(people / "p7/0.png", *use, "scorer.diffiqa.repeats=1")
    assert np.isfinite(scores["score"]).all()
    assert "outside any person's folder" in refused("train", *data, "recognizer=tiny")


def as_files(kind):
    """Returns the overrides for the crops as this kind of data set, and a file with an image."""
    if kind == "recordio":
        return [], Path("crops/train.rec")
    dataset = recordio.read("crops")
    paths = dataset.images["identity"] + "/" + dataset.images["image"] + ".jpg"
    for name, path in zip(dataset.images["image"], paths, strict=True):
        Path("files", path).parent.mkdir(parents=True, exist_ok=True)
        Path("files", path).write_bytes(dataset.read(name))
    pd.DataFrame({"image": paths, "identity": dataset.images["identity"]}).to_csv(
        "t.csv", index=False
    )
    words = [f"dataset={kind}", "dataset.root=files", "aligner=none"]
    return words + ["dataset.path=t.csv"] * (kind == "table"), Path("files", paths[3])


def rewrite(path, content):
    """Changes a file as stealthily as a program can: its size and its time stay the same."""
    before = path.stat()
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    ("kind", "model"), [("folder", "contrast"), ("table", "sdd"), ("recordio", "contrast")]
)
def test_a_restart_reads_only_its_batches_and_notices_changes(
    kind, model, crops, run, killed, refused, calls, monkeypatch
):
    data, file = as_files(kind)
    words = "train", f"model={model}", *(data or crops[:2]), "recognizer=cheap", *SHORT
    monkeypatch.setattr(time, "time_ns", lambda now=time.time_ns: now() + stamps.COARSE_STEP)
    killed(*words)
    assert calls["read"] >= 2 * IMAGES

    content = file.read_bytes()
    rewrite(file, content[:-20] + bytes([content[-20] ^ 1]) + content[-19:])
    assert "other data" in refused(*words)
    rewrite(file, content)
    assert "other settings" in refused(*words, "seed=1")  # This hashes the restored file.

    calls.clear()
    printed = run(*words)
    assert "Resuming" in printed and ("Labelled by contrast" in printed) == (model == "contrast")
    assert calls["opened"] == calls["searched"] == calls["embedded"] == 0
    assert 0 < calls["read"] <= 8 + 20  # an epoch, and the validation faces


def test_a_file_that_was_just_written_has_no_stamp(monkeypatch):
    Path("new").write_bytes(b"1")
    written = Path("new").stat().st_ctime_ns
    monkeypatch.setattr(time, "time_ns", lambda: written + 1000)
    assert stamps.file_stamp(Path("new")) is None and stamps.file_stamp(Path("absent")) is None
    monkeypatch.setattr(time, "time_ns", lambda: written + 3 * stamps.SECOND)
    assert stamps.file_stamp(Path("new"))


@pytest.mark.parametrize("model", ["sdd model.repeats=1", "crfiqa"])
def test_an_image_takes_a_few_hundred_bytes(model, crops, small_blocks, tmp_path):
    """2 GB leave 700 bytes for each of a million images. One copy of an embedding is 2,048."""

    def peak_bytes(images):
        data = write_crops(tmp_path / str(images), images)
        prepare = prepared(*f"model={model}".split(), *data, "batch_size=50", "cache=false")
        gc.collect()
        tracemalloc.start()
        trained = prepare()
        rows = np.flatnonzero(trained.usable)
        next(iter(loading.EpochOrder(rows, len(rows), seed=0)))
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak

    peak_bytes(200)  # This makes every import.
    assert (peak_bytes(1500) - peak_bytes(500)) / 1000 < 700


def test_a_view_takes_under_a_hundred_bytes(crops, small_blocks, monkeypatch):
    # pytest keeps the lines that each part logs, so both runs must have one part.
    monkeypatch.setattr("fiqa_lab.models.shared.face_table.ROWS_PER_PART", 10 * IMAGES)

    def held_bytes(views):
        prepare = prepared("model=pcnet", f"model.views={views}", *crops, "cache=false")
        gc.collect()
        tracemalloc.start()
        model = prepare()
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert len(model.examples) == IMAGES * (views + 1)
        return held

    prepared("model=pcnet", *crops, "cache=false")()  # This makes every import.
    size = (held_bytes(6) - held_bytes(1)) / (5 * IMAGES)
    assert size < 100


def test_rows_made_on_demand_are_those_of_the_whole_data_set(crops, small_blocks):
    examples = prepared("model=pcnet", "model.views=2", *crops)().examples
    dataset = examples.dataset
    photos = Photos(dataset)
    views = np.arange(len(examples)) // IMAGES
    assert photos.names == [f"{k}/{name}" for k, name in zip(views, examples.names, strict=True)]
    assert examples.crops.table.rows_hash == content_hash(photos.digests.joined)
    assert np.array_equal(examples.fault_strengths.any(1), views > 0)
    rows = [0, IMAGES - 1, IMAGES, IMAGES + 200, -1]  # The views are embedded in three parts.
    for row in rows:
        assert np.array_equal(examples.crops.photo(row), photos.load(row))
        assert np.array_equal(examples.crops.face(row).row, dataset.faces[row])
    faces = to_tensor([examples.crops(row, 16) for row in rows], "cpu")
    _, expected = examples.recognizer.embed(faces)
    assert examples.embeddings[rows] == pytest.approx(expected.numpy(), abs=1e-4)


def test_labels_that_are_written_in_parts_are_all_there(crops, small_blocks, run):
    run("train", "model=lengths", "model.views=1", *crops, *SHORT, "out=out")
    table = pd.read_csv("out/labels.csv", dtype={"image": str})
    model = prepared("model=lengths", "model.views=1", *crops)()
    assert list(table["image"]) == list(model.examples.names)
    assert list(table["view"]) == [0] * IMAGES + [1] * IMAGES
    assert np.array_equal(table["split"] == "validation", model.examples.held_out)
    assert table["label"].to_numpy() == pytest.approx(model.labels)


def test_a_worker_keeps_no_decoded_images(crops, monkeypatch):
    dataset = recordio.read("crops")
    kept = Crops(FaceTable(dataset, None, None, views=0, seed=0), memory_gb=1)
    loaded = []
    load = kept.table.load
    monkeypatch.setattr(kept.table, "load", lambda row: loaded.append(row) or load(row))
    assert np.array_equal(kept.photo(0), kept.photo(0))
    monkeypatch.setattr("fiqa_lab.models.examples.get_worker_info", object)
    assert np.array_equal(kept.photo(1), kept.photo(1))
    assert loaded == [0, 1, 1]


def test_an_array_on_disk_is_like_one_in_memory(small_blocks, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", None)
    rng = np.random.default_rng(0)
    plain = rng.standard_normal((300, 512), np.float32)
    ours = disk_array.stacked(np.array_split(plain, 7), plain.shape)
    assert type(ours) is not np.ndarray and not list(tmp_path.iterdir())
    rows = rng.integers(-300, 300, 90)
    for key in (5, rows, rows[:0], rows.reshape(9, 10), plain[:, 0] > 0, np.s_[7:90, 3], [1, 2]):
        assert type(ours[key]) is np.ndarray and np.array_equal(ours[key], plain[key])
    assert np.array_equal(ours * 2 - ours.mean(0), plain * 2 - plain.mean(0))
    assert torch.from_numpy(ours).sum() == torch.from_numpy(plain).sum()
    ours[rows] = plain[rows] = 1
    assert np.array_equal(ours[np.arange(300)], plain)
    with pytest.raises(IndexError):
        ours[np.array([300])]


def test_sdds_labels_do_not_depend_on_where_the_embeddings_lie(request):
    rng = np.random.default_rng(0)
    unit = rng.standard_normal((300, 512), np.float32)
    person = rng.integers(60, size=300)
    in_one_pass = sdd.sdd_labels(unit, person, 5, 3, np.random.default_rng(1))
    request.getfixturevalue("small_blocks")
    on_disk = disk_array.stacked([unit], unit.shape)
    in_passes = sdd.sdd_labels(on_disk, person, 5, 3, np.random.default_rng(1))
    np.testing.assert_array_equal(in_passes, in_one_pass)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_reading_all_of_an_array_on_disk_leaves_it_out_of_memory(monkeypatch):
    monkeypatch.setattr(disk_array, "WINDOW_BYTES", 2**22)
    block = np.ones((1024, 512), np.float32)
    array = disk_array.stacked([block] * 32, (32 * 1024, 512))  # 64 MB
    before = read_megabytes("RssFile") + read_megabytes("RssShmem")
    assert disk_array.row_norms(array).min() > 0 and array[np.arange(0, len(array), 16)].all()
    assert read_megabytes("RssFile") + read_megabytes("RssShmem") - before < 16


def test_a_hash_list_is_like_a_list():
    plain = [b"\0" * 16, b"a" + b"\0" * 15, b"\0" * 15 + b"a", b"a" + b"\0" * 15]
    ours = HashList.of(plain)
    assert list(ours) == [ours[row] for row in range(4)] == plain and ours[-2] == plain[-2]
    assert list(ours[np.array([3, 0])]) == [plain[3], plain[0]] and list(ours[1:3]) == plain[1:3]
    assert ours.first_rows().tolist() == [plain.index(digest) for digest in plain]
