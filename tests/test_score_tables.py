"""Tables that ``score`` is given, and the formats of the one that it writes."""

import bz2
import csv
import gzip
import io
import json
import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.feather
import pyarrow.parquet
import pytest

import fiqa_lab
from fiqa_lab.errors import UserError
from fiqa_lab.mlflow_model import LoggedScorer
from fiqa_lab.store.files import packaged_folder


def delimited(separator, unpack=bytes):
    def read(path):
        text = io.StringIO(unpack(path.read_bytes()).decode())
        rows = csv.DictReader(text, delimiter=separator)
        return [row | {"score": float(row["score"]) if row["score"] else None} for row in rows]

    return read


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


#: Each format's own reader, without pandas.
READERS = {
    "x.txt": delimited(","),
    "x.TSV": delimited("\t"),
    "x.csv.gz": delimited(",", gzip.decompress),
    "x.csv.bz2": delimited(",", bz2.decompress),
    "x.tsv.xz": delimited("\t", lzma.decompress),
    "x.parquet": lambda path: pyarrow.parquet.read_table(path).to_pylist(),
    "x.feather": lambda path: pyarrow.feather.read_table(path).to_pylist(),
    "x.json": lambda path: strict_json(path.read_text()),
    "x.jsonl": lambda path: list(map(strict_json, path.read_text().splitlines())),
}


@pytest.fixture
def words(people):
    """A command that scores two missing files, and then three faces."""
    names = ["absent.png", "é.png", *(str(people / f"p0/{n}.png") for n in range(3))]
    Path("list.txt").write_text("\n".join(names), "utf-8")
    return "score", "input=list.txt", "scorer=random"


@pytest.mark.parametrize("name", READERS)
def test_the_suffix_names_the_format(name, words, run, refused, monkeypatch):
    run(*words, "faces=all")
    expected = delimited(",")(Path("scores.csv"))
    monkeypatch.setattr("fiqa_lab.pipeline.score_run.ROWS_IN_A_PART", 2)
    run(*words, "faces=all", f"out={name}")
    found = READERS[name](Path(name))
    assert list(found[0]) == list(expected[0]) and expected[-1]["score"]
    for column in ("image", "status", "score"):
        assert [row[column] for row in found] == [row[column] for row in expected]
    assert "add overwrite=true" in refused(*words, f"out={name}")
    run(*words, f"out={name}", "overwrite=true")
    assert "x1" not in READERS[name](Path(name))[0]


def test_decisions_and_components_keep_their_types(words, run, people, monkeypatch):
    run("calibrate", f"input={people / 'p0'}", "target.discard=0.5")
    words = *words[:2], "calibration=calibration.json", "components=true", "overwrite=true"
    run(*words)
    expected = [row["accept"] == "True" for row in delimited(",")(Path("scores.csv"))]
    monkeypatch.setattr("fiqa_lab.pipeline.score_run.ROWS_IN_A_PART", 2)
    for name in ("x.parquet", "x.feather", "x.json") * 2:
        run(*words, f"out={name}")
        assert [row["accept"] for row in READERS[name](Path(name))] == expected
    assert set(expected) == {True, False}


@pytest.mark.parametrize("name", ["x.parquet", "x.json", "x.tsv"])
def test_overwriting_knows_an_earlier_releases_csv_from_the_users_file(name, words, run, refused):
    run(*words)
    Path("scores.csv").rename(name)
    run(*words, f"out={name}", "overwrite=true")
    assert len(READERS[name.replace("tsv", "TSV")](Path(name))) == 5
    mine = pd.DataFrame({"image": ["a"], "score": [1.0], "scorer": ["mine"]})
    {"x.parquet": mine.to_parquet, "x.json": mine.to_json, "x.tsv": mine.to_csv}[name](name)
    assert "never replaced" in refused(*words, f"out={name}", "overwrite=true")


@pytest.mark.parametrize("name", ["x.xlsx", "x.pkl", "x.csv.zip", "x.parquet.gz"])
def test_another_format_is_refused_before_any_work(name, words, refused, fresh_cache):
    assert ".parquet, " in refused(*words, f"out={name}")
    assert not Path(name).exists() and not fresh_cache.exists()


def test_a_table_of_images_scores_as_their_list_does(people):
    paths = [str(people / f"p{person}/0.png") for person in (2, 0, 1)]
    expected = fiqa_lab.score(paths)
    table = pd.DataFrame({"who": list("abc"), "image": paths}, index=[7, 3, 5])
    for images in (table, table["image"], {"image": paths}, np.array(paths), table["image"].values):
        pd.testing.assert_frame_equal(fiqa_lab.score(images), expected)
    uploads = pd.DataFrame({"image": [Path(path).read_bytes() for path in paths]})
    assert list(fiqa_lab.score(uploads)["score"]) == list(expected["score"])
    streamed = [result.score for result in fiqa_lab.Assessor.load().stream(table)]
    assert streamed == pytest.approx(list(expected["score"]), abs=0.02)


def test_any_other_table_is_refused(people):
    path = str(people / "p0/0.png")
    table = pd.DataFrame({"who": ["a"], "path": [path]})
    model = LoggedScorer(packaged_folder("checkpoints") / "swift.ckpt")
    model.overrides += ("aligner=mtcnn",)  # the checkpoint's own detector is a download
    for scoring in (fiqa_lab.score, model.predict):
        with pytest.raises(UserError, match="needs a column 'image'.*has: who, path"):
            scoring(table)
    for images in (pd.DataFrame([path]), np.array([path]), {"image": [path], "who": ["a"]}):
        assert model.predict(images)["status"].item() == "ok"
