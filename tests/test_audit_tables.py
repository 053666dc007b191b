"""A study's tables agree with each other at every threshold, and claim nothing impossible."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from fiqa_lab import config
from fiqa_lab.config import checks
from fiqa_lab.config.options import EvalOptions
from fiqa_lab.data.dataset import Dataset
from fiqa_lab.data.preparation import with_degradation
from fiqa_lab.metrics.comparisons import unit_length
from fiqa_lab.report.study_report import report_for
from fiqa_lab.report.tables import ranking_tables
from fiqa_lab.studies import quality
from fiqa_lab.studies.audit.gaps import AuditedThreshold, GapTests
from fiqa_lab.studies.evidence import Rating, System, scores_table
from fiqa_lab.studies.measures.differences import AREA_KEYS, AreaEstimate, compare_areas
from fiqa_lab.studies.privacy.sharing import AGGREGATE_TABLES, for_sharing
from fiqa_lab.studies.protocol import StudyProtocol
from fiqa_lab.studies.results import Results
from fiqa_lab.studies.schema import SCHEMA, check_tables

FORMATS = Path(__file__).parent / "formats"
PERSON = np.repeat(np.arange(100), 3)
SITE = np.where(PERSON % 2, "south", "north")
MERIT = np.random.default_rng(0).normal(size=300)
SCORES = MERIT - 1.5 * (SITE == "south")


@cache
def options(groups):
    words = "erc.fmr=0.01", "erc.resamples=20", "erc.shuffles=19", "erc.limits=[0.2]"
    return checks.options(EvalOptions, config.compose("eval", [f"groups=[{groups}]", *words]))


def study(scores=SCORES, threshold=None, simulated=False, groups=None, recognizes=True, **labels):
    """Returns a study of 100 simulated people, whose embeddings are noisier at a lower merit."""
    rng = np.random.default_rng(1)
    noise = np.exp(-MERIT / 3)[:, None] * rng.normal(size=(300, 16))
    embeddings = unit_length(rng.normal(size=(100, 16))[PERSON] + 0.7 * noise)
    images = pd.DataFrame({"image": np.arange(300), "identity": PERSON} | labels).astype(str)
    settings = options(groups or ",".join(labels))
    protocol = StudyProtocol(Dataset(images, read=bytes, simulated=simulated), settings)
    protocol.has_mates = recognizes  # without a recogniser, the study is far quicker
    has_face = np.isfinite(scores)
    outputs = SimpleNamespace(values=scores, status="")
    reasons = np.where(MERIT < -1, "blur", "")
    rating = Rating(SimpleNamespace(recognizer=None), None, outputs, scores, reasons, threshold)
    systems = [
        System("r", "a", embeddings if recognizes else None, has_face, has_face, {"q": rating})
    ]
    tables = quality.measure(systems, protocol, settings.audit)
    check_tables(tables)
    tables["scores"] = scores_table(systems, protocol)
    about = {"settings": {}, "tested": True, "margin": 1.25} | quality.about_measurements(
        systems, protocol
    )
    return Results("quality", "test", "all", [], {}, {}, about, tables)


SORTED = np.sort(SCORES)
CALIBRATIONS = {
    "nothing": (SCORES, -99),
    "exactly 5%": (SCORES, SORTED[15]),
    "exactly 10%": (SCORES, SORTED[30]),
    "exactly 20%": (SCORES, SORTED[60]),
    "77%": (SCORES, SORTED[231]),
    "everything": (SCORES, 99),
    "tied scores": (SCORES.round(), -1.5),
    "many failed images": (np.where(np.arange(300) % 10 < 3, np.nan, SCORES), SORTED[120]),
}


@pytest.mark.parametrize("case", CALIBRATIONS)
def test_every_table_is_there_at_the_calibrations_own_threshold(case):
    scores, threshold = CALIBRATIONS[case]
    results = study(scores, threshold, site=SITE, level=PERSON % 7 % 3)
    rejected = pd.Series(~(scores >= threshold))
    rates = rejected.groupby(SITE).mean().to_dict()

    def rows(table, **values):
        return results.where(table, set_by="calibration", **values)

    (row,) = rows("thresholds").itertuples()
    assert (row.threshold, row.achieved) == (threshold, rejected.mean())
    assert list(results.where("thresholds", set_by="share")["discard"]) == [0.05, 0.1, 0.2]
    assert rows("gaps", attribute="site").set_index("group")["rate"].to_dict() == rates
    for group, rate in (rates | {"all": rejected.mean()}).items():
        attribute = "all" if group == "all" else "site"
        values = rows("fairness", attribute=attribute, group=group).set_index("measure")["value"]
        assert values.index.is_unique and {"fnmr", "fmr", "total_failure"} <= set(values.index)
        assert values["discarded"] == rate
        reasons = rows("reasons", attribute=attribute, group=group)
        assert reasons["share_of_images"].sum() == pytest.approx(rate)
    assert rows("reasons", attribute="all", reason="failed")["rejected"].sum() == sum(
        np.isnan(scores)
    )

    remedy = rows("remedies", attribute="site", measure="discarded").set_index("group")
    assert remedy["before"].to_dict() == rates
    assert remedy["after"].mean() == pytest.approx(
        rejected.mean(), abs=0.03 * (0 < rates["south"] < 1)
    )

    fmr = results.where("fairness", attribute="all", measure="fmr").set_index(["set_by", "discard"])
    expected = fmr["value"]["calibration"].item() / results.tables["verification"]["fmr"][0]
    (ratio,) = rows("fairness", measure="fmr_ratio").itertuples()
    assert ratio.value == pytest.approx(expected, nan_ok=True)
    assert np.isnan(ratio.p_value) == bool(ratio.reason)
    assert (ratio.p_value <= 0.05) == (ratio.low > 1 or ratio.high < 1)

    fairness = results.tables["fairness"]
    assert fairness["set_by"].isna().equals(fairness["discard"].isna())
    if case in ("nothing", "everything"):  # all groups fare alike, so nothing can be significant
        assert not (pd.concat([rows("gaps"), rows("trends")])["p_value"] <= 0.05).any()


def test_thresholds_are_listed_without_groups():
    thresholds = study(threshold=0, recognizes=False).tables["thresholds"]
    assert list(thresholds["threshold"]) == [*SORTED[[15, 30, 60]], 0]


def test_a_trends_interval_holds_only_possible_slopes():
    level = np.select([PERSON < 10, PERSON < 11], [1, 2], 3)
    scores = np.where(level == 1, MERIT - 10, MERIT)
    trends = study(scores, -5, recognizes=False, level=level).tables["trends"]
    steepest = np.polyfit(level, level < 3, 1)[0]  # if all below the mean level are rejected
    assert trends["slope_low"].min() == pytest.approx(steepest)
    assert (trends["slope"] >= trends["slope_low"]).all()


def estimate(scorer, auc_n, spread, reason=""):
    draws = auc_n * np.random.default_rng(0).lognormal(0, spread, 200)
    keys = dict.fromkeys(AREA_KEYS, "all") | {"scorer": scorer}
    row = {"auc_n": auc_n, "auc_n_low": draws.min(), "fnmr0": 0.02, "reason": reason}
    return AreaEstimate(keys | row, draws)


def test_a_gain_is_never_over_100_percent():
    good = estimate("good", 0.22, 0.6)
    gain = compare_areas([good], 0.02)[1][good]
    assert 0.78 - gain["gain_low"] > 0.22  # so an equal reach upwards would pass 1
    assert gain["gain_high"] == 1 and gain["gain_verdict"] == "shown"


@pytest.mark.parametrize("order", [1, -1])
def test_an_area_with_too_little_data_takes_part_in_no_test(order):
    weak = estimate("weak", 0.3, 0.05, reason="only 4 false matches expected")
    sound = estimate("sound", 0.8, 0.05)
    differences, columns = compare_areas([weak, sound][::order], 0.02)
    assert differences[["low", "high", "p_value"]].isna().all(axis=None)
    assert np.isnan(columns[weak]["gain_p_value"]) and columns[weak]["gain_verdict"] != "shown"
    assert columns[sound] == pytest.approx(compare_areas([sound], 0.02)[1][sound], nan_ok=True)


@pytest.mark.parametrize("simulated", [True, False])
def test_only_a_real_column_called_condition_is_audited(simulated, monkeypatch):
    groups = "condition,half,condition*half"
    monkeypatch.setattr(options(groups).erc, "shuffles", 99)  # the fewest for a test of R_B
    results = study(
        simulated=simulated, groups=groups, condition=SITE, half=np.where(PERSON < 50, "a", "b")
    )
    names = ["condition", "condition*half"]
    assert results.about["simulated_attributes"] == (names if simulated else [])
    for table in ("gaps", "score_gaps", "remedies", "differences"):
        assert results.where(table, attribute="condition").empty == simulated
    assert len(results.where("score_gaps", attribute="half")) == 2
    for table in ("fairness", "summary"):
        assert results.where(table, attribute="condition")["p_value"].isna().all() == simulated
    assert results.where("summary", attribute="condition")["auc_n"].notna().all()
    for table in ("erc", "reasons", "fairness"):
        assert {"north", "south"} <= set(results.where(table, attribute="condition")["group"])


def test_constant_scorers_are_named():
    assert study(np.ones(300), recognizes=False).about["constant_scorers"] == ["q"]


def shared_means(results):
    return for_sharing(results).tables["score_gaps"].set_index("group")


def test_a_copy_gives_no_mean_that_leaves_one_unlabelled_person():
    rows = shared_means(study(recognizes=False, site=np.where(PERSON == 0, "", SITE)))
    assert list(rows.index) == ["south"] and rows["mean"].notna().all()
    assert rows.filter(regex="others|shift").isna().all(axis=None)
    assert rows.at["south", "direction"] == -1
    assert {"score_gaps", "thresholds"} <= set(AGGREGATE_TABLES)


@pytest.mark.parametrize("scored", [1, 3])
def test_a_copy_counts_only_the_people_who_have_a_score(scored):
    scores = np.where((scored <= PERSON) & (PERSON < 6), np.nan, SCORES)
    results = study(scores, recognizes=False, site=np.where(PERSON < 6, "east", SITE))
    rows = shared_means(results)
    assert len(rows) == 3
    if scored == 3:
        assert rows[["mean", "mean_others"]].notna().all(axis=None)
        return
    # The sum of all scores, less those of the north and the south, would be the one person's.
    assert rows["mean"].notna().to_dict() == {"east": False, "north": False, "south": True}
    assert rows.loc[["east", "north"], ["mean_others", "shift_sd"]].isna().all(axis=None)
    del results.tables["scores"]  # so that nobody can tell who has a score
    assert shared_means(results)["mean"].isna().all()


def test_a_copy_records_the_findings_that_it_hides():
    assert for_sharing(study(recognizes=False, site=SITE)).about["hidden_gaps"] == []
    results = study(recognizes=False, site=np.where(PERSON == 0, "lone", SITE))
    assert for_sharing(results).about["hidden_gaps"] == []  # the north only mirrors the south
    only_scores = replace(results, tables=results.tables | {"gaps": results.tables["gaps"][:0]})
    assert list(shared_means(only_scores).index) == ["south"]  # the lower scores are preferred
    for each in (results, only_scores):
        del each.tables["images"]  # so that no group can be shown to be safe
    hidden = [{"recognizer": "r", "aligner": "a", "scorer": "q", "attribute": "site"}]
    assert for_sharing(for_sharing(results)).about["hidden_gaps"] == hidden
    assert for_sharing(only_scores).about["hidden_gaps"] == hidden


@pytest.mark.parametrize("only", [None, ["thresholds"], ["fairness", "remedies"]])
def test_format_5_gains_what_the_same_study_has_in_format_6(only):
    """Both samples have a calibration that rejects exactly 20%, and a constant scorer."""
    old = Results.load(FORMATS / "5/study", only)
    new = Results.load(FORMATS / "6/study", only)
    for name in only or ["thresholds", "fairness", "remedies"]:
        keys = [key for key in SCHEMA[name].columns if key in ("scorer", "group", "measure")]
        keys += ["set_by", "discard"]
        figure = {"thresholds": "threshold", "fairness": "value", "remedies": "before"}[name]
        stored, now = (
            each.tables[name].sort_values(keys, ignore_index=True)[[*keys, figure]]
            for each in (old, new)
        )
        pd.testing.assert_frame_equal(stored, now, check_dtype=False)
    assert old.about["constant_scorers"] == new.about["constant_scorers"] == ["flat"]
    assert (old.about["score_margin"], new.about["score_margin"]) == (None, 0.2)
    assert old.tables["score_gaps"].empty
    assert list(old.tables["score_gaps"]) == list(SCHEMA["score_gaps"].columns)


def test_format_5_without_groups_and_as_a_copy_for_sharing():
    copy = Results.load(FORMATS / "5/shared_copy")
    assert copy.tables["gaps"].empty
    assert [(gap["scorer"], gap["attribute"]) for gap in copy.about["hidden_gaps"]] == [
        ("q", "site")
    ]
    assert Results.load(FORMATS / "5/study").about["hidden_gaps"] == []
    thresholds = copy.where("thresholds", scorer="q")
    assert list(thresholds["discard"]) == [0.05, 0.1, 0.2, 0.2]
    assert list(thresholds["set_by"]) == ["share"] * 3 + ["calibration"]


@pytest.mark.parametrize("only", [None, []])
def test_format_5_knows_its_simulated_conditions(only):
    assert Results.load(FORMATS / "5/demo", only).about["simulated_attributes"] == ["condition"]
    assert Results.load(FORMATS / "5/study", only).about["simulated_attributes"] == []


def test_a_strict_gate_that_accepts_one_group_twice_as_often_is_not_within_the_margin():
    rng = np.random.default_rng(0)
    site = np.arange(20_000) % 2
    scores = rng.random(len(site)) - np.where(site, 0.9, 0.8)  # the shares that are rejected
    images = pd.DataFrame({"image": range(len(site)), "identity": range(len(site)), "site": site})
    settings = options("site")
    protocol = StudyProtocol(Dataset(images.astype(str), read=bytes), settings, needs_mates=False)
    thresholds = [AuditedThreshold({"scorer": "q"}, scores < 0)]
    gaps = GapTests(protocol, thresholds, [], settings.audit).tables()["gaps"]
    assert gaps["ratio_low"].min() > 0.8 and gaps["ratio_high"].max() < 1.25
    assert list(gaps["verdict"]) == ["shown", "shown"]


def test_simulated_faults_leave_a_users_own_conditions():
    images = pd.DataFrame({"image": ["a", "b"], "condition": ["indoor", "outdoor"]})
    faults = SimpleNamespace(conditions=["blur"], condition=lambda name: "blur")
    degraded = with_degradation(Dataset(images), faults).images
    assert list(degraded["original_condition"]) == ["indoor", "outdoor"]
    assert set(degraded["condition"]) == {"simulated blur"}


def fnmr_ratio(results):
    return results.where("fairness", measure="fnmr_ratio", set_by="calibration").iloc[0]


@pytest.mark.parametrize("threshold", [-1.5, -0.5, 0.5])
def test_the_fnmr_ratio_is_that_of_the_two_rates(threshold):
    results = study(MERIT, threshold)
    after = results.where("fairness", attribute="all", measure="fnmr", set_by="calibration")
    ratio = fnmr_ratio(results)
    before = results.tables["verification"]["fnmr"][0]
    assert ratio["value"] == pytest.approx(after["value"].item() / before)
    assert ratio["low"] <= ratio["value"] <= ratio["high"]
    assert (ratio["p_value"] <= 0.05) == (ratio["high"] < 1)


def test_a_pass_or_fail_score_is_judged_at_its_threshold():
    results = study((MERIT > -0.5).astype(float), threshold=1, groups="")
    assert results.where("summary", attribute="all")["auc_n"].item() == pytest.approx(1)
    report = report_for(results)
    verdict = report.answer().sections["Does it help recognition?"][0]
    assert "lowers" in verdict and "that is statistically significant" in verdict
    assert any("AUC_N cannot judge q" in caution for caution in report.cautions())
    (ranking, *_) = ranking_tables(report.conclusions.system)
    assert "tied or missing scores" in ranking.cells.iloc[0, -1]
    assert "keep this threshold" in report.answer().sections["What to do"][0]


def test_a_threshold_that_adds_errors_is_not_kept():
    # The very worst images get the lowest scores, but the best images come next.
    scores = np.where(MERIT > 0, -5 + 0.01 * MERIT, np.where(MERIT < -2.2, -9 + MERIT, MERIT))
    results = study(scores, threshold=-4, groups="")
    assert fnmr_ratio(results)["low"] > 1
    sections = report_for(results).answer().sections
    assert "raises" in sections["Does it help recognition?"][0]
    assert sections["What to do"][0].startswith("Do not reject images by q at this threshold")
