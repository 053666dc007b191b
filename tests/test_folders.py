"""What counts as a photograph in a folder, and the count of what does not."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import fiqa_lab
from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.data.readers import folder
from fiqa_lab.pipeline.photos import Photos


def save(name, kind="JPEG"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (32, 32), "grey").save(name, kind)


def test_images_are_known_by_content_and_the_rest_is_counted():
    images = {"a.HIF": "HEIF", "b": "JPEG", "c.j2k": "JPEG2000", "d.jpg_large": "PNG"}
    for name, kind in images.items():
        save(f"in/{name}", kind)
    for name in ("@eaDir/b/SYNOFILE_THUMB_M.jpg", "x/.@__thumb/s100b", "#recycle/b.jpg", "v.THM"):
        save(f"in/{name}")
    save("in/raw.NEF", "TIFF")
    Path("in/BMW.txt").write_text("BMW, which begins as a bitmap does")
    os.mkfifo("in/pipe.jpg")
    listing = list_folder(Path("in"))
    assert listing.images == list(images)
    assert sum(map(len, listing.skipped.values())) == 7
    assert any(note.startswith("Skipped 1 file and 1 folder: thumb") for note in listing.notes)
    assert list_folder(Path("in/#recycle")).images == ["b.jpg"]


def test_a_nas_adds_no_photographs_to_a_person():
    for person in "ab":
        save(f"people/{person}/1.jpg")
        save(f"people/{person}/@eaDir/1.jpg/SYNOFILE_THUMB_M.jpg")
    dataset = folder.read("people")
    assert list(dataset.images["image"]) == ["a/1.jpg", "b/1.jpg"]
    assert "Skipped 2 folders: thumbnails" in dataset.notes[0]


def test_unused_bits_and_skipped_files_are_told_also_from_the_cache(run, portraits, monkeypatch):
    Path("in").mkdir()
    grey = np.array(Image.fromarray(portraits[0]).convert("L"), "u2")
    for bits, factor in ((16, 257), (14, 64), (10, 4), (8, 1)):
        Image.fromarray(grey * factor).save(f"in/{bits}.png")
    Image.fromarray((grey // 8).astype("u1")).save("in/dim.png")
    Path("in/notes.txt").touch()
    first = run("score", "input=in")
    assert "3 images are nearly black" in first and "Skipped 1 file: not images" in first
    table = pd.read_csv("scores.csv")
    results = table.set_index("image")
    assert list(results.loc["8.png", ["status", "reasons"]]) == ["no_face", "dark"]
    assert results.loc["10.png", "reasons"].startswith("dark")
    monkeypatch.delattr(Photos, "_read_unchanged")
    assert run("score", "input=in", "overwrite=true") == first
    pd.testing.assert_frame_equal(pd.read_csv("scores.csv"), table)


def test_python_gives_the_commands_table_and_notes(run, portraits, caplog):
    Path("in").mkdir()
    Image.fromarray(portraits[0]).save("in/face.png")
    Image.fromarray(np.array(Image.fromarray(portraits[0]).convert("L"), "u2")).save("in/raw.png")
    Path("in/notes.txt").touch()
    printed = " ".join(run("score", "input=in", "out=scores.parquet").split())
    table = fiqa_lab.score("in")
    pd.testing.assert_frame_equal(table, pd.read_parquet("scores.parquet"), atol=1e-4)
    assert len(caplog.messages) == 2 and all(note in printed for note in caplog.messages)


def test_niqe_says_what_it_skipped_among_its_pristine_images(parts):
    Path("pristine").mkdir()
    noise = np.random.default_rng(0).integers(256, size=(700, 700, 3), dtype="u1")
    Image.fromarray(noise).save("pristine/a.png")
    Path("pristine/b.NEF").write_bytes(b"raw")
    (note,) = parts("scorer=niqe", "scorer.niqe.weights=pristine").scorer("niqe", None).notes
    assert "Skipped 1 file: camera raw" in note and note.endswith("By name: b.NEF.")
