"""A figure that its sample cannot support is undefined, and a note says why."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from experiments.speed import simulated
from fiqa_lab.data import preparation
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.metrics import validation
from fiqa_lab.metrics.comparisons import Comparisons, Pairs
from fiqa_lab.metrics.erc import CurveCalculator
from fiqa_lab.metrics.targets import MatedOutcomes
from fiqa_lab.metrics.verification import OperatingPoint, fold_accuracy, rank_one
from fiqa_lab.studies.results import Results, where


def listed(mated, non_mated):
    """Comparisons with these similarities, in which no image is used twice."""
    similarity = np.r_[mated, non_mated]
    rows = np.arange(len(similarity))
    same = np.arange(len(similarity)) < len(mated)
    person = np.c_[2 * rows, 2 * rows + ~same].ravel()
    return Comparisons.listed(Pairs(2 * rows, 2 * rows + 1, similarity), same, person)


def one_line(text):
    return " ".join(text.split())


def assert_no_nan_is_shown(printed, folder="o"):
    page = re.sub(r"data:image/[^\"']*", "", Path(folder, "report.html").read_text())
    assert not re.search(r"\bnan\b|<NA>|&lt;NA&gt;", printed + page, re.IGNORECASE)


@pytest.mark.parametrize("non_mated", [0, 1, 20, 40, 122])
def test_no_accuracy_is_given_that_a_blind_matcher_could_make_high(non_mated):
    mated = np.arange(122 + non_mated) < 122
    fold = np.arange(len(mated)) % 2
    found = fold_accuracy(np.random.default_rng(0).random(len(mated)), mated, fold)
    assert np.isnan(found) if non_mated <= 20 else found < 0.8


@pytest.mark.parametrize("pairs, defined", [(1, False), (10, False), (40, False), (60, True)])
def test_a_threshold_is_given_only_where_it_is_near_its_fmr_on_new_pairs(pairs, defined):
    """With uniform similarities, a threshold's true FMR is 1 less the threshold."""
    draws = np.random.default_rng(0).random((2000, pairs))
    true_fmr = 1 - draws.max(1).mean()
    assert (true_fmr < 2 * 0.01) == defined
    found = OperatingPoint(0.01).threshold(listed([0.9], draws[0]))
    assert found == draws[0].max() if defined else np.isnan(found)


def test_a_refitted_curve_ends_where_too_few_pairs_are_left():
    rng = np.random.default_rng(0)
    compared = listed(rng.random(200), rng.random(200))
    quality = rng.random(800)
    curve = CurveCalculator(compared, quality).curve("refit", OperatingPoint(0.01))
    worse = np.minimum(quality[::2], quality[1::2])
    cuts = np.sort(worse)[np.arange(20) * 20]
    left = [np.sum(worse[200:] >= cut) for cut in cuts]
    assert list(np.isfinite(curve.fnmr)) == [count >= 50 for count in left]


def test_no_fnmr_is_promised_without_a_threshold():
    errors = MatedOutcomes.at_threshold(listed(np.ones(500), [0.1]), np.nan)
    sums = errors.moments(np.ones(500, bool), 1002).sum(1)
    assert np.isnan(errors.rate(sums, 0.975)).all()


def test_rank_one_needs_a_rival_and_counts_only_enrolled_people():
    unit = np.eye(3)[[0, 1, 0, 1, 2]]
    person = np.array([0, 1, 0, 1, 2])
    probes = np.arange(5) >= 2
    assert rank_one(unit, person, np.arange(5) < 2, probes) == 1  # person 2 could match nobody
    assert np.isnan(rank_one(unit, person, np.arange(5) < 1, probes))


def test_validation_figures_of_a_handful_of_faces():
    def measure(metric, *arrays):
        metric.update(*map(torch.tensor, arrays))
        return metric.compute().item()

    embeddings = np.random.default_rng(0).normal(size=(12, 4))
    assert np.isnan(measure(validation.FNMRAtFMR(1e-3), embeddings, np.arange(12) // 4))
    # Two groups are scored alike. A third, of one face, must not make that look unfair.
    quality = np.r_[1:21, 1:21, 0]
    group = np.r_[[0] * 20, [1] * 20, 2]
    assert measure(validation.SQFR(), quality, group) == 1
    assert measure(validation.MeanDiscardGap(), quality, group) == 0
    assert np.isnan(measure(validation.MeanDiscardGap(), quality[:20], group[:20]))


def sparse_list(identities):
    """Like LFW's: ten folds of 300 mated and 300 non-mated pairs, which share few images."""
    rng = np.random.default_rng(0)
    person = np.arange(6000) // 2
    first = np.arange(0, 6000, 2)
    strangers = (first + 2 * rng.integers(1, 3000, 3000) + 1) % 6000
    pairs = pd.DataFrame({"a": np.r_[first, first], "b": np.r_[first + 1, strangers]})
    pairs = pairs.assign(mated=np.arange(6000) < 3000, fold=np.arange(6000) % 10)
    images = pd.DataFrame({"image": np.arange(6000), "identity": person}).astype(str)
    return Dataset(images if identities else images[["image"]], pairs=pairs)


@pytest.mark.parametrize("seed", range(3))
def test_a_subset_of_a_list_keeps_both_kinds_of_pairs_in_every_fold(seed):
    anonymous = preparation.seeded_subset(sparse_list(identities=False), 300, 25, seed)
    official = preparation.seeded_subset(sparse_list(identities=True), 300, 25, seed, "official")
    for chosen in (anonymous, official):
        shares = chosen.pairs.groupby("fold")["mated"].mean()
        assert len(chosen) == 300 and len(shares) == 10 and shares.between(0.3, 0.7).all()


def test_a_subset_stays_one_of_people_where_the_list_is_not_compared():
    for identities, pairing in ((True, "auto"), (False, None)):
        chosen = preparation.seeded_subset(sparse_list(identities), 300, 25, 0, pairing)
        assert chosen.pairs["mated"].sum() == 150


def test_a_subset_whose_list_is_lopsided_has_no_accuracy(run, tmp_path, monkeypatch):
    words = simulated.study_on_disk(tmp_path, 1000)
    monkeypatch.setenv("FIQA_LAB_CONF", str(tmp_path / "conf"))
    names = pd.read_csv("images.csv")["image"].to_numpy().reshape(100, 10)
    mated = pd.DataFrame({"a": names[:, 0], "b": names[:, 1], "mated": 1})
    others = pd.DataFrame({"a": names[:, 2], "b": np.roll(names[:, 3], 1), "mated": 0})
    pd.concat([mated, others]).assign(fold=[1, 2] * 100).to_csv("list.csv", index=False)
    pd.read_csv("images.csv")[["image", "identity"]].to_csv("people.csv", index=False)
    words = [word for word in words if not word.startswith(("dataset", "scorer"))]
    words += ["dataset=pairs", "dataset.path=list.csv", "dataset.attributes=people.csv"]
    printed = run("eval", *words, "scorer=random", "dataset.max_images=60", "out=o")
    assert np.isnan(pd.read_csv("o/verification.csv")["accuracy"].item())
    assert "Fold accuracy is undefined" in printed and "list has 15 of the first" in one_line(
        printed
    )


def table_of_comparisons(mated, non_mated, site=None):
    """Overrides for a study of these (a, b, similarity), whose scores are the images' numbers."""
    rows = [(*row, 1) for row in mated] + [(*row, 0) for row in non_mated]
    table = pd.DataFrame(rows, columns=["a", "b", "similarity", "mated"])
    table.to_csv("pairs.csv", index=False)
    images = pd.DataFrame({"image": np.union1d(table["a"], table["b"])})
    images.assign(q=images["image"]).to_csv("q.csv", index=False)
    words = ["dataset=comparisons", "dataset.path=pairs.csv", "scorer.file.path=q.csv", "out=o"]
    if site:
        images.assign(site=images["image"].map(site)).to_csv("sites.csv", index=False)
        words += ["dataset.attributes=sites.csv", "groups=[site]"]
    return [*words, "erc.resamples=100"]


def test_one_non_mated_pair_sets_no_threshold(run):
    mated = [(2 * n, 2 * n + 1, n / 122) for n in range(122)]
    printed = run("eval", *table_of_comparisons(mated, [(0, 2, 0.4)], lambda n: n // 2 % 2))
    tables = Results.load(Path("o")).tables
    assert tables["verification"][["threshold", "fmr", "fnmr", "errors"]].isna().all(axis=None)
    assert tables["summary"][["threshold", "errors", "fnmr0", "auc_n"]].isna().all(axis=None)
    defined = set(tables["fairness"].dropna(subset="value")["measure"])
    assert "discarded" in defined
    assert not defined & {"fmr", "fnmr", "total_failure", "garbe", "r_b_equal_start"}
    assert "at least 500 pairs of different people, and this sample has 1." in one_line(printed)
    assert_no_nan_is_shown(printed)


def test_a_case_worked_by_hand_keeps_its_figures(run):
    """Five pairs of each kind do resolve an FMR of 0.2. Images are named by their quality."""
    mated = [(10, 70, 0.2), (20, 80, 0.55), (40, 90, 0.45), (41, 60, 0.58), (50, 100, 0.9)]
    others = [(10, 80, 0.6), (20, 70, 0.5), (60, 90, 0.3), (70, 100, 0.1), (80, 90, 0.05)]
    run("eval", *table_of_comparisons(mated, others), "erc.fmr=0.2", "erc.limits=[0.4]")
    row, rates = (pd.read_csv(f"o/{name}.csv").iloc[0] for name in ("summary", "verification"))
    assert list(row[["fnmr0", "pauc", "auc_n"]]) == pytest.approx([0.4, 0.13, 0.8125])
    assert list(rates[["fmr", "fnmr"]]) == [0.2, 0.4] and np.isnan(row["auc_n_low"])


def test_a_small_group_has_counts_but_no_rates(run):
    mated = [(2 * n, 2 * n + 1, n / 100) for n in range(100)]
    others = [(a, b, (a + b) / 1000) for a in range(0, 200, 2) for b in range(a + 3, 200, 10)]
    words = table_of_comparisons(mated, others, lambda image: "few" if image < 6 else "many")
    printed = run("eval", *words, "erc.fmr=0.01")
    tables = Results.load(Path("o")).tables
    rows = tables["verification"].set_index("group")
    assert rows.loc["few", ["mated", "errors", "non_mated", "false_matches"]].tolist() == [
        3,
        3,
        2,
        0,
    ]
    assert rows.loc["few", ["fmr", "fnmr"]].isna().all()
    errors = sum(similarity <= rows.at["all", "threshold"] for *_, similarity in mated[3:])
    assert rows.at["many", "fnmr"] == errors / 97
    own = where(tables["fairness"], group="few").dropna(subset="value")
    assert set(own["measure"]) == {"discarded", "failed_share", "share"}
    assert tables["gaps"]["ratio"].isna().all() and tables["gaps"]["rate"].notna().all()
    for note in ("needs 50 pairs of different", "needs 10 pairs that show one", "are not compared"):
        assert note in one_line(printed)
    assert_no_nan_is_shown(printed)


@pytest.mark.parametrize("people, interval", [(2, False), (5, False), (12, True)])
def test_many_errors_of_few_people_prove_nothing(people, interval, run):
    """Some people's worst image fails against all their 12 others."""
    mated = [
        (person, 100 + 12 * person + other, 0.0 if person < people else 0.9)
        for person in range(80)
        for other in range(12)
    ]
    others = [(a, b, 0.5 - a * b / 1e5) for a in range(80) for b in range(a)]
    printed = run("eval", *table_of_comparisons(mated, others), "erc.fmr=0.01")
    row = pd.read_csv("o/summary.csv").iloc[0]
    assert row["errors"] == 12 * people and pd.notna(row["auc_n"])
    assert list(row[["auc_n_low", "pauc_low", "gain_p_value"]].notna()) == [interval] * 3
    assert ("95% confidence interval" in one_line(printed)) == interval
    assert ("too little data to judge its scorer" in one_line(printed)) != interval
    assert_no_nan_is_shown(printed)


def test_two_faces_have_no_rank_correlation(run, people):
    Path("sites.csv").write_text("image,site\np0/0.png,x\np1/1.png,x\n")
    printed = run(
        *("eval", "experiment=alignment", "dataset=folder", f"dataset.root={people}", "out=o"),
        *("dataset.attributes=sites.csv", "groups=[site]", "alignment.sweep_images=2"),
        *("aligner=[mtcnn,mtcnn_crop]", "recognizer=tiny", "scorer=norm", "erc.resamples=0"),
    )
    rows = pd.read_csv("o/alignment.csv").set_index("group")[["spearman", "shift_sd", "flipped"]]
    assert rows.loc["x"].isna().all() and rows.loc["all"].notna().all()
    assert pd.read_csv("o/sweep.csv")["spearman"].isna().all()
    assert "Where under 5 images could be compared" in one_line(printed)
    assert_no_nan_is_shown(printed)
