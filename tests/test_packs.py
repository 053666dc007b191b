"""insightface's model packs, imitated with other ONNX files, and compared with its own code."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper

from fiqa_lab import Assessor, UserError, config
from fiqa_lab.core.provenance.hashes import sha256
from fiqa_lab.nets.engine import to_tensor
from fiqa_lab.store import packs
from fiqa_lab.store.weights import WeightsSource

PUBLISHED = ["antelopev2", "raccoon_s", "raccoon_l"]
PUBLISHED += ["buffalo_l", "buffalo_m", "buffalo_s", "buffalo_sc"]


def save_network(path, seed=0, side=112, width=16, scales_pixels=False):
    """Saves a tiny network, which projects a coarse copy of its image onto random directions."""
    weights = np.random.default_rng(seed).normal(size=(3 * (side // 16) ** 2, width))
    constants = {"w": weights, "b": weights[0], "mean": 127.5, "factor": 1 / 128}
    nodes = [
        helper.make_node("AveragePool", ["in"], ["small"], kernel_shape=[16] * 2, strides=[16] * 2),
        helper.make_node("Flatten", ["small"], ["flat"]),
        helper.make_node("Gemm", ["flat", "w", "b"], ["y"]),
    ]
    if scales_pixels:  # as in the files from MXNet, which insightface knows by these two names
        nodes[:0] = [
            helper.make_node("Sub", ["x", "mean"], ["centred"], name="_minusscalar0"),
            helper.make_node("Mul", ["centred", "factor"], ["in"], name="_mulscalar0"),
        ]
    else:
        nodes[0].input[0] = "x"
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3, side, side])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", width])],
        [numpy_helper.from_array(np.float32(value), name) for name, value in constants.items()],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(
        helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), path
    )
    return path


def save_pack(folder, **recognizer):
    """Saves a recogniser, and the kinds of network that come before it in a real pack."""
    save_network(folder / "1k3d68.onnx", side=192, width=3309)
    save_network(folder / "2d106det.onnx", side=192, width=212)
    save_network(folder / "genderage.onnx", side=96, width=3)
    return save_network(folder / "w600k.onnx", **recognizer)


def face_analysis(folder):
    from insightface.app import FaceAnalysis

    tasks = ["detection", "recognition"]
    app = FaceAnalysis(str(folder), allowed_modules=tasks, providers=["CPUExecutionProvider"])
    app.prepare(-1)
    return app


@pytest.fixture
def models(monkeypatch, tmp_path, fresh_cache):
    """The folder in which insightface keeps its packs."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(packs, "PACKS_FOLDER", "~/.insightface/models")
    return tmp_path / ".insightface/models"


@pytest.fixture
def scrfd(shared):
    return shared / "weights/scrfd_500m_kps.onnx"


def assert_same_as_insightface(builder, name, folder):
    """Compares landmarks and embeddings with those of ``FaceAnalysis``, on a group of six."""
    from insightface.data import get_image

    bgr = np.ascontiguousarray(get_image("t1")[100:740, 320:960])
    rgb = bgr[..., ::-1].copy()
    recognizer = builder.recognizer(name)
    aligner = builder.aligner("native", recognizer)
    ours = aligner.detector([rgb], thorough=True)[0]
    theirs = [face for face in face_analysis(folder).get(bgr) if face.det_score > 0.7]
    assert aligner.name == name and theirs
    for expected in theirs:
        face = min(ours, key=lambda face: np.abs(face.box - expected.bbox).max())
        assert np.abs(face.landmarks - expected.kps).max() < 1
        embedding = recognizer.embed(to_tensor(aligner.crop(rgb, face, 112)[None], "cpu"))[1][0]
        error = np.linalg.norm(embedding.numpy() - expected.embedding) / expected.embedding_norm
        assert error < 0.02


@pytest.mark.parametrize("name", ["antelopev2/antelopev2", "buffalo_s", "my-pack"])
def test_a_pack_gives_insightfaces_landmarks_and_embeddings(models, scrfd, parts, name):
    recognizer = save_pack(models / name, scales_pixels=name == "my-pack")
    if name == "buffalo_s":
        shutil.copyfile(scrfd.with_name("edgeface_xs.onnx"), recognizer)
    (models / name / "scrfd.onnx").symlink_to(scrfd)
    pack = Path(name).name
    assert_same_as_insightface(parts(f"recognizer={pack}"), pack, models / name)


def test_a_manifest_says_which_files_to_use_and_how(models, scrfd, parts, run, portraits):
    folder = models / "raccoon_s"
    save_pack(folder)
    save_network(folder / "z/chosen.onnx", seed=1)
    detector = onnx.load(scrfd)  # It is changed to take bytes, and to scale them itself.
    image = detector.graph.input[0]
    for name, value in {"m": 127.5, "s": 128}.items():
        detector.graph.initializer.append(numpy_helper.from_array(np.float32(value), name))
    detector.graph.node.insert(0, helper.make_node("Div", ["centred", "s"], [image.name]))
    detector.graph.node.insert(0, helper.make_node("Sub", ["floats", "m"], ["centred"]))
    detector.graph.node.insert(0, helper.make_node("Cast", ["bytes"], ["floats"], to=1))
    image.name = "bytes"
    image.type.tensor_type.elem_type = TensorProto.UINT8
    onnx.save(detector, folder / "z/detector.onnx")
    tasks = {
        "detection": {"file": "z/detector.onnx", "preprocessing": "embedded"},
        "recognition": {"file": "z/chosen.onnx", "preprocessing": {"mean": 100, "std": 50}},
    }
    manifest = {"manifest_version": 2, "model_id": "x", "license": "MODEL.LICENSE", "tasks": tasks}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert_same_as_insightface(parts(), "raccoon_s", folder)

    run("export", "aligner=raccoon_s", "out=gate.zip")
    expected = Assessor.load(aligner="scrfd").assess(portraits[0])
    assert np.allclose(Assessor.load("gate.zip").assess(portraits[0]).box, expected.box, atol=0.01)

    tasks["recognition"]["sha256"] = "0" * 64
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(UserError, match="does not fit its pack: model SHA-256 mismatch"):
        parts().recognizer("raccoon_s")


def test_packs_differ_in_their_results_records_and_terms(models, run, refused, people):
    names = ("buffalo_m", "buffalo_sc", "mine")
    scores = []
    terms = set()
    for seed, name in enumerate(names):
        save_pack(models / name, seed=seed)
        words = "scorer=norm", f"recognizer={name}", "aligner=none"
        run("score", f"input={people}/p0", *words, "cache=true", f"out={name}.csv")
        scores.append(pd.read_csv(f"{name}.csv")["score"][0])
        terms.add(Assessor.load(*words).terms[f"recognizer {name}"])
    assert len(set(scores)) == len(terms) == len(names)
    assert "mine" in run("list", "recognizer")

    run("calibrate", f"input={people}", *words, "target.discard=0.3", "out=gate.json")
    assert Assessor.load("gate.json", "aligner=none").terms.keys() == {"recognizer mine"}
    save_pack(models / "mine", seed=9)
    with pytest.raises(UserError, match=r"the file of recognizer\.mine\.weights"):
        Assessor.load("gate.json", "aligner=none")


def test_what_a_pack_lacks_is_named(models, parts):
    save_pack(models / "mine")
    (models / "empty").mkdir()
    with pytest.raises(UserError, match=r"(?s)no face detector in .*w600k.onnx.*aligner=mtcnn"):
        parts().detector("mine")
    with pytest.raises(UserError, match="Unknown recognizer 'empty'"):
        parts("recognizer=empty")
    (models / "mine/1k3d68.onnx").write_bytes(b"cut short")
    with pytest.raises(UserError, match=r"insightface cannot load .*1k3d68.onnx"):
        parts().recognizer("mine")


@pytest.mark.parametrize("inner", ["", "antelopev2/"])
def test_a_pack_is_downloaded_once_into_our_cache(models, fresh_cache, server, inner):
    folder, url = server
    recognizer = save_pack(Path("pack"))
    with zipfile.ZipFile(folder / "antelopev2.zip", "w") as archive:
        archive.writestr("__MACOSX/._w600k.onnx", "not a network")
        for file in Path("pack").iterdir():
            archive.write(file, inner + file.name)
    (models / "antelopev2").mkdir(parents=True)  # as a failed download by insightface leaves it
    source = WeightsSource(url=f"{url}/antelopev2.zip", pack="antelopev2", task="recognition")
    assert source.find() is None
    path = source.locate(None, "key")
    assert path.is_relative_to(fresh_cache) and sha256(path) == sha256(recognizer)
    (folder / "antelopev2.zip").unlink()
    assert source.locate(None, "key") == path and not list(models.glob("*/*"))
    shutil.rmtree(fresh_cache / "weights/antelopev2")  # It is unpacked again from the kept archive.
    assert source.locate(None, "key") == path and path.is_file()


def test_a_bad_download_leaves_no_pack(models, server):
    folder, url = server
    with zipfile.ZipFile(folder / "no_models.zip", "w") as archive:
        archive.writestr("readme.txt", "Moved.")
    (folder / "page.zip").write_text("<html><body>Sign in</body></html>")
    for name, checksum, cause in [
        ("no_models", None, "holds no ONNX files"),
        ("no_models", "0", "checksum"),
        ("page", None, "web page"),
    ]:
        source = WeightsSource(
            url=f"{url}/{name}.zip", sha256=checksum, pack=name, task="detection"
        )
        with pytest.raises(UserError, match=cause):
            source.locate(None, "key")
        assert source.find() is None


def test_a_published_file_is_taken_from_insightfaces_copy_only_if_it_is_the_same(models):
    file = save_pack(models / "buffalo_l")
    source = WeightsSource([file.name], pack="buffalo_l", member_sha256=sha256(file))
    assert source.find() == file
    save_pack(models / "buffalo_l", seed=1)
    assert source.find() is None


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_links_are_insightfaces_own(name):
    from insightface.utils.storage import model_zoo_download_url

    for group, task in {"aligner": "detection", "recognizer": "recognition"}.items():
        source = config.load(group, name)["source"]
        assert (source["pack"], source["task"]) == (name, task)
        assert source["url"] == model_zoo_download_url(f"{name}.zip")


def test_a_users_file_is_not_silently_hidden_by_a_pack_of_its_name(refused, monkeypatch):
    own = Path("own/aligner/buffalo_s.yaml")
    own.parent.mkdir(parents=True)
    own.write_text("# @package aligner.buffalo_s\nabout: Mine\ndetector: mtcnn\nbox: 1.5\n")
    monkeypatch.setenv("FIQA_LAB_CONF", "own")
    assert str(own) in refused("score", "input=own", "aligner=buffalo_s")
