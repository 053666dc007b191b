"""Every discard rate counts every image once, and is what ``score`` then does."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter

import fiqa_lab
from fiqa_lab.studies.results import where

FOLDER = ("dataset=folder", "dataset.root=set", "recognizer=tiny", "erc.resamples=20")


def effects():
    return pd.DataFrame(json.loads(Path("calibration.json").read_text())["effects"]).set_index(
        "group"
    )


def rejected(folder="set", *words):
    table = fiqa_lab.score(folder, *words, calibration="calibration.json")
    return ~table.set_index("image")["accept"]


def one_line(text):
    return " ".join(text.split())


def test_images_without_a_face_count_in_every_rate(people, run, refused):
    shutil.copytree(people, "set")
    for name in (f"set/p{person}/{number}.png" for person in "1357" for number in "01"):
        Image.new("RGB", (99, 99), "grey").save(name)  # half of team b, and all one file
    words = "calibrate", *FOLDER, "groups=[team]"
    assert "8 of 36 images (22.2%)" in refused(*words, "target.discard=0.1")
    assert "discards 27.8% of these 36 images, including the 22.2%" in one_line(
        run(*words, "target.discard=0.3")
    )
    gone = rejected()
    in_b = gone[gone.index.str[1].isin(list("1357"))]
    assert gone.sum() == 10 and effects().loc["b", ["discard", "failed_share"]].tolist() == [
        in_b.mean(),
        0.5,
    ]

    run("eval", *FOLDER, "groups=[team]", "scorer=swift", "out=o")
    rows = where(pd.read_csv("o/fairness.csv"), group="b")
    rates = where(rows, measure="discarded").set_index("discard")
    assert rates["value"][[0, 0.2, 0.3]].tolist() == [0.5, 0.5, in_b.mean()]
    assert rates["achieved"][[0.2, 0.3]].tolist() == pytest.approx([8 / 36, 10 / 36])
    assert where(rows, measure="failed_share")["value"].item() == 0.5
    assert "50.0% failed" in Path("o/report.html").read_text()


def comparisons(quality, column="site"):
    """100 people of two images each; the first 50 are of group a."""
    rows = [
        f"{2 * p},{2 * p + 1},1,{p / 100}\n{2 * p},{(2 * p + 3) % 200},0,.1" for p in range(100)
    ]
    Path("pairs.csv").write_text("a,b,mated,similarity\n" + "\n".join(rows))
    pd.DataFrame({"image": range(200), "q": quality}).dropna().to_csv("q.csv", index=False)
    labels = pd.DataFrame({"image": range(200), column: ["a"] * 100 + ["all"] * 100})
    labels.to_csv("labels.csv", index=False)
    files = "dataset.path=pairs.csv", "dataset.attributes=labels.csv", "scorer.file.path=q.csv"
    return "dataset=comparisons", *files, f"groups=[{column}]", "erc.resamples=50"


def test_missing_scores_are_discards(run):
    words = comparisons(np.r_[[np.nan] * 52, range(148)])
    printed = one_line(run("eval", *words, "out=o"))
    assert "rejects 26% of all images" in printed and "the 52% of the group's images" in printed
    assert "q rejects 52% of the images labelled “a”" in printed


def test_ties_state_the_share_achieved(run):
    words = comparisons(np.r_[[0, 1] * 16, [1] * 84, [2] * 84])
    assert "rejects 8% of all images" in " ".join(run("eval", *words, "out=o").split())
    assert "rejecting 8%" in Path("o/report.html").read_text()
    printed = one_line(run("calibrate", *words, "target.discard=0.2"))
    assert "discards 8.0% of these 200 images. Equal scores" in printed


@pytest.mark.parametrize("column", ["all", "paired"])
def test_a_column_or_label_with_one_of_our_names(column, run):
    words = comparisons(range(200), column)
    run("eval", *words, "out=o")
    rows = pd.read_csv("o/verification.csv")
    assert list(rows["images"]) == [200, 100, 100] and list(rows["attribute"]).count("all") == 1
    assert {"a", "all"} <= set(pd.read_csv("o/images.csv").to_numpy().ravel())
    run("calibrate", *words, "target.discard=0.1")
    assert list(effects()["discard"]) == [0.1, 0.2, 0]


def test_images_that_sort_last_are_seen(people, run):
    shutil.copytree(people, "set")
    for path in Path("set").glob("*/[01].png"):
        Image.open(path).filter(ImageFilter.GaussianBlur(2.5)).save(path.with_stem(f"z{path.stem}"))
    run("calibrate", *FOLDER, "pairs.max_per_identity=4", "target.discard=0.2")
    assert rejected().sum() == 10 and effects().at["all", "discard"] == 10 / 54

    def paired(seed):
        words = "scorer=swift", "pairs.max_per_identity=4", f"seed={seed}", f"out={seed}"
        run("eval", *FOLDER, *words)
        return set(pd.read_csv(f"{seed}/images.csv").query("paired == 1")["image"])

    first = paired(0)
    assert len(first) == 36 and any("z" in name for name in first) and first != paired(1)
    rows = where(pd.read_csv("0/fairness.csv"), measure="discarded", discard=0.2)
    assert rows["value"].item() == pytest.approx(10 / 54)


def test_unlabelled_photographs_need_no_recogniser(people, run, refused):
    Path("set").mkdir()
    for path in people.glob("*/*.png"):
        shutil.copy(path, f"set/{path.parent.name}_{path.name}")
    Path("set/broken.jpg").touch()
    Path("sites.csv").write_text("image,site\np0_0.png,x\np0_1.png,x\np0_2.png,x\nbroken.jpg,x\n")
    words = "calibrate", "input=set", "dataset.attributes=sites.csv", "groups=[site]"
    assert "FNMR" not in run(*words, "target.discard=0.1")
    assert rejected().sum() == 3 and effects().at["x", "failed_share"] == 0.25
    assert "several images of each person" in refused(*words, "target.fnmr=0.1")


def test_one_photograph_a_person_in_folders_needs_none_either(people, run):
    shutil.copytree(people, "set", ignore=shutil.ignore_patterns("[123].png"))
    run("calibrate", "dataset.root=set", "target.discard=0.25")
    assert rejected().sum() == 2


def test_calibrate_and_eval_give_each_network_its_own_crop(shared, people, run):
    words = "dataset=folder", f"dataset.root={people}", "recognizer=facenet_casia", "scorer=norm"
    run("eval", *words, "erc.resamples=0", "out=o")
    run("calibrate", *words, "target.discard=0.25")
    row = pd.read_csv("o/verification.csv").iloc[0]
    saved = Path("calibration.json").read_text()
    assert json.loads(saved)["match_threshold"] == pytest.approx(row["threshold"])
    assert effects().at["all", "fnmr_before"] == pytest.approx(row["fnmr"])
    assert rejected(people).sum() == 9


def test_score_takes_a_calibrations_detector_but_never_its_ready_crops(people, run, refused):
    words = "calibrate", f"input={people}", "target.discard=0.25", "overwrite=true"
    run(*words, "aligner=mtcnn_crop", "aligner.mtcnn_crop.box=1.5")
    assert rejected(people).sum() == 9
    run(*words, "aligner=none")
    message = refused("score", f"input={people}", "calibration=calibration.json")
    assert "made for aligner=none" in message


def test_copies_change_no_figure_and_are_named(people, run):
    shutil.copytree(people, "set", ignore=shutil.ignore_patterns("p8"))
    words = "eval", *FOLDER, "scorer=swift", "erc.starting_fnmr=0.2"
    run(*words, "out=clean")
    shutil.copy("set/p0/1.png", "set/p0/again.png")
    Image.open("set/p1/2.png").save("set/p1/other_format.bmp")
    for name in ("p8", "twin"):
        shutil.copytree(people / "p8", f"set/{name}")
    printed = one_line(run(*words, "out=copied"))
    for name in ("verification", "summary", "fairness"):
        clean, copied = (pd.read_csv(f"{folder}/{name}.csv") for folder in ("clean", "copied"))
        exact = [column for column in clean if not column.endswith(("low", "high"))]  # resampled
        pd.testing.assert_frame_equal(clean[exact], copied[exact])
    assert "p0/again.png = p0/1.png" in printed and "p8 = twin" in printed
    assert (pd.read_csv("copied/images.csv")["counted"] == 0).sum() == 10

    Image.open("set/p2/0.png").save("set/p3/resaved.jpg", quality=95)
    printed = one_line(run("calibrate", *FOLDER, "target.discard=0.1"))
    assert "p2/0.png ~ p3/resaved.jpg" in printed.split("Near copies under two identities")[1]
    assert effects().at["all", "images"] == 33
    printed = run("train", *FOLDER[:3], "model.epochs=1", "model.epoch_size=8", "out=m")
    assert "p8 = twin" in one_line(printed) and len(pd.read_csv("m/labels.csv")) == 33


def test_our_own_figures_are_never_taken_for_photographs(people, run):
    shutil.copytree(people, ".", dirs_exist_ok=True)
    words = "eval", *FOLDER, "dataset.root=.", "scorer=swift", "overwrite=true"
    for out in (".", "runs/a", "."):
        run(*words, f"out={out}")
        assert len(pd.read_csv(f"{out}/images.csv")) == 36
