"""Swift learns from people, from teachers or from both, and says which."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fiqa_lab
from fiqa_lab.metrics.comparisons import unit_length
from fiqa_lab.models.shared.nearness import likeness_of_mates
from fiqa_lab.store import checkpoint

QUICK = (
    *("recognizer=tiny", "model.imagenet=null", "model.views=1", "model.epochs=1"),
    *("model.epoch_size=8", "model.batch_size=8", "model.ignore_skin_level=0"),
)
TRAIN = "train", "model=swift", "dataset=folder", *QUICK


@pytest.fixture
def loose_photos(people):
    """A folder of the same faces that is not laid out by person."""
    Path("loose").mkdir()
    for path in people.glob("*/*.png"):
        shutil.copy(path, f"loose/{path.parent.name}_{path.name}")
    return "dataset.root=loose"


def labels_of_images(folder):
    return pd.read_csv(f"{folder}/labels.csv").query("view == 0").set_index("image")["label"]


def standardised(values):
    return ((values - values.mean()) / values.std()).to_numpy()


def test_without_identities_the_labels_are_the_teachers_mean(run, loose_photos):
    printed = " ".join(run(*TRAIN, loose_photos, "scorer=[norm,swift_v1]", "out=m").split())
    assert "each image is taken as one person" in printed
    assert "No held-out person has two images" in printed
    assert "auc_n" not in checkpoint.read(Path("m/model.ckpt"))["held_out"]

    labels = labels_of_images("m")
    scores = [
        fiqa_lab.score([f"loose/{name}" for name in labels.index], *words)["score"]
        for words in (("scorer=norm", "recognizer=tiny"), ("scorer=swift_v1",))
    ]
    assert np.corrcoef(labels, sum(map(standardised, scores)))[0, 1] > 0.97
    views = pd.read_csv("m/labels.csv").query("view > 0").set_index("image")["label"]
    assert (views <= labels[views.index] + 1e-6).all()


def test_with_identities_a_teacher_counts_for_its_share(run, people):
    words = *TRAIN, f"dataset.root={people}"
    run(*words, "out=none")
    labels = {"none": labels_of_images("none")}
    for share in (0, 0.5, 1):
        run(*words, "scorer=swift_v1", f"model.teachers_share={share}", f"out={share}")
        labels[share] = labels_of_images(share)
    assert list(labels[0]) == pytest.approx(list(labels["none"]), abs=1e-4)
    assert abs(labels[1] - labels[0]).max() > 0.3
    assert np.corrcoef(labels[0.5], labels[0] + labels[1])[0, 1] > 0.99


def test_nothing_to_learn_from_is_refused_with_its_cause(refused, loose_photos):
    message = " ".join(refused(*TRAIN, loose_photos).split())
    assert "name a teacher, as in scorer=lightqnet" in message
    assert "not laid out by person" in message


@pytest.mark.parametrize(
    ("setting", "expected"),
    [("model.other_skin=60", "a share from 0 to 1"), ("model.clear_cost=-1", "a number from 0")],
)
def test_a_setting_out_of_its_range_is_refused(setting, expected, refused, people):
    assert expected in refused(*TRAIN, f"dataset.root={people}", setting)


def test_a_wrong_grade_is_refused_before_any_image_is_read(refused):
    for person in "abcd":
        Path(f"broken/{person}").mkdir(parents=True)
        for number in range(2):
            Path(f"broken/{person}/{number}.png").write_text("not an image")
    Path("grades.csv").write_text("image,fault_blur\na/0.png,high")
    message = refused(*TRAIN, "dataset.root=broken", "dataset.attributes=grades.csv")
    assert "“high” for a/0.png" in message


def test_folders_that_are_not_people_are_refused(refused, people):
    """Each folder holds one image of everyone, as folders by year would."""
    for path in people.glob("*/*.png"):
        Path(f"years/{path.stem}").mkdir(parents=True, exist_ok=True)
        Image.open(path).save(f"years/{path.stem}/{path.parent.name}.png")
    message = " ".join(refused(*TRAIN, "dataset.root=years").split())
    assert "hardly more alike than those of different people" in message


@pytest.mark.parametrize("share_of_person", [0, 0.3, 0.8])
def test_the_likeness_of_mates_is_the_share_of_an_embedding_that_is_its_persons(share_of_person):
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(200), 5)
    of_person = np.sqrt(share_of_person) * rng.normal(size=(200, 256))[person]
    of_image = np.sqrt(1 - share_of_person) * rng.normal(size=(1000, 256))
    unit = unit_length(of_person + of_image + rng.normal(size=256))  # All faces share the last.
    found = likeness_of_mates(unit, person, np.arange(1000))
    assert found == pytest.approx(share_of_person, abs=0.03)
