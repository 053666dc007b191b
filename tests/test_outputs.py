"""Nothing is replaced or deleted unless we wrote it, and a result appears whole or not at all."""

import contextlib
import os
import resource
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from fiqa_lab.store.weights import WeightsSource
from fiqa_lab.studies import quality

SAMPLES = Path(__file__).parent / "formats"


def contents(folder="."):
    """Every file's bytes, and the folders, apart from MLflow's and the cache's."""
    paths = (p for p in Path(folder).rglob("*") if not p.parts[0].startswith(("mlflow", "mlruns")))
    return {str(p): p.is_file() and p.read_bytes() for p in paths if p.parts[0] != "cache"}


def put(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"the user's {name}")


@pytest.fixture
def study():
    """The words of a study without images, whose inputs have the names of a study's tables."""
    Path("in").mkdir()
    rows = [f"x{n},y{n},1,{n / 20}\nx{n},y{(n + 1) % 20},0,{n / 50}\n" for n in range(20)]
    Path("in/pairs.csv").write_text("a,b,mated,similarity\n" + "".join(rows))
    scores = [f"x{n},{n}\ny{n},{n}\n" for n in range(20)]
    Path("in/scores.csv").write_text("image,theirs\n" + "".join(scores))
    data = "dataset=comparisons", "dataset.path=in/pairs.csv", "scorer.file.path=in/scores.csv"
    return "eval", *data, "erc.fmr=0.1", "erc.resamples=0", "overwrite=true"


@pytest.fixture
def train(people):
    data = "dataset=folder", f"dataset.root={people}", "recognizer=tiny"
    return "train", *data, "model.epochs=1", "model.epoch_size=8"


@pytest.mark.parametrize("overwrite", ["false", "true"])
@pytest.mark.parametrize(
    "name", ["labels.csv", "config.yaml", "labels.png", "model.ckpt", "unfinished/notes.txt"]
)
def test_train_leaves_the_users_files(name, overwrite, train, refused):
    put(f"p/{name}")
    before = contents()
    assert "overwrite=true" not in refused(*train, "out=p", f"overwrite={overwrite}")
    assert contents() == before


def test_train_replaces_its_own_result_but_not_its_start_or_a_study(train, study, run, refused):
    run(*train, "out=p")
    put("p/notes.txt", "p/faces/me.png")
    before = contents()
    start = "model=rankiqa", "model.start=p/model.ckpt"
    assert "is an input" in refused(*train, *start, "out=p", "overwrite=true")
    assert "holds a model" in refused(*study, "out=p")
    assert contents() == before
    run(*train, "model=magface", "out=p", "overwrite=true")
    assert {path.name for path in Path("p").rglob("[!.]*")} == {
        *("model.ckpt", "config.yaml", "notes.txt", "faces", "me.png")
    }


def test_a_study_lives_beside_the_users_files(study, run, mlflow):
    Path("in/scores.csv").rename("q.csv")
    Path("in/pairs.csv").rename("pairs.csv")
    put("faces/anna.png", "figures/holiday.png", "alignment.csv")
    before = contents()
    words = *study, "dataset.path=pairs.csv", "scorer.file.path=q.csv", "out=."
    run(*words, "erc.convention=[fixed,refit]")
    assert list(Path("figures").glob("erc_*_refit.png"))
    run(*words)
    assert before.items() <= contents().items() and not list(Path("figures").glob("*refit*"))
    assert not [path for path in Path("mlruns").rglob("*") if path.stem in ("anna", "holiday")]


def test_a_study_replaces_no_input_and_no_edited_file(study, run, refused):
    run(*study, "out=o")
    Path("link.csv").symlink_to("o/images.csv")
    before = contents()
    assert "is an input" in refused(*study, "out=in")
    assert "is an input" in refused(*study, "out=o", "dataset.attributes=link.csv")
    assert "overwrite=true" in refused(*study, "out=o", "overwrite=false")
    assert contents() == before
    for edited in (Path("o/summary.csv"), next(Path("o/figures").iterdir())):
        original = edited.read_bytes()
        edited.write_bytes(original + b"my remark")
        before = contents()
        assert edited.name in refused(*study, "out=o") and contents() == before
        edited.write_bytes(original)


def test_a_folder_of_format_1_is_known_by_its_content(study, run, refused):
    shutil.copytree(SAMPLES / "1/study", "o")
    put("o/figures/mine.png", "o/config.yaml")
    assert "config.yaml" in refused(*study, "out=o")
    Path("o/config.yaml").unlink()
    run(*study, "out=o")
    assert set(pd.read_csv("o/summary.csv")["scorer"]) == {"theirs"}
    assert Path("o/figures/mine.png").exists()
    Path("o/.fiqa_lab.json").unlink()  # as after `cp o/* elsewhere`
    run(*study, "out=o")
    assert Path("o/figures/mine.png").exists()


@pytest.mark.parametrize(
    "words",
    [
        "score input=x.png out=x.png",
        "score input=x.png contact_sheet=x.png",
        "score input=photos contact_sheet=photos/1.png",
        "score input=photos contact_sheet=x.png",
        "score input=photos out=link.csv",
        "score input=list.txt out=list.txt",
        "score input=photos out=mine.csv",
        "score input=photos out=a.png contact_sheet=./a.png",
        "calibrate input=photos target.discard=0.3 out=mine.csv",
        "export out=x.png",
    ],
)
def test_one_file_never_replaces_the_users(words, people, refused):
    shutil.copytree(people / "p0", "photos")
    shutil.copy(people / "p1/0.png", "x.png")
    Path("link.csv").symlink_to("x.png")
    Path("list.txt").write_text("x.png")
    Path("mine.csv").write_text("image,score\nx.png,1\n")
    before = contents()
    assert "add overwrite=true" not in refused(*words.split(), "overwrite=true")
    assert contents() == before


def test_one_file_replaces_an_earlier_result_unless_it_is_read(people, run, refused):
    Path("scores.csv").touch()
    score = "score", f"input={people}/p0", "overwrite=true"
    for words in (
        (*score, "contact_sheet=sheet.png"),
        (*score, "contact_sheet=sheet.jpg", "faces=all"),
        ("calibrate", f"input={people}/p0", "target.discard=0.3", "overwrite=true"),
        ("export", "overwrite=true"),
    ):
        run(*words)
        run(*words)
    before = contents()
    assert "is an input" in refused(*score, "scorer=file", "scorer.file.path=scores.csv")
    assert "is an input" in refused(*score, "input=sheet.png", "contact_sheet=sheet.png")
    assert contents() == before and not list(Path().glob(".*"))


def test_a_failed_sheet_leaves_the_earlier_table(people, run, refused, monkeypatch):
    run("score", f"input={people}/p0")
    before = contents()

    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Image.Image, "save", full)
    refused("score", f"input={people}/p1", "contact_sheet=new/sheet.png", "overwrite=true")
    assert contents() == before


def test_a_write_past_the_file_size_limit_keeps_the_earlier_study(study, run, refused, monkeypatch):
    run(*study, "out=o")
    before = contents()
    measure = quality.measure
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def then_limit(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
        return measure(*arguments)

    monkeypatch.setattr(quality, "measure", then_limit)
    try:
        assert "too large" in refused(*study, "out=o", "erc.limits=[0.1]")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents() == before


PUBLISH = """
import os, pathlib, sys
from fiqa_lab.store.outputs import folder_output
text, last_move = sys.argv[1], int(sys.argv[2])
moves, rename = iter(range(99)), os.rename
os.rename = lambda *paths: os._exit(9) if next(moves) == last_move else rename(*paths)
with folder_output(pathlib.Path("o"), "study", [], True, list) as output:
    (output.draft / "figures").mkdir()
    for name in ("study.json", "table.csv", f"figures/{text}.png"):
        (output.draft / name).write_text(text)
    output.publish()
"""


def test_a_kill_at_any_move_shows_no_half_study_and_loses_none():
    from fiqa_lab.store.outputs import folder_output

    def publish(*words):
        return subprocess.run([sys.executable, "-c", PUBLISH, *words]).returncode

    publish("old", "-1")
    before = contents()
    for move in range(8):
        assert publish("new", str(move)) == 9
        assert Path("o/study.json").exists() == (move == 0)
        with folder_output(Path("o"), "study", [], True, list):
            pass
        assert contents() == before
    assert publish("new", "8") == 0
    assert [path.read_text() for path in Path("o").rglob("[!.]*.*")] == ["new"] * 3


def test_of_two_runs_with_one_out_the_second_is_refused(study, run, monkeypatch):
    measure = quality.measure
    second = []

    def meanwhile(*arguments):
        words = [sys.executable, "-m", "fiqa_lab", *study, "out=./o/", "erc.limits=[0.1]"]
        second.append(subprocess.run(words, capture_output=True, text=True))
        return measure(*arguments)

    monkeypatch.setattr(quality, "measure", meanwhile)
    run(*study, "out=o")
    assert second[0].returncode == 2 and "Another run" in second[0].stderr
    assert set(pd.read_csv("o/summary.csv")["limit"]) == {0.2, 0.3}


def test_clearing_and_trimming_the_cache_spare_the_users_files(run, people, fresh_cache, server):
    folder, url = server
    (folder / "net.pt").write_text("published")
    put(*(f"cache/{name}/mine.txt" for name in ("results", "features", "weights", "lfw")))
    put("cache/weights/fetched_by_hand.pth", "cache/lfw/images/a/1.jpg")
    for name in ("features/mine.sqlite", f"results/{'0' * 32}.sqlite"):
        with contextlib.closing(sqlite3.connect(f"cache/{name}")) as database:
            database.execute("CREATE TABLE mine AS SELECT zeroblob(2000000)")
        os.utime(f"cache/{name}", (0, 0))
    before = sorted(fresh_cache.rglob("*"))
    for name in ("a.pt", "b.pt"):
        WeightsSource([name], f"{url}/net.pt").locate(None, "key")
    data = "dataset=folder", f"dataset.root={people}", "recognizer=tiny", "scorer=norm"
    run("eval", *data, "cache_features_gb=0.002", "erc.resamples=0")
    ours = set(fresh_cache.rglob("*.sqlite")) - set(before)
    assert ours and all(path.stat().st_mode & 0o077 == 0 for path in ours)
    run("cache", "clear")
    assert (fresh_cache / "weights/a.pt").exists() and not any(map(Path.exists, ours))
    run("cache", "clear", "all")
    assert sorted(fresh_cache.rglob("*")) == before
