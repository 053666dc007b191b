"""The audit's statistics against worked cases and simulations, and its words against its tables."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import optimize, stats

from experiments.bias.power import has_significant_gap, rows_with_true_gap, simulated_gaps
from fiqa_lab.data.groups import build_attribute
from fiqa_lab.errors import UserError
from fiqa_lab.metrics import bias, resampling
from fiqa_lab.metrics.discards import DiscardRates
from fiqa_lab.metrics.multiple_testing import Claims, step_down
from tests.test_bias import simulate


def test_step_down_by_hand():
    null = np.array([(1, 2.5, 0), (3.5, 0, 0), (0, 1, 1.5), (2.2, 0.5, 0.5)])
    assert step_down(np.array([3.0, 2, 1]), null)[0] == pytest.approx([0.4, 0.4, 0.4])
    p = step_down(np.array([np.nan, 2, 1]), null)[0]
    assert np.isnan(p[0]) and p[1:] == pytest.approx([0.4, 0.4])


def test_an_interval_leaves_out_zero_just_where_its_test_fires():
    rng = np.random.default_rng(0)
    alarms = []
    for _ in range(300):
        truth = np.r_[np.zeros(10), 2, 3, 4]
        estimates = truth + rng.normal(size=13)
        claims = Claims.from_resamples(estimates, estimates + rng.normal(size=(199, 13)))
        assert list(claims.p_value <= 0.05) == list((claims.low > 0) | (claims.high < 0))
        alarms.append((claims.p_value[:10] <= 0.05).any())
    assert 0.02 <= np.mean(alarms) <= 0.08


def test_a_difference_of_rare_jumps_does_not_hide_the_others():
    rng = np.random.default_rng(0)
    draws = np.c_[0.07 + 0.02 * rng.normal(size=400), 0.002 * np.eye(400)[:, :40]]
    estimates = np.r_[0.07, np.zeros(40)]
    assert (
        Claims.from_resamples(estimates, draws, 0.005).p_value[0]
        < 0.05
        < Claims.from_resamples(estimates, draws).p_value[0]
    )


def test_the_ratios_interval_is_the_profile_likelihoods():
    rates = DiscardRates(*np.array([[0.3], [0.15], [80], [200]]))

    def deviance(ratio):
        def lost(base):
            return -stats.binom.logpmf([24, 30], [80, 200], [ratio * base, base]).sum()

        best = optimize.minimize_scalar(lost, bounds=(1e-6, 1 / max(1, ratio) - 1e-6)).fun
        return 2 * (best + stats.binom.logpmf([24, 30], [80, 200], [0.3, 0.15]).sum())

    for end in rates.interval(np.array([1.96])):
        assert deviance(end[0]) == pytest.approx(1.96**2, abs=1e-3)


def test_the_auditors_measures_by_hand():
    found = bias.error_inequity(np.array([0.001, 0.002, 0.004]), np.array([0.02, 0.03, 0.06]))
    assert found == pytest.approx({"fdr": 0.9785, "inequity_rate": 3.464102, "garbe": 0.396104})
    assert bias.gini([0.31, 0.17]) == pytest.approx(0.291667, abs=1e-6)
    assert np.isnan(bias.error_inequity(np.array([0, 0.1]), np.ones(2))["inequity_rate"])
    assert np.isnan(bias.gini([0, 0])) and bias.gini([0.2, 0.2]) == 0


def test_one_report_in_twenty_claims_a_gap_on_random_labels():
    alarms = []
    for seed in range(200):
        alarms.append(has_significant_gap(tables := simulated_gaps(seed, 300)))
        gaps = tables["gaps"]
        tested = gaps.dropna(subset="p_value")
        apart = (tested["ratio_low"] > 1) | (tested["ratio_high"] < 1)
        assert apart.equals(tested["p_value"] <= 0.05)
        assert not (
            (gaps["ratio"] < gaps["ratio_low"]) | (gaps["ratio"] > gaps["ratio_high"])
        ).any()
    assert 0.02 <= np.mean(alarms) <= 0.085


def test_a_ratio_of_one_and_a_half_is_found_among_enough_people():
    found = []
    covered = []
    for seed in range(20):
        row = rows_with_true_gap(simulated_gaps(seed, 3000, 1.5)).query("discard == 0.2")
        found.append(row["verdict"].item() == "shown")
        covered.append(row["ratio_low"].item() <= 1.5 <= row["ratio_high"].item())
    assert np.mean(found) >= 0.9 and np.mean(covered) >= 0.9


@pytest.mark.parametrize("people", [2, 5, 12, 40])
def test_a_small_groups_interval_covers(people):
    rng = np.random.default_rng(people)
    covered = []
    for _ in range(400):
        person = np.repeat(np.arange(people), rng.zipf(1.7, people).clip(1, 25))
        score = 0.7 * rng.normal(size=people)[person] + np.sqrt(0.51) * rng.normal(size=len(person))
        low, high = resampling.share_interval(score[:, None] < stats.norm.ppf(0.2), person)
        covered.append(low[0] <= 0.2 <= high[0])
    assert np.mean(covered) >= 0.93


def test_numbers_are_binned_and_codes_are_not():
    ages = [*map(str, range(5, 105)), "", "n/a"]
    table = pd.DataFrame({"age": ages, "sex": ["f", "m"] * 51, "cam": ["07", "08", "10"] * 34})

    def order(name):
        return build_attribute(name, table, np.arange(102)).order

    assert order("age") == ["5 to 29", "30 to 54", "55 to 79", "80 to 104"]
    assert order("age:10:100") == ["5 to 9", "10 to 99", "100 to 104"]
    assert order("sex*age:50") == ["f & 5 to 49", "f & 50 to 104", "m & 5 to 49", "m & 50 to 104"]
    assert order("cam") == ["07", "08", "10"]
    assert list(build_attribute("sex*age", table, np.arange(102)).labels[-2:]) == ["", ""]
    table.loc[0, "age"] = "60+"
    for name, message in {"age": "also 60", "age:each": "limit", "cam:9:3": "numbers"}.items():
        with pytest.raises(UserError, match=message):
            order(name)


@pytest.fixture
def unequal():
    """A simulated matcher, and a scorer that marks down the south and the old for no cause."""
    rng = np.random.default_rng(5)
    pairs, mated, person, (quality, _) = simulate(rng, 900)
    table = pd.DataFrame(
        {"a": pairs.a, "b": pairs.b, "mated": mated * 1, "similarity": pairs.similarity}
    )
    table[~pd.DataFrame(np.sort([pairs.a, pairs.b], 0).T).duplicated()].to_csv("p.csv", index=False)
    site = np.select([person < 2, person < 30, person % 2 == 1], ["<b>tiny", "", "南方"], "north")
    age = rng.integers(18, 80, 900)[person]
    scores = {"mine": quality - 0.9 * (site == "南方") - 0.015 * age}
    scores["even"] = quality + 1.5 * rng.normal(size=len(person))
    pd.DataFrame(scores).to_csv("q.csv", index_label="image")
    pd.DataFrame({"site": site, "age": age}).to_csv("labels.csv", index_label="image")
    data = "dataset=comparisons", "dataset.path=p.csv", "dataset.attributes=labels.csv"
    return *data, "scorer.file.path=q.csv", "erc.fmr=0.05", "erc.resamples=60"


def test_the_words_are_the_tables(run, unequal, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    printed = run(
        "eval", *unequal, "groups=[site,age]", "erc.shuffles=39", "dataset.title=Gate 2", "out=o"
    )
    assert all(len(line) <= 60 for line in printed.splitlines() if not re.search("/|-m fiq", line))
    gaps, trends, cures, fairness = (
        pd.read_csv(f"o/{n}.csv") for n in ("gaps", "trends", "remedies", "fairness")
    )

    quality = pd.read_csv("q.csv")["mine"]
    labels = pd.read_csv("labels.csv")
    gone = quality < np.sort(quality)[900]
    row = gaps.query("scorer == 'mine' and group == '南方' and discard == 0.2").iloc[0]
    others = labels["site"].isin(["north", "<b>tiny"])
    assert row["ratio"] == pytest.approx(
        gone[labels["site"] == "南方"].mean() / gone[others].mean()
    )
    assert f"{row['rate']:.0%} of the images labelled “南方” (site, 435 people)" in " ".join(
        printed.split()
    )
    assert row["verdict"] == "shown" and "shown" not in set(
        gaps.query("scorer == 'even'")["verdict"]
    )
    assert gaps.query("group == '<b>tiny'")[["ratio_low", "p_value"]].isna().all(axis=None)
    assert trends.query("scorer == 'mine' and discard == 0.2")["slope_low"].item() > 0

    cure = cures.query("attribute == 'site'").set_index(["measure", "group"])
    assert cure.at[("discarded", "南方"), "after"] == pytest.approx(0.2, abs=0.02)
    assert cure.at[("auc_n", "all"), "after"] < cure.at[("auc_n", "all"), "before"]

    pairs = pd.read_csv("p.csv").query("mated == 1")
    threshold = pd.read_csv("o/verification.csv")["threshold"][0]
    failed = (
        gone[pairs["a"]].to_numpy()
        | gone[pairs["b"]].to_numpy()
        | (pairs["similarity"] <= threshold)
    )
    total = fairness.query("scorer == 'mine' and attribute == 'all' and discard == 0.2")
    assert total.set_index("measure").at["total_failure", "value"] == pytest.approx(failed.mean())

    page = Path("o/report.html").read_text()
    words = html.unescape(re.sub("<[^>]+>", "", page))
    assert "<b>tiny" not in page and "Left out, for too little data: <b>tiny (2 people)" in words
    assert "Gate 2" in words and "3% of the images have no label for site" in words
    assert "fiqa_lab train" not in words  # Another system's scores cannot be trained again.
    assert words.index("The answer") < words.index("AUC_N")


def test_a_rise_in_false_matches_is_said(run, unequal):
    quality = pd.read_csv("q.csv")["mine"].to_numpy()
    pairs = pd.read_csv("p.csv")
    worse = np.minimum(quality[pairs["a"]], quality[pairs["b"]])
    pairs["similarity"] += 1.5 * (1 - pairs["mated"]) * (worse > np.quantile(quality, 0.2))
    pairs.to_csv("p.csv", index=False)
    assert "false matches (two people taken for one) rises" in " ".join(
        run("eval", *unequal, "erc.starting_fnmr=0.2").split()
    )


def test_one_photograph_a_person_and_a_calibration(run, refused, people):
    table = pd.DataFrame({"image": sorted(people.glob("*/*.png"))}).assign(
        team=lambda t: t.index % 2
    )
    table.to_csv("faces.csv", index=False)
    data = "dataset=table", "dataset.path=faces.csv", "groups=[team]"
    run("calibrate", f"input={people}", "target.discard=0.3", "out=gate.json")
    words = " ".join(run("eval", *data, "calibration=gate.json", "out=o").split())
    assert "no two images of one person" in words and "each image is taken as one person" in words
    run("score", f"input={people}", "calibration=gate.json", "out=s.csv")
    rejected = ~pd.read_csv("s.csv")["accept"]
    rows = pd.read_csv("o/gaps.csv").query("set_by == 'calibration'")
    assert list(rows["rate"]) == pytest.approx(list(rejected.groupby(table["team"]).mean()))
    why = pd.read_csv("o/reasons.csv").query("set_by == 'calibration' and attribute == 'all'")
    firsts = pd.read_csv("s.csv")["reasons"].fillna("none").str.partition(";")[0][rejected]
    assert why.set_index("reason")["rejected"].to_dict() == firsts.value_counts().to_dict()

    run("eval", *data, "scorer=norm", "recognizer=tiny", "erc.fmr=0.1", "out=fmr")
    errors = pd.read_csv("fmr/verification.csv").iloc[0]
    assert errors["fmr"] == pytest.approx(0.1, abs=0.01) and np.isnan(errors["fnmr"])
    assert "made for scorer=swift" in refused(
        "eval", *data, "calibration=gate.json", "scorer=random"
    )
    table.assign(person=1).to_csv("faces.csv", index=False)
    assert "If 'person' is that" in refused("eval", *data)


def test_an_estimate_lies_inside_its_interval():
    assert resampling.percentile_interval(np.linspace(1, 2, 100), 0.5)[0] == 0.5


def test_a_gap_that_lies_in_the_photographs_is_not_equalised_away(run, shots):
    for number in range(36):
        photo = shots[number % 9][0][number // 9 :]
        Image.fromarray(photo // 128 if number % 2 else photo).save(f"{number}.png")
    table = pd.DataFrame({"image": [f"{n}.png" for n in range(36)], "desk": ["lit", "dim"] * 18})
    table.to_csv("faces.csv", index=False)
    run("calibrate", "input=.", "target.discard=0.45")
    words = (
        "dataset=table",
        "dataset.path=faces.csv",
        "groups=[desk]",
        "calibration=calibration.json",
    )
    printed = " ".join(run("eval", *words, "out=o").split())
    assert "chiefly darkness" in printed and "Start with those that got no score" in printed
    assert "retrain" not in printed
