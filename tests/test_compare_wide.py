"""A wide table of ``compare`` in a terminal, in a browser, and on A4 from LaTeX and the browser."""

import html
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from fiqa_lab.report.text_width import terminal_width, wrap
from tests.made_up_studies import save_wide
from tests.test_browser import page  # noqa: F401

DATASETS = [
    *("Celebrities in Frontal Profile (test people)", "border_crossing_kiosk_photographs", "LFW"),
    *("IJBC with simulated faults (blur+noise)", "WWWW MMMM", "visitors", "XQLFW", "TinyFace"),
    *("Ueberwachungskamera Nordeingang", "Cross Pose Labeled Faces"),
]
RECOGNIZERS = ["arcface_iresnet100_ms1mv3", "adaface", "facenet"]
SCORERS = ["norm", "ours_with_a_long_name (learning_rate=0.5)", "random"]
#: The data sets, recognisers, scorers and seeds of each table, and its metric.
TABLES = {
    "3 long columns": (DATASETS[:1], RECOGNIZERS, SCORERS + [f"m{n}" for n in range(37)], (0,)),
    "7 with intervals": (DATASETS[:7], RECOGNIZERS[:1], SCORERS, (0, 1)),
    "20 columns": (DATASETS, RECOGNIZERS[:2], SCORERS, (0,)),
}
POINTS_PER_MM = 72 / 25.4


@pytest.fixture(params=TABLES)
def wide(request, run, monkeypatch):
    """Compares a table's studies, and returns what was printed, its names' words and its values."""
    monkeypatch.setattr("fiqa_lab.papers.figures.PaperFigures.save", lambda *_: [])
    monkeypatch.setenv("COLUMNS", "80")
    datasets, recognizers, scorers, seeds = TABLES[request.param]
    save_wide("in", datasets, recognizers, scorers, seeds)
    metric, scale = ("pauc", 1000) if "intervals" in request.param else ("auc_n", 1)
    printed = run("compare", "input=in", f"metric={metric}")
    values = Counter(f"{scale * value:.3f}" for value in pd.read_csv("comparison/table.csv").value)
    assert values.total() >= len(datasets) * len(recognizers) * len(scorers)
    return printed, " ".join([*datasets, *recognizers, *scorers, "Mean rank"]).split(), values


def assert_holds(text, words, values):
    """Checks that the text has every word in one piece, and every value."""
    assert [word for word in words if word not in text] == []
    assert values - Counter(re.findall(r"\d+\.\d{3}", text)) == Counter()


def words_on_paper(pdf):
    """Returns a PDF's words, each with its box: left, top, right and bottom, in points."""
    xml = subprocess.check_output(["pdftotext", "-bbox", pdf, "-"], text=True)
    found = re.findall(r'xMin="(.*?)" yMin="(.*?)" xMax="(.*?)" yMax="(.*?)">(.*?)</word>', xml)
    return [html.unescape(each[4]) for each in found], np.array([each[:4] for each in found], float)


def check_terminal(printed, words, values):
    table = printed.partition("Wrote the tables")[0]
    assert max(map(len, table.splitlines())) <= 80
    assert_holds(table, words, values)
    # Each value stands below the heading of its own data set.
    cells = pd.read_csv("comparison/table.csv").query("dataset != 'mean' and metric == 'auc_n'")
    parts = [part.splitlines() for part in table.split("\n\n") if "\n-----" in part]
    columns = []
    for lines in parts:
        rule = next(line for line in lines if line.startswith("-----"))
        for dashes in list(re.finditer("-+", rule))[1:]:
            columns.append(
                " ".join(" ".join(line[slice(*dashes.span())] for line in lines).split())
            )
    for cell in cells.itertuples():
        assert any(cell.dataset in text and f"{cell.value:.3f}" in text for text in columns)


def check_latex(words, values):
    for size, left, width, top, height in ((10, 124, 345, 124, 598), (12, 102, 390, 126, 592)):
        start = rf"\documentclass[a4paper,{size}pt]{{article}}\usepackage{{booktabs}}"
        body = r"\pagestyle{empty}\begin{document}\input{comparison/table}\end{document}"
        Path("paper.tex").write_text(start + body)
        done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], capture_output=True)
        assert done.returncode == 0, done.stdout[-800:]
        assert not re.search(rb"Overfull|Float too large", done.stdout)
        found, boxes = words_on_paper("paper.pdf")
        # LaTeX's default font draws an underscore as a rule, which is no character.
        pieces = [piece for word in words for piece in word.split("_")]
        assert_holds(" ".join(found), pieces, values)
        assert (boxes[:, :2] >= (left - 1, top - 3)).all()
        assert (boxes[:, 2:] <= (left + width + 1, top + height + 3)).all()


def check_page(page, words, values):  # noqa: F811
    # A word that is broken across two lines has a rectangle on each.
    broken_words = """() => { const broken = [], range = new Range();
        const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
        while (walker.nextNode()) for (const word of walker.currentNode.data.matchAll(/\\w+/g)) {
            range.setStart(walker.currentNode, word.index);
            range.setEnd(walker.currentNode, word.index + word[0].length);
            if (range.getClientRects().length > 1) broken.push(word[0]) }
        return broken }"""
    page.goto(Path("comparison/report.html").resolve().as_uri())
    for width in (360, 850, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(broken_words) == []
        # On a phone, the headings stand above each value.
        headings = page.eval_on_selector_all(
            "td", "cells => cells.map(cell => getComputedStyle(cell, '::before').content)"
        )
        assert_holds(" ".join(page.locator("table").all_inner_texts() + headings), words, values)
    page.evaluate("document.querySelectorAll('ul').forEach(list => list.remove())")
    page.pdf(path="page.pdf", prefer_css_page_size=True)
    found, boxes = words_on_paper("page.pdf")
    assert_holds(" ".join(found), words, values)
    assert (boxes[:, :2] >= 14 * POINTS_PER_MM).all()
    assert (boxes[:, 2:] <= np.array([196, 283]) * POINTS_PER_MM).all()
    heights = [box[3] - box[1] for word, box in zip(found, boxes, strict=True) if word in values]
    assert max(heights) >= 9  # the browser did not shrink the page to make it fit


def test_no_column_is_lost(wide, page):  # noqa: F811
    printed, words, values = wide
    check_terminal(printed, words, values)
    assert_holds(Path("comparison/table.md").read_text(), words, values)
    check_page(page, words, values)
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex, with booktabs")
    check_latex(words, values)


def test_a_wider_paper_gets_fewer_parts(run, monkeypatch):
    monkeypatch.setattr("fiqa_lab.papers.figures.PaperFigures.save", lambda *_: [])
    save_wide("in", [f"set{number}" for number in range(7)], ["r"], ["norm", "random"])
    for width, parts in ((12, 2), (17.4, 1)):
        run("compare", "input=in", f"text_width={width}", "overwrite=true")
        assert Path("comparison/table.tex").read_text().count(r"\toprule") == parts


def test_figures_fit_a_page_and_keep_every_name_whole(run, monkeypatch):
    saved = {}
    monkeypatch.setattr(
        "fiqa_lab.papers.figures.save_vector",
        lambda figure, path, _: saved.update({path.stem: figure}),
    )
    monkeypatch.setattr("fiqa_lab.papers.figures.svg_data_uri", lambda _: "")
    datasets = [*DATASETS[:6], "a b", "a.b"]  # the last two would give the same file name
    save_wide("in", datasets, RECOGNIZERS[:1], SCORERS)
    run("compare", "input=in")
    assert sum(RECOGNIZERS[0] in name for name in saved) == len(datasets)
    for kind in ("erc", "ranking"):
        words = set()
        for figure in (saved[name] for name in saved if re.fullmatch(rf"{kind}(_\d)?", name)):
            figure.draw_without_rendering()
            width, height = figure.get_size_inches()
            drawn = figure.get_tightbbox()
            assert width == 6.875 and height <= 8.5
            assert min(drawn.x0, drawn.y0, width - drawn.x1, height - drawn.y1) >= 0
            titles = [ax.title.get_window_extent() for ax in figure.axes]
            assert [box.count_overlaps(titles) for box in titles] == [1] * len(titles)
            words |= {word for text in figure.findobj(Text) for word in text.get_text().split()}
        assert words >= set(" ".join([*datasets, RECOGNIZERS[0], "norm:", *SCORERS[1:]]).split())


def test_wrapping_loses_nothing_and_breaks_only_a_word_that_cannot_fit():
    rng = np.random.default_rng(0)
    for _ in range(300):
        text = "".join(rng.choice(list("aaaaaa_/日 "), size=rng.integers(60)))
        width = rng.integers(2, 25)
        lines = wrap(text, width, terminal_width)
        assert "".join(lines).replace(" ", "") == text.replace(" ", "")
        assert all(0 < len(line) + line.count("日") <= width for line in lines)
        for word in text.split():
            if len(word) + word.count("日") <= width:
                assert word in " ".join(lines).split()
