"""``compare`` with several FMRs or limits, and its costs, correlations, distributions and faces."""

import io
import json
import re
import shutil
import subprocess
from dataclasses import asdict
from pathlib import Path

import made_up_studies
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from PIL import Image
from scipy.stats import spearmanr

from fiqa_lab.formats import face_strips
from fiqa_lab.studies.costs import ScorerCost
from fiqa_lab.studies.results import Results

SAMPLES = Path(__file__).parent / "formats"
IMAGES = [f"{number:03}" for number in range(60)]


@pytest.fixture
def figures(monkeypatch):
    """The figures of scores that ``compare`` made, by name. No figure is drawn or saved."""
    made = {}
    monkeypatch.setattr("fiqa_lab.studies.workers.cpu_threads", lambda: 1)
    monkeypatch.setattr("fiqa_lab.papers.figures.PaperFigures.save", lambda *_: [])
    monkeypatch.setattr(
        "fiqa_lab.papers.score_results.save_pages",
        lambda _, name, pages: made.update({name: list(pages)}) or [],
    )
    return made


@pytest.fixture
def compare(run, figures):
    def command(*words):
        return " ".join(run("compare", "input=s", "out=p", "overwrite=true", *words).split())

    return command


def save(name, dataset, scorers, fmr=0.001, limits=(0.2,), scores=None, costs=(), **about):
    """Saves a made-up study. ``scores`` has each scorer's scores by image."""
    tables = {"summary": [], "resamples": []}
    for limit in limits:
        rng = np.random.default_rng([ord(dataset[0]), int(1 / fmr), int(100 * limit), len(name)])
        values = dict(zip(scorers, rng.uniform(0.5, 0.8, len(scorers)), strict=True))
        draws = {scorer: rng.normal(value, 0.03, 200) for scorer, value in values.items()}
        results = made_up_studies.study(dataset, "net", values, draws).results
        for table, pieces in tables.items():
            pieces.append(results.tables[table].assign(limit=limit))
    results.tables |= {table: pd.concat(pieces) for table, pieces in tables.items()}
    results.tables["verification"]["target_fmr"] = fmr
    results.tables["summary"]["threshold"] = -np.log10(fmr) / 10
    if scores is not None:
        long = scores.rename_axis("image").reset_index()
        long = long.melt("image", var_name="scorer", value_name="score")
        results.tables["scores"] = long.assign(recognizer="net", aligner="none")
    results.about["costs"] = [
        {"scorer": scorer, "probe": ""} | asdict(cost) for scorer, cost in dict(costs).items()
    ]
    for scorer in scorers:
        results.about["scorers"][scorer]["train_seed"] = about.get("train_seed")
    results.about |= about
    Path("s", name).mkdir(parents=True)
    results.save(Path("s", name))


def markdown_cells(path):
    """Returns the text of each cell of a Markdown file's tables, by its row and its heading."""
    cells = {}
    for paragraph in Path(path).read_text().split("\n\n"):
        if paragraph.startswith("|"):
            headings, _, *rows = (line[2:-2].split(" | ") for line in paragraph.splitlines())
            for row in rows:
                cells |= {(row[0], name): text for name, text in zip(headings, row, strict=True)}
    return cells


def test_each_fmr_and_limit_has_the_numbers_and_marks_of_its_own_table(compare):
    for dataset in "AB":
        for fmr in (0.01, 0.001):
            save(f"{dataset}{fmr}", dataset, list("wxyz"), fmr, (0.1, 0.2))
    printed = compare("fmr=[0.01,0.001]", "limit=[0.1,0.2]")
    assert "10% or 20% (the column's limit)" in printed and "(FMR) in the column's" in printed
    together = pd.read_csv("p/table.csv")
    cells = markdown_cells("p/table.md")
    assert set(together["verdict"]) == {"best", "worse", "not told from the best"}
    for (fmr, limit), rows in together.groupby(["fmr", "limit"]):
        compare(f"fmr={fmr}", f"limit={limit}")
        alone = pd.read_csv("p/table.csv")
        ordered = [each.set_index(["dataset", "scorer"]).sort_index() for each in (rows, alone)]
        pd.testing.assert_frame_equal(*ordered)
        for (scorer, heading), text in markdown_cells("p/table.md").items():
            if heading != "Scorer":
                assert cells[scorer, f"{heading}, FMR {fmr}, limit {limit:.0%}"] == text
    assert len(together) == 4 * 4 * 3


def test_what_a_study_lacks_is_named_and_enters_no_mean(compare, refused):
    for dataset, fmr in (("A", 0.01), ("B", 0.01), ("C", 0.01), ("A", 0.001), ("B", 0.001)):
        save(f"{dataset}{fmr}", dataset, list("xy"), fmr)
    assert "No study has results for C with net (FMR 0.001)" in compare("fmr=[0.01,0.001]")
    cells = markdown_cells("p/table.md")
    at_strict_fmr = [heading for row, heading in cells if row == "x" and "0.001" in heading]
    assert at_strict_fmr == ["A, FMR 0.001", "B, FMR 0.001"]
    assert "–" not in cells.values() and ("x", "Mean, FMR 0.01") in cells
    assert "& --" not in Path("p/table.tex").read_text()
    assert "erc.fmr=0.0001" in refused("compare", "input=s", "fmr=[0.01,0.0001]")
    assert "limit=0.4 in s/A0.01" in refused("compare", "input=s", "fmr=0.01", "limit=[0.2,0.4]")
    assert "'fmr=[0.01,0.001]'" in refused("compare", "input=s")
    assert "limit" in refused("compare", "input=s", "fmr=0.01", "limit=[]")
    save("no errors", "A", ["x"], 0.1)
    summary = pd.read_csv("s/no errors/summary.csv")
    summary.assign(auc_n=np.nan).to_csv("s/no errors/summary.csv", index=False)
    assert "misses no same-person pair in s/no" in refused("compare", "input=s", "fmr=[0.1,0.01]")


def test_times_of_two_machines_never_share_a_column(compare):
    counts = {"parameters": 1_250_000, "multiply_adds": 220_000_000}
    on_cpu = ScorerCost(0.004, 0.004, 8, "CPU One", **counts)
    busy = ScorerCost(1.5, 0.5, 1, "CPU One", reason="it runs no network")
    save("a", "A", ["x", "y"], costs={"x": on_cpu, "y": busy})
    save("b", "B", ["x"], costs={"x": ScorerCost(0.0001, None, 32, "GPU Two", **counts)})
    save("c", "C", ["old"])
    printed = compare("scorers=[x,y,old]")
    lines = Path("p/costs.md").read_text().splitlines()
    assert "| x | 1.25 | 0.440 | 4.00 | 4.00 | 0.100 |" in lines
    assert "| y | – | – | 1500 | 500 | – |" in lines and "| old | – | – | – | – | – |" in lines
    assert "machine A were taken in batches of 8, but one face at a time for y (CPU One)" in printed
    assert "well above the CPU time for y." in printed
    assert "for old: the study is from a release that did not measure" in printed
    table = pd.read_csv("p/costs.csv").query("scorer == 'x'")
    assert list(table["machine"]) == ["CPU One", "GPU Two"] and set(table["flops"]) == {440e6}


def related_scores(names, seed):
    shared = np.random.default_rng(0).normal(size=(len(IMAGES), 1))
    noise = np.random.default_rng(seed).normal(size=(len(IMAGES), len(names)))
    return pd.DataFrame(shared + noise, IMAGES, names)


def test_correlations_join_studies_by_image_and_average_over_seeds(compare):
    fixed = related_scores(["x", "y", "flat"], 1).assign(flat=3.0).round(1)  # with ties
    fixed.loc[IMAGES[:7], "y"] = np.nan
    save("fixed", "A", list(fixed), scores=fixed)
    trained = [1000 * related_scores(["t"], seed) for seed in (2, 3)]
    for seed, scores in enumerate(trained):
        save(f"t{seed}", "A", ["t"], scores=scores.sample(frac=1, random_state=1), train_seed=seed)
    save("shared copy", "A", ["z"])
    assert "scores.csv is missing or damaged" in compare("scorers=[x,y,t,flat,z]")
    table = pd.read_csv("p/correlations.csv").set_index(["scorer", "other_scorer"])
    expected = [spearmanr(fixed["y"][7:], scores["t"][7:]).statistic for scores in trained]
    found = table.loc["y", "t"]
    assert found["spearman"] == pytest.approx(np.mean(expected))
    assert (found["images"], found["run_pairs"]) == (53, 2)
    both = spearmanr(fixed["x"][7:], fixed["y"][7:]).statistic
    cells = markdown_cells("p/correlations.md")
    assert cells["y", "x"] == f"{both:.2f}" and cells["flat", "x"] == "–"
    summary = pd.read_csv("p/distributions.csv").set_index("scorer")
    assert list(summary.loc["t", "p50"]) == pytest.approx([each["t"].median() for each in trained])
    assert (summary.loc["y", "images"], summary.loc["y", "without_score"]) == (53, 7)


@pytest.mark.parametrize("names", ["abcd", "dcba"])
def test_costs_scores_and_faces_come_from_whichever_repeat_has_them(names, compare, figures):
    bare, busy, private, whole = names
    counts = {"parameters": 1_000_000, "multiply_adds": 500_000_000}
    scores = related_scores(["x", "y"], 1)
    save(bare, "A", ["x", "y"])
    save(busy, "A", ["x", "y"], costs={"x": ScorerCost(0.05, 0.005, 8, "CPU", reason="it raised")})
    idle = {
        "x": ScorerCost(0.005, 0.005, 8, "CPU", **counts),
        "y": ScorerCost(reason="it is blind"),
    }
    save(private, "A", ["x", "y"], scores=scores, costs=idle)
    save(
        whole,
        "A",
        ["x", "y"],
        scores=scores,
        costs={"x": ScorerCost(0.04, 0.005, 8, "CPU", **counts)},
    )
    Image.new("RGB", (64, 8)).save(jpeg := io.BytesIO(), "JPEG")
    strip = face_strips.FaceStrip(list(range(8)), jpeg.getvalue())
    face_strips.save(
        {face_strips.StripKey(name, "", "none"): strip for name in "xy"}, Path("s", whole)
    )
    printed = compare()
    assert "| x | 1.00 | 1.00 | 5.00 | 5.00 |" in Path("p/costs.md").read_text()
    assert "for y: it is blind" in printed and "Caution" not in printed and "Note:" not in printed
    assert list(pd.read_csv("p/correlations.csv")["run_pairs"]) == [1]
    assert set(pd.read_csv("p/table.csv")["seeds"]) == {1}
    assert set(figures) == {"distributions", "correlations_A", "strips_1_A"}


def test_the_legend_names_the_scorers_that_were_not_tested(compare):
    names = list("uvwxyz")
    for dataset in "AB":
        save(dataset, dataset, names, limits=(0.1, 0.2))
    first, second = (pd.read_csv(f"s/{dataset}/summary.csv") for dataset in "AB")
    first.loc[(first["scorer"] == "z") & (first["limit"] == 0.1), "auc_n"] = 1
    first.to_csv("s/A/summary.csv", index=False)
    tied = (
        "No test was possible for z in A with net (limit 10%) and the mean (limit 10%), because a"
    )
    assert tied in compare("limit=[0.1,0.2]")
    second.assign(errors=3).to_csv("s/B/summary.csv", index=False)
    printed = compare("limit=[0.1,0.2]")
    assert tied in printed
    assert (
        "No test was possible in B with net and the mean (limit 20%), or for any scorer but z in "
        "the mean (limit 10%), because the data"
    ) in printed


def test_latex_keeps_a_data_sets_columns_and_a_parts_rows_together(compare):
    names = [f"scorer_{number}" for number in range(18)]
    for dataset in "AB":
        for fmr in (0.01, 0.001):
            save(f"{dataset}{fmr}", dataset, names, fmr, (0.1, 0.2), related_scores(names, 1))
    compare("fmr=[0.01,0.001]", "limit=[0.1,0.2]")
    _, *parts = Path("p/table.tex").read_text().split(r"\toprule")
    spans = [re.findall(r"\\multicolumn\{(\d)\}\{c.*?\{([\w ]+)\}", part) for part in parts]
    assert sum(spans, []) == [("4", "A"), ("4", "B"), ("4", "Mean"), ("4", "Mean rank")]
    assert all(part.count("scorer\\_") == len(names) for part in parts)
    assert "Bold marks" in parts[-1]
    _, first, second, *_ = Path("p/correlations.tex").read_text().split(r"\toprule")
    rows = [line for line in second.splitlines() if "scorer\\_" in line]
    assert first.count("scorer\\_") == len(names) > len(rows)
    assert all(re.search(r"\d\.\d\d", row) for row in rows)


def test_images_degraded_with_other_seeds_are_not_the_same_images(compare):
    degraded = {"degradation.conditions": ["blur"]}
    for seed, scorer in enumerate("xy"):
        scores = related_scores([scorer], seed)
        save(scorer, "A", [scorer], scores=scores, seed=seed, settings=degraded)
    compare()
    assert pd.read_csv("p/correlations.csv")["spearman"].isna().all()


@pytest.mark.parametrize("count", [2, 30])
def test_figures_fit_a_page_and_hold_all_their_text(count, compare, figures):
    names = [f"scorer_{number}" for number in range(count - 1)] + ["a name of some length (lr=0.1)"]
    scores = related_scores(names, 1) * np.logspace(-4, 5, count)
    save("a", "A & B", names, scores=scores)
    Image.new("RGB", (64, 8)).save(jpeg := io.BytesIO(), "JPEG")
    strips = {
        face_strips.StripKey(name, "", "none"): face_strips.FaceStrip(
            list(np.percentile(scores[name], face_strips.PERCENTILES)), jpeg.getvalue()
        )
        for name in names
    }
    face_strips.save(strips, Path("s/a"))
    compare()
    assert len(figures) == 3
    for pages in figures.values():
        texts = []
        for page in pages:
            width, height = page.get_size_inches()
            assert width == (3.25 if count == 2 else 6.875) and height <= 8.5
            box = page.get_tightbbox()
            assert box.x0 > -0.01 and box.y0 > -0.01 and box.x1 < width + 0.01
            assert box.y1 < height + 0.01
            texts += [" ".join(text.get_text().split()) for text in page.findobj(Text)]
        assert set(names) <= set(texts)
    if shutil.which("pdflatex"):
        inputs = r"\input{p/correlations}\input{p/costs}\input{p/table}"
        document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{inputs}"
        Path("paper.tex").write_text(document + r"\end{document}")
        done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True)
        assert done.returncode == 0 and b"Overfull" not in done.stdout


def test_strips_show_the_faces_that_were_scored_and_only_if_asked(run, monkeypatch):
    monkeypatch.setattr("fiqa_lab.papers.figures.PaperFigures.save", lambda *_: [])
    monkeypatch.setattr("fiqa_lab.report.page._draw_charts", lambda items, *_: iter(()))
    shutil.copytree(SAMPLES / "inputs/patterns", "patterns")
    data = "dataset=folder", "dataset.root=patterns", "recognizer=tiny", "aligner=none"
    study = "eval", *data, "erc.starting_fnmr=0.3", "erc.resamples=0", "erc.shuffles=0"
    run(*study, "scorer=random", "out=s/shown")
    run(*study, "scorer=norm", "out=s/private", "report.faces=false")
    assert not Path("s/private/faces").exists()
    (strip,) = face_strips.load(Path("s/shown")).values()
    scores = pd.read_csv("s/shown/scores.csv").sort_values("score")
    expected = np.percentile(scores["score"], face_strips.PERCENTILES, method="nearest")
    assert strip.scores == pytest.approx(expected)
    faces = np.hsplit(np.array(Image.open(io.BytesIO(strip.jpeg)), float), len(expected))
    files = [Image.open(f"patterns/{name}").convert("RGB") for name in scores["image"]]
    photos = np.array([file.resize((96, 96), Image.Resampling.BILINEAR) for file in files])
    closest = [np.abs(photos - face).mean((1, 2, 3)).argmin() for face in faces]
    assert list(scores["score"].iloc[closest]) == pytest.approx(expected)

    shutil.rmtree("patterns")
    printed = " ".join(run("compare", "input=s", "out=p").split())
    assert "personal data" in printed and "no strips of faces for s/private" in printed
    (picture,) = Path("p/faces").glob("*.svg")
    page = Path("p/report.html").read_text()
    assert f'src="faces/{picture.name}"' in page and picture.with_suffix(".pdf").exists()
    run("compare", "input=s", "out=p", "overwrite=true", "report.faces=false")
    assert not Path("p/faces").exists() and "faces/" not in Path("p/report.html").read_text()

    stored = Path("s/shown", face_strips.STRIPS_FILE)
    stored.write_text(json.dumps([json.loads(stored.read_text())[0] | {"jpeg": "AAAA"}]))
    assert face_strips.load(Path("s/shown")) == {}


@pytest.mark.parametrize("number", range(1, 8))
def test_a_study_of_every_format_has_distributions_and_a_table_of_costs(number, compare):
    shutil.copytree(SAMPLES / f"{number}/study", "s")
    results = Results.load(Path("s"))
    assert bool(results.about["costs"]) == bool(face_strips.load(Path("s"))) == (number == 7)
    compare(f"limit={results.tables['summary']['limit'][0]}")
    means = results.tables["scores"].groupby("scorer")["score"].mean()
    found = pd.read_csv("p/distributions.csv").set_index("scorer")["mean"]
    assert dict(found) == pytest.approx(dict(means[found.index]))
    costs = pd.read_csv("p/costs.csv")
    assert (costs["flops"].notna() == costs["reason"].isna()).all()
    assert costs["flops"].notna().any() == (number == 7)
