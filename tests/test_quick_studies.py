"""Studies and their tables skip the work that they do not need, and give the same results."""

import os
import pickle
import shutil
import subprocess
import zipfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from test_quick_start import in_new_process

from fiqa_lab import UserError
from fiqa_lab.core.media.folders import list_folder
from fiqa_lab.data.matching import is_among
from fiqa_lab.data.readers import folder as folder_reader
from fiqa_lab.detectors import mtcnn
from fiqa_lab.metrics import comparisons
from fiqa_lab.process import machines
from fiqa_lab.recognizers.recognizer import FromWeights
from fiqa_lab.report import drawing, page
from fiqa_lab.store import checkpoint, conversions, layouts
from fiqa_lab.store.files import packaged_folder
from fiqa_lab.store.pickles import checkpoint_description
from fiqa_lab.studies.results import COMMON_TABLES, Results

TINY = packaged_folder("checkpoints") / "tiny.ckpt"
CHECKPOINTS = [
    *sorted(packaged_folder("checkpoints").glob("*.ckpt")),
    *sorted(Path(__file__).with_name("formats").rglob("model.ckpt")),
]
NETWORK_LIBRARIES = {"torch", "pytorch_lightning", "timm", "onnx"}
STUDY = [
    "eval",
    "dataset=folder",
    "recognizer=tiny",
    "scorer=[swift,norm]",
    "erc.starting_fnmr=0.2",
]


@pytest.mark.skipif(machines._may_have_a_gpu(), reason="PyTorch is imported to look for a GPU")
def test_what_is_cached_or_stored_needs_no_network_library(people, run, fresh_cache):
    mtcnn._pretrained_networks.cache_clear()  # so that MTCNN too is converted into the new cache
    study = [*STUDY, f"dataset.root={people}", "erc.resamples=20"]
    run(*study, "out=first")
    commands = (
        ["compare", "input=first", "out=table"],
        ["log", "first", "another"],
        [*study, "out=second"],
    )
    (_, after_compare), _, (_, after_all) = in_new_process(*(f"main({c})" for c in commands))
    assert "mlflow" not in after_compare and not NETWORK_LIBRARIES & after_all
    assert "swift" in Path("table/table.csv").read_text()
    for name in COMMON_TABLES:
        assert Path(f"second/{name}.csv").read_bytes() == Path(f"first/{name}.csv").read_bytes()
    first = Results.load(Path("first"))
    second = Results.load(Path("second"))
    assert second.about["scorers"] == first.about["scorers"]
    assert second.about["setup"] == first.about["setup"] and second.trained_by == first.trained_by


@pytest.mark.parametrize("library, expected", [("libc.so.6", True), ("libnone.so", False)])
def test_a_gpu_is_sought_wherever_a_driver_loads(library, expected, monkeypatch):
    monkeypatch.setattr(machines, "NVIDIA_LIBRARIES", (library,))
    monkeypatch.setattr(machines, "AMD_DRIVER", "absent")
    assert machines._may_have_a_gpu() == (expected or os.uname().sysname != "Linux")


@pytest.mark.parametrize("largest_graph", [0, conversions.MAX_GRAPH_BYTES])
def test_a_recogniser_is_built_again_only_when_it_must_run(largest_graph, fresh_cache, monkeypatch):
    monkeypatch.setattr(conversions, "MAX_GRAPH_BYTES", largest_graph)
    crops = torch.rand(3, 3, 112, 112, generator=torch.Generator().manual_seed(0))
    network, history = layouts.open_network(TINY, (), "tiny")
    crops = torch.nn.functional.interpolate(crops, network.size)
    FromWeights(TINY).embed(crops)

    built = []
    monkeypatch.setattr(layouts, "open_network", lambda *_: built.append(1) or (network, history))
    recognizer = FromWeights(TINY)
    assert recognizer.size == network.size and recognizer.has_own_network
    assert np.array_equal(recognizer.history.trained_on, history.trained_on) and not built
    _, embeddings = recognizer.embed(crops)
    assert len(built) == (largest_graph == 0)
    assert torch.allclose(embeddings, network.embed(crops)[1], atol=1e-3)


def test_a_recogniser_whose_file_is_replaced_before_it_is_built_is_refused(fresh_cache):
    weights = Path(shutil.copy(TINY, "mine.ckpt"))
    (fresh_cache / "results").mkdir(parents=True)
    FromWeights(weights)
    recognizer = FromWeights(weights)
    shutil.copy(TINY.with_name("swift.ckpt"), weights)
    for read in (lambda: recognizer.network, lambda: recognizer.history.trained_on):
        with pytest.raises(UserError, match="changed while it was in use"):
            read()


@pytest.mark.parametrize("path", CHECKPOINTS, ids=lambda path: "/".join(path.parts[-3:]))
def test_a_checkpoints_description_is_what_pytorch_reads(path):
    expected = checkpoint.read(path)
    description = checkpoint_description(path)
    assert np.array_equal(description["trained_on"], expected["trained_on"].numpy())
    for key in expected.keys() - {"trained_on", "state_dict", "architecture"}:
        np.testing.assert_equal(description[key], expected[key])


def test_a_checkpoints_description_runs_no_code():
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    with zipfile.ZipFile("other.ckpt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(MakesAFolder()))
    with pytest.raises(UserError, match="damaged"):
        checkpoint_description(Path("other.ckpt"))
    assert not Path("made").exists()


def test_a_data_set_is_listed_once_and_charts_are_the_same_on_two_cores(people, run, monkeypatch):
    listed = []

    def counted(*arguments, **options):
        listed.append(1)
        return list_folder(*arguments, **options)

    monkeypatch.setattr(folder_reader, "list_folder", counted)
    subset = ["dataset.split=train", "dataset.max_images=20", "groups=[team]", "erc.resamples=0"]
    run(*STUDY, f"dataset.root={people}", *subset, "out=study")
    assert len(listed) == 1

    written = []
    for cores in (1, 2):
        monkeypatch.setattr(torch, "get_num_threads", lambda cores=cores: cores)
        out = Path(str(cores))
        out.mkdir()
        page.write_report(Results.load(Path("study")), out, {}, None)
        written.append({file.name: file.read_bytes() for file in out.rglob("*.*")})
    assert written[0] == written[1] and len(written[0]) > 2


@pytest.mark.skipif(not shutil.which("pdftoppm"), reason="needs the program pdftoppm")
def test_a_pdf_looks_as_it_does_with_the_whole_font(monkeypatch):
    def pixels():
        with drawing.figure_style():
            figure = Figure((4, 2), layout="constrained")
            ax = figure.subplots()
            ax.plot([-1, 0, 1], [0.1, 0.3, 0.2])
            ax.set_yticks([0.1, 0.2, 0.3], ["AVATAR office", "Łódź", "Ελλάδα ± 5%"])
            figure.suptitle("To fit… 1 × 2", fontweight="bold")
            ax.set_xlabel("slanted", style="italic")
            drawing.save_vector(figure, Path("figure"), ("pdf", "svg"))
        assert "DejaVu Sans" in Path("figure.svg").read_text()
        return subprocess.run(["pdftoppm", "figure.pdf"], capture_output=True, check=True).stdout

    with_small_fonts = pixels()
    monkeypatch.setattr(drawing, "with_small_fonts", nullcontext)
    assert with_small_fonts == pixels()


@pytest.mark.parametrize("keep", [40, 10_000])
def test_all_pairs_are_those_of_two_loops(keep, monkeypatch):
    monkeypatch.setattr(comparisons, "SIMILARITIES_PER_BLOCK", 300)
    rng = np.random.default_rng(0)
    unit = comparisons.unit_length(rng.normal(size=(50, 8)))
    person = rng.integers(12, size=50)
    members = rng.random(50) < 0.8
    pairs = [(a, b) for a in range(50) for b in range(a + 1, 50) if members[a] and members[b]]
    pairs.sort(key=lambda pair: unit[pair[0]] @ unit[pair[1]])
    mated = [(a, b) for a, b in pairs if person[a] == person[b]]
    most_similar = [(a, b) for a, b in reversed(pairs) if person[a] != person[b]][:keep]
    found = comparisons.compare_all_pairs(unit, person, members, keep)
    for listed, expected in ((found.mated, mated), (found.top_non_mated, most_similar)):
        assert list(zip(listed.a, listed.b, strict=True)) == expected
        assert listed.similarity == pytest.approx([unit[a] @ unit[b] for a, b in expected])


def test_is_among_is_pandas_isin():
    texts = pd.Series(["007", "7", "", "Ann", "ann", None], index=[5, 4, 3, 2, 1, 0])
    for others in (texts[:0], texts[:2], texts[2:], pd.Index(["ann", "nan"])):
        pd.testing.assert_series_equal(is_among(texts, others), texts.isin(others))
