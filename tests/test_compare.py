"""``compare``, on studies of simulated comparisons, against each study's own figures."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fiqa_lab import cli
from fiqa_lab.papers.typeset import escape_latex
from fiqa_lab.report.known_scorers import known_scorers
from fiqa_lab.report.line_styles import scorer_styles
from fiqa_lab.studies.results import Results

SAMPLES = Path(__file__).parent / "formats"
AWKWARD = r"[a_b] & 50% #1 $x^2$ {~\input} <i>|*--* é ą α 日本"


def simulate(name, seed):
    """Pairs whose similarity follows a true quality, which the scorers see through noise."""
    rng = np.random.default_rng(seed)
    quality = rng.normal(size=1200)
    names = np.array([f"{name}{n}" for n in range(1200)])
    a = np.arange(0, 1200, 2)
    others = rng.integers(600, size=(2, 3000)) * 2
    others = others[:, others[0] < others[1]]
    mated = 2.9 + np.minimum(quality[a], quality[a + 1]) + 0.7 * rng.normal(size=600)
    pairs = pd.DataFrame(
        {
            "a": names[np.r_[a, others[0]]],
            "b": names[np.r_[a + 1, others[1]]],
            "mated": np.r_[np.ones(600, int), np.zeros(others.shape[1], int)],
            "similarity": np.r_[mated, rng.normal(size=others.shape[1])],
        }
    )
    pairs.drop_duplicates(["a", "b"]).to_csv(f"{name}.csv", index=False)
    noise = {"good": 0.5, "twin": 0.5, "poor": 3}
    scores = {key: quality + size * rng.normal(size=1200) for key, size in noise.items()}
    pd.DataFrame({"image": names} | scores).to_csv(f"{name}_scores.csv", index=False)


def study(name, out, *words):
    data = f"dataset.path={name}.csv", f"scorer.file.path={name}_scores.csv", "erc.fmr=0.05"
    return "eval", "dataset=comparisons", *data, f"dataset.title={name}", f"out={out}", *words


@pytest.fixture(scope="module")
def _studies(tmp_path_factory, _database):
    folder = tmp_path_factory.mktemp("studies")
    shutil.copy(_database, folder / "mlflow.db")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "argv", ["fiqa-lab"])
        for seed, name in enumerate(("east", "west")):
            simulate(name, seed)
            cli.main(study(name, f"in/{name}"))
    return folder


@pytest.fixture
def studies(_studies):
    shutil.copytree(_studies, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("ml*"))
    return {name: Results.load(Path("in", name)).tables for name in ("east", "west")}


@pytest.fixture
def compare(run, monkeypatch):
    monkeypatch.setattr("fiqa_lab.papers.figures.PaperFigures.save", lambda *_: [])
    monkeypatch.setattr("fiqa_lab.papers.score_results.ScoreResults.save_figures", lambda *_: {})

    def table(*words):
        run("compare", "input=in", "overwrite=true", *words)
        return pd.read_csv("comparison/table.csv").set_index(["dataset", "scorer"]).sort_index()

    return table


def as_format_1(folder):
    manifest = json.loads((folder / "study.json").read_text())
    del manifest["about"], manifest["tables"]["resamples"]
    manifest["tables"]["fairness"]["numbers"].remove("achieved")
    fairness = pd.read_csv(folder / "fairness.csv").drop(columns="achieved")
    fairness.to_csv(folder / "fairness.csv", index=False)
    (folder / "study.json").write_text(json.dumps(manifest | {"format": 1, "dataset": "folder"}))


@pytest.mark.parametrize("metric", ["auc_n", "pauc"])
def test_cells_and_marks_are_the_studies_own(metric, studies, compare):
    table = compare(f"metric={metric}")
    own = {n: t["summary"].query("limit == 0.2").set_index("scorer") for n, t in studies.items()}
    for name, rows in own.items():
        cells = table.loc[name].loc[rows.index]
        expected = rows[[metric, f"{metric}_low", f"{metric}_high"]].to_numpy(float)
        assert cells[["value", "low", "high"]].to_numpy() == pytest.approx(expected)
        assert (cells["low"] < cells["value"]).all() and (cells["value"] < cells["high"]).all()
        best = rows[metric].idxmin()
        for row in studies[name]["differences"].query("limit == 0.2").itertuples():
            if len(others := {row.scorer, row.other_scorer} - {best}) == 1:
                assert cells.at[others.pop(), "p_value"] == pytest.approx(row.p_value)
        assert sorted(cells["verdict"]) == ["best", "not told from the best", "worse"]
    values = pd.DataFrame({name: rows[metric] for name, rows in own.items()}).sort_index()
    assert list(table.loc["mean", "value"]) == pytest.approx(list(values.mean(axis=1)))
    assert list(table.loc["mean", "rank"]) == list(values.rank().mean(axis=1))
    text = Path("comparison/table.md").read_text()
    best = values["east"].min() * (1000 if metric == "pauc" else 1)
    assert f"**{best:.3f}**" in text and "poor ‡" in text
    tied = table["verdict"] == "not told from the best"
    assert text.partition("Each value")[0].count("†") == tied.sum()
    # The two sets' people are independent, so the doubts about their mean add in squares.
    widths = (table["high"] - table["low"]).unstack("dataset")
    expected = np.hypot(widths["east"], widths["west"]) / 2
    assert list(widths["mean"]) == pytest.approx(list(expected), rel=0.15)


def test_seeds_of_evaluation_are_averaged_and_are_not_more_people(studies, run, compare):
    one = compare().loc["east", "good"]
    for seed in (1, 2):
        run(*study("east", f"in/east{seed}", f"seed={seed}"))
    shutil.copytree("in/east", "in/a copy")
    three = compare().loc["east", "good"]
    assert three["seeds"] == 3 and three["value"] == pytest.approx(one["value"])
    assert three["high"] - three["low"] == pytest.approx(one["high"] - one["low"], rel=0.2)


def test_released_folders_keep_their_data_sets_apart_and_claim_no_test(studies, compare):
    for name in studies:
        as_format_1(Path("in", name))
        Path("in", name, "config.yaml").unlink()
    table = compare()
    assert len(table) == 9 and set(table["verdict"]) == {"untested"}
    assert table["why_untested"].str.contains("early release").all()
    assert ((table["low"] < table["value"]) & (table["value"] < table["high"])).all()
    assert compare("metric=pauc")["low"].isna().all()


@pytest.mark.parametrize("sample", ["1/study", "2/study", "3/study", "4/study"])
def test_every_stored_format(sample, compare):
    shutil.copytree(SAMPLES / sample, "in")
    stored = pd.read_csv("in/summary.csv").query("attribute == 'all' and limit == 0.2")
    assert sorted(compare()["value"]) == pytest.approx(sorted(stored["auc_n"]))


def test_unlike_studies_are_refused(studies, run, refused, compare):
    words = "compare", "input=in"
    assert "has convention=fixed limit=0.2" in refused(*words, "convention=refit")
    assert "Did you mean 'good'" in refused(*words, "scorers=[god]")
    assert "no finished study" in refused("compare", "input=in/east/figures")
    run(*study("east", "in/strict", "erc.fmr=0.01", "erc.resamples=0"))
    assert "in/strict is at an FMR of 0.01" in refused(*words)
    assert len(compare("fmr=0.05")) == 9


def test_another_file_of_scores_or_of_pairs_is_never_averaged_in(studies, run, compare):
    scores = pd.read_csv("east_scores.csv")
    scores.assign(good=-scores["good"]).to_csv("negated.csv", index=False)
    run(*study("east", "in/negated", "scorer.file.path=negated.csv", "erc.resamples=0"))
    pairs = pd.read_csv("west.csv")
    pairs.assign(similarity=pairs["similarity"] - pairs["mated"]).to_csv("worse.csv", index=False)
    run(*study("west", "in/worse", "dataset.path=worse.csv", "erc.resamples=0"))
    table = compare()
    assert table["seeds"].max() == 1 and table.at[("east", "good (from=negated.csv)"), "value"] > 1
    assert len(table.index.unique("dataset").drop("mean", errors="ignore")) == 3


def test_figures_and_awkward_names(studies, run):
    run("compare", "input=in", "out=c", f"names.good={AWKWARD}", f"names.east=={AWKWARD}")
    assert AWKWARD in set(pd.read_csv("c/table.csv")["scorer"])
    assert f"'={AWKWARD}" in Path("c/table.csv").read_text()  # no formula
    assert "<i>" not in Path("c/report.html").read_text()
    rows = [line for line in Path("c/table.md").read_text().splitlines() if line.startswith("|")]
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {6}
    for name, inches in (("erc", 6.875), ("erc_west_external", 3.25)):
        assert f'width="{72 * inches:g}pt"' in Path(f"c/figures/{name}.svg").read_text()
        assert b"/Type3" not in Path(f"c/figures/{name}.pdf").read_bytes()
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex, with booktabs")
    latin = escape_latex("".join(map(chr, range(1, 0x400))))
    body = rf"\input{{c/table}} \raggedright {latin} \includegraphics{{c/figures/erc}}"
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    Path("paper.tex").write_text(start + body + r"\end{document}")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True)
    assert done.returncode == 0, done.stdout[-800:]
    text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], text=True)
    assert "& 50% #1 $x" in text and "<i>" in text and "[U+65E5]" in text


def test_a_scorer_has_one_style_that_tells_it_in_grey():
    names = [*known_scorers().style_order, "random", "mine", "theirs", "serfiq (rate=0.1)"]
    styles = scorer_styles(names)
    assert all(scorer_styles([name])[name] == styles[name] for name in names)
    grey = {
        repr([value for key, value in s.items() if key != "color"][:3]) for s in styles.values()
    }
    assert len(grey) == len(names)
