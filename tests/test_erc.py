"""Curves against the worked example, a slow obvious version, dasec, and their properties."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from fiqa_lab.data.pairs import sample_pairs
from fiqa_lab.metrics import comparisons as module
from fiqa_lab.metrics.comparisons import Comparisons, Pairs, compare_all_pairs, unit_length
from fiqa_lab.metrics.erc import CurveCalculator, best_pauc
from fiqa_lab.metrics.resampling import resample_people
from fiqa_lab.metrics.verification import OperatingPoint, fold_accuracy, rank_one, true_accept_rate

CONVENTIONS = ("fixed", "refit", "images")

QUALITY = np.array([10, 70, 20, 80, 40, 90, 40, 60, 50, 100.0])
WORKED = Comparisons.listed(
    Pairs(
        np.array([0, 2, 4, 6, 8, 0, 2, 7, 1, 3]),
        np.array([1, 3, 5, 7, 9, 3, 1, 5, 9, 5]),
        np.array([0.2, 0.55, 0.45, 0.58, 0.9, 0.6, 0.5, 0.3, 0.1, 0.05]),
    ),
    np.arange(10) < 5,
    np.arange(10) // 2,
)


@pytest.mark.parametrize(
    "convention, errors, area, auc_n",
    [
        ("fixed", [2 / 5, 1 / 4, 1 / 3], 0.13, 0.8125),
        ("refit", [2 / 5, 1 / 4, 0], 0.09, 0.5625),
        ("images", [2 / 5, 0, 0], 0.04, 0.25),
    ],
)
def test_worked_example(convention, errors, area, auc_n):
    curve = CurveCalculator(WORKED, QUALITY).curve(convention, OperatingPoint(0.2), step=0.2)
    assert curve.fnmr_at(np.array([0, 0.2, 0.4])) == pytest.approx(errors)
    assert (curve.pauc(0.4), curve.auc_n(0.4)) == pytest.approx((area, auc_n))


def test_worked_example_in_full():
    curve = CurveCalculator(WORKED, QUALITY).curve("fixed", OperatingPoint(0.2))
    assert curve.discard == pytest.approx([0, 0.2, 0.4, 0.8, 1])
    assert list(curve.mated) == [5, 4, 3, 1, 0]
    assert [curve.pauc(x) for x in (0.2, 0.3, 1)] == pytest.approx(
        [0.08, 0.105, 0.263333], abs=1e-6
    )
    assert [best_pauc(0.4, x) for x in (0.2, 0.3, 1)] == pytest.approx([0.06, 0.075, 0.08])
    assert OperatingPoint(0.2).threshold(WORKED) == 0.5
    assert OperatingPoint(starting_fnmr=0.4).threshold(WORKED) == pytest.approx(0.51)
    assert np.isnan(
        CurveCalculator(WORKED, QUALITY).curve("images", OperatingPoint(0.2), step=0.2).fnmr[3]
    )


def random_case(seed, images=40):
    rng = np.random.default_rng(seed)
    person = np.arange(images) // 4
    a, b = np.triu_indices(images, 1)
    mated = person[a] == person[b]
    quality = rng.integers(25, size=images).astype(float)
    quality[rng.integers(images)] = np.nan
    return Pairs(a, b, (rng.normal(size=len(a)) + 1.5 * mated).round(1)), mated, person, quality


def obvious(pairs, mated, quality, convention, fmr, discard):
    """One point of a curve, straight from the definitions."""
    quality = np.where(np.isnan(quality), -1, quality)
    worse = np.minimum(quality[pairs.a], quality[pairs.b])
    counted = {"fixed": worse[mated], "refit": worse, "images": quality}[convention]
    cut = max(q for q in counted if np.mean(counted < q) <= discard + 1e-12)
    left = worse >= cut
    others = sorted(pairs.similarity[~mated & (left | (convention == "fixed"))], reverse=True)
    if not others or not (left & mated).any():
        return np.nan
    return np.mean(pairs.similarity[left & mated] <= others[int(len(others) * fmr + 1e-9)])


@pytest.mark.parametrize("convention", CONVENTIONS)
@pytest.mark.parametrize("seed", range(5))
def test_against_the_obvious_version_in_any_order_and_scale(convention, seed):
    pairs, mated, person, quality = random_case(seed)
    grid = np.arange(17) / 20
    expected = [obvious(pairs, mated, quality, convention, 0.05, r) for r in grid]
    order = np.random.default_rng(seed).permutation(len(pairs))
    for rows, scores in ((slice(None), quality), (order, np.exp(quality / 3) - 7)):
        rejection = CurveCalculator(Comparisons.listed(pairs[rows], mated[rows], person), scores)
        curve = rejection.curve(convention, OperatingPoint(0.05))
        found = curve.fnmr_at(grid) if curve.steps else curve.fnmr[:17]
        assert found == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_weights_equal_really_repeating_people(convention):
    pairs, mated, person, quality = random_case(1)
    counts = np.array([2, 0, 1, 3, 1, 0, 1, 1, 0, 1])
    weighted = CurveCalculator(Comparisons.listed(pairs, mated, person), quality)
    copies = [(p, copy) for p, count in enumerate(counts) for copy in range(count)]
    origin = np.concatenate([np.flatnonzero(person == p) for p, _ in copies])
    matrix = np.zeros((40, 40))
    matrix[pairs.a, pairs.b] = matrix[pairs.b, pairs.a] = pairs.similarity
    a, b = np.triu_indices(len(origin), 1)
    same = a // 4 == b // 4
    keep = same | (person[origin[a]] != person[origin[b]])
    repeated = Comparisons.listed(
        Pairs(a, b, matrix[origin[a], origin[b]])[keep], same[keep], origin // 4
    )
    expected = (
        CurveCalculator(repeated, quality[origin])
        .curve(convention, OperatingPoint(0.05))
        .auc_n(0.3)
    )
    found = weighted.curve(convention, OperatingPoint(0.05), counts[person].astype(float)).auc_n(
        0.3
    )
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_long_lists_and_several_conventions_at_once(seed):
    pairs, mated, person, quality = random_case(seed, images=120)
    pairs.similarity[:] += np.random.default_rng(seed).random(len(pairs)) / 10
    compared = Comparisons.listed(pairs, mated, person)
    grid = np.arange(17) / 20
    curves = CurveCalculator(compared, quality).curves(CONVENTIONS, OperatingPoint(0.1))
    for convention, curve in curves.items():
        expected = [obvious(pairs, mated, quality, convention, 0.1, r) for r in grid]
        assert curve.fnmr_at(grid) == pytest.approx(expected, nan_ok=True)
    rejection = CurveCalculator(replace(compared, damping=0.6), quality)
    for weights in resample_people(person, 20, seed):
        alone = rejection.curve("fixed", OperatingPoint(0.1), weights)
        beside = rejection.curves(CONVENTIONS, OperatingPoint(0.1), weights)
        assert beside["fixed"].fnmr == pytest.approx(alone.fnmr)
        assert beside["images"].fnmr[0] == pytest.approx(alone.fnmr[0])


def test_a_starting_fnmr_under_weights_equals_repeating_the_pairs():
    pairs, mated, person, _ = random_case(0, images=800)
    compared = Comparisons.listed(pairs, mated, person)
    # Without the people of the lowest pairs, the search must go past its first guess.
    sparse = 1.0 - np.isin(person, person[compared.mated.a[:150]])
    for weights in (sparse, *resample_people(person, 3, 0)):
        repeated = np.repeat(compared.mated.similarity, weights[compared.mated.a].astype(int))
        found = OperatingPoint(starting_fnmr=0.03).threshold(compared, weights)
        assert found == pytest.approx(np.quantile(repeated, 0.03))


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_a_constant_scorer_is_no_help(convention):
    pairs, mated, person, _ = random_case(0)
    curve = CurveCalculator(Comparisons.listed(pairs, mated, person), np.ones(40)).curve(
        convention, OperatingPoint(0.05)
    )
    assert curve.auc_n(0.3) == pytest.approx(1)


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_keeping_only_the_hardest_pairs_changes_nothing(convention, monkeypatch):
    monkeypatch.setattr(module, "SIMILARITIES_PER_BLOCK", 3000)
    rng = np.random.default_rng(0)
    person = np.arange(200) // 5
    unit = unit_length(rng.normal(size=(40, 8))[person] + rng.normal(size=(200, 8)))
    members = rng.random(200) < 0.9
    quality = rng.random(200)
    a, b = (np.flatnonzero(members)[side] for side in np.triu_indices(members.sum(), 1))
    full = Comparisons.listed(Pairs(a, b, (unit @ unit.T)[a, b]), person[a] == person[b], person)
    top = compare_all_pairs(unit, person, members, keep=1500)
    assert not top.holds_every_pair and top.non_mated_count == full.non_mated_count
    one, other = (
        CurveCalculator(c, quality).curve(convention, OperatingPoint(0.01), upto=0.6)
        for c in (full, top)
    )
    assert other.fnmr == pytest.approx(one.fnmr)
    assert top.rates(0.7, quality > 0.3) == pytest.approx(full.rates(0.7, quality > 0.3))
    assert np.isnan(top.rates(-0.5)[0])  # too deep for what was kept: undefined, not wrong


def test_dasec_results_through_the_command(shared, run):
    folder = shared / "expected/edc"
    expected = pd.read_csv(folder / "expected.csv")
    for start, rows in expected.groupby("starting_fnmr"):
        run(
            *(
                "eval",
                "dataset=comparisons",
                f"dataset.path={folder}/comparisons.csv",
                f"out={start}",
            ),
            *(f"scorer.file.path={folder}/quality.csv", f"erc.starting_fnmr={start}"),
            *(f"erc.limits={sorted(set(rows['limit']))}", "erc.resamples=0"),
        )
        both = rows.merge(pd.read_csv(f"{start}/summary.csv"), on=["scorer", "limit"])
        assert len(both) == len(rows)
        for name in ("pauc", "auc_n", "threshold"):
            assert both[f"{name}_y"].to_numpy() == pytest.approx(both[f"{name}_x"], abs=1e-7)


def test_fold_accuracy_takes_its_threshold_from_the_other_folds():
    similarity = np.array([0.9, 0.8, 0.1, 0.2, 0.4, np.nan, 0.3, np.nan])
    mated = np.array([1, 1, 0, 0] * 2, bool)
    fold = np.repeat([1, 2], 4)
    # Fold 2 gives 0.35, which is right on all of fold 1. Fold 1 gives 0.5, which rejects all of 2.
    assert fold_accuracy(similarity, mated, fold) == pytest.approx((1 + 0.5) / 2)


def test_true_accept_rate_and_rank_one():
    assert true_accept_rate(WORKED, 0.2) == pytest.approx(0.6)
    assert np.isnan(true_accept_rate(WORKED, 0.01))
    unit = np.array([[1, 0], [0, 1], [0.9, 0.1], [0.8, 0.2], [np.nan, np.nan]])
    gallery = np.arange(5) < 2
    assert rank_one(unit, np.array([0, 1, 0, 1, 0]), gallery, ~gallery) == pytest.approx(1 / 3)


@pytest.mark.parametrize("wanted", [30, 10_000])
def test_sampled_pairs_are_distinct_and_rightly_labelled(wanted):
    rng = np.random.default_rng(0)
    person = rng.integers(8, size=60)
    members = rng.random(60) < 0.8
    pairs = sample_pairs(person, members, wanted, wanted, rng)
    rows = np.flatnonzero(members)
    possible = {(a, b): person[a] == person[b] for a in rows for b in rows if a < b}
    drawn = {tuple(sorted((a, b))): mated for a, b, mated in pairs.itertuples(index=False)}
    assert len(drawn) == len(pairs) == min(2 * wanted, len(possible))
    assert drawn.items() <= possible.items()
