"""Images as people have them, through ``fiqa_lab.score``."""

import os
import struct
import zlib
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile

import fiqa_lab
from fiqa_lab.core.aligner import TEMPLATE, Aligner, Misalignment, similarity_transform
from fiqa_lab.core.detection.candidates import prominence
from fiqa_lab.core.detection.face import Face
from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.core.media.images import decode_image
from fiqa_lab.data.faults import degrade
from fiqa_lab.errors import UserError

INSIGHTFACE = Path(find_spec("insightface").origin).parent / "data/images"


def test_one_face_scores_alike_in_every_format(portraits):
    face = Image.fromarray(portraits[0])
    grey = face.convert("L")
    exif = Image.Exif()
    exif[0x0112] = 6
    Path("in").mkdir()
    face.save("in/plain.png")
    face.rotate(90).save("in/turned.JPG", exif=exif, quality=98)
    face.quantize(dither=0).save("in/palette.png")
    face.convert("RGBA").save("in/alpha.png")
    face.convert("CMYK").save("in/cmyk.jpeg", quality=98)
    face.save("in/png_named.jpg", "PNG")
    for suffix in ("webp", "heic"):
        face.save(f"in/lossy.{suffix}", quality=95)
    for suffix in ("TIFF", "bmp"):
        face.save(f"in/lossless.{suffix}")
    canvas = Image.new("RGB", (8660, 5774), "grey")
    canvas.paste(face.resize((1200, 1200), Image.LANCZOS), (3700, 2300))
    canvas.save("in/50_megapixels.jpg", quality=95)
    grey.save("in/grey.png")
    Image.fromarray(np.array(grey).astype("u2") * 257).save("in/grey_16.png")

    table = fiqa_lab.score("in").set_index("image")
    scores = table["score"]
    assert len(table) == 13 and (table["status"] == "ok").all()
    assert scores["grey_16.png"] == pytest.approx(scores["grey.png"], abs=1e-5)
    exact = ["alpha.png", "png_named.jpg", "lossless.TIFF", "lossless.bmp"]
    assert list(scores[exact]) == pytest.approx([scores["plain.png"]] * 4, abs=1e-5)
    colour = scores.drop(["grey.png", "grey_16.png"])
    assert (colour - scores["plain.png"]).abs().max() < 0.4, colour  # in deviations of clean faces


def test_bad_files_get_a_status_and_no_score(portraits):
    Image.fromarray(portraits[0]).save("good.jpg")
    Path("empty.jpg").touch()
    Path("cut.jpg").write_bytes(Path("good.jpg").read_bytes()[:2500])
    Path("text.png").write_text("not an image")
    Image.new("RGB", (200, 200), "grey").save("flat.png")
    Image.new("RGB", (1, 1)).save("dot.png")
    Image.new("RGB", (3000, 2)).save("line.png")
    names = [
        "empty.jpg",
        "cut.jpg",
        "good.jpg",
        "text.png",
        "absent.jpg",
        "flat.png",
        "dot.png",
        "line.png",
        "good.jpg",
    ]
    table = fiqa_lab.score(names)
    assert list(table["image"]) == names
    assert list(table["status"]) == ["unreadable"] * 2 + ["ok"] + ["unreadable"] * 2 + [
        "no_face"
    ] * 3 + ["ok"]
    assert (
        list(table["score"].notna())
        == list(table["percentile"].notna())
        == list(table["status"] == "ok")
    )


def test_a_huge_image_is_refused_before_it_is_decoded(monkeypatch):
    Image.new("L", (1, 1)).save("huge.png")
    data = bytearray(Path("huge.png").read_bytes())
    data[16:24] = struct.pack(">II", 12_000, 11_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path("huge.png").write_bytes(data)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("decoded"))
    assert fiqa_lab.score("huge.png")["status"].item() == "too_large"


def test_clutter_is_not_an_image_and_a_link_loop_ends(tmp_path):
    (tmp_path / "in/a").mkdir(parents=True)
    for name in ("a/1.JPG", "a/._1.JPG", ".DS_Store", "Thumbs.db", "notes.txt"):
        (tmp_path / "in" / name).touch()
    os.symlink(tmp_path / "in", "in/a/loop")
    os.symlink("self", "in/self")
    assert list_folder(tmp_path / "in").images == ["a/1.JPG"]


def test_paths_pil_images_and_arrays_agree(portraits):
    Image.fromarray(portraits[1]).save("a.png")
    scores = fiqa_lab.score([Path("a.png"), Image.open("a.png"), portraits[1]])["score"]
    assert list(scores) == pytest.approx(
        [fiqa_lab.score(portraits[1])["score"].item()] * 3, abs=1e-5
    )
    for wrong in (portraits[1] / 255, portraits[1].transpose(2, 0, 1), torch.zeros(1, 3, 9, 9)):
        with pytest.raises(UserError, match="uint8 array with shape"):
            fiqa_lab.score(wrong)


@pytest.mark.parametrize("aligner", ["mtcnn", "retinaface", "scrfd"])
def test_a_tight_crop_is_found_and_a_mask_is_not(aligner, request, portraits):
    if aligner != "mtcnn":
        request.getfixturevalue("shared")
    tight = np.array(Image.fromarray(portraits[1][55:150, 60:140]).resize((480, 570)))
    table = fiqa_lab.score(
        [INSIGHTFACE / "Tom_Hanks_54745.png", tight, np.zeros((300, 300, 3), "u1")], aligner=aligner
    )
    assert list(table["status"]) == ["ok", "ok", "no_face"]


def test_every_face_and_the_best_of_each_folder(people):
    table = fiqa_lab.score([INSIGHTFACE / "t1.jpg", np.zeros((99, 99, 3), "u1")], faces="all")
    assert list(table["status"]) == ["ok"] * 6 + ["no_face"] and table["score"].nunique() == 6
    assert list(table["face"][:6]) == list(range(6)) and table["face"].isna().iloc[6]
    everything = fiqa_lab.score(people)
    best = fiqa_lab.score(people, best=True)
    assert list(best["score"]) == list(
        everything.groupby(everything["image"].str[:2])["score"].max()
    )


def test_the_central_face_beats_a_larger_one_at_the_edge_but_a_speck_does_not():
    def face(x, y, side):
        return [x - side / 2, y - side / 2, x + side / 2, y + side / 2, 0.99] + [0] * 10

    assert prominence(np.array([face(30, 110, 150), face(125, 125, 100)]), (250, 250)).argmax() == 1
    assert (
        prominence(np.array([face(500, 500, 30), face(280, 400, 240)]), (1000, 1000)).argmax() == 1
    )


def test_the_similarity_fit_matches_scikit_image():
    from skimage.transform import SimilarityTransform

    points = np.random.default_rng(0).normal(size=10).view(complex) * 3 + TEMPLATE * (1.5 + 0.7j)
    expected = SimilarityTransform.from_estimate(
        *(p.view(float).reshape(5, 2) for p in (points, TEMPLATE))
    )
    assert similarity_transform(points, TEMPLATE) == pytest.approx(expected.params[:2])


def test_a_box_crop_and_a_controlled_misalignment_move_what_they_say():
    image = decode_image((INSIGHTFACE / "t1.jpg").read_bytes())
    face = Face(np.r_[110, 210, 210, 310, 1, TEMPLATE.view(float)].astype("f4"))
    assert (Aligner("box", None, box=1.2).crop(image, face, 120) == image[200:320, 100:220]).all()

    def moved(**fault):
        matrix = Aligner("off", None, misalignment=Misalignment(**fault)).matrix(face, 112)
        return complex(matrix[0, 0], matrix[1, 0]), np.linalg.norm(matrix @ [56, 56, 1] - 56)

    assert moved(shift=0.1) == pytest.approx((1, 11.2), abs=1e-3)
    assert moved(scale=1.25) == pytest.approx((1.25, 0), abs=1e-3)
    assert abs(np.angle(moved(rotation=10)[0], deg=True)) == pytest.approx(10, abs=1e-3)


@pytest.mark.parametrize("fault", [*degrade.FAULTS, "occlusion"])
def test_faults_are_seeded_and_grow_with_their_strength(fault, portraits):
    image = portraits[0]
    weak, strong, again = (
        degrade.degrade(image, fault, s, degrade.seeded_generator(1)) for s in (0, 1, 1)
    )
    assert strong.shape == image.shape and (strong == again).all()
    assert 0 < np.abs(weak - image.astype(int)).mean() < np.abs(strong - image.astype(int)).mean()


def test_a_greater_distance_loses_more(portraits):
    filmed = [
        degrade.degrade(portraits[0], name, 0, degrade.seeded_generator(0))
        for name in ("near", "middle", "far")
    ]
    assert np.all(np.diff([np.abs(shot - portraits[0].astype(int)).mean() for shot in filmed]) > 0)


def test_a_dark_16_bit_image_stays_dark():
    Image.fromarray(np.full((4, 4), 200, "u2")).save("dark.png")
    assert decode_image(Path("dark.png").read_bytes()).max() == 1
