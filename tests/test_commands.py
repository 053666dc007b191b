"""``score``, ``calibrate``, ``export``, ``list``, and the mistakes that users make."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import hydra
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from PIL import Image

import fiqa_lab
from fiqa_lab import config


@pytest.mark.parametrize(
    "name", ["my photos", "José, (1) [a]", "a=b#c&d", "2024_01", "it's ${x}", "null "]
)
def test_any_folder_name_needs_only_the_shells_quoting(name, run, portraits, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path(name).mkdir()
    Image.fromarray(portraits[0]).save(f"{name}/é.png")
    for number, path in enumerate([name, f"~/{name}/"]):
        run("score", f"input={path}", f"out={name}/{number}.csv", "scorer=random")
        assert pd.read_csv(f"{name}/{number}.csv")[["image", "status"]].to_numpy().tolist() == [
            ["é.png", "ok"]
        ]


def test_score_keeps_a_lists_order_and_never_overwrites(run, refused, people):
    shutil.copytree(people / "p0", "photos")
    Path("photos/list.txt").write_bytes(b"\xef\xbb\xbf3.png\r\n\r\nabsent.png\r\n0.png\r\n")
    assert "Percentiles are against" in run(
        "score", "input=photos/list.txt", "contact_sheet=sheet.png"
    )
    table = pd.read_csv("scores.csv")
    assert list(table)[:4] == ["image", "status", "score", "percentile"]
    assert set(table["scorer"] + " " + table["aligner"]) == {"swift mtcnn"}
    assert list(table["image"]) == ["3.png", "absent.png", "0.png"]
    assert (
        table["score"][0] < table["score"][2]
        and 0 <= table["percentile"][0] < table["percentile"][2] <= 100
    )
    assert Image.open("sheet.png").width == 2 * 118
    assert "overwrite=true" in refused("score", "input=photos")
    assert pd.read_csv("scores.csv").equals(table)


def test_calibrate_by_discard_then_apply(run, refused, people):
    words = ("calibrate", f"dataset.root={people}", "recognizer=tiny", "groups=[team]")
    assert "team: b" in run(*words, "target.discard=0.25")
    run("score", f"input={people}", "calibration=calibration.json")
    table = pd.read_csv("scores.csv")
    effects = json.loads(Path("calibration.json").read_text())["effects"]
    assert table["accept"].sum() == 27 and not table["outside_calibration"].any()
    assert effects[2]["discard"] == pytest.approx(
        1 - table["accept"][table["image"].str[1].isin(list("1357"))].mean()
    )
    assert (table["percentile"].min(), table["percentile"].max()) == (0, 100)
    other = ("score", f"input={people}", "calibration=calibration.json", "out=other.csv")
    assert "made for scorer=swift" in refused(*other, "scorer=norm", "recognizer=tiny")
    assert "made for aligner=mtcnn" in refused(*other, "aligner=mtcnn_crop")
    assert "aligner.mtcnn.min_face was 40" in refused(*other, "aligner.mtcnn.min_face=20")


@pytest.mark.parametrize("scorer", ["swift", "norm"])
def test_an_export_gives_the_scorers_own_scores(scorer, run, portraits):
    run("export", f"scorer={scorer}", "recognizer=tiny")
    crops = np.stack([photo[44:156, 44:156] for photo in portraits[:7]])
    found = onnxruntime.InferenceSession("scorer.onnx").run(["score"], {"faces": crops})[0]
    assert found == pytest.approx(
        fiqa_lab.score(crops, scorer=scorer, recognizer="tiny", aligner="none")["score"], abs=1e-3
    )
    assert [path.name for path in Path().glob("*scorer*")] == ["scorer.onnx"]


@pytest.mark.parametrize(
    "words, message",
    [
        ("scor", "Did you mean 'score'"),
        ("score photos", "not of the form key=value"),
        ("score", "Set input to"),
        ("score input=nowhere", "does not exist"),
        ("score inptu=x", "Did you mean 'input'"),
        ("score input=blank", "No image could be scored (2 no_face)"),
        ("score input=blank out=file/a.csv", "Cannot write"),
        ("score input=blank scorer=[norm,swift]", "takes one scorer"),
        ("score input=blank scorer=sdd", "put it in"),
        ("score input=blank scorer=sdd scorer.sdd.weights=file", "not a weights file"),
        (
            "score input=blank scorer=norm recognizer=onnx recognizer.onnx.weights=file",
            "not an ONNX model",
        ),
        ("eval scorer=serfiqa", "Did you mean 'serfiq'"),
        ("eval scorer.serfiq.pases=5", "Did you mean 'passes'"),
        ("eval scorer.sdd.weights=x", "scorer=sdd is not chosen"),
        ("eval scorer.norm.recognizer=mobilfacenet", "Did you mean 'mobilefacenet'"),
        ("eval aligner.mtcnn.treshold=1", "Did you mean 'threshold'"),
        ("eval recognizer.onnx.weights=file", "recognizer=onnx is not chosen"),
        ("eval erc.convention=fix", "Did you mean 'fixed'"),
        ("eval cache_features_gb=lots", "number of gigabytes"),
        ("eval erc.fmr=2", "between 0 and 1"),
        ("eval erc.resamples=many", "must be a whole number"),
        ("eval groups=[conditon]", "Did you mean 'condition'"),
        ("calibrate dataset=folder dataset.root=blank recognizer=tiny target.fnmr=0.1", "no mated"),
        ("eval dataset=scface dataset.root=blank recognizer=tiny", "mugshot_frontal_cropped_all"),
        ("eval experiment=alignment aligner=mtcnn", "both aligned and cropped"),
        ("train model.epoch=1", "Did you mean 'epochs'"),
        ("train preset=lapop", "Did you mean 'laptop'"),
        ("train dataset=folder dataset.root=blank recognizer=tiny", "0 people with two or more"),
        ("calibrate", "Set one target"),
        ("export scorer=serfiq recognizer=tiny", "Distil it"),
    ],
)
def test_mistakes_name_the_cause(words, message, refused):
    for person in "ab":
        Path("blank", person).mkdir(parents=True)
        Image.new("RGB", (60, 60)).save(f"blank/{person}/1.png")
    Path("file").write_text("text")
    assert message in refused(*words.split())


def test_list_shows_everything_and_what_is_at_hand(run):
    lines = {
        line.split()[0]: line
        for line in run("list", "scorer").splitlines()
        if line.startswith("  ")
    }
    assert set(lines) == set(config.choices("scorer"))
    assert (
        "ready" in lines["swift"]
        and "fetch or train" in lines["sdd"]
        and "perceptual" in lines["niqe"]
    )


@pytest.mark.parametrize(
    "words", ["--help", "eval --help", "list", "cache", "eval scorer=nrom", "score inptu=x"]
)
def test_quick_answers_import_nothing_heavy(words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "fiqa_lab", *words.split()],
        capture_output=True,
        text=True,
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "fiqa_lab.errors" in imported and not imported & {"torch", "mlflow", "pandas"}


def test_telemetry_is_off_from_the_first_import():
    clean = {key: value for key, value in os.environ.items() if key not in fiqa_lab.NO_TELEMETRY}
    code = (
        "import fiqa_lab, os\nfor x in 'MLFLOW', 'ORT': print(os.getenv(x + '_DISABLE_TELEMETRY'))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], env=clean, text=True).split() == [
        "true",
        "1",
    ]
    dockerfile = (Path(__file__).parents[1] / "docker/Dockerfile").read_text()
    assert all(f"{key}={value}" in dockerfile for key, value in fiqa_lab.NO_TELEMETRY.items())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_file_name_that_is_not_utf8(run, people):
    shutil.copytree(people, "set")
    os.rename("set/p0/0.png", b"set/p0/Jos\xe9.png")
    run("score", "input=set", "contact_sheet=sheet.png")
    assert pd.read_csv("scores.csv").set_index("image").at["p0/Jos\\xe9.png", "status"] == "ok"
    run("eval", "dataset=folder", "dataset.root=set", "recognizer=tiny", "scorer=norm", "out=o")
    assert (pd.read_csv("o/scores.csv")["status"] == "ok").sum() == 36


def test_python_scoring_inside_the_users_own_hydra(portraits, tmp_path):
    Path("mine.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.3"):
        assert fiqa_lab.score(portraits[0])["status"].item() == "ok"
        assert hydra.compose("mine").answer == 42
