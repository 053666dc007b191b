"""Each reader on a small tree in the real layout, with that layout's traps."""

import hashlib
import io
import shutil
import tarfile
from pathlib import Path

import layouts
import numpy as np
import pandas as pd
import pytest

from fiqa_lab.data import preparation
from fiqa_lab.data.readers import bfw, bin_pack, cfp, ijb, lfw, pair_list, recordio, scface, table
from fiqa_lab.errors import UserError, without_names
from fiqa_lab.studies import templates


def test_lfw_is_downloaded_checked_and_split(server, shots, tmp_path, fresh_cache):
    folder, url = server
    layouts.lfw(folder, shots)
    with tarfile.open(folder / "lfw.tgz", "w:gz") as tar:
        tar.add(folder / "lfw", "lfw")
    files = {"images": "lfw.tgz", "pairs": "pairs.txt"}
    good = {
        k: {"url": f"{url}/{n}", "sha256": hashlib.sha256((folder / n).read_bytes()).hexdigest()}
        for k, n in files.items()
    }
    with pytest.raises(UserError, match="checksum"):
        lfw.read(None, good | {"images": good["images"] | {"sha256": "0"}})
    lfw.read(None, good)
    shutil.rmtree(folder)
    dataset = preparation.select_split(lfw.read(None, good), "test")
    assert set(dataset.images["identity"]) == {"P_4", "P_8"}
    named = dataset.images["image"].to_numpy()[dataset.pairs[["a", "b"]]].tolist()
    assert named == [
        ["P_4/P_4_0001.jpg", "P_4/P_4_0002.jpg"],
        ["P_4/P_4_0001.jpg", "P_8/P_8_0003.jpg"],
    ]


def test_the_split_rule_gives_the_shared_split(shared):
    dataset = lfw.read(shared / "data/lfw", {})
    assert (
        dataset.images["split"] == preparation.with_attributes(dataset, None).images["split"]
    ).all()
    assert (dataset.images["split"] == "test").sum() == 3451


def test_xqlfw_and_a_partial_copy(tmp_path, shots):
    root = layouts.lfw(tmp_path / "x", shots, "extra/xqlfw_aligned_112", "xqlfw_pairs.txt")
    dataset = lfw.read_xqlfw(root)
    assert (len(dataset), len(dataset.pairs), dataset.aligner) == (27, 10, "none")
    next(root.rglob("P_2_0002.jpg")).unlink()
    with pytest.raises(UserError, match=r"(?s)P_2_0002.*xqlfw_aligned_112.*martlgap"):
        lfw.read_xqlfw(root)


@pytest.mark.parametrize("seed", range(10))
def test_pair_lists_round_trip_and_damage_is_named(seed):
    rng = np.random.default_rng(seed)
    folds, size = rng.integers(1, 5, 2)
    rows = []
    lines = [f"{folds} {size}"]
    for index in range(2 * folds * size):
        (i, j) = rng.integers(1, 600, 2)
        mated = index // size % 2 == 0
        rows.append(
            [f"A_b_{i:04}", f"{'A_b' if mated else 'C'}_{j:04}", mated, index // (2 * size) + 1]
        )
        lines.append(
            rng.choice(["\t", " ", ",", ";"]).join(["A_b", str(i), *["C"] * (not mated), str(j)])
        )
    layouts.write(Path("p.txt"), lines)
    assert lfw.parse_pairs(Path("p.txt")).to_numpy().tolist() == rows
    at = rng.integers(1, len(lines))
    for damaged, message in (
        (lines[:-1], "announces"),
        ([*lines[:at], "A_b x", *lines[at + 1 :]], f"line {at + 1}:"),
    ):
        layouts.write(Path("p.txt"), damaged)
        with pytest.raises(UserError, match=message):
            lfw.parse_pairs(Path("p.txt"))


def test_bfw(tmp_path, shots):
    dataset = bfw.read(layouts.bfw(tmp_path / "a", shots))
    assert dataset.images.iloc[-1].to_dict() == {
        "image": "white_males/n000007/0002_01.jpg",
        "identity": "n000007",
        "subgroup": "white_males",
        "race": "white",
        "sex": "male",
    }
    assert set(dataset.images["sex"]) == {"male", "female"} and dataset.aligner is None
    assert dataset.pairs[["a", "b", "mated"]].to_numpy().tolist() == [[0, 1, True], [0, 4, False]]
    assert "1 rows" in dataset.notes[-1]
    assert bfw.read(layouts.bfw(tmp_path / "b", shots, "bfw-cropped-aligned")).aligner == "none"
    shutil.rmtree(next(tmp_path.glob("a/**/black_males")))
    with pytest.raises(UserError, match=r"(?s)black_males.*visionjo"):
        bfw.read(tmp_path / "a")


def test_bfws_ready_crops_lie_deep_below_their_table(tmp_path, shots):
    deep = "bfw-faces-cropped/Users/jrobby/bfw/bfw-cropped-aligned"
    top = layouts.bfw(tmp_path / "download", shots, deep)
    for root in (top, top / "BFW" / deep):
        dataset = bfw.read(root)
        assert (len(dataset), len(dataset.pairs), dataset.aligner) == (24, 2, "none")
    moved = next(top.rglob("*.csv")).rename(tmp_path / "elsewhere.csv")
    assert "dataset.path" in bfw.read(top).notes[-1] and len(bfw.read(top, moved).pairs) == 2


def test_xqlfws_list_lies_beside_its_folder_and_perhaps_beside_lfw(tmp_path, shots):
    edition = "lfw_original_imgs_min_qual0.85variant11"
    layouts.lfw(tmp_path, shots)
    layouts.lfw(tmp_path, shots, f"xqlfw/{edition}", "xqlfw_pairs.txt")
    for root in (tmp_path, tmp_path / "xqlfw" / edition):
        dataset = lfw.read_xqlfw(root)
        assert len(dataset.pairs) == 10 and dataset.read.root.name == edition


PAIRS = [["A 1.jpg", "A 2.jpg", True], ["B_1.jpg", "A 1.jpg", False]]


@pytest.mark.parametrize(
    "text",
    [
        "A 1.jpg 7\nA 2.jpg 7\nB_1.jpg 0\nA 1.jpg 0\n",
        "A 1.jpg A 2.jpg 00001\r\n\r\nB_1.jpg\tA 1.jpg 00000",
        "1,A 1.jpg,A 2.jpg\n0,B_1.jpg,A 1.jpg\n",
        "C:\\x\\images\\A 1.jpg;C:\\x\\images\\A 2.jpg;True\nB_1.jpg;C:\\x\\images\\A 1.jpg;False",
        "Our pairs\nIMG1;IMG2;Label\nA 1.jpg;A 2.jpg;yes\nB_1.jpg;A 1.jpg;no\n",
    ],
)
def test_images_with_a_pair_list_of_ones_own(text, shots):
    for name in ("A 1", "A 2", "B_1", "unlisted"):
        layouts.put(Path(f"set/images/{name}.jpg"), shots[0][0])
    Path("set/pairs_mine.txt").write_text(text)
    dataset = pair_list.read(None, "set")
    names = dataset.images["image"].str.removeprefix("images/").to_numpy()
    found = dataset.pairs.assign(a=names[dataset.pairs["a"]], b=names[dataset.pairs["b"]])
    assert found.to_numpy().tolist() == PAIRS and len(dataset) == 3


def test_a_pair_lists_mistakes_are_named(shots):
    for name in ("images/a", "images/b", "aligned images/a", "aligned images/b"):
        layouts.put(Path(f"{name}.jpg"), shots[0][0])
    for text, root, message in [
        ("a.jpg 1\nb.jpg 1\n", None, "dataset.root to the one folder"),
        ("a.jpg 1\nb.jpg 0\n", "images", "line 2.*line above"),
        ("a.jpg 1\nb.jpg 1\na.jpg 0\n", "images", "odd number"),
        ("a.jpg b.jpg 1\na.jpg b.jpg\n", "images", "line 2: expected"),
        ("a.jpg b.jpg 2\n", "images", "neither 1 nor 0"),
        ("a.jpg c.jpg 1\n", "images", "lacks images.*c.jpg"),
    ]:
        Path("list.txt").write_text(text)
        with pytest.raises(UserError, match=message):
            pair_list.read("list.txt", root)


def test_cplfws_layout_runs_and_other_readers_point_to_it(run, refused, shots):
    for person, images in enumerate(shots):
        for number in (0, 1, 2):
            layouts.put(Path(f"set/images/P{person}_{number}.jpg"), images[number])
    mated = [f"P{p % 9}_0.jpg 1\nP{p % 9}_{1 + p // 9}.jpg 1" for p in range(10)]
    others = [f"P{p % 9}_{p // 9}.jpg 0\nP{(p + 1) % 9}_2.jpg 0" for p in range(10)]
    layouts.write(Path("set/pairs_CPLFW.txt"), mated + others)
    words = "eval", "dataset.root=set", "recognizer=tiny", "scorer=norm", "erc.resamples=0"
    run(*words, "dataset=pairs", "out=o")
    row = pd.read_csv("o/verification.csv").iloc[0]
    assert (row["mated"], row["non_mated"]) == (10, 10) and row["accuracy"] > 0.8
    assert "dataset=pairs" in refused(*words, "dataset=lfw")


def test_a_packs_scores_are_named_by_position(run, shots):
    order = [(0, 0), (0, 1), (0, 0), (1, 0), (1, 0), (1, 1), (2, 0), (0, 1)]
    images = [layouts.jpeg(shots[person][number]) for person, number in order]
    layouts.pack(Path("a.bin"), images, [True, False, True, False])
    lines = [f"data/lfw/images/{i:05}.jpg {10 * p + n}" for i, (p, n) in enumerate(order)]
    layouts.write(Path("crfiqa.txt"), lines)
    words = "dataset=bin", "dataset.path=a.bin", "scorer=file", "scorer.file.path=crfiqa.txt"
    printed = run("eval", *words, "recognizer=tiny", "erc.resamples=0", "out=o")
    dataset = bin_pack.read("a.bin")
    scores = pd.read_csv("o/scores.csv")
    shown = [order[images.index(dataset.read(name))] for name in scores["image"]]
    assert list(scores["score"]) == [10 * p + n for p, n in shown] and len(shown) == 5
    assert "match no image" not in printed


def test_ijb_pools_by_medium_and_keeps_the_norm(tmp_path, shots):
    dataset = ijb.read(layouts.ijb(tmp_path, shots[:2], "ijbc"), "ijbc")
    assert dataset.pairs.to_numpy().tolist() == [
        [0, 1, True],
        [0, 3, False],
        [2, 1, False],
        [2, 3, True],
    ]
    raw = np.random.default_rng(0).normal(size=(8, 5)).astype("f4")
    raw[[5, 7]] = np.nan
    pooled = templates.pool_embeddings(raw, dataset.templates)
    assert pooled[0] == pytest.approx(0.5 * raw[0] + (0.6 * raw[1] + 0.7 * raw[2]) / 2, abs=1e-6)
    assert (
        pooled[2] == pytest.approx(0.5 * raw[4] + 0.7 * raw[6], abs=1e-6)
        and np.isnan(pooled[3]).all()
    )
    assert list(templates.template_quality(np.arange(8.0)[::-1], dataset.templates)) == [5, 4, 1, 0]
    next(tmp_path.rglob("3.jpg")).unlink()
    with pytest.raises(UserError, match="3.jpg"):
        ijb.read(tmp_path, "ijbc")
    with pytest.raises(UserError, match="meta/ijbb_"):
        ijb.read(tmp_path, "ijbb")


def test_scface(tmp_path, shots):
    dataset = scface.read(layouts.scface(tmp_path, shots[:3]))
    probes = dataset.images[~dataset.gallery]
    assert len(probes) == 9 and set(probes["camera"]) == {"1"}
    assert dict(zip(probes["image"].str[-5], probes["distance"], strict=True)) == {
        "1": "4.2m",
        "2": "2.6m",
        "3": "1.0m",
    }
    assert list(dataset.images["sex"][:3]) == ["female", "male", "female"]
    assert (len(dataset.pairs), dataset.pairs["mated"].sum()) == (27, 9)


@pytest.mark.parametrize("seed", range(8))
def test_packs_round_trip(seed, tmp_path):
    rng = np.random.default_rng(seed)
    distinct = [rng.bytes(rng.integers(1, 40)) for _ in range(12)]
    images = [distinct[i] for i in rng.integers(12, size=40)]
    flags = rng.random(20) < 0.5
    stored = [np.frombuffer(image, "u1").copy() for image in images] if seed % 2 else images
    path = layouts.pack(
        tmp_path / "a.bin", stored, flags if seed % 3 else flags.tolist(), 2 + seed // 2
    )
    dataset = bin_pack.read(path)
    names = dataset.images["image"].to_numpy()[dataset.pairs[["a", "b"]]].ravel()
    assert [dataset.read(name) for name in names] == images and len(dataset) == len(set(images))
    assert list(dataset.pairs["mated"]) == list(flags) and list(dataset.pairs["fold"][::2]) == list(
        range(1, 11)
    )
    path.write_bytes(path.read_bytes()[: rng.integers(path.stat().st_size - 1)])
    with pytest.raises(UserError):
        bin_pack.read(path)


def test_a_pack_from_python_2(tmp_path):
    (tmp_path / "a.bin").write_bytes(b"\x80\x02](U\x02\xff\xd8U\x02\xff\xd9e]\x88a\x86.")
    dataset = bin_pack.read(tmp_path / "a.bin")
    assert [dataset.read(name) for name in dataset.images["image"]] == [b"\xff\xd8", b"\xff\xd9"]


def test_the_published_record():
    data = bytes.fromhex(
        "0a23d7ce 1b000000 00000000 0000e040 01000000 00000000 00000000 00000000 41424300"
    )
    assert recordio.read_record(io.BytesIO(data), 0) == ((7.0,), b"ABC")
    assert layouts.record([7], b"ABC") == data


@pytest.mark.parametrize("seed", range(10))
def test_records_round_trip(seed, tmp_path):
    rng = np.random.default_rng(seed)
    bodies = [
        layouts.MAGIC.join(rng.bytes(rng.integers(1, 9)) for _ in range(rng.integers(1, 5)))
        for _ in range(9)
    ]
    classes = rng.integers(90_000, size=9).tolist()
    labelled = [
        ([c] + [1] * (seed % 3 == 0), body) for c, body in zip(classes, bodies, strict=True)
    ]
    dataset = recordio.read(layouts.recordio(tmp_path / "set", labelled, header=seed % 2))
    assert [dataset.read(name) for name in dataset.images["image"]] == bodies
    assert list(dataset.images["identity"]) == list(map(str, classes))
    file = tmp_path / "set/train.rec"
    file.write_bytes(file.read_bytes()[: rng.integers(file.stat().st_size // 2)])
    with pytest.raises(UserError, match="damaged or incomplete"):
        recordio.read(tmp_path / "set")


def test_a_table_refuses_what_is_ambiguous(people):
    for rows, message in [
        ("p0/0.png,Ann\np0/1.png,ann", "line 3.*letter case"),
        ("p0/0.png,Ann\np0\\0.png,Bo", "line 3.*earlier line"),
        ("p0/0.png,Ann Li\np0/1.png,Ann\xa0Li", "line 3.*spacing"),
        ("elsewhere.png,Ann", "dataset.root"),
    ]:
        Path("t.csv").write_text("image,identity\n" + rows)
        with pytest.raises(UserError, match=message):
            table.read("t.csv", people)


def test_a_pack_and_a_record_set_run_through_eval(run, shots, tmp_path):
    images = [
        layouts.jpeg(shots[p][n])
        for a in range(9)
        for p, n in ((a, 0), (a, 1), (a, 0), ((a + 1) % 9, 2))
    ]
    layouts.pack(tmp_path / "a.bin", images, [True, False] * 9)
    layouts.recordio(
        tmp_path / "rec", [([p], layouts.jpeg(shots[p][n])) for p in range(9) for n in range(3)]
    )
    for name, words, pairs in (("bin", "path=a.bin", (9, 9)), ("recordio", "root=rec", (27, 324))):
        run(
            "eval",
            f"dataset={name}",
            f"dataset.{words}",
            "recognizer=tiny",
            "scorer=norm",
            f"out={name}",
            "erc.resamples=0",
        )
        row = pd.read_csv(f"{name}/verification.csv").iloc[0]
        assert (row["mated"], row["non_mated"], row["failed"]) == (*pairs, 0)
        assert set(pd.read_csv(f"{name}/scores.csv")["scorer_aligner"]) == {"none"}


def test_cfp_agrees_with_its_table_and_looks_its_numbers_up(shared):
    dataset = cfp.read(shared / "data")
    expected = pd.read_csv(shared / "data/cfp/images.csv", dtype=str).sort_values("image")
    columns = ["image", "identity", "pose"]
    images = dataset.images
    pairs = dataset.pairs
    assert images[columns].to_numpy().tolist() == expected[columns].to_numpy().tolist()
    known = expected["split"].notna().to_numpy()
    assert list(images["split"][known]) == list(expected["split"][known])
    first, second = (images.iloc[pairs[side]].reset_index() for side in "ab")
    assert ((first["identity"] == second["identity"]) == pairs["mated"]).all()
    assert (first["pose"].str[0] + second["pose"].str[0] == pairs["protocol"]).all()
    assert list(pairs.groupby(["protocol", "fold", "mated"]).size()) == [350] * 28


def small_cfp(root, shots):
    for person in (1, 2):
        for pose in ("frontal", "profile"):
            layouts.put(root / f"Data/Images/00{person}/{pose}/01.jpg", shots[person][0])
    for letter, pose in (("F", "frontal"), ("P", "profile")):
        lines = [f"{n} ../Data/Images/00{n}/{pose}/01.jpg" for n in (1, 2)]
        layouts.write(root / f"Protocol/Pair_list_{letter}.txt", lines)
    layouts.write(root / "Protocol/Split/FP/01/same.txt", ["1,1"])
    layouts.write(root / "Protocol/Split/FP/01/diff.txt", ["1,2"])


#: How to build and read each layout, an image's folder in it, and a place that the layout lacks.
LAYOUTS = {
    "lfw": (layouts.lfw, lambda root: lfw.read(root, {}), "lfw/P_1", "lfw/P_1/old"),
    "cfp": (small_cfp, cfp.read, "Data/Images/001/frontal", "Data/Images/001"),
    "bfw": (
        layouts.bfw,
        bfw.read,
        "BFW/uncropped-face-samples/faces/asian_males/n000001",
        "BFW/uncropped-face-samples/faces/black_males",
    ),
    "scface": (
        layouts.scface,
        scface.read,
        "SCface_database/surveillance_cameras_distance_3",
        "SCface_database/mugshot_frontal_cropped_all",
    ),
    "pairs": (layouts.lfw, lambda root: pair_list.read(root / "pairs.txt"), "lfw/P_1", None),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_readers_say_what_they_skipped_and_shared_copies_name_nobody(layout, tmp_path, shots):
    build, read, inside, astray = LAYOUTS[layout]
    build(root := tmp_path / "set", shots)
    clean = read(root)
    infrared = ["Skipped 27 files: neither frontal mugshots nor from cameras 1 to 5."]
    said = [without_names(note) for note in clean.notes if note.startswith("Skipped")]
    assert said == (infrared if layout == "scface" else [])
    (root / inside / "Ann.CR2").write_bytes(b"raw")
    layouts.put(root / inside / "@eaDir/small.jpg", shots[0][0])
    if astray:
        layouts.put(root / astray / "0Ann.jpg", shots[0][0])
    dataset = read(root)
    pd.testing.assert_frame_equal(dataset.images, clean.images)
    notes = " ".join(dataset.notes)
    assert "Skipped 1 file: camera raw" in notes and "Skipped 1 folder: thumbnails" in notes
    assert f"{Path(inside).name}/Ann.CR2" in notes and ("0Ann.jpg" in notes) == bool(astray)
    assert "Ann" not in " ".join(map(without_names, dataset.notes))


@pytest.mark.parametrize("layout", ["lfw", "cfp", "bfw", "pairs"])
def test_an_image_that_is_missing_may_have_been_skipped(layout, tmp_path, shots):
    build, read, inside, _ = LAYOUTS[layout]
    build(root := tmp_path / "set", shots)
    (root / inside).rename((root / inside).with_name(".hidden"))
    layouts.put((root / inside).with_name("other") / "x.jpg", shots[0][0])
    with pytest.raises(UserError, match="Skipped 1 folder: hidden"):
        read(root)
