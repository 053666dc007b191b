"""Tests the statistics and the labels behind the tables of Swift's model card."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from experiments.swift.rows import as_table, share_row
from fiqa_lab.core.reasons import REASONS

LABELS = Path(__file__).parents[1] / "experiments/swift/fairface_faults.csv"


def test_a_share_has_the_binomial_interval_and_its_difference_is_paired() -> None:
    old = np.arange(200) < 100
    holds = pd.DataFrame({"new": np.arange(200) < 110, "same": old, "old": old})
    row = share_row("Right", holds, pd.Series(range(200)))
    exact = stats.binomtest(100, 200).proportion_ci()
    assert row.values["old"] == f"50% ({exact.low:.0%} to {exact.high:.0%})"
    # Ten of 200 faces change, all one way. Unpaired, the interval would be from -5% to 15%.
    assert row.differences["new"] in ("5% (2% to 8%)", "5% (2% to 9%)", "5% (3% to 8%)")
    assert row.differences["same"] == "0% (0% to 0%)"
    assert list(as_table([row], "old"))[-2:] == ["`new` less `old`", "`same` less `old`"]


def test_copies_of_a_photograph_do_not_narrow_an_interval() -> None:
    holds = pd.DataFrame({"new": np.arange(40) < 30, "old": np.arange(40) < 20})
    people = pd.Series(range(40))
    single = share_row("Right", holds, people)
    copies = holds.loc[holds.index.repeat(5)].reset_index(drop=True)
    repeated = share_row("Right", copies, people.repeat(5).reset_index(drop=True))
    assert (repeated.values, repeated.differences) == (single.values, single.differences)


def test_each_model_is_measured_on_the_faces_that_count_for_it() -> None:
    holds = pd.DataFrame({"new": [True, False, False], "old": [True, True, False]})
    counts = pd.DataFrame({"new": [True, True, False], "old": [False, False, False]})
    row = share_row("Right", holds, pd.Series(list("abc")), counts)
    assert row.values["new"].startswith("50%")
    assert (row.values["old"], row.differences["new"], row.faces) == ("–", "–", "2 / 0")


def test_the_labels_grade_known_reasons() -> None:
    labels = pd.read_csv(LABELS)
    grades = labels.filter(like="fault_").rename(columns=lambda name: name.removeprefix("fault_"))
    assert labels["image"].is_unique
    assert set(grades) <= set(REASONS) and grades.isin(range(4)).all(axis=None)
    assert (labels["sunglasses"] <= grades["occlusion"]).all()
    assert (labels["worst"].isna() == (grades == 0).all(axis=1)).all()
    assert all(grades.at[row, worst] for row, worst in labels["worst"].dropna().items())


def test_the_labels_name_the_images_of_our_sample(shared: Path) -> None:
    sample = pd.read_csv(shared / "data/fairface/images.csv")
    assert pd.read_csv(LABELS)["image"].isin(sample["image"]).all()
