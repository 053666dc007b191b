"""A study's memory and results must not grow with its groups and recognisers."""

import gc
import tracemalloc
import weakref
from pathlib import Path

import layouts
import numpy as np
import pandas as pd
import pytest
import torch

from experiments.speed import simulated
from fiqa_lab.errors import UserError
from fiqa_lab.pipeline.row_file import RowFile
from fiqa_lab.studies import pairs, quality
from fiqa_lab.studies.pairs import drawn_pairs
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.results import Results, where
from fiqa_lab.studies.study import Study

QUICK = ("erc.resamples=0", "erc.shuffles=0")


@pytest.fixture
def one_core(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("fiqa_lab.commands.eval._write_report", lambda *_: None)
    monkeypatch.setattr("fiqa_lab.commands.eval.log_into_run", lambda *_: None)


@pytest.mark.parametrize("mode", ["sampled", "all"])
def test_the_pairs_of_only_the_whole_set_and_one_group_are_held(mode, one_core, monkeypatch):
    compare = StudyProtocol.compare
    made = []
    held = []

    def watched(*arguments):
        gc.collect(0)
        found = compare(*arguments)
        made.append(weakref.ref(found))
        held.append(sum(reference() is not None for reference in made))
        return found

    monkeypatch.setattr(StudyProtocol, "compare", watched)
    simulated.study_in_memory(
        [f"pairs={mode}", "groups=[sex,race,sex*race]", *QUICK], 2, 2, images=400
    )()
    assert len(made) == 2 * 15 and max(held) == 2  # and no group is compared twice


def test_one_recognisers_embeddings_are_held_at_a_time(refused, tmp_path, monkeypatch):
    images = 1000
    infer = Study.infer
    held = []
    words = simulated.study_on_disk(tmp_path, images, recognizers=3)
    monkeypatch.setenv("FIQA_LAB_CONF", str(tmp_path / "conf"))

    def count_and_stop(*_):
        modules = ("stages", "cache", "row_file", "comparisons")
        files = ["*/numpy/*", *(f"*/{module}.py" for module in modules)]
        snapshot = tracemalloc.take_snapshot()
        ours = snapshot.filter_traces([tracemalloc.Filter(True, file) for file in files])
        held.append(sum(trace.size for trace in ours.traces))
        raise UserError("enough")

    monkeypatch.setattr(Study, "infer", lambda study: tracemalloc.start() or infer(study))
    monkeypatch.setattr(quality, "ScorerCurves", count_and_stop)
    for _ in ("computed", "from the cache"):
        try:
            assert "enough" in refused("eval", *words, "pairs=sampled", "pairs.non_mated=1000")
        finally:
            tracemalloc.stop()
    one_recognizer = images * simulated.EMBEDDING_SIZE * 4
    assert [size // one_recognizer for size in held] == [1, 1]


def test_a_row_file_is_like_a_list():
    rng = np.random.default_rng(0)
    ours = RowFile(20)
    plain = [None] * 20
    for row in rng.integers(20, size=60):
        ours[row] = plain[row] = rng.choice([None, b"", rng.bytes(rng.integers(1, 50))])
        assert list(ours) == plain


def test_every_groups_pairs_can_be_had_when_they_are_not_listed(
    run, shots, tmp_path, monkeypatch, no_report
):
    layouts.scface(tmp_path / "sc", shots)  # its gallery is paired within every distance
    labels = pd.DataFrame({"identity": [f"{n:03}" for n in range(1, 10)]})
    labels.assign(paired=["=a", "007", ""] * 3).to_csv("labels.csv", index=False)
    words = "eval", "dataset=scface", "dataset.root=sc", "dataset.attributes=labels.csv", "seed=3"
    words += "groups=[distance,paired]", "pairs=sampled", "pairs.mated=7", "pairs.non_mated=40"
    words += "recognizer=tiny", "scorer=random", "erc.fmr=0.1", *QUICK
    run(*words, "out=listed")
    monkeypatch.setattr(pairs, "MOST_LISTED", 100)
    assert "drawn_pairs" in run(*words, "out=large")

    listed = Results.load(Path("listed")).tables["pairs"].astype({"mated": int})
    groups = listed.groupby(["attribute", "group"])
    assert len(groups) == 6 and not Path("listed/draws.csv").exists()
    for (attribute, group), rows in groups:
        for folder in ("listed", "large"):
            found = drawn_pairs(folder, attribute, group)
            assert found.to_numpy().tolist() == rows.to_numpy().tolist()
    whole_set = where(pd.read_csv("listed/pairs.csv"), attribute="all")
    assert pd.read_csv("large/pairs.csv").equals(whole_set)
    for name in ("verification.csv", "summary.csv", "fairness.csv"):
        assert Path("large", name).read_text() == Path("listed", name).read_text()

    with pytest.raises(UserError, match="has no group 'far'"):
        drawn_pairs("large", "distance", "far")
    images = pd.read_csv("large/images.csv", dtype=str)
    images[::-1].to_csv("large/images.csv", index=False)
    with pytest.raises(UserError, match="does not give the study's"):
        drawn_pairs("large", "distance", "1.0m")


def test_thinned_curves_agree_at_every_thousandth_and_change_no_figure(monkeypatch):
    study = simulated.study_in_memory(["groups=[sex]", "pairs=sampled", *QUICK], 1, 1, images=4000)
    whole = study()
    monkeypatch.setattr(quality, "MOST_GROUP_POINTS", 1000)
    thin = study()
    for name in whole.keys() - {"erc"}:
        pd.testing.assert_frame_equal(thin[name], whole[name])
    assert where(thin["erc"], group="all").equals(where(whole["erc"], group="all"))
    for group in "01":
        every, few = (where(tables["erc"], group=group) for tables in (whole, thin))
        assert len(few) <= 1001 < len(every)
        for share in np.arange(1001) / 1000:
            one, other = (rows[rows["discard"] <= share].iloc[-1] for rows in (every, few))
            assert one.equals(other)
