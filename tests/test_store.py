"""The cache, and finding weights."""

import os
import shutil
import sqlite3
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fiqa_lab
from fiqa_lab.core.detection.detector import Detector
from fiqa_lab.errors import UserError
from fiqa_lab.pipeline import photos
from fiqa_lab.recognizers.recognizer import Recognizer
from fiqa_lab.store import cache
from fiqa_lab.store.feature_maps import FeatureMaps
from fiqa_lab.store.weights import WeightsSource


@pytest.fixture
def passes(monkeypatch, fresh_cache):
    """Counts the images that are decoded, searched for faces, and embedded."""
    counts = Counter()

    def counting(owner, name, size):
        original = getattr(owner, name)
        monkeypatch.setattr(
            owner,
            name,
            lambda *args, **more: counts.update({name: size(args)}) or original(*args, **more),
        )

    counting(photos, "open_photo", lambda args: 1)
    counting(Detector, "__call__", lambda args: len(args[1]))
    counting(Recognizer, "embed", lambda args: len(args[1]))
    return counts


def test_no_pass_is_made_twice(run, people, passes):
    shutil.copytree(people, "set")
    shutil.copy("set/p0/0.png", "set/p0/copy.png")
    words = (
        "eval",
        "dataset=folder",
        "dataset.root=set",
        "recognizer=tiny",
        "overwrite=true",
        "out=o",
    )
    words += ("report.faces=false", "erc.resamples=0", "costs=never")
    run(*words, "scorer=[serfiq,random]", "aligner=[mtcnn,mtcnn_crop]")
    assert passes == {"open_photo": 36, "__call__": 36, "embed": 72}
    Path("set/p1").rename("set/renamed")
    run(*words, "scorer=[serfiq,norm,swift]", "aligner=mtcnn")
    assert (passes["__call__"], passes["embed"]) == (36, 72)


def study(run, people, *words):
    common = "dataset=folder", f"dataset.root={people}", "recognizer=tiny", "report.faces=false"
    run("eval", *common, "overwrite=true", "out=o", "erc.resamples=0", "costs=never", *words)
    return list(pd.read_csv("o/scores.csv")["score"])


def test_a_scorer_added_later_reads_the_kept_feature_maps(run, people, passes, fresh_cache):
    study(run, people, "scorer=norm")
    added = study(run, people, "scorer=serfiq", "batch_size=5")
    assert passes["embed"] == 36
    assert added == pytest.approx(serfiq(people, "cache=false"), abs=1e-5)
    assert (fresh_cache / "features").stat().st_mode & 0o077 == 0
    run("cache", "clear")
    assert not (fresh_cache / "features").exists()
    study(run, people, "scorer=norm", "cache_features_gb=0")
    assert not (fresh_cache / "features").exists()


def test_feature_maps_keep_to_their_budget(fresh_cache):
    maps = np.random.default_rng(0).random((4, 100, 250), "f4")
    images = [b"a", b"b", b"c", b"d"]
    old, recent, mine = (FeatureMaps(key, 1e-3, [key]) for key in map(cache.cache_key, "abc"))
    for age, store in enumerate((old, recent, mine)):
        store.put(images, maps)  # 0.4 of the 1 MB
        os.utime(store.cache.path, (age, age))
    assert old.get(images) is None and (recent.get(images[::-1]) == maps[::-1]).all()
    mine.put([b"e", b"f", b"g", b"h"], maps)
    mine.put([b"i", b"j", b"k", b"l"], maps)
    assert recent.get(images) is None and mine.get([b"a", b"i"]) is None
    assert (mine.get([b"a", b"h"]) == maps[[0, 3]]).all()
    assert sum(file.stat().st_size for file in (fresh_cache / "features").iterdir()) < 1e6


def test_a_file_that_another_run_deletes_counts_as_absent(fresh_cache, monkeypatch):
    store = cache.Cache("key")
    connect = sqlite3.connect
    store.put({b"a": b"1"})

    def then_delete(*args, **kwargs):
        database = connect(*args, **kwargs)
        store.path.unlink()
        return database

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", then_delete)
        store.put({b"b": b"2"})
    assert store.get([b"a", b"b"]) == {}


def test_training_hashes_each_file_once(run, people, monkeypatch):
    hashed = Counter()
    original = photos.Photos._hash
    monkeypatch.setattr(
        photos.Photos, "_hash", lambda self, name: hashed.update([name]) or original(self, name)
    )
    words = "dataset=folder", f"dataset.root={people}", "recognizer=tiny", "model.epochs=1"
    # Without a cache, no hash is remembered from an earlier test.
    run("train", "model=faceqnet", "model.views=1", *words, "cache=false", "out=o")
    assert list(hashed.values()) == [1] * 36


def serfiq(images, *words):
    return list(
        fiqa_lab.score(images, "scorer=serfiq", "recognizer=tiny", "cache=true", *words)["score"]
    )


def test_a_changed_image_setting_or_version_is_never_served_stale(people, passes, monkeypatch):
    shutil.copy(people / "p0/0.png", "a.png")
    first = serfiq("a.png")
    assert serfiq("a.png") == first and passes["embed"] == 1
    assert serfiq("a.png", "scorer.serfiq.rate=0.2") != first != serfiq("a.png", "seed=1")
    shutil.copy(people / "p1/0.png", "a.png")
    assert serfiq("a.png") != first
    monkeypatch.setattr(cache, "VERSION", -1)
    serfiq("a.png")
    assert passes["embed"] == 5


def test_an_interrupted_run_resumes(people, passes, monkeypatch):
    with monkeypatch.context() as patch:
        embed = Recognizer.embed
        patch.setattr(
            Recognizer, "embed", lambda *args: 1 / (passes["embed"] < 16) and embed(*args)
        )
        with pytest.raises(ZeroDivisionError):
            serfiq(people, "batch_size=8")
    resumed = serfiq(people)
    assert passes["embed"] == 36 and resumed == pytest.approx(
        serfiq(people, "cache=false"), abs=1e-4
    )


def test_damage_is_recomputed_and_the_cache_is_private(people, fresh_cache, run):
    expected = serfiq(people / "p0")
    folder = fresh_cache / "results"
    assert folder.stat().st_mode & 0o077 == 0
    for file in folder.iterdir():
        with sqlite3.connect(file) as database:
            database.execute("UPDATE entry SET value = zeroblob(length(value))")
    assert serfiq(people / "p0") == expected
    for file in folder.iterdir():
        file.write_bytes(b"not a database" * 99)
    assert serfiq(people / "p0") == expected
    assert "deleted" in run("cache", "clear") and not folder.exists()


def test_python_scoring_leaves_only_networks_on_disk(people, fresh_cache):
    fiqa_lab.score(people / "p0")
    assert [folder.name for folder in fresh_cache.iterdir()] == ["networks"]


def test_a_full_disk_gives_a_clear_error(monkeypatch, fresh_cache):
    connect = sqlite3.connect

    def cramped(*args, **kwargs):
        database = connect(*args, **kwargs)
        database.execute("PRAGMA max_page_count = 4")
        return database

    monkeypatch.setattr(sqlite3, "connect", cramped)
    with pytest.raises(UserError, match="disk is full"):
        cache.Cache("key").put({b"image": bytes(100_000)})


def test_weights_come_from_the_folder_the_cache_or_the_publisher(
    server, fresh_cache, monkeypatch, tmp_path
):
    folder, url = server
    with zipfile.ZipFile(folder / "pack.zip", "w") as pack:
        pack.writestr("pack/net.onnx", "published")
        pack.writestr("pack/b.onnx", "altered")
    (folder / "net.pt").write_text("published")
    source = WeightsSource(["net.onnx", "other.onnx"], f"{url}/pack.zip")
    assert source.locate(None, "key").read_text() == "published"
    for wrong, message in (
        (WeightsSource(["a"], f"{url}/net.pt", "0"), "checksum"),
        (WeightsSource(["a"], f"{url}/gone"), "another way"),
        (WeightsSource(["b.onnx"], f"{url}/pack.zip", member_sha256="0"), "checksum"),
    ):
        with pytest.raises(UserError, match=message):
            wrong.locate(None, "key")
        assert wrong.find() is None
    (folder / "pack.zip").unlink()
    assert source.locate(None, "key") == fresh_cache / "weights/net.onnx"
    monkeypatch.setenv("FIQA_LAB_WEIGHTS", str(tmp_path))
    Path("other.onnx").touch()
    assert source.locate(None, "key") == tmp_path / "other.onnx"
