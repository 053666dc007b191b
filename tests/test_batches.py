"""``score`` on large batches: with a bundle, in parts, into Parquet, and in the same memory."""

import gc
import os
import shutil
import signal
import sys
import tracemalloc
import zlib
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from PIL import Image, ImageColor

import fiqa_lab
from experiments.speed import batches
from fiqa_lab import Assessor, UserError, cli
from fiqa_lab.core.assessment import Assessment
from fiqa_lab.core.calibration import NO_ALIGNER, Baseline, Calibration, reference_set
from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.data.inputs import ScoreInputs
from fiqa_lab.data.readers import scores as logs
from fiqa_lab.data.score_files import read_scores
from fiqa_lab.pipeline import score_run
from fiqa_lab.pipeline.best import best_of_each_folder
from fiqa_lab.report import drift

SAMPLES = Path(__file__).parent / "formats"
#: It has no detector, and accepts an image whose mean grey is at least 100.
GREY_GATE = f"calibration={batches.BUNDLE}"


@pytest.fixture(scope="module")
def gate(tmp_path_factory, people):
    folder = tmp_path_factory.mktemp("gate")
    words = "target.discard=0.4", "rules=enrolment", "rules.DynamicRange=10"
    cli.main(["calibrate", f"input={people}", *words, f"out={folder}/gate.json"])
    cli.main(["export", f"calibration={folder}/gate.json", f"out={folder}/gate.zip"])
    return folder / "gate.zip"


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(score_run, "STILLS_IN_A_PART", 4)
    monkeypatch.setattr(score_run, "ROWS_IN_A_PART", 3)
    monkeypatch.setattr(score_run, "SMALL_JOB_STILLS", 0)


@pytest.fixture
def photos(people, shots):
    """Three files without a score, which come first, then portraits, of which two break rules."""
    folder = Path("in")
    for person in range(3):
        shutil.copytree(people / f"p{person}", folder / f"p{person}")
    (folder / "a_broken.jpg").write_bytes(b"\xff\xd8\xff")
    Image.new("RGB", (200, 200)).save(folder / "a_dark.png")
    Image.new("RGB", (200, 200), "grey").save(folder / "a_wall.png")
    Image.fromarray(np.hstack([shots[0][0], shots[1][0]])).save(folder / "two.png")
    Image.fromarray(shots[0][0]).rotate(90).save(folder / "turned.png")
    return folder


@pytest.fixture
def greys():
    folder = Path("greys")
    folder.mkdir()
    for grey in (40, 90, 140, 190):
        Image.new("L", (16, 16), grey).save(folder / f"{grey:03}.png")
    return folder


@pytest.mark.parametrize("faces", ["central", "all"])
def test_a_bundle_gives_what_its_assessor_gives(faces, gate, photos, run, small_parts, monkeypatch):
    monkeypatch.setattr("fiqa_lab.process.machines._has_gpu", lambda: True)
    monkeypatch.setattr("fiqa_lab.pipeline.pipeline.Pipeline._compute", None)  # which would use it
    expected = list(Assessor.load(gate).stream(photos, faces))
    assert {result.accept for result in expected if result.status == "ok"} == {True, False}
    words = f"calibration={gate}", f"faces={faces}", "overwrite=true"
    fiqa_lab.score(photos, *words, out="python.parquet")
    for name in ("computed", "cached"):
        run("score", f"input={photos}", *words, f"out={name}.parquet")
    for name in ("python", "computed", "cached"):
        rows = pq.read_table(f"{name}.parquet").to_pylist()
        for row, result in zip(rows, expected, strict=True):
            for column in ("image", "status", "accept", "turned", "face_count"):
                assert row[column] == getattr(result, column), (name, column, result)
            assert row["reasons"] == ";".join(result.reasons)
            assert row["broken_rules"] == ";".join(result.broken_rules)
            assert row["score"] == pytest.approx(result.score, abs=1e-4)
            rating = result.components.get("DynamicRange")
            assert row["components.DynamicRange"] == pytest.approx(rating)


def test_rejections_by_rules_are_counted_drawn_and_audited(gate, photos, run):
    words = "score", f"input={photos}", f"calibration={gate}", "out=x.parquet", "overwrite=true"
    printed = run(*words, "contact_sheet=sheet.png")
    table = pd.read_parquet("x.parquet").set_index("image")
    assert list(table.loc[["a_wall.png", "p0/0.png", "two.png"], "face_count"]) == [0, 1, 2]
    assert "max_faces" in table.at["two.png", "broken_rules"]
    assert "max_roll" in table.at["turned.png", "broken_rules"]
    breaks_a_rule = table["broken_rules"] != ""
    assert not table["accept"][breaks_a_rule].any()
    assert "Photographs with more than one face: 1.\n" in printed
    assert f"one or more rules: {breaks_a_rule.sum()}.\n" in printed
    assert " 1 max_faces=1\n" in printed and " 1 several_faces " in printed
    drawn = table.dropna(subset="score").sort_values("score", ascending=False, kind="stable")
    corners = np.array(Image.open("sheet.png"))[3::156, 3::118].reshape(-1, 3)[: len(drawn)]
    assert list((corners == ImageColor.getrgb("firebrick")).all(1)) == list(~drawn["accept"])
    log = logs.read("x.parquet").log
    assert log.check_threshold(Assessor.load(gate).describe()["threshold"]) == []
    run(*words, "faces=all")  # It knows the table with its rules for one of its own.


def test_parquet_has_its_types_though_the_first_rows_are_empty(gate, photos, run, small_parts):
    run("score", f"input={photos}", f"calibration={gate}", "faces=all", "out=x.parquet")
    file = pq.ParquetFile("x.parquet")
    assert file.metadata.metadata[b"fiqa_lab.format"] == b"1"
    assert file.read_row_group(0)["score"].null_count == 3
    by_type = {
        "BYTE_ARRAY": "image status scorer aligner probe reasons broken_rules weights_hash",
        "DOUBLE": "score percentile x1 y1 x2 y2 confidence",
        "INT64": "face turned face_count",
        "BOOLEAN": "accept outside_calibration",
    }
    expected = {name: kind for kind, names in by_type.items() for name in names.split()}
    found = {column.name: column.physical_type for column in file.schema}
    assert {name: found[name] for name in found if "components." not in name} == expected
    assert found["components.DynamicRange"] == "DOUBLE"


def test_python_writes_a_table_only_when_asked(greys, small_parts):
    table = fiqa_lab.score(greys, GREY_GATE, out=None)
    assert list(table["score"]) == [40, 90, 140, 190] and list(Path().iterdir()) == [greys]
    returned = fiqa_lab.score(greys, GREY_GATE, out=Path("new/x.parquet"))
    pd.testing.assert_frame_equal(returned, table)
    pd.testing.assert_frame_equal(pd.read_parquet("new/x.parquet"), table)
    with pytest.raises(UserError, match="exists already"):
        fiqa_lab.score(greys, GREY_GATE, out="new/x.parquet")
    fiqa_lab.score(greys / "090.png", GREY_GATE, out="new/x.parquet", overwrite=True)
    assert list(pd.read_parquet("new/x.parquet")["score"]) == [90]
    with pytest.raises(UserError, match="does not write .xlsx"):
        fiqa_lab.score(greys, GREY_GATE, out="x.xlsx")
    with pytest.raises(UserError, match="contact_sheet is the command's"):
        fiqa_lab.score(greys, GREY_GATE, contact_sheet="x.png")


@pytest.mark.parametrize("suffix", ["csv.gz", "parquet", "feather", "json", "jsonl"])
def test_every_format_reads_back_as_scores_and_as_a_log(suffix, greys):
    (greys / "=bad.png").write_bytes(b"no image")
    fiqa_lab.score(greys, GREY_GATE, out=f"x.{suffix}")
    scores = read_scores(Path(f"x.{suffix}"))
    assert list(scores) == ["image", "score", "percentile"]
    np.testing.assert_equal(scores["score"].to_numpy(), [40, 90, 140, 190, np.nan])
    dataset = logs.read(f"x.{suffix}")
    assert list(dataset.images) == ["image"] and dataset.images["image"][4] == "=bad.png"
    np.testing.assert_equal(dataset.log.only_scores, [40, 90, 140, 190, np.nan])
    assert list(dataset.log.accepted) == [0, 0, 1, 1, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_listed_path_that_is_not_utf_8_is_escaped(greys):
    path = (greys / "040.png").rename(os.fsdecode(b"caf\xe9.png"))
    fiqa_lab.score([path], GREY_GATE, out="x.parquet")
    (row,) = pq.read_table("x.parquet").to_pylist()
    assert (row["image"], row["score"]) == ("caf\\xe9.png", 40)


def test_a_newer_or_damaged_parquet_table_is_refused(greys):
    fiqa_lab.score(greys, GREY_GATE, out="x.parquet")
    table = pq.read_table("x.parquet")
    pq.write_table(table.replace_schema_metadata({"fiqa_lab.format": "2"}), "new.parquet")
    with pytest.raises(UserError, match="from a newer fiqa_lab"):
        read_scores(Path("new.parquet"))
    content = Path("x.parquet").read_bytes()
    for damaged in (content[:-20], content.replace(b"040.png", b"041.png")):
        Path("x.parquet").write_bytes(damaged)
        with pytest.raises(UserError, match="Cannot read the table x.parquet"):
            read_scores(Path("x.parquet"))


def test_a_folder_is_scored_in_the_order_in_which_other_commands_list_it():
    for name in ("b/1.png", "b.png", "b-2/1.png", "B/1.png", "é.png", "z.png", "b/10.png", "x.txt"):
        Path("in", name).parent.mkdir(parents=True, exist_ok=True)
        Path("in", name).write_text("no image")
    inputs = ScoreInputs.from_path("in")
    listing = list_folder(Path("in"))
    assert list(inputs.names) == listing.images and inputs.notes == listing.notes != []


def test_the_best_of_folders_whose_images_are_mixed():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "folder": rng.integers(40, size=200),
            "score": rng.choice([np.nan, 1, 2, 3], 200),
            "breaks_no_rule": rng.random(200) < 0.5,
        }
    )
    table["accept"] = table["breaks_no_rule"] & (table["score"] > 1)
    results = [
        Assessment(f"{folder}/{row}", "", None if np.isnan(score) else score, accept=accept)
        for row, folder, score, _, accept in table.itertuples()
    ]
    ranked = table.sort_values(["accept", "score"], ascending=False, kind="stable")
    rows = sorted(ranked.drop_duplicates("folder").index)
    assert list(best_of_each_folder(results)) == [results[row] for row in rows]


@pytest.fixture
def stand_ins(monkeypatch):
    with batches.stand_ins():
        monkeypatch.setattr(score_run, "STILLS_IN_A_PART", 50)
        monkeypatch.setattr(score_run, "ROWS_IN_A_PART", 50)
        monkeypatch.setattr(drift, "MOST_IMAGES_TESTED", 50)
        yield


@pytest.mark.parametrize("words", ["contact_sheet=sheet.png", "best=true"])
def test_nothing_is_held_for_each_image(words, stand_ins, run):
    """Python's memory is read as each image is decoded. The benchmark reads the whole process's."""
    held = []

    def decode(content):
        if content.endswith((b"0220.png", b"0620.png")):
            gc.collect()
            sys._clear_type_cache()  # It holds up to 4,096 names of attributes.
            held.append(tracemalloc.get_traced_memory()[0])
        elif content.endswith(b"0100.png"):
            tracemalloc.start()
        return batches.decode(content)

    batches.write_images(Path("in"), 640)
    try:
        with patch("fiqa_lab.pipeline.photos.open_photo", decode):
            run("score", "input=in", GREY_GATE, "out=x.pq", "batch_size=1", "cache=false", words)
    finally:
        tracemalloc.stop()
    assert (held[1] - held[0]) / 400 < 50  # bytes an image. Its name alone takes more.


def test_drift_in_a_large_batch_is_tested_on_a_sample_but_counted_in_full(stand_ins, run):
    batches.write_images(Path("in"), 400)
    printed = " ".join(run("score", "input=in", GREY_GATE, "cache=false").split())
    names = pd.read_csv("scores.csv")["image"]
    rejected = np.mean([zlib.crc32(name.encode()) % 256 < 100 for name in names])
    assert f"Rejected now: {rejected:.1%} of 400 images" in printed
    assert "of 50 images, drawn at random" in printed


def test_a_terminated_run_leaves_no_file(greys, run, small_parts, monkeypatch):
    def terminate(*_):
        signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None)

    monkeypatch.setattr("fiqa_lab.report.score_summary.ScoreSummary.add", terminate)
    with pytest.raises(SystemExit) as stop:
        run("score", f"input={greys}", GREY_GATE, "out=new/x.parquet")
    assert stop.value.code == 143 and not Path("new").exists()


def test_more_rejections_by_rules_are_drift_though_the_scores_are_the_same():
    scores = np.random.default_rng(0).normal(size=300)
    baseline = Baseline(rejected=0.1, failed=0, effective_size=300, by_rules_alone=0.1)
    known = -9, NO_ALIGNER, NO_ALIGNER, None, {}, None, [], reference_set("simulated", scores)

    def message(every):
        """What is said if one of this many photographs shows several faces."""
        options = SimpleNamespace(seed=0, best=False, faces="central")
        monitor = drift.DriftMonitor(Calibration(*known, baseline=baseline), options)
        rejection = {"accept": False, "reasons": ("several_faces",)}
        results = (
            Assessment(f"{n}.jpg", "ok", score, **({"accept": True} if n % every else rejection))
            for n, score in enumerate(scores)
        )
        list(monitor.watch(results))
        return " ".join(monitor.message().paragraphs)

    assert "No drift" in message(every=10)
    assert "rose from 10.0% to 33.3%" in message(every=3)
    assert "more than one face (100% of them)" in message(every=3)


def test_the_sample_of_format_1_is_still_read_written_and_replaced(run):
    sample = SAMPLES / "score_table/1.parquet"
    expected = pd.read_csv(sample.with_suffix(".csv"), float_precision="round_trip")
    np.testing.assert_equal(read_scores(sample)["score"].to_numpy(), expected["score"].to_numpy())
    assert list(logs.read(str(sample)).log.accepted) == list(expected["accept"])
    shutil.copy(sample, "x.parquet")
    patterns = SAMPLES / "inputs/patterns"
    run("score", f"input={patterns}", GREY_GATE, "out=x.parquet", "overwrite=true")
    assert pq.read_schema("x.parquet") == pq.read_schema(sample)
