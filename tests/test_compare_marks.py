"""The marks in ``compare``'s table, against a slow and obvious version of its test."""

import re
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from fiqa_lab import config
from fiqa_lab.papers.arrange import arrange_in_cells
from fiqa_lab.papers.collect import scorer_results
from fiqa_lab.papers.figures import PaperFigures
from fiqa_lab.papers.layout import TableLayout
from fiqa_lab.papers.leaderboard import Leaderboard
from fiqa_lab.papers.plain_text import markdown_table, terminal_table
from fiqa_lab.papers.typeset import latex_table
from tests.made_up_studies import study

TIED = "not told from the best"
RESAMPLES = 59


def layout_of(studies):
    results = [result for each in studies for result in scorer_results(each, "fixed", 0.2)]
    return TableLayout(Leaderboard(arrange_in_cells(results), "auc_n"), {})


def draw_case(rng):
    """Returns some studies, and for each data set ``{scorer: (value, draws or None, seed)}``."""
    studies = []
    truth = {}
    for dataset in ("east", "west")[: rng.integers(1, 3)]:
        truth[dataset] = {}
        reason = "only 5 false matches expected" if rng.random() < 0.15 else ""
        for scorers in (("a", "b"), ("c",), ("d", "e"))[: rng.integers(1, 4)]:
            flaw = rng.choice(["", "seed", "stand-in", "none", "nan"], p=[0.6, 0.1, 0.1, 0.1, 0.1])
            values = {name: rng.choice([0.4, 0.7]) + rng.normal(0, 0.03) for name in scorers}
            draws = {name: rng.normal(values[name], 0.03, RESAMPLES) for name in scorers}
            if flaw == "nan":  # as eval stores them if too few people have an error
                draws = dict.fromkeys(scorers, np.full(RESAMPLES, np.nan))
            seed = int(flaw == "seed")
            stored = None if flaw == "none" else draws
            options = {"seed": seed, "reason": reason, "stand_in": flaw == "stand-in"}
            studies.append(study(dataset, "r", values, stored, **options))
            is_sound = not reason and flaw in ("", "seed")
            for name in scorers:
                truth[dataset][name] = (values[name], draws[name] if is_sound else None, seed)
    if len(truth) == 2:
        truth["mean"] = {}
        for name in truth["east"].keys() & truth["west"].keys():
            values, draws, seeds = zip(truth["east"][name], truth["west"][name], strict=True)
            is_sound = all(each is not None for each in draws)
            truth["mean"][name] = (sum(values) / 2, sum(draws) / 2 if is_sound else None, seeds)
    return studies, truth


def obvious_verdicts(column):
    """Romano and Wolf's test of all paired scorers, and of each against 1, one claim at a time."""
    sound = {name: cell for name, cell in column.items() if cell[1] is not None}
    claims = {(name, None): (value - 1, draws - 1) for name, (value, draws, _) in sound.items()}
    for a, b in combinations(sound, 2):
        if sound[a][2] == sound[b][2]:
            claims[a, b] = (sound[a][0] - sound[b][0], sound[a][1] - sound[b][1])
    seen = {}
    null = {}
    for pair, (difference, draws) in claims.items():
        seen[frozenset(pair)] = abs(difference) / draws.std(ddof=1)
        null[frozenset(pair)] = abs(draws - difference) / draws.std(ddof=1)
    undecided = sorted(seen, key=seen.get)
    while undecided:
        largest = np.max([null[pair] for pair in undecided], axis=0)
        if (1 + sum(largest >= seen[undecided[-1]])) / (1 + RESAMPLES) > 0.05:
            break
        undecided.pop()
    lowest = min(column, key=lambda name: column[name][0])
    verdicts = dict.fromkeys(column, "untested")
    for name in column.keys() - {lowest}:
        if (pair := frozenset((name, lowest))) in seen:
            verdicts[name] = TIED if pair in undecided else "worse"
            verdicts[lowest] = "best"
    return verdicts


def test_a_mark_stands_just_where_the_obvious_test_puts_it():
    met = Counter()
    for seed in range(60):
        studies, truth = draw_case(np.random.default_rng(seed))
        layout = layout_of(studies)
        expected = {
            (dataset, name): verdict
            for dataset, column in truth.items()
            for name, verdict in obvious_verdicts(column).items()
        }
        table = layout.to_frame().set_index(["dataset", "scorer"])
        assert table["verdict"].to_dict() == expected, seed
        assert table["p_value"].notna().equals(table["verdict"].isin([TIED, "worse"]))
        assert (table["why_untested"] != "").equals(table["verdict"] == "untested")
        met.update([*expected.values(), *table["why_untested"]])

        # Every output gives each value its mark, and explains the marks that it has and no others.
        forms = {"best": "**V**", TIED: "V†", "untested": "V?", "worse": "V"}
        latex = {"best": r"\textbf{V}", TIED: r"V$^\dagger$", "untested": "V$^?$", "worse": "V"}
        outputs = (
            (markdown_table(layout, False), forms),
            (terminal_table(layout, False, 80), forms | {"best": "V*"}),
            (latex_table(layout, False, 12), latex),
        )
        for text, form in outputs:
            printed = [word for word in text.split() if re.search(r"\d\.\d{3}", word)]
            printed.remove("0.001")  # the caption's false match rate
            assert sorted(printed) == sorted(
                form[verdict].replace("V", f"{truth[dataset][name][0]:.3f}")
                for (dataset, name), verdict in expected.items()
            )
            phrases = {
                "best": "marks the lowest value",
                TIED: "is not statistically significant",
                "untested": "was not tested",
                "worse": "is worse than the lowest",
            }
            explained = {key for key in phrases if phrases[key] in " ".join(text.split())}
            assert explained == set(expected.values())
            assert not set("‡§±") & set(text)
    assert len(met) == 9 and min(met.values()) > 5  # 4 verdicts, 4 reasons, and no reason


def three_scorers(dataset="east", recognizer="r", **options):
    rng = np.random.default_rng(0)
    values = {"good": 0.336, "close": 0.34, "poor": 1.049}
    draws = {name: rng.normal(value, 0.03, RESAMPLES) for name, value in values.items()}
    return study(dataset, recognizer, values, draws, **options)


def test_a_mean_of_the_same_people_is_tested_only_on_the_same_resamples():
    def means(seed):
        table = layout_of([three_scorers(), three_scorers(recognizer="s", seed=seed)]).to_frame()
        return table.query("dataset == 'mean'")

    assert list(means(0)["verdict"]) == ["best", TIED, "worse"]
    assert set(means(1)["verdict"]) == {"untested"} and means(1)["low"].isna().all()


def test_a_scorer_alone_is_not_called_the_best():
    layout = layout_of([study("east", "r", {"a": 0.5}, {"a": np.linspace(0.4, 0.6, RESAMPLES)})])
    text = markdown_table(layout, False)
    assert "| 0.500? |" in text and "no other scorer" in text and "Bold" not in text


def test_the_page_and_the_ranking_tell_untested_from_tied_and_worse(run, monkeypatch):
    for name, reason in (("east", ""), ("west", "only 4 people with an error, and 10 are needed")):
        Path("in", name).mkdir(parents=True)
        three_scorers(name, reason=reason).results.save(Path("in", name))
    saved = {}
    monkeypatch.setattr(
        "fiqa_lab.papers.figures.save_vector",
        lambda figure, path, _: saved.update({path.stem: figure}),
    )
    monkeypatch.setattr("fiqa_lab.papers.figures.svg_data_uri", lambda _: "")
    assert "Run eval on more people" in " ".join(run("compare", "input=in").split())
    page = Path("comparison/report.html").read_text()
    cells = re.findall(r'data-name="(east|west)">(\S+)', page)
    assert [text for name, text in cells if name == "east"] == [
        *("<b>0.336</b>", "0.340<sup>†</sup>", "1.049")
    ]
    assert [text for name, text in cells if name == "west"] == [
        f"{value}<sup>?</sup>" for value in ("0.336", "0.340", "1.049")
    ]

    (legend,) = saved["ranking"].legends
    meaning = {
        (dot.get_marker(), dot.get_markerfacecolor()): text.get_text()
        for dot, text in zip(legend.legend_handles, legend.get_texts(), strict=True)
    }
    east, west = (
        [meaning[dot.get_marker(), dot.get_markerfacecolor()] for dot in ax.lines[1::2]]
        for ax in saved["ranking"].axes
    )
    assert [words.split()[0] for words in east] == ["Lowest", "No", "Worse"]
    assert west == ["Not tested"] * 3


def test_the_limit_is_within_the_curves_axis():
    layout = layout_of([three_scorers()])
    layout.limits = [1]
    ax = Figure().subplots()
    PaperFigures(layout, None)._draw_curves(ax, layout.board.columns[0], normalised=False)
    assert ax.get_xlim() == (0, 1)


def test_what_is_left_out_is_said_with_its_own_reason(run, monkeypatch):
    monkeypatch.setattr("fiqa_lab.papers.figures.PaperFigures.save", lambda *_: [])
    monkeypatch.setattr("fiqa_lab.papers.score_results.ScoreResults.save_figures", lambda *_: {})
    studies = {name: three_scorers(name).results for name in ("kept", "strict", "flawless")}
    studies["strict"].tables["verification"] = pd.DataFrame({"target_fmr": [1e-5]})
    studies["flawless"].tables["summary"]["auc_n"] = np.nan
    studies["kept"].tables["summary"].loc[2, ["auc_n", "reason"]] = np.nan, "no image has a score"
    for name, results in studies.items():
        Path("in", name).mkdir(parents=True)
        results.save(Path("in", name))
    notes = " ".join(run("compare", "input=in", "fmr=0.001").split()).split("Note: ")[1:]
    assert notes[0].endswith("not run at a false match rate of 0.001: in/strict. ")
    assert "missed no same-person pair" in notes[1] and notes[1].endswith(": in/flawless. ")
    assert "for poor. The study gives this reason: no image has a score." in notes[2]


@pytest.mark.parametrize("seed", range(3))
def test_no_interval_goes_below_zero(seed):
    rng = np.random.default_rng(seed)
    studies = []
    for train_seed, value in enumerate((0.01, 0.3)):
        studies.append(study("east", "r", {"a": value}, {"a": rng.uniform(0, 2 * value, 99)}))
        studies[-1].results.about["scorers"]["a"]["train_seed"] = train_seed
    (cell,) = layout_of(studies).board.cells.values()
    assert cell.seeds == 2 and cell.low == 0 < cell.value < cell.high


def clear_study(dataset="east", **options):
    """A study in which one scorer is far better than the other."""
    rng = np.random.default_rng(0)
    values = {"good": 0.3, "bad": 0.9}
    draws = {name: rng.normal(value, 0.01, RESAMPLES) for name, value in values.items()}
    return study(dataset, "r", values, draws, **options)


def test_the_demo_gets_no_marks(run, monkeypatch):
    monkeypatch.setattr(PaperFigures, "save", lambda *_: [])
    for name in ("demo", "real"):
        results = clear_study(name).results
        results.about["demo"] = name == "demo"
        Path("in", name).mkdir(parents=True)
        results.save(Path("in", name))
    assert "studies are of the demo: in/demo." in " ".join(run("compare", "input=in").split())
    table = pd.read_csv("comparison/table.csv", index_col="dataset")
    assert set(table.loc["real", "verdict"]) == {"best", "worse"}
    assert set(table.loc[["demo", "mean"], "verdict"]) == {"untested"}
    assert table.loc[["demo", "mean"], "why_untested"].str.contains("the demo").all()
    assert "the data is the demo" in Path("comparison/table.tex").read_text()


def test_headings_name_the_faults_in_plain_words():
    own = {"conditions": ["blur", "clean", "noise"], "strength": [0.3, 0.4]}
    studies = []
    for faults in ({}, config.load("degradation", "mild"), own):
        studies.append(clear_study())
        studies[-1].results.about["settings"] = {
            f"degradation.{key}": list(value) for key, value in faults.items()
        }
    assert [column.dataset for column in layout_of(studies).board.columns] == [
        *("east (clean)", "east (mild)", "east (blur+noise, strength 0.3 to 0.4)")
    ]
