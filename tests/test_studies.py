"""``eval`` from the command line to the tables, the report and MLflow."""

import shutil
from itertools import product
from pathlib import Path

import layouts
import numpy as np
import pandas as pd
import pytest
from mlflow.artifacts import download_artifacts
from PIL import Image
from scipy.stats import spearmanr, ttest_ind, ttest_rel

from fiqa_lab.store.names import safe_name
from fiqa_lab.studies import quality
from fiqa_lab.studies.results import Results, where

QUICK = ("recognizer=tiny", "erc.resamples=30", "erc.shuffles=9")


def test_a_study_with_failures_odd_labels_and_another_tools_scores(run, mlflow, people):
    shutil.copytree(people, "set")
    Path("set/p0/broken.jpg").write_text("broken")
    Image.new("RGB", (99, 99)).save("set/p1/=blank.png")
    labels = ["<script>$x^$", "=60+/é"]
    Path("labels.csv").write_text(
        "Identity;Age Band\n" + "".join(f"p{i};{labels[i % 2]}\n" for i in range(9))
    )
    rated = [f"C:\\faces\\p{i}\\{n}.png,{i + n}" for i in range(9) for n in range(4)]
    Path("theirs.csv").write_text("\n".join(["image,theirs", *rated[1:], "stranger.png,1"]))
    printed = run(
        *(
            "eval",
            "dataset=folder",
            "dataset.root=set",
            "dataset.attributes=labels.csv",
            "out=study",
        ),
        *("groups=[Age Band]", "scorer=[norm,file,random]", "scorer.file.path=theirs.csv", *QUICK),
        *("erc.starting_fnmr=0.3",),
    )
    assert "stranger.png" in printed and "p0/0.png" in printed

    tables = Results.load(Path("study")).tables
    verification = tables["verification"].set_index("group")
    assert verification["failed"].to_dict() == {"all": 2, labels[0]: 1, labels[1]: 1}
    assert verification.loc["all", ["mated", "non_mated", "failed_pairs"]].tolist() == [54, 576, 73]
    scores = tables["scores"].set_index(["scorer", "image"])
    assert (scores["score"].isna() == (scores["status"] != "ok")).all()
    assert scores.loc["theirs", "status"][
        ["p0/0.png", "p0/broken.jpg", "p1/=blank.png"]
    ].tolist() == ["undefined", "unreadable", "no_face"]
    summary = tables["summary"]
    assert (summary["auc_n"].isna() == (summary["group"] != "all")).all()
    assert summary["reason"].str.contains("needed").all()

    page = Path("study/report.html").read_text()
    assert "<script>" not in page and "&lt;script&gt;$x^$" in page and "data:image/jpeg" in page
    assert "http" not in page.replace("http-equiv", "").split("<img")[0]
    assert "'=60+/é" in Path("study/verification.csv").read_text()

    runs = mlflow.runs()
    (parent,) = (r for r in runs if "mlflow.parentRunId" not in r.data.tags)
    children = {r.data.params["scorer"]: r for r in runs if r is not parent}
    assert {r.info.status for r in runs} == {"FINISHED"} and set(children) == {
        "norm",
        "theirs",
        "random",
    }
    assert {"report.html", "summary.csv", "config.yaml", "figures"} <= {
        a.path for a in mlflow.list_artifacts(parent.info.run_id)
    }
    for name, child in children.items():
        (area,) = where(summary, scorer=name, group="all", limit=0.2)["auc_n"]
        assert child.data.metrics["auc_n/fixed/0.2"] == area
        (failed,) = where(verification.reset_index(), group=labels[1]).eval("failed / images")
        name = f"by_age band/{safe_name(labels[1])}/deployed/discarded"
        assert mlflow.get_metric_history(child.info.run_id, name)[0].value >= failed > 0
        start = mlflow.get_metric_history(child.info.run_id, "erc/fixed")[0]
        assert (start.step, start.value) == (0, verification.at["all", "fnmr"])
    assert children["norm"].data.params["recognizer_run"]

    mlflow.delete_run(parent.info.run_id)
    run("log", "study")
    again = next(r for r in mlflow.runs() if r.data.params.get("scorer") == "norm")
    assert again.info.run_id != children[
        "norm"
    ].info.run_id and again.data.metrics == pytest.approx(
        children["norm"].data.metrics, rel=0, abs=0, nan_ok=True
    )


def test_sampled_pairs_are_drawn_within_groups_and_faces_can_be_left_out(run, people):
    run(
        *(
            "eval",
            "dataset=folder",
            f"dataset.root={people}",
            "groups=[team]",
            "pairs=sampled",
            "out=study",
        ),
        *(
            "pairs.mated=20",
            "pairs.non_mated=50",
            "pairs.max_per_identity=3",
            "scorer=random",
            "report.faces=false",
            *QUICK,
        ),
    )
    assert pd.read_csv("study/verification.csv")[["mated", "non_mated"]].to_numpy().tolist() == [
        [20, 50],
        [15, 50],
        [12, 50],
    ]
    pairs = pd.read_csv("study/pairs.csv").query("group == 'b'")
    paired = pd.read_csv("study/images.csv").query("paired == 1 and team == 'b'")
    assert list(paired["identity"].value_counts()) == [3] * 4
    assert {*pairs["a"], *pairs["b"]} == set(paired["image"])
    assert "data:image/jpeg" not in Path("study/report.html").read_text()


@pytest.mark.parametrize("error, status", [(RuntimeError, "FAILED"), (KeyboardInterrupt, "KILLED")])
def test_a_run_that_ends_early_says_so(error, status, run, mlflow, people, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(quality, "measure", fail)
    with pytest.raises(SystemExit):
        run(
            "eval", "dataset=folder", f"dataset.root={people}", "scorer=random", "out=study", *QUICK
        )
    assert [r.info.status for r in mlflow.runs()] == [status] and not Path("study").exists()


def test_the_bias_study_on_bfws_layout(run, shots, tmp_path, shared):
    layouts.bfw(tmp_path / "bfw", shots)
    # FaceNet's published figures are looked up by name; the CASIA weights stand in for its file.
    run(
        *(
            "eval",
            "experiment=bias",
            "dataset=bfw",
            "dataset.root=bfw",
            "recognizer=[facenet,mobilefacenet]",
        ),
        *(
            f"recognizer.facenet.weights={shared}/weights/facenet-casia-webface.pt",
            "scorer=[brisque,niqe,serfiq]",
        ),
        *("out=study", "erc.resamples=0"),
    )
    crops = (
        pd.read_csv("study/scores.csv").groupby("recognizer")["scorer_aligner"].unique().map(list)
    )
    assert crops.to_dict() == {"facenet": ["mtcnn_crop"], "mobilefacenet": ["retinaface"]}
    published = pd.read_csv("study/published.csv").set_index(["scorer", "group"])
    assert len(published) == 21 and published.at[("serfiq", "black"), "published"] == 0.994
    assert "Beside the paper" in Path("study/report.html").read_text()


def test_one_message_lists_all_that_a_paper_needs(refused):
    message = refused("eval", "experiment=bias", "dataset=bfw")
    for part in (
        "dataset.root",
        "backbone.pth",
        "SDD_FIQA",
        "magface_epoch",
        "181952backbone",
        "train model=rankiqa",
    ):
        assert part in message


ALIGNMENT = (
    "eval",
    "experiment=alignment",
    "aligner=[mtcnn,mtcnn_crop]",
    "scorer=[serfiq,norm]",
    "out=study",
    *QUICK,
)


def test_the_alignment_study_on_scfaces_layout(run, mlflow, shots, tmp_path):
    layouts.scface(tmp_path / "sc", shots)
    Image.new("RGB", (80, 80)).save(next(tmp_path.rglob("002_cam1_2.jpg")))
    run(*ALIGNMENT, "dataset=scface", "dataset.root=sc", "alignment.sweep_images=6")

    scores = (
        pd.read_csv("study/scores.csv")
        .query("scorer == 'norm'")
        .pivot(index="image", columns="aligner", values="score")
        .dropna()
    )
    aligned = scores["mtcnn"]
    cropped = scores["mtcnn_crop"]
    rows = pd.read_csv("study/alignment.csv").query("scorer == 'norm'").set_index("group")
    row = rows.loc["all"]
    threshold = aligned.quantile(0.2)
    assert (row["images"], row["left_out"]) == (len(scores), 36 - len(scores)) and rows.at[
        "2.6m", "left_out"
    ] == 1
    assert row["shift_sd"] == pytest.approx((aligned.mean() - cropped.mean()) / aligned.std())
    assert row["spearman"] == pytest.approx(spearmanr(aligned, cropped).statistic)
    assert row["flipped"] == pytest.approx(
        np.mean((aligned >= threshold) != (cropped >= threshold))
    )
    assert np.isnan(row["difference_low"])  # nine people are too few for an interval
    assert rows.at["4.2m", "mean_aligned"] == pytest.approx(
        aligned[aligned.index.str.endswith("_1.jpg")].mean()
    )

    crossed = pd.read_csv("study/summary.csv").query("scorer == 'norm_on_crop'")
    assert set(crossed["aligner"]) == {"mtcnn"} and set(crossed["scorer_aligner"]) == {"mtcnn_crop"}
    verification = (
        pd.read_csv("study/verification.csv").query("aligner == 'mtcnn'").set_index("group")
    )
    assert verification.loc["1.0m", ["mated", "non_mated", "rank1"]].tolist() == [9, 72, 1]
    sweep = pd.read_csv("study/sweep.csv").query("scorer == 'norm' and fault == 'rotation'")
    assert list(sweep["amount"]) == [0, 5, 10, 20] and list(sweep["shift_sd"] == 0) == [
        True,
        False,
        False,
        False,
    ]
    assert set(pd.read_csv("study/published.csv")["group"]) == {"1.0m", "2.6m", "4.2m"}
    (parent,) = (r for r in mlflow.runs() if "mlflow.parentRunId" not in r.data.tags)
    assert Path(download_artifacts(f"{parent.info.artifact_uri}/faces/gallery.png")).exists()


def test_the_alignment_studys_interval_is_paired_and_resamples_people(run, shared):
    """Each person has one photograph four times over, so only people count as evidence."""
    identities = pd.read_csv(shared / "data/lfw/identities.csv").query("split == 'test'")
    for name in identities["identity"][:40]:
        Path("faces", name).mkdir(parents=True)
        photo = Image.open(min((shared / "data/lfw/images" / name).iterdir()))
        for copy in range(4):
            photo.crop((copy, 0, 246 + copy, 250)).save(f"faces/{name}/{copy}.png")
    study = "experiment=alignment", "aligner=[mtcnn,mtcnn_crop]", "alignment.sweep_images=0"
    data = "dataset=folder", "dataset.root=faces", "recognizer=tiny", "erc.starting_fnmr=0.2"
    run("eval", *study, *data, "scorer=swift", "erc.resamples=400", "report.faces=false", "out=s")

    scores = pd.read_csv("s/scores.csv").query("scorer == 'swift'")
    scores = scores.pivot(index="image", columns="aligner", values="score").dropna()
    by_person = scores.groupby(lambda image: Path(image).parent.name).mean()
    aligned = by_person["mtcnn"]
    cropped = by_person["mtcnn_crop"]
    expected = ttest_rel(aligned, cropped).confidence_interval()
    width = expected.high - expected.low

    row = pd.read_csv("s/alignment.csv").query("scorer == 'swift' and group == 'all'").iloc[0]
    assert row["difference_low"] < row["difference"] < row["difference_high"]
    assert row["difference_low"] == pytest.approx(expected.low, abs=0.12 * width)
    assert row["difference_high"] == pytest.approx(expected.high, abs=0.12 * width)

    # The two ways to get it wrong would both fail that comparison.
    unpaired = ttest_ind(aligned, cropped).confidence_interval()
    by_image = ttest_rel(scores["mtcnn"], scores["mtcnn_crop"]).confidence_interval()
    assert unpaired.high - unpaired.low > 1.3 * width
    assert by_image.high - by_image.low < 0.7 * width


def test_templates_in_both_studies(run, shots, tmp_path):
    layouts.ijb(tmp_path / "ijb", shots)
    run("eval", "dataset=ijbb", "dataset.root=ijb", "scorer=norm", "out=plain", *QUICK)
    row = pd.read_csv("plain/verification.csv").iloc[0]
    assert (row["images"], row["people"], row["mated"], row["non_mated"]) == (18, 9, 9, 72)
    assert set(pd.read_csv("plain/scores.csv")["scorer_aligner"]) == {"landmarks"}
    run(*ALIGNMENT, "dataset=ijbb", "dataset.root=ijb", "alignment.sweep_images=4")
    assert set(pd.read_csv("study/alignment.csv")["images"]) == {36}


def test_a_degradation_is_seeded_and_called_simulated(run, shots, tmp_path):
    layouts.lfw(tmp_path / "lfw", shots)
    words = (
        *ALIGNMENT,
        "dataset=lfw",
        "dataset.root=lfw",
        "degradation=distances",
        "alignment.sweep_images=0",
        "cache=false",
    )
    run(*words)
    first = Path("study/scores.csv").read_text()
    run(*words, "overwrite=true")
    assert Path("study/scores.csv").read_text() == first
    assert set(pd.read_csv("study/alignment.csv")["group"]) == {
        "all",
        "simulated near",
        "simulated middle",
        "simulated far",
    }
    assert (
        "simulated faults" in Path("study/report.html").read_text()
        and not Path("study/published.csv").exists()
    )


def test_cfp_gives_each_protocols_accuracy(run, shots, tmp_path):
    """Each frontal image is its person's, and each profile is filed under the wrong person."""
    lists = {"F": [], "P": []}
    for person in range(4):
        for pose, number, face in (("frontal", 1, 0), ("frontal", 2, 2), ("profile", 1, 1)):
            name = f"Data/Images/00{person}/{pose}/0{number}.jpg"
            layouts.put(tmp_path / "cfp" / name, shots[person ^ (pose == "profile")][face])
            lists[pose[0].upper()].append(f"{person}{number} ../{name}")
    for pose, lines in lists.items():
        layouts.write(tmp_path / f"cfp/Protocol/Pair_list_{pose}.txt", lines)
    for fold, (kind, mate) in product(range(4), (("FF", 2), ("FP", 1))):
        for name, other in (("same", fold), ("diff", fold ^ 1)):
            path = tmp_path / f"cfp/Protocol/Split/{kind}/0{fold + 1}/{name}.txt"
            layouts.write(path, [f"{fold}1,{other}{mate}"])
    printed = run("eval", "dataset=cfp", "dataset.root=cfp", "scorer=norm", "out=o", *QUICK)
    row = pd.read_csv("o/verification.csv").iloc[0]
    assert row["accuracy"] == row["accuracy_fp"] <= 0.5 and row["accuracy_ff"] == 1
    assert "100.00% on FF" in printed
