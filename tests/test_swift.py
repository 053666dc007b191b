"""Swift's labels and costs against simulations, equal discards, and the bundled model's reasons."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

import fiqa_lab
from fiqa_lab import Assessor
from fiqa_lab.core.aligner import Aligner
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.reasons import ADVICE, reasons_of
from fiqa_lab.core.seeding import content_hash
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.faults.training_faults import FaultSet
from fiqa_lab.metrics.comparisons import unit_length
from fiqa_lab.metrics.quantiles import QuantileRepair
from fiqa_lab.models.shared.face_table import FaceTable
from fiqa_lab.models.shared.nearness import nearness, ridge_regression
from fiqa_lab.nets.heads import ReasonHead
from fiqa_lab.store import checkpoint

QUICK = "recognizer=tiny", "model.epochs=1", "model.epoch_size=16", "model.batch_size=8"


def test_nearness_recovers_the_cosine_to_the_true_centre():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(60), 20)
    centres = unit_length(rng.normal(size=(60, 512)))[person]
    unit = unit_length(centres + rng.uniform(0.01, 0.08, (1200, 1)) * rng.normal(size=(1200, 512)))
    assert nearness(unit, person, np.arange(1200)) == pytest.approx(
        (unit * centres).sum(1), abs=0.06
    )
    assert np.isnan(nearness(unit[:21], person[:21], np.arange(21))[20])


def test_the_ridges_folds_are_those_of_separate_fits():
    x = torch.randn(40, 90, generator=torch.manual_seed(0)).double()
    y = torch.randn(40).double()
    fold = torch.arange(40) % 4
    damping = 2 * x.square().sum(1).mean() * torch.eye(90)

    def fit(rows):
        return torch.linalg.solve(x[rows].T @ x[rows] + damping, x[rows].T @ y[rows])

    weights, unseen = ridge_regression(x, y, fold, 2)
    torch.testing.assert_close(weights, fit(fold >= 0))
    torch.testing.assert_close(unseen[fold == 1], x[fold == 1] @ fit(fold != 1))


@pytest.mark.parametrize("scale", [1, 6])
def test_a_view_shows_the_same_face_at_any_size(scale, portraits, monkeypatch):
    photo = np.array(
        Image.fromarray(portraits[0]).resize([scale * n for n in portraits[0].shape[1::-1]])
    )
    found = Assessor.load().assess(photo)
    row = np.r_[found.box, 1, np.ravel(found.landmarks)].astype("f4")
    aligner = Aligner("", None)
    dataset = Dataset(pd.DataFrame({"image": ["a"]}), bytes, hashes=[content_hash(b"a")])
    table = FaceTable(dataset, row[None], aligner, views=40, seed=0)
    shown, strengths = table.dataset, table.fault_strengths

    def differences():
        clean = aligner.crop(photo, Face(row), 112).astype(float)
        pairs = zip(shown.images["image"], map(Face, shown.faces), strict=True)
        return [
            abs(aligner.crop(shown.degradation(photo, n), f, 112) - clean).mean() for n, f in pairs
        ]

    assert not strengths[0].any() and strengths.any(0).all() and np.median(differences()) > 8
    monkeypatch.setattr(FaultSet, "apply", lambda _, part, *__: part)
    assert max(differences()) < 4


def test_repaired_scores_are_discarded_equally_and_keep_their_order():
    rng = np.random.default_rng(0)
    group = np.arange(9000) % 3 - 1
    values = rng.normal(size=9000) * (1 + (group == 1)) - group
    repaired = values + QuantileRepair.fit(values[group >= 0], group[group >= 0]).shift(
        values, group
    )
    assert (repaired == values)[group < 0].all()
    for share in (0.05, 0.2, 0.5):
        gone = repaired < np.quantile(repaired[group >= 0], share)
        assert [gone[group == g].mean() for g in (0, 1)] == pytest.approx([share] * 2, abs=0.01)
    assert (np.diff(repaired[group == 1][np.argsort(values[group == 1])]) >= 0).all()


@pytest.fixture
def crowd():
    """Ready crops of forty simulated people, whose labels lie a whole unit lower in the south."""
    rng = np.random.default_rng(0)
    for number in range(120):
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype="u1")).save(f"{number}.png")
    person = np.arange(120) // 3
    table = pd.DataFrame({"image": [f"{n}.png" for n in range(120)], "identity": person})
    table["site"] = np.where(person < 2, "", np.where(person % 2, "south", "north"))
    table["score"] = rng.random(120) - (table["site"] == "south")
    table.to_csv("faces.csv", index=False)
    return table.set_index("image")


def test_each_group_that_is_left_unequalised_is_named(run, refused, crowd, mlflow):
    crowd.loc[crowd["identity"] == 2, "site"] = "Atoll"
    crowd.loc[crowd["identity"].between(3, 6), "site"] = "hills"
    crowd["kind"] = np.where(crowd["identity"] < 5, "rare", "common")
    crowd.to_csv("faces.csv")
    words = "train", "dataset=table", "dataset.path=faces.csv", "aligner=none", *QUICK
    words += "model=rankiqa", "model.opinions=faces.csv", "model.views=0"
    printed = " ".join(run(*words, "model.equalize=[site]", "out=m").split())
    labels = pd.read_csv("m/labels.csv", index_col="image").join(crowd)
    people = labels.query("split == 'train'").groupby("site")["identity"].nunique()
    assert f"only: “north” ({people['north']} people), “south” (" in printed
    assert f"too few people to equalise “Atoll” (1 person), “hills” ({people['hills']} p" in printed
    assert "site is unknown are not equalised. They show 2 people." in printed
    (tracked,) = mlflow.runs()
    made = checkpoint.read(Path("m/model.ckpt"))["provenance"]
    assert "Atoll" not in f"{made} {tracked.data.params} {tracked.data.tags}"

    message = " ".join(refused(*words, "model.equalize=[kind]", "out=n").split())
    assert "to equalise “rare”" in message and "large enough to equalise “common”" in message


def test_any_regressor_is_equalised(run, refused, crowd):
    words = "train", "dataset=table", "dataset.path=faces.csv", "aligner=none", *QUICK
    words += "model=rankiqa", "model.opinions=faces.csv"
    assert "equalised by site" in run(*words, "model.equalize=[Site]", "model.views=0", "out=m")
    labels = pd.read_csv("m/labels.csv", index_col="image").join(crowd)
    means = labels.groupby(["split", "site"])["label"].mean()
    assert means["train", "south"] == pytest.approx(means["train", "north"], abs=0.05)
    assert means["validation", "south"] == pytest.approx(means["validation", "north"], abs=0.35)
    assert (labels["label"] == labels["score"])[labels["site"] == ""].all()
    assert set(checkpoint.read(Path("m/model.ckpt"))["provenance"]["equalized"]["site"]) == {
        "north",
        "south",
    }
    assert "Unknown group column" in refused(*words, "model.equalize=[sex]", "out=n")
    assert "two groups of 10" in refused(*words, "model.equalize=[score:-0.9:0.9]", "out=n")
    assert "Unknown setting" in refused(*words[:-2], "model=crfiqa", "model.equalize=[site]")


def test_several_teachers_labels_are_averaged(run, people):
    words = "train", "model=diffiqa_r", "dataset=folder", f"dataset.root={people}", *QUICK
    labels = []
    for number, teachers in enumerate(("norm", "swift", "[norm,swift]")):
        run(*words, f"scorer={teachers}", f"out=m{number}")
        labels.append(pd.read_csv(f"m{number}/labels.csv")["label"])
    mean = sum((each - each.mean()) / each.std() for each in labels[:2])
    assert np.corrcoef(mean, labels[2])[0, 1] == pytest.approx(1)


def test_a_company_trains_swift_on_its_own_sets_and_recognisers(
    run, refused, people, parts, portraits
):
    """No weights of ours go into it: its own ONNX file teaches, from a random start."""
    from fiqa_lab.nets.engine import to_onnx

    own = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 16, 16), torch.nn.Flatten(), torch.nn.Linear(392, 32)
    )
    graph = to_onnx(
        own, torch.zeros(1, 3, 112, 112), input_names=["x"], dynamic_axes={"x": {0: "n"}}
    )
    Path("mine.onnx").write_bytes(graph)
    sets = (
        "dataset=[desk:folder,gate:folder]",
        f"dataset.desk.root={people}",
        f"dataset.gate.root={people}",
    )
    words = "train", "model=swift", *sets, *QUICK[1:], "model.imagenet=null", "model.views=2"
    words += "dataset.split=train", "dataset.gate.split=test"
    words += "recognizer.onnx.mean=127.5", "recognizer.onnx.std=127.5"  # its weights are random
    run(*words, "recognizer=onnx", "recognizer.onnx.weights=mine.onnx", "out=m")
    labels = pd.read_csv("m/labels.csv")
    assert labels["image"].str[:4].value_counts().to_dict() == {"desk": 72, "gate": 36}
    assert labels.query("view > 0")["label"].mean() < labels.query("view == 0")["label"].mean()
    assert len(checkpoint.read(Path("m/model.ckpt"))["trained_on"]) == 36
    result = Assessor.load("scorer.swift.weights=m/model.ckpt").assess(portraits[0])
    assert {f"cost_{name}" for name in ADVICE} == set(result.outputs)

    run(*words, "recognizer=[onnx,tiny]", "recognizer.onnx.weights=mine.onnx", "out=both")
    assert json.loads(Path("both/labels.json").read_text())["further_recognizers"] == ["tiny"]
    assert not np.allclose(pd.read_csv("both/labels.csv")["label"], labels["label"], atol=0.01)
    assert "Set dataset.gate.root" in refused("train", *sets[:2], "recognizer=tiny")
    assert "Say whose root" in refused("train", sets[0], f"dataset.root={people}")
    assert "for train, which joins them" in refused("calibrate", *sets)


def test_squaring_one_cost_leaves_the_others_alone():
    head = ReasonHead(0, 8, ["blur", "pose"])
    embeddings = torch.randn(20, 8, generator=torch.manual_seed(0))
    blur, pose = head.costs(embeddings).exp().T
    head.square_cost("pose", unchanged=4)
    torch.testing.assert_close(head.costs(embeddings).exp().T, torch.stack([blur, pose**2 / 4]))


def test_reasons_are_the_noticeable_costs_in_order():
    costs = {"score": 9, "cost_blur": 1, "cost_dark": 3, "cost_pose": 0.1, "cost_noise": np.nan}
    assert reasons_of(costs) == ("dark", "blur")


def saved(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


def test_the_bundled_model_says_why(run, portraits):
    assessor = Assessor.load()
    clean = Image.fromarray(portraits[0])
    found = assessor.assess(clean)
    masked = clean.copy()
    x1, y1, x2, y2 = found.box
    ImageDraw.Draw(masked).rectangle((x1, found.landmarks[2][1], x2, y2), "steelblue")
    grain = np.random.default_rng(0).normal(0, 35, portraits[0].shape)
    spoilt = {
        "blur": clean.filter(ImageFilter.GaussianBlur((x2 - x1) / 35)),
        # The first portrait is so pale that overexposing it leaves no face to find.
        "bright": ImageEnhance.Brightness(Image.fromarray(portraits[1])).enhance(2.4),
        "compression": saved(clean, 3),
        "dark": ImageEnhance.Brightness(clean).enhance(0.12),
        "noise": Image.fromarray((portraits[0] + grain).clip(0, 255).astype("u1")),
        "occlusion": masked,
    }
    Path("in").mkdir()
    for name, image in (
        spoilt | {"bright2": Image.new("L", (99, 99), 250), "dark2": Image.new("L", (99, 99), 9)}
    ).items():
        image.save(f"in/{name}.png")
    printed = run("score", "input=in", "contact_sheet=sheet.png")
    table = pd.read_csv("scores.csv")
    assert list(table["reasons"].str.partition(";")[0].replace("low_resolution", "blur")) == [
        Path(n).stem.strip("2") for n in table["image"]
    ]
    # A plain picture has no face, so only the others show what the model itself says.
    statuses = table.set_index("image")["status"]
    assert set(statuses.drop(["bright2.png", "dark2.png"])) == {"ok"}
    results = list(assessor.stream("in"))
    assert [";".join(result.reasons) for result in results] == list(table["reasons"])
    assert results[0].advice[0] in printed and found.reasons == ()
    assert assessor.assess(Image.new("L", (99, 99), 128)).reasons == ()


def test_the_bundled_model_knows_a_face_whose_highlights_are_burnt_out(shared):
    """Overexposure multiplies the light and clips it, which fading towards white does not."""
    people = pd.read_csv(shared / "data/lfw/identities.csv").query("split == 'test'")["identity"]
    photos = [
        Image.open(min((shared / "data/lfw/images" / name).iterdir())) for name in people[:40]
    ]
    assessor = Assessor.load()
    assert not any("bright" in result.reasons for result in assessor.stream(photos))

    overexposed = assessor.stream(ImageEnhance.Brightness(photo).enhance(2.4) for photo in photos)
    first_reasons = [result.reasons[:1] for result in overexposed if result.status == "ok"]
    with_a_reason = [reasons for reasons in first_reasons if reasons]
    assert len(first_reasons) >= 25
    assert first_reasons.count(("bright",)) >= 0.6 * len(first_reasons)
    assert first_reasons.count(("bright",)) >= 0.9 * len(with_a_reason)


@pytest.mark.parametrize("named", [{}, {"scorer": "swift"}, {"scorer": "swift_v1"}])
def test_a_calibration_of_the_first_swift_finds_its_weights(named, people):
    path = Path(__file__).parent / "formats/1/swift_calibration.json"
    stored = json.loads(path.read_text())
    table = fiqa_lab.score(people, calibration=path, **named)
    assert set(table["scorer"]) == {"swift_v1"} and set(table["reasons"]) == {"", "low_quality"}
    # These are the very images that release 0.2.0 calibrated on.
    assert list(table["score"].quantile([0, 0.5, 1])) == pytest.approx(
        stored["reference"]["quantiles"][::100], abs=0.05
    )
