"""Fairness measures against published values, and the statistics against simulations."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from experiments.speed import simulated
from fiqa_lab.metrics import bias, resampling, validation
from fiqa_lab.metrics.comparisons import Comparisons, Pairs, compare_all_pairs, unit_length
from fiqa_lab.metrics.erc import CurveCalculator
from fiqa_lab.metrics.multiple_testing import step_down
from fiqa_lab.metrics.targets import discard_threshold
from fiqa_lab.metrics.verification import OperatingPoint
from fiqa_lab.studies.published import bias_paper_areas


def test_r_b_of_table_two():
    table = bias_paper_areas().set_index(["recognizer", "scorer", "group"])["published"]
    races = ["white", "black", "asian", "indian"]
    for cell, groups, printed in [
        (("arcface_r100", "crfiqa"), races, [0, 40.2, 36.2, 31.1]),
        (("arcface_r100", "crfiqa"), ["male", "female"], [9.5, 0]),
        (("facenet", "serfiq"), races, [5.4, 16.4, 0, 3.5]),
        (("vggface2", "brisque"), races, [11.4, 2.9, 0, 7.0]),
    ]:
        values = np.array([table[(*cell, group)] for group in groups])
        assert 100 * bias.relative_bias(values) == pytest.approx(printed, abs=0.05)
    assert np.isnan(bias.relative_bias(np.array([0.5, np.nan]))).all()


def test_published_fairness_values():
    assert bias.gini([35, 95, 89]) == pytest.approx(0.273972602739726)
    assert bias.sqfr([35, 95, 89]) ** 3 == pytest.approx(0.38270049894991737)
    small = [np.array([1, 2, 3]), np.array([4, 5, 6])]
    assert bias.low_weighted_means(small) == pytest.approx([1.833333, 4.333333])
    assert bias.sqfr(bias.low_weighted_means(small)) == pytest.approx(0.594595, abs=1e-6)
    assert 1 - bias.mean_discard_gap(small) == pytest.approx(0.4)
    groups = [
        np.array([69, 70, 71, 72, 72, 72, 73, 74, 74, 76]),
        np.array([79, 81, 83, 83, 83, 84, 85, 85, 85, 89]),
        np.array([87, 87, 88, 88, 90, 90, 92, 93, 94, 95]),
    ]
    assert 1 - bias.mean_discard_gap(groups) == pytest.approx(0.303846, abs=1e-6)
    assert bias.sqfr(bias.low_weighted_means(groups)) == pytest.approx(0.932106, abs=1e-6)
    assert np.isnan(bias.mean_discard_gap([np.ones(3), np.ones(3)]))
    kept = np.arange(1.0, 7)[None] >= discard_threshold(np.arange(1.0, 7), 1 / 3)
    assert bias.group_proportions(kept, [np.arange(6) < 3, np.arange(6) >= 3])[
        :, 0
    ] == pytest.approx([0.25, 0.75])


def simulate(rng, people, per_person=5):
    """Simulated people whose images share a difficulty, so that their pairs are dependent."""
    person = np.repeat(np.arange(people), per_person)
    merit = 0.6 * rng.normal(size=people)[person] + 0.8 * rng.normal(size=len(person))
    offsets = np.triu_indices(per_person, 1)
    a, b = ((np.arange(people)[:, None] * per_person + side).ravel() for side in offsets)
    c, d = rng.integers(len(person), size=(2, 10 * people))
    c, d = c[person[c] != person[d]], d[person[c] != person[d]]
    mated = 3 + 0.7 * (merit[a] + merit[b]) + 0.7 * rng.normal(size=len(a))
    pairs = Pairs(np.r_[a, c], np.r_[b, d], np.r_[mated, rng.normal(size=len(c))])
    scorers = [merit + noise * rng.normal(size=len(person)) for noise in (0.7, 1.5)]
    return pairs, np.arange(len(pairs)) < len(a), person, scorers


@pytest.mark.parametrize("convention", ["fixed", "refit"])
def test_intervals_cover_90_to_98_percent(convention):
    def statistics(seed, people):
        pairs, mated, person, (good, poor) = simulate(np.random.default_rng(seed), people)
        everyone = resampling.with_damping(Comparisons.listed(pairs, mated, person), 0.05)
        halves = [(person[pairs.a] % 2 == k) & (person[pairs.b] % 2 == k) for k in (0, 1)]
        groups = [
            resampling.with_damping(Comparisons.listed(pairs[half], mated[half], person), 0.05)
            for half in halves
        ]
        rejections = [
            CurveCalculator(everyone, good),
            CurveCalculator(everyone, poor),
            CurveCalculator(groups[0], good),
            CurveCalculator(groups[1], poor),
        ]

        def measure(weights):
            a, b, c, d = (
                r.curve(convention, OperatingPoint(0.05), weights, 0.2).auc_n(0.2)
                for r in rejections
            )
            return np.array([a, a - b, c - d])  # an AUC_N, two scorers, two groups

        return measure, person

    truth = statistics(0, 100_000)[0](None)
    covered = []
    for seed in range(1, 201):
        draws = resampling.bootstrap(*statistics(seed, 160), resamples=100, seed=seed)
        low, high = np.array([resampling.percentile_interval(column) for column in draws.T]).T
        covered.append((low <= truth) & (truth <= high))
    coverage = np.mean(covered, axis=0)
    print("coverage", convention, coverage)
    assert ((coverage >= 0.9) & (coverage <= 0.98)).all(), coverage


def p_value(seed, broken=False):
    rng = np.random.default_rng(seed)
    pairs, mated, person, (quality, _) = simulate(rng, 150)
    group = (rng.random(150) < 0.3).astype(int)[person]
    if broken:
        quality = np.where(group == 1, -quality, quality)
    rejection = CurveCalculator(Comparisons.listed(pairs, mated, person), quality)

    def auc_n(weights):
        return [rejection.curve("fixed", OperatingPoint(0.05), weights).auc_n(0.2)]

    statistics = resampling.shuffled_bias_statistics(auc_n, person, group, 39, seed)
    return step_down(statistics[0], statistics[1:])[0][0]


def test_random_labels_fire_one_time_in_twenty_and_a_real_gap_nearly_always():
    rate = np.mean([p_value(seed) <= 0.05 for seed in range(400)])
    print("false alarms", rate)
    assert 0.025 <= rate <= 0.08
    assert np.mean([p_value(seed, broken=True) <= 0.05 for seed in range(20)]) >= 0.9


def test_a_share_of_none_is_not_certain():
    low, high = resampling.share_interval(np.zeros((30, 1)), np.arange(30) // 3)
    assert (low[0], high[0]) == pytest.approx((0, 0.308), abs=1e-3)  # Clopper-Pearson for 0 of 10


def write_study(harder, worse_scorer):
    rng = np.random.default_rng(3)
    pairs, mated, person, (quality, _) = simulate(rng, 1500)
    second = person % 2 == 1
    similarity = pairs.similarity - harder * (mated & second[pairs.a])
    table = pd.DataFrame(
        {"a": pairs.a, "b": pairs.b, "mated": mated.astype(int), "similarity": similarity}
    )
    table[~pd.DataFrame(np.sort([pairs.a, pairs.b], 0).T).duplicated()].to_csv(
        "pairs.csv", index=False
    )
    quality = np.where(second & worse_scorer, rng.normal(size=len(person)), quality)
    pd.DataFrame({"image": range(len(person)), "mine": quality}).to_csv("q.csv", index=False)
    site = np.where(person < 4, "tiny", np.where(second, "south", "north"))
    pd.DataFrame({"image": range(len(person)), "site": site}).to_csv("labels.csv", index=False)
    return (
        *("eval", "dataset=comparisons", "dataset.path=pairs.csv", "dataset.attributes=labels.csv"),
        *(
            "scorer.file.path=q.csv",
            "groups=[site]",
            "erc.fmr=0.05",
            "erc.resamples=40",
            "out=study",
        ),
    )


def test_words_do_not_blame_a_scorer_for_the_recognisers_gap(run):
    words = " ".join(run(*write_study(harder=1.2, worse_scorer=False)).split())
    # The groups' AUC_N differ significantly, so there is a gap for which to blame the scorer...
    between = pd.read_csv("study/differences.csv").query("limit == 0.2").iloc[0]
    assert (between["group"], between["other_group"]) == ("north", "south")
    assert between["verdict"] == "shown" and between["high"] < -0.1
    # ...but it is gone once each group starts from the same error rate.
    equal_start = pd.read_csv("study/fairness.csv").query(
        "measure == 'r_b_equal_start' and group != 'tiny'"
    )
    assert len(equal_start) == 4
    assert (equal_start["value"] < 0.02).all() and (equal_start["p_value"] > 0.5).all()
    assert "Use mine" in words
    for text in (words, " ".join(Path("study/report.html").read_text().split())):
        assert not re.search("worse at finding", text)
    rows = pd.read_csv("study/summary.csv").query("limit == 0.2").set_index("group")
    assert rows.at["south", "r_b"] == pytest.approx(
        rows.at["south", "auc_n"] / rows.at["north", "auc_n"] - 1
    )
    assert rows.at["south", "auc_n_best"] > rows.at["north", "auc_n_best"]
    assert np.isnan(rows.at["tiny", "auc_n"]) and "needed" in rows.at["tiny", "reason"]


def test_words_name_a_scorer_that_fails_one_group(run):
    words = " ".join(run(*write_study(harder=0, worse_scorer=True)).split())
    claim = "worse at finding the images that cause errors among those labelled south than among"
    assert f"{claim} those labelled north" in words
    assert claim in " ".join(Path("study/report.html").read_text().split())
    between = pd.read_csv("study/differences.csv").query(
        "group == 'north' and other_group == 'south'"
    )
    assert len(between) == 2 and (between["high"] < 0).all()


def test_torchmetrics_classes_gather_batches():
    rng = np.random.default_rng(0)
    person = np.arange(600) // 6
    embeddings = rng.normal(size=(100, 8))[person] + 0.7 * rng.normal(size=(600, 8))
    quality = rng.random(600)
    group = person % 2

    def measure(metric, *arrays):
        for rows in np.array_split(np.arange(600), 7):
            metric.update(*(torch.from_numpy(array[rows]) for array in arrays))
        return metric.compute().numpy()

    def curve(members):
        compared = compare_all_pairs(unit_length(embeddings), person, members, 10**6)
        return CurveCalculator(compared, quality).curve("fixed", OperatingPoint(0.01))

    similarity = unit_length(embeddings) @ unit_length(embeddings).T
    same = person[:, None] == person
    upper = np.triu(np.ones((600, 600), bool), 1)
    others = np.sort(similarity[upper & ~same])[::-1]
    fnmr = np.mean(similarity[upper & same] <= others[len(others) // 100])
    assert measure(validation.FNMRAtFMR(0.01), embeddings, person) == pytest.approx(fnmr, abs=1e-6)
    whole = curve(np.ones(600, bool))
    assert measure(
        validation.NormalizedAUC(fmr=0.01), embeddings, person, quality
    ) == pytest.approx(whole.auc_n(0.2))
    assert measure(validation.PartialAUC(fmr=0.01), embeddings, person, quality) == pytest.approx(
        whole.pauc(0.2)
    )
    areas = np.array([curve(group == g).auc_n(0.2) for g in (0, 1)])
    r_b = measure(validation.RelativeBias(fmr=0.01), embeddings, person, quality, group)
    assert r_b == pytest.approx(areas / areas.min() - 1)
    assert measure(validation.SQFR(), quality + group, group) == pytest.approx(0.5, abs=0.01)
    assert measure(validation.MeanDiscardGap(), quality + group, group) == pytest.approx(
        0.5, abs=0.01
    )
    assert measure(validation.FoldAccuracy(), quality + 2 * group, group, person % 3) == 1


def test_several_cores_give_the_same_tables(monkeypatch):
    study = simulated.study_in_memory(
        ["experiment=bias", "erc.resamples=20", "erc.shuffles=5"], 1, 3, images=1000
    )
    tables = []
    for cores in (1, 2):
        monkeypatch.setattr(torch, "get_num_threads", lambda cores=cores: cores)
        tables.append(study())
    assert tables[0]["summary"]["p_value"].notna().any()
    for name in ("summary", "differences", "fairness"):
        pd.testing.assert_frame_equal(tables[0][name], tables[1][name])
