"""A calibration's promise for new people, by simulation, and its refusals."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fiqa_lab.errors import UserError
from fiqa_lab.metrics.comparisons import Comparisons, Pairs
from fiqa_lab.metrics.verification import OperatingPoint

SIZES = {
    "600 people of 4 images": lambda rng, scale: np.full(600 * scale, 4),
    "150 people of 10": lambda rng, scale: np.full(150 * scale, 10),
    "500 people of 2 to 25": lambda rng, scale: np.minimum(25, 1 + rng.zipf(1.8, 500 * scale)),
}


def simulate(rng, sizes, others=10_000):
    """Errors cluster in images and in people, and the scorer sees only part of the cause."""
    person = np.repeat(np.arange(len(sizes)), sizes)
    merit = 0.8 * rng.normal(size=len(person)) + 0.6 * rng.normal(size=len(sizes))[person]
    unseen = 0.4 * rng.normal(size=len(person)) + 0.15 * rng.normal(size=len(sizes))[person]
    blocks = zip(sizes, np.cumsum(sizes) - sizes, strict=True)
    a, b = np.concatenate([np.add(np.triu_indices(size, 1), start) for size, start in blocks], 1)
    mated = 3.2 + 0.7 * np.minimum(merit[a], merit[b]) + unseen[a] + unseen[b]
    mated += 0.5 * rng.normal(size=len(a))
    x, y = np.unique(np.sort(rng.integers(len(person), size=(2, others)), 0), axis=1)
    x, y = x[person[x] != person[y]], y[person[x] != person[y]]
    pairs = Pairs(np.r_[a, x], np.r_[b, y], np.r_[mated, 0.3 * rng.normal(size=len(x))])
    return pairs, person, merit + 0.6 * rng.normal(size=len(person))


def fnmr(pairs, person, quality, threshold, match_threshold):
    kept = (person[pairs.a] == person[pairs.b]) & (
        np.minimum(quality[pairs.a], quality[pairs.b]) >= threshold
    )
    return np.mean(pairs.similarity[kept] <= match_threshold)


@pytest.mark.parametrize("design", SIZES)
def test_a_target_holds_on_new_people_nine_times_in_ten(design):
    from fiqa_lab.studies.calibration import Calibrator
    from fiqa_lab.studies.measures.verification import Trial

    rng = np.random.default_rng(0)
    target = 0.01
    everyone = ("all", "all")
    rows = []
    world = simulate(rng, SIZES[design](rng, 40))
    for _ in range(100):
        pairs, person, quality = simulate(rng, SIZES[design](rng, 1))
        compared = Comparisons.listed(pairs, person[pairs.a] == person[pairs.b], person)
        operating = OperatingPoint(0.01)
        counted = np.ones(len(person), bool)
        trial = Trial(
            None, None, operating, {everyone: compared}, {}, operating.threshold(compared)
        )
        population = SimpleNamespace(person=person, counted=counted, groups={everyone: counted})
        calibrator = Calibrator("q", quality, population, trial, 100, 0)
        try:
            choice = calibrator.by_fnmr(target)
        except UserError:
            continue
        (told,) = calibrator.effects(choice)
        true = fnmr(*world, choice.threshold, trial.threshold)
        again = fnmr(*simulate(rng, SIZES[design](rng, 1), 1), choice.threshold, trial.threshold)
        discard = np.mean(world[2] < choice.threshold)
        by_share = calibrator.by_discard(0.1)
        share = next(calibrator.effects(by_share))
        near = np.mean(world[2] < by_share.threshold)
        rows.append(
            {
                "holds": true <= target,
                "holds on as many": again <= target,
                "FNMR covered": told["fnmr_after_low"] <= true <= told["fnmr_after_high"],
                "discard covered": told["discard_low"] <= discard <= told["discard_high"],
                "discard target covered": share["discard_low"] <= near <= share["discard_high"],
                "fnmr": true,
                "told": told["fnmr_after"],
            }
        )
    found = pd.DataFrame(rows).mean()
    print(design, len(rows), found.round(4).to_dict())
    assert len(rows) >= 90 and found.filter(like="holds").min() >= 0.9
    assert found.filter(like="covered").min() >= 0.88
    assert found["fnmr"] > target / 2 and found["told"] == pytest.approx(found["fnmr"], rel=0.15)


def test_independent_pairs_get_nearly_poissons_exact_bounds():
    from fiqa_lab.metrics.targets import MatedOutcomes

    for count in (0, 3, 30):
        errors = MatedOutcomes(
            np.arange(10_000), np.arange(10_000) < count, np.zeros(10_000, bool), 1
        )
        _, low, high = errors.rate(errors.moments(np.ones(10_000, bool), 10_000).sum(1), 0.975)
        exact = np.nan_to_num(stats.chi2.ppf([0.025, 0.975], [2 * count, 2 * count + 2])) / 2e4
        assert [float(low), float(high)] == pytest.approx(list(exact), rel=0.01)


def write(pairs, person, quality):
    mated = (person[pairs.a] == person[pairs.b]).astype(int)
    table = pd.DataFrame({"a": pairs.a, "b": pairs.b, "mated": mated})
    table.assign(similarity=pairs.similarity).to_csv("pairs.csv", index=False)
    pd.DataFrame({"image": range(len(person)), "q": quality}).to_csv("q.csv", index=False)
    files = "dataset.path=pairs.csv", "scorer.file.path=q.csv"
    return "dataset=comparisons", *files, "erc.fmr=0.01", "erc.resamples=50", "overwrite=true"


def test_the_command_keeps_a_margin_and_says_what_is_out_of_reach(run, refused):
    rng = np.random.default_rng(1)
    data = simulate(rng, np.full(600, 4))
    printed = run("calibrate", *write(*data), "target.fnmr=0.01")
    saved = json.loads(Path("calibration.json").read_text())
    here = fnmr(*data, saved["threshold"], saved["match_threshold"])
    assert 0.003 < here < 0.008
    new = saved["effects"][0]
    assert f"{new['fnmr_after']:.2%} ({new['fnmr_after_low']:.2%} to" in printed
    assert "can be promised" in refused("calibrate", *write(*data), "target.fnmr=0.0001")


def test_a_scorer_that_runs_backwards_or_does_harm_is_refused(run, refused):
    pairs, person, quality = simulate(np.random.default_rng(2), np.full(600, 4))
    words = write(pairs, person, -quality)
    for target in ("target.discard=0.1", "target.fnmr=0.01", "target.fnmr=0.5"):
        assert "lower_is_better" in refused("calibrate", *words, target)
    assert "Do not reject images by q as it is" in " ".join(
        run("eval", *words, "erc.resamples=40", "out=o").split()
    )
    assert not Path("calibration.json").exists()
    negated = "scorer.file.lower_is_better=[q]"
    assert "Apply it" in run("calibrate", *words, negated, "target.discard=0.1")

    # Right on the whole, but its lowest scores go to the best images.
    words = write(pairs, person, np.where(quality > np.quantile(quality, 0.95), -9, quality))
    assert "would raise the FNMR" in refused("calibrate", *words, "target.discard=0.05")


def test_no_error_rate_is_given_or_promised_from_too_few_pairs(run, refused):
    rows = [f"{2 * n},{2 * n + 1},1,{0.5 + n / 999}\n{2 * n},x,0,0.1\n" for n in range(400)]
    Path("pairs.csv").write_text("a,b,mated,similarity\n" + "".join(rows))
    pd.DataFrame({"image": [*range(800), "x"], "q": range(801)}).to_csv("q.csv", index=False)
    Path("sites.csv").write_text("image,site\n798,few\n799,few\n")
    words = "calibrate", "dataset=comparisons", "dataset.path=pairs.csv", "scorer.file.path=q.csv"
    assert "this sample has 400" in " ".join(refused(*words, "target.fnmr=0.1").split())
    printed = run(*words, "target.discard=0.1")
    assert "match threshold is undefined" in printed and "FNMR" not in printed
    words += "dataset.attributes=sites.csv", "groups=[site]", "erc.fmr=0.01", "overwrite=true"
    assert "fewer than 10 mated pairs" in run(*words, "target.discard=0.1")
