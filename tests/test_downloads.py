"""Downloads that go wrong, from a loopback server, and what earlier releases kept of them."""

import io
import os
import tarfile
import zipfile

import layouts
import numpy as np
import onnx
import pytest
import torch

from fiqa_lab.data.readers import lfw
from fiqa_lab.errors import UserError
from fiqa_lab.store.files import packaged_folder
from fiqa_lab.store.outputs import downloads_output
from fiqa_lab.store.weights import WeightsSource

WEIGHTS = (packaged_folder("checkpoints") / "tiny.ckpt").read_bytes()
PAGE = b"\xef\xbb\xbf\n<!DOCTYPE html>\n<html><body>Blocked by your proxy</body></html>"
NOT_WEIGHTS = {
    "web page": PAGE,
    "text message": b'{"error": "Zugriff verweigert"}',
    "empty": b"",
    "cut short": WEIGHTS[:100_000],
}


def zipped(name="pack/net.pt"):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as pack:
        pack.writestr(name, WEIGHTS)
    return file.getvalue()


PACK = zipped()
NOT_PACKS = {
    "web page": PAGE,
    "cut short": PACK[:100_000],
    "is damaged": PACK[:1000] + bytes(1000) + PACK[2000:],
    "no zip archive": bytes(1000),
    "does not hold": zipped("other.pt"),
}


def files(folder):
    return [path.name for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "name, fault", [*(("net.pt", x) for x in NOT_WEIGHTS), *(("pack.zip", x) for x in NOT_PACKS)]
)
def test_a_bad_download_is_not_kept(name, fault, server, fresh_cache):
    folder, url = server
    good, bad = (WEIGHTS, NOT_WEIGHTS) if name == "net.pt" else (PACK, NOT_PACKS)
    source = WeightsSource(["net.pt"], f"{url}/{name}")
    (folder / name).write_bytes(bad[fault])
    with pytest.raises(UserError, match=f"{url}/{name} .*{fault}.*not kept"):
        source.locate(None, "key")
    assert not files(fresh_cache)
    (folder / name).write_bytes(good)
    assert source.locate(None, "key").read_bytes() == WEIGHTS


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("fault", NOT_WEIGHTS)
def test_a_bad_file_in_the_cache_is_downloaded_again(fault, recorded, server, fresh_cache, run):
    folder, url = server
    with downloads_output(fresh_cache / "weights") as output:
        ((output.draft if recorded else output.path) / "net.pt").write_bytes(NOT_WEIGHTS[fault])
        output.publish()
    source = WeightsSource(["net.pt"], f"{url}/net.pt")
    with pytest.raises(UserError, match=f"(?s)Could not download.*there now is .*{fault}"):
        source.locate(None, "key")
    (folder / "net.pt").write_bytes(WEIGHTS)
    assert source.locate(None, "key").read_bytes() == WEIGHTS
    run("cache", "clear", "all")
    assert not files(fresh_cache)


def old_pytorch_file():
    torch.save({"x": torch.ones(9000)}, file := io.BytesIO(), _use_new_zipfile_serialization=False)
    return file.getvalue()


def onnx_file():
    weights = onnx.numpy_helper.from_array(np.ones(9000, "f4"), "x")
    graph = onnx.helper.make_graph([], "net", [], [], [weights])
    return onnx.helper.make_model(graph).SerializeToString()


@pytest.mark.parametrize("length", [20, 150, 30_000])
@pytest.mark.parametrize("name, make", [("net.pth", old_pytorch_file), ("net.onnx", onnx_file)])
def test_a_cut_file_that_is_no_archive(name, make, length, server, fresh_cache):
    folder, url = server
    whole = make()
    source = WeightsSource([name], f"{url}/{name}")
    (folder / name).write_bytes(whole[:length])
    with pytest.raises(UserError, match="cut short"):
        source.locate(None, "key")
    assert not files(fresh_cache)
    (fresh_cache / "weights" / name).write_bytes(whole[:length])
    (folder / name).write_bytes(whole)
    assert source.locate(None, "key").read_bytes() == whole


def test_an_archive_in_the_cache(server, fresh_cache):
    folder, url = server
    (folder / "pack.zip").write_bytes(PACK)
    (kept := fresh_cache / "weights").mkdir(parents=True)
    source = WeightsSource(["net.pt"], f"{url}/pack.zip")
    (kept / "pack.zip").write_bytes(NOT_PACKS["is damaged"])
    with pytest.raises(UserError, match=r"(?s)weights.pack.zip is damaged.*Delete it"):
        source.locate(None, "key")
    (kept / "pack.zip").write_bytes(NOT_PACKS["cut short"])
    (kept / "net.pt").write_bytes(PAGE)
    assert source.locate(None, "key").read_bytes() == WEIGHTS
    assert (kept / "pack.zip").read_bytes() == PACK


def test_sound_files_of_every_kind_are_kept(server, fresh_cache):
    folder, url = server
    torch.save({"x": torch.ones(3)}, folder / "old.pth", _use_new_zipfile_serialization=False)
    (folder / "cascade.xml").write_text('<?xml version="1.0"?>\n<opencv_storage/>')
    (folder / "svm.json").write_text('{"gamma": 0.05}')
    for name in os.listdir(folder):
        found = WeightsSource([name], f"{url}/{name}").locate(None, "key")
        assert found.read_bytes() == (folder / name).read_bytes()


def test_the_published_weights_are_sound(shared, fresh_cache, monkeypatch):
    (fresh_cache / "weights").mkdir(parents=True)
    monkeypatch.delenv("FIQA_LAB_WEIGHTS")
    for path in (shared / "weights").glob("*.*"):
        (link := fresh_cache / "weights" / path.name).symlink_to(path)
        assert WeightsSource([path.name], "http://127.0.0.1/unused").find(thorough=True) == link


@pytest.fixture
def served_lfw(server, shots):
    """The server's folder, and the downloads of a small LFW there, which have no checksums."""
    folder, url = server
    layouts.lfw(folder, shots)
    with tarfile.open(folder / "lfw.tgz", "w:gz") as tar:
        tar.add(folder / "lfw", "lfw")
    names = {"images": "lfw.tgz", "pairs": "pairs.txt"}
    return folder, {key: {"url": f"{url}/{name}", "sha256": ""} for key, name in names.items()}


@pytest.mark.parametrize(
    "name, fault", [("pairs.txt", "web page"), ("lfw.tgz", "web page"), ("lfw.tgz", "cut short")]
)
def test_lfw_survives_a_bad_download_and_a_bad_file_in_the_cache(
    name, fault, served_lfw, fresh_cache
):
    folder, sources = served_lfw
    good = (folder / name).read_bytes()
    bad = PAGE if fault == "web page" else good[: len(good) // 2]
    (folder / name).write_bytes(bad)
    with pytest.raises(UserError, match=fault):
        lfw.read(None, sources)
    assert not files(fresh_cache)
    (folder / name).write_bytes(good)
    (fresh_cache / "lfw").mkdir(parents=True, exist_ok=True)
    (fresh_cache / "lfw" / name).write_bytes(bad)
    dataset = lfw.read(None, sources)
    assert (len(dataset), len(dataset.pairs)) == (27, 10)


def test_lfws_archive_is_no_archive(served_lfw, fresh_cache):
    folder, sources = served_lfw
    (folder / "lfw.tgz").write_bytes(b"\x01\x02" * 1000)
    with pytest.raises(UserError, match="no tar archive"):
        lfw.read(None, sources)
    assert not files(fresh_cache)
