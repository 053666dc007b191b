"""The label tables of FairFace, VGGFace2 and CelebA, in the layouts that their publishers use."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from fiqa_lab.data.population import Population
from fiqa_lab.data.preparation import select_split, with_attributes
from fiqa_lab.data.readers import celeba, folder, scores, table
from fiqa_lab.errors import UserError

FAIRFACE = """file,age,gender,race,service_test
val/1.jpg,3-9,Male,East Asian,False
val/2.jpg,more than 70,Female,Latino_Hispanic,True
val/3.jpg,20-29,Female,White,True
"""
VGGFACE2 = """Class_ID, Name, Sample_Num, Flag, Gender
n000001, "Ann_Lee,_Jr.", 424, 0, f
n000002, "Bo_"Big"_Müller", 315, 1, m
n000003, "Cy_O'Day", 205, 1, m
"""
ATTRIBUTES = """3\r
5_o_Clock_Shadow Male Young \r
000001.jpg -1  1  1\r
000002.jpg -1 -1  1\r
000003.jpg  1  1 -1\r
"""
KAGGLE = """image_id,5_o_Clock_Shadow,Male,Young
000001.jpg,-1,1,1
000002.jpg,-1,-1,1
000003.jpg,1,1,-1
"""
IDENTITIES = "000001.jpg 2880\n000002.jpg 7\n000003.jpg 2880\n"
PARTITION = "000001.jpg 0\n000002.jpg 1\n000003.jpg 2\n"
CELEBA_IMAGES = ["000001.jpg", "000002.jpg", "000003.jpg"]


def write(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode())
    return name


def images_in(root, names):
    """Returns the data set of a table that lists these images."""
    for name in names:
        write(f"{root}/{name}")
    return table.read(write("listed.csv", "\n".join(["image", *names])), root)


def log_of(names):
    return scores.read(write("log.csv", "image,score\n" + "".join(f"{n},0.5\n" for n in names)))


def column(dataset, name):
    return list(dataset.images[name])


def usual_groups(dataset):
    return Population(dataset, SimpleNamespace(groups=None, usual_groups=["sex", "age"])).order


def test_fairface_is_a_table_of_images():
    write("val/1.jpg")
    dataset = table.read(write("fairface_label_val.csv", FAIRFACE))
    assert column(dataset, "image") == ["val/1.jpg", "val/2.jpg", "val/3.jpg"]
    assert usual_groups(dataset) == {
        "gender": ["Female", "Male"],
        "age": ["3-9", "20-29", "more than 70"],
    }


def test_fairfaces_splits_share_file_names_but_not_labels():
    training = FAIRFACE.replace("val/", "train/").replace("White", "Black")
    write("val.csv", FAIRFACE)
    write("train.csv", training)
    write("both.csv", training + FAIRFACE)
    whole = images_in("fairface", ["train/3.jpg", "val/3.jpg"])
    assert column(with_attributes(whole, "val.csv"), "race") == ["", "White"]
    assert column(with_attributes(whole, "both.csv"), "race") == ["Black", "White"]
    val = images_in("fairface/val", ["3.jpg"])
    for labels in ("val.csv", "both.csv"):
        assert column(with_attributes(val, labels), "race") == ["White"]
    for dataset in (val, log_of(["val/a/1.jpg", "val/b/3.jpg"])):
        with pytest.raises(UserError, match="another split's images"):
            with_attributes(dataset, "train.csv")
    with pytest.raises(UserError, match="splits, not people"):
        folder.read("fairface")
    # A log may not say which folder its images are from.
    assert "file name alone" in with_attributes(log_of(["3.jpg"]), "train.csv").notes[0]
    with pytest.raises(UserError, match=r"several rows for 3\.jpg"):
        with_attributes(log_of(["3.jpg"]), "both.csv")


def test_vggface2_gives_genders_and_splits_but_no_names():
    names = ["n000001/0001_01.jpg", "n000002/0001_01.jpg"]
    for name in names:
        write(f"people/{name}")
    for dataset in (folder.read("people"), log_of(names)):
        dataset = with_attributes(dataset, write("identity_meta.csv", VGGFACE2))
        assert column(dataset, "gender") == ["female", "male"]
        assert column(select_split(dataset, "test"), "identity") == ["n000001"]
        everything = dataset.images.to_csv() + " ".join(dataset.notes)
        assert not any(name in everything for name in ("Ann", "Müller", "Day"))


@pytest.mark.parametrize(
    "text",
    [
        ATTRIBUTES,
        KAGGLE,
        ATTRIBUTES.removeprefix("3\r\n"),
        ATTRIBUTES.replace("5_o", "file 5_o"),
        ATTRIBUTES.replace("\r\n", "\n\n").replace("  ", "\t"),
        KAGGLE.removeprefix("image_id"),  # as pandas saves it
        KAGGLE.replace("image_id", "Image Id").replace("1\n", "1.0e+00\n"),
        KAGGLE.replace(",", ";").replace("1;", "1,0;"),
    ],
    ids=range(8),
)
def test_celebas_attributes_become_yes_and_no(text):
    images = images_in("faces", CELEBA_IMAGES)
    for dataset in (
        with_attributes(images, write("labels.txt", text)),
        with_attributes(log_of(CELEBA_IMAGES), "labels.txt"),
        table.read("labels.txt", "faces"),
    ):
        assert column(dataset, "5_o_clock_shadow") == ["no", "no", "yes"]
        assert column(dataset, "male") == ["yes", "no", "yes"]
        assert column(dataset, "young") == ["yes", "yes", "no"]


def test_celebas_three_tables_together():
    write("CelebA/Img/img_align_celeba/000001.jpg", "first")
    write("CelebA/Anno/list_attr_celeba.txt", ATTRIBUTES)
    write("CelebA/Eval/list_eval_partition.txt", PARTITION)
    assert "each image is taken as one person" in celeba.read("CelebA").notes[0]
    write("CelebA/Anno/identity_CelebA.txt", IDENTITIES)
    dataset = celeba.read("CelebA")
    assert column(dataset, "identity") == ["2880", "7", "2880"]
    assert column(dataset, "split") == ["train", "val", "test"]
    assert usual_groups(dataset) == {"male": ["no", "yes"]}
    assert dataset.read("000001.jpg") == b"first" and not dataset.notes


def test_celebas_lists_serve_one_by_one():
    images_in("faces", CELEBA_IMAGES)
    dataset = table.read(write("identity_CelebA.txt", IDENTITIES), "faces")
    assert list(dataset.person_numbers()) == [0, 1, 0]
    kaggle = write("list_eval_partition.csv", "image_id,partition\n" + PARTITION.replace(" ", ","))
    assert column(with_attributes(dataset, kaggle), "split") == ["train", "val", "test"]
    one_each = write("identity_CelebA.txt", IDENTITIES.replace("2880", "1", 1))
    assert column(with_attributes(dataset, one_each), "identity") == ["1", "7", "2880"]


def test_nothing_is_guessed_about_other_tables():
    images = images_in("faces", CELEBA_IMAGES)
    for text in (IDENTITIES, ATTRIBUTES.replace("Young", ""), "3\n" + IDENTITIES):
        with pytest.raises(UserError, match="no header"):
            with_attributes(images, write("labels.txt", text))
    own = with_attributes(images, write("own.csv", KAGGLE.replace("image_id", "image")))
    assert column(own, "male") == ["1", "-1", "1"]
    other = with_attributes(images, write("other.csv", KAGGLE.replace("Male", "side")))
    assert column(other, "side") == ["1", "-1", "1"]
    write("people/ann/1.jpg")
    write("people/bo/1.jpg")
    by_person = write("people.csv", "identity,file,sex\nann,ann.pdf,f\nbo,bo.pdf,m\n")
    assert column(with_attributes(folder.read("people"), by_person), "sex") == ["f", "m"]
