"""A grid of trainings ends with a ranking, which compares only what can be compared."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import ttest_rel

from fiqa_lab.models import Regressor
from fiqa_lab.report.training_ranking import FinishedTraining, margin_of_difference, rank_trainings
from fiqa_lab.report.training_ranking_text import print_ranking

QUICK = "recognizer=planted", "aligner=none", "model.epochs=1", "model.epoch_size=32"


def trainings(series, values, figure="auc_n", people=40):
    return [
        FinishedTraining(series, Path(series), {figure: value}, f"seed {seed}", people, 0.2)
        for seed, value in enumerate(values)
    ]


def auc_n(folder):
    return torch.load(f"{folder}/model.ckpt")["held_out"]["auc_n"]


def words_of(text):
    return " ".join(text.split())


def test_a_grid_is_ranked_whether_its_jobs_ran_failed_or_were_reused(
    planted, run, refused, capsys, monkeypatch
):
    words = "train", "dataset=folder", f"dataset.root={planted.root}", *QUICK, "out=g"
    words += "model.lr=[0.0001,0.01]", "seed=[0,1]", "model.epoch_size=96"
    loss = Regressor.loss
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        crashes = lambda model: model.seed == 0 and model.schedule.lr == 0.01  # noqa: E731
        patch.setattr(Regressor, "loss", lambda m, batch: loss(m, None if crashes(m) else batch))
        run(*words)
    assert "lr_0.01: 1 of its 2 trainings failed" in capsys.readouterr().out
    table = pd.read_csv("g/ranking.csv")
    assert list(table["seeds"]) == [2, 1] and table["rank"].isna().all()  # other held-out people

    printed = words_of(run(*words))
    assert "1 ran, and 3 were done already" in printed and "figures are optimistic" in printed
    table = pd.read_csv("g/ranking.csv").set_index("settings")
    for name, row in table.iterrows():
        values = [auc_n(f"g/{name}/seed_{seed}") for seed in (0, 1)]
        assert [row["mean"], row["sd"]] == pytest.approx([np.mean(values), np.std(values, ddof=1)])
        assert f"{row['rank']} {name} {row['mean']:.3f} {row['sd']:.3f}" in printed
    assert list(table["rank"]) == [1, 2] and table["mean"].is_monotonic_increasing

    Path("g/ranking.csv").write_text("my,own\n")
    assert "ranking was not saved" in run(*words)
    assert Path("g/ranking.csv").read_text() == "my,own\n"
    # The refused jobs' folders hold models of other settings, which must not be ranked.
    Path("g/ranking.csv").unlink()
    assert "4 of 4 jobs failed" in refused(*words, "model.epoch_size=64")
    assert not Path("g/ranking.csv").exists()


def test_a_file_ranks_its_steps_together_but_not_what_was_measured_otherwise(planted, run):
    Path("g.yaml").write_text("""
        steps:
          first: {command: train, model: sdd}
          more:
            command: train
            cases:
              pairs: {model: pcnet, model.views: 0}
              stricter: {validation.starting_fnmr: 0.3}
              everyone: {validation.people: 0}
              student: {model: tiny, model.imagenet: null, model.views: 0}
    """)
    printed = run("grid", "g.yaml", "dataset=folder", f"dataset.root={planted.root}", *QUICK)
    table = pd.read_csv("runs/g/ranking.csv").set_index("settings")
    assert "Nobody was held out" in table.loc["more/everyone", "note"]
    assert table["group"].dropna().to_dict() == {
        "first": 1,
        "more/pairs": 1,
        "more/stricter": 2,
        "more/student": 3,
    }
    assert table.loc["more/student", "figure"] == "fnmr"
    assert "With one seed, this order may be noise" in printed and "Do not compare" in printed


def test_trainings_without_a_figure_are_listed_with_the_reason(capsys):
    finished = trainings("restorer", [20, 22], "psnr") + trainings("few", [np.nan])
    finished += trainings("useless", [1.2]) + trainings("everyone", [np.nan], "none", people=0)
    table = rank_trainings(finished, ["crashed"])
    print_ranking(table)
    printed = words_of(capsys.readouterr().out)
    assert table["rank"].isna().all()
    for expected in (
        "psnr 21.000",
        "few: Its figure is undefined",
        "everyone: Nobody was held out",
    ):
        assert expected in printed
    assert "useless: It is no better than chance" in printed and "crashed: 1 of its 1" in printed


def test_without_overlap_the_interval_is_that_of_a_paired_t_test():
    first, second = np.random.default_rng(0).random((2, 4))
    low, high = ttest_rel(first, second).confidence_interval()
    assert margin_of_difference(first - second, 0, 1) == pytest.approx((high - low) / 2)


def test_noise_is_rarely_called_a_difference_and_a_large_gap_is():
    """Each simulated model suits some people by chance, and each seed holds out a fifth of them."""
    rng = np.random.default_rng(0)

    def ranking(gap):
        hardness = rng.normal(0.7, 0.5, 100)
        held_out = [rng.permutation(100)[:20] for _ in range(5)]
        finished = []
        for model in range(3):
            errors = hardness + rng.normal(gap * model, 0.1, 100)
            finished += trainings(str(model), [errors[people].mean() for people in held_out])
        return rank_trainings(finished, [])

    assert sum(ranking(0)["significant"].any() for _ in range(60)) <= 5
    assert list(ranking(0.2)["significant"][1:]) == [True, True]
